"""The same work through each interface, beside scikit-learn on the same rows held in memory.

python benchmarks/interfaces.py             # every table
python benchmarks/interfaces.py one-row     # only the latency of one row
"""

import contextlib
import sys
import timeit
from functools import partial

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
from distributed import Client
from forests import best_times, timed
from sklearn import ensemble
from tables import classes

import daskforest

CALLS = "fit", "fit with OOB", "predict 1", "predict 100", "predict 1,000,000", "apply 100,000"


def best_time(call):
    return best_times({"call": call}, {"call": timed(call)[0]}, seconds=2)["call"]


def measure(module, convert, X, y):
    train, forest = convert(X), module.RandomForestClassifier
    model, scored = (forest(n_jobs=-1, random_state=0, oob_score=oob) for oob in (False, True))
    times = [best_time(partial(each.fit, train, y)) for each in (model, scored)]
    for method, size in (("predict", 1), ("predict", 100), ("predict", 10**6), ("apply", 10**5)):
        rows = convert(X[np.arange(size) % len(X)])
        model.set_params(n_jobs=-1 if size > 100 else 1)  # scikit-learn's best for each
        call = getattr(model, method)
        repeats = 20 if size <= 100 else 1
        seconds = best_time(lambda c=call, r=rows, n=repeats: [finish(c(r)) for _ in range(n)])
        times.append(seconds / repeats)
    return times


def finish(result):
    return result.compute() if dask.is_dask_collection(result) else result


def with_text(X):
    frame = pd.DataFrame(X).add_prefix("x")
    for name in frame.columns[:3]:
        frame[name] = frame[name].round().astype(int).astype(str).radd("level ")
    return frame


def dask_array(X):
    return da.from_array(X, chunks=(max(len(X) // 4, 100), -1))


def time_one_row(X, y):
    times = pd.date_range("2024-01-01", periods=len(X), freq="h")
    frames = {
        "20 numbers": pd.DataFrame(X).add_prefix("x"),
        "17 numbers, 3 text": with_text(X),
        "17 numbers, 3 text, a time": with_text(X).assign(when=times),
    }
    print("| ms for one row, 100 trees | frame | Series | dict | 10 rows |\n|---|--:|--:|--:|--:|")
    for name, frame in frames.items():
        model = daskforest.RandomForestClassifier(random_state=0).fit(frame, y)
        cells = []
        for row in (frame[:1], frame.iloc[0], frame.iloc[0].to_dict(), frame[:10]):
            runs = timeit.repeat(lambda m=model, r=row: m.predict(r), number=1, repeat=500)
            cells.append(f"{1000 * np.median(runs):.3f}")
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


def time_interfaces(X, y):
    interfaces = {
        "NumPy": np.asarray,
        "pandas with text": with_text,
        "Polars with text": lambda X: pl.from_pandas(with_text(X)),
        "Dask array": dask_array,
        "Dask frame with text": lambda X: dd.from_pandas(with_text(X), 4 if len(X) > 100 else 1),
        "NumPy, LocalCluster": np.asarray,
        "Dask array, LocalCluster": dask_array,
    }
    print(f"| ms | {' | '.join(CALLS)} |\n|---|{'--:|' * len(CALLS)}")
    peer = measure(ensemble, np.asarray, X, y)
    print(f"| scikit-learn, NumPy | {' | '.join(f'{1000 * t:,.1f}' for t in peer)} |")
    for name, convert in interfaces.items():
        cluster = "Cluster" in name and Client(
            n_workers=2, threads_per_worker=1, dashboard_address=None
        )
        with cluster or contextlib.nullcontext():
            daskforest.RandomForestClassifier(8).fit(convert(X), y)
            pairs = zip(measure(daskforest, convert, X, y), peer, strict=True)
        row = " | ".join(f"{1000 * ours:,.2f} ({theirs / ours:.1f}x)" for ours, theirs in pairs)
        print(f"| {name} | {row} |", flush=True)


if __name__ == "__main__":
    X, y, _, _ = classes(30_000, 20).split()
    time_one_row(X, y)
    if "one-row" not in sys.argv:
        print()
        time_interfaces(X, y)
