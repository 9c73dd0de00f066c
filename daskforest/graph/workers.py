"""Finding the cluster, and learning what its workers can do."""

from __future__ import annotations  # Dask reads signatures, which would evaluate these

import os
import shutil
import sys
from collections.abc import Callable
from dataclasses import dataclass
from math import inf
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

import dask
from dask.base import get_scheduler
from dask.system import CPU_COUNT
from dask.utils import parse_bytes

from daskforest import __version__

if TYPE_CHECKING:
    from distributed import Client, Worker

RESULT_SHARE = 0.4  # of a worker's memory limit is left for results before it has to spill

_checked: WeakKeyDictionary[Client, set[str]] = WeakKeyDictionary()


@dataclass(frozen=True)
class Capacity:
    """The threads in all, and the memory and threads of the worker with least room."""

    n_threads: int
    worker_memory: int | None = None  # None if unlimited
    worker_threads: int = 1

    @property
    def total_memory(self) -> int | None:
        return self.worker_memory and self.worker_memory * self.n_threads // self.worker_threads


def inside_worker() -> bool:
    # No cluster can exist until `distributed` is imported, and that import is slow.
    if "distributed" not in sys.modules:
        return False
    from distributed import get_worker

    try:
        get_worker()
    except ValueError:
        return False
    return True


def runs_own_copy(key: Any) -> bool:
    """Whether a worker is running this task now, with arguments that nothing else shares."""
    if not inside_worker():
        return False
    from distributed import get_worker

    worker = get_worker()
    return worker.get_current_task() == key and not worker.address.startswith("inproc")


def active_client() -> Client | None:
    """The client on which `dask.compute` would run now."""
    return getattr(get_scheduler(), "__self__", None) if "distributed" in sys.modules else None


def count_threads(n_jobs: int | None) -> int:
    if n_jobs is None:
        return 1 if inside_worker() else CPU_COUNT  # a worker's other threads are not ours
    return n_jobs if n_jobs > 0 else max(CPU_COUNT + 1 + n_jobs, 1)


def local_memory() -> int:
    """The bytes that this process may still take, within any container limit."""
    import psutil
    from distributed.system import MEMORY_LIMIT

    return min(psutil.virtual_memory().available, MEMORY_LIMIT - psutil.Process().memory_info().rss)


def cluster_capacity(client: Client, wait: bool) -> Capacity:
    """Also checks that every process runs this version. `wait` is for a first worker."""
    probe = _version_probe()
    while not (workers := client.scheduler_info(n_workers=-1)["workers"]) and wait:
        client.submit(probe, pure=False).result()  # an adaptive cluster starts only for a task
    if client not in _checked:
        check_version(client.run_on_scheduler(probe), "The scheduler")
        _checked[client] = set()
    if unchecked := [address for address in workers if address not in _checked[client]]:
        for address, version in client.run(probe, workers=unchecked, on_error="ignore").items():
            check_version(version, f"The worker at {address}")
            _checked[client].add(address)
    return _capacity(workers)


def room_for_results(client: Client) -> float:
    """The bytes of results that the workers can hold, in memory and spilled."""
    memory, disks, allowed = 0.0, dict[tuple, int](), 0.0
    for room in client.run(_room, on_error="ignore").values():
        memory += room.memory
        disks[room.disk] = room.disk_free  # workers on one host share it
        allowed += room.may_spill
    return memory + min(sum(disks.values()), allowed) if disks else inf


@dataclass(frozen=True)
class _Room:
    memory: float
    disk: tuple[str, int]
    disk_free: int
    may_spill: float


def _room(dask_worker: Worker) -> _Room:
    folder, config = dask_worker.local_directory, dask.config.get("distributed.worker.memory")
    may_spill = parse_bytes(config["max-spill"]) if config["max-spill"] else inf
    return _Room(
        memory=RESULT_SHARE * (dask_worker.memory_manager.memory_limit or inf),
        disk=(dask_worker.ip, os.stat(folder).st_dev),
        disk_free=shutil.disk_usage(folder).free,
        may_spill=may_spill if config["target"] or config["spill"] else 0,
    )


def check_version(found: str | None, place: str, wanted: str = __version__) -> None:
    if found != wanted:
        has = f"has daskforest {found}" if found else "cannot import daskforest"
        raise RuntimeError(
            f"{place} {has}, but the client has version {wanted}. "
            f"Install daskforest=={wanted} on the scheduler and on every worker, and restart them."
        )


def _version_probe() -> Callable[[], str | None]:
    # Nested, so that it is pickled by value and runs where this module cannot be imported.
    def daskforest_version() -> str | None:
        try:
            from daskforest import __version__
        except ImportError:
            return None
        return __version__

    return daskforest_version


def _capacity(workers: dict[str, dict]) -> Capacity:
    n_threads = max(sum(worker["nthreads"] for worker in workers.values()), 1)
    limited = [(w["memory_limit"], w["nthreads"]) for w in workers.values() if w["memory_limit"]]
    if not limited:
        return Capacity(n_threads)
    return Capacity(n_threads, *min(limited, key=lambda worker: worker[0] / worker[1]))
