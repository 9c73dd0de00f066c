"""X and what goes with its rows: checked, paired and encoded. The source is read twice.

To take another input with a value for each row, give it a survey in `read_rows` and an encoder.
"""

import warnings
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from functools import partial
from numbers import Real
from typing import Any

import numpy as np
import pyarrow as pa
from sklearn.base import is_classifier
from sklearn.exceptions import DataConversionWarning

from daskforest.estimators.columns import categorical_columns, offers_date_parts
from daskforest.estimators.fitted import Fitted
from daskforest.graph.blocks import Blocks, is_lazy, summarise
from daskforest.graph.dataset import Dataset
from daskforest.graph.pairing import read_together
from daskforest.graph.runner import Runner
from daskforest.tables import containers, targets, weights
from daskforest.tables.categories import warn_of_lookalikes
from daskforest.tables.rasters import Raster, is_raster
from daskforest.tables.schema import Schema
from daskforest.tables.survey import Survey, learn_schema, merge_surveys, survey_columns
from daskforest.tables.targets import Target
from daskforest.tables.treatment import encode_treatment, survey_treatment


@dataclass(frozen=True)
class Encoded:
    data: Dataset
    schema: Schema
    target: Target


def row_inputs(model: Any, schema: Schema | None, X: Any, **vectors: Any) -> dict[str, Any]:
    """X and those of the vectors that are given, by name, checked and ready for `read_together`.

    With a `schema`, X is cut down to its columns.
    """
    owner = type(model).__name__
    given = {name: data for name, data in vectors.items() if data is not None}
    if "y" not in given and model._target_type is not targets.NoTarget:
        raise ValueError(f"{owner} requires y to be passed, but the target y is None.")
    if is_raster(X):
        X, given = (schema.match_raster(X) if schema else Raster.of(X)).labelled_cells(given)
    table = schema.match(X, owner) if schema else checked_table(X)
    if isinstance(given.get("sample_weight"), Real) and not is_lazy(table):
        given["sample_weight"] = np.full(table.shape[0], given["sample_weight"])
    return {"X": table} | {name: targets.as_vector(data, name) for name, data in given.items()}


def read_rows(
    runner: Runner,
    model: Any,
    X: Any,
    y: Any,
    sample_weight: Any,
    groups: Any,
    fitted: Fitted | None = None,
    treatment: Any = None,
) -> Encoded:
    """With `fitted`, the rows take its columns, vocabularies and classes."""
    inputs = row_inputs(
        model,
        None if fitted is None else fitted.schema,
        X,
        y=y,
        sample_weight=sample_weight,
        groups=groups,
        treatment=treatment,
    )
    _check_shapes(inputs)
    table = inputs["X"]
    n_jobs = 1 if is_lazy(table) else runner.n_jobs  # for its columns

    surveyors = {
        "y": targets.survey_labels if is_classifier(model) else model._target_type.survey,
        "sample_weight": weights.survey_weights,
        "groups": weights.survey_groups,
        "treatment": survey_treatment,
    }
    jobs: dict[str, tuple] = {
        name: (partial(targets.survey_values, name, survey),)
        for name, survey in surveyors.items()
        if name in inputs
    }
    categorical = categorical_columns(
        None if fitted else model.categorical_features, Schema.of(table)
    )
    jobs["X"] = column_survey(categorical, n_jobs) if fitted is None else (type,)
    blocks, surveys = read_together(runner, inputs, jobs)

    def count_again(columns: Collection[int]) -> Survey:
        return summarise(runner, (blocks["X"], *column_survey(columns, n_jobs)))[0][0]

    n_outputs = targets.count_outputs(inputs["y"]) if "y" in inputs else 1
    target = _learn_target(model, n_outputs, surveys.get("y", []))
    if fitted is None:
        schema = learn_schema(
            table, surveys["X"][0], count_again, categorical, partial(offers_date_parts, model)
        )
        target = replace(target, names=targets.output_names(y))
        _warn_of_lookalike_labels(target)
    else:
        schema, target = fitted.schema, _same_target(target, fitted.target)
    data = Dataset(
        runner,
        blocks["X"].map(partial(schema.encode, n_jobs=n_jobs)),
        blocks.get("y", blocks["X"]).map(target.encode),
        _encode_weights(blocks.get("sample_weight"), surveys.get("sample_weight", []), blocks["X"]),
        _encode_groups(blocks.get("groups"), surveys.get("groups", [])),
        n_features=schema.n_encoded,
        treatment=None if treatment is None else blocks["treatment"].map(encode_treatment),
    )
    return Encoded(data, schema, target)


def inspect_rows(data: Dataset, function: Callable, *arguments: Any) -> list:
    """Like `data.map`, for quick work that is not worth sending a local table to a cluster."""
    if data.whole is not None:
        return [function(data.whole, None, *arguments)]
    return data.map(function, None, *arguments)


def checked_table(X: Any) -> Any:
    table = containers.as_table(X)
    if not containers.count_columns(table):
        raise ValueError(
            f"X has 0 feature(s) (shape={table.shape}) while a minimum of 1 is required."
        )
    containers.feature_names(table)  # bad names are refused before any row is read
    return table


def _check_shapes(inputs: dict[str, Any]) -> None:
    if "y" in inputs and targets.count_outputs(inputs["y"]) == 1 and inputs["y"].ndim == 2:
        warnings.warn(
            "A column-vector y was passed when a 1d array was expected. It is read as one output.",
            DataConversionWarning,
            stacklevel=2,
        )
    for name, values in inputs.items():
        if name not in ("X", "y") and values.ndim != 1:
            raise ValueError(
                f"{name} must be 1D, with a value for each row, but is {values.ndim}D."
            )


def column_survey(counted: Collection[int], n_jobs: int | None = 1) -> tuple[Callable, Callable]:
    return partial(survey_columns, counted=counted, n_jobs=n_jobs), merge_surveys


def _warn_of_lookalike_labels(target: Target) -> None:
    for classes in target.classes:
        if len(classes) and isinstance(classes[0], str):
            warn_of_lookalikes(pa.array(classes.tolist()), "y")


def _learn_target(model: Any, n_outputs: int, surveys: list) -> Target:
    if is_classifier(model):
        by_output = zip(*surveys, strict=True)
        return Target(n_outputs, tuple(targets.join_distinct(each, "y") for each in by_output))
    if model.criterion == "poisson":
        least, greatest = min(low for low, _ in surveys), max(high for _, high in surveys)
        if least < 0 or greatest <= 0:
            raise ValueError(
                'criterion="poisson" needs a y that is never negative and not all zero, but y runs '
                f"from {least} to {greatest}."
            )
    return model._target_type.learn(n_outputs, surveys)


def _same_target(found: Target, known: Target) -> Target:
    if found.n_outputs != known.n_outputs:
        raise ValueError(f"y has {found.n_outputs} outputs, but the model has {known.n_outputs}.")
    for labels, classes in zip(found.classes, known.classes, strict=True):
        if new := set(labels.tolist()) - set(classes.tolist()):
            raise ValueError(
                f"y holds the label {min(new)!r}, which was not among the model's training rows."
            )
    return known


def _encode_weights(blocks: Blocks | None, surveys: list, X: Blocks) -> Blocks | None:
    if blocks is None:
        return None
    least, greatest = min(low for low, _ in surveys), max(high for _, high in surveys)
    if greatest == 0:
        raise ValueError(
            "sample_weight is zero for all rows. At least one weight must be positive."
        )
    if least == greatest == 1 and blocks.n_rows == X.n_rows:
        return None  # they must give the very forest that no weights give
    return blocks.map(weights.encode_weights)


def _encode_groups(blocks: Blocks | None, surveys: list) -> Blocks | None:
    if blocks is None:
        return None
    return blocks.map(weights.encode_groups, targets.join_distinct(surveys, "groups"))
