"""The questions that the sharded plan asks of a block about its share of a node."""

from typing import Any

import numpy as np

from daskforest.core.cart.classes import Classes
from daskforest.core.cart.levels import (
    level_cells,
    orderable_features,
    respond,
    sum_levels,
    survey_targets,
)
from daskforest.core.cart.numbers import HIGH, LOW
from daskforest.core.cart.targets import QUAD
from daskforest.core.cart.weighting import class_weights
from daskforest.core.jit import read_only
from daskforest.core.sharded.reading import Block, Grid, add_to_cells, find_in_cells, measure_rows
from daskforest.core.sharded.shares import Answer, Share, read_values
from daskforest.core.tree.structure import narrowed

_NO_SPREADS = np.empty(0, np.int64)


def weigh_classes(block: Block, share: Share) -> Answer:
    return [(sum, totals) for totals in class_weights(share.bag, block.y, block.settings.n_classes)]


def survey_responses(key: int, block: Block, share: Share) -> Answer:
    merge = sum if block.settings.n_classes else _greatest
    return [(merge, survey_targets(block.y, share.rows, block.settings, key))]


def sum_responses(key: int, survey: np.ndarray, block: Block, share: Share) -> Answer:
    settings = block.settings
    codes = read_values(block, share, orderable_features(settings)).T.astype(np.float64)
    response = respond(block.y, share.rows, settings, key, survey)
    items = np.arange(len(response), dtype=np.uint32)
    sums = sum_levels(level_cells(codes, settings), items, response, settings)
    return [(sum, part) for part in sums]


def summarise(features: np.ndarray, stride: int, block: Block, share: Share) -> Answer:
    """The node's rows, unit of weight and measured targets, and a sample of its features."""
    target = block.target
    measure_rows(target, read_only(share.rows), share.bag.weights)
    sample = read_values(block, share._replace(rows=share.rows[::stride].copy()), features)
    return [
        (sum, len(share.rows)),
        (max, share.unit),
        (sum if isinstance(target, Classes) else _merge_extremes, measures_of(target).copy()),
        (np.hstack, sample),
    ]


def sum_cells(measures: np.ndarray, width: int, grid: Grid, block: Block, share: Share) -> Answer:
    """Each cell's sums and (low, minus high) values; then the node's totals and spreads."""
    target, n_cells = block.target, len(grid.edges)
    is_classes = isinstance(target, Classes)
    own_spreads = _NO_SPREADS if is_classes else target.spreads
    sums, ranges = np.zeros(n_cells * width, np.int64), np.full(2 * n_cells, np.inf)
    totals, spreads = np.zeros(QUAD if is_classes else width, np.int64), np.zeros_like(own_spreads)
    add_to_cells(
        block.source(share.rows, share.category_orders),
        share.bag.weights,
        Grid(*map(read_only, grid)),
        (target, measures_of(target).ravel(), own_spreads, read_only(measures.ravel())),
        block.tile_for(grid),
        (sums, ranges, totals, spreads),
    )
    ranges = ranges.astype(np.promote_types(block.columns.dtype, np.float32))
    return [(_add_counts, narrowed(sums)), (_least, ranges), (sum, totals), (sum, spreads)]


def pick_rows(grid: Grid, wanted: np.ndarray, most: int, block: Block, share: Share) -> Answer:
    """The cell, value, targets and weight of every row in a wanted cell; `most` bounds those."""
    out: tuple = np.empty(most, np.uint32), np.empty(most), np.empty(most, np.uint32)
    source, grid = block.source(share.rows, share.category_orders), Grid(*map(read_only, grid))
    count = find_in_cells(source, grid, read_only(wanted), block.tile_for(grid), out)
    cells, values, items = (part[:count].copy() for part in out)
    parts = cells, values, block.y.take(share.rows.take(items), 0), share.weights.take(items)
    return [(np.concatenate, part) for part in parts]


def measures_of(target: Any) -> np.ndarray:
    """The array that `measure` fills and `frame_node` reads."""
    return target.tally if isinstance(target, Classes) else target.extremes


def _add_counts(parts: list[np.ndarray]) -> np.ndarray:
    total = parts[0].astype(np.int64)
    for part in parts[1:]:
        total += part.astype(np.int64, copy=False) if part.dtype == np.uint64 else part
    return narrowed(total)


def _least(parts: list[np.ndarray]) -> np.ndarray:
    return np.min(parts, axis=0)


def _greatest(parts: list[np.ndarray]) -> np.ndarray:
    return np.max(parts, axis=0)


def _merge_extremes(parts: list[np.ndarray]) -> np.ndarray:
    merged = np.sum(parts, axis=0)
    merged[:, LOW], merged[:, HIGH] = _least(parts)[:, LOW], _greatest(parts)[:, HIGH]
    return merged
