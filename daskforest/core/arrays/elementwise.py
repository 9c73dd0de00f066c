"""Formulas over whole arrays, and reductions."""

from collections.abc import Callable
from typing import Any

import numpy as np

from daskforest.core.arrays.machine import LANES, elements, population
from daskforest.core.jit import compiled_as, step

U, F = np.uint64, np.float64


@compiled_as(lambda condition, a, b: a if condition else b)
def choose(condition: Any, a: Any, b: Any) -> Any:
    return np.where(condition, a, b)[()]


@compiled_as(lambda a, b: a if a > b else b)
def larger(a: Any, b: Any) -> Any:
    return np.where(a > b, a, b)[()]


@compiled_as(lambda word: np.int64(population(word)))
def count_bits(word: np.uint64) -> int:
    return int(word).bit_count()


# These two convert through the bits of 2**52, since few processors have SIMD for the conversions.
_OFFSET, _OFFSET_BITS = 2.0**52, 0x4330000000000000


@compiled_as(lambda x: F(np.floor(x) + _OFFSET).view(np.int64) - _OFFSET_BITS)
def whole(x: Any) -> Any:
    """The whole part of x, from 0 to 2**52."""
    return np.int64(x)


@compiled_as(lambda n: np.int64(n | _OFFSET_BITS).view(F) - _OFFSET)
def real(n: Any) -> Any:
    """A whole number, from 0 to below 2**52, as a float."""
    return F(n)


@step
def log(x: Any) -> Any:
    """The logarithm of positive x, by arithmetic alone: the same bits everywhere, and SIMD."""
    biased = (F(x).view(np.int64) + 0x00095F6200000000) >> 52  # x / 2**e is within √½ to √2
    fraction = np.int64(F(x).view(np.int64) - ((biased - 1023) << 52)).view(F)
    exponent = real(biased) - 1023
    s = (fraction - 1.0) / (fraction + 1.0)  # log(fraction) = 2 atanh(s)
    z = s * s
    high = 2 / 11 + z * (2 / 13 + z * (2 / 15 + z * (2 / 17 + z * (2 / 19))))
    series = 2.0 + z * (2 / 3 + z * (2 / 5 + z * (2 / 7 + z * (2 / 9 + z * high))))
    return exponent * 0.6931471805599453 + s * series


@step
def power_below(x: float) -> float:
    """The largest power of two that does not exceed positive x."""
    return np.int64(F(x).view(np.int64) & 0x7FF0000000000000).view(F)


def _apply(formula: Callable, arrays: tuple, constants: Any, n: int, out: np.ndarray) -> None:
    for i in range(U((n + LANES - 1) & -LANES)):
        out[i] = formula(elements(arrays, i), constants)


@compiled_as(_apply)
def apply(formula: Callable, arrays: tuple, constants: Any, n: int, out: np.ndarray) -> None:
    """`out[:n] = formula(arrays[:n], constants)`. It may spoil the next LANES of `out`."""
    out[:n] = formula(tuple(array[:n] for array in arrays), constants)


def _fill(out: np.ndarray, start: int, stop: int, value: Any) -> None:
    for i in range(U(start), U(stop)):
        out[i] = value


@compiled_as(_fill)
def fill(out: np.ndarray, start: int, stop: int, value: Any) -> None:
    out[start:stop] = value


def _peak(values: np.ndarray, start: int, stop: int) -> float:
    top = F(-np.inf).view(np.int64)
    for i in range(U(start), U(stop)):  # as integers, which vectorise
        top = max(top, F(values[i]).view(np.int64))
    return np.int64(top).view(F)


@compiled_as(_peak)
def peak(values: np.ndarray, start: int, stop: int) -> float:
    """The largest of values that are -inf or not negative."""
    return values[start:stop].max()


def _find(values: np.ndarray, start: int, value: Any) -> int:
    while values[U(start)] != value:
        start += 1
    return start


@compiled_as(_find)
def find(values: np.ndarray, start: int, value: Any) -> int:
    """Where `value` first stands, from `start` on. It must be there."""
    return start + int((values[start:] == value).argmax())
