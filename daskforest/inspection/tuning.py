"""Which k and node size suit this table?"""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone, is_classifier

from daskforest.core.forest import Forest
from daskforest.core.pruning import truncate
from daskforest.core.residuals import ErrorCurves
from daskforest.core.settings import TreeSettings
from daskforest.core.tree import Tree
from daskforest.estimators.auto_size import grow_enough
from daskforest.estimators.parameters import check_parameters, count_features
from daskforest.estimators.training import Training, start_training
from daskforest.graph.residuals import held_out_sums, out_of_bag_sums
from daskforest.inspection.folds import folds
from daskforest.inspection.out_of_bag import check_is_forest, leaves_rows_out, metric_name

NODE_SIZES = (2, 6, 12, 25, 50)
TREES_IF_AUTO = 100
FOLDS = 5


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
    given = {
        "max_features": max_features,
        "min_samples_split": min_samples_split,
        "max_depth": max_depth,
    }
    grid = {name: _checked(estimator, name, v) for name, v in given.items() if v is not None}
    with start_training(estimator, X, y, sample_weight, groups) as training:
        grid = _default_grid(estimator, training.schema.n_features) | grid
        candidates = [dict(zip(grid, values, strict=True)) for values in product(*grid.values())]
        models = [clone(estimator).set_params(**params) for params in candidates]
        settings = [training.settings(model) for model in models]
        is_auto = estimator.n_estimators == "auto"
        n_trees = TREES_IF_AUTO if is_auto else estimator.n_estimators

        if cv is None and leaves_rows_out(training.sampling):
            curves, trees = _search_out_of_bag(training, settings, n_trees)
        else:
            splits = folds(estimator, training, FOLDS if cv is None else cv)
            curves, trees = _search_folds(training, splits, settings, n_trees), []
        results = _table(candidates, settings, curves)
        best = int(results["error"].idxmin())

        def grow(start: int, stop: int) -> list[Tree]:
            more = training.grow(settings[best], max(start, len(trees)), stop)
            return trees[start:stop] + more

        model = models[best]
        chosen = grow_enough(grow, training) if is_auto else grow(0, n_trees)
        model.fitted_ = training.finish(model, chosen)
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


def _search_out_of_bag(
    training: Training, settings: list[TreeSettings], n_trees: int
) -> tuple[list[ErrorCurves], list[Tree]]:
    """Each setting's curves, and the trees of the first setting with the least error."""
    curves: dict[TreeSettings, ErrorCurves] = {}
    for forests in _forests(training, settings, n_trees):
        n_classes = training.target.n_classes
        sums = out_of_bag_sums(training.data, list(forests.values()), training.sampling, n_classes)
        curves.update(zip(forests, map(partial(_curves, training), sums), strict=True))
        best = min((one for one in settings if one in curves), key=lambda s: curves[s].error[-1])
        if best in forests:
            trees = list(forests[best].trees)
    return [curves[one] for one in settings], trees


def _search_folds(
    training: Training, splits: Iterator, settings: list[TreeSettings], n_trees: int
) -> list[ErrorCurves]:
    totals: dict[TreeSettings, Any] = {}
    for fold, tested in splits:
        for forests in _forests(fold, settings, n_trees):
            n_classes = training.target.n_classes
            sums = held_out_sums(training.data, list(forests.values()), tested, n_classes)
            for one, part in zip(forests, sums, strict=True):
                totals[one] = totals.get(one, 0) + part
    if not totals:
        raise ValueError("cv gave no folds.")
    return [_curves(training, totals[one]) for one in settings]


def _forests(
    training: Training, settings: list[TreeSettings], n_trees: int
) -> Iterator[dict[TreeSettings, Forest]]:
    """Every setting's forest, a few at a time. Those with one k are cut from the same trees."""
    distinct = list(dict.fromkeys(settings))
    if distinct[0].max_leaf_nodes or distinct[0].ccp_alpha:  # a node's fate depends on the others
        yield from ({one: Forest(training.grow(one, 0, n_trees))} for one in distinct)
        return
    for k in dict.fromkeys(one.max_features for one in distinct):
        family = [one for one in distinct if one.max_features == k]
        depths = list(dict.fromkeys(one.max_depth for one in family))
        fullest = replace(
            min(family, key=lambda one: one.min_samples_split),
            max_depth=None if None in depths else max(depths),  # type: ignore[type-var]
        )
        trees = training.grow(fullest, 0, n_trees)
        for depth in depths:
            yield {
                one: Forest(
                    trees
                    if one == fullest
                    else [truncate(tree, one.min_samples_split, depth) for tree in trees]
                )
                for one in family
                if one.max_depth == depth
            }


def _curves(training: Training, sums: np.ndarray) -> ErrorCurves:
    curves = ErrorCurves.of(sums, training.target.n_outputs)
    if np.isnan(curves.error[-1]):
        raise ValueError("No row with weight is out of bag or held out. Use more rows or trees.")
    return curves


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
