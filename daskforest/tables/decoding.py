"""The way back from a model's numbers to values that users know."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import scipy.sparse as sp
from pandas.api.types import is_bool_dtype, is_numeric_dtype

from daskforest.tables.columns import CATEGORY, DATETIME, DURATION, pandas_column
from daskforest.tables.dates import calendar_parts
from daskforest.tables.schema import Schema


def as_pandas(table: Any) -> pd.DataFrame:
    """A local table that `Schema.match` returned, or a block of one."""
    if isinstance(table, pa.Table):
        return table.to_pandas()
    if isinstance(table, pd.DataFrame):
        return table
    return pd.DataFrame(table.toarray() if sp.issparse(table) else table)


def decode_column(schema: Schema, column: int, numbers: np.ndarray, like: Any = None) -> pd.Series:
    """Encoded values as numbers, times or categories, which suit a column of the dtype `like`."""
    kind = schema.kinds.get(column)
    if kind == CATEGORY:
        codes = np.nan_to_num(numbers, nan=-1).astype(np.intp)
        categories = _typed(schema.categories[column].to_pandas(), like)
        return pd.Series(categories.array.take(codes, allow_fill=True))
    if kind == DURATION:
        return pd.Series(numbers.round().astype("timedelta64[us]"))
    if kind != DATETIME:
        return pd.Series(numbers, dtype=np.float64)
    times = pd.Series(numbers.round().astype("datetime64[us]"))
    zone = getattr(like, "tz", None)
    return times if zone is None else times.dt.tz_localize("UTC").dt.tz_convert(zone)


def encode_column(schema: Schema, column: int, values: pd.Series) -> np.ndarray:
    """Rows by the features that come from this column."""
    own = schema.encode_column(column, pandas_column(values, schema.label(column)))
    parts = [part for at, part in schema.date_parts if at == column]
    of_parts = list(calendar_parts(own, schema.zones.get(column), parts)) if parts else []
    return np.column_stack([own, *of_parts]).astype(np.float64)


def record_type(schema: Schema, shape: tuple[int, ...]) -> np.dtype:
    row_type = object if schema.kinds else np.float64
    return np.dtype([("result", np.float64, shape), ("row", row_type, (schema.n_features,))])


def beside_rows(schema: Schema, finish: Callable, result: np.ndarray, block: Any) -> np.ndarray:
    """A record for each row, of its result and its own values, so that nothing can part them."""
    result, encoded = finish(result), schema.encode(block)
    records = np.empty(len(result), record_type(schema, result.shape[1:]))
    records["result"] = result
    records["row"] = encoded.toarray() if sp.issparse(encoded) else encoded[:, : schema.n_features]
    frame = as_pandas(block) if schema.kinds else pd.DataFrame()
    for column in schema.kinds:
        own = frame.iloc[:, column]
        if column not in schema.categories:  # times may have come as text
            own = decode_column(schema, column, encoded[:, column].astype(np.float64), own.dtype)
        records["row"][:, column] = own.to_numpy(object, na_value=None)
    return records


def _typed(categories: pd.Series, like: Any) -> pd.Series:
    """A model holds categories as text, whatever they were."""
    held = like.categories.dtype if isinstance(like, pd.CategoricalDtype) else like
    if is_bool_dtype(held) and categories.str.lower().isin(["true", "false"]).all():
        return categories.str.lower() == "true"
    numbers = pd.to_numeric(categories, errors="coerce") if is_numeric_dtype(held) else None
    return categories if numbers is None or numbers.hasnans else numbers
