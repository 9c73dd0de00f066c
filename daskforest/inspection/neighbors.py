"""Which training rows does the forest take this row to be like?"""

from numbers import Integral
from typing import Any

from daskforest.estimators.any_forest import check_is_forest
from daskforest.estimators.base import BaseForest
from daskforest.graph.neighbors import find_neighbors


def neighbors(model: BaseForest, X_train: Any, X: Any, k: int = 5) -> tuple[Any, Any]:
    """For each row of X, the rows of `X_train` that share its leaf in the most trees.

    Parameters
    ----------
    model : forest
        A fitted forest.
    X_train : table
        The rows to search: those of the fit, or any others.
    X : table
        The rows whose neighbors are wanted. A row that is in `X_train` finds itself.
    k : int, default=5
        The number of neighbors.

    Returns
    -------
    positions : array of shape (rows, k)
        Row numbers in `X_train`, nearest first. Of equally near rows, the earliest comes first.
    proximities : array of shape (rows, k)
        The share of trees in which the two rows reach one leaf. Both are lazy if X is.

    Examples
    --------
    >>> from daskforest import RandomForestClassifier, neighbors
    >>> X, y = [[0], [1], [2], [10], [11], [12]], [0, 0, 0, 1, 1, 1]
    >>> model = RandomForestClassifier(bootstrap=False).fit(X, y)
    >>> neighbors(model, X, [[9]], k=4)
    (array([[3, 4, 5, 0]]), array([[1., 1., 1., 0.]]))
    """
    check_is_forest(model, "neighbors")
    if not isinstance(k, Integral) or k < 1:
        raise ValueError(f"k must be a positive integer, not {k!r}.")
    schema, owner = model._fitted.schema, type(model).__name__
    train_leaves, leaves = (model.apply(schema.match(rows, owner)) for rows in (X_train, X))
    return find_neighbors(train_leaves, leaves, int(k), model.n_jobs)
