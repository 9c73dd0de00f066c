"""Which features each row of a sparse table has entries in.

Most of the features that a small node draws are zero in all its rows. Going through those rows once
finds them far sooner than searching each one's column does.
"""

from typing import Any, NamedTuple, Self

import numpy as np

from daskforest.core.jit import read_only, step

U = np.uint64
_MOST_ENTRIES = 2**25  # of a table that is copied
# Rough costs, in entries marked: of starting on a row or a column, and of searching an entry.
_START, _SEARCH = 25, 2


class ByRow(NamedTuple):
    starts: np.ndarray
    features: np.ndarray
    most_rows: int  # of a node that reads them

    @classmethod
    def of(cls, starts: np.ndarray, features: np.ndarray, most_rows: int) -> Self:
        starts, features = starts.astype(np.int64), features.astype(np.uint32)
        return cls(read_only(starts), read_only(features), most_rows)

    @classmethod
    def empty(cls) -> Self:
        return cls.of(np.empty(0), np.empty(0), 0)


def copy_by_row(X: Any, max_features: int) -> ByRow | None:
    if not 0 < X.nnz <= _MOST_ENTRIES:
        return None
    (n_rows, n_features), rows = X.shape, X.tocsr()
    searching = max_features * (_START + _SEARCH * X.nnz / n_features)
    marking = _START + X.nnz / n_rows
    most_rows = min(searching / marking, n_rows * n_features / X.nnz)  # more would mark most
    return ByRow.of(rows.indptr, rows.indices, int(most_rows))


@step
def mark_features(table: ByRow, rows: np.ndarray, marks: np.ndarray) -> None:
    """The last of `marks` counts the nodes, so none is ever cleared. When that byte comes round, an
    old mark only costs a search."""
    marks[-1] = mark = np.uint8(int(marks[-1]) + 1 & 255)
    for i in range(U(len(rows) if len(rows) <= table.most_rows else 0)):
        row = U(rows[i])
        for entry in range(U(table.starts[row]), U(table.starts[row + U(1)])):
            marks[table.features[entry]] = mark


@step
def may_have_entries(table: ByRow, n_rows: int, marks: np.ndarray, feature: int) -> bool:
    """In the rows that were marked last."""
    return (n_rows > table.most_rows) | (marks[feature] == marks[-1])
