"""The one walk down the trees.

Rows step down together, a level at a time and without branches, so the processor overlaps their
cache misses and has nothing to mispredict. The top of a tree has so few nodes that it is quicker
still to test every row at all of them, with vector instructions, in a copy of the rows by column.
"""

from functools import cache
from typing import NamedTuple

import numpy as np

from daskforest.core.jit import Index, kernel, step, subroutine
from daskforest.core.tree.layout import FIRST_ENTRY, FIRST_NODE, FIRST_ORDER, ROOT, Layout
from daskforest.core.tree.simd import ENTRANTS, PADDING, tournament

U = np.uint64
GROUP = 512  # rows that step together; their features stay in the fastest caches
_STEPS = 4  # between looks at which rows have arrived
ROWS, NODES, _ARRIVED, DONE_ROWS, DONE_NODES = 0, 2, 4, 5, 6  # the first two are double


_LINE = GROUP + 16  # between a group's columns, so that they do not share cache sets
_COLUMNS_A_TREE = 1.5  # can be copied in the time that the top of a tree saves


class Top(NamedTuple):
    """A tree's first levels, complete and numbered from 1, and the rows that go through them."""

    offsets: np.ndarray  # of each node's column
    thresholds: np.ndarray
    nodes: np.ndarray
    columns: np.ndarray  # for each group of rows in turn; empty if the copy would not pay


def walking_space() -> tuple[np.ndarray, np.ndarray]:
    return np.empty((7, GROUP + PADDING), np.uint32), np.empty(GROUP)


def top_space(n_rows: int, n_columns: int, n_trees: int, dtype: np.dtype) -> Top:
    if n_rows < ENTRANTS or n_columns > _COLUMNS_A_TREE * n_trees:
        return _no_top(dtype)
    offsets, thresholds = np.empty(ENTRANTS, np.int64), np.empty(ENTRANTS, dtype)
    columns = np.zeros(-(-n_rows // GROUP) * n_columns * _LINE, dtype)
    return Top(offsets, thresholds, np.empty(2 * ENTRANTS, np.uint32), columns)


@cache
def _no_top(dtype: np.dtype) -> Top:
    return Top(*(np.empty(0, kind) for kind in (np.int64, dtype, np.uint32, dtype)))


@step
def _read_top(nodes: tuple, n_used: int, gaps: bool, top: Top) -> None:
    """Rows stop early at a leaf, at a spare column, and where gaps would go left."""
    words, floats, column_bits = nodes
    top.nodes[1] = ROOT
    for place in range(1, ENTRANTS):
        node = U(top.nodes[place])
        link, threshold = U(words[U(2) * node + U(1)]), floats[U(2) * node]
        column, left = link & ((U(1) << column_bits) - U(1)), link >> (column_bits + U(1))
        stops = np.isnan(threshold) | (column >= U(n_used)) | (link >> column_bits & U(gaps) > 0)
        top.offsets[place], top.thresholds[place] = 0 if stops else column * U(_LINE), threshold
        top.nodes[2 * place] = node if stops else left
        top.nodes[2 * place + 1] = node if stops else left + U(1)


@step
def _next_node(nodes: tuple, X: np.ndarray, row: Index, node: Index, gaps: bool) -> Index:
    words, floats, column_bits = nodes
    link = U(words[U(2) * node + U(1)])
    x = X[row, link & ((U(1) << column_bits) - U(1))]
    after = (link >> (column_bits + U(1))) + U(not x <= floats[U(2) * node])
    if gaps:
        after -= U(x != x) & (link >> column_bits)
    return after


@step
def _step_down(nodes: tuple, X: np.ndarray, walkers: tuple, n: int, gaps: bool) -> None:
    rows, at = walkers
    for i in range(U(0), U(n), U(4)):  # four at a time, since each step waits on the last
        j, k, m = i + U(1), i + U(2), i + U(3)
        a, b, c, d = U(at[i]), U(at[j]), U(at[k]), U(at[m])
        for _ in range(_STEPS):
            a, b = _next_node(nodes, X, rows[i], a, gaps), _next_node(nodes, X, rows[j], b, gaps)
            c, d = _next_node(nodes, X, rows[k], c, gaps), _next_node(nodes, X, rows[m], d, gaps)
        at[i], at[j], at[k], at[m] = a, b, c, d


@subroutine
def _advance(nodes: tuple, X: np.ndarray, walkers: tuple, n: int, gaps: bool) -> None:
    rows, at = walkers
    for i in range(U(n), U(n + 3)):  # the last four are made up with repeats
        rows[i], at[i] = rows[0], at[0]
    if gaps:  # two copies, so that the usual one does not test for NaN
        _step_down(nodes, X, walkers, n, True)
    else:
        _step_down(nodes, X, walkers, n, False)


@step
def descend(nodes: tuple, X: np.ndarray, n: int, blind: int, space: np.ndarray, gaps: bool) -> int:
    """Take n rows from ROWS and NODES to DONE_ROWS and DONE_NODES, their leaves, in any order.

    For the first `blind` rounds, nobody looks whether they have arrived. Returns how many
    rounds could have gone by so.
    """
    side, done, rounds, most_blind, floats = 0, U(0), 0, blind - 1, nodes[1]
    while n:
        walkers = rows, at = space[ROWS + side], space[NODES + side]
        _advance(nodes, X, walkers, n, gaps)
        rounds += 1
        if rounds <= blind:
            continue
        count = 0
        for i in range(U(n)):
            space[_ARRIVED, i] = arrived = np.isnan(floats[U(2) * at[i]])
            count += arrived
        if 5 * count < n:  # too few to be worth moving the others
            most_blind = rounds if done == 0 else most_blind
            continue
        moving = U(0)
        for i in range(U(n)):
            row, node, arrived = rows[i], at[i], U(space[_ARRIVED, i])
            rows[moving], at[moving] = row, node
            space[DONE_ROWS, done], space[DONE_NODES, done] = row, node
            moving, done = moving + U(1) - arrived, done + arrived
        n -= count
    return max(most_blind, 0)


@step
def _add_values(layout: Layout, tree: int, n: int, space: tuple, sums: np.ndarray) -> None:
    words = layout.words[2 * layout.starts[tree, FIRST_NODE] :]
    values = layout.entry_value[layout.starts[tree, FIRST_ENTRY] :]
    columns = layout.entry_column[layout.starts[tree, FIRST_ENTRY] :]
    rows, leaves, amounts = space[0][DONE_ROWS], space[0][DONE_NODES], space[1]
    width = U(layout.width)
    for i in range(U(n)):
        entry = U(words[U(2) * leaves[i]] & layout.entry_mask)
        if width > 1:
            first = rows[i] * width
            while columns[entry] & 1:
                sums[first + (columns[entry] >> U(1))] += values[entry]
                entry += U(1)
            rows[i] = first + (columns[entry] >> U(1))
        amounts[i] = values[entry]
    for i in range(U(n)):
        sums[rows[i]] += amounts[i]


@step
def _place_categories(layout: Layout, tree: int, X: np.ndarray, start: int, stop: int) -> None:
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
    space: tuple[np.ndarray, np.ndarray],
    top: Top,
) -> None:
    """Walk a range of trees, in order, and add to flat `sums`, or fill `leaves` if it has rows.

    `block` is a C-ordered matrix as (read-only, writable if it has spare columns, whether
    it may hold NaN). `mask`, unless empty, picks the rows for each tree.
    """
    X, writable, gaps = block
    lists, blind, n_used = space[0], 0, layout.n_used
    rounds = top.offsets, top.thresholds, top.nodes
    for start in range(0, len(X) * (len(top.columns) > 0), GROUP):
        columns = top.columns[start // GROUP * n_used * _LINE :]
        for column in range(n_used):
            for row in range(min(GROUP, len(X) - start)):
                columns[U(column * _LINE + row)] = X[U(start + row), U(column)]
    for tree in range(trees[0], trees[1]):
        first, place = 2 * layout.starts[tree, FIRST_NODE], U(tree - trees[0])
        nodes = layout.words[first:], layout.floats[first:], U(layout.column_bits)
        if len(top.columns):
            _read_top(nodes, n_used, gaps, top)
        for start in range(0, len(X), GROUP):
            n = min(GROUP, len(X) - start)
            _place_categories(layout, tree, writable, start, start + n)
            rows, at = lists[ROWS], lists[NODES]
            for i in range(U(n)):
                rows[i], at[i] = U(start) + i, ROOT
            if len(top.columns):
                tournament(top.columns, start // GROUP * n_used * _LINE, n, rounds, at)
            if len(mask):
                picks, size, n = mask[place, start:], n, 0
                for i in range(U(size)):
                    rows[U(n)], at[U(n)] = U(start) + i, at[i]
                    n += picks[i]
            blind = descend(nodes, X, n, blind, lists, gaps)
            if len(leaves):
                for i in range(U(n)):
                    leaves[lists[DONE_ROWS, i], place] = lists[DONE_NODES, i] - ROOT
            else:
                _add_values(layout, tree, n, space, sums)
