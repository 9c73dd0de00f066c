"""Predicting rows from the trees that did not draw them."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
from dask.delayed import Delayed

from daskforest.core.tree.forest import Forest
from daskforest.core.tree.sampling import Sampler, Sampling, mark_undrawn
from daskforest.graph.applying import apply_to_blocks, finish_blocks, fold, threads_a_block
from daskforest.graph.blocks import join_rows
from daskforest.graph.dataset import Dataset
from daskforest.graph.mapping import THREAD_WALKS
from daskforest.graph.rows import Rows
from daskforest.graph.sending import within_graph
from daskforest.graph.threads import map_evenly
from daskforest.storage.forest import StoredForest, seeds_of

MASK_ENTRIES = 1 << 22
_COUNTS_AT_ONCE = 2**19
_THREAD_DRAWS = 100_000  # fewer are made before another thread has started

Sums = tuple[np.ndarray, np.ndarray]  # each row's summed values, and its number of trees


def map_out_of_bag(
    data: Dataset, function: Callable, forest: Forest, sampling: Sampling, *arguments: Any
) -> list:
    """`function(mean, rows, *arguments)` for each block; NaN marks a row in every sample."""
    finish = partial(_finish, function, arguments)
    n_jobs, label = threads_a_block(data), "Scoring out of bag"
    return fold(data, add_out_of_bag, forest, sampling, n_jobs, finish=finish, label=label)


def mean_out_of_bag(data: Dataset, forest: Forest, sampling: Sampling) -> np.ndarray:
    return join_rows(*map_out_of_bag(data, _mean_alone, forest, sampling))


def out_of_bag_values(data: Dataset, forest: Forest, sampling: Sampling) -> Any:
    """Every row's out-of-bag mean. For Dask input it is lazy, and outlives the cluster."""
    if not data.lazy:
        return mean_out_of_bag(data, forest, sampling)
    import dask.array as da

    blocks = data.read_again()
    sums: list[Delayed] = []
    for trees in within_graph(forest, data.runner.capacity):
        sums = apply_to_blocks(data, add_out_of_bag, blocks, sampling, trees, sums, [])
    means = finish_blocks(partial(_finish, _mean_alone, ()), sums, blocks)
    shapes = [(stop - start, forest.width) for start, stop in pairwise(data.bounds)]
    pairs = zip(means, shapes, strict=True)
    return da.concatenate([da.from_delayed(block, shape, float) for block, shape in pairs])


def find_unseen(
    sampler: Sampler, seeds: Sequence[int], chosen: np.ndarray, n_jobs: int | None
) -> np.ndarray:
    """Trees x the chosen rows of a block: whether the tree's sample leaves the row out."""
    unseen, n_rows = np.empty((len(seeds), len(chosen)), bool), sampler.population.n_rows
    at_once = 1 + _COUNTS_AT_ONCE // n_rows

    def redraw(trees: slice) -> None:
        for first in range(trees.start, trees.stop, at_once):
            some = slice(first, min(first + at_once, trees.stop))
            mark_undrawn(sampler.counts(seeds[some]), chosen, unseen[some])

    map_evenly(redraw, len(seeds), len(seeds) * n_rows // _THREAD_DRAWS, n_jobs)
    return unseen


def add_unseen(
    forest: Forest, X: Any, unseen: np.ndarray, sums: np.ndarray, n_jobs: int | None
) -> None:
    """Add each tree's values to the sums of the rows that it has not seen."""

    def walk(rows: slice) -> None:
        forest.add_values(X[rows], sums[rows], unseen[:, rows])

    _share_rows(walk, forest, unseen, n_jobs)


def unseen_leaves(forest: Forest, X: Any, unseen: np.ndarray, n_jobs: int | None) -> np.ndarray:
    """Rows x trees: each row's leaf in the trees that have not seen it, and unset in the others."""
    leaves = np.empty(unseen.shape[::-1], np.int32)

    def walk(rows: slice) -> None:
        leaves[rows] = forest.leaves(X[rows], unseen[:, rows])

    _share_rows(walk, forest, unseen, n_jobs)
    return leaves


def _share_rows(
    walk: Callable[[slice], None], forest: Forest, unseen: np.ndarray, n_jobs: int | None
) -> None:
    n_shares = 1  # for stored trees, which each thread would read again
    if not isinstance(forest, StoredForest):
        n_shares = unseen.size // THREAD_WALKS
        walk(slice(0))  # builds the layout that the threads share
    map_evenly(walk, unseen.shape[1], n_shares, n_jobs)


def add_out_of_bag(
    rows: Rows, sampler: Sampler, forest: Forest, so_far: Sums | None, n_jobs: int = 1
) -> Sums:
    if so_far is None:
        total, n_trees = np.zeros((len(rows), forest.width)), np.zeros(len(rows), np.int64)
    else:
        total, n_trees = so_far[0].copy(), so_far[1].copy()
    X = rows.X if rows.X.dtype.kind == "f" else rows.X.astype(np.float64)
    step = max(MASK_ENTRIES // len(rows), 1)
    for start in range(0, len(forest), step):
        some = forest[start : start + step]
        unseen = find_unseen(sampler, seeds_of(some), np.arange(len(rows)), n_jobs)
        add_unseen(some, X, unseen, total, n_jobs)
        n_trees += count_trees(unseen)
    return total, n_trees


def count_trees(unseen: np.ndarray) -> np.ndarray:
    return unseen.sum(axis=0, dtype=np.min_scalar_type(len(unseen)))  # wider would be far slower


def _finish(function: Callable, arguments: tuple, sums: Sums, rows: Rows) -> Any:
    total, n_trees = sums
    with np.errstate(invalid="ignore"):
        mean = total / n_trees[:, None]
    return function(mean, rows, *arguments)


def _mean_alone(mean: np.ndarray, rows: Rows) -> np.ndarray:
    return mean
