"""The parameters that speak of columns, by name or by position."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from daskforest.tables.schema import Schema


def categorical_columns(declared: Any, schema: Schema) -> frozenset[int]:
    """Those that `categorical_features` lists. Text and categorical types need no listing."""
    if declared is None or isinstance(declared, str):  # "from_dtype"
        return frozenset()
    if np.asarray(declared).dtype == bool:
        _check_length(declared, "categorical_features", schema)
        return frozenset(np.flatnonzero(declared).tolist())
    return frozenset(schema.position(column, "categorical_features") for column in declared)


def monotonic_signs(constraints: Any, schema: Schema) -> np.ndarray:
    """`monotonic_cst` as a sign for each column."""
    if isinstance(constraints, Mapping):
        signs = np.zeros(schema.n_features, object)
        for column, sign in constraints.items():
            signs[schema.position(column, "monotonic_cst")] = sign
    else:
        signs = np.zeros(schema.n_features) if constraints is None else np.asarray(constraints)
        _check_length(signs, "monotonic_cst", schema)
    if signs.ndim != 1 or not np.isin(signs, (-1, 0, 1)).all():
        raise ValueError(f"monotonic_cst must hold only -1, 0 and 1, but is {constraints!r}.")
    return signs.astype(int)


def offers_date_parts(model: Any, schema: Schema, column: int) -> bool:
    """A prediction that follows the calendar cannot also keep rising, or falling, with the time."""
    return bool(model.date_parts) and not monotonic_signs(model.monotonic_cst, schema)[column]


def _check_length(entries: Any, parameter: str, schema: Schema) -> None:
    if len(entries) != schema.n_features:
        raise ValueError(
            f"{parameter} has {len(entries)} entries, but X has {schema.n_features} features."
        )
