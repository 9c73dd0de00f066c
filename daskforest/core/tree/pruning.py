"""Undoing splits of trees that have just grown, for `max_leaf_nodes` and `ccp_alpha`.

Each tree is read back into node records, which are then written as the grower writes them.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from daskforest.core.arrays.buffers import buffer, scratch
from daskforest.core.arrays.vectors import window
from daskforest.core.jit import kernel, read_only, step
from daskforest.core.tree import frontier
from daskforest.core.tree.leaves import Entries
from daskforest.core.tree.node_arrays import (
    NodeArrays,
    order_breadth_first,
    write_nodes,
    writing_space,
)
from daskforest.core.tree.nodes import NODE, root_nodes, start_child
from daskforest.core.tree.settings import TreeSettings
from daskforest.core.tree.structure import LEAF, LEAVES, NODES, SPLITS, VALUES

U = np.uint64


class _Limits(NamedTuple):
    max_leaves: int  # 0 for any number
    leaf_price: float  # 0 for none
    keeps_split_values: bool


class _Space(NamedTuple):
    nodes: np.ndarray
    profit: np.ndarray
    heap: np.ndarray
    order: np.ndarray
    writing: np.ndarray
    ends: np.ndarray  # of what has been written


def prune(
    settings: TreeSettings, seeds: Sequence[int], grown: NodeArrays, ends: np.ndarray
) -> tuple[NodeArrays, np.ndarray]:
    """Trees that lie end to end, with a value at every node, and where each of them ends."""
    limits = _Limits(
        int(settings.max_leaf_nodes or 0), float(settings.ccp_alpha), settings.has_own_split_values
    )
    bounds = np.vstack([np.zeros_like(ends[0]), ends])
    n_nodes = int(np.diff(bounds[:, NODES]).max())
    space = _Space(
        scratch(n_nodes, dtype=NODE),
        scratch(n_nodes, dtype=np.float64),
        buffer(n_nodes, dtype=np.int32),
        buffer(n_nodes, dtype=np.int32),
        writing_space(),
        np.zeros(4, np.int64),
    )
    out, out_ends = NodeArrays.empty(ends[-1].tolist()), np.empty_like(ends)
    arrays = NodeArrays(*map(read_only, grown.widened()))
    _prune_each(limits, root_nodes(seeds), arrays, bounds, space, out, out_ends)
    return out.up_to(out_ends[-1]), out_ends


@kernel
def _prune_each(
    limits: _Limits,
    roots: np.ndarray,
    grown: NodeArrays,
    bounds: np.ndarray,
    space: _Space,
    out: NodeArrays,
    out_ends: np.ndarray,
) -> None:
    entries, ends = Entries(grown.value_column, grown.value), space.ends
    for tree in range(len(roots)):
        nodes = window(space.nodes, 0, bounds[tree + 1, NODES] - bounds[tree, NODES])
        nodes[0] = roots[tree]
        _read_nodes(grown, bounds[tree], nodes)
        if limits.max_leaves:
            _keep_best_first(nodes, limits.max_leaves, space.heap)
        if limits.leaf_price:
            _keep_profitable(nodes, limits.leaf_price, space.profit)
        order = window(space.order, 0, order_breadth_first(nodes, space.heap, space.order))
        write_nodes(nodes, entries, order, 1.0, limits.keeps_split_values, out, ends, space.writing)
        for axis in range(len(ends)):
            out_ends[tree, axis] = ends[axis]


@step
def _read_nodes(grown: NodeArrays, starts: np.ndarray, nodes: np.ndarray) -> None:
    """All but their ranks, which their thresholds have replaced."""
    n_splits, value_start = 0, starts[VALUES]
    for index in range(len(nodes)):
        node, at = nodes[U(index)], U(starts[NODES] + index)
        node.feature, node.is_split = grown.feature[at], grown.feature[at] != LEAF
        node.value_start, node.value_count = value_start, grown.value_count[at]
        if node.is_split:
            split, node.left = U(starts[SPLITS] + n_splits), 2 * n_splits + 1
            node.threshold, node.missing_left = grown.threshold[split], grown.missing_left[split]
            node.gain, node.impurity = grown.gain[split], grown.split_impurity[split]
            for side in range(2):
                start_child(node, side, 0, 0, nodes[U(node.left + side)])
        else:
            leaf = U(starts[LEAVES] + index - n_splits)
            node.n_rows, node.weight = grown.leaf_rows[leaf], grown.leaf_weight[leaf]
            node.impurity = grown.leaf_impurity[leaf]
        n_splits, value_start = n_splits + int(node.is_split), value_start + node.value_count
    for index in range(len(nodes) - 1, -1, -1):
        node = nodes[U(index)]
        if node.is_split:
            first, second = nodes[U(node.left)], nodes[U(node.left + 1)]
            node.n_rows, node.weight = first.n_rows + second.n_rows, first.weight + second.weight


@step
def _keep_best_first(nodes: np.ndarray, max_leaves: int, heap: np.ndarray) -> None:
    """A large tree's subtrees grow apart, and each has the whole budget of leaves."""
    heap[0] = 0
    if nodes[0].is_split:
        frontier.push(heap, nodes, 0)
    for _ in range(min(max_leaves - 1, len(nodes) // 2)):
        left = nodes[frontier.pop(heap, nodes)].left
        for child in range(left, left + 2):
            if nodes[child].is_split:
                frontier.push(heap, nodes, child)
    for place in range(1, heap[0] + 1):
        nodes[heap[place]].is_split = False


@step
def _keep_profitable(nodes: np.ndarray, leaf_price: float, profit: np.ndarray) -> None:
    """Minimal cost-complexity pruning: keep the subtrees that gain more than their leaves cost."""
    for index in range(len(nodes) - 1, -1, -1):
        node, net = nodes[U(index)], 0.0
        if node.is_split:
            own = node.gain / nodes[0].weight - leaf_price
            net = own + profit[U(node.left)] + profit[U(node.left + 1)]
        node.is_split, profit[U(index)] = net > 0, max(net, 0.0)
