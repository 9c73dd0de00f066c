"""How much one tree's error grows when some of its rows' features come from other rows.

A row can only change leaf if its path tests a replaced feature and the new value differs, so only
those rows are walked again: at most a tree's depth for each row, however many features there are.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

from daskforest.core.forest import Forest
from daskforest.core.jit import kernel, step
from daskforest.core.residuals import Truth, subtract_truth
from daskforest.core.tree import LEAF, Tree

TILE_CELLS = 1 << 19


def error_increases(
    tree: Tree,
    X: Any,
    truth: Truth,
    rows: np.ndarray,
    donors: Any,
    picks: Sequence[np.ndarray],
    membership: sparse.csr_array,
) -> np.ndarray:
    """For each set of features, the weighted sum over `rows` of the rise in squared error.

    `membership` is features x sets. In repeat r, row `rows[i]` borrows from `donors[picks[r][i]]`;
    the result is the mean over repeats. X and `donors` have one dtype, and are CSR or row-major.
    """
    increases = np.zeros(membership.shape[1])
    if tree.n_nodes == 1:
        return increases
    tree, columns = _without_unused_features(tree)
    forest, splits = Forest([tree]), np.flatnonzero(tree.is_split)
    split_feature = tree.feature[splits].astype(np.intp)
    by_feature = membership[columns]
    by_set = by_feature.tocsc()

    capacity = max(1, TILE_CELLS // max(len(columns), forest.width))
    tile_rows = max(1, min(capacity, 8 * TILE_CELLS // len(increases)))
    mixed, origin = np.empty((capacity, len(columns)), X.dtype), np.empty((capacity, 2), np.intp)
    for start in range(0, len(rows), tile_rows):
        tile = slice(start, start + tile_rows)
        own = _dense(X, rows[tile], columns)
        tile_truth = Truth(*(array[rows[tile]] for array in truth))
        errors = np.empty(len(own))
        _squared_errors(forest.predict(own), tile_truth, errors)

        tested = np.zeros((len(own), len(increases)), bool)
        leaves = forest.leaves(own).ravel()
        _mark_tested(leaves, splits, split_feature, by_feature.indptr, by_feature.indices, tested)
        pairs = np.argwhere(tested)
        for pick in picks:
            borrowed, done = _dense(donors, pick[tile], columns), 0
            while done < len(pairs):
                done, n_mixed = _mix_rows(
                    own, borrowed, pairs, done, by_set.indptr, by_set.indices, mixed, origin
                )
                values = forest.predict(mixed[:n_mixed])
                _add_increases(values, origin, tile_truth, errors, increases)
    return increases / len(picks)


def _without_unused_features(tree: Tree) -> tuple[Tree, np.ndarray]:
    """Rows are copied, so on a wide table it pays to copy only the columns that the tree reads."""
    is_used = np.bincount(np.concatenate([tree.feature[tree.is_split], tree.ordered_features])) > 0
    number = np.cumsum(is_used) - 1
    feature = np.where(tree.is_split, number[tree.feature], LEAF).astype(tree.feature.dtype)
    ordered = number[tree.ordered_features].astype(tree.ordered_features.dtype)
    return replace(tree, feature=feature, ordered_features=ordered), np.flatnonzero(is_used)


def _dense(X: Any, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    if sparse.issparse(X):
        return X[rows][:, columns].toarray()
    return X.take(rows, axis=0) if len(columns) == X.shape[1] else X[np.ix_(rows, columns)]


@kernel
def _mark_tested(
    leaves: np.ndarray,
    splits: np.ndarray,
    split_feature: np.ndarray,
    first_set: np.ndarray,
    sets: np.ndarray,
    tested: np.ndarray,
) -> None:
    for row in range(len(leaves)):
        node = leaves[row]
        while node > 0:
            split = (node - 1) >> 1
            feature, node = split_feature[split], splits[split]
            for entry in range(first_set[feature], first_set[feature + 1]):
                tested[row, sets[entry]] = True


@kernel
def _mix_rows(
    own: np.ndarray,
    borrowed: np.ndarray,
    pairs: np.ndarray,
    done: int,
    first_member: np.ndarray,
    members: np.ndarray,
    mixed: np.ndarray,
    origin: np.ndarray,
) -> tuple[int, int]:
    """Write a row for each (row, set) pair that the borrowing changes, until `mixed` is full."""
    n_mixed = 0
    while done < len(pairs) and n_mixed < len(mixed):
        row, chosen = pairs[done, 0], pairs[done, 1]
        done += 1
        entries, differs = range(first_member[chosen], first_member[chosen + 1]), False
        for entry in entries:
            differs |= own[row, members[entry]] != borrowed[row, members[entry]]
        if differs:
            for column in range(own.shape[1]):
                mixed[n_mixed, column] = own[row, column]
            for entry in entries:
                mixed[n_mixed, members[entry]] = borrowed[row, members[entry]]
            origin[n_mixed, 0], origin[n_mixed, 1] = row, chosen
            n_mixed += 1
    return done, n_mixed


@kernel
def _squared_errors(values: np.ndarray, truth: Truth, errors: np.ndarray) -> None:
    for row in range(len(values)):
        errors[row] = _squared_error(values, row, truth, row)


@kernel
def _add_increases(
    values: np.ndarray, origin: np.ndarray, truth: Truth, errors: np.ndarray, increases: np.ndarray
) -> None:
    for place in range(len(values)):
        row, chosen = origin[place, 0], origin[place, 1]
        increase = _squared_error(values, place, truth, row) - errors[row]
        increases[chosen] += truth.weight[row] * increase


@step
def _squared_error(values: np.ndarray, place: int, truth: Truth, row: int) -> float:
    subtract_truth(values, place, truth, row)
    error = 0.0
    for column in range(values.shape[1]):
        error += values[place, column] ** 2
    return error
