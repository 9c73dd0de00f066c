"""What a regressor's fit measures for `predict_interval`, on a bounded number of rows and trees."""

import numpy as np

from daskforest.core.analysis.intervals import Calibration
from daskforest.core.analysis.quantiles import LeafSamples
from daskforest.core.tree.forest import Forest
from daskforest.core.tree.sampling import Sampling
from daskforest.estimators.rows import inspect_rows
from daskforest.graph.calibration import sample_unseen_rows, unseen_means, unseen_quantiles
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
    means = unseen_means(data.runner, forest, rows)
    quantiles = None
    if samples:
        units = np.concatenate(inspect_rows(data, weights.weighted_units))
        quantiles = unseen_quantiles(data.runner, forest, samples, units, rows)
    return Calibration.of(rows.y, means, rows.weights, quantiles)
