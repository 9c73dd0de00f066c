"""What the residuals of single trees, on rows they never saw, say about their mean.

For a row seen by n trees whose residuals have sum S and sum of squares Q, the forest's error is
S² / n², a tree's is Q / n, and the mean product of two trees' residuals is (S² - Q) / (n (n - 1)).
For classes a residual is the probabilities less the one-hot label, so these are Brier scores.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from daskforest.core.analysis.node_values import (
    Limits,
    NodeValues,
    add_value,
    scale_values,
    truncated_leaves,
)
from daskforest.core.arrays.vectors import window
from daskforest.core.jit import Index, kernel, step
from daskforest.core.tree.forest import Forest
from daskforest.core.tree.seeds import U
from daskforest.core.tree.structure import Tree

# Trees are enough when all that more of them could remove is under this share of the error.
REMOVABLE_SHARE = 0.01
# The weighted sums kept over rows: three for rows seen at all, three for rows seen twice or more.
N_SUMS = 6


class Truth(NamedTuple):
    """Targets as the non-zero entries of a perfect prediction, and the rows' weights."""

    column: np.ndarray  # rows x outputs
    value: np.ndarray  # rows x outputs
    weight: np.ndarray


class ErrorMeasure(NamedTuple):
    """How a table's errors are counted."""

    n_outputs: int
    n_classes: tuple[int, ...] = ()
    unit: float = 1.0  # of the targets: a power of two in which their squares stay in range
    class_weights: np.ndarray | None = None  # beyond the rows' own weights

    def truth(self, y: np.ndarray, weights: np.ndarray | None) -> Truth:
        weight = np.ones(len(y)) if weights is None else weights.copy()
        if self.class_weights is not None:
            weight *= self.class_weights[y[:, 0]]
        if self.n_classes:
            column = np.ascontiguousarray(y + np.cumsum([0, *self.n_classes[:-1]]))
            return Truth(column, np.ones(y.shape), weight)
        column = np.tile(np.arange(self.n_outputs), (len(y), 1))
        return Truth(column, np.ascontiguousarray(y / self.unit), weight)

    def rescale(self, forest: Forest) -> Forest:
        """The forest with its values in the truth's unit."""
        return forest if self.unit == 1 else Forest(scale_values(forest.trees, 1 / self.unit))


class Residuals(NamedTuple):
    """What is known of some blocks of rows after some of the trees."""

    n_trees: np.ndarray  # n for each row
    residual_sum: np.ndarray  # S: rows x truncations x value columns
    squared_sum: np.ndarray  # S², over the columns: rows x truncations
    square_sum: np.ndarray  # Q: rows x truncations
    changes: np.ndarray  # blocks x trees x truncations x N_SUMS: what each tree added to the sums

    @classmethod
    def empty(cls, n_rows: int, n_blocks: int, n_truncations: int, width: int) -> Self:
        shape = n_rows, n_truncations
        by_row = np.zeros(n_rows), np.zeros((*shape, width)), np.zeros(shape), np.zeros(shape)
        return cls(*by_row, changes=np.zeros((n_blocks, 0, n_truncations, N_SUMS)))

    def with_room_for(self, n_trees: int) -> Self:
        return self._replace(changes=np.pad(self.changes, [(0, 0), (0, n_trees), (0, 0), (0, 0)]))

    @property
    def sums(self) -> np.ndarray:
        """Blocks x truncations x trees x N_SUMS, additive over the blocks."""
        return self.changes.cumsum(axis=1).swapaxes(1, 2)


@dataclass(frozen=True)
class ErrorCurves:
    """Entry m describes the first m + 1 trees; it is NaN while no row has been seen enough."""

    error: np.ndarray
    trees_seen: np.ndarray  # the harmonic mean over rows, since the error is linear in 1 / trees
    sigma2: np.ndarray
    covariance: np.ndarray  # rho x sigma2

    @classmethod
    def of(cls, sums: np.ndarray, n_outputs: int) -> ErrorCurves:
        once, error, inverse_count, twice, square, product = sums.T
        once, twice = (np.where(weight > 0, weight, np.nan) for weight in (once, twice))
        # Rounding can leave a sum that is zero on paper just below it.
        error, square = np.maximum(error, 0), np.maximum(square, 0)
        pairs = twice * n_outputs
        return cls(
            error / (once * n_outputs), once / inverse_count, square / pairs, product / pairs
        )

    def expected_error(self, n_trees: np.ndarray | int) -> np.ndarray:
        """ρσ² + (1 − ρ)σ²/M for each entry."""
        return self.covariance + (self.sigma2 - self.covariance) / n_trees

    @property
    def rho(self) -> float:
        """Of all the trees. Trees that never err agree entirely."""
        return float(self.covariance[-1] / self.sigma2[-1]) if self.sigma2[-1] != 0 else 1.0


def enough_trees(sigma2: Any, covariance: Any) -> Any:
    """The least M for which (1 - ρ)σ² / M is a removable share of the error; inf if none is."""
    with np.errstate(divide="ignore", invalid="ignore"):
        bound = (1 / REMOVABLE_SHARE - 1) * (sigma2 - covariance) / np.maximum(covariance, 0.0)
    return np.where(sigma2 <= covariance, 1, np.floor(bound) + 1)


class TreeStops(NamedTuple):
    """The rows on which a tree is scored, ascending, and where they stop in its truncations."""

    rows: np.ndarray
    nodes: np.ndarray  # rows x truncations
    values: NodeValues

    @classmethod
    def of(
        cls, tree: Tree, mask: np.ndarray, leaves: np.ndarray, truncations: Sequence[Limits]
    ) -> Self:
        rows = np.flatnonzero(mask)
        if list(truncations) == [Limits()]:
            return cls(rows, leaves[rows][:, None], NodeValues.stored(tree))
        return cls(rows, *truncated_leaves(tree, leaves[rows], truncations))

    def add_to(self, tally: Residuals, truth: Truth, number: int, block: int, span: slice) -> None:
        """Fold in the residuals of tree `number` on a span of rows, all in one block."""
        own = slice(*self.rows.searchsorted([span.start, span.stop]))
        residual, change = np.zeros(tally.residual_sum.shape[2]), tally.changes[block, number]
        _add_tree(self.rows[own], self.nodes[own], self.values, truth, residual, tally, change)


@step
def squared_error(
    values: NodeValues, node: Index, truth: Truth, row: Index, residual: np.ndarray
) -> float:
    """Of a node's value for a row. `residual` is scratch, which is zero before and after."""
    first, stop = U(values.first_entry[U(node)]), U(values.first_entry[U(node) + U(1)])
    if len(residual) == 1:  # the commonest case needs no loops
        return (values.value[first] - truth.value[row, 0]) ** 2
    add_value(values, node, residual)
    _subtract_truth(residual, truth, row)
    error = 0.0
    for columns in window(values.column, first, stop - first), truth.column[row]:
        for entry in range(U(len(columns))):
            own, residual[U(columns[entry])] = residual[U(columns[entry])], 0.0
            error += own * own
    return error


@step
def _subtract_truth(values: np.ndarray, truth: Truth, row: Any) -> None:
    """Turn a row's prediction into its residual."""
    for output in range(U(truth.column.shape[1])):
        values[U(truth.column[row, output])] -= truth.value[row, output]


@kernel
def _add_tree(
    rows: np.ndarray,
    nodes: np.ndarray,
    values: NodeValues,
    truth: Truth,
    residual: np.ndarray,
    tally: Residuals,
    change: np.ndarray,
) -> None:
    """Fold in one tree's residuals, and note how the sums change. `residual` is left zero."""
    for place in range(U(len(rows))):
        row = U(rows[place])
        old = _factors(tally.n_trees[row], truth.weight[row])
        new = _factors(tally.n_trees[row] + 1, truth.weight[row])
        tally.n_trees[row] += 1
        for truncation in range(U(len(change))):
            node, sums = U(nodes[place, truncation]), tally.residual_sum[row, truncation]
            add_value(values, node, residual)
            _subtract_truth(residual, truth, row)
            # Only these columns can have a residual, however many classes there are.
            first, stop = values.first_entry[node], values.first_entry[node + U(1)]
            predicted = window(values.column, first, stop - first)
            before = tally.squared_sum[row, truncation], tally.square_sum[row, truncation]
            after = _move_residual(residual, predicted, sums, before)
            after = _move_residual(residual, truth.column[row], sums, after)
            tally.squared_sum[row, truncation], tally.square_sum[row, truncation] = after
            old_terms, new_terms = _row_terms(old, before), _row_terms(new, after)
            for term in range(N_SUMS):
                change[truncation, U(term)] += new_terms[term] - old_terms[term]


@step
def _move_residual(
    residual: np.ndarray, columns: np.ndarray, sums: np.ndarray, squares: tuple[float, float]
) -> tuple[float, float]:
    """Move these columns of a residual into a row's `sums`. Returns its S² and Q, from the old."""
    squared_sum, square_sum = squares
    for entry in range(U(len(columns))):
        column = U(columns[entry])
        own, old = residual[column], sums[column]
        residual[column], sums[column] = 0.0, old + own
        squared_sum, square_sum = squared_sum + own * (2 * old + own), square_sum + own * own
    return squared_sum, square_sum


@step
def _factors(n: float, weight: float) -> tuple[float, float, float, float]:
    """A row's weight if it was seen once, and if twice; then 1 / n and 1 / (n - 1)."""
    return weight * (n >= 1), weight * (n >= 2), 1 / max(n, 1.0), 1 / max(n - 1, 1.0)


@step
def _row_terms(factors: tuple, squares: tuple[float, float]) -> tuple[float, ...]:
    once, twice, per_tree, per_other = factors
    squared_sum, square_sum = squares
    error, product = squared_sum * per_tree**2, (squared_sum - square_sum) * per_tree * per_other
    return (
        once,
        once * error,
        once * per_tree,
        twice,
        twice * square_sum * per_tree,
        twice * product,
    )
