"""The estimators' parameters: checked, then resolved against a table."""

import math
import os
import warnings
from collections.abc import Callable
from numbers import Integral, Real
from typing import Any

import numpy as np
from fsspec import FSMap
from sklearn.base import is_classifier
from sklearn.utils import check_random_state

from daskforest.core.tree.criteria.absolute_error import Medians
from daskforest.core.tree.leaves import ClassShares, Means
from daskforest.core.tree.recipe import CRITERIA
from daskforest.core.tree.settings import TreeSettings
from daskforest.estimators.columns import monotonic_signs
from daskforest.tables.schema import Schema
from daskforest.tables.targets import Target

_SYNONYMS = {"log_loss": "entropy", "friedman_mse": "squared_error"}
MAX_CLASSES = 50_000  # a thread's working space takes about 25 kB for each
_LARGEST_COUNT = 2**31 - 1  # a larger limit on depth or size is no limit at all

Option = tuple[str, Callable[[Any], bool]]  # an allowed form of a parameter, and its test


def _int(least: int) -> Option:
    return f"an int of at least {least}", lambda v: isinstance(v, Integral) and int(v) >= least


def _float(wording: str, test: Callable[[Any], bool]) -> Option:
    return f"a float {wording}", lambda v: isinstance(v, float | np.floating) and test(v)


def _number(wording: str, test: Callable[[Any], bool]) -> Option:
    return f"a number {wording}", lambda v: isinstance(v, Real) and test(v)


def _instance(wording: str, kinds: Any) -> Option:
    return wording, lambda v: isinstance(v, kinds)


def _words(*words: str) -> Option:
    return ", ".join(map(repr, words)), lambda v: isinstance(v, str) and v in words


def _is_scorer_name(value: Any) -> bool:
    from sklearn.metrics import get_scorer_names  # slow to import, and most fits need none

    return isinstance(value, str) and value in get_scorer_names()


_NONE = _instance("None", type(None))
_BOOL = _instance("a bool", bool | np.bool_)
_ARRAY = "an array-like", lambda v: isinstance(v, list | tuple) or np.ndim(v) == 1
_FRACTION = _float("in (0, 1]", lambda v: 0 < v <= 1)
_NOT_NEGATIVE = _number("of at least 0", lambda v: 0 <= v < math.inf)
_OPTIONS: dict[str, list[Option]] = {
    "n_estimators": [_int(1), _words("auto")],
    "max_depth": [_int(1), _NONE],
    "min_samples_split": [_int(2), _FRACTION, _words("auto")],
    "min_samples_leaf": [_int(1), _float("in (0, 1)", lambda v: 0 < v < 1)],
    "min_weight_fraction_leaf": [_number("in [0, 0.5]", lambda v: 0 <= v <= 0.5)],
    "max_features": [_int(1), _FRACTION, _words("sqrt", "log2"), _NONE],
    "max_leaf_nodes": [_int(2), _NONE],
    "min_impurity_decrease": [_NOT_NEGATIVE],
    "bootstrap": [_BOOL],
    "oob_score": [_BOOL, ("a callable", callable), ("a scorer's name", _is_scorer_name)],
    "n_jobs": [("an int other than 0", lambda v: isinstance(v, Integral) and v != 0), _NONE],
    "random_state": [
        ("an int in [0, 2**32)", lambda v: isinstance(v, Integral) and 0 <= int(v) < 2**32),
        _instance("a RandomState", np.random.RandomState),
        _NONE,
    ],
    "verbose": [_int(0), _BOOL],
    "warm_start": [_BOOL],
    "class_weight": [
        _words("balanced", "balanced_subsample"),
        _instance("a dict, a list of dicts", dict | list),
        _NONE,
    ],
    "ccp_alpha": [_NOT_NEGATIVE],
    "max_samples": [
        _int(1),
        _float("above 0", lambda v: 0 < v < math.inf),
        _words("balanced"),
        _instance("a dict by class", dict),
        _NONE,
    ],
    "monotonic_cst": [_ARRAY, _instance("a dict", dict), _NONE],
    "categorical_features": [_ARRAY, _words("from_dtype"), _NONE],
    "date_parts": [_BOOL],
    "replace": [_BOOL],
    "store": [
        ("a folder or URL", lambda v: isinstance(v, str | os.PathLike) and os.fspath(v) != ""),
        _instance("an fsspec mapper", FSMap),
        _NONE,
    ],
    "quantiles": [_BOOL],
    "max_iter": [_int(1)],
    "tol": [_NOT_NEGATIVE],
    "skip_complete": [_BOOL],
}
# For forests whose error is not one that "auto" and scorers know, and that have no classes.
NUMBERS_ONLY: dict[str, list[Option]] = {
    "n_estimators": [_int(1)],
    "min_samples_split": [_int(2), _FRACTION],
    "oob_score": [_BOOL],
    "max_samples": [*_OPTIONS["max_samples"][:2], _NONE],
}
ISOLATION_OPTIONS = NUMBERS_ONLY | {
    "max_samples": [_int(1), _FRACTION, _words("auto")],
    "contamination": [_number("in (0, 0.5]", lambda v: 0 < v <= 0.5), _words("auto")],
    "max_features": [_int(1), _FRACTION],
}


def check_options(model: Any, **further: list[Option]) -> None:
    """Each of the parameters that the model has, alone."""
    for name, options in (_OPTIONS | further).items():
        if name in vars(model) and not any(test(getattr(model, name)) for _, test in options):
            raise ValueError(
                f"The {name!r} parameter of {type(model).__name__} must be one of: "
                f"{', '.join(wording for wording, _ in options)}. "
                f"Got {getattr(model, name)!r} instead."
            )


def _criteria_for(model: Any) -> list[str]:
    """The registered criteria whose leaves hold what the model predicts, and their synonyms."""
    leaves = (ClassShares,) if is_classifier(model) else (Means, Medians)
    names = [name for name, entry in CRITERIA.items() if issubclass(entry.leaves, leaves)]
    return names + [synonym for synonym, name in _SYNONYMS.items() if name in names]


def check_parameters(model: Any) -> None:
    """Everything that can be checked without the table."""
    check_options(model, criterion=[_words(*_criteria_for(model))], **model._options)
    if model.criterion == "friedman_mse":
        warnings.warn(
            'criterion="friedman_mse" is deprecated. It is the same as "squared_error": use that.',
            FutureWarning,
            stacklevel=2,
        )
    needs_bootstrap = {
        "max_samples": model.max_samples is not None,
        "oob_score": model.oob_score,
        'n_estimators="auto"': model.n_estimators == "auto",
    }
    for name, asked in needs_bootstrap.items():
        if asked and not (model.bootstrap or model._always_draws):
            raise ValueError(
                f"{name} is only available if bootstrap=True: without it every tree sees every "
                "row, and none is out of bag."
            )


def is_stratified(model: Any) -> bool:
    return isinstance(model.max_samples, str | dict)


def balances_each_sample(model: Any) -> bool:
    """Where samples are stratified, the table's own shares of the classes mean nothing."""
    class_weight = getattr(model, "class_weight", None)
    if class_weight == "balanced":
        return is_stratified(model)
    return class_weight == "balanced_subsample" and bool(model.bootstrap)


def choose_seed(random_state: Any, earlier: int | None) -> int:
    """A warm start goes on with its earlier seed, so that steps add up to one fit."""
    if isinstance(random_state, Integral):
        return int(random_state)
    if earlier is not None:
        return earlier
    return int(check_random_state(random_state).randint(2**32, dtype=np.int64))


def tree_settings(model: Any, schema: Schema, target: Target, n_rows: int) -> TreeSettings:
    def count(size: Any) -> Any:
        if size is None:
            return None
        whole = int(size) if isinstance(size, Integral) else math.ceil(size * n_rows)
        return min(whole, _LARGEST_COUNT)

    if sum(target.n_classes) > MAX_CLASSES:
        raise ValueError(
            f"y has {sum(target.n_classes):,} classes, and the limit is {MAX_CLASSES:,}. "
            "If y is a quantity, use a regressor."
        )
    node_size = 2 if model.min_samples_split == "auto" else model.min_samples_split
    return TreeSettings(
        criterion=_SYNONYMS.get(model.criterion, model.criterion),
        max_features=count_features(model.max_features, schema.n_encoded),
        n_classes=target.n_classes,
        n_categories=schema.n_categories,
        max_depth=count(model.max_depth),
        min_samples_split=max(count(node_size), 2),
        min_samples_leaf=count(model.min_samples_leaf),
        min_weight_fraction_leaf=float(model.min_weight_fraction_leaf),
        min_impurity_decrease=float(model.min_impurity_decrease),
        max_leaf_nodes=count(model.max_leaf_nodes),
        ccp_alpha=float(model.ccp_alpha),
        monotonic=_monotonic(model.monotonic_cst, schema, target),
        random_splits=model._random_splits,
        balance_classes=balances_each_sample(model),
    )


def count_features(max_features: Any, n_features: int) -> int:
    if max_features is None:
        return n_features
    if isinstance(max_features, Integral):
        return min(int(max_features), n_features)
    rules = {"sqrt": math.sqrt(n_features), "log2": math.log2(n_features)}
    return max(int(rules[max_features] if max_features in rules else max_features * n_features), 1)


def _monotonic(constraints: Any, schema: Schema, target: Target) -> tuple[int, ...]:
    if constraints is None:
        return ()
    if target.n_outputs > 1:
        raise ValueError("Monotonicity constraints are not supported with multiple outputs.")
    if max(target.n_classes, default=0) > 2:
        raise ValueError("Monotonicity constraints are not supported with multiclass targets.")
    signs = monotonic_signs(constraints, schema)[schema.source_columns]
    for feature in np.flatnonzero(signs).tolist():
        if feature in schema.categories and feature not in schema.ordered:
            raise ValueError(
                f"monotonic_cst constrains column {schema.label(feature)}, whose categories have "
                "no order. Set its entry to 0, or make the column an ordered categorical."
            )
        if feature >= schema.n_features:
            raise ValueError(
                f"monotonic_cst constrains column {schema.label(feature)}, but the earlier trees "
                "split on its calendar parts. Set warm_start=False."
            )
    return tuple(map(int, signs)) if signs.any() else ()
