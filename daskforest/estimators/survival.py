"""The random survival forest."""

import warnings
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, replace
from functools import partial
from typing import Any, ClassVar, Self, cast

import numpy as np
from sklearn.utils import Tags

from daskforest.core.analysis.survival import Outcomes
from daskforest.core.tree.sampling import Sampling
from daskforest.core.tree.settings import TreeSettings
from daskforest.estimators.any_forest import AnyForest
from daskforest.estimators.fitted import Fitted
from daskforest.estimators.forests import documented
from daskforest.estimators.out_of_bag import out_of_bag_bias, warn_of_unscored
from daskforest.estimators.parameters import NUMBERS_ONLY
from daskforest.estimators.prediction import map_rows, predict_beside
from daskforest.estimators.rows import inspect_rows
from daskforest.estimators.training import Training, fit_forest
from daskforest.graph.dataset import Dataset
from daskforest.graph.mapping import Walk
from daskforest.graph.pairing import check_lengths
from daskforest.graph.survival import (
    Curves,
    has_weighted_event,
    out_of_bag_risks,
    outcomes_of,
    sum_risks,
)
from daskforest.tables import outputs
from daskforest.tables.schema import Schema
from daskforest.tables.survival import SurvivalTarget, events_and_times
from daskforest.tables.targets import Target
from daskforest.tables.weights import encode_weights, survey_weights

NO_PAIRS = "no event comes before another row's time, so no pair of rows can be compared"


@documented
@dataclass(eq=False, repr=False)
class RandomSurvivalForest(AnyForest):
    """A random forest for the time to an event, which some rows have not yet had.

    Splits maximise the log-rank score statistic, and each leaf holds the hazard of its rows.

    Examples
    --------
    >>> from daskforest import RandomSurvivalForest
    >>> X = [[0]] * 10 + [[1]] * 10
    >>> y = [(True, 2.0)] * 10 + [(False, 9.0)] * 10
    >>> model = RandomSurvivalForest(bootstrap=False).fit(X, y)
    >>> model.predict_survival_function([[0], [1]], times=[1, 5])
    array([[1., 0.],
           [1., 1.]])
    """

    n_estimators: int = 100
    _: KW_ONLY
    max_depth: int | None = None
    min_samples_split: int | float = 6
    min_samples_leaf: int | float = 3
    min_weight_fraction_leaf: float = 0.0
    max_features: int | float | str | None = "sqrt"
    max_leaf_nodes: int | None = None
    bootstrap: bool = True
    oob_score: bool = False
    n_jobs: int | None = None
    random_state: Any = None
    verbose: int = 0
    warm_start: bool = False
    max_samples: int | float | None = None
    replace: bool = True
    categorical_features: Any = None
    date_parts: bool = True
    store: Any = None

    criterion = "log_rank"
    _options: ClassVar[dict] = NUMBERS_ONLY
    _target_type: ClassVar[type[Target]] = SurvivalTarget
    _tools: ClassVar[tuple[str, ...]] = ("oob_importance", "neighbors")
    _entries: ClassVar[str] = """
    n_estimators : int
        The number of trees.
    min_samples_split : int or float
        The fewest distinct rows in a node that is split. A float is a share of all rows.
    oob_score : bool
        Whether to score each row by the trees that did not draw it.
    max_samples : int, float or None
        The number of rows, or of groups, that each tree draws. A float is a share.
    unique_times_ : ndarray
        The times at which the curves step: those of the events, or 16,383 of them if more.
    oob_score_ : float
        With oob_score, Harrell's concordance of the out-of-bag risks.
    oob_prediction_ : ndarray of shape (n_rows,)
        With oob_score, each row's out-of-bag risk. NaN if every tree drew the row.
"""

    @property
    def unique_times_(self) -> np.ndarray:
        return cast(SurvivalTarget, self._fitted.target).times.copy()

    @property
    def oob_prediction_(self) -> np.ndarray:
        if "oob_risks" not in self._fitted.extras:
            raise AttributeError("Out-of-bag predictions need a fit with oob_score=True.")
        return self._fitted.extras["oob_risks"]

    def fit(self, X: Any, y: Any, sample_weight: Any = None, *, groups: Any = None) -> Self:
        """Grow the forest, on the active Dask client or else on this machine's threads.

        Parameters
        ----------
        X : array, sparse matrix or table
            Local or Dask. Columns may hold numbers, text, categories and times, or be missing.
        y : structured array, or array-like of shape (n_rows, 2)
            Whether each row had the event, and then the time of that or of its censoring.
        sample_weight : array-like of shape (n_rows,), default=None
            Under the bootstrap, how likely each row is to be drawn; otherwise its weight.
        groups : array-like of shape (n_rows,), default=None
            A label for each row. Trees then draw whole groups.

        Returns
        -------
        estimator
            The forest itself.

        Examples
        --------
        >>> from daskforest import RandomSurvivalForest
        >>> RandomSurvivalForest(5).fit([[0], [1]], [(True, 2.0), (False, 9.0)]).unique_times_
        array([2.])
        """
        self.fitted_ = fit_forest(self, X, y, sample_weight, groups)
        return self

    def predict(self, X: Any) -> Any:
        """Predict each row's risk: its cumulative hazard, summed over `unique_times_`.

        Parameters
        ----------
        X : array, sparse matrix or table
            Rows with the training table's columns.

        Returns
        -------
        array of shape (n_rows,)
            Higher for an earlier event. Lazy for Dask input.

        Examples
        --------
        >>> from daskforest import RandomSurvivalForest
        >>> X, y = [[0], [1]] * 5, [(True, 2.0), (False, 9.0)] * 5
        >>> RandomSurvivalForest(bootstrap=False).fit(X, y).predict([[0], [1]])
        array([1., 0.])
        """
        return map_rows(self, X, sum_risks, partial(outputs.predictions, Target(1), len(self)))

    def predict_survival_function(self, X: Any, times: Any = None) -> Any:
        """Predict the chance of no event up to each time: the trees' mean Kaplan-Meier curve.

        Parameters
        ----------
        X : array, sparse matrix or table
            Rows with the training table's columns.
        times : array-like of shape (n_times,), default=None
            In any order. None is `unique_times_`. After the last event a curve stays level.

        Returns
        -------
        array of shape (n_rows, n_times)
            Lazy for Dask input.

        Examples
        --------
        >>> from daskforest import RandomSurvivalForest
        >>> model = RandomSurvivalForest(bootstrap=False).fit([[0], [0]], [(1, 2.0), (1, 4.0)])
        >>> model.predict_survival_function([[0]], [1, 2, 5]).tolist()
        [[1.0, 0.5, 0.0]]
        """
        return self._predict_curves(X, times, is_survival=True)

    def predict_cumulative_hazard_function(self, X: Any, times: Any = None) -> Any:
        """Predict the cumulative hazard at each time: the trees' mean Nelson-Aalen curve.

        Parameters
        ----------
        X : array, sparse matrix or table
            Rows with the training table's columns.
        times : array-like of shape (n_times,), default=None
            In any order. None is `unique_times_`. After the last event a curve stays level.

        Returns
        -------
        array of shape (n_rows, n_times)
            Lazy for Dask input.

        Examples
        --------
        >>> from daskforest import RandomSurvivalForest
        >>> model = RandomSurvivalForest(bootstrap=False).fit([[0], [0]], [(1, 2.0), (1, 4.0)])
        >>> model.predict_cumulative_hazard_function([[0]], [1, 2, 5]).tolist()
        [[0.0, 0.5, 1.5]]
        """
        return self._predict_curves(X, times, is_survival=False)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Measure Harrell's concordance between the risks and the outcomes.

        Parameters
        ----------
        X : array, sparse matrix or table
            Rows with the training table's columns.
        y : structured array, or array-like of shape (n_rows, 2)
            The events and times.
        sample_weight : array-like of shape (n_rows,), default=None
            A pair of rows counts by the product of their weights.

        Returns
        -------
        float
            Of the pairs whose order is known, the share that is ordered rightly. Chance is 0.5.

        Examples
        --------
        >>> from daskforest import RandomSurvivalForest
        >>> X, y = [[0], [1]] * 5, [(True, 2.0), (False, 9.0)] * 5
        >>> RandomSurvivalForest(bootstrap=False).fit(X, y).score(X, y)
        1.0
        """
        risks, given = predict_beside(self, X, y=y, sample_weight=sample_weight)
        if (weights := given.get("sample_weight")) is not None:
            survey_weights(weights)
            weights = encode_weights(weights)
        outcomes = Outcomes.of(*events_and_times(given["y"]), weights)
        check_lengths({"X": len(risks), **{name: len(each) for name, each in given.items()}})
        if np.isnan(score := outcomes.concordance(risks)):
            raise ValueError(f"Concordance is not defined here: {NO_PAIRS}.")
        return score

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        return tags

    def _predict_curves(self, X: Any, times: Any, is_survival: bool) -> Any:
        times, curves = self._curves(times, is_survival)
        return map_rows(
            self, X, curves.walk, curves.finish, shape=times.shape, columns=times, dims=("time",)
        )

    def _curves(self, times: Any, is_survival: bool) -> tuple[np.ndarray, Curves]:
        known = self.unique_times_
        times = np.atleast_1d(known if times is None else times)
        if not (times.dtype.kind in "iuf" and times.ndim == 1 and len(times) and times.min() >= 0):
            raise ValueError(
                "times must be a list of numbers, in y's unit, with none negative or missing, "
                f"but is {times!r:.80}."
            )
        distinct, places = np.unique(times, return_inverse=True)
        periods = np.append(0, distinct.searchsorted(known))
        return times, Curves(periods, places, len(self), is_survival)

    def _prediction_columns(self) -> tuple[list[str], Walk, Callable]:
        return ["risk"], sum_risks, partial(outputs.probabilities, slice(1), len(self))

    def _tree_settings(self, schema: Schema, target: Target, n_rows: int) -> TreeSettings:
        return replace(super()._tree_settings(schema, target, n_rows), n_times=target.width - 1)

    def _sampling(self, data: Dataset, target: Target) -> Sampling:
        if data.survey.weighted and not any(inspect_rows(data, has_weighted_event)):
            raise ValueError("y has no events among the rows whose sample_weight is above 0.")
        return super()._sampling(data, target)

    def _finish_fit(self, training: Training, fitted: Fitted, with_intervals: bool) -> Fitted:
        if not self.oob_score:
            return fitted
        data, sampling = training.data, training.sampling
        risks, y, weights = out_of_bag_risks(data, fitted.forest, sampling)
        scored = np.flatnonzero(~np.isnan(risks))
        score = outcomes_of(y, weights, scored).concordance(risks[scored])
        if bias := out_of_bag_bias(data, sampling, fitted.target, len(fitted.forest)):
            score = np.nan
        if np.isnan(score):
            warnings.warn(f"oob_score_ is NaN. {bias or f'Out of bag, {NO_PAIRS}.'}", stacklevel=2)
        elif n_unscored := len(risks) - len(scored):
            warn_of_unscored(n_unscored, len(risks))
        return replace(fitted, oob_score=score, extras={"oob_risks": risks})
