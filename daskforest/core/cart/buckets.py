"""The exact best cut at the cost of a histogram.

Each line's keys fall into a few cells, and the cuts between cells are scored. A cell of many keys
is a bucket; its rows are sorted and scored one by one only if its bound reaches the best score.
"""

from typing import Any, NamedTuple

import numpy as np

from daskforest.core.arrays.elementwise import apply, choose, fill, find, peak
from daskforest.core.arrays.machine import buffer
from daskforest.core.arrays.moving import take
from daskforest.core.arrays.ordering import rank, sort, sorting_space
from daskforest.core.arrays.scattering import Placement
from daskforest.core.arrays.selecting import select
from daskforest.core.arrays.summing import add_gaps, add_up_rows, cumulate_columns
from daskforest.core.cart.criteria import FORBIDDEN
from daskforest.core.cart.cuts import constrain, mark_cells, offer
from daskforest.core.cart.lines import BATCH, Lines, add_lines, find_rows, three_way_cell
from daskforest.core.cart.scoring import bound_buckets, score_cuts, side_means
from daskforest.core.cart.targets import QUAD, SUM, WEIGHT, add_rows
from daskforest.core.jit import step

_FEW = 64  # rows that are ranked outright, by comparing all pairs
_ALL_BITS = 2**32 - 1
U32, F = np.uint32, np.float64


class Cells(NamedTuple):
    most: int  # in one line
    capacity: int
    sums: np.ndarray
    running: np.ndarray  # for all lines' cells, then for one line's single rows
    scores: np.ndarray
    bounds: np.ndarray
    kept: np.ndarray  # the rows of promising buckets: their place, key and bucket
    in_order: np.ndarray  # a line of cells 0, 1, 2, ...
    sorting: np.ndarray


def make_cells(n_columns: int, n_rows: int) -> Cells:
    most = max(_FEW, min(512, 2**17 // n_columns, n_rows))  # fewer where each has many columns
    capacity = 2 * BATCH * (most + 2) + 1
    running, scores = buffer(2, n_columns + QUAD, capacity, dtype=F), buffer(2, capacity, dtype=F)
    running[:] = scores[:] = 0  # stray subnormal numbers would be slow
    return Cells(
        most,
        capacity,
        buffer((capacity + QUAD) * n_columns, dtype=np.int64),
        running,
        scores[0],
        scores[1],
        buffer(3, n_rows, dtype=U32),
        np.arange(capacity, dtype=U32)[None],
        sorting_space(n_rows),
    )


@step
def _shifted_cell(keys: tuple, line: tuple) -> Any:
    first_cell, origin, shift, set_apart = line
    return U32(first_cell + (U32(keys[0] - origin) >> (shift & U32(31))) + (keys[0] == set_apart))


@step
def _unless_tied(cut: tuple, _: Any) -> Any:
    score, key, next_key = cut
    return choose(key == next_key, FORBIDDEN, score)


@step
def _lay_out(lines: Lines, n_lines: int, n: int, most: int, constraints: Any) -> tuple[int, bool]:
    """Give each key a cell. Returns the number of cells, and whether every line is exact."""
    n_buckets = min(most, int(4 * np.sqrt(n)))  # bounds are then rarely reached
    n_cells, all_exact = 1, True  # cell 0 stays empty
    for j in range(n_lines):
        line = lines.records[j]
        keys, span = lines.keys[line.slot], line.high - line.low
        if line.three_way:
            cuts = n_cells, line.lower_cut, line.upper_cut
            apply(three_way_cell, (keys,), cuts, line.n_items, lines.cells[j])
            size = 3 + int(not line.exact)  # the last cell ends on zero, so it cannot be a bucket
        elif n <= _FEW and span >= n:
            rank(keys, n, n_cells, lines.cells[j])
            size, line.exact, line.shift = n, True, -1
        else:
            shift = 0
            if span >= min(most, 3 * n):
                while span >> shift >= n_buckets:
                    shift += 1
            # The lowest and highest keys get cells of their own: zeros and gaps pile up there.
            origin, set_apart = line.low + 1 - (1 << shift), line.high if shift else -1
            scale = U32(n_cells), U32(origin & _ALL_BITS), U32(shift), U32(set_apart & _ALL_BITS)
            apply(_shifted_cell, (keys,), scale, n, lines.cells[j])
            size = (line.high - origin >> shift) + 1 + int(shift > 0)
            line.exact, line.shift = shift == 0, shift
        line.first_cell, line.n_cells = n_cells, size
        mark_cells(constraints, line.feature, n_cells, n_cells + size)
        n_cells, all_exact = n_cells + size, all_exact and line.exact
    return n_cells, all_exact


@step
def _last_key_in(lines: Lines, j: int, cell: int) -> int:
    line = lines.records[j]
    if line.three_way:
        return line.lower_cut if cell == line.first_cell else line.upper_cut
    if line.shift < 0:
        return int(lines.keys[line.slot, find(lines.cells[j], 0, cell)])
    return min(line.low + (cell - line.first_cell << line.shift), line.high - 1)


@step
def _score_cells(search: Any, cells: Cells, running: np.ndarray, n: int) -> None:
    target, frame, limits = search.target, search.frame, search.limits
    cumulate_columns(cells.sums, frame.first_summed, frame.width, n, running)
    if frame.first_summed:
        add_up_rows(running, frame.first_summed, frame.width, n, running[WEIGHT])
    score_cuts(target, frame, limits, running, n, cells.scores)
    sums, constants = (running[SUM], running[WEIGHT]), (frame, target.totals[SUM])
    constrain(search.constraints, side_means, sums, constants, search.node, n, cells.scores)


@step
def _offer_cell(search: Any, line: Any, running: np.ndarray, cell: int, cut: tuple) -> None:
    left = running[SUM, cell], running[WEIGHT, cell]
    sides = side_means(left, (search.frame, search.target.totals[SUM]))
    offer(search.best, line, cut[0], cut[1], sides)


@step
def search_buckets(search: Any, table: Any, lines: Lines, n_lines: int, cells: Cells) -> None:
    """Offer the best cut among the loaded lines."""
    target, frame, weights, running = search.target, search.frame, search.weights, cells.running[0]
    n_cells, all_exact = _lay_out(lines, n_lines, len(weights), cells.most, search.constraints)
    fill(cells.sums, 0, n_cells * frame.width, 0)
    add_lines(table, target, frame, weights, lines, n_lines, cells.sums)
    for j in range(n_lines):  # so that one running total starts afresh with each line
        last = (lines.records[j].first_cell + lines.records[j].n_cells - 1) * frame.width
        for column in range(np.uint64(frame.width)):
            cells.sums[np.uint64(last) + column] -= target.totals[column]
    _score_cells(search, cells, running, n_cells)

    score = peak(cells.scores, 0, n_cells)
    if score > search.best.score:
        cell, winner = find(cells.scores, 0, score), 0
        for j in range(1, n_lines):
            winner += int(lines.records[j].first_cell <= cell)
        key = _last_key_in(lines, winner, cell)
        _offer_cell(search, lines.records[winner], running, cell, (score, key))
    if all_exact:
        return
    margin = bound_buckets(target, frame, search.limits, running, n_cells, cells.bounds)
    for j in range(n_lines):
        line, bar = lines.records[j], search.best.score - margin
        if not line.three_way:
            cells.bounds[line.first_cell] = FORBIDDEN
        if (
            not line.exact
            and peak(cells.bounds, line.first_cell, line.first_cell + line.n_cells) >= bar
        ):
            _search_rows(search, table, lines, j, bar, cells)


@step
def _search_rows(search: Any, table: Any, lines: Lines, j: int, bar: float, cells: Cells) -> None:
    """Offer the best cut inside those buckets of line j whose bound reaches `bar`."""
    line, frame, running = lines.records[j], search.frame, cells.running[1]
    items, keys, buckets = cells.kept[0], cells.kept[1], cells.kept[2]
    span = line.first_cell, line.first_cell + line.n_cells
    n = select(cells.bounds, span, lines.cells[j], line.n_items, bar, items)
    if n < 2:
        return
    take(lines.keys[line.slot], items, n, keys)
    sort(keys, items, n, cells.sorting)
    take(lines.cells[j], items, n, buckets)
    find_rows(table, lines, line, n, items)

    # Each row gets a cell, which also takes up the buckets passed over since the row before.
    slab, last_bucket = cells.capacity, line.first_cell - 1
    for start in range(0, n - 1, slab):
        size = min(slab, n - 1 - start)
        fill(cells.sums, 0, size * frame.width, 0)
        if start:
            for column in range(frame.width):
                cells.sums[column] = running[column, slab - 1]
        placement = Placement(cells.in_order, 1, items[start:], size)
        add_rows(search.target, frame, search.weights, placement, cells.sums)
        add_gaps(cells.running[0], buckets[start:], size, last_bucket, frame.width, cells.sums)
        last_bucket = int(buckets[start + size - 1])
        mark_cells(search.constraints, line.feature, 0, size)
        _score_cells(search, cells, running, size)
        apply(_unless_tied, (cells.scores, keys[start:], keys[start + 1 :]), 0, size, cells.scores)
        score = peak(cells.scores, 0, size)
        if score >= search.best.score:
            cell = find(cells.scores, 0, score)
            _offer_cell(search, line, running, cell, (score, int(keys[start + cell])))
