"""The tasks that predict one block's rows from the trees that did not draw them."""

from collections.abc import Callable
from typing import Any

import numpy as np

from daskforest.core.tree.forest import Forest
from daskforest.core.tree.sampling import Sampler
from daskforest.graph.rows import Rows
from daskforest.storage.forest import seeds_of

MASK_ENTRIES = 1 << 22

Sums = tuple[np.ndarray, np.ndarray]  # each row's summed values, and its number of trees


def add_out_of_bag(rows: Rows, sampler: Sampler, forest: Forest, so_far: Sums | None) -> Sums:
    if so_far is None:
        total, n_trees = np.zeros((len(rows), forest.width)), np.zeros(len(rows), np.int64)
    else:
        total, n_trees = so_far[0].copy(), so_far[1].copy()
    X = rows.X if rows.X.dtype.kind == "f" else rows.X.astype(np.float64)
    step = max(MASK_ENTRIES // len(rows), 1)
    for start in range(0, len(forest), step):
        some = forest[start : start + step]
        mask = sampler.counts(seeds_of(some)) == 0
        some.add_values(X, total, mask)
        n_trees += mask.sum(axis=0)
    return total, n_trees


def finish_out_of_bag(function: Callable, arguments: tuple, sums: Sums, rows: Rows) -> Any:
    total, n_trees = sums
    with np.errstate(invalid="ignore"):
        mean = total / n_trees[:, None]
    return function(mean, rows, *arguments)
