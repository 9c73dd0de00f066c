"""What a regressor's fit measures for `predict_interval`, on a bounded number of rows and trees."""

import numpy as np

from daskforest.core.analysis.intervals import ARM_LEVELS, Calibration
from daskforest.core.analysis.quantiles import LeafSamples, find_unseen_quantiles
from daskforest.core.tree.forest import Forest
from daskforest.core.tree.sampling import Sampling
from daskforest.estimators.rows import inspect_rows
from daskforest.graph.calibration import sample_unseen_rows, unseen_means
from daskforest.graph.dataset import Dataset
from daskforest.storage.forest import StoredForest, seeds_of
from daskforest.tables import weights

MOST_ROWS = 6000  # which measure a coverage of 90% with a standard error of 0.4%
MOST_TREES = 100  # further ones would hardly lessen the residuals


def calibrate(
    data: Dataset, forest: Forest, sampling: Sampling, samples: LeafSamples | None
) -> Calibration | None:
    """None if no row is out of bag. With `samples`, the intervals are adaptive."""
    n_trees = len(forest) if samples else MOST_TREES
    if n_trees < len(forest) or isinstance(forest, StoredForest):  # which would keep what it reads
        forest = forest[:n_trees]
    seeds, n_rows = seeds_of(forest), data.n_rows
    if data.survey.weighted:
        n_rows = sum(inspect_rows(data, weights.count_weighted))
    rows = sample_unseen_rows(data, sampling, seeds, MOST_ROWS / n_rows, seeds[0])
    if not len(rows.y):
        return None

    X = rows.X if rows.X.dtype.kind == "f" else rows.X.astype(np.float64)
    means = unseen_means(data.runner, forest, X, rows.unseen)

    quantiles = None
    if samples:
        units = np.concatenate(inspect_rows(data, weights.weighted_units))
        unseen_leaves = np.where(rows.unseen, forest.leaves(X), -1)
        quantiles = find_unseen_quantiles(ARM_LEVELS, samples, unseen_leaves, units, rows.units)
    return Calibration.of(rows.y, means, rows.weights, quantiles)
