"""Checks on a tree from outside. Kernels test no bounds, so every index is tested here."""

import numpy as np

from daskforest.core.tree.structure import LEAF, Tree
from daskforest.storage.container import require

INDEXES = ("feature", "value_count", "value_column", "ordered_features", "category_count")
INTEGERS = (*INDEXES, "category_position", "leaf_rows")


def check_tree(tree: Tree, n_features: int, n_categories: dict[int, int], dense: bool) -> None:
    """Raise ValueError unless it is a proper tree. In a `dense` one, no value is left out."""
    for name, array in tree.arrays().items():
        kinds = "b" if name == "missing_left" else "iu" if name in INTEGERS else "iuf"
        usable = array.ndim == 1 and array.dtype.kind in kinds and array.dtype != np.uint64
        require(usable, f"a tree's {name} has the wrong type")
    _check_nodes(tree, n_features)
    _check_values(tree, dense)
    _check_categories(tree, n_categories)


def _within(array: np.ndarray, least: float, greatest: float) -> bool:
    """False for NaN."""
    return not len(array) or (array.min().item() >= least and array.max().item() <= greatest)


def _check_nodes(tree: Tree, n_features: int) -> None:
    require(_within(tree.feature, LEAF, n_features - 1), "a tree splits on an unknown feature")
    splits = np.flatnonzero(tree.is_split)
    n_splits = len(splits)
    # With every child after its parent, each walk ends, and ends at a leaf.
    is_tree = tree.n_nodes == 2 * n_splits + 1 and (splits <= 2 * np.arange(n_splits)).all()
    require(is_tree, "a tree's nodes do not form a tree")
    require(
        len(tree.threshold) == len(tree.missing_left) == len(tree.gain) == n_splits
        and len(tree.leaf_rows) == len(tree.leaf_weight) == len(tree.leaf_impurity) == n_splits + 1
        and len(tree.value_count) == tree.n_nodes,
        "a tree's arrays differ in length",
    )
    require(not np.isnan(tree.threshold).any(), "a tree has a threshold that is not a number")
    require(_within(tree.leaf_rows, 1, 2**53), "a tree has a leaf with no rows")
    weighed = (tree.leaf_weight > 0).all() and np.isfinite(tree.leaf_weight).all()
    require(weighed, "a tree has a leaf with an impossible weight")
    known = not np.isnan(tree.gain).any() and not np.isnan(tree.leaf_impurity).any()
    require(known, "a tree has an impurity that is not a number")


def _check_values(tree: Tree, dense: bool) -> None:
    counts = tree.value_count
    require(
        _within(counts, 0, tree.width)
        and _within(counts[~tree.is_split], tree.width if dense else 1, tree.width)
        and counts.sum(dtype=np.int64) == len(tree.value) == len(tree.value_column),
        "a tree's values do not match their counts",
    )
    require(_within(tree.value_column, 0, tree.width - 1), "a tree has a value for no output")
    require(np.isfinite(tree.value).all(), "a tree has a value that is not finite")


def _check_categories(tree: Tree, n_categories: dict[int, int]) -> None:
    features, counts = tree.ordered_features.tolist(), tree.category_count.tolist()
    require(
        features == sorted(set(features))
        and counts == [n_categories.get(feature) for feature in features]
        and sum(counts) == len(tree.category_position),
        "a tree orders categories that the model does not have",
    )
    for positions in tree.category_orders().values():
        require(_within(positions, -1, len(positions) - 1), "a tree puts a category out of range")
