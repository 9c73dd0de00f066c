"""The methods of the forests: those of all four, of the classifiers and of the regressors."""

from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Any, ClassVar, Self

import dask
import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, MultiOutputMixin, RegressorMixin
from sklearn.utils import Tags

from daskforest.estimators.attributes import FittedAttributes
from daskforest.estimators.per_tree import PerTreeMixin
from daskforest.estimators.prediction import map_rows, trace_paths
from daskforest.estimators.quantiles import QuantileMixin
from daskforest.estimators.summary import SummaryMixin
from daskforest.estimators.training import fit_forest
from daskforest.graph.blocks import is_lazy
from daskforest.graph.mapping import find_leaves, sum_values
from daskforest.tables import outputs


@dataclass(eq=False, repr=False)
class BaseForest(FittedAttributes, PerTreeMixin, SummaryMixin, MultiOutputMixin, BaseEstimator):
    n_estimators: int | str = 100
    _: KW_ONLY
    criterion: str = ""
    max_depth: int | None = None
    min_samples_split: int | float = 2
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
    max_samples: int | float | None = None
    monotonic_cst: Any = None
    replace: bool = True

    _random_splits: ClassVar[bool] = False
    # Code that routes groups to a splitter alone must keep working.
    __metadata_request__fit: ClassVar[dict] = {"groups": False}

    def fit(self, X: Any, y: Any, sample_weight: Any = None, *, groups: Any = None) -> Self:
        """Grow the forest, on the active Dask client or else on this machine's threads.

        X is an array, a sparse matrix, or a pandas, Polars, Arrow or Dask table. Rows are paired
        with y by position. Under the bootstrap, `sample_weight` sets how likely a row is to be
        drawn. With `groups`, a label for each row, trees draw whole groups.
        """
        self.fitted_ = fit_forest(self, X, y, sample_weight, groups)
        return self

    def predict(self, X: Any) -> Any:
        """The likeliest class, or the mean of the trees. Lazy for Dask input."""
        target, forest = self._fitted.target, self._fitted.forest
        return map_rows(
            self,
            X,
            sum_values,
            partial(outputs.predictions, target, len(forest)),
            shape=() if target.n_outputs == 1 else (target.n_outputs,),
            dtype=np.result_type(*target.classes) if target.classes else np.float64,
        )

    def apply(self, X: Any) -> Any:
        """The number of the leaf that each row reaches in each tree. Lazy for Dask input."""
        return map_rows(self, X, find_leaves, shape=(len(self),), dtype=np.int32)

    def decision_path(self, X: Any) -> tuple[Any, np.ndarray]:
        """A sparse matrix of the nodes that each row passes, and each tree's first column in it."""
        return trace_paths(list(self.forest_.trees), np.asarray(*_computed(self.apply(X))))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        return tags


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
        """The mean of the trees' class shares; a list for several outputs. Lazy for Dask input."""
        target, n_trees = self._fitted.target, len(self)
        if target.n_outputs > 1 and not is_lazy(X):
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
            )
            for at, classes in zip(target.class_columns, target.classes, strict=True)
        ]
        return _one_or_list(by_output)

    def predict_log_proba(self, X: Any) -> Any:
        """The logarithm of `predict_proba`."""
        shares = self.predict_proba(X)
        with np.errstate(divide="ignore"):
            return list(map(np.log, shares)) if isinstance(shares, list) else np.log(shares)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Accuracy. With several outputs, a row is right if they all are."""
        from sklearn.metrics import accuracy_score

        y, predicted, sample_weight = _computed(y, self.predict(X), sample_weight)
        if self.n_outputs_ > 1:
            y = (np.asarray(y) == np.asarray(predicted)).all(axis=1)
            predicted = np.ones_like(y)
        return accuracy_score(y, predicted, sample_weight=sample_weight)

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
        """R², averaged over the outputs."""
        from sklearn.metrics import r2_score

        y, predicted, sample_weight = _computed(y, self.predict(X), sample_weight)
        return r2_score(y, predicted, sample_weight=sample_weight)


def _one_or_list(by_output: Any) -> Any:
    return by_output[0] if len(by_output) == 1 else list(by_output)


def _computed(*values: Any) -> list:
    results = iter(dask.compute(*filter(is_lazy, values)))
    return [next(results) if is_lazy(value) else value for value in values]
