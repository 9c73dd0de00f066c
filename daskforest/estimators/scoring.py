"""Metrics and scikit-learn's scorers, applied to predictions that are already made."""

from collections.abc import Callable
from inspect import signature
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin

from daskforest.tables.scores import Scored, in_safe_units
from daskforest.tables.targets import Target

Scoring = str | Callable[..., float]

# What scikit-learn's metrics call their second argument when it is not a label.
_PROBABILITY_NAMES = {"y_score", "y_proba", "y_prob", "pred_decision"}
_MOST_CLASSES_TRIED = 1000


def apply_scoring(scoring: Scoring, scored: Scored, target: Target, weighted: bool) -> float:
    """`scoring` is a scorer's name, a scorer `(estimator, X, y)` or a metric `(y, predicted)`."""
    from sklearn.metrics import get_scorer  # slow to import, and most fits need none

    function = get_scorer(scoring)
    arguments = list(signature(function).parameters)
    weights = {"sample_weight": scored.weights} if weighted and "sample_weight" in arguments else {}
    if (
        isinstance(scoring, str)
        and target.n_classes == (2,)
        and 1 not in target.classes[0].tolist()
    ):
        scored, target = _rarer_class_as_one(scored)
    if scoring in ("r2", "explained_variance"):
        truth, values = in_safe_units(scored.truth, scored.values)
        scored = Scored(truth, values, scored.weights)
    if is_scorer(function):
        return function(_replay(target), scored.values, _labels(scored, target), **weights)
    target = Target(target.n_outputs, tuple(map(np.arange, target.n_classes)))
    if target.classes and _PROBABILITY_NAMES.intersection(arguments[1:2]):
        predicted = _positive_shares(scored.values, target)
    else:
        predicted = target.decode(scored.values)
    return function(_labels(scored, target), predicted, **weights)


def is_scorer(function: Callable[..., float]) -> bool:
    """Whether it takes `(estimator, X, y)`, where a metric takes `(y, predicted)`."""
    parameters = signature(function).parameters.values()
    positional = (one for one in parameters if one.kind <= one.POSITIONAL_OR_KEYWORD)
    return sum(one.default is one.empty for one in positional) == 3


def check_scoring(scoring: Scoring | bool, target: Target) -> None:
    """Try a scorer's name on a few rows, so that one which cannot work costs no fit."""
    n_rows = 2 * max(target.n_classes, default=1)
    if not isinstance(scoring, str) or n_rows > 2 * _MOST_CLASSES_TRIED:
        return
    truth = np.tile(np.arange(n_rows)[:, None], target.n_outputs) % (target.n_classes or 2)
    shares = [np.eye(n)[truth[:, at]] for at, n in enumerate(target.n_classes)]
    if not target.classes:
        truth = truth + 1.0
    scored = Scored(truth, np.hstack(shares or [truth]), np.ones(n_rows))
    try:
        apply_scoring(scoring, scored, target, weighted=False)
    except (AttributeError, ValueError) as error:
        hint = ' For several classes, there are names such as "roc_auc_ovr" and "f1_macro".'
        raise ValueError(
            f"The scorer {scoring!r} cannot score this y: {str(error).rstrip('.')}."
            + hint * (n_rows > 4)
        ) from None


def _labels(scored: Scored, target: Target) -> np.ndarray:
    columns = list(scored.truth.T)
    if target.classes:
        columns = list(map(np.take, target.classes, columns, strict=True))
    return columns[0] if len(columns) == 1 else np.column_stack(columns)


def _rarer_class_as_one(scored: Scored) -> tuple[Scored, Target]:
    """Scorers take the label 1 for the positive class. Where there is none, it is the rarer."""
    if scored.truth.mean() > 0.5:
        scored = Scored(1 - scored.truth, scored.values[:, ::-1], scored.weights)
    return scored, Target(1, (np.arange(2),))


def _positive_shares(values: np.ndarray, target: Target) -> np.ndarray:
    """Metrics take only the second class's probability for an output that has two."""
    if set(target.n_classes) != {2}:
        return values
    return values[:, 1] if target.n_outputs == 1 else values[:, 1::2]


def _replay(target: Target) -> _Replay:
    return _ReplayedClassifier(target) if target.classes else _ReplayedRegressor(target)


class _Replay(BaseEstimator):
    """What a scorer is given for an estimator. Its X holds the forest's mean values."""

    def __init__(self, target: Target) -> None:
        self.target = target

    def predict(self, X: np.ndarray) -> np.ndarray:
        return self.target.decode(X)


class _ReplayedRegressor(RegressorMixin, _Replay):
    pass


class _ReplayedClassifier(ClassifierMixin, _Replay):
    @property
    def classes_(self) -> Any:
        return self.target.classes[0] if self.target.n_outputs == 1 else list(self.target.classes)

    def predict_proba(self, X: np.ndarray) -> Any:
        shares = [X[:, columns] for columns in self.target.class_columns]
        return shares[0] if len(shares) == 1 else shares
