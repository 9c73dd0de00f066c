"""Reading some fields of scattered records, which are rows of bytes.

A field is a byte `offset`, and a `mask` for the 32 bits that start there. A record has a whole
number of such words, and at least SPAN bytes.
"""

from typing import NamedTuple

import numpy as np

from daskforest.core.arrays.buffers import buffer
from daskforest.core.arrays.intrinsics import (
    load_four_words,
    load_words,
    population,
    prefetch,
    shift_down,
)
from daskforest.core.arrays.vectors import (
    by_eights,
    row_starts,
    shifted,
    vectorised_int32,
    window,
    within,
)
from daskforest.core.jit import compiled_as, step

U = np.uint64
SPAN = 16  # bytes, which cost no more to load than one field does
_CACHE_BYTES = 2**23
_TILE = 128  # records that are read at a time
_FEW_RECORDS = 32


def record_width(last_offset: int) -> int:
    return max(last_offset + 7 & -4, SPAN)


class ReadingSpace(NamedTuple):
    starts: np.ndarray  # of a tile's records
    words: np.ndarray  # a tile's length for each word of them


def reading_space(n_fields: int) -> ReadingSpace:
    """For reading up to so many fields at a time."""
    words = buffer((4 * n_fields + 1) * _TILE, dtype=np.int32)
    return ReadingSpace(buffer(_TILE, dtype=np.int64), words)


@step
def _extent(fields: np.ndarray, wanted: np.ndarray) -> tuple[int, int]:
    first, stop = 2**62, 0
    for j in range(U(len(wanted))):
        field = fields[wanted[j]]
        first = min(first, int(field.offset))
        stop = max(stop, field.offset + np.int64(population(U(field.mask))) // 8)
    return first & -4, stop


@step
def _read_singly(
    packed: np.ndarray, fields: np.ndarray, wanted: np.ndarray, records: np.ndarray, out: np.ndarray
) -> None:
    for i in by_eights(0, len(records)):
        starts = row_starts(packed, within(i, records[i], records[0]))
        for j in range(U(len(wanted))):
            field = fields[wanted[j]]
            out[j][i] = load_words(window(packed, field.offset, 1), starts) & field.mask


@step
def _transpose(
    packed: np.ndarray, first: int, stop: int, records: np.ndarray, space: ReadingSpace
) -> None:
    """Copy the records' words from byte `first` to `stop`."""
    starts = space.starts
    for i in by_eights(0, len(records)):
        starts[i] = row_starts(packed, within(i, records[i], records[0]))
    for span in range(first, stop, SPAN):
        start = min(span, packed.shape[1] - SPAN)
        out = window(space.words, (start - first >> 2) * _TILE, 4 * _TILE)
        for i in by_eights(0, len(records)):
            a, b, c, d = load_four_words(window(packed, start, 1), starts[i])
            out[i], out[shifted(i, _TILE)] = a, b
            out[shifted(i, 2 * _TILE)], out[shifted(i, 3 * _TILE)] = c, d


def _read_fields(
    packed: np.ndarray,
    fields: np.ndarray,
    wanted: np.ndarray,
    records: np.ndarray,
    out: np.ndarray,
    space: ReadingSpace,
) -> None:
    if len(records) <= _FEW_RECORDS:
        _read_singly(packed, fields, wanted, records, window(out, 0, len(records)))
        return
    (first, stop), width = _extent(fields, wanted), packed.shape[1]
    first = min(first, width - SPAN)
    for start in range(0, len(records), _TILE):
        tile = window(records, start, min(_TILE, len(records) - start))
        if len(records) * width > _CACHE_BYTES:
            for record in range(U(len(tile))):  # with nothing else here, more cache misses overlap
                prefetch(packed, tile[record] * width + first)
                prefetch(packed, tile[record] * width + stop - 1)
        if stop - first > SPAN * (3 * len(wanted) // 4):
            _read_singly(packed, fields, wanted, tile, window(out, start, len(tile)))
            continue
        _transpose(packed, first, stop, tile, space)
        for j in range(U(len(wanted))):
            offset, mask = fields[wanted[j]].offset, fields[wanted[j]].mask
            low = window(space.words, (offset - first >> 2) * _TILE, _TILE)
            shift = 8 * offset & 31
            high = window(low, _TILE if shift else 0, _TILE)  # no word can be shifted by all its 32
            own = window(out[j], start, len(tile))
            for i in vectorised_int32(0, len(tile)):
                own[i] = (shift_down(low[i], shift) | high[i] << (-shift & 31)) & mask


@compiled_as(_read_fields)
def read_fields(
    packed: np.ndarray,
    fields: np.ndarray,
    wanted: np.ndarray,
    records: np.ndarray,
    out: np.ndarray,
    space: ReadingSpace,
) -> None:
    """Read each wanted field into a row of `out`."""
    words = np.ndarray(packed.size - 3, "<u4", packed, strides=(1,))
    chosen = fields[wanted, None]
    values = words[records.astype(np.int64) * packed.shape[1] + chosen["offset"]] & chosen["mask"]
    out[: len(wanted), : len(records)] = values
