"""RandomSurvivalForest beside scikit-survival and R's grf and ranger: concordance and time.

    python benchmarks/survival.py accuracy speed large --rscript PATH/TO/Rscript

All grow 100 trees on every core. scikit-survival takes minutes in `speed`: --forests can leave it
out. grf runs twice: with its defaults, where a tree is split on a quarter of the rows, and with
trees like the others'.
"""

import argparse
import os
import subprocess
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.model_selection import RepeatedKFold
from sksurv import datasets, ensemble
from sksurv.metrics import concordance_index_censored
from sksurv.util import Surv

from daskforest import RandomSurvivalForest

R = """
train <- read.csv("train"); test <- read.csv("test")
X <- as.matrix(train[, -(1:2)]); mtry <- floor(sqrt(ncol(X)))
seconds <- Inf
for (run in 1:%d) seconds <- min(seconds, system.time(forest <- %s)[["elapsed"]])
write.table(rowSums(%s), "risks", row.names = FALSE, col.names = FALSE)
cat(seconds)
"""
GRF = (
    "grf::survival_forest(X, train$time, train$event, num.trees = 100, fast.logrank = TRUE, "
    "compute.oob.predictions = FALSE, seed = 1%s)"
)
LIKE_OURS = ", mtry = mtry, min.node.size = 3, honesty = FALSE, sample.fraction = 0.632, alpha = 0"
GRF_RISKS = "-log(predict(forest, test, prediction.type = 'Nelson-Aalen')$predictions)"
RANGER = (
    "ranger::ranger(x = X, y = as.matrix(train[, 2:1]), num.trees = 100, min.bucket = 3, "
    f"time.interest = 100, oob.error = FALSE, seed = 1, num.threads = {os.cpu_count()})"
)


def in_python(forest, runs, X, y, test, _):
    seconds = np.inf
    for _ in range(runs):
        start = time.perf_counter()
        model = forest(n_jobs=-1, random_state=0).fit(X, y)
        seconds = min(seconds, time.perf_counter() - start)
    return model.predict(test), seconds


def in_r(runs, fit, risks, X, y, test, rscript):
    with tempfile.TemporaryDirectory() as folder:
        outcomes = pd.DataFrame(y).astype(float)
        outcomes.join(pd.DataFrame(X)).to_csv(Path(folder, "train"), index=False)
        pd.DataFrame(test).to_csv(Path(folder, "test"), index=False)
        Path(folder, "fit.R").write_text(R % (runs, fit, risks))
        seconds = float(subprocess.check_output([rscript, "fit.R"], cwd=folder))
        return np.loadtxt(Path(folder, "risks")), seconds


FORESTS = {
    "daskforest": partial(in_python, RandomSurvivalForest, 3),
    # Without low_memory it keeps every node's curves at every time: gigabytes at this size.
    "scikit-survival": partial(
        in_python, partial(ensemble.RandomSurvivalForest, low_memory=True), 1
    ),
    "grf": partial(in_r, 3, GRF % "", GRF_RISKS),
    "grf-like-trees": partial(in_r, 3, GRF % LIKE_OURS, GRF_RISKS),
    "ranger": partial(in_r, 1, RANGER, "predict(forest, test)$chf"),
}


def simulate(n_rows, seed, decimals):
    """Ten features, of which four matter. Times are in days, and about 40% are censored."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, 10))
    lives = (
        400 * rng.weibull(1.5, n_rows) * np.exp((X[:, 0] + X[:, 1] * X[:, 2] + (X[:, 3] > 0)) / 2)
    )
    ends = rng.uniform(0, 1500, n_rows)
    return X, Surv.from_arrays(lives <= ends, np.minimum(lives, ends).round(decimals))


def concordance(y, risks):
    return concordance_index_censored(*(y[name] for name in y.dtype.names), risks)[0]


def accuracy(_):
    """Means over 5 folds, drawn twice. scikit-survival gets categories one-hot."""
    print("| Table | Rows | daskforest | scikit-survival |\n|---|--:|--:|--:|")
    for name in ("aids", "breast_cancer", "flchain", "gbsg2", "veterans_lung_cancer", "whas500"):
        X, y = getattr(datasets, f"load_{name}")()
        X = X.drop(columns="chapter", errors="ignore")  # the cause of death gives the event away
        numbers, scores = pd.get_dummies(X, drop_first=True, dtype=float), []
        for train, test in RepeatedKFold(n_splits=5, n_repeats=2, random_state=0).split(X):
            ours, _ = in_python(RandomSurvivalForest, 1, X.iloc[train], y[train], X.iloc[test], "")
            peer = FORESTS["scikit-survival"](numbers.iloc[train], y[train], numbers.iloc[test], "")
            scores.append([concordance(y[test], risks) for risks in (ours, peer[0])])
        print(
            "| {} | {:,} | {:.3f} | {:.3f} |".format(name, len(X), *np.mean(scores, 0)), flush=True
        )


def speed(options):
    print(f"| Forest, {options.rows:,} x 10 | Fit (s) | Concordance |\n|---|--:|--:|")
    (X, y), (test, truth) = simulate(options.rows, 0, 0), simulate(3000, 1, 0)
    for name in options.forests:
        risks, seconds = FORESTS[name](X, y, test, options.rscript)
        print(f"| {name} | {seconds:.2f} | {concordance(truth, risks):.3f} |", flush=True)


def large(_):
    print("| Rows, with distinct times | Fit (s) | Model (MB) | Concordance |\n|--:|--:|--:|--:|")
    X, y = simulate(1_000_000, 0, 9)
    RandomSurvivalForest(1, max_depth=3).fit(X[:350_000], y[:350_000])  # compiles the kernels
    start = time.perf_counter()
    model = RandomSurvivalForest(random_state=0).fit(X, y)
    seconds, size = time.perf_counter() - start, model.forest_.__sizeof__() / 1e6
    score = model.score(*simulate(3000, 1, 9))
    print(f"| {len(X):,} | {seconds:.1f} | {size:.0f} | {score:.3f} |")


def main():
    parts = {part.__name__: part for part in (accuracy, speed, large)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="+", choices=parts)
    parser.add_argument("--rows", type=int, default=13_000)
    parser.add_argument("--forests", nargs="+", choices=FORESTS, default=list(FORESTS))
    parser.add_argument("--rscript", default="Rscript")
    options = parser.parse_args()
    for name in options.parts:
        parts[name](options)
        print()


if __name__ == "__main__":
    main()
