"""Choosing for every item among a few entrants, by comparisons that all items make together."""

import numpy as np

from daskforest.core.arrays.machine import ENTRANTS, KNOCKOUT_LANES, knock_out
from daskforest.core.jit import compiled_as


def _tournament(values: np.ndarray, first: int, n: int, rounds: tuple, out: np.ndarray) -> None:
    for start in range(0, n, KNOCKOUT_LANES):
        knock_out(values, first + start, rounds, out, start)


@compiled_as(_tournament)
def tournament(values: np.ndarray, first: int, n: int, rounds: tuple, out: np.ndarray) -> None:
    """For each of n items i, the winner of match 1.

    `rounds` is (offsets, bars, entrants). Match m goes to the winner of match 2m if
    `values[offsets[m] + first + i] <= bars[m]`, and otherwise to that of 2m + 1. From ENTRANTS
    on, the winner is `entrants[m]`.
    """
    (offsets, bars, entrants), match = rounds, np.ones(n, np.intp)
    while match[0] < ENTRANTS:
        match = 2 * match + ~(values[offsets[match] + first + np.arange(n)] <= bars[match])
    out[:n] = entrants[match]
