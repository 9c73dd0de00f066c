"""Trees grown to be scored on rows that they did not see: out of bag, or in held-out folds."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np

from daskforest.core.analysis.node_values import Limits
from daskforest.core.analysis.residuals import ErrorMeasure
from daskforest.core.tree.sampling import Sampling
from daskforest.core.tree.settings import TreeSettings
from daskforest.core.tree.structure import Tree
from daskforest.estimators.drawing import sampling_weights
from daskforest.estimators.rows import inspect_rows
from daskforest.graph.dataset import Dataset
from daskforest.graph.residuals import Unseen, unseen_sums
from daskforest.graph.rows import join_labels
from daskforest.graph.spans import in_groups
from daskforest.storage.forest import as_forest
from daskforest.tables import weights
from daskforest.tables.targets import Target

TRUNCATIONS_AT_ONCE = 8  # each keeps a residual for every row and class of a block


@dataclass(frozen=True)
class Trial:
    grow: Callable[[TreeSettings, int, int], list[Tree]]  # the trees numbered from, up to
    data: Dataset
    unseen: Unseen
    measure: ErrorMeasure

    def sums(self, trees: list[Tree], truncations: Sequence[Limits]) -> np.ndarray:
        """For each truncation, the sums behind its `ErrorCurves`. Trials' sums add up."""
        forest, batches = as_forest(trees), in_groups(truncations, TRUNCATIONS_AT_ONCE)
        sums = [unseen_sums(self.data, forest, self.unseen, self.measure, one) for one in batches]
        return np.concatenate(sums)


def error_measure(data: Dataset, target: Target, sampling: Sampling) -> ErrorMeasure:
    """Rows count in an error as they count for the trees."""
    unit = float(data.survey.target_units.max())
    return ErrorMeasure(target.n_outputs, target.n_classes, unit, sampling_weights(sampling))


def fold_masks(
    data: Dataset, target: Target, cv: Any, seed: int
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Each fold's training rows and test rows. `cv` is a number, a splitter or a list of splits."""
    y, _, groups = join_labels(*inspect_rows(data, weights.labels_of))
    y = y[:, 0] if target.n_outputs == 1 else y
    for train, test in split_rows(cv, y, groups, len(target.classes) == 1, seed):
        trained, tested = np.zeros((2, len(y)), bool)
        trained[train] = tested[test] = True
        yield trained, tested


def split_rows(
    cv: Any, y: Any, groups: Any, stratify: bool, seed: int
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    from sklearn.model_selection import GroupKFold, KFold, StratifiedKFold, check_cv

    if isinstance(cv, Integral):
        plain = StratifiedKFold if stratify else KFold
        cv = (plain if groups is None else GroupKFold)(cv, shuffle=True, random_state=seed)
    return check_cv(cv).split(np.empty((len(y), 0)), y, groups)
