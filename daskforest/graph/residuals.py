"""Scoring forests tree by tree on rows that they did not see."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from daskforest.core.analysis.node_values import Limits
from daskforest.core.analysis.residuals import ErrorCurves, Truth, residual_sums
from daskforest.core.tree.forest import Forest
from daskforest.core.tree.sampling import Sampler, Sampling
from daskforest.graph.dataset import Dataset
from daskforest.graph.rows import Rows

WHOLE = Limits()


def out_of_bag_curves(
    data: Dataset,
    forest: Forest,
    sampling: Sampling,
    n_classes: tuple[int, ...],
    limits: Limits = WHOLE,
) -> ErrorCurves:
    (sums,) = unseen_sums(data, forest, sampling, n_classes, [limits])
    return ErrorCurves.of(sums, len(n_classes) or forest.width)


def unseen_sums(
    data: Dataset,
    forest: Forest,
    unseen: Sampling | np.ndarray,
    n_classes: tuple[int, ...],
    truncations: Sequence[Limits],
) -> np.ndarray:
    """`residual_sums` on the rows that a sampling leaves out of bag, or that a mask holds out."""
    sampling, held_out = (unseen, None) if isinstance(unseen, Sampling) else (None, unseen)
    arguments = forest, held_out, n_classes, truncations
    return np.sum(data.map(_block_sums, sampling, *arguments, label="Scoring"), axis=0)


def keep_rows(rows: Rows, kept: np.ndarray) -> tuple[np.ndarray, Any]:
    """For `Dataset.amend`: rows outside the mask lose their weight, so no tree draws them."""
    return _own_part(rows, kept) * (1.0 if rows.weights is None else rows.weights), rows.groups


def targets_and_groups(rows: Rows, _: None) -> tuple[np.ndarray, Any]:
    return rows.y, rows.groups


def _block_sums(
    rows: Rows,
    sampler: Sampler,
    forest: Forest,
    held_out: np.ndarray | None,
    n_classes: tuple[int, ...],
    truncations: Sequence[Limits],
) -> np.ndarray:
    def unseen(seed: int) -> np.ndarray:
        return sampler.counts(seed) == 0 if held_out is None else _own_part(rows, held_out)

    truth = Truth.of(rows.y, n_classes, rows.weights)
    return residual_sums(forest, rows.X, truth, unseen, truncations)


def _own_part(rows: Rows, mask: np.ndarray) -> np.ndarray:
    return mask[rows.first_row : rows.first_row + len(rows)]
