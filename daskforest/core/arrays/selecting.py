"""Listing the items that pass a test."""

from typing import Any

import numpy as np

from daskforest.core.arrays.machine import bits_within, lowest_bit
from daskforest.core.jit import Index, compiled_as, step

U, U32 = np.uint64, np.uint32


@step
def _first_bits(n: int) -> np.uint64:
    return U(2**64 - 1) >> U(max(64 - n, 0))


def _select(
    scores: np.ndarray, span: tuple[int, int], index: np.ndarray, n: int, bar: Any, out: np.ndarray
) -> Index:
    low, high = span[0], span[1] - 1
    while scores[U(low)] < bar:
        low += 1
    while scores[U(high)] < bar:
        high -= 1
    count = U(0)
    for start in range(0, n, 64):
        bits = bits_within(index, U(start), U32(low), U32(high - low)) & _first_bits(n - start)
        while bits:
            out[count], count, bits = U(start) + lowest_bit(bits), count + U(1), bits & bits - U(1)
    gaps = 0
    for place in range(U(low), U(high)):
        gaps += scores[place] < bar
    if gaps:
        found, count = count, U(0)
        for i in range(found):
            out[count] = place = out[i]
            count += U(scores[index[place]] >= bar)
    return np.int64(count)


@compiled_as(_select)
def select(
    scores: np.ndarray, span: tuple[int, int], index: np.ndarray, n: int, bar: Any, out: np.ndarray
) -> int:
    """List each i for which `scores[index[i]]` reaches `bar`; returns how many there are.

    The indices lie in `range(*span)`, and some score there must reach the bar.
    """
    found = np.flatnonzero(scores[index[:n]] >= bar)
    out[: len(found)] = found
    return len(found)


def _list_positive(values: np.ndarray, out: np.ndarray) -> Index:
    count = U(0)
    for start in range(U(0), U(len(values)), U(64)):
        bits = U(0)
        for i in range(min(U(64), U(len(values)) - start)):
            bits |= U(values[start + i] > 0) << i
        while bits:
            out[count], count, bits = start + lowest_bit(bits), count + U(1), bits & bits - U(1)
    return np.int64(count)


@compiled_as(_list_positive)
def list_positive(values: np.ndarray, out: np.ndarray) -> int:
    """List the places of the positive values; returns how many there are."""
    found = np.flatnonzero(values > 0)
    out[: len(found)] = found
    return len(found)


def _intersect(
    ids: np.ndarray,
    values: np.ndarray,
    members: np.ndarray,
    places: np.ndarray,
    out_places: np.ndarray,
    out_values: np.ndarray,
) -> int:
    count, last = 0, U32(len(members) - 1)
    if len(ids) < 16 * len(members):
        for i in range(U(len(ids))):
            place = min(places[ids[i]], last)
            out_places[U(count)], out_values[U(count)] = place, values[i]
            count += members[place] == ids[i]
        return count
    for place in range(U(len(members))):
        at, size = U(0), U(len(ids))
        while size > 1:
            half = size >> U(1)
            at, size = at + half * U(ids[at + half] <= members[place]), size - half
        out_places[U(count)], out_values[U(count)] = place, values[at]
        count += members[place] == ids[at]
    return count


@compiled_as(_intersect)
def intersect(
    ids: np.ndarray,
    values: np.ndarray,
    members: np.ndarray,
    places: np.ndarray,
    out_places: np.ndarray,
    out_values: np.ndarray,
) -> int:
    """For the ascending `ids` that are members: their places among those, and their values.

    `places[m]` is the place of member m, and anything for other ids.
    """
    found = np.isin(ids, members)
    count = int(found.sum())
    out_places[:count], out_values[:count] = places[ids[found]], values[found]
    return count
