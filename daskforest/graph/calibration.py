"""A bounded random sample of the training rows, with the trees that did not draw each."""

from typing import Any, NamedTuple

import numpy as np

from daskforest.core.tree.sampling import Sampler, Sampling
from daskforest.core.tree.seeds import U, derive
from daskforest.graph.blocks import join_rows
from daskforest.graph.dataset import Dataset
from daskforest.graph.rows import Rows
from daskforest.graph.tasks import in_groups

_CACHED_COUNTS = 2**17
_FEW_DRAWS = 2**21  # rows x trees, which are done before tasks would have started


class UnseenRows(NamedTuple):
    X: Any
    y: np.ndarray
    weights: np.ndarray
    units: np.ndarray  # of sampling: each row's group, or else its number
    unseen: np.ndarray  # rows x trees


def sample_unseen_rows(
    data: Dataset, sampling: Sampling, tree_seeds: list[int], share: float, seed: int
) -> UnseenRows:
    """A `share` of the rows that have weight, less those that every tree drew."""
    if data.whole is not None and data.n_rows * len(tree_seeds) <= _FEW_DRAWS:
        return _sample_block(data.whole, data.whole.sampler(sampling, 0), tree_seeds, share, seed)
    blocks = data.map(_sample_block, sampling, tree_seeds, share, seed)
    return UnseenRows(*(join_rows(*pieces) for pieces in zip(*blocks, strict=True)))


def _sample_block(
    rows: Rows, sampler: Sampler, tree_seeds: list[int], share: float, seed: int
) -> UnseenRows:
    numbers = rows.first_row + np.arange(len(rows))
    weights = np.ones(len(rows)) if rows.weights is None else rows.weights
    chosen = np.flatnonzero((derive(U(seed), numbers) <= share * 2.0**64) & (weights > 0))
    batches = in_groups(tree_seeds, 1 + _CACHED_COUNTS // len(rows))
    index = chosen if len(chosen) < len(rows) else slice(None)
    unseen = np.vstack([(sampler.counts(seeds) == 0)[:, index] for seeds in batches])
    if not (usable := unseen.any(axis=0)).all():
        chosen, unseen = chosen[usable], unseen.compress(usable, axis=1)
    return UnseenRows(
        rows.X[chosen], rows.y[chosen], weights[chosen], rows.units()[chosen], unseen.T
    )
