"""What a cluster costs: against threads, one worker, scikit-learn, and with the table sharded.

python benchmarks/cluster.py [--quick]
"""

import argparse
import time

import dask
import joblib
import numpy as np
import sklearn.ensemble
from distributed import LocalCluster
from sklearn.datasets import make_classification

from daskforest import RandomForestClassifier, RandomForestRegressor

PLAN_CASES = [
    (4_000_000, 28, 8, "classes"),
    (1_000_000, 28, 16, "classes"),
    (1_000_000, 28, 8, "regression"),
    (100_000, 50, 100, "classes"),
]


def local_cluster(n_workers, **options):
    return LocalCluster(
        n_workers=n_workers,
        threads_per_worker=1,
        host="127.0.0.1",
        protocol="tcp",
        dashboard_address="127.0.0.1:0",
        **options,
    )


def two_classes(n_rows, n_features):
    X, y = make_classification(n_rows, n_features, n_informative=n_features // 2, random_state=0)
    return X.astype(np.float32), y


def seconds(call, repeats=1):
    """The least of `repeats` times."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return min(times)


def print_table(header, rows):
    for row in [header, ["---"] * len(header), *rows]:
        print("| " + " | ".join(map(str, row)) + " |")
    print(flush=True)


def warm_fit_seconds(X, y, n_trees, repeats, **parameters):
    forest = RandomForestRegressor if y.dtype.kind == "f" else RandomForestClassifier
    forest(2, **parameters).fit(X, y)
    model = forest(n_trees, random_state=0, **parameters)
    return seconds(lambda: model.fit(X, y), repeats), model


def compare_executors(n_rows, n_trees, repeats):
    X, y = two_classes(n_rows, 50)
    threads, _ = warm_fit_seconds(X, y, n_trees, repeats, n_jobs=2)
    with local_cluster(1) as cluster, cluster.get_client():
        one, _ = warm_fit_seconds(X, y, n_trees, repeats)
    with local_cluster(2) as cluster, cluster.get_client():
        two, _ = warm_fit_seconds(X, y, n_trees, repeats)
        with joblib.parallel_config("dask"):
            sklearn.ensemble.RandomForestClassifier(4, n_jobs=2).fit(X[:100], y[:100])
            peer = sklearn.ensemble.RandomForestClassifier(n_trees, n_jobs=2)
            joblib_backend = seconds(lambda: peer.fit(X, y))
    times = {
        "2 workers": two,
        "2 threads": threads,
        "1 worker": one,
        "scikit-learn, joblib's Dask backend, 2 workers": joblib_backend,
    }
    print_table(
        [f"{n_rows:,} x 50, {n_trees} trees", "Fit (s)", "Relative to 2 workers"],
        [[name, f"{taken:.2f}", f"{taken / two:.2f}x"] for name, taken in times.items()],
    )


def compare_plans(shapes):
    rows = []
    with local_cluster(2) as cluster, cluster.get_client():
        for n_rows, n_features, n_trees, task in shapes:
            X, y = two_classes(n_rows, n_features)
            y = y + X[:, 0] * X[:, 1].astype(float) / 10 if task == "regression" else y
            replicated, expected = warm_fit_seconds(X, y, n_trees, 1)
            with dask.config.set({"daskforest.task-memory": (X.nbytes + y.itemsize * n_rows) // 8}):
                sharded, found = warm_fit_seconds(X, y, n_trees, 1)
            assert (expected.plan_.kind, found.plan_.kind) == ("replicated", "sharded")
            same = list(found.forest_.trees) == list(expected.forest_.trees)
            figures = [f"{replicated:.1f}", f"{sharded:.1f}", f"{sharded / replicated:.2f}x"]
            rows.append([f"{n_rows:,} x {n_features}, {n_trees} trees, {task}", *figures, same])
    print_table(["2 workers", "Replicated (s)", "8 parts (s)", "Ratio", "Same trees"], rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="tiny inputs, to check that it runs")
    parser.add_argument("--only", choices=["executors", "plans"])
    options = parser.parse_args()
    if options.only != "plans":
        compare_executors(*((2000, 8, 1) if options.quick else (100_000, 100, 3)))
    if options.only != "executors":
        compare_plans([(4000, 28, 4, "classes")] if options.quick else PLAN_CASES)
