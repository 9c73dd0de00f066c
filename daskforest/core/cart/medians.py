"""Absolute error: the one criterion that is not a function of sums, so every line is sorted."""

from typing import Any, NamedTuple

import numpy as np

from daskforest.core.arrays.deviations import subtract_deviations
from daskforest.core.arrays.elementwise import apply, choose, fill, find, peak, power_below
from daskforest.core.arrays.machine import PADDING
from daskforest.core.arrays.moving import put, take
from daskforest.core.arrays.ordering import last_at_most, sort, sorting_space
from daskforest.core.arrays.summing import cumulate, total
from daskforest.core.cart.criteria import FORBIDDEN, Squared, allowed
from daskforest.core.cart.cuts import constrain, mark_cells, offer
from daskforest.core.cart.lines import GONE, Lines, put_missing_first, read_feature
from daskforest.core.cart.numbers import HIGH, LOW, Numbers, make_numbers
from daskforest.core.cart.targets import (
    ROWS,
    Frame,
    frame_node,
    load_amounts,
    measure,
    record_value,
)
from daskforest.core.jit import read_only, step

MEDIAN_WEIGHT_BITS = 31  # leaves 30 bits for the targets that weights are multiplied by
U32, I64 = np.uint32, np.int64


class Medians(NamedTuple):
    numbers: Numbers
    ranks: np.ndarray  # outputs x rows
    # For each output, in the node:
    slots: np.ndarray  # each row's place in the order of targets
    levels: np.ndarray  # the targets in fixed point, in that order
    weights: np.ndarray  # in that order
    medians: np.ndarray
    costs: np.ndarray
    counting: np.ndarray
    keys: np.ndarray
    floats: np.ndarray
    sorting: np.ndarray


class Deviations(NamedTuple):
    """Working space for one line."""

    integers: np.ndarray
    links: np.ndarray
    floats: np.ndarray
    feature: np.ndarray


def make_medians(values: np.ndarray, n_rows: int) -> Medians:
    n_outputs, size = len(values), n_rows + PADDING
    ranks = np.array([np.unique(column, return_inverse=True)[1] for column in values], U32)
    return Medians(
        make_numbers(Squared(), values, n_rows),
        read_only(ranks),
        np.empty((n_outputs, size), U32),
        np.empty((n_outputs, size), I64),
        np.empty((n_outputs, size), I64),
        np.empty(n_outputs),
        np.empty(n_outputs, I64),
        np.arange(size, dtype=U32),
        np.empty((n_outputs + 2, size), U32),
        np.zeros((2, size)),
        sorting_space(n_rows),
    )


def make_deviations(n_rows: int) -> Deviations:
    size = n_rows + PADDING
    return Deviations(
        np.zeros((2, size), I64), np.empty((2, size), I64), np.zeros((4, size)), np.empty(1, U32)
    )


@measure.register
def _measure(target: Medians, rows: np.ndarray, weights: np.ndarray) -> None:
    measure(target.numbers, rows, weights)
    for output in range(len(target.ranks)):
        take(target.ranks[output], rows, len(rows), target.keys[output + 2])


@frame_node.register
def _frame(target: Medians) -> Frame:
    frame, n_outputs = frame_node(target.numbers), len(target.ranks)
    scale = power_below(frame.scale * 2.0**8 / n_outputs)  # costs are summed in int64
    return Frame(
        frame.weight, frame.impure, 0, 0, 0, 0, 1, scale, frame.origin, 1 / scale / n_outputs
    )


@step
def _level(y: tuple, constants: tuple) -> Any:
    return I64((y[0] - constants[0]) * constants[1])


@step
def _deviation(level: Any, w: Any, median: int) -> Any:
    return w * abs(level - median)


@load_amounts.register
def _sort_targets(target: Medians, frame: Frame, weights: np.ndarray) -> None:
    n, order, y, running = len(weights), target.keys[0], target.floats[0], target.floats[1]
    for output in range(len(target.ranks)):
        levels, sorted_weights = target.levels[output], target.weights[output]
        take(target.counting, target.counting, n, order)
        sort(target.keys[output + 2], order, n, target.sorting)
        put(target.counting, order, n, target.slots[output])
        take(weights, order, n, sorted_weights)
        take(target.numbers.found[output], order, n, y)
        apply(_level, (y,), (y[0], frame.scale), n, levels)
        cumulate(sorted_weights, n, running[1:])
        upper = last_at_most(running, 0, n - 1, frame.weight / 2)
        lower = upper - int(running[upper] == frame.weight / 2)
        target.medians[output] = y[lower] / 2 + y[upper] / 2
        target.costs[output] = total(_deviation, levels, sorted_weights[:n], levels[upper])


@record_value.register
def _record_medians(
    target: Medians, frame: Frame, columns: np.ndarray, values: np.ndarray, start: int
) -> tuple[int, float]:
    cost, extremes = 0, target.numbers.extremes
    for output in range(len(target.ranks)):
        columns[start + output], values[start + output] = output, extremes[output, LOW]
        if extremes[output, HIGH] > extremes[output, LOW]:
            values[start + output], cost = target.medians[output], cost + target.costs[output]
    return start + len(target.ranks), cost * frame.gain_unit / frame.weight


@step
def _score(cut: tuple, constants: tuple) -> Any:
    gain, rows, w, key, next_key = cut
    limits, is_random, lower_cut, upper_cut = constants
    at_lower = (key <= lower_cut) & (next_key > lower_cut)
    at_upper = (key <= upper_cut) & (next_key > upper_cut)
    counts = choose(is_random, at_lower | at_upper, key < next_key)
    start = allowed((choose(limits.rows_column == ROWS, rows + 0.0, w), w), limits)
    return choose(counts, start + gain, FORBIDDEN)


@step
def _side_medians(levels: tuple, frame: Frame) -> tuple:
    return frame.origin + levels[0] / frame.scale, frame.origin + levels[1] / frame.scale


@step
def search_medians(search: Any, table: Any, lines: Lines, n_lines: int, space: Deviations) -> None:
    """Offer the best cut among the loaded lines."""
    target, n, frame = search.target, len(search.rows), search.frame
    keys, order, slots = lines.keys[0], target.keys[0], target.keys[1]
    gains, weights = space.integers[0], space.integers[1]
    running, scores, left, right = (
        space.floats[0],
        space.floats[1],
        space.floats[2],
        space.floats[3],
    )
    for j in range(n_lines):
        line = lines.records[j]
        space.feature[0] = line.feature
        read_feature(table, space.feature, search.rows, lines)  # over the first line's keys
        if line.missing_left:
            put_missing_first(keys, n, table.features[line.feature].missing_key)
        take(target.counting, target.counting, n, order)
        sort(keys, order, n, target.sorting)
        cost = 0
        for output in range(len(target.ranks)):
            cost += target.costs[output]
        fill(gains, 0, n, cost)
        for output in range(len(target.ranks)):
            ordered = target.levels[output], target.weights[output]
            take(target.slots[output], order, n, slots)
            for side in range(2):
                medians = space.floats[2 + side]
                subtract_deviations(ordered, slots, n, side == 0, space.links, gains, medians)
        take(search.weights, order, n, weights)
        cumulate(weights, n, running)
        cuts = gains, target.counting[1:], running, keys, keys[1:]
        constants = search.limits, line.exact, line.lower_cut, line.upper_cut
        apply(_score, cuts, constants, n - 1, scores)
        mark_cells(search.constraints, line.feature, 0, n)
        constrain(
            search.constraints, _side_medians, (left, right), frame, search.node, n - 1, scores
        )
        score = peak(scores, 0, n - 1)
        if score > search.best.score:
            cut = find(scores, 0, score)
            sides = _side_medians((left[cut], right[cut]), frame)
            offer(search.best, line, score, max(int(keys[cut]), line.low), sides)
    search.best.slot = GONE
