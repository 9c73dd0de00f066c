"""A second copy of a dense table, by column, from which large nodes read their features.

A small node's rows stay in cache for all its descendants. A large node's do not, so it would fetch
whole rows from memory for the few features that it draws.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, Self

import numpy as np

from daskforest.core.arrays.moving import take_many
from daskforest.core.jit import kernel, read_only, subroutine

U = np.uint64
_CACHED_BYTES = 2**20  # of rows
_MOST_BYTES = 2**27  # of a table that is copied
_SPARSEST = 16  # table rows for each of a node's, beyond which its cells share few cache lines
_TILE = 256  # rows
_NEVER = 2**62

# Calls a function on spans that together cover so many items, perhaps on several threads.
type MapSpans = Callable[[Callable[[slice], None], int], Any]


class ByColumn(NamedTuple):
    cells: tuple  # column after column: the values, or the ranks seen as 1, 2 and 4 bytes
    starts: np.ndarray  # of the columns, each in its own type
    least_rows: int  # of a node that reads them

    @classmethod
    def of(cls, cells: np.ndarray, starts: np.ndarray, least_rows: int) -> Self:
        dtypes = [cells.dtype] if cells.dtype.kind == "f" else [np.uint8, np.uint16, np.uint32]
        return cls(tuple(map(read_only(cells).view, dtypes)), read_only(starts), least_rows)

    @classmethod
    def empty(cls, dtype: np.dtype) -> Self:
        return cls.of(np.empty(0, dtype), np.empty(0, np.int64), _NEVER)


def copy_by_column(
    X: np.ndarray, fields: np.ndarray | None, map_spans: MapSpans
) -> ByColumn | None:
    """Of rows of values, or of packed ranks and their `fields`."""
    cached_rows = _CACHED_BYTES // X[0].nbytes
    if len(X) <= cached_rows or X.nbytes > _MOST_BYTES:
        return None
    cells, starts = _copy_values(X) if fields is None else _copy_ranks(X, fields, map_spans)
    return ByColumn.of(cells, starts, max(len(X) // _SPARSEST, cached_rows // 4))


def _copy_values(X: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    columns = np.empty(X.shape[::-1], X.dtype)
    for start in range(0, len(X), _TILE):
        columns[:, start : start + _TILE] = X[start : start + _TILE].T
    return columns.ravel(), np.arange(0, X.size, len(X), dtype=np.int64)


def _copy_ranks(
    packed: np.ndarray, fields: np.ndarray, map_spans: MapSpans
) -> tuple[np.ndarray, np.ndarray]:
    widths = np.bitwise_count(fields["mask"]).astype(np.int64) // 8
    sizes = widths + (widths == 3)
    lengths = len(packed) * sizes + 3 & -4  # so that every column is aligned
    starts, cells = lengths.cumsum() - lengths, np.zeros(lengths.sum(), np.uint8)

    def copy_span(rows: slice) -> None:
        columns = np.c_[fields["offset"], widths, starts + rows.start * sizes, sizes]
        _transpose_bytes(read_only(packed[rows]), columns, cells)

    map_spans(copy_span, len(packed))
    return cells, starts // sizes


@kernel
def _transpose_bytes(packed: np.ndarray, columns: np.ndarray, cells: np.ndarray) -> None:
    for first in range(0, len(packed), _TILE):
        for offset, width, start, size in columns:
            for byte in range(width):
                for row in range(first, min(first + _TILE, len(packed))):
                    cells[U(start + row * size + byte)] = packed[U(row), U(offset + byte)]


@subroutine
def take_values(table: ByColumn, features: np.ndarray, rows: np.ndarray, out: np.ndarray) -> None:
    for j in range(U(len(features))):
        take_many(table.cells[0], table.starts[features[j]], rows, out[j])


@subroutine
def take_ranks(
    table: ByColumn, fields: np.ndarray, features: np.ndarray, rows: np.ndarray, out: np.ndarray
) -> None:
    for j in range(U(len(features))):
        start, mask = table.starts[features[j]], fields[features[j]].mask
        if mask < 2**8:
            take_many(table.cells[0], start, rows, out[j])
        elif mask < 2**16:
            take_many(table.cells[1], start, rows, out[j])
        else:
            take_many(table.cells[2], start, rows, out[j])
