"""Conformal prediction intervals, calibrated on out-of-bag rows.

An interval reaches a multiple of two *arms* below and above the prediction. Each calibration row's
score is the least multiple that would have covered it, using only trees that did not draw it. The
multiple for a coverage is that quantile of the scores. Arms of 1 give every row the same width.
Adaptive arms reach to a low and a high quantile of the targets that share the row's leaves.
"""

import math
from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from daskforest.core.analysis.quantiles import QuantileForest, find_quantiles

ARM_LEVELS = np.array([0.1, 0.9])
# Added to every arm, as a share of the mean residual, lest a score divide by almost nothing.
ARM_PADDING = 0.2


@dataclass(frozen=True, eq=False)
class Calibration:
    scores: np.ndarray  # rows x outputs
    weights: np.ndarray
    padding: np.ndarray  # one an output if the arms are adaptive, and else empty

    @classmethod
    def of(
        cls, y: np.ndarray, means: np.ndarray, weights: np.ndarray, quantiles: np.ndarray | None
    ) -> Calibration:
        """From out-of-bag predictions, and any out-of-bag quantiles at `ARM_LEVELS`."""
        residuals = y - means
        if quantiles is None:
            return cls(np.abs(residuals), weights, np.empty(0))
        padding = np.maximum(ARM_PADDING * np.abs(residuals).mean(axis=0), np.finfo(float).tiny)
        scores = residuals[..., None] / _arms(means, quantiles, padding)
        return cls(scores.max(axis=-1), weights, padding)

    @property
    def is_adaptive(self) -> bool:
        return len(self.padding) > 0

    def arrays(self) -> dict[str, np.ndarray]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def check(self, n_outputs: int, has_quantiles: bool) -> None:
        """Raise ValueError unless the arrays are safe to use with such a model."""
        arrays = self.arrays().values()
        if not (
            all(one.dtype == np.float64 and (one >= 0).all() for one in arrays)
            and self.scores.shape == (*self.weights.shape, n_outputs)
            and self.weights.ndim == 1
            and 0 < self.weights.sum() < np.inf
            and self.padding.shape == (n_outputs * has_quantiles,)
        ):
            raise ValueError("the calibration of intervals has a wrong type, shape or value")

    def multiples(self, coverage: float) -> np.ndarray:
        """For each output. The new row counts as one more, whose score may be the highest."""
        n_rows = len(self.weights)
        level = coverage * (n_rows + 1) / n_rows - 1e-12
        if level > 1:
            raise ValueError(
                f"coverage={coverage} needs at least {math.ceil(coverage / (1 - coverage) - 1e-6)} "
                f"out-of-bag rows to calibrate on, and this model has {n_rows}. Ask for less."
            )
        level = max(level, 0)
        return np.quantile(self.scores, level, axis=0, weights=self.weights, method="inverted_cdf")


def even_intervals(multiples: np.ndarray, n_trees: int, sums: np.ndarray) -> np.ndarray:
    """Rows x outputs x 2, with no axis for a lone output."""
    return _squeezed((sums / n_trees)[..., None] + np.outer(multiples, [-1, 1]))


def adaptive_intervals(
    multiples: np.ndarray, padding: np.ndarray, model: QuantileForest, X: Any, _: None = None
) -> np.ndarray:
    """As `even_intervals`. They end at the least and greatest training targets."""
    means = model.forest.predict(X)
    arms = _arms(means, find_quantiles(ARM_LEVELS, model, X), padding)
    ends = np.array([index.sorted_targets[[0, -1]] for index in model.samples.indexes])
    intervals = means[..., None] + multiples[:, None] * arms
    return _squeezed(intervals.clip(ends[:, :1], ends[:, 1:]))


def _arms(means: np.ndarray, quantiles: np.ndarray, padding: np.ndarray) -> np.ndarray:
    """Rows x outputs x 2: a negative arm, then a positive one."""
    signs = np.array([-1, 1])
    lengths = (quantiles.reshape(*means.shape, 2) - means[..., None]) * signs
    return (np.maximum(lengths, 0) + padding[:, None]) * signs


def _squeezed(intervals: np.ndarray) -> np.ndarray:
    return intervals[:, 0] if intervals.shape[1] == 1 else intervals
