"""Why did the forest predict this for this row?"""

from functools import partial
from typing import Any

import dask
import numpy as np
import pandas as pd

from daskforest.core.analysis.shap import (
    TILE_ROWS,
    is_large,
    mean_leaf_value,
    mean_shap_values,
    sum_shap_values,
)
from daskforest.estimators.any_forest import check_is_forest
from daskforest.estimators.base import BaseForest
from daskforest.estimators.prediction import map_rows
from daskforest.estimators.summary import output_names
from daskforest.graph.blocks import is_lazy
from daskforest.graph.mapping import Walk, map_forest
from daskforest.graph.threads import run_pipelined
from daskforest.storage.forest import leaf_counts
from daskforest.tables.columns import DATETIME, DURATION
from daskforest.tables.decoding import beside_rows, record_type
from daskforest.tables.schema import Schema

SECONDS_A_YEAR = 365.2425 * 24 * 3600


def shap_values(model: BaseForest, X: Any) -> Any:
    """Exact path-dependent SHAP values: what each column adds to each row's prediction.

    Parameters
    ----------
    model : forest
        A fitted forest.
    X : table
        Any table that `predict` takes.

    Returns
    -------
    array
        Rows x features, with a last axis for classes or for several outputs; lazy for Dask input.
        A row's values and `shap_base_value(model)` add up to its prediction or probabilities.

    Examples
    --------
    >>> from daskforest import RandomForestClassifier, shap_values
    >>> model = RandomForestClassifier(bootstrap=False).fit([[0, 5], [1, 5]], ["no", "yes"])
    >>> shap_values(model, [[1, 5]])[..., 1].round(6)
    array([[0.5, 0. ]])
    """
    check_is_forest(model, "shap_values")
    forest, schema = model.forest_, model._fitted.schema
    shape = _row_shape(model)
    return map_rows(
        model,
        X,
        partial(sum_shap_values, schema.source_columns),
        partial(mean_shap_values, len(forest)),
        shape=shape,
        columns=schema.names and list(schema.names),
        dims=("feature", "output")[: len(shape)],
        cost=_cost(model),
        tile_rows=2 * TILE_ROWS,
        by_tree=partial(_by_tree, model),
        label="Explaining",
    )


def shap_base_value(model: BaseForest) -> float | np.ndarray:
    """The prediction with no feature known, from which SHAP values start.

    Parameters
    ----------
    model : forest
        A fitted forest.

    Returns
    -------
    float or array
        One number for each class or output, if there are several.

    Examples
    --------
    >>> from daskforest import RandomForestRegressor, shap_base_value
    >>> shap_base_value(RandomForestRegressor(bootstrap=False).fit([[0], [1]], [10, 20]))
    15.0
    """
    check_is_forest(model, "shap_base_value")
    base = np.mean([mean_leaf_value(tree) for tree in model.forest_.trees], axis=0)
    return float(base[0]) if len(base) == 1 else base


def explain(model: BaseForest, X: Any) -> Any:
    """SHAP values as the `shap` package's plots take them, with names and the rows' own values.

    Parameters
    ----------
    model : forest
        A fitted forest.
    X : table
        Any table that `predict` takes.

    Returns
    -------
    shap.Explanation
        In the shape of `shap_values`. Pick one of a classifier's classes with `[..., 1]`.
        `data` has categories as text, and times as years or seconds, which `display_data` then
        spells out. Dask input gives a `dask.delayed` one.

    Examples
    --------
    >>> import pandas as pd
    >>> from daskforest import RandomForestRegressor, explain
    >>> X = pd.DataFrame({"town": ["Ely", "Rye"] * 10, "rooms": 3})
    >>> model = RandomForestRegressor(bootstrap=False).fit(X, [10, 20] * 10)
    >>> first = explain(model, X)[0]
    >>> first.feature_names, first.data, first.values.round(6)
    (['town', 'rooms'], array(['Ely', 3.0], dtype=object), array([-5.,  0.]))
    """
    try:
        from shap import Explanation
    except ModuleNotFoundError as error:
        error.add_note("explain needs the shap package: pip install shap. shap_values does not.")
        raise
    check_is_forest(model, "explain")
    forest, schema = model.forest_, model._fitted.schema
    records = map_forest(
        partial(sum_shap_values, schema.source_columns),
        forest,
        schema.match(X, type(model).__name__),
        encode=schema.encode,
        finish=partial(beside_rows, schema, partial(mean_shap_values, len(forest))),
        meta=np.empty(0, record_type(schema, _row_shape(model))),
        n_jobs=model.n_jobs,
        cost=_cost(model),
        tile_rows=2 * TILE_ROWS,
        by_tree=partial(_by_tree, model),
        label="Explaining",
    )
    base, outputs = shap_base_value(model), output_names(model._fitted.target)

    def explanation(records: np.ndarray) -> Explanation:
        data, display_data = _for_plots(schema, records["row"])
        return Explanation(
            values=records["result"].copy(),
            base_values=np.repeat([base], len(records), axis=0),
            data=data,
            display_data=display_data,
            feature_names=schema.column_names,
            output_names=outputs if len(outputs) > 1 else None,
        )

    return dask.delayed(explanation)(records) if is_lazy(records) else explanation(records)


def _for_plots(schema: Schema, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
    """The plots of `shap` take columns of numbers and of text, but no mixtures and no times."""
    data, display_data = rows.copy(), rows.copy()
    for column, kind in schema.kinds.items():
        own = pd.Series(rows[:, column])
        data[:, column] = display_data[:, column] = own.map(str).where(own.notna(), "missing")
        if kind == DURATION:
            data[:, column] = pd.to_timedelta(own).dt.total_seconds()
        elif kind == DATETIME:
            since_1970 = pd.to_datetime(own, utc=True) - pd.Timestamp(0, unit="s", tz="UTC")
            data[:, column] = 1970 + since_1970.dt.total_seconds() / SECONDS_A_YEAR
            display_data[:, column] = [t.removesuffix(" 00:00:00") for t in display_data[:, column]]
    data = data if schema.categories else data.astype(np.float64)
    return data, display_data if len(schema.kinds) > len(schema.categories) else None


def _row_shape(model: BaseForest) -> tuple[int, ...]:
    n_features, width = model.n_features_in_, model.forest_.width
    return (n_features,) if width == 1 else (n_features, width)


def _cost(model: BaseForest) -> float:
    """A row visits every node, each at about the cost of a walk."""
    return 2 ** min(model.forest_.mean_depth + 1, 20)


def _by_tree(model: BaseForest, n_threads: int) -> Walk | None:
    forest, schema = model.forest_, model._fitted.schema
    if not is_large(2 * leaf_counts(forest[:1])[0] - 1, schema.n_features * forest.width):
        return None
    run_stages = partial(run_pipelined, n_threads=n_threads)
    return partial(sum_shap_values, schema.source_columns, run_stages=run_stages)
