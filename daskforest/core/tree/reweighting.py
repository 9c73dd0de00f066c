"""Changing the weights of one tree's sample."""

import numpy as np

from daskforest.core.tree.sampling import Sample, in_units, weight_unit


def label_weights(sample: Sample, y: np.ndarray, n_classes: tuple[int, ...]) -> np.ndarray:
    """The sample's weight under each label of each output. Blocks' results add up exactly."""
    by_output = [np.bincount(labels[sample.rows], sample.weights, sum(n_classes)) for labels in y]
    return np.sum(by_output, axis=0)


def balance(
    sample: Sample, y: np.ndarray, n_classes: tuple[int, ...], totals: np.ndarray
) -> Sample:
    """Give every class the same weight, from the `label_weights` of the tree's whole sample."""
    weight, weights, headroom = totals[: n_classes[0]].sum(), sample.weights.astype(float), 1.0
    for output, held in enumerate(np.split(totals, np.cumsum(n_classes[:-1], dtype=int))):
        factors = weight / np.count_nonzero(held) / np.where(held > 0, held, np.inf)
        weights *= factors[y[output, sample.rows] - sum(n_classes[:output])]
        headroom *= factors.max() if output else 1.0  # the first output keeps the total as it is
    unit = weight_unit(headroom, int(weight))
    return Sample(sample.rows, in_units(weights, unit), sample.unit * unit)


def coarsen(sample: Sample, bits: int) -> Sample:
    """Count in the largest unit that loses nothing, or one that fits the total in `bits`."""
    used = int(np.bitwise_or.reduce(sample.weights))
    unit = max(float(used & -used), 2.0 ** (int(sample.weights.sum()).bit_length() - bits))
    return Sample(sample.rows, in_units(sample.weights, unit), sample.unit * unit)
