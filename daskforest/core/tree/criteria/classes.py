"""Criteria for class labels. A node keeps a sum for each class that it holds, and no others."""

from typing import Any, NamedTuple, Self

import numpy as np

from daskforest.core.arrays.buffers import buffer
from daskforest.core.arrays.moving import take
from daskforest.core.arrays.summing import Destinations, add_at, add_in_columns
from daskforest.core.arrays.vectors import (
    Vector,
    broadcast,
    divide,
    fill,
    row_of,
    shifted,
    to_float,
    total,
    vectorised,
    vectorised_int32,
    where,
    within,
)
from daskforest.core.jit import compiled_methods
from daskforest.core.tree.bounds import class_bound, edges_of
from daskforest.core.tree.criteria.base import Logarithms, Squares, SumCriterion
from daskforest.core.tree.nodes import FIRST_SUM, ROWS, WEIGHT, NodeRows, NodeStats
from daskforest.core.tree.settings import TreeSettings
from daskforest.core.tree.table import NO_RANK

U = np.uint64
_LABELS = np.arange(8)


class _Arrays(NamedTuple):
    summary: np.ndarray  # the node's weight by label; each output's labels follow the last one's
    totals: np.ndarray
    label_of: np.ndarray  # by statistic
    column_of: np.ndarray  # by label: its place in a bin
    columns: np.ndarray  # outputs x rows: each row's place in a bin
    ones: np.ndarray
    zeros: np.ndarray
    counts_rows: bool


@compiled_methods
class ClassCriterion(_Arrays, SumCriterion):
    @classmethod
    def create(cls, settings: TreeSettings, n_outputs: int, n_rows: int) -> Self:
        n_labels, counts_rows = sum(settings.n_classes), settings.min_samples_leaf > 1
        return cls(
            summary=buffer(n_labels, dtype=np.int64)[:n_labels],
            totals=np.zeros(FIRST_SUM + n_labels + 1),
            label_of=np.zeros(FIRST_SUM + n_labels + 1, np.int32),
            column_of=np.zeros(n_labels, np.int32),
            columns=buffer(n_outputs, n_rows, dtype=np.int32),
            ones=np.ones(n_rows * counts_rows, np.int64),
            zeros=buffer(n_rows, dtype=np.int32),
            counts_rows=bool(counts_rows),
        )

    @staticmethod
    def encode(y: np.ndarray, settings: TreeSettings) -> np.ndarray:
        first_labels = np.cumsum([0, *settings.n_classes[:-1]])
        return np.add(y.T, first_labels[:, None], dtype=np.int32, order="C", casting="unsafe")

    @staticmethod
    def merge(a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return a + b

    def summarise(self, rows: NodeRows) -> None:
        n = len(rows.ids)
        if len(self.summary) == 2 and len(rows.targets) == 1:  # sums vectorise, and counts do not
            both = second = broadcast(0)
            for i in vectorised(0, n):
                weights = within(i, rows.weights[i], 0)
                both, second = both + weights, second + where(rows.targets[0][i] == 1, weights, 0)
            self.summary[0], self.summary[1] = total(both - second), total(second)
            return
        if len(self.summary) <= len(_LABELS):  # a register or two hold them all
            for i in vectorised(0, len(self.summary)):
                labels, sums = _LABELS[i], broadcast(0)
                for output in range(U(len(rows.targets))):
                    for row in range(U(n)):
                        is_own = labels == rows.targets[output, row]
                        sums = sums + where(is_own, rows.weights[row], 0)
                self.summary[i] = sums
            return
        fill(self.summary, 0, len(self.summary), 0)
        for output in range(U(len(rows.targets))):
            add_at(rows.targets[output], rows.weights, n, self.summary)

    def describe(self, n_rows: int) -> NodeStats:
        first_in_bin = ROWS if self.counts_rows else FIRST_SUM
        n_outputs, stop, mass = len(self.columns), U(FIRST_SUM), 0
        for label in range(U(len(self.summary))):  # an absent class is overwritten by the next
            held = self.summary[label]
            self.totals[stop], self.label_of[stop] = held, label
            self.column_of[label] = stop - U(first_in_bin)
            stop, mass = stop + U(held > 0), mass + held
        n_present, weight = int(np.int64(stop)) - FIRST_SUM, mass / n_outputs
        self.totals[ROWS], self.totals[WEIGHT] = n_rows, 0
        alike = self.is_quadratic() and n_outputs == 1 and n_present == 2  # score only the second
        return NodeStats(
            weight=weight,
            impure=n_present > n_outputs,
            first_in_bin=first_in_bin,
            width=FIRST_SUM + n_present - first_in_bin,
            first_scored=FIRST_SUM + alike,
            stop=FIRST_SUM + n_present,
            step=1,
            origin=0.0,
            scale=1.0,
            gain_unit=self.unit() / (weight * n_outputs) * (1 + alike),
        )

    def tabulate(self, stats: NodeStats, rows: NodeRows) -> None:
        for output in range(U(len(self.columns))):
            labels, columns = rows.targets[output], self.columns[output]
            if stats.stop - FIRST_SUM < len(self.summary):
                take(self.column_of, labels, len(labels), columns)
            else:  # no class is absent
                for i in vectorised_int32(0, len(labels)):
                    columns[i] = labels[i] + self.column_of[0]

    def add_rows(
        self, stats: NodeStats, rows: NodeRows, to: Destinations, sums: np.ndarray
    ) -> None:
        for output in range(U(len(self.columns))):
            add_in_columns(to, self.columns[output], rows.weights, sums)
        if self.counts_rows:
            add_in_columns(to, self.zeros, self.ones, sums)

    def add_up_to(
        self, stats: NodeStats, rows: NodeRows, ranks: np.ndarray, rank: int, sums: np.ndarray
    ) -> None:
        for column in range(0, stats.width, 2):  # a surplus column matches no row
            first = second = broadcast(0)
            for output in range(U(len(self.columns))):
                for i in vectorised(0, len(rows.ids)):
                    weights = where(within(i, ranks[i], NO_RANK) <= rank, rows.weights[i], 0)
                    first = first + where(self.columns[output][i] == column, weights, 0)
                    second = second + where(self.columns[output][i] == column + 1, weights, 0)
            sums[U(column)] += total(first)
            sums[U(column + 1)] += total(second)
        if self.counts_rows:
            counts = broadcast(0)
            for i in vectorised(0, len(rows.ids)):
                counts = counts + where(within(i, ranks[i], NO_RANK) <= rank, 1, 0)
            sums[ROWS] += total(counts)

    def sum_left(
        self,
        stats: NodeStats,
        rows: NodeRows,
        thresholds: np.ndarray,
        values: np.ndarray,
        left: np.ndarray,
        at: slice,
    ) -> None:
        for i in vectorised(at.start, at.stop):
            own = shifted(i, -at.start)
            limits = thresholds[own]
            if stats.stop == FIRST_SUM + 2:  # as in most tiny nodes; then sums stay in registers
                both = second = broadcast(0)
                for row in range(U(len(rows.ids))):
                    weights = where(limits >= row_of(values, row, own), rows.weights[row], 0)
                    is_second = stats.first_in_bin + self.columns[0, row] - FIRST_SUM
                    both, second = both + weights, second + (weights & -is_second)
                left[FIRST_SUM][i] = to_float(both - second)
                left[FIRST_SUM + 1][i] = to_float(second)
            else:
                for statistic in range(U(FIRST_SUM), U(stats.stop)):
                    left[statistic][i] = 0.0
                for output in range(U(len(self.columns))):
                    for row in range(U(len(rows.ids))):
                        sums = left[U(stats.first_in_bin + self.columns[output, row])]
                        weight = float(rows.weights[row])
                        sums[i] = sums[i] + where(limits >= row_of(values, row, own), weight, 0.0)
            if self.counts_rows:
                counts = broadcast(0)
                for row in range(U(len(rows.ids))):
                    counts = counts + where(limits >= row_of(values, row, own), 1, 0)
                left[ROWS][i] = to_float(counts)

    def complete(self, stats: NodeStats, left: np.ndarray, n: int) -> None:
        for i in vectorised(0, n):
            mass = left[FIRST_SUM][i]
            for statistic in range(U(FIRST_SUM + 1), U(stats.stop)):
                mass = mass + left[statistic][i]
            left[WEIGHT][i] = mass if len(self.columns) == 1 else mass / float(len(self.columns))

    def bound(self, stats: NodeStats, statistic: int, left: np.ndarray, bins: slice) -> np.ndarray:
        s, w = edges_of(left[statistic], bins), edges_of(left[WEIGHT], bins)
        return class_bound(self, s, w, self.totals[statistic], stats.weight)


@compiled_methods
class Gini(ClassCriterion, Squares):
    def score(self, s: Vector, w: Vector, total: float, weight: float) -> np.ndarray:
        divisor: Any = self.divisor(w, weight)  # which all the classes share
        return divide(self.gain(s, w, total, weight), divisor)


@compiled_methods
class Entropy(ClassCriterion, Logarithms):
    def unit(self) -> float:
        return 1.4426950408889634  # bits in a nat
