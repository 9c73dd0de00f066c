"""A SIMULATION of many workers on one machine.

The graph, scheduler and workers are real, but run in this process. Ranking and growing are replaced
by sleeps as long as they took when measured here. Nothing crosses a network, so the time to copy
the table to each worker and the trees to the client is not included.

python benchmarks/cluster_simulation.py [--quick]
"""

import argparse
import time
from collections import defaultdict
from functools import partial
from unittest import mock

from cluster import local_cluster, print_table, seconds, two_classes

from daskforest import RandomForestClassifier
from daskforest.graph import replicated

# The steps that are replaced, and the units of work in one call of each.
STEPS = {
    "rank_columns": lambda X: X.shape[1],
    "join_ranks": lambda pieces: 1,
    "grow_trees": lambda *arguments: len(arguments[-1]),
}


def measure_steps(X, y):
    """Each step's seconds for a unit of work, and a result to stand in for later ones."""
    taken, units, results = defaultdict(float), defaultdict(int), {}

    def timed(name, step, *arguments):
        start = time.thread_time()
        results[name] = step(*arguments)
        taken[name] += time.thread_time() - start
        units[name] += STEPS[name](*arguments)
        return results[name]

    RandomForestClassifier(2, n_jobs=2).fit(X, y)  # compiles
    spies = {name: partial(timed, name, getattr(replicated, name)) for name in STEPS}
    with mock.patch.multiple(replicated, **spies):
        RandomForestClassifier(4, n_jobs=2, random_state=0).fit(X, y)
    return {name: taken[name] / units[name] for name in STEPS}, results


def simulate(X, y, n_trees, n_workers, unit_seconds, results):
    slept = []

    def sleep(name, *arguments):
        units = STEPS[name](*arguments)
        slept.append(units * unit_seconds[name])
        time.sleep(units * unit_seconds[name])
        return results[name][:1] * units if name == "grow_trees" else results[name]

    # The workers share one process and the trees are one object, so memory is not watched.
    with (
        local_cluster(n_workers, processes=False, memory_limit=0) as cluster,
        cluster.get_client(),
        mock.patch.multiple(replicated, **{name: partial(sleep, name) for name in STEPS}),
        mock.patch("daskforest.graph.training.local_memory", lambda: 2**60),
    ):
        wall = seconds(lambda: RandomForestClassifier(n_trees).fit(X, y))
    efficiency = sum(slept) / (n_workers * wall)
    return [n_workers, n_trees, f"{sum(slept):.0f}", f"{wall:.1f}", f"{efficiency:.0%}"]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="tiny inputs, to check that it runs")
    quick = parser.parse_args().quick
    X, y = two_classes(20_000 if quick else 1_000_000, 28)
    measured = measure_steps(X, y)
    runs = [(16, 4)] if quick else [(500, 64), (2000, 64)]
    print(f"Simulated: {len(X):,} x 28, {measured[0]['grow_trees']:.2f} s a tree.\n")
    print_table(
        ["Workers", "Trees", "Work (s)", "Fit (s)", "Efficiency"],
        [simulate(X, y, n_trees, n_workers, *measured) for n_trees, n_workers in runs],
    )
