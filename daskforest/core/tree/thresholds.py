"""Where between two values a threshold goes."""

from typing import NamedTuple

import numpy as np

from daskforest.core.arrays.vectors import as_bits, from_bits
from daskforest.core.jit import kernel, read_only, step

U = np.uint64


class SortedValues(NamedTuple):
    """What the ranks of some features mean."""

    first_feature: int
    starts: np.ndarray  # where in `values` each feature's rank 0 would be
    values: np.ndarray

    def set_thresholds(self, neighbours: np.ndarray, thresholds: np.ndarray) -> None:
        """Fill in the NaN thresholds of these features' splits. `neighbours` has a row for each
        split: its feature, and the ranks on either side of it."""
        starts, values = read_only(self.starts), read_only(self.values)
        _set_thresholds(int(self.first_feature), starts, values, read_only(neighbours), thresholds)


@kernel
def _set_thresholds(
    first: int, starts: np.ndarray, values: np.ndarray, neighbours: np.ndarray, out: np.ndarray
) -> None:
    for split in range(U(len(out))):
        feature = U(neighbours[split, 0] - first)
        if feature < U(len(starts)) and np.isnan(out[split]):
            low = values[U(starts[feature] + neighbours[split, 1])]
            high = values[U(starts[feature] + neighbours[split, 2])]
            out[split] = midpoint(np.float64(low), np.float64(high))


@step
def midpoint(low: float, high: float) -> float:
    return _settle(low / 2 + high / 2, low, high)


@step
def part_way(fraction: float, low: float, high: float) -> float:
    return _settle(max(low, -1e308) * (1 - fraction) + min(high, 1e308) * fraction, low, high)


@step
def _settle(point: float, low: float, high: float) -> float:
    """`point`, unless rounding or an infinity would break `low <= threshold < high`.

    On decimal grids, rows lie within rounding of a midpoint, and tools that work in float32 would
    send them the other way. So where float32 rounds the data and there is ample room, the
    threshold moves up to the last number that float32 rounds as it does the point.
    """
    if not low <= point < high:
        return low
    if 1e-37 < abs(point) < 1e38 and (_as_float32(low) != low or _as_float32(high) != high):
        bits = as_bits(_as_float32(point))
        half_step = 2**28 - (bits >> 29 & 1)  # ties round to even
        edge = float(from_bits(bits + half_step if point > 0 else bits - half_step))
        if edge - point < (high - point) / 64:
            return edge
    return point


@step
def _as_float32(value: float) -> float:
    return np.float64(np.float32(value))
