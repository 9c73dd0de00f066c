"""How many trees does this forest need?"""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from daskforest.core.analysis.residuals import ErrorCurves, enough_trees
from daskforest.estimators.any_forest import check_is_forest
from daskforest.graph.residuals import unseen_sums
from daskforest.inspection.out_of_bag import out_of_bag_rows, reported


@dataclass(frozen=True, eq=False)
class Diagnosis:
    """A forest's error, split into what more trees remove and what they do not.

    Attributes
    ----------
    metric : str
        The name of the error.
    n_trees : int
        The number of trees measured.
    sigma2 : float
        A single tree's error.
    rho : float
        The correlation of two trees' residuals, bias and noise included.
    oob_error : float
        The whole forest's out-of-bag error.
    oob_curve : ndarray of shape (n_trees,)
        The out-of-bag error of the first 1, 2, ... trees.
    trees_seen : ndarray of shape (n_trees,)
        How many of those a row was out of bag for.
    """

    metric: str
    n_trees: int
    sigma2: float
    rho: float
    oob_error: float
    oob_curve: np.ndarray = field(repr=False)
    trees_seen: np.ndarray = field(repr=False)

    def expected_error(self, n_trees: Any) -> Any:
        """ρσ² + (1 − ρ)σ²/M on new rows, for a number of trees M or an array of them."""
        if not np.all(np.greater_equal(n_trees, 1)):
            raise ValueError(f"The number of trees must be at least 1, but is {n_trees}.")
        return self.sigma2 * (self.rho + (1 - self.rho) / np.asarray(n_trees))

    @property
    def enough_trees(self) -> float:
        """The fewest trees beyond which under 1% of the error can be removed; inf if ρ ≤ 0."""
        needed = enough_trees(self.sigma2, self.rho * self.sigma2)
        return int(needed) if np.isfinite(needed) else np.inf


def diagnose(
    model: Any, X: Any, y: Any, *, sample_weight: Any = None, groups: Any = None
) -> Diagnosis:
    """Measure σ² and ρ from the out-of-bag residuals of a fitted forest.

    Parameters
    ----------
    model : estimator
        A fitted daskforest forest that left rows out of bag.
    X : table
        The rows that `fit` was given, in the same order.
    y : array-like
        The targets that `fit` was given.
    sample_weight : array-like, default=None
        The weights that `fit` was given.
    groups : array-like, default=None
        The groups that `fit` was given.

    Returns
    -------
    Diagnosis
        Errors are mean squared errors, or Brier scores for a classifier.

    Examples
    --------
    >>> from sklearn.datasets import make_friedman1
    >>> from daskforest import RandomForestRegressor, diagnose
    >>> X, y = make_friedman1(300, random_state=0)
    >>> diagnosis = diagnose(RandomForestRegressor(30, random_state=0).fit(X, y), X, y)
    >>> print(diagnosis.expected_error(100) < diagnosis.expected_error(1) / 2)
    True
    """
    check_is_forest(model, "diagnose")
    with out_of_bag_rows(model, X, y, sample_weight, groups) as (data, sampling, measure):
        (sums,) = unseen_sums(data, model.forest_, sampling, measure)
    curves = ErrorCurves.of(sums, measure.n_outputs)
    if np.isnan(curves.sigma2[-1]):
        raise ValueError(
            "No row is out of bag for two trees, so their correlation cannot be measured. "
            "Fit with more trees or a smaller max_samples."
        )
    metric, factor = reported(measure)
    return Diagnosis(
        metric=metric,
        n_trees=len(model.forest_),
        sigma2=float(curves.sigma2[-1] * factor),
        rho=curves.rho,
        oob_error=float(curves.error[-1] * factor),
        oob_curve=curves.error * factor,
        trees_seen=curves.trees_seen,
    )
