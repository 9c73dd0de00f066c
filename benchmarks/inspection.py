"""The inspection tools beside their peers, and the accuracy of what they report.

    python benchmarks/inspection.py [--quick] [--only formula tune importance shap quantiles]

All tables are generated. Both sides use every core, except for SHAP, where both use one.
Each daskforest call is made once on a few rows first, so that no time includes compiling.
"""

import argparse
import time

import numpy as np
from sklearn import ensemble
from sklearn.datasets import make_classification, make_friedman1
from sklearn.inspection import permutation_importance
from sklearn.model_selection import GridSearchCV

import daskforest
from daskforest import RandomForestClassifier, RandomForestRegressor

WARM_UP = slice(300)


def timed(function, *args, **kwargs):
    start = time.perf_counter()
    result = function(*args, **kwargs)
    return time.perf_counter() - start, result


def race(case, ours, peer, theirs):
    return case, f"{ours:.3f} s", f"{peer}: {theirs:.3f} s", f"{theirs / ours:.1f}x faster"


def friedman(n_rows, seed=0):
    return make_friedman1(n_rows, noise=1.0, random_state=seed)


def formula(n_rows, n_trees):
    (X, y), (X_test, y_test) = friedman(n_rows), friedman(n_rows, seed=1)
    RandomForestRegressor("auto").fit(X[WARM_UP], y[WARM_UP])
    fit_time, model = timed(RandomForestRegressor(3 * n_trees, random_state=0).fit, X, y)
    seconds, diagnosis = timed(daskforest.diagnose, model, X, y)
    by_tree = model.predict_per_tree(X_test)
    for size in sorted({1, 10, n_trees}):
        forests = by_tree.reshape(n_rows, -1, size).mean(axis=2)
        measured, expected = np.mean((forests.T - y_test) ** 2), diagnosis.expected_error(size)
        gap = f"{expected / measured - 1:+.1%}"
        yield f"`expected_error({size})`", f"{expected:.3f}", f"test error: {measured:.3f}", gap
    for k in (3, 10):
        model = RandomForestRegressor(n_trees, max_features=k, random_state=0).fit(X, y)
        yield f"ρ at k = {k}", f"{daskforest.diagnose(model, X, y).rho:.3f}", "", ""
    share = f"{seconds / fit_time:.0%} of the fit"
    yield f"`diagnose`, {3 * n_trees} trees", f"{seconds:.3f} s", f"fit: {fit_time:.3f} s", share
    seconds, model = timed(RandomForestRegressor("auto", random_state=0).fit, X, y)
    fixed, _ = timed(RandomForestRegressor(len(model), random_state=0).fit, X, y)
    peer = f"`n_estimators={len(model)}`: {fixed:.3f} s"
    yield '`n_estimators="auto"`', f"{seconds:.3f} s", peer, f"{seconds / fixed:.2f}x the time"


def tune(n_rows, n_trees):
    (X, y), test = friedman(n_rows * 3 // 4), friedman(n_rows, seed=1)
    grid = {"max_features": [2, 4, 7, 10], "min_samples_split": [2, 6, 12, 25, 50]}
    daskforest.tune(RandomForestRegressor(5), X[WARM_UP], y[WARM_UP], **grid)
    estimator = RandomForestRegressor(n_trees, random_state=0)
    ours, tuning = timed(daskforest.tune, estimator, X, y, **grid)
    peer = ensemble.RandomForestRegressor(n_trees, random_state=0, n_jobs=-1)
    theirs, search = timed(GridSearchCV(peer, grid, cv=5).fit, X, y)
    yield race(f"`tune`, 4 x 5 grid, {len(y):,} rows", ours, "5-fold `GridSearchCV`", theirs)
    our_score, their_score = tuning.best_estimator_.score(*test), search.score(*test)
    yield (
        "test R² of the choice (k, node size)",
        f"{our_score:.4f} {tuple(tuning.best_params_.values())}",
        f"{their_score:.4f} {tuple(search.best_params_.values())}",
        f"{our_score / their_score - 1:+.2%}",
    )


def importance(n_rows, n_trees):
    X, y = friedman(n_rows)  # the last five of its ten continuous columns are noise
    few = X[WARM_UP], y[WARM_UP]
    daskforest.oob_importance(RandomForestRegressor(2).fit(*few), *few)
    model = RandomForestRegressor(n_trees, random_state=0).fit(X, y)
    peer = ensemble.RandomForestRegressor(
        n_trees, max_features=0.7, min_samples_split=6, random_state=0, n_jobs=-1
    ).fit(X, y)
    ours, found = timed(daskforest.oob_importance, model, X, y, n_repeats=5)
    theirs, _ = timed(permutation_importance, peer, X, y, n_repeats=5, random_state=0)
    yield race("`oob_importance`, 5 repeats, fit excluded", ours, "scikit-learn", theirs)
    noise, signal = np.abs(found.importances_mean[5:]).max(), found.importances_mean[:5].min()
    yield (
        "largest importance of a noise column",
        f"{noise:.4f}",
        f"least real one: {signal:.2f}",
        "",
    )


def shap(n_rows, n_trees):
    from shap import TreeExplainer

    tables = {
        "Friedman #1": (RandomForestRegressor, friedman(n_rows)),
        "5 classes": (
            RandomForestClassifier,
            make_classification(n_rows, 30, n_informative=10, n_classes=5, random_state=0),
        ),
    }
    for name, (estimator, (X, y)) in tables.items():
        X = X.astype(np.float32)  # so that the peer can hold the very same trees
        model = estimator(n_trees // 5, random_state=0, n_jobs=1).fit(X, y)
        explainer, rows = TreeExplainer(daskforest.to_sklearn(model)), X[:100]
        daskforest.shap_values(model, rows[:1])
        ours, values = timed(daskforest.shap_values, model, rows)
        theirs, expected = timed(explainer.shap_values, rows, check_additivity=False)
        yield race(f"`shap_values`, {name}, 100 rows", ours, "`shap.TreeExplainer`", theirs)
        one, _ = timed(daskforest.shap_values, model, rows[:1])
        peers, _ = timed(explainer.shap_values, rows[:1], check_additivity=False)
        yield race(f"`shap_values`, {name}, 1 row", one, "an explainer already built", peers)
        yield "largest difference from the peer", f"{np.abs(values - expected).max():.1e}", "", ""

    X, y = np.eye(61), np.random.default_rng(0).normal(size=61)
    model = RandomForestRegressor(5, bootstrap=False, min_samples_split=2, random_state=0).fit(X, y)
    total = daskforest.shap_values(model, X).sum(axis=1) + daskforest.shap_base_value(model)
    depth, gap = model.forest_.trees[0].node_depths().max(), np.abs(total - model.predict(X)).max()
    yield f"SHAP sum less the prediction, {depth} deep", f"{gap:.1e}", "", ""


def quantiles(n_rows, n_trees):
    from quantile_forest import RandomForestQuantileRegressor

    rng = np.random.default_rng(0)
    X, X_test = rng.random((2, n_rows, 5))
    y, y_test = (
        np.sin(6 * x[:, 0]) + (0.1 + x[:, 0]) * rng.normal(size=n_rows) for x in (X, X_test)
    )
    levels = [0.05, 0.5, 0.95]
    shared = {"min_samples_leaf": 10, "max_features": 0.7, "random_state": 0, "n_jobs": -1}
    model = RandomForestRegressor(n_trees, quantiles=True, **shared)
    model.fit(X[WARM_UP], y[WARM_UP]).predict_quantiles(X[WARM_UP], levels)
    peer = RandomForestQuantileRegressor(n_trees, max_samples_leaf=None, **shared)

    yield race(
        "fit with quantiles", timed(model.fit, X, y)[0], "quantile-forest", timed(peer.fit, X, y)[0]
    )
    ours, found = timed(model.predict_quantiles, X_test, levels)
    theirs, expected = timed(peer.predict, X_test, levels)
    yield race("`predict_quantiles`", ours, "quantile-forest", theirs)
    covered = [np.mean((q[:, 0] <= y_test) & (y_test <= q[:, 2])) for q in (found, expected)]
    yield "coverage of 90% intervals", f"{covered[0]:.1%}", f"quantile-forest: {covered[1]:.1%}", ""


def main():
    cases = {case.__name__: case for case in (formula, tune, importance, shap, quantiles)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--quick", action="store_true", help="tiny sizes, to check that it runs")
    parser.add_argument("--only", nargs="+", choices=cases, default=list(cases))
    options = parser.parse_args()
    n_rows, n_trees = (600, 10) if options.quick else (10_000, 100)

    print(f"{n_rows:,} rows and {n_trees} trees ({n_trees // 5} for SHAP) unless stated.\n")
    print("| Case | daskforest | Beside it | Outcome |\n|---|---|---|---|")
    for name in options.only:
        for cells in cases[name](n_rows, n_trees):
            print("|", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
