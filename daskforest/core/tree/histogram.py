"""Bins of ranks, and the sums of the rows in them.

The bins of all the drawn features lie end to end in one histogram, after an empty bin 0.
"""

from typing import NamedTuple

import numpy as np

from daskforest.core.arrays.buffers import buffer, scratch
from daskforest.core.arrays.ordering import count_smaller
from daskforest.core.arrays.summing import MOST_ITEMS, Destinations, cumulate
from daskforest.core.arrays.vectors import (
    as_bits,
    maximum,
    minimum,
    shifted,
    vectorised_int32,
    where,
    window,
)
from daskforest.core.jit import step
from daskforest.core.tree.criteria.base import SumCriterion
from daskforest.core.tree.features import DrawnFeatures
from daskforest.core.tree.nodes import NodeRows, NodeStats, Record
from daskforest.core.tree.table import BATCH

U = np.uint64
BY_ORDER = -1  # in place of a shift: a row's bin is the number of rows that rank below it
_FEW_SPARSE_RANKS = 8
_FEW_STATISTICS = 8


class Histogram(NamedTuple):
    sums: np.ndarray  # bins x statistics, flat
    offsets: np.ndarray  # for each drawn feature, where in `sums` each row of a tile goes


def histogram_space(n_bins: int, n_statistics: int) -> Histogram:
    sums = scratch((n_bins + 4) * n_statistics, dtype=np.int64)
    return Histogram(sums, buffer(2 * BATCH, MOST_ITEMS, dtype=np.int32))


@step
def choose_bins(
    drawn: np.ndarray, n_rows: int, max_bins: int, max_ordered: int, is_sparse: bool
) -> tuple[int, bool]:
    """Lay out each feature's bins. Returns their number, and whether all features are exact.

    A feature is exact if no bin holds two ranks. The others need bounds, and give the same split.
    """
    per_bin = 1 / min(max_bins - 1.0, 4 * np.sqrt(n_rows))  # bounds are then rarely reached
    n_bins, all_exact = 1, True
    for j in range(U(len(drawn))):
        one = drawn[j]
        span = one.high - one.low
        one.origin, one.shift, one.top_bin, one.is_exact = one.low, 0, span, True
        if is_sparse and span >= _FEW_SPARSE_RANKS:  # three bins: negative, zero and positive
            one.origin, one.top_bin, one.is_exact = one.zero - 1, 1 + (one.high > one.zero), False
        elif not is_sparse and n_rows <= min(span, max_ordered):
            one.shift, one.top_bin = BY_ORDER, n_rows - 1
        elif span >= min(max_bins, 3 * n_rows):
            # The lowest and highest ranks get bins of their own: zeros and missing values pile up.
            # The others are as wide as the next power of two, read from a float's exponent.
            one.shift = (as_bits(max(span * per_bin, 1.0)) >> 52) - 1022
            one.origin = one.low + 1 - (1 << one.shift)
            one.top_bin, one.is_exact = (one.high - one.origin >> one.shift) + 1, False
        # A feature's last bin cannot be bounded, so a sparse feature's is left empty.
        one.first_bin, one.n_bins = n_bins, one.top_bin + 1 + (is_sparse and not one.is_exact)
        n_bins, all_exact = n_bins + one.n_bins, all_exact and one.is_exact
    return n_bins, all_exact


@step
def bin_of(drawn: Record, ranks: np.ndarray) -> np.ndarray:
    inner = minimum(maximum((ranks - drawn.origin) >> drawn.shift, 0), drawn.top_bin)
    return where(ranks == drawn.high, drawn.top_bin, inner) + drawn.first_bin


@step
def last_rank_in(drawn: Record, bin_: int) -> int:
    if bin_ - drawn.first_bin >= drawn.top_bin:
        return drawn.high
    return min(drawn.origin + (bin_ - drawn.first_bin + 1 << drawn.shift), drawn.high) - 1


@step
def _find_offsets(
    drawn: Record, ranks: np.ndarray, start: int, n: int, width: int, out: np.ndarray
) -> None:
    if drawn.shift == BY_ORDER:
        count_smaller(ranks, n, drawn.first_bin * width, width, out)
    elif drawn.is_exact:
        to_bin = drawn.first_bin - drawn.low
        for i in vectorised_int32(0, n):
            out[i] = (ranks[shifted(i, start)] + to_bin) * width
    else:
        for i in vectorised_int32(0, n):
            out[i] = bin_of(drawn, ranks[shifted(i, start)]) * width


@step
def _has_one_threshold(drawn: Record, stats: NodeStats, is_sparse: bool) -> bool:
    """If so, its first bin is summed under a mask, which is quicker than scattering rows. Its
    second, after which nothing is scored, is left empty."""
    return not is_sparse and drawn.high - drawn.low == 1 and stats.width <= _FEW_STATISTICS


@step
def add_to_histogram(
    criterion: SumCriterion,
    stats: NodeStats,
    rows: NodeRows,
    drawn: np.ndarray,
    space: DrawnFeatures,
    is_sparse: bool,
    histogram: Histogram,
) -> None:
    """Add each row to its bin in each drawn feature. Sparse zeros are left to `cumulate_bins`."""
    columns, (sums, offsets) = space.columns, histogram
    together = 1 if is_sparse else len(drawn)  # dense features share their list of rows
    for first in range(0, len(drawn), together):
        column = U(drawn[U(first)].column)
        items = columns.entry_rows[column] if is_sparse else columns.counting
        for start in range(0, columns.n_entries[column], MOST_ITEMS):
            n = min(MOST_ITEMS, columns.n_entries[column] - start)
            n_copies = 0
            for j in range(U(together)):
                one = drawn[U(first) + j]
                ranks = space.ranks[U(one.slot)]
                if not _has_one_threshold(one, stats, is_sparse):
                    _find_offsets(one, ranks, start, n, stats.width, offsets[U(n_copies)])
                    one.offsets_row, n_copies = n_copies, n_copies + 1
                elif start == 0:
                    bins = window(sums, one.first_bin * stats.width, 2 * stats.width)
                    criterion.add_up_to(stats, rows, ranks, one.low, bins)
            to = Destinations(offsets, n_copies, window(items, start, n), n, not is_sparse)
            criterion.add_rows(stats, rows, to, sums)


@step
def cumulate_bins(
    criterion: SumCriterion,
    stats: NodeStats,
    drawn: np.ndarray,
    is_sparse: bool,
    sums: np.ndarray,
    left: np.ndarray,
) -> None:
    """From the histogram, the statistics left of each bin's upper edge."""
    n_bins, width = 1, U(stats.width)
    for j in range(U(len(drawn))):
        one = drawn[j]
        n_bins += one.n_bins
        for column in range(width):
            total = np.int64(criterion.totals[U(stats.first_in_bin) + column])
            if _has_one_threshold(one, stats, is_sparse):
                total = sums[U(one.first_bin) * width + column]
            elif is_sparse:
                zeros = total
                for bin_ in range(U(one.first_bin), U(n_bins)):
                    zeros -= sums[bin_ * width + column]
                if zeros:
                    sums[U(bin_of(one, one.zero)) * width + column] += zeros
            # With the total taken off its last bin, one running sum serves all the features.
            sums[U(n_bins - 1) * width + column] -= total
    cumulate(sums, n_bins, stats.width, left, stats.first_in_bin)
    criterion.complete(stats, left, n_bins)
