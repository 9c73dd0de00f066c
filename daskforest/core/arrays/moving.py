"""Gathering, transposing and partitioning."""

import numpy as np

from daskforest.core.arrays.machine import (
    bits_within,
    load_word,
    part_eight,
    population,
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


def _transpose(matrix: np.ndarray, n_columns: int, stride: int, out: np.ndarray) -> None:
    for start in range(0, len(matrix), 64):
        for column in range(n_columns):
            line = out[column * stride :]
            for row in range(U(start), U(min(start + 64, len(matrix)))):
                line[row] = matrix[row, U(column)]


@compiled_as(_transpose)
def transpose(matrix: np.ndarray, n_columns: int, stride: int, out: np.ndarray) -> None:
    """Copy the first columns of a matrix to flat `out`, `stride` apart."""
    out[: n_columns * stride].reshape(-1, stride)[:, : len(matrix)] = matrix[:, :n_columns].T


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
