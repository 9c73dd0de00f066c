"""Risks and curves from trees whose leaves are `Hazards`, and Harrell's concordance."""

from dataclasses import replace
from typing import Any, NamedTuple, Self
from weakref import WeakKeyDictionary

import numpy as np

from daskforest.core.jit import kernel, read_only, step
from daskforest.core.tree.addresses import read_integer, read_real
from daskforest.core.tree.forest import Forest
from daskforest.core.tree.layout import Layout, first_entry
from daskforest.core.tree.structure import Tree

U = np.uint64
TILE_LEAVES = 1 << 21

_risk_forests: WeakKeyDictionary[Forest, Forest] = WeakKeyDictionary()


def risk_forest(forest: Forest) -> Forest:
    """The same trees with each leaf's risk as their one value."""
    if forest not in _risk_forests:
        _risk_forests[forest] = Forest(map(_risk_tree, forest.trees))
    return _risk_forests[forest]


def _risk_tree(tree: Tree) -> Tree:
    is_leaf, counts = ~tree.is_split, tree.value_count.astype(np.int64)
    risks = tree.value[(np.cumsum(counts) - counts)[is_leaf]]
    columns = np.zeros(len(risks), np.uint8)
    return replace(
        tree, width=1, value_count=is_leaf.view(np.uint8), value_column=columns, value=risks
    )


class _Steps(NamedTuple):
    """The steps of the leaves that rows have reached in one tree, joined by period."""

    tree_of: np.ndarray  # by node: one more than the tree that `spans` was set for
    spans: np.ndarray  # by node: where its steps start and stop
    periods: np.ndarray
    sizes: np.ndarray


def add_steps(forest: Forest, X: Any, periods: np.ndarray, survival: bool, out: np.ndarray) -> None:
    """Add each tree's rise in cumulative hazard, or fall in survival, to rows x periods.

    `periods` gives each column of the trees' values its period, ascending. Any past the last period
    are left out.
    """
    layout = forest.layout
    n_nodes, n_entries = layout.trees["n_nodes"].max(), layout.trees["n_entries"].max()
    spans, size = np.empty((n_nodes, 2), np.int64), max(TILE_LEAVES // len(forest), 1)
    for start in range(0, X.shape[0], size):
        rows = slice(start, start + size)
        steps = _Steps(
            np.zeros(n_nodes, np.int32), spans, np.empty(n_entries, np.int64), np.empty(n_entries)
        )
        _add_steps(layout, forest.leaves(X[rows]), read_only(periods), survival, steps, out[rows])


@kernel
def _add_steps(
    layout: Layout,
    leaves: np.ndarray,
    periods: np.ndarray,
    survival: bool,
    steps: _Steps,
    out: np.ndarray,
) -> None:
    for number in range(len(layout.trees)):
        tree, n_steps = layout.trees[number], 0
        for row in range(U(len(leaves))):
            leaf = int(leaves[row, number])
            span = steps.spans[U(leaf)]
            if steps.tree_of[U(leaf)] != number + 1:  # a leaf of many events is read only once
                steps.tree_of[U(leaf)], span[0], alive = number + 1, n_steps, 1.0
                first = first_entry(layout.blocks, tree, leaf)
                for entry in range(first + 1, first + read_integer(tree.value_count, leaf)):
                    period = periods[U(read_integer(tree.value_column, entry))]
                    if period >= out.shape[1]:
                        break
                    if n_steps == span[0] or steps.periods[U(n_steps - 1)] != period:
                        steps.periods[U(n_steps)], steps.sizes[U(n_steps)] = period, 0.0
                        n_steps += 1
                    size = alive * np.float64(read_real(tree.value, entry))
                    steps.sizes[U(n_steps - 1)] += size
                    alive -= size * survival  # Kaplan-Meier
                span[1] = n_steps
            for at in range(U(span[0]), U(span[1])):
                out[row, U(steps.periods[at])] += steps.sizes[at]


class Outcomes(NamedTuple):
    """Rows in the order in which concordance meets them: the longest lived first."""

    rows: np.ndarray
    events: np.ndarray
    times: np.ndarray
    weights: np.ndarray

    @classmethod
    def of(cls, events: np.ndarray, times: np.ndarray, weights: np.ndarray | None = None) -> Self:
        rows = np.lexsort((events, -times))  # a row censored at a time outlives the events at it
        ordered = np.ones(len(rows)) if weights is None else weights[rows].astype(np.float64)
        return cls(rows, events[rows], times[rows], ordered)

    def concordance(self, risks: np.ndarray) -> float:
        """Of the pairs whose order is known, the share in which the first event has more risk.

        Equal risks count half, and a pair weighs the product of its rows' weights. With no such
        pair it is NaN.
        """
        distinct, ranks = np.unique(risks, return_inverse=True)
        return self.concordance_of_ranks(ranks, len(distinct))

    def concordance_of_ranks(self, ranks: np.ndarray, n_ranks: int) -> float:
        right, total = _count_pairs(self, ranks.take(self.rows), np.zeros((2, n_ranks + 1)))
        return right / total if total else np.nan


@kernel
def _count_pairs(outcomes: Outcomes, ranks: np.ndarray, seen: np.ndarray) -> tuple[float, float]:
    """`seen` holds the weights of the rows that lived longer: by rank, and as a Fenwick tree."""
    _, events, times, weights = outcomes
    right = total = longer = 0.0
    n_seen = 0
    for row in range(len(ranks)):
        if not events[row]:
            continue
        while times[n_seen] > times[row] or not events[n_seen]:
            _add_weight(seen, ranks[n_seen], weights[n_seen])
            longer, n_seen = longer + weights[n_seen], n_seen + 1
        lower, at = seen[0, U(ranks[row])] / 2, ranks[row]
        while at:
            lower, at = lower + seen[1, U(at)], at & at - 1
        right, total = right + weights[row] * lower, total + weights[row] * longer
    return right, total


@step
def _add_weight(seen: np.ndarray, rank: int, weight: float) -> None:
    seen[0, U(rank)] += weight
    at = rank + 1
    while at < seen.shape[1]:
        seen[1, U(at)] += weight
        at += at & -at
