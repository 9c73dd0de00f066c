"""Walking a batch of many rows, for which it pays to prepare each tree in turn.

The batch is copied by column, and the tree's splits into records that need no decoding. Every row
is then tested at each *busy* split, one that many rows reach, with vector instructions. Below
those, the rows step down together, a level at a time and without branches.
"""

from typing import Any, NamedTuple

import numpy as np

from daskforest.core.jit import Index, kernel, step, subroutine
from daskforest.core.tree.addresses import copy_integers, copy_reals
from daskforest.core.tree.layout import Layout
from daskforest.core.tree.routing import category_position, goes_left
from daskforest.core.tree.simd import LANES, set_aside

U = np.uint64
GROUP = 2048  # rows that step together
ROUND = 64  # vector loops run on to a multiple of this many rows
_CHUNK = 1024  # nodes that are unpacked at a time
_SAMPLE = 256  # rows that show which splits are busy
_BUSY = 12  # of them. A step costs about as much as twenty tests with vector instructions.
_MOST_BUSY = 4096
_GROUPS_A_SAMPLE = 8  # rows may be sorted, so the busy splits can change

# The lines of `walks`: rows on their way, rows at their leaves, and the rows to be walked.
ROWS, LINKS, DONE_ROWS, DONE_LINKS, _PICKED = range(5)


class Batch(NamedTuple):
    """Rows by column. A column that may hold NaN has a twin with -inf, which goes left, instead."""

    cells: np.ndarray  # flat
    offsets: np.ndarray  # columns x 2: where a split reads it, without and with `missing_left`
    codes: np.ndarray  # ordered features x rows, from which each tree fills their columns


class Unpacked(NamedTuple):
    """One tree. A *link* is 1 + the number of a split, or the complement of a leaf's label."""

    splits: np.ndarray  # by link; the root is the second child of the first
    stop: np.ndarray  # for a leaf's first entry, the entry after its last
    column: np.ndarray  # of each entry
    value: np.ndarray
    integers: np.ndarray  # scratch
    reals: np.ndarray


def aligned_zeros(size: int, dtype: Any) -> np.ndarray:
    """An array that starts a cache line, so that no vector lies across two."""
    n_bytes = size * np.dtype(dtype).itemsize
    octets = np.zeros(n_bytes + 64, np.uint8)
    start = -octets.ctypes.data % 64
    return octets[start : start + n_bytes].view(dtype)


def space_for_tree(layout: Layout, dtype: np.dtype) -> Unpacked:
    fields = [("threshold", dtype), ("offset", "u4"), ("children", "i4", 2)]
    n_splits, n_entries = layout.trees["n_nodes"].max() // 2, layout.trees["n_entries"].max()
    return Unpacked(
        splits=np.empty(1 + n_splits, np.dtype((np.record, fields))),
        stop=np.empty(n_entries, np.uint32),
        column=np.empty(n_entries, np.int32),
        value=np.empty(n_entries),
        integers=np.empty((3, _CHUNK), np.int32),
        reals=np.empty(_CHUNK),
    )


def space_for_busy() -> np.ndarray:
    return np.empty(2 * _MOST_BUSY, np.int32)


def space_for_walks() -> np.ndarray:
    return aligned_zeros(5 * (GROUP + ROUND), np.int32).reshape(5, -1)


@kernel
def walk_batch(
    layout: Layout,
    batch: Batch,
    mask: np.ndarray,
    sums: np.ndarray,
    leaves: np.ndarray,
    tree: Unpacked,
    walks: np.ndarray,
    busy: np.ndarray,
) -> None:
    """Add to `sums` in tree order, or fill `leaves` if it has rows.

    `mask`, unless empty, picks the rows for each tree. The last three arguments are space.
    """
    n_rows, n_busy = batch.codes.shape[1], 0
    for number in range(len(layout.trees)):
        unpack(layout.trees[number], layout.column_of, batch.offsets, len(leaves) > 0, tree)
        _place_categories(layout.orders[number], batch)
        root = tree.splits[0].children[1]
        for start in range(0, n_rows, GROUP):
            n, cells = min(n_rows - start, GROUP), batch.cells[start:]
            links = walks[LINKS, : (n + ROUND - 1) & -ROUND]
            if start % (_GROUPS_A_SAMPLE * GROUP) == 0:
                n_busy = _find_busy(tree.splits, cells, links[:_SAMPLE], busy)
            for row in range(len(links)):
                walks[ROWS, row] = walks[_PICKED, row] = row
                links[row] = root
            _pass_busy(tree.splits, cells, links, busy[:n_busy])
            if len(mask):
                n = _keep_picked(mask[number, start : start + n], walks)
            descend(tree.splits, cells, walks, n)
            for i in range(n):  # back in the rows' order, in which memory is quickest
                links[np.uint32(walks[DONE_ROWS, i])] = ~walks[DONE_LINKS, i]
            if len(leaves):
                for row in walks[_PICKED, :n]:
                    leaves[U(start + row), number] = links[U(row)]
            else:
                _add_values(tree, walks[_PICKED, :n], links, sums[start:])


@subroutine
def unpack(
    stored: Any, column_of: np.ndarray, offsets: np.ndarray, by_node: bool, tree: Unpacked
) -> None:
    """A leaf's label is its node if `by_node`, and otherwise its first entry."""
    feature, count, missing_left = tree.integers[0], tree.integers[1], tree.integers[2]
    n_splits = n_entries = 0
    for start in range(0, stored.n_nodes, _CHUNK):
        size = min(stored.n_nodes - start, _CHUNK)
        copy_integers(stored.feature, start, feature[:size])
        copy_integers(stored.value_count, start, count[:size])
        n = 0  # splits in this chunk, whose features move to its front
        for i in range(size):  # leaves and splits alternate at random, so avoid branches
            feature[U(n)] = tested = feature[i]
            leaf_bits, node = np.int64(tested >> 31), start + i
            n += 1 + leaf_bits
            link = (n_splits + n) & ~leaf_bits | ~(node if by_node else n_entries) & leaf_bits
            tree.splits[U(node + 1 >> 1)].children[U(node + 1 & 1)] = link
            stop = n_entries + np.int64(count[i])
            tree.stop[U(n_entries)] = stop
            n_entries = stop
        copy_integers(stored.missing_left, n_splits, missing_left[:n])
        copy_reals(stored.threshold, n_splits, tree.reals[:n])
        if tree.splits.itemsize == 16:
            for i in range(n):
                tree.reals[i] = _round_down(tree.reals[i])
        for i in range(n):
            split = tree.splits[U(1 + n_splits + i)]
            split.threshold = tree.reals[i]
            split.offset = offsets[U(column_of[U(feature[i])]), U(missing_left[i])]
        n_splits += n
    if not by_node:
        copy_integers(stored.value_column, 0, tree.column[:n_entries])
        copy_reals(stored.value, 0, tree.value[:n_entries])


@step
def _round_down(threshold: float) -> Any:
    """The highest float32 that is at most the threshold parts all float32 as the threshold does."""
    nearest = np.float32(threshold)
    bits = np.float32(nearest).view(np.int32)
    return np.int32(bits - (nearest > threshold) * (bits >> 31 | 1)).view(np.float32)


@step
def _place_categories(orders: np.ndarray, batch: Batch) -> None:
    for column in range(len(orders)):
        codes, order = batch.codes[column], orders[column]
        cells, twin = (
            batch.cells[batch.offsets[column, 0] :],
            batch.cells[batch.offsets[column, 1] :],
        )
        for row in range(len(codes)):
            cells[row] = position = category_position(codes[row], order)
            twin[row] = sent_left(position)


@step
def sent_left(x: Any) -> Any:
    """A cell's value in the twin of its column."""
    return x if x == x else -np.inf


@step
def _read_split(splits: np.ndarray, cells: np.ndarray, link: Index) -> tuple:
    split = splits[U(link)]
    return link, cells[split.offset :], split.threshold, split.children[0], split.children[1]


@step
def _pass(split: tuple, row: Index, link: Index) -> Index:
    """The row's next link if it is at this split, and otherwise the one that it has."""
    own_link, x, threshold, left, right = split
    child = left if goes_left(x[row], threshold, False) else right
    return child if link == own_link else link


@subroutine
def _find_busy(splits: np.ndarray, cells: np.ndarray, links: np.ndarray, busy: np.ndarray) -> int:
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
        if link > 0 and count >= _BUSY:
            split = _read_split(splits, cells, link)
            for row in range(len(links)):
                links[row] = _pass(split, row, links[row])
            busy[U(n_busy)] = link
            n_busy += 1
            busy[U(2 * n_busy - 1)], busy[U(2 * n_busy)] = split[3], split[4]
    return n_busy


@subroutine
def _pass_busy(splits: np.ndarray, cells: np.ndarray, links: np.ndarray, busy: np.ndarray) -> None:
    last = len(busy) - 1
    for i in range(0, len(busy), 4):  # four in one sweep; to pass a split twice does nothing
        a = _read_split(splits, cells, busy[U(i)])
        b = _read_split(splits, cells, busy[U(min(i + 1, last))])
        c = _read_split(splits, cells, busy[U(min(i + 2, last))])
        d = _read_split(splits, cells, busy[U(min(i + 3, last))])
        for row in range(len(links)):
            links[row] = _pass(d, row, _pass(c, row, _pass(b, row, _pass(a, row, links[row]))))


@step
def _keep_picked(picks: np.ndarray, walks: np.ndarray) -> int:
    n = 0
    for row in range(len(picks)):
        walks[ROWS, U(n)] = walks[_PICKED, U(n)] = row
        walks[LINKS, U(n)] = walks[LINKS, row]
        n += picks[row]
    return n


@subroutine
def descend(splits: np.ndarray, cells: np.ndarray, walks: np.ndarray, n_walks: int) -> None:
    """Take the first walks to their leaves, and list them as done, in any order."""
    rows, links = walks[ROWS], walks[LINKS]
    n = n_walks
    while n:
        n = _set_aside_done(walks, n, n_walks - n)
        for i in range(n):
            split = splits[np.uint32(links[i])]
            x = cells[np.uint32(rows[i] + split.offset)]
            links[i] = split.children[U(not goes_left(x, split.threshold, False))]


@step
def _set_aside_done(walks: np.ndarray, n: int, n_done: int) -> int:
    """Returns how many of the n are left."""
    for i in range(LANES):  # the last vector is made up with leaves, which later ones overwrite
        walks[LINKS, U(n + i)] = -1
    n_left = 0
    for start in range(0, n, LANES):
        count = set_aside(walks, start, n_left, n_done)
        n_done += count
        n_left += LANES - count
    return n_left


@subroutine
def _add_values(tree: Unpacked, rows: np.ndarray, first: np.ndarray, sums: np.ndarray) -> None:
    """`first` is the first entry of each row's leaf."""
    if sums.shape[1] == 1:
        for i in range(len(rows)):
            row = np.uint32(rows[i])
            sums[row, 0] += tree.value[np.uint32(first[row])]
        return
    for i in range(len(rows)):
        row = np.uint32(rows[i])
        entry = U(np.uint32(first[row]))
        stop = tree.stop[entry]
        while True:
            sums[row, np.uint32(tree.column[entry])] += tree.value[entry]
            entry += U(1)
            if entry == stop:
                break
