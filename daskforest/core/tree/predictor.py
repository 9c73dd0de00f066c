"""Walking rows down the trees where they are stored, with nothing to prepare.

Many walks, each of one row down one tree, take their steps in turn, so that the processor overlaps
their cache misses. For many rows, `batch_predictor` is quicker.
"""

from typing import Any

import numpy as np

from daskforest.core.jit import kernel, step, subroutine
from daskforest.core.tree.addresses import read_integer, read_real
from daskforest.core.tree.layout import Layout, first_entry, split_number
from daskforest.core.tree.routing import category_position, goes_left
from daskforest.core.tree.structure import LEAF

U = np.uint64
WALKS_AT_ONCE = 128
# A walk carries what each step needs of its tree, and the feature and value that it tests.
_WALK_FIELDS = "tree", "features", "thresholds", "first_block", "row", "node", "feature"
WALK = np.dtype((np.record, [(name, "i8") for name in _WALK_FIELDS] + [("x", "f8")]))


def walk_rows(
    layout: Layout, X: np.ndarray, mask: np.ndarray, sums: np.ndarray, leaves: np.ndarray
) -> None:
    """Add to `sums` in tree order, or fill `leaves` if it has rows.

    `mask`, unless empty, picks the rows for each tree.
    """
    walks, moving = np.empty(WALKS_AT_ONCE, WALK), np.empty(WALKS_AT_ONCE, np.uint32)
    X = np.array(X, order="C")  # a copy brings wide rows into cache sooner than the steps would
    _walk_trees(layout, X, mask, sums, leaves, walks, moving)


@kernel
def _walk_trees(
    layout: Layout,
    X: np.ndarray,
    mask: np.ndarray,
    sums: np.ndarray,
    leaves: np.ndarray,
    walks: np.ndarray,
    moving: np.ndarray,
) -> None:
    n_walks = 0
    for number in range(len(layout.trees)):
        tree = layout.trees[number]
        for row in range(len(X)):
            walk = walks[U(n_walks)]
            walk.tree, walk.row, walk.node = number, row, 0
            walk.features, walk.thresholds = tree.feature, tree.threshold
            walk.first_block = tree.first_block
            n_walks += len(mask) == 0 or mask[number, row]
            if n_walks == len(walks) or (number == len(layout.trees) - 1 and row == len(X) - 1):
                _descend(layout, X, walks[:n_walks], moving)
                _collect(layout, walks[:n_walks], sums, leaves)
                n_walks = 0


@subroutine
def _descend(layout: Layout, X: np.ndarray, walks: np.ndarray, moving: np.ndarray) -> None:
    for index in range(len(walks)):
        moving[index] = index
    n_moving = len(walks)
    while n_moving:
        n_left = 0
        for i in range(n_moving):
            walk = walks[moving[i]]
            walk.feature = read_integer(walk.features, walk.node)
            moving[U(n_left)] = moving[i]  # and overwritten if at a leaf, which needs no branch
            n_left += walk.feature != LEAF
        n_moving = n_left
        for i in range(n_moving):  # the shorter a loop, the more of its cache misses overlap
            walk = walks[moving[i]]
            walk.x = X[U(walk.row), U(walk.feature)]
        for i in range(n_moving):
            walk = walks[moving[i]]
            walk.node = _child(layout, walk)


@step
def _child(layout: Layout, walk: Any) -> int:
    x = walk.x
    column = layout.column_of[U(walk.feature)]
    if column < layout.orders.shape[1]:
        x = category_position(x, layout.orders[U(walk.tree), U(column)])
    split = split_number(layout.blocks, walk.first_block, walk.node)
    # Most values are not missing, and then a cache miss is saved.
    missing_left = x != x and read_integer(layout.trees[U(walk.tree)].missing_left, split) > 0
    return 2 * split + 2 - goes_left(x, read_real(walk.thresholds, split), missing_left)


@step
def _collect(layout: Layout, walks: np.ndarray, sums: np.ndarray, leaves: np.ndarray) -> None:
    for walk in walks:
        if len(leaves):
            leaves[U(walk.row), U(walk.tree)] = walk.node
            continue
        tree = layout.trees[U(walk.tree)]
        first = first_entry(layout.blocks, tree, walk.node)
        for entry in range(first, first + read_integer(tree.value_count, walk.node)):
            column = read_integer(tree.value_column, entry)
            sums[U(walk.row), U(column)] += read_real(tree.value, entry)
