"""Trees with one entry a node, for the tools that follow both branches of a split."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from daskforest.core.jit import kernel, step
from daskforest.core.tree.addresses import INTEGERS, handles_of
from daskforest.core.tree.routing import category_position, describe_orders, goes_left
from daskforest.core.tree.structure import LEAF, Tree

BATCH_NODES = 1 << 16  # enough to share Python's overhead, and few enough to stay in cache


class Nodes(NamedTuple):
    """Several trees, end to end. A split's right child follows its left one."""

    roots: np.ndarray  # one a tree, and one past the last
    feature: np.ndarray
    left: np.ndarray
    threshold: np.ndarray
    missing_left: np.ndarray
    depth: np.ndarray
    share: np.ndarray  # of its parent's training weight

    order: np.ndarray  # the node's place in `orders`, whose first is that of a plain number
    orders: np.ndarray  # of `routing.ORDER`
    positions: np.ndarray  # which `orders` point into

    first_entry: np.ndarray  # of the node's value; there is one past the last node
    value_column: np.ndarray
    value: np.ndarray


def in_batches(trees: Iterable[Tree]) -> Iterator[list[Tree]]:
    batch, n_nodes = [], 0
    for tree in trees:
        batch.append(tree)
        n_nodes += tree.n_nodes
        if n_nodes >= BATCH_NODES:
            yield batch
            batch, n_nodes = [], 0
    if batch:
        yield batch


def nodes_of(trees: Sequence[Tree]) -> Nodes:
    def joined(name: str, dtype: type) -> np.ndarray:
        arrays = [getattr(tree, name) for tree in trees]
        return np.concatenate(arrays, dtype=dtype, casting="unsafe")

    feature = joined("feature", np.int32)
    splits = np.flatnonzero(feature != LEAF)
    n_categories = np.append(0, joined("category_count", np.int64))
    positions = joined("category_position", np.int64)  # a type that needs no copy
    handles = handles_of([positions], INTEGERS, copies=[])
    nodes = Nodes(
        roots=np.cumsum([0, *(tree.n_nodes for tree in trees)]),
        feature=feature,
        left=np.zeros(len(feature), np.uint32),
        threshold=np.zeros(len(feature)),
        missing_left=np.zeros(len(feature), bool),
        depth=np.zeros(len(feature), np.int32),
        share=np.ones(len(feature)),
        order=_order_rows(trees),
        orders=describe_orders(handles, np.zeros_like(n_categories), n_categories),
        positions=positions,
        first_entry=np.append(0, joined("value_count", np.int64).cumsum()),
        value_column=joined("value_column", np.uint32),
        value=joined("value", np.float64),
    )
    nodes.threshold[splits] = joined("threshold", np.float64)
    nodes.missing_left[splits] = joined("missing_left", np.bool_)
    nodes.share[feature == LEAF] = joined("leaf_weight", np.float64)
    _link(nodes)
    return nodes


def _order_rows(trees: Sequence[Tree]) -> np.ndarray:
    rows, first = [], 1
    for tree in trees:
        ordered = tree.ordered_features
        rows.append(np.zeros(tree.n_nodes, np.int32))
        for row, feature in enumerate(ordered, first):
            rows[-1][tree.feature == feature] = row
        first += len(ordered)
    return np.concatenate(rows)


@kernel
def _link(nodes: Nodes) -> None:
    """Fill in `left` and `depth`, and turn the leaves' weights into every node's `share`."""
    for tree in range(len(nodes.roots) - 1):
        root, end = nodes.roots[tree], nodes.roots[tree + 1]
        left = root + 1
        for node in range(root, end):
            if nodes.feature[node] != LEAF:
                nodes.left[node] = left
                nodes.depth[left] = nodes.depth[left + 1] = nodes.depth[node] + 1
                left += 2
        for node in range(end - 1, root - 1, -1):
            if nodes.feature[node] != LEAF:
                left -= 2
                weight = nodes.share[node] = nodes.share[left] + nodes.share[left + 1]
                nodes.share[left] /= weight
                nodes.share[left + 1] /= weight
        nodes.share[root] = 1.0


class Split(NamedTuple):
    """What a node tests, read once before a loop over rows."""

    threshold: float
    missing_left: bool
    order: int


@step
def split_at(nodes: Nodes, node: int) -> Split:
    return Split(nodes.threshold[node], nodes.missing_left[node], nodes.order[node])


@step
def sends_left(nodes: Nodes, split: Split, x: float) -> bool:
    value = category_position(x, nodes.orders[split.order]) if split.order else x
    return goes_left(value, split.threshold, split.missing_left)
