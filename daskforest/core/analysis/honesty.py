"""Honest leaves: their values come from rows that had no say in the tree's splits."""

from dataclasses import replace

import numpy as np

from daskforest.core.jit import kernel
from daskforest.core.tree.structure import Tree


def fill_leaves(
    tree: Tree, rows: np.ndarray, leaves: np.ndarray, terms: np.ndarray, weights: np.ndarray
) -> Tree:
    """The tree with the means of `terms[rows]` in its leaves, given the leaf of each of the rows.

    A leaf that none of them reaches takes the means of the nearest node above it that some do.
    """
    is_split, width = tree.is_split, terms.shape[1]
    sums = np.zeros((tree.n_nodes, 1 + width))
    _sum_nodes(np.flatnonzero(is_split), rows, leaves, terms, weights, sums)
    at_leaves = sums[~is_split]
    return replace(
        tree,
        width=width,
        value_count=~is_split * np.uint8(width),
        value_column=np.tile(np.arange(width, dtype=np.uint8), len(at_leaves)),
        value=(at_leaves[:, 1:] / at_leaves[:, :1]).ravel(),
    )


@kernel
def _sum_nodes(
    splits: np.ndarray,
    rows: np.ndarray,
    leaves: np.ndarray,
    terms: np.ndarray,
    weights: np.ndarray,
    sums: np.ndarray,
) -> None:
    """Each node's weight, and then its sum of each term."""
    for i in range(len(rows)):
        row, leaf = rows[i], leaves[i]
        sums[leaf, 0] += weights[row]
        for term in range(terms.shape[1]):
            sums[leaf, 1 + term] += weights[row] * terms[row, term]
    for child in range(len(sums) - 1, 0, -1):
        for column in range(sums.shape[1]):
            sums[splits[(child - 1) // 2], column] += sums[child, column]
    for child in range(1, len(sums)):
        if sums[child, 0] == 0:
            for column in range(sums.shape[1]):
                sums[child, column] = sums[splits[(child - 1) // 2], column]
