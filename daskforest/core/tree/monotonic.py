"""Monotonic constraints: which splits they forbid, and the bounds that they hand down the tree.

`signs` has each feature's constraint, or is None if there are none. Numba then compiles nothing
behind a test of that argument, which spares other forests the time.
"""

from typing import Any

import numpy as np

from daskforest.core.arrays.vectors import vectorised, where, within
from daskforest.core.jit import step
from daskforest.core.tree.leaves import Entries
from daskforest.core.tree.nodes import WEIGHT, Record
from daskforest.core.tree.stopping import FORBIDDEN

type Signs = np.ndarray | None
type Problem = Any  # `search.Problem`


@step
def sign_of(signs: Signs, feature: int) -> float:
    if signs is None:
        return 0.0
    return signs[feature]


@step
def is_monotonic(sign: float, node: Record, left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Whether the values of a split's sides are in order, and within the node's bounds."""
    inside = (left >= node.lower) & (left <= node.upper) & (right >= node.lower)
    return inside & (right <= node.upper) & ((right - left) * sign >= 0)


@step
def _side_values(problem: Problem, left: np.ndarray, at: slice | int) -> tuple:
    """The mean target, or the second class's share, on each side."""
    stats = problem.stats
    s, w = left[stats.stop - 1][at], left[WEIGHT][at]
    right = (problem.criterion.totals[stats.stop - 1] - s) / (stats.weight - w)
    return stats.origin + s / w / stats.scale, stats.origin + right / stats.scale


@step
def forbid_reversals(
    signs: Signs, problem: Problem, feature: int, left: np.ndarray, span: slice, scores: np.ndarray
) -> None:
    """Among one feature's splits."""
    if signs is not None and signs[feature] != 0:
        for i in vectorised(span.start, span.stop):
            on_left, on_right = _side_values(problem, left, i)
            in_order = is_monotonic(signs[feature], problem.node, on_left, on_right)
            scores[i] = where(within(i, in_order, True), scores[i], FORBIDDEN)


@step
def note_side_values(signs: Signs, problem: Problem, left: np.ndarray, at: int) -> None:
    """Of the split that has just become the best."""
    if signs is not None:
        best = problem.best.split[0]
        best.left_value, best.right_value = _side_values(problem, left, at)


@step
def bound_children(signs: Signs, feature: int, best: Record, left: Record, right: Record) -> None:
    """Each side stays on its own side of their midpoint."""
    if signs is not None and signs[feature] != 0:
        middle = best.left_value / 2 + best.right_value / 2
        rise = best.right_value - best.left_value
        if rise > 0 or (rise == 0 and signs[feature] > 0):
            left.upper = right.lower = middle
        else:
            left.lower = right.upper = middle


@step
def clip_value(signs: Signs, node: Record, width: int, out: Entries) -> None:
    """Hold the node's one value, or its second class's share, within its bounds."""
    if signs is not None:
        first, last = node.value_start, node.value_start + node.value_count - 1
        value = out.values[last] if out.columns[last] == width - 1 else 0.0
        value = min(max(value, node.lower), node.upper)
        out.columns[first], out.values[first] = 0, 1 - value
        out.columns[first + width - 1], out.values[first + width - 1] = width - 1, value
        node.value_count = width
