"""Placing raw values between edges."""

from typing import NamedTuple

import numpy as np

from daskforest.core.arrays.elementwise import fill
from daskforest.core.jit import Index, compiled_as, step

U = np.uint64
GUIDE_SLOTS = 4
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


class Guide(NamedTuple):
    """Where searches start: the edges' range in equal slots, and the first edge of each."""

    firsts: np.ndarray  # GUIDE_SLOTS for each edge
    origin: np.ndarray  # these three: one for each run of edges
    scale: np.ndarray
    span: np.ndarray  # how many edges a search must then choose among


def guide_space(n_edges: int, n_runs: int) -> Guide:
    origin, scale = np.empty((2, n_runs))
    return Guide(np.empty(GUIDE_SLOTS * n_edges, np.uint32), origin, scale, np.empty(n_runs, int))


@step
def _slot(value: float, origin: float, scale: float, top: float) -> Index:
    place = (value - origin) * scale
    place = place if place > 0 else 0.0
    return np.int32(place if place < top else top)


@step
def prepare_guide(edges: np.ndarray, starts: np.ndarray, guide: Guide) -> None:
    """`starts` bound runs of edges, each of which rises to infinity and then has a NaN."""
    for run in range(len(starts) - 1):
        first, last = starts[run], starts[run + 1] - 1
        firsts, top = guide.firsts[GUIDE_SLOTS * first :], GUIDE_SLOTS * (last - first) - 1
        origin, scale = edges[first], top / (edges[max(last - 2, first)] - edges[first])
        scale, span, below = scale if 0 < scale < np.inf else 0.0, 1, first
        fill(firsts, 0, top + 1, 0)
        for edge in range(first, last - 1):
            firsts[U(_slot(edges[U(edge)], origin, scale, top))] += 1
        for slot in range(U(top + 1)):
            span = max(span, firsts[slot] + 1)
        for slot in range(U(top + 1)):
            firsts[slot], below = min(below, last - span), below + firsts[slot]
        guide.origin[run], guide.scale[run], guide.span[run] = origin, scale, span


def _locate(values: np.ndarray, n: int, grid: tuple, run: int, out: np.ndarray) -> None:
    edges, starts, guide = grid
    first, last, origin, scale = (
        starts[run],
        starts[run + 1] - 1,
        guide.origin[run],
        guide.scale[run],
    )
    firsts, top = guide.firsts[GUIDE_SLOTS * first :], GUIDE_SLOTS * (last - first) - 1
    for start in range(0, n, _TOGETHER):
        stop, size = min(start + _TOGETHER, n), guide.span[run]
        for i in range(U(start), U(stop)):
            out[i] = _slot(values[i], origin, scale, top)
        for i in range(U(start), U(stop)):
            out[i] = firsts[out[i]]
        while size > 1:
            half = size >> 1
            for i in range(U(start), U(stop)):
                out[i] += np.uint32(half) * (edges[out[i] + U(half - 1)] < values[i])
            size -= half
        for i in range(U(start), U(stop)):
            out[i] = out[i] if values[i] == values[i] else last


@compiled_as(_locate)
def locate(values: np.ndarray, n: int, grid: tuple, run: int, out: np.ndarray) -> None:
    """For each of n values, the first edge of a run that it does not exceed; for NaN, the run's
    NaN. `grid` is the arguments of `prepare_guide`."""
    edges, starts, _ = grid
    out[:n] = starts[run] + np.searchsorted(edges[starts[run] : starts[run + 1]], values[:n])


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
