"""Which settings suit this table?"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import batched, product
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone, is_classifier
from sklearn.pipeline import Pipeline
from toolz import groupby

from daskforest.core.analysis.node_values import Limits
from daskforest.core.analysis.residuals import ErrorCurves
from daskforest.core.tree.forest import Forest
from daskforest.core.tree.settings import TreeSettings
from daskforest.core.tree.structure import Tree
from daskforest.estimators.any_forest import check_is_forest
from daskforest.estimators.parameters import check_parameters, count_features
from daskforest.estimators.scoring import Scoring, apply_scoring, check_scoring, is_scorer
from daskforest.estimators.training import TREES_IF_AUTO, Training, start_training
from daskforest.estimators.trials import TRUNCATIONS_AT_ONCE, Trial
from daskforest.graph.residuals import map_unseen_means
from daskforest.inspection.out_of_bag import reported
from daskforest.inspection.pipelines import fit_steps, refitted_folds
from daskforest.tables.scores import Scored

NODE_SIZES = (2, 6, 12, 25, 50)
FOLDS = 5


@dataclass(frozen=True, eq=False)
class Tuning:
    """The outcome of a search.

    Attributes
    ----------
    metric : str
        The name of the error.
    best_params_ : dict
        The best setting, as `set_params` of the estimator or pipeline takes it.
    best_error_ : float
        Its error.
    best_score_ : float or None
        Its score, if there was a `scoring`.
    best_index_ : int
        Its row in `results_`.
    best_estimator_ : estimator
        The estimator or pipeline with that setting, fitted on all the rows.
    results_ : pandas.DataFrame
        A row for each setting, in the grid's order: its parameters, `k`, `rho`, `sigma2`, `error`
        and any `score`.
    """

    metric: str
    best_params_: dict[str, Any]
    best_error_: float
    best_score_: float | None
    best_index_: int = field(repr=False)
    best_estimator_: Any = field(repr=False)
    results_: pd.DataFrame = field(repr=False)


def tune(
    estimator: Any,
    X: Any,
    y: Any,
    *,
    max_features: Any = None,
    min_samples_split: Any = None,
    min_samples_leaf: Any = None,
    max_depth: Any = None,
    max_samples: Any = None,
    scoring: Scoring | None = None,
    cv: Any = None,
    sample_weight: Any = None,
    groups: Any = None,
) -> Tuning:
    """Search a grid of settings, scoring each out of bag.

    Parameters
    ----------
    estimator : estimator or Pipeline
        A daskforest forest, or a pipeline that ends in one. It is left as it is.
    X : table
        The features, as `fit` takes them.
    y : array-like
        The targets.
    max_features : list, default=None
        The values to try. None tries about five, on both sides of the usual one.
    min_samples_split : list, default=None
        The values to try. None tries 2, 6, 12, 25, 50 and the estimator's own.
    min_samples_leaf : list, default=None
        The values to try. None keeps the estimator's own.
    max_depth : list, default=None
        The values to try. None keeps the estimator's own.
    max_samples : list, default=None
        The values to try. None keeps the estimator's own.
    scoring : str or callable, default=None
        The name of one of scikit-learn's scorers, or a scorer: the highest score wins. With None,
        the least squared error or Brier score does.
    cv : int, splitter or list of splits, default=None
        Folds to score on instead. With None, 5 are used where out-of-bag rows would mislead.
    sample_weight : array-like, default=None
        As for `fit`.
    groups : array-like, default=None
        As for `fit`. Folds keep them whole.

    Returns
    -------
    Tuning
        The best setting, the estimator fitted with it, and a table of all the settings.

    Examples
    --------
    >>> from sklearn.datasets import make_friedman1
    >>> from daskforest import RandomForestRegressor, tune
    >>> X, y = make_friedman1(200, random_state=0)
    >>> forest = RandomForestRegressor(20, random_state=0)
    >>> tune(forest, X, y, max_features=[1, 5], min_samples_split=[2, 100]).best_params_
    {'max_features': 5, 'min_samples_split': 2}
    """
    is_pipeline = isinstance(estimator, Pipeline)
    forest = estimator[-1] if is_pipeline else estimator
    check_is_forest(forest, "tune")
    if forest.store is not None:
        raise ValueError(
            "tune grows many forests, and a store holds one. Tune with store=None, and then fit "
            "with best_params_ and the store."
        )
    given = {
        "max_features": max_features,
        "min_samples_split": min_samples_split,
        "min_samples_leaf": min_samples_leaf,
        "max_depth": max_depth,
        "max_samples": max_samples,
    }
    grid = {name: _checked(forest, name, v) for name, v in given.items() if v is not None}
    _check_scorer(scoring)
    steps = clone(estimator[:-1]) if is_pipeline and len(estimator) > 1 else None
    features, needs_y = (X, False) if steps is None else fit_steps(steps, X, y)

    with start_training(forest, features, y, sample_weight, groups) as whole:
        grid = _default_grid(forest, whole.schema.n_encoded) | grid
        candidates = [dict(zip(grid, values, strict=True)) for values in product(*grid.values())]
        search = _Search([clone(forest).set_params(**one) for one in candidates], whole, scoring)
        if needs_y:
            inputs = X, y, sample_weight, groups
            for fold in refitted_folds(steps, forest, *inputs, cv or FOLDS, whole.seed):
                search.run(fold.training, [(fold.trained, fold.tested)])
        elif cv is None and search.is_fair_out_of_bag():
            search.run(whole, None)
        else:
            search.run(whole, list(whole.fold_masks(FOLDS if cv is None else cv)))
        best, results = search.best(), search.table(candidates)
        model = search.fit(best)

    params = candidates[best]
    if is_pipeline:
        name = estimator.steps[-1][0]
        params = {f"{name}__{key}": value for key, value in params.items()}
        model = clone(estimator).set_params(steps=[*(steps.steps if steps else []), (name, model)])
    return Tuning(
        metric=reported(whole.measure)[0],
        best_params_=params,
        best_error_=float(results["error"][best]),
        best_score_=None if scoring is None else float(results["score"][best]),
        best_index_=best,
        best_estimator_=model,
        results_=results,
    )


class _Search:
    """Each candidate's errors, pooled over trials, and its scores in each."""

    def __init__(self, models: list, whole: Training, scoring: Scoring | None) -> None:
        self._models, self._whole, self._scoring = models, whole, scoring
        n_estimators = models[0].n_estimators
        self._n_trees = TREES_IF_AUTO if n_estimators == "auto" else n_estimators
        self._sums: dict[int, np.ndarray] = {}
        self._scores: list[list[float]] = [[] for _ in models]
        self._by_sampling = list(
            groupby(lambda at: repr(models[at].max_samples), self._all).values()
        )
        self._leader: dict[int, list[Tree]] = {}  # the best so far, if it was grown as such
        if scoring is not None:
            check_scoring(scoring, whole.target)

    @property
    def _all(self) -> range:
        return range(len(self._models))

    def is_fair_out_of_bag(self) -> bool:
        return all(
            self._whole.is_fair_out_of_bag(self._models[ats[0]]) for ats in self._by_sampling
        )

    def run(self, training: Training, folds: list[tuple[np.ndarray, np.ndarray]] | None) -> None:
        """Score every candidate on the folds of `training`, or else out of bag."""
        for alike in self._by_sampling:
            settings = {at: training.settings(self._models[at]) for at in alike}
            for trial in training.trials(self._models[alike[0]], folds):
                for fullest, family in _families(settings):
                    trees = trial.grow(fullest, 0, self._n_trees)
                    self._score(training, trial, trees, {at: settings[at] for at in family})
                    if folds is None:
                        self._leader |= {at: trees for at in family if settings[at] == fullest}
                        best = self.best()
                        self._leader = {best: self._leader[best]} if best in self._leader else {}

    def _score(
        self, training: Training, trial: Trial, trees: list[Tree], family: dict[int, TreeSettings]
    ) -> None:
        limits = {at: Limits(one.min_samples_split, one.max_depth) for at, one in family.items()}
        for at, sums in zip(limits, trial.sums(trees, list(limits.values())), strict=True):
            self._sums[at] = self._sums.get(at, 0) + sums
        if self._scoring is None:
            return
        keep_scored = partial(Scored.of, class_weights=training.class_weights)
        weighted = trial.data.survey.weighted
        for batch in batched(limits, TRUNCATIONS_AT_ONCE, strict=False):
            truncations = [limits[at] for at in batch]
            found = map_unseen_means(
                keep_scored, trial.data, Forest(trees), trial.unseen, truncations
            )
            for at, blocks in zip(batch, found, strict=True):
                score = apply_scoring(self._scoring, Scored.join(blocks), training.target, weighted)
                self._scores[at].append(score)

    def _curves(self, at: int) -> ErrorCurves:
        return ErrorCurves.of(self._sums[at], self._whole.target.n_outputs)

    def best(self) -> int:
        """Of those scored so far. Equal scores are told apart by the error."""

        def rank(at: int) -> list[float]:
            losses = [-np.mean(self._scores[at] or 0.0), self._curves(at).error[-1], at]
            return np.nan_to_num(losses, nan=np.inf).tolist()

        best = min(self._sums, key=rank)
        if np.isnan(self._curves(best).error[-1]):
            raise ValueError(
                "No row with weight is out of bag or held out. Use more rows or trees."
            )
        return best

    def fit(self, at: int) -> Any:
        """A winner that was only scored is grown: truncation rounds values unlike a fit."""
        model = self._models[at]
        training = self._whole.resampled(model)
        settings = training.settings(model)
        training.reuse(settings, self._leader.get(at, []))
        model.fitted_ = training.finish(model, settings, training.grow_forest(model, settings))
        return model

    def table(self, candidates: list[dict]) -> pd.DataFrame:
        # As objects, a column keeps 1 apart from 1.0, and None from NaN.
        table = pd.DataFrame(candidates, dtype=object)
        for name in table:
            if len(set(map(type, table[name]))) == 1:
                table[name] = table[name].infer_objects()
        curves, factor = list(map(self._curves, self._all)), reported(self._whole.measure)[1]
        table = table.assign(
            k=[self._whole.settings(model).max_features for model in self._models],
            rho=[one.rho for one in curves],
            sigma2=[one.sigma2[-1] * factor for one in curves],
            error=[one.error[-1] * factor for one in curves],
        )
        return table if self._scoring is None else table.assign(score=np.mean(self._scores, axis=1))


def _checked(forest: Any, name: str, values: Any) -> list:
    values = [values] if np.isscalar(values) or isinstance(values, dict) else list(values)
    if not values:
        raise ValueError(f"{name} must list at least one value to try.")
    for value in values:
        check_parameters(clone(forest).set_params(**{name: value}))
    if name == "min_samples_split" and "auto" in values:
        raise ValueError('tune chooses min_samples_split itself: list sizes in place of "auto".')
    return [value.item() if isinstance(value, np.generic) else value for value in values]


def _check_scorer(scoring: Any) -> None:
    from sklearn.metrics import get_scorer

    # A bare metric does not say whether higher is better.
    if scoring is not None and not is_scorer(get_scorer(scoring)):
        raise ValueError(
            'scoring must be the name of a scorer, such as "roc_auc", or a scorer (estimator, X, '
            "y). Wrap a metric in sklearn.metrics.make_scorer."
        )


def _default_grid(forest: Any, n_features: int) -> dict[str, list]:
    """Values on both sides of the usual ones, and the estimator's own."""
    if is_classifier(forest):
        counts = np.sqrt(n_features) * np.array([0.5, 1, 2, 4])
    else:
        counts = n_features * np.array([0.15, 1 / 3, 0.5, 0.7, 1])
    own = count_features(forest.max_features, n_features)
    return {
        "max_features": sorted({own, *counts.clip(1, n_features).astype(int).tolist()}),
        "min_samples_split": sorted({forest.min_samples_split, *NODE_SIZES} - {"auto"}),
    }


def _families(settings: dict[int, TreeSettings]) -> Iterator[tuple[TreeSettings, Iterable[int]]]:
    """The forests to grow, each with the candidates whose trees are truncations of its own."""

    def untruncated(at: int) -> TreeSettings:
        one = settings[at]
        if one.max_leaf_nodes or one.ccp_alpha:  # a node's fate depends on the others
            return one
        return replace(one, min_samples_split=2, max_depth=None)

    for family in groupby(untruncated, settings).values():
        deepest = max((settings[at] for at in family), key=lambda one: one.max_depth or np.inf)
        least = min(settings[at].min_samples_split for at in family)
        yield replace(deepest, min_samples_split=least), family
