"""The arguments of `fit`, checked and encoded. The source is read once for each of the two."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np
from sklearn.base import is_classifier
from sklearn.exceptions import DataConversionWarning

from daskforest.estimators.fitted import Fitted
from daskforest.graph.blocks import Blocks, is_lazy, summarise
from daskforest.graph.dataset import Dataset
from daskforest.graph.runner import Runner
from daskforest.tables import containers, targets, weights
from daskforest.tables.schema import Schema
from daskforest.tables.survey import learn_schema, merge_surveys, survey_columns
from daskforest.tables.targets import Target


@dataclass(frozen=True)
class Encoded:
    data: Dataset
    schema: Schema
    target: Target


def read_rows(
    runner: Runner,
    model: Any,
    X: Any,
    y: Any,
    sample_weight: Any,
    groups: Any,
    fitted: Fitted | None = None,
) -> Encoded:
    """With `fitted`, the rows take its columns, vocabularies and classes."""
    owner = type(model).__name__
    table = _checked_table(X) if fitted is None else fitted.schema.match(X, owner)
    names = targets.output_names(y)
    y = _checked_targets(y, owner)
    survey_targets = targets.survey_labels if is_classifier(model) else targets.survey_numbers
    survey_table = (survey_columns, merge_surveys) if fitted is None else (type,)
    jobs: dict[str, tuple] = {
        "X": (Blocks.of(table), *survey_table),
        "y": (Blocks.of(y), survey_targets),
    }
    if isinstance(sample_weight, Real) and not is_lazy(table):
        sample_weight = np.full(table.shape[0], sample_weight)
    if sample_weight is not None:
        jobs["sample_weight"] = (
            _vector_blocks(sample_weight, "sample_weight"),
            weights.survey_weights,
        )
    if groups is not None:
        jobs["groups"] = _vector_blocks(groups, "groups"), weights.survey_groups
    surveys = dict(zip(jobs, summarise(runner, *jobs.values()), strict=True))
    blocks = {name: job[0] for name, job in jobs.items()}

    schema = learn_schema(table, surveys["X"]) if fitted is None else fitted.schema
    target = _learn_target(model, targets.count_outputs(y), surveys["y"])
    target = replace(target, names=names) if fitted is None else _same_target(target, fitted.target)
    data = Dataset(
        runner,
        blocks["X"].map(schema.encode),
        blocks["y"].map(target.encode),
        _encode_weights(blocks.get("sample_weight"), surveys.get("sample_weight", []), blocks["X"]),
        _encode_groups(blocks.get("groups"), surveys.get("groups", [])),
        n_features=schema.n_features,
    )
    return Encoded(data, schema, target)


def inspect_rows(data: Dataset, function: Callable, *arguments: Any) -> list:
    """Like `data.map`, for quick work that is not worth sending a local table to a cluster."""
    if data.whole is not None:
        return [function(data.whole, None, *arguments)]
    return data.map(function, None, *arguments)


def _checked_table(X: Any) -> Any:
    table = containers.as_table(X)
    if not containers.count_columns(table):
        raise ValueError(
            f"X has 0 feature(s) (shape={table.shape}) while a minimum of 1 is required."
        )
    containers.feature_names(table)  # bad names are refused before any row is read
    return table


def _checked_targets(y: Any, owner: str) -> Any:
    if y is None:
        raise ValueError(f"{owner} requires y to be passed, but the target y is None.")
    y = targets.as_vector(y, "y")
    if targets.count_outputs(y) == 1 and y.ndim == 2:
        warnings.warn(
            "A column-vector y was passed when a 1d array was expected. It is read as one output.",
            DataConversionWarning,
            stacklevel=2,
        )
    return y


def _vector_blocks(values: Any, name: str) -> Blocks:
    values = targets.as_vector(values, name)
    if values.ndim != 1:
        raise ValueError(f"{name} must be 1D, with a value for each row, but is {values.ndim}D.")
    return Blocks.of(values)


def _learn_target(model: Any, n_outputs: int, surveys: list) -> Target:
    if is_classifier(model):
        by_output = zip(*surveys, strict=True)
        return Target(n_outputs, tuple(targets.join_distinct(each, "y") for each in by_output))
    least, greatest = min(low for low, _ in surveys), max(high for _, high in surveys)
    if model.criterion == "poisson" and (least < 0 or greatest <= 0):
        raise ValueError(
            'criterion="poisson" needs a y that is never negative and not all zero, but y runs '
            f"from {least} to {greatest}."
        )
    return Target(n_outputs)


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
