"""scikit-learn's fitted attributes, each a view of the one `fitted_`."""

from collections.abc import Iterator
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from sklearn.exceptions import NotFittedError

from daskforest.core.analysis.quantiles import LeafSamples
from daskforest.core.tree.forest import Forest
from daskforest.estimators.fitted import Fitted, UnavailableError
from daskforest.estimators.sklearn_trees import sklearn_trees, tree_template
from daskforest.graph.plan import Plan

# Kept outside the model, since they are many times its size and must not be pickled with it.
_SKLEARN_TREES: WeakKeyDictionary[Fitted, list] = WeakKeyDictionary()


class FittedAttributes:
    fitted_: Fitted

    @property
    def _fitted(self) -> Fitted:
        try:
            return self.fitted_
        except AttributeError:
            message = f"This {type(self).__name__} is not fitted yet. Call fit first."
            raise NotFittedError(message) from None

    @property
    def forest_(self) -> Forest:
        return self._fitted.forest

    @property
    def plan_(self) -> Plan:
        """Whether the table was replicated or sharded, and why."""
        return self._fitted.plan

    @property
    def leaf_samples_(self) -> LeafSamples | None:
        return self._fitted.leaf_samples

    @property
    def n_features_in_(self) -> int:
        return self._fitted.schema.n_features

    @property
    def n_outputs_(self) -> int:
        return self._fitted.target.n_outputs

    @property
    def feature_names_in_(self) -> np.ndarray:
        if self._fitted.schema.names is None:
            raise AttributeError("feature_names_in_ needs a fit on a table with named columns.")
        return np.array(self._fitted.schema.names, object)

    @property
    def is_categorical_(self) -> np.ndarray:
        return np.isin(np.arange(self.n_features_in_), list(self._fitted.schema.categories))

    @property
    def feature_importances_(self) -> np.ndarray:
        """Each feature's share of a tree's fall in impurity, averaged over the trees."""
        schema = self._fitted.schema
        shares = np.zeros(schema.n_encoded)
        for tree in self.forest_.trees:
            gains = tree.gain_by_feature(len(shares))
            shares += gains / (gains.sum() or 1.0)
        return schema.by_column(shares) / (shares.sum() or 1.0)

    @property
    def min_samples_split_(self) -> int:
        """The node size that the trees were grown with, as a number of rows."""
        return self._fitted.settings.min_samples_split

    @property
    def oob_score_(self) -> float:
        if self._fitted.oob_score is None:
            raise AttributeError("oob_score_ needs a fit with oob_score=True.")
        return self._fitted.oob_score

    @property
    def _oob_values(self) -> Any:
        if self._fitted.oob_values is None:
            raise AttributeError("Out-of-bag predictions need a fit with oob_score=True.")
        return self._fitted.oob_values

    @property
    def estimators_samples_(self) -> list[np.ndarray]:
        """The rows that each tree drew, ascending, each as often as it was drawn."""
        sample_record = self._fitted.sample_record
        if sample_record is None:
            raise UnavailableError("The trees were merged, or warm-started on other rows.")
        if not sample_record.kept:
            raise UnavailableError(
                "The draws depend on weights, groups or classes left on the cluster."
            )
        rows, sampler = np.arange(sample_record.n_rows), sample_record.sampler()
        return [rows.repeat(sampler.counts(tree.seed)) for tree in self.forest_.trees]

    def __len__(self) -> int:
        return len(self.forest_)

    def __dir__(self) -> list[str]:
        # scikit-learn's would evaluate every property, and so convert the whole forest.
        return list(object.__dir__(self))


class SklearnTrees(FittedAttributes):
    """For the forests whose trees scikit-learn can hold."""

    estimator_params = (
        "criterion",
        "max_depth",
        "min_samples_split",
        "min_samples_leaf",
        "min_weight_fraction_leaf",
        "max_features",
        "max_leaf_nodes",
        "min_impurity_decrease",
        "random_state",
        "ccp_alpha",
        "monotonic_cst",
    )

    @property
    def estimator(self) -> Any:
        """An unfitted scikit-learn tree with this forest's parameters."""
        return tree_template(self)

    @property
    def estimator_(self) -> Any:
        self._fitted  # noqa: B018 - there is none before a fit
        return self.estimator

    @property
    def estimators_(self) -> list:
        """Copies of the trees as scikit-learn's, made on first use."""
        if self._fitted not in _SKLEARN_TREES:
            _SKLEARN_TREES[self._fitted] = sklearn_trees(self)
        return _SKLEARN_TREES[self._fitted]

    def __getitem__(self, index: Any) -> Any:
        return self.estimators_[index]

    def __iter__(self) -> Iterator:
        return iter(self.estimators_)
