"""The rules behind `n_estimators="auto"` and `min_samples_split="auto"`."""

import logging
import math
import warnings
from collections.abc import Callable, Sequence

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from daskforest.core.analysis.node_values import Limits
from daskforest.core.analysis.residuals import ErrorCurves, enough_trees
from daskforest.core.tree.structure import Tree
from daskforest.estimators.trials import Trial

BATCH = 50
MOST_TREES = 2000
NEGLIGIBLE = 1e-4  # of the error of predicting a constant
NODE_SIZES = (2, 6, 12, 25, 50, 100, 250, 1000)
SMALLEST_SIZE_HANDICAP = 1.005  # its trees take half as long again, so it must clearly win
PILOT_SHARE, FEWEST_PILOTS, MOST_PILOTS = 0.2, 10, 100  # the first trees, grown in full

logger = logging.getLogger("daskforest")


def grow_enough(grow: Callable[[int, int], list[Tree]], trial: Trial) -> list[Tree]:
    """The fewest whole batches of trees after which more would hardly help."""

    def measure(trees: list[Tree], max_depth: int | None = None) -> ErrorCurves:
        (sums,) = trial.sums(trees, [Limits(max_depth=max_depth)])
        return ErrorCurves.of(sums, trial.measure.n_outputs)

    trees = grow(0, BATCH)
    negligible = NEGLIGIBLE * measure(trees[:1], max_depth=0).error[0]
    while True:
        curves, counts = measure(trees), np.arange(1, len(trees) + 1)
        if np.isnan(curves.sigma2[-1]):
            raise ValueError(
                'n_estimators="auto" needs out-of-bag rows, but the trees draw every row. '
                "Give a number of trees, or a smaller max_samples."
            )
        needed = enough_trees(curves.sigma2, curves.covariance)
        enough = (counts >= needed) | (curves.expected_error(counts) <= negligible)
        if len(stops := counts[enough & (counts % BATCH == 0)]):
            logger.info('n_estimators="auto" found %d trees enough.', stops[0])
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


def count_pilots(n_trees: int) -> int:
    """How many trees to grow in full, to choose a node size for a forest of `n_trees`."""
    return min(max(round(PILOT_SHARE * n_trees), FEWEST_PILOTS), MOST_PILOTS)


def node_sizes(n_rows: int) -> list[Limits]:
    return [Limits(size) for size in NODE_SIZES if size <= max(n_rows // 2, 2)]


def best_node_size(sizes: Sequence[Limits], sums: np.ndarray, n_trees: int) -> int:
    """The size with the least expected error at `n_trees`, from the `sums` of a few trees.

    Their own error would favour large nodes, whose trees gain least from being averaged.
    """
    errors = [ErrorCurves.of(one, 1).expected_error(n_trees)[-1] for one in sums]
    errors[0] *= SMALLEST_SIZE_HANDICAP
    size = sizes[int(np.nan_to_num(errors, nan=np.inf).argmin())].min_samples_split
    logger.info('min_samples_split="auto" chose %d.', size)
    return size
