"""How much one tree's error grows when some of its rows' features come from other rows.

A row can change leaf only if its path tests a replaced feature and the new value differs. Only
those rows are walked again, and only from the first node that makes such a test.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from daskforest.core.jit import kernel, step
from daskforest.core.layout import lay_out, measure_trees
from daskforest.core.level_orders import in_tree_order
from daskforest.core.node_values import NodeValues, add_value
from daskforest.core.residuals import Truth, subtract_truth
from daskforest.core.traversal import GROUP, U, _descend, walking_space
from daskforest.core.tree import LEAF, Tree

TILE_CELLS = 1 << 20
UNTESTED = -1


class _Walker(NamedTuple):
    nodes: tuple  # as the walk reads them
    values: NodeValues
    space: np.ndarray
    residual: np.ndarray


class _Tile(NamedTuple):
    """Some rows, and what happens to them before any is changed."""

    X: np.ndarray
    cells: np.ndarray  # the same memory
    truth: Truth
    error: np.ndarray
    first_test: np.ndarray  # sets x rows: the highest node on the row's path that tests the set


def error_increases(
    tree: Tree,
    X: Any,
    truth: Truth,
    rows: np.ndarray,
    donors: Any,
    picks: Sequence[np.ndarray],
    membership: sparse.csr_array,
) -> np.ndarray:
    """For each set of features, the weighted sum over `rows` of the rise in squared error.

    `membership` is features x sets. In repeat r, row `rows[i]` borrows from `donors[picks[r][i]]`;
    the result is the mean over repeats. X and `donors` are CSR or row-major.
    """
    increases = np.zeros(membership.shape[1])
    if tree.n_nodes == 1:
        return increases
    plain, columns = _on_own_columns(tree)
    extent = measure_trees([plain])
    dtype = np.result_type(X.dtype, donors.dtype, "f4" if extent.fits_32_bits else "f8")
    layout = lay_out([plain], extent, dtype)
    nodes = layout.words, layout.floats, U(layout.column_bits)
    walker = _Walker(nodes, NodeValues.stored(tree), walking_space(), np.zeros(tree.width))

    splits = np.flatnonzero(tree.is_split)
    split_feature = plain.feature[splits].astype(np.intp)
    by_feature = membership if len(columns) == X.shape[1] else membership[columns]
    by_set, orders = by_feature.tocsc(), tree.level_orders()

    def read(table: Any, which: np.ndarray) -> np.ndarray:
        part = _take(table, which, columns).astype(dtype, "C", copy=False)
        for place in np.flatnonzero(np.isin(columns, list(orders))) if orders else ():
            part[:, place] = in_tree_order(part[:, place], orders[columns[place]])
        return part

    tile_rows = max(GROUP, TILE_CELLS // max(len(columns), len(increases)))
    for start in range(0, len(rows), tile_rows):
        span = slice(start, start + tile_rows)
        own, own_truth = read(X, rows[span]), Truth(*(a.take(rows[span], 0) for a in truth))
        first_test = np.full((len(increases), len(own)), UNTESTED, np.int32)
        tile = _Tile(own, own.ravel(), own_truth, np.empty(len(own)), first_test)
        _trace_paths(walker, tile, splits, split_feature, by_feature.indptr, by_feature.indices)
        own_gaps = np.isnan(own).any()
        for pick in picks:
            borrowed = read(donors, pick[span])
            gaps = bool(own_gaps or np.isnan(borrowed).any())
            _add_increases(walker, tile, borrowed, gaps, by_set.indptr, by_set.indices, increases)
    return increases / len(picks)


def _on_own_columns(tree: Tree) -> tuple[Tree, np.ndarray]:
    """The tree as it would be on a table of only the columns it tests, with levels put in order."""
    is_used = np.bincount(tree.feature[tree.is_split]) > 0
    feature = np.where(tree.is_split, (np.cumsum(is_used) - 1)[tree.feature], LEAF)
    none = np.empty(0, np.int32)
    plain = replace(
        tree, feature=feature, ordered_features=none, level_count=none, level_position=none
    )
    return plain, np.flatnonzero(is_used)


def _take(X: Any, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    if sparse.issparse(X):
        return X[rows][:, columns].toarray()
    return X.take(rows, axis=0) if len(columns) == X.shape[1] else X[np.ix_(rows, columns)]


@kernel
def _trace_paths(
    walker: _Walker,
    tile: _Tile,
    splits: np.ndarray,
    split_feature: np.ndarray,
    first_set: np.ndarray,
    sets: np.ndarray,
) -> None:
    n_rows, space = len(tile.X), walker.space
    for start in range(0, n_rows, GROUP):
        n = min(GROUP, n_rows - start)
        for place in range(n):
            _enter(space, place, tile, start + place, 0)
        _descend(walker.nodes, tile.cells, n, space, True)
        for place in range(n):
            row, node = start + place, np.int64(space[3, place])
            tile.error[row] = _squared_error(walker, node, tile.truth, row)
            while node > 0:
                split = U((node - 1) >> 1)
                feature, node = U(split_feature[split]), splits[split]
                for entry in range(U(first_set[feature]), U(first_set[feature + U(1)])):
                    tile.first_test[U(sets[entry]), U(row)] = node


@kernel
def _add_increases(
    walker: _Walker,
    tile: _Tile,
    borrowed: np.ndarray,
    gaps: bool,
    first_member: np.ndarray,
    members: np.ndarray,
    increases: np.ndarray,
) -> None:
    """A set's values are swapped in, the rows walked, and the values swapped out again."""
    n_rows, space = len(tile.X), walker.space
    leaves, picked = space[3], space[4]
    for start in range(0, n_rows, GROUP):  # these rows stay in cache for all the sets
        for chosen in range(len(increases)):
            columns = members[first_member[chosen] : first_member[chosen + 1]]
            first_test, n_tested, n = tile.first_test[chosen], U(0), U(0)
            for row in range(U(start), U(min(start + GROUP, n_rows))):
                picked[n_tested] = row
                n_tested += U(first_test[row] != UNTESTED)
            for row in picked[:n_tested]:
                picked[n] = row
                _enter(space, n, tile, row, first_test[row])
                n += U(_swap(tile.X, borrowed, row, columns))
            if gaps:  # constant arguments, so that each call is compiled for its case
                _descend(walker.nodes, tile.cells, np.int64(n), space, True)
            else:
                _descend(walker.nodes, tile.cells, np.int64(n), space, False)
            increase = 0.0
            for place, row in enumerate(picked[:n]):
                _swap(tile.X, borrowed, row, columns)
                error = _squared_error(walker, leaves[place], tile.truth, row)
                increase += tile.truth.weight[row] * (error - tile.error[row])
            increases[chosen] += increase


@step
def _enter(space: np.ndarray, place: Any, tile: _Tile, row: int, node: int) -> None:
    space[0, place], space[1, place], space[2, place] = place, row * tile.X.shape[1], node


@step
def _swap(own: np.ndarray, borrowed: np.ndarray, row: int, columns: np.ndarray) -> bool:
    """Says whether that changed the row."""
    differs = False
    for member in range(len(columns)):
        column = U(columns[member])
        own[row, column], borrowed[row, column] = borrowed[row, column], own[row, column]
        differs |= own[row, column] != borrowed[row, column]
    return differs


@step
def _squared_error(walker: _Walker, leaf: Any, truth: Truth, row: int) -> float:
    residual, error = walker.residual, 0.0
    if len(residual) == 1:  # the commonest case, at a third of the cost
        return (walker.values.value[U(walker.values.first_entry[leaf])] - truth.value[row, 0]) ** 2
    add_value(walker.values, leaf, residual)
    subtract_truth(residual, truth, row)
    for column in range(len(residual)):
        error += residual[column] ** 2
        residual[column] = 0.0
    return error
