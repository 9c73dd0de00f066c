"""A bounded random sample of the training rows, predicted by the trees that did not draw each."""

from typing import Any, NamedTuple

import numpy as np

from daskforest.core.analysis.intervals import ARM_LEVELS
from daskforest.core.analysis.quantiles import LeafSamples, find_unseen_quantiles
from daskforest.core.tree.forest import Forest
from daskforest.core.tree.sampling import Sampler, Sampling
from daskforest.core.tree.seeds import U, derive
from daskforest.graph.blocks import join_rows
from daskforest.graph.dataset import Dataset
from daskforest.graph.mapping import THREAD_WALKS
from daskforest.graph.out_of_bag import add_unseen, count_trees, find_unseen, unseen_leaves
from daskforest.graph.rows import Rows
from daskforest.graph.runner import Runner
from daskforest.graph.threads import map_evenly

_FEW_DRAWS = 2**21  # rows x trees, which are done before a cluster's tasks would start
_WALKS_A_SEARCH = 4  # for one row in one tree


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
        sampler = data.whole.sampler(sampling, 0)
        return _sample_block(data.whole, sampler, tree_seeds, share, seed, runner.n_jobs)
    blocks = data.map(_sample_block, sampling, tree_seeds, share, seed)
    return UnseenRows(*(join_rows(*pieces) for pieces in zip(*blocks, strict=True)))


def _sample_block(
    rows: Rows,
    sampler: Sampler,
    tree_seeds: list[int],
    share: float,
    seed: int,
    n_jobs: int | None = 1,
) -> UnseenRows:
    numbers = rows.first_row + np.arange(len(rows))
    weights = np.ones(len(rows)) if rows.weights is None else rows.weights
    chosen = np.flatnonzero((derive(U(seed), numbers) <= share * 2.0**64) & (weights > 0))
    unseen = find_unseen(sampler, tree_seeds, chosen, n_jobs)
    if not (usable := unseen.any(axis=0)).all():
        chosen, unseen = chosen[usable], unseen.compress(usable, axis=1)
    X = rows.X[chosen] if rows.X.dtype.kind == "f" else rows.X[chosen].astype(np.float64)
    return UnseenRows(X, rows.y[chosen], weights[chosen], rows.units()[chosen], unseen.T)


def unseen_means(runner: Runner, forest: Forest, rows: UnseenRows) -> np.ndarray:
    sums = np.zeros((len(rows.y), forest.width))
    add_unseen(forest, rows.X, rows.unseen.T, sums, runner.n_jobs)
    return sums / count_trees(rows.unseen.T)[:, None]


def unseen_quantiles(
    runner: Runner, forest: Forest, samples: LeafSamples, sample_units: np.ndarray, rows: UnseenRows
) -> np.ndarray:
    """At the levels that adaptive intervals start from."""
    leaves = np.where(rows.unseen, unseen_leaves(forest, rows.X, rows.unseen.T, runner.n_jobs), -1)

    def search(some: slice) -> np.ndarray:
        own_units = rows.units[some]
        return find_unseen_quantiles(ARM_LEVELS, samples, leaves[some], sample_units, own_units)

    search(slice(0))  # builds the index that the threads share
    n_shares = _WALKS_A_SEARCH * leaves.size / THREAD_WALKS
    return np.concatenate(map_evenly(search, len(leaves), n_shares, runner.n_jobs))
