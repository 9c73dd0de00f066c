"""Tasks that look at trees one by one: their own predictions, and the rows in their leaves."""

from typing import Any

import numpy as np

from daskforest.core.analysis.node_values import NodeValues, add_values_at
from daskforest.core.analysis.quantiles import LeafSamples
from daskforest.core.tree.forest import Forest
from daskforest.graph.applying import map_trees
from daskforest.graph.dataset import Dataset
from daskforest.graph.plan import SURELY_FITS
from daskforest.graph.rows import Rows, join_labels
from daskforest.graph.workers import local_memory
from daskforest.storage.forest import leaf_counts

TILE_ENTRIES = 1 << 22


def predict_each_tree(trees: Forest, features: Any, so_far: np.ndarray | None) -> np.ndarray:
    """Rows x trees x width, with no axis for a lone column."""
    values = np.zeros((len(trees), features.shape[0], trees.width))
    for tree, leaves, out in zip(trees.trees, trees.leaves(features).T, values, strict=True):
        add_values_at(NodeValues.stored(tree), leaves.copy(), out)
    by_row = (values[..., 0] if trees.width == 1 else values).swapaxes(0, 1)
    return by_row if so_far is None else np.hstack([so_far, by_row])


def gather_leaf_samples(data: Dataset, forest: Forest) -> LeafSamples:
    dtype = np.min_scalar_type(2 * max(leaf_counts(forest)) - 1)
    needed = data.n_rows * len(forest) * (2 * dtype.itemsize + 4)  # two copies, and the index
    if needed > SURELY_FITS and needed > (free := local_memory()):
        raise MemoryError(
            f"quantiles=True keeps the leaf of each of {data.n_rows:,} rows in each of "
            f"{len(forest):,} trees. That needs about {needed / 1e9:.1f} GB, but this process has "
            f"{free / 1e9:.1f} GB free. Use fewer trees or rows."
        )
    by_block = map_trees(data, _find_leaves, forest, None, dtype, label="Filling leaves")
    leaves = np.concatenate([piece for pieces in zip(*by_block, strict=True) for piece in pieces])
    targets, weights = join_labels(*data.map(_weighted_labels, None))
    return LeafSamples.of(targets, weights, leaves.reshape(len(forest), -1))


def _find_leaves(rows: Rows, _: None, trees: Forest, dtype: np.dtype) -> list[np.ndarray]:
    leaves = np.empty((len(trees), len(rows)), dtype)
    step = max(1, TILE_ENTRIES // len(trees))
    for start in range(0, len(rows), step):
        leaves[:, start : start + step] = trees.leaves(rows.X[start : start + step]).T
    return list(leaves if rows.weights is None else leaves.compress(rows.weights > 0, axis=1))


def _weighted_labels(rows: Rows, _: None) -> tuple:
    if rows.weights is None:
        return rows.y, np.ones(len(rows))
    kept = rows.weights > 0
    return rows.y[kept], rows.weights[kept]
