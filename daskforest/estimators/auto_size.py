"""The rule behind `n_estimators="auto"`."""

import logging
import math
import warnings
from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from daskforest.core.analysis.node_values import Limits
from daskforest.core.analysis.residuals import ErrorCurves, enough_trees
from daskforest.core.tree.structure import Tree
from daskforest.graph.residuals import WHOLE, out_of_bag_curves
from daskforest.storage.forest import as_forest

if TYPE_CHECKING:
    from daskforest.estimators.training import Training

BATCH = 50
MOST_TREES = 2000
NEGLIGIBLE = 1e-4  # of the error of predicting a constant

logger = logging.getLogger("daskforest")


def grow_enough(grow: Callable[[int, int], list[Tree]], training: "Training") -> list[Tree]:
    """The fewest whole batches of trees after which more would hardly help."""

    def measure(trees: list[Tree], limits: Limits = WHOLE) -> ErrorCurves:
        n_classes = training.target.n_classes
        forest = as_forest(trees)
        return out_of_bag_curves(training.data, forest, training.sampling, n_classes, limits)

    trees = grow(0, BATCH)
    negligible = NEGLIGIBLE * measure(trees[:1], Limits(max_depth=0)).error[0]
    while True:
        curves, counts = measure(trees), np.arange(1, len(trees) + 1)
        if np.isnan(curves.sigma2[-1]):
            raise ValueError(
                'n_estimators="auto" needs out-of-bag rows, but the trees draw every row. '
                "Give a number of trees, or a smaller max_samples."
            )
        needed = enough_trees(curves.sigma2, curves.covariance)
        error = curves.covariance + (curves.sigma2 - curves.covariance) / counts
        enough = (counts >= needed) | (error <= negligible)
        if len(stops := counts[enough & (counts % BATCH == 0)]):
            logger.info('n_estimators="auto" chose %d trees.', stops[0])
            return trees[: stops[0]]
        if len(trees) >= MOST_TREES:
            warnings.warn(
                f'n_estimators="auto" stopped at its cap of {MOST_TREES} trees, where more would '
                "still remove over 1% of the error. Give a larger number to grow more.",
                ConvergenceWarning,
                stacklevel=2,
            )
            return trees
        # Several batches at a time keep a cluster busy and save scoring; any surplus is dropped.
        goal = min(needed[-1], 2 * len(trees), MOST_TREES)
        trees = trees + grow(len(trees), BATCH * math.ceil(goal / BATCH))
