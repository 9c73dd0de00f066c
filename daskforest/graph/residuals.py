"""Scoring forests tree by tree on rows that they did not see."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from daskforest.core.analysis.node_values import Limits
from daskforest.core.analysis.residuals import ErrorMeasure, Residuals, Truth, add_residuals
from daskforest.core.tree.forest import Forest
from daskforest.core.tree.sampling import Sampler, Sampling
from daskforest.graph.applying import fold
from daskforest.graph.dataset import Dataset
from daskforest.graph.rows import Rows

Unseen = Sampling | np.ndarray  # what leaves rows out of bag, or a mask of held-out rows


def unseen_sums(
    data: Dataset,
    forest: Forest,
    unseen: Unseen,
    measure: ErrorMeasure,
    truncations: Sequence[Limits] = (Limits(),),
) -> np.ndarray:
    """`Residuals.sums` over the table."""
    return np.sum(_fold(_sums, data, forest, unseen, measure, truncations), axis=0)


def map_unseen_means[Result](
    function: Callable[[np.ndarray, Rows], Result],
    data: Dataset,
    forest: Forest,
    unseen: Unseen,
    truncations: Sequence[Limits],
) -> list[list[Result]]:
    """For each truncation, `function(means, rows)` of each block. NaN marks a row always seen."""
    by_block = _fold(partial(_map_means, function), data, forest, unseen, None, truncations)
    return list(map(list, zip(*by_block, strict=True)))


def _fold[Result](
    finish: Callable[[Residuals, Rows], Result],
    data: Dataset,
    forest: Forest,
    unseen: Unseen,
    measure: ErrorMeasure | None,
    truncations: Sequence[Limits],
) -> list[Result]:
    sampling, held_out = (unseen, None) if isinstance(unseen, Sampling) else (None, unseen)
    arguments = held_out, measure, truncations
    return fold(data, _add_trees, forest, sampling, *arguments, finish=finish, label="Scoring")


def _add_trees(
    rows: Rows,
    sampler: Sampler,
    forest: Forest,
    so_far: Residuals | None,
    held_out: np.ndarray | None,
    measure: ErrorMeasure | None,
    truncations: Sequence[Limits],
) -> Residuals:
    def unseen(seed: int) -> np.ndarray:
        return sampler.counts(seed) == 0 if held_out is None else rows.part_of(held_out)

    if measure is None:  # residuals from a truth of zero are the predictions themselves
        shape = len(rows), 1
        truth = Truth(np.zeros(shape, np.int64), np.zeros(shape), np.zeros(len(rows)))
    else:
        truth, forest = measure.truth(rows.y, rows.weights), measure.rescale(forest)
    return add_residuals(forest, rows.X, truth, unseen, truncations, so_far)


def _sums(residuals: Residuals, _: Rows) -> np.ndarray:
    return residuals.sums


def _map_means[Result](
    function: Callable[[np.ndarray, Rows], Result], residuals: Residuals, rows: Rows
) -> list[Result]:
    with np.errstate(invalid="ignore"):
        means = residuals.residual_sum / residuals.n_trees[:, None, None]
    return [function(one, rows) for one in means.swapaxes(0, 1)]
