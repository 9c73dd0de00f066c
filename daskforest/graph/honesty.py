"""Filling honest trees' leaves. Blocks find the leaves; the sums are then made in row order."""

import numpy as np

from daskforest.core.analysis.honesty import fill_leaves
from daskforest.core.tree.forest import Forest
from daskforest.core.tree.sampling import FILLING, Sampler, Sampling
from daskforest.core.tree.structure import Tree
from daskforest.graph.applying import map_trees
from daskforest.graph.dataset import Dataset
from daskforest.graph.out_of_bag import MASK_ENTRIES
from daskforest.graph.rows import Rows
from daskforest.graph.spans import in_groups
from daskforest.storage.forest import seeds_of

ENTRIES_AT_ONCE = 1 << 26  # rows x trees, of which a quarter come back

Found = list[tuple[np.ndarray, np.ndarray]]  # for each tree: the rows that fill it, and where


def fill_forest(
    data: Dataset, sampling: Sampling, trees: list[Tree], terms: np.ndarray, weights: np.ndarray
) -> list[Tree]:
    """`terms` is what the leaves average, for each row of the table."""
    filled = []
    for some in in_groups(trees, 1 + ENTRIES_AT_ONCE // data.n_rows):
        blocks = map_trees(data, _find_leaves, Forest(some), sampling, label="Filling leaves")
        for tree, *found in zip(some, *blocks, strict=True):
            rows, leaves = map(np.concatenate, zip(*found, strict=True))
            filled.append(fill_leaves(tree, rows, leaves, terms, weights))
    return filled


def _find_leaves(rows: Rows, sampler: Sampler, forest: Forest) -> Found:
    found, size = Found(), 1 + MASK_ENTRIES // len(rows)
    for start in range(0, len(forest), size):
        some = forest[start : start + size]
        mask = sampler.counts(seeds_of(some)) == FILLING
        for ours, leaves in zip(
            map(np.flatnonzero, mask), some.leaves(rows.X, mask).T, strict=True
        ):
            found.append((rows.first_row + ours, leaves[ours]))
    return found
