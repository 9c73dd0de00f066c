"""Sorting and searching int32 keys that are not negative."""

import numpy as np

from daskforest.core.arrays.buffers import buffer
from daskforest.core.arrays.intrinsics import bits_between, lowest_bit, mask_bits, population
from daskforest.core.arrays.vectors import LANES, broadcast, vectorised, vectorised_int32, where
from daskforest.core.jit import Index, compiled_as, step, subroutine

U = np.uint64
_FEW = 96  # up to here, comparing all pairs beats radix passes
_DIGIT_BITS = 8
_DIGITS = 2**_DIGIT_BITS


@compiled_as(lambda word: np.int64(population(word)))
def count_bits(word: np.uint64) -> int:
    return int(word).bit_count()


def _first_equal(values: np.ndarray, value: float) -> Index:
    start = 0
    for i in vectorised(0, len(values)):
        bits = mask_bits(values[i] == value)
        if bits:
            return start + np.int64(lowest_bit(bits))
        start += LANES
    return 0


@compiled_as(_first_equal)
def first_equal(values: np.ndarray, value: float) -> int:
    """Where `value` first stands. It must be there."""
    return int((values == value).argmax())


@step
def count_smaller(keys: np.ndarray, n: int, start: int, unit: int, out: np.ndarray) -> None:
    """For each of n keys, `start` and a `unit` for each smaller one, by comparing all pairs."""
    one, none = np.int32(1), np.int32(0)  # so that a comparison's own mask does the counting
    for i in vectorised_int32(0, n):
        ours, even = keys[i], broadcast(none)
        odd = where(ours > keys[0], np.int32(n & 1), none)
        for other in range(U(n & 1), U(n), U(2)):
            even = even + where(ours > keys[other], one, none)
            odd = odd + where(ours > keys[other + U(1)], one, none)
        out[i] = (even + odd) * np.int32(unit) + np.int32(start)


def sorting_space(n: int) -> np.ndarray:
    return buffer(4, max(n, _DIGITS), dtype=np.int32)


@subroutine
def _radix_sort(keys: np.ndarray, items: np.ndarray, n: int, space: np.ndarray) -> None:
    low = high = keys[0]
    for i in range(U(n)):
        low, high = min(low, keys[i]), max(high, keys[i])
    places, ends, shift = space[2], space[3], 0
    while (high - low) >> shift:
        if n <= _FEW:
            count_smaller(keys, n, 0, 1, places)
            for i in range(U(n)):
                ends[i] = i
            shift = 32
        else:
            for end in range(_DIGITS + 1):
                ends[end] = 0
            for i in range(U(n)):
                places[i] = (keys[i] - low) >> shift & _DIGITS - 1
            for i in range(U(n)):
                ends[U(places[i] + 1)] += 1
            for end in range(_DIGITS):
                ends[end + 1] += ends[end]
            shift += _DIGIT_BITS
        a, b = places[0], places[1]
        for i in range(U(n)):
            digit, a, b = U(a), b, places[i + U(2)]
            places[i] = place = ends[digit]
            ends[digit] = place + 1
        a, b = places[0], places[1]
        for i in range(U(n)):
            place, a, b = a, b, places[i + U(2)]
            space[0, U(place)], space[1, U(place)] = keys[i], items[i]
        for run in vectorised_int32(0, n):
            keys[run], items[run] = space[0][run], space[1][run]


@compiled_as(lambda keys, items, n, space: _radix_sort(keys, items, n, space))
def sort(keys: np.ndarray, items: np.ndarray, n: int, space: np.ndarray) -> None:
    """Stably sort the first n keys, and their items with them."""
    order = np.argsort(keys[:n], kind="stable")
    keys[:n], items[:n] = keys[order], items[order]


@step
def last_at_most(values: np.ndarray, n: int, limit: float) -> Index:
    """The last of n ascending values that does not exceed `limit`, or else the first."""
    at, size = U(0), U(n)
    while size > 1:
        half = size >> U(1)
        at, size = at + half * U(values[at + half] <= limit), size - half
    return at


def _list_between(keys: np.ndarray, n: int, low: int, high: int, out: np.ndarray) -> Index:
    count = U(0)
    for start in range(0, n, 64):
        bits = bits_between(keys, start, low, high) & U(2**64 - 1) >> U(max(start + 64 - n, 0))
        while bits:
            out[count] = U(start) + lowest_bit(bits)
            count, bits = count + U(1), bits & bits - U(1)
    return np.int64(count)


@compiled_as(_list_between)
def list_between(keys: np.ndarray, n: int, low: int, high: int, out: np.ndarray) -> int:
    """List the places of the keys from `low` to `high`; returns how many there are."""
    found = np.flatnonzero((keys[:n] >= low) & (keys[:n] <= high))
    out[: len(found)] = found
    return len(found)


def _list_positive(values: np.ndarray, out: np.ndarray) -> Index:
    count = U(0)
    for start in range(U(0), U(len(values)), U(64)):
        bits = U(0)
        for i in range(min(U(64), U(len(values)) - start)):
            bits |= U(values[start + i] > 0) << i
        while bits:
            out[count] = start + lowest_bit(bits)
            count, bits = count + U(1), bits & bits - U(1)
    return np.int64(count)


@compiled_as(_list_positive)
def list_positive(values: np.ndarray, out: np.ndarray) -> int:
    """List the places of the positive values; returns how many there are."""
    found = np.flatnonzero(values > 0)
    out[: len(found)] = found
    return len(found)


def _intersect(
    ids: np.ndarray, values: np.ndarray, members: np.ndarray, places: np.ndarray, out: tuple
) -> int:
    (out_places, out_values), count = out, 0
    if len(ids) < 16 * len(members):
        for i in range(U(len(ids))):
            one = np.uint32(ids[i])
            place = np.int64(np.uint32(places[one]))
            place &= (place - len(members)) >> 63  # 0 if past the end; `min` would branch
            out_places[U(count)], out_values[U(count)] = place, values[i]
            count += members[U(place)] == one
        return count
    for i in range(U(len(members))):
        at = last_at_most(ids, len(ids), members[i])
        out_places[U(count)], out_values[U(count)] = i, values[at]
        count += members[i] == ids[at]
    return count


@compiled_as(_intersect)
def intersect(
    ids: np.ndarray, values: np.ndarray, members: np.ndarray, places: np.ndarray, out: tuple
) -> int:
    """For the ascending `ids` that are members: list, in any order, their places among those and
    their values. `places[m]` is the place of member m, and anything for other ids."""
    found = np.isin(ids, members)
    count = int(found.sum())
    out[0][:count], out[1][:count] = places[ids[found]], values[found]
    return count
