"""Placing raw values between edges."""

import numpy as np

from daskforest.core.jit import compiled_as

U = np.uint64
_TOGETHER = 64  # searches run side by side, so that none waits on its own last step


def _recode(table: np.ndarray, n: int, values: np.ndarray) -> None:
    for i in range(U(n)):
        if values[i] == values[i]:
            values[i] = table[U(int(values[i]))]


@compiled_as(_recode)
def recode(table: np.ndarray, n: int, values: np.ndarray) -> None:
    """Replace each of n whole numbers by that entry of `table`. NaN stays."""
    present = np.flatnonzero(~np.isnan(values[:n]))
    values[present] = table[values[present].astype(np.intp)]


def _locate(
    values: np.ndarray, n: int, edges: np.ndarray, first: int, last: int, out: np.ndarray
) -> None:
    for start in range(0, n, _TOGETHER):
        stop, size = min(start + _TOGETHER, n), last - first
        for i in range(U(start), U(stop)):
            out[i] = first
        while size > 1:
            half = size >> 1
            for i in range(U(start), U(stop)):
                out[i] += np.uint32(half) * (edges[out[i] + U(half - 1)] < values[i])
            size -= half
        for i in range(U(start), U(stop)):
            out[i] = out[i] if values[i] == values[i] else last


@compiled_as(_locate)
def locate(
    values: np.ndarray, n: int, edges: np.ndarray, first: int, last: int, out: np.ndarray
) -> None:
    """The first of `edges[first:last]`, which rise to infinity, that each of n values does not
    exceed. NaN is placed at `last`."""
    out[:n] = first + np.searchsorted(edges[first:last], values[:n])


def _widen_ranges(values: np.ndarray, cells: np.ndarray, n: int, ranges: np.ndarray) -> None:
    a, b = cells[0], cells[1]
    for i in range(U(n)):
        cell, a, b = U(2) * a, b, cells[i + U(2)]
        value, low, high = values[i], ranges[cell], ranges[cell + U(1)]
        ranges[cell] = value if value < low else low
        ranges[cell + U(1)] = -value if -value < high else high


@compiled_as(_widen_ranges)
def widen_ranges(values: np.ndarray, cells: np.ndarray, n: int, ranges: np.ndarray) -> None:
    """Stretch each cell's pair (low, minus high) to hold its values, NaN apart."""
    np.fmin.at(ranges[0::2], cells[:n], values[:n])
    np.fmin.at(ranges[1::2], cells[:n], -values[:n])


def _list_flagged(flags: np.ndarray, index: np.ndarray, n: int, out: np.ndarray) -> int:
    count = 0
    for i in range(U(n)):
        if flags[index[i]]:
            out[U(count)], count = i, count + 1
    return count


@compiled_as(_list_flagged)
def list_flagged(flags: np.ndarray, index: np.ndarray, n: int, out: np.ndarray) -> int:
    """List each i for which `flags[index[i]]` is set, as few are; returns how many there are."""
    found = np.flatnonzero(flags[index[:n]])
    out[: len(found)] = found
    return len(found)
