"""Folds for a pipeline whose early steps learn from y, and so must not see the rows scored."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import scipy.sparse as sp
from sklearn.base import clone, is_classifier
from sklearn.pipeline import Pipeline
from sklearn.utils import _safe_indexing

from daskforest.estimators.training import Training, start_training
from daskforest.estimators.trials import split_rows
from daskforest.graph.blocks import is_lazy


class Fold(NamedTuple):
    training: Training  # of the rows as this fold's steps transform them
    trained: np.ndarray
    tested: np.ndarray


def fit_steps(steps: Pipeline, X: Any, y: Any) -> tuple[Any, bool]:
    """The transformed rows, and whether the steps had to see y. Their tags do not always say."""
    try:
        return steps.fit_transform(X), False
    except Exception:  # any other fault comes up again
        pass
    return steps.fit_transform(X, y), True


def refitted_folds(
    steps: Pipeline, forest: Any, X: Any, y: Any, weights: Any, groups: Any, cv: Any, seed: int
) -> Iterator[Fold]:
    if any(map(is_lazy, (X, y, weights, groups))):
        raise ValueError(
            "A step of this pipeline learns from y, so tune must fit it again in each fold, which "
            "needs the rows in memory. Compute them, or take that step out."
        )
    y = np.asarray(y)
    for train, test in split_rows(cv, y, groups, is_classifier(forest) and y.ndim == 1, seed):
        fitted, order = clone(steps), np.concatenate([train, test])
        features = _stack(
            fitted.fit_transform(_safe_indexing(X, train), y[train]),
            fitted.transform(_safe_indexing(X, test)),
        )
        labels = [
            None if each is None else np.asarray(each)[order] for each in (y, weights, groups)
        ]
        trained = np.arange(len(order)) < len(train)
        with start_training(clone(forest).set_params(random_state=seed), features, *labels) as rows:
            yield Fold(rows, trained, ~trained)


def _stack(upper: Any, lower: Any) -> Any:
    if isinstance(upper, pd.DataFrame):
        return pd.concat([upper, lower], ignore_index=True)
    return sp.vstack([upper, lower]) if sp.issparse(upper) else np.vstack([upper, lower])
