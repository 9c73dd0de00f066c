"""Integer sums: running ones, and totals of formulas."""

from typing import Any

import numpy as np

from daskforest.core.arrays.machine import LANES, cumulate_quad
from daskforest.core.jit import compiled_as

U = np.uint64


def _cumulate(values: np.ndarray, n: int, out: np.ndarray) -> None:
    total = 0
    for i in range(U(n)):
        total += values[i]
        out[i] = total


@compiled_as(_cumulate)
def cumulate(values: np.ndarray, n: int, out: np.ndarray) -> None:
    out[:n] = np.cumsum(values[:n])


def _cumulate_columns(sums: np.ndarray, first: int, width: int, n: int, out: np.ndarray) -> None:
    for column in range(first, width, 4):
        cumulate_quad(sums, width, column, n, out)


@compiled_as(_cumulate_columns)
def cumulate_columns(sums: np.ndarray, first: int, width: int, n: int, out: np.ndarray) -> None:
    """From `first` on, each column's running total as a row of `out`. Three more may be spoilt."""
    out[first:width, :n] = sums[: n * width].reshape(n, width)[:, first:].cumsum(0).T


def _add_up_rows(table: np.ndarray, first: int, stop: int, n: int, out: np.ndarray) -> None:
    size = U((n + LANES - 1) & -LANES)
    for i in range(size):
        out[i] = table[U(first), i]
    for row in range(U(first + 1), U(stop)):
        for i in range(size):
            out[i] += table[row, i]


@compiled_as(_add_up_rows)
def add_up_rows(table: np.ndarray, first: int, stop: int, n: int, out: np.ndarray) -> None:
    out[:n] = table[first:stop, :n].sum(0)


def _add_gaps(
    running: np.ndarray, places: np.ndarray, n: int, last: int, width: int, sums: np.ndarray
) -> None:
    for i in range(n):
        place = places[U(i)] + 0  # signed, like `last`
        if place > last + 1:
            for column in range(U(width)):
                gap = running[column, U(place - 1)] - running[column, U(last)]
                sums[U(i * width) + column] += np.int64(gap)
        last = place


@compiled_as(_add_gaps)
def add_gaps(
    running: np.ndarray, places: np.ndarray, n: int, last: int, width: int, sums: np.ndarray
) -> None:
    """Add to cell i what the `running` totals gain strictly between `places[i - 1]` (at first,
    `last`) and `places[i]`."""
    before = np.r_[last, places[: n - 1]].astype(np.int64)
    gaps = running[:width, np.maximum(places[:n] - 1, before)] - running[:width, before]
    sums[: n * width] += gaps.T.ravel().astype(np.int64)


def _survey(
    values: np.ndarray, rows: np.ndarray, weights: np.ndarray, found: np.ndarray
) -> tuple[float, float, float, int]:
    low, high, moment, total = np.inf, -np.inf, 0.0, 0
    for i in range(U(len(rows))):
        found[i] = value = values[rows[i]]
        low, high = value if value < low else low, value if value > high else high
        moment, total = moment + value * weights[i], total + weights[i]
    return low, high, moment, total


@compiled_as(_survey)
def survey(
    values: np.ndarray, rows: np.ndarray, weights: np.ndarray, found: np.ndarray
) -> tuple[float, float, float, int]:
    """Gather the rows' values; returns their extremes, rough weighted sum, and weight."""
    found[: len(rows)] = ours = values[rows]
    return (
        ours.min(initial=np.inf),
        ours.max(initial=-np.inf),
        (ours * weights).sum(),
        weights.sum(),
    )


def _tabulate(
    formula: Any, pairs: tuple, constants: Any, quads: np.ndarray, totals: np.ndarray, at: int
) -> None:
    a, b = pairs
    first = second = third = fourth = 0
    for i in range(U(len(b))):
        w, x, y, z = formula(a[i], b[i], constants)
        place = U(4) * i
        quads[place], quads[place + U(1)], quads[place + U(2)], quads[place + U(3)] = w, x, y, z
        first, second, third, fourth = first + w, second + x, third + y, fourth + z
    totals[at], totals[at + 1], totals[at + 2], totals[at + 3] = first, second, third, fourth


@compiled_as(_tabulate)
def tabulate(
    formula: Any, pairs: tuple, constants: Any, quads: np.ndarray, totals: np.ndarray, at: int
) -> None:
    """Store the four integers that `formula` makes of each pair, and their totals."""
    a, b = pairs
    table = np.stack(np.broadcast_arrays(*formula(a[: len(b)], b, constants)), axis=1)
    quads[: table.size], totals[at : at + 4] = table.ravel(), table.sum(0)


def _total(formula: Any, a: np.ndarray, b: np.ndarray, constants: Any) -> int:
    result = 0
    for i in range(U(len(b))):
        result += formula(a[i], b[i], constants)
    return result


@compiled_as(_total)
def total(formula: Any, a: np.ndarray, b: np.ndarray, constants: Any) -> int:
    """The sum of the integers that `formula` makes of each (a, b)."""
    return formula(a[: len(b)], b, constants).sum()


def _add_cell_rest(
    totals: np.ndarray, first: int, n: int, cell: int, width: int, sums: np.ndarray
) -> None:
    for column in range(width):
        rest = totals[U(column)]
        for other in range(first, first + n):
            rest -= sums[U(other * width + column)]
        sums[U(cell * width + column)] += rest


@compiled_as(_add_cell_rest)
def add_cell_rest(
    totals: np.ndarray, first: int, n: int, cell: int, width: int, sums: np.ndarray
) -> None:
    """Add to `cell` whatever the n cells from `first` lack of `totals`."""
    held = sums[first * width : (first + n) * width].reshape(n, width).sum(0)
    sums[cell * width : (cell + 1) * width] += totals[:width] - held
