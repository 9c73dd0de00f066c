"""A SIMULATION of many workers, for both plans, from a persisted Dask array.

The fit builds its real graphs for that many workers, and every task really runs, one at a time.
Their measured times and the sizes of their results then go through a model of a cluster: one
scheduler that takes a fixed time for each task, and a link of fixed speed for each worker and for
the client. Each task goes to the worker that it asks for, or else to the first that is free.

python benchmarks/cluster_simulation.py [--quick]
"""

import argparse
import time
from collections import defaultdict
from contextlib import ExitStack
from types import SimpleNamespace
from unittest import mock

import dask
import dask.array as da
from cluster import print_table, two_classes
from dask._task_spec import DataNode, convert_legacy_graph
from dask.order import order
from dask.sizeof import sizeof
from dask.utils import key_split

from daskforest import RandomForestClassifier
from daskforest.graph import workers
from daskforest.graph.runner import Runner
from daskforest.graph.tasks import graph_of

LINK_BYTES = 1.25e9  # a second: 10 Gbit/s
LATENCY = 1e-3
SCHEDULER_SECONDS = 0.5e-3  # a task
REPEATS = 4  # tree tasks that really run; the rest take their mean time


class Cluster:
    def __init__(self, n_workers):
        self.workers = [f"worker-{number}" for number in range(n_workers)]
        self.values, self.copies = {}, defaultdict(dict)  # by key: when each holder has it
        self.free, self.sending, self.receiving = (defaultdict(float) for _ in range(3))
        self.client_time = self.work = self.moved = 0.0
        self.tree_tasks = []

    def submit(self, tasks):
        keys = [one.key for one in tasks]
        graph, places = graph_of(tasks).cull(keys), {}
        for layer in graph.layers.values():
            if wish := (layer.annotations or {}).get("workers"):
                places |= {key: wish(key) if callable(wish) else wish for key in layer}
        new = convert_legacy_graph(
            {k: v for k, v in graph.items() if k not in self.values}, set(graph)
        )
        priority = order(convert_legacy_graph(new | {k: 0 for k in graph if k not in new}))
        for key in sorted(new, key=priority.get):
            self.run(key, new[key], places.get(key))
        return [SimpleNamespace(key=key, release=lambda: None) for key in keys]

    def run(self, key, task, place):
        if isinstance(task, DataNode):  # persisted beforehand, or small
            self.values[key] = task.value
            self.copies[key][self.workers[len(self.values) % len(self.workers)]] = 0.0
            return
        seconds = self.execute(key, task)
        self.free["scheduler"] = max(self.free["scheduler"], self.client_time) + SCHEDULER_SECONDS
        largest = max(task.dependencies, key=lambda dep: sizeof(self.values[dep]), default=None)
        is_local = largest is not None and key_split(key) != "grow-trees"
        choices = [w for w in self.copies[largest] if w != "client"] if is_local else self.workers
        worker = place or min(choices, key=self.free.__getitem__)
        inputs = [self.fetch(dep, worker, self.free["scheduler"]) for dep in task.dependencies]
        start = max(self.free[worker], self.free["scheduler"] + LATENCY, *inputs)
        self.free[worker] = self.copies[key][worker] = start + seconds
        self.work += seconds

    def execute(self, key, task):
        is_tree_task = key_split(key) == "grow-trees"
        if is_tree_task and len(self.tree_tasks) >= REPEATS:
            n_trees = len(task.args[2].args if hasattr(task.args[2], "args") else task.args[2])
            self.values[key] = self.tree_tasks[0][1][:1] * n_trees
            return n_trees * sum(s / len(trees) for s, trees in self.tree_tasks) / REPEATS
        start = time.thread_time()
        self.values[key] = task({dep: self.values[dep] for dep in task.dependencies})
        seconds = time.thread_time() - start
        if is_tree_task:
            self.tree_tasks.append((seconds, self.values[key]))
        return seconds

    def fetch(self, key, to, asked):
        """From the holder that can start soonest. Returns when it has arrived."""
        copies = self.copies[key]
        if to not in copies:
            source = min(copies, key=lambda one: max(copies[one], self.sending[one]))
            size = sizeof(self.values[key])
            ready, seconds = max(asked, copies[source]) + LATENCY, size / LINK_BYTES
            if seconds > LATENCY / 10:  # small messages slip in between
                ready = max(ready, self.sending[source], self.receiving[to])
                self.sending[source] = self.receiving[to] = ready + seconds
            copies[to], self.moved = ready + seconds, self.moved + size
        return copies[to]

    def watch(self, tasks, on_result):
        keys = [future.key for future in self.submit(tasks)]
        for key in sorted(keys, key=lambda key: min(self.copies[key].values())):
            self.client_time = max(self.client_time, self.fetch(key, "client", self.client_time))
            on_result(self.values[key])
        return [self.values[key] for key in keys]

    def wait(self, kept):
        ends = [min(self.copies[one.key].values()) + LATENCY for one in kept]
        self.client_time = max([self.client_time, *ends])


def simulate(X, y, n_trees, n_workers, plan):
    cluster, chunk = Cluster(n_workers), -(-len(X) // n_workers)
    arrays = dask.persist(da.from_array(X, (chunk, -1)), da.from_array(y, chunk))
    replacements = {
        "capacity": workers.Capacity(n_workers, 16 * 10**9),
        "thread_places": lambda _: cluster.workers,
        "_submit": lambda _, tasks: cluster.submit(tasks),
        "_watch_cluster": lambda _, *arguments: cluster.watch(*arguments),
        "wait": lambda _, kept: cluster.wait(kept),
    }
    with ExitStack() as stack:
        for name, replacement in replacements.items():
            stack.enter_context(mock.patch.object(Runner, name, replacement))
        stack.enter_context(mock.patch.object(workers, "active_client", SimpleNamespace))
        memory = X.nbytes // 8 if plan == "sharded" else None
        stack.enter_context(dask.config.set({"daskforest.task-memory": memory}))
        assert RandomForestClassifier(n_trees, random_state=0).fit(*arrays).plan_.kind == plan
    efficiency = cluster.work / (n_workers * cluster.client_time)
    figures = f"{cluster.work:.0f}", f"{cluster.moved / 1e9:.1f}", f"{cluster.client_time:.1f}"
    return [plan, n_workers, n_trees, *figures, f"{efficiency:.0%}"]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="tiny inputs, to check that it runs")
    quick = parser.parse_args().quick
    X, y = two_classes(20_000 if quick else 1_000_000, 28)
    simulate(X[:5000], y[:5000], 2, 2, "sharded")  # compiles
    runs = [(500, 64, "replicated"), (4000, 64, "replicated"), (64, 64, "sharded")]
    print_table(
        ["Plan", "Workers", "Trees", "Work (s)", "Moved (GB)", "Fit (s)", "Efficiency"],
        [simulate(X, y, *run) for run in ([(40, 4, "replicated")] if quick else runs)],
    )
