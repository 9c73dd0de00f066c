"""Filling a block's missing values, column by column, and giving it back in its own types."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp
from pandas.api.types import infer_dtype, is_bool_dtype, is_integer_dtype, is_numeric_dtype

from daskforest.core.tree.forest import Forest
from daskforest.tables import containers
from daskforest.tables.decoding import as_pandas, decode_column
from daskforest.tables.schema import Schema
from daskforest.tables.targets import Target

TILE_ROWS = 1 << 14  # a classifier holds a sum for each row and class


@dataclass(frozen=True)
class Step:
    """A forest that predicts one encoded column from the features of the others."""

    column: int
    schema: Schema
    forest: Forest
    target: Target

    def __sizeof__(self) -> int:
        return self.forest.__sizeof__()


def other_features(schema: Schema, column: int) -> np.ndarray:
    return np.flatnonzero(schema.source_columns != column)


def encode_dense(schema: Schema, block: Any) -> np.ndarray:
    encoded = schema.encode(block)
    return np.asarray(encoded.toarray() if sp.issparse(encoded) else encoded, np.float64)


def apply_step(values: np.ndarray, missing: np.ndarray, schema: Schema, step: Step) -> np.ndarray:
    """`values`, with the step's predictions where its column is `missing`."""
    rows, others = np.flatnonzero(missing[:, step.column]), other_features(schema, step.column)
    filled = values.copy() if len(rows) else values
    for start in range(0, len(rows), TILE_ROWS):
        tile = rows[start : start + TILE_ROWS]
        features = step.schema.encode(values[np.ix_(tile, others)])
        filled[tile, step.column] = step.target.decode(step.forest.predict(features))
        for feature, part in enumerate(schema.encode_date_parts(filled[tile].T), schema.n_features):
            filled[tile, feature] = part
    return filled


def apply_steps(
    schema: Schema, constants: dict[int, float], steps: list[Step], values: np.ndarray, _: None
) -> np.ndarray:
    missing = np.isnan(values)
    for step in steps:
        values = apply_step(values, missing, schema, step)
    values = values[:, : schema.n_features].copy()
    for column, constant in constants.items():
        values[missing[:, column], column] = constant
    return values


def restore(schema: Schema, filled: np.ndarray, block: Any) -> Any:
    """The block with its missing values taken from `filled`. All others stay as they are."""
    if sp.issparse(block):
        return type(block)(filled, dtype=_float_type(block.dtype))
    if not (schema.kinds or containers.is_frame(block)):
        return filled.astype(_float_type(block.dtype), copy=False)
    frame = as_pandas(block)
    columns = {
        at: _restore_column(schema, at, own.reset_index(drop=True), filled[:, at])
        for at, (_, own) in enumerate(frame.items())
    }
    restored = pd.DataFrame(columns).set_axis(frame.index).set_axis(frame.columns, axis=1)
    return restored if containers.is_frame(block) else restored.to_numpy(object)


def _float_type(dtype: np.dtype) -> type:
    return np.float32 if dtype == np.float32 else np.float64


def _restore_column(schema: Schema, at: int, own: pd.Series, filled: np.ndarray) -> pd.Series:
    if at in schema.categories and not len(schema.categories[at]):  # nothing was learnt of it
        return own
    found = decode_column(schema, at, filled, own.dtype)
    if at in schema.categories:
        return _restore_categories(own, found)
    if at in schema.kinds:
        return own.fillna(found.astype(own.dtype)) if own.dtype.kind in "mM" else found
    if own.dtype == object and infer_dtype(own) == "boolean":
        return found.round().astype("boolean")
    if not is_numeric_dtype(own.dtype):  # text that spells numbers
        return found
    is_whole = is_integer_dtype(own.dtype) or is_bool_dtype(own.dtype)
    missing = own.isna()
    guesses = (found.round() if is_whole else found).where(missing, 0)
    return own.mask(missing, guesses.astype(own.dtype))


def _restore_categories(own: pd.Series, found: pd.Series) -> pd.Series:
    """A category that the model does not know is not missing, and stays."""
    missing = own.isna()
    if isinstance(own.dtype, pd.CategoricalDtype):
        declared = own.cat.categories.tolist()
        by_text = {str(category): category for category in declared}  # such as intervals
        guesses = found[missing].astype(object).map(lambda guess: by_text.get(str(guess), guess))
        lacking = [guess for guess in guesses.dropna().unique() if guess not in declared]
        return own.cat.add_categories(lacking).fillna(guesses)
    if is_numeric_dtype(own.dtype) and not is_numeric_dtype(found.dtype):
        own = own.astype(found.dtype)  # a blank column of text is read as floats
    return own.mask(missing, found)
