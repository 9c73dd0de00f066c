"""Summing a forest's results over rows, where the rows are."""

from collections.abc import Callable
from itertools import product
from operator import call
from typing import Any

import numpy as np

from daskforest.core.tree.forest import Forest
from daskforest.graph.blocks import Blocks, is_lazy
from daskforest.graph.runner import Runner, run_on_threads
from daskforest.graph.sending import kept_on_cluster, within_graph
from daskforest.graph.spans import even_spans
from daskforest.graph.tasks import merged, share, tasks
from daskforest.graph.workers import count_threads
from daskforest.storage.forest import StoredForest, leaf_counts

TASK_ROWS, TASK_LEAVES = 1 << 14, 1 << 15

Total = Callable[[Forest, Any], np.ndarray]  # (trees, features)


def sum_over_blocks(
    total: Total, forest: Forest, X: Any, encode: Callable, n_jobs: int | None
) -> np.ndarray:
    """The sum of `total(trees, encode(block))` over blocks of rows and batches of trees."""
    if not is_lazy(X):
        features = encode(X)
        if isinstance(forest, StoredForest) and forest.stays_in_memory:
            [forest] = forest.batches()  # or each slice would read its trees again

        def sum_from(start: int, trees: slice) -> np.ndarray:
            return total(forest[trees], features[start : start + TASK_ROWS])

        # Threads have no say in the runs, so that they change no bit of the sum.
        runs = even_spans(len(forest), 1 + sum(leaf_counts(forest)) // TASK_LEAVES)
        starts = range(0, features.shape[0] or 1, TASK_ROWS)
        parts = tasks("total", sum_from, product(starts, runs))
        whole = [merged("add-totals", _add, parts)]
        return run_on_threads(whole, count_threads(n_jobs), lambda _: None)[0]
    with Runner(n_jobs, lazy=True) as runner:
        blocks, shared = Blocks.of(X).map(encode).parts, share(total, "total")
        client = runner.client
        batches = (
            kept_on_cluster(forest, client) if client else within_graph(forest, runner.capacity)
        )
        calls = [(shared, trees, block) for block in blocks for trees in batches]
        return runner.compute([merged("add-totals", _add, tasks("total", call, calls))])[0]


def _add(*totals: np.ndarray) -> np.ndarray:
    return np.sum(totals, axis=0)
