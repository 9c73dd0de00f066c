import numpy as np
import pytest

from daskforest.core.tree.sampling import (
    FILLING,
    SPLITTING,
    Population,
    Sampler,
    Sampling,
    tree_seeds,
)
from daskforest.core.tree.settings import TreeSettings
from tests import reference
from tests.core.problems import awkward_features, grow, sampler_for


def causal_problem(seed, n):
    """X, and y beside w, both within ±1."""
    rng = np.random.default_rng(seed)
    X = awkward_features(rng, n)
    w = rng.normal(size=n) if seed % 2 else (rng.random(n) < 0.4) - 0.4
    targets = np.c_[w * (X[:, 2] + X[:, 8]) + rng.standard_t(3, n), w]
    weights = rng.choice([0, 0.25, 1, 7.5], n) if seed % 3 == 2 else None
    return X, targets / np.abs(targets).max(axis=0), weights


def naive_gains(X, y, w, weights, min_rows):
    """Of every allowed split, by the definition."""
    y, w = (v - np.average(v, weights=weights) for v in (y, w))
    labels = w * (y - w * (weights @ (w * y)) / (weights @ (w * w) or 1.0))
    arms = [weights * (w > 0), weights * (w <= 0)]
    least = [
        max(min_rows * weights.mean(), 0.05 * arm.sum()) - weights.mean() / 100 for arm in arms
    ]
    for x in X.T:
        for threshold in np.unique(x[~np.isnan(x)]):
            for left in (x <= threshold, ~(x > threshold)):
                sides = left, ~left
                if all(
                    side.sum() >= min_rows and arm @ side >= fewest
                    for side in sides
                    for arm, fewest in zip(arms, least, strict=True)
                ):
                    yield sum(((weights * labels) @ side) ** 2 / (weights @ side) for side in sides)


@pytest.mark.parametrize("seed", range(4))
def test_every_split_is_the_best_that_keeps_both_arms_on_both_sides(seed):
    n, min_rows = 300, [1, 3][seed // 2]
    X, targets, weights = causal_problem(seed, n)
    sampler = sampler_for(n, weights, bootstrap=False)
    tree = grow(X, targets, TreeSettings("treatment_effect", 9, min_samples_leaf=min_rows), sampler)
    sample, gains = sampler.sample(0), iter(tree.gain)
    X, (y, w), weights = X[sample.rows], targets[sample.rows].T, sample.weights * sample.unit
    assert tree.n_nodes > 20
    nodes = zip(reference.rows_by_node(tree, X), tree.is_split, tree.node_values(), strict=True)
    for rows, is_split, value in nodes:
        best = max(naive_gains(X[rows], y[rows], w[rows], weights[rows], min_rows), default=None)
        assert best == (pytest.approx(next(gains), rel=1e-6, abs=1e-15) if is_split else None)
        moments = np.average(np.c_[y, w, w * y, w * w][rows], axis=0, weights=weights[rows])
        np.testing.assert_allclose(value, moments, atol=1e-12)


@pytest.mark.parametrize("seed", range(3))
def test_causal_nodes_searched_in_blocks_get_the_same_splits(seed):
    X, targets, weights = causal_problem(seed, 900)
    settings = TreeSettings("treatment_effect", 4, min_samples_leaf=3)
    arguments = X, targets, settings, sampler_for(900, weights, bootstrap=False)
    assert grow(*arguments, max_rows=90) == grow(*arguments)


def test_the_trees_of_a_bag_halve_the_same_rows_in_their_own_ways():
    sampling, seeds = Sampling(50, False, 101, 1.0, bag_size=4), tree_seeds(0, 0, 7, 4)
    sampler = Sampler(sampling, Population(101))
    roles = np.array([sampler.counts(seed) for seed in seeds])
    assert np.bincount(roles.ravel()) / roles.size == pytest.approx([0.5, 0.25, 0.25], abs=0.08)
    assert len(np.unique(roles[:4] > 0, axis=0)) == len(np.unique(roles[4:] > 0, axis=0)) == 1
    assert len(np.unique(roles > 0, axis=0)) == 2
    assert len(np.unique(roles == FILLING, axis=0)) == 7
    assert sampler.sample(seeds[0]).rows.tolist() == np.flatnonzero(roles[0] == SPLITTING).tolist()
    block = Sampler(sampling, Population(30, offset=60))
    assert block.counts(seeds[0]).tolist() == roles[0, 60:90].tolist()


def test_even_two_rows_fill_both_roles():
    sampler = Sampler(Sampling(1, False, 2, 1.0, bag_size=2), Population(2))
    assert all(sorted(sampler.counts(seed)) == [SPLITTING, FILLING] for seed in range(50))
