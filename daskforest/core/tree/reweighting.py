"""Changing the weights of trees' samples, each tree by its own factors."""

import numpy as np

from daskforest.core.jit import kernel, read_only
from daskforest.core.tree.sampling import Samples, in_units, weight_unit

U = np.uint64


def label_weights(samples: Samples, y: np.ndarray, n_classes: tuple[int, ...]) -> np.ndarray:
    """Trees x the labels of all outputs: the sample's weight. Blocks' results add up exactly."""
    totals = np.zeros((len(samples.ends), sum(n_classes)))
    _add_by_label(Samples(*map(read_only, samples)), read_only(y), totals)
    return totals


def balance(
    samples: Samples, y: np.ndarray, n_classes: tuple[int, ...], totals: np.ndarray
) -> Samples:
    """Give every class the same weight, from the `label_weights` of the trees' whole samples."""
    by_output = np.split(totals, np.cumsum(n_classes[:-1], dtype=int), axis=1)
    weights = by_output[0].sum(axis=1, keepdims=True)
    factors = [
        weights / np.count_nonzero(held, axis=1, keepdims=True) / np.where(held > 0, held, np.inf)
        for held in by_output
    ]
    headroom = np.ones(len(totals))
    for ours in factors[1:]:  # the first output keeps the total as it is
        headroom *= ours.max(axis=1)
    units = np.array([*map(weight_unit, headroom, weights[:, 0], strict=True)])
    balanced = samples._replace(weights=np.empty_like(samples.weights), units=samples.units * units)
    inputs = Samples(*map(read_only, samples)), read_only(y), np.hstack(factors), units
    _scale(*inputs, balanced.weights)
    return balanced


def coarsen(samples: Samples, bits: int) -> Samples:
    """Count in the largest unit that loses nothing, or one that fits the total in `bits`."""
    starts = np.append(0, samples.ends[:-1])
    used = np.bitwise_or.reduceat(samples.weights, starts)
    total_bits = np.frexp(np.add.reduceat(samples.weights, starts))[1]
    units = np.maximum(used & -used, 2.0 ** (total_bits - bits))
    weights = in_units(samples.weights, units.repeat(samples.ends - starts))
    return samples._replace(weights=weights, units=samples.units * units)


@kernel
def _add_by_label(samples: Samples, y: np.ndarray, totals: np.ndarray) -> None:
    for tree in range(len(totals)):
        for labels in y:
            for i in range(U(samples.ends[tree - 1] if tree else 0), U(samples.ends[tree])):
                totals[tree, U(labels[samples.rows[i]])] += samples.weights[i]


@kernel
def _scale(
    samples: Samples, y: np.ndarray, factors: np.ndarray, units: np.ndarray, out: np.ndarray
) -> None:
    for tree in range(len(factors)):
        for i in range(U(samples.ends[tree - 1] if tree else 0), U(samples.ends[tree])):
            weight = float(samples.weights[i])
            for output in range(U(len(y))):
                weight *= factors[tree, U(y[output, samples.rows[i]])]
            out[i] = np.ceil(weight / units[tree])  # so that none vanishes
