"""Joining finished trees, which take a fraction of the memory that their drafts do."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from daskforest.core.tree.structure import Tree, narrowed


def graft_trees(trunk: Tree, branches: Mapping[int, Tree]) -> Tree:
    """Put each branch in the place of a leaf of the trunk."""
    # Breadth-first order is by depth, and then by the order of the trunk's nodes from the left.
    places = trunk.node_depths() * trunk.n_nodes + _order_from_left(trunk)
    below = [places[leaf] + tree.node_depths() * trunk.n_nodes for leaf, tree in branches.items()]
    places[list(branches)] = -1
    nodes = np.argsort(np.concatenate([places, *below]), kind="stable")[len(branches) :]
    trees = [trunk, *branches.values()]

    def joined(name: str) -> np.ndarray:
        return np.concatenate([getattr(tree, name) for tree in trees])

    is_split, counts = joined("is_split"), joined("value_count").astype(np.intp)
    splits = (np.cumsum(is_split) - 1)[nodes[is_split[nodes]]]
    leaves = (np.cumsum(~is_split) - 1)[nodes[~is_split[nodes]]]
    shifts = np.repeat(np.cumsum(counts)[nodes] - np.cumsum(counts[nodes]), counts[nodes])
    orders = (
        (nodes, ("feature", "value_count")),
        (splits, ("threshold", "missing_left", "gain")),
        (leaves, ("leaf_rows", "leaf_weight", "leaf_impurity")),
        (shifts + np.arange(len(shifts)), ("value_column", "value")),
    )
    arrays = {name: narrowed(joined(name)[order]) for order, names in orders for name in names}
    return replace(trunk, **arrays)  # type: ignore[arg-type]


def _order_from_left(tree: Tree) -> np.ndarray:
    """The number of leaves to the left of each node."""
    n_leaves, order = np.ones(tree.n_nodes, np.int64), np.zeros(tree.n_nodes, np.int64)
    levels = tree.splits_by_depth()
    for splits, left in reversed(levels):
        n_leaves[splits] = n_leaves[left] + n_leaves[left + 1]
    for splits, left in levels:
        order[left], order[left + 1] = order[splits], order[splits] + n_leaves[left]
    return order
