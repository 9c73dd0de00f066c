"""Growing the trees that a store lacks, and reading all that it holds."""

import logging
from collections.abc import Sequence

from dask.utils import format_bytes

from daskforest.core.tree.forest import Forest
from daskforest.core.tree.settings import TreeSettings
from daskforest.graph.runner import Runner
from daskforest.graph.spans import in_groups
from daskforest.graph.tasks import tasks
from daskforest.graph.training import Trainer
from daskforest.graph.workers import local_memory
from daskforest.storage.forest import StoredForest, StoredTree, size_of
from daskforest.storage.store import TreeFolder, TreeSize

TASKS_PER_THREAD = 4

logger = logging.getLogger("daskforest")


def grow_into(
    folder: TreeFolder,
    runner: Runner,
    trainer: Trainer,
    settings: TreeSettings,
    seeds: Sequence[int],
) -> list[StoredTree]:
    sizes = _whole_trees(folder, runner, sorted(folder.seeds().intersection(seeds)))
    if sizes:
        logger.info("%s already holds %d of the %d trees.", folder.store, len(sizes), len(seeds))
    missing = [seed for seed in seeds if seed not in sizes]
    sizes.update(zip(missing, trainer.grow(settings, missing, folder.write), strict=True))
    return [StoredTree(folder, seed, *sizes[seed]) for seed in seeds]


def in_memory(forest: Forest) -> Forest:
    """For what cannot go through a stored forest a batch at a time."""
    if not isinstance(forest, StoredForest):
        return forest
    needed, free = 2 * size_of(forest), local_memory()  # the trees, and what is made of them
    if needed > free:
        raise MemoryError(
            f"This needs all {len(forest):,} trees of {forest.folder.store} in memory, about "
            f"{format_bytes(needed)}, but {format_bytes(free)} is free: enough for "
            f"{len(forest) * free // needed:,} of them."
        )
    return forest.read()


def _whole_trees(folder: TreeFolder, runner: Runner, seeds: list[int]) -> dict[int, TreeSize]:
    """The workers read each tree, so that a damaged one is grown again."""
    groups = in_groups(seeds, 1 + len(seeds) // (TASKS_PER_THREAD * runner.capacity.n_threads))
    checks = tasks("check-trees", _measure, [(folder, group) for group in groups])
    parts = runner.compute(checks, "Checking stored trees" if checks else None)
    return {seed: size for part in parts for seed, size in part.items() if size is not None}


def _measure(folder: TreeFolder, seeds: list[int]) -> dict[int, TreeSize | None]:
    return {seed: folder.measure(seed) for seed in seeds}
