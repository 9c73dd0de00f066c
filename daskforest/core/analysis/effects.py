"""From a causal forest's leaves to treatment effects and their confidence intervals.

An effect solves an equation in the mean of the trees' moments. The trees of a little bag share
half of the rows, so the covariance of two such trees' errors in that equation is the variance that
another sample would give it (Athey, Tibshirani and Wager, 2019, section 4).

A forest also smooths, which flattens the peaks and edges of an effect. Smoothing its own estimates
once more shows how much, so a leaf's last column is the mean of w² x its rows' out-of-bag effects.
An interval is stretched by that much on the side that smoothing pulled the estimate away from.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from daskforest.core.jit import kernel, step
from daskforest.core.tree.criteria.causal import N_MOMENTS, WW, WY, W, Y
from daskforest.core.tree.forest import Forest

BAG_SIZE = 8  # trees. Larger bags tell their variance better, but there are fewer of them.
LEAF_WIDTH = N_MOMENTS + 1

# A tree's terms are its moments and a 1. For each row, `sum_bags` keeps their sum, their sum in the
# latest bag, and the sums of their products two by two: tree by tree, and bag by bag. Last comes
# the sum of the leaves' last column.
_TERMS = N_MOMENTS + 1
_FIRST, _SECOND = np.tril_indices(_TERMS)
_LATEST, _BY_TREE, _BY_BAG = _TERMS, 2 * _TERMS, 2 * _TERMS + len(_FIRST)
_RESMOOTHED = _BY_BAG + len(_FIRST)
_TILE_ENTRIES = 2**20


class EffectScale(NamedTuple):
    """Trees hold y and w in units of their own, less the effect that one slope would give."""

    offset: float
    unit: float

    def effects(self, n_trees: int, sums: np.ndarray) -> np.ndarray:
        """From the trees' summed values. NaN where the treatment does not vary nearby."""
        return self.offset + self.unit * solve(sums / n_trees)[0]

    def with_bounds(self, n_trees: int, coverage: float, sums: np.ndarray) -> np.ndarray:
        """From `sum_bags`: the effect, and its lower and upper bound."""
        from scipy.special import ndtri

        effects = self.effects(n_trees, sums[:, :N_MOMENTS])
        margin = ndtri(0.5 + coverage / 2) * self.unit * np.sqrt(_variance(n_trees, sums))
        with np.errstate(invalid="ignore"):
            bias = self.offset + self.unit * sums[:, _RESMOOTHED] / sums[:, WW] - effects
        lower, upper = effects - margin - bias.clip(min=0), effects + margin - bias.clip(max=0)
        return np.column_stack([effects, lower, upper])

    def bounds(self, n_trees: int, coverage: float, sums: np.ndarray) -> np.ndarray:
        return self.with_bounds(n_trees, coverage, sums)[:, 1:]


def sum_bags(trees: Forest, features: Any, so_far: np.ndarray | None) -> np.ndarray:
    """A walk. A bag may be cut between two batches of trees."""
    n_rows = features.shape[0]
    sums = np.zeros((n_rows, _RESMOOTHED + 1)) if so_far is None else so_far.copy()
    features = features if isinstance(features, np.ndarray) else features.tocsr()
    values = np.concatenate([tree.value for tree in trees.trees], dtype=float)
    terms = np.insert(values.reshape(-1, LEAF_WIDTH), N_MOMENTS, 1.0, axis=1)
    leaf_number = np.cumsum(~np.concatenate([tree.is_split for tree in trees.trees])) - 1
    roots = np.cumsum([0, *(tree.n_nodes for tree in trees.trees[:-1])])
    starts_bag = np.array([tree.seed % BAG_SIZE == 0 for tree in trees.trees])
    size = 1 + _TILE_ENTRIES // len(trees)
    for rows in (slice(start, start + size) for start in range(0, n_rows, size)):
        _add_trees(terms, leaf_number[trees.leaves(features[rows]) + roots], starts_bag, sums[rows])
    return sums


@kernel
def _add_trees(
    terms: np.ndarray, leaves: np.ndarray, starts_bag: np.ndarray, sums: np.ndarray
) -> None:
    for row in range(len(leaves)):
        ours = sums[row]
        for tree in range(len(starts_bag)):
            if starts_bag[tree]:
                _add_products(ours[_LATEST:], ours[_BY_BAG:])
            leaf = terms[leaves[row, tree]]
            _add_products(leaf, ours[_BY_TREE:])
            ours[_RESMOOTHED] += leaf[_TERMS]
            for term in range(_TERMS):
                ours[term] += leaf[term]
                ours[_LATEST + term] = leaf[term] + ours[_LATEST + term] * (not starts_bag[tree])


@step
def _add_products(terms: np.ndarray, out: np.ndarray) -> None:
    for first in range(_TERMS):
        for second in range(first + 1):
            out[first * (first + 1) // 2 + second] += terms[first] * terms[second]


def solve(moments: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The slope of y on w, and the variance of w."""
    variance = moments[:, WW] - moments[:, W] ** 2
    variance = np.where(variance > 1e-12 * moments[:, WW], variance, np.nan)
    return (moments[:, WY] - moments[:, W] * moments[:, Y]) / variance, variance


def _variance(n_trees: int, sums: np.ndarray) -> np.ndarray:
    from scipy.special import erfcx

    n_bags = math.ceil(n_trees / BAG_SIZE)
    if n_bags < 2:
        return np.full(len(sums), np.inf)
    moments = sums[:, :N_MOMENTS] / n_trees
    slope, w_variance = solve(moments)
    # A tree's error is its mean of (w - w̄)(y - ȳ - slope (w - w̄)): its terms times these.
    y, w, one = moments[:, Y], moments[:, W], np.ones(len(sums))
    factors = np.column_stack([-w, 2 * slope * w - y, one, -slope, w * (y - slope * w)])
    products = factors[:, _FIRST] * factors[:, _SECOND] * np.where(_FIRST == _SECOND, 1, 2)
    latest = sums[:, _LATEST:_BY_TREE]
    by_bag = sums[:, _BY_BAG:_RESMOOTHED] + latest[:, _FIRST] * latest[:, _SECOND]
    bag_squares = sum((products * by_bag).T)  # added in one order, however many rows there are
    tree_squares = sum((products * sums[:, _BY_TREE:_BY_BAG]).T)
    n_pairs = by_bag[:, -1]  # of trees in one bag, each tree with itself too
    between = bag_squares / n_pairs
    covariance = (bag_squares - tree_squares) / (n_pairs - n_trees)
    # That may be negative by chance, so take its posterior mean under a flat prior above zero.
    error = np.maximum(between, between - covariance).clip(1e-150) * math.sqrt(2 / n_bags)
    covariance += error * math.sqrt(2 / math.pi) / erfcx(-covariance / error / math.sqrt(2))
    return (covariance + between / n_bags).clip(0) / w_variance**2
