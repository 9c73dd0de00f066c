"""Sending a node's rows to its children, and noting the split that does so."""

import numpy as np

from daskforest.core.arrays.moving import partition
from daskforest.core.arrays.vectors import (
    broadcast,
    greatest,
    least,
    maximum,
    minimum,
    vectorised_int32,
    within,
)
from daskforest.core.jit import step
from daskforest.core.tree.features import Splitter
from daskforest.core.tree.monotonic import bound_children
from daskforest.core.tree.nodes import NodeRows, Record, start_child
from daskforest.core.tree.search import Problem
from daskforest.core.tree.table import NO_RANK


@step
def keep_missing_right(splitter: Splitter, best: Record, drawn: Record) -> None:
    """A split of missing values from all the others has one form: they go right."""
    if drawn.missing_left and splitter.room_below() and best.rank == drawn.low:
        drawn.missing_left, best.rank, best.is_loaded = False, drawn.high - 1, False
        best.left_value, best.right_value = best.right_value, best.left_value


@step
def partition_rows(
    rows: NodeRows, ranks: np.ndarray, threshold: int, children: NodeRows
) -> tuple[int, int, int]:
    """Copy the rows that go left to the front of `children`, and the others to the back.

    Returns how many go left, and the ranks on either side of the threshold.
    """
    n, n_left = len(rows.ids), 0
    # Counted round from just above the threshold, the ranks on either side come first and last.
    first, last = broadcast(np.int32(NO_RANK)), broadcast(np.int32(0))
    for i in vectorised_int32(0, n):
        turned = within(i, ranks[i], ranks[0]) - (threshold + 1) & NO_RANK
        first, last = minimum(turned, first), maximum(turned, last)
    below = int(greatest(last)) + int(threshold) + 1 & NO_RANK
    above = int(least(first)) + int(threshold) + 1 & NO_RANK
    for output in range(np.uint64(len(rows.targets))):
        source = rows.ids, rows.weights, rows.targets[output]
        target = children.ids, children.weights, children.targets[output]
        n_left = partition(ranks, n, threshold, source, target)
    return n_left, below if n_left else -1, above if n_left < n else NO_RANK


@step
def note_split(
    problem: Problem, splitter: Splitter, sides: tuple[int, int, int], left: Record, right: Record
) -> None:
    """Fill in the node and start its children. `sides` is what `partition_rows` returned."""
    node, best, drawn = problem.node, problem.best.split[0], problem.best.drawn[0]
    n_left, below, above = sides
    node.feature, node.gain = drawn.feature, best.score * problem.stats.gain_unit
    shift = splitter.room_below() * drawn.missing_left
    node.rank_below, node.rank_above = below - shift, above - shift
    if drawn.has_missing and not drawn.missing_left and above == drawn.high:
        node.threshold = np.inf
    else:
        node.threshold = splitter.threshold_of(drawn, node.rank_below, node.rank_above)
    # Missing values that the node never saw follow its larger child.
    node.missing_left = drawn.missing_left if drawn.has_missing else 2 * n_left > node.n_rows

    start_child(node, 0, int(np.int64(node.start)), n_left, left)
    start_child(node, 1, node.start + n_left, node.n_rows - n_left, right)
    bound_children(problem.rules.signs, drawn.feature, best, left, right)
