"""Features as ranks. Trees compare integers, so scale, tiny differences and infinities are alike.

Columns are ranked once a fit, in groups that are then joined.
"""

from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np

from daskforest.core.arrays.buffers import buffer
from daskforest.core.arrays.fields import record_width
from daskforest.core.arrays.vectors import as_bits
from daskforest.core.jit import kernel
from daskforest.core.tree.block import compressed_columns
from daskforest.core.tree.table import FIELD, SPARSE_ZERO
from daskforest.core.tree.thresholds import SortedValues

_BATCH_VALUES = 2**16  # sorted at a time, to stay in cache
_LEAST_COLUMNS = 8  # read and packed together, so that rows are passed over less often
_TILE_ROWS = 256
_WINDOW = 512  # whole numbers, around a column's first
_TAG_ZERO = 2**61 + 2**52  # so that every tag has the bits of an ordinary positive float
U = np.uint64


class RankedColumns(NamedTuple):
    ranks: Any  # rows of bytes, or SciPy's compressed columns
    fields: Any

    def rows(self, start: int, stop: int) -> RankedColumns:
        return RankedColumns(self.ranks[start:stop], self.fields)


def rank_columns(
    X: Any, first_feature: int = 0, may_overwrite: bool = False
) -> tuple[RankedColumns, SortedValues]:
    if not isinstance(X, np.ndarray):
        return _rank_sparse(compressed_columns(X), first_feature)
    n_rows, n_columns = X.shape
    small = _count_small_integers(X)
    others = np.delete(np.arange(n_columns), small.columns)
    n_small, n_small_values = len(small.columns), len(small.values)
    packed = np.empty((n_rows, n_small + int(_bytes_for(n_rows)) * len(others)), np.uint8)
    if n_small:
        _look_up(small.places, small.rank_at, packed)
    dtype = np.float32 if np.can_cast(X.dtype, np.float32) else np.float64
    values = np.empty(n_small_values + n_rows * len(others), dtype)
    values[:n_small_values] = small.values
    in_place = may_overwrite and X.flags.f_contiguous and X.dtype == dtype and not n_small
    counts = _rank_by_sorting(X, others, packed, n_small, values[n_small_values:], in_place)

    fields, starts = np.zeros(n_columns, FIELD), np.zeros(n_columns, np.int64)
    order, n_distinct = np.append(small.columns, others), np.append(small.counts, counts)
    widths = np.append(np.ones(n_small, int), _bytes_for(counts))
    fields["offset"][order], fields["mask"][order] = np.cumsum(widths) - widths, 256**widths - 1
    fields["missing_rank"][order] = n_distinct
    starts[order] = np.cumsum(n_distinct) - n_distinct
    sorted_values = SortedValues(first_feature, starts, values[: n_distinct.sum()])
    return RankedColumns(packed[:, : widths.sum()], fields), sorted_values


def _bytes_for(highest_rank: Any) -> np.ndarray:
    return 1 + np.searchsorted([2**8, 2**16, 2**24], highest_rank, "right")


def join_columns(pieces: Collection[RankedColumns]) -> RankedColumns:
    """`pieces` is gone through twice, one at a time, since they may be read from disk."""
    shapes = [(piece.ranks.shape, piece.fields.copy()) for piece in pieces]
    if not len(shapes[0][1]):
        from scipy.sparse import hstack

        return RankedColumns(hstack([piece.ranks for piece in pieces], "csc"), shapes[0][1])
    starts = np.cumsum([0, *(width for (_, width), _ in shapes)])
    for start, (_, ours) in zip(starts, shapes, strict=False):
        ours["offset"] += np.uint32(start)
    fields = np.concatenate([ours for _, ours in shapes], dtype=FIELD).view(FIELD)
    n_rows = shapes[0][0][0]
    packed = np.zeros((n_rows, record_width(int(fields["offset"].max()))), np.uint8)
    for start, piece in zip(starts, pieces, strict=False):
        record = f"V{piece.ranks.shape[1]}"  # so that NumPy copies a row at a time
        packed[:, start : start + piece.ranks.shape[1]].view(record)[:] = piece.ranks.view(record)
    return RankedColumns(packed, fields)


def _rank_sparse(X: Any, first_feature: int) -> tuple[RankedColumns, SortedValues]:
    """These columns' ranks share one scale, on which zero is SPARSE_ZERO."""
    values, ranks = np.unique(np.append(X.data, 0.0), return_inverse=True)
    X.data = (ranks[:-1] + (SPARSE_ZERO - ranks[-1])).astype(np.int32)
    starts = np.full(X.shape[1], ranks[-1] - SPARSE_ZERO)
    return RankedColumns(X, np.zeros(0, FIELD)), SortedValues(first_feature, starts, values)


class _SmallIntegers(NamedTuple):
    """Columns of a few whole numbers close together, which need no sorting."""

    columns: np.ndarray
    counts: np.ndarray  # of each one's distinct values
    values: np.ndarray  # those, column after column
    places: np.ndarray  # rows x columns: each value's place in its column's window
    rank_at: np.ndarray  # columns x places


def _count_small_integers(X: np.ndarray) -> _SmallIntegers:
    head = X[:64].astype(np.float64)
    with np.errstate(invalid="ignore"):
        likely = (head == np.floor(head)).all(0) & (np.ptp(head, axis=0) < _WINDOW // 2)
        columns = np.flatnonzero(likely & (np.abs(head[0]) < 2**23))
    lows = head[0, columns] - _WINDOW // 2
    places = np.empty((len(X), len(columns)), np.uint16)
    seen = np.zeros((len(columns), _WINDOW + 1), bool)
    batch = max(_BATCH_VALUES // 2 // X.shape[1], 16)
    for start in range(0, len(X) if len(columns) else 0, batch):
        rows = X[start : start + batch, _index_of(columns)].astype(np.float64, "C")
        _find_places(rows, lows, places[start:], seen)
    counts = seen.sum(axis=1)
    kept = np.flatnonzero(~seen[:, _WINDOW] & (counts <= 256))
    places, seen = places if len(kept) == len(columns) else places.take(kept, axis=1), seen[kept]
    column, place = np.divmod(np.flatnonzero(seen), _WINDOW + 1)
    rank_at = seen.cumsum(axis=1, dtype=np.uint8) - 1
    return _SmallIntegers(columns[kept], counts[kept], lows[kept][column] + place, places, rank_at)


@kernel
def _find_places(rows: np.ndarray, lows: np.ndarray, places: np.ndarray, seen: np.ndarray) -> None:
    """Any value that is not a whole number in its window takes the place after that."""
    for row in range(U(len(rows))):
        for j in range(U(len(lows))):
            whole = np.floor(rows[row, j])
            place = whole - lows[j]
            fits = (whole == rows[row, j]) & (place >= 0) & (place < _WINDOW)
            places[row, j] = np.int32(place if fits else _WINDOW)
    for row in range(U(len(rows))):
        for j in range(U(len(lows))):
            seen[j, places[row, j]] = True


@kernel
def _look_up(places: np.ndarray, rank_at: np.ndarray, packed: np.ndarray) -> None:
    for row in range(U(len(places))):
        for j in range(U(len(rank_at))):
            packed[row, j] = rank_at[j, places[row, j]]


def _rank_by_sorting(
    X: np.ndarray,
    columns: np.ndarray,
    packed: np.ndarray,
    offset: int,
    values: np.ndarray,
    in_place: bool,
) -> np.ndarray:
    """Write the columns' ranks to `packed` from byte `offset` on, and their distinct values in
    turn to `values`. Returns how many each has."""
    # Sorting values that carry their row in their lowest bits is far quicker than an argsort.
    batch, row_mask = max(1, _BATCH_VALUES // len(X)), 2 ** len(X).bit_length() - 1
    group = max(batch, _LEAST_COLUMNS)
    column_space = _space(min(group, len(columns)), len(X), values.dtype)
    counts, filled = np.empty(len(columns), np.int64), 0
    for first in range(0, len(columns), group):
        some = slice(first, first + group)
        copies = X.T[some] if in_place else _copy_columns(X, columns[some], column_space)
        tag_space = np.empty((min(batch, len(copies)), len(X)), np.int64)
        ranks = copies.view(np.uint32)  # each column's ranks take its place
        for at in range(0, len(copies), batch):
            ours = slice(at, at + batch)
            tags = tag_space[: len(copies[ours])]
            _tag_with_rows(copies[ours], row_mask, tags)
            tags.view(np.float64).sort()  # quicker than as integers, and in the same order
            if values.dtype != np.float32 or len(X) >= 2**27:
                _mend_order(copies[ours], row_mask, tags)
            out = ranks[ours], values[filled:], counts[first + at :]
            filled += _number_values(copies[ours], row_mask, tags, out)
        del tags, tag_space  # on a long table they are most of the peak
        offset = _pack(ranks, _bytes_for(counts[some]), packed, offset)
    return counts


def _space(n_columns: int, length: int, dtype: Any) -> np.ndarray:
    """A large buffer goes back to the system when freed, and so adds nothing to a fit's peak."""
    return buffer(n_columns * length, dtype=dtype)[: n_columns * length].reshape(n_columns, length)


def _copy_columns(X: np.ndarray, columns: np.ndarray, space: np.ndarray) -> np.ndarray:
    copies, tile = space[: len(columns)], len(X) if X.flags.f_contiguous else 16 * _TILE_ROWS
    for start in range(0, len(X), tile):
        copies[:, start : start + tile] = X[start : start + tile, _index_of(columns)].T
    return copies


def _index_of(columns: np.ndarray) -> slice | np.ndarray:
    adjacent = columns[-1] - columns[0] < len(columns)
    return slice(columns[0], columns[-1] + 1) if adjacent else columns


@kernel
def _tag_with_rows(copies: np.ndarray, row_mask: int, out: np.ndarray) -> None:
    for j in range(U(len(copies))):
        for row in range(U(copies.shape[1])):
            value = copies[j, row]
            bits = as_bits(np.float64(abs(value)))
            ordered = 2**63 - 1 if value != value else -bits if value < 0 else bits
            out[j, row] = (ordered >> 2) + _TAG_ZERO & ~row_mask | np.int64(row)


def _mend_order(copies: np.ndarray, row_mask: int, tags: np.ndarray) -> None:
    """Put right the values that differ only in the bits which their rows displaced."""
    in_order = copies.take((tags & row_mask) + np.arange(0, copies.size, copies.shape[1])[:, None])
    for j in np.flatnonzero((in_order[:, 1:] < in_order[:, :-1]).any(1)):
        tags[j] = tags[j, in_order[j].argsort(kind="stable")]


@kernel
def _number_values(copies: np.ndarray, row_mask: int, tags: np.ndarray, out: tuple) -> int:
    """All missing values share the rank after the highest value's."""
    (ranks, values, counts), filled, n = out, 0, U(copies.shape[1])
    for j in range(U(len(copies))):
        ours, rows, column_ranks = values[filled:], tags[j], ranks[j]
        for i in range(n):
            ours[i] = copies[j, U(rows[i] & row_mask)] + np.float32(0)  # turns -0.0 into 0.0
        last, rank = ours[0], U(0)
        for i in range(n):
            rank += U((ours[i] != last) & (last == last))
            column_ranks[U(rows[i] & row_mask)], last = rank, ours[i]
        counts[j] = np.int64(rank) + np.int64(last == last)
        if rank + U(1) < n:  # close up the repeats
            last, place = ours[0], U(0)
            for i in range(U(1), n):
                place, last = place + U(ours[i] != last), ours[i]
                ours[place] = last
        filled += counts[j]
    return filled


@kernel
def _pack(ranks: np.ndarray, widths: np.ndarray, packed: np.ndarray, offset: int) -> int:
    """Returns the offset of the next field."""
    place = offset
    for start in range(0, len(packed), _TILE_ROWS):
        place = offset
        for j in range(len(ranks)):
            for shift in range(0, 8 * widths[j], 8):
                for row in range(U(start), U(min(start + _TILE_ROWS, len(packed)))):
                    packed[row, U(place)] = np.uint8(ranks[U(j), row] >> shift & 255)
                place += 1
    return place
