"""A caller keeps its threads, without waiting on any that are busy or gone."""

import gc
import multiprocessing
import threading
import weakref

import numpy as np
import pytest

from daskforest.graph.runner import run_on_threads
from daskforest.graph.tasks import share, tasks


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
