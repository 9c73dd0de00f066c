"""This process's own threads, for work that is not worth sending to a cluster."""

import os
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from math import sqrt

from daskforest.graph.spans import even_spans
from daskforest.graph.workers import count_threads

THREAD_CELLS = 2**19  # fewer are copied or hashed before another thread has started

_NAME = "daskforest"
_idle = threading.local()


@contextmanager
def kept_pool(n_threads: int) -> Iterator[ThreadPoolExecutor]:
    """New threads take milliseconds to get going, so each caller keeps its last pool. One that
    failed is dropped, as its tasks may still run. Dask's own would hang in a forked child.

    A pool's threads keep none, or n of them could come to hold n pools.
    """
    key, kept = (os.getpid(), n_threads), vars(_idle).pop("pools", {})
    pool = kept.get(key) or ThreadPoolExecutor(n_threads, thread_name_prefix=_NAME)
    try:
        yield pool
    except BaseException:
        pool.shutdown(wait=False, cancel_futures=True)
        raise
    if threading.current_thread().name.startswith(_NAME):
        pool.shutdown(wait=False)
    else:
        _idle.pools = {key: pool}


def map_in_order[Item, Result](
    function: Callable[[Item], Result],
    items: Sequence[Item],
    n_threads: int,
    on_result: Callable[[Result], None] = lambda _: None,
) -> list[Result]:
    """`function` of each item. They start in order."""
    results = []
    with kept_pool(n_threads) if min(n_threads, len(items)) > 1 else nullcontext() as pool:
        for result in (pool.map if pool else map)(function, items):
            on_result(result)
            results.append(result)
    return results


def run_pipelined[Item](
    stages_of: Callable[[Item], Sequence[Callable[[], None]]],
    items: Sequence[Item],
    n_threads: int,
    on_item: Callable[[], None] = lambda: None,
) -> None:
    """Run each item's stages in turn, each after the same stage of the item before. So a stage
    meets the items in order, however many threads there are."""
    passed = [threading.Semaphore(0) for _ in items]

    def run(at: int) -> None:
        try:
            for stage in stages_of(items[at]):
                if at:
                    passed[at - 1].acquire()
                stage()
                passed[at].release()
        except BaseException:
            passed[at].release(sys.maxsize)  # or the next would wait for ever
            raise

    map_in_order(run, range(len(items)), n_threads, lambda _: on_item())


def count_useful(n_threads: int, n_shares: float) -> int:
    """For work of so many shares, two of which repay a second thread.

    Each thread holds the GIL while it starts and ends, so n of them take `work / n + n * start`.
    """
    return max(min(n_threads, int(sqrt(2 * n_shares))), 1)


def map_evenly[Result](
    function: Callable[[slice], Result], n_items: int, n_shares: float, n_jobs: int | None
) -> list[Result]:
    """`function` of a span of the items for each thread that is useful."""
    n_threads = count_threads(n_jobs) if n_shares >= 2 else 1
    spans = even_spans(n_items, count_useful(n_threads, n_shares))
    return map_in_order(function, spans, n_threads)
