"""Held-out score on raw tables, beside scikit-learn given ordinal codes and the same settings.

python benchmarks/accuracy.py DATA_FOLDER [--quick] [TABLE ...]
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn import ensemble
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OrdinalEncoder

import daskforest

TABLES = ["adult", "california", "flights", "flight-distance", "shops"]
REGRESSION = {"min_samples_split": 6, "max_features": 0.7}


def load(name, folder):
    if name == "shops":  # generated: each of 300 shops has its own effect, unrelated to its name
        rng = np.random.default_rng(0)
        shop, X = rng.integers(0, 300, 10_000), rng.normal(size=(10_000, 5))
        table = pd.DataFrame(X).add_prefix("x").assign(shop=[f"shop {n}" for n in shop])
        return table.assign(
            target=rng.normal(size=300)[shop] + X[:, 0] + rng.normal(size=10_000) / 2
        )
    if name == "flight-distance":  # real rows, on a question that turns on the aircraft and airline
        table = load("flights", folder).sample(30_000, random_state=0)
        kept = ["month", "day", "sched_dep_time", "carrier", "origin", "tailnum"]
        return table[kept].assign(target=table["distance"])
    return pd.read_parquet(folder / f"{name}.parquet")


def compare(table, n_trees, seed):
    X, y = table.drop(columns="target"), table["target"]
    X_train, X_test, y_train, y_test = train_test_split(X, y, random_state=seed)
    is_regression = pd.api.types.is_numeric_dtype(y)
    name = "RandomForestRegressor" if is_regression else "RandomForestClassifier"
    options = {"n_jobs": -1, "random_state": seed} | (REGRESSION if is_regression else {})
    codes = OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=np.nan)
    text = make_column_selector(dtype_exclude="number")
    theirs = make_pipeline(
        make_column_transformer((codes, text), remainder="passthrough"),
        getattr(ensemble, name)(n_trees, **options),
    )
    ours = getattr(daskforest, name)(n_trees, **options)
    return [model.fit(X_train, y_train).score(X_test, y_test) for model in (ours, theirs)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("tables", nargs="*", default=TABLES)
    parser.add_argument("--quick", action="store_true", help="small samples, to try the script")
    arguments = parser.parse_intermixed_args()
    print("| Table | Rows | Splits | Score | daskforest | scikit-learn | Difference |")
    print("|---|--:|--:|---|--:|--:|--:|")
    for name in arguments.tables:
        table = load(name, arguments.folder)
        if arguments.quick:
            table = table.sample(2000, random_state=0)
        n_splits = 1 if arguments.quick or len(table) > 100_000 else 3
        n_trees = 10 if arguments.quick else 100
        ours, theirs = np.mean([compare(table, n_trees, seed) for seed in range(n_splits)], axis=0)
        score = "R²" if pd.api.types.is_numeric_dtype(table["target"]) else "accuracy"
        print(
            f"| {name} | {len(table):,} | {n_splits} | {score} | {ours:.4f} | {theirs:.4f} "
            f"| {ours - theirs:+.4f} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
