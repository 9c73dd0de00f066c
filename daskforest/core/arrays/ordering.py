"""The order of 31-bit keys: their extremes, ranks and sorting."""

import numpy as np

from daskforest.core.arrays.machine import LANES, buffer, count_smaller, wrapped_extent
from daskforest.core.jit import Index, compiled_as

U, U32 = np.uint64, np.uint32
_FEW = 128  # up to here, comparing all pairs beats radix passes
_DIGIT_BITS = 8


def _extent(keys: np.ndarray, n: int) -> tuple[Index, Index]:
    low, high = wrapped_extent(keys, n, U32(0))
    return np.int64(low), np.int64(high)


@compiled_as(_extent)
def extent(keys: np.ndarray, n: int) -> tuple[int, int]:
    return int(keys[:n].min()), int(keys[:n].max())


def _neighbours(keys: np.ndarray, n: int, cut: int) -> tuple[Index, Index]:
    above, below = wrapped_extent(keys, n, U32(cut + 1))
    return np.int64(U32(below + cut + 1)), above + cut + 1


@compiled_as(_neighbours)
def neighbours(keys: np.ndarray, n: int, cut: int) -> tuple[int, int]:
    """The highest key up to `cut`, and the lowest above it. Both must exist."""
    keys = keys[:n]
    return int(keys[keys <= cut].max()), int(keys[keys > cut].min())


def _rank(keys: np.ndarray, n: int, base: int, out: np.ndarray) -> None:
    for start in range(0, n, LANES):
        count_smaller(keys, n, U(start), U32(base), out)


@compiled_as(_rank)
def rank(keys: np.ndarray, n: int, base: int, out: np.ndarray) -> None:
    """`base` plus the number of smaller keys, by comparing all pairs."""
    out[:n] = base + (keys[:n, None] > keys[:n]).sum(1)


def sorting_space(n: int) -> np.ndarray:
    return buffer(4, max(n, 2**_DIGIT_BITS), dtype=U32)


def _sort(keys: np.ndarray, items: np.ndarray, n: int, space: np.ndarray) -> None:
    low, high = extent(keys, n)
    places, ends, shift = space[2], space[3], 0
    while (high - low) >> shift:
        if n <= _FEW:
            rank(keys, n, 0, places)
            for i in range(U(n)):
                ends[i] = i
            shift = 32
        else:
            for end in range(2**_DIGIT_BITS + 1):
                ends[end] = 0
            for i in range(U(n)):
                places[i] = (keys[i] - low) >> shift & 2**_DIGIT_BITS - 1
            for i in range(U(n)):
                ends[places[i] + U(1)] += 1
            for end in range(2**_DIGIT_BITS):
                ends[end + 1] += ends[end]
            shift += _DIGIT_BITS
        a, b = places[0], places[1]
        for i in range(U(n)):
            digit, a, b = a, b, places[i + U(2)]
            places[i] = place = ends[digit]
            ends[digit] = place + 1
        a, b = places[0], places[1]
        for i in range(U(n)):
            place, a, b = a, b, places[i + U(2)]
            space[0, place], space[1, place] = keys[i], items[i]
        for i in range(U(n)):
            keys[i], items[i] = space[0, i], space[1, i]


@compiled_as(_sort)
def sort(keys: np.ndarray, items: np.ndarray, n: int, space: np.ndarray) -> None:
    """Stably sort the first n keys, and their items with them."""
    order = np.argsort(keys[:n], kind="stable")
    keys[:n], items[:n] = keys[order], items[order]


def _last_at_most(values: np.ndarray, low: int, high: int, limit: float) -> int:
    size = high - low + 1
    while size > 1:
        half = size >> 1
        low, size = low + half * (values[U(low + half)] <= limit), size - half
    return low


@compiled_as(_last_at_most)
def last_at_most(values: np.ndarray, low: int, high: int, limit: float) -> int:
    """The last place in ascending `values[low : high + 1]` that does not exceed `limit`."""
    return low + int(np.searchsorted(values[low + 1 : high + 1], np.float64(limit), "right"))
