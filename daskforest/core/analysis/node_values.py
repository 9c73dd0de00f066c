"""Reading a tree's values by node number, also as if the tree had stopped growing sooner.

A row's leaf in a truncated tree is an ancestor of its leaf in the whole one. So one walk serves
every node size and depth, and no truncated tree has to be built.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from daskforest.core.jit import Index, kernel, step
from daskforest.core.tree.seeds import U
from daskforest.core.tree.structure import Tree


class NodeValues(NamedTuple):
    """A node's value is the sum of its entries, each of which adds to one column."""

    first_entry: np.ndarray  # one a node, and one past the last
    column: np.ndarray
    value: np.ndarray

    @classmethod
    def stored(cls, *trees: Tree) -> NodeValues:
        """Of the trees' nodes, end to end. Every leaf has entries, but a split need not."""
        return cls(
            _starts(np.concatenate([tree.value_count for tree in trees], dtype=np.int64)),
            np.concatenate([tree.value_column for tree in trees], dtype=np.int64),
            np.concatenate([tree.value for tree in trees], dtype=np.float64),
        )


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


def truncated_leaves(
    tree: Tree, leaves: np.ndarray, truncations: Sequence[Limits]
) -> tuple[np.ndarray, NodeValues]:
    """Where rows that reach `leaves` would stop in each truncation, and every node's value."""
    lineage, values = _fill_in_splits(tree)
    limits = np.array(
        [(size, tree.n_nodes if most is None else most) for size, most in truncations]
    )
    heirs = np.empty((tree.n_nodes, len(limits)), np.int32)
    _find_heirs(lineage, limits, heirs)
    return heirs.take(leaves, axis=0), values


def top_values(tree: Tree, n_nodes: int) -> np.ndarray:
    """`tree.node_values()[:n_nodes]`, without room for every class at every other node."""
    dense = np.zeros((n_nodes, tree.width))
    add_values_at(_fill_in_splits(tree)[1], np.arange(n_nodes, dtype=np.int32), dense)
    return dense


def _fill_in_splits(tree: Tree) -> tuple[_Lineage, NodeValues]:
    splits, tree_leaves = np.flatnonzero(tree.is_split), np.flatnonzero(~tree.is_split)
    parent, depth, rows = np.zeros((3, tree.n_nodes), np.int64)
    lineage = _Lineage(
        parent, depth, rows, np.zeros(tree.n_nodes), tree.value_count.astype(np.int64)
    )
    rows[tree_leaves], lineage.weight[tree_leaves] = tree.leaf_rows, tree.leaf_weight
    _trace_lineage(splits, int(tree.width), lineage)

    starts = _starts(lineage.n_entries)
    values = NodeValues(starts, np.empty(starts[-1], np.int64), np.empty(starts[-1]))
    _average_upwards(splits, int(tree.width), lineage.weight, NodeValues.stored(tree), values)
    return lineage, values


def scale_values(trees: Iterable[Tree], factor: float) -> list[Tree]:
    if factor == 1:
        return list(trees)
    return [replace(tree, value=tree.value.astype(np.float64) * factor) for tree in trees]


def _starts(counts: np.ndarray) -> np.ndarray:
    starts = np.zeros(len(counts) + 1, np.int64)
    np.cumsum(counts, dtype=np.int64, out=starts[1:])
    return starts


@step
def add_value(values: NodeValues, node: Index, out: np.ndarray) -> None:
    for entry in range(U(values.first_entry[U(node)]), U(values.first_entry[U(node) + U(1)])):
        out[U(values.column[entry])] += values.value[entry]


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
def _find_heirs(lineage: _Lineage, limits: np.ndarray, heirs: np.ndarray) -> None:
    """For each pair of limits, a node's heir is itself, or the new leaf that takes it in."""
    heirs[0] = 0
    for node in range(1, len(heirs)):
        parent = U(lineage.parent[node])
        for truncation in range(len(limits)):
            is_gone = (lineage.rows[parent] < limits[truncation, 0]) | (
                lineage.depth[node] > limits[truncation, 1]
            )
            heirs[node, truncation] = node + is_gone * (heirs[parent, truncation] - node)
