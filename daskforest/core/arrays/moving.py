"""Gathering, scattering and partitioning."""

import numpy as np

from daskforest.core.arrays.intrinsics import bits_between, partition_eight, population, prefetch
from daskforest.core.arrays.vectors import by_eights, row_starts, window, within
from daskforest.core.jit import Index, compiled_as

U = np.uint64


def _take(values: np.ndarray, index: np.ndarray, n: int, out: np.ndarray) -> None:
    for i in range(U(n)):
        out[i] = values[U(index[i])]


@compiled_as(_take)
def take(values: np.ndarray, index: np.ndarray, n: int, out: np.ndarray) -> None:
    out[:n] = values[index[:n]]


def _take_many(values: np.ndarray, start: int, index: np.ndarray, out: np.ndarray) -> None:
    values, n_whole = window(values, start, 1), len(index) & -8
    for i in by_eights(0, n_whole):  # with no mask, indexes need not pass through a vector
        out[i] = values[index[i]]
    for last in range(U(n_whole), U(len(index))):
        out[last] = values[U(index[last])]


@compiled_as(_take_many)
def take_many(values: np.ndarray, start: int, index: np.ndarray, out: np.ndarray) -> None:
    """`take` from `values[start:]`, eight at a time."""
    out[: len(index)] = values[start:][index]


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
    for i in by_eights(0, len(rows)):
        starts = row_starts(matrix, within(i, rows[i], rows[0]))
        for j in range(U(len(columns))):
            out[j][i] = window(matrix, columns[j], 1)[starts]


@compiled_as(_take_columns)
def take_columns(
    matrix: np.ndarray, columns: np.ndarray, rows: np.ndarray, out: np.ndarray
) -> None:
    out[: len(columns), : len(rows)] = matrix[np.ix_(rows, columns)].T
