"""Ranking a dataset once a fit: each task takes some columns from all the blocks."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np
from dask.delayed import Delayed

from daskforest.core.tree.categories import category_codes
from daskforest.core.tree.ranking import rank_columns
from daskforest.core.tree.settings import TreeSettings
from daskforest.graph.blocks import is_sparse, join_rows
from daskforest.graph.dataset import Dataset
from daskforest.graph.plan import count_block_groups, count_column_groups
from daskforest.graph.rows import Rows
from daskforest.graph.spans import even_bounds, in_even_groups
from daskforest.graph.tasks import Inputs, tasks


class Ranked(NamedTuple):
    """For each group of columns: a pair of `RankedColumns` and `SortedValues`, and the latter."""

    pairs: list[Delayed]
    values: list[Delayed]


def rank_blocks(data: Dataset, blocks: Sequence[Delayed]) -> Ranked:
    runner = data.runner
    groups = in_even_groups(blocks, count_block_groups(data.survey.table_bytes, runner.capacity))
    spans = _column_spans(data)
    by_group = [
        runner.on_disk(
            "take-columns", _take_columns, [(Inputs(g), *span) for g in groups], spread=True
        )
        for span in spans
    ]
    calls = [(Inputs(pieces), start) for pieces, (start, _) in zip(by_group, spans, strict=True)]
    pairs = runner.on_disk("rank", _rank, calls, spread=True)
    return Ranked(pairs, runner.on_disk("sorted-values", itemgetter(1), zip(pairs), spread=True))


def rank_whole(data: Dataset, X: Any) -> list[tuple]:
    """The pairs for a table in this process. A small one is ranked before tasks would start."""
    spans = _column_spans(data)
    if len(spans) == 1:
        return [rank_columns(X)]
    calls = [(X[:, start:stop], start) for start, stop in spans]
    return data.runner.compute(tasks("rank", rank_columns, calls))


def _column_spans(data: Dataset) -> list[tuple[int, int]]:
    n_values = data.survey.table_bytes // 8 if data.survey.sparse else data.n_rows * data.n_features
    n_spans = count_column_groups(n_values, data.n_features, data.runner.capacity)
    return list(pairwise(even_bounds(data.n_features, n_spans)))


def take_labels(blocks: Sequence[Delayed], settings: TreeSettings) -> list[Delayed]:
    return tasks("take-labels", with_codes, [(block, settings) for block in blocks])


def with_codes(rows: Rows, settings: TreeSettings) -> Rows:
    """With its category codes in place of X."""
    return replace(rows, X=category_codes(rows.X, settings))


def _take_columns(blocks: Sequence[Rows], start: int, stop: int) -> Any:
    pieces = [rows.X[:, start:stop] for rows in blocks]
    if len(pieces) == 1 or is_sparse(pieces[0]):
        return join_rows(*pieces)
    return np.concatenate([piece.T for piece in pieces], axis=1).T


def _rank(pieces: Sequence[Any], first_feature: int) -> tuple:
    return rank_columns(join_rows(*pieces), first_feature, may_overwrite=len(pieces) > 1)
