"""Grown nodes as the arrays of a stored tree: written by kernels, joined, and made into trees."""

from collections.abc import Iterable, Sequence
from itertools import pairwise, starmap
from typing import NamedTuple, Self

import numpy as np

from daskforest.core.arrays.buffers import buffer
from daskforest.core.jit import step
from daskforest.core.tree.leaves import Entries
from daskforest.core.tree.structure import LEAF, narrowed

U = np.uint64
NODES, SPLITS, LEAVES, VALUES = range(4)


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
    def empty(cls, n_nodes: int, n_values: int) -> Self:
        return cls(
            feature=buffer(n_nodes, dtype=np.int32),
            value_count=buffer(n_nodes, dtype=np.int32),
            depth=buffer(n_nodes, dtype=np.int32),
            threshold=buffer(n_nodes, dtype=float),
            missing_left=buffer(n_nodes, dtype=bool),
            gain=buffer(n_nodes, dtype=float),
            neighbours=buffer(3 * n_nodes, dtype=np.int32)[: 3 * n_nodes].reshape(-1, 3),
            split_impurity=buffer(n_nodes, dtype=float),
            leaf_rows=buffer(n_nodes, dtype=np.int64),
            leaf_weight=buffer(n_nodes, dtype=float),
            leaf_impurity=buffer(n_nodes, dtype=float),
            value_column=buffer(n_values, dtype=np.int32),
            value=buffer(n_values, dtype=float),
        )

    def select(self, indexes: Sequence[slice | np.ndarray]) -> "NodeArrays":
        """`indexes` are of NODES, SPLITS, LEAVES and VALUES."""
        return NodeArrays(*[array[indexes[axis]] for array, axis in zip(self, _AXES, strict=True)])

    def compact(self) -> "NodeArrays":
        """A copy in the narrowest types, but for the thresholds, which may still be set."""
        pairs = zip(self._fields, self, strict=True)
        return NodeArrays(*[a.copy() if n in _UNFINISHED else narrowed(a, 1) for n, a in pairs])

    def by_tree(self, ends: Iterable[Sequence[int]]) -> list["NodeArrays"]:
        """Trees that were written one after another, from where each one ended."""
        spans = [[*starmap(slice, pairwise(stops))] for stops in zip([0] * 4, *ends, strict=True)]
        pieces = [
            [array[span] for span in spans[axis]] for array, axis in zip(self, _AXES, strict=True)
        ]
        return [*map(NodeArrays, *pieces)]


_AXES = [NODES] * 3 + [SPLITS] * 5 + [LEAVES] * 3 + [VALUES] * 2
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
    joined = NodeArrays(*[_concatenate(field).take(indexes[axis], 0) for field, axis in fields])
    return joined._replace(feature=narrowed(joined.feature, 1))  # a part with no leaf is unsigned


def _concatenate(arrays: Sequence[np.ndarray]) -> np.ndarray:
    """An empty array was never narrowed, and would widen the rest."""
    return np.concatenate([array for array in arrays if len(array)] or arrays)


@step
def order_breadth_first(nodes: np.ndarray, order: np.ndarray) -> int:
    order[0], place, size = 0, U(0), U(1)
    while place < size:  # a leaf's entries are overwritten by the next split's
        node = nodes[U(order[place])]
        order[size], order[size + U(1)] = node.left, node.left + 1
        place, size = place + U(1), size + U(2) * U(node.is_split)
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
    for place in range(U(len(order))):
        node = nodes[U(order[place])]
        count = node.value_count * (with_split_values | (not node.is_split))
        out.feature[at] = node.feature if node.is_split else LEAF
        out.value_count[at], out.depth[at] = count, node.depth
        out.threshold[split], out.missing_left[split] = node.threshold, node.missing_left
        out.gain[split], out.split_impurity[split] = node.gain * unit, node.impurity
        out.neighbours[split, 0] = node.feature
        out.neighbours[split, 1], out.neighbours[split, 2] = node.rank_below, node.rank_above
        out.leaf_rows[leaf], out.leaf_weight[leaf] = node.n_rows, node.weight * unit
        out.leaf_impurity[leaf] = node.impurity
        first = U(node.value_start)
        out.value_column[value], out.value[value] = entries.columns[first], entries.values[first]
        for entry in range(U(1), U(count)):
            out.value_column[value + entry] = entries.columns[first + entry]
            out.value[value + entry] = entries.values[first + entry]
        at, value = at + U(1), value + U(count)
        split, leaf = split + U(node.is_split), leaf + U(not node.is_split)
    ends[NODES], ends[SPLITS], ends[LEAVES], ends[VALUES] = at, split, leaf, value
