"""Random numbers as pure functions of a seed, so that no draw depends on who makes it or when."""

from typing import Any

import numpy as np

from daskforest.core.arrays.vectors import as_float64, as_unsigned
from daskforest.core.jit import step

U = np.uint64


@step
def derive(seed: Any, index: Any) -> Any:
    """The `index`-th 64 random bits of `seed` (SplitMix64), fit to be a seed in their turn."""
    bits = U(seed) + (as_unsigned(index) + U(1)) * U(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> U(30))) * U(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> U(27))) * U(0x94D049BB133111EB)
    return bits ^ (bits >> U(31))


@step
def uniform(seed: np.uint64, index: Any) -> Any:
    """A number in [0, 1)."""
    return as_float64(derive(seed, index) >> U(11)) * 2.0**-53


@np.errstate(over="ignore")
def derive_seed(seed: int, index: int) -> int:
    """`derive`, for callers outside kernels."""
    return int(derive(U(seed), index))


@np.errstate(over="ignore")
def derive_seeds(seeds: Any, index: int) -> np.ndarray:
    return derive(np.asarray(seeds, U), index)


# What a tree's seed is used for.
SAMPLE, ROOT, CATEGORIES, ROLES, FEATURES = range(5)
# What a node's seed is used for, beyond indices below 2**32, which draw its features.
RANDOM_THRESHOLD, CHILD = 2**32, 2**33


def shuffled(seed: int, n: int) -> np.ndarray:
    """The numbers below n, in an order that the seed gives."""
    return derive(U(seed), np.arange(n)).argsort()
