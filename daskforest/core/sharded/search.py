"""The exact best cut of a node whose rows lie in many blocks.

It is the grower's search, in rounds. The blocks sum their rows in cells of raw values, the cuts
between cells are scored, and a cell whose bound reaches the best score stays *open*. Open cells are
divided again until their rows are few enough to be fetched and scored one by one. The search is a
generator: it yields a question for the blocks, and is sent their merged answer.
"""

from collections.abc import Callable, Generator
from functools import partial
from typing import Any

import numpy as np

from daskforest.core.cart.criteria import FORBIDDEN, keep_monotonic, threshold_at, threshold_between
from daskforest.core.cart.cuts import offer
from daskforest.core.cart.records import CUT, LINE
from daskforest.core.cart.rules import (
    Rules,
    draw_feature,
    is_worth_it,
    settle_bounds,
    settle_missing,
    side_limits,
)
from daskforest.core.cart.scoring import bound_buckets, score_cuts, side_means
from daskforest.core.cart.targets import ROWS, SUM, WEIGHT, Frame
from daskforest.core.sharded import sums as shard_sums
from daskforest.core.sharded.cells import Cells, accumulate, edges_within, quantiles
from daskforest.core.sharded.reading import Block, Grid
from daskforest.core.sharded.shares import NodeId, Question, Share
from daskforest.core.tree.seeds import RANDOM_CUT, uniform
from daskforest.core.tree.settings import TreeSettings

Asking = Generator[Question, list, Any]
MOST_SUMS = 2**20  # in the cells or fetched rows of one round
FEW_ROWS = 4096  # always worth fetching to save a round


def draw_features(key: np.uint64, n_drawn: int, n_features: int) -> np.ndarray:
    deck = np.arange(n_features)
    return np.array([draw_feature(key, draw, deck) for draw in range(n_drawn)], np.int64)


def cells_per_feature(n_rows: int, n_features: int, width: int) -> int:
    """About √n: the bounds of cells that small are seldom reached by chance."""
    return max(4, min(int(n_rows**0.5), MOST_SUMS // (n_features * width)))


class CutSearch:
    def __init__(
        self, place: NodeId, node: Any, target: Any, frame: Frame, settings: TreeSettings
    ) -> None:
        self._place, self._node, self._settings = place, node, settings
        self._target, self._frame = target, frame
        self._best = np.zeros(1, CUT)[0]
        self._best.score = -1.0
        self._between = (np.nan, np.nan)  # the values on either side of the best cut

    def sum_up(self) -> Asking:
        """Complete the target's totals, which a leaf's value needs."""
        yield from self._sum_cells(np.empty(0, np.int64), [])

    def split(
        self, rules: Rules, features: np.ndarray, sample: np.ndarray, n_features: int
    ) -> Asking:
        """If the node has a cut worth making, note it there and return True."""
        self._features, self._limits = features, side_limits(rules, self._node, self._frame)
        self._gaps = np.zeros((len(features), self._frame.width), np.int64)
        draws, at_random = np.arange(len(features)), self._settings.random_splits
        n_cells = cells_per_feature(self._node.rows, len(features), self._frame.width)
        edges = [quantiles(values, 1 if at_random else n_cells) for values in sample]
        cells = yield from self._survey(draws, edges)
        if not len(self._varying(cells)) and len(features) < n_features:
            self._features = draw_features(self._node.key, n_features, n_features)
            self._gaps = np.zeros((n_features, self._frame.width), np.int64)
            draws = np.arange(len(features), n_features)
            cells = yield from self._survey(draws, [np.empty(0)] * len(draws))
            cells = cells.at(np.isin(cells.draw, self._varying(cells)[:1]))
        cells = cells.at(np.isin(cells.draw, self._varying(cells)))
        if not len(cells.draw):
            return False
        if at_random:
            yield from self._try_random_splits(cells)
        else:
            yield from self._try_every_cut(cells, n_cells * len(features))
        if is_worth_it(rules, self._best.score, self._frame):
            self._note_cut()
            return True
        return False

    def _try_random_splits(self, cells: Cells) -> Asking:
        thresholds = {
            draw: threshold_at(uniform(self._node.key, RANDOM_CUT + draw), low, high)
            for draw, low, high in zip(*(field.tolist() for field in cells[:3]), strict=True)
        }
        cells = yield from self._survey(cells.draw, [np.array([t]) for t in thresholds.values()])
        self._offer_edges(cells)
        self._best.threshold = thresholds.get(self._best.order // 2, np.nan)

    def _try_every_cut(self, cells: Cells, most_cells: int) -> Asking:
        self._offer_edges(cells)
        most_rows = min(max(self._node.rows // 4, FEW_ROWS), MOST_SUMS // self._frame.width)
        while len((cells := self._open(cells)).draw):
            rows = np.cumsum(cells.after[:, ROWS] - cells.before[:, ROWS])
            n_fetched = int(np.searchsorted(rows, most_rows, "right"))
            n_divided = min(len(rows), max(most_cells // 8, 1))
            n_chosen = max(n_fetched, n_divided)
            chosen, cells = cells.at(slice(n_chosen)), cells.at(slice(n_chosen, None))
            chosen = chosen.at(np.lexsort((chosen.low, chosen.draw)))
            if n_fetched >= n_divided:
                yield from self._fetch(chosen, int(rows[n_fetched - 1]))
            else:
                n_parts = max(min(most_cells // n_divided, int(rows[n_divided - 1] ** 0.5)), 4)
                cells = cells.joined((yield from self._divide(chosen, n_parts)))

    def _survey(self, draws: np.ndarray, inner_edges: list[np.ndarray]) -> Asking:
        """Cells that cover the drawn features' values; their gaps are summed apart."""
        grid, sums, low, high = yield from self._sum_cells(draws, inner_edges)
        gap_cells = grid.starts[1:] - 1
        self._gaps[draws], sums[gap_cells] = sums[gap_cells], 0
        owner, held = np.repeat(np.arange(len(draws)), np.diff(grid.starts)), sums[:, ROWS] > 0
        nothing = np.zeros_like(self._gaps[draws])
        return accumulate(draws, nothing, owner[held], low[held], high[held], sums[held])

    def _divide(self, cells: Cells, n_parts: int) -> Asking:
        draws, inner_edges, owner = edges_within(cells, n_parts)
        _, sums, low, high = yield from self._sum_cells(draws, inner_edges)
        held = (sums[:, ROWS] > 0) & (owner >= 0)
        owner = owner[held]
        parts = accumulate(cells.draw, cells.before, owner, low[held], high[held], sums[held])
        self._offer_between(parts, owner)
        return parts

    def _fetch(self, cells: Cells, n_rows: int) -> Asking:
        draws, inner_edges, owner = edges_within(cells, 0)
        pick = partial(shard_sums.pick_rows, self._grid(draws, inner_edges), owner >= 0, n_rows)
        found, values, y, weights = yield Question(self._place, pick, 32 * n_rows)
        order = np.argsort(values)
        owner = owner[found].astype(np.min_scalar_type(len(cells.draw)))  # sorts by radix
        order = order[np.argsort(owner[order], kind="stable")]
        owner, values = owner[order], values[order]
        first = np.append(True, (values[1:] != values[:-1]) | (owner[1:] != owner[:-1]))
        sums = self._sum_runs(first, y[order], weights[order])
        owner, values = owner[first], values[first]
        self._offer_between(
            accumulate(cells.draw, cells.before, owner, values, values, sums), owner
        )

    def _sum_runs(self, first: np.ndarray, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """The sums of each run of rows: they are a block whose one feature numbers the runs."""
        runs, n_runs = np.cumsum(first, dtype=np.float64), np.count_nonzero(first)
        edges = np.append(np.arange(1, n_runs), [np.inf, np.nan])
        grid = Grid(np.zeros(1, np.int64), edges, np.array([0, len(edges)]))
        share = Share(np.arange(len(y), dtype=np.uint32), weights, 1.0)
        (_, sums), *_ = self._summing(grid)(Block(runs[:, None], y, self._settings), share)
        return sums.astype(np.int64).reshape(len(edges), -1)[:n_runs]

    def _sum_cells(self, draws: np.ndarray, inner_edges: list[np.ndarray]) -> Asking:
        grid, width = self._grid(draws, inner_edges), self._frame.width
        n_bytes = len(grid.edges) * 8 * (width + 2)
        sums, ranges, totals, spreads = yield Question(self._place, self._summing(grid), n_bytes)
        self._target.totals[: len(totals)] = totals
        if len(spreads):
            self._target.spreads[:] = spreads
        low, high = ranges.reshape(-1, 2).T * np.array([[1.0], [-1.0]]) + 0.0  # never -0.0
        return grid, sums.astype(np.int64).reshape(-1, width), low, high

    def _summing(self, grid: Grid) -> Callable:
        measures = shard_sums.measures_of(self._target)
        return partial(shard_sums.sum_cells, measures, self._frame.width, grid)

    def _grid(self, draws: np.ndarray, inner_edges: list[np.ndarray]) -> Grid:
        edges = [part for inner in inner_edges for part in (inner, [np.inf, np.nan])]
        starts = np.cumsum([0, *(len(inner) + 2 for inner in inner_edges)])
        features = self._features[draws] if len(draws) else draws
        return Grid(features, np.concatenate([[], *edges]), starts)

    def _varying(self, cells: Cells) -> np.ndarray:
        varies = (cells.low < cells.high) | (cells.after[:, ROWS] < self._node.rows)
        return np.unique(cells.draw[varies])

    def _offer_edges(self, cells: Cells) -> None:
        """Offer the cuts between cells that cover whole features, and those at their gaps."""
        self._offer_between(cells, cells.draw)
        last = np.append(cells.draw[1:] != cells.draw[:-1], True)
        draws, nowhere = cells.draw[last], np.full(np.count_nonzero(last), np.nan)
        self._offer(draws, cells.after[last], nowhere, nowhere, 0)
        if not self._settings.random_splits:
            self._offer(draws, self._gaps[draws], nowhere, nowhere, 1)

    def _offer_between(self, cells: Cells, owner: np.ndarray) -> None:
        at = np.flatnonzero(owner[1:] == owner[:-1])
        draws, left, below, above = (
            cells.draw[at],
            cells.after[at],
            cells.high[at],
            cells.low[at + 1],
        )
        self._offer(draws, left, below, above, 0)
        if self._gaps.any():
            at = np.flatnonzero(self._gaps[draws, ROWS])
            self._offer(draws[at], left[at] + self._gaps[draws[at]], below[at], above[at], 1)

    def _offer(
        self, draws: np.ndarray, left: np.ndarray, below: Any, above: Any, missing_left: int
    ) -> None:
        """The cuts must be in the order that settles ties: by draw, and then from the lowest."""
        if not len(draws):
            return
        target, frame, node, best = self._target, self._frame, self._node, self._best
        running, scores = np.ascontiguousarray(left.T, np.float64), np.empty(len(draws))
        score_cuts(target, frame, self._limits, running, len(scores), scores)
        means = partial(side_means, constants=(frame, target.totals[SUM]))
        if any(self._settings.monotonic):
            signs = np.array(self._settings.monotonic)[self._features[draws]]
            on_left, on_right = means((running[SUM], running[WEIGHT]))
            scores = keep_monotonic(signs, on_left, on_right, node.lower, node.upper, scores)
        at, line = scores.argmax(), np.zeros(1, LINE)[0]
        line.feature, line.missing_left = self._features[draws[at]], missing_left
        line.order, n_left = 2 * draws[at] + missing_left, left[at, ROWS]
        if scores[at] > FORBIDDEN:
            offer(best, line, scores[at], n_left, means((running[SUM, at], running[WEIGHT, at])))
            if (best.order, best.key) == (line.order, n_left):
                self._between = below[at], above[at]

    def _open(self, cells: Cells) -> Cells:
        """The cells that may hold a cut as good as the best, the most promising first."""
        cells = cells.at(cells.low < cells.high)
        bounds, margin = self._bound(cells.before, cells.after)
        if self._gaps.any():
            gaps = self._gaps[cells.draw]
            bounds = np.maximum(bounds, self._bound(cells.before + gaps, cells.after + gaps)[0])
        order = np.argsort(-bounds, kind="stable")
        return cells.at(order[bounds[order] >= self._best.score - margin])

    def _bound(self, before: np.ndarray, after: np.ndarray) -> tuple[np.ndarray, float]:
        running = np.zeros((self._frame.width, 2 * len(before) + 1))
        running[:, :-1:2], running[:, 1::2] = before.T, after.T
        bounds = np.empty(running.shape[1])
        margin = bound_buckets(
            self._target, self._frame, self._limits, running, len(bounds), bounds
        )
        return bounds[1::2], margin

    def _note_cut(self) -> None:
        node, best, (below, above) = self._node, self._best, self._between
        node.feature, node.gain = best.feature, best.score * self._frame.gain_unit
        node.n_left, missing_left = best.key, bool(best.missing_left)
        sides = best.left_value, best.right_value
        if np.isnan(above):
            node.threshold = np.inf
            if missing_left:  # gaps against all else are kept on the right
                node.n_left, missing_left, sides = node.rows - best.key, False, sides[::-1]
        else:
            at_random = self._settings.random_splits
            node.threshold = best.threshold if at_random else threshold_between(below, above)
        settle_missing(node, self._gaps[best.order // 2, ROWS] > 0, missing_left)
        signs = self._settings.monotonic
        settle_bounds(node, signs[best.feature] if signs else 0, *sides)
