"""Which cuts a node may consider: all or one at random, free or monotonic; and which one wins."""

from typing import Any, NamedTuple

import numpy as np

from daskforest.core.arrays.elementwise import apply, fill
from daskforest.core.arrays.ordering import last_at_most
from daskforest.core.cart.criteria import keep_monotonic, threshold_at
from daskforest.core.cart.lines import GONE
from daskforest.core.cart.ranks import RankedTable, value_of
from daskforest.core.jit import step, varies
from daskforest.core.tree.seeds import RANDOM_CUT, uniform


class EveryCut(NamedTuple):
    is_random: bool = False


class RandomCut(NamedTuple):
    is_random: bool = True


class Free(NamedTuple):
    is_monotonic: bool = False


class Monotonic(NamedTuple):
    by_feature: np.ndarray
    by_cell: np.ndarray


@varies
def narrow_line(cuts: EveryCut, table: RankedTable, node: Any, line: Any) -> None:
    """Leave in the line only the cuts that count."""


@narrow_line.register
def _draw_cut(cuts: RandomCut, table: RankedTable, node: Any, line: Any) -> None:
    low, high = line.low, line.highest_present - line.missing_left
    fraction = uniform(node.key, RANDOM_CUT + line.order // 2)
    ends = value_of(table, line.feature, low), value_of(table, line.feature, high)
    line.threshold = threshold_at(fraction, ends[0], ends[1])
    start = table.features[line.feature].value_start
    if table.features[line.feature].level_start >= 0:
        cut = int(line.threshold)
    elif len(table.narrow_values):
        cut = last_at_most(table.narrow_values, start + low, start + high, line.threshold) - start
    else:
        cut = last_at_most(table.wide_values, start + low, start + high, line.threshold) - start
    line.three_way = line.exact = True
    line.lower_cut, line.upper_cut = cut + line.missing_left, line.highest_present


@varies
def sign_of(constraints: Free, feature: int) -> int:
    return 0


@sign_of.register
def _constrained_sign(constraints: Monotonic, feature: int) -> int:
    return int(constraints.by_feature[feature])


@varies
def mark_cells(constraints: Free, feature: int, start: int, stop: int) -> None:
    """Note which feature some cells belong to, for `constrain`."""


@mark_cells.register
def _mark_signs(constraints: Monotonic, feature: int, start: int, stop: int) -> None:
    fill(constraints.by_cell, start, stop, constraints.by_feature[feature])


@varies
def constrain(
    constraints: Free,
    sides: Any,
    sums: tuple,
    constants: Any,
    node: Any,
    n: int,
    scores: np.ndarray,
) -> None:
    """Forbid the cuts whose two values, `sides(sums, constants)`, break a constraint."""


@constrain.register
def _keep_monotonic(
    constraints: Monotonic,
    sides: Any,
    sums: tuple,
    constants: Any,
    node: Any,
    n: int,
    scores: np.ndarray,
) -> None:
    arrays = constraints.by_cell, scores, sums[0], sums[1]
    apply(_monotonic_score, arrays, (sides, constants, node.lower, node.upper), n, scores)


@step
def _monotonic_score(cell: tuple, context: tuple) -> Any:
    sign, score, a, b = cell
    sides, constants, lower, upper = context
    left, right = sides((a, b), constants)
    return keep_monotonic(sign, left, right, lower, upper, score)


@step
def offer(best: Any, line: Any, score: float, key: int, sides: tuple) -> None:
    """Ties go to the first feature drawn, then to the lowest cut."""
    earlier = line.order < best.order or (line.order == best.order and key < best.key)
    if score > best.score or (score == best.score and earlier):
        best.score, best.key, best.threshold = score, key, line.threshold
        best.feature, best.order, best.missing_left = line.feature, line.order, line.missing_left
        best.slot = line.slot if line.is_plain else GONE
        best.left_value, best.right_value = sides
