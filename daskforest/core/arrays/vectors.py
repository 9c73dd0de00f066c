"""Whole-array NumPy expressions that kernels run as vector instructions.

    for i in vectorised(0, n):
        out[i] = where(a[i] > 0, a[i] * b[i], 0.0)

Uncompiled, the loop runs once, `i` is `slice(0, n)`, and this is plain NumPy. In a kernel, `i` is
each run of LANES places in turn, and `a[i]` is one register, so nothing is allocated. The last run
may pass n: arrays need `buffers.PADDING`, and reductions mask the surplus with `within`. So must
the index of a gather, `a[index[i]]`, which may not be negative.

Both operands of an operator must have one type; a scalar takes its partner's. The functions here
take scalars too. `vector_codegen` teaches Numba all this.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from daskforest.core.arrays import vector_codegen as codegen
from daskforest.core.jit import Index, step

type Vector = np.ndarray | float
LANES = codegen.LANES


@codegen.vectorised(LANES)
def vectorised(start: int, stop: int) -> Iterator[slice]:
    if start < stop:
        yield slice(start, stop)


@codegen.vectorised(codegen.INT32_LANES)
def vectorised_int32(start: int, stop: int) -> Iterator[slice]:
    """For loops over int32 arrays alone, which take more places at a time."""
    return vectorised(start, stop)


@codegen.vectorised(8)
def by_eights(start: int, stop: int) -> Iterator[slice]:
    """For gathers, whose eight addresses fill the general registers."""
    return vectorised(start, stop)


@codegen.window
def window(array: np.ndarray, start: Index, n: Index) -> np.ndarray:
    """Of the last axis, which must be contiguous. A kernel would check a slice's ends."""
    return array[..., start : start + n]


@codegen.shifted
def shifted(i: slice, by: int) -> slice:
    return slice(i.start + by, i.stop + by)


@codegen.within
def within(i: slice, values: np.ndarray, neutral: Vector) -> np.ndarray:
    """`values`, with `neutral` in any lanes past the end of the loop."""
    return values


@codegen.broadcast
def broadcast(value: float | np.int32) -> np.ndarray:
    """The value in every lane, to start a running result. An int32 is for `vectorised_int32`."""
    return np.array([value])


@codegen.where
def where(condition: np.ndarray | bool, a: Vector, b: Vector) -> np.ndarray:
    return np.where(condition, a, b)[()]


@codegen.extreme(">")
def maximum(a: Vector, b: Vector) -> np.ndarray:
    """`b` wherever `a` is NaN."""
    return where(a > b, a, b)


@codegen.extreme("<")
def minimum(a: Vector, b: Vector) -> np.ndarray:
    return where(a < b, a, b)


@codegen.reduction(">")
def greatest(values: np.ndarray) -> float:
    return values.max()


@codegen.reduction("<")
def least(values: np.ndarray) -> float:
    return values.min()


@codegen.reduction("+")
def total(values: np.ndarray) -> float:
    return values.sum()


@codegen.floor
def floor(values: Vector) -> np.ndarray:
    return np.floor(values)


@codegen.divide
def divide(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """`a / b` to the bit, short of overflow and underflow. Quicker where a loop keeps one `b`."""
    return a / b


@codegen.truncate
def truncate(values: Vector) -> np.ndarray:
    return np.asarray(values).astype(np.int64)[()]


@codegen.conversion(np.int64)
def widen(integers: np.ndarray) -> np.ndarray:
    """Integers below 2**31 as int64."""
    return integers.astype(np.int64)


@codegen.conversion(np.uint64)
def as_unsigned(integers: Any) -> Any:
    return np.uint64(integers)


@codegen.conversion(np.float32)
def as_float32(values: Any) -> Any:
    return np.float32(values)


@codegen.conversion(np.float64)
def as_float64(values: Any) -> Any:
    """Of floats, or of integers below 2**63."""
    return np.float64(values)


@codegen.view(np.int64)
def as_bits(values: Vector) -> np.ndarray:
    return np.asarray(values, np.float64).view(np.int64)[()]


@codegen.view(np.float64)
def from_bits(bits: Vector) -> np.ndarray:
    return np.asarray(bits, np.int64).view(np.float64)[()]


@codegen.store_rows
def store_rows(table: np.ndarray, i: slice, columns: tuple[Vector, ...]) -> None:
    """Set rows `i` of a flat table of four 64-bit columns."""
    rows = np.stack(np.broadcast_arrays(*columns), axis=1)
    table[i.start * len(columns) : i.stop * len(columns)] = rows.ravel()


# These two convert through the bits of 2**52, since few processors have SIMD for the conversions.
_OFFSET, _OFFSET_BITS = 2.0**52, 0x4330000000000000


@step
def to_int(values: Vector) -> np.ndarray:
    """The whole part of numbers from 0 to 2**52."""
    if codegen.HAS_AVX512:
        return truncate(values)
    return as_bits(floor(values) + _OFFSET) - _OFFSET_BITS


@step
def to_float(values: np.ndarray | int) -> np.ndarray:
    """Whole numbers from 0 to below 2**52, as floats."""
    return from_bits(values | _OFFSET_BITS) - _OFFSET


@step
def log(x: Vector) -> np.ndarray:
    """The logarithm of positive x, by arithmetic alone, so with the same bits everywhere."""
    biased = (as_bits(x) + 0x00095F6200000000) >> 52  # x / 2**exponent is within √½ to √2
    fraction = from_bits(as_bits(x) - ((biased - 1023) << 52))
    exponent = to_float(biased) - 1023
    s = (fraction - 1.0) / (fraction + 1.0)  # log(fraction) = 2 atanh(s)
    z = s * s
    high = 2 / 11 + z * (2 / 13 + z * (2 / 15 + z * (2 / 17 + z * (2 / 19))))
    series = 2.0 + z * (2 / 3 + z * (2 / 5 + z * (2 / 7 + z * (2 / 9 + z * high))))
    return exponent * 0.6931471805599453 + s * series


@step
def power_below(x: float) -> float:
    """The largest power of two that does not exceed positive x."""
    return float(from_bits(as_bits(x) & 0x7FF0000000000000))


@step
def row_of(values: np.ndarray, row: Index, i: slice) -> Vector:
    """Places `i` of a matrix's row. A lone column stands for them all."""
    if values.ndim == 1:
        return values[row]
    return values[row][i]


@step
def row_starts(matrix: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """In the flat matrix. Factors of 32 bits multiply in a third of the time."""
    return widen(rows) * np.uint32(matrix.shape[1])


@step
def fill(out: np.ndarray, start: int, stop: int, value: float) -> None:
    for i in vectorised(start, stop):
        out[i] = value


@step
def peak(scores: np.ndarray, start: int, stop: int) -> float:
    best = broadcast(-np.inf)
    for i in vectorised(start, stop):
        best = maximum(within(i, scores[i], -np.inf), best)
    return greatest(best)
