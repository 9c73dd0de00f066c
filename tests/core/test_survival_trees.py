"""Survival and isolation trees, against naive versions and in blocks."""

import numpy as np
import pytest

from daskforest.core.analysis.survival import Outcomes
from daskforest.core.tree.forest import Forest
from daskforest.core.tree.settings import TreeSettings
from daskforest.tables.survival import SurvivalTarget
from tests.core.problems import awkward_features, grow, sampler_for


def censored_problem(seed, n, missing=True):
    rng = np.random.default_rng(seed)
    X = awkward_features(rng, n, missing)
    lives = rng.exponential(np.exp(np.nan_to_num(X[:, 0]) + 2 * (X[:, 3] % 3 == 0)))
    ends = rng.exponential(4, n)
    times = np.minimum(lives, ends).round(1 if seed % 2 else 9)
    return X, lives <= ends, times


def grow_survival(X, events, times, sampler=None, max_rows=None, max_features=9, **options):
    y = np.c_[events, times]
    target = SurvivalTarget.learn(2, [SurvivalTarget.survey(y)])
    settings = TreeSettings("log_rank", max_features, n_times=len(target.times), **options)
    return grow(X, target.encode(y), settings, sampler, max_rows=max_rows), target.times


def naive_hazard(events, times, weights, at):
    died, at_risk = (events & (times == at[:, None])) @ weights, (times >= at[:, None]) @ weights
    return died / np.maximum(at_risk, 1)


def naive_statistic(goes_left, events, times, weights):
    """The log-rank test's observed minus expected, squared, over its permutation variance."""
    at = np.unique(times[events])
    expected = naive_hazard(events, times, weights, at) @ (times >= at[:, None])
    left = goes_left @ weights
    excess = goes_left @ (weights * (events - expected))
    return excess**2 * weights.sum() / (left * (weights.sum() - left))


@pytest.mark.parametrize("seed", range(4))
def test_every_split_is_the_best_and_every_leaf_is_nelson_aalen(seed):
    X, events, times = censored_problem(seed, 400, missing=False)
    sampler = sampler_for(len(X), bootstrap=seed > 1)
    tree, grid = grow_survival(X, events, times, sampler, min_samples_leaf=3)
    counts, values = sampler.counts(0).astype(float), tree.node_values()
    members, split = {0: np.flatnonzero(counts)}, 0
    for node, feature in enumerate(tree.feature):
        rows = members.pop(node)
        outcomes = events[rows], times[rows], counts[rows]
        if feature < 0:
            hazard = naive_hazard(*outcomes, grid)
            assert values[node] == pytest.approx(np.r_[hazard.cumsum().sum(), hazard])
            continue
        sides = np.vstack([x <= np.unique(x)[:, None] for x in X[rows].T])
        sides = sides[(sides.sum(axis=1) >= 3) & ((~sides).sum(axis=1) >= 3)]
        chosen = X[rows, feature] <= tree.threshold[split]
        best = naive_statistic(sides, *outcomes).max()
        assert naive_statistic(chosen, *outcomes) == pytest.approx(best)
        assert tree.gain[split] == pytest.approx(best)
        members[2 * split + 1], members[2 * split + 2] = rows[chosen], rows[~chosen]
        split += 1
    assert split > 20
    assert len(tree.value) <= len(tree.leaf_rows) + events.sum()


@pytest.mark.parametrize(
    "options",
    [{}, {"max_depth": 2}, {"max_leaf_nodes": 7}, {"n_categories": (0, 0, 2, 7, 200, 0, 0, 0, 0)}],
)
@pytest.mark.parametrize("seed", range(2))
def test_survival_trees_are_the_same_in_blocks(seed, options):
    X, events, times = censored_problem(seed, 600)
    weights = np.random.default_rng(0).choice([0, 0.25, 7.5], len(X)) if seed else None
    sampler = sampler_for(len(X), weights, bootstrap=not seed)
    whole, in_blocks = (
        grow_survival(X, events, times, sampler, max_rows, 3, **options)[0]
        for max_rows in (None, 70)
    )
    assert whole == in_blocks


@pytest.mark.parametrize("seed", range(4))
def test_concordance_counts_every_pair(seed):
    rng = np.random.default_rng(seed)
    events, (times, risks) = rng.random(90) < 0.6, rng.integers(0, 5 * 4**seed, (2, 90)) * 1.0
    weights = rng.random(90) if seed % 2 else np.ones(90)
    later = (times > times[:, None]) | (times == times[:, None]) & ~events
    pairs = later * events[:, None] * np.outer(weights, weights)
    right = (np.sign(risks[:, None] - risks) + 1) / 2
    found = Outcomes.of(events, times, weights).concordance(risks)
    assert found == pytest.approx((pairs * right).sum() / pairs.sum())


def isolation_tree(X, seed, max_rows=None, **options):
    settings = TreeSettings("isolation", 1, max_depth=7, **options)
    return grow(X, np.zeros(len(X)), settings, seed=seed, max_rows=max_rows)


@pytest.mark.parametrize("seed", range(3))
def test_isolation_leaves_hold_path_lengths(seed):
    X = awkward_features(np.random.default_rng(seed), 300)
    tree = isolation_tree(X, seed)
    leaves, depths = Forest([tree]).leaves(X)[:, 0], tree.node_depths()
    for leaf, value in zip(np.flatnonzero(~tree.is_split), tree.value, strict=True):
        n = np.count_nonzero(leaves == leaf)
        rest = n - 1 if n < 3 else 2 * (np.log(n - 1) + np.euler_gamma) - 2 * (n - 1) / n
        assert value == pytest.approx(depths[leaf] + rest)
        assert n == 1 or depths[leaf] == 7


@pytest.mark.parametrize(
    "options", [{}, {"features_per_tree": 2}, {"n_categories": (0, 0, 2, 7, 200, 0, 0, 0, 0)}]
)
def test_isolation_trees_are_the_same_in_blocks(options):
    X, used = awkward_features(np.random.default_rng(0), 300), set()
    for seed in range(6):
        tree = isolation_tree(X, seed, **options)
        assert tree == isolation_tree(X, seed, 40, **options)
        used.update(own := set(tree.feature[tree.is_split].tolist()))
        assert len(own) <= options.get("features_per_tree", 9)
    assert len(used) > 4
