"""A bounded random sample of the training rows, predicted by the trees that did not draw each."""

from collections.abc import Callable
from functools import partial
from operator import methodcaller
from typing import Any, NamedTuple

import numpy as np

from daskforest.core.tree.forest import Forest
from daskforest.core.tree.sampling import Sampler, Sampling
from daskforest.core.tree.seeds import U, derive
from daskforest.graph.blocks import join_rows
from daskforest.graph.dataset import Dataset
from daskforest.graph.rows import Rows
from daskforest.graph.runner import Runner
from daskforest.graph.tasks import in_groups
from daskforest.storage.forest import StoredForest

_COUNTS_AT_ONCE = 2**19
# In rows x trees: what is done before a cluster's tasks would start, and what a thread is worth.
_FEW_DRAWS = 2**21
_THREAD_DRAWS, _THREAD_WALKS = 200_000, 100_000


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
    runner, n_draws = data.runner, data.n_rows * len(tree_seeds)
    if data.whole is not None and (runner.client is None or n_draws <= _FEW_DRAWS):
        spread = partial(runner.map_here, "redraw", len(tree_seeds), n_draws // _THREAD_DRAWS)
        sampler = data.whole.sampler(sampling, 0)
        return _sample_block(data.whole, sampler, tree_seeds, share, seed, spread)
    blocks = data.map(_sample_block, sampling, tree_seeds, share, seed)
    return UnseenRows(*(join_rows(*pieces) for pieces in zip(*blocks, strict=True)))


def _sample_block(
    rows: Rows,
    sampler: Sampler,
    tree_seeds: list[int],
    share: float,
    seed: int,
    spread: Callable[[Callable], list] | None = None,
) -> UnseenRows:
    """`spread` calls a function on spans of the trees, side by side."""
    numbers = rows.first_row + np.arange(len(rows))
    weights = np.ones(len(rows)) if rows.weights is None else rows.weights
    chosen = np.flatnonzero((derive(U(seed), numbers) <= share * 2.0**64) & (weights > 0))

    def not_drawn(trees: slice) -> np.ndarray:
        batches = in_groups(tree_seeds[trees], 1 + _COUNTS_AT_ONCE // len(rows))
        counts = map(sampler.counts, batches)
        if len(chosen) < len(rows):
            counts = map(methodcaller("take", chosen, axis=1), counts)
        return np.vstack([some == 0 for some in counts])

    unseen = np.vstack(spread(not_drawn)) if spread else not_drawn(slice(None))
    if not (usable := unseen.any(axis=0)).all():
        chosen, unseen = chosen[usable], unseen.compress(usable, axis=1)
    return UnseenRows(
        rows.X[chosen], rows.y[chosen], weights[chosen], rows.units()[chosen], unseen.T
    )


def unseen_means(runner: Runner, forest: Forest, X: Any, unseen: np.ndarray) -> np.ndarray:
    sums = np.zeros((len(unseen), forest.width))

    def walk(rows: slice) -> None:
        forest.add_values(X[rows], sums[rows], unseen[rows].T)

    n_tasks = 1  # for stored trees, which each task would read again
    if not isinstance(forest, StoredForest):
        n_tasks = unseen.size // _THREAD_WALKS
        walk(slice(0))  # builds the layout that the threads share
    runner.map_here("calibrate", len(unseen), n_tasks, walk)
    return sums / unseen.sum(axis=1, keepdims=True, dtype=np.min_scalar_type(len(forest)))
