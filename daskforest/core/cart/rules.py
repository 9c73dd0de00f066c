"""When a node may split, and what it draws. Both plans of training go by these."""

from typing import Any, NamedTuple

import numpy as np

from daskforest.core.cart.criteria import SideLimits
from daskforest.core.cart.targets import ROWS, WEIGHT, Frame
from daskforest.core.jit import step
from daskforest.core.tree.seeds import CHILD, U, derive
from daskforest.core.tree.settings import TreeSettings

_NO_LIMIT = 2**62


class Rules(NamedTuple):
    """Settings as plain numbers, with weights in one tree's units."""

    max_features: int
    max_depth: int
    min_split_rows: int
    min_leaf_rows: int
    min_leaf_weight: float
    min_gain: float
    keeps_split_values: bool  # where children cannot tell them, or a split may be undone


def make_rules(settings: TreeSettings, bag_weight: float) -> Rules:
    return Rules(
        int(settings.max_features),
        _NO_LIMIT if settings.max_depth is None else int(settings.max_depth),
        int(max(settings.min_samples_split, 2 * settings.min_samples_leaf)),
        int(settings.min_samples_leaf),
        max(1.0, float(settings.min_weight_fraction_leaf * bag_weight)),
        float(settings.min_impurity_decrease * bag_weight),
        settings.has_own_split_values or bool(settings.max_leaf_nodes or settings.ccp_alpha),
    )


@step
def may_split(rules: Rules, node: Any, frame: Frame) -> bool:
    large = node.rows >= rules.min_split_rows and frame.weight >= 2 * rules.min_leaf_weight
    return frame.impure and large and node.depth < rules.max_depth


@step
def is_worth_it(rules: Rules, score: float, frame: Frame) -> bool:
    """A cut of no gain will do unless the user says otherwise: XOR needs one."""
    return score >= 0 and score * frame.gain_unit >= rules.min_gain * (1 - 1e-12)


@step
def side_limits(rules: Rules, node: Any, frame: Frame) -> SideLimits:
    least, rows = rules.min_leaf_weight, float(rules.min_leaf_rows)
    if rows > 1:
        return SideLimits(ROWS, rows, node.rows - rows, least, frame.weight - least)
    return SideLimits(WEIGHT, least, frame.weight - least, least, frame.weight - least)


@step
def draw_feature(key: np.uint64, draw: int, deck: np.ndarray) -> int:
    """A node's next feature: one step of shuffling a `deck` that began in order."""
    other = U(draw) + ((derive(key, draw) >> U(32)) * U(len(deck) - draw) >> U(32))
    feature, deck[other] = deck[other], deck[U(draw)]
    return feature


@step
def settle_missing(node: Any, has_missing: bool, missing_left: bool) -> None:
    """Gaps that the node never saw follow its larger child."""
    node.missing_left = missing_left if has_missing else 2 * node.n_left > node.rows


@step
def start_children(node: Any, left: Any, right: Any) -> None:
    left.key, right.key = derive(node.key, CHILD), derive(node.key, CHILD + 1)
    left.rows, right.rows = node.n_left, node.rows - node.n_left
    left.start, right.start = node.start, node.start + node.n_left
    left.depth = right.depth = node.depth + 1
    left.lower = right.lower = node.lower
    left.upper = right.upper = node.upper
    if node.left_is_lower:
        left.upper = right.lower = node.middle
    elif node.middle == node.middle:
        left.lower = right.upper = node.middle


@step
def settle_bounds(node: Any, sign: int, left_value: float, right_value: float) -> None:
    """Under a monotonic constraint, each side stays on its own side of their midpoint."""
    node.middle = left_value / 2 + right_value / 2 if sign else np.nan
    tied = left_value == right_value
    node.left_is_lower = sign > 0 if tied or sign == 0 else left_value < right_value
