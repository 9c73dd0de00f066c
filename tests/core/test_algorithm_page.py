"""The plain splitter of docs/algorithm.md chooses what ours does, ties and all."""

import re

import numpy as np
import pytest

from daskforest import RandomForestClassifier, RandomForestRegressor
from daskforest.core.tree.features import draw_features, feature_space
from daskforest.core.tree.seeds import CHILD, ROOT, derive_seed
from daskforest.core.tree.table import TableShape
from tests.test_docs import ROOT as REPOSITORY
from tests.test_docs import code_of

PAGE = REPOSITORY / "docs" / "algorithm.md"


@pytest.fixture(scope="module")
def page():
    exec(code_of(PAGE), names := {})
    return names


@np.errstate(over="ignore")
def drawn_features(node_seed, n_features):
    space = feature_space(TableShape(1, n_features, 1, False), True, 1)
    draw_features(np.uint64(node_seed), 0, n_features, space)
    return space.features.tolist()


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("forest", "n_targets", "gain_factor"),
    [(RandomForestClassifier, 2, 2), (RandomForestRegressor, 10, 1)],
)
def test_every_split_is_the_plain_splitters(page, forest, n_targets, gain_factor, seed):
    rng = np.random.default_rng(seed)
    X = rng.integers([2, 5, 40, 10**5, 10**5], size=(600, 5)) / 4  # few values, and many
    y = rng.integers(n_targets, size=600) * (X[:, 2] > 2)
    limits = {"min_samples_split": 2, "min_samples_leaf": 1, "max_features": None}
    model = forest(1, bootstrap=False, random_state=seed, **limits).fit(X, y)
    (tree,) = model.forest_.trees

    splits, nodes = [], [(X, y, derive_seed(tree.seed, ROOT))]
    for X, y, node_seed in nodes:  # breadth first, as trees are stored
        gain, feature, threshold = page["best_split"](X, y, drawn_features(node_seed, 5))
        if np.ptp(y) > 0:
            splits.append((gain, feature, threshold))
            left = X[:, feature] <= threshold
            for side, rows in enumerate((left, ~left)):
                nodes.append((X[rows], y[rows], derive_seed(node_seed, CHILD + side)))

    gains, features, thresholds = np.transpose(splits)
    np.testing.assert_array_equal(tree.feature[tree.is_split], features)
    np.testing.assert_array_equal(tree.threshold, thresholds)
    np.testing.assert_allclose(tree.gain, gain_factor * gains, rtol=1e-6)


def test_the_table_of_gains_is_the_fall_in_squared_error(page):
    y = page["y"]
    (row,) = re.findall(r"\| gain \|.*", PAGE.read_text(encoding="utf-8"))
    falls = [12 * y.var() - w * y[:w].var() - (12 - w) * y[w:].var() for w in range(1, 12)]
    assert [*map(float, re.findall(r"[\d.]+", row))] == pytest.approx(falls, abs=0.0051)
