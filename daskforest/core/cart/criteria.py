"""What a cut gains, and the most that any cut inside a bucket could gain.

A *channel* is one additive sum S beside the weight W: a class's weight, or a target's weighted
sum in fixed point. Gini and squared error both maximise ΣS²/W over the two sides; entropy and
Poisson both maximise ΣS·log(S/W). Every formula here takes scalars or whole arrays.
"""

from typing import Any, NamedTuple

import numpy as np

from daskforest.core.arrays.elementwise import choose, larger, log
from daskforest.core.jit import step, varies

FORBIDDEN = -np.inf
_TINY = 1e-30
F = np.float64


class Squared(NamedTuple):
    factor: float = 1.0
    squares: bool = True


class Logarithmic(NamedTuple):
    factor: float  # from natural logarithms to the criterion's own unit
    least_sum: float  # Poisson deviance is infinite on a side whose targets are all zero
    squares: bool = False


Loss = Squared | Logarithmic
LOSSES: dict[str, Loss] = {
    "gini": Squared(),
    "squared_error": Squared(),
    "entropy": Logarithmic(1.4426950408889634, 0.0),
    "poisson": Logarithmic(1.0, 1.0),
}


class Channel(NamedTuple):
    """A node's totals in one channel. Each row's S/W lies between 0 and `top`."""

    loss: Loss
    weight: float
    total: float
    top: float
    centre: float  # near the mean


@varies
def term(loss: Squared, s: Any, w: Any) -> Any:
    return s * s / w


@term.register
def _log_term(loss: Logarithmic, s: Any, w: Any) -> Any:
    return s * log(larger(s, _TINY) / larger(w, _TINY))


@varies
def gain(loss: Squared, s: Any, w: Any, total: float, weight: float) -> Any:
    """The gain of putting (s, w) on the left, times the node's weight."""
    # The terms' difference, rearranged so that it does not cancel and mirrored cuts tie exactly.
    excess = s * (weight - w) - (total - s) * w
    return excess * excess / larger(w * (weight - w), _TINY)


@gain.register
def _log_gain(loss: Logarithmic, s: Any, w: Any, total: float, weight: float) -> Any:
    sides = term(loss, s, w) + term(loss, total - s, weight - w)
    return larger(sides - term(loss, total, weight), 0.0) * weight


@varies
def gain_if_defined(loss: Squared, s: Any, w: Any, total: float, weight: float) -> Any:
    return gain(loss, s, w, total, weight)


@gain_if_defined.register
def _log_gain_if_defined(loss: Logarithmic, s: Any, w: Any, total: float, weight: float) -> Any:
    defined = (s >= loss.least_sum) & (total - s >= loss.least_sum)
    return choose(defined, gain(loss, s, w, total, weight), FORBIDDEN)


@varies
def slack(loss: Squared, weight: float, top: float) -> float:
    """More than rounding can move one channel's gain or bound."""
    return 1e-13 * (weight * top) ** 2


@slack.register
def _log_slack(loss: Logarithmic, weight: float, top: float) -> float:
    return 1e-12 * weight * weight * top


class SideLimits(NamedTuple):
    """Each side of a cut needs this many rows and this much weight."""

    rows_column: int  # the weight's, where one row is enough
    min_rows: float
    max_rows: float
    min_weight: float
    max_weight: float


@step
def allowed(left: tuple, limits: SideLimits) -> Any:
    """The score to start from: 0 for a cut that may be made."""
    rows, w = left
    enough_rows = (rows >= limits.min_rows) & (rows <= limits.max_rows)
    enough_weight = (w >= limits.min_weight) & (w <= limits.max_weight)
    return choose(enough_rows & enough_weight, 0.0, FORBIDDEN)


@step
def may_hold_cut(edges: tuple, limits: SideLimits) -> Any:
    """The bound to start from: 0 for a bucket with room for an allowed cut inside it."""
    rows_before, rows_after, w_before, w_after = edges
    by_rows = (rows_after > limits.min_rows) & (rows_before < limits.max_rows)
    by_weight = (w_after > limits.min_weight) & (w_before < limits.max_weight)
    return choose(by_rows & by_weight & (w_after > w_before), 0.0, FORBIDDEN)


@step
def add_gain(left: tuple, channel: Channel) -> Any:
    score, s, w = left
    return score + gain_if_defined(channel.loss, s, w, channel.total, channel.weight)


# The gain is convex in (S, W), so over the region that a bucket's partial sums can reach, it is
# greatest at a corner.


@step
def add_class_bound(edges: tuple, channel: Channel) -> Any:
    """No cut beats moving just this class's rows left, or just the others."""
    bound, s_before, s_after, w_before, w_after = edges
    loss, weight, total, _, _ = channel
    own = s_after - s_before
    return bound + larger(
        gain(loss, s_after, w_before + own, total, weight),
        gain(loss, s_before, w_after - own, total, weight),
    )


@step
def add_number_bound(edges: tuple, channel: Channel) -> Any:
    """No cut beats packing all that lies above the centre into rows at the top, all that lies
    below it into rows at 0, and moving one pack across either edge."""
    bound, s_before, s_after, w_before, w_after, above_before, above_after = edges
    loss, weight, total, top, centre = channel
    w, above = w_after - w_before, above_after - above_before
    below = above - (s_after - s_before) + w * centre
    at_top = -larger(-w, above * (-1.0 / (top - centre)))
    at_zero = -larger(-w, below * (-1.0 / centre))
    from_before = larger(
        gain(loss, s_before + at_top * top, w_before + at_top, total, weight),
        gain(loss, s_before, w_before + at_zero, total, weight),
    )
    from_after = larger(
        gain(loss, s_after - at_top * top, w_after - at_top, total, weight),
        gain(loss, s_after, w_after - at_zero, total, weight),
    )
    return bound + larger(from_before, from_after)


@step
def keep_monotonic(sign: Any, left: Any, right: Any, lower: float, upper: float, score: Any) -> Any:
    """Forbid a cut on a constrained feature whose sides are out of order or out of bounds."""
    inside = (left >= lower) & (left <= upper) & (right >= lower) & (right <= upper)
    return choose((sign == 0) | (inside & ((right - left) * sign >= 0)), score, FORBIDDEN)


@step
def threshold_between(low: float, high: float) -> float:
    """The midpoint, unless rounding or an infinity would break `low <= threshold < high`."""
    return _settle(low / 2 + high / 2, low, high)


@step
def threshold_at(fraction: float, low: float, high: float) -> float:
    """An extra tree's threshold, `fraction` of the way from `low` to `high`."""
    return _settle(max(low, -1e308) * (1 - fraction) + min(high, 1e308) * fraction, low, high)


@step
def _settle(point: float, low: float, high: float) -> float:
    """On decimal grids, rows lie within rounding of a midpoint, and tools that work in float32
    would send them the other way. So where float32 rounds the data and there is ample room, the
    threshold moves up to the last number that float32 rounds as it does the point."""
    if not low <= point < high:
        return low
    if 1e-37 < abs(point) < 1e38 and (F(np.float32(low)) != low or F(np.float32(high)) != high):
        bits = F(np.float32(point)).view(np.int64)
        half_step = 2**28 - (bits >> 29 & 1)  # ties round to even
        edge = np.int64(bits + half_step if point > 0 else bits - half_step).view(F)
        if edge - point < (high - point) / 64:
            return edge
    return point
