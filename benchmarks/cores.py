"""What many cores would gain, found on a machine with few.

python benchmarks/cores.py DATA

The first table is measured: small fits that are given more threads than they need. The second is
simulated. Tasks that are cut for 32 threads run in turn, and their CPU times are then shared out
among 32. That leaves out contention for the GIL, for caches and for memory, and the time that a
tree waits for the one before it, where their sums must be added in order.
"""

import argparse
import heapq
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
from sklearn import datasets

import daskforest
from daskforest import RandomForestClassifier, RandomForestRegressor

N_THREADS = 32


def small_fits():
    counts = 1, 2, N_THREADS
    print(f"| ms for a fit | {' | '.join(f'n_jobs={n}' for n in counts)} |\n|---|--:|--:|--:|")
    for name in "iris", "breast_cancer", "digits":
        X, y = getattr(datasets, f"load_{name}")(return_X_y=True)
        seconds = np.empty((15, len(counts)))
        for turn, place in np.ndindex(seconds.shape):
            model = RandomForestClassifier(n_jobs=counts[place]).fit(X, y)  # starts the threads
            start = time.perf_counter()
            model.fit(X, y)
            seconds[turn, place] = time.perf_counter() - start
        print(f"| {name} | {' | '.join(f'{1e3 * s:.0f}' for s in np.median(seconds, 0))} |")


class InTurn(ThreadPoolExecutor):
    """One thread that passes for many. Each task goes to the one that would be free first."""

    def __init__(self, n_threads):
        self.runner, self.ends = ThreadPoolExecutor(1), [0.0] * n_threads
        super().__init__(n_threads)

    def submit(self, function, /, *arguments):
        def timed():
            seconds, result = critical_path(partial(function, *arguments))
            heapq.heapreplace(self.ends, self.ends[0] + seconds)
            return result

        return self.runner.submit(timed)


def critical_path(call):
    """The calling thread's CPU time, and the time that it would have waited for its pools."""
    waits = []

    @contextmanager
    def pool_in_turn(n_threads):
        pool = InTurn(n_threads)
        with pool.runner:
            yield pool
        waits.append(max(pool.ends))

    with (
        patch("daskforest.graph.threads.kept_pool", pool_in_turn),
        patch("daskforest.graph.runner.kept_pool", pool_in_turn),
    ):
        start = time.thread_time()
        result = call()
        return time.thread_time() - start + sum(waits), result


def calls(forest, X, y):
    """By name, each as a function of a fitted model."""

    def fit(**options):
        return lambda model: forest(random_state=0, n_jobs=model.n_jobs, **options).fit(X, y)

    return {
        "`fit`": fit(),
        "`fit`, `oob_score=True`": fit(oob_score=True),
        '`fit`, `n_estimators="auto"`': fit(n_estimators="auto"),
        "`tune`, one `max_features`": lambda model: daskforest.tune(model, X, y, max_features=3),
        "`predict`": lambda model: model.predict(X),
        "`oob_importance`": lambda model: daskforest.oob_importance(model, X, y),
        "`partial_dependence`": lambda model: daskforest.partial_dependence(model, X, 0),
        "`shap_values`, 10 rows": lambda model: daskforest.shap_values(model, X[:10]),
        "`neighbors`, 10 rows": lambda model: daskforest.neighbors(model, X, X[:10]),
    }


def many_cores(folder):
    columns = {}
    for name, forest in ("adult", RandomForestClassifier), ("casp", RandomForestRegressor):
        frame = pd.read_parquet(Path(folder, f"{name}.parquet"))
        X, y = frame.drop(columns="target"), frame["target"]
        model = forest(random_state=0).fit(X, y)
        for label, call in calls(forest, X, y).items():
            seconds = [  # in turns, since the machine's speed drifts
                critical_path(partial(call, model.set_params(n_jobs=n_jobs)))[0]
                for n_jobs in (1, N_THREADS) * 3
            ]
            gain = np.median(np.divide(seconds[::2], seconds[1::2]))
            columns.setdefault(label, []).append(f"{gain:.0f}x")
    print(f"\n| Simulated gain from {N_THREADS} cores | adult | casp |\n|---|--:|--:|")
    for label, gains in columns.items():
        print(f"| {label} | {' | '.join(gains)} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", metavar="DATA")
    options = parser.parse_args()
    small_fits()
    many_cores(options.data)
