"""A SIMULATION of many workers on one machine.

The graph, scheduler and workers are real, but share this process. Ranking and growing are replaced
by sleeps as long as they took when measured here, and give tiny results. So the time to copy the
ranked table to each worker, and the trees to the client, is not included.

python benchmarks/cluster_simulation.py [--quick]
"""

import argparse
import time
from collections import defaultdict
from contextlib import ExitStack, contextmanager
from unittest import mock

import dask
from cluster import local_cluster, print_table, seconds, two_classes
from daskforest.core.cart.bagging import TrainingTable

from daskforest import RandomForestClassifier
from daskforest.graph import replicated

# The steps that are replaced: where each lives, and the units of work in one call.
STEPS = {
    "rank_columns": (replicated, lambda X: X.shape[1]),
    "join_packed": (replicated, lambda *pieces: 1),
    "join_scales": (replicated, lambda *pieces: 1),
    "grow_trees": (TrainingTable, lambda table, settings, keys: len(keys)),
}


@contextmanager
def steps_replaced(replacement):
    """Each step becomes `replacement(name, units, run_the_real_step)`."""
    with ExitStack() as stack:
        for name, (owner, count_units) in STEPS.items():

            def step(*arguments, name=name, count=count_units, real=getattr(owner, name)):  # noqa: B008
                return replacement(name, count(*arguments), lambda: real(*arguments))

            stack.enter_context(mock.patch.object(owner, name, step))
        yield


def measure_steps(X, y):
    """Each step's seconds for a unit of work, and its last result."""
    taken, done, results = defaultdict(float), defaultdict(int), {}

    def timed(name, units, run):
        start = time.thread_time()
        results[name] = result = run()
        taken[name] += time.thread_time() - start
        done[name] += units
        return result

    with steps_replaced(timed):
        RandomForestClassifier(4, n_jobs=2, random_state=0).fit(X, y)
    return {name: taken[name] / done[name] for name in done}, results


def simulate(X, y, n_trees, n_workers, unit_seconds, stand_ins):
    slept = []

    def sleep(name, units, run):
        slept.append(units * unit_seconds[name])
        time.sleep(units * unit_seconds[name])
        return stand_ins[name][:1] * units if name == "grow_trees" else stand_ins[name]

    with (
        # Each worker's profiler samples 100 times a second, which 64 in one process cannot afford.
        dask.config.set({"distributed.worker.profile.enabled": False}),
        local_cluster(n_workers, processes=False, memory_limit=0) as cluster,
        cluster.get_client(),
        steps_replaced(sleep),
    ):
        wall = seconds(lambda: RandomForestClassifier(n_trees).fit(X, y))
    efficiency = sum(slept) / (n_workers * wall)
    return [n_workers, n_trees, f"{sum(slept):.0f}", f"{wall:.1f}", f"{efficiency:.0%}"]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="tiny inputs, to check that it runs")
    quick = parser.parse_args().quick
    X, y = two_classes(20_000 if quick else 1_000_000, 28)
    _, stand_ins = measure_steps(X[:5000], y[:5000])  # this also compiles
    unit_seconds, _ = measure_steps(X, y)
    runs = [(16, 4)] if quick else [(500, 64), (4000, 64)]
    print(f"Simulated: {len(X):,} x 28, {unit_seconds['grow_trees']:.2f} s a tree.\n")
    print_table(
        ["Workers", "Trees", "Work (s)", "Fit (s)", "Efficiency"],
        [simulate(X, y, *run, unit_seconds, stand_ins) for run in runs],
    )
