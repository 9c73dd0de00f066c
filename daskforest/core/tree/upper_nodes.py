"""Nodes that are too large to grow in one go, whether their rows are in one block or many.

This is `splitter.find_best_split` and `HistogramSearch.run`, paused wherever they read rows: each
node has a question for the blocks, and `UpperNodes.advance` takes the merged answers. A node asks

    Survey -> Histograms -> OpenRows, while bins are open -> LeafSums, if needed -> Partition

and children that are small enough become `subtrees`, for the grower. The state is plain data, so
that it can pass from one Dask task to the next.
"""

from bisect import bisect_right, insort
from copy import copy
from dataclasses import dataclass, field
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from daskforest.core.jit import step
from daskforest.core.tree.categories import Orders
from daskforest.core.tree.features import (
    draw_features,
    hide_features,
    list_varying,
    return_features,
)
from daskforest.core.tree.grower import Grower, Workspace, rows_at, write_value
from daskforest.core.tree.histogram import choose_bins, cumulate_bins
from daskforest.core.tree.leaves import Entries
from daskforest.core.tree.node_arrays import NodeArrays, join_nodes, write_nodes, writing_space
from daskforest.core.tree.nodes import NODE, WEIGHT, NodeStats, Record
from daskforest.core.tree.partition import keep_missing_right, note_split
from daskforest.core.tree.passes import (
    Answer,
    Batch,
    Described,
    Histograms,
    LeafSums,
    OpenBins,
    OpenRows,
    Partition,
    Question,
    Survey,
)
from daskforest.core.tree.search import BestSplit, Problem
from daskforest.core.tree.stopping import Rules, is_worth_it, may_split
from daskforest.core.tree.table import BATCH, SPARSE_ZERO

MAX_OPEN_ROWS = 2**19  # fetched for a node in one round, unless one bin has more


class TreeContext(NamedTuple):
    """What all the nodes of one tree share."""

    seed: int
    rules: Rules
    unit: float  # of its sample's weights
    orders: Orders | None


@dataclass
class _Search:
    """One node's progress."""

    node: np.ndarray
    least_gain: float  # on the path to it
    described: Described = field(init=False)
    stats: NodeStats = field(init=False)
    best: BestSplit = field(default_factory=BestSplit.create)
    batches: list[Batch] = field(default_factory=list)
    histograms: Answer = ()
    open_bins: list[OpenBins] = field(default_factory=list)


class UpperNodes:
    """The upper part of one tree. Nodes of at most `max_rows` rows are left to the grower."""

    def __init__(
        self, grower: Grower, tree: TreeContext, root: np.ndarray, n_rows: int, max_rows: int
    ) -> None:
        self.tree, self._max_rows = tree, max_rows
        self.nodes = [root.copy()]  # an array of one NODE each
        self.nodes[0]["n_rows"] = n_rows
        self.questions: dict[int, Question] = {}
        self.subtrees: list[int] = []
        self._searches: dict[int, _Search] = {}
        self._entries: list[Entries] = [Entries(np.zeros(1, np.int32), np.zeros(1))]
        self._least_gains: list[float] = []  # of the splits so far, ascending
        self._start(grower, 0, np.inf)

    def copy(self) -> UpperNodes:
        """One that can advance, and leave this as it is."""
        other = copy(self)
        other.nodes, other.subtrees = [node.copy() for node in self.nodes], [*self.subtrees]
        other._entries, other._least_gains = [*self._entries], [*self._least_gains]
        other._searches = {index: copy(search) for index, search in self._searches.items()}
        for index, search in other._searches.items():
            search.node, search.best = other.nodes[index], search.best.copy_to(BestSplit.create())
            search.batches, search.open_bins = [*search.batches], [*search.open_bins]
        return other

    @np.errstate(all="ignore")  # as in kernels: hashes overflow on purpose
    def advance(self, grower: Grower, answers: dict[int, Answer]) -> None:
        asked, self.questions = self.questions, {}
        for index in sorted(asked):
            search, question, answer = self._searches[index], asked[index], answers[index]
            parts = grower.work.parts
            search.best.copy_to(parts.best)
            following: Question | None = None
            match question:
                case Survey(features):
                    following = self._after_survey(grower, search, features, *answer)
                case Histograms():
                    following = self._after_histograms(grower, search, answer)
                case OpenRows(wanted):
                    following = self._after_open_rows(grower, search, wanted, answer)
                case LeafSums(_, is_leaf):
                    self._write_value(grower, search, *answer)
                    following = None if is_leaf else self._partition(grower, search)
                case Partition(left=left):
                    self._add_children(grower, search, left, answer)
            if following is None:
                del self._searches[index]
            else:
                self.questions[index] = following
                parts.best.copy_to(search.best)

    def assemble(self, subtrees: dict[int, NodeArrays]) -> NodeArrays:
        if 0 in subtrees:
            return subtrees[0]
        nodes, from_left, pending = np.concatenate(self.nodes).view(NODE), [], [0]
        while pending:
            from_left.append(index := pending.pop())
            pending += (
                [left + 1, left] if (left := nodes[index].left * nodes[index].is_split) else []
            )
        places = np.argsort(from_left)
        ours = np.array([index for index in from_left if index not in subtrees], np.int32)
        entries = Entries(*map(np.concatenate, zip(*self._entries, strict=True)))
        out = NodeArrays.empty([len(nodes)] * 3 + [len(entries.values)])
        ends = np.zeros(4, np.int64)
        with_values = self.tree.rules.keeps_split_values
        write_nodes(nodes, entries, ours, self.tree.unit, with_values, out, ends, writing_space())
        parts = [out.up_to(ends).compact(), *subtrees.values()]
        return join_nodes(parts, [places[ours], *places[list(subtrees)]])

    def _start(self, grower: Grower, index: int, least_gain: float) -> None:
        node, rules = self.nodes[index][0], self.tree.rules
        node.is_split, node.value_start, node.value_count = False, 0, 0
        if node.n_rows <= self._max_rows and node.depth < rules.max_depth:
            self.subtrees.append(index)
        else:
            self._searches[index] = _Search(self.nodes[index], least_gain)
            n_features = rules.max_features if node.depth < rules.max_depth else 0
            self.questions[index] = _survey(grower, node.seed, n_features)

    def _after_survey(
        self,
        grower: Grower,
        search: _Search,
        features: np.ndarray,
        summary: np.ndarray,
        ranges: np.ndarray,
    ) -> Question:
        node, rules, shape = search.node[0], self.tree.rules, grower.recipe.shape
        search.described = Described(summary, int(node.n_rows))
        search.stats = grower.run(_describe, search.described.restore(grower))
        node.weight, grower.work.parts.best.split[0].score = search.stats.weight, -1.0
        if not may_split(rules, node, search.stats):
            return self._conclude(grower, search)
        hide_features(rules.hidden, features, ranges := ranges.copy())
        draws = range(0, len(features), BATCH)
        size = BATCH
        if len(features) > rules.max_features:  # the first that varies is taken alone
            present = ranges["low"] <= ranges["high"]
            varies = (ranges["low"] < ranges["high"]) | present & ranges["has_missing"]
            draws, size = np.flatnonzero(varies)[:1].tolist(), 1
        space = grower.work.parts.features
        zero = SPARSE_ZERO * shape.is_sparse * grower.recipe.splitter.is_ranked
        for first in draws:
            batch = features[first : first + size].copy()
            space.ranges[: len(batch)] = ranges[first : first + size]
            n, n_bins = grower.run(
                _lay_out, search.node.copy(), batch, first, zero, shape.is_sparse
            )
            if n:
                search.batches.append(
                    Batch(batch, space.drawn[:n].copy(), n_bins * search.stats.width)
                )
        if search.batches:
            return Histograms(search.described, search.batches)
        if len(features) < shape.n_features:
            return _survey(grower, node.seed, shape.n_features)
        return self._conclude(grower, search)

    def _after_histograms(self, grower: Grower, search: _Search, histograms: Answer) -> Question:
        search.histograms, parts, bounded = histograms, grower.work.parts, []
        for number, batch in enumerate(search.batches):
            slack = self._score_bins(grower, search, number)
            n_bins = batch.size // search.stats.width
            weights = np.diff(parts.search.left[WEIGHT, :n_bins], prepend=0)
            bounded.append((parts.search.bounds[:n_bins] + slack, weights))
        rows_per_weight = search.described.n_rows / search.stats.weight
        for number, (bounds, weights) in enumerate(bounded):
            drawn = search.batches[number].drawn
            is_open = np.flatnonzero(bounds >= parts.best.split[0].score)
            by_feature = np.split(is_open, is_open.searchsorted(drawn["first_bin"][1:]))
            for j, bins in enumerate(by_feature):
                if len(bins) and not drawn[j].is_exact:
                    rounds = np.cumsum(weights[bins] * rows_per_weight) // MAX_OPEN_ROWS
                    for some in np.split(bins, np.flatnonzero(np.diff(rounds)) + 1):
                        n_rows = weights[some].sum() * rows_per_weight
                        search.open_bins.append(OpenBins(number, drawn[j : j + 1], some, n_rows))
        return self._open_or_conclude(grower, search)

    def _score_bins(self, grower: Grower, search: _Search, number: int) -> float:
        batch, (added, *histograms) = search.batches[number], search.histograms
        grower.work.parts.search.histogram.sums[: batch.size] = histograms[number]
        search.described.restore(grower)
        arguments = search.node.copy(), batch.drawn.copy(), added.copy()
        return grower.run(_score_bins, self.tree.rules, *arguments, grower.recipe.shape.is_sparse)

    def _open_or_conclude(self, grower: Grower, search: _Search) -> Question:
        if not search.open_bins:
            return self._conclude(grower, search)
        sizes = list(accumulate(bins.n_rows for bins in search.open_bins))
        n_wanted = max(bisect_right(sizes, MAX_OPEN_ROWS), 1)
        wanted, search.open_bins = search.open_bins[:n_wanted], search.open_bins[n_wanted:]
        return OpenRows(wanted)

    def _after_open_rows(
        self, grower: Grower, search: _Search, wanted: list[OpenBins], found: Answer
    ) -> Question:
        n_most = max(len(ranks) for ranks, _, _ in found)
        roomy = grower if n_most <= grower.max_rows else Grower(grower.recipe, n_most)
        parts, rows, scored = roomy.work.parts, roomy.work.rows, None
        search.best.copy_to(parts.best)
        for bins, (ranks, weights, targets) in zip(wanted, found, strict=True):
            if scored != bins.batch:  # for the sums before each bin
                self._score_bins(roomy, search, scored := bins.batch)
            n = len(ranks)
            parts.search.open_ranks[:n], parts.search.open_rows[:n] = ranks, np.arange(n)
            rows.weights[0, :n], rows.targets[0, :, :n] = weights, targets
            arguments = search.node.copy(), bins.drawn.copy(), search.histograms[0].copy()
            roomy.run(_score_rows, self.tree.rules, *arguments, n)
        parts.best.copy_to(grower.work.parts.best)
        return self._open_or_conclude(grower, search)

    def _conclude(self, grower: Grower, search: _Search) -> Question:
        rules, score = self.tree.rules, grower.work.parts.best.split[0].score
        search.histograms = ()
        search.least_gain = min(search.least_gain, score * search.stats.gain_unit)
        splits = is_worth_it(rules, search.stats, score) and self._may_be_made(search.least_gain)
        if rules.keeps_split_values or not splits:
            return LeafSums(search.described, is_leaf=not splits)
        return self._partition(grower, search)

    def _may_be_made(self, least_gain: float) -> bool:
        """Growing best first makes every split whose path gains more before it makes this one."""
        insort(self._least_gains, least_gain)
        n_before = len(self._least_gains) - bisect_right(self._least_gains, least_gain)
        return n_before < (self.tree.rules.max_leaves or np.inf) - 1

    def _write_value(self, grower: Grower, search: _Search, sums: np.ndarray) -> None:
        node, width = search.node[0], grower.recipe.width
        grower.work.parts.leaves.sums[:] = sums
        stats = grower.run(_describe, search.described.restore(grower))
        out = Entries(np.zeros(width, np.int32), np.zeros(width))
        write_value(grower.work, self.tree.rules, stats, node, out)
        node.value_start = sum(len(entries.values) for entries in self._entries)
        self._entries.append(Entries(*(array[: node.value_count] for array in out)))

    def _partition(self, grower: Grower, search: _Search) -> Question:
        parts = grower.work.parts
        keep_missing_right(parts.splitter, parts.best.split[0], parts.best.drawn[0])
        self.nodes += [np.zeros(1, NODE), np.zeros(1, NODE)]
        return Partition(parts.best.copy_to(BestSplit.create()), len(self.nodes) - 2)

    def _add_children(self, grower: Grower, search: _Search, left: int, sides: Answer) -> None:
        node, parts = search.node[0], grower.work.parts
        problem = Problem(parts.criterion, self.tree.rules, node, search.stats, parts.best)
        note_split(problem, parts.splitter, sides, self.nodes[left][0], self.nodes[left + 1][0])
        node.left, node.is_split = left, True
        for child in (left, left + 1):
            self.nodes[child]["start"] = 0
            self._start(grower, child, search.least_gain)


def _survey(grower: Grower, seed: np.uint64, n_features: int) -> Survey:
    grower.run(_draw, np.uint64(seed), n_features)
    return Survey(grower.work.parts.features.features[:n_features].copy())


def _draw(work: Workspace, seed: np.uint64, n_features: int) -> None:
    draw_features(seed, 0, n_features, work.parts.features)
    return_features(n_features, work.parts.features)


def _describe(work: Workspace, n_rows: int) -> NodeStats:
    return work.parts.criterion.describe(n_rows)


def _lay_out(
    work: Workspace, node: np.ndarray, features: np.ndarray, first: int, zero: int, is_sparse: bool
) -> tuple[int, int]:
    parts = work.parts
    n = list_varying(parts.splitter, node[0].seed, features, first, zero, parts.features)
    drawn = parts.features.drawn[:n]
    return n, choose_bins(drawn, node[0].n_rows, parts.search.max_bins, 0, is_sparse)[0]


@step
def _restore(work: Workspace, node: Record, added: np.ndarray, n: int) -> NodeStats:
    """Put the criterion as it stood for the whole node, with n loaded rows tabulated."""
    criterion = work.parts.criterion
    criterion.tabulate(criterion.describe(node.n_rows), rows_at(work, 0, 0, n))
    stats = criterion.describe(node.n_rows)
    for statistic in range(len(added)):
        criterion.totals[statistic] += added[statistic]
    return stats


def _score_bins(
    work: Workspace,
    rules: Rules,
    node: np.ndarray,
    drawn: np.ndarray,
    added: np.ndarray,
    is_sparse: bool,
) -> float:
    stats, search = _restore(work, node[0], added, 0), work.parts.search
    problem = Problem(work.parts.criterion, rules, node[0], stats, work.parts.best)
    sums, n_bins = search.histogram.sums, drawn[-1].first_bin + drawn[-1].n_bins
    cumulate_bins(problem.criterion, problem.stats, drawn, is_sparse, sums, search.left)
    search.offer_best(problem, drawn, n_bins, work.parts.features.ranks)
    return search.bound_bins(problem, drawn, n_bins, is_sparse)


def _score_rows(
    work: Workspace, rules: Rules, node: np.ndarray, drawn: np.ndarray, added: np.ndarray, n: int
) -> None:
    stats = _restore(work, node[0], added, n)
    problem = Problem(work.parts.criterion, rules, node[0], stats, work.parts.best)
    work.parts.search.search_open_rows(problem, rows_at(work, 0, 0, n), drawn[0], n)
