"""Growing trees from a dataset, under whichever plan suits it."""

import logging
import sys
from collections.abc import Callable, Sequence
from functools import partial

from dask.utils import format_bytes

from daskforest.core.tree.recipe import make_recipe
from daskforest.core.tree.sampling import Sampling
from daskforest.core.tree.settings import TreeSettings
from daskforest.core.tree.structure import Tree
from daskforest.core.tree.table import TableShape
from daskforest.graph.dataset import Dataset
from daskforest.graph.plan import SURELY_FITS, check_threads_fit, choose_plan
from daskforest.graph.progress import Progress
from daskforest.graph.replicated import ReplicatedPlan
from daskforest.graph.sharded import ShardedPlan
from daskforest.graph.workers import local_memory

logger = logging.getLogger("daskforest")


class Trainer:
    """The table is encoded once, however often trees are grown from it."""

    def __init__(self, data: Dataset, sampling: Sampling, settings: TreeSettings) -> None:
        self._runner = runner = data.runner
        survey, on_cluster = data.survey, runner.client is not None
        self.plan = choose_plan(data.n_rows, survey.table_bytes, runner.capacity, on_cluster)
        logger.info("%s", self.plan)
        if runner.verbose:
            print(f"Plan: {self.plan}", file=sys.stderr)
        runner.expect(survey.table_bytes)  # a sparse table's size is known only now
        if runner.client is None:
            check_threads_fit(data.n_rows, survey.table_bytes, runner.capacity.n_threads)
        shape = TableShape(data.n_rows, data.n_features, survey.n_outputs, survey.sparse)
        self._recipe_for = partial(make_recipe, sampling, shape=shape)
        plan = ShardedPlan if self.plan.kind == "sharded" else ReplicatedPlan
        self._grower = plan(data, self._recipe_for(settings))

    def grow(
        self,
        settings: TreeSettings,
        seeds: Sequence[int],
        keep: Callable[[list[Tree]], list] | None = None,
    ) -> list:
        """A tree for each seed, or the record that `keep` makes of it where it was grown."""
        if len(seeds) == 0:
            return []
        size_check = ForestSizeCheck(len(seeds))
        with Progress("Growing", len(seeds), "tree", self._runner.verbose) as progress:

            def on_trees(trees: list) -> None:
                if keep is None:
                    size_check.add(trees)
                progress.advance(len(trees))

            return self._grower.grow(self._recipe_for(settings), seeds, keep or list, on_trees)


class ForestSizeCheck:
    """Stops a fit after its first trees if the rest will not fit in this process."""

    def __init__(self, n_trees: int) -> None:
        self._n_trees, self._done = n_trees, False

    def add(self, trees: list[Tree]) -> None:
        if self._done or not trees:
            return
        self._done = True
        tree = trees[0]
        tree_bytes = sys.getsizeof(tree)
        needed = 3 * tree_bytes * self._n_trees // 2  # with room to send or save them
        if needed <= SURELY_FITS or needed <= (free := local_memory()):
            return
        leaves = len(tree.leaf_rows)
        most_leaves = max(leaves * free // needed, 2)
        raise MemoryError(
            f"{self._n_trees} trees of {format_bytes(tree_bytes)} each need about "
            f"{format_bytes(needed)} to be held and used, but this process has "
            f"{format_bytes(free)} free. Keep the trees in a folder with store=, or use any of "
            f"n_estimators={max(self._n_trees * free // needed, 1)}, "
            f"max_leaf_nodes={most_leaves}, "
            f"min_samples_leaf={-(-int(tree.leaf_rows.sum(dtype='int64')) // most_leaves)}, or "
            f"max_depth={most_leaves.bit_length() - 1}."
        )
