"""What a fit has learnt about the columns, and how any later table becomes the same numbers."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import scipy.sparse as sp

from daskforest.tables import containers
from daskforest.tables.categories import (
    category_codes,
)
from daskforest.tables.columns import (
    CATEGORY,
    NUMBER,
    Column,
    fits_float32,
    to_numbers,
)


@dataclass(frozen=True)
class Schema:
    n_features: int
    names: tuple[str, ...] | None = None
    kinds: dict[int, str] = field(default_factory=dict)  # of the features that are not numbers
    categories: dict[int, pa.Array] = field(default_factory=dict)  # text, in the order of the codes

    def __sizeof__(self) -> int:
        return sum(categories.nbytes for categories in self.categories.values())

    @property
    def n_categories(self) -> tuple[int, ...]:
        if not self.categories:
            return ()
        return tuple(len(self.categories.get(at, ())) for at in range(self.n_features))

    def label(self, feature: int) -> str:
        """The feature as a message names it."""
        return repr(self.names[feature]) if self.names else str(feature)

    def match(self, X: Any, owner: str = "the model") -> Any:
        """The training columns of X, in their order. Reads no rows, so X may be lazy."""
        table = containers.as_table(X)
        if self.names and containers.is_frame(table):
            labels = containers.column_labels(table)
            if tuple(labels) == self.names:
                return table
            if any(isinstance(label, str) for label in labels):
                return self._select(table, labels)
        if (found := containers.count_columns(table)) != self.n_features:
            raise ValueError(
                f"X has {found} features, but {owner} is expecting {self.n_features} features "
                "as input."
            )
        return table

    def _select(self, table: Any, labels: list) -> Any:
        names, present = self.names or (), set(labels)
        if absent := [name for name in names if name not in present]:
            more = f" and {len(absent) - 10} more" if len(absent) > 10 else ""
            raise ValueError(
                f"X lacks columns that the model was fitted on: {str(absent[:10])[1:-1]}{more}."
            )
        wanted = set(names)
        containers.refuse_repeats([label for label in labels if label in wanted])
        return containers.select(table, names)

    def encode(self, table: Any) -> Any:
        """A local table that `match` returned, or a block of one, as a matrix of floats."""
        if not self.kinds and containers.is_numeric(table):
            return _float_matrix(containers.as_matrix(table))
        if sp.issparse(table):
            raise ValueError("X is sparse, but the model was fitted on categories or times.")
        columns = [self._numbers(*each) for each in enumerate(containers.split_columns(table))]
        dtype = np.float32 if all(map(fits_float32, columns)) else np.float64
        return np.array(columns, dtype).T

    def _numbers(self, feature: int, column: Column) -> np.ndarray:
        kind = self.kinds.get(feature, NUMBER)
        try:
            if kind == CATEGORY:
                return category_codes(column, self.categories[feature])
            return to_numbers(column, kind)
        except ValueError as error:
            raise ValueError(
                f"Column {self.label(feature)} is a {kind} to this model, but cannot be read as "
                f"one: {error}. Give it the type that it has in the training rows."
            ) from None


def _float_matrix(matrix: Any) -> Any:
    is_sparse = not isinstance(matrix, np.ndarray)
    if is_sparse and not (matrix.format in ("csr", "csc") and matrix.has_canonical_format):
        matrix = matrix.tocsr(copy=True)
        matrix.sum_duplicates()
    if matrix.dtype != np.float64 and matrix.dtype != np.float32:
        narrow = fits_float32(matrix.data if is_sparse else matrix)
        matrix = matrix.astype(np.float32 if narrow else np.float64)
    return matrix
