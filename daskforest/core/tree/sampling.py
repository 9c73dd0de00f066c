"""Which rows a tree sees. Any block of rows can work out its own share of the draw.

The table is a row of tickets, and each draw picks one. A row holds one ticket, or as many as its
weight in fixed point; with groups, a group holds one. Draws are first shared among equal stripes
of tickets and then made within each stripe, so a block replays only the stripes that it touches.
"""

import math
from typing import NamedTuple

import numpy as np

from daskforest.core.arrays.elementwise import count_bits
from daskforest.core.arrays.moving import take
from daskforest.core.arrays.selecting import list_positive
from daskforest.core.jit import kernel, step
from daskforest.core.tree.seeds import BAG, U, derive, derive_seed, uniform

_DRAWS_PER_STRIPE = 2**14
# Sums must stay exact in float64, with room for a heavy group that is drawn many times.
_WEIGHT_BITS = 46


class Sampling(NamedTuple):
    """How trees draw from the whole table."""

    n_draws: int  # 0 takes every row once
    replace: bool
    population_size: int
    weight_unit: float


class Population(NamedTuple):
    """One block of rows."""

    n_rows: int
    weights: np.ndarray | None = None
    groups: np.ndarray | None = None  # codes of the groups that have weight; -1 for the rest
    offset: int = 0


class Sample(NamedTuple):
    """A tree's distinct rows, ascending, with their weights as whole multiples of `unit`."""

    rows: np.ndarray
    weights: np.ndarray
    unit: float


class SampleSpace(NamedTuple):
    """Room to draw in. Workers return freed memory at once, so reusing it spares page faults."""

    counts: np.ndarray
    rows: np.ndarray
    weights: np.ndarray


def sample_space(n_rows: int) -> SampleSpace:
    return SampleSpace(*(np.empty(n_rows, dtype) for dtype in (np.uint32, np.uint32, np.int64)))


def tree_seeds(seed: int, start: int, stop: int) -> list[int]:
    return derive(U(derive_seed(seed, 0)), np.arange(start, stop)).tolist()


def weight_unit(max_weight: float, n_rows: int) -> float:
    """The power of two in which weights are counted, so that they add in any order."""
    return math.ldexp(1.0, math.frexp(max_weight)[1] + int(n_rows).bit_length() - _WEIGHT_BITS)


def in_units(weights: np.ndarray, unit: float) -> np.ndarray:
    """Rounded up, so that no positive weight vanishes."""
    return np.ceil(np.asarray(weights, np.float64) / unit).astype(np.int64)


def measure_population(population: Population, replace: bool, weight_unit: float) -> int:
    if population.weights is None:
        return population.n_rows
    return int(_tickets(in_units(population.weights, weight_unit), replace).sum())


def _tickets(units: np.ndarray, replace: bool) -> np.ndarray:
    return units if replace else units > 0


class Sampler:
    """Draws each tree's rows from one block."""

    def __init__(self, sampling: Sampling, population: Population) -> None:
        self.sampling, self.population = sampling, population
        weights = population.weights
        self._units = None if weights is None else in_units(weights, sampling.weight_unit)
        self._ticket_ends = np.empty(0, np.int64)
        if self._units is not None and population.groups is None:
            tickets = _tickets(self._units, sampling.replace)
            self._ticket_ends = population.offset + np.cumsum(tickets, dtype=np.int64)

    def counts(self, seed: int, space: SampleSpace | None = None) -> np.ndarray:
        """How often the tree draws each row."""
        n_rows, _, groups, offset = self.population
        if not self.sampling.n_draws:
            return np.ones(n_rows, np.uint32)
        if groups is None:
            counts = np.empty(n_rows, np.uint32) if space is None else space.counts
            return self._draw(seed, offset, counts)
        by_group = self._draw(seed, 0, np.empty(self.sampling.population_size, np.uint32))
        return np.append(by_group, np.uint32(0))[groups]

    def sample(self, seed: int, space: SampleSpace | None = None) -> Sample:
        """A bag drawn in `space` lasts until the next one is."""
        space = space or sample_space(self.population.n_rows)
        weights, unit = self.counts(seed, space), 1.0
        drawn_by_weight = (
            self.sampling.n_draws and self.sampling.replace and self.population.groups is None
        )
        if self._units is not None and not drawn_by_weight:
            weights, unit = weights * self._units, self.sampling.weight_unit
        n = _list_drawn(weights, space.rows, space.weights)
        return Sample(space.rows[:n], space.weights[:n], unit)

    def _draw(self, seed: int, offset: int, counts: np.ndarray) -> np.ndarray:
        counts[:], ends, n_holders = 0, self._ticket_ends, len(counts)
        n_draws, population_size = int(self.sampling.n_draws), int(self.sampling.population_size)
        start = int(offset)
        stop = int(ends[-1]) if len(ends) else start + int(n_holders)
        if stop > population_size:
            raise ValueError("These are more rows, or more weight, than the trees drew from.")
        if self.sampling.replace:
            stripes = np.empty(min(n_draws // _DRAWS_PER_STRIPE + 1, population_size), np.int64)
            _draw_with_replacement(
                U(seed), n_draws, population_size, start, stop, ends, stripes, counts
            )
        else:
            _draw_without_replacement(U(seed), n_draws, population_size, start, stop, ends, counts)
        return counts


@kernel
def _list_drawn(amounts: np.ndarray, rows: np.ndarray, weights: np.ndarray) -> int:
    n = list_positive(amounts, rows)
    take(amounts, rows, n, weights)
    return n


@kernel
def _draw_with_replacement(
    tree_seed: np.uint64,
    n_draws: int,
    population_size: int,
    start: int,
    stop: int,
    ends: np.ndarray,
    stripes: np.ndarray,
    counts: np.ndarray,
) -> None:
    seed, width, span = derive(tree_seed, BAG), (population_size - 1) // len(stripes) + 1, 1
    while span < len(stripes):
        span *= 2
    stripes[0] = n_draws
    while span > 1:  # halve each run of stripes that touches tickets `start` to `stop`
        for first in range(start // width // span * span, (stop - 1) // width + 1, span):
            half, left = span // 2 * width, population_size - first * width
            if half < left:
                split_seed = derive(seed, 2 * first + span)
                lower = _binomial(split_seed, stripes[first], half, min(2 * half, left))
                stripes[first + span // 2], stripes[first] = stripes[first] - lower, lower
        span //= 2
    for stripe in range(start // width, (stop - 1) // width + 1):
        stripe_seed, first = derive(seed, 2 * stripe + 1), stripe * width
        size = min(width, population_size - first)
        low = _holder(ends, start, first, 0, len(ends))
        high = _holder(ends, start, first + size - 1, 0, len(ends))
        for draw in range(stripes[stripe]):
            ticket = first + int(uniform(stripe_seed, draw) * size)
            if start <= ticket < stop:
                counts[U(_holder(ends, start, ticket, low, high - low + 1))] += 1


@kernel
def _draw_without_replacement(
    tree_seed: np.uint64,
    n_draws: int,
    population_size: int,
    start: int,
    stop: int,
    ends: np.ndarray,
    counts: np.ndarray,
) -> None:
    """A ticket is drawn if a keyed shuffle (a Feistel network) puts it among the first."""
    seed, bits = derive(tree_seed, BAG), 3
    while 4**bits < population_size:
        bits += 1
    mask, holder = 2**bits - 1, 0
    for ticket in range(start, stop):
        place = ticket
        while True:  # places past the last ticket are shuffled again
            for turn in range(4):
                noise = np.int64(derive(seed, (place & mask) * 4 + turn) >> U(1))
                place = (place & mask) << bits | (place >> bits ^ int(noise)) & mask
            if place < population_size:
                break
        while len(ends) and ends[holder] <= ticket:
            holder += 1
        counts[holder] = place < n_draws
        holder += 1


@step
def _holder(ends: np.ndarray, start: int, ticket: int, low: int, size: int) -> int:
    """The row, of `size` from `low`, that holds `ticket`. With no `ends`, each holds one."""
    if len(ends) == 0:
        return ticket - start
    while size > 1:
        half = size >> 1
        low += half * int(ends[U(low + half - 1)] <= ticket)
        size -= half
    return low


@step
def _binomial(seed: np.uint64, n: int, numerator: int, denominator: int) -> int:
    """How many of n uniform numbers fall below a fraction, comparing one binary digit at a time."""
    below = words = 0
    while n > 0 and numerator > 0:
        settled = 0
        for first in range(0, n, 64):
            coins = derive(seed, words) >> U(max(0, first + 64 - n))
            settled, words = settled + count_bits(coins), words + 1
        n, numerator = n - settled, 2 * numerator
        if numerator >= denominator:
            below, numerator = below + settled, numerator - denominator
    return below
