"""This process's own threads, for work that is not worth sending to a cluster."""

import os
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from itertools import pairwise, starmap

from daskforest.graph.tasks import even_bounds
from daskforest.graph.workers import count_threads

_idle = threading.local()


@contextmanager
def kept_pool(n_threads: int) -> Iterator[ThreadPoolExecutor]:
    """New threads take milliseconds to get going, so each caller keeps its last pool. One that
    failed is dropped, as its tasks may still run. Dask's own would hang in a forked child."""
    key, kept = (os.getpid(), n_threads), vars(_idle).pop("pools", {})
    pool = kept.get(key) or ThreadPoolExecutor(n_threads, thread_name_prefix="daskforest")
    try:
        yield pool
    except BaseException:
        pool.shutdown(wait=False, cancel_futures=True)
        raise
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


def spans_between(bounds: Iterable[int]) -> list[slice]:
    return list(starmap(slice, pairwise(bounds)))


def map_evenly[Result](
    function: Callable[[slice], Result], n_items: int, most_spans: int, n_jobs: int | None
) -> list[Result]:
    """`function` of a span of the items for each thread, or of fewer if `most_spans` says so."""
    if min(most_spans, n_items) <= 1:
        return [function(slice(0, n_items))]
    n_threads = count_threads(n_jobs)
    bounds = even_bounds(n_items, min(n_threads, most_spans, n_items))
    return map_in_order(function, spans_between(bounds), n_threads)
