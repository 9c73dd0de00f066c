"""The tables that the speed benchmarks run on."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import scipy.sparse
from sklearn.datasets import make_classification, make_friedman1

REGRESSION_FILES = {"flights", "casp", "california"}


class Table(NamedTuple):
    X: np.ndarray
    y: np.ndarray
    is_regression: bool
    n_trees: int = 100
    default_settings: bool = False  # daskforest's, given to every peer too

    def split(self):
        """Four fifths to fit, in their original order, and a random fifth to score."""
        held_out = np.random.default_rng(0).random(len(self.y)) < 0.2
        return self.X[~held_out], self.y[~held_out], self.X[held_out], self.y[held_out]


def read_table(path):
    """Text as codes and gaps filled, so that every peer can take it."""
    frame = pd.read_parquet(path).sample(frac=1, random_state=0)
    y, is_regression = frame.pop("target"), path.stem in REGRESSION_FILES
    for name in frame.select_dtypes(exclude=["number", "bool"]):
        frame[name] = frame[name].astype("category").cat.codes
    X = np.ascontiguousarray(frame.fillna(frame.median()), np.float32)
    return Table(X, y.to_numpy(float) if is_regression else pd.factorize(y)[0], is_regression)


def classes(n_rows, n_features, n_trees=100, **options):
    """A table with `n_rows` left to fit on after the split."""
    shape = {"n_informative": min(20, n_features // 2), "n_redundant": min(10, n_features // 5)}
    options = {**shape, "n_clusters_per_class": 4, "flip_y": 0.05, **options}
    X, y = make_classification(n_rows * 5 // 4, n_features, random_state=0, **options)
    return Table(X.astype(np.float32), y, False, n_trees)


def friedman(n_rows, n_features=20):
    X, y = make_friedman1(n_rows * 5 // 4, n_features, noise=1.0, random_state=0)
    return Table(X.astype(np.float32), y, True)


def main_tables(folder):
    """Names, and functions that make the tables."""
    files = sorted(Path(folder).glob("*.parquet"))
    return {path.stem: lambda path=path: read_table(path) for path in files} | {
        "100,000 x 50": lambda: classes(100_000, 50),
        "Friedman 100,000 x 20": lambda: friedman(100_000),
        "1,000,000 x 28": lambda: classes(1_000_000, 28, n_trees=10),
    }


def _changed(change):
    table = classes(30_000, 30)
    return table._replace(X=change(table.X, np.random.default_rng(0)))


def _sorted_rows():
    table = classes(30_000, 30)
    order = np.lexsort((table.X[:, 0], table.y))
    return table._replace(X=table.X[order], y=table.y[order])


def _documents(n_rows=12_500, n_words=20_000):
    rng = np.random.default_rng(0)
    words = (rng.zipf(1.2, (n_rows, 80)) - 1) % n_words
    counts = np.ones(words.size, np.float32), (np.arange(words.size) // 80, words.ravel())
    X = scipy.sparse.csr_matrix(counts, (n_rows, n_words))
    score = X.sign() @ (rng.normal(size=n_words) * (np.arange(n_words) < 300))
    return Table(X, (score > np.median(score)).astype(int), False, n_trees=30)


def shape_tables():
    return {
        "500 rows, 500 trees": lambda: classes(500, 20, n_trees=500),
        "5,000,000 x 12": lambda: classes(5_000_000, 12, n_trees=2),
        "2,000 x 10,000": lambda: classes(2000, 10_000),
        "100 classes": lambda: classes(20_000, 30, 20, n_classes=100, n_clusters_per_class=1),
        "binary features": lambda: _changed(lambda X, rng: (X > 0).astype(np.float32)),
        "count features": lambda: _changed(lambda X, rng: np.floor(np.exp(X / 3))),
        "heavy tails": lambda: _changed(lambda X, rng: np.sinh(X)),
        "30% missing": lambda: _changed(
            lambda X, rng: np.where(rng.random(X.shape) < 0.3, np.nan, X)
        ),
        "sorted rows": _sorted_rows,
        "sparse documents": _documents,
        "float64, Fortran order": lambda: _changed(
            lambda X, rng: np.asfortranarray(X * (1 + 1e-9 * rng.random(X.shape)))
        ),
        "default regressor": lambda: friedman(20_000)._replace(default_settings=True),
    }
