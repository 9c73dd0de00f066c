"""The features that a node draws, and the ranks that its rows have in them.

The split search sees only ranks: small integers, of which those up to a threshold go left. A
splitter says what they are. `BestSplitter` takes a value's rank in the whole table, so that every
threshold is tried. `RandomSplitter` draws one threshold, and ranks values as 0 or 1 by it.

A feature that has missing values in the node is listed twice: once with those ranked last, which
sends them right, and once with them first.
"""

from typing import Any, NamedTuple

import numpy as np

from daskforest.core.arrays.buffers import buffer, record_type, scratch
from daskforest.core.arrays.fields import reading_space
from daskforest.core.arrays.vectors import (
    broadcast,
    greatest,
    least,
    maximum,
    minimum,
    total,
    vectorised,
    vectorised_int32,
    where,
    within,
)
from daskforest.core.jit import compiled_methods, step
from daskforest.core.tree.block import BlockView
from daskforest.core.tree.categories import is_ordered, read_positions
from daskforest.core.tree.nodes import Record
from daskforest.core.tree.seeds import RANDOM_THRESHOLD, U, derive, uniform
from daskforest.core.tree.table import BATCH, NO_RANK, Columns, TableShape
from daskforest.core.tree.thresholds import midpoint, part_way

# A drawn feature's values in one node. Blocks' ranges merge by `merge_ranges`.
RANGE = record_type(low="f8", high="f8", missing_rank="i8", has_missing="?", is_ordered="?")

# A drawn feature that varies in the node.
DRAWN = record_type(
    feature="i4",
    order="i4",  # twice its draw, and one more with missing values first. The lowest wins ties
    column="i4",  # its row of `Columns.values`
    slot="i4",  # its row of `DrawnFeatures.ranks`
    low="i4",
    high="i4",
    zero="i4",  # the rank of the rows that a sparse column does not list
    missing_rank="i4",  # in the table
    has_missing="?",
    missing_left="?",
    is_ordered="?",  # it is categorical, and this tree has its own order of the categories
    is_exact="?",  # every threshold lies between two of its bins
    first_bin="i4",
    n_bins="i4",
    top_bin="i4",
    origin="i4",  # see `histogram.bin_of`
    shift="i4",
    offsets_row="i4",  # of its histogram
    threshold="f8",  # a random splitter's
)


class DrawnFeatures(NamedTuple):
    pool: np.ndarray  # all the features, in order between nodes
    features: np.ndarray  # those drawn so far
    columns: Columns
    ranges: np.ndarray
    drawn: np.ndarray
    ranks: np.ndarray


def feature_space(shape: TableShape, is_ranked: bool, n_rows: int) -> DrawnFeatures:
    ranks = scratch(2 * BATCH, n_rows, dtype=np.int32)
    columns = Columns(
        values=ranks if is_ranked else buffer(BATCH + 1, n_rows, dtype=np.float64),
        n_entries=buffer(BATCH, dtype=np.int64),
        entry_rows=buffer(BATCH + 1, n_rows * shape.is_sparse, dtype=np.int32),
        places=buffer(shape.n_rows * shape.is_sparse, dtype=np.int32),
        marks=np.zeros(shape.n_features * shape.is_sparse + 1, np.uint8),
        counting=np.arange(len(ranks[0]), dtype=np.int32),
        scratch=reading_space(BATCH),
    )
    pool, features = buffer(2, shape.n_features, dtype=np.uint32)[:, : shape.n_features]
    pool[:] = features[:] = np.arange(shape.n_features)
    records = np.zeros(BATCH, RANGE), np.zeros(2 * BATCH, DRAWN)
    return DrawnFeatures(pool, features, columns, *records, ranks)


@step
def draw_features(seed: np.uint64, start: int, stop: int, space: DrawnFeatures) -> None:
    """Set `space.features` from `start` to `stop`, by steps of a Fisher-Yates shuffle."""
    pool = space.pool
    for draw in range(start, stop):
        other = U(draw) + ((derive(seed, draw) >> U(32)) * U(len(pool) - draw) >> U(32))
        space.features[U(draw)], pool[other] = pool[other], pool[U(draw)]


@step
def return_features(n_drawn: int, space: DrawnFeatures) -> None:
    for draw in range(U(n_drawn)):  # only a drawn feature's own place was written to
        space.pool[space.features[draw]] = space.features[draw]


@compiled_methods
class BestSplitter(NamedTuple):
    is_ranked: bool = True  # it reads a table of ranks

    def measure(self, ranks: np.ndarray, n: int, out: Record) -> None:
        low, high = broadcast(np.int32(NO_RANK)), broadcast(np.int32(-1))
        for i in vectorised_int32(0, n):
            ours = within(i, ranks[i], ranks[0])
            low, high = minimum(ours, low), maximum(ours, high)
        highest = greatest(high)
        out.low, out.high, out.has_missing = least(low), highest, highest == out.missing_rank
        if out.has_missing:
            high = broadcast(np.int32(-1))
            for i in vectorised_int32(0, n):
                present = where(ranks[i] == out.missing_rank, -1, ranks[i])
                high = maximum(within(i, present, -1), high)
            out.high = greatest(high)

    def choose_ranks(self, seed: np.uint64, found: Record, zero: float, drawn: Record) -> None:
        drawn.low, drawn.high, drawn.zero = found.low, found.high, zero

    def room_below(self) -> int:
        """How far ranks move up to put missing values first. With 0, they share the lowest."""
        return 1

    def rank(self, drawn: Record, values: np.ndarray, n: int, ranks: np.ndarray) -> None:
        if drawn.has_missing:  # otherwise `values` is `ranks` already
            for i in vectorised_int32(0, n):
                moved = values[i] + int(drawn.missing_left)
                ranks[i] = where(values[i] == drawn.missing_rank, _missing_stand_in(drawn), moved)

    def threshold_of(self, drawn: Record, below: int, above: int) -> float:
        return midpoint(float(below), float(above)) if drawn.is_ordered else np.nan


@compiled_methods
class RandomSplitter(NamedTuple):
    is_ranked: bool = False

    def measure(self, values: np.ndarray, n: int, out: Record) -> None:
        low, high, missing = broadcast(np.inf), broadcast(-np.inf), broadcast(0)
        for i in vectorised(0, n):
            ours = within(i, values[i], values[0])
            low, high = minimum(ours, low), maximum(ours, high)
            missing = missing | where(ours == ours, 0, -1)
        out.low, out.high, out.has_missing = least(low), greatest(high), total(missing) < 0

    def choose_ranks(self, seed: np.uint64, found: Record, zero: float, drawn: Record) -> None:
        drawn.threshold = draw_threshold(seed, int(drawn.order) // 2, found.low, found.high)
        drawn.low, drawn.high, drawn.zero = 0, found.low < found.high, zero > drawn.threshold

    def room_below(self) -> int:
        return 0

    def rank(self, drawn: Record, values: np.ndarray, n: int, ranks: np.ndarray) -> None:
        threshold = drawn.threshold
        for i in vectorised(0, n):
            ranks[i] = where(values[i] <= threshold, 0, 1)
        if drawn.has_missing:
            stand_in = np.int32(_missing_stand_in(drawn))
            for i in vectorised(0, n):
                ranks[i] = where(values[i] == values[i], ranks[i], stand_in)

    def threshold_of(self, drawn: Record, below: int, above: int) -> float:
        return drawn.threshold


Splitter = BestSplitter | RandomSplitter


@step
def draw_threshold(seed: np.uint64, draw: Any, low: Any, high: Any) -> Any:
    return part_way(uniform(seed, RANDOM_THRESHOLD + draw), low + 0.0, high + 0.0)


@step
def _missing_stand_in(drawn: Record) -> int:
    """Right beside the other ranks, so that no bins are wasted."""
    return drawn.low if drawn.missing_left else drawn.high


@step
def read_features(
    view: BlockView,
    features: np.ndarray,
    rows: np.ndarray,
    in_full: bool,
    columns: Columns,
) -> None:
    view.table.read(features, rows, in_full, columns)
    if len(view.orders.positions):
        for j in range(len(features)):
            if is_ordered(view.orders, features[j]):
                missing_rank = view.table.missing_rank(features[j])
                read_positions(view.orders, features[j], missing_rank, rows, columns.values[j])


@step
def measure_ranges(
    view: BlockView,
    splitter: Splitter,
    features: np.ndarray,
    n_rows: int,
    space: DrawnFeatures,
) -> None:
    for j in range(U(len(features))):
        found, n = space.ranges[j], space.columns.n_entries[j]
        found.is_ordered = is_ordered(view.orders, features[j])
        found.missing_rank = NO_RANK if found.is_ordered else view.table.missing_rank(features[j])
        splitter.measure(space.columns.values[j], n, found)
        if view.table.is_sparse() and n < n_rows:
            found.low, found.high = (
                min(found.low, view.table.zero()),
                max(found.high, view.table.zero()),
            )


@step
def hide_features(hidden: np.ndarray, features: np.ndarray, ranges: np.ndarray) -> None:
    """A feature that the tree may not use counts as constant."""
    for j in range(len(features) if len(hidden) else 0):
        if hidden[features[j]]:
            ranges[j].low, ranges[j].high, ranges[j].has_missing = 0.0, 0.0, False


def merge_ranges(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    merged = a.copy()
    merged["low"], merged["high"] = np.minimum(a["low"], b["low"]), np.maximum(a["high"], b["high"])
    merged["has_missing"] |= b["has_missing"]
    return merged


@step
def list_varying(
    splitter: Splitter,
    seed: np.uint64,
    features: np.ndarray,
    first_draw: int,
    zero: float,
    space: DrawnFeatures,
) -> int:
    """From their ranges, list in `space.drawn` the features that could split the node."""
    n = U(0)
    for j in range(len(features)):
        found, drawn = space.ranges[U(j)], space.drawn[n]
        drawn.feature, drawn.order = features[U(j)], 2 * (first_draw + j)
        drawn.column = drawn.slot = j
        drawn.has_missing, drawn.missing_left = found.has_missing, False
        drawn.missing_rank, drawn.is_ordered = found.missing_rank, found.is_ordered
        splitter.choose_ranks(seed, found, zero, drawn)
        if found.has_missing and found.low <= found.high:
            space.drawn[n + U(1)] = drawn
            first = space.drawn[n + U(1)]
            first.order, first.slot, first.missing_left = drawn.order + 1, BATCH + j, True
            first.high += splitter.room_below()
            drawn.high += 1
            n += U(1) + U(first.low < first.high)
        else:
            n += U(found.low < found.high)
    return int(np.int64(n))


@step
def rank_rows(splitter: Splitter, drawn: np.ndarray, space: DrawnFeatures) -> None:
    for j in range(len(drawn) - 1, -1, -1):  # a feature's first listing overwrites its values
        one = drawn[U(j)]
        values, n = space.columns.values[U(one.column)], space.columns.n_entries[U(one.column)]
        splitter.rank(one, values, n, space.ranks[U(one.slot)])
