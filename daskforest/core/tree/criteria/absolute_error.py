"""Absolute error: the one criterion that is not a function of sums, so it has its own search."""

from typing import Any, NamedTuple, Self

import numpy as np

from daskforest.core.arrays.buffers import buffer
from daskforest.core.arrays.deviations import subtract_deviations
from daskforest.core.arrays.moving import put, take
from daskforest.core.arrays.ordering import first_equal, last_at_most, sort, sorting_space
from daskforest.core.arrays.summing import cumulate
from daskforest.core.arrays.vectors import (
    broadcast,
    fill,
    maximum,
    peak,
    power_below,
    shifted,
    total,
    truncate,
    vectorised,
    where,
    within,
)
from daskforest.core.jit import compiled_methods
from daskforest.core.tree.criteria.base import Criterion
from daskforest.core.tree.criteria.numbers import (
    HIGH,
    LOW,
    MASS,
    fixed_point_scale,
    summarise_output,
)
from daskforest.core.tree.features import DrawnFeatures
from daskforest.core.tree.leaves import Entries, LeafModel
from daskforest.core.tree.monotonic import is_monotonic, sign_of
from daskforest.core.tree.nodes import ROWS, NodeRows, NodeStats, Record
from daskforest.core.tree.search import Problem, offer
from daskforest.core.tree.settings import TreeSettings
from daskforest.core.tree.stopping import FORBIDDEN, is_allowed, left_limits


class _Arrays(NamedTuple):
    summary: np.ndarray
    # For each output:
    places: np.ndarray  # each row's, in the order of the targets
    scaled: np.ndarray  # the targets in fixed point, in that order
    weights: np.ndarray  # in that order
    medians: np.ndarray
    costs: np.ndarray
    # For sorting:
    counting: np.ndarray
    keys: np.ndarray
    order: np.ndarray
    sorted_targets: np.ndarray
    running: np.ndarray
    sorting: np.ndarray


@compiled_methods
class AbsoluteError(_Arrays, Criterion):
    weight_bits = 31  # leaves 30 bits for the targets that weights are multiplied by

    @classmethod
    def create(cls, settings: TreeSettings, n_outputs: int, n_rows: int) -> Self:
        return cls(
            np.zeros((n_outputs, 4)),
            buffer(n_outputs, n_rows, dtype=np.int32),
            buffer(n_outputs, n_rows, dtype=np.int64),
            buffer(n_outputs, n_rows, dtype=np.int64),
            np.zeros(n_outputs),
            np.zeros(n_outputs, np.int64),
            np.arange(n_rows + 64, dtype=np.int32),
            buffer(n_rows, dtype=np.int32),
            buffer(n_rows, dtype=np.int32),
            buffer(n_rows, dtype=np.float64),
            buffer(4, n_rows, dtype=np.float64),
            sorting_space(n_rows),
        )

    @staticmethod
    def encode(y: np.ndarray, settings: TreeSettings) -> np.ndarray:
        """The outputs, and then their ranks."""
        ranks = [np.unique(output, return_inverse=True)[1] for output in y.T]
        return np.array([*y.T, *ranks], np.float64)

    def summarise(self, rows: NodeRows) -> None:
        for output in range(len(self.summary)):
            summarise_output(rows.targets[output], rows.weights, self.summary[output])

    def describe(self, n_rows: int) -> NodeStats:
        n_outputs, weight, span = len(self.summary), self.summary[0, MASS], 0.0
        for output in range(n_outputs):
            span = max(span, self.summary[output, HIGH] - self.summary[output, LOW])
        scale = power_below(fixed_point_scale(span, weight) * 2.0**8 / n_outputs)  # sums are int64
        origin = self.summary[0, LOW]
        return NodeStats(weight, span > 0, 0, 0, 0, 0, 1, origin, scale, 1 / scale / n_outputs)

    def sort_rows(self, n: int) -> None:
        """Sort `keys`, and set `order` to the rows that they came from."""
        take(self.counting, self.counting, n, self.order)
        sort(self.keys, self.order, n, self.sorting)

    def tabulate(self, stats: NodeStats, rows: NodeRows) -> None:
        n, y, half = len(rows.ids), self.sorted_targets, stats.weight / 2
        for output in range(len(self.summary)):
            scaled, weights = self.scaled[output], self.weights[output]
            for i in vectorised(0, n):
                self.keys[i] = truncate(rows.targets[len(self.summary) + output][i])
            self.sort_rows(n)
            put(self.counting, self.order, n, self.places[output])
            take(rows.weights, self.order, n, weights)
            take(rows.targets[output], self.order, n, y)
            for i in vectorised(0, n):
                scaled[i] = truncate((y[i] - y[0]) * stats.scale)
            cumulate(weights, n, 1, self.running, 0)
            lower = upper = np.int64(last_at_most(self.running[0], n, half))
            if self.running[0, upper] <= half:
                upper += 1
                lower = upper - (self.running[0, lower] == half)
            self.medians[output] = y[lower] / 2 + y[upper] / 2
            costs = broadcast(0)
            for i in vectorised(0, n):
                deviations = maximum(scaled[i] - scaled[upper], scaled[upper] - scaled[i])
                costs = costs + within(i, weights[i] * deviations, 0)
            self.costs[output] = total(costs)


@compiled_methods
class Medians(LeafModel):
    def sum_rows(self, criterion: AbsoluteError, stats: NodeStats, rows: NodeRows) -> None:
        criterion.tabulate(stats, rows)

    def write(self, criterion: AbsoluteError, stats: NodeStats, node: Record, out: Entries) -> None:
        cost = 0
        for output in range(len(criterion.summary)):
            value = criterion.summary[output, LOW]
            if criterion.summary[output, HIGH] > value:
                value, cost = criterion.medians[output], cost + criterion.costs[output]
            at = node.value_start + output
            out.columns[at], out.values[at] = output, value
        node.value_count = len(criterion.summary)
        node.impurity = cost * stats.gain_unit / stats.weight


class _SearchArrays(NamedTuple):
    gains: np.ndarray
    weights: np.ndarray
    places: np.ndarray
    links: np.ndarray
    medians: np.ndarray  # of the left and the right side of each split
    left_rows: np.ndarray
    scores: np.ndarray


@compiled_methods
class SortedSearch(_SearchArrays):
    """Sorts the node's rows by each drawn feature, and scores every threshold."""

    adds_up_blocks = False
    slowness = 9  # times that of `HistogramSearch`

    @classmethod
    def create(cls, criterion: AbsoluteError, n_rows: int, has_large_nodes: bool) -> Self:
        return cls(
            buffer(n_rows, dtype=np.int64),
            buffer(n_rows, dtype=np.int64),
            buffer(n_rows, dtype=np.int32),
            buffer(2, n_rows, dtype=np.int64),
            buffer(2, n_rows, dtype=np.float64),
            np.arange(1.0, n_rows + 64),
            buffer(n_rows, dtype=np.float64),
        )

    def reads_in_full(self, n_rows: int) -> bool:
        return True

    def run(
        self,
        problem: Problem,
        rows: NodeRows,
        drawn: np.ndarray,
        space: DrawnFeatures,
        is_sparse: bool,
    ) -> None:
        criterion: Any = problem.criterion  # an AbsoluteError
        n = len(rows.ids)
        limits, signs = left_limits(problem.rules, problem.node, problem.stats), problem.rules.signs
        for j in range(len(drawn)):
            take(space.ranks[drawn[j].slot], criterion.counting, n, criterion.keys)
            criterion.sort_rows(n)
            self.find_gains(criterion, n)
            take(rows.weights, criterion.order, n, self.weights)
            cumulate(self.weights, n, 1, criterion.running, 0)
            sign = sign_of(signs, drawn[j].feature)
            for i in vectorised(0, n - 1):
                w = criterion.running[0][i]
                counts = self.left_rows[i] if limits.rows_statistic == ROWS else w
                allowed = is_allowed(limits, counts, w)
                allowed = allowed & (criterion.keys[i] < criterion.keys[shifted(i, 1)])
                if sign:
                    left, right = self.side_values(problem.stats, i)
                    allowed = allowed & is_monotonic(sign, problem.node, left, right)
                self.scores[i] = self.gains[i]
                self.scores[i] = where(allowed, self.scores[i], FORBIDDEN)
            score = peak(self.scores, 0, n - 1)
            at = first_equal(self.scores, score)
            if offer(problem, drawn[j], score, criterion.keys[at]):
                best = problem.best.split[0]
                best.left_value, best.right_value = self.side_values(problem.stats, at)

    def find_gains(self, criterion: AbsoluteError, n: int) -> None:
        cost = 0
        for output in range(len(criterion.costs)):
            cost += criterion.costs[output]
        fill(self.gains, 0, n, cost)
        for output in range(len(criterion.costs)):
            ordered = criterion.scaled[output], criterion.weights[output]
            take(criterion.places[output], criterion.order, n, self.places)
            for side in range(2):
                medians = self.medians[side]
                subtract_deviations(
                    ordered, self.places, n, side == 0, self.links, self.gains, medians
                )

    def side_values(self, stats: NodeStats, at: slice | int) -> tuple:
        left, right = self.medians[0][at], self.medians[1][at]
        return stats.origin + left / stats.scale, stats.origin + right / stats.scale
