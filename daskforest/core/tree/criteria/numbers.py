"""Criteria for numeric targets, which are summed in fixed point.

Each node scales its targets afresh, so no offset or outlier drowns the rest. Each output has four
statistics: rows, weight, the sum of the scaled targets, and the part of that above their centre.
"""

from typing import NamedTuple, Self

import numpy as np

from daskforest.core.arrays.buffers import buffer
from daskforest.core.arrays.summing import MOST_ITEMS, Destinations, add_fours
from daskforest.core.arrays.vectors import (
    Vector,
    broadcast,
    greatest,
    least,
    maximum,
    minimum,
    power_below,
    row_of,
    shifted,
    store_rows,
    to_float,
    to_int,
    total,
    vectorised,
    where,
    window,
    within,
)
from daskforest.core.jit import compiled_methods, step
from daskforest.core.tree.bounds import Spread, edges_of, number_bound
from daskforest.core.tree.criteria.base import Logarithms, Squares, SumCriterion
from daskforest.core.tree.nodes import FIRST_SUM, ROWS, WEIGHT, NodeRows, NodeStats
from daskforest.core.tree.settings import TreeSettings
from daskforest.core.tree.stopping import FORBIDDEN
from daskforest.core.tree.table import NO_RANK

U = np.uint64
LOW, HIGH, MOMENT, MASS = range(4)  # an output's summary; the moment need only be rough
_STATISTICS = 4


@step
def summarise_output(y: np.ndarray, weights: np.ndarray, out: np.ndarray) -> None:
    low, high = broadcast(np.inf), broadcast(-np.inf)
    moment = mass = broadcast(0.0)
    for i in vectorised(0, len(weights)):
        ours, w = within(i, y[i], y[0]), within(i, to_float(weights[i]), 0.0)
        low, high = minimum(ours, low), maximum(ours, high)
        moment, mass = moment + ours * w, mass + w
    out[LOW], out[HIGH] = least(low), greatest(high)
    out[MOMENT], out[MASS] = total(moment), total(mass)


@step
def fixed_point_scale(span: float, weight: float) -> float:
    """A power of two rounds nothing, so whole-number targets tie exactly."""
    return power_below(2.0**52 / max(span * weight, 1e-280))


@step
def _part_above(s: np.ndarray, w: np.ndarray, centre: float) -> np.ndarray:
    return maximum(s - to_int(w * centre), 0)


class _Arrays(NamedTuple):
    summary: np.ndarray  # by output
    totals: np.ndarray
    amounts: np.ndarray  # the four statistics of each row that is being added
    scaled: np.ndarray  # by output: the third of those, for all the node's rows
    tops: np.ndarray  # by output, scaled
    centres: np.ndarray


@compiled_methods
class NumberCriterion(_Arrays, SumCriterion):
    @classmethod
    def create(cls, settings: TreeSettings, n_outputs: int, n_rows: int) -> Self:
        return cls(
            summary=np.zeros((n_outputs, 4)),
            totals=np.zeros(_STATISTICS * n_outputs),
            amounts=buffer(_STATISTICS * MOST_ITEMS, dtype=np.int64),
            scaled=buffer(n_outputs, n_rows, dtype=np.int64),
            tops=np.zeros(n_outputs),
            centres=np.zeros(n_outputs),
        )

    @staticmethod
    def encode(y: np.ndarray, settings: TreeSettings) -> np.ndarray:
        return np.ascontiguousarray(y.T, np.float64)

    @staticmethod
    def merge(a: np.ndarray, b: np.ndarray) -> np.ndarray:
        merged = a + b
        merged[:, LOW], merged[:, HIGH] = np.minimum(a, b)[:, LOW], np.maximum(a, b)[:, HIGH]
        return merged

    def summarise(self, rows: NodeRows) -> None:
        for output in range(U(len(self.summary))):
            summarise_output(rows.targets[output], rows.weights, self.summary[output])

    def origin(self, output: int) -> float:
        return self.summary[output, LOW] if self.is_quadratic() else 0.0

    def gain_unit(self, weight: float, scale: float) -> float:
        unit = self.unit() / (weight * len(self.summary) * scale)
        return unit / scale if self.is_quadratic() else unit

    def describe(self, n_rows: int) -> NodeStats:
        weight, span, impure = self.summary[0, MASS], 0.0, False
        for output in range(U(len(self.summary))):
            span = max(span, self.summary[output, HIGH] - self.origin(output))
            impure |= self.summary[output, HIGH] > self.summary[output, LOW]
            first = U(_STATISTICS) * output
            self.totals[first + U(ROWS)], self.totals[first + U(WEIGHT)] = n_rows, weight
            self.totals[first + U(FIRST_SUM)] = self.totals[first + U(FIRST_SUM + 1)] = 0
        scale = fixed_point_scale(span, weight)
        return NodeStats(
            weight=weight,
            impure=impure,
            first_in_bin=ROWS,
            width=len(self.totals),
            first_scored=FIRST_SUM,
            stop=len(self.totals) - 1,
            step=_STATISTICS,
            origin=self.origin(0),
            scale=scale,
            gain_unit=self.gain_unit(weight, scale if impure else 1.0),  # underflow is slow
        )

    def tabulate(self, stats: NodeStats, rows: NodeRows) -> None:
        for output in range(U(len(self.summary))):
            y, origin = rows.targets[output], self.origin(output)
            top = max((self.summary[output, HIGH] - origin) * stats.scale, 1.0)
            mean = (self.summary[output, MOMENT] / stats.weight - origin) * stats.scale
            centre = min(max(mean, top * 1e-12), top * (1 - 1e-12))
            self.tops[output], self.centres[output] = top, centre
            sums = sums_above = broadcast(0)
            for i in vectorised(0, len(y)):
                w = to_float(rows.weights[i])
                s = within(i, to_int(w * ((y[i] - origin) * stats.scale)), 0)
                self.scaled[output][i] = s
                sums, sums_above = sums + s, sums_above + _part_above(s, w, centre)
            self.totals[U(_STATISTICS) * output + U(FIRST_SUM)] += total(sums)
            self.totals[U(_STATISTICS) * output + U(FIRST_SUM + 1)] += total(sums_above)

    def add_rows(
        self, stats: NodeStats, rows: NodeRows, to: Destinations, sums: np.ndarray
    ) -> None:
        for output in range(len(self.summary) if to.n_copies else 0):
            scaled, centre = self.scaled[U(output)], self.centres[U(output)]
            for i in vectorised(0, to.n):
                if to.are_consecutive:
                    run = shifted(i, to.items[0])
                    w, s = rows.weights[run], scaled[run]
                else:
                    items = within(i, to.items[i], 0)
                    w, s = rows.weights[items], scaled[items]
                store_rows(self.amounts, i, (1, w, s, _part_above(s, to_float(w), centre)))
            first = _STATISTICS * output
            add_fours(to, self.amounts, window(sums, first, len(sums) - first))

    def add_up_to(
        self, stats: NodeStats, rows: NodeRows, ranks: np.ndarray, rank: int, sums: np.ndarray
    ) -> None:
        for output in range(U(len(self.summary))):
            counts = w = s = broadcast(0)
            for i in vectorised(0, len(rows.ids)):
                goes_left = within(i, ranks[i], NO_RANK) <= rank
                counts = counts + where(goes_left, 1, 0)
                w = w + where(goes_left, rows.weights[i], 0)
                s = s + where(goes_left, self.scaled[output][i], 0)
            first = U(_STATISTICS) * output
            sums[first + U(ROWS)] += total(counts)
            sums[first + U(WEIGHT)] += total(w)
            sums[first + U(FIRST_SUM)] += total(s)

    def sum_left(
        self,
        stats: NodeStats,
        rows: NodeRows,
        thresholds: np.ndarray,
        values: np.ndarray,
        left: np.ndarray,
        at: slice,
    ) -> None:
        for output in range(U(len(self.summary))):
            scaled = self.scaled[output]
            for i in vectorised(at.start, at.stop):
                own = shifted(i, -at.start)
                limits = thresholds[own]
                counts = w = s = broadcast(0)
                for row in range(U(len(rows.ids))):
                    goes_left = limits >= row_of(values, row, own)
                    counts = counts + where(goes_left, 1, 0)
                    w = w + where(goes_left, rows.weights[row], 0)
                    s = s + where(goes_left, scaled[row], 0)
                left[ROWS][i], left[WEIGHT][i] = to_float(counts), to_float(w)
                left[U(_STATISTICS) * output + U(FIRST_SUM)][i] = to_float(s)

    def bound(self, stats: NodeStats, statistic: int, left: np.ndarray, bins: slice) -> np.ndarray:
        centre = self.centres[statistic // U(_STATISTICS)]
        spread = Spread(self.top(statistic), centre, self.totals[statistic], stats.weight)
        s, w = edges_of(left[statistic], bins), edges_of(left[WEIGHT], bins)
        return number_bound(self, s, w, edges_of(left[statistic + U(1)], bins), spread)

    def top(self, statistic: int) -> float:
        return self.tops[statistic // U(_STATISTICS)]


class SquaredError(NumberCriterion, Squares):
    pass


@compiled_methods
class Poisson(NumberCriterion, Logarithms):
    def score(self, s: Vector, w: Vector, total: float, weight: float) -> np.ndarray:
        """The deviance is infinite on a side whose targets are all zero."""
        is_defined = (s >= 1.0) & (total - s >= 1.0)
        return where(is_defined, self.gain(s, w, total, weight), FORBIDDEN)
