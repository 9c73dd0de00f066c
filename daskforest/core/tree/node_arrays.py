"""Grown nodes as the arrays of a stored tree: written by kernels, joined, and made into trees."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from daskforest.core.arrays.buffers import buffer, uncleared
from daskforest.core.arrays.vectors import window
from daskforest.core.jit import step
from daskforest.core.tree.leaves import Entries
from daskforest.core.tree.structure import LEAF, LEAVES, NODES, SPLITS, VALUES, narrowed

U = np.uint64
_TILE = 128  # nodes that stay in the fastest cache


class NodeArrays(NamedTuple):
    """Nodes in breadth-first order. Most fields are `Tree`'s; the others are dropped at the end."""

    feature: np.ndarray
    value_count: np.ndarray
    depth: np.ndarray
    threshold: np.ndarray
    missing_left: np.ndarray
    gain: np.ndarray
    neighbours: np.ndarray  # what `SortedValues.set_thresholds` needs
    split_impurity: np.ndarray  # for a split that is pruned
    leaf_rows: np.ndarray
    leaf_weight: np.ndarray
    leaf_impurity: np.ndarray
    value_column: np.ndarray
    value: np.ndarray

    @classmethod
    def empty(cls, lengths: Sequence[int]) -> Self:
        """With room for so many NODES, SPLITS, LEAVES and VALUES."""
        return cls(*uncleared([lengths[axis] for axis in _AXES], _TYPES))

    def select(self, indexes: Sequence[slice | np.ndarray]) -> NodeArrays:
        """`indexes` are of NODES, SPLITS, LEAVES and VALUES."""
        return NodeArrays(*[array[indexes[axis]] for array, axis in zip(self, _AXES, strict=True)])

    def up_to(self, ends: np.ndarray) -> NodeArrays:
        return self.select([*map(slice, ends.tolist())])

    def widened(self) -> NodeArrays:
        """In the types that `empty` gives."""
        return NodeArrays(*[np.asarray(a, kind.base) for a, kind in zip(self, _TYPES, strict=True)])

    def compact(self) -> NodeArrays:
        """A copy in the narrowest types, but for the thresholds, which may still be set."""
        pairs = zip(self._fields, self, strict=True)
        return NodeArrays(*[a.copy() if n in _UNFINISHED else narrowed(a, 0) for n, a in pairs])

    def ends(self) -> np.ndarray:
        """Where these nodes end on each axis, as the row of one tree."""
        return np.array([[len(self.feature), len(self.gain), len(self.leaf_rows), len(self.value)]])


_AXES = [NODES] * 3 + [SPLITS] * 5 + [LEAVES] * 3 + [VALUES] * 2
_TYPES = [
    *map(np.dtype, ["i4", "i4", "i4", "f8", "?", "f8", "3i4", "f8", "i8", "f8", "f8", "i4", "f8"])
]
_UNFINISHED = "threshold", "neighbours"


def join_nodes(parts: Sequence[NodeArrays], places: Sequence[int | np.ndarray]) -> NodeArrays:
    """One tree from parts of it. `places` orders the nodes of any one depth from the left."""
    n_places = 1 + max(int(np.max(place, initial=0)) for place in places)
    pairs = zip(parts, places, strict=True)
    order = np.concatenate([narrowed(p.depth.astype(int) * n_places + at, 1) for p, at in pairs])
    is_split = np.concatenate([part.feature != LEAF for part in parts])
    counts = np.concatenate([part.value_count for part in parts])
    by_axis = order, order[is_split], order[~is_split], order.repeat(counts)
    indexes = [narrowed(np.argsort(keys, kind="stable")) for keys in by_axis]
    fields = zip(zip(*parts, strict=True), _AXES, strict=True)  # one at a time, to save memory
    joined = NodeArrays(*[np.concatenate(field).take(indexes[axis], 0) for field, axis in fields])
    return joined._replace(feature=narrowed(joined.feature, 1))  # a part with no leaf is unsigned


@step
def order_breadth_first(nodes: np.ndarray, lefts: np.ndarray, order: np.ndarray) -> int:
    """`lefts` is scratch. Following links through the nodes would wait for each cache miss."""
    for node in range(U(len(nodes))):
        lefts[node] = nodes[node].left * nodes[node].is_split
    order[0], place, size = 0, U(0), U(1)
    while place < size:  # a leaf's entries are overwritten by the next split's
        left = lefts[U(order[place])]
        order[size], order[size + U(1)] = left, left + 1
        place, size = place + U(1), size + U(2) * U(left > 0)
    return int(np.int64(size))


def writing_space() -> np.ndarray:
    return buffer(2, _TILE, dtype=np.int32)


@step
def write_nodes(
    nodes: np.ndarray,
    entries: Entries,
    order: np.ndarray,
    unit: float,
    with_split_values: bool,
    out: NodeArrays,
    ends: np.ndarray,
    space: np.ndarray,
) -> None:
    """Append nodes at `ends`, and move those on. `unit` is the sample's unit of weight."""
    splits, leaves = space[0], space[1]
    for start in range(0, len(order), _TILE):
        tile = window(order, start, min(_TILE, len(order) - start))
        at, n_splits, n_leaves = U(ends[NODES]), U(0), U(0)
        for place in range(U(len(tile))):  # leaves and splits alternate at random, so no branch
            splits[n_splits] = leaves[n_leaves] = tile[place]
            node = nodes[U(tile[place])]
            is_split = node.is_split
            out.feature[at + place] = node.feature | LEAF * (not is_split)
            out.value_count[at + place] = node.value_count * (with_split_values | (not is_split))
            out.depth[at + place] = node.depth
            n_splits, n_leaves = n_splits + U(is_split), n_leaves + U(not is_split)
        ends[NODES] += len(tile)
        ends[SPLITS] = _write_splits(nodes, window(splits, 0, n_splits), unit, out, ends[SPLITS])
        ends[LEAVES] = _write_leaves(nodes, window(leaves, 0, n_leaves), unit, out, ends[LEAVES])
        valued = tile if with_split_values else window(leaves, 0, n_leaves)
        ends[VALUES] = _write_values(nodes, valued, entries, out, ends[VALUES])


@step
def _write_splits(
    nodes: np.ndarray, chosen: np.ndarray, unit: float, out: NodeArrays, start: int
) -> int:
    for i in range(U(len(chosen))):
        node, at = nodes[U(chosen[i])], U(start) + i
        out.threshold[at], out.missing_left[at] = node.threshold, node.missing_left
        out.gain[at], out.split_impurity[at] = node.gain * unit, node.impurity
        out.neighbours[at, 0] = node.feature
        out.neighbours[at, 1], out.neighbours[at, 2] = node.rank_below, node.rank_above
    return start + len(chosen)


@step
def _write_leaves(
    nodes: np.ndarray, chosen: np.ndarray, unit: float, out: NodeArrays, start: int
) -> int:
    for i in range(U(len(chosen))):
        node, at = nodes[U(chosen[i])], U(start) + i
        out.leaf_rows[at], out.leaf_weight[at] = node.n_rows, node.weight * unit
        out.leaf_impurity[at] = node.impurity
    return start + len(chosen)


@step
def _write_values(
    nodes: np.ndarray, chosen: np.ndarray, entries: Entries, out: NodeArrays, start: int
) -> int:
    for i in range(U(len(chosen))):
        node, at = nodes[U(chosen[i])], U(start)
        first, count = U(node.value_start), node.value_count
        out.value_column[at], out.value[at] = entries.columns[first], entries.values[first]
        for entry in range(U(1), U(count)):  # most leaves have one, which a loop is slow to find
            out.value_column[at + entry] = entries.columns[first + entry]
            out.value[at + entry] = entries.values[first + entry]
        start += count
    return start
