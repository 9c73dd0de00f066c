"""For `max_leaf_nodes`: a heap of the splits that could be made next, the greatest gain first.

`heap[0]` is its size, and the nodes' numbers follow.
"""

import numpy as np

from daskforest.core.jit import step


@step
def push(heap: np.ndarray, nodes: np.ndarray, node: int) -> None:
    heap[0] = place = heap[0] + 1
    while place > 1 and _comes_before(nodes, node, heap[place // 2]):
        heap[place], place = heap[place // 2], place // 2
    heap[place] = node


@step
def pop(heap: np.ndarray, nodes: np.ndarray) -> int:
    best, last = heap[1], heap[heap[0]]
    size, place = heap[0] - 1, 1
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
        return nodes[a].seed < nodes[b].seed
    return nodes[a].gain > nodes[b].gain
