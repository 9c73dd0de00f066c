"""A tree as the grower leaves it, and how it becomes a stored `Tree`."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from daskforest.core.cart.frontier import NONE, best_first, next_parent
from daskforest.core.cart.records import NODE
from daskforest.core.jit import kernel, read_only
from daskforest.core.tree.pruning import clip_values, prune_by_cost
from daskforest.core.tree.seeds import ROOT, U, derive_seed
from daskforest.core.tree.settings import TreeSettings
from daskforest.core.tree.structure import LEAF, Tree, narrowed


class Draft(NamedTuple):
    """NODE records in any order, with the root first, and the values that they point to."""

    nodes: np.ndarray
    value_column: np.ndarray
    value: np.ndarray
    width: int


_NO_CATEGORIES = np.empty(0, np.uint32)
_ROOT = np.zeros(1, NODE)
_ROOT["lower"], _ROOT["upper"] = -np.inf, np.inf


def root_node(key: int) -> np.ndarray:
    root = _ROOT.copy()
    root["key"] = derive_seed(key, ROOT)
    return root


def graft(trunk: Draft, branches: Mapping[int, Draft]) -> Draft:
    """Put each branch in the place of a node of the trunk."""
    drafts = [trunk, *branches.values()]
    nodes = np.empty(sum(len(draft.nodes) for draft in drafts), NODE)
    first_node = first_value = 0
    for place, draft in zip([0, *branches], drafts, strict=True):
        ours = nodes[first_node : first_node + len(draft.nodes)]
        ours[:] = draft.nodes
        ours["left"] += first_node * (ours["left"] > 0)
        ours["value_start"] += first_value
        nodes[place] = ours[0]
        first_node, first_value = first_node + len(ours), first_value + len(draft.value)
    columns = np.concatenate([draft.value_column for draft in drafts]).astype(np.uint32)
    return Draft(nodes, columns, np.concatenate([draft.value for draft in drafts]), trunk.width)


def keep_best_first(draft: Draft, max_leaves: int) -> None:
    """Undo the splits of a grafted draft that growing best first would not have reached."""
    nodes, frontier = draft.nodes, best_first(max_leaves, len(draft.nodes))
    children, pending, n_nodes = nodes["left"].copy(), [0], 1
    nodes["left"] = 0
    while pending:
        index = pending.pop()
        split = index if children[index] else NONE
        parent = next_parent(frontier, nodes, split, n_nodes, len(pending))
        if parent != NONE:
            nodes["left"][parent] = left = children[parent]
            pending, n_nodes = [left + 1, left], n_nodes + 2


def finish(
    draft: Draft, settings: TreeSettings, key: int, unit: float, orders: dict[int, np.ndarray]
) -> Tree:
    """`unit` is the bag's unit of weight; `orders` are the tree's level orders."""
    size, n_values = len(draft.nodes), len(draft.value)
    order, feature, value_count = np.empty((3, size), np.int32)
    threshold, gain, weight, impurity = floats = np.empty((4, size // 2 + 1))
    missing_left, rows = np.empty(size // 2, bool), np.empty(size // 2 + 1, np.int64)
    columns, values = np.empty(n_values, np.uint32), np.empty(n_values)
    size, n_values = _order_breadth_first(
        (read_only(draft.nodes), read_only(draft.value_column), read_only(draft.value)),
        unit,
        settings.has_own_split_values or settings.ccp_alpha > 0,
        (order, feature, value_count, missing_left, rows, floats, columns, values),
    )
    n_splits, n_leaves = size // 2, size // 2 + 1
    arrays: tuple = (
        *(feature[:size], value_count[:size]),
        *(threshold[:n_splits], missing_left[:n_splits], gain[:n_splits]),
        *(rows[:n_leaves], weight[:n_leaves], impurity[:n_leaves]),
        *(columns[:n_values], values[:n_values]),
        np.array(list(orders), np.int32),
        np.array([len(positions) for positions in orders.values()], np.int32),
        np.concatenate([_NO_CATEGORIES, *orders.values()]),
    )
    tree = Tree(key, draft.width, *map(narrowed, arrays))
    if any(settings.monotonic):
        bounds = draft.nodes["lower"][order[:size]], draft.nodes["upper"][order[:size]]
        tree = clip_values(tree, *bounds)
    if settings.ccp_alpha:
        tree = prune_by_cost(tree, settings.ccp_alpha, settings.has_own_split_values)
    return tree


@kernel
def _order_breadth_first(
    draft: tuple, unit: float, with_split_values: bool, out: tuple
) -> tuple[int, int]:
    nodes, draft_columns, draft_values = draft
    order, feature, value_count, missing_left, rows, floats, columns, values = out
    order[0] = place = n_splits = n_values = 0
    while place <= 2 * n_splits:
        node, split, leaf = nodes[U(order[U(place)])], U(n_splits), U(place - n_splits)
        count = node.value_count * (with_split_values or node.left == 0)
        if node.left:
            order[U(2 * n_splits + 1)], order[U(2 * n_splits + 2)] = node.left, node.left + 1
            floats[0, split], floats[1, split] = node.threshold, node.gain * unit
            missing_left[split], n_splits = node.missing_left, n_splits + 1
        else:
            floats[2, leaf], floats[3, leaf] = node.weight * unit, node.impurity
            rows[leaf] = node.rows
        feature[U(place)], value_count[U(place)] = node.feature if node.left else LEAF, count
        for entry in range(U(node.value_start), U(node.value_start + count)):
            columns[U(n_values)], values[U(n_values)] = draft_columns[entry], draft_values[entry]
            n_values += 1
        place += 1
    return place, n_values
