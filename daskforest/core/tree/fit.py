"""Bootstrap plus tree: all that a task does with a table that it holds whole."""

import heapq
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np
from toolz import partition_all

from daskforest.core.tree.block import Block
from daskforest.core.tree.categories import (
    Orders,
    order_categories,
    random_orders,
    sum_responses,
    survey_targets,
)
from daskforest.core.tree.grower import BATCH_ROWS, Grower
from daskforest.core.tree.node_arrays import NodeArrays
from daskforest.core.tree.nodes import root_nodes
from daskforest.core.tree.passes import visit
from daskforest.core.tree.pruning import make_leaves, prune_by_cost
from daskforest.core.tree.recipe import Recipe
from daskforest.core.tree.reweighting import balance, coarsen, label_weights
from daskforest.core.tree.sampling import Sample, Sampler
from daskforest.core.tree.seeds import CHILD, ROOT, derive_seed
from daskforest.core.tree.structure import Tree, narrowed
from daskforest.core.tree.thresholds import SortedValues
from daskforest.core.tree.upper_nodes import TreeContext, UpperNodes


def fit_trees(
    grower: Grower,
    block: Block,
    sampler: Sampler,
    values: Iterable[SortedValues],
    seeds: Sequence[int],
) -> list[Tree]:
    """Draw a sample and grow a tree for each seed. `values` is gone through several times."""
    recipe, settings = grower.recipe, grower.recipe.settings
    trees: list[Tree] = []
    unfinished: list[TreeContext] = []  # small trees are taken out of the grower together
    ends: list[list[int]] = []

    def finish(grown: NodeArrays) -> None:
        for some in values:
            some.set_thresholds(grown.neighbours, grown.threshold)
        grown = grown._replace(threshold=narrowed(grown.threshold))
        parts = grown.by_tree(ends) if ends else [grown]
        trees.extend(make_tree(recipe, *pair) for pair in zip(unfinished, parts, strict=True))
        unfinished.clear()
        ends.clear()

    for batch in partition_all(_trees_at_once(grower, block), seeds):
        sample, sample_ends = sampler.samples(batch, grower.sample_space)
        sample = _reweight(recipe, block, sample)
        orders = _order_categories(recipe, block, sample, batch[0])
        rules = recipe.rules(batch[0], float(sample.weights[: sample_ends[0]].sum()))
        is_small = sample_ends[0] <= grower.max_rows
        if unfinished and (grower.is_output_full() or not is_small):
            finish(grower.take_output())
        unfinished += [TreeContext(seed, rules, sample.unit, orders) for seed in batch]
        if is_small:
            view = block.view(orders, settings)
            ends += grower.grow(view, rules, root_nodes(batch), sample, sample_ends)
        else:
            finish(grow_node(grower, block, unfinished[0], root_nodes(batch), sample))
    if unfinished:
        finish(grower.take_output())
    return trees


def _trees_at_once(grower: Grower, block: Block) -> int:
    """One, unless the trees are small and differ only in their seeds and samples."""
    settings = grower.recipe.settings
    reweights = settings.balance_classes or grower.recipe.criterion.weight_bits
    has_own_rules = settings.min_weight_fraction_leaf or settings.min_impurity_decrease
    has_own_features = settings.features_per_tree or block.codes.size
    if reweights or has_own_rules or has_own_features or len(block) > grower.max_rows:
        return 1
    return max(BATCH_ROWS // len(block), 1)


def _reweight(recipe: Recipe, block: Block, sample: Sample) -> Sample:
    if recipe.settings.balance_classes:
        n_classes = recipe.settings.n_classes
        sample = balance(sample, block.y, n_classes, label_weights(sample, block.y, n_classes))
    bits = recipe.criterion.weight_bits
    return coarsen(sample, bits) if bits else sample


def _order_categories(recipe: Recipe, block: Block, sample: Sample, seed: int) -> Orders:
    if not block.codes.size:
        return {}
    if recipe.criterion.orders_at_random:
        return random_orders(recipe.settings, seed)
    y = recipe.criterion.responses(block.y, recipe.shape.n_outputs)
    survey = survey_targets(y, sample.rows, seed)
    sums = sum_responses(block.codes, y, sample.rows, recipe.settings, seed, survey)
    return order_categories(sums, recipe.settings)


def grow_node(
    grower: Grower, block: Block, tree: TreeContext, node: np.ndarray, sample: Sample
) -> NodeArrays:
    """A node of any size, and all below it."""
    view, samples, subtrees = block.view(tree.orders, grower.recipe.settings), {0: sample}, {}
    upper = UpperNodes(grower, tree, node, len(sample.rows), grower.max_rows)
    while upper.questions:
        upper.advance(grower, visit(grower, view, samples, upper.questions))
    for index in upper.subtrees:
        ours = samples.pop(index)
        grower.grow(view, tree.rules, upper.nodes[index], ours, np.array([len(ours.rows)]))
        subtrees[index] = grower.take_output()
    return upper.assemble(subtrees)


def make_tree(recipe: Recipe, context: TreeContext, grown: NodeArrays) -> Tree:
    settings, orders = recipe.settings, context.orders
    tree = Tree(
        seed=context.seed,
        width=recipe.width,
        feature=grown.feature,
        value_count=grown.value_count,
        threshold=grown.threshold,
        missing_left=grown.missing_left,
        gain=grown.gain,
        leaf_rows=grown.leaf_rows,
        leaf_weight=grown.leaf_weight,
        leaf_impurity=grown.leaf_impurity,
        value_column=grown.value_column,
        value=grown.value,
        **(_order_arrays(orders) if orders else _NO_ORDERS),
    )
    if settings.max_leaf_nodes:
        keeps_values = settings.has_own_split_values or settings.ccp_alpha > 0
        tree = _limit_leaves(tree, grown.split_impurity, settings.max_leaf_nodes, keeps_values)
    if settings.ccp_alpha:
        tree = prune_by_cost(tree, settings.ccp_alpha, settings.has_own_split_values)
    return tree


def _order_arrays(orders: Orders) -> dict[str, np.ndarray]:
    return {
        "ordered_features": np.array(list(orders), np.int32),
        "category_count": np.array([len(positions) for positions in orders.values()], np.int32),
        "category_position": narrowed(np.concatenate([np.empty(0, np.uint32), *orders.values()])),
    }


_NO_ORDERS = _order_arrays({})


def _limit_leaves(tree: Tree, split_impurity: np.ndarray, most: int, keeps_values: bool) -> Tree:
    """Undo the splits that growing the whole tree best first would not have made.

    Its subtrees were grown apart, each with the whole budget.
    """
    made, left = tree.is_split, tree.left_children()
    gains, impurities = np.zeros((2, tree.n_nodes))
    gains[made], impurities[made], impurities[~made] = tree.gain, split_impurity, tree.leaf_impurity
    if len(tree.leaf_rows) > most:
        heap, made = [(0.0, derive_seed(tree.seed, ROOT), 0)], np.zeros_like(made)
        for _ in range(most - 1):
            _, seed, node = heapq.heappop(heap)
            made[node] = True
            for side, child in enumerate((left[node], left[node] + 1)):
                if left[child] > 0:
                    heapq.heappush(heap, (-gains[child], derive_seed(seed, CHILD + side), child))
    nodes = np.r_[0, np.sort(np.r_[left[made], left[made] + 1])]
    pruned = make_leaves(tree, ~made, keeps_values)
    return replace(pruned, leaf_impurity=narrowed(impurities[nodes[~made[nodes]]]))
