"""Gathering, selecting and partitioning."""

from collections.abc import Callable
from typing import Any

import numpy as np

from daskforest.core.arrays.machine import load_word
from daskforest.core.jit import compiled_as

U, U32 = np.uint64, np.uint32
_TILE = 256  # records that stay in the fastest cache while each of their fields is read


def _read_fields(
    octets: np.ndarray,
    stride: int,
    fields: np.ndarray,
    wanted: np.ndarray,
    records: np.ndarray,
    out: np.ndarray,
    extents: np.ndarray,
) -> None:
    for start in range(0, len(records), _TILE):
        for j in range(U(len(wanted))):
            offset, mask = fields[wanted[j]].offset, fields[wanted[j]].mask
            low, high = (extents[j, 0], extents[j, 1]) if start else (U32(2**32 - 1), U32(0))
            for i in range(U(start), U(min(start + _TILE, len(records)))):
                value = U32(load_word(octets, records[i] * U(stride) + offset) & mask)
                out[j, i], low, high = value, min(low, value), max(high, value)
            extents[j, 0], extents[j, 1] = low, high


@compiled_as(_read_fields)
def read_fields(
    octets: np.ndarray,
    stride: int,
    fields: np.ndarray,
    wanted: np.ndarray,
    records: np.ndarray,
    out: np.ndarray,
    extents: np.ndarray,
) -> None:
    """Read fields (a byte `offset` and a `mask`) of packed records into lines, with extents."""
    words = np.ndarray(len(octets) - 3, "<u4", octets, strides=(1,))
    chosen = fields[wanted, None]
    values = words[records.astype(np.int64) * stride + chosen["offset"]] & chosen["mask"]
    out[: len(wanted), : len(records)] = values
    extents[: len(wanted)] = np.c_[values.min(1), values.max(1)]


def _translate(
    formula: Callable, constants: Any, keys: np.ndarray, n: int, out: np.ndarray
) -> tuple[int, int]:
    low, high = U32(2**32 - 1), U32(0)
    for i in range(U(n)):
        value = U32(formula(keys[i], constants))
        out[i], low, high = value, min(low, value), max(high, value)
    return np.int64(low), np.int64(high)  # type: ignore[return-value]


@compiled_as(_translate)
def translate(
    formula: Callable, constants: Any, keys: np.ndarray, n: int, out: np.ndarray
) -> tuple[int, int]:
    """`out[:n] = formula(keys[:n], constants)`; returns the smallest and largest result."""
    out[:n] = formula(keys[:n], constants)
    return int(out[:n].min()), int(out[:n].max())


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


def _select(scores: np.ndarray, index: np.ndarray, n: int, bar: Any, out: np.ndarray) -> int:
    count = 0
    for i in range(U(n)):
        out[U(count)] = i
        count += scores[index[i]] >= bar
    return count


@compiled_as(_select)
def select(scores: np.ndarray, index: np.ndarray, n: int, bar: Any, out: np.ndarray) -> int:
    """List each i for which `scores[index[i]]` reaches `bar`; returns how many there are."""
    found = np.flatnonzero(scores[index[:n]] >= bar)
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
        i, size = U(0), U(len(ids))
        while size > 1:
            half = size >> U(1)
            i, size = i + half * U(ids[i + half] <= members[place]), size - half
        out_places[U(count)], out_values[U(count)] = place, values[i]
        count += members[place] == ids[i]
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


def _partition(
    keys: np.ndarray, cut: int, a: np.ndarray, b: np.ndarray, spare: np.ndarray
) -> tuple[int, int, int]:
    n_low, n_high, below, above = U(0), U(0), U32(0), U32(2**32 - 1)
    for i in range(U(len(a))):
        low, x, y = U(keys[i] <= U32(cut)), a[i], b[i]
        a[n_low], b[n_low], spare[n_high, 0], spare[n_high, 1] = x, y, x, y
        n_low, n_high = n_low + low, n_high + U(1) - low
    for i in range(n_high):
        a[n_low + i], b[n_low + i] = spare[i, 0], spare[i, 1]
    for i in range(U(len(a))):  # keys that are not above the cut wrap round to large distances
        distance = U32(keys[i] - U32(cut + 1))
        below, above = max(below, distance), min(above, distance)
    return np.int64(n_low), np.int64(U32(below + cut + 1)), above + cut + 1  # type: ignore[return-value]


@compiled_as(_partition)
def partition(
    keys: np.ndarray, cut: int, a: np.ndarray, b: np.ndarray, spare: np.ndarray
) -> tuple[int, int, int]:
    """Stably move the pairs (a, b) with keys up to `cut` to the front.

    Returns how many there are, and the nearest key on each side of the cut.
    """
    keys = keys[: len(a)]
    low = keys <= cut
    order = np.argsort(~low, kind="stable")
    a[:], b[:] = a[order], b[order]
    return int(low.sum()), int(keys[low].max()), int(keys[~low].min())
