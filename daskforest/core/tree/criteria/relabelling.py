"""Criteria that fit a small model in each node, and split on its rows' residuals.

This is how generalized random forests work (Athey, Tibshirani and Wager, 2019). The model comes
from the node's `summary`, which blocks of rows add up. Each row is then given a label under that
model, and the split is the one that squared error makes on the labels.
"""

from typing import Any, NamedTuple, Self

import numpy as np

from daskforest.core.arrays.buffers import buffer
from daskforest.core.arrays.summing import Destinations
from daskforest.core.jit import compiled_methods
from daskforest.core.tree.criteria.base import Squares
from daskforest.core.tree.criteria.numbers import HIGH, LOW, MASS, MOMENT, SquaredError
from daskforest.core.tree.nodes import FIRST_SUM, NodeRows, NodeStats
from daskforest.core.tree.settings import TreeSettings

U = np.uint64


class LabelRange(NamedTuple):
    """No label of the node lies outside `low` to `high`. If they are equal, it is not split."""

    weight: float  # of the node
    low: float
    high: float


class _Arrays(NamedTuple):
    summary: np.ndarray
    totals: np.ndarray
    model: Any  # the node's, in any form
    labels: np.ndarray
    squares: SquaredError  # of the labels


@compiled_methods
class RelabellingCriterion(_Arrays, Squares):
    """A subclass has `create`, `merge`, `summarise`, `fit_node` and `relabel`.

    Its summary must merge exactly, as integers, minima and maxima do. The search is quickest if
    the labels' mean is near zero.
    """

    @classmethod
    def around(
        cls,
        summary: np.ndarray,
        model: Any,
        settings: TreeSettings,
        n_rows: int,
        n_labels: int = 1,
    ) -> Self:
        """Only the first label is scored. Any others are summed for `restrict` to read."""
        squares = SquaredError.create(settings, n_labels, n_rows)
        labels = buffer(n_labels, n_rows, dtype=np.float64)
        return cls(summary, squares.totals, model, labels, squares)

    @staticmethod
    def encode(y: np.ndarray, settings: TreeSettings) -> np.ndarray:
        return SquaredError.encode(y, settings)

    def fit_node(self) -> LabelRange:
        """Set `model` from `summary`."""
        raise NotImplementedError

    def relabel(self, rows: NodeRows) -> None:
        """Set `labels[:, :len(rows.ids)]` from `rows.targets` and `model` alone."""
        raise NotImplementedError

    def describe(self, n_rows: int) -> NodeStats:
        labels, summary = self.fit_node(), self.squares.summary
        for label in range(U(len(summary))):
            summary[label, LOW], summary[label, HIGH] = labels.low, labels.high
            summary[label, MOMENT], summary[label, MASS] = 0.0, labels.weight
        stats = self.squares.describe(n_rows)
        return NodeStats(
            weight=stats.weight,
            impure=stats.impure,
            first_in_bin=stats.first_in_bin,
            width=stats.width,
            first_scored=FIRST_SUM,
            stop=FIRST_SUM + 1,
            step=stats.step,
            origin=stats.origin,
            scale=stats.scale,
            gain_unit=stats.gain_unit * len(summary),
        )

    def tabulate(self, stats: NodeStats, rows: NodeRows) -> None:
        self.relabel(rows)
        labelled = NodeRows(rows.ids, rows.weights, self.labels[:, : len(rows.ids)])
        self.squares.tabulate(stats, labelled)

    def add_rows(
        self, stats: NodeStats, rows: NodeRows, to: Destinations, sums: np.ndarray
    ) -> None:
        self.squares.add_rows(stats, rows, to, sums)

    def add_up_to(
        self, stats: NodeStats, rows: NodeRows, ranks: np.ndarray, rank: int, sums: np.ndarray
    ) -> None:
        self.squares.add_up_to(stats, rows, ranks, rank, sums)

    def sum_left(
        self,
        stats: NodeStats,
        rows: NodeRows,
        thresholds: np.ndarray,
        values: np.ndarray,
        left: np.ndarray,
        at: slice,
    ) -> None:
        self.squares.sum_left(stats, rows, thresholds, values, left, at)

    def bound(self, stats: NodeStats, statistic: int, left: np.ndarray, bins: slice) -> np.ndarray:
        return self.squares.bound(stats, statistic, left, bins)

    def top(self, statistic: int) -> float:
        return self.squares.top(statistic)
