"""Partial dependence: the prediction for every row with some features set to every grid point.

Rows and points descend a tree together. A split on a chosen feature parts the points and sends
all rows both ways; any other split parts the rows and sends all points both ways. So a leaf is
reached once, by just the rows and the points whose pairings end there.
"""

from typing import Any, NamedTuple

import numpy as np

from daskforest.core.analysis.nodes import Nodes, in_batches, nodes_of, sends_left, split_at
from daskforest.core.jit import kernel, read_only, step, subroutine
from daskforest.core.tree.forest import Forest
from daskforest.core.tree.structure import LEAF

U = np.uint64
Integer = int | np.int64
TILE_ROWS = 1 << 14
TILE_VALUES = 1 << 22


class Grid(NamedTuple):
    features: np.ndarray
    points: np.ndarray  # the values of each of those features, by point


def sum_curves(grid: Grid, trees: Forest, X: Any, so_far: np.ndarray | None) -> np.ndarray:
    """Rows x points x width, summed over the trees in order, starting from `so_far`."""
    shape = X.shape[0], grid.points.shape[1], trees.width
    curves = np.zeros(shape) if so_far is None else so_far.copy()
    _add_values(grid, trees, X, curves, by_row=True)
    return curves


def mean_curves(n_trees: int, grid_shape: tuple[int, ...], sums: np.ndarray) -> np.ndarray:
    sums /= n_trees
    return sums.reshape(len(sums), *grid_shape, sums.shape[-1])


def sum_over_rows(grid: Grid, trees: Forest, X: Any) -> np.ndarray:
    """For each point, the sum of the rows' curves, which are never made, and how many terms."""
    total = np.zeros((1, grid.points.shape[1], trees.width))
    _add_values(grid, trees, X, total, by_row=False)
    return np.column_stack([total[0], np.full(total.shape[1], X.shape[0] * len(trees))])


def _add_values(grid: Grid, trees: Forest, X: Any, out: np.ndarray, by_row: bool) -> None:
    points = read_only(np.ascontiguousarray(grid.points, np.float64))
    place = np.full(X.shape[1], -1)
    place[grid.features] = np.arange(len(grid.features))
    tile_rows = min(TILE_ROWS, max(1, TILE_VALUES // X.shape[1]))
    for nodes in map(nodes_of, in_batches(trees.trees)):
        stack = np.empty((nodes.depth.max() + 2, 5), np.int64)
        for start in range(0, X.shape[0], tile_rows):
            tile = X[start : start + tile_rows]
            dense = tile if isinstance(tile, np.ndarray) else tile.toarray()
            columns = read_only(np.ascontiguousarray(dense.T, np.float64))
            rows = np.arange(tile.shape[0], dtype=np.uint32)
            point_list = np.arange(points.shape[1], dtype=np.uint32)
            sums = out[start:] if by_row else out
            _descend(nodes, columns, points, place, rows, point_list, stack, sums, by_row)


@kernel
def _descend(
    nodes: Nodes,
    columns: np.ndarray,
    point_columns: np.ndarray,
    place: np.ndarray,
    rows: np.ndarray,
    points: np.ndarray,
    stack: np.ndarray,
    sums: np.ndarray,
    by_row: bool,
) -> None:
    """A node owns a range of `rows` and one of `points`. Its descendants only reorder them, so
    the same range can serve its two children in turn."""
    for root in nodes.roots[:-1]:
        size = _push(stack, 0, root, 0, len(rows), 0, len(points))
        while size:
            size -= 1
            node, start, stop, first, last = stack[size]
            feature, left = nodes.feature[node], np.int64(nodes.left[node])
            if feature == LEAF:
                _add_leaf(nodes, node, rows[start:stop], points[first:last], sums, by_row)
            elif place[feature] >= 0:
                values = point_columns[place[feature]]
                middle = first + _partition(nodes, node, values, points[first:last])
                size = _push(stack, size, left + 1, start, stop, middle, last)
                size = _push(stack, size, left, start, stop, first, middle)
            else:
                middle = start + _partition(nodes, node, columns[feature], rows[start:stop])
                size = _push(stack, size, left + 1, middle, stop, first, last)
                size = _push(stack, size, left, start, middle, first, last)


@step
def _push(
    stack: np.ndarray, size: int, node: Integer, start: int, stop: int, first: int, last: int
) -> int:
    """A node that no row or no point reaches is dropped."""
    top = stack[size]
    top[0], top[1], top[2], top[3], top[4] = node, start, stop, first, last
    return size + ((start < stop) & (first < last))


@step
def _partition(nodes: Nodes, node: int, values: np.ndarray, members: np.ndarray) -> int:
    """Move the members that go left to the front, without branches, and count them."""
    split, n_left = split_at(nodes, node), 0
    for at in range(len(members)):
        member = members[at]
        members[at] = members[U(n_left)]
        members[U(n_left)] = member
        n_left += sends_left(nodes, split, values[member])
    return n_left


@subroutine
def _add_leaf(
    nodes: Nodes, leaf: int, rows: np.ndarray, points: np.ndarray, sums: np.ndarray, by_row: bool
) -> None:
    for entry in range(nodes.first_entry[leaf], nodes.first_entry[leaf + 1]):
        column, value = nodes.value_column[entry], nodes.value[entry]
        if by_row:
            for row in rows:
                for point in points:
                    sums[row, point, column] += value
        else:
            for point in points:
                sums[0, point, column] += value * len(rows)
