"""Gathering, selecting and partitioning."""

from typing import Any

import numpy as np

from daskforest.core.arrays.machine import (
    bits_within,
    load_word,
    lowest_bit,
    part_eight,
    population,
    wrapped_extent,
)
from daskforest.core.jit import Index, compiled_as, step, subroutine

U, U32 = np.uint64, np.uint32
_TILE = 256  # records that stay in the fastest cache while each of their fields is read


@step
def _read_side_by_side(source: tuple, first: int, count: int, rows: tuple, out: np.ndarray) -> None:
    """Up to four fields from `first` on."""
    (octets, stride, fields, wanted), (records, start, stop) = source, rows
    j, k, m = first + (count > 1), first + 2 * (count > 2), first + 3 * (count > 3)
    a, b = fields[wanted[U(first)]], fields[wanted[U(j)]]
    c, d = fields[wanted[U(k)]], fields[wanted[U(m)]]
    from_a, from_b = octets[a.offset :], octets[b.offset :]
    from_c, from_d = octets[c.offset :], octets[d.offset :]
    mask_a, mask_b, mask_c, mask_d = a.mask, b.mask, c.mask, d.mask
    out_a, out_b, out_c, out_d = out[U(first)], out[U(j)], out[U(k)], out[U(m)]
    for i in range(U(start), U(stop)):
        at = records[i] * U(stride)
        out_a[i] = load_word(from_a, at) & mask_a
        if count > 1:
            out_b[i] = load_word(from_b, at) & mask_b
        if count > 2:
            out_c[i] = load_word(from_c, at) & mask_c
        if count > 3:
            out_d[i] = load_word(from_d, at) & mask_d


@subroutine
def _read_tiles(source: tuple, records: np.ndarray, out: np.ndarray) -> None:
    n_wanted = len(source[3])
    for start in range(0, len(records), _TILE):
        rows = records, start, min(start + _TILE, len(records))
        for first in range(0, n_wanted, 4):  # a loop is compiled for each count
            if n_wanted - first > 3:
                _read_side_by_side(source, first, 4, rows, out)
            elif n_wanted - first > 2:
                _read_side_by_side(source, first, 3, rows, out)
            elif n_wanted - first > 1:
                _read_side_by_side(source, first, 2, rows, out)
            else:
                _read_side_by_side(source, first, 1, rows, out)


def _read_fields(
    octets: np.ndarray,
    stride: int,
    fields: np.ndarray,
    wanted: np.ndarray,
    records: np.ndarray,
    out: np.ndarray,
) -> None:
    _read_tiles((octets, stride, fields, wanted), records, out)


@compiled_as(_read_fields)
def read_fields(
    octets: np.ndarray,
    stride: int,
    fields: np.ndarray,
    wanted: np.ndarray,
    records: np.ndarray,
    out: np.ndarray,
) -> None:
    """Read fields (a byte `offset` and a `mask`) of packed records, each into a line of `out`."""
    words = np.ndarray(len(octets) - 3, "<u4", octets, strides=(1,))
    chosen = fields[wanted, None]
    values = words[records.astype(np.int64) * stride + chosen["offset"]] & chosen["mask"]
    out[: len(wanted), : len(records)] = values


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


def _take(values: np.ndarray, index: np.ndarray, n: int, out: np.ndarray) -> None:
    for i in range(U(n)):
        out[i] = values[index[i]]


@compiled_as(_take)
def take(values: np.ndarray, index: np.ndarray, n: int, out: np.ndarray) -> None:
    out[:n] = values[index[:n]]


def _put(values: np.ndarray, index: np.ndarray, n: int, out: np.ndarray) -> None:
    for i in range(U(n)):
        out[index[i]] = values[i]


@compiled_as(_put)
def put(values: np.ndarray, index: np.ndarray, n: int, out: np.ndarray) -> None:
    out[index[:n]] = values[:n]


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


def _partition(keys: np.ndarray, n: int, cut: int, pairs: tuple, out: tuple) -> Index:
    (a, b), (out_a, out_b) = pairs, out
    front, back, odd = U(0), U(n), n & 7
    bits = bits_within(keys, U(0), U32(0), U32(cut))
    for i in range(U(odd)):
        out_a[front], out_b[front] = out_a[back - U(1)], out_b[back - U(1)] = a[i], b[i]
        low = bits >> i & U(1)
        front, back = front + low, back - U(1) + low
    for start in range(odd, n, 64):
        bits = bits_within(keys, U(start), U32(0), U32(cut))
        for first in range(start, min(start + 64, n), 8):
            part_eight(a, U(first), bits, out_a, front, back)
            part_eight(b, U(first), bits, out_b, front, back)
            low, bits = population(bits & U(255)), bits >> U(8)
            front, back = front + low, back - U(8) + low
    return np.int64(front)


@compiled_as(_partition)
def partition(keys: np.ndarray, n: int, cut: int, pairs: tuple, out: tuple) -> int:
    """Copy n pairs: those with keys up to `cut` to the front, and the rest to the back, in
    reverse. Returns how many are at the front."""
    low = keys[:n] <= cut
    order = np.r_[np.flatnonzero(low), np.flatnonzero(~low)[::-1]]
    out[0][:n], out[1][:n] = pairs[0][order], pairs[1][order]
    return int(low.sum())
