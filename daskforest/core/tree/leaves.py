"""Leaf models: what a leaf holds, as entries of (column, value), and its impurity."""

from typing import Any, NamedTuple, Self

import numpy as np

from daskforest.core.arrays.vectors import broadcast, to_float, total, truncate, vectorised, within
from daskforest.core.jit import compiled_methods, step
from daskforest.core.tree.criteria.classes import ClassCriterion
from daskforest.core.tree.criteria.numbers import HIGH, LOW, NumberCriterion, fixed_point_scale
from daskforest.core.tree.nodes import FIRST_SUM, NodeRows, NodeStats, Record
from daskforest.core.tree.settings import TreeSettings

U = np.uint64


class Entries(NamedTuple):
    """The values of a tree's nodes, end to end."""

    columns: np.ndarray
    values: np.ndarray


@compiled_methods
class LeafModel(NamedTuple):
    """`sum_rows` sees an impure node's rows, or each block of them; blocks' `sums` are added."""

    sums: np.ndarray

    @classmethod
    def create(cls, n_outputs: int) -> Self:
        return cls(np.zeros((n_outputs, 2), np.int64))

    @staticmethod
    def width(settings: TreeSettings, n_outputs: int) -> int:
        """The number of columns."""
        return n_outputs

    def sum_rows(self, criterion: Any, stats: NodeStats, rows: NodeRows) -> None:
        """Set `sums` to whatever the criterion's own summary does not tell."""

    def write(self, criterion: Any, stats: NodeStats, node: Record, out: Entries) -> None:
        """Write entries from `node.value_start` on, and set its `value_count` and `impurity`."""
        raise NotImplementedError


@compiled_methods
class ClassShares(LeafModel):
    @staticmethod
    def width(settings: TreeSettings, n_outputs: int) -> int:
        return sum(settings.n_classes)

    def write(
        self, criterion: ClassCriterion, stats: NodeStats, node: Record, out: Entries
    ) -> None:
        at, cost = U(node.value_start), 0.0
        for statistic in range(U(FIRST_SUM), U(stats.stop)):
            share = criterion.totals[statistic] / stats.weight
            out.columns[at], out.values[at] = criterion.label_of[statistic], share
            cost += share * criterion.term(1.0, 1.0) - criterion.term(share, 1.0)
            at += U(1)
        node.value_count = stats.stop - FIRST_SUM
        node.impurity = cost * criterion.unit() / len(criterion.columns)


@step
def _own_scale(criterion: NumberCriterion, stats: NodeStats, output: int) -> float:
    """Splits need one scale for all outputs, but a small output's value must not be rounded."""
    span = criterion.summary[output, HIGH] - criterion.origin(output)
    return stats.scale if len(criterion.summary) == 1 else fixed_point_scale(span, stats.weight)


@step
def _term_unit(criterion: NumberCriterion, stats: NodeStats) -> float:
    return 2.0**52 / stats.weight if criterion.is_quadratic() else 1.0


@compiled_methods
class Means(LeafModel):
    def sum_rows(self, criterion: NumberCriterion, stats: NodeStats, rows: NodeRows) -> None:
        """The sum of each output, and of the terms that its rows would earn alone."""
        for output in range(U(len(self.sums))):
            origin, scale = criterion.origin(output), _own_scale(criterion, stats, output)
            sums = terms = broadcast(0)
            for i in vectorised(0, len(rows.ids)):
                w, y = to_float(rows.weights[i]), (rows.targets[output][i] - origin) * scale
                alone = criterion.term(y, 1.0) / _term_unit(criterion, stats)
                sums = sums + within(i, truncate(w * y), 0)
                terms = terms + within(i, truncate(w * alone), 0)
            self.sums[output, 0], self.sums[output, 1] = total(sums), total(terms)

    def write(
        self, criterion: NumberCriterion, stats: NodeStats, node: Record, out: Entries
    ) -> None:
        node.value_count, node.impurity = len(self.sums), 0.0
        for output in range(U(len(self.sums))):
            value = criterion.summary[output, LOW]
            if criterion.summary[output, HIGH] > value:
                s, scale = float(self.sums[output, 0]), _own_scale(criterion, stats, output)
                value = criterion.origin(output) + s / stats.weight / scale
                alone = self.sums[output, 1] * _term_unit(criterion, stats)
                cost = max(alone - criterion.term(s, stats.weight), 0.0)
                node.impurity += cost * criterion.gain_unit(stats.weight, scale)
            at = U(node.value_start) + output
            out.columns[at], out.values[at] = output, value
