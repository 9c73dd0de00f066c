"""Growing trees from a dataset, under whichever plan suits it."""

import logging
import sys
from collections.abc import Callable, Sequence

from dask.utils import format_bytes

from daskforest.core.tree.sampling import Sampling
from daskforest.core.tree.settings import TreeSettings
from daskforest.core.tree.structure import Tree
from daskforest.graph.dataset import Dataset
from daskforest.graph.plan import SURELY_FITS, choose_plan
from daskforest.graph.progress import Progress
from daskforest.graph.replicated import ReplicatedGrower
from daskforest.graph.sharded import ShardedGrower
from daskforest.graph.workers import local_memory

logger = logging.getLogger("daskforest")


class Trainer:
    """The table is encoded once, however often trees are grown from it."""

    def __init__(self, data: Dataset, sampling: Sampling, settings: TreeSettings) -> None:
        self._runner = runner = data.runner
        self.plan = choose_plan(
            data.n_rows, data.survey.table_bytes, runner.capacity, runner.client is not None
        )
        logger.info("%s", self.plan)
        if runner.verbose:
            print(f"Plan: {self.plan}", file=sys.stderr)
        self._grower = (
            ShardedGrower(data, sampling, settings)
            if self.plan.kind == "sharded"
            else ReplicatedGrower(data, sampling)
        )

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

            return self._grower.grow(settings, seeds, on_trees, keep or list)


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
        needed = 2 * tree_bytes * self._n_trees  # prediction derives a layout of about equal size
        if needed <= SURELY_FITS or needed <= (free := local_memory()):
            return
        leaves = len(tree.leaf_rows)
        most_leaves = max(leaves * free // needed, 2)
        raise MemoryError(
            f"{self._n_trees} trees of {format_bytes(tree_bytes)} each need about "
            f"{format_bytes(needed)} to be held and used, but this process has "
            f"{format_bytes(free)} free. Any one of these makes the forest fit: "
            f"n_estimators={max(self._n_trees * free // needed, 1)}, "
            f"max_leaf_nodes={most_leaves}, "
            f"min_samples_leaf={-(-int(tree.leaf_rows.sum(dtype='int64')) // most_leaves)}, or "
            f"max_depth={most_leaves.bit_length() - 1}."
        )
