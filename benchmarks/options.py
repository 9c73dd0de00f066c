"""Fit and predict under each option and input type, beside scikit-learn on the same cores.

python benchmarks/options.py [--quick] [WORD ...]   (only the cases whose name holds a word)
"""

import argparse
import timeit
from functools import partial

import numpy as np
import pandas as pd
import polars as pl
import scipy.sparse as sp
from forests import best_times, timed
from sklearn import ensemble
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OrdinalEncoder

import daskforest

CLASSES = "RandomForestClassifier", {}
NUMBERS = "RandomForestRegressor", {"min_samples_split": 6, "max_features": 0.33}
MOST_PROBABILITIES = 10**7  # rows x classes in one prediction
TEXT = ["x0", "x1", "x2", "x3"]


def cases(n_rows):
    """Name: (forest and its base settings, further options, arguments of fit)."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n_rows, 20))
    y = X[:, 0] * X[:, 1] + np.sin(2 * X[:, 2]) + X[:, 3] + rng.normal(size=n_rows) / 2
    labels, weights = y > 0, rng.uniform(0.1, 2, n_rows)
    words = sp.random_array((n_rows, 5000), density=0.004, rng=rng, format="csr")
    topics = words @ rng.normal(size=5000) > 0
    frame = pd.DataFrame(X).add_prefix("x")
    frame[TEXT] = (10 * frame[TEXT]).round().astype(int).astype(str).radd("level ")
    ranks = np.argsort(np.argsort(y))
    extra_numbers = "ExtraTreesRegressor", NUMBERS[1]
    # Two rows a class. scikit-learn keeps every class at every node, so it can hold few trees.
    many_labels = np.argsort(np.argsort(np.tile(y, 2))) // 2
    twice = np.tile(X, (2, 1)) + rng.normal(size=(2 * n_rows, 20)) / 10
    return {
        "gini": (CLASSES, {}, (X, labels)),
        "entropy": (CLASSES, {"criterion": "entropy"}, (X, labels)),
        "squared error": (NUMBERS, {}, (X, y)),
        "poisson": (NUMBERS, {"criterion": "poisson"}, (X, rng.poisson(np.exp(y / 3)))),
        "absolute error": (NUMBERS, {"criterion": "absolute_error"}, (X, y)),
        "extra trees, classes": (("ExtraTreesClassifier", {}), {}, (X, labels)),
        "extra trees, numbers": (extra_numbers, {}, (X, y)),
        "weights": (CLASSES, {}, (X, labels, weights)),
        "weights, no bootstrap": (NUMBERS, {"bootstrap": False}, (X, y, weights)),
        "balanced_subsample": (CLASSES, {"class_weight": "balanced_subsample"}, (X, y > 2)),
        "out-of-bag score": (CLASSES, {"oob_score": True}, (X, labels)),
        "max_leaf_nodes": (CLASSES, {"max_leaf_nodes": 64}, (X, labels)),
        "ccp_alpha": (CLASSES, {"ccp_alpha": 1e-4}, (X, labels)),
        "20 classes, depth 6": (CLASSES, {"max_depth": 6}, (X, ranks * 20 // n_rows)),
        "monotonic_cst": (NUMBERS, {"monotonic_cst": [0, 0, 0, 1] + [0] * 16}, (X, y)),
        "3 outputs, classes": (CLASSES, {}, (X, np.column_stack([labels, X[:, 4:6] > 0]))),
        "3 outputs, numbers": (NUMBERS, {}, (X, np.column_stack([y, X[:, 4:6]]))),
        "30% NaN": (CLASSES, {}, (np.where(rng.random(X.shape) < 0.3, np.nan, X), labels)),
        "sparse, 5,000 columns": (CLASSES, {}, (words, topics)),
        f"{n_rows:,} classes, 2 trees": (CLASSES, {"n_estimators": 2}, (twice, many_labels)),
        "2,000 trees on 200 rows": (CLASSES, {"n_estimators": 2000}, (X[:200], labels[:200])),
        "pandas with text": (CLASSES, {}, (frame, labels)),
        "Polars with text": (CLASSES, {}, (pl.from_pandas(frame), labels)),
    }


def seconds(call, *arguments, repeat=1):
    return min(timeit.repeat(partial(call, *arguments), number=1, repeat=repeat))


def time_case(forest, options, arguments, n_trees):
    """For daskforest and then scikit-learn: a fit, a prediction of many rows, and of one."""
    (name, settings), X = forest, arguments[0]
    settings = settings | {"n_estimators": n_trees, "n_jobs": -1, "random_state": 0} | options
    ours, theirs = (getattr(library, name)(**settings) for library in (daskforest, ensemble))
    X = X[: MOST_PROBABILITIES // len(np.unique(arguments[1]))] if "Classifier" in name else X
    clone(ours).set_params(n_estimators=2).fit(*arguments).predict(X)  # compiles
    whole = theirs
    if hasattr(X, "columns"):
        encoder = make_column_transformer((OrdinalEncoder(), TEXT), remainder="passthrough")
        whole = make_pipeline(encoder, theirs)
    fits = {model: partial(model.fit, *arguments) for model in (ours, whole)}
    fits = best_times(fits, {model: timed(fit)[0] for model, fit in fits.items()}, seconds=6)
    times = [[fit, seconds(model.predict, X, repeat=3)] for model, fit in fits.items()]
    theirs.set_params(n_jobs=1)  # its quicker way for one row
    for row, model in zip(times, (ours, whole), strict=True):
        row.append(seconds(model.predict, X[:1], repeat=30))
    return times


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", default=[""])
    parser.add_argument("--quick", action="store_true", help="tiny inputs, to try the script")
    arguments = parser.parse_args()
    n_rows, n_trees = (500, 30) if arguments.quick else (10_000, 100)
    print(f"{n_rows:,} rows and {n_trees} trees, unless stated. Speed-ups are over scikit-learn.\n")
    print("| Case | Fit, s | Speed-up | Predict, ms | Speed-up | One row, µs | Speed-up |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    for name, case in cases(n_rows).items():
        if any(word in name for word in arguments.words):
            ours, theirs = np.array(time_case(*case, n_trees))
            cells = zip(ours * [1, 1e3, 1e6], (2, 1, 0), theirs / ours, strict=True)
            figures = " | ".join(
                f"{time:.{digits}f} | {ratio:.1f}x" for time, digits, ratio in cells
            )
            print(f"| {name} | {figures} |", flush=True)


if __name__ == "__main__":
    main()
