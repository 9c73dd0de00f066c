"""A few rows, encoded value by value: going column by column takes up to ten times as long."""

import datetime as dt
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from daskforest.tables.columns import CATEGORY, DATETIME, arrow_column
from daskforest.tables.dates import EPOCH, parts_of_one
from daskforest.tables.schema import Schema

_MOST_ROWS, _MOST_NUMBERS = 32, 256
_NUMBERS = {float, int, bool, np.float64, np.float32, np.int64, np.int32, np.bool_}
_FLOATS = np.dtype(np.float64), np.dtype(np.float32)
_PLAIN_TIMES = np.dtype("M8[us]")
_TIMES_AND_TEXT = {pd.Timestamp, dt.datetime, dt.date, str}


def encode_few_rows(schema: Schema, X: Any) -> np.ndarray | None:
    """What `schema.encode` would give, or None unless X is a few rows of everyday values."""
    if type(X) is np.ndarray and X.dtype in _FLOATS and X.shape[1:] == (schema.n_features,):
        return None if schema.kinds or len(X) > _MOST_ROWS else X
    # Numbers alone are soon read as one matrix.
    most = _MOST_ROWS if schema.kinds else 1 + _MOST_NUMBERS // schema.n_features
    labels, rows = _labels_and_rows(X, most)
    if not rows:
        return None
    if labels and (places := schema.find_columns(labels)) is not None:
        rows = [[values[place] for place in places] for values in rows]
    if len(rows[0]) != schema.n_features:
        return None
    kinds, encoded = schema.kinds, []
    encode = _encode_value if len(rows) == 1 else _encode_plain_value
    for values in rows:
        features: list = [
            value if type(value) in _NUMBERS and at not in kinds else encode(schema, at, value)
            for at, value in enumerate(values)
        ]
        if None in features:
            return None
        encoded.append(features + schema.encode_date_parts(features, parts_of_one))
    return np.array(encoded, np.float64)


def _labels_and_rows(X: Any, most: int) -> tuple[list, list[list]]:
    """No rows, if there are too many or they are not in an everyday form."""
    if isinstance(X, pd.DataFrame) and 0 < len(X) <= most:
        return _labels(X.columns), rows_of(X)
    if isinstance(X, pd.Series):
        return _labels(X.index), [X.tolist()]
    if isinstance(X, dict):
        return list(X), [list(X.values())]
    if type(X) is np.ndarray:
        is_few = X.dtype.kind == "O" and X.ndim == 2 and len(X) <= most
        return [], X.tolist() if is_few else []
    if isinstance(X, list) and 0 < len(X) <= most and _are_records(X):
        return list(X[0]), [list(record.values()) for record in X]
    if hasattr(type(X), "iter_rows") and len(X) <= most:  # Polars, whose rows drop nanoseconds
        X = pa.table(X)
    if isinstance(X, pa.Table) and len(X) <= most:
        with suppress(ValueError, OverflowError):  # a time that Python cannot hold
            columns = [column.to_pylist() for column in X.columns]
            return X.column_names, list(map(list, zip(*columns, strict=True)))
    return [], []


def _are_records(rows: list) -> bool:
    return all(isinstance(row, dict) and list(row) == list(rows[0]) for row in rows)


def _labels(index: pd.Index) -> list:
    if isinstance(values := index.values, pd.arrays.ArrowStringArray):
        labels = values.__arrow_array__().to_pylist()  # in a quarter of the time
        if None not in labels:
            return labels
    return index.tolist()


def rows_of(frame: pd.DataFrame) -> list[list]:
    """Read from pandas' private blocks: with text, `iloc` takes longer than all the rest of a
    prediction."""
    cells = np.empty(frame.shape[::-1], object)
    try:
        for block in frame._mgr.blocks:
            cells[block.mgr_locs.indexer] = _values_of(block.values)
    except AttributeError:  # a later pandas may be built otherwise
        return frame.astype(object).to_numpy().tolist()
    return cells.T.tolist()


def _values_of(columns: Any) -> np.ndarray | list:
    """Of a block, which is columns x rows, or else one column."""
    if isinstance(columns, np.ndarray):
        return columns
    if isinstance(columns, pd.arrays.ArrowStringArray):
        return columns.__arrow_array__().to_pylist()
    if isinstance(columns, pd.arrays.DatetimeArray) and columns.dtype == _PLAIN_TIMES:
        times = np.asarray(columns).astype(object)  # far sooner made than Timestamps
        if int not in map(type, times.flat):  # which stands for a year that `datetime` cannot hold
            return times
    if columns.ndim == 1:  # iterating a categorical takes far longer
        return np.fromiter([columns[row] for row in range(len(columns))], object)
    return columns.astype(object)


def _encode_plain_value(schema: Schema, at: int, value: Any) -> float | None:
    kind, held = schema.kinds.get(at), type(value)
    if kind == CATEGORY and held in (str, int, np.int64):
        return schema.codes[at].get(str(value))
    if kind == DATETIME and held is pd.Timestamp and value.unit == "us":
        return float(value.asm8.view(np.int64))
    if kind == DATETIME and held is dt.datetime and value.tzinfo is None:
        return (value - EPOCH) / value.resolution
    return np.nan if pd.isna(value) is True else None


def _encode_value(schema: Schema, at: int, value: Any) -> float | None:
    """If it is not plain, it takes as long as a column of many."""
    if (plain := _encode_plain_value(schema, at, value)) is not None:
        return plain
    if schema.kinds.get(at) == CATEGORY or type(value) not in _TIMES_AND_TEXT:
        return None
    if type(value) is pd.Timestamp and value.nanosecond:
        return None
    return schema.encode_column(at, arrow_column(pa.array([value]), schema.label(at)))[0]
