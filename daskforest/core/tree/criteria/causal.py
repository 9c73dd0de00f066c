"""The causal forest's criterion and leaves. Targets are the outcome y and the treatment w.

A node's model is the least-squares slope of y on w: the treatment's effect. A row's label is its
pull on that slope, so the best split is the one whose sides' effects differ most, to first order.
Both targets must lie within ±1, which lets a node be summed in one pass at a fixed scale.
"""

from typing import Self

import numpy as np

from daskforest.core.arrays.vectors import (
    broadcast,
    floor,
    greatest,
    maximum,
    to_float,
    to_int,
    total,
    truncate,
    vectorised,
    where,
    within,
)
from daskforest.core.jit import compiled_methods, step
from daskforest.core.tree.criteria.relabelling import LabelRange, RelabellingCriterion
from daskforest.core.tree.leaves import Entries, LeafModel
from daskforest.core.tree.nodes import FIRST_SUM, ROWS, WEIGHT, NodeRows, NodeStats, Record
from daskforest.core.tree.settings import TreeSettings
from daskforest.core.tree.stopping import FORBIDDEN

U = np.uint64
Y, W, WY, WW = range(4)  # the moments: the means of y, w, w y and w²
N_MOMENTS = 4
LEAST_SHARE = 0.05  # of a node's more treated rows, and of its less treated, that each side keeps

# The summary has a row for each moment, and one for the weight. A sum is kept in two parts, since
# weights take up to 46 bits. The largest term is rounded up, in units of the lower part.
_UPPER, _LOWER, _LARGEST = range(3)
_UPPER_SCALE, _LOWER_SCALE = 2.0**15, 2.0**31
_SLOPE, _LOW, _HIGH, _MIN_ROWS = range(N_MOMENTS, N_MOMENTS + 4)  # in the model, after the moments
_TREATED = FIRST_SUM + 4  # the statistic that sums the second label
_NO_VARIANCE = 2.0**-43  # what rounding may leave of a constant w


def moments_of(y: np.ndarray, w: np.ndarray) -> np.ndarray:
    """Rows x the terms that a leaf averages."""
    return np.column_stack([y, w, w * y, w * w])


@step
def _sum_moment(rows: NodeRows, moment: int, out: np.ndarray) -> None:
    y, w = rows.targets[0], rows.targets[1]
    first = y if moment in (Y, WY) else w
    upper = lower = broadcast(0)
    largest = broadcast(0.0)
    for i in vectorised(0, len(rows.ids)):
        term = within(i, first[i] * w[i] if moment >= WY else first[i], 0.0)
        scaled = term * within(i, to_float(rows.weights[i]), 0.0) * _UPPER_SCALE
        upper = upper + truncate(floor(scaled))
        lower = lower + to_int((scaled - floor(scaled)) * _LOWER_SCALE)
        largest = maximum(maximum(term, 0.0 - term), largest)
    out[_UPPER], out[_LOWER] = total(upper), total(lower)
    out[_LARGEST] = np.int64(greatest(largest) * _UPPER_SCALE * _LOWER_SCALE) + 1


@compiled_methods
class TreatmentEffect(RelabellingCriterion):
    """Each side of a split needs `min_samples_leaf` rows that are treated more than the node's
    mean and as many that are not, or it could not tell an effect. A second label marks the former.
    """

    @classmethod
    def create(cls, settings: TreeSettings, n_outputs: int, n_rows: int) -> Self:
        summary, model = np.zeros((N_MOMENTS + 1, 3), np.int64), np.zeros(_MIN_ROWS + 1)
        model[_MIN_ROWS] = settings.min_samples_leaf
        return cls.around(summary, model, settings, n_rows, n_labels=2)

    @staticmethod
    def merge(a: np.ndarray, b: np.ndarray) -> np.ndarray:
        merged = a + b
        merged[:, _LARGEST] = np.maximum(a, b)[:, _LARGEST]
        return merged

    @staticmethod
    def responses(targets: np.ndarray, n_outputs: int) -> np.ndarray:
        """With both centred, a category's mean of w y rises with its effect."""
        return targets[:1] * targets[1:]

    def summarise(self, rows: NodeRows) -> None:
        for moment in range(N_MOMENTS):
            _sum_moment(rows, moment, self.summary[moment])
        weight = broadcast(0)
        for i in vectorised(0, len(rows.ids)):
            weight = weight + within(i, rows.weights[i], 0)
        self.summary[N_MOMENTS, _UPPER] = total(weight)

    def fit_node(self) -> LabelRange:
        model, sums = self.model, self.summary
        weight = float(sums[N_MOMENTS, _UPPER])
        for moment in range(N_MOMENTS):
            scaled = sums[moment, _UPPER] + sums[moment, _LOWER] / _LOWER_SCALE
            model[moment] = scaled / _UPPER_SCALE / weight
        variance = model[WW] - model[W] * model[W]
        if variance <= _NO_VARIANCE:
            return LabelRange(weight, 0.0, 0.0)
        model[_SLOPE] = (model[WY] - model[W] * model[Y]) / variance
        y = sums[Y, _LARGEST] / _UPPER_SCALE / _LOWER_SCALE + abs(model[Y])
        w = sums[W, _LARGEST] / _UPPER_SCALE / _LOWER_SCALE + abs(model[W])
        model[_HIGH] = w * (y + abs(model[_SLOPE]) * w)
        model[_LOW] = -model[_HIGH]
        return LabelRange(weight, model[_LOW], model[_HIGH])

    def relabel(self, rows: NodeRows) -> None:
        model = self.model
        for i in vectorised(0, len(rows.ids)):
            y, w = rows.targets[0][i] - model[Y], rows.targets[1][i] - model[W]
            self.labels[0][i] = w * (y - w * model[_SLOPE])
            self.labels[1][i] = where(w > 0.0, broadcast(model[_HIGH]), model[_LOW])

    def restrict(
        self, stats: NodeStats, scores: np.ndarray, left: np.ndarray, at: slice
    ) -> np.ndarray:
        unit = 1.0 / ((self.model[_HIGH] - self.model[_LOW]) * stats.scale)
        row = stats.weight / self.totals[ROWS]  # with sample weights, an average row
        treated, all_treated = left[_TREATED][at] * unit, self.totals[_TREATED] * unit
        others, all_others = left[WEIGHT][at] - treated, stats.weight - all_treated
        fewest = self.model[_MIN_ROWS] * row
        is_allowed = _leaves_enough(treated, all_treated, fewest, row)
        is_allowed = is_allowed & _leaves_enough(others, all_others, fewest, row)
        return where(is_allowed, scores, FORBIDDEN)


@step
def _leaves_enough(left: np.ndarray, whole: float, fewest: float, row: float) -> np.ndarray:
    least = max(fewest, LEAST_SHARE * whole) - 0.01 * row  # the sums are rounded
    return (left >= least) & (left <= whole - least)


@compiled_methods
class Moments(LeafModel):
    """Averaged over the trees, they give the slope of y on w among a point's neighbours."""

    @staticmethod
    def width(settings: TreeSettings, n_outputs: int) -> int:
        return N_MOMENTS

    def write(
        self, criterion: TreatmentEffect, stats: NodeStats, node: Record, out: Entries
    ) -> None:
        node.value_count, node.impurity = N_MOMENTS, 0.0
        for moment in range(N_MOMENTS):
            at = U(node.value_start + moment)
            out.columns[at], out.values[at] = moment, criterion.model[moment]
