"""Start-up, peak memory, and growth with the size of the problem.

python benchmarks/costs.py
"""

import os
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import numpy as np
import psutil
import tables

IRIS = """
from sklearn.datasets import load_iris
from {} import RandomForestClassifier
RandomForestClassifier(100).fit(*load_iris(return_X_y=True))
"""
BASE = {"rows": 50_000, "features": 28, "classes": 10, "trees": 10}


def process_seconds(module, **environment):
    start = time.perf_counter()
    command = [sys.executable, "-c", IRIS.format(module)]
    subprocess.run(command, env=os.environ | environment, check=True, capture_output=True)
    return time.perf_counter() - start


def start_up():
    with tempfile.TemporaryDirectory() as cache:
        cold = process_seconds("daskforest", NUMBA_CACHE_DIR=cache)
        warm = min(process_seconds("daskforest", NUMBA_CACHE_DIR=cache) for _ in range(5))
    peer = min(process_seconds("sklearn.ensemble") for _ in range(5))
    print("| New process, 100 trees on iris | s |\n|---|--:|")
    print(f"| scikit-learn | {peer:.2f} |\n| warm cache | {warm:.2f} ({warm / peer:.2f}x) |")
    print(f"| empty cache | {cold:.1f} |\n")


def graded(rows, features, classes):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((rows, features), np.float32)
    signal = X[:, :5].sum(1) + rng.standard_normal(rows, np.float32)
    return X, signal.argsort().argsort() * classes // rows


def million(**_):
    return tables.classes(1_000_000, 28).split()[:2]


def fit_cost(make, trees, **shape):
    """Seconds, and megabytes of: the input, the peak beyond input and model, the model."""
    from daskforest import RandomForestClassifier

    X, y = make(**shape)
    RandomForestClassifier(2).fit(X[:3000], y[:3000])
    model, process = RandomForestClassifier(trees, n_jobs=2, random_state=0), psutil.Process()
    fit = threading.Thread(target=model.fit, args=(X, y))
    peak = before = process.memory_info().rss
    start = time.perf_counter()
    fit.start()
    while fit.is_alive():
        peak = max(peak, process.memory_info().rss)
        fit.join(0.005)
    seconds, size = time.perf_counter() - start, sys.getsizeof(model.forest_)
    return seconds, X.nbytes / 1e6, (peak - before - size) / 1e6, size / 1e6


def growth():
    cases = {", ".join(f"{size:,} {name}" for name, size in BASE.items()): BASE}
    cases |= {f"10x the {name}": BASE | {name: 10 * size} for name, size in BASE.items()}
    cases["the 1,000,000 x 28 table"] = BASE | {"make": million}
    print("| Case | Fit, s | Input, MB | Peak beyond input and model, MB | Model, MB |")
    print("|---|--:|--:|--:|--:|")
    for name, case in cases.items():
        with ProcessPoolExecutor(1, get_context("spawn")) as fresh:
            seconds, *sizes = fresh.submit(fit_cost, **{"make": graded} | case).result()
        print(f"| {name} | {seconds:.2f} | {' | '.join(f'{size:.0f}' for size in sizes)} |")


if __name__ == "__main__":
    start_up()
    growth()
