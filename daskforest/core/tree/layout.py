"""The compact form in which trees are walked, derived from the stored ones.

A node is two words. The first is its threshold. The second, its link, holds its left child above
one bit that sends missing values left, above its column. A leaf's threshold is NaN, which sends
every row right, and its right child is itself; the NaN's spare bits say where its value is.
Words have 32 bits if the input is float32 and the trees are small enough, and 64 otherwise.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from daskforest.core.jit import kernel
from daskforest.core.tree.structure import Tree

U = np.uint64
_SPARE_BITS = 22  # in a float32 NaN
ROOT = 1  # so that the node before every leaf exists
FIRST_NODE, FIRST_ENTRY, FIRST_ORDER = range(3)


class Layout(NamedTuple):
    words: np.ndarray  # two a node
    floats: np.ndarray  # the same memory
    column_bits: int
    width: int
    entry_mask: np.uint64
    starts: np.ndarray  # for each tree, and one past the last
    # Leaves' values. A tree's first entries are the pure classes, which its leaves share.
    entry_value: np.ndarray
    entry_column: np.ndarray  # twice the column, plus 1 if the leaf has a further entry
    # A tree reads each of its ordered features from a spare column, after the first `n_used`.
    n_used: int
    n_spare: int
    orders: np.ndarray  # feature, and where its levels' positions start and stop
    positions: np.ndarray


class Extent(NamedTuple):
    """What decides the word size."""

    n_used: int
    n_spare: int
    fits_32_bits: bool


def measure_trees(trees: Sequence[Tree]) -> Extent:
    n_used = 1 + max(
        max(int(tree.feature.max()), int(tree.ordered_features.max(initial=0))) for tree in trees
    )
    n_spare = max(len(tree.ordered_features) for tree in trees)
    link_bits = max(tree.n_nodes for tree in trees).bit_length() + 1 + _bits(n_used + n_spare)
    n_entries = max(len(tree.value) + tree.width for tree in trees)
    return Extent(n_used, n_spare, link_bits <= 32 and n_entries < 2**_SPARE_BITS)


def _bits(n_columns: int) -> int:
    return (n_columns - 1).bit_length()


def lay_out(trees: Sequence[Tree], extent: Extent, dtype: np.dtype) -> Layout:
    starts = np.zeros((len(trees) + 1, 3), np.int64)
    words = np.empty(2 * (ROOT + sum(tree.n_nodes for tree in trees)), f"u{dtype.itemsize}")
    room = sum(len(tree.value) + tree.width for tree in trees)
    entry_value, entry_column = np.empty(room + 1), np.empty(room + 1, np.uint32)
    column_bits, nan = (
        _bits(extent.n_used + extent.n_spare),
        np.array(np.nan, dtype).view(words.dtype),
    )
    for tree, (first_node, first_entry, _), after in zip(trees, starts, starts[1:], strict=False):
        columns = np.arange(-1, extent.n_used, dtype=np.int32)
        columns[tree.ordered_features.astype(np.intp) + 1] = extent.n_used + np.arange(
            len(tree.ordered_features)
        )
        thresholds = np.append(_round_down(tree.threshold, dtype), dtype.type(0)).view(words.dtype)
        n_entries = _write_tree(
            (tree.feature.astype(np.int32), thresholds, np.append(tree.missing_left, False)),
            (tree.value_count.astype(np.uint32), tree.value_column.astype(np.uint32)),
            tree.value.astype(np.float64),
            (columns, column_bits, int(nan), int(tree.width)),
            (words[2 * first_node :], entry_column[first_entry:], entry_value[first_entry:]),
        )
        after[:2] = first_node + tree.n_nodes, first_entry + n_entries
    starts[1:, FIRST_ORDER] = np.cumsum([len(tree.ordered_features) for tree in trees])
    counts = np.concatenate([tree.category_count for tree in trees]).astype(np.int64)
    features = np.concatenate([tree.ordered_features for tree in trees]).astype(np.int64)
    positions = np.concatenate([tree.category_position for tree in trees])
    return Layout(
        words,
        words.view(dtype),
        column_bits,
        int(trees[0].width),
        ~U(nan) & U(2**63 - 1),
        starts,
        entry_value[: starts[-1, FIRST_ENTRY]].copy(),
        entry_column[: starts[-1, FIRST_ENTRY] * (trees[0].width > 1)].copy(),
        extent.n_used,
        extent.n_spare,
        np.ascontiguousarray(np.c_[features, counts.cumsum() - counts, counts.cumsum()]),
        np.where(positions < 0, np.nan, positions).astype(dtype),
    )


def _round_down(thresholds: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """The highest number of `dtype` that is at most each threshold parts its numbers alike."""
    with np.errstate(over="ignore"):
        rounded = thresholds.astype(dtype)
    if not np.can_cast(thresholds.dtype, dtype):
        bits = rounded.view(np.int32)  # one step towards -inf, far quicker than nextafter
        bits -= (rounded > thresholds) * (bits >> 31 | 1)
    return rounded


@kernel
def _write_tree(splits: tuple, entries: tuple, values: np.ndarray, shape: tuple, out: tuple) -> int:
    (feature, thresholds, missing_left), (value_count, value_column) = splits, entries
    (columns, column_bits, nan, width), (words, entry_column, entry_value) = shape, out
    for column in range(width):
        entry_column[column], entry_value[column] = 2 * column, 1.0
    split, source, n_entries = U(0), U(0), width
    for node in range(len(feature)):  # leaves and splits alternate at random: avoid branches
        is_split, count = feature[U(node)] >= 0, value_count[U(node)]
        last = min(source, U(len(values) - 1))
        shared = (count == 1) & (values[last] == 1.0)
        entry = np.int64(value_column[last]) if shared else n_entries
        entry_column[U(n_entries)], entry_value[U(n_entries)] = 2 * value_column[last], values[last]
        if count > 1 and not is_split:
            for i in range(U(count)):
                entry_column[U(n_entries) + i] = U(2) * value_column[source + i] + U(i + 1 < count)
                entry_value[U(n_entries) + i] = values[source + i]
        route = (2 * np.int64(split) + 1 + ROOT) * 2 + missing_left[split]
        link = route << column_bits | columns[U(feature[U(node)] + 1)]
        words[U(2 * (node + ROOT))] = thresholds[split] if is_split else U(nan | entry)
        words[U(2 * (node + ROOT) + 1)] = link if is_split else 2 * (node + ROOT - 1) << column_bits
        n_entries += np.int64(count) * (not (is_split | shared))
        split, source = split + U(is_split), source + count
    return n_entries
