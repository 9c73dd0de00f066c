"""When a node may split, and which splits are allowed."""

from typing import NamedTuple

import numpy as np

from daskforest.core.jit import read_only, step
from daskforest.core.tree.nodes import ROWS, WEIGHT, NodeStats, Record
from daskforest.core.tree.settings import TreeSettings

FORBIDDEN = -np.inf  # the score of a split that is not allowed
_NO_LIMIT = 2**62


class Rules(NamedTuple):
    """Settings as plain numbers, with weights in one tree's units."""

    max_features: int
    max_depth: int
    max_leaves: int  # 0 for any number
    min_split_rows: int
    min_leaf_rows: int
    min_leaf_weight: float
    min_gain: float
    keeps_split_values: bool  # where children cannot tell them, or a split may be undone
    signs: np.ndarray | None  # each feature's monotonic constraint, if there are any
    hidden: np.ndarray  # whether this tree may not use each feature; empty if it may use all


def make_rules(settings: TreeSettings, tree_weight: float, hidden: np.ndarray) -> Rules:
    return Rules(
        max_features=int(settings.max_features),
        max_depth=_NO_LIMIT if settings.max_depth is None else int(settings.max_depth),
        max_leaves=int(settings.max_leaf_nodes or 0),
        min_split_rows=int(max(settings.min_samples_split, 2 * settings.min_samples_leaf)),
        min_leaf_rows=int(settings.min_samples_leaf),
        min_leaf_weight=max(1.0, float(settings.min_weight_fraction_leaf * tree_weight)),
        min_gain=float(settings.min_impurity_decrease * tree_weight),
        keeps_split_values=bool(
            settings.has_own_split_values or settings.max_leaf_nodes or settings.ccp_alpha
        ),
        signs=read_only(np.array(settings.monotonic, float)) if any(settings.monotonic) else None,
        hidden=read_only(hidden),
    )


@step
def may_split(rules: Rules, node: Record, stats: NodeStats) -> bool:
    is_large = node.n_rows >= rules.min_split_rows and stats.weight >= 2 * rules.min_leaf_weight
    return stats.impure and is_large and node.depth < rules.max_depth


@step
def is_worth_it(rules: Rules, stats: NodeStats, score: float) -> bool:
    """A split of no gain will do unless the user says otherwise: XOR needs one."""
    return score >= 0 and score * stats.gain_unit >= rules.min_gain * (1 - 1e-12)


class LeftLimits(NamedTuple):
    """The rows and weight that may go left, so that both children are large enough."""

    rows_statistic: int  # the weight, where one row is enough and rows are not counted
    min_rows: float
    max_rows: float
    min_weight: float
    max_weight: float


@step
def left_limits(rules: Rules, node: Record, stats: NodeStats) -> LeftLimits:
    weight, rows = rules.min_leaf_weight, float(rules.min_leaf_rows)
    if rows > 1:
        return LeftLimits(ROWS, rows, node.n_rows - rows, weight, stats.weight - weight)
    return LeftLimits(WEIGHT, weight, stats.weight - weight, weight, stats.weight - weight)


@step
def is_allowed(limits: LeftLimits, rows: np.ndarray, weight: np.ndarray) -> np.ndarray:
    by_rows = (rows >= limits.min_rows) & (rows <= limits.max_rows)
    return by_rows & (weight >= limits.min_weight) & (weight <= limits.max_weight)
