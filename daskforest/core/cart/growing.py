"""The one grower: from a bag of rows to a tree, starting at the root or at any other node."""

from typing import Any

import numpy as np

from daskforest.core.arrays.machine import buffer
from daskforest.core.cart.buckets import make_cells
from daskforest.core.cart.classes import make_classes
from daskforest.core.cart.criteria import LOSSES
from daskforest.core.cart.cuts import EveryCut, Free, Monotonic, RandomCut
from daskforest.core.cart.drafts import Draft
from daskforest.core.cart.frontier import NONE, DepthFirst, best_first, next_parent
from daskforest.core.cart.lines import make_lines
from daskforest.core.cart.medians import Medians, make_deviations, make_medians
from daskforest.core.cart.numbers import make_numbers
from daskforest.core.cart.ranks import RankedTable
from daskforest.core.cart.records import CUT, NODE
from daskforest.core.cart.rules import Rules, make_rules, may_split, start_children
from daskforest.core.cart.splitting import Splitter, settle_threshold, split_node
from daskforest.core.cart.targets import (
    frame_node,
    load_amounts,
    measure,
    measure_spread,
    record_value,
)
from daskforest.core.jit import compiled_for, read_only
from daskforest.core.tree.sampling import Sample
from daskforest.core.tree.settings import TreeSettings


def make_target(y: np.ndarray, settings: TreeSettings, n_rows: int) -> Any:
    """The targets, with working space for nodes of up to `n_rows`."""
    if settings.n_classes:
        loss = LOSSES[settings.criterion]
        return make_classes(loss, _by_output(y, settings), sum(settings.n_classes), n_rows)
    if settings.criterion == "absolute_error":
        return make_medians(_by_output(y, settings), n_rows)
    return make_numbers(LOSSES[settings.criterion], _by_output(y, settings), n_rows)


def _by_output(y: np.ndarray, settings: TreeSettings) -> np.ndarray:
    if not settings.n_classes:
        return read_only(np.ascontiguousarray(y.T, np.float64))
    labels = y.T.astype(np.uint32, order="C")
    labels[1:] += np.cumsum(settings.n_classes[:-1], dtype=np.uint32)[:, None]
    return read_only(labels)


class Grower:
    """Holds one thread's working space, for any number of trees of up to `n_rows` rows."""

    def __init__(
        self, table: RankedTable, y: np.ndarray, settings: TreeSettings, n_rows: int
    ) -> None:
        self._settings = settings
        target = make_target(y, settings, n_rows)
        if (
            len(settings.n_classes) == 1
            and settings.min_samples_leaf == 1
            and not any(settings.monotonic)
        ):
            target = target._replace(skips_quads=True)
        self._target = target
        self._width = sum(settings.n_classes) or y.shape[1]
        space: Any
        if isinstance(target, Medians):
            space, n_cells = make_deviations(n_rows), n_rows + 64
        else:
            space = make_cells(target.n_columns, n_rows)
            n_cells = len(space.scores)
        signs = np.array(settings.monotonic, np.float64)
        self._splitter = Splitter(
            RandomCut() if settings.random_splits else EveryCut(),
            Monotonic(signs, np.zeros(n_cells)) if signs.any() else Free(),
            make_lines(table, n_rows),
            space,
            np.arange(len(table.features), dtype=np.uint32),
            np.empty(len(table.features), np.uint32),
            np.zeros(1, CUT),
        )
        self._kernel: Any = None
        self._nodes = np.empty(2 * n_rows, NODE)
        self.sample_record = buffer(2, n_rows, dtype=np.uint32), buffer(2, n_rows, dtype=np.int64)
        self._lists = buffer(2, n_rows, dtype=np.int64)
        self._make_room_for_values(2 * n_rows * y.shape[1] + self._width)

    def change_targets(self, y: np.ndarray) -> None:
        """To go on with other rows of the same columns."""
        field = "labels" if self._settings.n_classes else "values"
        self._target = self._target._replace(**{field: _by_output(y, self._settings)})

    def grow(self, table: RankedTable, bag: Sample, root: np.ndarray, tree_weight: float) -> Draft:
        """Grow from `root` (one NODE: its key, depth and bounds count), whose rows are `bag`.

        `table` is frozen, and in the tree's level orders. `tree_weight` is the whole tree's, in the
        bag's units. The draft lasts until the next call.
        """
        rules, max_leaves = make_rules(self._settings, tree_weight), self._settings.max_leaf_nodes
        while True:
            self._nodes[:1] = root
            self.sample_record[0][0, : len(bag.rows)], self.sample_record[1][0, : len(bag.rows)] = (
                bag[:2]
            )
            arguments = (
                (table, self._target, self._splitter, rules),
                best_first(max_leaves, len(bag.rows)) if max_leaves else DepthFirst(),
                self.sample_record,
                (self._nodes, self._columns, self._values),
                self._lists,
                len(bag.rows),
                len(self._values) - self._width,
            )
            self._kernel = self._kernel or compiled_for(_grow, arguments)
            n_nodes, n_values = self._kernel(*arguments)
            if n_nodes:
                values = self._columns[:n_values], self._values[:n_values]
                return Draft(self._nodes[:n_nodes], *values, self._width)
            self._make_room_for_values(4 * len(self._values))

    def _make_room_for_values(self, size: int) -> None:
        self._columns, self._values = buffer(size, dtype=np.uint32), buffer(size, dtype=float)


def _grow(
    problem: tuple[RankedTable, Any, Splitter, Rules],
    frontier: Any,
    sample_record: tuple[np.ndarray, np.ndarray],
    out: tuple[np.ndarray, np.ndarray, np.ndarray],
    lists: np.ndarray,
    n_rows: int,
    room_for_values: int,
) -> tuple[int, int]:
    """Returns the numbers of nodes and of values, or zeros if the values need more room."""
    (table, target, splitter, rules), (nodes, columns, values) = problem, out
    pending, parents = lists[0], lists[1]
    nodes[0].start, nodes[0].rows, pending[0] = 0, n_rows, 0
    n_nodes, n_pending, n_values = 1, 1, 0
    while n_pending:
        n_pending -= 1
        index = pending[n_pending]
        node = nodes[index]
        # Rows move between two buffers as they go down a level.
        span, here = slice(node.start, node.start + node.rows), node.depth - nodes[0].depth & 1
        bag = rows, weights = sample_record[0][here][span], sample_record[1][here][span]
        children = sample_record[0][1 - here][span], sample_record[1][1 - here][span]
        measure(target, rows, weights)
        frame = frame_node(target)
        node.weight, node.left, node.value_start, node.value_count = frame.weight, 0, n_values, 0
        splits = may_split(rules, node, frame)
        if frame.impure:
            load_amounts(target, frame, weights)
        splits = splits and split_node(splitter, table, target, rules, node, frame, bag, children)
        if rules.keeps_split_values or not splits:
            if n_values > room_for_values:
                return 0, 0
            if frame.impure:
                measure_spread(target, frame, weights)
            n_values, node.impurity = record_value(target, frame, columns, values, n_values)
            node.value_count = n_values - node.value_start

        parent = next_parent(frontier, nodes, index if splits else NONE, n_nodes, n_pending)
        if parent != NONE:
            nodes[parent].left, parents[n_nodes // 2] = n_nodes, parent
            start_children(nodes[parent], nodes[n_nodes], nodes[n_nodes + 1])
            pending[n_pending], pending[n_pending + 1] = n_nodes + 1, n_nodes
            n_nodes, n_pending = n_nodes + 2, n_pending + 2
    for split in range(n_nodes // 2):  # all together, so that the look-ups overlap
        settle_threshold(splitter.cuts, table, nodes[parents[split]])
    return n_nodes, n_values
