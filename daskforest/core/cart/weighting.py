"""Reweighting one tree's bag."""

import numpy as np

from daskforest.core.tree.sampling import Sample, in_units, weight_unit


def class_weights(bag: Sample, y: np.ndarray, n_classes: tuple[int, ...]) -> list[np.ndarray]:
    """The bag's weight in each class of each output. Blocks' results add up exactly."""
    return [
        np.bincount(labels[bag.rows], bag.weights, size)
        for labels, size in zip(y.T, n_classes, strict=True)
    ]


def balance(bag: Sample, y: np.ndarray, totals: list[np.ndarray]) -> Sample:
    """Give every class in the tree's bag the same weight, given the whole bag's `totals`."""
    weight = totals[0].sum()
    weights, headroom = bag.weights.astype(np.float64), 1.0
    for output, held in enumerate(totals):
        factors = weight / np.count_nonzero(held) / np.where(held > 0, held, np.inf)
        weights *= factors[y[bag.rows, output]]
        headroom *= factors.max() if output else 1.0  # the first output keeps the total as it is
    unit = weight_unit(headroom, int(weight))
    return Sample(bag.rows, in_units(weights, unit), bag.unit * unit)


def coarsen(bag: Sample, bits: int) -> Sample:
    """Count in the largest unit that loses nothing, or one that fits the total in `bits`."""
    used = int(np.bitwise_or.reduce(bag.weights))
    unit = max(float(used & -used), 2.0 ** (int(bag.weights.sum()).bit_length() - bits))
    return Sample(bag.rows, in_units(bag.weights, unit), bag.unit * unit)
