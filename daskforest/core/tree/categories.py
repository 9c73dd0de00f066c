"""Categorical features: each tree orders their categories by its own in-bag targets.

A threshold on that order then parts the categories into two sets, and the search needs nothing
more. An order learnt from noise would be a copy of the targets, which trees would chase. So
categories are ordered only where they differ by clearly more than chance, and their means are
shrunk to the overall one. All sums here are integers, which blocks of rows can add up.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from daskforest.core.jit import kernel, read_only, step
from daskforest.core.tree.seeds import CATEGORIES, U, derive, derive_seed, derive_seeds, shuffled
from daskforest.core.tree.settings import TreeSettings
from daskforest.core.tree.table import NO_RANK

_RESPONSE_BITS = 15  # so that a sum of squares fits in 64 bits
_MIN_CATEGORY_ROWS = 10  # rarer categories would give their own labels away
_MIN_CATEGORY_ROWS_MULTICLASS = 2  # rows seldom agree by chance on one of several classes
_MIN_VARIANCE_RATIO = 4.0  # between categories to within them; 1 is chance
_MIN_VARIANCE_SHARE = 0.02  # weaker effects are mostly other features', seen through this one


class Orders(NamedTuple):
    """Some trees' orders of categories. None stands for them if no feature is orderable."""

    counts: np.ndarray  # trees x orderable features: its categories if it is ordered, or else 0
    positions: np.ndarray  # of those categories, tree after tree

    @classmethod
    def join(cls, parts: Sequence[Orders]) -> Orders:
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    def part(self, start: int, stop: int) -> Orders:
        span = slice(self.counts[:start].sum(), self.counts[:stop].sum())
        return Orders(self.counts[start:stop], self.positions[span])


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
    last = (np.diff(starts) - 1).astype(X.dtype if X.dtype.kind == "f" else float)
    codes = np.fmin(X[:, features], last).astype(np.uint32, "C")  # which takes NaN for the last
    return np.add(codes, starts[:-1].astype(np.uint32), out=codes)


class TargetSurvey(NamedTuple):
    """For each tree: of its sample's targets, in the output that it orders categories by."""

    low: np.ndarray
    high: np.ndarray
    n_rows: np.ndarray
    label_sum: np.ndarray

    def merge(self, other: TargetSurvey) -> TargetSurvey:
        low, high = np.minimum(self.low, other.low), np.maximum(self.high, other.high)
        return TargetSurvey(low, high, self.n_rows + other.n_rows, self.label_sum + other.label_sum)


class InBag(NamedTuple):
    """Some trees' rows in one block, end to end. Each tree has at least one."""

    seeds: Sequence[int]
    rows: np.ndarray
    ends: np.ndarray


def _outputs(y: np.ndarray, seeds: Sequence[int]) -> np.ndarray:
    return derive_seeds(seeds, CATEGORIES) % U(len(y))


def survey_targets(y: np.ndarray, trees: InBag) -> TargetSurvey:
    low, high, label_sum = np.empty((3, len(trees.ends)))
    survey = TargetSurvey(low, high, np.diff(trees.ends, prepend=0), label_sum)
    _survey(read_only(y), _outputs(y, trees.seeds), read_only(trees.rows), survey)
    return survey


@kernel
def _survey(y: np.ndarray, outputs: np.ndarray, rows: np.ndarray, out: TargetSurvey) -> None:
    start = 0
    for tree in range(len(outputs)):
        ours = y[outputs[tree]]
        low = high = ours[rows[start]]
        total = ours[rows[start]] * 0
        for i in range(U(start), U(start + out.n_rows[tree])):
            value = ours[rows[i]]
            low, high, total = min(low, value), max(high, value), total + value
        out.low[tree], out.high[tree], out.label_sum[tree] = low, high, total
        start += out.n_rows[tree]


def sum_responses(
    codes: np.ndarray, y: np.ndarray, trees: InBag, settings: TreeSettings, survey: TargetSurvey
) -> np.ndarray:
    """For each tree and code, the number of rows and the sum of their responses; then the tree's
    sum of squares. The response is a number's place in its range, or a class's score."""
    outputs = _outputs(y, trees.seeds)
    scores = _score_classes(trees.seeds, outputs, settings.n_classes, survey)
    sums = np.zeros((len(outputs), _code_starts(settings)[-1] + 1, 2), np.int64)
    rows = read_only(codes), read_only(y), read_only(trees.rows), read_only(trees.ends)
    _add_responses(*rows, outputs, read_only(survey.low), read_only(survey.high), scores, sums)
    return sums


def _score_classes(
    seeds: Sequence[int], outputs: np.ndarray, n_classes: tuple[int, ...], survey: TargetSurvey
) -> np.ndarray:
    """Trees x labels. Classes have no order, so each tree scores them at random. Of two, it gives
    1 to that of a random row."""
    if not n_classes:
        return np.empty((0, 0), np.int64)
    bits, labels = derive_seeds(seeds, CATEGORIES), np.arange(sum(n_classes))
    row = ((bits >> U(16)) % survey.n_rows.astype(U)).astype(np.int64)
    chosen = np.where(row < survey.n_rows * survey.high - survey.label_sum, survey.low, survey.high)
    scores = (derive(bits[:, None], labels) >> U(64 - _RESPONSE_BITS)).astype(np.int64)
    return np.where(np.take(n_classes, outputs)[:, None] == 2, labels == chosen[:, None], scores)


@kernel
def _add_responses(
    codes: np.ndarray,
    y: np.ndarray,
    rows: np.ndarray,
    ends: np.ndarray,
    outputs: np.ndarray,
    low: np.ndarray,
    high: np.ndarray,
    scores: np.ndarray,
    out: np.ndarray,
) -> None:
    for tree in range(len(ends)):
        ours, sums, squares = y[outputs[tree]], out[tree], 0
        origin, span = low[tree], high[tree] - low[tree] if high[tree] > low[tree] else 1.0
        for i in range(U(ends[tree - 1] if tree else 0), U(ends[tree])):
            row = rows[i]
            if len(scores):
                response = scores[tree, U(ours[row])]
            else:
                response = int((ours[row] - origin) / span * 2**_RESPONSE_BITS)
            squares += response * response
            for j in range(U(codes.shape[1])):
                code = codes[row, j]
                sums[code, 0] += 1
                sums[code, 1] += response
        sums[-1, 1] = squares


class _Means(NamedTuple):
    """For each category of each feature that a tree orders, end to end."""

    means: np.ndarray
    owners: np.ndarray  # a number for that tree and feature
    codes: np.ndarray


def order_categories(sums: np.ndarray, settings: TreeSettings) -> Orders:
    starts, is_multiclass = _code_starts(settings), min(settings.n_classes, default=0) > 2
    min_rows = _MIN_CATEGORY_ROWS_MULTICLASS if is_multiclass else _MIN_CATEGORY_ROWS
    counts = np.zeros((len(sums), len(starts) - 1), np.int64)
    found = _Means(*(np.empty(len(sums) * starts[-1], dtype) for dtype in ("f8", "u4", "u4")))
    n = _list_means(read_only(sums), starts, min_rows, counts, found)
    positions = np.empty(n, np.uint32)
    positions[np.lexsort((found.means[:n], found.owners[:n]))] = found.codes[:n]
    return Orders(counts, positions)


@kernel
def _list_means(
    sums: np.ndarray, starts: np.ndarray, min_rows: int, counts: np.ndarray, out: _Means
) -> int:
    """Fills `Orders.counts` too. Returns how many means there are."""
    n = 0
    for tree in range(len(counts)):
        for j in range(counts.shape[1]):
            ours, size = sums[tree][starts[j] : starts[j + 1]], starts[j + 1] - starts[j] - 1
            if _shrink_means(ours, sums[tree, -1, 1], min_rows, out.means[n:]):
                for code in range(size):
                    out.owners[n + code], out.codes[n + code] = tree * counts.shape[1] + j, code
                counts[tree, j], n = size, n + size
    return n


@step
def _shrink_means(sums: np.ndarray, squares: int, min_rows: int, means: np.ndarray) -> bool:
    """One feature's means, less the overall one. Returns whether they clearly differ, by a one-way
    analysis of variance."""
    n = total = between = n_common = seen = np.float64(0)
    for code in range(len(sums)):
        n, total = n + sums[code, 0], total + sums[code, 1]
    for code in range(len(sums)):
        rows = sums[code, 0]
        means[code] = excess = sums[code, 1] - rows * (total / n)
        between += excess * excess / max(rows, 1)
        seen, n_common = seen + (rows > 0), n_common + rows * (rows >= min_rows)
    within = max(squares - total * total / n - between, 0.0)
    ratio = between * (n - seen) / (within * (seen - 1))
    prior_rows, any_differs = n / seen / (ratio - 1) + 1e-9, False
    for code in range(len(sums) - 1):  # missing values take no position
        rows = sums[code, 0]
        means[code] = means[code] * (rows >= min_rows) / (rows + prior_rows)
        any_differs |= means[code] != 0
    is_clear = ratio > _MIN_VARIANCE_RATIO and between > _MIN_VARIANCE_SHARE * within
    return bool(is_clear and n_common > n / 2 and any_differs)


def _has_position(counts: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """Trees x codes."""
    has_position = (counts > 0).repeat(np.diff(starts), axis=1)
    has_position[:, starts[1:] - 1] = False
    return has_position


def random_orders(settings: TreeSettings, seeds: Sequence[int]) -> Orders:
    """For trees with no target, in which the codes' own order would favour the first and last."""
    sizes = {j: settings.n_categories[j] for j in orderable_features(settings)}
    positions = [
        shuffled(derive_seed(bits, j), size).astype(np.uint32)
        for bits in derive_seeds(seeds, CATEGORIES)
        for j, size in sizes.items()
    ]
    return Orders(np.tile([*sizes.values()], (len(seeds), 1)), np.concatenate(positions))


class CategoryOrders(NamedTuple):
    """Some trees' `Orders` and one block's codes, as kernels read them."""

    codes: np.ndarray
    code_starts: np.ndarray
    code_column: np.ndarray  # trees x features; -1 unless the tree orders the feature
    positions: np.ndarray  # trees x codes; empty if no feature is ordered
    tree: np.ndarray  # the one that is growing, so each thread needs its own of these


def flatten_orders(
    orders: Orders | None, codes: np.ndarray, settings: TreeSettings, is_ranked: bool
) -> CategoryOrders:
    n_trees = len(orders.counts) if orders and len(orders.positions) else 0
    starts = _code_starts(settings)
    positions = np.full((n_trees, starts[-1]), np.int32(NO_RANK) if is_ranked else np.nan)
    code_column = np.full((n_trees, len(settings.n_categories)), -1)
    if orders and n_trees:
        positions[_has_position(orders.counts, starts)] = orders.positions
        columns = np.where(orders.counts, np.arange(len(starts) - 1), -1)
        code_column[:, orderable_features(settings)] = columns
    return CategoryOrders(read_only(codes), starts, code_column, positions, np.zeros(1, U))


@step
def is_ordered(orders: CategoryOrders, feature: int) -> bool:
    return len(orders.positions) > 0 and orders.code_column[orders.tree[0], feature] >= 0


@step
def read_positions(
    orders: CategoryOrders, feature: int, missing_rank: int, rows: np.ndarray, out: np.ndarray
) -> None:
    """In place of what `out` holds from the table."""
    tree = orders.tree[0]
    column, positions = U(orders.code_column[tree, feature]), orders.positions[tree]
    first = orders.code_starts[column]
    if first + missing_rank + 1 == orders.code_starts[column + U(1)]:
        # The table has every category, so the ranks just read are the codes.
        for i in range(U(len(rows))):
            out[i] = positions[U(first) + np.uint32(out[i])]
        return
    for i in range(U(len(rows))):
        out[i] = positions[orders.codes[rows[i], column]]
