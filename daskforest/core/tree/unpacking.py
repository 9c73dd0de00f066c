"""One tree at a time, copied into records that need no decoding, for a batch of rows.

A *link* leads to a node. It is 1 + the number of a split, or the complement of a leaf's label.
"""

from typing import Any, NamedTuple

import numpy as np

from daskforest.core.jit import step, subroutine
from daskforest.core.tree.addresses import copy_integers, copy_reals
from daskforest.core.tree.layout import Layout
from daskforest.core.tree.structure import LEAF

U = np.uint64
_CHUNK = 1024  # nodes that are widened at a time


class Unpacked(NamedTuple):
    splits: np.ndarray  # by link; the root is the second child of the first
    entries: np.ndarray  # leaves x 2: where each one's entries start and stop
    column: np.ndarray  # of each entry
    value: np.ndarray
    integers: np.ndarray  # scratch
    reals: np.ndarray  # scratch


def space_for_tree(layout: Layout, dtype: np.dtype) -> Unpacked:
    padding = [("padding", "u4")] * (dtype == np.float64)  # so that thresholds are aligned
    fields = [("threshold", dtype), *padding, ("offset", "u4"), ("children", "i4", 2)]
    n_splits, n_entries = layout.trees["n_nodes"].max() // 2, layout.trees["n_entries"].max()
    return Unpacked(
        splits=np.empty(1 + n_splits, np.dtype((np.record, fields))),
        entries=np.empty((1 + n_splits, 2), np.uint32),
        column=np.empty(n_entries, np.int32),
        value=np.empty(n_entries),
        integers=np.empty((3, _CHUNK + 16), np.int32),
        reals=np.empty(_CHUNK),
    )


@step
def unpack(
    stored: Any, column_of: np.ndarray, offsets: np.ndarray, by_node: bool, tree: Unpacked
) -> None:
    """A leaf's label is its node if `by_node`, and otherwise its number among the leaves."""
    n_splits = 0
    for start in range(-1, stored.n_nodes, _CHUNK):  # so that no chunk parts two children
        n = _unpack_links(stored, start, n_splits, by_node, tree)
        _unpack_tests(stored, n_splits, n, column_of, offsets, tree)
        n_splits += n
    if not by_node:
        _unpack_values(stored, tree)


@subroutine
def _unpack_links(stored: Any, start: int, n_splits: int, by_node: bool, tree: Unpacked) -> int:
    """Link a chunk of nodes to their parents. Lists its splits' features, and returns how many."""
    size = min(stored.n_nodes - start, _CHUNK)
    split_feature, feature, links = tree.integers[0], tree.integers[1], tree.integers[2]
    feature[0] = LEAF  # the root has no sibling
    copy_integers(stored.feature, max(start, 0), feature[int(start < 0) : size])
    n = 0
    for i in range(size):  # leaves and splits alternate at random, so avoid branches
        split_feature[U(n)] = tested = feature[i]
        n += 1 + (tested >> 31)
        links[i] = n
    for i in range(size):
        link = n_splits + links[i]
        links[i] = link if feature[i] != LEAF else ~(start + i - (0 if by_node else link))
    parents = tree.splits[(start + 1) // 2 :]
    for i in range(size // 2):
        children = parents[i].children
        children[0], children[1] = links[2 * i], links[2 * i + 1]
    return n


@subroutine
def _unpack_tests(
    stored: Any, first: int, n: int, column_of: np.ndarray, offsets: np.ndarray, tree: Unpacked
) -> None:
    feature, missing_left, threshold = tree.integers[0], tree.integers[1], tree.reals
    copy_integers(stored.missing_left, first, missing_left[:n])
    copy_reals(stored.threshold, first, threshold[:n])
    if tree.splits.itemsize == 16:  # they hold float32
        for i in range(n):
            threshold[i] = _round_down(threshold[i])
    splits = tree.splits[1 + first :]
    for i in range(n):
        split = splits[i]
        split.threshold = threshold[i]
        split.offset = offsets[
            np.uint32(column_of[np.uint32(feature[i])]), np.uint32(missing_left[i])
        ]


@subroutine
def _unpack_values(stored: Any, tree: Unpacked) -> None:
    copy_integers(stored.value_column, 0, tree.column[: stored.n_entries])
    copy_reals(stored.value, 0, tree.value[: stored.n_entries])
    if _is_plain(stored):
        return
    n_leaves = n_entries = 0
    for start in range(0, stored.n_nodes, _CHUNK):
        size = min(stored.n_nodes - start, _CHUNK)
        feature, count = tree.integers[0, :size], tree.integers[1, :size]
        copy_integers(stored.feature, start, feature)
        copy_integers(stored.value_count, start, count)
        for i in range(size):  # a split's are overwritten by the next node's
            tree.entries[U(n_leaves), 0] = n_entries
            n_entries += count[i]
            tree.entries[U(n_leaves), 1] = n_entries
            n_leaves -= feature[i] >> 31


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
    labels: np.ndarray,
    sums: np.ndarray,
    leaves: np.ndarray,
) -> None:
    """Add these rows' values to `sums`, or put their labels in the first column of any `leaves`."""
    if len(leaves):
        for row in rows:
            leaves[U(row), 0] = labels[U(row)]
        return
    is_plain = _is_plain(stored)
    if is_plain and sums.shape[1] == 1:
        for row in rows:
            sums[np.uint32(row), 0] += tree.value[np.uint32(labels[U(row)])]
        return
    for i in range(len(rows)):
        row = np.uint32(rows[i])
        leaf = np.uint32(labels[row])
        if is_plain:
            sums[row, np.uint32(tree.column[leaf])] += tree.value[leaf]
            continue
        entry = U(tree.entries[leaf, 0])
        while True:  # most leaves have one entry, which a `for` loop is slow to find
            sums[row, np.uint32(tree.column[entry])] += tree.value[entry]
            entry += U(1)
            if entry == tree.entries[leaf, 1]:
                break
