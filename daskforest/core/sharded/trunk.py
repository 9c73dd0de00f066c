"""Growing trees whose rows lie in many blocks.

A tree's *trunk* is its nodes that are too large for one task. They are split by asking the blocks
for sums. Each node below the trunk has its rows gathered, and is grown into a *branch* by the
ordinary grower.
"""

from bisect import bisect_right, insort
from collections import deque
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from daskforest.core.cart.drafts import Draft, finish, graft, keep_best_first, root_node
from daskforest.core.cart.growing import make_target
from daskforest.core.cart.levels import LevelSums, order_levels, orderable_features
from daskforest.core.cart.records import NODE
from daskforest.core.cart.rules import make_rules, may_split, start_children
from daskforest.core.cart.targets import frame_node, record_value
from daskforest.core.sharded import shares
from daskforest.core.sharded import sums as shard_sums
from daskforest.core.sharded.branches import Bud, is_cut_back_whole
from daskforest.core.sharded.grafting import graft_trees
from daskforest.core.sharded.reading import flatten_orders
from daskforest.core.sharded.search import Asking, CutSearch, cells_per_feature, draw_features
from daskforest.core.sharded.shares import Answer, Move, NodeId, Question
from daskforest.core.tree.settings import TreeSettings
from daskforest.core.tree.structure import Tree

SAMPLE_PER_CELL = 4


class Shape(NamedTuple):
    n_rows: int
    n_features: int
    n_outputs: int
    task_rows: int  # a node with no more is gathered


class Trunk:
    """One tree. What it wants of the blocks is appended to `moves` and `searches`."""

    def __init__(
        self, key: int, settings: TreeSettings, shape: Shape, moves: list[Move], searches: deque
    ) -> None:
        self.key, self.buds = key, list[Bud]()
        self._settings, self._shape = settings, shape
        self._moves, self._searches = moves, searches
        self._nodes = [root_node(key)]
        self._columns, self._values = list[int](), list[float]()
        self._category_orders: dict[int, np.ndarray] = {}
        self._width = sum(settings.n_classes) or shape.n_outputs
        self._reaches: list[float] = []  # of the splits so far, ascending
        searches.append(self._start())

    def finish(self, branches: dict[int, Any]) -> Tree:
        """`branches` has what `Nursery.grow` made of each bud, by the bud's place in the trunk."""
        settings, nodes = self._settings, np.empty(len(self._nodes), NODE)
        nodes[:] = np.concatenate(self._nodes)
        values = np.array(self._columns, np.uint32), np.array(self._values, np.float64)
        draft = Draft(nodes, *values, self._width)
        if is_cut_back_whole(settings):
            draft = graft(draft, branches)
            if settings.max_leaf_nodes:
                keep_best_first(draft, settings.max_leaf_nodes)
            return finish(draft, settings, self.key, self._unit, self._category_orders)
        order = [0]  # breadth first, as in the finished trunk
        for index in order:
            order += [left, left + 1] if (left := nodes[index].left) else []
        at_leaves = {leaf: branches[at] for leaf, at in enumerate(order) if at in branches}
        trunk = finish(draft, settings, self.key, self._unit, self._category_orders)
        return graft_trees(trunk, at_leaves)

    def _start(self) -> Asking:
        settings, root = self._settings, (self.key, 0)
        if settings.balance_classes:
            totals = yield Question(root, shard_sums.weigh_classes)
            self._moves.append(Move(root, partial(shares.rebalance, totals), [root]))
        if orderable_features(settings):
            (survey,) = yield Question(root, partial(shard_sums.survey_responses, self.key))
            add = partial(shard_sums.sum_responses, self.key, survey)
            sums = yield Question(root, add, 16 * sum(settings.n_categories))
            self._category_orders = order_levels(LevelSums(*sums), settings)
            orders = flatten_orders(self._category_orders, self._shape.n_features)
            self._moves.append(Move(root, partial(shares.set_category_orders, orders), [root]))
        yield from self._grow(0, np.inf)

    def _grow(self, index: int, reach: float) -> Asking:
        """`reach` is the least gain on the path to the node."""
        settings, shape, place = self._settings, self._shape, (self.key, index)
        node = self._nodes[index][0]
        features = draw_features(node.key, settings.max_features, shape.n_features)
        n_rows = node.rows or shape.n_rows  # the root's are not counted yet
        n_sampled = SAMPLE_PER_CELL * cells_per_feature(n_rows, len(features), self._width + 4)
        summarise = partial(shard_sums.summarise, features, max(n_rows // n_sampled, 1))
        answer = yield Question(place, summarise, 8 * n_sampled * len(features))
        node.rows, self._unit, measures, sample = answer
        target = make_target(np.zeros((0, shape.n_outputs), np.int32), settings, 0)
        shard_sums.measures_of(target)[:] = measures
        frame = frame_node(target)
        node.weight = frame.weight
        if index == 0:
            self._weight, self._rules = frame.weight, make_rules(settings, frame.weight)
            if self._budded(index):
                return

        search, splits = CutSearch(place, node, target, frame, settings), False
        if may_split(self._rules, node, frame):
            splits = yield from search.split(self._rules, features, sample, shape.n_features)
            splits = splits and self._may_be_reached(reach := min(reach, node.gain))
        elif frame.impure and not settings.n_classes:
            yield from search.sum_up()
        if self._rules.keeps_split_values or not splits:
            self._record_value(node, target, frame)
        if splits:
            self._add_children(index, reach)
        else:
            self._moves.append(Move(place, shares.drop, []))

    def _add_children(self, index: int, reach: float) -> None:
        node, children = self._nodes[index][0], (len(self._nodes), len(self._nodes) + 1)
        self._nodes += [np.zeros(1, NODE), np.zeros(1, NODE)]
        node.left = children[0]
        start_children(node, self._nodes[-2][0], self._nodes[-1][0])
        route = partial(shares.route, (int(node.feature), node.threshold, node.missing_left))
        self._moves.append(Move((self.key, index), route, [(self.key, one) for one in children]))
        self._searches.extend(self._grow(one, reach) for one in children if not self._budded(one))

    def _budded(self, index: int) -> bool:
        """Leave a small node to the ordinary grower, unless sums alone can make a leaf of it."""
        node = self._nodes[index]
        small = node[0].rows <= self._shape.task_rows and node[0].depth < self._rules.max_depth
        if small:
            place = self.key, index
            self.buds.append(Bud(place, node, self._unit, self._weight, self._category_orders))
        return small

    def _may_be_reached(self, reach: float) -> bool:
        """Growing best first makes every split of a greater reach before this one."""
        insort(self._reaches, reach)
        n_before = len(self._reaches) - bisect_right(self._reaches, reach)
        return n_before < (self._settings.max_leaf_nodes or np.inf) - 1

    def _record_value(self, node: Any, target: Any, frame: Any) -> None:
        columns, values = np.empty(self._width, np.uint32), np.empty(self._width)
        node.value_start = len(self._values)
        node.value_count, node.impurity = record_value(target, frame, columns, values, 0)
        self._columns += columns[: node.value_count].tolist()
        self._values += values[: node.value_count].tolist()


class Trunks:
    """Trees that grow side by side, so that each round over the blocks serves all their nodes."""

    def __init__(self, keys: Sequence[int], settings: TreeSettings, shape: Shape) -> None:
        self._moves: list[Move] = []
        self._unstarted: deque[Asking] = deque()
        self._waiting: deque[tuple[Asking, Question]] = deque()
        self._asked: list[tuple[Asking, Question]] = []
        self.trees = [Trunk(key, settings, shape, self._moves, self._unstarted) for key in keys]

    @np.errstate(all="ignore")  # as in kernels: hashes overflow, and forbidden cuts divide by zero
    def next_round(
        self, answers: dict[NodeId, Answer], most_bytes: int
    ) -> tuple[list[Move], list[Question]]:
        """From the last round's answers: the moves to make, and the questions to ask after them."""
        for search, question in self._asked:
            self._resume(search, [value for _, value in answers[question.node]])
        while self._unstarted:
            self._resume(self._unstarted.popleft(), None)
        self._asked = []
        while self._waiting and most_bytes > 0:
            self._asked.append(self._waiting.popleft())
            most_bytes -= self._asked[-1][1].n_bytes
        moves = self._moves.copy()
        self._moves.clear()
        return moves, [question for _, question in self._asked]

    def _resume(self, search: Asking, answer: Any) -> None:
        try:
            self._waiting.append((search, search.send(answer)))
        except StopIteration:
            return
