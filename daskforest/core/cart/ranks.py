"""Features as ranks. Trees compare integers, so scale, tiny gaps and infinities are all alike."""

from typing import Any, NamedTuple

import numpy as np

from daskforest.core.cart.records import FEATURE
from daskforest.core.jit import kernel, read_only, step

_BATCH_VALUES = 2**16  # ranked at a time, to stay in cache
U = np.uint64


class DenseRanks(NamedTuple):
    """Each row's ranks packed side by side, 1 to 4 bytes each: a small node stays in cache."""

    octets: np.ndarray
    stride: int
    features: np.ndarray
    # Each feature's values by rank. One is empty, so that one kernel serves both precisions.
    narrow_values: np.ndarray
    wide_values: np.ndarray
    level_keys: np.ndarray  # one tree's position for each rank of its ordered features


class SparseRanks(NamedTuple):
    """Compressed columns whose ranks share one scale."""

    starts: np.ndarray
    rows: np.ndarray
    keys: np.ndarray
    zero_key: int
    features: np.ndarray
    narrow_values: np.ndarray
    wide_values: np.ndarray


RankedTable = DenseRanks | SparseRanks


class Scales(NamedTuple):
    """What the ranks of some dense columns mean."""

    features: np.ndarray
    values: np.ndarray
    stride: int


@step
def value_of(table: RankedTable, feature: int, key: int) -> float:
    if table.features[feature].level_start >= 0:
        return float(key)
    at = U(table.features[feature].value_start + key)
    return float(table.narrow_values[at]) if len(table.narrow_values) else table.wide_values[at]


def values_by_rank(table: RankedTable, feature: int) -> np.ndarray:
    values = table.narrow_values if len(table.narrow_values) else table.wide_values
    record = table.features[feature]
    return values[record.value_start : record.value_start + record.missing_key]


def frozen(table: RankedTable) -> RankedTable:
    parts: list = [read_only(part) if isinstance(part, np.ndarray) else part for part in table]
    return type(table)(*parts)


def rank_table(X: Any) -> RankedTable:
    if not isinstance(X, np.ndarray):
        return _rank_sparse(X)
    packed, scales = rank_columns(X)
    return join_scales(join_packed(packed), scales)


def join_packed(*pieces: list[np.ndarray]) -> np.ndarray:
    """Ranks and scales are joined in turn, so that only one of them is held twice at a time."""
    parts = [part for piece in pieces for part in piece]
    n_rows, stride = len(parts[0]), sum(part.shape[1] for part in parts)
    octets = np.zeros(n_rows * stride + 3, np.uint8)  # the last rank is read as four bytes
    np.concatenate(parts, axis=1, out=octets[:-3].reshape(n_rows, stride))
    return octets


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


def rank_columns(X: np.ndarray) -> tuple[list[np.ndarray], Scales]:
    """Some columns' ranks, as matrices of bytes that stand side by side, and their meaning."""
    n_rows, n_columns = X.shape
    small, lows, spans, small_keys = _small_integers(X)
    others = np.setdiff1d(np.arange(n_columns), small, assume_unique=True)
    width = max(1, (n_rows.bit_length() + 7) // 8)
    packed = np.empty((n_rows, width * len(others)), np.uint8)
    counts, filled = [spans + 1], int(spans.sum()) + len(spans)
    dtype = np.float32 if np.can_cast(X.dtype, np.float32) else np.float64
    values = np.empty(filled + n_rows * len(others), dtype)
    values[:filled] = (lows[:, None] + np.arange(256))[np.arange(256) <= spans[:, None]]
    batch = max(1, _BATCH_VALUES // n_rows)
    for first in range(0, len(others), batch):
        columns = np.ascontiguousarray(X.T[others[first : first + batch]], dtype)
        ranks = packed.view(f"V{width}")[:, first : first + batch]
        distinct, count = _rank_by_sorting(columns, ranks)
        values[filled : filled + len(distinct)], filled = distinct, filled + len(distinct)
        counts.append(count)

    features = np.zeros(n_columns, FEATURE)
    order, n_distinct = np.r_[small, others], np.concatenate(counts)
    features["offset"][order] = np.r_[: len(small), len(small) + width * np.arange(len(others))]
    features["mask"][small], features["mask"][others] = 255, 256**width - 1
    features["missing_key"][order], features["level_start"] = n_distinct, -1
    features["value_start"][order] = np.cumsum(n_distinct) - n_distinct
    return [small_keys, packed], Scales(features, values[:filled], len(small) + packed.shape[1])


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


def _rank_by_sorting(columns: np.ndarray, out: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Write the columns' ranks to `out`; returns their distinct values, and how many each has."""
    # Sorting values that carry their place in their lowest bits is far quicker than an argsort.
    place_mask, order = 2 ** columns.size.bit_length() - 1, np.empty(columns.shape, np.int64)
    _tag_with_places(columns, place_mask, order)
    order.sort()
    order &= place_mask
    values = columns.take(order)
    for j in np.flatnonzero((values[:, 1:] < values[:, :-1]).any(1)):
        mend = values[j].argsort(kind="stable")  # these differed only in the lost bits
        order[j], values[j] = order[j, mend], values[j, mend]
    present, rises = values == values, np.zeros(columns.shape, bool)
    np.not_equal(values[:, 1:], values[:, :-1], out=rises[:, 1:])
    rises[:, 1:] &= present[:, :-1]  # all gaps share the last rank
    ranks = np.empty(columns.size, "<u4")
    ranks[order.ravel()] = rises.cumsum(1, np.uint32).ravel()
    out[:] = np.ndarray(out.shape, out.dtype, ranks, strides=(4, 4 * len(out)))
    rises[:, 0] = True
    rises &= present
    return values[rises] + 0.0, np.count_nonzero(rises, axis=1)


@kernel
def _tag_with_places(columns: np.ndarray, place_mask: int, out: np.ndarray) -> None:
    for j in range(U(len(columns))):
        for row in range(U(columns.shape[1])):
            value = columns[j, row]
            bits = np.float64(abs(value)).view(np.int64)
            ordered = 2**63 - 1 if value != value else -bits if value < 0 else bits
            out[j, row] = ordered & ~place_mask | np.int64(j * U(columns.shape[1]) + row)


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
