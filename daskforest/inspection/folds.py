"""Cross-validation folds on rows that are already encoded."""

from collections.abc import Iterator
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.model_selection import GroupKFold, KFold, StratifiedKFold, check_cv

from daskforest.estimators.rows import Encoded, inspect_rows
from daskforest.estimators.training import Training
from daskforest.graph.residuals import keep_rows, targets_and_groups


def folds(estimator: Any, whole: Training, cv: Any) -> Iterator[tuple[Training, np.ndarray]]:
    """For each fold, a training in which the other rows have no weight, and a mask of test rows."""
    y_blocks, group_blocks = zip(*inspect_rows(whole.data, targets_and_groups), strict=True)
    y = np.concatenate(y_blocks)
    y = y[:, 0] if whole.target.n_outputs == 1 else y
    groups = None if group_blocks[0] is None else np.concatenate(group_blocks)
    if isinstance(cv, Integral):
        plain = StratifiedKFold if len(whole.target.classes) == 1 else KFold
        cv = (plain if groups is None else GroupKFold)(cv, shuffle=True, random_state=whole.seed)

    for train, test in check_cv(cv).split(np.empty((len(y), 0)), y, groups):
        trained, tested = np.zeros((2, len(y)), bool)
        trained[train] = tested[test] = True
        model = clone(estimator).set_params(random_state=whole.seed)
        if model.bootstrap and model.replace and model.max_samples is None and groups is None:
            model.max_samples = int(trained.sum())
        if getattr(model, "class_weight", None) not in (None, "balanced_subsample"):
            model.class_weight = None  # the rows' weights hold it already
        data = whole.data.amend(keep_rows, trained)
        if not data.survey.max_weight:
            raise ValueError("A fold of cv has no training row with a positive weight.")
        yield Training(model, Encoded(data, whole.schema, whole.target), None), tested
