"""The order in which split nodes get their children: at once, or best first up to a budget."""

from typing import NamedTuple

import numpy as np

from daskforest.core.jit import step, varies

NONE = -1


class DepthFirst(NamedTuple):
    has_budget: bool = False


class BestFirst(NamedTuple):
    max_nodes: int
    heap: np.ndarray  # its size, then nodes from place 1


def best_first(max_leaves: int, n_rows: int) -> BestFirst:
    return BestFirst(2 * int(max_leaves) - 1, np.zeros(min(max_leaves, n_rows) + 2, np.int64))


@varies
def next_parent(
    frontier: DepthFirst, nodes: np.ndarray, split: int, n_nodes: int, n_pending: int
) -> int:
    """Given the node just split (or NONE), the node that now gets children (or NONE)."""
    return split


@next_parent.register
def _best_parent(
    frontier: BestFirst, nodes: np.ndarray, split: int, n_nodes: int, n_pending: int
) -> int:
    heap = frontier.heap
    if split != NONE:
        heap[0] = place = heap[0] + 1
        while place > 1 and _comes_before(nodes, split, heap[place // 2]):
            heap[place], place = heap[place // 2], place // 2
        heap[place] = split
    if n_pending or heap[0] == 0 or n_nodes >= frontier.max_nodes:
        return NONE
    best, last, size, place = heap[1], heap[heap[0]], heap[0] - 1, 1
    while 2 * place <= size:
        child = 2 * place
        child += int(child < size and _comes_before(nodes, heap[child + 1], heap[child]))
        if _comes_before(nodes, last, heap[child]):
            break
        heap[place], place = heap[child], child
    heap[0], heap[place] = size, last
    return best


@step
def _comes_before(nodes: np.ndarray, a: int, b: int) -> bool:
    if nodes[a].gain == nodes[b].gain:
        return nodes[a].key < nodes[b].key
    return nodes[a].gain > nodes[b].gain
