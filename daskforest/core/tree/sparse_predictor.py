"""Walking sparse rows by looking only at their non-zeros.

Trees on sparse columns are deep, but a row mostly goes the way that zero does. A *path* starts at
the root, or where a non-zero turns off another path, and follows zero to a leaf. Splits are taken
parents first, and each moves the rows that turn off there from its own path to a new one.
"""

from typing import Any, NamedTuple

import numpy as np

from daskforest.core.jit import kernel, step
from daskforest.core.tree.layout import Layout
from daskforest.core.tree.routing import goes_left
from daskforest.core.tree.unpacking import Unpacked, collect, space_for_tree, unpack

U = np.uint64


class SparseBatch(NamedTuple):
    """A CSC matrix without duplicates."""

    indptr: np.ndarray
    indices: np.ndarray
    data: np.ndarray
    offsets: np.ndarray  # for `unpack`: twice each column's feature, plus `missing_left`


class Paths(NamedTuple):
    """A path is named by the place of the split that it turns off at, and the root's by 0."""

    of_split: np.ndarray
    leaf: np.ndarray  # the link at which each path ends
    of_row: np.ndarray
    picked: np.ndarray  # space for a list of rows


def walk_sparse(
    layout: Layout, X: Any, mask: np.ndarray, sums: np.ndarray, leaves: np.ndarray
) -> None:
    """As `walk_rows`, for trees that order no categories."""
    X = X.tocsc(copy=True)
    X.sum_duplicates()
    offsets = np.add.outer(2 * layout.features, [0, 1]).astype(np.uint32)
    batch = SparseBatch(X.indptr.astype(np.int64), X.indices.astype(np.int32), X.data, offsets)
    tree = space_for_tree(layout, X.dtype)
    paths = Paths(*np.empty((2, len(tree.splits)), np.int32), *np.empty((2, X.shape[0]), np.int32))
    _walk_trees(layout, batch, mask, sums, leaves, tree, paths)


@kernel
def _walk_trees(
    layout: Layout,
    batch: SparseBatch,
    mask: np.ndarray,
    sums: np.ndarray,
    leaves: np.ndarray,
    tree: Unpacked,
    paths: Paths,
) -> None:
    for number in range(len(layout.trees)):
        stored = layout.trees[number]
        unpack(stored, layout.column_of, batch.offsets, len(leaves) > 0, tree)
        for row in range(len(paths.of_row)):
            paths.of_row[row] = 0
        _extend(paths, 0, tree.splits[0].children[1])
        for place in range(1, 1 + stored.n_nodes // 2):
            _turn_off(tree.splits, place, batch, paths)
        n_picked = 0
        for row in range(len(paths.of_row)):
            paths.of_row[U(n_picked)] = paths.leaf[U(paths.of_row[row])]
            paths.picked[U(n_picked)] = row
            n_picked += len(mask) == 0 or mask[number, row]
        collect(stored, tree, paths.picked[:n_picked], paths.of_row, sums, leaves[:, number:])


@step
def _turn_off(splits: np.ndarray, place: int, batch: SparseBatch, paths: Paths) -> None:
    split, path = splits[place], paths.of_split[place]
    threshold, feature, missing_left = split.threshold, split.offset >> 1, split.offset & 1 > 0
    zero_left = goes_left(0.0, threshold, False)
    _extend(paths, path, split.children[1 - zero_left])
    _extend(paths, place, split.children[int(zero_left)])
    for entry in range(U(batch.indptr[feature]), U(batch.indptr[feature + 1])):
        row = U(batch.indices[entry])
        if paths.of_row[row] == path:
            turns = goes_left(batch.data[entry], threshold, missing_left) != zero_left
            paths.of_row[row] = place if turns else path


@step
def _extend(paths: Paths, path: int, link: int) -> None:
    """Without a branch: no split has place 0, and a path is extended to its leaf last."""
    paths.of_split[U(max(link >> 1, 0))] = path
    paths.leaf[U(path)] = link
