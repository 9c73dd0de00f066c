"""One column at a time: what kind it is, and its values as numbers."""

from contextlib import suppress
from functools import lru_cache
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import types

type Column = np.ndarray | pa.Array  # NumPy only for values that are plain numbers already

NUMBER, CATEGORY, DATETIME, DURATION = "number", "category", "datetime", "duration"
TEXT = pa.large_string()

_TESTS_BY_KIND = {
    CATEGORY: (types.is_large_string, types.is_dictionary),
    NUMBER: (
        types.is_floating,
        types.is_integer,
        types.is_boolean,
        types.is_decimal,
        types.is_null,
    ),
    DATETIME: (types.is_timestamp, types.is_date),
    DURATION: (types.is_duration, types.is_time),
}
_OTHER_TEXT = {
    dtype().id for dtype in (pa.string, pa.string_view, pa.binary, pa.large_binary, pa.binary_view)
}
_MICROSECONDS = {"s": 1e6, "ms": 1e3, "us": 1.0}


def kind_of(column: Column) -> str | None:
    if isinstance(column, np.ndarray):
        return NUMBER
    return _kind_of_type(column.type)


@lru_cache
def _kind_of_type(dtype: pa.DataType) -> str | None:
    for kind, tests in _TESTS_BY_KIND.items():
        if any(test(dtype) for test in tests):
            return kind
    return None


def arrow_column(column: pa.Array | pa.ChunkedArray, label: Any) -> pa.Array:
    if column.type.id in _OTHER_TEXT:
        column = column.cast(TEXT)
    elif types.is_dictionary(column.type) and column.type.value_type.id in _OTHER_TEXT:
        column = column.cast(pa.dictionary(column.type.index_type, TEXT, column.type.ordered))
    if isinstance(column, pa.ChunkedArray):
        column = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
    if kind_of(column) is None:
        raise _unusable(label, column.type)
    return column


def pandas_column(series: pd.Series, label: Any) -> Column:
    dtype = series.dtype
    if isinstance(dtype, pd.SparseDtype):
        return pandas_column(series.sparse.to_dense(), label)
    if isinstance(dtype, np.dtype) and dtype.kind in "biuf":
        return series.values
    if isinstance(dtype, pd.StringDtype):  # `pa.array` is slow to see what a series holds
        return arrow_column(series.array.__arrow_array__(), label)
    if isinstance(dtype, np.dtypes.ObjectDType):
        with suppress(pa.ArrowException):  # most such columns are text
            return pa.array(series.values, TEXT, from_pandas=True)
    if isinstance(dtype, pd.PeriodDtype):
        series = series.dt.start_time
    elif isinstance(dtype, pd.CategoricalDtype) and dtype.categories.dtype.kind not in "biuf":
        series = _with_text_categories(series)
    try:
        return arrow_column(pa.array(series), label)
    except pa.ArrowException, OverflowError:
        return arrow_column(_mixed_as_text(series, label), label)


def _with_text_categories(series: pd.Series) -> pd.Series:
    categories = series.dtype.categories
    if isinstance(categories.dtype, pd.StringDtype):
        return series
    return series.cat.rename_categories(categories.map(str))  # intervals, dates, mixtures


def _mixed_as_text(series: pd.Series, label: Any) -> pa.Array:
    for held in set(map(type, series.dropna().to_numpy(object))):
        if not issubclass(held, str | Real):
            raise _unusable(label, held.__name__)
    return pa.array(series.astype("string"))


def _unusable(label: Any, held: Any) -> TypeError:
    return TypeError(
        f"Column {label!r} holds {held} values, but each value in the X argument must be a "
        "string, a real number, a boolean or a time. Convert the column or drop it."
    )


def is_empty(column: Column) -> bool:
    """Whether every value is missing, in which case the column's type means nothing."""
    if isinstance(column, np.ndarray):
        return bool(np.isnan(column).all())
    return column.null_count == len(column) or (
        types.is_floating(column.type) and is_empty(column.to_numpy(zero_copy_only=False))
    )


def count_present(column: Column) -> int:
    if isinstance(column, np.ndarray):
        return int(np.count_nonzero(column == column))
    return len(column) - column.null_count


def typed_numbers(column: Column) -> np.ndarray:
    """A column of numbers or times as numbers, NaN where missing."""
    if isinstance(column, np.ndarray):
        return column
    if kind_of(column) != NUMBER:
        return microseconds(column)
    if not (types.is_floating(column.type) or types.is_integer(column.type)):
        # Arrow rounds decimals correctly only by way of text.
        column = column.cast(TEXT) if types.is_decimal(column.type) else column
        column = column.cast(pa.float64())
    return column.to_numpy(zero_copy_only=False)


def microseconds(column: pa.Array) -> np.ndarray:
    """One instant gives one number, whatever unit or time zone it came in."""
    if types.is_date(column.type):
        column = column.cast(pa.timestamp("ms"))
    elif types.is_time32(column.type):
        column = column.cast(pa.time64("us"))
    integers = column.view(pa.int64())
    ticks = (integers.fill_null(0) if column.null_count else integers).to_numpy()
    if column.type.unit == "ns":
        whole, nanoseconds = np.divmod(ticks, 1000)
        values = whole + nanoseconds / 1000
    else:
        values = ticks * _MICROSECONDS[column.type.unit]
    if column.null_count:
        values[column.is_null().to_numpy(zero_copy_only=False)] = np.nan
    return values


def fits_float32(values: np.ndarray) -> bool:
    if values.dtype == np.float32 or values.itemsize <= 2 or values.size == 0:
        return True
    if values.dtype.kind != "f":
        return bool(values.min() >= -(2**24) and values.max() <= 2**24)
    with np.errstate(over="ignore"):
        # The head nearly always settles a column that does not fit.
        parts = values[:64], values[64:]
        return all(((part.astype(np.float32) == part) | (part != part)).all() for part in parts)
