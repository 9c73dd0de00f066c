"""Copying rows, dense or sparse, into the columns that `batch_predictor` reads."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from daskforest.core.jit import kernel, read_only
from daskforest.core.tree.batch_predictor import GROUP, ROUND, Batch, aligned_zeros
from daskforest.core.tree.layout import BLOCK_NODES, Layout

U = np.uint64
_ROWS_A_NODE = 3
_MOST_CELLS = 2**22


def batch_rows(layout: Layout) -> int:
    """Enough rows to share the cost of unpacking a tree; fewer would stay in faster caches."""
    wanted = _ROWS_A_NODE * BLOCK_NODES * len(layout.blocks) // len(layout.trees) + 2 * GROUP
    return min(wanted, 1 + _MOST_CELLS // len(layout.features))


def even_slices(n_rows: int, most_rows: int) -> list[slice]:
    size = -(-n_rows // -(-n_rows // most_rows))
    return [slice(start, min(start + size, n_rows)) for start in range(0, n_rows, size)]


def batches(layout: Layout, X: Any) -> Iterator[tuple[slice, Batch]]:
    """X is an array, or a CSR matrix of only `layout.features`. The batches share memory."""
    slices = even_slices(X.shape[0], batch_rows(layout))
    n_columns, n_ordered = len(layout.features), layout.orders.shape[1]
    stride = slices[0].stop + -slices[0].stop % ROUND + 16  # so that columns share no cache sets
    cells = aligned_zeros(2 * n_columns * stride, X.dtype)  # untouched pages cost nothing
    columns, twins = cells.reshape(2, n_columns, stride)
    for rows in slices:
        has_twin = np.zeros(n_columns, bool)
        if isinstance(X, np.ndarray):
            _copy_columns(read_only(X[rows]), layout.features, columns, has_twin)
        else:
            ends = X.indptr[rows.start : rows.stop + 1]
            column, value = X.indices[ends[0] : ends[-1]], X.data[ends[0] : ends[-1]]
            row = np.repeat(np.arange(len(ends) - 1), np.diff(ends))
            columns[column, row] = value
            has_twin[column[np.isnan(value)]] = True
        twins[has_twin] = np.fmax(columns[has_twin], -np.inf)
        has_twin[:n_ordered] = True
        codes = columns[:n_ordered, : rows.stop - rows.start].copy()
        yield rows, Batch(cells, column_offsets(has_twin, stride), codes)
        if not isinstance(X, np.ndarray):
            columns[column, row] = columns[:n_ordered] = 0


def column_offsets(has_twin: np.ndarray, stride: int) -> np.ndarray:
    """For cells that hold the columns `stride` apart, and then their twins likewise."""
    own = np.arange(len(has_twin))
    return (stride * np.column_stack([own, own + len(own) * has_twin])).astype(np.uint32)


@kernel
def _copy_columns(
    X: np.ndarray, features: np.ndarray, columns: np.ndarray, has_nan: np.ndarray
) -> None:
    for start in range(0, len(X), 32):  # these rows stay in cache
        for column in range(len(features)):
            feature, found = U(features[column]), False
            for row in range(U(start), U(min(start + 32, len(X)))):
                columns[column, row] = x = X[row, feature]
                found |= x != x
            has_nan[column] |= found
