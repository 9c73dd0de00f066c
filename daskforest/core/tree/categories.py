"""Categorical features: each tree orders their categories by its own in-bag targets.

A threshold on that order then parts the categories into two sets, and the search needs nothing
more. An order learnt from noise would be a copy of the targets, which trees would chase. So
categories are ordered only where they differ by clearly more than chance, and their means are
shrunk to the overall one. All sums here are integers, which blocks of rows can add up.
"""

from collections.abc import Sequence
from functools import lru_cache
from itertools import count
from typing import NamedTuple

import numpy as np

from daskforest.core.jit import kernel, read_only, step
from daskforest.core.tree.seeds import CATEGORIES, U, derive, derive_seed, shuffled
from daskforest.core.tree.settings import TreeSettings
from daskforest.core.tree.table import NO_RANK

Orders = dict[int, np.ndarray]  # for each feature that a tree orders, each category's position

_RESPONSE_BITS = 15  # so that a sum of squares fits in 64 bits
_MIN_CATEGORY_ROWS = 10  # rarer categories would give their own labels away
_MIN_CATEGORY_ROWS_MULTICLASS = 2  # rows seldom agree by chance on one of several classes
_MIN_VARIANCE_RATIO = 4.0  # between categories to within them; 1 is chance
_MIN_VARIANCE_SHARE = 0.02  # weaker effects are mostly other features', seen through this one


def orderable_features(settings: TreeSettings) -> list[int]:
    """Two categories have only one split, and a constraint follows the codes."""
    signs = settings.monotonic or [0] * len(settings.n_categories)
    return [j for j, size in enumerate(settings.n_categories) if size > 2 and not signs[j]]


@lru_cache(maxsize=4)
def _code_starts(settings: TreeSettings) -> np.ndarray:
    """Codes are numbered on from one feature to the next. Each feature's last means missing."""
    sizes = [settings.n_categories[j] + 1 for j in orderable_features(settings)]
    return read_only(np.cumsum([0, *sizes]))


def category_codes(X: np.ndarray, settings: TreeSettings) -> np.ndarray:
    """Rows x orderable features."""
    features, starts = orderable_features(settings), _code_starts(settings)
    if not features:
        return np.empty((X.shape[0], 0), np.uint32)
    codes = np.where(np.isnan(X[:, features]), np.diff(starts) - 1, X[:, features]) + starts[:-1]
    return np.ascontiguousarray(codes, np.uint32)


class TargetSurvey(NamedTuple):
    """Of a sample's targets, in the output that its tree orders categories by."""

    low: float
    high: float
    n_rows: int
    label_sum: int

    def merge(self, other: TargetSurvey) -> TargetSurvey:
        low, high = min(self.low, other.low), max(self.high, other.high)
        return TargetSurvey(low, high, self.n_rows + other.n_rows, self.label_sum + other.label_sum)


def survey_targets(y: np.ndarray, rows: np.ndarray, seed: int) -> TargetSurvey:
    ours = y[derive_seed(seed, CATEGORIES) % len(y)].take(rows)
    label_sum = int(ours.sum()) if ours.dtype.kind == "i" else 0
    return TargetSurvey(ours.min().item(), ours.max().item(), len(ours), label_sum)


def sum_responses(
    codes: np.ndarray,
    y: np.ndarray,
    rows: np.ndarray,
    settings: TreeSettings,
    seed: int,
    survey: TargetSurvey,
) -> np.ndarray:
    """For each code, the number of rows and the sum of their responses; then the sum of squares.

    The response is the target. Classes have no order, so each tree gives them random scores.
    """
    bits = derive_seed(seed, CATEGORIES)
    output = bits % len(y)
    ours = y[output].take(rows)
    if not settings.n_classes:
        responses = (ours - survey.low) / (survey.high - survey.low or 1.0) * 2**_RESPONSE_BITS
    elif settings.n_classes[output] == 2:  # 1 for the class of a random row
        n_low = survey.n_rows * survey.high - survey.label_sum
        responses = ours == (survey.low if (bits >> 16) % survey.n_rows < n_low else survey.high)
    else:
        scores = derive(U(bits), np.arange(sum(settings.n_classes))) >> U(64 - _RESPONSE_BITS)
        responses = scores.take(ours)
    sums = np.zeros((_code_starts(settings)[-1] + 1, 2), np.int64)
    _add_responses(read_only(codes), read_only(rows), responses.astype(np.int64), sums)
    return sums


@kernel
def _add_responses(
    codes: np.ndarray, rows: np.ndarray, responses: np.ndarray, sums: np.ndarray
) -> None:
    squares = 0
    for i in range(U(len(rows))):
        squares += responses[i] * responses[i]
        for j in range(U(codes.shape[1])):
            code = codes[rows[i], j]
            sums[code, 0] += 1
            sums[code, 1] += responses[i]
    sums[-1, 1] = squares


def order_categories(sums_by_tree: Sequence[np.ndarray], settings: TreeSettings) -> list[Orders]:
    """Arrays here are trees x codes, or trees x features."""
    features, starts = orderable_features(settings), _code_starts(settings)
    sums, owner = np.stack(sums_by_tree), np.repeat(np.arange(len(features)), np.diff(starts))
    groups = np.add.outer(len(features) * np.arange(len(sums)), owner)

    def by_feature(values: np.ndarray) -> np.ndarray:  # bincount adds in a fixed order
        return np.bincount(groups.ravel(), values.ravel()).reshape(len(sums), -1)

    rows, totals = np.moveaxis(sums[:, :-1], -1, 0).astype(np.float64)
    n, total = (each[:, : starts[1]].sum(axis=1, keepdims=True) for each in (rows, totals))
    excess = totals - rows * (total / n)
    # A one-way analysis of variance for each feature.
    between = by_feature(excess * excess / np.maximum(rows, 1))
    within = np.maximum(sums[:, -1:, 1] - total * total / n - between, 0)
    seen = by_feature(rows > 0)
    is_multiclass = min(settings.n_classes, default=0) > 2
    common = rows >= (_MIN_CATEGORY_ROWS_MULTICLASS if is_multiclass else _MIN_CATEGORY_ROWS)
    with np.errstate(divide="ignore", invalid="ignore"):
        ratio = between * (n - seen) / (within * (seen - 1))
        prior_rows = n / seen / (ratio - 1) + 1e-9
        means = excess * common / (rows + prior_rows[:, owner])
    means[:, starts[1:] - 1] = 0  # missing values take no position
    clear = (ratio > _MIN_VARIANCE_RATIO) & (between > _MIN_VARIANCE_SHARE * within)
    clear &= (by_feature(rows * common) > n / 2) & (by_feature(means != 0) > 0)

    orders: list[Orders] = [{} for _ in sums]
    for j in np.flatnonzero(clear.any(axis=0)):
        trees = np.flatnonzero(clear[:, j])
        in_order = means[trees, starts[j] : starts[j + 1] - 1].argsort(kind="stable")
        for tree, positions in zip(trees, in_order.argsort().astype(np.uint32), strict=True):
            orders[tree][features[j]] = positions
    return orders


def random_orders(settings: TreeSettings, seed: int) -> Orders:
    """For trees with no target, in which the codes' own order would favour the first and last."""
    bits, sizes = derive_seed(seed, CATEGORIES), settings.n_categories
    return {
        j: shuffled(derive_seed(bits, j), sizes[j]).astype(np.uint32)
        for j in orderable_features(settings)
    }


class CategoryOrders(NamedTuple):
    """Some trees' `Orders` and one block's codes, as kernels read them."""

    codes: np.ndarray
    code_column: np.ndarray  # trees x features; -1 unless the tree orders the feature
    positions: np.ndarray  # trees x codes; empty if no feature is ordered
    tree: np.ndarray  # the one that is growing


def flatten_orders(
    by_tree: Sequence[Orders], codes: np.ndarray, settings: TreeSettings, is_ranked: bool
) -> CategoryOrders:
    features, starts = orderable_features(settings), _code_starts(settings).tolist()
    n_trees, column_of = len(by_tree) * any(by_tree), dict(zip(features, count()))
    positions = np.full((n_trees, starts[-1]), np.int32(NO_RANK) if is_ranked else np.nan)
    code_column = np.full((n_trees, len(settings.n_categories)), -1)
    for tree, orders in enumerate(by_tree):
        for feature, order in orders.items():
            code_column[tree, feature] = column = column_of[feature]
            positions[tree, starts[column] : starts[column + 1] - 1] = order
    return CategoryOrders(read_only(codes), code_column, positions, np.zeros(1, U))


@step
def is_ordered(orders: CategoryOrders, feature: int) -> bool:
    return len(orders.positions) > 0 and orders.code_column[orders.tree[0], feature] >= 0


@step
def read_positions(orders: CategoryOrders, feature: int, rows: np.ndarray, out: np.ndarray) -> None:
    tree = orders.tree[0]
    column, positions = U(orders.code_column[tree, feature]), orders.positions[tree]
    for i in range(U(len(rows))):
        out[i] = positions[orders.codes[rows[i], column]]
