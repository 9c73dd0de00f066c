"""Bootstrap plus tree: all that a task does with a table that it holds whole."""

from collections.abc import Iterable, Sequence
from itertools import batched

import numpy as np

from daskforest.core.tree.block import Block
from daskforest.core.tree.categories import (
    InBag,
    Orders,
    order_categories,
    orderable_features,
    random_orders,
    sum_responses,
    survey_targets,
)
from daskforest.core.tree.grower import BATCH_ROWS, Grower
from daskforest.core.tree.node_arrays import NodeArrays
from daskforest.core.tree.nodes import root_nodes
from daskforest.core.tree.passes import visit
from daskforest.core.tree.pruning import prune
from daskforest.core.tree.recipe import Recipe
from daskforest.core.tree.reweighting import balance, coarsen, label_weights
from daskforest.core.tree.sampling import Sample, Sampler, Samples
from daskforest.core.tree.settings import TreeSettings
from daskforest.core.tree.structure import (
    AXES,
    CATEGORIES,
    ORDERS,
    Tree,
    TreeBatch,
    narrowed,
)
from daskforest.core.tree.thresholds import SortedValues
from daskforest.core.tree.upper_nodes import TreeContext, UpperNodes

_GROWN_FIELDS = [name for name in AXES if name in NodeArrays._fields]
_NO_ORDERS = [np.empty(0, dtype) for dtype in (np.int32, np.int32, np.uint32)]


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
    # Small trees are taken out of the grower together.
    ends, unfinished_orders = list[np.ndarray](), list[Orders]()

    def finish(grown: NodeArrays) -> None:
        for some in values:
            some.set_thresholds(grown.neighbours, grown.threshold)
        orders = Orders.join(unfinished_orders) if unfinished_orders else None
        stops = np.concatenate(ends)
        trees.extend(make_trees(recipe, seeds[len(trees) :][: len(stops)], orders, grown, stops))
        ends.clear()
        unfinished_orders.clear()

    for batch in batched(seeds, _trees_at_once(grower, block, sampler), strict=False):
        samples = sampler.samples(batch, grower.sample_space(len(batch) * len(block)))
        samples = _reweight(recipe, block, samples)
        orders = _order_categories(recipe, block, InBag(batch, samples.rows, samples.ends))
        first, roots = samples.first(), root_nodes(batch)
        rules = recipe.rules(batch[0], float(first.weights.sum()))
        if len(first.rows) > grower.max_rows:
            if ends:
                finish(grower.take_output())
            tree = TreeContext(batch[0], rules, first.unit, orders)
            grown = grow_node(grower, block, tree, roots, first)
            ends.append(grown.ends())
            unfinished_orders += [orders] if orders else []
            finish(grown)
            continue
        view, done = block.view(orders, settings), 0
        while done < len(batch):
            if grower.is_output_full():
                finish(grower.take_output())
            new_ends = grower.grow(view, rules, roots, samples, done)
            ends.append(new_ends)
            unfinished_orders += [orders.part(done, done + len(new_ends))] if orders else []
            done += len(new_ends)
    if ends:
        finish(grower.take_output())
    return trees


def _trees_at_once(grower: Grower, block: Block, sampler: Sampler) -> int:
    """One, unless the trees are small and differ only in their seeds, samples and orders."""
    settings = grower.recipe.settings
    reweights = settings.balance_classes or grower.recipe.criterion.weight_bits
    rules_need_weight = settings.min_weight_fraction_leaf or settings.min_impurity_decrease
    has_own_rules = rules_need_weight and (reweights or not sampler.gives_equal_totals)
    if has_own_rules or settings.features_per_tree or len(block) > grower.max_rows:
        return 1
    n_codes = sum(settings.n_categories)  # each takes about as much working space as eight rows
    return max(BATCH_ROWS // max(len(block), 8 * n_codes), 1)


def _reweight(recipe: Recipe, block: Block, samples: Samples) -> Samples:
    if recipe.settings.balance_classes:
        n_classes = recipe.settings.n_classes
        samples = balance(samples, block.y, n_classes, label_weights(samples, block.y, n_classes))
    bits = recipe.criterion.weight_bits
    return coarsen(samples, bits) if bits else samples


def _order_categories(recipe: Recipe, block: Block, trees: InBag) -> Orders | None:
    if not block.codes.size:
        return None
    if recipe.criterion.orders_at_random:
        return random_orders(recipe.settings, trees.seeds)
    y = recipe.criterion.responses(block.y, recipe.shape.n_outputs)
    sums = sum_responses(block.codes, y, trees, recipe.settings, survey_targets(y, trees))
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
        grower.grow(view, tree.rules, upper.nodes[index], Samples.of(samples.pop(index)))
        subtrees[index] = grower.take_output().compact()
    return upper.assemble(subtrees)


def make_trees(
    recipe: Recipe,
    seeds: Sequence[int],
    orders: Orders | None,
    grown: NodeArrays,
    ends: np.ndarray,
) -> list[Tree]:
    """Trees that were written one after another, from where each one ended."""
    settings = recipe.settings
    if settings.max_leaf_nodes or settings.ccp_alpha:
        grown, ends = prune(settings, seeds, grown, ends)
    arrays = [narrowed(getattr(grown, name), 0) for name in _GROWN_FIELDS]
    bounds = np.zeros((len(seeds) + 1, CATEGORIES + 1), np.int64)
    bounds[1:, :ORDERS] = ends
    if orders is None:
        arrays += _NO_ORDERS
    else:
        arrays += _order_arrays(orders, settings)
        bounds[1:, ORDERS] = np.count_nonzero(orders.counts, axis=1).cumsum()
        bounds[1:, CATEGORIES] = orders.counts.sum(axis=1).cumsum()
    return TreeBatch(dict(zip(AXES, arrays, strict=True)), bounds).trees(seeds, recipe.width)


def _order_arrays(orders: Orders, settings: TreeSettings) -> list[np.ndarray]:
    """`Tree`'s last three arrays."""
    trees, columns = orders.counts.nonzero()
    ordered = np.array(orderable_features(settings), np.int32)[columns]
    return [ordered, orders.counts[trees, columns].astype(np.int32), narrowed(orders.positions)]
