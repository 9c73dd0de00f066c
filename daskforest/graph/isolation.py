"""The tasks that turn an isolation forest's summed path lengths into scores."""

from dataclasses import dataclass

import numpy as np

from daskforest.core.tree.criteria.isolation import average_path_length
from daskforest.core.tree.forest import Forest
from daskforest.graph.applying import fold
from daskforest.graph.dataset import Dataset
from daskforest.graph.mapping import sum_values
from daskforest.graph.rows import Rows, join_labels

# Sums of equal path lengths come out a few units in the last place off their multiple.
_DECIMALS = 12


@dataclass(frozen=True)
class Scorer:
    n_trees: int
    n_samples: int
    offset: float

    def scores(self, sums: np.ndarray) -> np.ndarray:
        usual = self.n_trees * average_path_length(self.n_samples)
        ratios = sums[:, 0] / usual if usual else np.ones(len(sums))
        return -np.exp2(-ratios.round(_DECIMALS))

    def margins(self, sums: np.ndarray) -> np.ndarray:
        return self.scores(sums) - self.offset

    def labels(self, sums: np.ndarray) -> np.ndarray:
        return np.where(self.margins(sums) < 0, -1, 1)

    def labels_and_scores(self, sums: np.ndarray) -> np.ndarray:
        return np.column_stack([self.labels(sums), self.scores(sums)])

    def of_block(self, sums: np.ndarray, rows: Rows) -> tuple:
        return self.scores(sums), rows.weights


def training_scores(data: Dataset, forest: Forest, scorer: Scorer) -> tuple:
    """Every row's score, and the rows' weights or None."""
    blocks = fold(data, _add_lengths, forest, None, finish=scorer.of_block, label="Scoring")
    return join_labels(*blocks)


def _add_lengths(rows: Rows, _: None, trees: Forest, so_far: np.ndarray | None) -> np.ndarray:
    return sum_values(trees, rows.X, so_far)
