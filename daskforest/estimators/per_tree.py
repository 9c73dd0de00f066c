"""The predictions that a forest averages."""

from typing import Any

from sklearn.utils.validation import check_is_fitted

from daskforest.estimators.prediction import map_rows
from daskforest.graph.leaves import predict_each_tree


class PerTreeMixin:
    def predict_per_tree(self: Any, X: Any) -> Any:
        """Each tree's prediction: rows x trees, with a last axis for classes or several outputs."""
        check_is_fitted(self)
        forest = self.forest_
        shape = (len(forest),) if forest.width == 1 else (len(forest), forest.width)
        return map_rows(self, X, predict_each_tree, shape=shape, cost=2.0, label="Predicting")
