"""Prediction intervals and quantiles for the regressors."""

import warnings
from functools import partial
from numbers import Real
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import ArrayLike

from daskforest.core.analysis.intervals import adaptive_intervals, even_intervals
from daskforest.core.analysis.quantiles import QuantileForest, find_quantiles
from daskforest.estimators.fitted import Fitted
from daskforest.estimators.prediction import map_rows
from daskforest.graph.mapping import Walk, sum_values

BOUNDS = ["lower", "upper"]

# One for each model, since a cluster keeps a copy only while this one lives.
_QUANTILE_FORESTS: WeakKeyDictionary[Fitted, QuantileForest] = WeakKeyDictionary()


class QuantileMixin:
    def predict_interval(self: Any, X: Any, coverage: float = 0.9) -> Any:
        """Bounds that hold a given share of new rows' targets, calibrated on out-of-bag rows.

        All rows get the same width, unless the model was fitted with `quantiles=True`.

        Parameters
        ----------
        X : table
            The rows, as `predict` takes them.
        coverage : float, default=0.9
            The share of rows like the training rows whose target should lie within the bounds.

        Returns
        -------
        array
            Rows x 2, or rows x outputs x 2. Lazy for Dask input; a Dask frame gives a frame with
            the columns "lower" and "upper".

        Examples
        --------
        >>> from sklearn.datasets import make_friedman1
        >>> from daskforest import RandomForestRegressor
        >>> X, y = make_friedman1(3000, noise=1, random_state=0)
        >>> model = RandomForestRegressor(random_state=0).fit(X[:2000], y[:2000])
        >>> lower, upper = model.predict_interval(X[2000:], coverage=0.8).T
        >>> print(((lower <= y[2000:]) & (y[2000:] <= upper)).mean().round(1))
        0.8
        """
        calibration = self._fitted.calibration
        check_coverage(coverage)
        if calibration is None:
            raise ValueError(
                "predict_interval is calibrated on out-of-bag rows, and this model has none that "
                "stand for its table. Fit it in one go, with bootstrap=True; if a few rows have "
                "most of the weight, also with replace=False. Models that were merged, or saved "
                "by daskforest 0.1, must be fitted again."
            )
        multiples = calibration.multiples(coverage)
        if calibration.is_adaptive:
            walk = partial(adaptive_intervals, multiples, calibration.padding)
            return _map_leaf_samples(self, X, walk, (2,), BOUNDS)
        finish = partial(even_intervals, multiples, len(self))
        return map_rows(self, X, sum_values, finish, shape=(*_outputs(self), 2), columns=BOUNDS)

    def predict_quantiles(self: Any, X: Any, quantiles: ArrayLike = (0.05, 0.5, 0.95)) -> Any:
        """Quantiles of the training targets that share each row's leaves.

        Needs `quantiles=True` at fit. They are not calibrated, as `predict_interval` is.

        Parameters
        ----------
        X : table
            The rows, as `predict` takes them.
        quantiles : float or list of float, default=(0.05, 0.5, 0.95)
            Levels from 0 to 1. A single number in place of a list drops the result's last axis.

        Returns
        -------
        array
            Rows x quantiles, or rows x outputs x quantiles. Lazy for Dask input.

        Examples
        --------
        >>> from daskforest import RandomForestRegressor
        >>> model = RandomForestRegressor(quantiles=True).fit([[0]] * 5, [1, 2, 3, 4, 50])
        >>> model.predict_quantiles([[0]], [0.5, 0.9])
        array([[ 3., 50.]])
        """
        if self._fitted.leaf_samples is None:
            raise ValueError("predict_quantiles needs a model that was fitted with quantiles=True.")
        levels = np.asarray(quantiles, np.float64)
        if levels.ndim > 1 or levels.size == 0 or not ((levels >= 0) & (levels <= 1)).all():
            raise ValueError(f"quantiles must be a list of numbers from 0 to 1, not {quantiles!r}.")
        columns = levels.tolist() if levels.ndim else None
        return _map_leaf_samples(self, X, partial(find_quantiles, levels), levels.shape, columns)


def check_coverage(coverage: Any) -> None:
    if not (isinstance(coverage, Real) and 0 < float(coverage) < 1):
        raise ValueError(f"coverage must be a number between 0 and 1, not {coverage!r}.")


def _outputs(model: Any) -> tuple[int, ...]:
    return () if model.n_outputs_ == 1 else (model.n_outputs_,)


def _map_leaf_samples(
    model: Any, X: Any, walk: Walk, shape: tuple[int, ...], columns: list | None
) -> Any:
    fitted = model.fitted_
    if any(fitted.settings.monotonic):
        warnings.warn(
            "monotonic_cst binds only the mean that predict gives. Quantiles, and intervals with "
            "quantiles=True, may run against it. Intervals with quantiles=False obey it.",
            stacklevel=3,
        )
    rows_a_leaf = fitted.leaf_samples.row_count[0] / len(fitted.forest.trees[0].leaf_rows)
    payload = QuantileForest(fitted.forest, fitted.leaf_samples)
    return map_rows(
        model,
        X,
        walk,
        payload=_QUANTILE_FORESTS.setdefault(fitted, payload),
        shape=_outputs(model) + shape,
        columns=None if _outputs(model) else columns,
        cost=2 + rows_a_leaf / 4,
        label="Finding quantiles",
    )
