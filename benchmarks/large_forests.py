"""Forests near or above the workers' memory: out-of-bag scores, lazy prediction, and stores.

The full sizes take minutes and 4 GB of disk. `--scale 0.1` grows a tenth of the trees.

python benchmarks/large_forests.py [--cases latency memory store resume] [--scale 1]
"""

import argparse
import multiprocessing
import tempfile
import time
from pathlib import Path

import dask
import dask.array as da
import numpy as np
import psutil
from cluster import local_cluster, print_table, seconds
from cluster_large import folder_bytes, peaks

import daskforest
from daskforest import RandomForestRegressor
from daskforest.storage.forest import size_of

N_ROWS, N_FEATURES, CHUNK_ROWS = 400_000, 8, 100_000
WORKER_BYTES = 10**9


def noisy_rows(n_rows=N_ROWS):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((n_rows, N_FEATURES), np.float32)
    return X, X[:, 0] + X[:, 1] * X[:, 2] + rng.normal(size=n_rows)


def full_trees(n_trees, **parameters):
    return RandomForestRegressor(n_trees, min_samples_split=2, random_state=0, **parameters)


def latency(options, scratch):
    X, y = noisy_rows(20_000)
    model, row = RandomForestRegressor(100, random_state=0).fit(X, y), da.from_array(X[:1])
    calls = {
        "A trivial task, by submit": lambda: client.submit(abs, 1, pure=False).result(),
        "A trivial task, by dask.delayed": lambda: dask.delayed(abs)(1).compute(),
        "A trivial task on the Dask array": lambda: (row + 1).compute(),
        "predict of one row": lambda: model.predict(row).compute(),
    }
    with local_cluster(2, memory_limit=WORKER_BYTES) as cluster, cluster.get_client() as client:
        calls["predict of one row"]()
        rounds = [[seconds(call) for call in calls.values()] for _ in range(100)]
    medians = np.median(rounds, axis=0)
    rows = zip(calls, medians, strict=True)
    print_table(
        ["Round trip", "Median (ms)", "Against the first"],
        [[name, f"{1000 * median:.1f}", f"{median / medians[0]:.1f}x"] for name, median in rows],
    )


def fit_and_predict(n_trees, scratch, store=None):
    X, y = noisy_rows()
    rss = psutil.Process().memory_info  # the client's process, with the scheduler in it
    with (
        local_cluster(2, memory_limit=WORKER_BYTES, local_directory=scratch / "spill") as cluster,
        cluster.get_client() as client,
    ):
        rows, started, predicted = da.from_array(X, (CHUNK_ROWS, -1)), client.nthreads(), []
        full_trees(2).fit(X[:100], y[:100]).predict(X[:100])  # so that imports are not counted
        model, before = full_trees(n_trees, oob_score=True, store=store), rss().rss
        with peaks(client=lambda: rss().rss, spill=lambda: folder_bytes(scratch / "spill")) as peak:
            fit = seconds(lambda: model.fit(X, y))
            lazy = seconds(lambda: predicted.append(model.predict(rows).compute()))
            is_same = np.array_equal(predicted[0][:1000], model.predict(X[:1000]))
        restarted = len(started.keys() - client.nthreads().keys())
    figures = {
        "Trees": n_trees,
        "Forest / all workers' memory": f"{size_of(model.forest_) / (2 * WORKER_BYTES):.2f}x",
        "Store (MB)": f"{folder_bytes(store) / 1e6:.0f}" if store else "none",
        "Fit with oob_score (s)": f"{fit:.0f}",
        "Lazy predict (s)": f"{lazy:.0f}",
        "Same as local": is_same,
        "Client grew (MB)": f"{(peak['client'] - before) / 1e6:.0f}",
        "Peak spill (MB)": f"{peak['spill'] / 1e6:.0f}",
        "Workers restarted": restarted,
    }
    print_table(list(figures), [figures.values()])


def memory(options, scratch):
    fit_and_predict(round(240 * options.scale), scratch)


def store(options, scratch):
    """Three times the cluster's memory."""
    tree_bytes = size_of(full_trees(1).fit(*noisy_rows()).forest_)
    fit_and_predict(1 + int(options.scale * 6 * WORKER_BYTES / tree_bytes), scratch, scratch / "s")


def fit_on_cluster(n_trees, folder):
    with local_cluster(2, memory_limit=WORKER_BYTES) as cluster, cluster.get_client():
        full_trees(n_trees, store=folder).fit(*noisy_rows())


def resume(options, scratch):
    """The client, the scheduler and the workers are all killed."""
    n_trees, folder = max(round(40 * options.scale), 8), scratch / "s"

    def finished():
        return {path: path.stat().st_mtime_ns for path in folder.glob("trees-*/*.tree")}

    job = multiprocessing.get_context("spawn").Process(
        target=fit_on_cluster, args=(n_trees, folder)
    )
    job.start()
    while len(finished()) < n_trees // 2 and job.is_alive():
        time.sleep(0.01)
    for process in [psutil.Process(job.pid), *psutil.Process(job.pid).children(recursive=True)]:
        process.kill()
    job.join()
    before = finished()
    fit_on_cluster(n_trees, folder)
    kept = len(before.items() & finished().items())
    whole = full_trees(n_trees).fit(*noisy_rows()).forest_
    is_same = list(daskforest.load(folder).forest_.trees) == list(whole.trees)
    header = ["Trees", "Finished when killed", "Of those, grown again", "Same forest"]
    print_table(header, [[n_trees, len(before), len(before) - kept, is_same]])


if __name__ == "__main__":
    cases = {case.__name__: case for case in (latency, memory, store, resume)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=cases, default=list(cases))
    parser.add_argument("--scale", type=float, default=1.0, help="a share of the trees")
    parser.add_argument("--quick", dest="scale", action="store_const", const=0.01)
    parser.add_argument("--scratch", help="where the temporary folder goes")
    options = parser.parse_args()
    for name in options.cases:
        with tempfile.TemporaryDirectory(dir=options.scratch) as folder:
            cases[name](options, Path(folder))
