"""Integer sums by cell. `sums` is a flat table of cells x `width` columns."""

from typing import Any

import numpy as np

from daskforest.core.arrays.machine import add_quad
from daskforest.core.jit import compiled_as

U = np.uint64


def _add_quads(
    cells: np.ndarray,
    n_lines: int,
    items: np.ndarray,
    n: int,
    quads: np.ndarray,
    width: int,
    sums: np.ndarray,
) -> None:
    for i in range(U(n)):  # lines innermost: their sums do not wait on one another
        item = items[i]
        quad = quads[item, 0], quads[item, 1], quads[item, 2], quads[item, 3]
        for j in range(U(n_lines)):
            add_quad(sums, cells[j, i] * U(width), quad)


@compiled_as(_add_quads)
def add_quads(
    cells: np.ndarray,
    n_lines: int,
    items: np.ndarray,
    n: int,
    quads: np.ndarray,
    width: int,
    sums: np.ndarray,
) -> None:
    """In each line j, add the four numbers of `items[i]` to the start of cell `cells[j, i]`."""
    starts = cells[:n_lines, :n, None].astype(np.int64) * width
    np.add.at(sums, starts + np.arange(4), np.broadcast_to(quads[items[:n]], (n_lines, n, 4)))


def _add_to_columns(
    cells: np.ndarray,
    n_lines: int,
    items: np.ndarray,
    n: int,
    columns: np.ndarray,
    amounts: np.ndarray,
    width: int,
    sums: np.ndarray,
) -> None:
    for i in range(U(n)):
        column, amount = columns[items[i]], amounts[items[i]]
        for j in range(U(n_lines)):
            sums[cells[j, i] * U(width) + column] += amount


@compiled_as(_add_to_columns)
def add_to_columns(
    cells: np.ndarray,
    n_lines: int,
    items: np.ndarray,
    n: int,
    columns: np.ndarray,
    amounts: np.ndarray,
    width: int,
    sums: np.ndarray,
) -> None:
    """In each line j, add the amount of `items[i]` to its own column of cell `cells[j, i]`."""
    at = cells[:n_lines, :n].astype(np.int64) * width + columns[items[:n]]
    np.add.at(sums, at, np.broadcast_to(amounts[items[:n]], at.shape))


def _cumulate(sums: np.ndarray, width: int, column: int, n: int, out: np.ndarray) -> None:
    total = 0
    for cell in range(U(n)):
        total += sums[cell * U(width) + U(column)]
        out[cell] = total


@compiled_as(_cumulate)
def cumulate(sums: np.ndarray, width: int, column: int, n: int, out: np.ndarray) -> None:
    """The running total of one column over the first n cells."""
    out[:n] = np.cumsum(sums[column : n * width : width])


def _add_gaps(
    running: np.ndarray, places: np.ndarray, n: int, last: int, width: int, sums: np.ndarray
) -> None:
    for i in range(n):
        place = np.int64(places[U(i)])
        if place > last + 1:
            for column in range(U(width)):
                gap = running[column, U(place - 1)] - running[column, U(last)]
                sums[U(i * width) + column] += np.int64(gap)
        last = place  # type: ignore[assignment]


@compiled_as(_add_gaps)
def add_gaps(
    running: np.ndarray, places: np.ndarray, n: int, last: int, width: int, sums: np.ndarray
) -> None:
    """Add to cell i what the `running` totals gain strictly between `places[i - 1]` (at first,
    `last`) and `places[i]`."""
    before = np.r_[last, places[: n - 1]].astype(np.int64)
    gaps = running[:width, np.maximum(places[:n] - 1, before)] - running[:width, before]
    sums[: n * width] += gaps.T.ravel().astype(np.int64)


def _weigh(
    labels: np.ndarray, rows: np.ndarray, weights: np.ndarray, found: np.ndarray, sums: np.ndarray
) -> None:
    for i in range(U(len(rows))):
        found[i] = label = labels[rows[i]]
        sums[label] += weights[i]


@compiled_as(_weigh)
def weigh(
    labels: np.ndarray, rows: np.ndarray, weights: np.ndarray, found: np.ndarray, sums: np.ndarray
) -> None:
    """Gather the rows' labels into `found`, and add their weights to `sums` by label."""
    found[: len(rows)] = labels[rows]
    np.add.at(sums, labels[rows], weights)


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
    return ours.min(initial=np.inf), ours.max(initial=-np.inf), ours @ weights, weights.sum()


def _tabulate(
    formula: Any, pairs: tuple, constants: Any, quads: np.ndarray, totals: np.ndarray, at: int
) -> None:
    a, b = pairs
    first = second = third = fourth = 0
    for i in range(U(len(b))):
        w, x, y, z = formula(a[i], b[i], constants)
        quads[i, 0], quads[i, 1], quads[i, 2], quads[i, 3] = w, x, y, z
        first, second, third, fourth = first + w, second + x, third + y, fourth + z
    totals[at], totals[at + 1], totals[at + 2], totals[at + 3] = first, second, third, fourth


@compiled_as(_tabulate)
def tabulate(
    formula: Any, pairs: tuple, constants: Any, quads: np.ndarray, totals: np.ndarray, at: int
) -> None:
    """Store the four integers that `formula` makes of each pair, and their totals."""
    a, b = pairs
    quads[: len(b)] = np.stack(np.broadcast_arrays(*formula(a[: len(b)], b, constants)), axis=1)
    totals[at : at + 4] = quads[: len(b)].sum(0)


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
