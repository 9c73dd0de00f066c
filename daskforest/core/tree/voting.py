"""Finding each row's likeliest class without walking every tree.

A tree casts one vote, shared among the classes. Once a class leads by more than the votes that are
still to come, the other trees cannot change the answer.
"""

import math
from itertools import pairwise
from typing import Any

import numpy as np

from daskforest.core.jit import kernel
from daskforest.core.tree.forest import Forest

_MOST_COUNTS = 5
_MOST_KEPT = 0.8  # of the rows, for which it pays to copy them
_ROUNDING = 1e-6  # more than that of a sum, for each vote in it
# What it costs to count the votes and start on the remaining rows, in steps down a tree.
_COUNT, _COUNT_CELL = 200_000, 1.5


def add_votes(forest: Forest, X: Any, votes: np.ndarray, n_votes: int) -> None:
    """Add trees' class shares until each row's winner is sure. `forest` may be a batch from a
    forest of `n_votes` trees."""
    counts = _counts(forest, X)
    if not counts:
        return forest.add_values(X, votes)
    forest.part(slice(counts[0])).add_values(X, votes)
    rows, so_far = np.arange(len(X)), votes
    for start, stop in pairwise([*counts, len(forest)]):
        kept = np.empty(len(rows), np.int64)
        kept = kept[: _list_undecided(so_far, float(n_votes), kept)]
        if len(kept) <= _MOST_KEPT * len(rows):
            _put_rows(so_far, rows, votes)
            rows, so_far = rows.take(kept), so_far.take(kept, 0)
            X = X.take(kept, 0) if X.flags.c_contiguous else X[kept]
        forest.part(slice(start, stop)).add_values(X, so_far)
    _put_rows(so_far, rows, votes)


def _put_rows(some: np.ndarray, rows: np.ndarray, votes: np.ndarray) -> None:
    if some is not votes:
        record = f"V{votes.itemsize * votes.shape[1]}"  # so that NumPy copies a row at a time
        votes.view(record).put(rows, some.view(record))


def _counts(forest: Forest, X: Any) -> range:
    """After which trees it pays to count. No winner is sure until over half have voted."""
    if not isinstance(X, np.ndarray) or not len(X):
        return range(0)
    cost = _COUNT / len(X) + _COUNT_CELL * (X.shape[1] + forest.width)
    gap = math.ceil(max(cost / max(forest.mean_depth, 1), len(forest) / 2 / _MOST_COUNTS))
    return range(len(forest) // 2 + gap, len(forest) - gap // 2, gap)


@kernel
def _list_undecided(votes: np.ndarray, n_votes: float, out: np.ndarray) -> int:
    n = 0
    for row in range(len(votes)):
        first = second = cast = 0.0
        for share in votes[row]:
            first, second = max(first, share), max(second, min(first, share))
            cast += share
        out[np.uint64(n)] = row
        n += int(first - second <= n_votes * (1 + _ROUNDING) - cast)
    return n
