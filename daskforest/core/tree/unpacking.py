"""One tree at a time, copied into records that need no decoding, for a batch of rows.

A *link* leads to a node. It is the complement of a leaf's label, or twice the place of a split's
record: an address can scale an index by 8 bytes, and no more, without a further instruction.
"""

from typing import Any, NamedTuple

import numpy as np

from daskforest.core.arrays.buffers import PADDING, aligned_empty
from daskforest.core.arrays.vectors import LANES, total, vectorised, vectorised_int32, where
from daskforest.core.jit import Index, step, subroutine
from daskforest.core.tree.addresses import copy_integers, copy_reals
from daskforest.core.tree.layout import Layout
from daskforest.core.tree.simd import append, running_total
from daskforest.core.tree.structure import LEAF

U = np.uint64
ROOT_LINK = 2  # if the root is a split
_CHUNK = 1024  # nodes that are widened at a time
_COUNTING = np.arange(_CHUNK, dtype=np.int32)
# For dense values to pay: a leaf's entries, the columns for each of those, and the rows for a node.
_FEWEST_ENTRIES, _MOST_COLUMNS, _FEWEST_ROWS = 1.05, 8, 8


class Unpacked(NamedTuple):
    splits: np.ndarray  # after a first record, whose second child is the root
    entries: np.ndarray  # where each node's start, unless the tree is plain
    column: np.ndarray  # of each entry
    value: np.ndarray
    dense: np.ndarray  # nodes x columns: the same values with their zeros, or no rows
    integers: np.ndarray  # scratch
    reals: np.ndarray  # scratch
    thresholds: np.ndarray  # scratch, in the type of the cells: for a chunk, or a group of walks


def space_for_tree(
    layout: Layout, dtype: np.dtype, n_trees: int = 1, sums_shape: tuple[int, ...] = (0, 0)
) -> Unpacked:
    """For several trees, `tree_among` gives each its part. `sums_shape` is that of a batch's."""
    largest, (n_rows, width) = layout.trees[layout.trees["n_nodes"].argmax()], sums_shape
    padding = [("padding", "u4")] * (dtype == np.float64)  # so that thresholds are aligned
    fields = [("threshold", dtype), *padding, ("offset", "u4"), ("children", "i4", 2)]
    n_splits, n_entries = int(largest["n_nodes"]) // 2, layout.trees["n_entries"].max()
    n_dense = 2 * n_splits + 1 if _repays_zeros(largest, n_rows, width) else 0
    return Unpacked(
        splits=np.empty(n_trees * (1 + n_splits), np.dtype((np.record, fields))),
        entries=np.empty(n_trees * (2 * n_splits + 2 + PADDING), np.int32),
        column=np.empty(n_trees * n_entries, np.int32),
        value=np.empty(n_trees * n_entries),
        dense=aligned_empty((n_trees * n_dense, width), np.float64),
        integers=np.empty((3, _CHUNK + 16), np.int32),
        reals=np.empty(_CHUNK),
        thresholds=aligned_empty((_CHUNK,), dtype),
    )


def _repays_zeros(stored: Any, n_rows: int, width: int) -> bool:
    """Leaves that mix classes are added sooner as whole rows, if those are used often enough."""
    n_nodes = int(stored["n_nodes"])
    entries_a_leaf = int(stored["n_entries"]) / (n_nodes // 2 + 1)
    is_mixed = entries_a_leaf >= max(_FEWEST_ENTRIES, width / _MOST_COLUMNS)
    return is_mixed and n_rows >= _FEWEST_ROWS * n_nodes


@step
def tree_among(trees: Unpacked, place: int, n_trees: int) -> Unpacked:
    return Unpacked(
        trees.splits[len(trees.splits) // n_trees * place :],
        trees.entries[len(trees.entries) // n_trees * place :],
        trees.column[len(trees.column) // n_trees * place :],
        trees.value[len(trees.value) // n_trees * place :],
        trees.dense[len(trees.dense) // n_trees * place :],
        trees.integers,
        trees.reals,
        trees.thresholds,
    )


@step
def split_at(splits: np.ndarray, link: Index) -> Any:
    return splits[U(link >> 1)]


@step
def unpack(
    stored: Any, column_of: np.ndarray, offsets: np.ndarray, by_node: bool, tree: Unpacked
) -> None:
    """A leaf's label is its node if `by_node`. For values, a plain tree's leaves are numbered."""
    n_splits, is_numbered = 0, _is_plain(stored) and not by_node
    for start in range(-1, stored.n_nodes, _CHUNK):  # so that no chunk parts two children
        n = _unpack_links(stored, start, n_splits, is_numbered, tree)
        _unpack_tests(stored, n_splits, n, column_of, offsets, tree)
        n_splits += n
    if not by_node:
        _unpack_values(stored, tree)


@subroutine
def _unpack_links(stored: Any, start: int, n_splits: int, is_numbered: bool, tree: Unpacked) -> int:
    """Link a chunk of nodes to their parents. Lists its splits' features, and returns how many."""
    size = min(stored.n_nodes - start, _CHUNK)
    split_feature, feature, links = tree.integers[0], tree.integers[1], tree.integers[2]
    feature[0] = LEAF  # the root has no sibling
    copy_integers(stored.feature, max(start, 0), feature[int(start < 0) : size])
    for i in vectorised_int32(size, size + 1):  # make up the last vector
        feature[i] = LEAF
    n = 0
    for i in vectorised_int32(0, size):
        ours = feature[i]
        place = running_total((ours >> 31) + 1) + (n_splits + n)  # only LEAF is negative
        label = _COUNTING[i] + start - (place & -int(is_numbered))
        links[i] = where(ours < 0, -1 - label, 2 * place)
        n = append(split_feature, n, ours, ours >= 0)
    parents = tree.splits[(start + 1) // 2 :]
    for i in range(size // 2):
        children = parents[i].children
        children[0], children[1] = links[2 * i], links[2 * i + 1]
    return n


@subroutine
def _unpack_tests(
    stored: Any, first: int, n: int, column_of: np.ndarray, offsets: np.ndarray, tree: Unpacked
) -> None:
    feature, missing_left, threshold = tree.integers[0], tree.integers[1], tree.thresholds
    copy_integers(stored.missing_left, first, missing_left[:n])
    copy_reals(stored.threshold, first, tree.reals[:n])
    for i in range(n):
        threshold[i] = _round_down(tree.reals[i]) if threshold.itemsize == 4 else tree.reals[i]
    splits = tree.splits[1 + first :]
    for i in range(n):
        split, column = splits[i], np.uint32(column_of[np.uint32(feature[i])])
        split.threshold, split.offset = threshold[i], offsets[column, np.uint32(missing_left[i])]


@subroutine
def _unpack_values(stored: Any, tree: Unpacked) -> None:
    copy_integers(stored.value_column, 0, tree.column[: stored.n_entries])
    copy_reals(stored.value, 0, tree.value[: stored.n_entries])
    if _is_plain(stored):
        return
    n_entries = tree.entries[0] = 0
    ends = tree.entries[1 : 1 + stored.n_nodes]
    copy_integers(stored.value_count, 0, ends)
    for i in vectorised_int32(0, len(ends)):
        counts = ends[i]
        n_entries, ends[i] = n_entries + total(counts), running_total(counts) + n_entries
    if len(tree.dense):
        _spread_values(stored.n_nodes, tree)


@step
def _spread_values(n_nodes: int, tree: Unpacked) -> None:
    for node in range(U(n_nodes)):
        values = tree.dense[node]
        for column in range(U(len(values))):
            values[column] = 0.0
        for entry in range(U(tree.entries[node]), U(tree.entries[node + U(1)])):
            values[np.uint32(tree.column[entry])] = tree.value[entry]


@step
def _is_plain(stored: Any) -> bool:
    """Whether each leaf has one entry, and no split has any."""
    return stored.n_entries == stored.n_nodes // 2 + 1


@step
def _round_down(threshold: float) -> Any:
    """The highest float32 that is at most the threshold parts all float32 as the threshold does."""
    nearest = np.float32(threshold)
    bits = np.float32(nearest).view(np.int32)
    return np.int32(bits - (nearest > threshold) * (bits >> 31 | 1)).view(np.float32)


@subroutine
def collect(
    stored: Any,
    tree: Unpacked,
    rows: np.ndarray,
    links: np.ndarray,
    sums: np.ndarray,
    leaves: np.ndarray,
) -> None:
    """For rows and the links to their leaves: add the values to `sums`, or put the labels in the
    first column of any `leaves`."""
    if len(leaves):
        for i in range(U(len(rows))):
            leaves[np.uint32(rows[i]), 0] = ~links[i]
        return
    is_plain = _is_plain(stored)
    if is_plain and sums.shape[1] == 1:
        for i in range(U(len(rows))):
            sums[np.uint32(rows[i]), 0] += tree.value[np.uint32(~links[i])]
        return
    if len(tree.dense) and not is_plain:
        for i in range(U(len(rows))):
            _add_row(tree.dense[np.uint32(~links[i])], sums[np.uint32(rows[i])])
        return
    for i in range(U(len(rows))):
        row, leaf = np.uint32(rows[i]), np.uint32(~links[i])
        if is_plain:
            sums[row, np.uint32(tree.column[leaf])] += tree.value[leaf]
            continue
        entry = U(tree.entries[leaf])
        while True:  # most leaves have one entry, which a `for` loop is slow to find
            sums[row, np.uint32(tree.column[entry])] += tree.value[entry]
            entry += U(1)
            if entry == U(tree.entries[leaf + U(1)]):
                break


@step
def _add_row(values: np.ndarray, sums: np.ndarray) -> None:
    """No vector may pass the row's end, where another thread's rows may start."""
    n_whole = len(sums) & -LANES
    for i in vectorised(0, n_whole):
        sums[i] = sums[i] + values[i]
    for last in range(U(len(sums) & LANES - 1)):
        sums[U(n_whole) + last] += values[U(n_whole) + last]
