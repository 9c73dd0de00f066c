"""Where between two values a threshold goes."""

from typing import Any, NamedTuple

import numpy as np

from daskforest.core.arrays.vectors import (
    as_bits,
    as_float32,
    as_float64,
    from_bits,
    maximum,
    minimum,
    where,
)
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
def part_way(fraction: Any, low: Any, high: Any) -> Any:
    point = maximum(low, -1e308) * (1 - fraction) + minimum(high, 1e308) * fraction
    return _settle(point, low, high)


@step
def _settle(point: Any, low: Any, high: Any) -> Any:
    """`point`, unless rounding or an infinity would break `low <= threshold < high`.

    On decimal grids, rows lie within rounding of a midpoint, and tools that work in float32 would
    send them the other way. So where float32 rounds the data and there is ample room, the
    threshold moves up to the last number that float32 rounds as it does the point.
    """
    bits, size = as_bits(_rounded(point)), maximum(point, 0.0 - point)
    half_step = 2**28 - (bits >> 29 & 1)  # ties round to even
    edge = from_bits(where(point > 0, bits + half_step, bits - half_step))
    is_rounded = (_rounded(low) != low) | (_rounded(high) != high)
    moves = is_rounded & (size > 1e-37) & (size < 1e38) & (edge - point < (high - point) / 64)
    return where((low <= point) & (point < high), where(moves, edge, point), low)


@step
def _rounded(value: Any) -> Any:
    return as_float64(as_float32(value))
