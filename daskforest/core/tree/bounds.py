"""The most that a threshold inside a bin could score, from the bin's sums alone.

Moving a bin's rows left one at a time, in any order, takes the left side's (sum, weight) through a
polygon. The gain is convex, so over that polygon it is greatest at a corner. docs/algorithm.md
has a picture.
"""

from typing import NamedTuple

import numpy as np

from daskforest.core.arrays.vectors import maximum, minimum, shifted
from daskforest.core.jit import step
from daskforest.core.tree.criteria.base import SumCriterion


class Edges(NamedTuple):
    """A statistic left of the lower edges of some bins, and left of their upper edges."""

    before: np.ndarray
    after: np.ndarray


@step
def edges_of(statistic: np.ndarray, bins: slice) -> Edges:
    return Edges(statistic[shifted(bins, -1)], statistic[bins])


@step
def _greater_gain(
    criterion: SumCriterion, a: tuple, b: tuple, total: float, weight: float
) -> np.ndarray:
    """At two corners (s, w), over a common divisor."""
    under_a, under_b = criterion.divisor(a[1], weight), criterion.divisor(b[1], weight)
    at_a = criterion.gain(a[0], a[1], total, weight) * under_b
    at_b = criterion.gain(b[0], b[1], total, weight) * under_a
    return maximum(at_a, at_b) / (under_a * under_b)


@step
def class_bound(
    criterion: SumCriterion, s: Edges, w: Edges, total: float, weight: float
) -> np.ndarray:
    """No threshold beats moving just this class's rows left, or just the others."""
    own = s.after - s.before
    these, others = (s.after, w.before + own), (s.before, w.after - own)
    return _greater_gain(criterion, these, others, total, weight)


class Spread(NamedTuple):
    """A node's scaled targets lie between 0 and `top`, and their mean is near `centre`."""

    top: float
    centre: float
    total: float
    weight: float


@step
def number_bound(
    criterion: SumCriterion, s: Edges, w: Edges, above_centre: Edges, spread: Spread
) -> np.ndarray:
    """No threshold beats packing all that lies above the centre into rows at the top, all that
    lies below it into rows at 0, and moving one of the packs across either edge."""
    top, centre, total, weight = spread
    in_bin, above = w.after - w.before, above_centre.after - above_centre.before
    below = above - (s.after - s.before) + in_bin * centre
    at_top = minimum(above * (1.0 / (top - centre)), in_bin)
    at_zero = minimum(below * (1.0 / centre), in_bin)
    top_first = s.before + at_top * top, w.before + at_top
    top_last = s.after - at_top * top, w.after - at_top
    zero_first, zero_last = (s.before, w.before + at_zero), (s.after, w.after - at_zero)
    return maximum(
        _greater_gain(criterion, top_first, zero_first, total, weight),
        _greater_gain(criterion, top_last, zero_last, total, weight),
    )
