"""What the grower and the split search ask of a criterion.

A criterion is a named tuple of working arrays, whose methods kernels call. `ClassCriterion` and
`NumberCriterion` have all of these methods but `term`, so a new criterion derives from one of them.
CONTRIBUTING.md adds one.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Self

import numpy as np

from daskforest.core.arrays.summing import Destinations
from daskforest.core.arrays.vectors import Vector, log, maximum
from daskforest.core.jit import compiled_methods
from daskforest.core.tree.nodes import NodeRows, NodeStats
from daskforest.core.tree.settings import TreeSettings

TINY = 1e-30


class Criterion:
    """A node is prepared in three steps: `summarise`, `describe` and `tabulate`.

    A large node comes in blocks of rows. Each is summarised, `merge` joins the summaries, and each
    block is then tabulated under the description of the whole.
    """

    weight_bits = 0  # if set, a tree's weights are rounded so that their total fits in these
    orders_at_random = False  # if set, trees order categories so, and not by `responses`

    if TYPE_CHECKING:  # fields of the named tuple
        summary: np.ndarray
        totals: np.ndarray  # the node's, of each statistic

    @classmethod
    def create(cls, settings: TreeSettings, n_outputs: int, n_rows: int) -> Self:
        """With room for nodes of up to `n_rows`."""
        raise NotImplementedError

    @staticmethod
    def encode(y: np.ndarray, settings: TreeSettings) -> np.ndarray:
        """From rows x outputs, what `NodeRows.targets` carries down the tree."""
        raise NotImplementedError

    @staticmethod
    def responses(targets: np.ndarray, n_outputs: int) -> np.ndarray:
        """From encoded targets, the rows of values by which a tree may order categories."""
        return targets[:n_outputs]

    @staticmethod
    def merge(a: np.ndarray, b: np.ndarray) -> np.ndarray:
        """The summary of two blocks together."""
        raise NotImplementedError

    def copy_summary(self) -> np.ndarray:
        """What `merge` takes. It may leave out the part of `summary` that is not in use."""
        return self.summary.copy()

    def restore_summary(self, summary: np.ndarray) -> None:
        self.summary[:] = summary

    def summarise(self, rows: NodeRows) -> None:
        """Set `summary`."""
        raise NotImplementedError

    def describe(self, n_rows: int) -> NodeStats:
        """From `summary`, choose the statistics to keep, and start their `totals`."""
        raise NotImplementedError

    def tabulate(self, stats: NodeStats, rows: NodeRows) -> None:
        """Work out what each row adds to the statistics, and add what `totals` still lack."""
        raise NotImplementedError


@compiled_methods
class SumCriterion(Criterion):
    """A criterion that scores a split from sums over its sides, so that histograms serve it."""

    def term(self, s: Vector, w: Vector) -> Vector:
        """What a side of weight w earns from one of its sums, s. It must be convex, and double
        when s and w do. A node's weight x impurity is what its rows would earn alone, less the
        terms of its sums.

        It must be finite where s or w is 0, as on a side that lacks a class: see `Logarithms`.
        Compiled, s and w may be `arrays.vectors`, which take no NumPy function and no `**`.
        """
        raise NotImplementedError

    def gain(self, s: Vector, w: Vector, total: float, weight: float) -> np.ndarray:
        """The rise in one sum's terms if (s, w) goes left, times `weight` and `divisor`."""
        sides = self.term(s, w) + self.term(total - s, weight - w)
        return maximum(sides - self.term(total, weight), 0.0) * weight

    def divisor(self, w: Vector, weight: float) -> Vector:
        """What `gain` is still to be divided by. Division is slow, so bounds share it."""
        return 1.0

    def score(self, s: Vector, w: Vector, total: float, weight: float) -> np.ndarray:
        """`gain` over `divisor`, or FORBIDDEN where the criterion is not defined."""
        return self.gain(s, w, total, weight) / self.divisor(w, weight)

    def restrict(
        self, stats: NodeStats, scores: np.ndarray, left: np.ndarray, at: slice
    ) -> np.ndarray:
        """The scores of the splits `left[:, at]`, with any that the criterion bars FORBIDDEN."""
        return scores

    def slack(self, weight: float, top: float) -> float:
        """More than rounding can move one gain, if no row's s / w exceeds `top`."""
        return 1e-12 * weight * weight * top

    def unit(self) -> float:
        """From terms to impurity as users know it."""
        return 1.0

    def is_quadratic(self) -> bool:
        """If so, targets may be shifted, and the two classes of a node gain alike. If not, numeric
        targets must not be negative."""
        return False

    def add_rows(
        self, stats: NodeStats, rows: NodeRows, to: Destinations, sums: np.ndarray
    ) -> None:
        """Add tabulated rows to bins of a flat histogram."""
        raise NotImplementedError

    def add_up_to(
        self, stats: NodeStats, rows: NodeRows, ranks: np.ndarray, rank: int, sums: np.ndarray
    ) -> None:
        """Add the tabulated rows that rank no higher to one bin, but for what only bounds need."""
        raise NotImplementedError

    def sum_left(
        self,
        stats: NodeStats,
        rows: NodeRows,
        thresholds: np.ndarray,
        values: np.ndarray,
        left: np.ndarray,
        at: slice,
    ) -> None:
        """Set `left[:, at]` to the statistics of the rows up to each threshold. A row has one of
        `values` for them all, or one for each."""
        raise NotImplementedError

    def complete(self, stats: NodeStats, left: np.ndarray, n: int) -> None:
        """Fill in any statistics that follow from the others."""

    def bound(self, stats: NodeStats, statistic: int, left: np.ndarray, bins: slice) -> np.ndarray:
        """The most that one sum can gain at a threshold inside each bin."""
        raise NotImplementedError

    def top(self, statistic: int) -> float:
        """The most that a row adds to a sum, for each unit of its weight."""
        return 1.0


@compiled_methods
class Squares(SumCriterion):
    """Gini impurity and squared error both maximise Σ s² / w."""

    def term(self, s: Vector, w: Vector) -> Vector:
        return s * s / w  # only leaves call this, so w is never 0

    def gain(self, s: Vector, w: Vector, total: float, weight: float) -> np.ndarray:
        # Rearranged so that it does not cancel, and so that mirrored splits tie exactly.
        excess = s * (weight - w) - (total - s) * w
        return excess * excess  # type: ignore[return-value]

    def divisor(self, w: Vector, weight: float) -> Vector:
        return maximum(w * (weight - w), TINY)

    def slack(self, weight: float, top: float) -> float:
        return 1e-13 * ((weight * top) * (weight * top))  # `**` is slow to compile

    def is_quadratic(self) -> bool:
        return True


@compiled_methods
class Logarithms(SumCriterion):
    """Entropy and Poisson deviance both maximise Σ s log(s / w)."""

    def term(self, s: Vector, w: Vector) -> Vector:
        return s * log(maximum(s, TINY) / maximum(w, TINY))
