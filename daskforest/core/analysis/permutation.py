"""How much a tree's error grows when some of its rows' features come from other rows.

A row can change leaf only if its path tests a replaced feature and the new value differs. Only
those rows are walked again, and only from the first node that makes such a test.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from daskforest.core.analysis.category_orders import place_categories
from daskforest.core.analysis.node_values import NodeValues
from daskforest.core.analysis.residuals import Truth, squared_error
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
from daskforest.core.tree.structure import LEAF, Tree
from daskforest.core.tree.unpacking import ROOT_LINK, Unpacked, space_for_tree, unpack

U = np.uint64
TILE_CELLS = 1 << 20
UNTESTED = np.iinfo(np.int32).max


class Shuffle(NamedTuple):
    """Row `rows[i]` borrows from donor `picks[i]`, and in each further repeat from the next."""

    tree: Tree
    rows: np.ndarray
    picks: np.ndarray


class _Walker(NamedTuple):
    """For some trees, whose nodes and splits are numbered on from one to the next."""

    layout: Layout
    tree: Unpacked  # the one in hand
    roots: np.ndarray
    split_nodes: np.ndarray  # each in its own tree's numbers
    split_columns: np.ndarray
    values: NodeValues
    walks: np.ndarray
    tested: np.ndarray  # the rows of a group that test a set, and the links where they first do
    residual: np.ndarray


class _Tile(NamedTuple):
    """Some rows by column, and what happens to them before any is changed."""

    bounds: np.ndarray  # of each tree's rows
    X: np.ndarray
    cells: np.ndarray  # a flat copy and its twin, into which borrowed values are written
    offsets: np.ndarray  # as in a `Batch`
    truth: Truth
    error: np.ndarray
    first_test: np.ndarray  # like X: the link of the row's highest split on the column


class _Sets(NamedTuple):
    first_member: np.ndarray
    members: np.ndarray  # columns


def trees_at_once(X: Any) -> int:
    """As many as surely fit one tile, so that a tree's result does not depend on the others."""
    return max(TILE_CELLS // 2 // (X.shape[0] * X.shape[1]), 1)


def error_increases(
    shuffles: Sequence[Shuffle],
    X: Any,
    truth: Truth,
    donors: Any,
    membership: sparse.csc_array,
    n_repeats: int,
) -> np.ndarray:
    """Trees x sets of features: the weighted sum over the tree's rows of the rise in squared error.

    `membership` is features x sets. X and `donors` are CSR or row-major.
    """
    trees, rows_by_tree, picks_by_tree = zip(*shuffles, strict=True)
    rows, picks = np.concatenate(rows_by_tree), np.concatenate(picks_by_tree)
    bounds = np.cumsum([0, *map(len, rows_by_tree)])
    # From here on, the table is only the columns that these trees use.
    copies: list[np.ndarray] = []
    layout = lay_out(trees, copies)
    is_member = np.isin(membership.indices, layout.features)
    first_member = np.append(0, np.cumsum(is_member))[membership.indptr]
    sets = _Sets(first_member, layout.column_of[membership.indices[is_member]])
    dtype = np.result_type(X.dtype, donors.dtype, np.float32)
    walker, increases = _walker(trees, layout, dtype), np.zeros((len(trees), membership.shape[1]))

    tile_rows = max(GROUP, TILE_CELLS // len(layout.features)) + 16  # columns share no cache sets
    for start in range(0, len(rows), tile_rows):
        span, within = slice(start, start + tile_rows), (bounds - start).clip(0, tile_rows)
        own = _read(X, rows[span], within, layout, dtype)
        borrowed = _read(donors, picks[span], within, layout, dtype)
        own_truth = Truth(*(array.take(rows[span], axis=0) for array in truth))
        tile = _tile(within, own, borrowed, own_truth)
        _add_increases(walker, tile, borrowed, sets, int(n_repeats), increases)
    return increases / n_repeats


def _read(
    X: Any, rows: np.ndarray, bounds: np.ndarray, layout: Layout, dtype: np.dtype
) -> np.ndarray:
    """By column, and with each tree's categories in its own order."""
    if sparse.issparse(X):
        columns = X[rows][:, layout.features].astype(dtype).T.toarray(order="C")
    else:
        columns = np.empty((len(layout.features), len(rows)), dtype)
        copy_columns(X.take(rows, axis=0).astype(dtype, copy=False), layout.features, columns)
    if layout.orders.size:
        place_categories(layout.orders, bounds, columns)
    return columns


def _walker(trees: Sequence[Tree], layout: Layout, dtype: np.dtype) -> _Walker:
    feature = np.concatenate([tree.feature for tree in trees], dtype=np.int64)
    return _Walker(
        layout=layout,
        tree=space_for_tree(layout, dtype),
        roots=np.cumsum([0, *(tree.n_nodes for tree in trees)]),
        split_nodes=np.concatenate([np.flatnonzero(tree.is_split) for tree in trees]),
        split_columns=layout.column_of[feature.compress(feature != LEAF)],
        values=NodeValues.stored(*trees),
        walks=space_for_walks(),
        tested=np.empty((2, GROUP + 1), np.int32),
        residual=np.zeros(trees[0].width),
    )


def _tile(bounds: np.ndarray, X: np.ndarray, borrowed: np.ndarray, truth: Truth) -> _Tile:
    has_twin = np.isnan(X).any(axis=1) | np.isnan(borrowed).any(axis=1)
    return _Tile(
        bounds=bounds,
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
    layout, walks = walker.layout, walker.walks
    for tree in range(len(increases)):
        unpack(layout.trees[tree], layout.column_of, tile.offsets, True, walker.tree)
        first, end = tile.bounds[tree], tile.bounds[tree + 1]
        for start in range(first, end, GROUP):
            stop = min(start + GROUP, end)
            _trace_paths(walker, tree, tile, start, stop)
            for chosen in range(increases.shape[1]):
                columns = sets.members[sets.first_member[chosen] : sets.first_member[chosen + 1]]
                n_tested = _list_tested(tile, start, stop, columns, walker.tested)
                for repeat in range(n_repeats):
                    n, turn = 0, repeat % (end - first)
                    for place in range(n_tested):
                        row = walker.tested[0, place]
                        donor = row + turn - (end - first) * (row + turn >= end)
                        walks[ROWS, U(n)], walks[LINKS, U(n)] = row, walker.tested[1, place]
                        n += _copy_cells(borrowed, U(donor), columns, tile, U(row))
                    increases[tree, chosen] += _walk_changed(walker, tree, tile, columns, n)


@step
def _walk_changed(walker: _Walker, tree: int, tile: _Tile, columns: np.ndarray, n: int) -> float:
    """Finish the first n walks, and give their rows back their own cells. Returns the rise."""
    descend(walker.tree, tile.cells, walker.walks, n)
    increase = 0.0
    for place in range(n):
        row = U(walker.walks[DONE_ROWS, place])
        _copy_cells(tile.X, row, columns, tile, row)
        leaf = walker.roots[tree] + ~walker.walks[DONE_LINKS, place]
        error = squared_error(walker.values, leaf, tile.truth, row, walker.residual)
        increase += tile.truth.weight[row] * (error - tile.error[row])
    return increase


@step
def _trace_paths(walker: _Walker, tree: int, tile: _Tile, start: int, stop: int) -> None:
    walks, root, root_link = walker.walks, walker.roots[tree], walker.tree.splits[0].children[1]
    first_split = (root - tree) // 2  # a tree has two nodes for each split, and one more
    for place in range(stop - start):
        walks[ROWS, place], walks[LINKS, place] = start + place, root_link
    descend(walker.tree, tile.cells, walks, stop - start)
    for place in range(stop - start):
        row, node = U(walks[DONE_ROWS, place]), np.int64(~walks[DONE_LINKS, place])
        tile.error[row] = squared_error(
            walker.values, root + node, tile.truth, row, walker.residual
        )
        while node > 0:
            split = (node - 1) >> 1
            column = walker.split_columns[U(first_split + split)]
            tile.first_test[U(column), row] = ROOT_LINK + 2 * split
            node = walker.split_nodes[U(first_split + split)]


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
