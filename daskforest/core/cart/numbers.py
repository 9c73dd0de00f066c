"""Numbers as targets. Each node scales them afresh, so no offset or outlier drowns the rest."""

from typing import Any, NamedTuple

import numpy as np

from daskforest.core.arrays.elementwise import apply, larger, power_below, real, whole
from daskforest.core.arrays.scattering import Placement, add_quads
from daskforest.core.arrays.summing import survey, tabulate, total
from daskforest.core.cart.criteria import Channel, Loss, add_number_bound, term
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
    measure_spread,
    record_value,
)
from daskforest.core.jit import step

LOW, HIGH, MOMENT, MASS = range(4)  # the columns of `extremes`
I64 = np.int64


class Numbers(NamedTuple):
    loss: Loss
    values: np.ndarray  # outputs x rows
    n_columns: int
    quads: np.ndarray
    totals: np.ndarray
    extremes: np.ndarray  # the node's, for each output
    found: np.ndarray  # the node's values
    spreads: np.ndarray


def make_numbers(loss: Loss, values: np.ndarray, n_rows: int) -> Numbers:
    n_outputs = len(values)
    return Numbers(
        loss,
        values,
        QUAD * n_outputs,
        make_quads(n_outputs, n_rows),
        np.empty(QUAD * n_outputs, I64),
        np.empty((n_outputs, 4)),
        np.empty((n_outputs, n_rows)),
        np.empty(n_outputs, I64),
    )


@measure.register
def _measure(target: Numbers, rows: np.ndarray, weights: np.ndarray) -> None:
    for output in range(len(target.values)):
        low, high, moment, mass = survey(target.values[output], rows, weights, target.found[output])
        target.extremes[output, LOW], target.extremes[output, HIGH] = low, high
        target.extremes[output, MOMENT], target.extremes[output, MASS] = moment, mass


@frame_node.register
def _frame_node(target: Numbers) -> Frame:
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


@step
def _origin(target: Numbers, output: int) -> float:
    """Poisson sums may be scaled, but not shifted."""
    return target.extremes[output, LOW] if target.loss.squares else 0.0


@channel_of.register
def _channel_of(target: Numbers, frame: Frame, column: int) -> Channel:
    output = column // QUAD
    origin = _origin(target, output)
    top = max((target.extremes[output, HIGH] - origin) * frame.scale, 1.0)
    mean = (target.extremes[output, MOMENT] / frame.weight - origin) * frame.scale
    centre = min(max(mean, top * 1e-12), top * (1 - 1e-12))
    return Channel(target.loss, frame.weight, float(target.totals[column]), top, centre)


@step
def _number_quad(y: Any, w: Any, constants: tuple) -> tuple:
    origin, scale, centre = constants
    s = whole(real(w) * ((y - origin) * scale))
    return 1, w, s, larger(s - whole(real(w) * centre), 0)


@load_amounts.register
def _load_amounts(target: Numbers, frame: Frame, weights: np.ndarray) -> None:
    for output in range(len(target.values)):
        centre = channel_of(target, frame, QUAD * output + SUM).centre
        constants = _origin(target, output), frame.scale, centre
        found, quads = target.found[output], target.quads[output]
        tabulate(_number_quad, (found, weights), constants, quads, target.totals, QUAD * output)


@add_rows.register
def _add_rows(
    target: Numbers, frame: Frame, weights: np.ndarray, placement: Placement, sums: np.ndarray
) -> None:
    for output in range(len(target.values)):
        add_quads(placement, target.quads[output], frame.width, sums[QUAD * output :])


@add_bounds.register
def _add_bounds(
    target: Numbers, channel: Channel, running: np.ndarray, column: int, n: int, bounds: np.ndarray
) -> None:
    s, w, above = running[column], running[WEIGHT], running[column + 1]
    edges = bounds, s, s[1:], w, w[1:], above, above[1:]
    apply(add_number_bound, edges, channel, n, bounds)


@step
def _spread(y: Any, w: Any, constants: tuple) -> Any:
    loss, origin, scale, norm = constants
    return I64(w * (term(loss, (y - origin) * scale, 1.0) / norm))


@step
def _spread_norm(target: Numbers, frame: Frame) -> float:
    return 2.0**52 / frame.weight if target.loss.squares else 1.0


@measure_spread.register
def _measure_spread(target: Numbers, frame: Frame, weights: np.ndarray) -> None:
    for output in range(len(target.values)):
        constants = target.loss, _origin(target, output), frame.scale, _spread_norm(target, frame)
        target.spreads[output] = total(_spread, target.found[output], weights, constants)


@record_value.register
def _record_value(
    target: Numbers, frame: Frame, columns: np.ndarray, values: np.ndarray, start: int
) -> tuple[int, float]:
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
