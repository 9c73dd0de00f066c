"""Copying rows, dense or sparse, into the columns that `batch_predictor` reads.

Here X is an array, or a CSR matrix of only `layout.features`.
"""

import math
from typing import Any

import numpy as np

from daskforest.core.jit import kernel, read_only
from daskforest.core.tree.batch_predictor import GROUP, ROUND, Batch, aligned_empty
from daskforest.core.tree.layout import BLOCK_NODES, Layout

U = np.uint64
_ROWS_A_NODE = 3
_MOST_CELLS = 2**22


def batch_rows(layout: Layout, X: Any) -> int:
    """Enough rows to share the cost of unpacking a tree; fewer would stay in faster caches."""
    mean_nodes = BLOCK_NODES * len(layout.blocks) // len(layout.trees)
    most_rows = 1 + _MOST_CELLS // len(layout.features)
    if not isinstance(X, np.ndarray):  # r rows have at most r x the longest one's columns
        longest = int(np.diff(X.indptr).max()) + layout.orders.shape[1] + 1
        most_rows = max(most_rows, math.isqrt(_MOST_CELLS // longest))
    return min(_ROWS_A_NODE * mean_nodes + 2 * GROUP, most_rows)


def as_batch(layout: Layout, X: Any) -> Batch:
    n_rows, n_ordered = X.shape[0], layout.orders.shape[1]
    stride = n_rows + -n_rows % ROUND + 16  # so that columns share no cache sets
    if isinstance(X, np.ndarray):
        place = np.arange(len(layout.features))
        columns, twins = cells = aligned_empty((2, len(place), stride), X.dtype)
        has_twin = np.zeros(len(place), bool)
        _copy_columns(read_only(X), layout.features, columns, has_twin)
    else:  # all the empty columns share the last place
        is_filled = np.bincount(X.indices, minlength=X.shape[1]) > 0
        is_filled[:n_ordered] = True
        n_filled = np.count_nonzero(is_filled)
        place = np.where(is_filled, np.cumsum(is_filled) - 1, n_filled)
        columns, twins = cells = aligned_empty((2, n_filled + 1, stride), X.dtype)
        columns.fill(0)
        columns[place[X.indices], np.repeat(np.arange(n_rows), np.diff(X.indptr))] = X.data
        has_twin = np.zeros(n_filled + 1, bool)
        has_twin[place[X.indices[np.isnan(X.data)]]] = True
    twins[has_twin] = np.fmax(columns[has_twin], -np.inf)
    has_twin[:n_ordered] = True
    codes = columns[:n_ordered, :n_rows].copy()
    return Batch(cells.ravel(), column_offsets(has_twin, stride).take(place, axis=0), codes)


def column_offsets(has_twin: np.ndarray, stride: int) -> np.ndarray:
    """For cells that hold the columns `stride` apart, and then their twins likewise."""
    own = np.arange(len(has_twin))
    return (stride * np.column_stack([own, own + len(own) * has_twin])).astype(np.uint32)


@kernel
def _copy_columns(
    X: np.ndarray, features: np.ndarray, columns: np.ndarray, has_nan: np.ndarray
) -> None:
    for start in range(0, len(X), 64):  # these rows stay in cache
        for column in range(len(features)):
            feature, found = U(features[column]), False
            for row in range(U(start), U(min(start + 64, len(X)))):
                columns[column, row] = x = X[row, feature]
                found |= x != x
            has_nan[column] |= found
