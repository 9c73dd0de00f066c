"""Prediction intervals for the regressors."""

from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from daskforest.core.analysis.quantiles import LeafSamples, QuantileForest, find_quantiles
from daskforest.core.tree.forest import Forest
from daskforest.estimators.prediction import map_rows
from daskforest.graph.leaves import gather_leaf_samples

if TYPE_CHECKING:
    from daskforest.estimators.training import Training


def collect_leaf_samples(forest: Forest, training: "Training") -> LeafSamples:
    return gather_leaf_samples(training.data, forest)


class QuantileMixin:
    def predict_quantiles(self: Any, X: Any, quantiles: Any = (0.05, 0.5, 0.95)) -> Any:
        """Quantiles of y for each row: rows x quantiles, or rows x outputs x quantiles.

        Needs `quantiles=True` at fit. A single number in place of a list drops the last axis.
        """
        check_is_fitted(self)
        if (samples := self.fitted_.leaf_samples) is None:
            raise ValueError("predict_quantiles needs a model that was fitted with quantiles=True.")
        levels = np.asarray(quantiles, np.float64)
        if levels.ndim > 1 or levels.size == 0 or not ((levels >= 0) & (levels <= 1)).all():
            raise ValueError(f"quantiles must be a list of numbers from 0 to 1, not {quantiles}.")
        outputs = () if self.n_outputs_ == 1 else (self.n_outputs_,)
        rows_a_leaf = samples.row_count[0] / len(self.forest_.trees[0].leaf_rows)
        return map_rows(
            self,
            X,
            partial(find_quantiles, levels),
            payload=QuantileForest(self.forest_, samples),
            shape=outputs + levels.shape,
            columns=levels.tolist() if levels.ndim and not outputs else None,
            cost=2 + rows_a_leaf / 4,
            label="Finding quantiles",
        )
