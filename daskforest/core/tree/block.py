"""Rows that are ready to grow trees on: a whole table, a shard of it, or some nodes' rows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from daskforest.core.jit import read_only
from daskforest.core.tree.by_column import ByColumn, MapSpans, copy_by_column
from daskforest.core.tree.by_row import ByRow, copy_by_row
from daskforest.core.tree.categories import CategoryOrders, Orders, flatten_orders
from daskforest.core.tree.settings import TreeSettings
from daskforest.core.tree.table import SPARSE_ZERO, DenseRanks, DenseValues, SparseColumns, Table


class BlockView(NamedTuple):
    """A block as some trees see it, in the form that kernels take."""

    table: Table
    orders: CategoryOrders
    y: np.ndarray


@dataclass(frozen=True, eq=False)
class Block:
    X: Any  # rows of packed ranks or of values, or SciPy's compressed columns of either
    fields: np.ndarray | None  # None unless X holds ranks
    codes: np.ndarray  # of the categorical features that trees may order
    y: np.ndarray  # targets x rows, as the criterion encodes them
    # For speed alone, so parts of the block go without.
    by_column: ByColumn | None = None
    by_row: ByRow | None = None

    def __len__(self) -> int:
        return len(self.codes)

    def __sizeof__(self) -> int:
        copies = self.by_column.cells[:1] if self.by_column else self.by_row or ()
        parts = *self._table(), *copies
        arrays = [part for part in parts if isinstance(part, np.ndarray)]
        return sum(array.nbytes for array in (*arrays, self.codes, self.y))

    def view(self, orders: Orders | None, settings: TreeSettings) -> BlockView:
        flat = flatten_orders(orders, self.codes, settings, is_ranked=self.fields is not None)
        return BlockView(self._table(), flat, read_only(self.y))

    def with_transpose(self, settings: TreeSettings, map_spans: MapSpans) -> Block:
        if not isinstance(self.X, np.ndarray):
            return replace(self, by_row=copy_by_row(self.X, settings.max_features))
        return replace(self, by_column=copy_by_column(self.X, self.fields, map_spans))

    def take(self, rows: np.ndarray) -> Block:
        X = self.X.take(rows, axis=0) if isinstance(self.X, np.ndarray) else self.X[rows]
        return Block(X, self.fields, self.codes.take(rows, axis=0), self.y.take(rows, axis=1))

    def part(self, rows: slice) -> Block:
        return Block(self.X[rows], self.fields, self.codes[rows], self.y[:, rows])

    def _table(self) -> Table:
        X = self.X
        if not isinstance(X, np.ndarray):
            X.sort_indices()
            starts, rows = X.indptr.astype(np.int64), X.indices.astype(np.int32, copy=False)
            zero = 0.0 if self.fields is None else SPARSE_ZERO
            by_row = self.by_row or ByRow.empty()
            return SparseColumns(
                read_only(starts), read_only(rows), read_only(X.data), zero, by_row
            )
        by_column = self.by_column or ByColumn.empty(X.dtype)
        if self.fields is None:
            return DenseValues(read_only(X), by_column)
        return DenseRanks(read_only(X), read_only(self.fields), by_column)


def join_blocks(blocks: Sequence[Block]) -> Block:
    first = blocks[0]
    if isinstance(first.X, np.ndarray):
        X = np.concatenate([block.X for block in blocks])
    else:
        from scipy.sparse import vstack

        X = vstack([block.X for block in blocks], format="csc")
    codes = np.concatenate([block.codes for block in blocks])
    return replace(first, X=X, codes=codes, y=np.hstack([block.y for block in blocks]))


def unranked(X: Any) -> Any:
    """Raw values in the form that a block holds."""
    return np.ascontiguousarray(X) if isinstance(X, np.ndarray) else compressed_columns(X)


def compressed_columns(X: Any) -> Any:
    X = X.tocsc(copy=True).astype(np.float64, copy=False)
    X.sum_duplicates()
    X.eliminate_zeros()
    if np.isnan(X.data).any():
        raise ValueError("Sparse X contains NaN. Missing values need dense input.")
    return X
