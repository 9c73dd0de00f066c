"""Finding the cluster, and learning what its workers can do."""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

from dask.base import get_scheduler
from dask.system import CPU_COUNT

from daskforest import __version__

if TYPE_CHECKING:
    from distributed import Client

_checked: "WeakKeyDictionary[Client, set[str]]" = WeakKeyDictionary()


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


def active_client() -> "Client | None":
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


def cluster_capacity(client: "Client", wait: bool) -> Capacity:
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
