"""Model sizes, save and load times, and the command line against the library.

    python benchmarks/files.py DATA_FOLDER [--quick]

The folder holds Parquet tables whose label is the column `target`; flights.parquet is one.
"""

import argparse
import contextlib
import io
import pickle
import tempfile
import time
import tracemalloc
from pathlib import Path
from statistics import geometric_mean

import pandas as pd
from sklearn import ensemble

import daskforest
from daskforest.cli import main

MOST_CLASSES = 30


def timed(function, *arguments):
    start = time.perf_counter()
    result = function(*arguments)
    return time.perf_counter() - start, result


def print_row(*cells):
    print("|", " | ".join(cells), "|", flush=True)


def print_header(*names):
    print_row(*names)
    print_row(*["---"] * len(names))


def fit_both(rows, n_trees):
    """With daskforest's defaults, on text as codes, which scikit-learn needs."""
    y, X = rows["target"], rows.drop(columns="target")
    for name in X.select_dtypes(exclude="number"):
        X[name] = pd.factorize(X[name], sort=True)[0]
    name = "RandomForest" + ("Classifier" if y.nunique() <= MOST_CLASSES else "Regressor")
    ours, theirs = getattr(daskforest, name)(n_trees, random_state=0), getattr(ensemble, name)()
    theirs.set_params(**{key: getattr(ours, key) for key in theirs.get_params()} | {"n_jobs": -1})
    return ours.fit(X, y), theirs.fit(X, y), X[:10_000]


def compare_sizes(tables, n_trees, scratch):
    print(f"{n_trees} trees. Ratios are scikit-learn's pickle over ours.\n")
    print_header(
        *("Table", "Pickle MB", "In memory", "In memory, after predict", "On disk"),
        *("Save ms (pickle)", "Load ms (pickle)"),
    )
    ours_path, theirs_path, all_ratios = scratch / "model", scratch / "pickle", []
    for name, rows in tables:
        ours, theirs, some_rows = fit_both(rows, n_trees)
        save, _ = timed(daskforest.save, ours, ours_path)
        dump, size = timed(lambda model: theirs_path.write_bytes(pickle.dumps(model)), theirs)
        load, loaded = timed(daskforest.load, ours_path)
        undump, _ = timed(lambda: pickle.loads(theirs_path.read_bytes()))
        stored, in_use = memory_before_and_after_predict(loaded, ours_path, some_rows)
        all_ratios.append([size / n for n in (stored, in_use, ours_path.stat().st_size)])
        print_row(
            *(name, f"{size / 1e6:.1f}", *(f"{ratio:.1f}x" for ratio in all_ratios[-1])),
            *(f"{1e3 * a:.0f} ({1e3 * b:.0f})" for a, b in [(save, dump), (load, undump)]),
        )
    means = [f"**{geometric_mean(ratios):.1f}x**" for ratios in zip(*all_ratios, strict=True)]
    print_row("Geometric mean", "", *means, "", "")


def memory_before_and_after_predict(warm, path, rows):
    """Bytes really held, with whatever a first prediction keeps."""
    warm.predict(rows)
    tracemalloc.start()
    model = daskforest.load(path)
    before = tracemalloc.get_traced_memory()[0]
    model.predict(rows)
    after = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    return before, after


def compare_command_line(rows, n_trees, scratch):
    """Both sides read the file, fit with an out-of-bag score and save, in a warm process."""

    def library(path):
        rows = pd.read_csv(path) if path.suffix == ".csv" else pd.read_parquet(path)
        model = daskforest.RandomForestRegressor(n_trees, oob_score=True, random_state=0)
        fit, _ = timed(model.fit, rows.drop(columns="target"), rows["target"])
        daskforest.save(model, scratch / "model")
        return fit

    def command(path):
        options = f"--target target --task regression --seed 0 --n-estimators {n_trees}".split()
        with contextlib.redirect_stdout(io.StringIO()):
            main(["train", str(path), "--output", str(scratch / "model"), *options])

    rows[:1000].to_csv(scratch / "warm-up.csv", index=False)
    command(scratch / "warm-up.csv")
    rows.to_parquet(scratch / "flights.parquet", index=False)
    rows.to_csv(scratch / "flights.csv", index=False)
    print(f"\nRaw flights, {len(rows):,} rows, {n_trees} trees, beyond start-up.\n")
    print_header("File", "Library: read, fit, save s", "of which fit s", "Command s", "Ratio")
    for path in (scratch / "flights.parquet", scratch / "flights.csv"):
        (whole, fit), (ours, _) = timed(library, path), timed(command, path)
        print_row(path.name, *(f"{s:.2f}" for s in (whole, fit, ours)), f"{ours / whole:.2f}x")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--quick", action="store_true", help="a smoke test on a few rows")
    options = parser.parse_args()

    def read(path):
        rows = pd.read_parquet(path)
        return rows.sample(2000, random_state=0) if options.quick else rows

    with tempfile.TemporaryDirectory() as scratch:
        tables = ((path.stem, read(path)) for path in sorted(options.folder.glob("*.parquet")))
        # Size grows in step with the trees, and scikit-learn is slow to grow a hundred.
        compare_sizes(tables, 2 if options.quick else 20, Path(scratch))
        flights = read(options.folder / "flights.parquet")
        compare_command_line(flights, 30 if options.quick else 100, Path(scratch))
