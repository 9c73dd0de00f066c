"""Values that wait in files on their worker, and are mapped into memory only while a task runs.

Dask's own spilling reads a value whole and writes it out again, which a table larger than memory
would pay at every pass. Parked values are otherwise like any other: they go when their key does,
are made again if their worker is lost, and travel between workers as themselves.
"""

import mmap
import pickle
import shutil
from contextlib import suppress
from pathlib import Path
from typing import Any
from uuid import uuid4
from weakref import WeakValueDictionary, finalize

from distributed import WorkerPlugin
from distributed.protocol import dask_deserialize, dask_serialize

from daskforest.graph.tasks import Wrapped, unwrapped

ALIGNMENT = 64
_by_file: "WeakValueDictionary[str, Parked]" = WeakValueDictionary()


class Parked(Wrapped):
    """A value whose arrays are in a file, which lasts as long as this object does."""

    def __init__(self, value: Any, path: Path) -> None:
        self.file, self._spans = str(path), []
        _by_file[self.file] = self
        finalize(self, _remove, path)
        buffers: list[pickle.PickleBuffer] = []
        self._pickled = pickle.dumps(value, 5, buffer_callback=buffers.append)
        with path.open("wb") as file:
            for buffer in buffers:
                self._spans.append(slice(start := file.tell(), start + file.write(buffer.raw())))
                file.write(bytes(ALIGNMENT - file.tell() % ALIGNMENT))
            file.write(b"\0")  # an empty file cannot be mapped

    def __reduce__(self) -> tuple:
        return unwrapped, (self.unwrap(),)

    def unwrap(self) -> Any:
        with open(self.file, "rb") as file:
            contents = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
        return pickle.loads(self._pickled, buffers=[contents[span] for span in self._spans])


class Parking(WorkerPlugin):
    """Parks the results of the tasks whose names hold its `mark`, wherever they arrive.

    The scheduler keeps their true sizes, and so does not move them lightly.
    """

    def __init__(self) -> None:
        self.mark = uuid4().hex
        self.name = f"daskforest-{self.mark}"

    def setup(self, worker: Any) -> None:
        self._values, self._folder = worker.data, Path(worker.local_directory, self.name)
        self._held: dict[Any, Parked] = {}  # also while Dask has spilled them
        self._folder.mkdir(exist_ok=True)

    def transition(self, key: Any, start: str, finish: str, **_: Any) -> None:
        if finish != "memory":
            self._held.pop(key, None)
        elif self.mark in str(key) and key not in self._held:
            parked = Parked(unwrapped(self._values[key]), self._folder / uuid4().hex)
            self._values[key] = self._held[key] = parked

    def teardown(self, worker: Any) -> None:
        shutil.rmtree(self._folder, ignore_errors=True)


def _remove(path: Path) -> None:
    with suppress(OSError):  # gone with its folder, or still mapped on Windows
        path.unlink()


@dask_serialize.register(Parked)
def _spill(parked: Parked, context: dict | None = None) -> tuple[dict, list]:
    if context:  # it is bound for another process, so leave it to pickle
        raise NotImplementedError
    return {"file": parked.file}, []


@dask_deserialize.register(Parked)
def _unspill(header: dict, frames: list) -> Parked:
    return _by_file[header["file"]]
