"""Splitting one node: draw features, search them, and partition the rows by the best threshold.

`BestSplitter` and `RandomSplitter`, which say what thresholds there are to try, are in `features`.
"""

from typing import NamedTuple

import numpy as np

from daskforest.core.arrays.vectors import window
from daskforest.core.jit import step
from daskforest.core.tree.block import BlockView
from daskforest.core.tree.criteria.base import SumCriterion
from daskforest.core.tree.features import (
    DrawnFeatures,
    Splitter,
    draw_features,
    hide_features,
    list_varying,
    measure_ranges,
    rank_rows,
    read_features,
    return_features,
)
from daskforest.core.tree.leaves import LeafModel
from daskforest.core.tree.nodes import NodeRows
from daskforest.core.tree.partition import keep_missing_right, partition_rows
from daskforest.core.tree.row_search import RowSearch
from daskforest.core.tree.search import BestSplit, HistogramSearch, Problem
from daskforest.core.tree.table import BATCH

U = np.uint64


class Parts(NamedTuple):
    """One thread's instances of a recipe's parts, with their working space."""

    criterion: SumCriterion
    splitter: Splitter
    search: HistogramSearch
    leaves: LeafModel
    features: DrawnFeatures
    best: BestSplit
    row_search: RowSearch | None


@step
def find_best_split(
    parts: Parts,
    problem: Problem,
    view: BlockView,
    rows: NodeRows,
    row_search: RowSearch | None,
) -> None:
    """Search `max_features` features or, if none of them varies, the next one that does.

    Numba compiles no branch that needs an argument which is None.
    """
    splitter, space, seed = parts.splitter, parts.features, problem.node.seed
    n_rows, n_drawn, any_varied = len(rows.ids), 0, False
    best, max_features = parts.best.split[0], problem.rules.max_features
    if n_rows == 2 and problem.rules.signs is None:
        max_features = 1  # all splits tie, so the first wins
    in_full = parts.search.reads_in_full(n_rows)
    best.score = -1.0  # below every allowed split, and above FORBIDDEN
    view.table.enter(rows.ids, space.columns)
    while n_drawn < len(space.pool) and (n_drawn < max_features or not any_varied):
        first, is_further = n_drawn, n_drawn >= max_features
        n_drawn = min(first + BATCH, len(space.pool) if is_further else max_features)
        draw_features(seed, first, n_drawn, space)
        features = window(space.features, first, n_drawn - first)
        if not view.table.may_vary(features, n_rows, space.columns):
            continue
        if (
            row_search is not None
            and not is_further
            and row_search.read_rows(view, problem.rules, features, rows.ids)
        ):
            any_varied |= row_search.search(
                problem, rows, features, first, parts.search, space.ranks
            )
            continue
        read_features(view, features, rows.ids, in_full, space.columns)
        measure_ranges(view, splitter, features, n_rows, space)
        hide_features(problem.rules.hidden, features, space.ranges)
        n_listed = list_varying(splitter, seed, features, first, view.table.zero(), space)
        if is_further and n_listed > 1:
            n_listed = 1 + space.drawn[1].missing_left  # a feature may be listed twice
        drawn = window(space.drawn, 0, n_listed)
        best.is_loaded = False  # any earlier winner's ranks have been overwritten
        if len(drawn):
            any_varied = True
            rank_rows(splitter, drawn, space)
            parts.search.run(problem, rows, drawn, space, view.table.is_sparse() and not in_full)
    return_features(n_drawn, space)
    best.is_loaded &= in_full or not view.table.is_sparse()


@step
def apply_best_split(
    parts: Parts, view: BlockView, rows: NodeRows, children: NodeRows
) -> tuple[int, int, int]:
    best, drawn, space = parts.best.split[0], parts.best.drawn[0], parts.features
    keep_missing_right(parts.splitter, best, drawn)
    if not best.is_loaded:
        space.features[0], drawn.column, drawn.slot = drawn.feature, 0, 0
        read_features(view, window(space.features, 0, 1), rows.ids, True, space.columns)
        rank_rows(parts.splitter, parts.best.drawn, space)
    return partition_rows(rows, space.ranks[U(drawn.slot)], best.rank, children)
