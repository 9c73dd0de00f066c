"""Out-of-bag accuracy and R², from a small tally of each block."""

from typing import NamedTuple

import numpy as np

from daskforest.graph.rows import Rows
from daskforest.tables.targets import Target
from daskforest.tables.weights import class_factors


class Scored(NamedTuple):
    """The rows that count towards the score, with classes as codes."""

    truth: np.ndarray
    predicted: np.ndarray
    weights: np.ndarray


class Tally(NamedTuple):
    n_unscored: int  # rows that were in every tree's bag
    weight: float
    error: np.ndarray  # weighted: rows with a wrong class, or each output's squared error
    mean: np.ndarray  # of each output
    spread: np.ndarray  # weighted squares about that mean
    values: np.ndarray | None
    scored: Scored | None


def tally_block(
    values: np.ndarray,
    rows: Rows,
    target: Target,
    class_weights: list[np.ndarray] | None,
    keep_values: bool,
    keep_scored: bool,
) -> Tally:
    weights = np.ones(len(rows)) if rows.weights is None else rows.weights
    if class_weights:  # they steer the trees, but only the user's own weights count in a score
        factors = class_factors(rows.y, class_weights)
        weights = weights / np.where(factors > 0, factors, 1.0)
    unscored = np.isnan(values[:, 0])
    counted = ~unscored & (weights > 0)
    truth, predicted, weights = rows.y[counted], values[counted], weights[counted]
    if target.classes:
        predicted = target.likeliest(predicted)
        errors = (truth != predicted).any(axis=1, keepdims=True)
    else:
        errors = (truth - predicted) ** 2
    mean = _weighted_mean(truth, weights)
    return Tally(
        int(unscored.sum()),
        weights.sum(),
        _weighted_sum(errors, weights),
        mean,
        _weighted_sum((truth - mean) ** 2, weights),
        values if keep_values else None,
        Scored(truth, predicted, weights) if keep_scored else None,
    )


def accuracy(tallies: list[Tally]) -> float:
    return float(1 - sum(t.error[0] for t in tallies) / sum(t.weight for t in tallies))


def r_squared(tallies: list[Tally]) -> float:
    """Averaged over the outputs. One that is constant scores 1 if it is met exactly, else 0."""
    weights, errors, means, spreads = (
        np.array([getattr(t, name) for t in tallies if t.weight])
        for name in ("weight", "error", "mean", "spread")
    )
    between = _weighted_sum((means - _weighted_mean(means, weights)) ** 2, weights)
    error, spread = errors.sum(axis=0), spreads.sum(axis=0) + between
    unexplained = np.divide(error, spread, out=(error > 0).astype(float), where=spread > 0)
    return float(1 - unexplained.mean())


def _weighted_sum(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return (values * weights[:, None]).sum(axis=0)  # BLAS would round by its thread count


def _weighted_mean(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    if not len(values):
        return np.zeros(values.shape[1])
    return values[0] + _weighted_sum(values - values[0], weights) / weights.sum()
