"""The steps of the split search that read rows, as questions that any block of a node can answer.

Answers merge exactly and in any order, so it does not matter how the rows are cut into blocks, or
on which machines those are.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial, reduce
from operator import add
from typing import NamedTuple

import numpy as np

from daskforest.core.tree.block import BlockView
from daskforest.core.tree.features import (
    RANGE,
    measure_ranges,
    merge_ranges,
    rank_rows,
    read_features,
)
from daskforest.core.tree.grower import Grower, Workspace, gather_targets, rows_at
from daskforest.core.tree.histogram import Histogram, add_to_histogram, bin_of
from daskforest.core.tree.recipe import Recipe
from daskforest.core.tree.sampling import Sample
from daskforest.core.tree.search import BestSplit
from daskforest.core.tree.splitter import apply_best_split
from daskforest.core.tree.structure import narrowed
from daskforest.core.tree.table import BATCH

Answer = tuple


class Question:
    def answer(self, grower: Grower, view: BlockView, n: int) -> Answer:
        """For the n rows that the grower has loaded."""
        raise NotImplementedError

    def merges(self, recipe: Recipe) -> Iterable[Callable]:
        """How to merge two values of each item of the answer."""
        raise NotImplementedError

    def merge(self, recipe: Recipe, a: Answer, b: Answer) -> Answer:
        return tuple(merge(x, y) for merge, x, y in zip(self.merges(recipe), a, b, strict=False))

    def ask(self, grower: Grower, view: BlockView, sample: Sample) -> Answer:
        """For a node's rows in one block, as many at a time as the grower can hold."""
        size = grower.max_rows
        tiles = (slice(start, start + size) for start in range(0, len(sample.rows), size))
        answers = (
            self.answer(grower, view, grower.load(sample.rows[tile], sample.weights[tile]))
            for tile in tiles
        )
        return reduce(partial(self.merge, grower.recipe), answers)


@dataclass(frozen=True)
class Survey(Question):
    """The criterion's summary, and the range of each feature."""

    features: np.ndarray

    def answer(self, grower: Grower, view: BlockView, n: int) -> Answer:
        ranges = np.zeros(len(self.features), RANGE)
        grower.run(_survey, view, n, self.features.copy(), ranges)
        return grower.work.parts.criterion.copy_summary(), ranges

    def merges(self, recipe: Recipe) -> Iterable[Callable]:
        return recipe.criterion.merge, merge_ranges


def _survey(
    work: Workspace, view: BlockView, n: int, features: np.ndarray, ranges: np.ndarray
) -> None:
    parts, rows = work.parts, gather_targets(work, view.y, n)
    parts.criterion.summarise(rows)
    view.table.enter(rows.ids, parts.features.columns)
    for start in range(0, len(features), BATCH):
        batch = features[start : start + BATCH]
        read_features(view, batch, rows.ids, False, parts.features.columns)
        measure_ranges(view, parts.splitter, batch, n, parts.features)
        for j in range(len(batch)):
            ranges[start + j] = parts.features.ranges[j]


class Described(NamedTuple):
    """What a block needs to know of the whole node to scale its sums alike."""

    summary: np.ndarray
    n_rows: int

    def restore(self, grower: Grower) -> int:
        grower.work.parts.criterion.restore_summary(self.summary)
        return self.n_rows


class Batch(NamedTuple):
    """Features that are searched together."""

    features: np.ndarray
    drawn: np.ndarray  # DRAWN records, with their bins laid out
    size: int  # of their histogram


@dataclass(frozen=True)
class Histograms(Question):
    """What `tabulate` adds to the node's totals, and then each batch's histogram."""

    node: Described
    batches: list[Batch]

    def answer(self, grower: Grower, view: BlockView, n: int) -> Answer:
        added = np.zeros_like(grower.work.parts.criterion.totals)
        histograms = [np.zeros(batch.size, np.int64) for batch in self.batches]
        for (features, drawn, _), sums in zip(self.batches, histograms, strict=True):
            n_rows = self.node.restore(grower)
            grower.run(_add_up, view, n, n_rows, features.copy(), drawn.copy(), added, sums)
        return added, *histograms

    def merges(self, recipe: Recipe) -> Iterable[Callable]:
        return [add] * (1 + len(self.batches))


def _add_up(
    work: Workspace,
    view: BlockView,
    n: int,
    n_rows: int,
    features: np.ndarray,
    drawn: np.ndarray,
    added: np.ndarray,
    sums: np.ndarray,
) -> None:
    criterion, space = work.parts.criterion, work.parts.features
    rows, stats = gather_targets(work, view.y, n), criterion.describe(n_rows)
    for statistic in range(len(added)):
        added[statistic] = criterion.totals[statistic]
    criterion.tabulate(stats, rows)
    for statistic in range(len(added)):
        added[statistic] = criterion.totals[statistic] - added[statistic]
    view.table.enter(rows.ids, space.columns)
    read_features(view, features, rows.ids, False, space.columns)
    rank_rows(work.parts.splitter, drawn, space)
    histogram = Histogram(sums, work.parts.search.histogram.offsets)
    add_to_histogram(criterion, stats, rows, drawn, space, view.table.is_sparse(), histogram)


class OpenBins(NamedTuple):
    batch: int
    drawn: np.ndarray  # one record
    bins: np.ndarray
    n_rows: float  # roughly


@dataclass(frozen=True)
class OpenRows(Question):
    """For each set of open bins, the (ranks, weights, targets) of the rows in them."""

    wanted: list[OpenBins]

    def answer(self, grower: Grower, view: BlockView, n: int) -> Answer:
        search, (ids, weights, _), pieces = grower.work.parts.search, grower.work.rows, []
        for _, drawn, bins, _ in self.wanted:
            search.is_open[drawn[0].first_bin :][: drawn[0].n_bins] = 0
            search.is_open[bins] = 1
            found = search.open_rows[: grower.run(_list_open_rows, view, n, drawn.copy())]
            ranks = search.open_ranks[: len(found)]
            is_wanted = search.is_open[bin_of(drawn[0], ranks)] > 0  # the others are not to be sent
            found, ranks = found[is_wanted], ranks[is_wanted]
            pieces.append((ranks, weights[0].take(found), view.y.take(ids[0].take(found), 1)))
        return tuple(pieces)

    def merges(self, recipe: Recipe) -> Iterable[Callable]:
        return [_join_rows] * len(self.wanted)


def _join_rows(a: tuple, b: tuple) -> tuple:
    return tuple(np.concatenate(pair, axis=-1) for pair in zip(a, b, strict=True))


def _list_open_rows(work: Workspace, view: BlockView, n: int, drawn: np.ndarray) -> int:
    space, rows = work.parts.features, rows_at(work, 0, 0, n)
    space.features[0], drawn[0].column, drawn[0].slot = drawn[0].feature, 0, 0
    view.table.enter(rows.ids, space.columns)
    read_features(view, space.features[:1], rows.ids, False, space.columns)
    rank_rows(work.parts.splitter, drawn, space)
    return work.parts.search.list_open_rows(drawn[0], space, view.table.is_sparse())


@dataclass(frozen=True)
class LeafSums(Question):
    node: Described
    is_leaf: bool  # so its rows are not needed again

    def answer(self, grower: Grower, view: BlockView, n: int) -> Answer:
        grower.run(_sum_leaf, view.y, n, self.node.restore(grower))
        return (grower.work.parts.leaves.sums.copy(),)

    def merges(self, recipe: Recipe) -> Iterable[Callable]:
        return [add]


def _sum_leaf(work: Workspace, y: np.ndarray, n: int, n_rows: int) -> None:
    criterion = work.parts.criterion
    work.parts.leaves.sum_rows(criterion, criterion.describe(n_rows), gather_targets(work, y, n))


@dataclass(frozen=True)
class Partition(Question):
    """What `partition_rows` returns; then lists of the children's (rows, weights), which stay."""

    best: BestSplit
    left: int  # the left child's number

    def answer(self, grower: Grower, view: BlockView, n: int) -> Answer:
        parts, (ids, weights, _) = grower.work.parts, grower.work.rows
        self.best.copy_to(parts.best)
        n_left, below, above = grower.run(_partition, view, n)
        left, right = slice(n_left), slice(n - 1, n_left - 1 if n_left else None, -1)
        children = [[(ids[1, side].copy(), narrowed(weights[1, side]))] for side in (left, right)]
        return n_left, below, above, *children

    def merges(self, recipe: Recipe) -> Iterable[Callable]:
        return add, max, min, add, add


def _partition(work: Workspace, view: BlockView, n: int) -> tuple[int, int, int]:
    rows = rows_at(work, 0, 0, n)
    view.table.enter(rows.ids, work.parts.features.columns)
    work.parts.best.split[0].is_loaded = False
    return apply_best_split(work.parts, view, rows, rows_at(work, 1, 0, n))


def visit(
    grower: Grower, view: BlockView, samples: dict[int, Sample], questions: dict[int, Question]
) -> dict[int, Answer]:
    """One block's answers about one tree's nodes. `samples` has the nodes' rows, and is updated."""
    answers = {}
    for node in questions.keys() & samples.keys():
        question, sample = questions[node], samples[node]
        answers[node] = answer = question.ask(grower, view, sample)
        if isinstance(question, Partition):
            answers[node] = answer[:3]
            for child, pieces in enumerate(answer[3:], question.left):
                rows, weights = map(np.concatenate, zip(*pieces, strict=True))
                if len(rows):
                    samples[child] = Sample(rows, weights, sample.unit)
        if isinstance(question, Partition) or getattr(question, "is_leaf", False):
            del samples[node]
    return answers
