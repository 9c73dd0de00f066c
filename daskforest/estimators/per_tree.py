"""The predictions that a forest averages."""

from typing import Any

from sklearn.utils.validation import check_is_fitted

from daskforest.estimators.prediction import map_rows
from daskforest.graph.leaves import predict_each_tree


class PerTreeMixin:
    def predict_per_tree(self: Any, X: Any) -> Any:
        """Give each tree's own prediction.

        Parameters
        ----------
        X : array, sparse matrix or table
            Rows with the training table's columns.

        Returns
        -------
        array of shape (n_rows, n_trees)
            With a last axis for classes or several outputs. Lazy for Dask input.

        Examples
        --------
        >>> from daskforest import ExtraTreesRegressor
        >>> model = ExtraTreesRegressor(3).fit([[0], [1]], [2.0, 4.0])
        >>> model.predict_per_tree([[1]])
        array([[4., 4., 4.]])
        """
        check_is_fitted(self)
        forest = self.forest_
        shape = (len(forest),) if forest.width == 1 else (len(forest), forest.width)
        dims = ("tree", "output")[: len(shape)]
        return map_rows(
            self, X, predict_each_tree, shape=shape, dims=dims, cost=2.0, label="Predicting"
        )
