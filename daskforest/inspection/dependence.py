"""How does the prediction move with this column?"""

from collections.abc import Mapping, Sequence
from functools import partial
from math import prod
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils import Bunch

from daskforest.core.analysis.dependence import Grid, mean_curves, sum_curves, sum_over_rows
from daskforest.estimators.any_forest import check_is_forest
from daskforest.estimators.base import BaseForest
from daskforest.estimators.prediction import map_rows
from daskforest.estimators.summary import output_names
from daskforest.graph.blocks import Blocks, is_lazy, summarise
from daskforest.graph.runner import Runner
from daskforest.graph.totals import sum_over_blocks
from daskforest.tables.decoding import decode_column, encode_column
from daskforest.tables.distribution import add_counts, count_values, quantiles
from daskforest.tables.rasters import is_raster
from daskforest.tables.schema import Schema

MOST_POINTS = 1_000_000
POINTS_A_WALK = 10  # about as many are added in the time that a row takes to go down a tree


class PartialDependence(Bunch):
    """scikit-learn's keys, which are also attributes, and the names of the axes."""

    def to_frame(self) -> pd.DataFrame:
        """The average, with a row for each grid point and a column for each output."""
        points = pd.MultiIndex.from_product(self.grid_values, names=self.feature_names)
        index = points if points.nlevels > 1 else points.get_level_values(0)
        average = self.average if "average" in self else np.asarray(self.individual.mean(axis=1))
        return pd.DataFrame(average.reshape(len(average), -1).T, index, self.output_names)

    def __repr__(self) -> str:
        shapes = [f"{key}: {self[key].shape}" for key in ("average", "individual") if key in self]
        return f"PartialDependence(features: {self.feature_names}, {', '.join(shapes)})"


def partial_dependence(
    model: BaseForest,
    X: Any,
    features: str | int | Sequence[str | int],
    *,
    kind: str = "average",
    grid_resolution: int = 100,
    percentiles: tuple[float, float] = (0.05, 0.95),
    custom_values: Mapping[str | int, Sequence] | None = None,
) -> PartialDependence:
    """The predictions for the rows of X, with some columns set to each point of a grid.

    Parameters
    ----------
    model : forest
        A fitted forest.
    X : table
        Any table that `predict` takes.
    features : str, int or a sequence of them
        The columns to vary together, by name or position.
    kind : {"average", "individual", "both"}, default="average"
        Whether to give the mean over the rows, each row's own curve, or both.
    grid_resolution : int, default=100
        The number of evenly spaced values for a number or a time. A column of categories, or of
        fewer values, takes those in X. One with missing values also takes a missing one, last.
    percentiles : (float, float), default=(0.05, 0.95)
        The quantiles of X between which the evenly spaced values run.
    custom_values : dict or None, default=None
        For any of `features`, the values to use instead.

    Returns
    -------
    PartialDependence
        `grid_values` has an array for each feature. `average` is outputs x grid, with an axis for
        each feature, and `individual` is outputs x rows x grid, lazy for Dask input. A
        classifier's outputs are its classes' probabilities; of two classes, only the second.
        `feature_names` and `output_names` name the axes, and `to_frame()` tabulates the average.

    Examples
    --------
    >>> import pandas as pd
    >>> from daskforest import RandomForestRegressor, partial_dependence
    >>> X = pd.DataFrame({"town": ["Ely", "Rye", None] * 20, "size": range(60)})
    >>> model = RandomForestRegressor(max_features=None).fit(X, [10, 20, 40] * 20)
    >>> partial_dependence(model, X, "town").average.round()
    array([[10., 20., 40.]])
    """
    check_is_forest(model, "partial_dependence")
    _check_options(kind, grid_resolution, percentiles)
    schema, forest = model._fitted.schema, model.forest_
    table = schema.match(X, type(model).__name__)
    if is_raster(X):
        table = table.dropna(how="all")  # cells with no data
    columns = _find_columns(schema, [features] if np.ndim(features) == 0 else features)
    given = _given_axes(schema, columns, custom_values or {})
    counts = _count(schema, table, [column for column in columns if column not in given])
    axes = [
        given[column]
        if column in given
        else _axis(schema, table, column, counts[column], grid_resolution, percentiles)
        for column in columns
    ]
    grid, shape = _grid(schema, columns, axes), tuple(map(len, axes))

    is_binary = model._fitted.target.n_classes == (2,)
    outputs = slice(int(is_binary), None)
    result = PartialDependence(
        grid_values=[axis.to_numpy() for axis in axes],
        feature_names=[schema.column_names[column] for column in columns],
        output_names=output_names(model._fitted.target)[outputs],
        is_categorical=[column in schema.categories for column in columns],
        is_probability=bool(model._fitted.target.classes),
    )
    if kind != "individual":
        sums = sum_over_blocks(
            partial(sum_over_rows, grid), forest, table, schema.encode, model.n_jobs
        )
        if not sums[0, -1]:
            raise ValueError("X has no rows.")
        result["average"] = (sums[:, :-1] / sums[:, -1:]).T[outputs].reshape(-1, *shape)
    if kind != "average":
        curves = map_rows(
            model,
            table,
            partial(sum_curves, grid),
            partial(mean_curves, len(forest), shape),
            shape=(*shape, forest.width),
            cost=1 + prod(shape) / POINTS_A_WALK,
        )
        result["individual"] = np.moveaxis(curves, -1, 0)[outputs]
    return result


def _check_options(kind: str, grid_resolution: int, percentiles: tuple[float, float]) -> None:
    if kind not in ("average", "individual", "both"):
        raise ValueError(f'kind must be "average", "individual" or "both", not {kind!r}.')
    if not (isinstance(grid_resolution, Integral) and 2 <= grid_resolution <= MOST_POINTS):
        raise ValueError(
            f"grid_resolution must be an int from 2 to {MOST_POINTS:,}, not {grid_resolution!r}."
        )
    if np.shape(percentiles) != (2,) or not 0 <= percentiles[0] < percentiles[1] <= 1:
        raise ValueError(f"percentiles must be two rising shares from 0 to 1, not {percentiles!r}.")


def _find_columns(schema: Schema, features: Any) -> list[int]:
    columns = [schema.position(feature, "features") for feature in features]
    if not columns or len(set(columns)) < len(columns):
        raise ValueError(f"features must name one or more different columns, not {features!r}.")
    return columns


def _given_axes(schema: Schema, columns: list[int], values: Mapping) -> dict[int, pd.Series]:
    given = {}
    for feature, axis in values.items():
        column = schema.position(feature, "custom_values")
        if column not in columns:
            raise ValueError(f"custom_values names {feature!r}, which is not among the features.")
        if np.ndim(axis) != 1 or not len(axis):
            raise ValueError(f"custom_values must give a list of values for {feature!r}.")
        given[column] = pd.Series(axis)
        unknown = (
            np.isnan(encode_column(schema, column, given[column])[:, 0]) & given[column].notna()
        )
        if unknown.any():
            raise ValueError(
                f"The model knows no value {given[column][unknown].iloc[0]!r} of {feature!r}."
            )
    return given


def _count(schema: Schema, table: Any, columns: list[int]) -> dict[int, pd.Series]:
    if not columns:
        return {}
    with Runner(lazy=is_lazy(table)) as runner:
        job = Blocks.of(table), partial(count_values, schema, columns), add_counts
        [[counts]] = summarise(runner, job)
    if counts[0].empty:
        raise ValueError("X has no rows.")
    return dict(zip(columns, counts, strict=True))


def _axis(
    schema: Schema,
    table: Any,
    column: int,
    counts: pd.Series,
    resolution: int,
    percentiles: tuple[float, float],
) -> pd.Series:
    finite = counts[np.isfinite(counts.index)]
    values = finite.index.to_numpy()
    if column not in schema.categories and len(values) >= resolution:
        low, high = quantiles(finite, np.array(percentiles))
        if low == high:  # nearly every row has one value, so only the rest can show anything
            low, high = values[0], values[-1]
        values = np.linspace(low, high, resolution)
    if counts.index.hasnans:
        values = np.append(values, np.nan)
    like = table.dtypes.iloc[column] if hasattr(table, "dtypes") else None
    return decode_column(schema, column, values, like)


def _grid(schema: Schema, columns: list[int], axes: list[pd.Series]) -> Grid:
    shape = tuple(map(len, axes))
    if prod(shape) > MOST_POINTS:
        raise ValueError(
            f"The grid would have {prod(shape):,} points, and the limit is {MOST_POINTS:,}. "
            "Lower grid_resolution, or give custom_values."
        )
    places = np.indices(shape).reshape(len(shape), -1)
    points = [
        encode_column(schema, column, axis)[place].T
        for column, axis, place in zip(columns, axes, places, strict=True)
    ]
    features = [np.flatnonzero(schema.source_columns == column) for column in columns]
    return Grid(np.concatenate(features), np.vstack(points))
