"""The causal forest: what a treatment does to an outcome, row by row and on average."""

import warnings
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, replace
from functools import partial
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from daskforest.core.analysis.effects import BAG_SIZE, EffectScale, sum_bags
from daskforest.core.tree.sampling import Sampling
from daskforest.core.tree.settings import TreeSettings
from daskforest.estimators.any_forest import AnyForest
from daskforest.estimators.causal_fit import fit_causal
from daskforest.estimators.forests import documented
from daskforest.estimators.parameters import Option, _int
from daskforest.estimators.prediction import map_rows
from daskforest.estimators.quantiles import BOUNDS, check_coverage
from daskforest.estimators.training import start_training
from daskforest.graph.dataset import Dataset
from daskforest.graph.mapping import Walk, sum_values
from daskforest.storage.container import require
from daskforest.tables.schema import Schema
from daskforest.tables.targets import Target
from daskforest.tables.treatment import Outcome

FEWEST_ROWS = 8  # or groups; a tree splits on a quarter of them, and is filled from another
MOST_POOR_OVERLAP = 0.01  # the share of rows that may overlap poorly without a warning
POPULATIONS = ("all", "overlap")


class AverageEffect(NamedTuple):
    estimate: float
    standard_error: float


@documented
@dataclass(eq=False, repr=False)
class CausalForest(AnyForest):
    """A generalized random forest of the effect of a treatment, with honest leaves.

    The effects are causal only if X holds all that bears on both the treatment and the outcome.

    Examples
    --------
    >>> import numpy as np
    >>> from daskforest import CausalForest
    >>> rng = np.random.default_rng(0)
    >>> X, treated = rng.normal(size=(2000, 2)), rng.random(2000) < 0.5
    >>> y = X[:, 1] + 2 * treated * (X[:, 0] > 0) + rng.normal(0, 0.3, 2000)
    >>> model = CausalForest(100, random_state=0).fit(X, y, treatment=treated)
    >>> model.predict([[-1, 0], [1, 0]]).round().astype(int)
    array([0, 2])
    """

    n_estimators: int = 1000
    _: KW_ONLY
    max_depth: int | None = None
    min_samples_leaf: int | float = 5
    max_features: int | float | str | None = 1.0
    n_jobs: int | None = None
    random_state: Any = None
    verbose: int = 0
    categorical_features: Any = None
    date_parts: bool = True

    criterion = "treatment_effect"
    _options: ClassVar[dict[str, list[Option]]] = {"n_estimators": [_int(1)]}
    _target_type: ClassVar[type[Target]] = Outcome
    _entries: ClassVar[str] = """
    n_estimators : int
        The number of trees. Intervals are wider than they need be with fewer than about 1,000.
    min_samples_leaf : int or float
        The fewest treated rows, and the fewest untreated, that a split leaves on each side. Doses
        count as treated above the node's mean. A float is a share of all rows.
    oob_prediction_ : ndarray of shape (n_rows,)
        Each training row's effect, from the trees that did not draw it.
    propensity_ : ndarray of shape (n_rows,)
        Each training row's expected treatment, out of bag: its chance of it, if that is 0 or 1.
    feature_importances_ : ndarray of shape (n_features_in_,)
        Each feature's share of the differences in effect that the splits found.
"""

    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, *, treatment: Any, groups: Any = None
    ) -> Self:
        """Grow the forest, on the active Dask client or else on this machine's threads.

        Parameters
        ----------
        X : array, sparse matrix or table
            What was known of each row before its treatment, in any form that the forests take.
        y : array-like of shape (n_rows,)
            The outcome.
        sample_weight : array-like of shape (n_rows,), default=None
            Each row's weight, in the trees and in the average effect.
        treatment : array-like of shape (n_rows,)
            Booleans, 0 and 1, or a dose.
        groups : array-like of shape (n_rows,), default=None
            A label for each row. Trees draw whole groups, and standard errors allow for them.

        Returns
        -------
        estimator
            The forest itself.

        Examples
        --------
        >>> from daskforest import CausalForest
        >>> X, dose = [[0]] * 100, [0, 1, 2, 3] * 25
        >>> model = CausalForest(20).fit(X, [0, 5, 10, 15] * 25, treatment=dose)
        >>> model.predict([[0]]).round()
        array([5.])
        """
        if treatment is None:
            raise ValueError("CausalForest requires a treatment, but treatment is None.")
        with start_training(self, X, y, sample_weight, groups, treatment=treatment) as training:
            self.fitted_ = fit_causal(self, training)
        self._warn_of_poor_overlap()
        return self

    def predict(self, X: Any) -> Any:
        """Estimate the change in y that one more unit of treatment brings to rows like these.

        Parameters
        ----------
        X : array, sparse matrix or table
            Rows with the training table's columns.

        Returns
        -------
        array of shape (n_rows,)
            Lazy for Dask input.

        Examples
        --------
        >>> from daskforest import CausalForest
        >>> model = CausalForest(20).fit([[0]] * 100, [1, 4] * 50, treatment=[0, 1] * 50)
        >>> model.predict([[0]]).round()
        array([3.])
        """
        return map_rows(self, X, sum_values, partial(self._scale.effects, len(self)))

    def predict_interval(self, X: Any, coverage: float = 0.95) -> Any:
        """Give a confidence interval for each effect that `predict` estimates.

        It allows for the chance in the sample, and reaches further on the side from which the
        forest's smoothing has pulled the estimate.

        Parameters
        ----------
        X : array, sparse matrix or table
            Rows with the training table's columns.
        coverage : float, default=0.95
            The confidence level.

        Returns
        -------
        array of shape (n_rows, 2)
            Lazy for Dask input; a Dask frame gives a frame with the columns "lower" and "upper".

        Examples
        --------
        >>> from daskforest import CausalForest
        >>> model = CausalForest(200, random_state=0)
        >>> model = model.fit([[0]] * 100, [0, 3, 2, 5] * 25, treatment=[0, 1] * 50)
        >>> lower, upper = model.predict_interval([[0]])[0]
        >>> print(2 < lower < 3 < upper < 4)
        True
        """
        check_coverage(coverage)
        finish = partial(self._scale.bounds, len(self), coverage)
        return map_rows(self, X, sum_bags, finish, shape=(2,), columns=BOUNDS, cost=3)

    def average_effect(self, population: str = "all") -> AverageEffect:
        """Estimate the mean effect over the training rows.

        Parameters
        ----------
        population : {"all", "overlap"}, default="all"
            "all" is the doubly robust mean. "overlap" weighs each row by the variance of its
            treatment, and so stays sound where some rows are almost always, or never, treated.

        Returns
        -------
        AverageEffect
            A named tuple of `estimate` and `standard_error`.

        Examples
        --------
        >>> from daskforest import CausalForest
        >>> model = CausalForest(200, random_state=0)
        >>> model = model.fit([[0]] * 100, [0, 3, 2, 5] * 25, treatment=[0, 1] * 50)
        >>> estimate, standard_error = model.average_effect()
        >>> round(estimate), round(standard_error, 1)
        (3, 0.2)
        """
        if population not in POPULATIONS:
            raise ValueError(f'population must be "all" or "overlap", not {population!r}.')
        if population == "all":
            self._warn_of_poor_overlap()
        averages = self._fitted.extras["averages"]
        return AverageEffect(*averages[POPULATIONS.index(population)].tolist())

    @property
    def oob_prediction_(self) -> np.ndarray:
        return self._fitted.extras["effects"]

    @property
    def propensity_(self) -> np.ndarray:
        return self._fitted.extras["propensities"]

    @property
    def _scale(self) -> EffectScale:
        return EffectScale(*self._fitted.extras["scale"].tolist())

    def _warn_of_poor_overlap(self) -> None:
        share, column = self._fitted.extras["poor_overlap"].tolist()
        if share > MOST_POOR_OVERLAP:
            warnings.warn(
                f"Poor overlap: X all but tells the treatment of {share:.0%} of the rows, chiefly "
                f"by column {self._fitted.schema.label(int(column))}. Their effects are borrowed "
                "from other rows, so their intervals and the average over all rows may mislead. "
                'Use average_effect("overlap"), or drop the rows with an extreme propensity_.',
                stacklevel=3,
            )

    def _tree_settings(self, schema: Schema, target: Target, n_rows: int) -> TreeSettings:
        settings = super()._tree_settings(schema, target, n_rows)
        return replace(settings, min_samples_split=4 * settings.min_samples_leaf)

    def _sampling(self, data: Dataset, target: Target) -> Sampling:
        sampling = data.sampling(0, replace=False)
        if (size := sampling.population_size) < FEWEST_ROWS:
            units = "groups" if data.survey.n_groups else "rows"
            raise ValueError(
                f"CausalForest needs at least {FEWEST_ROWS} {units} with weight, but has {size}."
            )
        return sampling._replace(n_draws=size // 2, bag_size=BAG_SIZE)

    def _check_loaded(self) -> None:
        fitted, extras = self._fitted, self._fitted.extras
        rows = (fitted.sample_record and fitted.sample_record.n_rows,)
        shapes = {"scale": (2,), "averages": (2, 2), "poor_overlap": (2,)}
        shapes |= {"effects": rows, "propensities": rows}  # type: ignore[dict-item]
        require(
            {name: array.shape for name, array in extras.items() if array.dtype == float} == shapes
            and extras["poor_overlap"][1] in range(fitted.schema.n_features)
            and not any(tree.value_count[tree.is_split].any() for tree in fitted.forest.trees),
            "the causal forest's estimates are wrong",
        )

    def _prediction_columns(self) -> tuple[list[str], Walk, Callable[[np.ndarray], np.ndarray]]:
        return ["effect", *BOUNDS], sum_bags, partial(self._scale.with_bounds, len(self), 0.95)
