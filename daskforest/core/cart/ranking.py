"""Ranking a table's columns, all at once or in groups that are then joined."""

from typing import Any, NamedTuple

import numpy as np

from daskforest.core.arrays.machine import buffer
from daskforest.core.cart.ranks import DenseRanks, RankedTable, SparseRanks
from daskforest.core.cart.records import FEATURE
from daskforest.core.jit import kernel

_BATCH_VALUES = 2**16  # sorted at a time, to stay in cache
_LEAST_COLUMNS = 8  # read and packed together, so that rows are passed over less often
_TILE_ROWS = 256
SPARE_BYTES = 3  # the last rank is read as four bytes
_TAG_ZERO = 2**61 + 2**52  # so that every tag has the bits of an ordinary positive float
U = np.uint64


class Scales(NamedTuple):
    """What the ranks of some dense columns mean."""

    features: np.ndarray
    values: np.ndarray
    stride: int


def rank_table(X: Any) -> RankedTable:
    return join_scales(*rank_columns(X)) if isinstance(X, np.ndarray) else _rank_sparse(X)


def join_packed(n_rows: int, *pieces: np.ndarray) -> np.ndarray:
    """Ranks and scales are joined in turn, so that only one of them is held twice at a time."""
    parts = [_by_row(piece, n_rows) for piece in pieces]
    octets = np.zeros(sum(part.size for part in parts) + SPARE_BYTES, np.uint8)
    np.concatenate(parts, axis=1, out=_by_row(octets, n_rows))
    return octets


def _by_row(octets: np.ndarray, n_rows: int) -> np.ndarray:
    return octets[:-SPARE_BYTES].reshape(n_rows, -1)


def join_scales(octets: np.ndarray, *pieces: Scales) -> DenseRanks:
    features = np.empty(sum(len(piece.features) for piece in pieces), FEATURE)
    first = stride = value_start = 0
    for piece in pieces:
        ours = features[first : first + len(piece.features)]
        ours[:] = piece.features
        ours["offset"] += stride
        ours["value_start"] += value_start
        first, stride = first + len(ours), stride + piece.stride
        value_start += len(piece.values)
    values = np.concatenate([piece.values for piece in pieces]) if pieces[1:] else pieces[0].values
    return DenseRanks(octets, stride, features, *_by_precision(values), np.empty(0, np.uint32))


def rank_columns(X: np.ndarray) -> tuple[np.ndarray, Scales]:
    """Some columns' packed ranks, and their meaning."""
    n_rows, n_columns = X.shape
    small, lows, spans, small_keys = _small_integers(X)
    others = np.setdiff1d(np.arange(n_columns), small, assume_unique=True)
    width = max(1, (n_rows.bit_length() + 7) // 8)
    stride = len(small) + width * len(others)
    octets = np.zeros(n_rows * stride + SPARE_BYTES, np.uint8)
    packed = _by_row(octets, n_rows)
    packed[:, : len(small)] = small_keys
    n_small_values = int(spans.sum()) + len(spans)
    dtype = np.float32 if np.can_cast(X.dtype, np.float32) else np.float64
    values = np.empty(n_small_values + n_rows * len(others), dtype)
    values[:n_small_values] = (lows[:, None] + np.arange(256))[np.arange(256) <= spans[:, None]]
    counts = _rank_by_sorting(X, others, packed, width, values[n_small_values:])

    features = np.zeros(n_columns, FEATURE)
    order, n_distinct = np.concatenate([small, others]), np.concatenate([spans + 1, counts])
    features["offset"][small] = np.arange(len(small))
    features["offset"][others] = np.arange(len(small), stride, width)
    features["mask"][small], features["mask"][others] = 255, 256**width - 1
    features["missing_key"][order], features["level_start"] = n_distinct, -1
    features["value_start"][order] = np.cumsum(n_distinct) - n_distinct
    return octets, Scales(features, values[: n_distinct.sum()], stride)


def _small_integers(X: np.ndarray) -> tuple[np.ndarray, ...]:
    """Whole numbers less than 256 apart need no sorting. Returns (columns, lows, spans, keys)."""
    head = X[:64].astype(np.float64)
    with np.errstate(invalid="ignore"):
        likely = (head == np.floor(head)).all(0) & (np.ptp(head, axis=0) < 256)
        columns = np.flatnonzero(likely & (np.abs(head[0]) < 2**23))
        if not len(columns):
            return columns, np.empty(0), columns, np.empty((len(X), 0), np.uint8)
        block = X if len(columns) == X.shape[1] else X[:, columns]
        block = block if block.dtype.kind == "f" else block.astype(np.float32)
        lows = np.floor(block.min(0))
        keys, exact = np.empty(block.shape, np.uint8), np.abs(lows) < 2**23
        batch = max(1, _BATCH_VALUES // len(columns))
        for start in range(0, len(block), batch):
            rows = slice(start, start + batch)
            keys[rows] = block[rows] - lows
            exact &= (keys[rows] + lows == block[rows]).all(0)
    keys = keys if exact.all() else keys[:, exact]
    return columns[exact], lows[exact].astype(np.float64), keys.max(0).astype(np.int64), keys


def _rank_by_sorting(
    X: np.ndarray, columns: np.ndarray, packed: np.ndarray, width: int, values: np.ndarray
) -> np.ndarray:
    """Write the columns' ranks to the last fields of `packed`, and their distinct values in turn
    to `values`. Returns how many each has."""
    # Sorting values that carry their row in their lowest bits is far quicker than an argsort.
    batch, row_mask = max(1, _BATCH_VALUES // len(X)), 2 ** len(X).bit_length() - 1
    group = max(batch, _LEAST_COLUMNS)
    line_space = _space(min(group, len(columns)), len(X), values.dtype)
    tag_space = _space(min(batch, len(columns)), len(X), np.int64)
    counts, filled = np.empty(len(columns), np.int64), 0
    for first in range(0, len(columns), group):
        lines = _read_columns(X, columns[first : first + group], line_space)
        ranks = lines.view(np.uint32)  # each line's ranks take its place
        for at in range(0, len(lines), batch):
            ours = slice(at, at + batch)
            tags = tag_space[: len(lines[ours])]
            _tag_with_rows(lines[ours], row_mask, tags)
            tags.view(np.float64).sort()  # quicker than as integers, and in the same order
            if values.dtype != np.float32 or len(X) >= 2**27:
                _mend_order(lines[ours], row_mask, tags)
            out = ranks[ours], values[filled:], counts[first + at :]
            filled += _number_values(lines[ours], row_mask, tags, out)
        _pack(ranks, packed, packed.shape[1] - width * (len(columns) - first), width)
    return counts


def _space(n_lines: int, length: int, dtype: Any) -> np.ndarray:
    """A large buffer goes back to the system when freed, and so adds nothing to a fit's peak."""
    return buffer(n_lines * length, dtype=dtype)[: n_lines * length].reshape(n_lines, length)


def _read_columns(X: np.ndarray, columns: np.ndarray, space: np.ndarray) -> np.ndarray:
    lines, tile = space[: len(columns)], len(X) if X.flags.f_contiguous else 16 * _TILE_ROWS
    adjacent = columns[-1] - columns[0] < len(columns)
    index = slice(columns[0], columns[-1] + 1) if adjacent else columns
    for start in range(0, len(X), tile):
        lines[:, start : start + tile] = X[start : start + tile, index].T
    return lines


@kernel
def _tag_with_rows(lines: np.ndarray, row_mask: int, out: np.ndarray) -> None:
    for j in range(U(len(lines))):
        for row in range(U(lines.shape[1])):
            value = lines[j, row]
            bits = np.float64(abs(value)).view(np.int64)
            ordered = 2**63 - 1 if value != value else -bits if value < 0 else bits
            out[j, row] = (ordered >> 2) + _TAG_ZERO & ~row_mask | np.int64(row)


def _mend_order(lines: np.ndarray, row_mask: int, tags: np.ndarray) -> None:
    """Put right the values that differ only in the bits which their rows displaced."""
    in_order = lines.take((tags & row_mask) + np.arange(0, lines.size, lines.shape[1])[:, None])
    for j in np.flatnonzero((in_order[:, 1:] < in_order[:, :-1]).any(1)):
        tags[j] = tags[j, in_order[j].argsort(kind="stable")]


@kernel
def _number_values(lines: np.ndarray, row_mask: int, tags: np.ndarray, out: tuple) -> int:
    """All gaps share the rank after the highest value's."""
    (ranks, values, counts), filled, n = out, 0, U(lines.shape[1])
    for j in range(U(len(lines))):
        ours, rows, line_ranks = values[filled:], tags[j], ranks[j]
        for i in range(n):
            ours[i] = lines[j, U(rows[i] & row_mask)] + np.float32(0)  # turns -0.0 into 0.0
        last, rank = ours[0], U(0)
        for i in range(n):
            rank += U((ours[i] != last) & (last == last))
            line_ranks[U(rows[i] & row_mask)], last = rank, ours[i]
        counts[j] = np.int64(rank) + np.int64(last == last)
        if rank + U(1) < n:  # close up the repeats
            last, place = ours[0], U(0)
            for i in range(U(1), n):
                place, last = place + U(ours[i] != last), ours[i]
                ours[place] = last
        filled += counts[j]
    return filled


@kernel
def _pack(ranks: np.ndarray, packed: np.ndarray, offset: int, width: int) -> None:
    for start in range(0, len(packed), _TILE_ROWS):
        for j in range(len(ranks)):
            for byte in range(width):
                place, shift = U(offset + j * width + byte), np.uint32(8 * byte)
                for row in range(U(start), U(min(start + _TILE_ROWS, len(packed)))):
                    packed[row, place] = np.uint8(ranks[U(j), row] >> shift & np.uint32(255))


def _rank_sparse(X: Any) -> SparseRanks:
    X = X.tocsc(copy=True)
    X.sum_duplicates()
    X.eliminate_zeros()
    if np.isnan(X.data).any():
        raise ValueError("Sparse X contains NaN. Missing values need dense input.")
    values, keys = np.unique(np.append(X.data, 0.0), return_inverse=True)
    features = np.zeros(X.shape[1], FEATURE)
    features["missing_key"], features["level_start"] = len(values), -1
    starts, rows = X.indptr.astype(np.int64), X.indices.astype(np.uint32)
    return SparseRanks(
        starts, rows, keys[:-1].astype(np.uint32), int(keys[-1]), features, *_by_precision(values)
    )


def _by_precision(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    if values.dtype == np.float32:
        return values, np.empty(0)
    return np.empty(0, np.float32), values.astype(np.float64, copy=False)
