"""Results that wait in files on their worker, and are mapped into memory only while a task runs.

Dask's own spilling reads a value whole and writes it out again, which a table larger than memory
would pay at every pass. Cached values are otherwise like any other: they go when their key does,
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

from dask.sizeof import sizeof
from dask.utils import format_bytes
from distributed import WorkerPlugin
from distributed.protocol import dask_deserialize, dask_serialize

from daskforest.graph.tasks import Wrapped

ALIGNMENT = 64
_caches: dict[str, DiskCache] = {}  # those that are open in this process
_by_file: WeakValueDictionary[str, OnDisk] = WeakValueDictionary()


def write_to_disk(cache: str, value: Any) -> Any:
    """Where the cache is not open, as on the client, the value stays as it is."""
    return OnDisk(cache, value) if cache in _caches else value


class OnDisk(Wrapped):
    """A value whose arrays are in a file, which lasts as long as this object does."""

    def __init__(self, cache: str, value: Any) -> None:
        path = _caches[cache].folder / uuid4().hex
        self.cache, self.file, self._size = cache, str(path), sizeof(value)
        self.was_spilled, _by_file[self.file] = False, self
        finalize(self, _remove, path)
        buffers: list[pickle.PickleBuffer] = []
        self._pickled, self._spans = pickle.dumps(value, 5, buffer_callback=buffers.append), []
        try:
            with path.open("wb") as file:
                for buffer in buffers:
                    start = file.tell()
                    self._spans.append(slice(start, start + file.write(buffer.raw())))
                    file.write(bytes(ALIGNMENT - file.tell() % ALIGNMENT))
                file.write(b"\0")  # an empty file cannot be mapped
        except OSError as error:
            raise OSError(
                f"A worker could not write {format_bytes(self._size)} to {path.parent}: {error}. "
                "Give the workers a local_directory with more room."
            ) from None

    def __sizeof__(self) -> int:
        """At first the true size, which Dask notes, and paces transfers by. Once it has spilled
        this, the size in memory: or each pass over a table would push all else out to disk."""
        return len(self._pickled) if self.was_spilled else self._size

    def __reduce__(self) -> tuple:
        return write_to_disk, (self.cache, self.unwrap())

    def unwrap(self) -> Any:
        with open(self.file, "rb") as file:
            contents = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
        return pickle.loads(self._pickled, buffers=[contents[span] for span in self._spans])


class DiskCache(WorkerPlugin):
    """Gives one fit a folder on each worker, and keeps files alive while Dask has spilled them."""

    def __init__(self) -> None:
        self.name = f"daskforest-{uuid4().hex}"

    def setup(self, worker: Any) -> None:
        self._values, self.folder = worker.data, Path(worker.local_directory, self.name)
        self._held: dict[Any, Any] = {}
        self.folder.mkdir(exist_ok=True)
        _caches[self.name] = self

    def transition(self, key: Any, start: str, finish: str, **_: Any) -> None:
        if finish != "memory":
            self._held.pop(key, None)
        elif self.name.removeprefix("daskforest") in str(key):
            self._held[key] = self._values[key]

    def teardown(self, worker: Any) -> None:
        _caches.pop(self.name, None)
        shutil.rmtree(self.folder, ignore_errors=True)


def _remove(path: Path) -> None:
    with suppress(OSError):  # gone with its folder, or still mapped on Windows
        path.unlink()


@dask_serialize.register(OnDisk)
def _spill(value: OnDisk, context: dict | None = None) -> tuple[dict, list]:
    if context:  # it is bound for another process, so leave it to pickle
        raise NotImplementedError
    value.was_spilled = True
    return {"file": value.file}, []


@dask_deserialize.register(OnDisk)
def _unspill(header: dict, frames: list) -> OnDisk:
    return _by_file[header["file"]]
