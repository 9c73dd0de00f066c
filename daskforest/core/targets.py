"""A node's targets as integers that add in any order.

A node is summed up in three steps, each of which also works on blocks of its rows: `measure`
(merge the blocks' `tally` or `extremes`), `frame_node`, then `load_amounts` (add the quads'
`totals`). A node that keeps its value goes on to `measure_spread` (add) and `record_value`.

Sums are kept by *column*. Each row adds a quad of four columns: 1, its weight, and either its
weight under each of two classes, or its scaled target and the part of that above the centre.
Further outputs add further quads; with more classes, each has a column after the first quad.
"""

from typing import Any, NamedTuple

import numpy as np

from daskforest.core.arrays.elementwise import apply, fill, larger, power_below
from daskforest.core.arrays.machine import buffer
from daskforest.core.arrays.moving import take
from daskforest.core.arrays.summing import (
    add_at,
    add_quads,
    add_to_columns,
    survey,
    tabulate,
    total,
)
from daskforest.core.criteria import Channel, Loss, add_class_bound, add_number_bound, term
from daskforest.core.jit import step, varies

ROWS, WEIGHT, SUM, ABOVE = range(4)
QUAD = 4
LOW, HIGH, MOMENT, MASS = range(4)  # the columns of `extremes`
I64, U32 = np.int64, np.uint32


class Classes(NamedTuple):
    loss: Loss
    labels: np.ndarray  # outputs x rows; each output's codes follow the previous output's
    n_columns: int  # the most that a node can need
    skips_quads: bool  # if the search needs no row counts, the classes' columns tell the weight
    quads: np.ndarray
    totals: np.ndarray
    tally: np.ndarray  # the node's weight by label
    found: np.ndarray  # the node's labels, and then their columns
    column_of: np.ndarray
    label_of: np.ndarray


class Numbers(NamedTuple):
    loss: Loss
    values: np.ndarray  # outputs x rows
    n_columns: int
    quads: np.ndarray
    totals: np.ndarray
    extremes: np.ndarray  # the node's, for each output
    found: np.ndarray  # the node's values
    spreads: np.ndarray


class Frame(NamedTuple):
    """How one node's sums are laid out and scaled."""

    weight: float
    impure: bool
    first_summed: int  # `add_rows` fills the columns in range(first_summed, width)
    width: int
    first: int  # the channels to score are the columns in range(first, stop, stride)
    stop: int
    stride: int
    scale: float  # a target y is summed as (y - origin) * scale
    origin: float  # of the first output
    gain_unit: float  # from a score to the fall in weight x impurity


def _quads(n_outputs: int, n_rows: int) -> np.ndarray:
    return buffer(n_outputs, QUAD * n_rows, dtype=I64).reshape(n_outputs, -1, QUAD)


def make_classes(loss: Loss, labels: np.ndarray, n_labels: int, n_rows: int) -> Classes:
    n_columns = QUAD + n_labels + 1
    return Classes(
        loss,
        labels,
        n_columns,
        False,
        _quads(1, n_rows),
        np.empty(n_columns, I64),
        np.empty(n_labels, I64),
        buffer(len(labels), n_rows, dtype=U32),
        np.empty(n_labels, np.uint32),
        np.empty(n_columns, np.uint32),
    )


def make_numbers(loss: Loss, values: np.ndarray, n_rows: int) -> Numbers:
    n_outputs = len(values)
    return Numbers(
        loss,
        values,
        QUAD * n_outputs,
        _quads(n_outputs, n_rows),
        np.empty(QUAD * n_outputs, I64),
        np.empty((n_outputs, 4)),
        np.empty((n_outputs, n_rows)),
        np.empty(n_outputs, I64),
    )


@varies
def measure(target: Numbers, rows: np.ndarray, weights: np.ndarray) -> None:
    for output in range(len(target.values)):
        low, high, moment, mass = survey(target.values[output], rows, weights, target.found[output])
        target.extremes[output, LOW], target.extremes[output, HIGH] = low, high
        target.extremes[output, MOMENT], target.extremes[output, MASS] = moment, mass


@measure.register
def _measure_classes(target: Classes, rows: np.ndarray, weights: np.ndarray) -> None:
    found, tally, totals = target.found, target.tally, target.totals
    fill(tally, 0, len(tally), 0)
    for output in range(len(target.labels)):
        take(target.labels[output], rows, len(rows), found[output])
        if _is_binary(target):  # the quads are known already, and their totals are the tally
            tabulate(_class_quad, (found[0], weights), (U32(0), U32(1)), target.quads[0], totals, 0)
            tally[0], tally[1] = totals[SUM + 1], totals[SUM]
        else:
            add_at(found[output], weights, len(rows), tally)


@step
def _is_binary(target: Classes) -> bool:
    return len(target.tally) == 2 and len(target.labels) == 1


@varies
def frame_node(target: Numbers) -> Frame:
    extremes, n_outputs = target.extremes, len(target.extremes)
    span, impure = 0.0, False
    for output in range(n_outputs):
        span = max(span, extremes[output, HIGH] - _origin(target, output))
        impure |= extremes[output, HIGH] > extremes[output, LOW]
    weight, width = extremes[0, MASS], QUAD * n_outputs
    # A power of two rounds nothing, so whole-number targets tie exactly.
    scale = power_below(2.0**52 / max(span * weight, 1e-280))
    unit = 1 / (weight * n_outputs * scale) / (scale if target.loss.squares else 1.0)
    return Frame(weight, impure, 0, width, SUM, width, QUAD, scale, _origin(target, 0), unit)


@frame_node.register
def _frame_classes(target: Classes) -> Frame:
    n_outputs, width, mass = len(target.labels), QUAD, 0
    for label in range(len(target.tally)):
        held = target.tally[label]
        target.column_of[label], target.label_of[width], target.totals[width] = width, label, held
        width, mass = width + int(held > 0), mass + held
    weight = float(mass // n_outputs)
    unit, impure = target.loss.factor / (weight * n_outputs), width - QUAD > n_outputs
    if n_outputs > 1 or width != QUAD + 2:
        return Frame(
            weight, impure, QUAD * target.skips_quads, width, QUAD, width, 1, 1.0, 0.0, unit
        )
    if target.loss.squares:  # the two classes gain the same
        return Frame(weight, impure, 0, QUAD, SUM, SUM + 1, 1, 1.0, 0.0, 2 * unit)
    return Frame(weight, impure, 0, QUAD, SUM, QUAD, 1, 1.0, 0.0, unit)


@step
def _origin(target: Numbers, output: int) -> float:
    """Poisson sums may be scaled, but not shifted."""
    return target.extremes[output, LOW] if target.loss.squares else 0.0


@varies
def channel_of(target: Numbers, frame: Frame, column: int) -> Channel:
    output = column // QUAD
    origin = _origin(target, output)
    top = max((target.extremes[output, HIGH] - origin) * frame.scale, 1.0)
    mean = (target.extremes[output, MOMENT] / frame.weight - origin) * frame.scale
    centre = min(max(mean, top * 1e-12), top * (1 - 1e-12))
    return Channel(target.loss, frame.weight, float(target.totals[column]), top, centre)


@channel_of.register
def _class_channel(target: Classes, frame: Frame, column: int) -> Channel:
    return Channel(target.loss, frame.weight, float(target.totals[column]), 1.0, 0.5)


@step
def _number_quad(y: Any, w: Any, constants: tuple) -> tuple:
    origin, scale, centre = constants
    s = I64(w * ((y - origin) * scale))
    return 1, w, s, larger(s - I64(w * centre), 0)


@step
def _class_quad(label: Any, w: Any, pair: tuple) -> tuple:
    return 1, w, w & -I64(label == pair[1]), w & -I64(label == pair[0])


@varies
def load_amounts(target: Numbers, frame: Frame, weights: np.ndarray) -> None:
    for output in range(len(target.values)):
        centre = channel_of(target, frame, QUAD * output + SUM).centre
        constants = _origin(target, output), frame.scale, centre
        found, quads = target.found[output], target.quads[output]
        tabulate(_number_quad, (found, weights), constants, quads, target.totals, QUAD * output)


@load_amounts.register
def _load_classes(target: Classes, frame: Frame, weights: np.ndarray) -> None:
    if _is_binary(target):
        return
    pair = target.label_of[QUAD], target.label_of[QUAD + 1]
    if not frame.first_summed:
        tabulate(_class_quad, (target.found[0], weights), pair, target.quads[0], target.totals, 0)
    if frame.width > QUAD:
        for output in range(len(target.labels)):
            take(target.column_of, target.found[output], len(weights), target.found[output])


class Placement(NamedTuple):
    """In each of `n_lines` lines j, the node's row `items[i]` falls in cell `cells[j, i]`."""

    cells: np.ndarray
    n_lines: int
    items: np.ndarray
    n: int


@varies
def add_rows(
    target: Numbers, frame: Frame, weights: np.ndarray, placement: Placement, sums: np.ndarray
) -> None:
    """Add rows' amounts to their cells, of `frame.width` columns each."""
    cells, n_lines, items, n = placement
    for output in range(len(target.values)):
        add_quads(
            cells, n_lines, items, n, target.quads[output], frame.width, sums[QUAD * output :]
        )


@add_rows.register
def _add_class_rows(
    target: Classes, frame: Frame, weights: np.ndarray, placement: Placement, sums: np.ndarray
) -> None:
    cells, n_lines, items, n = placement
    if not frame.first_summed:
        add_quads(cells, n_lines, items, n, target.quads[0], frame.width, sums)
    if frame.width > QUAD:
        for output in range(len(target.labels)):
            columns = target.found[output]
            add_to_columns(cells, n_lines, items, n, columns, weights, frame.width, sums)


@varies
def add_bounds(
    target: Numbers, channel: Channel, running: np.ndarray, column: int, n: int, bounds: np.ndarray
) -> None:
    """Add one channel's bound for the n buckets between consecutive `running` sums."""
    s, w, above = running[column], running[WEIGHT], running[column + 1]
    edges = bounds, s, s[1:], w, w[1:], above, above[1:]
    apply(add_number_bound, edges, channel, n, bounds)


@add_bounds.register
def _add_class_bounds(
    target: Classes, channel: Channel, running: np.ndarray, column: int, n: int, bounds: np.ndarray
) -> None:
    s, w = running[column], running[WEIGHT]
    apply(add_class_bound, (bounds, s, s[1:], w, w[1:]), channel, n, bounds)


@step
def _spread(y: Any, w: Any, constants: tuple) -> Any:
    loss, origin, scale, norm = constants
    return I64(w * (term(loss, (y - origin) * scale, 1.0) / norm))


@step
def _spread_norm(target: Numbers, frame: Frame) -> float:
    return 2.0**52 / frame.weight if target.loss.squares else 1.0


@varies
def measure_spread(target: Numbers, frame: Frame, weights: np.ndarray) -> None:
    """Sum what the rows would score if each were a leaf, which the node's impurity needs."""
    for output in range(len(target.values)):
        constants = target.loss, _origin(target, output), frame.scale, _spread_norm(target, frame)
        target.spreads[output] = total(_spread, target.found[output], weights, constants)


@measure_spread.register
def _classes_have_no_spread(target: Classes, frame: Frame, weights: np.ndarray) -> None:
    pass


@varies
def record_value(
    target: Numbers, frame: Frame, columns: np.ndarray, values: np.ndarray, start: int
) -> tuple[int, float]:
    """Write the node's value from `start` on; returns where it stops, and the impurity."""
    cost = 0.0
    for output in range(len(target.values)):
        value = target.extremes[output, LOW]
        if target.extremes[output, HIGH] > value:
            s = float(target.totals[QUAD * output + SUM])
            value = _origin(target, output) + s / frame.weight / frame.scale
            spread = target.spreads[output] * _spread_norm(target, frame)
            cost += max(spread - term(target.loss, s, frame.weight), 0.0)
        columns[start + output], values[start + output] = output, value
    return start + len(target.values), cost * frame.gain_unit


@record_value.register
def _record_shares(
    target: Classes, frame: Frame, columns: np.ndarray, values: np.ndarray, start: int
) -> tuple[int, float]:
    cost = 0.0
    for column in range(QUAD, QUAD + 2 if frame.width == QUAD else frame.width):
        share = target.totals[column] / frame.weight
        columns[start], values[start], start = target.label_of[column], share, start + 1
        cost += share * term(target.loss, 1.0, 1.0) - term(target.loss, share, 1.0)
    return start, cost * target.loss.factor / len(target.labels)
