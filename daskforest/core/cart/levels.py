"""Categorical features: each tree orders their levels by its own in-bag targets.

Cuts in that order then part the levels into sets, and the grower needs nothing more. An order
learnt from noise would be a copy of the targets, which trees would chase. So levels are ordered
only where they differ by clearly more than chance, and their means are shrunk to the overall one.
"""

from typing import NamedTuple

import numpy as np

from daskforest.core.arrays.moving import read_fields
from daskforest.core.cart.ranks import DenseRanks, RankedTable, values_by_rank
from daskforest.core.jit import kernel, read_only
from daskforest.core.tree.sampling import Sample
from daskforest.core.tree.seeds import LEVELS, U, derive_seed
from daskforest.core.tree.settings import TreeSettings

_RESPONSE_TOP = 2**15  # so that a sum of squares fits in 64 bits
_MIN_LEVEL_ROWS = 10  # rarer levels would give their own labels away
_MIN_VARIANCE_RATIO = 4.0  # between levels to within them; 1 is chance
_MIN_VARIANCE_SHARE = 0.02  # weaker effects are mostly other features', seen through this one


class LevelSums(NamedTuple):
    """Blocks' sums add up exactly."""

    by_level: np.ndarray  # for each feature's levels in turn, then its gaps: rows, response
    squares: np.ndarray  # of the response, one element


def orderable_features(settings: TreeSettings) -> list[int]:
    """Two levels have only one cut, and a constraint follows the codes."""
    signs = settings.monotonic or [0] * len(settings.n_categories)
    return [j for j, size in enumerate(settings.n_categories) if size > 2 and not signs[j]]


def survey_targets(y: np.ndarray, rows: np.ndarray, settings: TreeSettings, key: int) -> np.ndarray:
    """What `respond` must know of a bag: rows by class (add blocks') or [-min, max] (take max)."""
    output = derive_seed(key, LEVELS) % y.shape[1]
    ours = y[:, output][rows]
    if settings.n_classes:
        return np.bincount(ours, minlength=settings.n_classes[output])
    return np.array([-ours.min(initial=np.inf), ours.max(initial=-np.inf)])


def respond(
    y: np.ndarray, rows: np.ndarray, settings: TreeSettings, key: int, survey: np.ndarray
) -> np.ndarray:
    """One whole number a row to order by: the target, or membership of a random row's class."""
    bits = derive_seed(key, LEVELS)
    ours = y[:, bits % y.shape[1]][rows]
    if settings.n_classes:
        chosen = np.searchsorted(survey.cumsum(), (bits >> 16) % int(survey.sum()), "right")
        return (ours == chosen).astype(np.int64)
    return ((ours + survey[0]) / (survey.sum() or 1.0) * _RESPONSE_TOP).astype(np.int64)


def level_cells(codes: np.ndarray, settings: TreeSettings) -> np.ndarray:
    """Each row's places in `LevelSums.by_level`, from the orderable features' codes."""
    sizes = np.array([settings.n_categories[j] for j in orderable_features(settings)])
    cells = np.where(np.isnan(codes), sizes, codes) + (np.cumsum(sizes + 1) - sizes - 1)
    return np.ascontiguousarray(cells, np.uint32)


def sum_levels(
    cells: np.ndarray, rows: np.ndarray, response: np.ndarray, settings: TreeSettings
) -> LevelSums:
    n_cells = sum(settings.n_categories[j] + 1 for j in orderable_features(settings))
    by_level = np.zeros((n_cells, 2), np.int64)
    _add_responses(read_only(cells), read_only(rows), response, by_level)
    return LevelSums(by_level, np.array([response @ response]))


@kernel
def _add_responses(
    cells: np.ndarray, rows: np.ndarray, response: np.ndarray, sums: np.ndarray
) -> None:
    for i in range(U(len(rows))):
        for j in range(U(cells.shape[1])):
            cell = cells[rows[i], j]
            sums[cell, 0] += 1
            sums[cell, 1] += response[i]


def order_levels(sums: LevelSums, settings: TreeSettings) -> dict[int, np.ndarray]:
    """For each feature worth ordering, each level's position."""
    features = orderable_features(settings)
    sizes = np.array([settings.n_categories[j] + 1 for j in features])
    starts = np.cumsum(sizes) - sizes
    rows, totals = sums.by_level.T.astype(np.float64)
    n, total = rows[: sizes[0]].sum(), totals[: sizes[0]].sum()
    excess = totals - rows * (total / n)
    # A one-way analysis of variance for each feature. bincount adds in a fixed order.
    owner = np.repeat(np.arange(len(features)), sizes)
    between = np.bincount(owner, excess * excess / np.maximum(rows, 1))
    within = np.maximum(sums.squares[0] - total * total / n - between, 0)
    seen = np.bincount(owner, rows > 0)
    with np.errstate(divide="ignore", invalid="ignore"):
        ratio = between * (n - seen) / (within * (seen - 1))
    common = rows >= _MIN_LEVEL_ROWS
    clear = (ratio > _MIN_VARIANCE_RATIO) & (between > _MIN_VARIANCE_SHARE * within)
    trusted = excess * common
    orders = {}
    for j in np.flatnonzero(clear & (np.bincount(owner, rows * common) > n / 2)):
        ours = slice(starts[j], starts[j] + sizes[j] - 1)
        prior_rows = n / seen[j] / (ratio[j] - 1) + 1e-9
        means = trusted[ours] / (rows[ours] + prior_rows)
        if means.any():
            orders[features[j]] = positions = np.empty(len(means), np.uint32)
            positions[means.argsort(kind="stable")] = np.arange(len(means))
    return orders


class LevelCodes:
    """Orders the levels of a table that is held whole."""

    def __init__(self, table: RankedTable, y: np.ndarray, settings: TreeSettings) -> None:
        self._y, self._settings, self._cells = y, settings, None
        features = orderable_features(settings)
        if features and isinstance(table, DenseRanks):
            keys, rows = np.empty((len(features), len(y)), np.uint32), np.arange(len(y))
            read_fields(table.octets, table.stride, table.features, np.array(features), rows, keys)
            codes = [np.append(values_by_rank(table, j), np.nan) for j in features]
            self._cells = level_cells(np.stack(list(map(np.take, codes, keys)), axis=1), settings)

    def orders(self, bag: Sample, key: int) -> dict[int, np.ndarray]:
        if self._cells is None:
            return {}
        y, rows, settings = self._y, bag.rows, self._settings
        response = respond(y, rows, settings, key, survey_targets(y, rows, settings, key))
        return order_levels(sum_levels(self._cells, rows, response, settings), settings)


def with_category_orders(table: RankedTable, orders: dict[int, np.ndarray]) -> RankedTable:
    """The table as one tree sees it: an ordered feature's keys are its levels' positions."""
    if not orders:
        return table
    assert isinstance(table, DenseRanks)
    features, level_keys, start = table.features.copy(), [], 0
    for j, positions in orders.items():
        level_keys.append(
            np.append(positions[values_by_rank(table, j).astype(int)], len(positions))
        )
        features["level_start"][j], features["missing_key"][j] = start, len(positions)
        start += len(level_keys[-1])
    joined = np.concatenate(level_keys).astype(np.uint32)
    return table._replace(features=read_only(features), level_keys=read_only(joined))
