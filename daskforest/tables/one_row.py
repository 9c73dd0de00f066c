"""A single row, encoded value by value: going column by column takes ten times as long."""

import datetime as dt
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from daskforest.tables.columns import CATEGORY, DATETIME, arrow_column
from daskforest.tables.dates import EPOCH, parts_of_one
from daskforest.tables.schema import Schema

_NUMBERS = {float, int, bool, np.float64, np.float32, np.int64, np.int32, np.bool_}
_PLAIN_TIMES = np.dtype("M8[us]")
_TIMES_AND_TEXT = {pd.Timestamp, dt.datetime, dt.date, str}


def encode_one_row(schema: Schema, X: Any) -> np.ndarray | None:
    """The values that `schema.encode` would give, or None unless X is one row of everyday ones."""
    if isinstance(X, pd.DataFrame) and len(X) == 1:
        labels, values = _labels(X.columns), only_row(X)
    elif isinstance(X, pd.Series):
        labels, values = _labels(X.index), X.tolist()
    elif isinstance(X, dict):
        labels, values = list(X), list(X.values())
    else:
        return None
    if (places := schema.find_columns(labels)) is not None:
        values = [values[place] for place in places]
    if len(values) != schema.n_features:
        return None
    kinds = schema.kinds
    features: list = [
        value if type(value) in _NUMBERS and at not in kinds else _encode_value(schema, at, value)
        for at, value in enumerate(values)
    ]
    if None in features:
        return None
    return np.array([features + schema.encode_date_parts(features, parts_of_one)], np.float64)


def _labels(index: pd.Index) -> list:
    if isinstance(index.values, pd.arrays.ArrowStringArray) and not index.hasnans:
        return index.values.__arrow_array__().to_pylist()  # in a quarter of the time
    return index.tolist()


def only_row(frame: pd.DataFrame) -> list:
    """Read from pandas' private blocks: with text, `iloc` takes longer than all the rest of a
    prediction."""
    row = np.empty(len(frame.columns), object)
    try:
        for block in frame._mgr.blocks:
            row[block.mgr_locs.indexer] = _first_values(block.values)
    except AttributeError:  # a later pandas may be built otherwise
        return frame.astype(object).iloc[0].tolist()
    return row.tolist()


def _first_values(columns: Any) -> np.ndarray | str | None:
    """Of a block, which is columns x rows, or else one column."""
    if isinstance(columns, np.ndarray):
        return columns[:, 0]
    if isinstance(columns, pd.arrays.ArrowStringArray):
        return columns.__arrow_array__()[0].as_py()
    if isinstance(columns, pd.arrays.DatetimeArray) and columns.dtype == _PLAIN_TIMES:
        times = np.asarray(columns)[:, 0].astype(object)  # far sooner made than Timestamps
        if int not in map(type, times):  # which stands for a year that `datetime` cannot hold
            return times
    if columns.ndim == 1:
        return np.fromiter([columns[0]], object)
    return np.fromiter([columns[at, 0] for at in range(len(columns))], object)


def _encode_value(schema: Schema, at: int, value: Any) -> float | None:
    kind, held = schema.kinds.get(at), type(value)
    if kind == CATEGORY and held in (str, int, np.int64):
        return schema.codes[at].get(str(value))
    if kind == DATETIME and held is pd.Timestamp and value.unit == "us":
        return float(value.asm8.view(np.int64))
    if kind == DATETIME and held is dt.datetime and value.tzinfo is None:
        return (value - EPOCH) / value.resolution
    if pd.isna(value) is True:
        return np.nan
    if kind == CATEGORY or held not in _TIMES_AND_TEXT:
        return None
    if held is pd.Timestamp and value.nanosecond:
        return None
    return schema.encode_column(at, arrow_column(pa.array([value]), schema.label(at)))[0]
