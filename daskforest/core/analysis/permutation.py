"""How much one tree's error grows when some of its rows' features come from other rows.

A row can change leaf only if its path tests a replaced feature and the new value differs. Only
those rows are walked again, and only from the first node that makes such a test.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from daskforest.core.analysis.category_orders import in_tree_order
from daskforest.core.analysis.node_values import NodeValues, add_value
from daskforest.core.analysis.residuals import Truth, subtract_truth
from daskforest.core.jit import kernel, step
from daskforest.core.tree.layout import ROOT, lay_out, measure_trees
from daskforest.core.tree.predictor import (
    DONE_NODES,
    DONE_ROWS,
    GROUP,
    NODES,
    ROWS,
    U,
    descend,
    walking_space,
)
from daskforest.core.tree.structure import LEAF, Tree

TILE_CELLS = 1 << 20
UNTESTED = np.iinfo(np.uint32).max


class _Walker(NamedTuple):
    nodes: tuple  # as the walk reads them
    values: NodeValues
    space: np.ndarray
    tested: np.ndarray  # the rows of a group that test a set, and the nodes where they first do
    residual: np.ndarray


class _Tile(NamedTuple):
    """Some rows, and what happens to them before any is changed."""

    X: np.ndarray
    cells: np.ndarray  # a copy for the walk, into which borrowed values are written
    truth: Truth
    error: np.ndarray
    first_test: np.ndarray  # columns x rows: the highest node on the row's path to test the column


def error_increases(
    tree: Tree,
    X: Any,
    truth: Truth,
    rows: np.ndarray,
    donors: Any,
    picks: np.ndarray,
    membership: sparse.csc_array,
    n_repeats: int,
) -> np.ndarray:
    """For each set of features, the weighted sum over `rows` of the rise in squared error.

    `membership` is features x sets. Row `rows[i]` borrows from `donors[picks[i]]`, and in each
    further repeat from the next pick. X and `donors` are CSR or row-major.
    """
    increases = np.zeros(membership.shape[1])
    if tree.n_nodes == 1:
        return increases
    # From here on, the table is only the columns that this tree tests, with levels put in order.
    splits = np.flatnonzero(tree.is_split)
    is_used = np.bincount(tree.feature[splits], minlength=X.shape[1]) > 0
    columns, column_of = np.flatnonzero(is_used), np.append(np.cumsum(is_used) - 1, LEAF)
    node_column, is_member = column_of.take(tree.feature), is_used[membership.indices]
    first_member = np.append(0, np.cumsum(is_member))[membership.indptr]
    sets = first_member, column_of[membership.indices[is_member]]
    orders = {column_of[f]: order for f, order in tree.category_orders().items() if is_used[f]}
    walker, dtype = _walker(tree, node_column, np.result_type(X.dtype, donors.dtype))

    def read(table: Any, which: np.ndarray) -> np.ndarray:
        part = _take(table, which, columns).astype(dtype, "C", copy=False)
        for column, positions in orders.items():
            part[:, column] = in_tree_order(part[:, column], positions)
        return part

    tile_rows = max(GROUP, TILE_CELLS // len(columns))
    for start in range(0, len(rows), tile_rows):
        span = slice(start, start + tile_rows)
        own, borrowed = read(X, rows[span]), read(donors, picks[span])
        own_truth = Truth(*(array.take(rows[span], axis=0) for array in truth))
        first_test = np.full((len(columns), len(own)), UNTESTED, np.uint32)
        tile = _Tile(own, own.copy(), own_truth, np.empty(len(own)), first_test)
        _trace_paths(walker, tile, splits, node_column)
        gaps = bool(np.isnan(own).any() or np.isnan(borrowed).any())
        _add_increases(walker, tile, borrowed, gaps, sets, int(n_repeats), increases)
    return increases / n_repeats


def _walker(tree: Tree, node_column: np.ndarray, dtype: np.dtype) -> tuple[_Walker, np.dtype]:
    none = np.empty(0, np.int32)
    plain = replace(
        tree,
        feature=node_column,
        ordered_features=none,
        category_count=none,
        category_position=none,
    )
    extent = measure_trees([plain])
    layout = lay_out([plain], extent, dtype if extent.fits_32_bits else np.dtype(np.float64))
    nodes = layout.words, layout.floats, U(layout.column_bits)
    space = walking_space()[0], np.empty((2, GROUP + 1), np.uint32)
    return _Walker(nodes, NodeValues.stored(tree), *space, np.zeros(tree.width)), nodes[1].dtype


def _take(X: Any, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    if sparse.issparse(X):
        return X[rows][:, columns].toarray()
    return X.take(rows, axis=0) if len(columns) == X.shape[1] else X[np.ix_(rows, columns)]


@kernel
def _trace_paths(walker: _Walker, tile: _Tile, splits: np.ndarray, node_column: np.ndarray) -> None:
    n_rows, space = len(tile.X), walker.space
    for start in range(0, n_rows, GROUP):
        n = min(GROUP, n_rows - start)
        for place in range(n):
            _enter(space, place, start + place, 0)
        descend(walker.nodes, tile.cells, n, 0, space, True)
        for place in range(n):
            row, node = space[DONE_ROWS, place], np.int64(space[DONE_NODES, place]) - ROOT
            tile.error[row] = _squared_error(walker, node, tile.truth, row)
            while node > 0:
                node = splits[U((node - 1) >> 1)]
                tile.first_test[U(node_column[U(node)]), U(row)] = node


@kernel
def _add_increases(
    walker: _Walker,
    tile: _Tile,
    borrowed: np.ndarray,
    gaps: bool,
    sets: tuple[np.ndarray, np.ndarray],
    n_repeats: int,
    increases: np.ndarray,
) -> None:
    (first_member, members), n_rows = sets, len(tile.X)
    changed, leaves = walker.space[DONE_ROWS], walker.space[DONE_NODES]
    for start in range(0, n_rows, GROUP):  # these rows stay in cache for all the sets
        for chosen in range(len(increases)):
            columns = members[first_member[chosen] : first_member[chosen + 1]]
            n_tested = _list_tested(tile, start, min(start + GROUP, n_rows), columns, walker.tested)
            for repeat in range(n_repeats):
                n, turn = U(0), U(repeat % n_rows)
                for place in range(n_tested):
                    row = U(walker.tested[0, place])
                    donor = row + turn - U(n_rows) * U(row + turn >= U(n_rows))
                    if _copy_cells(borrowed[donor], columns, tile, row):
                        _enter(walker.space, n, row, walker.tested[1, place])
                        n += U(1)
                descend(walker.nodes, tile.cells, np.int64(n), 0, walker.space, gaps)  # type: ignore[arg-type]
                increase = 0.0
                for place in range(n):
                    row = U(changed[place])
                    _copy_cells(tile.X[row], columns, tile, row)
                    error = _squared_error(walker, leaves[place] - ROOT, tile.truth, row)
                    increase += tile.truth.weight[row] * (error - tile.error[row])
                increases[chosen] += increase


@step
def _list_tested(tile: _Tile, start: int, stop: int, columns: np.ndarray, out: np.ndarray) -> Any:
    n = U(0)
    for row in range(U(start), U(stop)):
        node = np.uint32(UNTESTED)
        for member in range(len(columns)):  # higher nodes have lower numbers
            node = min(node, tile.first_test[U(columns[member]), row])
        out[0, n], out[1, n] = row, node
        n += U(node != UNTESTED)
    return n


@step
def _enter(space: np.ndarray, place: Any, row: Any, node: int) -> None:
    space[ROWS, place], space[NODES, place] = row, node + ROOT


@step
def _copy_cells(source: np.ndarray, columns: np.ndarray, tile: _Tile, row: Any) -> bool:
    """Says whether that changed the row."""
    differs = False
    for member in range(len(columns)):
        column = U(columns[member])
        differs |= tile.cells[row, column] != source[column]
        tile.cells[row, column] = source[column]
    return differs


@step
def _squared_error(walker: _Walker, leaf: Any, truth: Truth, row: Any) -> float:
    residual, error = walker.residual, 0.0
    if len(residual) == 1:  # the commonest case needs no loops
        return (walker.values.value[U(walker.values.first_entry[leaf])] - truth.value[row, 0]) ** 2
    add_value(walker.values, leaf, residual)
    subtract_truth(residual, truth, row)
    for column in range(len(residual)):
        error += residual[column] ** 2
        residual[column] = 0.0
    return error
