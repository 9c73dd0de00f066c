"""Reading a table's raw values, and placing them between edges."""

import numpy as np

from daskforest.core.jit import compiled_as

U = np.uint64
_TOGETHER = 64  # searches run side by side, so that none waits on its own last step


def _take_columns(X: np.ndarray, rows: np.ndarray, columns: np.ndarray, out: np.ndarray) -> None:
    for i in range(U(len(rows))):
        for j in range(U(len(columns))):
            out[j, i] = X[U(rows[i]), U(columns[j])]


@compiled_as(_take_columns)
def take_columns(X: np.ndarray, rows: np.ndarray, columns: np.ndarray, out: np.ndarray) -> None:
    """Each chosen column's values in the chosen rows, as a line of `out`."""
    out[:] = X[rows[:, None], columns].T


def _locate(values: np.ndarray, edges: np.ndarray, first: int, last: int, out: np.ndarray) -> None:
    for start in range(0, len(values), _TOGETHER):
        stop, size = min(start + _TOGETHER, len(values)), last - first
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
def locate(values: np.ndarray, edges: np.ndarray, first: int, last: int, out: np.ndarray) -> None:
    """The first of `edges[first:last]`, which rise to infinity, that each value does not exceed.
    NaN is placed at `last`."""
    out[:] = first + np.searchsorted(edges[first:last], values)


def _widen_ranges(values: np.ndarray, cells: np.ndarray, ranges: np.ndarray) -> None:
    for i in range(U(len(values))):
        value, low, high = values[i], ranges[cells[i], 0], ranges[cells[i], 1]
        ranges[cells[i], 0] = value if value < low else low
        ranges[cells[i], 1] = value if value > high else high


@compiled_as(_widen_ranges)
def widen_ranges(values: np.ndarray, cells: np.ndarray, ranges: np.ndarray) -> None:
    """Stretch each cell's (low, high) to hold its values, NaN apart."""
    np.fmin.at(ranges[:, 0], cells, values)
    np.fmax.at(ranges[:, 1], cells, values)
