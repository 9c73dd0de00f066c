"""Scores and bounds from `running` sums: columns x cells, each the total up to that cell."""

from typing import Any

import numpy as np

from daskforest.core.arrays.elementwise import apply
from daskforest.core.cart.criteria import SideLimits, add_gain, allowed, may_hold_cut, slack
from daskforest.core.cart.targets import WEIGHT, Frame, add_bounds, channel_of
from daskforest.core.jit import step


@step
def score_cuts(
    target: Any, frame: Frame, limits: SideLimits, running: np.ndarray, n: int, scores: np.ndarray
) -> None:
    """Score the cut after each of n cells: FORBIDDEN, or not negative."""
    w = running[WEIGHT]
    apply(allowed, (running[limits.rows_column], w), limits, n, scores)
    for column in range(frame.first, frame.stop, frame.stride):
        apply(add_gain, (scores, running[column], w), channel_of(target, frame, column), n, scores)


@step
def bound_buckets(
    target: Any, frame: Frame, limits: SideLimits, running: np.ndarray, n: int, bounds: np.ndarray
) -> float:
    """Bound the score of the cuts inside cells 1 to n - 1. Returns the slack for rounding:
    a bucket must be searched if its bound reaches the best score less that."""
    rows, w, out, margin = running[limits.rows_column], running[WEIGHT], bounds[1:], 0.0
    apply(may_hold_cut, (rows, rows[1:], w, w[1:]), limits, n - 1, out)
    for column in range(frame.first, frame.stop, frame.stride):
        channel = channel_of(target, frame, column)
        add_bounds(target, channel, running, column, n - 1, out)
        margin += slack(target.loss, frame.weight, channel.top)
    return margin


@step
def side_means(left: tuple, constants: tuple) -> tuple:
    """The mean target, or the second class's share, on each side of a cut."""
    (s, w), (frame, total) = left, constants
    right = (total - s) / (frame.weight - w)
    return frame.origin + s / w / frame.scale, frame.origin + right / frame.scale
