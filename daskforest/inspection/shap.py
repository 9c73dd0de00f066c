"""Why did the forest predict this for this row?"""

from functools import partial
from typing import Any

from daskforest.core.analysis.shap import (
    TILE_ROWS,
    expected_value,
    mean_shap_values,
    sum_shap_values,
)
from daskforest.estimators.prediction import map_rows
from daskforest.graph.mapping import TASK_WALKS
from daskforest.inspection.out_of_bag import check_is_forest


def shap_values(model: Any, X: Any) -> Any:
    """Exact path-dependent SHAP values: rows x features, with a last axis for classes or outputs.

    A row's values and `shap_base_value(model)` add up to its prediction or probabilities.
    The result is lazy for Dask input.
    """
    check_is_forest(model)
    forest, schema = model.forest_, model._fitted.schema
    # A row visits every node, each at about the cost of a walk, but tasks should fill their tiles.
    cost = min(forest.trees[0].n_nodes, TASK_WALKS / (len(forest) * 2 * TILE_ROWS))
    return map_rows(
        model,
        X,
        sum_shap_values,
        partial(mean_shap_values, len(forest)),
        shape=(schema.n_features,) if forest.width == 1 else (schema.n_features, forest.width),
        columns=list(schema.names) if schema.names and forest.width == 1 else None,
        cost=cost,
        label="Explaining",
    )


def shap_base_value(model: Any) -> Any:
    """The prediction with no feature known; one number for each class or output, if several."""
    check_is_forest(model)
    base = expected_value(model.forest_)
    return float(base[0]) if len(base) == 1 else base
