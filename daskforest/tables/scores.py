"""Out-of-bag accuracy and R², from a small tally of each block."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from daskforest.core.tree.sampling import Sampler, Sampling, out_of_bag_chances
from daskforest.graph.rows import Rows, safe_units
from daskforest.tables.targets import Target
from daskforest.tables.weights import own_weights

RARELY = 0.05  # a bootstrap leaves an ordinary row out of 37% of the trees


class Scored(NamedTuple):
    """The rows that count towards a score."""

    truth: np.ndarray  # rows x outputs, with classes as codes
    values: np.ndarray  # the trees' mean: rows x value columns
    weights: np.ndarray

    @classmethod
    def of(cls, values: np.ndarray, rows: Rows, class_weights: list[np.ndarray] | None) -> Scored:
        """Class weights steer the trees, but only the user's own weights count in a score."""
        weights = own_weights(rows, class_weights)
        counted = ~np.isnan(values[:, 0]) & (weights > 0)
        return cls(rows.y[counted], values[counted], weights[counted])

    @classmethod
    def join(cls, blocks: list[Scored]) -> Scored:
        return cls(*map(np.concatenate, zip(*blocks, strict=True)))


class Tally(NamedTuple):
    n_unscored: int  # rows that were in every tree's sample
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
    units: np.ndarray,
    class_weights: list[np.ndarray] | None,
    keep_values: bool,
    keep_scored: bool,
) -> Tally:
    """Each output is counted in its own one of the `units`, so that its square stays in range."""
    scored = Scored.of(values, rows, class_weights)
    truth, weights = scored.truth / units, scored.weights
    if target.classes:
        errors = (scored.truth != target.likeliest(scored.values)).any(axis=1, keepdims=True)
    else:
        errors = (truth - scored.values / units) ** 2
    mean = _weighted_mean(truth, weights)
    return Tally(
        int(np.isnan(values[:, 0]).sum()),
        weights.sum(),
        _weighted_sum(errors, weights),
        mean,
        _weighted_sum((truth - mean) ** 2, weights),
        values if keep_values else None,
        scored if keep_scored else None,
    )


def in_safe_units(y: ArrayLike, predicted: ArrayLike) -> list[np.ndarray]:
    """For a score that does not depend on the unit, but squares its arguments."""
    both = [np.asarray(each, np.float64) for each in (y, predicted)]
    units = safe_units(np.abs(both[0]).max(axis=0, initial=0))
    return [each / units for each in both]


def accuracy(tallies: list[Tally]) -> float:
    return float(1 - sum(t.error[0] for t in tallies) / sum(t.weight for t in tallies))


def r_squared(tallies: list[Tally]) -> float:
    """Averaged over the outputs. One that is constant scores 1 if it is met exactly, else 0."""
    error, spread = sum(t.error for t in tallies), total_spread(tallies)
    unexplained = np.divide(error, spread, out=(np.sign(error) * 1.0), where=spread > 0)
    return float(1 - unexplained.mean())


def total_spread(tallies: list[Tally]) -> np.ndarray:
    """Each output's weighted squares about its mean."""
    weights, means, spreads = (
        np.array([getattr(t, name) for t in tallies if t.weight])
        for name in ("weight", "mean", "spread")
    )
    between = _weighted_sum((means - _weighted_mean(means, weights)) ** 2, weights)
    return spreads.sum(axis=0) + between


def tally_targets(rows: Rows, _sampler: Sampler | None, target: Target, units: np.ndarray) -> Tally:
    """The tally of a perfect prediction, for the outputs' means and spreads."""
    return tally_block(rows.y, rows, target, units, None, False, False)


def weigh_heavy_rows(
    rows: Rows, _sampler: Sampler | None, sampling: Sampling, n_classes: tuple[int, ...], trees: int
) -> np.ndarray:
    """Two rows: the weight that is expected in all of so many `trees` because it is rarely out of
    bag, and the whole weight. The columns are all rows, then each class of each output."""
    chances = out_of_bag_chances(sampling, rows.population())
    weights = own_weights(rows, None)
    missed = weights * (chances < RARELY) * (1 - chances) ** trees

    def totals(amounts: np.ndarray) -> np.ndarray:
        by_class = (np.bincount(rows.y[:, at], amounts, n) for at, n in enumerate(n_classes))
        return np.concatenate([[amounts.sum()], *by_class])

    return np.array([totals(missed), totals(weights)])


def _weighted_sum(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return (values * weights[:, None]).sum(axis=0)  # BLAS would round by its thread count


def _weighted_mean(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    if not len(values):
        return np.zeros(values.shape[1])
    return values[0] + _weighted_sum(values - values[0], weights) / weights.sum()
