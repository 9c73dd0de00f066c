"""Grown nodes as the arrays of a stored tree: written by kernels, joined, and made into trees."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from daskforest.core.arrays.buffers import uncleared
from daskforest.core.arrays.vectors import window
from daskforest.core.jit import step
from daskforest.core.tree.leaves import Entries
from daskforest.core.tree.structure import LEAF, narrowed

U = np.uint64
NODES, SPLITS, LEAVES, VALUES = range(4)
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
    split_impurity: np.ndarray  # for a split that `max_leaf_nodes` undoes
    leaf_rows: np.ndarray
    leaf_weight: np.ndarray
    leaf_impurity: np.ndarray
    value_column: np.ndarray
    value: np.ndarray

    @classmethod
    def empty(cls, lengths: Sequence[int]) -> Self:
        """With room for so many NODES, SPLITS, LEAVES and VALUES, and for one that is not kept."""
        return cls(*uncleared([lengths[axis] + 1 for axis in _AXES], _TYPES))

    def select(self, indexes: Sequence[slice | np.ndarray]) -> NodeArrays:
        """`indexes` are of NODES, SPLITS, LEAVES and VALUES."""
        return NodeArrays(*[array[indexes[axis]] for array, axis in zip(self, _AXES, strict=True)])

    def compact(self) -> NodeArrays:
        """A copy in the narrowest types, but for the thresholds, which may still be set."""
        pairs = zip(self._fields, self, strict=True)
        return NodeArrays(*[a.copy() if n in _UNFINISHED else narrowed(a, 0) for n, a in pairs])

    def lengths(self) -> list[int]:
        return [len(self.feature), len(self.gain), len(self.leaf_rows), len(self.value)]

    def by_tree(self, name: str, spans: Sequence[Sequence[slice]]) -> list[np.ndarray]:
        """A copy of one field, cut up. `spans` has each tree's slice for each axis."""
        place = self._fields.index(name)
        array = narrowed(self[place], 0)
        return [array[span] for span in spans[_AXES[place]]]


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


@step
def write_nodes(
    nodes: np.ndarray,
    entries: Entries,
    order: np.ndarray,
    unit: float,
    with_split_values: bool,
    out: NodeArrays,
    ends: np.ndarray,
) -> None:
    """Append nodes at `ends`, and move those on. `unit` is the sample's unit of weight.

    Leaves and splits alternate at random, so each is written as both, and only one is kept.
    """
    at, split, leaf, value = U(ends[NODES]), U(ends[SPLITS]), U(ends[LEAVES]), U(ends[VALUES])
    for start in range(0, len(order), _TILE):
        tile = window(order, start, min(_TILE, len(order) - start))
        for place in range(U(len(tile))):  # no address here depends on a node, so misses overlap
            node, own = nodes[U(tile[place])], at + place
            out.feature[own] = node.feature | LEAF * (not node.is_split)
            out.value_count[own] = node.value_count * (with_split_values | (not node.is_split))
            out.depth[own] = node.depth
        for place in range(U(len(tile))):
            node, count = nodes[U(tile[place])], U(out.value_count[at])
            is_split = U(out.feature[at] != LEAF)
            out.threshold[split], out.missing_left[split] = node.threshold, node.missing_left
            out.gain[split], out.split_impurity[split] = node.gain * unit, node.impurity
            out.neighbours[split, 0] = node.feature
            out.neighbours[split, 1], out.neighbours[split, 2] = node.rank_below, node.rank_above
            out.leaf_rows[leaf], out.leaf_weight[leaf] = node.n_rows, node.weight * unit
            out.leaf_impurity[leaf] = node.impurity
            first = U(node.value_start)
            out.value_column[value] = entries.columns[first]
            out.value[value] = entries.values[first]
            for entry in range(U(1), count):
                out.value_column[value + entry] = entries.columns[first + entry]
                out.value[value + entry] = entries.values[first + entry]
            at, value = at + U(1), value + count
            split, leaf = split + is_split, leaf + U(1) - is_split
    ends[NODES], ends[SPLITS], ends[LEAVES], ends[VALUES] = at, split, leaf, value
