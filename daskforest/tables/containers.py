"""The tables that users hold, seen as either one numeric matrix or a list of columns."""

from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import scipy.sparse as sp

from daskforest.graph.blocks import is_lazy
from daskforest.graph.threads import map_in_order
from daskforest.graph.workers import count_threads
from daskforest.tables.columns import Column, arrow_column, pandas_column
from daskforest.tables.rasters import Raster, is_raster

_THREADED_ROWS = 20_000  # a shorter column is done before a thread has taken it up


def as_table(X: Any) -> Any:
    """X as a Dask collection, a pandas or Arrow table, a NumPy array or a CSR or CSC matrix."""
    if not isinstance(X, np.ndarray | pd.DataFrame | pd.Series) and not is_lazy(X):
        X = _convert(X)
    if isinstance(X, pa.Table):
        return X
    if X.ndim != 2:
        raise ValueError(
            f"X must be a 2D table of rows by features, but is {X.ndim}D. Reshape your data with "
            "X.reshape(-1, 1) if it holds one feature, or X.reshape(1, -1) if it holds one row."
        )
    return unmasked(X)


def unmasked(table: Any) -> Any:
    """A subclass of NumPy's array as a plain one, with NaN for masked values."""
    if type(table) is np.ndarray or not isinstance(table, np.ndarray):
        return table
    if np.ma.is_masked(table):
        dtype = np.result_type(table, np.float32) if table.dtype.kind in "biuf" else object
        table = np.ma.filled(table.astype(dtype), np.nan)
    return np.asarray(table)


def _convert(X: Any) -> Any:
    if is_raster(X):
        return Raster.of(X).table()
    if isinstance(X, dict) and not sp.issparse(X):  # one row, or else whole columns
        return pd.DataFrame(X if all(map(pd.api.types.is_list_like, X.values())) else [X])
    if isinstance(X, list) and X and isinstance(X[0], dict):
        return pd.DataFrame(X)
    if sp.issparse(X):
        return X if X.format in ("csr", "csc") else X.tocsr()
    if hasattr(X, "collect_schema"):  # Polars, eager or lazy
        return pa.table(X.lazy().collect())
    if isinstance(X, pa.Table | pa.RecordBatch | pa.RecordBatchReader):
        return pa.table(X)
    array = np.asarray(X)
    # Left alone, NumPy would turn the numbers in a list of mixed rows into text.
    return np.asarray(X, dtype=object) if array.dtype.kind in "US" else array


def is_frame(table: Any) -> bool:
    return hasattr(table, "columns")


def column_labels(table: Any) -> list:
    return (
        table.column_names
        if isinstance(table, pa.Table)
        else np.asarray(table.columns, object).tolist()
    )


def count_columns(table: Any) -> int:
    # The shape of a Dask frame is lazy.
    return len(column_labels(table)) if is_frame(table) else table.shape[1]


def feature_names(table: Any) -> tuple[str, ...] | None:
    """The column names, if the table has them and they are text."""
    labels = column_labels(table) if is_frame(table) else []
    is_text = [isinstance(label, str) for label in labels]
    if not any(is_text):
        return None
    if not all(is_text):
        raise TypeError(
            "Column names must be all text or none of them text. "
            "Convert them with X.columns = X.columns.astype(str)."
        )
    refuse_repeats(labels)
    return tuple(map(str, labels))


def other_labels(table: Any) -> tuple[str, ...] | None:
    """Column labels that are not text, such as years or a MultiIndex, spelled as text."""
    if not is_frame(table) or feature_names(table):
        return None
    labels = tuple(map(str, column_labels(table)))
    return labels if len(set(labels)) == len(labels) else None


def refuse_repeats(names: list) -> None:
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise ValueError(f"X has more than one column named {repeated[0]!r}. Rename or drop one.")


def select(table: Any, places: list[int]) -> Any:
    if isinstance(table, pa.Table):
        return table.select(places)
    if isinstance(table, pd.DataFrame):
        return table.take(places, axis=1)
    labels = column_labels(table)
    return table[[labels[place] for place in places]]


def is_numeric(table: Any) -> bool:
    """Whether a local table can be had as one matrix, without going column by column."""
    if isinstance(table, pa.Table):
        return False
    if isinstance(table, pd.DataFrame):
        dtypes = set(table.dtypes.tolist())
        return all(map(_is_plain, dtypes)) or all(map(_is_sparse, dtypes))
    if table.dtype.kind == "c":
        raise ValueError("Complex data not supported: give the real and imaginary parts apart.")
    return table.dtype.kind in "biuf"


def _is_plain(dtype: Any) -> bool:
    return isinstance(dtype, np.dtype) and dtype.kind in "biuf"


def _is_sparse(dtype: Any) -> bool:
    return isinstance(dtype, pd.SparseDtype) and dtype.fill_value == 0


def as_matrix(table: Any) -> Any:
    """A numeric table as an array or a sparse matrix."""
    if not isinstance(table, pd.DataFrame):
        return table
    dtypes = set(table.dtypes.tolist())
    if all(map(_is_sparse, dtypes)):
        return table.sparse.to_coo()
    return table.to_numpy(np.result_type(*dtypes))


def map_columns[Result](
    function: Callable[[int, Column], Result], columns: list[Column], n_jobs: int | None
) -> list[Result]:
    """`function(position, column)` for each column, on threads if they are long. They are split
    off beforehand, since threads would fight over Python's objects."""
    is_long = any(len(column) >= _THREADED_ROWS for column in columns[:1])
    n_threads = count_threads(n_jobs) if is_long else 1
    return map_in_order(lambda at: function(at, columns[at]), range(len(columns)), n_threads)


def split_columns(table: Any) -> list[Column]:
    if isinstance(table, pa.Table):
        return list(map(arrow_column, table.columns, table.column_names, strict=True))
    if isinstance(table, pd.DataFrame):
        return [pandas_column(series, label) for label, series in table.items()]
    return [pandas_column(pd.Series(values), at) for at, values in enumerate(table.T)]
