"""Values that wait in files on their worker, and are mapped into memory only while a task runs.

Dask's own spilling reads a value whole and writes it out again, which a table larger than memory
would pay at every pass. Parked values are otherwise like any other: they go when their key does,
are made again if their worker is lost, and travel between workers as themselves.
"""

import mmap
import pickle
import shutil
from contextlib import suppress
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any
from uuid import uuid4

from distributed import WorkerPlugin
from distributed.protocol import dask_deserialize, dask_serialize

from daskforest.graph.tasks import Wrapped, unwrapped

ALIGNMENT = 64


class Parking(WorkerPlugin):
    """Parks the results of the tasks whose names hold its `mark`."""

    def __init__(self) -> None:
        self.mark = uuid4().hex
        self.name = f"daskforest-{self.mark}"

    def setup(self, worker: Any) -> None:
        self._values, self._folder = worker.data, Path(worker.local_directory, self.name)
        self._files: dict[Any, Path] = {}
        self._numbers = count()
        self._folder.mkdir(exist_ok=True)

    def transition(self, key: Any, start: str, finish: str, **_: Any) -> None:
        if start == "memory" != finish and key in self._files:
            with suppress(PermissionError):  # Windows keeps a mapped file until the teardown
                self._files.pop(key).unlink()
        elif finish == "memory" != start and self.mark in str(key):
            self._files[key] = file = self._folder / str(next(self._numbers))
            self._values[key] = _park(unwrapped(self._values[key]), file)

    def teardown(self, worker: Any) -> None:
        shutil.rmtree(self._folder, ignore_errors=True)


@dataclass(frozen=True)
class Parked(Wrapped):
    file: str
    pickled: bytes  # all but the arrays' contents
    spans: list[tuple[int, int]]  # of those, in the file

    def __reduce__(self) -> tuple:
        return unwrapped, (self.unwrap(),)

    def unwrap(self) -> Any:
        with open(self.file, "rb") as file:
            contents = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
        return pickle.loads(self.pickled, buffers=[contents[a:b] for a, b in self.spans])


def _park(value: Any, path: Path) -> Parked:
    buffers: list[pickle.PickleBuffer] = []
    pickled, spans = pickle.dumps(value, 5, buffer_callback=buffers.append), []
    with path.open("wb") as file:
        for buffer in buffers:
            start = file.tell()
            spans.append((start, start + file.write(buffer.raw())))
            file.write(bytes(ALIGNMENT - file.tell() % ALIGNMENT))
    return Parked(str(path), pickled, spans)


@dask_serialize.register(Parked)
def _spill(parked: Parked, context: dict | None = None) -> tuple[dict, list]:
    if context:  # it is bound for another process, so leave it to pickle
        raise NotImplementedError
    return vars(parked).copy(), []


@dask_deserialize.register(Parked)
def _unspill(header: dict, frames: list) -> Parked:
    return Parked(**header)
