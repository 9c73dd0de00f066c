"""The tasks that apply a survival forest: risks, curves, and both out of bag."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from daskforest.core.analysis.survival import Outcomes, add_steps, risk_forest
from daskforest.core.tree.criteria.survival import had_event
from daskforest.core.tree.forest import Forest
from daskforest.core.tree.sampling import Sampler, Sampling
from daskforest.graph.applying import fold, threads_a_block
from daskforest.graph.blocks import is_sparse
from daskforest.graph.dataset import Dataset
from daskforest.graph.mapping import sum_values
from daskforest.graph.out_of_bag import Sums, add_out_of_bag
from daskforest.graph.permutation import draw_pool
from daskforest.graph.rows import Rows, join_labels
from daskforest.graph.sending import as_task, split_forest
from daskforest.graph.spans import even_spans
from daskforest.graph.tasks import share, tasks
from daskforest.storage.forest import seeds_of


def sum_risks(trees: Forest, features: Any, so_far: np.ndarray | None) -> np.ndarray:
    return sum_values(risk_forest(trees), features, so_far)


@dataclass(frozen=True)
class Curves:
    """Survival, or cumulative hazard, at some times. Trees add their steps between those."""

    periods: np.ndarray  # for each column of the trees' values
    places: np.ndarray  # of each time among the distinct ones, ascending
    n_trees: int
    is_survival: bool

    def walk(self, trees: Forest, features: Any, so_far: np.ndarray | None) -> np.ndarray:
        shape = features.shape[0], self.places.max() + 1
        steps = np.zeros(shape) if so_far is None else so_far.copy()
        features = features.tocsr() if is_sparse(features) else features
        add_steps(trees, features, self.periods, self.is_survival, steps)
        return steps

    def finish(self, steps: np.ndarray) -> np.ndarray:
        curves = np.cumsum(steps, axis=1, out=steps).take(self.places, axis=1)
        curves /= self.n_trees
        if self.is_survival:  # rounding may take a hair more than all
            np.maximum(np.subtract(1, curves, out=curves), 0, out=curves)
        return curves


def has_weighted_event(rows: Rows, _: None) -> bool:
    return rows.weights is None or bool(rows.weights[had_event(rows.y[:, 0])].any())


def out_of_bag_risks(data: Dataset, forest: Forest, sampling: Sampling) -> tuple:
    """Each row's risk, which is NaN if every tree drew it; then the rows' y and weights."""
    n_jobs, label = threads_a_block(data), "Scoring out of bag"
    blocks = fold(data, _add_risks, forest, sampling, n_jobs, finish=_with_labels, label=label)
    risks, labels = zip(*blocks, strict=True)
    return np.concatenate(risks), *join_labels(*labels)


def _add_risks(
    rows: Rows, sampler: Sampler, trees: Forest, so_far: Sums | None, n_jobs: int
) -> Sums:
    return add_out_of_bag(rows, sampler, risk_forest(trees), so_far, n_jobs)


def _with_labels(sums: Sums, rows: Rows) -> tuple:
    total, n_trees = sums
    with np.errstate(invalid="ignore"):
        return total[:, 0] / n_trees, (rows.y, rows.weights)


def outcomes_of(y: np.ndarray, weights: np.ndarray | None, chosen: np.ndarray) -> Outcomes:
    """Of the chosen rows of an encoded y."""
    outcomes, times = y[chosen].T
    return Outcomes.of(had_event(outcomes), times, None if weights is None else weights[chosen])


def shuffled_concordance_falls(
    data: Dataset,
    forest: Forest,
    sampling: Sampling,
    membership: sparse.csc_array,
    n_repeats: int,
    seed: int,
) -> np.ndarray:
    """Sets of features x trees, leaving out any tree with no comparable pair out of bag.

    Concordance is over pairs of rows, which blocks cannot add up. So each tree is scored on its
    out-of-bag rows in one pool, drawn from the whole table.
    """
    rows, unseen, _ = draw_pool(data, sampling, seeds_of(forest), seed)
    pool = share([rows.X, rows.y, rows.weights, membership.tocsr()], "pool")
    runner, calls, first = data.runner, [], 0
    for part in split_forest(forest, runner.capacity):
        for span in even_spans(len(part), 2 * runner.capacity.n_threads):
            masks = share(unseen[first:][span], "unseen")
            calls.append((as_task(part[span]), masks, pool, n_repeats, seed))
        first += len(part)
    falls = np.hstack(runner.compute(tasks("shuffle", _concordance_falls, calls), "Shuffling"))
    return falls[:, ~np.isnan(falls[0])]


def _concordance_falls(
    trees: Forest, unseen: np.ndarray, pool: list, n_repeats: int, seed: int
) -> np.ndarray:
    X, y, weights, membership = pool
    falls = np.zeros((membership.shape[1], len(trees)))
    for number, tree in enumerate(risk_forest(trees).trees):
        rows, alone = np.flatnonzero(unseen[number]), Forest([tree])
        outcomes, own = outcomes_of(y, weights, rows), X[rows]
        rank_of = np.zeros(tree.n_nodes, np.int64)
        rank_of[~tree.is_split] = np.unique(tree.value, return_inverse=True)[1]
        before = outcomes.concordance_of_ranks(rank_of[alone.leaves(own)[:, 0]], len(tree.value))
        if np.isnan(before):
            falls[:, number] = np.nan
            continue
        used = np.unique(tree.feature[tree.is_split])
        members, random = membership[used].tocsc(), np.random.default_rng([seed, tree.seed])
        for _ in range(n_repeats):
            donors = own[random.permutation(len(rows))]
            for chosen in np.flatnonzero(np.diff(members.indptr)):
                columns = used[members.indices[members.indptr[chosen] : members.indptr[chosen + 1]]]
                ranks = rank_of[_leaves_with_borrowed(alone, own, donors, columns)]
                after = outcomes.concordance_of_ranks(ranks, len(tree.value))
                falls[chosen, number] += (before - after) / n_repeats
    return falls


def _leaves_with_borrowed(alone: Forest, X: Any, donors: Any, columns: np.ndarray) -> np.ndarray:
    if is_sparse(X):
        is_borrowed = np.isin(np.arange(X.shape[1]), columns)
        return alone.leaves(X.multiply(~is_borrowed) + donors.multiply(is_borrowed))[:, 0]
    own, X[:, columns] = X[:, columns], donors[:, columns]
    leaves = alone.leaves(X)[:, 0]
    X[:, columns] = own
    return leaves
