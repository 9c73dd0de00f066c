"""Scoring forests tree by tree on rows that they did not see."""

from collections.abc import Sequence

import numpy as np

from daskforest.core.analysis.node_values import Limits
from daskforest.core.analysis.residuals import ErrorCurves, ErrorMeasure, Residuals, add_residuals
from daskforest.core.tree.forest import Forest
from daskforest.core.tree.sampling import Sampler, Sampling
from daskforest.graph.dataset import Dataset
from daskforest.graph.rows import Rows

WHOLE = Limits()


def out_of_bag_curves(
    data: Dataset,
    forest: Forest,
    sampling: Sampling,
    measure: ErrorMeasure,
    limits: Limits = WHOLE,
) -> ErrorCurves:
    (sums,) = unseen_sums(data, forest, sampling, measure, [limits])
    return ErrorCurves.of(sums, measure.n_outputs)


def unseen_sums(
    data: Dataset,
    forest: Forest,
    unseen: Sampling | np.ndarray,
    measure: ErrorMeasure,
    truncations: Sequence[Limits],
) -> np.ndarray:
    """`Residuals.sums` on the rows that a sampling leaves out of bag, or that a mask holds out."""
    sampling, held_out = (unseen, None) if isinstance(unseen, Sampling) else (None, unseen)
    arguments = held_out, measure, truncations
    by_block = data.fold(_add_trees, forest, sampling, *arguments, finish=_sums, label="Scoring")
    return np.sum(by_block, axis=0)


def _sums(residuals: Residuals, _: Rows) -> np.ndarray:
    return residuals.sums


def _add_trees(
    rows: Rows,
    sampler: Sampler,
    forest: Forest,
    so_far: Residuals | None,
    held_out: np.ndarray | None,
    measure: ErrorMeasure,
    truncations: Sequence[Limits],
) -> Residuals:
    def unseen(seed: int) -> np.ndarray:
        return sampler.counts(seed) == 0 if held_out is None else rows.part_of(held_out)

    truth = measure.truth(rows.y, rows.weights)
    return add_residuals(measure.rescale(forest), rows.X, truth, unseen, truncations, so_far)
