"""Random thresholds on dense rows, with the drawn features side by side in one vector.

Each feature has one threshold, so one pass over the rows finds all their ranges, and another all
their left sides. Going feature by feature gives the same split, in many more short loops.
"""

from typing import Any, NamedTuple, Self

import numpy as np

from daskforest.core.arrays.buffers import buffer
from daskforest.core.arrays.vectors import broadcast, maximum, minimum, total, vectorised, within
from daskforest.core.jit import compiled_methods
from daskforest.core.tree.block import BlockView
from daskforest.core.tree.nodes import NodeRows
from daskforest.core.tree.search import HistogramSearch, Problem, offer, score_splits
from daskforest.core.tree.table import BATCH

U = np.uint64
_MOST_ROWS = 512  # whose values stay in the fastest cache
_ROWS_A_CHECK = 32  # for missing values
_FEWEST_FEATURES = 3  # a vector takes as long to fill however few of its lanes are wanted


class _Arrays(NamedTuple):
    values: np.ndarray  # rows x drawn features
    low: np.ndarray
    high: np.ndarray
    thresholds: np.ndarray


@compiled_methods
class RowSearch(_Arrays):
    @classmethod
    def create(cls) -> Self:
        values = buffer(_MOST_ROWS * BATCH, dtype=np.float64).reshape(-1, BATCH)[:_MOST_ROWS]
        return cls(values, *buffer(3, BATCH, dtype=np.float64))

    def read_ranges(
        self, view: BlockView, features: np.ndarray, rows: np.ndarray, ranges: np.ndarray
    ) -> bool:
        """Returns whether this search suits the node. Missing values and ordered categories are
        left to the histogram."""
        is_small = len(rows) <= len(self.values)
        if not is_small or len(features) < _FEWEST_FEATURES or len(view.orders.positions):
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
        for column in range(U(len(features))):
            found = ranges[column]
            found.low, found.high = self.low[column], self.high[column]
            found.has_missing = found.is_ordered = False
        return True

    def search(
        self, problem: Problem, rows: NodeRows, drawn: np.ndarray, space: HistogramSearch
    ) -> None:
        """Offer the first of the best splits of the drawn features, whose values were just read."""
        criterion, stats, scores = problem.criterion, problem.stats, space.scores
        for j in range(U(len(drawn))):
            self.thresholds[U(drawn[j].column)] = drawn[j].threshold
        n = drawn[U(len(drawn) - 1)].column + 1
        criterion.sum_left(stats, rows, self.thresholds, self.values, space.left, slice(0, n))
        criterion.complete(stats, space.left, n)
        score_splits(problem, space.left, n, scores)
        winner, best = 0, scores[U(drawn[0].column)]
        for j in range(1, len(drawn)):
            score = scores[U(drawn[U(j)].column)]
            winner, best = winner + (j - winner) * (score > best), max(best, score)
        if offer(problem, drawn[U(winner)], best, 0):
            problem.best.split[0].is_loaded = False
