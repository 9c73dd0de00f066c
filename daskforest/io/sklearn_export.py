"""A forest as one of scikit-learn's own."""

from typing import Any

from sklearn import ensemble

from daskforest.estimators.any_forest import check_is_forest
from daskforest.estimators.packing import estimator_name
from daskforest.estimators.sklearn_trees import plain_parameters, sklearn_trees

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
    """Copy a forest into the scikit-learn forest of the same name.

    Parameters
    ----------
    model : estimator
        A fitted daskforest forest.

    Returns
    -------
    estimator
        A fitted `sklearn.ensemble` forest with the same trees. It needs nothing of daskforest.

    Raises
    ------
    ValueError
        If scikit-learn's trees cannot hold a split. The message names the column.

    Examples
    --------
    >>> from daskforest import RandomForestClassifier, to_sklearn
    >>> model = RandomForestClassifier(bootstrap=False).fit([[0], [1]], ["no", "yes"])
    >>> print(to_sklearn(model).predict([[0.9]]))
    ['yes']
    """
    check_is_forest(model, "to_sklearn")
    forest = getattr(ensemble, estimator_name(model))()
    forest.estimators_ = sklearn_trees(model)
    # Every exported column is numeric, whatever categorical_features named.
    shared = (forest.get_params().keys() & model.get_params().keys()) - {"categorical_features"}
    forest.set_params(**plain_parameters(model, shared))
    forest.monotonic_cst = model.estimator.monotonic_cst  # scikit-learn takes no dict
    forest.n_estimators = len(forest.estimators_)
    for name in FITTED_ATTRIBUTES:
        if hasattr(model, name):
            setattr(forest, name, getattr(model, name))
    return forest
