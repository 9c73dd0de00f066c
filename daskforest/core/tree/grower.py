"""Growing a node, and all below it, in one kernel call. Larger nodes start in `upper_nodes`."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple, cast

import numpy as np

from daskforest.core.arrays.buffers import buffer, scratch
from daskforest.core.arrays.moving import take
from daskforest.core.arrays.vectors import window
from daskforest.core.jit import BoundKernels, step
from daskforest.core.tree import frontier
from daskforest.core.tree.block import BlockView
from daskforest.core.tree.features import RandomSplitter, feature_space
from daskforest.core.tree.leaves import Entries
from daskforest.core.tree.monotonic import clip_value
from daskforest.core.tree.node_arrays import (
    NodeArrays,
    order_breadth_first,
    write_nodes,
    writing_space,
)
from daskforest.core.tree.nodes import NODE, NodeRows, NodeStats, Record
from daskforest.core.tree.partition import note_split
from daskforest.core.tree.recipe import Recipe
from daskforest.core.tree.row_search import RowSearch
from daskforest.core.tree.sampling import Samples, SampleSpace, sample_space
from daskforest.core.tree.search import BestSplit, HistogramSearch, Problem
from daskforest.core.tree.splitter import Parts, apply_best_split, find_best_split
from daskforest.core.tree.stopping import Rules, is_worth_it, may_split
from daskforest.core.tree.structure import LEAVES, VALUES

U = np.uint64  # for indexes: Numba checks signed ones for wrap-around
# A node is grown in one go if it has at most this many rows, or this share of the table's. More
# would save passes over the table, but a thread's working space takes about 100 bytes a row.
MAX_ROWS, MAX_SHARE = 2**17, 1 / 6
SMALL_TABLE = 300_000  # rows, for which that space is too little to be worth saving
BATCH_ROWS = 2**19  # small trees grow several to a call, since Python holds the GIL in between
_OUTPUT_BATCH = 2**16  # leaves or values that are worth the cost of taking them out
_OUTPUT_TREES = 32  # or as many trees of a leaf a row, so that a tiny table needs little room


class Workspace(NamedTuple):
    parts: Parts
    rows: NodeRows  # each with a first axis of two: rows move from one to the other as they descend
    nodes: np.ndarray
    entries: Entries
    width: int
    pending: np.ndarray
    heap: np.ndarray
    writing: np.ndarray
    out: NodeArrays
    ends: np.ndarray  # of what `out` holds
    full_at: int  # leaves or values


class Grower:
    """One thread's working space. It grows nodes of up to `max_rows` rows into its output."""

    def __init__(self, recipe: Recipe, max_rows: int | None = None) -> None:
        settings, shape = recipe.settings, recipe.shape
        max_rows = max_rows or _max_rows(recipe)
        self.recipe = recipe
        self.max_rows: int = max_rows
        self._sample_space = sample_space(0)
        criterion: Any = recipe.criterion.create(settings, shape.n_outputs, max_rows)
        search = recipe.search.create(criterion, max_rows, shape.n_rows > SMALL_TABLE)
        parts = Parts(
            criterion,
            recipe.splitter,
            cast(HistogramSearch, search),
            recipe.leaves.create(shape.n_outputs),
            feature_space(shape, recipe.splitter.is_ranked, max_rows),
            BestSplit.create(),
            RowSearch.create(settings.max_features) if _may_search_by_row(recipe) else None,
        )
        targets = criterion.encode(np.zeros((0, shape.n_outputs)), settings)
        rows = NodeRows(
            buffer(2, max_rows, dtype=np.uint32),
            buffer(2, max_rows, dtype=np.int64),
            buffer(2, len(targets), max_rows, dtype=targets.dtype),
        )
        self._set_workspace(parts, rows, 2 * max_rows * shape.n_outputs + recipe.width)

    def _set_workspace(self, parts: Parts, rows: NodeRows, n_values: int) -> None:
        n_nodes = 2 * self.max_rows + 2
        # Until the output is full, one more tree fits.
        full_at = min(_OUTPUT_BATCH, _OUTPUT_TREES * self.max_rows)
        n_leaves = self.max_rows + full_at
        self.work = Workspace(
            parts,
            rows,
            scratch(n_nodes, dtype=NODE),
            Entries(buffer(n_values, dtype=np.int32), buffer(n_values, dtype=np.float64)),
            self.recipe.width,
            buffer(n_nodes, dtype=np.int32),
            buffer(n_nodes, dtype=np.int32),
            writing_space(),
            NodeArrays.empty([2 * n_leaves, n_leaves, n_leaves, n_values + full_at]),
            np.zeros(4, np.int64),
            full_at,
        )
        self.run = BoundKernels(self.work)

    def sample_space(self, n_rows: int) -> SampleSpace:
        if len(self._sample_space.rows) < n_rows:
            self._sample_space = sample_space(n_rows)
        return self._sample_space

    def load(self, rows: np.ndarray, weights: np.ndarray) -> int:
        """Make these the rows that the next kernel works on."""
        self.work.rows.ids[0, : len(rows)], self.work.rows.weights[0, : len(rows)] = rows, weights
        return len(rows)

    def grow(
        self, view: BlockView, rules: Rules, roots: np.ndarray, samples: Samples, first: int = 0
    ) -> np.ndarray:
        """Grow `roots` from `first` on, until the output is full, which it must not be already.
        Returns where each tree ends in the output."""
        after = np.empty((len(roots), 4), int)
        arguments = view, rules, roots, samples, first, after
        while (stop := self.run(_grow_each, *arguments)) == first:
            held, before = self.output(), self.work.ends
            self._set_workspace(self.work.parts, self.work.rows, 4 * len(self.work.entries.values))
            self.work.ends[:] = before
            for old, new in zip(held, self.work.out, strict=True):
                new[: len(old)] = old
        return after[first:stop]

    def is_output_full(self) -> bool:
        return _is_full(self.work)

    def output(self) -> NodeArrays:
        return self.work.out.up_to(self.work.ends)

    def take_output(self) -> NodeArrays:
        """It lasts until the next node is grown."""
        taken = self.output()
        self.work.ends[:] = 0
        return taken


def _may_search_by_row(recipe: Recipe) -> bool:
    is_dense = not recipe.shape.is_sparse
    return is_dense and type(recipe.splitter) is RandomSplitter and recipe.search is HistogramSearch


def _max_rows(recipe: Recipe) -> int:
    n_rows = recipe.shape.n_rows
    if n_rows <= SMALL_TABLE or not recipe.search.adds_up_blocks:
        return n_rows
    return max(MAX_ROWS, min(int(MAX_SHARE * n_rows), 8 * MAX_ROWS))


class GrowerPool:
    """Fresh working space costs a page fault for every page, so tasks hand theirs on."""

    def __init__(self) -> None:
        self._idle: list[Grower] = []

    def __reduce__(self) -> tuple:
        return GrowerPool, ()

    @contextmanager
    def borrow(self, recipe: Recipe) -> Iterator[Grower]:
        try:
            grower = self._idle.pop()
        except IndexError:
            grower = Grower(recipe)
        yield (grower := grower if grower.recipe == recipe else Grower(recipe))
        self._idle.append(grower)


@step
def rows_at(work: Workspace, side: int, start: int, n: int) -> NodeRows:
    ids, weights, targets = work.rows
    return NodeRows(
        window(ids[U(side)], start, n),
        window(weights[U(side)], start, n),
        window(targets[U(side)], start, n),
    )


@step
def gather_targets(work: Workspace, y: np.ndarray, n_rows: int) -> NodeRows:
    """The rows that were loaded, with their targets."""
    rows = rows_at(work, 0, 0, n_rows)
    for output in range(len(y)):
        take(y[output], rows.ids, n_rows, work.rows.targets[0][output])
    return rows


@step
def write_value(
    work: Workspace, rules: Rules, stats: NodeStats, node: Record, entries: Entries
) -> None:
    work.parts.leaves.write(work.parts.criterion, stats, node, entries)
    clip_value(rules.signs, node, work.width, entries)


@step
def _is_full(work: Workspace) -> bool:
    return work.ends[LEAVES] >= work.full_at or work.ends[VALUES] >= work.full_at


def _grow_each(
    work: Workspace,
    view: BlockView,
    rules: Rules,
    roots: np.ndarray,
    samples: Samples,
    first: int,
    output_ends: np.ndarray,
) -> int:
    """The kernel. Returns the first tree for whose nodes or values there was no room."""
    start = samples.ends[first - 1] if first else 0
    for tree in range(first, len(roots)):
        if _is_full(work):
            return tree
        n_rows = samples.ends[tree] - start
        for row in range(U(n_rows)):
            work.rows.ids[0, row] = samples.rows[U(start) + row]
            work.rows.weights[0, row] = samples.weights[U(start) + row]
        work.nodes[0], view.orders.tree[0] = roots[tree], tree
        if not grow_tree(work, view, rules, n_rows, samples.units[tree]):
            return tree
        for axis in range(len(work.ends)):
            output_ends[tree, axis] = work.ends[axis]
        start += n_rows
    return len(roots)


@step
def grow_tree(work: Workspace, view: BlockView, rules: Rules, n_rows: int, unit: float) -> bool:
    """Grow from `work.nodes[0]`, depth first, and append the nodes to `work.out`."""
    parts, criterion, nodes, pending = work.parts, work.parts.criterion, work.nodes, work.pending
    gather_targets(work, view.y, n_rows)
    nodes[0].start, nodes[0].n_rows = 0, n_rows
    pending[0] = work.heap[0] = 0
    n_nodes, n_pending, n_values, n_leaves = 1, 1, 0, 1
    while n_pending:
        n_pending -= 1
        index = int(pending[U(n_pending)])
        node = nodes[U(index)]
        side, start = node.depth - nodes[0].depth & 1, int(np.int64(node.start))
        rows = rows_at(work, side, start, node.n_rows)

        criterion.summarise(rows)
        stats = criterion.describe(node.n_rows)
        node.weight, node.is_split, splits = stats.weight, False, False
        if may_split(rules, node, stats):
            criterion.tabulate(stats, rows)
            problem = Problem(criterion, rules, node, stats, parts.best)
            find_best_split(parts, problem, view, rows, parts.row_search)
            splits = is_worth_it(rules, stats, parts.best.split[0].score)
            if splits:
                children = rows_at(work, 1 - side, start, node.n_rows)
                sides = apply_best_split(parts, view, rows, children)
                note_split(problem, parts.splitter, sides, nodes[U(n_nodes)], nodes[U(n_nodes + 1)])
                node.left, n_nodes = n_nodes, n_nodes + 2

        node.value_start, node.value_count, node.impurity = n_values, 0, 0.0
        if rules.keeps_split_values or not splits:
            if n_values + work.width > len(work.entries.values):
                return False
            if stats.impure:
                parts.leaves.sum_rows(criterion, stats, rows)
            write_value(work, rules, stats, node, work.entries)
            n_values += node.value_count

        if rules.max_leaves:  # best first: a split waits for its turn
            if splits:
                frontier.push(work.heap, nodes, index)
            splits = n_pending == 0 and work.heap[0] > 0 and n_leaves < rules.max_leaves
            if splits:
                node = nodes[frontier.pop(work.heap, nodes)]
        if splits:
            node.is_split = True
            pending[U(n_pending)], pending[U(n_pending + 1)] = node.left + 1, node.left
            n_pending, n_leaves = n_pending + 2, n_leaves + 1

    if work.ends[VALUES] + n_values >= len(work.out.value):
        return False
    order = window(pending, 0, order_breadth_first(window(nodes, 0, n_nodes), work.heap, pending))
    with_values = rules.keeps_split_values
    write_nodes(nodes, work.entries, order, unit, with_values, work.out, work.ends, work.writing)
    return True
