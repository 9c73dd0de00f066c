"""A table larger than all the workers' memory: 4 full-depth trees on 2 workers of 1 GB.

Writes up to 4 GB of Parquet to a temporary folder, and the workers spill beside it.

python benchmarks/cluster_large.py [--quick] [--rows 2000000 20000000] [--scratch FOLDER]
"""

import argparse
import sys
import tempfile
import threading
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import psutil
from cluster import local_cluster, print_table, seconds

from daskforest import RandomForestClassifier

N_FEATURES = 50
FILE_ROWS = 100_000
GAUGES = set()  # the ids of threads that only measure


def write_table(folder, n_rows):
    """Two classes from a curved boundary in ten features, with noise."""
    folder.mkdir()
    for number, start in enumerate(range(0, n_rows, FILE_ROWS)):
        rng = np.random.default_rng(number)
        X = rng.standard_normal((min(FILE_ROWS, n_rows - start), N_FEATURES), np.float32)
        signal = X[:, :6].sum(axis=1) + 2 * X[:, 6] * X[:, 7] + X[:, 8] ** 2 - X[:, 9] ** 2
        frame = pd.DataFrame(X).add_prefix("x").assign(target=signal > rng.normal(size=len(X)))
        frame.to_parquet(folder / f"{number:05}.parquet", compression=None, use_dictionary=False)


def folder_bytes(folder):
    total = 0
    for path in folder.rglob("*"):
        with suppress(FileNotFoundError):  # read back by its worker meanwhile
            total += path.stat().st_size
    return total


@contextmanager
def peaks(**gauges):
    """The largest reading of each gauge, sampled four times a second."""
    highest, stop = dict.fromkeys(gauges, 0), threading.Event()

    def sample():
        while not stop.wait(0.25):
            highest.update((name, max(highest[name], read())) for name, read in gauges.items())

    thread = threading.Thread(target=sample)
    thread.start()
    GAUGES.add(thread.native_id)
    try:
        yield highest
    finally:
        stop.set()
        thread.join()


def cpu_seconds(client):
    """Of this process, less the thread that samples peaks, and of all the workers."""
    main = sum(
        t.user_time + t.system_time for t in psutil.Process().threads() if t.id not in GAUGES
    )
    return np.array([main, sum(client.run(time.process_time).values())])


def run(n_rows, scratch):
    with tempfile.TemporaryDirectory(dir=scratch) as name:
        table, spill = Path(name, "table"), Path(name, "spill")
        write_table(table, n_rows)
        with (
            local_cluster(2, memory_limit="1GB", local_directory=spill) as cluster,
            cluster.get_client() as client,
        ):
            frame = dd.read_parquet(table)
            X, y = frame.drop(columns="target"), frame["target"]
            model, started, right = RandomForestClassifier(4, random_state=0), client.nthreads(), []
            memory = psutil.Process().memory_info  # the client's process, with the scheduler in it
            with peaks(spill=lambda: folder_bytes(spill), client=lambda: memory().rss) as peak:
                before = cpu_seconds(client)
                fit = seconds(lambda: model.fit(X, y))
                ours, theirs = cpu_seconds(client) - before
                peak["client in fit"] = peak["client"]
                predict = seconds(lambda: right.append((model.predict(X) == y).mean().compute()))
            restarted = len(started.keys() - client.nthreads().keys())
    model_bytes = sys.getsizeof(model.forest_)
    return fit, [
        f"{n_rows:,}",
        model.plan_.kind,
        f"{fit:.0f}",
        f"{predict:.0f}",
        f"{right[0]:.3f}",
        restarted,
        f"{ours / theirs:.1%}",
        f"{peak['spill'] / (4 * N_FEATURES * n_rows):.2f}x",
        f"{model_bytes / 1e6:.0f}",
        f"{(peak['client in fit'] - model_bytes) / 1e6:.0f}",
        f"{(peak['client'] - model_bytes) / 1e6:.0f}",
    ]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="tiny inputs, to check that it runs")
    parser.add_argument("--rows", type=int, nargs="+", default=[2_000_000, 20_000_000])
    parser.add_argument("--scratch", help="where the temporary folder goes")
    options = parser.parse_args()
    with dask.config.set({"daskforest.task-memory": "1MB"}):
        run(20_000, options.scratch)  # so that the first timed fit does not compile
    runs = [
        run(n_rows, options.scratch) for n_rows in ([20_000] if options.quick else options.rows)
    ]
    header = ["Rows", "Plan", "Fit (s)", "Predict (s)", "Training accuracy", "Workers restarted"]
    header += ["Client and scheduler CPU / workers'"]
    header += ["Peak spill / table", "Model (MB)", "Client beside model, fit (MB)"]
    header += ["With predict (MB)", "Fit / first fit"]
    print_table(header, [[*row, f"{fit / runs[0][0]:.1f}x"] for fit, row in runs])
