"""Which k and node size suit this table?"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone, is_classifier
from toolz import groupby, partition_all

from daskforest.core.analysis.node_values import Limits
from daskforest.core.analysis.residuals import N_SUMS, ErrorCurves
from daskforest.core.tree.forest import Forest
from daskforest.core.tree.settings import TreeSettings
from daskforest.core.tree.structure import Tree
from daskforest.estimators.auto_size import grow_enough
from daskforest.estimators.parameters import check_parameters, count_features
from daskforest.estimators.training import Training, start_training
from daskforest.graph.residuals import unseen_sums
from daskforest.inspection.folds import folds
from daskforest.inspection.out_of_bag import check_is_forest, leaves_rows_out, metric_name

NODE_SIZES = (2, 6, 12, 25, 50)
TREES_IF_AUTO = 100
FOLDS = 5
SCORED_AT_ONCE = 8  # settings; each keeps a residual for every row and class of a block


@dataclass(frozen=True, eq=False)
class Tuning:
    """The outcome of a search. `results_` has a row for each setting, in the grid's order."""

    metric: str
    best_params_: dict[str, Any]
    best_error_: float
    best_estimator_: Any = field(repr=False)
    results_: pd.DataFrame = field(repr=False)


def tune(
    estimator: Any,
    X: Any,
    y: Any,
    *,
    max_features: Any = None,
    min_samples_split: Any = None,
    max_depth: Any = None,
    cv: Any = None,
    sample_weight: Any = None,
    groups: Any = None,
) -> Tuning:
    """Search lists of `max_features`, `min_samples_split` and, if given, `max_depth`.

    Settings are ranked by out-of-bag squared error or Brier score. With `cv` (a number of folds, a
    splitter or a list of splits), or if no row is out of bag, they are cross-validated.
    """
    check_is_forest(estimator)
    if estimator.store is not None:
        raise ValueError(
            "tune grows many forests, and a store holds one. Tune with store=None, and then fit "
            "with best_params_ and the store."
        )
    given = {
        "max_features": max_features,
        "min_samples_split": min_samples_split,
        "max_depth": max_depth,
    }
    grid = {name: _checked(estimator, name, v) for name, v in given.items() if v is not None}
    with start_training(estimator, X, y, sample_weight, groups) as training:
        grid = _default_grid(estimator, training.schema.n_encoded) | grid
        candidates = [dict(zip(grid, values, strict=True)) for values in product(*grid.values())]
        models = [clone(estimator).set_params(**params) for params in candidates]
        settings = [training.settings(model) for model in models]
        is_auto = estimator.n_estimators == "auto"
        n_trees = TREES_IF_AUTO if is_auto else estimator.n_estimators

        if cv is None and leaves_rows_out(training.sampling):
            trials: Iterable = [(training, training.sampling)]
        else:
            trials = folds(estimator, training, FOLDS if cv is None else cv)
        curves, grown = _search(training, trials, settings, n_trees)
        results = _table(candidates, settings, curves)
        best = int(results["error"].idxmin())

        # A winner that was only scored is grown: truncation rounds values differently from a fit.
        model, ready = models[best], grown.get(settings[best], [])

        def grow(start: int, stop: int) -> list[Tree]:
            return ready[start:stop] + training.grow(settings[best], max(start, len(ready)), stop)

        trees = grow_enough(grow, training) if is_auto else grow(0, n_trees)
        model.fitted_ = training.finish(model, trees)
    return Tuning(
        metric_name(model), candidates[best], float(results["error"][best]), model, results
    )


def _checked(estimator: Any, name: str, values: Any) -> list:
    values = [values] if np.isscalar(values) else list(values)
    if not values:
        raise ValueError(f"{name} must list at least one value to try.")
    for value in values:
        check_parameters(clone(estimator).set_params(**{name: value}))
    return [value.item() if isinstance(value, np.generic) else value for value in values]


def _default_grid(estimator: Any, n_features: int) -> dict[str, list]:
    """Values on both sides of the usual ones, and the estimator's own."""
    if is_classifier(estimator):
        counts = np.sqrt(n_features) * np.array([0.5, 1, 2, 4])
    else:
        counts = n_features * np.array([0.15, 1 / 3, 0.5, 0.7, 1])
    own = count_features(estimator.max_features, n_features)
    return {
        "max_features": sorted({own, *counts.clip(1, n_features).astype(int).tolist()}),
        "min_samples_split": sorted({estimator.min_samples_split, *NODE_SIZES}),
    }


def _search(
    whole: Training, trials: Iterable, settings: list[TreeSettings], n_trees: int
) -> tuple[list[ErrorCurves], dict[TreeSettings, list[Tree]]]:
    """Each setting's curves, pooled over trials: pairs of a training and the rows it leaves out.

    Also the trees of the best setting, if they were grown as such on all the rows.
    """
    grown: dict[TreeSettings, list[Tree]] = {}
    totals = dict.fromkeys(settings, np.zeros((n_trees, N_SUMS)))

    def curves(one: TreeSettings) -> ErrorCurves:
        return ErrorCurves.of(totals[one], whole.target.n_outputs)

    for training, unseen in trials:
        for fullest, family in _families(list(totals)):
            forest = Forest(training.grow(fullest, 0, n_trees))
            for batch in partition_all(SCORED_AT_ONCE, family):
                limits = [Limits(one.min_samples_split, one.max_depth) for one in batch]
                sums = unseen_sums(whole.data, forest, unseen, whole.target.n_classes, limits)
                totals |= {one: totals[one] + part for one, part in zip(batch, sums, strict=True)}
            if training is whole:
                grown[fullest] = list(forest.trees)
                leader = min(
                    totals, key=lambda one: np.nan_to_num(curves(one).error[-1], nan=np.inf)
                )
                grown = {one: trees for one, trees in grown.items() if one == leader}
    if np.isnan(curves(settings[0]).error[-1]):
        raise ValueError("No row with weight is out of bag or held out. Use more rows or trees.")
    return list(map(curves, settings)), grown


def _families(settings: list[TreeSettings]) -> Iterator[tuple[TreeSettings, list[TreeSettings]]]:
    """The forests to grow, each with the settings whose trees are truncations of its own."""
    if settings[0].max_leaf_nodes or settings[0].ccp_alpha:  # a node's fate depends on the others
        yield from ((one, [one]) for one in settings)
        return
    for family in groupby(lambda one: one.max_features, settings).values():
        deepest = max(family, key=lambda one: one.max_depth or np.inf)
        least = min(one.min_samples_split for one in family)
        yield replace(deepest, min_samples_split=least), family


def _table(
    candidates: list[dict], settings: list[TreeSettings], curves: list[ErrorCurves]
) -> pd.DataFrame:
    # As objects, a column keeps 1 apart from 1.0, and None from NaN.
    table = pd.DataFrame(candidates, dtype=object)
    for name in table:
        if len(set(map(type, table[name]))) == 1:
            table[name] = table[name].infer_objects()
    return table.assign(
        k=[one.max_features for one in settings],
        rho=[one.rho for one in curves],
        sigma2=[one.sigma2[-1] for one in curves],
        error=[one.error[-1] for one in curves],
    )
