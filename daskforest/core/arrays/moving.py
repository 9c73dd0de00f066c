"""Gathering, scattering and partitioning."""

import numpy as np

from daskforest.core.arrays.intrinsics import (
    bits_between,
    load_word,
    partition_eight,
    population,
    prefetch,
)
from daskforest.core.jit import Index, compiled_as, step, subroutine

U = np.uint64
_CACHE_BYTES = 2**23
_TILE = 256  # records that stay in the fastest cache while each of their fields is read


def _take(values: np.ndarray, index: np.ndarray, n: int, out: np.ndarray) -> None:
    for i in range(U(n)):
        out[i] = values[U(index[i])]


@compiled_as(_take)
def take(values: np.ndarray, index: np.ndarray, n: int, out: np.ndarray) -> None:
    out[:n] = values[index[:n]]


def _put(values: np.ndarray, index: np.ndarray, n: int, out: np.ndarray) -> None:
    for i in range(U(n)):
        out[U(index[i])] = values[i]


@compiled_as(_put)
def put(values: np.ndarray, index: np.ndarray, n: int, out: np.ndarray) -> None:
    out[index[:n]] = values[:n]


@step
def _read_side_by_side(source: tuple, first: int, count: int, rows: tuple, out: np.ndarray) -> None:
    """Up to four fields from `first` on."""
    octets, stride, fields, wanted = source
    records, start, stop = rows
    j, k, m = U(first + (count > 1)), U(first + 2 * (count > 2)), U(first + 3 * (count > 3))
    a, b, c, d = fields[wanted[U(first)]], fields[wanted[j]], fields[wanted[k]], fields[wanted[m]]
    masks, flat = (a.mask, b.mask, c.mask, d.mask), octets[0]
    sources = flat[a.offset :], flat[b.offset :], flat[c.offset :], flat[d.offset :]
    targets = out[U(first)], out[j], out[k], out[m]
    for i in range(U(start), U(stop)):
        at = records[i] * U(stride)
        targets[0][i] = load_word(sources[0], at) & masks[0]
        if count > 1:
            targets[1][i] = load_word(sources[1], at) & masks[1]
        if count > 2:
            targets[2][i] = load_word(sources[2], at) & masks[2]
        if count > 3:
            targets[3][i] = load_word(sources[3], at) & masks[3]


@step
def _ask_for_tile(source: tuple, rows: tuple) -> None:
    """With nothing else in the loop, far more cache misses overlap."""
    octets, stride, fields, wanted = source
    first = last = fields[wanted[0]].offset
    for j in range(U(len(wanted))):
        first, last = min(first, fields[wanted[j]].offset), max(last, fields[wanted[j]].offset)
    records, start, stop = rows
    for i in range(U(start), U(stop)):
        prefetch(octets, records[i] * U(stride) + first)
        prefetch(octets, records[i] * U(stride) + last)


@subroutine
def _read_tiles(source: tuple, n_wanted: int, records: np.ndarray, out: np.ndarray) -> None:
    for start in range(0, len(records), _TILE):
        rows = records, start, min(start + _TILE, len(records))
        if len(records) * source[1] > _CACHE_BYTES:
            _ask_for_tile(source, rows)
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
    packed: np.ndarray, fields: np.ndarray, wanted: np.ndarray, records: np.ndarray, out: np.ndarray
) -> None:
    _read_tiles((packed, packed.shape[1], fields, wanted), len(wanted), records, out)


@compiled_as(_read_fields)
def read_fields(
    packed: np.ndarray, fields: np.ndarray, wanted: np.ndarray, records: np.ndarray, out: np.ndarray
) -> None:
    """Read fields (a byte `offset` and a `mask`) of rows of bytes, each into a row of `out`."""
    words = np.ndarray(packed.size - 3, "<u4", packed, strides=(1,))
    chosen = fields[wanted, None]
    values = words[records.astype(np.int64) * packed.shape[1] + chosen["offset"]] & chosen["mask"]
    out[: len(wanted), : len(records)] = values


def _partition(keys: np.ndarray, n: int, limit: int, arrays: tuple, out: tuple) -> Index:
    (a, b, c), (out_a, out_b, out_c) = arrays, out
    front, back, odd = U(0), U(n), n & 7
    bits = bits_between(keys, 0, 0, limit)
    for i in range(U(odd)):  # each goes to both ends, since a branch would be mispredicted
        back -= U(1)
        out_a[front] = out_a[back] = a[i]
        out_b[front] = out_b[back] = b[i]
        out_c[front] = out_c[back] = c[i]
        is_low = bits >> i & U(1)
        front, back = front + is_low, back + is_low
    for start in range(odd, n, 64):
        bits = bits_between(keys, start, 0, limit)
        for first in range(start, min(start + 64, n), 8):
            partition_eight(a, first, bits, out_a, front, back)
            partition_eight(b, first, bits, out_b, front, back)
            partition_eight(c, first, bits, out_c, front, back)
            n_low, bits = population(bits & U(255)), bits >> U(8)
            front, back = front + n_low, back - U(8) + n_low
    return np.int64(front)


@compiled_as(_partition)
def partition(keys: np.ndarray, n: int, limit: int, arrays: tuple, out: tuple) -> int:
    """Copy n items of three arrays: those with keys up to `limit` to the front, and the rest to
    the back, in reverse. Returns how many are at the front."""
    is_low = keys[:n] <= limit
    order = np.r_[np.flatnonzero(is_low), np.flatnonzero(~is_low)[::-1]]
    for source, target in zip(arrays, out, strict=True):
        target[:n] = source[order]
    return int(is_low.sum())


def _take_columns(
    matrix: np.ndarray, columns: np.ndarray, rows: np.ndarray, out: np.ndarray
) -> None:
    for start in range(0, len(rows), _TILE):
        for j in range(U(len(columns))):
            column = columns[j]
            for i in range(U(start), U(min(start + _TILE, len(rows)))):
                out[j, i] = matrix[rows[i], column]


@compiled_as(_take_columns)
def take_columns(
    matrix: np.ndarray, columns: np.ndarray, rows: np.ndarray, out: np.ndarray
) -> None:
    out[: len(columns), : len(rows)] = matrix[np.ix_(rows, columns)].T
