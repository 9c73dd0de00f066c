"""Reading a tree's values by node number, also as if the tree had stopped growing sooner.

A row's leaf in a truncated tree is an ancestor of its leaf in the whole one. So one walk serves
every node size and depth, and no truncated tree has to be built.
"""

from typing import NamedTuple

import numpy as np

from daskforest.core.jit import kernel, step
from daskforest.core.tree import LEAF, Tree


class NodeValues(NamedTuple):
    """A node's value is the sum of its entries, each of which adds to one column."""

    first_entry: np.ndarray  # one a node, and one past the last
    column: np.ndarray
    value: np.ndarray

    @classmethod
    def stored(cls, tree: Tree) -> "NodeValues":
        """Every leaf has entries, but a split need not."""
        columns, values = tree.value_column.astype(np.int64), tree.value.astype(np.float64)
        return cls(_starts(tree.value_count), columns, values)


class Limits(NamedTuple):
    min_samples_split: int = 2
    max_depth: int | None = None


class _Lineage(NamedTuple):
    """One entry a node."""

    parent: np.ndarray
    depth: np.ndarray
    rows: np.ndarray
    weight: np.ndarray
    n_entries: np.ndarray


class Truncations:
    def __init__(self, tree: Tree) -> None:
        stored, leaves = NodeValues.stored(tree), np.flatnonzero(tree.feature == LEAF)
        parent, depth, rows = np.zeros((3, tree.n_nodes), np.int64)
        weight, n_entries = np.zeros(tree.n_nodes), tree.value_count.astype(np.int64)
        rows[leaves], weight[leaves] = tree.leaf_rows, tree.leaf_weight
        self._lineage = _Lineage(parent, depth, rows, weight, n_entries)
        splits = np.flatnonzero(tree.is_split)
        _trace_lineage(splits, int(tree.width), self._lineage)

        starts = _starts(n_entries)
        self.values = NodeValues(starts, np.empty(starts[-1], np.int64), np.empty(starts[-1]))
        _average_upwards(splits, int(tree.width), weight, stored, self.values)

    def ends(self, leaves: np.ndarray, limits: Limits) -> np.ndarray:
        """Where the rows that reach these leaves would stop under the limits."""
        nodes = leaves.copy()
        max_depth = len(self._lineage.depth) if limits.max_depth is None else limits.max_depth
        _climb(self._lineage, limits.min_samples_split, max_depth, nodes)
        return nodes


def _starts(counts: np.ndarray) -> np.ndarray:
    starts = np.zeros(len(counts) + 1, np.int64)
    np.cumsum(counts, dtype=np.int64, out=starts[1:])
    return starts


@step
def add_value(values: NodeValues, node: int, out: np.ndarray) -> None:
    for entry in range(values.first_entry[node], values.first_entry[node + 1]):
        out[values.column[entry]] += values.value[entry]


@kernel
def add_values_at(values: NodeValues, nodes: np.ndarray, out: np.ndarray) -> None:
    for row in range(len(nodes)):
        add_value(values, nodes[row], out[row])


@kernel
def _trace_lineage(splits: np.ndarray, width: int, lineage: _Lineage) -> None:
    parent, depth, rows, weight, n_entries = lineage
    for split in range(len(splits)):
        for child in (2 * split + 1, 2 * split + 2):
            parent[child], depth[child] = splits[split], depth[splits[split]] + 1
    for split in range(len(splits) - 1, -1, -1):
        node, left = splits[split], 2 * split + 1
        rows[node], weight[node] = rows[left] + rows[left + 1], weight[left] + weight[left + 1]
        if n_entries[node] == 0:
            n_entries[node] = min(n_entries[left] + n_entries[left + 1], width)


@kernel
def _average_upwards(
    splits: np.ndarray, width: int, weight: np.ndarray, stored: NodeValues, values: NodeValues
) -> None:
    """A split takes over its children's entries while they are few, so many classes stay cheap."""
    first_entry, column, value = values
    for node in range(len(weight)):
        shift = first_entry[node] - stored.first_entry[node]
        for entry in range(stored.first_entry[node], stored.first_entry[node + 1]):
            column[entry + shift], value[entry + shift] = stored.column[entry], stored.value[entry]

    for split in range(len(splits) - 1, -1, -1):
        node, start = splits[split], first_entry[splits[split]]
        if stored.first_entry[node] < stored.first_entry[node + 1]:
            continue
        n_entries, left = first_entry[node + 1] - start, 2 * split + 1
        for place in range(n_entries):
            column[start + place], value[start + place] = place, 0.0
        for child in (left, left + 1):
            for entry in range(first_entry[child], first_entry[child + 1]):
                place = column[entry] if n_entries == width else entry - first_entry[left]
                column[start + place] = column[entry]
                value[start + place] += value[entry] * (weight[child] / weight[node])


@kernel
def _climb(lineage: _Lineage, min_samples_split: int, max_depth: int, nodes: np.ndarray) -> None:
    parent, depth, rows = lineage.parent, lineage.depth, lineage.rows
    for place in range(len(nodes)):
        node = nodes[place]
        while node > 0 and (rows[parent[node]] < min_samples_split or depth[node] > max_depth):
            node = parent[node]
        nodes[place] = node
