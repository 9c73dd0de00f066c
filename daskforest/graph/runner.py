"""Running delayed tasks: on the active cluster if there is one, otherwise on Dask's threads."""

import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property, partial
from math import inf
from typing import Any, Self

import dask
import dask.threaded
from dask.base import get_scheduler
from dask.delayed import Delayed
from toolz import compose

from daskforest.graph import workers
from daskforest.graph.plan import check_disk_room
from daskforest.graph.progress import Progress
from daskforest.graph.tasks import as_delayed, graph_of, share, tasks
from daskforest.graph.threads import kept_pool
from daskforest.graph.watchdog import Watchdog

# A local table is sent inside the graph on purpose, and once: see `share`.
_NO_SIZE_WARNING = {"distributed.admin.large-graph-warning-threshold": sys.maxsize}
DISK_CACHE_SHARE = 0.1  # of a worker's memory


class Runner:
    """Leaving the `with` block, also by an error or Ctrl-C, cancels and frees all that it started.

    `lazy` says that some input is a Dask collection. Inside a worker's task, only such input is
    worth handing back to the cluster: local input is worked on in place.
    """

    def __init__(self, n_jobs: int | None = None, verbose: int = 0, lazy: bool = False) -> None:
        self.verbose = verbose
        self.client: Any = None
        self.n_jobs, self._lazy = n_jobs, lazy
        self._kept: dict[Any, Any] = {}  # futures, by key
        self._awaited: list = []
        self._watchdog: Watchdog | None = None
        self._exit_stack = ExitStack()
        self._cache_name, self.has_disk_cache = "", False

    def __enter__(self) -> Self:
        if not workers.inside_worker():
            self.client = workers.active_client()
        elif self._lazy:
            from distributed import worker_client

            self.client = self._exit_stack.enter_context(worker_client())
        if self.client is not None:
            self._watchdog = Watchdog(self.client, self._cancel)
            self._exit_stack.callback(self._watchdog.stop)
        return self

    def __exit__(self, failure: type | None, *_: object) -> None:
        with self._exit_stack:
            while self._kept:
                self._kept.popitem()[1].release()
        if failure and self._watchdog and self._watchdog.error:
            raise self._watchdog.error from None

    def _cancel(self) -> None:
        self.client.cancel([*self._awaited, *self._kept.values()])

    @cached_property
    def capacity(self) -> workers.Capacity:
        if self.client is None:
            return workers.Capacity(workers.count_threads(self.n_jobs))
        return workers.cluster_capacity(self.client, wait=True)

    def compute(self, tasks: Sequence[Delayed], label: str | None = None) -> list:
        """The tasks' results, in order. A label asks for a progress bar."""
        with Progress(label, len(tasks), "block", self.verbose) as progress:
            return self.watch(tasks, lambda _: progress.advance())

    def watch(self, tasks: Sequence[Delayed], on_result: Callable[[Any], None]) -> list:
        """The tasks' results, in order; `on_result` sees each one as it arrives."""
        if not tasks:
            return []
        if self.client is not None:
            return self._watch_cluster(tasks, on_result)
        if dask.config.get("scheduler", None) and not workers.inside_worker():
            return _run_locally(get_scheduler(), tasks, on_result)
        return run_on_threads(tasks, self.capacity.n_threads, on_result)

    def persist(self, tasks: Sequence[Delayed]) -> list[Delayed]:
        """Compute once and keep the results where they are made, until released."""
        if self.client is None:
            return [share(result, "kept") for result in self.compute(tasks)]
        futures = self._submit(tasks)
        self._kept.update((future.key, future) for future in futures)
        return as_delayed({future.key: future for future in futures})

    def release(self, kept: Sequence[Delayed]) -> None:
        """Free results of `persist`. Tasks that still need them keep them until they have run."""
        if self.client is not None:
            for one in kept:
                self._kept.pop(one.key).release()

    @contextmanager
    def scope(self) -> Iterator[None]:
        """Whatever is persisted inside the block is released after it."""
        before = set(self._kept)
        yield
        for key in self._kept.keys() - before:
            self._kept.pop(key).release()

    def wait(self, kept: Sequence[Delayed]) -> None:
        """Until those results of `persist` that are still kept have been computed."""
        if futures := [self._kept[one.key] for one in kept if one.key in self._kept]:
            from distributed import wait

            wait(futures)

    def thread_places(self) -> Sequence[str | None]:
        """The worker of each thread there is now, with all workers' first threads first."""
        if self.client is None:
            return [None] * self.capacity.n_threads
        counts = self.client.nthreads().items()
        threads = sorted((number, worker) for worker, count in counts for number in range(count))
        return [worker for _, worker in threads] or [None]

    def expect(self, table_bytes: int) -> None:
        """If Dask might spill so large a table, open a cache for the results of `on_disk`."""
        if self.client is None or self.has_disk_cache:
            return
        if table_bytes > DISK_CACHE_SHARE * (self.capacity.worker_memory or inf):
            from daskforest.graph.disk_cache import DiskCache

            check_disk_room(table_bytes, workers.room_for_results(self.client))
            cache = DiskCache()
            self._cache_name, self.has_disk_cache = cache.name, True
            self._exit_stack.callback(_tell, self.client.unregister_worker_plugin, cache.name)
            _tell(self.client.register_plugin, cache)

    def on_disk(
        self,
        name: str,
        function: Callable,
        calls: Iterable[Sequence],
        places: Sequence[str | None] = (),
        spread: bool = False,
    ) -> list[Delayed]:
        """`tasks` whose results are large, and wait long for their turn."""
        if self.has_disk_cache:
            from daskforest.graph.disk_cache import write_to_disk

            name += self._cache_name.removeprefix("daskforest")
            function = compose(partial(write_to_disk, self._cache_name), function)
        return tasks(name, function, calls, self._first_places if spread else places)

    @cached_property
    def _first_places(self) -> Sequence[str | None]:
        self.capacity  # noqa: B018 - waits for a first worker
        return self.thread_places()

    def _submit(self, tasks: Sequence[Delayed]) -> list:
        self.capacity  # noqa: B018 - a worker that lacks the package is named before it is used
        keys = [one.key for one in tasks]
        with dask.config.set(_NO_SIZE_WARNING):  # `client.compute` would add a task to each
            return self.client.get(graph_of(tasks).cull(keys), keys, sync=False, fifo_timeout=0)

    def _watch_cluster(self, tasks: Sequence[Delayed], on_result: Callable[[Any], None]) -> list:
        from distributed import as_completed

        self._awaited = futures = self._submit(tasks)
        results = {}
        try:
            for batch in as_completed(futures, loop=self.client.loop).batches():
                for future, result in zip(batch, self.client.gather(batch), strict=True):
                    results[future.key] = result
                    future.release()  # the workers need not hold the forest too
                    on_result(result)
        finally:
            for future in futures:
                future.release()
        return [results[future.key] for future in futures]


def _tell(broadcast: Callable, message: Any) -> None:
    with suppress(OSError):  # a worker that has just died need not hear it
        broadcast(message)


def run_on_threads(
    tasks: Sequence[Delayed], n_threads: int, on_result: Callable[[Any], None]
) -> list:
    if n_threads == 1 or len(tasks) == len(tasks[0].dask) == 1:
        return _run_locally(dask.get, tasks, on_result)
    with kept_pool(n_threads) as pool:
        return _run_locally(dask.threaded.get, tasks, on_result, pool=pool)


def _run_locally(
    get: Callable, tasks: Sequence[Delayed], on_result: Callable[[Any], None], **options: Any
) -> list:
    keys = [one.key for one in tasks]
    wanted = set(keys)

    def after_task(key: Any, result: Any, *_: object) -> None:
        if key in wanted:
            on_result(result)

    graph = graph_of(tasks).to_dict()
    return list(get(graph, keys, callbacks=[(None, None, None, after_task, None)], **options))
