"""Start-up, peak memory, and growth with the size of the problem.

python benchmarks/costs.py
"""

import argparse
import os
import re
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import pandas as pd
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


def forest_for(y):
    from daskforest import RandomForestClassifier, RandomForestRegressor

    return RandomForestRegressor if y.dtype.kind == "f" else RandomForestClassifier


def fit_cost(make, trees, threads=2, **shape):
    """Seconds, and megabytes of: the input, the peak beyond input and model, the model."""
    X, y = make(**shape)
    forest = forest_for(y)
    forest(2, max_depth=3).fit(X[:350_000], y[:350_000])  # enough for large nodes' kernels
    model, process = forest(trees, n_jobs=threads, random_state=0), psutil.Process()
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


def long_and_narrow(regression):
    X, y = graded(2_000_000, 6, 2)
    return X, X[:, 0] + y.astype(float) if regression else y


def memory_a_thread():
    print("\n| 2,000,000 x 6, 8 trees | Bytes a row for each further thread |\n|---|--:|")
    for name in "classes", "regression":
        peaks = []
        for threads in 4, 8:  # with fewer, ranking sets the peak
            with ProcessPoolExecutor(1, get_context("spawn")) as fresh:
                case = {"threads": threads, "regression": name == "regression"}
                peaks.append(fresh.submit(fit_cost, long_and_narrow, 8, **case).result()[2])
        print(f"| {name} | {(peaks[1] - peaks[0]) / 4 / 2:.0f} |")


def adult_as_read(folder, n_rows=None):
    frame = pd.read_parquet(Path(folder, "adult.parquet"))[:n_rows]
    return tables.Table(frame.drop(columns="target"), frame["target"], is_regression=False)


def share_holding_the_gil(folder):
    """py-spy samples a process that fits: once only while it holds the GIL, and once throughout."""
    print("\n| Table | Samples that hold the GIL |\n|---|--:|")
    makers = tables.main_tables(folder) | tables.wider_tables()
    small = "caravan", "computers", "covertype_15k", "magic", "letter"
    makers |= {
        "adult, with text": partial(adult_as_read, folder),
        "5,000 rows of adult, with text": partial(adult_as_read, folder, 5000),
    }
    for name in *small, "california", "adult", "100,000 x 50", *list(makers)[-2:]:
        table = makers[name]()
        model = forest_for(table.y)(100, n_jobs=1).fit(table.X, table.y)
        counts = []
        for only in ["--gil"], []:
            with tempfile.NamedTemporaryFile("rb") as out:
                command = ["py-spy", "record", "-p", str(os.getpid()), "-d", "10", "-r", "800"]
                command += ["--nonblocking", "-f", "raw", "-o", out.name, *only]
                spy = subprocess.Popen(command, stdout=subprocess.DEVNULL)
                while spy.poll() is None:
                    model.fit(table.X, table.y)
                # A stack that was read as it changed may hold any bytes, line breaks among them.
                counts.append(sum(map(int, re.findall(rb"\) (\d+)\n", out.read()))))
        print(f"| {name} | {counts[0] / counts[1]:.1%} |", flush=True)


if __name__ == "__main__":
    cases = {"start-up": start_up, "growth": growth, "threads": memory_a_thread}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="*", choices=cases, default=list(cases))
    parser.add_argument("--gil", metavar="DATA", help="also measure the GIL on these tables")
    options = parser.parse_args()
    for case in options.cases:
        cases[case]()
    if options.gil:
        share_holding_the_gil(options.gil)
