"""How much one tree's error grows when some of its rows' features come from other rows.

A row can change leaf only if its path tests a replaced feature and the new value differs. Only
those rows are walked again, and only from the first node that makes such a test.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from daskforest.core.analysis.category_orders import in_tree_order
from daskforest.core.analysis.node_values import NodeValues, add_value
from daskforest.core.analysis.residuals import Truth, subtract_truth
from daskforest.core.jit import Index, kernel, step
from daskforest.core.tree.batch_predictor import (
    DONE_LINKS,
    DONE_ROWS,
    GROUP,
    LINKS,
    ROWS,
    descend,
    space_for_walks,
)
from daskforest.core.tree.batches import column_offsets, copy_columns, sent_left
from daskforest.core.tree.layout import Layout, lay_out
from daskforest.core.tree.structure import Tree
from daskforest.core.tree.unpacking import ROOT_LINK, Unpacked, space_for_tree, unpack

U = np.uint64
TILE_CELLS = 1 << 20
UNTESTED = np.iinfo(np.int32).max


class _Walker(NamedTuple):
    layout: Layout
    tree: Unpacked
    split_nodes: np.ndarray
    split_columns: np.ndarray
    values: NodeValues
    walks: np.ndarray
    tested: np.ndarray  # the rows of a group that test a set, and the links where they first do
    residual: np.ndarray


class _Tile(NamedTuple):
    """Some rows by column, and what happens to them before any is changed."""

    X: np.ndarray
    cells: np.ndarray  # a flat copy and its twin, into which borrowed values are written
    offsets: np.ndarray  # as in a `Batch`
    truth: Truth
    error: np.ndarray
    first_test: np.ndarray  # like X: the link of the row's highest split on the column


class _Sets(NamedTuple):
    first_member: np.ndarray
    members: np.ndarray  # columns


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
    # From here on, the table is only the columns that this tree uses, with categories in its order.
    copies: list[np.ndarray] = []
    layout = lay_out([tree], copies)
    is_member = np.isin(membership.indices, layout.features)
    first_member = np.append(0, np.cumsum(is_member))[membership.indptr]
    sets = _Sets(first_member, layout.column_of[membership.indices[is_member]])
    dtype = np.result_type(X.dtype, donors.dtype, np.float32)
    walker = _walker(tree, layout, dtype)

    tile_rows = max(GROUP, TILE_CELLS // len(layout.features)) + 16  # columns share no cache sets
    for start in range(0, len(rows), tile_rows):
        span = slice(start, start + tile_rows)
        borrowed = _read(donors, picks[span], tree, layout, dtype)
        own_truth = Truth(*(array.take(rows[span], axis=0) for array in truth))
        tile = _tile(_read(X, rows[span], tree, layout, dtype), borrowed, own_truth)
        _add_increases(walker, tile, borrowed, sets, int(n_repeats), increases)
    return increases / n_repeats


def _read(X: Any, rows: np.ndarray, tree: Tree, layout: Layout, dtype: np.dtype) -> np.ndarray:
    if sparse.issparse(X):
        columns = X[rows][:, layout.features].astype(dtype).T.toarray(order="C")
    else:
        columns = np.empty((len(layout.features), len(rows)), dtype)
        copy_columns(X.take(rows, axis=0).astype(dtype, copy=False), layout.features, columns)
    for column, positions in enumerate(tree.category_orders().values()):
        columns[column] = in_tree_order(columns[column], positions)
    return columns


def _walker(tree: Tree, layout: Layout, dtype: np.dtype) -> _Walker:
    split_nodes = np.flatnonzero(tree.is_split)
    return _Walker(
        layout=layout,
        tree=space_for_tree(layout, dtype),
        split_nodes=split_nodes,
        split_columns=layout.column_of[tree.feature[split_nodes]],
        values=NodeValues.stored(tree),
        walks=space_for_walks(),
        tested=np.empty((2, GROUP + 1), np.int32),
        residual=np.zeros(tree.width),
    )


def _tile(X: np.ndarray, borrowed: np.ndarray, truth: Truth) -> _Tile:
    has_twin = np.isnan(X).any(axis=1) | np.isnan(borrowed).any(axis=1)
    return _Tile(
        X=X,
        cells=np.append(X, np.fmax(X, -np.inf) if has_twin.any() else X[:0]),
        offsets=column_offsets(has_twin, X.shape[1]),
        truth=truth,
        error=np.empty(X.shape[1]),
        first_test=np.full(X.shape, UNTESTED, np.int32),
    )


@kernel
def _add_increases(
    walker: _Walker,
    tile: _Tile,
    borrowed: np.ndarray,
    sets: _Sets,
    n_repeats: int,
    increases: np.ndarray,
) -> None:
    unpack(walker.layout.trees[0], walker.layout.column_of, tile.offsets, True, walker.tree)
    walks, n_rows = walker.walks, len(tile.error)
    for start in range(0, n_rows, GROUP):
        stop = min(start + GROUP, n_rows)
        _trace_paths(walker, tile, start, stop)
        for chosen in range(len(increases)):
            columns = sets.members[sets.first_member[chosen] : sets.first_member[chosen + 1]]
            n_tested = _list_tested(tile, start, stop, columns, walker.tested)
            for repeat in range(n_repeats):
                n, turn = 0, repeat % n_rows
                for place in range(n_tested):
                    row = walker.tested[0, place]
                    donor = row + turn - n_rows * (row + turn >= n_rows)
                    walks[ROWS, U(n)], walks[LINKS, U(n)] = row, walker.tested[1, place]
                    n += _copy_cells(borrowed, U(donor), columns, tile, U(row))
                descend(walker.tree, tile.cells, walks, n)
                increase = 0.0
                for place in range(n):
                    changed = U(walks[DONE_ROWS, place])
                    _copy_cells(tile.X, changed, columns, tile, changed)
                    leaf = np.int64(~walks[DONE_LINKS, place])
                    error = _squared_error(walker, leaf, tile.truth, changed)
                    increase += tile.truth.weight[changed] * (error - tile.error[changed])
                increases[chosen] += increase


@step
def _trace_paths(walker: _Walker, tile: _Tile, start: int, stop: int) -> None:
    walks = walker.walks
    for place in range(stop - start):
        walks[ROWS, place], walks[LINKS, place] = start + place, ROOT_LINK
    descend(walker.tree, tile.cells, walks, stop - start)
    for place in range(stop - start):
        row, node = U(walks[DONE_ROWS, place]), np.int64(~walks[DONE_LINKS, place])
        tile.error[row] = _squared_error(walker, node, tile.truth, row)
        while node > 0:
            split = (node - 1) >> 1
            tile.first_test[U(walker.split_columns[U(split)]), row] = ROOT_LINK + 2 * split
            node = walker.split_nodes[U(split)]


@step
def _list_tested(tile: _Tile, start: int, stop: int, columns: np.ndarray, out: np.ndarray) -> int:
    n = 0
    for row in range(U(start), U(stop)):
        link = np.int32(UNTESTED)
        for member in range(len(columns)):  # higher splits have lower links
            link = min(link, tile.first_test[U(columns[member]), row])
        out[0, U(n)], out[1, U(n)] = row, link
        n += link != UNTESTED
    return n


@step
def _copy_cells(
    source: np.ndarray, donor: Index, columns: np.ndarray, tile: _Tile, row: Index
) -> bool:
    """Says whether that changed the row."""
    differs = False
    for member in range(len(columns)):
        column = U(columns[member])
        x = source[column, donor]
        differs |= tile.cells[tile.offsets[column, 0] + row] != x
        tile.cells[tile.offsets[column, 1] + row] = sent_left(x)
        tile.cells[tile.offsets[column, 0] + row] = x
    return differs


@step
def _squared_error(walker: _Walker, leaf: Index, truth: Truth, row: Index) -> float:
    residual, error = walker.residual, 0.0
    if len(residual) == 1:  # the commonest case needs no loops
        return (
            walker.values.value[U(walker.values.first_entry[U(leaf)])] - truth.value[row, 0]
        ) ** 2
    add_value(walker.values, leaf, residual)
    subtract_truth(residual, truth, row)
    for column in range(len(residual)):
        error += residual[column] ** 2
        residual[column] = 0.0
    return error
