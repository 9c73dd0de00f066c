"""The training table as kernels read it: dense ranks, dense values, or sparse columns of either."""

from typing import NamedTuple

import numpy as np

from daskforest.core.arrays.buffers import record_type
from daskforest.core.arrays.fields import ReadingSpace, read_fields
from daskforest.core.arrays.moving import put, take_columns
from daskforest.core.arrays.ordering import intersect
from daskforest.core.arrays.vectors import fill
from daskforest.core.jit import compiled_methods
from daskforest.core.tree.by_column import ByColumn, take_ranks, take_values
from daskforest.core.tree.by_row import ByRow, mark_features, may_have_entries

BATCH = 16  # features that are read and searched together
NO_RANK = 2**31 - 1  # above every rank
SPARSE_ZERO = 2**30  # the rank of zero in a sparse table

# Where a feature's rank is in a packed row. Missing values have the rank after the highest value's.
FIELD = record_type(offset="u4", mask="u4", missing_rank="i8")


class TableShape(NamedTuple):
    n_rows: int
    n_features: int
    n_outputs: int
    is_sparse: bool


class Columns(NamedTuple):
    """Up to BATCH features of a node's rows. Sparse ones may list only their non-zeros."""

    values: np.ndarray  # features x entries: ranks, or raw values
    n_entries: np.ndarray
    entry_rows: np.ndarray  # when sparse: each entry's place among the node's rows
    places: np.ndarray  # when sparse: each table row's place among the node's rows
    marks: np.ndarray  # when sparse: see `by_row`
    counting: np.ndarray  # 0, 1, 2, ...
    scratch: ReadingSpace


@compiled_methods
class _Dense:
    def is_sparse(self) -> bool:
        return False

    def zero(self) -> int:
        return 0

    def enter(self, rows: np.ndarray, out: Columns) -> None:
        """Get ready to read these rows."""

    def may_vary(self, features: np.ndarray, n_rows: int, columns: Columns) -> bool:
        """If not, each of the features is known to be constant in those rows."""
        return True


class _Ranks(NamedTuple):
    packed: np.ndarray  # each row's ranks side by side, 1 to 4 bytes each
    fields: np.ndarray
    by_column: ByColumn


@compiled_methods
class DenseRanks(_Dense, _Ranks):
    def read(self, features: np.ndarray, rows: np.ndarray, in_full: bool, out: Columns) -> None:
        if len(rows) >= self.by_column.least_rows:
            take_ranks(self.by_column, self.fields, features, rows, out.values)
        else:
            read_fields(self.packed, self.fields, features, rows, out.values, out.scratch)
        fill(out.n_entries, 0, len(features), len(rows))

    def missing_rank(self, feature: int) -> int:
        return self.fields[feature].missing_rank


class _Values(NamedTuple):
    X: np.ndarray
    by_column: ByColumn


@compiled_methods
class DenseValues(_Dense, _Values):
    def read(self, features: np.ndarray, rows: np.ndarray, in_full: bool, out: Columns) -> None:
        if len(rows) >= self.by_column.least_rows:
            take_values(self.by_column, features, rows, out.values)
        else:
            take_columns(self.X, features, rows, out.values)
        fill(out.n_entries, 0, len(features), len(rows))

    def missing_rank(self, feature: int) -> int:
        return NO_RANK


@compiled_methods
class SparseColumns(NamedTuple):
    starts: np.ndarray
    rows: np.ndarray
    entries: np.ndarray
    zero_entry: float
    by_row: ByRow

    def is_sparse(self) -> bool:
        return True

    def zero(self) -> float:
        return self.zero_entry

    def enter(self, rows: np.ndarray, out: Columns) -> None:
        put(out.counting, rows, len(rows), out.places)
        mark_features(self.by_row, rows, out.marks)

    def may_vary(self, features: np.ndarray, n_rows: int, columns: Columns) -> bool:
        found = False
        for j in range(len(features)):
            found |= may_have_entries(self.by_row, n_rows, columns.marks, features[j])
        return found

    def read(self, features: np.ndarray, rows: np.ndarray, in_full: bool, out: Columns) -> None:
        """With `in_full`, zeros are listed too, and entries are in the order of `rows`."""
        for j in range(len(features)):
            at, n = BATCH if in_full else j, 0
            if may_have_entries(self.by_row, len(rows), out.marks, features[j]):
                span = slice(self.starts[features[j]], self.starts[features[j] + 1])
                found = out.entry_rows[at], out.values[at]
                n = intersect(self.rows[span], self.entries[span], rows, out.places, found)
            out.n_entries[j] = len(rows) if in_full else n
            if in_full:
                fill(out.values[j], 0, len(rows), self.zero_entry)
                put(out.values[at], out.entry_rows[at], n, out.values[j])

    def missing_rank(self, feature: int) -> int:
        return NO_RANK


Table = DenseRanks | DenseValues | SparseColumns
