"""A node's drawn features, as lines of keys. Dense and sparse tables differ only here."""

from typing import Any, NamedTuple

import numpy as np

from daskforest.core.arrays.elementwise import apply, choose, fill
from daskforest.core.arrays.machine import buffer
from daskforest.core.arrays.moving import put, read_fields, take
from daskforest.core.arrays.ordering import extent
from daskforest.core.arrays.scattering import Placement
from daskforest.core.arrays.selecting import intersect
from daskforest.core.arrays.summing import add_cell_rest
from daskforest.core.cart.ranks import DenseRanks, RankedTable, SparseRanks
from daskforest.core.cart.records import LINE
from daskforest.core.cart.targets import Frame, add_rows
from daskforest.core.jit import step, varies

BATCH = 8  # features searched together
GONE = -1  # in place of a slot: the feature's plain keys must be read again
U32 = np.uint32


class Lines(NamedTuple):
    records: np.ndarray
    keys: np.ndarray  # by slot
    cells: np.ndarray  # by line
    counting: np.ndarray  # 0, 1, 2, ...
    items: np.ndarray  # by slot, when sparse: which of the node's rows have those keys
    places: np.ndarray  # when sparse: where each table row is in the node


def make_lines(table: RankedTable, n_rows: int) -> Lines:
    sparse = isinstance(table, SparseRanks)
    return Lines(
        np.zeros(2 * BATCH, LINE),
        buffer(2 * BATCH, n_rows, dtype=U32),
        buffer(2 * BATCH, n_rows, dtype=U32),
        np.arange(n_rows, dtype=U32),
        buffer(BATCH + 1, n_rows * sparse, dtype=U32),
        np.zeros(n_rows * sparse, U32),
    )


@step
def _move_missing(keys: tuple, constants: tuple) -> Any:
    missing, new_key, shift = constants
    return choose(keys[0] == U32(missing), U32(new_key), U32(keys[0] + U32(shift)))


@step
def _describe(line: Any, feature: int, order: int, slot: int, n: int, ends: tuple) -> None:
    line.feature, line.order, line.missing_left = feature, order, order & 1
    line.slot, line.n_items, line.three_way, line.exact, line.is_plain = (
        slot,
        n,
        False,
        False,
        False,
    )
    line.low, line.high, line.highest_present = ends


@varies
def enter_node(table: DenseRanks, rows: np.ndarray, lines: Lines) -> None:
    pass


@enter_node.register
def _enter_sparse(table: SparseRanks, rows: np.ndarray, lines: Lines) -> None:
    put(lines.counting, rows, len(rows), lines.places)


@step
def _read_keys(table: DenseRanks, features: np.ndarray, rows: np.ndarray, lines: Lines) -> None:
    read_fields(table.octets, table.stride, table.features, features, rows, lines.keys)
    if len(table.level_keys):
        for slot in range(len(features)):
            start = table.features[features[slot]].level_start
            if start >= 0:
                take(table.level_keys[start:], lines.keys[slot], len(rows), lines.keys[slot])


@varies
def load_lines(
    table: DenseRanks, features: np.ndarray, first_draw: int, rows: np.ndarray, lines: Lines
) -> int:
    """Load a line for each feature that varies among the rows; returns how many lines."""
    _read_keys(table, features, rows, lines)
    n, n_lines = len(rows), 0
    for slot in range(len(features)):
        feature, order = int(features[slot]), 2 * (first_draw + slot)
        low, high = extent(lines.keys[slot], n)
        _describe(lines.records[n_lines], feature, order, slot, n, (low, high, high))
        lines.records[n_lines].is_plain = high != table.features[feature].missing_key
        if low < high and not lines.records[n_lines].is_plain:
            # The gaps' key goes right beside the others, so that buckets are not wasted.
            keys, twin = lines.keys[slot], BATCH + slot
            apply(_move_missing, (keys,), (high, low, 1), n, lines.keys[twin])
            top = extent(lines.keys[twin], n)[1]
            apply(_move_missing, (keys,), (high, top, 0), n, keys)
            lines.records[n_lines].high, lines.records[n_lines].highest_present = top, top - 1
            n_lines += 1
            _describe(lines.records[n_lines], feature, order + 1, twin, n, (low, top, top))
        n_lines += int(low < high)
    return n_lines


@step
def _read_nonzeros(
    table: SparseRanks, feature: int, rows: np.ndarray, slot: int, lines: Lines
) -> int:
    start, stop = table.starts[feature], table.starts[feature + 1]
    ids, keys = table.rows[start:stop], table.keys[start:stop]
    return intersect(ids, keys, rows, lines.places, lines.items[slot], lines.keys[slot])


@load_lines.register
def _load_sparse_lines(
    table: SparseRanks, features: np.ndarray, first_draw: int, rows: np.ndarray, lines: Lines
) -> int:
    n_lines, zero = 0, table.zero_key
    for slot in range(len(features)):
        feature, order = int(features[slot]), 2 * (first_draw + slot)
        n = _read_nonzeros(table, feature, rows, slot, lines)
        if n:
            low, high = extent(lines.keys[slot], n)
            if n < len(rows):
                low, high = min(low, zero), max(high, zero)
            line = lines.records[n_lines]
            _describe(line, feature, order, slot, n, (low, high, high))
            line.three_way, line.lower_cut, line.upper_cut = True, zero - 1, zero
            n_lines += int(low < high)
    return n_lines


@varies
def read_feature(table: DenseRanks, feature: np.ndarray, rows: np.ndarray, lines: Lines) -> bool:
    """Put one feature's key for every row in slot 0; returns whether any is missing."""
    _read_keys(table, feature, rows, lines)
    return extent(lines.keys[0], len(rows))[1] == table.features[feature[0]].missing_key


@read_feature.register
def _read_sparse_feature(
    table: SparseRanks, feature: np.ndarray, rows: np.ndarray, lines: Lines
) -> bool:
    n = _read_nonzeros(table, int(feature[0]), rows, BATCH, lines)
    fill(lines.keys[0], 0, len(rows), table.zero_key)
    put(lines.keys[BATCH], lines.items[BATCH], n, lines.keys[0])
    return False


@step
def put_missing_first(keys: np.ndarray, n: int, missing_key: int) -> None:
    apply(_move_missing, (keys,), (missing_key, 0, 1), n, keys)


@varies
def find_rows(table: DenseRanks, lines: Lines, line: Any, n: int, places: np.ndarray) -> None:
    """Turn n places in a line into places among the node's rows."""


@find_rows.register
def _find_sparse_rows(
    table: SparseRanks, lines: Lines, line: Any, n: int, places: np.ndarray
) -> None:
    take(lines.items[line.slot], places, n, places)


@step
def three_way_cell(keys: tuple, line: tuple) -> Any:
    first_cell, lower_cut, upper_cut = line
    return first_cell + (keys[0] > lower_cut) + (keys[0] > upper_cut)


@step
def _zeros_cell(table: SparseRanks, line: Any) -> int:
    return three_way_cell((table.zero_key,), (line.first_cell, line.lower_cut, line.upper_cut))


@varies
def add_lines(
    table: DenseRanks,
    target: Any,
    frame: Frame,
    weights: np.ndarray,
    lines: Lines,
    n_lines: int,
    sums: np.ndarray,
) -> None:
    """Add every row of the node to its cell in each line."""
    placement = Placement(lines.cells, n_lines, lines.counting, len(weights))
    add_rows(target, frame, weights, placement, sums)


@add_lines.register
def _add_sparse_lines(
    table: SparseRanks,
    target: Any,
    frame: Frame,
    weights: np.ndarray,
    lines: Lines,
    n_lines: int,
    sums: np.ndarray,
) -> None:
    for j in range(n_lines):
        line = lines.records[j]
        placement = Placement(lines.cells[j:], 1, lines.items[line.slot], line.n_items)
        add_rows(target, frame, weights, placement, sums)
        zeros = _zeros_cell(table, line)
        add_cell_rest(target.totals, line.first_cell, 3, zeros, frame.width, sums)
