"""A forest as one of scikit-learn's own."""

from typing import Any

from sklearn import ensemble

from daskforest.estimators.packing import estimator_name
from daskforest.estimators.sklearn_trees import sklearn_trees

FITTED_ATTRIBUTES = (
    "classes_",
    "estimator_",
    "feature_names_in_",
    "n_classes_",
    "n_features_in_",
    "n_outputs_",
    "oob_score_",
)


def to_sklearn(model: Any) -> Any:
    """The scikit-learn forest of the same name with the same trees, needing nothing of daskforest.

    Raises ValueError, naming the column, if scikit-learn's trees cannot hold a split.
    """
    forest = getattr(ensemble, estimator_name(model))()
    forest.estimators_ = sklearn_trees(model)
    forest.set_params(**{name: getattr(model, name) for name in forest.get_params()})
    forest.n_estimators = len(forest.estimators_)
    for name in FITTED_ATTRIBUTES:
        if hasattr(model, name):
            setattr(forest, name, getattr(model, name))
    return forest
