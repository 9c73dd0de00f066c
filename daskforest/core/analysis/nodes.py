"""Trees with one entry a node, for the tools that follow both branches of a split."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from daskforest.core.jit import kernel, step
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

    # A split that orders its feature's categories reads a row of `orders`: where their positions
    # start, and how many there are. Other nodes have -1.
    order: np.ndarray
    orders: np.ndarray
    positions: np.ndarray  # NaN for a category that the tree takes as missing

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
    n_categories = joined("category_count", np.int64)
    positions = joined("category_position", np.float64)
    nodes = Nodes(
        roots=np.cumsum([0, *(tree.n_nodes for tree in trees)]),
        feature=feature,
        left=np.zeros(len(feature), np.uint32),
        threshold=np.zeros(len(feature)),
        missing_left=np.zeros(len(feature), bool),
        depth=np.zeros(len(feature), np.int32),
        share=np.ones(len(feature)),
        order=_order_rows(trees),
        orders=np.column_stack([n_categories.cumsum() - n_categories, n_categories]),
        positions=np.where(positions < 0, np.nan, positions),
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
    rows, first = [], 0
    for tree in trees:
        ordered = tree.ordered_features
        rows.append(np.full(tree.n_nodes, -1, np.int32))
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
    first_position: int
    n_categories: int  # -1 if values are compared as they are


@step
def split_at(nodes: Nodes, node: int) -> Split:
    order = nodes.order[node]
    first_position = nodes.orders[order, 0] if order >= 0 else 0
    n_categories = nodes.orders[order, 1] if order >= 0 else -1
    return Split(nodes.threshold[node], nodes.missing_left[node], first_position, n_categories)


@step
def goes_left(nodes: Nodes, split: Split, x: float) -> bool:
    if split.n_categories >= 0:
        is_known = 0 <= x < split.n_categories
        x = nodes.positions[split.first_position + int(x)] if is_known else np.nan
    return (x <= split.threshold) | (np.isnan(x) & split.missing_left)
