"""Walking a batch of many rows, for which it pays to prepare each tree in turn.

The batch is copied by column, and a few trees at a time are unpacked into scratch space. Every row
is then tested at each *busy* split, one that many rows reach, with vector instructions. Below
those, the rows step down together, a level at a time and without branches.
"""

import math
from typing import NamedTuple

import numpy as np

from daskforest.core.arrays.buffers import aligned_empty
from daskforest.core.arrays.moving import fetch, take
from daskforest.core.arrays.ordering import list_positive
from daskforest.core.arrays.vectors import vectorised_int32, where
from daskforest.core.jit import Index, kernel, step, subroutine
from daskforest.core.tree.batches import ROUND, Batch, as_batch, sent_left
from daskforest.core.tree.layout import Layout
from daskforest.core.tree.routing import category_position, goes_left
from daskforest.core.tree.simd import append, take_splits
from daskforest.core.tree.unpacking import (
    ROOT_LINK,
    Unpacked,
    collect,
    space_for_tree,
    split_at,
    tree_among,
    unpack,
)
from daskforest.core.tree.voting import drop_decided, is_time_to_count

U = np.uint64
GROUP = 512  # rows that step together
OUT_OF_BAG = 0.37  # about the share of rows that a mask picks
_SAMPLE = 256  # rows that show which splits are busy
_BUSY = 16  # of them, since a step costs as much as many tests of a split
_MOST_BUSY = 4096
# A tree of so many nodes pushes the cells out of cache, and with so many a column reads them all.
_LARGE_TREE, _NODES_A_COLUMN = 2**16, 256
_TILE_TREES, _SMALL_TREE = 10, 2**14  # trees of up to so many nodes go so many to a tile
_FEWEST_TILES = 5  # since votes are counted between them
# Of cells and sums: in a tile, in a batch that each tree or each tile reads, and for a large tree.
_TILE_BYTES, _BATCH_BYTES, _TILED_BATCH_BYTES, _BYTES_A_NODE = 2**18, 2**21, 2**23, 256
_GROUPS_A_SAMPLE = 32  # rows may be sorted, so the busy splits can change

# The lists in `walks`: rows on their way, and rows at their leaves.
ROWS, LINKS, DONE_ROWS, DONE_LINKS = range(4)
_CELLS, _LEFT, _RIGHT = range(4, 7)  # what a step has found


def space_for_walks() -> np.ndarray:
    return aligned_empty((7, GROUP + ROUND + 16), np.int32)


class _Wanted(NamedTuple):
    """The arguments of `walk_batch`."""

    mask: np.ndarray
    sums: np.ndarray
    leaves: np.ndarray
    n_votes: int


class _Tile(NamedTuple):
    """Trees that take turns on some rows, which then stay in cache from one to the next."""

    n_rows: int
    trees: Unpacked
    busy: np.ndarray  # for each tree
    n_busy: np.ndarray


def walk_batch(
    layout: Layout,
    X: np.ndarray,
    mask: np.ndarray,
    sums: np.ndarray,
    leaves: np.ndarray,
    n_votes: int = 0,
) -> None:
    """As `walk_rows`. With `n_votes`, rows drop out as `voting` decides them."""
    wanted, tile = _Wanted(mask, sums, leaves, n_votes), _choose_tile(layout, X, sums)
    _walk_trees(layout, as_batch(layout, X), wanted, tile, space_for_walks())


def best_batch_rows(
    layout: Layout, mean_nodes: float, n_columns: int, dtype: np.dtype, width: int
) -> int:
    """More rows share the cost of unpacking a tree, and fewer stay in faster caches."""
    row_bytes = _row_bytes(n_columns, dtype, width)
    for_nodes = int(mean_nodes * min(_BYTES_A_NODE / row_bytes, 1))
    n_bytes = _BATCH_BYTES if _trees_a_tile(layout) == 1 else _TILED_BATCH_BYTES
    return max(n_bytes // row_bytes, for_nodes, 2 * GROUP)


def _row_bytes(n_columns: int, dtype: np.dtype, width: int) -> int:
    """Of its cells and its sums."""
    return n_columns * dtype.itemsize + 8 * width


def _trees_a_tile(layout: Layout) -> int:
    """One if they are large, or if each fills the columns of ordered categories anew."""
    if layout.trees[0]["n_nodes"] > _SMALL_TREE or layout.orders.size:
        return 1
    return min(_TILE_TREES, math.ceil(len(layout.trees) / _FEWEST_TILES))


def _choose_tile(layout: Layout, X: np.ndarray, sums: np.ndarray) -> _Tile:
    row_bytes = _row_bytes(len(layout.features), X.dtype, sums.shape[1])
    n_rows = GROUP * max(_TILE_BYTES // (GROUP * row_bytes), 1)
    n_trees = _trees_a_tile(layout) if len(X) > 2 * n_rows else 1
    busy = np.empty((n_trees, 2 * _MOST_BUSY), np.int32)
    trees = space_for_tree(layout, X.dtype, n_trees, sums.shape)
    return _Tile(n_rows, trees, busy, np.empty(n_trees, np.int64))


@kernel
def _walk_trees(
    layout: Layout, batch: Batch, wanted: _Wanted, tile: _Tile, walks: np.ndarray
) -> None:
    n_rows, n_trees, n_together = len(batch.rows), len(layout.trees), len(tile.busy)
    last_count = n_trees // 2  # no winner is sure until over half have voted
    for first in range(0, n_trees, n_together):
        if wanted.n_votes and is_time_to_count(last_count, first, n_trees, wanted.sums.shape[1]):
            n_rows, last_count = drop_decided(batch, n_rows, wanted.sums, wanted.n_votes), first
        for place in range(min(n_together, n_trees - first)):
            tree, tile.n_busy[place] = tree_among(tile.trees, place, n_together), 0
            by_node = len(wanted.leaves) > 0
            unpack(layout.trees[first + place], layout.column_of, batch.offsets, by_node, tree)
            _place_categories(layout.orders[first + place], batch, n_rows)
        for top in range(0, n_rows, tile.n_rows):
            for place in range(min(n_together, n_trees - first)):
                for start in range(top, min(top + tile.n_rows, n_rows), GROUP):
                    n = min(n_rows - start, GROUP)
                    _walk_group(layout, first + place, batch, start, n, wanted, tile, walks)


@step
def _walk_group(
    layout: Layout,
    number: int,
    batch: Batch,
    start: int,
    n: int,
    wanted: _Wanted,
    tile: _Tile,
    walks: np.ndarray,
) -> None:
    """Take n rows of the batch down one of the tile's trees."""
    stored, place = layout.trees[number], number % len(tile.busy)
    tree, busy = tree_among(tile.trees, place, len(tile.busy)), tile.busy[place]
    cells, links = batch.cells[start:], walks[LINKS, : (n + ROUND - 1) & -ROUND]
    is_large = stored.n_nodes > max(_LARGE_TREE, _NODES_A_COLUMN * len(batch.offsets))
    if len(batch.rows) > GROUP and is_large:
        for column in range(len(batch.offsets)):
            fetch(cells, batch.offsets[column, 0], n)
    if start % (_GROUPS_A_SAMPLE * GROUP) == 0 and n >= 2 * _SAMPLE:
        least = int(_BUSY / OUT_OF_BAG) if len(wanted.mask) else _BUSY
        tile.n_busy[place] = _find_busy(tree.splits, cells, links[:_SAMPLE], least, busy)
    root = tree.splits[0].children[1]
    for row in range(len(links)):
        walks[ROWS, row], links[row] = row, root
    _pass_busy(tree.splits, cells, links, busy[: tile.n_busy[place]])
    if len(wanted.mask):
        n = _keep_picked(wanted.mask[number, start : start + n], walks)
    descend(tree, cells, walks, n)
    rows, ends = walks[DONE_ROWS, :n], walks[DONE_LINKS]
    if n and batch.rows[start + n - 1] >= start + n:  # some rows before have dropped out
        take(batch.rows[start:], rows, n, rows)
        start = 0
    collect(stored, tree, rows, ends, wanted.sums[start:], wanted.leaves[start:, number:])


@subroutine
def _place_categories(orders: np.ndarray, batch: Batch, n_rows: int) -> None:
    codes, positions = batch.codes, batch.codes.positions
    for column in range(len(orders)):
        listed, places, order = codes.listed[column], codes.places[column], orders[column]
        for place in range(U(codes.counts[column])):
            positions[place] = category_position(listed[place], order)
        cells = batch.cells[batch.offsets[column, 0] :]
        twin = batch.cells[batch.offsets[column, 1] :]
        for i in vectorised_int32(0, n_rows):
            cells[i] = found = positions[places[i]]
            twin[i] = sent_left(found)


@step
def _read_split(splits: np.ndarray, cells: np.ndarray, link: Index) -> tuple:
    split = split_at(splits, link)
    return link, cells[split.offset :], split.threshold, split.children[0], split.children[1]


@step
def _pass(split: tuple, rows: slice, links: np.ndarray) -> np.ndarray:
    """Each row's next link if it is at this split, and otherwise the one that it has."""
    own_link, x, threshold, left, right = split
    return where(links == own_link, where(goes_left(x[rows], threshold, False), left, right), links)


@subroutine
def _find_busy(
    splits: np.ndarray, cells: np.ndarray, links: np.ndarray, least: int, busy: np.ndarray
) -> int:
    """List the busy splits, parents first, by taking the first rows through them."""
    busy[0] = root = splits[0].children[1]
    for row in range(len(links)):
        links[row] = root
    n_busy = n_seen = 0
    while n_seen <= 2 * n_busy < len(busy) - 2:  # the list is also the queue of their children
        link, count = busy[U(n_seen)], np.int32(0)
        n_seen += 1
        for row in range(len(links)):
            count = np.int32(count + (links[row] == link))
        if link > 0 and count >= least:
            busy[U(n_busy)] = link
            _pass_busy(splits, cells, links, busy[n_busy : n_busy + 1])
            n_busy += 1
            children = split_at(splits, link).children
            busy[U(2 * n_busy - 1)], busy[U(2 * n_busy)] = children[0], children[1]
    return n_busy


@subroutine
def _pass_busy(splits: np.ndarray, cells: np.ndarray, links: np.ndarray, busy: np.ndarray) -> None:
    last = len(busy) - 1
    for i in range(0, len(busy), 4):  # four in one sweep; to pass a split twice does nothing
        a = _read_split(splits, cells, busy[U(i)])
        b = _read_split(splits, cells, busy[U(min(i + 1, last))])
        c = _read_split(splits, cells, busy[U(min(i + 2, last))])
        d = _read_split(splits, cells, busy[U(min(i + 3, last))])
        for run in vectorised_int32(0, len(links)):
            links[run] = _pass(d, run, _pass(c, run, _pass(b, run, _pass(a, run, links[run]))))


@step
def _keep_picked(picks: np.ndarray, walks: np.ndarray) -> int:
    n = list_positive(picks, walks[ROWS])
    take(walks[LINKS], walks[ROWS], n, walks[LINKS])  # in place, as the rows ascend
    return n


@subroutine
def descend(tree: Unpacked, cells: np.ndarray, walks: np.ndarray, n_walks: int) -> None:
    """Take the first walks to their leaves, and list them as done, in any order."""
    rows, links, cell = walks[ROWS], walks[LINKS], walks[_CELLS]
    left, right, threshold = walks[_LEFT], walks[_RIGHT], tree.thresholds
    n = n_walks
    while n:
        n = _set_aside_done(walks, n, n_walks - n)
        for i in vectorised_int32(n, n + 1):  # make up the last vector
            rows[i], links[i] = 0, ROOT_LINK
        # Two short loops overlap more cache misses than one that reads both splits and cells.
        for i in vectorised_int32(0, n):
            threshold[i], offset, left[i], right[i] = take_splits(tree.splits, links[i])
            cell[i] = rows[i] + offset
        for i in vectorised_int32(0, n):
            links[i] = where(goes_left(cells[cell[i]], threshold[i], False), left[i], right[i])


@step
def _set_aside_done(walks: np.ndarray, n: int, n_done: int) -> int:
    """Returns how many of the n are left."""
    for i in vectorised_int32(n, n + 1):  # make up the last vector with leaves, soon overwritten
        walks[LINKS][i] = -1
    n_left = 0
    for i in vectorised_int32(0, n):
        rows, links = walks[ROWS][i], walks[LINKS][i]
        is_done, goes_on = links < 0, links >= 0
        append(walks[DONE_ROWS], n_done, rows, is_done)
        n_done = append(walks[DONE_LINKS], n_done, links, is_done)
        append(walks[ROWS], n_left, rows, goes_on)
        n_left = append(walks[LINKS], n_left, links, goes_on)
    return n_left
