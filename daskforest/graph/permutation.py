"""Shuffling features among each tree's out-of-bag rows, across blocks.

Every block borrows values from one pool of donors drawn from the whole table, so a table sorted by
a feature is shuffled as well as any other. A table that is small enough is its own pool, and then
the shuffle is an exact permutation. Donors are out of bag too: a category that the tree has seen
would make a column of identifiers look important.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import count
from typing import Any

import numpy as np
from scipy import sparse

from daskforest.core.analysis.permutation import Shuffle, error_increases, trees_at_once
from daskforest.core.analysis.residuals import ErrorMeasure
from daskforest.core.tree.forest import Forest
from daskforest.core.tree.sampling import Sampler, Sampling
from daskforest.core.tree.structure import Tree
from daskforest.graph.applying import map_trees, threads_a_block
from daskforest.graph.blocks import count_bytes, is_sparse, join_rows
from daskforest.graph.dataset import Dataset
from daskforest.graph.out_of_bag import MASK_ENTRIES, find_unseen
from daskforest.graph.rows import Rows, join_labels
from daskforest.graph.spans import in_groups
from daskforest.storage.forest import seeds_of

POOL_ROWS = 1 << 16
POOL_ENTRIES = 1 << 23


@dataclass(frozen=True)
class _Pool:
    X: Any
    index_of: dict[int, int]  # by a tree's seed: its place in the next two
    unseen: np.ndarray  # trees x donors
    earlier: dict[int, np.ndarray]  # by a block's first row: each tree's unseen rows before it

    def __sizeof__(self) -> int:
        return count_bytes(self.X) + self.unseen.nbytes


def shuffled_error_increases(
    data: Dataset,
    forest: Forest,
    sampling: Sampling,
    measure: ErrorMeasure,
    membership: sparse.csc_array,
    n_repeats: int,
    seed: int,
) -> np.ndarray:
    """Sets of features x trees, leaving out any tree that has no out-of-bag rows."""
    seeds = seeds_of(forest)
    donors, unseen, counts = draw_pool(data, sampling, seeds, seed)
    earlier = dict(zip(data.bounds, np.cumsum(counts, axis=0) - counts, strict=False))
    pool = _Pool(donors.X, dict(zip(seeds, count())), unseen, earlier)

    arguments = measure, pool, membership, n_repeats, seed
    by_block = map_trees(data, _shuffle_block, forest, sampling, *arguments, label="Shuffling")
    totals = np.sum(by_block, axis=0).T
    increases, weights = totals[:-1], totals[-1]
    return increases[:, weights > 0] / weights[weights > 0]


def draw_pool(
    data: Dataset, sampling: Sampling, tree_seeds: list[int], seed: int
) -> tuple[Rows, np.ndarray, np.ndarray]:
    """The pool's rows, and trees x those: whether each is out of bag. Then blocks x trees: how many
    of all the rows are."""
    arguments = tree_seeds, data.n_rows, seed, threads_a_block(data)
    offers = data.map(_offer_rows, sampling, *arguments, label="Drawing")
    X, labels, unseen, counts = zip(*offers, strict=True)
    y, weights = join_labels(*labels)
    pool = Rows(join_rows(*X), y, weights, groups=None, first_row=0)
    return pool, np.hstack(unseen), np.array(counts)


def _offer_rows(
    rows: Rows, sampler: Sampler, tree_seeds: list[int], n_rows: int, seed: int, n_jobs: int
) -> tuple:
    pool_rows = POOL_ROWS if is_sparse(rows.X) else min(POOL_ROWS, POOL_ENTRIES // rows.X.shape[1])
    lots = np.random.default_rng([seed, rows.first_row]).random(len(rows))
    chosen = np.flatnonzero(lots * n_rows < max(pool_rows, 256))
    unseen, counts = list[np.ndarray](), list[np.intp]()
    for seeds in in_groups(tree_seeds, 1 + MASK_ENTRIES // len(rows)):
        masks = _unseen_rows(rows, sampler, seeds, n_jobs)
        unseen.append(masks.take(chosen, axis=1))
        counts += map(np.count_nonzero, masks)
    labels = rows.y[chosen], None if rows.weights is None else rows.weights[chosen]
    return rows.X[chosen], labels, np.vstack(unseen), counts


def _unseen_rows(rows: Rows, sampler: Sampler, seeds: Sequence[int], n_jobs: int = 1) -> np.ndarray:
    unseen = find_unseen(sampler, seeds, np.arange(len(rows)), n_jobs)
    return unseen if rows.weights is None else unseen & (rows.weights > 0)


def _shuffle_block(
    rows: Rows,
    sampler: Sampler,
    forest: Forest,
    measure: ErrorMeasure,
    pool: _Pool,
    membership: sparse.csc_array,
    n_repeats: int,
    seed: int,
) -> list[np.ndarray]:
    """For each tree: its summed increases, then the weight of the rows behind them."""
    X = rows.X if is_sparse(rows.X) else np.ascontiguousarray(rows.X)
    truth = measure.truth(rows.y, rows.weights)

    def shuffle(tree: Tree, unseen: np.ndarray) -> Shuffle:
        index = pool.index_of[tree.seed]
        scored, donors = np.flatnonzero(unseen), np.flatnonzero(pool.unseen[index])
        if not len(donors):
            return Shuffle(tree, scored[:0], donors)
        random = np.random.default_rng([seed, tree.seed])  # every block draws the same shuffle
        turns = (pool.earlier[rows.first_row][index] + np.arange(len(scored))) % len(donors)
        return Shuffle(tree, scored, random.permutation(donors)[turns])

    totals: list[np.ndarray] = []
    for trees in in_groups(measure.rescale(forest).trees, trees_at_once(X)):
        masks = _unseen_rows(rows, sampler, [tree.seed for tree in trees])
        shuffles = list(map(shuffle, trees, masks, strict=True))
        increases = error_increases(shuffles, X, truth, pool.X, membership, n_repeats)
        weights = [truth.weight[one.rows].sum() * rows.y.shape[1] for one in shuffles]
        totals.extend(np.column_stack([increases, weights]))
    return totals
