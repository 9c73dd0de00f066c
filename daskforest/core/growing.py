"""The one grower: from a bag of rows to a tree, starting at the root or at any other node."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from daskforest.core.buckets import cell_capacity, make_cells
from daskforest.core.criteria import LOSSES
from daskforest.core.cuts import EveryCut, Free, Monotonic, RandomCut
from daskforest.core.drafts import Draft, finish, root_node
from daskforest.core.frontier import NONE, DepthFirst, best_first, next_parent
from daskforest.core.jit import kernel, read_only
from daskforest.core.levels import LevelCodes, with_level_orders
from daskforest.core.lines import make_lines
from daskforest.core.medians import MEDIAN_WEIGHT_BITS, Medians, make_deviations, make_medians
from daskforest.core.ranks import RankedTable, frozen
from daskforest.core.records import CUT, NODE
from daskforest.core.rules import Rules, make_rules, may_split, start_children
from daskforest.core.sampling import Bag, Sampler
from daskforest.core.settings import TreeSettings
from daskforest.core.splitting import Splitter, split_node
from daskforest.core.targets import (
    frame_node,
    load_amounts,
    make_classes,
    make_numbers,
    measure,
    measure_spread,
    record_value,
)
from daskforest.core.tree import Tree
from daskforest.core.weighting import balance, class_weights, coarsen


def grow_trees(
    table: RankedTable, y: np.ndarray, sampler: Sampler, settings: TreeSettings, keys: Iterable[int]
) -> list[Tree]:
    """Draw a bag and grow a tree for each key. y is rows x outputs: class codes or numbers."""
    grower, levels, trees = Grower(table, y, settings), LevelCodes(table, y, settings), []
    for key in keys:
        bag = sampler.bag(key)
        if settings.balance_classes:
            bag = balance(bag, y, class_weights(bag, y, settings.n_classes))
        if settings.criterion == "absolute_error":
            bag = coarsen(bag, MEDIAN_WEIGHT_BITS)
        orders = levels.orders(bag, key)
        draft = grower.grow(bag, root_node(key), float(bag.weights.sum()), orders)
        trees.append(finish(draft, settings, key, bag.unit, orders))
    return trees


def make_target(y: np.ndarray, settings: TreeSettings, n_rows: int) -> Any:
    """The targets, with working space for nodes of up to `n_rows`."""
    if settings.n_classes:
        labels = np.ascontiguousarray(y.T + np.cumsum((0, *settings.n_classes[:-1]))[:, None], "u4")
        loss = LOSSES[settings.criterion]
        return make_classes(loss, read_only(labels), sum(settings.n_classes), n_rows)
    values = read_only(np.ascontiguousarray(y.T, np.float64))
    if settings.criterion == "absolute_error":
        return make_medians(values, n_rows)
    return make_numbers(LOSSES[settings.criterion], values, n_rows)


class Grower:
    """Holds one thread's working space, for any number of trees on one table."""

    def __init__(self, table: RankedTable, y: np.ndarray, settings: TreeSettings) -> None:
        self._table, self._settings, n_rows = frozen(table), settings, len(y)
        self._target = target = make_target(y, settings, n_rows)
        self._width = sum(settings.n_classes) or y.shape[1]
        if isinstance(target, Medians):
            space, n_cells = make_deviations(n_rows), n_rows + 64
        else:
            space = make_cells(target.n_columns, n_rows)  # type: ignore[assignment]
            n_cells = cell_capacity(target.n_columns, n_rows)
        signs = np.array(settings.monotonic, np.float64)
        self._splitter = Splitter(
            RandomCut() if settings.random_cuts else EveryCut(),
            Monotonic(signs, np.zeros(n_cells)) if signs.any() else Free(),
            make_lines(table, n_rows, n_rows),
            space,
            np.arange(len(table.features), dtype=np.uint32),
            np.empty(len(table.features), np.uint32),
            np.zeros(1, CUT),
            np.empty((n_rows + 1, 2), np.int64),
        )
        # Pages that are never written to cost nothing, so these are sized for the worst case.
        self._nodes = np.empty(2 * n_rows, NODE)
        self._pending = np.empty(n_rows + 1, np.int64)
        self._make_room_for_values(2 * n_rows * y.shape[1] + self._width)

    def grow(
        self, bag: Bag, root: np.ndarray, tree_weight: float, level_orders: dict[int, np.ndarray]
    ) -> Draft:
        """Grow from `root` (one NODE: its key, depth and bounds count), whose rows are `bag`.

        `tree_weight` is the whole tree's, in the bag's units. The draft lasts until the next call.
        """
        table = with_level_orders(self._table, level_orders)
        rules, max_leaves = make_rules(self._settings, tree_weight), self._settings.max_leaf_nodes
        while True:
            self._nodes[:1] = root
            n_nodes, n_values = _grow(
                (table, self._target, self._splitter, rules),
                best_first(max_leaves, len(bag.rows)) if max_leaves else DepthFirst(),
                (bag.rows.copy(), bag.weights.copy()),
                (self._nodes, self._columns, self._values),
                self._pending,
                len(self._values) - self._width,
            )
            if n_nodes:
                values = self._columns[:n_values], self._values[:n_values]
                return Draft(self._nodes[:n_nodes], *values, self._width)
            self._make_room_for_values(4 * len(self._values))

    def _make_room_for_values(self, size: int) -> None:
        self._columns, self._values = np.empty(size, np.uint32), np.empty(size)


@kernel
def _grow(
    problem: tuple[RankedTable, Any, Splitter, Rules],
    frontier: Any,
    bag: tuple[np.ndarray, np.ndarray],
    out: tuple[np.ndarray, np.ndarray, np.ndarray],
    pending: np.ndarray,
    room_for_values: int,
) -> tuple[int, int]:
    """Returns the numbers of nodes and of values, or zeros if the values need more room."""
    (table, target, splitter, rules), (nodes, columns, values) = problem, out
    nodes[0].start, nodes[0].rows, pending[0] = 0, len(bag[0]), 0
    n_nodes, n_pending, n_values = 1, 1, 0
    while n_pending:
        n_pending -= 1
        index = pending[n_pending]
        node = nodes[index]
        start, stop = node.start, node.start + node.rows
        rows, weights = bag[0][start:stop], bag[1][start:stop]
        measure(target, rows, weights)
        frame = frame_node(target)
        node.weight, node.left, node.value_start, node.value_count = frame.weight, 0, n_values, 0
        splits = may_split(rules, node, frame)
        if frame.impure:
            load_amounts(target, frame, weights)
            if rules.keeps_split_values:  # now, while the rows are in their old order
                measure_spread(target, frame, weights)
        splits = splits and split_node(splitter, table, target, rules, node, frame, rows, weights)
        if rules.keeps_split_values or not splits:
            if n_values > room_for_values:
                return 0, 0
            if frame.impure and not rules.keeps_split_values:
                measure_spread(target, frame, weights)
            n_values, node.impurity = record_value(target, frame, columns, values, n_values)
            node.value_count = n_values - node.value_start

        parent = next_parent(frontier, nodes, index if splits else NONE, n_nodes, n_pending)
        if parent != NONE:
            nodes[parent].left = n_nodes
            start_children(nodes[parent], nodes[n_nodes], nodes[n_nodes + 1])
            pending[n_pending], pending[n_pending + 1] = n_nodes + 1, n_nodes
            n_nodes, n_pending = n_nodes + 2, n_pending + 2
    return n_nodes, n_values
