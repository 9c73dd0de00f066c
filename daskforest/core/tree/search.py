"""The exact best threshold among some drawn features, at the cost of a histogram.

    histogram -> cumulative sums -> scores -> argmax -> bounds -> the rows of any open bins

Thresholds between bins are scored first. A bin is *open* if its bound reaches the best of those
scores, and only then are its rows sorted and scored one by one. docs/algorithm.md works an example.
"""

from typing import NamedTuple, Self

import numpy as np

from daskforest.core.arrays.buffers import buffer, record_type, scratch
from daskforest.core.arrays.moving import take
from daskforest.core.arrays.ordering import (
    first_equal,
    list_between,
    list_positive,
    sort,
    sorting_space,
)
from daskforest.core.arrays.summing import Destinations, cumulate
from daskforest.core.arrays.vectors import (
    LANES,
    broadcast,
    fill,
    least,
    peak,
    shifted,
    vectorised,
    where,
    window,
)
from daskforest.core.jit import compiled_methods, step
from daskforest.core.tree.bounds import edges_of
from daskforest.core.tree.criteria.base import SumCriterion
from daskforest.core.tree.features import DRAWN, DrawnFeatures
from daskforest.core.tree.histogram import (
    BY_ORDER,
    Histogram,
    add_to_histogram,
    bin_of,
    choose_bins,
    cumulate_bins,
    histogram_space,
    last_rank_in,
)
from daskforest.core.tree.monotonic import forbid_reversals, note_side_values
from daskforest.core.tree.nodes import WEIGHT, NodeRows, NodeStats, Record
from daskforest.core.tree.stopping import FORBIDDEN, Rules, is_allowed, left_limits
from daskforest.core.tree.table import BATCH, NO_RANK

U = np.uint64
_TINY_NODE = 2 * LANES  # rows, for which comparing all pairs beats a histogram
_SMALL_NODE = 64  # rows, for which a bin each beats bounds
_CACHED_BINS = 512  # for one feature, in a node that is searched in one go
_MOST_BINS = 4096  # in a large one, where an open bin costs a pass over the table
_FEWEST_BINS = 16  # which is room for a tiny node's rows too
_ROWS_AT_ONCE = 256  # of open bins
_MOST_RUNS = 64  # of them: so many passes over a node cost about as much as sorting it
_BY_ROW = BY_ORDER - 1  # in place of a shift: see `sum_all_pairs`

# Ranks up to `rank` go left. The sides' values are set only under monotonic constraints.
# `is_loaded` says that the feature's ranks are still in `DrawnFeatures.ranks`.
SPLIT = record_type(score="f8", left_value="f8", right_value="f8", rank="i4", is_loaded="?")


class BestSplit(NamedTuple):
    """The best split so far. Each array has one record."""

    split: np.ndarray
    drawn: np.ndarray

    @classmethod
    def create(cls) -> Self:
        return cls(np.zeros(1, SPLIT), np.zeros(1, DRAWN))

    def copy_to(self, other: BestSplit) -> BestSplit:
        other.split[:], other.drawn[:] = self
        return other


class Problem(NamedTuple):
    """One node's search for its split."""

    criterion: SumCriterion
    rules: Rules
    node: Record
    stats: NodeStats
    best: BestSplit


@step
def offer(problem: Problem, drawn: Record, score: float, rank: int) -> bool:
    """Ties go to the first feature drawn, then to missing values on the right, then to the lowest
    threshold. Returns whether the split is the best so far."""
    best, order = problem.best.split[0], problem.best.drawn[0].order
    is_earlier = drawn.order < order or (drawn.order == order and rank < best.rank)
    if score > best.score or (score == best.score and is_earlier):
        best.score, best.rank, best.is_loaded = score, rank, True
        problem.best.drawn[0] = drawn
        return True
    return False


@step
def score_splits(problem: Problem, left: np.ndarray, n: int, scores: np.ndarray) -> None:
    """Score n splits from the statistics of their left sides. `left` is statistics x splits.

    Scores compare within a node only: times `stats.gain_unit`, they are the tree's gains.
    """
    criterion, stats = problem.criterion, problem.stats
    limits = left_limits(problem.rules, problem.node, stats)
    for i in vectorised(0, n):
        w, score = left[WEIGHT][i], broadcast(0.0)
        for statistic in range(U(stats.first_scored), U(stats.stop), U(stats.step)):
            s, total = left[statistic][i], criterion.totals[statistic]
            score = score + criterion.score(s, w, total, stats.weight)
        allowed = is_allowed(limits, left[U(limits.rows_statistic)][i], w)
        scores[i] = where(allowed, criterion.restrict(stats, score, left, i), FORBIDDEN)


class _Arrays(NamedTuple):
    max_bins: int  # for one feature
    histogram: Histogram
    left: np.ndarray  # statistics x splits
    scores: np.ndarray
    bounds: np.ndarray
    is_open: np.ndarray
    open_bins: np.ndarray
    # The rows of one feature's open bins.
    open_rows: np.ndarray
    open_ranks: np.ndarray
    row_bins: np.ndarray
    row_left: np.ndarray
    sorting: np.ndarray


@compiled_methods
class HistogramSearch(_Arrays):
    adds_up_blocks = True  # so a large node need not be in one place
    slowness = 1

    @classmethod
    def create(cls, criterion: SumCriterion, n_rows: int, has_large_nodes: bool) -> Self:
        n_statistics = len(criterion.totals) + 3
        wanted = _MOST_BINS if has_large_nodes else _CACHED_BINS
        max_bins = min(wanted, max(2**17 // n_statistics, _FEWEST_BINS))
        n_bins = 2 * BATCH * (max_bins + 3) + 1
        n_at_once = min(_ROWS_AT_ONCE, 2 * max_bins)
        return cls(
            max_bins,
            histogram_space(n_bins, n_statistics),
            scratch(n_statistics, n_bins, dtype=np.float64),
            scores=scratch(n_bins, dtype=np.float64),
            bounds=scratch(n_bins, dtype=np.float64),
            is_open=scratch(n_bins, dtype=np.int32),
            open_bins=scratch(n_bins, dtype=np.int32),
            open_rows=buffer(n_rows, dtype=np.int32),
            open_ranks=buffer(n_rows, dtype=np.int32),
            row_bins=buffer(n_at_once, dtype=np.int32),
            row_left=buffer(n_statistics, n_at_once, dtype=np.float64),
            sorting=sorting_space(n_rows),
        )

    def reads_in_full(self, n_rows: int) -> bool:
        """Whether a sparse feature must list its zeros too."""
        return n_rows <= _TINY_NODE

    def run(
        self,
        problem: Problem,
        rows: NodeRows,
        drawn: np.ndarray,
        space: DrawnFeatures,
        is_sparse: bool,
    ) -> None:
        """Offer the best split of the drawn features, for a node whose rows are all here."""
        criterion, stats, n_rows = problem.criterion, problem.stats, len(rows.ids)
        if n_rows <= _TINY_NODE:
            n_splits, all_exact = self.sum_all_pairs(problem, rows, drawn, space.ranks), True
        else:
            max_bins = min(self.max_bins, _CACHED_BINS)
            max_ordered = min(max_bins, _SMALL_NODE)
            n_splits, all_exact = choose_bins(drawn, n_rows, max_bins, max_ordered, is_sparse)
            fill(self.histogram.sums, 0, n_splits * stats.width, 0)
            add_to_histogram(criterion, stats, rows, drawn, space, is_sparse, self.histogram)
            cumulate_bins(criterion, stats, drawn, is_sparse, self.histogram.sums, self.left)
        self.offer_best(problem, drawn, n_splits, space.ranks)
        if all_exact:
            return
        slack = self.bound_bins(problem, drawn, n_splits, is_sparse)
        for j in range(U(len(drawn))):
            one = drawn[j]
            if not one.is_exact and self.mark_open(one, problem.best.split[0].score - slack):
                n = self.list_open_rows(one, space, is_sparse)
                self.search_open_rows(problem, rows, one, n)

    def sum_all_pairs(
        self, problem: Problem, rows: NodeRows, drawn: np.ndarray, ranks: np.ndarray
    ) -> int:
        """In a tiny node each row's rank is a threshold, and a "bin" of its own."""
        n_splits, n_lanes = 0, len(rows.ids) + LANES - 1 & -LANES
        for j in range(U(len(drawn))):
            one, at = drawn[j], slice(n_splits, n_splits + n_lanes)
            one.first_bin, one.n_bins, one.shift = n_splits, n_lanes, _BY_ROW
            ours = ranks[U(one.slot)]
            problem.criterion.sum_left(problem.stats, rows, ours, ours, self.left, at)
            n_splits += n_lanes
        problem.criterion.complete(problem.stats, self.left, n_splits)
        return n_splits

    def offer_best(self, problem: Problem, drawn: np.ndarray, n: int, ranks: np.ndarray) -> None:
        """Score the n thresholds between bins, and offer the first of the best."""
        score_splits(problem, self.left, n, self.scores)
        signs = problem.rules.signs
        for j in range(U(len(drawn))):
            span = slice(drawn[j].first_bin, drawn[j].first_bin + drawn[j].n_bins)
            forbid_reversals(signs, problem, drawn[j].feature, self.left, span, self.scores)
        score = peak(self.scores, 0, n)
        if score <= problem.best.split[0].score:
            return
        at, winner = first_equal(self.scores, score), U(0)
        for j in range(U(1), U(len(drawn))):
            winner += U(drawn[j].first_bin <= at)
        one = drawn[winner]
        ours = ranks[U(one.slot)]
        if one.shift == _BY_ROW:  # rows are in no order, so the first may not be the lowest
            rank = NO_RANK
            for i in vectorised(0, one.n_bins):
                is_best = self.scores[shifted(i, one.first_bin)] == score
                rank = min(rank, int(least(where(is_best, ours[i], NO_RANK))))
            if signs is not None:
                at = one.first_bin + first_equal(ours, rank)
        elif one.shift == BY_ORDER:
            rank = ours[
                first_equal(self.histogram.offsets[U(one.offsets_row)], at * problem.stats.width)
            ]
        else:
            rank = last_rank_in(one, at)
        if offer(problem, one, score, rank):
            note_side_values(signs, problem, self.left, at)

    def bound_bins(
        self, problem: Problem, drawn: np.ndarray, n_bins: int, is_sparse: bool
    ) -> float:
        """Bound the score of the thresholds inside each bin. Returns the slack for rounding."""
        criterion, stats = problem.criterion, problem.stats
        limits = left_limits(problem.rules, problem.node, stats)
        scored = range(U(stats.first_scored), U(stats.stop), U(stats.step))
        for i in vectorised(1, n_bins):
            bound = broadcast(0.0)
            for statistic in scored:
                bound = bound + criterion.bound(stats, statistic, self.left, i)
            rows, w = (
                edges_of(self.left[U(limits.rows_statistic)], i),
                edges_of(self.left[WEIGHT], i),
            )
            by_rows = (rows.after > limits.min_rows) & (rows.before < limits.max_rows)
            by_weight = (w.after > limits.min_weight) & (w.before < limits.max_weight)
            self.bounds[i] = where(by_rows & by_weight & (w.after > w.before), bound, FORBIDDEN)
        self.bounds[0] = FORBIDDEN  # the empty bin
        for j in range(U(len(drawn))):
            self.bounds[U(drawn[j].first_bin + is_sparse)] = FORBIDDEN  # the lowest rank, or zero
        slack = 0.0
        for statistic in scored:
            slack += criterion.slack(stats.weight, criterion.top(statistic))
        return slack

    def mark_open(self, drawn: Record, bar: float) -> bool:
        """Mark the feature's bins whose bound reaches `bar`. Returns whether there are any."""
        start, stop = int(np.int64(drawn.first_bin)), drawn.first_bin + drawn.n_bins
        if peak(self.bounds, start, stop) < bar:
            return False
        for i in vectorised(start, stop):
            self.is_open[i] = where(self.bounds[i] >= bar, 1, 0)
        return True

    def list_open_rows(self, drawn: Record, space: DrawnFeatures, is_sparse: bool) -> int:
        """Set `open_rows` and `open_ranks` for the rows in the feature's open bins, and in short
        gaps between those: each run of bins takes a pass over the ranks."""
        ranks, n_rows = space.ranks[U(drawn.slot)], space.columns.n_entries[U(drawn.column)]
        n_open = list_positive(window(self.is_open, drawn.first_bin, drawn.n_bins), self.open_bins)
        n, first = 0, self.open_bins[0]
        for j in range(n_open):
            last, following = self.open_bins[U(j)], self.open_bins[U(j + 1)]
            if j == n_open - 1 or following - last > 1 + drawn.n_bins // _MOST_RUNS:
                low = last_rank_in(drawn, drawn.first_bin + first - 1) + 1 if first else drawn.low
                high = last_rank_in(drawn, drawn.first_bin + last)
                n += list_between(ranks, n_rows, low, high, window(self.open_rows, n, n_rows - n))
                first = following
        take(ranks, self.open_rows, n, self.open_ranks)
        if is_sparse:
            take(space.columns.entry_rows[U(drawn.column)], self.open_rows, n, self.open_rows)
        return n

    def search_open_rows(self, problem: Problem, rows: NodeRows, drawn: Record, n: int) -> None:
        """Sort the n listed rows, give each a bin, and offer the best threshold between them."""
        criterion, stats, ranks = problem.criterion, problem.stats, self.open_ranks
        sums, offsets, left = self.histogram.sums, self.histogram.offsets, self.row_left
        signs = problem.rules.signs
        sort(ranks, self.open_rows, n, self.sorting)
        at_once, previous_bin = min(_ROWS_AT_ONCE, 2 * self.max_bins), drawn.first_bin - 1
        for start in range(0, n - 1, at_once):
            size = min(at_once, n - 1 - start)
            fill(sums, 0, size * stats.width, 0)
            for column in range(stats.width if start else 0):  # go on from the rows before
                sums[column] = left[stats.first_in_bin + column, at_once - 1]
            for i in vectorised(0, size):
                self.row_bins[i] = bin_of(drawn, ranks[shifted(i, start)])
            for row in range(U(size)):
                offsets[0, row] = np.int64(row) * stats.width
                if self.row_bins[row] > previous_bin + 1:
                    self.add_closed_bins(stats, previous_bin, self.row_bins[row] - 1, row)
                previous_bin = self.row_bins[row]
            to = Destinations(offsets, 1, window(self.open_rows, start, size), size, False)
            criterion.add_rows(stats, rows, to, sums)
            cumulate(sums, size, stats.width, left, stats.first_in_bin)
            criterion.complete(stats, left, size)
            score_splits(problem, left, size, self.scores)
            forbid_reversals(signs, problem, drawn.feature, left, slice(0, size), self.scores)
            for i in vectorised(0, size):
                is_tied = ranks[shifted(i, start)] == ranks[shifted(i, start + 1)]
                self.scores[i] = where(is_tied, FORBIDDEN, self.scores[i])
            score = peak(self.scores, 0, size)
            if score >= problem.best.split[0].score:
                at = first_equal(self.scores, score)
                if offer(problem, drawn, score, int(np.int64(ranks[U(start + at)]))):
                    note_side_values(signs, problem, left, at)

    def add_closed_bins(self, stats: NodeStats, after: int, up_to: int, row: int) -> None:
        """Add the bins that were passed over to an open row's own bin."""
        for column in range(U(stats.width)):
            sums = self.left[U(stats.first_in_bin) + column]
            passed = np.int64(sums[U(up_to)] - sums[U(after)])
            self.histogram.sums[row * U(stats.width) + column] += passed
