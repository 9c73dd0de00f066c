"""The one walk down the trees.

Rows step down together, a level at a time and without branches, so the processor overlaps their
cache misses and has nothing to mispredict.
"""

import numpy as np

from daskforest.core.jit import kernel, step
from daskforest.core.layout import FIRST_ENTRY, FIRST_NODE, FIRST_ORDER, Layout

U = np.uint64
GROUP = 256  # rows that step together; their features stay in the fastest cache
_BLIND_STEPS = 3  # between looks at which rows have arrived


def walking_space() -> np.ndarray:
    return np.empty((5, GROUP + 1), np.uint32)


@step
def _next_node(nodes: tuple, cells: np.ndarray, first_cell: int, node: int, gaps: bool) -> int:
    words, floats, column_bits = nodes
    link = U(words[U(2) * node + U(1)])
    x = cells[first_cell + (link & ((U(1) << column_bits) - U(1)))]
    goes_right = U(x > floats[U(2) * node])
    if gaps:
        goes_right |= U(x != x) & (link >> column_bits)
    return (link >> (column_bits + U(1))) + goes_right  # type: ignore[return-value]


@step
def _descend(nodes: tuple, cells: np.ndarray, n: int, space: np.ndarray, gaps: bool) -> None:
    """Take n rows from the root to their leaves."""
    places, first_cells, at, leaves = space[0], space[1], space[2], space[3]
    while n:
        for _ in range(_BLIND_STEPS):
            for i in range(U(n)):
                at[i] = _next_node(nodes, cells, first_cells[i], at[i], gaps)
        moving = U(0)
        for i in range(U(n)):
            place, first_cell, node = places[i], first_cells[i], at[i]
            leaves[place] = after = _next_node(nodes, cells, first_cell, node, gaps)
            places[moving], first_cells[moving], at[moving] = place, first_cell, after
            moving += U(after != node)
        n = np.int64(moving)  # type: ignore[assignment]


@step
def _place_levels(layout: Layout, tree: int, X: np.ndarray, start: int, stop: int) -> None:
    first = layout.starts[tree, FIRST_ORDER]
    for order in range(first, layout.starts[tree + 1, FIRST_ORDER]):
        feature, spare = U(layout.orders[order, 0]), U(layout.n_used + order - first)
        positions = layout.positions[layout.orders[order, 1] : layout.orders[order, 2]]
        for row in range(U(start), U(stop)):
            code = X[row, feature]
            X[row, spare] = positions[U(int(code))] if 0 <= code < len(positions) else np.nan


@kernel
def walk(
    layout: Layout,
    trees: tuple[int, int],
    block: tuple[np.ndarray, np.ndarray, bool],
    mask: np.ndarray,
    sums: np.ndarray,
    leaves: np.ndarray,
    space: np.ndarray,
) -> None:
    """Walk a range of trees, in order, and add to `sums` or fill `leaves`, whichever has rows.

    `block` is a C-ordered matrix as (read-only and flat, writable if it has spare columns, whether
    it may hold NaN). `mask`, unless empty, picks the rows for each tree.
    """
    cells, X, gaps = block
    n_rows = max(len(sums), len(leaves))
    n_columns, picked = len(cells) // n_rows, space[4]
    for tree in range(trees[0], trees[1]):
        first = 2 * layout.starts[tree, FIRST_NODE]
        words = layout.words[first:]
        nodes = words, layout.floats[first:], U(layout.column_bits)
        first_entry = U(layout.starts[tree, FIRST_ENTRY])
        for start in range(0, n_rows, GROUP):
            stop, n = min(start + GROUP, n_rows), U(0)
            _place_levels(layout, tree, X, start, stop)
            for row in range(U(start), U(stop)):
                picked[n], space[0, n], space[1, n], space[2, n] = row, n, row * U(n_columns), 0
                n += U(len(mask) == 0 or mask[U(tree - trees[0]), row])
            if gaps:
                _descend(nodes, cells, np.int64(n), space, True)  # type: ignore[arg-type]
            else:
                _descend(nodes, cells, np.int64(n), space, False)  # type: ignore[arg-type]
            for i in range(n):
                row, leaf = picked[i], space[3, i]
                if len(leaves):
                    leaves[row, U(tree - trees[0])] = leaf
                    continue
                entry = first_entry + U(words[U(2) * leaf] & layout.entry_mask)
                if sums.shape[1] == 1:
                    sums[row, 0] += layout.entry_value[entry]
                    continue
                while True:
                    column = layout.entry_column[entry]
                    sums[row, column >> 1] += layout.entry_value[entry]
                    if not column & 1:
                        break
                    entry += U(1)
