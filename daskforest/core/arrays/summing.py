"""Scattered and running sums of integers. `sums` is a flat table."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from daskforest.core.arrays.intrinsics import add_four, cumulate_four, load_four
from daskforest.core.arrays.vectors import window
from daskforest.core.jit import compiled_as, step, subroutine

U = np.uint64
MOST_ITEMS = 1024  # that are added at a time, so that their offsets stay in the fastest cache


class Destinations(NamedTuple):
    """Item `items[i]`, of n, is added at `offsets[j, i]` for each of `n_copies` values of j."""

    offsets: np.ndarray
    n_copies: int
    items: np.ndarray
    n: int
    are_consecutive: bool  # then they need not be read, and loads set the pace


@step
def _scatter_together(how: tuple, to: Destinations, first: int, n_copies: int) -> None:
    """For a constant 2, 3 or 4 copies, which do not wait on each other as a copy's items may."""
    fetch, add, source, sums = how
    a, b = to.offsets[U(first)], to.offsets[U(first + 1)]
    c, d = to.offsets[U(first + 2 * (n_copies > 2))], to.offsets[U(first + 3 * (n_copies > 3))]
    first_item = U(np.uint32(to.items[0]))
    for i in range(U(to.n)):
        amount = fetch(source, i, first_item + i)
        at = np.uint32(a[i]), np.uint32(b[i]), np.uint32(c[i]), np.uint32(d[i])
        add(sums, at[0], amount)
        add(sums, at[1], amount)
        if n_copies > 2:
            add(sums, at[2], amount)
        if n_copies > 3:
            add(sums, at[3], amount)


@subroutine
def _scatter(how: tuple[Callable, Callable, Any, np.ndarray], to: Destinations) -> None:
    fetch, add, source, sums = how
    copy = 0
    while copy < to.n_copies:
        n_left = to.n_copies - copy
        if n_left == 1 or not to.are_consecutive:
            for i in range(U(to.n)):
                item = U(np.uint32(to.items[i]))
                add(sums, np.uint32(to.offsets[U(copy), i]), fetch(source, i, item))
            copy += 1
        elif n_left == 2:
            _scatter_together(how, to, copy, 2)
            copy += 2
        elif n_left == 4 or n_left > 6:
            _scatter_together(how, to, copy, 4)
            copy += 4
        else:
            _scatter_together(how, to, copy, 3)
            copy += 3


@step
def _fetch_four(amounts: np.ndarray, place: int, item: int) -> np.ndarray:
    return load_four(amounts, U(4) * place)


@step
def _add_four(sums: np.ndarray, at: int, four: np.ndarray) -> None:
    add_four(sums, at, four)


@compiled_as(lambda to, amounts, sums: _scatter((_fetch_four, _add_four, amounts, sums), to))
def add_fours(to: Destinations, amounts: np.ndarray, sums: np.ndarray) -> None:
    """Add each item's four amounts to the four sums that start at each of its offsets. `amounts`
    has only these items', in turn."""
    at = to.offsets[: to.n_copies, : to.n, None] + np.arange(4)
    np.add.at(sums, at, np.broadcast_to(amounts.reshape(-1, 4)[: to.n], at.shape))


@step
def _fetch_pair(source: tuple, place: int, item: int) -> tuple:
    return np.uint32(source[0][item]), source[1][item]


@step
def _add_in_column(sums: np.ndarray, at: int, pair: tuple) -> None:
    window(sums, pair[0], len(sums))[U(at)] += pair[1]  # the copies share this address


def _add_in_columns(
    to: Destinations, columns: np.ndarray, amounts: np.ndarray, sums: np.ndarray
) -> None:
    _scatter((_fetch_pair, _add_in_column, (columns, amounts), sums), to)


@compiled_as(_add_in_columns)
def add_in_columns(
    to: Destinations, columns: np.ndarray, amounts: np.ndarray, sums: np.ndarray
) -> None:
    """Add each item's amount at each of its offsets plus its own column."""
    at = to.offsets[: to.n_copies, : to.n] + columns[to.items[: to.n]]
    np.add.at(sums, at, np.broadcast_to(amounts[to.items[: to.n]], at.shape))


def _add_at(index: np.ndarray, amounts: np.ndarray, n: int, sums: np.ndarray) -> None:
    ahead = np.uint32(index[0])
    for i in range(U(n)):
        at, ahead = ahead, np.uint32(index[i + U(1)])
        sums[at] += amounts[i]


@compiled_as(_add_at)
def add_at(index: np.ndarray, amounts: np.ndarray, n: int, sums: np.ndarray) -> None:
    np.add.at(sums, index[:n], amounts[:n])


def _cumulate(sums: np.ndarray, n: int, width: int, out: np.ndarray, first: int) -> None:
    for column in range(0, width, 4):
        cumulate_four(sums, width, column, n, out, first + column, out.shape[1])


@compiled_as(_cumulate)
def cumulate(sums: np.ndarray, n: int, width: int, out: np.ndarray, first: int) -> None:
    """The running total of each of `width` columns, as the rows of `out` from `first` on. It may
    spoil three more."""
    out[first : first + width, :n] = sums[: n * width].reshape(n, width).cumsum(0).T
