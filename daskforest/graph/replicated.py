"""The replicated plan: the ranked table is one key, and a bootstrap and its tree are one task."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import pairwise
from operator import itemgetter
from typing import Any

import numpy as np
from dask.delayed import Delayed

from daskforest import __version__
from daskforest.core.tree.block import Block, unranked
from daskforest.core.tree.fit import fit_trees
from daskforest.core.tree.grower import GrowerPool
from daskforest.core.tree.ranking import RankedColumns, join_columns
from daskforest.core.tree.recipe import Recipe
from daskforest.core.tree.sampling import Sampler
from daskforest.core.tree.structure import Tree
from daskforest.core.tree.thresholds import SortedValues
from daskforest.graph.blocks import is_sparse, join_rows
from daskforest.graph.dataset import Dataset
from daskforest.graph.plan import drawn_rows, tree_task_bounds
from daskforest.graph.ranking import rank_blocks, rank_whole, take_labels, with_codes
from daskforest.graph.rows import Rows, join_labels
from daskforest.graph.tasks import Inputs, share, task, tasks
from daskforest.graph.threads import THREAD_CELLS, map_evenly
from daskforest.graph.workers import check_version


@dataclass(frozen=True, eq=False)
class TrainingTable:
    block: Block
    sampler: Sampler
    values: list[SortedValues]  # unless they wait on disk
    growers: GrowerPool = field(default_factory=GrowerPool)

    def __sizeof__(self) -> int:
        return self.block.__sizeof__() + sum(some.values.nbytes for some in self.values)


@dataclass(frozen=True)
class Job:
    recipe: Recipe
    keep: Callable[[list[Tree]], list]
    version: str = __version__


def grow_trees(table: TrainingTable, job: Job, seeds: Sequence[int], on_disk: Inputs) -> list:
    """The tree task: for each seed, draw a sample and grow a tree on it."""
    check_version(__version__, "A worker", wanted=job.version)  # it may have joined late
    values = table.values or on_disk
    with table.growers.borrow(job.recipe) as grower:
        trees = fit_trees(grower, table.block, table.sampler, values, seeds)
    return job.keep(trees)


class ReplicatedPlan:
    def __init__(self, data: Dataset, recipe: Recipe) -> None:
        self._runner = runner = data.runner
        self._values: list[Delayed] = []
        if data.whole is not None and runner.client is None:
            self._table = share(_table_in_place(data, data.whole, recipe), "training-table")
            return
        labels = take_labels(data.blocks, recipe.settings)
        columns, values = data.feature_blocks, list[Delayed]()
        if recipe.splitter.is_ranked:
            columns, values = rank_blocks(data, data.feature_blocks)
        # One key if it can be: Dask spreads tasks evenly only if they have few inputs.
        in_memory, on_disk = ([], values) if runner.has_disk_cache else (values, [])
        inputs = Inputs(columns), Inputs(labels), Inputs(in_memory)
        table = task("training-table", _make_table, recipe, *inputs)
        self._table, *self._values = runner.persist([table, *on_disk])

    def grow(
        self, recipe: Recipe, seeds: Sequence[int], keep: Callable, on_trees: Callable[[list], None]
    ) -> list:
        runner = self._runner
        bounds = tree_task_bounds(recipe, len(seeds), runner.capacity, runner.client is not None)
        job, values = share(Job(recipe, keep), "recipe"), Inputs(self._values)
        # Tasks that the scheduler does not queue would all start where the table is.
        is_queued = len(bounds) - 1 > 2 * runner.capacity.n_threads and not self._values
        calls = [(self._table, job, seeds[start:stop], values) for start, stop in pairwise(bounds)]
        grown = tasks("grow-trees", grow_trees, calls, () if is_queued else runner.thread_places())
        return [tree for trees in runner.watch(grown, on_trees) for tree in trees]


def _table_in_place(data: Dataset, rows: Rows, recipe: Recipe) -> TrainingTable:
    pairs = rank_whole(data, rows.X) if recipe.splitter.is_ranked else []
    labels, values = [with_codes(rows, recipe.settings)], [values for _, values in pairs]
    table = _make_table(recipe, Inputs(pairs) or Inputs([rows]), labels, values)
    if 4 * drawn_rows(recipe) < len(rows):  # too few nodes would read the copy
        return table
    # On a cluster it would be sent too.
    n_shares = len(rows) * data.n_features // THREAD_CELLS
    map_spans = partial(map_evenly, n_shares=n_shares, n_jobs=data.runner.n_jobs)
    return replace(table, block=table.block.with_transpose(recipe.settings, map_spans))


def _make_table(
    recipe: Recipe, columns: Inputs, labels: Sequence[Rows], values: Sequence[SortedValues]
) -> TrainingTable:
    if recipe.splitter.is_ranked:
        X = join_columns(columns.map(itemgetter(0)))
    else:
        X = RankedColumns(_join_values(columns), None)
    y, weights, groups = join_labels(*map(Rows.labels, labels))
    rows = Rows(join_rows(*(one.X for one in labels)), y, weights, groups, first_row=0)
    block = Block(*X, rows.X, recipe.criterion.encode(rows.y, recipe.settings))
    return TrainingTable(block, rows.sampler(recipe.sampling, 0), list(values))


def _join_values(blocks: Sequence[Rows]) -> Any:
    shapes = [(rows.X.shape, rows.X.dtype) for rows in blocks]
    if len(blocks) == 1 or is_sparse(blocks[0].X):
        return unranked(join_rows(*(rows.X for rows in blocks)))
    n_rows, dtype = sum(n for (n, _), _ in shapes), np.result_type(*(kind for _, kind in shapes))
    X = np.empty((n_rows, shapes[0][0][1]), dtype)
    for rows in blocks:  # one at a time, since they may be read from disk
        X[rows.first_row :][: len(rows)] = rows.X
    return X
