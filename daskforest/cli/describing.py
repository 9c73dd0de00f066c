"""`daskforest describe`, which is also the report of `train`."""

from typing import Any

import numpy as np
from dask.utils import format_bytes

from daskforest.cli.parameters import task_of
from daskforest.estimators.any_forest import AnyForest
from daskforest.io.model_file import load
from daskforest.storage.forest import leaf_counts, size_of
from daskforest.tables.schema import Schema

TOP_FEATURES = 10
METRICS = {"classification": "accuracy", "regression": "r2", "survival": "concordance"}


def load_forest(path: str) -> Any:
    model = load(path)
    if not isinstance(model, AnyForest):
        raise ValueError(f"{path} holds a {type(model).__name__}, which only Python can use")
    return model


def describe(model: Any) -> dict[str, Any]:
    fitted = model.fitted_
    schema, target, forest = fitted.schema, fitted.target, fitted.forest
    names = schema.column_names
    classes = [each.tolist() for each in target.classes]
    defaults = type(model)().get_params()
    return {
        "estimator": type(model).__name__,
        "task": task_of(model),
        "target": _only(target.names),
        "classes": _only(classes),
        "rows": fitted.sample_record and fitted.sample_record.n_rows,
        "columns": {name: _reading(schema, at) for at, name in enumerate(names)},
        "missing_marks": list(schema.missing),
        "parameters": {
            name: value
            for name, value in model.get_params().items()
            if repr(value) != repr(defaults[name])
        },
        "trees": len(forest),
        "nodes": 2 * sum(leaf_counts(forest)) - len(forest),
        "memory": format_bytes(size_of(forest)),
        "plan": str(fitted.plan),
        **_findings(model),
    }


def _findings(model: Any) -> dict[str, Any]:
    task, names = task_of(model), model.fitted_.schema.column_names
    if task == "isolation":
        return {"rows_per_tree": model.max_samples_, "outliers_score_below": model.offset_}
    if task == "causal":
        effect, standard_error = model.average_effect()
        found = {"average_effect": effect, "standard_error": standard_error}
    else:
        metric = model.oob_score if isinstance(model.oob_score, str) else METRICS[task]
        found = {f"out_of_bag_{metric}": model.fitted_.oob_score}
    importances = model.feature_importances_
    top = np.argsort(-importances, kind="stable")[:TOP_FEATURES]
    return found | {"top_features": {names[at]: float(importances[at]) for at in top}}


def _only(by_output: Any) -> Any:
    return None if not by_output else by_output[0] if len(by_output) == 1 else list(by_output)


def _reading(schema: Schema, feature: int) -> str:
    if feature in schema.categories:
        return f"category of {len(schema.categories[feature])} values"
    kind, format = schema.kinds.get(feature, "number"), schema.formats.get(feature)
    return f"{kind}, from text like {format}" if format else kind
