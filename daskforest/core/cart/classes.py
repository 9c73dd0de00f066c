"""Class labels as targets: a node has a column for each class that it holds, and no others."""

from typing import Any, NamedTuple

import numpy as np

from daskforest.core.arrays.elementwise import apply, fill
from daskforest.core.arrays.machine import buffer
from daskforest.core.arrays.moving import take
from daskforest.core.arrays.scattering import Placement, add_quads, add_to_columns, count_at
from daskforest.core.arrays.selecting import list_positive
from daskforest.core.arrays.summing import tabulate
from daskforest.core.cart.criteria import Channel, Loss, add_class_bound, term
from daskforest.core.cart.targets import (
    QUAD,
    SUM,
    WEIGHT,
    Frame,
    add_bounds,
    add_rows,
    channel_of,
    frame_node,
    load_amounts,
    make_quads,
    measure,
    record_value,
)
from daskforest.core.jit import step

I64, U, U32 = np.int64, np.uint64, np.uint32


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


def make_classes(loss: Loss, labels: np.ndarray, n_labels: int, n_rows: int) -> Classes:
    n_columns = QUAD + n_labels + 1
    return Classes(
        loss,
        labels,
        n_columns,
        False,
        make_quads(1, n_rows),
        np.empty(n_columns, I64),
        np.empty(n_labels, I64),
        buffer(len(labels), n_rows, dtype=U32),
        np.empty(n_labels, np.uint32),
        np.empty(n_columns, np.uint32),
    )


@measure.register
def _measure(target: Classes, rows: np.ndarray, weights: np.ndarray) -> None:
    found, tally = target.found, target.tally
    fill(tally, 0, len(tally), 0)
    for output in range(len(target.labels)):
        take(target.labels[output], rows, len(rows), found[output])
        count_at(found[output], weights, len(rows), tally)


@step
def _weight_under(label: Any, w: Any, wanted: Any) -> Any:
    return w & -I64(label == wanted)


@frame_node.register
def _frame_node(target: Classes) -> Frame:
    n_outputs, mass = len(target.labels), 0
    width = QUAD + list_positive(target.tally, target.label_of[QUAD:])
    for column in range(U(QUAD), U(width)):
        target.totals[column] = held = target.tally[target.label_of[column]]
        mass += held
    for column in range(U(QUAD), U(width)):
        target.column_of[target.label_of[column]] = column - U(QUAD)
    weight = float(mass // n_outputs)
    unit, impure = target.loss.factor / (weight * n_outputs), width - QUAD > n_outputs
    first_summed, first, stop = QUAD * target.skips_quads, QUAD, width
    if n_outputs == 1 and width == QUAD + 2:
        if not target.skips_quads:
            width, first, stop = QUAD, SUM, QUAD
        if target.loss.squares:  # both classes gain the same, so only the second is scored
            first, unit = first + target.skips_quads, 2 * unit
            stop = first + 1
    return Frame(weight, impure, first_summed, width, first, stop, 1, 1.0, 0.0, unit)


@channel_of.register
def _channel_of(target: Classes, frame: Frame, column: int) -> Channel:
    return Channel(target.loss, frame.weight, float(target.totals[column]), 1.0, 0.5)


@step
def _class_quad(label: Any, w: Any, pair: tuple) -> tuple:
    return 1, w, _weight_under(label, w, pair[1]), _weight_under(label, w, pair[0])


@load_amounts.register
def _load_amounts(target: Classes, frame: Frame, weights: np.ndarray) -> None:
    pair = target.label_of[QUAD], target.label_of[QUAD + 1]
    if not frame.first_summed:
        tabulate(_class_quad, (target.found[0], weights), pair, target.quads[0], target.totals, 0)
    if QUAD < frame.width < QUAD + len(target.tally):  # some classes are absent
        for output in range(len(target.labels)):
            take(target.column_of, target.found[output], len(weights), target.found[output])


@add_rows.register
def _add_rows(
    target: Classes, frame: Frame, weights: np.ndarray, placement: Placement, sums: np.ndarray
) -> None:
    if not frame.first_summed:
        add_quads(placement, target.quads[0], frame.width, sums)
    if frame.width > QUAD:
        for output in range(len(target.labels)):
            add_to_columns(placement, (target.found[output], weights), frame.width, sums[QUAD:])


@add_bounds.register
def _add_bounds(
    target: Classes, channel: Channel, running: np.ndarray, column: int, n: int, bounds: np.ndarray
) -> None:
    s, w = running[column], running[WEIGHT]
    apply(add_class_bound, (bounds, s, s[1:], w, w[1:]), channel, n, bounds)


@record_value.register
def _record_value(
    target: Classes, frame: Frame, columns: np.ndarray, values: np.ndarray, start: int
) -> tuple[int, float]:
    cost = 0.0
    for column in range(QUAD, QUAD + 2 if frame.width == QUAD else frame.width):
        share = target.totals[column] / frame.weight
        columns[start], values[start], start = target.label_of[column], share, start + 1
        cost += share * term(target.loss, 1.0, 1.0) - term(target.loss, share, 1.0)
    return start, cost * target.loss.factor / len(target.labels)
