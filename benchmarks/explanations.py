"""SHAP values, partial dependence and imputation beside their peers.

    python benchmarks/explanations.py [--data FOLDER] [--only shap dependence imputation]

SHAP and partial dependence use one core on both sides, and the very same trees. Imputation uses
every core, and each side's defaults: 100 trees, and at most 10 rounds.
"""

import argparse
import time
import timeit
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn import ensemble, impute, inspection
from sklearn.datasets import load_diabetes, make_classification, make_friedman1
from sklearn.exceptions import ConvergenceWarning
from sklearn.experimental import enable_iterative_imputer  # noqa: F401
from sklearn.preprocessing import scale

import daskforest
from daskforest import RandomForestClassifier, RandomForestRegressor


def seconds(function, *args, **kwargs):
    """The least CPU time of a few calls, or of one if it is slow."""
    timer = timeit.Timer(partial(function, *args, **kwargs), timer=time.process_time)
    first = timer.timeit(1)
    return min([first, *timer.repeat(min(int(0.3 / first), 30), 1)])


def fitted(task, n_trees, **parameters):
    if task == "regression":
        estimator, (X, y) = RandomForestRegressor, make_friedman1(10_000, noise=1, random_state=0)
    else:
        classes = {"n_informative": 10, "n_classes": int(task.split()[0])}
        X, y = make_classification(10_000, 30, random_state=0, **classes)
        estimator = RandomForestClassifier
    X = X.astype(np.float32)  # so that the peer can hold the very same trees
    return estimator(n_trees, random_state=0, n_jobs=1, **parameters).fit(X, y), X


def shap(_):
    from shap import TreeExplainer

    sizes = 1, 2, 5, 40, 100
    print("Times as fast as a `shap.TreeExplainer` that is already built, by rows explained.")
    print("Its check that the values add up is off, except in the first column.\n")
    print("| Forest | 1, checked |", " | ".join(map(str, sizes)), "| Largest difference |")
    print("|---" * (len(sizes) + 3) + "|")
    for task in ("regression", "2 classes", "20 classes"):
        for n_trees, depth in (100, 2), (100, 6), (10, None):
            model, X = fitted(task, n_trees, max_depth=depth)
            peer = partial(
                TreeExplainer(daskforest.to_sklearn(model)).shap_values, check_additivity=False
            )
            ours = partial(daskforest.shap_values, model)
            difference = np.abs(ours(X[:5]) - peer(X[:5])).max()
            ratios = [f"{seconds(peer, X[:n]) / seconds(ours, X[:n]):.1f}x" for n in sizes]
            checked = seconds(peer, X[:1], check_additivity=True) / seconds(ours, X[:1])
            forest = f"{task}, {n_trees} trees of {f'depth {depth}' if depth else 'full depth'}"
            print(
                f"| {forest} | {checked:.1f}x |",
                " | ".join(ratios),
                f"| {difference:.0e} |",
                flush=True,
            )


def dependence(_):
    print(
        "| 50 trees, 2,000 rows | daskforest | scikit-learn, brute | Ratio | Largest difference |"
    )
    print("|---|---|---|---|---|")
    cases = {
        "the leading feature": (1, {}),
        "the leading feature, each row's curve": (1, {"kind": "individual"}),
        "the leading pair, 15 x 15": (2, {"grid_resolution": 15}),
    }
    for task in ("regression", "5 classes"):
        model, X = fitted(task, 50)
        X, leading = X[:2000].astype(float), np.argsort(-model.feature_importances_).tolist()
        copy = daskforest.to_sklearn(model)
        for case, (n_features, options) in cases.items():
            call = partial(daskforest.partial_dependence, model, X, leading[:n_features], **options)
            found, ours, start = call(), seconds(call), time.process_time()
            expected = inspection.partial_dependence(
                copy, X, leading[:n_features], method="brute", **options
            )
            theirs, kind = time.process_time() - start, options.get("kind", "average")
            difference = np.abs(found[kind] - expected[kind]).max()
            cells = f"{ours:.3f} s | {theirs:.2f} s | {theirs / ours:.0f}x | {difference:.0e}"
            print(f"| {task}: {case} | {cells} |", flush=True)


def imputation(folder):
    names = ("california", "casp", "magic") if folder else ()
    tables = {name: pd.read_parquet(Path(folder) / f"{name}.parquet") for name in names}
    tables["diabetes"] = load_diabetes(as_frame=True).frame
    print("A fifth of the values removed at random. Errors are RMSE in standard deviations.\n")
    print("| Table | Error | `IterativeImputer` | On new rows | Its | Time | Its | Ratio |")
    print("|---" * 8 + "|")
    for name, table in tables.items():
        numbers = table.drop(columns="target").select_dtypes("number").dropna()
        whole = scale(numbers.sample(min(len(numbers), 2000), random_state=0))
        missing = np.random.default_rng(0).random(whole.shape) < 0.2
        X, half = np.where(missing, np.nan, whole), len(whole) // 2
        daskforest.ForestImputer(2, max_iter=1).fit_transform(X[:half])  # compiles
        peer = ensemble.RandomForestRegressor(random_state=0, n_jobs=-1)
        imputers = daskforest.ForestImputer(random_state=0), impute.IterativeImputer(peer)
        times, errors = [], []
        for imputer in imputers:
            start = time.perf_counter()
            with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
                filled = imputer.fit_transform(X[:half])
            times.append(time.perf_counter() - start)
            misses = np.vstack([filled, imputer.transform(X[half:])]) - whole
            halves = np.split(np.where(missing, misses**2, np.nan), [half])
            errors.append([np.sqrt(np.nanmean(squares)) for squares in halves])
        cells = [f"{error:.3f}" for error in np.ravel(errors, "F")] + [f"{t:.2f} s" for t in times]
        shape = f"{half:,} x {X.shape[1]}"
        print(
            f"| {name}, {shape} |", " | ".join(cells), f"| {times[1] / times[0]:.0f}x |", flush=True
        )


def main():
    cases = {case.__name__: case for case in (shap, dependence, imputation)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", help="a folder of Parquet tables, to impute some of them too")
    parser.add_argument("--only", nargs="+", choices=cases, default=list(cases))
    options = parser.parse_args()
    for name in options.only:
        cases[name](options.data)
        print()


if __name__ == "__main__":
    main()
