"""Gathering, scattering and partitioning."""

import numpy as np

from daskforest.core.arrays.intrinsics import (
    bits_between,
    load_words,
    partition_eight,
    population,
    prefetch,
)
from daskforest.core.arrays.vectors import vectorised, widen, window, within
from daskforest.core.jit import Index, compiled_as, step

U = np.uint64
_CACHE_BYTES = 2**23
_TILE = 256  # records that are fetched at a time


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


def _fetch(values: np.ndarray, start: int, n: int) -> None:
    for at in range(start, start + n, 64 // values.itemsize):
        prefetch(values, at)


@compiled_as(_fetch)
def fetch(values: np.ndarray, start: int, n: int) -> None:
    """Bring n values into cache. That is quicker in order than as they are wanted."""


@step
def _ask_for_tile(
    packed: np.ndarray, fields: np.ndarray, wanted: np.ndarray, records: np.ndarray
) -> None:
    """With nothing else in the loop, far more cache misses overlap."""
    first = last = fields[wanted[0]].offset
    for j in range(U(len(wanted))):
        first, last = min(first, fields[wanted[j]].offset), max(last, fields[wanted[j]].offset)
    for i in range(U(len(records))):
        prefetch(packed, records[i] * U(packed.shape[1]) + first)
        prefetch(packed, records[i] * U(packed.shape[1]) + last)


def _read_fields(
    packed: np.ndarray, fields: np.ndarray, wanted: np.ndarray, records: np.ndarray, out: np.ndarray
) -> None:
    for tile in range(0, len(records), _TILE):
        n = min(_TILE, len(records) - tile)
        if len(records) * packed.shape[1] > _CACHE_BYTES:
            _ask_for_tile(packed, fields, wanted, window(records, tile, n))
        for i in vectorised(tile, tile + n):
            starts = widen(within(i, records[i], records[0])) * packed.shape[1]
            for j in range(U(len(wanted))):
                field = fields[wanted[j]]
                out[j][i] = load_words(window(packed, field.offset, 1), starts) & field.mask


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
    for i in vectorised(0, len(rows)):
        starts = widen(within(i, rows[i], rows[0])) * matrix.shape[1]
        for j in range(U(len(columns))):
            out[j][i] = window(matrix, columns[j], 1)[starts]


@compiled_as(_take_columns)
def take_columns(
    matrix: np.ndarray, columns: np.ndarray, rows: np.ndarray, out: np.ndarray
) -> None:
    out[: len(columns), : len(rows)] = matrix[np.ix_(rows, columns)].T
