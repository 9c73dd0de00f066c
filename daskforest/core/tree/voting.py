"""Finding each row's likeliest class without walking every tree.

A tree casts one vote, shared among the classes. Once a class leads by more than the votes that are
still to come, the other trees cannot change the answer.
"""

import math
from typing import Any

import numpy as np

from daskforest.core.jit import kernel, read_only
from daskforest.core.tree.forest import Forest

_MOST_COUNTS = 5
_MOST_KEPT = 0.8  # of the rows, for which it pays to copy them
_ROUNDING = 1e-6  # more than that of a sum, for each vote in it
# What it costs to count the votes and start on the remaining rows, in steps down a tree.
_COUNT, _COUNT_CELL = 200_000, 0.7
_POLLED = 512  # rows, whose votes so far forecast when the next count will pay
_FEW_ROWS = 256  # for which NumPy is done before a kernel starts


def add_votes(forest: Forest, X: Any, votes: np.ndarray, n_votes: int) -> None:
    """Add trees' class shares until each row's winner is sure. `forest` may be a batch from a
    forest of `n_votes` trees."""
    counts = _counts(forest, X)
    if not counts:
        return forest.add_values(X, votes)
    forest.part(slice(start := counts[0])).add_values(X, votes)
    rows, so_far = np.arange(len(X)), votes
    while start < len(forest):
        kept = _undecided(so_far, n_votes)
        if len(kept) <= _MOST_KEPT * len(rows):
            _put_rows(so_far, rows, votes)
            rows, so_far = rows.take(kept), so_far.take(kept, 0)
            X = X.take(kept, 0) if X.flags.c_contiguous else X[kept]
        later = (at for at in counts if at > start and _will_pay(so_far, at - start, n_votes))
        stop = next(later, len(forest))
        forest.part(slice(start, stop)).add_values(X, so_far)
        start = stop
    _put_rows(so_far, rows, votes)


def _will_pay(votes: np.ndarray, n_more: int, n_votes: int) -> bool:
    """Whether enough rows will drop out after more trees, if those vote as the others have."""
    if not len(polled := votes[:: 1 + len(votes) // _POLLED]):
        return False
    forecast = polled * (1 + n_more / polled[0].sum())
    return len(_undecided(forecast, n_votes)) <= _MOST_KEPT * len(polled)


def _undecided(votes: np.ndarray, n_votes: int) -> np.ndarray:
    rows = np.empty(len(votes), np.int64)
    return rows[: _list_undecided(votes, float(n_votes), rows)]


def _put_rows(some: np.ndarray, rows: np.ndarray, votes: np.ndarray) -> None:
    if some is not votes:
        record = f"V{votes.itemsize * votes.shape[1]}"  # so that NumPy copies a row at a time
        votes.view(record).put(rows, some.view(record))


def _counts(forest: Forest, X: Any) -> range:
    """After which trees it pays to count. No winner is sure until over half have voted."""
    if not isinstance(X, np.ndarray) or len(X) < 2:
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


def winners(votes: np.ndarray) -> np.ndarray:
    """`votes.argmax(axis=1)`, which is slow on short rows. A row is all NaN, or has none."""
    if len(votes) < _FEW_ROWS:
        return votes.argmax(axis=1)
    found = np.empty(len(votes), np.intp)
    _find_winners(read_only(np.ascontiguousarray(votes, np.float64)), found)
    return found


@kernel
def _find_winners(votes: np.ndarray, out: np.ndarray) -> None:
    for row in range(len(votes)):
        winner, most = 0, votes[row, 0]
        for column in range(1, votes.shape[1]):
            share = votes[row, np.uint64(column)]
            winner += (column - winner) * (share > most)  # a branch would be mispredicted
            most = max(most, share)
        out[row] = winner
