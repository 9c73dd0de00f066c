"""Random thresholds on dense rows, with the drawn features side by side in one vector.

Each feature has one threshold, so one pass over the rows finds all their ranges, and another all
their left sides. Going feature by feature gives the same split, in many more short loops.
"""

from typing import Any, NamedTuple, Self

import numpy as np

from daskforest.core.arrays.buffers import buffer
from daskforest.core.arrays.ordering import first_equal
from daskforest.core.arrays.vectors import (
    LANES,
    broadcast,
    maximum,
    minimum,
    peak,
    total,
    vectorised,
    where,
    within,
)
from daskforest.core.jit import compiled_methods
from daskforest.core.tree.block import BlockView
from daskforest.core.tree.features import DRAWN, draw_threshold
from daskforest.core.tree.nodes import NodeRows
from daskforest.core.tree.search import HistogramSearch, Problem, offer, score_splits
from daskforest.core.tree.stopping import Rules
from daskforest.core.tree.table import BATCH

U = np.uint64
_MOST_ROWS = 1024  # beyond which the histogram's passes cost no more
_ROWS_A_CHECK = 32  # for missing values
_FEWEST_FEATURES = 3  # a vector takes as long to fill however few of its lanes are wanted
_COUNTING = np.arange(BATCH)


class _Arrays(NamedTuple):
    values: np.ndarray  # rows x drawn features
    low: np.ndarray
    high: np.ndarray
    thresholds: np.ndarray
    winner: np.ndarray  # one DRAWN record, which has no missing value


@compiled_methods
class RowSearch(_Arrays):
    @classmethod
    def create(cls, max_features: int) -> Self:
        width = min(max_features + LANES - 1 & -LANES, BATCH)
        n_rows = _MOST_ROWS if 2 * max_features > LANES else _MOST_ROWS // 8  # as lanes are wasted
        values = buffer(n_rows * width, dtype=np.float64)[: n_rows * width]
        low, high, thresholds = buffer(3, BATCH, dtype=np.float64)
        return cls(values.reshape(-1, width), low, high, thresholds, np.zeros(1, DRAWN))

    def read_rows(
        self, view: BlockView, rules: Rules, features: np.ndarray, rows: np.ndarray
    ) -> bool:
        """Returns whether this search suits the node. Missing values, ordered categories,
        constraints and hidden features are left to the histogram."""
        is_plain = rules.signs is None and len(view.orders.positions) + len(rules.hidden) == 0
        if not is_plain or len(rows) > len(self.values) or len(features) < _FEWEST_FEATURES:
            return False
        table: Any = view.table
        sums = broadcast(0.0)  # which any NaN spoils
        for j in vectorised(0, len(features)):
            columns = within(j, features[j], features[0])
            low, high = broadcast(np.inf), broadcast(-np.inf)
            for start in range(0, len(rows), _ROWS_A_CHECK):
                for row in range(U(start), U(min(start + _ROWS_A_CHECK, len(rows)))):
                    self.values[row][j] = table.X[rows[row]][columns]
                    ours = self.values[row][j]
                    low, high, sums = minimum(ours, low), maximum(ours, high), sums + ours
                if np.isnan(total(sums)):
                    return False
            self.low[j], self.high[j] = low, high
        return True

    def search(
        self,
        problem: Problem,
        rows: NodeRows,
        features: np.ndarray,
        first_draw: int,
        space: HistogramSearch,
        ranks: np.ndarray,
    ) -> bool:
        """Offer the first of the best splits of the features that were just read. Returns whether
        any of them varies. One that does not sends every row left, which is never allowed.

        If that split is the best so far, the first row of `ranks` gets each row's side.
        """
        criterion, stats, n = problem.criterion, problem.stats, len(features)
        n_varying = broadcast(0)
        for j in vectorised(0, n):
            low, high, draws = self.low[j], self.high[j], _COUNTING[j] + first_draw
            self.thresholds[j] = draw_threshold(problem.node.seed, draws, low, high)
            n_varying = n_varying + where(low < high, 1, 0)
        criterion.sum_left(stats, rows, self.thresholds, self.values, space.left, slice(0, n))
        criterion.complete(stats, space.left, n)
        score_splits(problem, space.left, n, space.scores)
        score = peak(space.scores, 0, n)
        at, winner = first_equal(space.scores, score), self.winner[0]
        winner.feature, winner.order = features[U(at)], 2 * (first_draw + at)
        winner.threshold = self.thresholds[U(at)]
        if offer(problem, winner, score, 0):
            for row in range(U(len(rows.ids))):
                ranks[0, row] = self.values[row, U(at)] > winner.threshold
        return score >= 0 or total(n_varying) > 0
