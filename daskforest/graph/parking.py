"""Rows that wait in files on their worker, and are mapped into memory only while a task runs.

Dask's own spilling reads a value whole and writes it out again, which a table larger than memory
would pay at every pass. Parked rows are spilled as a mere path. Otherwise they are like any value:
they go when their key does, are made again if their worker is lost, and travel as plain rows.
"""

import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from uuid import uuid4

import numpy as np
from dask.base import tokenize
from distributed import WorkerPlugin, get_worker
from distributed.protocol import dask_deserialize, dask_serialize

from daskforest.graph.rows import Rows


class Parking(WorkerPlugin):
    """One fit's folder on each worker."""

    def __init__(self) -> None:
        self.name = f"daskforest-{uuid4().hex}"

    def setup(self, worker: Any) -> None:
        self._folder = Path(worker.local_directory, self.name)

    def transition(self, key: Any, start: str, finish: str, **_: Any) -> None:
        if start == "memory" != finish and self._folder.exists():
            shutil.rmtree(self._folder / tokenize(key), ignore_errors=True)

    def teardown(self, worker: Any) -> None:
        shutil.rmtree(self._folder, ignore_errors=True)


@dataclass(frozen=True)
class Parked:
    folder: str
    first_row: int
    n_bytes: int

    def __sizeof__(self) -> int:
        return self.n_bytes  # the scheduler must know what moving them costs

    def __reduce__(self) -> tuple:
        rows = self.open()
        return Rows, (*rows.tables(), rows.first_row)

    def open(self) -> Rows:
        files = [Path(self.folder, f"{number}.npy") for number in range(4)]
        X, y, *others = files
        weights, groups = (_mapped(file) if file.exists() else None for file in others)
        return Rows(_mapped(X), _mapped(y), weights, groups, self.first_row)


def park(rows: Rows, parking_name: str) -> Parked:
    worker = get_worker()
    folder = Path(worker.local_directory, parking_name, tokenize(worker.get_current_task()))
    folder.mkdir(parents=True, exist_ok=True)
    for number, table in enumerate(rows.tables()):
        if table is not None:
            np.save(folder / f"{number}.npy", table)
    return Parked(str(folder), rows.first_row, rows.__sizeof__())


def _mapped(file: Path) -> np.ndarray:
    return np.asarray(np.load(file, mmap_mode="r"))


@dask_serialize.register(Parked)
def _spill(parked: Parked, context: dict | None = None) -> tuple[dict, list]:
    if context:  # it is bound for another process, so leave it to pickle
        raise NotImplementedError
    return vars(parked).copy(), []


@dask_deserialize.register(Parked)
def _unspill(header: dict, frames: list) -> Parked:
    return Parked(**header)
