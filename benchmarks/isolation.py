"""IsolationForest beside scikit-learn's: AUC, and the time to fit and to score.

    python benchmarks/isolation.py

AUCs are means over 10 seeds. In a real table the outliers are a sample of one class. Both score on
one thread, since scikit-learn does unless it is told otherwise.
"""

import timeit
from functools import partial

import numpy as np
from sklearn import datasets, ensemble
from sklearn.metrics import roc_auc_score

from daskforest import IsolationForest

FORESTS = {"daskforest": IsolationForest, "scikit-learn": ensemble.IsolationForest}


def rare_class(load, label, n_outliers):
    X, y = load(return_X_y=True)
    kept = np.r_[np.flatnonzero(y != label), np.flatnonzero(y == label)[:n_outliers]]
    return X[kept], y[kept] == label


def scattered(n_rows, missing=0.0):
    rng = np.random.default_rng(0)
    is_outlier = rng.random(n_rows) < 0.02
    X = rng.normal(size=(n_rows, 10)) + 3 * rng.integers(0, 2, (n_rows, 1))
    X[is_outlier] += rng.normal(size=(is_outlier.sum(), 10))
    return np.where(rng.random(X.shape) < missing, np.nan, X), is_outlier


def main():
    tables = {
        "breast cancer": rare_class(datasets.load_breast_cancer, 0, 20),
        "digits": rare_class(datasets.load_digits, 4, 30),
        "wine": rare_class(datasets.load_wine, 0, 10),
        "simulated": scattered(10_000),
        "simulated, 10% missing": scattered(10_000, 0.1),
    }
    print("| AUC | daskforest | scikit-learn |\n|---|--:|--:|")
    for name, (X, truth) in tables.items():
        means = []
        for forest in FORESTS.values():
            models = (forest(random_state=seed).fit(X) for seed in range(10))
            means.append(np.mean([roc_auc_score(truth, -m.score_samples(X)) for m in models]))
        print("| {} | {:.3f} | {:.3f} |".format(name, *means), flush=True)

    print("\n| Rows x 10 | Forest | Fit (s) | Score (s) |\n|--:|---|--:|--:|")
    for n_rows in (1000, 300_000):
        X, _ = scattered(n_rows)
        for name, forest in FORESTS.items():
            model = forest(n_jobs=1, random_state=0)
            calls = partial(model.fit, X), partial(model.score_samples, X)
            fit, score = (min(timeit.repeat(call, number=1, repeat=3)) for call in calls)
            print(f"| {n_rows:,} | {name} | {fit:.3f} | {score:.4f} |", flush=True)


if __name__ == "__main__":
    main()
