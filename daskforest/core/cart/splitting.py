"""Splitting one node: draw features, find their best cut, and part the rows by it."""

from typing import Any, NamedTuple

import numpy as np

from daskforest.core.arrays.moving import partition
from daskforest.core.arrays.ordering import neighbours
from daskforest.core.cart.buckets import Cells, search_buckets
from daskforest.core.cart.criteria import SideLimits, threshold_between
from daskforest.core.cart.cuts import narrow_line, sign_of
from daskforest.core.cart.lines import (
    BATCH,
    GONE,
    Lines,
    enter_node,
    load_lines,
    put_missing_first,
    read_feature,
)
from daskforest.core.cart.medians import Deviations, search_medians
from daskforest.core.cart.ranks import RankedTable, value_of
from daskforest.core.cart.rules import (
    Rules,
    draw_feature,
    is_worth_it,
    settle_bounds,
    settle_missing,
    side_limits,
)
from daskforest.core.cart.targets import Frame
from daskforest.core.jit import step, varies


class Splitter(NamedTuple):
    """The choices and the working space that serve every node of a tree."""

    cuts: Any
    constraints: Any
    lines: Lines
    space: Cells | Deviations
    deck: np.ndarray  # the features, in order between nodes
    drawn: np.ndarray
    best: np.ndarray


class Search(NamedTuple):
    """One node's search for its cut."""

    target: Any
    constraints: Any
    frame: Frame
    limits: SideLimits
    node: Any
    best: Any
    rows: np.ndarray
    weights: np.ndarray


@varies
def _search(space: Cells, search: Search, table: RankedTable, lines: Lines, n_lines: int) -> None:
    search_buckets(search, table, lines, n_lines, space)


@_search.register
def _search_by_medians(
    space: Deviations, search: Search, table: RankedTable, lines: Lines, n_lines: int
) -> None:
    search_medians(search, table, lines, n_lines, space)


@step
def split_node(
    splitter: Splitter,
    table: RankedTable,
    target: Any,
    rules: Rules,
    node: Any,
    frame: Frame,
    bag: tuple[np.ndarray, np.ndarray],
    children: tuple[np.ndarray, np.ndarray],
) -> bool:
    """If the node has a cut worth making, note it, and copy its rows and weights to `children`."""
    rows, weights = bag
    lines, deck, drawn, best = splitter.lines, splitter.deck, splitter.drawn, splitter.best[0]
    limits = side_limits(rules, node, frame)
    search = Search(target, splitter.constraints, frame, limits, node, best, rows, weights)
    best.score, n_drawn, any_varied = -1.0, 0, False
    enter_node(table, rows, lines)
    while n_drawn < len(deck) and (n_drawn < rules.max_features or not any_varied):
        stop = n_drawn + max(1, min(BATCH, rules.max_features - n_drawn))
        for draw in range(n_drawn, stop):
            drawn[draw] = draw_feature(node.key, draw, deck)
        best.slot = GONE
        n_lines = load_lines(table, drawn[n_drawn:stop], n_drawn, rows, lines)
        if n_lines:
            for j in range(n_lines):
                narrow_line(splitter.cuts, table, node, lines.records[j])
            _search(splitter.space, search, table, lines, n_lines)
            any_varied = True
        n_drawn = stop
    for draw in range(n_drawn):  # only a drawn feature's own place was written to
        deck[drawn[draw]] = drawn[draw]
    if not is_worth_it(rules, best.score, frame):
        return False

    feature, missing_key = best.feature, table.features[best.feature].missing_key
    shift, n, has_missing = best.missing_left, len(rows), False
    if best.slot == GONE:
        drawn[0], best.slot = feature, 0
        has_missing = read_feature(table, drawn[:1], rows, lines)
    keys = lines.keys[best.slot]
    if shift:
        put_missing_first(keys, n, missing_key)
    below, above = neighbours(keys, n, best.key)
    if shift and below == 0:  # gaps against all else are kept on the right
        read_feature(table, drawn[:1], rows, lines)
        shift, below, above = 0, missing_key - 1, missing_key
        best.left_value, best.right_value = best.right_value, best.left_value
    node.n_left = partition(keys, n, below, bag, children)
    node.feature, node.gain, node.threshold = feature, best.score * frame.gain_unit, best.threshold
    node.below, node.above = below - shift, above - shift
    settle_missing(node, has_missing, shift == 1)
    settle_bounds(node, sign_of(splitter.constraints, feature), best.left_value, best.right_value)
    return True


@step
def settle_threshold(cuts: Any, table: RankedTable, node: Any) -> None:
    """Turn a split's cut from keys into a value."""
    if node.above == table.features[node.feature].missing_key:
        node.threshold = np.inf
    elif not cuts.is_random:
        low = value_of(table, node.feature, node.below)
        node.threshold = threshold_between(low, value_of(table, node.feature, node.above))
