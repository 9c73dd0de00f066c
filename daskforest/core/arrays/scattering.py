"""Histograms. `sums` is a flat table of cells x `width` columns."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from daskforest.core.arrays.machine import add_quad, elements, load_quad
from daskforest.core.jit import compiled_as, step, subroutine

U = np.uint64


class Placement(NamedTuple):
    """In each of `n_lines` lines j, the i-th of n items, `items[i]`, falls in `cells[j, i]`."""

    cells: np.ndarray
    n_lines: int
    items: np.ndarray
    n: int


@step
def _scatter_lines(how: tuple, lines: tuple, count: int, items: np.ndarray, n: int) -> None:
    """Up to four lines side by side, whose sums do not wait on each other."""
    fetch, add, source, width, sums = how
    ahead, payload = elements(lines, U(0)), fetch(source, items[0])
    for i in range(U(1), U(n) + U(1)):
        (a, b, c, d), ours = ahead, payload
        if i < U(n):
            ahead, payload = elements(lines, i), fetch(source, items[i])
        add(sums, a * U(width), ours)
        if count > 1:
            add(sums, b * U(width), ours)
        if count > 2:
            add(sums, c * U(width), ours)
        if count > 3:
            add(sums, d * U(width), ours)


@subroutine
def _scatter(how: tuple[Callable, Callable, Any, int, np.ndarray], placement: Placement) -> None:
    cells, n_lines, items, n = placement
    for first in range(0, n_lines if n else 0, 4):
        count = n_lines - first
        lines = (
            cells[U(first)],
            cells[U(first + (count > 1))],
            cells[U(first + 2 * (count > 2))],
            cells[U(first + 3 * (count > 3))],
        )
        if count > 3:  # a loop is compiled for each count
            _scatter_lines(how, lines, 4, items, n)
        elif count > 2:
            _scatter_lines(how, lines, 3, items, n)
        elif count > 1:
            _scatter_lines(how, lines, 2, items, n)
        else:
            _scatter_lines(how, lines, 1, items, n)


@step
def _fetch_quad(quads: np.ndarray, item: Any) -> Any:
    return load_quad(quads, U(4) * item)


@step
def _add_quad(sums: np.ndarray, at: Any, quad: Any) -> None:
    add_quad(sums, at, quad)


def _add_quads(placement: Placement, quads: np.ndarray, width: int, sums: np.ndarray) -> None:
    _scatter((_fetch_quad, _add_quad, quads, width, sums), placement)


@compiled_as(_add_quads)
def add_quads(placement: Placement, quads: np.ndarray, width: int, sums: np.ndarray) -> None:
    """Add each item's four numbers to the first four columns of its cells."""
    cells, n_lines, items, n = placement
    starts = cells[:n_lines, :n, None].astype(np.int64) * width
    amounts = quads.reshape(-1, 4)[items[:n]]
    np.add.at(sums, starts + np.arange(4), np.broadcast_to(amounts, (n_lines, n, 4)))


@step
def _fetch_pair(source: tuple, item: Any) -> tuple:
    return elements(source, U(item))


@step
def _add_to_column(sums: np.ndarray, at: Any, pair: tuple) -> None:
    sums[at + pair[0]] += pair[1]


def _add_to_columns(placement: Placement, source: tuple, width: int, sums: np.ndarray) -> None:
    _scatter((_fetch_pair, _add_to_column, source, width, sums), placement)


@compiled_as(_add_to_columns)
def add_to_columns(placement: Placement, source: tuple, width: int, sums: np.ndarray) -> None:
    """Add each item's amount to its own column of its cells; `source` is (columns, amounts)."""
    (cells, n_lines, items, n), (columns, amounts) = placement, source
    at = cells[:n_lines, :n].astype(np.int64) * width + columns[items[:n]]
    np.add.at(sums, at, np.broadcast_to(amounts[items[:n]], at.shape))


def _count_at(index: np.ndarray, counts: np.ndarray, n: int, totals: np.ndarray) -> None:
    if len(totals) != 2:
        add_at(index, counts, n, totals)
        return
    both = second = 0  # sums vectorise, and histograms do not
    for i in range(U(n)):
        both, second = both + counts[i], second + (counts[i] & -np.int64(index[i]))
    totals[0], totals[1] = totals[0] + both - second, totals[1] + second


@compiled_as(_count_at)
def count_at(index: np.ndarray, counts: np.ndarray, n: int, totals: np.ndarray) -> None:
    """`add_at`, for whole numbers."""
    add_at(index, counts, n, totals)


def _add_at(index: np.ndarray, amounts: np.ndarray, n: int, sums: np.ndarray) -> None:
    a, b, c, d = index[0], index[1], index[2], index[3]
    for i in range(U(n)):
        at, a, b, c, d = a, b, c, d, index[i + U(4)]
        sums[at] += amounts[i]


@compiled_as(_add_at)
def add_at(index: np.ndarray, amounts: np.ndarray, n: int, sums: np.ndarray) -> None:
    np.add.at(sums, index[:n], amounts[:n])
