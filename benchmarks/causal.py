"""CausalForest beside R's grf and econml, on simulated effects: error, coverage and time.

    python benchmarks/causal.py --rscript PATH/TO/Rscript

All grow 1,000 causal trees with their own defaults, and a fit includes centring y and w. econml's
CausalForestDML centres them with forests of 100 trees. --forests chooses which of
the three run.
"""

import argparse
import subprocess
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np

N_TREES, N_TEST = 1000, 1000

GRF = """
arguments <- commandArgs(TRUE)
train <- as.matrix(read.table("train"))
seconds <- system.time(
  forest <- grf::causal_forest(train[, -(1:2)], train[, 1], train[, 2], seed = 1,
                               num.trees = as.integer(arguments[1]))
)
found <- predict(forest, as.matrix(read.table("test")), estimate.variance = TRUE)
margin <- qnorm(0.975) * sqrt(found$variance.estimates)
bounds <- cbind(found$predictions, found$predictions - margin, found$predictions + margin)
write.table(bounds, "found", row.names = FALSE, col.names = FALSE)
cat(grf::average_treatment_effect(forest), seconds[["elapsed"]])
"""


class Result(NamedTuple):
    effects: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    average: float
    standard_error: float
    seconds: float


def simulate(design, n_rows, rng):
    """X, y, w and the true effects. The first three follow Athey, Tibshirani and Wager (2019)."""
    X = rng.random((n_rows, 10))
    steps = 1 + 1 / (1 + np.exp(-20 * (X[:, :2] - 1 / 3)))
    effects = np.zeros(n_rows) if design == "confounded, no effect" else steps.prod(axis=1)
    baseline, chance = 2 * X[:, 2] - 1, (1 + 20 * X[:, 2] * (1 - X[:, 2]) ** 3) / 4
    if design == "randomised":
        baseline, chance = 0, 0.5
    w = (rng.random(n_rows) < chance).astype(float)
    if design == "confounded dose":
        w, effects = X[:, 2] + rng.normal(0, 0.5, n_rows), 2 * X[:, 0]
    return X, baseline + (w - 0.5) * effects + rng.normal(size=n_rows), w, effects


DESIGNS = "randomised", "confounded, no effect", "confounded", "confounded dose"


def daskforest(X, y, w, test, _):
    from daskforest import CausalForest

    CausalForest(16).fit(X[:500], y[:500], treatment=w[:500])  # compiles, or loads the kernels
    start = time.perf_counter()
    model = CausalForest(N_TREES, random_state=0).fit(X, y, treatment=w)
    seconds = time.perf_counter() - start
    bounds = model.predict_interval(test).T
    return Result(model.predict(test), *bounds, *model.average_effect(), seconds)


def grf(X, y, w, test, options):
    with tempfile.TemporaryDirectory() as folder:
        np.savetxt(Path(folder, "train"), np.c_[y, w, X])
        np.savetxt(Path(folder, "test"), test)
        Path(folder, "fit.R").write_text(GRF)
        printed = subprocess.check_output([options.rscript, "fit.R", str(N_TREES)], cwd=folder)
        return Result(*np.loadtxt(Path(folder, "found")).T, *map(float, printed.split()))


def econml(X, y, w, test, _):
    from econml.dml import CausalForestDML
    from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor

    is_binary, settings = len(np.unique(w)) == 2, {"min_samples_leaf": 5, "n_jobs": -1}
    model = CausalForestDML(
        model_y=RandomForestRegressor(**settings, random_state=0),
        model_t=(RandomForestClassifier if is_binary else RandomForestRegressor)(
            **settings, random_state=0
        ),
        discrete_treatment=is_binary,
        n_estimators=N_TREES,
        random_state=0,
    )
    start = time.perf_counter()
    model.fit(y, w, X=X)
    seconds = time.perf_counter() - start
    average = (model.ate_.item(), model.ate_stderr_.item()) if is_binary else (np.nan, np.nan)
    return Result(model.effect(test), *model.effect_interval(test), *average, seconds)


def measure(forest, design, options):
    """A row of the table: means over the repeats."""
    rows = []
    for seed in range(options.repeats):
        rng = np.random.default_rng(seed)
        X, y, w, own_effects = simulate(design, options.rows, rng)
        test, _, _, effects = simulate(design, N_TEST, rng)
        found = forest(X, y, w, test, options)
        rows.append(
            [
                np.sqrt(np.mean((found.effects - effects) ** 2)),
                np.mean((found.lower <= effects) & (effects <= found.upper)),
                np.mean(found.upper - found.lower),
                abs(found.average - own_effects.mean()),
                found.standard_error,
                found.seconds,
            ]
        )
    return "{:.3f} | {:.1%} | {:.2f} | {:.3f} | {:.3f} | {:.1f}".format(*np.mean(rows, axis=0))


def main():
    forests = {forest.__name__: forest for forest in (daskforest, grf, econml)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=10_000)
    parser.add_argument("--repeats", type=int, default=1)
    parser.add_argument("--designs", nargs="+", choices=DESIGNS, default=DESIGNS)
    parser.add_argument("--forests", nargs="+", choices=forests, default=list(forests))
    parser.add_argument("--rscript", default="Rscript")
    options = parser.parse_args()
    print(
        "| Design | Forest | RMSE | 95% intervals cover | Their width | Error of the average "
        "| Its standard error | Fit (s) |\n|---|---|--:|--:|--:|--:|--:|--:|"
    )
    for design in options.designs:
        for name in options.forests:
            print(f"| {design} | {name} | {measure(forests[name], design, options)} |", flush=True)


if __name__ == "__main__":
    main()
