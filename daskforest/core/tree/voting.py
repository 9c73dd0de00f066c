"""Finding each row's likeliest class without walking every tree.

A tree casts one vote, shared among the classes. Once a class leads by more than the votes that are
still to come, the other trees cannot change the answer.
"""

import numpy as np

from daskforest.core.jit import kernel, read_only, step, subroutine
from daskforest.core.tree.batches import Batch, keep_rows

_MOST_COUNTS = 8
_CLASSES_A_WALK = 6  # counting a row's votes for this many takes half as long as a tree
_MOST_KEPT = 0.8  # of the rows, for which it pays to move them
_ROUNDING = 1e-6  # more than that of a sum, for each vote in it
_FEW_ROWS = 256  # for which NumPy is done before a kernel starts


@step
def is_time_to_count(last_count: int, n_walked: int, n_trees: int, n_classes: int) -> bool:
    """Whether enough trees have voted since the last count, and enough are left to repay one."""
    gap = max(n_trees // (2 * _MOST_COUNTS), 1 + n_classes // _CLASSES_A_WALK)
    return last_count + gap <= n_walked <= n_trees - gap


@subroutine
def drop_decided(batch: Batch, n_rows: int, votes: np.ndarray, n_votes: int) -> int:
    """Of the batch's first rows, keep at least those whose winner may change. Returns how many."""
    n = 0
    for place in range(n_rows):
        first = second = cast = 0.0
        for share in votes[np.uint32(batch.rows[place])]:
            first, second = max(first, share), max(second, min(first, share))
            cast += share
        batch.kept[np.uint64(n)] = place
        n += int(first - second <= n_votes * (1 + _ROUNDING) - cast)
    if n > _MOST_KEPT * n_rows:
        return n_rows
    keep_rows(batch, n)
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
