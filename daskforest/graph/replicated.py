"""The replicated plan: the ranked table is one key, and a tree is one task."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from math import ceil, log2, sqrt
from operator import getitem
from typing import Any

import numpy as np
from dask.delayed import Delayed

from daskforest import __version__
from daskforest.core.cart.bagging import TrainingTable
from daskforest.core.cart.ranking import join_packed, join_scales, rank_columns, rank_table
from daskforest.core.cart.ranks import RankedTable
from daskforest.core.tree.sampling import Population, Sampler, Sampling
from daskforest.core.tree.settings import TreeSettings
from daskforest.core.tree.structure import Tree
from daskforest.graph.blocks import join_rows
from daskforest.graph.dataset import Dataset
from daskforest.graph.rows import Rows, join_labels
from daskforest.graph.tasks import in_groups, task, tasks
from daskforest.graph.workers import check_version

RANK_CELLS = 1 << 16  # ranked in about the time that a task takes to schedule

# A tree's work is counted in rows x features tried x depth. A task gets at least 50 times the work
# that scheduling it costs.
THREAD_TASK_WORK = 12_000_000
CLUSTER_TASK_WORK = 90_000_000
SCHEDULER_WORK = 6_000_000  # a task, for each thread: the one scheduler is busy a tenth of the time


class ReplicatedGrower:
    def __init__(self, data: Dataset, sampling: Sampling) -> None:
        self._runner = data.runner
        self._rows_per_tree = min(sampling.n_draws or data.n_rows, data.n_rows)
        (self._table,) = data.runner.persist([_training_table(data, sampling)])

    def grow(
        self,
        settings: TreeSettings,
        keys: Sequence[int],
        on_trees: Callable[[list], None],
        keep: Callable[[list[Tree]], list],
    ) -> list:
        bounds = _even_bounds(len(keys), self._count_tasks(settings, len(keys)))
        calls = [(self._table, settings, keys[a:b], keep, __version__) for a, b in pairwise(bounds)]
        grown = self._runner.watch(tasks("grow-trees", _grow, calls), on_trees)
        return [tree for trees in grown for tree in trees]

    def _count_tasks(self, settings: TreeSettings, n_trees: int) -> int:
        depth = min(log2(self._rows_per_tree + 1), settings.max_depth or 64)
        work = n_trees * self._rows_per_tree * (settings.max_features + 2) * depth
        n_threads = self._runner.capacity.n_threads
        if self._runner.client is None:
            rounds = ceil(work / (THREAD_TASK_WORK * n_threads))
        else:
            # With more than two tasks a thread the scheduler queues them, and hands each to the
            # first free worker: also to one that joins late, or has no copy of the table yet.
            task_work = max(CLUSTER_TASK_WORK, SCHEDULER_WORK * n_threads)
            rounds = max(ceil(work / (task_work * n_threads)), 4)
        return min(rounds * n_threads, n_trees)


def _training_table(data: Dataset, sampling: Sampling) -> Delayed:
    """One key: Dask spreads tasks evenly only if they have few inputs."""
    runner = data.runner
    in_place = data.whole is not None and runner.client is None
    blocks: list = [data.whole] if in_place else data.blocks
    # More groups of columns share the ranking more widely, but each costs a task for every block.
    worthwhile = ceil(sqrt(data.n_rows * data.n_features / len(blocks) / RANK_CELLS))
    n_groups = min(worthwhile, data.n_features, runner.capacity.n_threads)
    labels = tasks("take-labels", Rows.labels, zip(blocks))
    if data.survey.sparse or n_groups == 1:
        ranked = task("rank", _rank_whole, *blocks)
    else:
        spans = list(pairwise(_even_bounds(data.n_features, n_groups)))
        calls = [(block, *span) for span in spans for block in blocks]
        columns = tasks("take-columns", _take_columns, calls)
        groups = in_groups(columns, len(blocks))
        pieces = tasks("rank", _rank_columns, groups)
        packed, scales = (tasks("take-ranks", getitem, [(p, i) for p in pieces]) for i in (0, 1))
        octets = task("join-ranks", join_packed, data.n_rows, *packed)
        ranked = task("join-scales", join_scales, octets, *scales)
    return task("training-table", _pack, ranked, sampling, *labels)


def _even_bounds(n_items: int, n_parts: int) -> list[int]:
    return [n_items * number // n_parts for number in range(n_parts + 1)]


def _take_columns(rows: Rows, start: int, stop: int) -> np.ndarray:
    return rows.X[:, start:stop]


def _rank_whole(*blocks: Rows) -> RankedTable:
    return rank_table(join_rows(*(rows.X for rows in blocks)))


def _rank_columns(*pieces: np.ndarray) -> Any:
    return rank_columns(join_rows(*pieces))


def _pack(ranked: RankedTable, sampling: Sampling, *labels: tuple) -> TrainingTable:
    y, weights, groups = join_labels(*labels)
    population = Population(len(y), weights, groups, classes=y[:, 0])
    return TrainingTable(ranked, y, Sampler(sampling, population))


def _grow(
    table: TrainingTable, settings: TreeSettings, keys: Sequence[int], keep: Callable, version: str
) -> list:
    check_version(__version__, "A worker", wanted=version)  # it may have joined after the check
    return keep(table.grow_trees(settings, keys))
