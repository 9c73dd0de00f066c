"""A caller keeps its threads, without waiting on any that are busy or gone."""

import gc
import multiprocessing
import threading
import time
import weakref
from functools import partial

import numpy as np
import pytest

from daskforest.core.tree.recipe import make_recipe
from daskforest.core.tree.sampling import Sampling
from daskforest.core.tree.settings import TreeSettings
from daskforest.core.tree.table import TableShape
from daskforest.graph.plan import shrinking_tasks, tree_task_bounds
from daskforest.graph.runner import run_on_threads
from daskforest.graph.spans import spans_between
from daskforest.graph.tasks import share, tasks
from daskforest.graph.threads import count_useful, map_evenly, map_in_order, run_pipelined
from daskforest.graph.workers import Capacity


def run(function, calls=((), ())):
    return run_on_threads(tasks("work", function, calls), 2, lambda _: None)


def both_threads():
    barrier = threading.Barrier(2, timeout=30)

    def meet():
        barrier.wait()
        return threading.current_thread()

    return set(run(meet))


def test_threads_are_reused_but_not_by_their_own_tasks():
    ours = both_threads()
    assert both_threads() == ours
    assert not ours & set.union(*run(both_threads))


def test_inputs_are_freed_without_the_garbage_collector():
    table = np.zeros(3)
    alive = weakref.ref(table)
    gc.disable()
    try:
        assert run(len, [[share(table, "table")]] * 2) == [3, 3]
        del table
        both_threads()  # which may still have held their last tasks
        assert alive() is None
    finally:
        gc.enable()


def test_a_task_that_outlives_a_failure_holds_up_nothing():
    may_end = threading.Event()
    try:
        with pytest.raises(ZeroDivisionError):
            run(lambda n: 1 / n and may_end.wait(60), [[1], [0]])
        assert len(both_threads()) == 2
    finally:
        may_end.set()


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_starts_threads_of_its_own():
    both_threads()
    child = multiprocessing.get_context("fork").Process(target=both_threads, daemon=True)
    child.start()
    child.join(60)
    assert child.exitcode == 0


@pytest.mark.parametrize("n_threads", [1, 3])
def test_spans_are_reported_and_returned_in_order(n_threads):
    seen = []
    found = map_in_order("abcdef".__getitem__, spans_between([0, 3, 5, 6]), n_threads, seen.append)
    assert found == seen == ["abc", "de", "f"]


@pytest.mark.parametrize(
    ("n_items", "most", "expected"), [(5, 9, [1, 2, 2]), (5, 0, [5]), (2, 9, [1, 1]), (0, 9, [0])]
)
def test_even_spans_are_no_more_than_the_threads_or_the_items(n_items, most, expected):
    assert map_evenly(lambda span: span.stop - span.start, n_items, most, n_jobs=3) == expected


def test_useful_threads_grow_as_the_root_of_the_work():
    assert [count_useful(32, n) for n in (0, 1.9, 2, 8, 200, 10**6)] == [1, 1, 2, 4, 20, 32]


def test_a_pools_own_threads_keep_no_pool():
    for thread in set.union(*run(both_threads)):
        thread.join(60)
        assert not thread.is_alive()


def test_spans_that_have_not_started_are_dropped_on_an_interrupt():
    started, may_end = [], threading.Event()

    def work(span):
        started.append(span)
        return span.start and may_end.wait(60)

    def interrupt(_):
        raise KeyboardInterrupt

    ours = both_threads()
    with pytest.raises(KeyboardInterrupt):
        map_in_order(work, spans_between(range(100)), 2, interrupt)
    may_end.set()
    for thread in ours:
        thread.join(60)
    assert len(started) <= 3


@pytest.mark.parametrize("n_threads", [1, 2, 5])
def test_each_stage_of_a_pipeline_meets_the_items_in_order(n_threads):
    met, delays = [[], [], []], np.random.default_rng(0).random((12, 3)) / 500

    def meet(item, stage):
        time.sleep(delays[item, stage])
        met[stage].append(item)

    run_pipelined(
        lambda item: [partial(meet, item, stage) for stage in range(3)], range(12), n_threads
    )
    assert met == [list(range(12))] * 3


def test_a_failed_stage_leaves_no_thread_waiting():
    ours, next_has_started = both_threads(), threading.Event()

    def stages_of(item):
        if item == 1:
            next_has_started.set()
        return [lambda: next_has_started.wait(60), lambda: 1 / item, lambda: None]

    with pytest.raises(ZeroDivisionError):
        run_pipelined(stages_of, range(9), 2)
    for thread in ours:
        thread.join(60)
        assert not thread.is_alive()


def test_the_last_rounds_of_tasks_shrink():
    assert shrinking_tasks(1800, most=400, last=100, n_threads=2) == [
        400,
        400,
        334,
        334,
        111,
        111,
        55,
        55,
    ]
    assert shrinking_tasks(1000, most=400, last=100, n_threads=1) == [400, 400, 200]


def test_tasks_start_from_the_last():
    """The sizes of tree tasks count on it."""
    started = []
    run_on_threads(tasks("work", started.append, zip(range(120))), 1, lambda _: None)
    assert started == list(range(120))[::-1]


@pytest.mark.parametrize("n_threads", [1, 2, 3, 32])
@pytest.mark.parametrize("n_trees", [1, 7, 100, 1000])
@pytest.mark.parametrize("n_rows", [50, 20_000, 5_000_000])
def test_tree_tasks_share_all_the_trees_and_shrink(n_rows, n_trees, n_threads):
    shape, sampling = TableShape(n_rows, 16, 1, False), Sampling(n_rows, True, n_rows, 1.0)
    recipe = make_recipe(sampling, TreeSettings("squared_error", 5), shape)
    bounds = tree_task_bounds(recipe, n_trees, Capacity(n_threads), on_cluster=False)
    sizes = np.diff(bounds)
    assert (bounds[0], bounds[-1]) == (0, n_trees)
    assert sizes.min() >= 1 and sizes[0] <= sizes[-1] + 1
    if n_rows == 5_000_000:
        assert len(sizes) == n_trees
    if n_rows == 50:
        assert len(sizes) == 1
    if (n_rows, n_trees, n_threads) == (20_000, 100, 32):
        assert sizes[-20:].tolist() == [4] * 20
    if (n_rows, n_trees, n_threads) == (20_000, 100, 2):
        assert sizes.tolist() == [2, 2, 6, 6, 17, 17, 25, 25]
