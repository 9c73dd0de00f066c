"""What truncations of a forest predict for rows that its trees did not see."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from daskforest.core.analysis.node_values import Limits
from daskforest.core.analysis.residuals import Truth, add_residuals
from daskforest.core.tree.forest import Forest
from daskforest.core.tree.sampling import Sampler, Sampling
from daskforest.graph.dataset import Dataset
from daskforest.graph.rows import Rows


def map_unseen_means(
    function: Callable[[np.ndarray, Rows], Any],
    data: Dataset,
    forest: Forest,
    unseen: Sampling | np.ndarray,
    truncations: Sequence[Limits],
) -> list[list]:
    """For each truncation, `function(means, rows)` of each block. NaN marks a row always seen."""
    sampling, held_out = (unseen, None) if isinstance(unseen, Sampling) else (None, unseen)
    arguments = function, forest, held_out, truncations
    blocks = data.map(_block_means, sampling, *arguments, label="Scoring")
    return list(map(list, zip(*blocks, strict=True)))


def _block_means(
    rows: Rows,
    sampler: Sampler,
    function: Callable[[np.ndarray, Rows], Any],
    forest: Forest,
    held_out: np.ndarray | None,
    truncations: Sequence[Limits],
) -> list:
    def unseen(seed: int) -> np.ndarray:
        return sampler.counts(seed) == 0 if held_out is None else rows.part_of(held_out)

    # Residuals from a truth of zero are the predictions themselves.
    zero = Truth(np.zeros((len(rows), 1), np.int64), np.zeros((len(rows), 1)), np.zeros(len(rows)))
    found = add_residuals(forest, rows.X, zero, unseen, truncations)
    with np.errstate(invalid="ignore"):
        means = found.residual_sum / found.n_trees[:, None, None]
    return [function(one, rows) for one in means.swapaxes(0, 1)]
