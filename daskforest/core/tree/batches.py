"""Copying rows into the columns that `batch_predictor` reads."""

from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

from daskforest.core.arrays.buffers import aligned_empty
from daskforest.core.arrays.moving import fetch, take, take_many
from daskforest.core.arrays.vectors import maximum, window
from daskforest.core.jit import kernel, step, subroutine
from daskforest.core.tree.layout import Layout

U = np.uint64
ROUND = 64  # vector loops run on to a multiple of this many rows
_BUCKETS = 4096


class Codes(NamedTuple):
    """The ordered features, whose columns each tree fills. It looks up a repeated code once."""

    listed: np.ndarray  # each feature's codes, with few repeats, up to its count
    counts: np.ndarray
    places: np.ndarray  # features x rows: where each row's code is listed
    positions: np.ndarray  # scratch


class Batch(NamedTuple):
    """Rows by column. NaN goes right; splits that send it left read a twin column with -inf."""

    cells: np.ndarray  # flat
    offsets: np.ndarray  # columns x 2: where a split reads it, without and with `missing_left`
    codes: Codes
    rows: np.ndarray  # each one's number, which is its place until `keep_rows` drops some
    kept: np.ndarray  # scratch


def as_batch(layout: Layout, X: np.ndarray) -> Batch:
    n_columns, n_ordered = len(layout.features), layout.orders.shape[1]
    stride = len(X) + -len(X) % ROUND + 16  # so that columns share no cache sets
    columns, twins = cells = aligned_empty((2, n_columns, stride), X.dtype)
    has_twin = copy_columns(X, layout.features, columns)
    twins[has_twin] = np.fmax(columns[has_twin], -np.inf)
    has_twin[:n_ordered] = True
    listed, places = columns[:n_ordered, : len(X)].copy(), np.zeros((n_ordered, stride), np.int32)
    codes = Codes(listed, np.zeros(n_ordered, np.int64), places, np.empty(len(X), X.dtype))
    if n_ordered:
        _list_codes(codes, np.zeros(_BUCKETS, np.int32))
    rows, kept = np.arange(len(X), dtype=np.int32), np.empty(len(X), np.int32)
    return Batch(cells.ravel(), column_offsets(has_twin, stride), codes, rows, kept)


@subroutine
def keep_rows(batch: Batch, n: int) -> None:
    """Move to the front the rows at the first n places in `batch.kept`, which ascend."""
    take(batch.rows, batch.kept, n, batch.rows)
    for places in batch.codes.places:
        take(places, batch.kept, n, places)
    for column in range(len(batch.codes.places), len(batch.offsets)):
        for twin in range(1 + (batch.offsets[column, 0] != batch.offsets[column, 1])):
            cells = batch.cells[batch.offsets[column, twin] :]
            take_many(cells, 0, batch.kept[:n], cells)


@kernel
def _list_codes(codes: Codes, latest: np.ndarray) -> None:
    """Close up the repeats in `listed`, by a hash table that forgets whatever collides."""
    for column in range(len(codes.listed)):
        listed, n = codes.listed[column], 0
        for row in range(U(len(listed))):
            code = listed[row]
            bucket = U(int(code) & _BUCKETS - 1 if abs(code) < 2**31 else _BUCKETS - 1)
            known = listed[U(latest[bucket])]
            if latest[bucket] >= n or not (known == code or (known != known and code != code)):
                listed[U(n)], latest[bucket] = code, n
                n += 1
            codes.places[column, row] = latest[bucket]
        codes.counts[column] = n


def column_offsets(has_twin: np.ndarray, stride: int) -> np.ndarray:
    """For cells that hold the columns `stride` apart, and then their twins likewise."""
    own = np.arange(len(has_twin))
    return (stride * np.column_stack([own, own + len(own) * has_twin])).astype(np.uint32)


@step
def sent_left(x: Any) -> Any:
    """A cell's value in the twin of its column."""
    return maximum(x, -np.inf)


def copy_columns(X: np.ndarray, features: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """`columns[:, : len(X)] = X[:, features].T`. Returns which of them hold NaN."""
    if min(X.strides) < 0 or not X.flags.aligned:
        X = X.copy()
    row_step, feature_step = (stride // X.itemsize for stride in X.strides)
    extent = (len(X) - 1) * row_step + (X.shape[1] - 1) * feature_step + 1
    flat = as_strided(X, [extent], [X.itemsize], writeable=False)  # one kernel for any order
    has_nan = np.zeros(len(features), bool)
    tile = np.arange(ROUND) * row_step
    _copy_tiles(flat, tile, features * feature_step, len(X), columns, has_nan)
    return has_nan


@kernel
def _copy_tiles(
    flat: np.ndarray,
    tile: np.ndarray,
    starts: np.ndarray,
    n_rows: int,
    columns: np.ndarray,
    has_nan: np.ndarray,
) -> None:
    # Processors do not foresee reads down the columns, so each fetches some of the next rows.
    ahead = min(ROUND * tile[1] // max(len(starts), 1), 4 * ROUND)
    for first in range(0, n_rows, ROUND):  # these rows stay in cache
        n = min(ROUND, n_rows - first)
        for column in range(U(len(starts))):
            cells, found = window(columns[column], first, n), False
            fetch(flat, (first + ROUND) * tile[1] + np.int64(column) * ahead, ahead)
            take_many(flat, starts[column] + first * tile[1], window(tile, 0, n), cells)
            for row in range(U(n)):
                found |= cells[row] != cells[row]
            has_nan[column] |= found
