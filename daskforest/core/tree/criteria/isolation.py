"""Isolation (Liu, Ting and Zhou, 2008): splits are random, and a leaf holds a path length."""

import numpy as np

from daskforest.core.arrays.vectors import Vector, log, maximum, vectorised, where
from daskforest.core.jit import compiled_methods, step
from daskforest.core.tree.criteria.numbers import HIGH, SquaredError, summarise_output
from daskforest.core.tree.features import RandomSplitter
from daskforest.core.tree.leaves import Entries, LeafModel
from daskforest.core.tree.nodes import NodeRows, NodeStats, Record


@step
def average_path_length(n_rows: int) -> float:
    """How much deeper a row would lie if a node of so many were split to the end."""
    if n_rows <= 2:
        return n_rows - 1.0
    return 2 * (float(log(n_rows - 1.0)) + np.euler_gamma) - 2 * (n_rows - 1.0) / n_rows


@compiled_methods
class IsolatingSplitter(RandomSplitter):
    def rank(self, drawn: Record, values: np.ndarray, n: int, ranks: np.ndarray) -> None:
        """Missing values join a side. Split off alone, they would all look like outliers."""
        for i in vectorised(0, n):
            side = where(values[i] <= drawn.threshold, 0, 1)
            ranks[i] = where(values[i] == values[i], side, 1 - int(drawn.missing_left))


@compiled_methods
class Isolation(SquaredError):
    """Its targets are zeros. A node draws one feature, and one threshold."""

    orders_at_random = True

    def summarise(self, rows: NodeRows) -> None:
        summarise_output(rows.targets[0], rows.weights, self.summary[0])
        self.summary[0, HIGH] = 1.0  # no node counts as pure

    def score(self, s: Vector, w: Vector, total: float, weight: float) -> np.ndarray:
        """All that is left to choose is where missing values go: to the larger side."""
        return maximum(w, weight - w)

    def gain_unit(self, weight: float, scale: float) -> float:
        return 0.0


@compiled_methods
class PathLengths(LeafModel):
    def write(self, criterion: Isolation, stats: NodeStats, node: Record, out: Entries) -> None:
        out.columns[node.value_start] = 0
        out.values[node.value_start] = node.depth + average_path_length(node.n_rows)
        node.value_count, node.impurity = 1, 0.0
