"""Passing over a block's raw values: a node's rows, a tile at a time, in reused space.

Workers return freed memory to the system at once, so an array as long as the node would cost more
in page faults than the work done in it.
"""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from daskforest.core.arrays.binning import (
    GUIDE_SLOTS,
    Guide,
    guide_space,
    locate,
    prepare_guide,
    recode,
    widen_ranges,
)
from daskforest.core.arrays.machine import buffer
from daskforest.core.arrays.moving import take
from daskforest.core.arrays.scattering import Placement
from daskforest.core.arrays.selecting import select
from daskforest.core.cart.growing import make_target
from daskforest.core.cart.targets import add_rows, frame_node, load_amounts, measure, measure_spread
from daskforest.core.jit import kernel, read_only, step
from daskforest.core.tree.settings import TreeSettings

_TILE = 2048
_CACHED_CELLS = 2**20
_LINES = 4  # features that are summed side by side


class Grid(NamedTuple):
    """Cells for some features. Each feature's upper edges rise to infinity, and then to NaN."""

    features: np.ndarray
    edges: np.ndarray
    starts: np.ndarray  # of each feature's cells, and the end of the last


class LevelOrders(NamedTuple):
    """One tree's positions for the levels of its ordered features."""

    starts: np.ndarray  # of each feature's positions, or -1; empty if none is ordered
    positions: np.ndarray


UNORDERED = LevelOrders(np.empty(0, np.int64), np.empty(0, np.uint32))


def flatten_orders(orders: dict[int, np.ndarray], n_features: int) -> LevelOrders:
    starts, sizes = np.full(n_features, -1), np.array([*map(len, orders.values())], np.int64)
    starts[list(orders)] = sizes.cumsum() - sizes
    return LevelOrders(starts, np.concatenate([UNORDERED.positions, *orders.values()]))


class Source(NamedTuple):
    """A node's rows in a block, as its tree sees them."""

    columns: np.ndarray
    orders: LevelOrders
    rows: np.ndarray


class Tile(NamedTuple):
    values: np.ndarray
    cells: np.ndarray
    counting: np.ndarray
    guide: Guide


class Block:
    """Some of the table's rows, with working space. X is best given in Fortran order."""

    def __init__(self, X: np.ndarray, y: np.ndarray, settings: TreeSettings) -> None:
        self.columns, self.y, self.settings = read_only(np.ascontiguousarray(X.T)), y, settings
        values, cells = buffer(_TILE, dtype=float), buffer(_LINES, _TILE, dtype=np.uint32)
        self._tile = Tile(values, cells, np.arange(_TILE, dtype=np.uint32), guide_space(0, 0))

    @cached_property
    def target(self) -> Any:
        return make_target(self.y, self.settings, len(self.y))

    def tile_for(self, grid: Grid) -> Tile:
        guide, n_edges, n_runs = self._tile.guide, len(grid.edges), len(grid.features)
        if len(guide.firsts) < GUIDE_SLOTS * n_edges or len(guide.span) < n_runs:
            self._tile = self._tile._replace(guide=guide_space(2 * n_edges, len(self.columns)))
        return self._tile

    def source(self, rows: np.ndarray, orders: LevelOrders) -> Source:
        return Source(self.columns, LevelOrders(*map(read_only, orders)), read_only(rows))


def take_columns(X: np.ndarray, row_lists: list[np.ndarray]) -> list[np.ndarray]:
    """For each list of rows, their values as features x rows."""
    columns, orders = read_only(np.ascontiguousarray(X.T)), LevelOrders(*map(read_only, UNORDERED))
    taken = [np.empty((len(columns), len(rows)), X.dtype) for rows in row_lists]
    features, size = read_only(np.arange(len(columns))), max(_CACHED_CELLS // len(X), 1)
    for first in range(0, len(columns), size):  # so that each column leaves memory only once
        some = slice(first, first + size)
        for rows, out in zip(row_lists, taken, strict=True):
            read_lines(Source(columns, orders, read_only(rows)), features[some], out[some])
    return taken


@step
def _read(source: Source, feature: int, rows: np.ndarray, values: np.ndarray) -> None:
    """The values that the tree compares: for an ordered feature, its levels' positions."""
    take(source.columns[feature], rows, len(rows), values)
    starts, positions = source.orders
    if len(starts) and starts[feature] >= 0:
        recode(positions[starts[feature] :], len(rows), values)


@step
def _place(source: Source, grid: Grid, j: int, rows: np.ndarray, tile: Tile, line: int) -> None:
    _read(source, grid.features[j], rows, tile.values)
    locate(tile.values, len(rows), (grid.edges, grid.starts, tile.guide), j, tile.cells[line])


@kernel
def read_lines(source: Source, features: np.ndarray, out: np.ndarray) -> None:
    for j in range(len(features)):
        _read(source, features[j], source.rows, out[j])


@kernel
def measure_rows(target: Any, rows: np.ndarray, weights: np.ndarray) -> None:
    measure(target, rows, weights)


@kernel
def add_to_cells(
    source: Source, weights: np.ndarray, grid: Grid, node: tuple, tile: Tile, out: tuple
) -> None:
    """Add the rows to their cells' sums and ranges, and to the node's totals and spreads.

    `node` is a target, its own measures and spreads, and the measures of the whole node, which
    set the scale.
    """
    (target, own_measures, own_spreads, measures), (sums, ranges, totals, spreads) = node, out
    prepare_guide(grid.edges, grid.starts, tile.guide)
    for start in range(0, len(weights), _TILE):
        rows, amounts = source.rows[start : start + _TILE], weights[start : start + _TILE]
        measure(target, rows, amounts)
        for i in range(len(measures)):
            own_measures[i] = measures[i]
        frame = frame_node(target)
        load_amounts(target, frame, amounts)
        measure_spread(target, frame, amounts)
        for i in range(len(totals)):
            totals[i] += target.totals[i]
        for i in range(len(spreads)):
            spreads[i] += own_spreads[i]
        for first in range(0, len(grid.features), _LINES):
            n_lines = min(_LINES, len(grid.features) - first)
            for line in range(n_lines):
                _place(source, grid, first + line, rows, tile, line)
                widen_ranges(tile.values, tile.cells[line], len(rows), ranges)
            placement = Placement(tile.cells, n_lines, tile.counting, len(rows))
            add_rows(target, frame, amounts, placement, sums)


@kernel
def find_in_cells(source: Source, grid: Grid, wanted: np.ndarray, tile: Tile, out: tuple) -> int:
    """List the cell, value and place in the node of each row in a wanted cell.

    Each feature must have such a cell.
    """
    (cells, values, items), count, found = out, 0, tile.cells[1]
    prepare_guide(grid.edges, grid.starts, tile.guide)
    for j in range(len(grid.features)):
        span = grid.starts[j], grid.starts[j + 1]
        for start in range(0, len(source.rows), _TILE):
            rows = source.rows[start : start + _TILE]
            _place(source, grid, j, rows, tile, 0)
            n = select(wanted, span, tile.cells[0], len(rows), True, found)
            take(tile.cells[0], found, n, cells[count:])
            take(tile.values, found, n, values[count:])
            for i in range(n):
                items[count + i] = start + found[i]
            count += n
    return count
