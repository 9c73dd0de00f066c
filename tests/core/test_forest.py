import pickle
from dataclasses import replace

import numpy as np
import pytest
import scipy.sparse

from daskforest.core.tree.forest import Forest
from daskforest.core.tree.settings import TreeSettings
from tests import reference
from tests.core.problems import awkward_features, grow, problem, sampler_for


def forest_for(criterion, seed):
    X, y, _, n_classes = problem(criterion, seed, 500)
    y[X[:, 3] % 3 == 0] = 0
    levels = (0, 0, 2, 7, 200, 0, 0, 0, 0)
    settings = TreeSettings(criterion, 3, n_classes, levels, min_samples_split=5)
    # Enough trees that their tops are tested by column; a slice of them has too few.
    return Forest(grow(X, y, settings, sampler_for(500), key) for key in range(8))


@pytest.mark.parametrize("criterion", ["gini", "squared_error"])
@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_walk_follows_the_stored_trees(criterion, seed, dtype):
    forest = forest_for(criterion, seed)
    X = awkward_features(np.random.default_rng(9), 700, gaps=seed < 2).astype(dtype)
    leaves = np.array([reference.leaves(tree, X) for tree in forest.trees])
    values = [tree.node_values()[at] for tree, at in zip(forest.trees, leaves, strict=True)]
    for rows in (X, np.asfortranarray(X), scipy.sparse.csr_array(X)):
        np.testing.assert_array_equal(forest.leaves(rows), leaves.T)
        np.testing.assert_array_equal(forest.predict(rows), sum(values) / 8)
    np.testing.assert_array_equal(forest[1:4][1:].leaves(X), leaves.T[:, 2:4])

    mask, sums = np.random.default_rng(0).random((8, 700)) < 0.4, np.zeros((700, forest.width))
    pickle.loads(pickle.dumps(forest)).add_values(X, sums, mask)
    np.testing.assert_array_equal(sums, sum(values * mask[:, :, None]))


@pytest.mark.parametrize("threshold", [0.1, -0.1, 0.0, 1e-60, -1e-60, 1e60, -1e60, 3.0, -np.inf])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_values_beside_a_threshold_go_the_right_way(threshold, dtype):
    stump = grow(np.array([[0.0], [1.0]]), np.array([0, 1]), TreeSettings("gini", 1, (2,)))
    forest = Forest([replace(stump, threshold=np.array([threshold]))])
    with np.errstate(over="ignore"):
        near = dtype(threshold)
        x = np.array([np.nextafter(near, -np.inf), near, np.nextafter(near, np.inf)], dtype)
    assert forest.predict(x[:, None])[:, 1].tolist() == (x.astype(float) > threshold).tolist()
