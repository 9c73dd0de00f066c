"""The questions that the sharded plan asks of a block about its share of a node."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from daskforest.core.arrays.binning import locate, widen_ranges
from daskforest.core.arrays.scattering import Placement
from daskforest.core.cart.classes import Classes
from daskforest.core.cart.growing import make_target
from daskforest.core.cart.levels import (
    level_cells,
    orderable_features,
    respond,
    sum_levels,
    survey_targets,
)
from daskforest.core.cart.lines import BATCH
from daskforest.core.cart.numbers import HIGH, LOW
from daskforest.core.cart.targets import (
    QUAD,
    add_rows,
    frame_node,
    load_amounts,
    measure,
    measure_spread,
)
from daskforest.core.cart.weighting import class_weights
from daskforest.core.jit import kernel, read_only
from daskforest.core.settings import TreeSettings
from daskforest.core.sharded.shards import Answer, Block, Share, read_values
from daskforest.core.tree import narrowed


class Grid(NamedTuple):
    """Cells for some features. Each feature's upper edges rise to infinity, and then to NaN."""

    features: np.ndarray
    edges: np.ndarray
    starts: np.ndarray  # of each feature's cells, and the end of the last


def weigh_classes(settings: TreeSettings, block: Block, share: Share) -> Answer:
    return [(sum, totals) for totals in class_weights(share.bag, block.y, settings.n_classes)]


def survey_responses(settings: TreeSettings, key: int, block: Block, share: Share) -> Answer:
    merge = sum if settings.n_classes else _greatest
    return [(merge, survey_targets(block.y, share.rows, settings, key))]


def sum_responses(
    settings: TreeSettings, key: int, survey: np.ndarray, block: Block, share: Share
) -> Answer:
    cells = level_cells(
        read_values(block, share, np.array(orderable_features(settings))).T, settings
    )
    response = respond(block.y, share.rows, settings, key, survey)
    items = np.arange(len(response), dtype=np.uint32)
    return [(sum, part) for part in sum_levels(cells, items, response, settings)]


def summarise(
    settings: TreeSettings, features: np.ndarray, stride: int, block: Block, share: Share
) -> Answer:
    """The node's rows, unit of weight and measured targets, and a sample of its features."""
    target = measured_target(block.y.take(share.rows, 0), share.bag.weights, settings)
    sample = read_values(block, share._replace(rows=share.rows[::stride].copy()), features)
    return [
        (sum, len(share.rows)),
        (max, share.unit),
        (sum if isinstance(target, Classes) else _merge_extremes, measures_of(target)),
        (np.hstack, sample),
    ]


def sum_cells(
    settings: TreeSettings, measures: np.ndarray, grid: Grid, block: Block, share: Share
) -> Answer:
    """Each cell's sums and range of values; then the node's totals and spreads."""
    weights = share.bag.weights
    target, frame = loaded_target(block.y.take(share.rows, 0), weights, settings, measures)
    sums = np.zeros((len(grid.edges), frame.width), np.int64)
    ranges = np.tile([np.inf, -np.inf], (len(sums), 1))
    for values, cells in _place(block, share, grid):
        _widen_ranges(values.ravel(), cells.ravel(), ranges)
        add_to_cells(target, frame, weights, cells, sums)
    ranges = ranges.astype(np.promote_types(block.X.dtype, np.float32))
    spreads = np.empty(0, np.int64) if isinstance(target, Classes) else target.spreads
    return [
        (_add_counts, narrowed(sums.ravel())),
        (_least, ranges[:, 0].copy()),
        (_greatest, ranges[:, 1].copy()),
        (sum, target.totals[: QUAD if isinstance(target, Classes) else frame.width]),
        (sum, spreads),
    ]


def pick_rows(grid: Grid, wanted: np.ndarray, block: Block, share: Share) -> Answer:
    """The cell, value, targets and weight of every row in a wanted cell."""
    found = []
    for values, cells in _place(block, share, grid):
        at = np.flatnonzero(wanted.take(cells))
        found.append((cells.take(at), values.take(at), at % len(share.rows)))
    cells, values, items = map(np.concatenate, zip(*found, strict=True))
    parts = cells, values, block.y.take(share.rows.take(items), 0), share.weights.take(items)
    return [(np.concatenate, part) for part in parts]


def measures_of(target: Any) -> np.ndarray:
    """The array that `measure` fills and `frame_node` reads."""
    return target.tally if isinstance(target, Classes) else target.extremes


def measured_target(y: np.ndarray, weights: np.ndarray, settings: TreeSettings) -> Any:
    target = make_target(y, settings, len(y))
    _measure(target, np.arange(len(y), dtype=np.uint32), weights)
    return target


def loaded_target(
    y: np.ndarray, weights: np.ndarray, settings: TreeSettings, measures: np.ndarray
) -> tuple[Any, Any]:
    """Some of a node's rows, with their amounts on the scale of the whole node."""
    target = measured_target(y, weights, settings)
    measures_of(target)[:] = measures
    return target, _load(target, weights)


def add_to_cells(
    target: Any, frame: Any, weights: np.ndarray, cells: np.ndarray, sums: np.ndarray
) -> None:
    items = np.arange(len(weights), dtype=np.uint32)
    _add_rows(target, frame, weights, Placement(cells, len(cells), items, len(items)), sums.ravel())


def _place(block: Block, share: Share, grid: Grid) -> Iterable[tuple[np.ndarray, np.ndarray]]:
    """Values and their cells, a few features at a time."""
    for first in range(0, len(grid.features), BATCH):
        values = read_values(block, share, grid.features[first : first + BATCH])
        cells = np.empty(values.shape, np.uint32)
        _locate(values, read_only(grid.edges), read_only(grid.starts[first:]), cells)
        yield values, cells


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


@kernel
def _locate(values: np.ndarray, edges: np.ndarray, starts: np.ndarray, cells: np.ndarray) -> None:
    for j in range(len(values)):
        locate(values[j], edges, starts[j], starts[j + 1] - 1, cells[j])


@kernel
def _widen_ranges(values: np.ndarray, cells: np.ndarray, ranges: np.ndarray) -> None:
    widen_ranges(values, cells, ranges)


@kernel
def _measure(target: Any, rows: np.ndarray, weights: np.ndarray) -> None:
    measure(target, rows, weights)


@kernel
def _load(target: Any, weights: np.ndarray) -> Any:
    frame = frame_node(target)
    if frame.impure:
        load_amounts(target, frame, weights)
        measure_spread(target, frame, weights)
    return frame


@kernel
def _add_rows(
    target: Any, frame: Any, weights: np.ndarray, placement: Placement, sums: np.ndarray
) -> None:
    add_rows(target, frame, weights, placement, sums)
