"""The isolation forest."""

import math
import warnings
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, replace
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import OutlierMixin

from daskforest.core.tree.sampling import Sampling
from daskforest.core.tree.settings import TreeSettings
from daskforest.estimators.any_forest import AnyForest
from daskforest.estimators.fitted import Fitted, UnavailableError
from daskforest.estimators.forests import documented
from daskforest.estimators.parameters import ISOLATION_OPTIONS
from daskforest.estimators.prediction import map_rows
from daskforest.estimators.training import Training, fit_forest
from daskforest.graph.dataset import Dataset
from daskforest.graph.isolation import Scorer, training_scores
from daskforest.graph.mapping import Walk, sum_values
from daskforest.tables.schema import Schema
from daskforest.tables.targets import NoTarget, Target

USUAL_SAMPLES = 256
USUAL_OFFSET = -0.5  # the score of a row that is as hard to isolate as any


@documented
@dataclass(eq=False, repr=False)
class IsolationForest(OutlierMixin, AnyForest):
    """A forest that finds outliers: the rows that few random splits set apart.

    Examples
    --------
    >>> import numpy as np
    >>> from daskforest import IsolationForest
    >>> X = np.random.default_rng(0).normal(size=(500, 2))
    >>> IsolationForest(random_state=0).fit(X).predict([[0, 0], [6, 6]])
    array([ 1, -1])
    """

    n_estimators: int = 100
    _: KW_ONLY
    max_samples: int | float | str = "auto"
    contamination: float | str = "auto"
    max_features: int | float = 1.0
    bootstrap: bool = False
    n_jobs: int | None = None
    random_state: Any = None
    verbose: int = 0
    warm_start: bool = False
    categorical_features: Any = None
    date_parts: bool = True

    criterion = "isolation"
    _always_draws: ClassVar[bool] = True
    _options: ClassVar[dict] = ISOLATION_OPTIONS
    _target_type: ClassVar[type[Target]] = NoTarget
    _tools: ClassVar[tuple[str, ...]] = ("neighbors",)
    _entries: ClassVar[str] = """
    n_estimators : int
        The number of trees.
    max_samples : int, float or "auto"
        The number of rows that each tree draws. A float is a share, and "auto" is at most 256.
    contamination : float or "auto"
        The share of the training rows to call outliers. "auto" calls so any score below -0.5.
    max_features : int or float
        The number of features that each tree may use. A float is a share.
    bootstrap : bool
        Whether rows are drawn with replacement. Rows of unequal weights always are.
    max_samples_ : int
        The number of rows that each tree drew.
    offset_ : float
        The score below which a row is an outlier.
    feature_importances_ : None
        Not available, since the splits are random.
"""

    @property
    def max_samples_(self) -> int:
        return int(self._fitted.extras["max_samples"].item())

    @property
    def offset_(self) -> float:
        return float(self._fitted.extras["offset"].item())

    @property
    def feature_importances_(self) -> np.ndarray:
        raise UnavailableError("IsolationForest has no feature_importances_: it splits at random.")

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Grow the forest, on the active Dask client or else on this machine's threads.

        Parameters
        ----------
        X : array, sparse matrix or table
            Local or Dask. Columns may hold numbers, text, categories and times, or be missing.
        y : object, default=None
            Ignored.
        sample_weight : array-like of shape (n_rows,), default=None
            How likely each row is to be drawn, and how much it counts in `contamination`.

        Returns
        -------
        estimator
            The forest itself.

        Examples
        --------
        >>> from daskforest import IsolationForest
        >>> IsolationForest().fit([[0], [1], [50]]).max_samples_
        3
        """
        self.fitted_ = fit_forest(self, X, None, sample_weight)
        return self

    def score_samples(self, X: Any) -> Any:
        """Score each row from -1, for the easiest to isolate, up to 0.

        Parameters
        ----------
        X : array, sparse matrix or table
            Rows with the training table's columns.

        Returns
        -------
        array of shape (n_rows,)
            Minus the anomaly score of Liu, Ting and Zhou. Lazy for Dask input.

        Examples
        --------
        >>> from daskforest import IsolationForest
        >>> IsolationForest().fit([[0], [1]]).score_samples([[0]])
        array([-0.5])
        """
        return map_rows(self, X, sum_values, self._scorer.scores)

    def decision_function(self, X: Any) -> Any:
        """Give `score_samples` less `offset_`.

        Parameters
        ----------
        X : array, sparse matrix or table
            Rows with the training table's columns.

        Returns
        -------
        array of shape (n_rows,)
            Negative for outliers. Lazy for Dask input.

        Examples
        --------
        >>> from daskforest import IsolationForest
        >>> IsolationForest().fit([[0], [1]]).decision_function([[0]])
        array([0.])
        """
        return map_rows(self, X, sum_values, self._scorer.margins)

    def predict(self, X: Any) -> Any:
        """Tell outliers from the other rows.

        Parameters
        ----------
        X : array, sparse matrix or table
            Rows with the training table's columns.

        Returns
        -------
        array of shape (n_rows,)
            -1 for an outlier, and otherwise 1. Lazy for Dask input.

        Examples
        --------
        >>> from daskforest import IsolationForest
        >>> IsolationForest(random_state=0).fit([[0], [1], [2], [3], [90]]).predict([[2], [90]])
        array([ 1, -1])
        """
        return map_rows(self, X, sum_values, self._scorer.labels, dtype=np.int64)

    @property
    def _scorer(self) -> Scorer:
        return Scorer(len(self), self.max_samples_, self.offset_)

    def _prediction_columns(self) -> tuple[list[str], Walk, Callable]:
        return ["prediction", "score"], sum_values, self._scorer.labels_and_scores

    def _count_samples(self, n_rows: int) -> int:
        if isinstance(self.max_samples, Integral | str):
            return min(
                USUAL_SAMPLES if self.max_samples == "auto" else int(self.max_samples), n_rows
            )
        return max(int(self.max_samples * n_rows), 1)

    def _tree_settings(self, schema: Schema, target: Target, n_rows: int) -> TreeSettings:
        settings = super()._tree_settings(schema, target, n_rows)
        is_all = settings.max_features == schema.n_encoded
        return replace(
            settings,
            max_features=1,
            features_per_tree=0 if is_all else settings.max_features,
            max_depth=math.ceil(math.log2(max(self._count_samples(n_rows), 2))),
        )

    def _sampling(self, data: Dataset, target: Target) -> Sampling:
        n_draws = self._count_samples(data.n_rows)
        if isinstance(self.max_samples, Integral) and n_draws < self.max_samples:
            warnings.warn(
                f"max_samples={self.max_samples} is more than the {n_draws} rows, so each tree "
                f"draws {n_draws}.",
                stacklevel=2,
            )
        return data.sampling(n_draws, bool(self.bootstrap or data.survey.weighted))

    def _finish_fit(self, training: Training, fitted: Fitted, with_intervals: bool) -> Fitted:
        n_draws, offset = training.sampling.n_draws, USUAL_OFFSET
        if self.warm_start and hasattr(self, "fitted_") and n_draws != self.max_samples_:
            raise ValueError(
                f"The earlier trees drew {self.max_samples_} rows each and these draw {n_draws}, "
                "so their depths cannot be compared. Keep max_samples, or set warm_start=False."
            )
        if not isinstance(self.contamination, str):
            scorer = Scorer(len(fitted.forest), n_draws, offset)
            scores, weights = training_scores(training.data, fitted.forest, scorer)
            how: Any = {} if weights is None else {"weights": weights, "method": "inverted_cdf"}
            offset = np.quantile(scores, self.contamination, **how)
        extras = {"max_samples": np.array([n_draws]), "offset": np.array([offset])}
        return replace(fitted, extras=extras)

    def _check_loaded(self) -> None:
        if not (self.max_samples_ >= 1 and -1 <= self.offset_ <= 0):
            raise ValueError("its sample size or its offset is impossible")
