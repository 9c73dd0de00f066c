"""The methods of the forests: those of all four, of the classifiers and of the regressors."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
from pandas.api.types import infer_dtype
from sklearn.base import ClassifierMixin, MultiOutputMixin, RegressorMixin
from sklearn.utils import Tags

from daskforest.estimators.any_forest import AnyForest
from daskforest.estimators.attributes import SklearnTrees
from daskforest.estimators.fitted import Fitted
from daskforest.estimators.per_tree import PerTreeMixin
from daskforest.estimators.prediction import map_rows, predict_beside
from daskforest.estimators.quantiles import QuantileMixin
from daskforest.estimators.summary import output_names
from daskforest.estimators.training import Training, fit_forest
from daskforest.graph.blocks import is_lazy
from daskforest.graph.mapping import Walk, sum_values, sum_votes
from daskforest.tables import outputs
from daskforest.tables.rasters import is_raster
from daskforest.tables.scores import in_safe_units


@dataclass(eq=False, repr=False)
class BaseForest(SklearnTrees, PerTreeMixin, MultiOutputMixin, AnyForest):
    n_estimators: int | str = 100
    _: KW_ONLY
    criterion: str = ""
    max_depth: int | None = None
    min_samples_split: int | float | str = 2
    min_samples_leaf: int | float = 1
    min_weight_fraction_leaf: float = 0.0
    max_features: int | float | str | None = None
    max_leaf_nodes: int | None = None
    min_impurity_decrease: float = 0.0
    bootstrap: bool = True
    oob_score: Any = False
    n_jobs: int | None = None
    random_state: Any = None
    verbose: int = 0
    warm_start: bool = False
    ccp_alpha: float = 0.0
    max_samples: int | float | str | dict | None = None
    monotonic_cst: Any = None
    replace: bool = True
    categorical_features: Any = None
    date_parts: bool = True
    store: Any = None

    _tools: ClassVar[None] = None

    def _prediction_columns(self) -> tuple[list[str], Walk, Callable]:
        means = partial(outputs.probabilities, slice(None), len(self))
        return output_names(self._fitted.target), sum_values, means

    def _finish_fit(self, training: Training, fitted: Fitted, with_intervals: bool) -> Fitted:
        return training.add_out_of_bag(self, fitted, with_intervals)

    def fit(self, X: Any, y: Any, sample_weight: Any = None, *, groups: Any = None) -> Self:
        """Grow the forest, on the active Dask client or else on this machine's threads.

        Parameters
        ----------
        X : array, sparse matrix or table
            NumPy, SciPy, pandas, Polars, Arrow, Dask or an xarray raster. Columns may hold
            numbers, text, categories and times, with missing values.
        y : array-like of shape (n_rows,) or (n_rows, n_outputs)
            The labels or targets, paired with the rows by position.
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
        >>> from daskforest import RandomForestClassifier
        >>> len(RandomForestClassifier(10).fit([[0], [1]], ["no", "yes"]))
        10
        """
        self.fitted_ = fit_forest(self, X, y, sample_weight, groups)
        return self

    def predict(self, X: Any) -> Any:
        """Predict the likeliest class, or the mean of the trees.

        Parameters
        ----------
        X : array, sparse matrix or table
            Rows with the training table's columns.

        Returns
        -------
        array of shape (n_rows,) or (n_rows, n_outputs)
            Lazy for Dask input.

        Examples
        --------
        >>> from daskforest import ExtraTreesRegressor
        >>> model = ExtraTreesRegressor(3).fit([[0], [1]], [2.0, 4.0])
        >>> model.predict([[1], [0]])
        array([4., 2.])
        """
        target, forest = self._fitted.target, self._fitted.forest
        return map_rows(
            self,
            X,
            partial(sum_votes, len(forest)) if len(target.classes) == 1 else sum_values,
            partial(outputs.predictions, target, len(forest)),
            shape=() if target.n_outputs == 1 else (target.n_outputs,),
            dtype=np.result_type(*target.classes) if target.classes else np.float64,
        )


@dataclass(eq=False, repr=False, kw_only=True)
class ForestClassifier(ClassifierMixin, BaseForest):
    criterion: str = "gini"
    max_features: int | float | str | None = "sqrt"
    class_weight: Any = None

    @property
    def classes_(self) -> Any:
        return _one_or_list(self._fitted.target.classes)

    @property
    def n_classes_(self) -> Any:
        return _one_or_list(self._fitted.target.n_classes)

    @property
    def oob_decision_function_(self) -> Any:
        """Rows by classes, by outputs if several; a list if their numbers of classes differ."""
        target = self._fitted.target
        by_output = [self._oob_values[:, columns] for columns in target.class_columns]
        if target.n_outputs > 1 and len(set(target.n_classes)) == 1:
            return np.stack(by_output, axis=-1)
        return _one_or_list(by_output)

    def predict_proba(self, X: Any) -> Any:
        """Predict each class's probability, as the mean of the trees' class shares.

        Parameters
        ----------
        X : array, sparse matrix or table
            Rows with the training table's columns.

        Returns
        -------
        array of shape (n_rows, n_classes)
            In the order of `classes_`; a list for several outputs. Lazy for Dask input.

        Examples
        --------
        >>> from daskforest import ExtraTreesClassifier
        >>> model = ExtraTreesClassifier(3).fit([[0], [1]], ["no", "yes"])
        >>> model.predict_proba([[1]])
        array([[0., 1.]])
        """
        target, n_trees = self._fitted.target, len(self)
        if target.n_outputs > 1 and not is_lazy(X) and not is_raster(X):
            sums = map_rows(self, X, sum_values)
            return [outputs.probabilities(at, n_trees, sums) for at in target.class_columns]
        by_output = [
            map_rows(
                self,
                X,
                sum_values,
                partial(outputs.probabilities, at, n_trees),
                shape=classes.shape,
                columns=classes,
                dims=("class",),
            )
            for at, classes in zip(target.class_columns, target.classes, strict=True)
        ]
        return _one_or_list(by_output)

    def predict_log_proba(self, X: Any) -> Any:
        """Give the logarithm of `predict_proba`.

        Parameters
        ----------
        X : array, sparse matrix or table
            Rows with the training table's columns.

        Returns
        -------
        array of shape (n_rows, n_classes)
            In the order of `classes_`; a list for several outputs. Lazy for Dask input.

        Examples
        --------
        >>> from daskforest import ExtraTreesClassifier
        >>> model = ExtraTreesClassifier(3).fit([[0], [1]], ["no", "yes"])
        >>> model.predict_log_proba([[1]]).tolist()
        [[-inf, 0.0]]
        """
        shares = self.predict_proba(X)
        with np.errstate(divide="ignore"):
            return list(map(np.log, shares)) if isinstance(shares, list) else np.log(shares)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Measure the accuracy on labelled rows.

        Parameters
        ----------
        X : array, sparse matrix or table
            Rows with the training table's columns.
        y : array-like of shape (n_rows,) or (n_rows, n_outputs)
            The true labels.
        sample_weight : array-like of shape (n_rows,), default=None
            Each row's weight in the score.

        Returns
        -------
        float
            The share of rows that are right in every output.

        Examples
        --------
        >>> from daskforest import ExtraTreesClassifier
        >>> model = ExtraTreesClassifier(3).fit([[0], [1]], ["no", "yes"])
        >>> model.score([[0], [1]], ["yes", "yes"])
        0.5
        """
        from sklearn.metrics import accuracy_score

        predicted, given = predict_beside(self, X, y=y, sample_weight=sample_weight)
        y = given["y"]
        is_text = all(infer_dtype(each, skipna=False) == "string" for each in (y, predicted))
        # The metric refuses several outputs of many classes, and is slow on text.
        if y.shape == predicted.shape and (self.n_outputs_ > 1 or is_text):
            y = (y == predicted).reshape(len(y), -1).all(axis=1)
            predicted = np.ones_like(y)
        return accuracy_score(y, predicted, sample_weight=given.get("sample_weight"))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags


@dataclass(eq=False, repr=False, kw_only=True)
class ForestRegressor(RegressorMixin, QuantileMixin, BaseForest):
    criterion: str = "squared_error"
    quantiles: bool = False

    @property
    def oob_prediction_(self) -> Any:
        return self._fitted.target.decode(self._oob_values)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Measure R² on rows with known targets.

        Parameters
        ----------
        X : array, sparse matrix or table
            Rows with the training table's columns.
        y : array-like of shape (n_rows,) or (n_rows, n_outputs)
            The true targets.
        sample_weight : array-like of shape (n_rows,), default=None
            Each row's weight in the score.

        Returns
        -------
        float
            R², averaged over the outputs.

        Examples
        --------
        >>> from daskforest import ExtraTreesRegressor
        >>> model = ExtraTreesRegressor(3).fit([[0], [1]], [2.0, 4.0])
        >>> model.score([[0], [1]], [2.0, 4.0])
        1.0
        """
        from sklearn.metrics import r2_score

        predicted, given = predict_beside(self, X, y=y, sample_weight=sample_weight)
        truth, predicted = in_safe_units(given["y"], predicted)
        return r2_score(truth, predicted, sample_weight=given.get("sample_weight"))


def _one_or_list(by_output: Any) -> Any:
    return by_output[0] if len(by_output) == 1 else list(by_output)
