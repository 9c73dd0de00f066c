"""Which rows a tree sees. Any block of rows can work out its own share of the sample.

Sampling is by inverse transform. The rows lie end to end on a line of integer positions, and each
draw picks a position. A row covers one, or as many as its weight in fixed point; with groups, a
group covers one. Draws are first shared among equal stripes of the line and then made within each
stripe, so a block replays only the stripes that it touches. A stratified sample has a line, and a
number of draws, for each class.

Honest trees come in little bags. The trees of one bag draw the same half of the rows, by tossing
coins. Each parts them in its own way, into rows that choose splits and rows that fill leaves.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from daskforest.core.arrays.buffers import uncleared
from daskforest.core.arrays.ordering import count_bits
from daskforest.core.arrays.vectors import window
from daskforest.core.jit import kernel, step
from daskforest.core.tree.seeds import ROLES, SAMPLE, U, derive, derive_seed, derive_seeds, uniform

_DRAWS_PER_STRIPE = 2**14
_TILE = 1024  # draws that are made at a time
# Sums must stay exact in float64, with room for a heavy group that is drawn many times.
_WEIGHT_BITS = 46
_CLASS = 2**32  # from here on, a tree's seed gives those of its further classes
SPLITTING, FILLING = 1, 2  # the roles of an honest tree's rows

_NO_AMOUNTS, _NO_INDEXES = np.empty(0, np.int64), np.empty(0, np.uint32)

# The positions covered by the rows before a block: in all, or of each class if stratified.
Offset = int | tuple[int, ...]


class Sampling(NamedTuple):
    """How trees draw from the whole table."""

    n_draws: int  # 0 takes every row once
    replace: bool
    population_size: int  # positions
    weight_unit: float
    class_draws: tuple[int, ...] = ()  # if stratified, each class's part of `n_draws`
    class_sizes: tuple[int, ...] = ()  # and of `population_size`
    bag_size: int = 0  # if set, trees are honest, and those with one `seed // bag_size` are a bag

    @property
    def leaves_rows_out(self) -> bool:
        return self.n_draws > 0 and (self.replace or self.n_draws < self.population_size)


class Population(NamedTuple):
    """One block of rows."""

    n_rows: int
    weights: np.ndarray | None = None
    groups: np.ndarray | None = None  # codes of the groups that have weight; -1 for the rest
    offset: Offset = 0
    classes: np.ndarray | None = None  # codes, which only a stratified sample reads


class Sample(NamedTuple):
    """A tree's distinct rows, ascending, with their weights as whole multiples of `unit`."""

    rows: np.ndarray
    weights: np.ndarray
    unit: float


class Samples(NamedTuple):
    """Several trees' samples, end to end."""

    rows: np.ndarray
    weights: np.ndarray
    ends: np.ndarray  # one a tree
    units: np.ndarray  # one a tree

    @classmethod
    def of(cls, sample: Sample) -> Self:
        weights = sample.weights.astype(np.int64, copy=False)  # they are narrowed to wait or travel
        return cls(sample.rows, weights, np.array([len(weights)]), np.array([sample.unit]))

    def first(self) -> Sample:
        return Sample(self.rows[: self.ends[0]], self.weights[: self.ends[0]], float(self.units[0]))


class SampleSpace(NamedTuple):
    """Room to draw in. Workers return freed memory at once, so reusing it spares page faults."""

    counts: np.ndarray
    rows: np.ndarray
    weights: np.ndarray


class _Stratum(NamedTuple):
    """One line of positions, and the part of it that a block covers."""

    n_draws: int
    size: int
    start: int
    stop: int
    rows: np.ndarray = _NO_INDEXES  # each member's row; empty if every row is a member
    ends: np.ndarray = _NO_AMOUNTS  # where each member's positions end; empty if each covers one
    guide: np.ndarray = _NO_INDEXES  # the member at every 2**shift-th position, to search from
    shift: int = 0


def sample_space(n_rows: int) -> SampleSpace:
    return SampleSpace(*uncleared([n_rows] * 3, [np.uint32, np.uint32, np.int64]))


def tree_seeds(seed: int, start: int, stop: int, bag_size: int = 0) -> list[int]:
    """The trees of a bag differ only in their lowest bits. Its size is a power of two."""
    size = U(bag_size or 1)
    bags, members = np.divmod(np.arange(start, stop, dtype=U), size)
    return (derive(U(derive_seed(seed, 0)), bags) // size * size + members).tolist()


def weight_unit(max_weight: float, n_rows: int) -> float:
    """The power of two in which weights are counted, so that they add in any order."""
    return math.ldexp(1.0, math.frexp(max_weight)[1] + int(n_rows).bit_length() - _WEIGHT_BITS)


def in_units(weights: np.ndarray, unit: float | np.ndarray) -> np.ndarray:
    """Rounded up, so that no positive weight vanishes."""
    return np.ceil(np.asarray(weights, np.float64) / unit).astype(np.int64)


def measure_population(population: Population, replace: bool, weight_unit: float) -> int:
    """The positions that a block covers."""
    lengths = _lengths(population, replace, weight_unit)
    return population.n_rows if lengths is None else int(lengths.sum())


def measure_classes(
    population: Population, replace: bool, weight_unit: float, n_classes: int
) -> np.ndarray:
    """The positions that a block covers in each class."""
    assert population.classes is not None
    lengths = _lengths(population, replace, weight_unit)
    return np.bincount(population.classes, lengths, n_classes).astype(np.int64)


def out_of_bag_chances(sampling: Sampling, population: Population) -> np.ndarray:
    """For each row that has weight, the probability that a tree does not draw it."""
    n_draws, size = np.array(sampling.n_draws), np.array(sampling.population_size)
    if sampling.class_draws:
        n_draws = np.array(sampling.class_draws)[population.classes]
        size = np.maximum(sampling.class_sizes, 1)[population.classes]
    lengths = _lengths(population, sampling.replace, sampling.weight_unit)
    if lengths is None or population.groups is not None:
        lengths = np.ones(population.n_rows)
    return (1 - lengths / size) ** n_draws if sampling.replace else 1 - lengths * n_draws / size


def _lengths(population: Population, replace: bool, weight_unit: float) -> np.ndarray | None:
    """The positions that each row covers, or None if it is always one."""
    if population.weights is None:
        return None
    return in_units(population.weights, weight_unit) if replace else population.weights > 0


def _strata(sampling: Sampling, population: Population) -> list[_Stratum]:
    n_draws, size = int(sampling.n_draws), int(sampling.population_size)
    if population.groups is not None:
        return [_Stratum(n_draws, size, 0, size)]
    lengths = _lengths(population, sampling.replace, sampling.weight_unit)

    def stratum(n_draws: int, size: int, start: int, rows: np.ndarray) -> _Stratum:
        if lengths is None:
            return _Stratum(
                n_draws, size, start, start + (len(rows) or int(population.n_rows)), rows
            )
        ends = start + np.cumsum(lengths[rows] if len(rows) else lengths, dtype=np.int64)
        stop = int(ends.max(initial=start))
        shift = ((stop - start) // max(len(ends), 1) // 2).bit_length()  # about a row's length
        marks = start + (np.arange(((stop - start) >> shift) + 2) << shift)
        guide = ends[:-1].searchsorted(marks, "right").astype(np.uint32)
        return _Stratum(n_draws, size, start, stop, rows, ends, guide, shift)

    if not sampling.class_draws:
        return [stratum(n_draws, size, np.asarray(population.offset).item(), _NO_INDEXES)]
    starts = np.broadcast_to(population.offset, len(sampling.class_draws)).tolist()
    assert population.classes is not None
    by_class = np.argsort(population.classes, kind="stable").astype(np.uint32)
    class_ends = np.bincount(population.classes, minlength=len(starts)).cumsum()
    members = np.split(by_class, class_ends[:-1])
    classes = zip(sampling.class_draws, sampling.class_sizes, starts, members, strict=True)
    absent = _Stratum(0, 0, 0, 0)
    return [
        stratum(n_draws, size, start, rows) if len(rows) else absent
        for n_draws, size, start, rows in classes
    ]


class Sampler:
    """Draws each tree's rows from one block. Threads may share it."""

    def __init__(self, sampling: Sampling, population: Population) -> None:
        self.sampling, self.population = sampling, population._replace(classes=None)
        self._strata = _strata(sampling, population) if sampling.n_draws else []
        if any(stratum.stop > stratum.size for stratum in self._strata):
            raise ValueError("These are more rows, or more weight, than the trees drew from.")
        drawn_by_weight = sampling.n_draws and sampling.replace and population.groups is None
        self._units = None  # the weights that the draw does not already account for
        if population.weights is not None and not drawn_by_weight:
            self._units = in_units(population.weights, sampling.weight_unit)

    @property
    def gives_equal_totals(self) -> bool:
        """Whether every tree's sample of a whole table has the same weight."""
        weighs_its_draws = self._units is None and self.population.groups is None
        return not self.sampling.n_draws or (weighs_its_draws and not self.sampling.bag_size)

    def counts(self, seeds: int | Sequence[int]) -> np.ndarray:
        """How often a tree, or each of several, draws each row. If honest: the row's role, or 0."""
        by_tree = np.array(seeds, U)
        counts = np.empty((by_tree.size, self.population.n_rows), np.uint32)
        self._count(by_tree.ravel(), counts)
        return counts if by_tree.ndim else counts[0]

    def sample(self, seed: int) -> Sample:
        rows, weights, unit = self.samples([seed], sample_space(self.population.n_rows)).first()
        return Sample(rows.copy(), weights.copy(), unit)

    def samples(self, seeds: Sequence[int], space: SampleSpace) -> Samples:
        """They last until `space`, which needs room for each tree's every row, is used again."""
        counts = space.counts[: len(seeds) * self.population.n_rows].reshape(len(seeds), -1)
        self._count(np.array(seeds, U), counts)
        if self.sampling.bag_size:
            counts &= SPLITTING
        ends = np.empty(len(seeds), np.int64)
        _list_drawn(counts, _NO_AMOUNTS if self._units is None else self._units, space, ends)
        units = np.full(len(seeds), 1.0 if self._units is None else self.sampling.weight_unit)
        return Samples(space.rows[: ends[-1]], space.weights[: ends[-1]], ends, units)

    def _count(self, seeds: np.ndarray, counts: np.ndarray) -> None:
        if not self.sampling.n_draws:
            counts[:] = 1
        elif self.population.groups is None:
            self._draw(seeds, counts)
        else:
            by_group = np.empty((len(seeds), self.sampling.population_size), np.uint32)
            self._draw(seeds, by_group)
            _spread_to_rows(by_group, self.population.groups, counts)

    def _draw(self, tree_seeds: np.ndarray, counts: np.ndarray) -> None:
        counts[:] = 0
        for number, stratum in enumerate(self._strata):
            if stratum.start == stratum.stop:
                continue
            seeds = derive_seeds(tree_seeds, _CLASS + number) if number else tree_seeds
            if self.sampling.bag_size:
                _draw_roles(seeds, U(self.sampling.bag_size), stratum, counts)
            elif self.sampling.replace:
                n_stripes = min(stratum.n_draws // _DRAWS_PER_STRIPE + 1, stratum.size)
                stripes, positions = np.empty(n_stripes, np.int64), np.empty(_TILE, np.int64)
                _draw_with_replacement(seeds, stratum, stripes, positions, counts)
            else:
                _draw_without_replacement(seeds, stratum, counts)


@kernel
def mark_undrawn(counts: np.ndarray, rows: np.ndarray, out: np.ndarray) -> None:
    """`out[:] = counts[:, rows] == 0`, which takes NumPy longer than the draw itself."""
    for tree in range(U(len(counts))):
        for i in range(U(len(rows))):
            out[tree, i] = counts[tree, U(rows[i])] == 0


@kernel
def _spread_to_rows(by_group: np.ndarray, groups: np.ndarray, counts: np.ndarray) -> None:
    for tree in range(len(counts)):
        for row in range(len(groups)):
            counts[tree, row] = by_group[tree, groups[row]] if groups[row] >= 0 else 0


@kernel
def _list_drawn(
    counts: np.ndarray, units: np.ndarray, space: SampleSpace, ends: np.ndarray
) -> None:
    """Every row is written, and kept if it has weight: a branch would often be mispredicted."""
    n = 0
    for tree in range(U(len(counts))):
        for row in range(U(counts.shape[1])):
            weight = np.int64(counts[tree, row]) * (units[row] if len(units) else 1)
            space.rows[U(n)], space.weights[U(n)] = row, weight
            n += int(weight > 0)
        ends[tree] = n


@kernel
def _draw_with_replacement(
    seeds: np.ndarray,
    stratum: _Stratum,
    stripes: np.ndarray,
    positions: np.ndarray,
    counts: np.ndarray,
) -> None:
    width = (stratum.size - 1) // len(stripes) + 1
    for tree in range(len(seeds)):
        seed, own = derive(seeds[tree], SAMPLE), counts[tree]
        _share_among_stripes(seed, stratum, width, stripes)
        for stripe in range(stratum.start // width, (stratum.stop - 1) // width + 1):
            stripe_seed, first = derive(seed, 2 * stripe + 1), stripe * width
            length = min(width, stratum.size - first)
            is_inside = stratum.start <= first and first + length <= stratum.stop
            if is_inside and not len(stratum.ends) and not len(stratum.rows):  # the usual case
                ours = window(own, first - stratum.start, length)
                for draw in range(stripes[stripe]):
                    ours[U(_place_in(stripe_seed, draw, length))] += 1
                continue
            for done in range(0, stripes[stripe], _TILE):  # short loops overlap their lookups
                n = min(_TILE, stripes[stripe] - done)
                for i in range(n):
                    positions[U(i)] = first + _place_in(stripe_seed, done + i, length)
                for i in range(n if is_inside else _keep_covered(stratum, positions[:n])):
                    own[_row_of(stratum, _member_at(stratum, positions[i]))] += 1


@step
def _place_in(stripe_seed: np.uint64, draw: int, length: int) -> int:
    return int(uniform(stripe_seed, draw) * length)


@step
def _keep_covered(stratum: _Stratum, positions: np.ndarray) -> int:
    n = 0
    for i in range(len(positions)):  # with no branch to mispredict
        positions[U(n)] = position = positions[i]
        n += int((stratum.start <= position) & (position < stratum.stop))
    return n


@kernel
def _draw_without_replacement(seeds: np.ndarray, stratum: _Stratum, counts: np.ndarray) -> None:
    for tree in range(len(seeds)):
        _draw_by_shuffling(seeds[tree], stratum, counts[tree])


@kernel
def _draw_roles(
    seeds: np.ndarray, bag_size: np.uint64, stratum: _Stratum, counts: np.ndarray
) -> None:
    """The bag's coin draws a position, and the tree's gives its role. Two are sure of theirs."""
    _, size, start, stop = stratum[:4]
    for tree in range(len(seeds)):
        bag_seed = derive(seeds[tree] - seeds[tree] % bag_size, SAMPLE)
        role_seed, member = derive(seeds[tree], ROLES), 0
        first = int(uniform(bag_seed, size) * size)
        second = (first + 1 + int(uniform(bag_seed, size + 1) * (size - 1))) % size
        for position in range(start, stop):
            is_drawn = np.int64(derive(bag_seed, position) >> U(63))
            role = is_drawn * (SPLITTING + np.int64(derive(role_seed, position) >> U(63)))
            if position in (first, second):
                role = np.int64(SPLITTING if position == first else FILLING)
            while len(stratum.ends) and stratum.ends[member] <= position:
                member += 1
            counts[tree, _row_of(stratum, member)] = role
            member += 1


@step
def _share_among_stripes(
    seed: np.uint64, stratum: _Stratum, width: int, stripes: np.ndarray
) -> None:
    n_draws, size, start, stop = stratum[:4]
    span = 1
    while span < len(stripes):
        span *= 2
    stripes[0] = n_draws
    while span > 1:  # halve each run of stripes that touches positions `start` to `stop`
        for first in range(start // width // span * span, (stop - 1) // width + 1, span):
            half, left = span // 2 * width, size - first * width
            if half < left:
                split_seed = derive(seed, 2 * first + span)
                lower = _binomial(split_seed, stripes[first], half, min(2 * half, left))
                stripes[first + span // 2], stripes[first] = stripes[first] - lower, lower
        span //= 2


@step
def _draw_by_shuffling(tree_seed: np.uint64, stratum: _Stratum, counts: np.ndarray) -> None:
    """A position is drawn if a seeded shuffle (a Feistel network) puts it among the first."""
    n_draws, size, start, stop = stratum[:4]
    seed, bits = derive(tree_seed, SAMPLE), 3
    while 4**bits < size:
        bits += 1
    if n_draws < stop - start:  # it is quicker to ask where the first came from
        for place in range(n_draws):
            position = _shuffle(seed, place, size, bits, True)
            if start <= position < stop:
                counts[_row_of(stratum, _member_at(stratum, position))] = 1
    else:
        for position in range(start, stop):
            place = _shuffle(seed, position, size, bits, False)
            counts[_row_of(stratum, _member_at(stratum, position))] = place < n_draws


@step
def _shuffle(seed: np.uint64, place: int, size: int, bits: int, backwards: bool) -> int:
    mask = (1 << bits) - 1
    high, low = place >> bits, place & mask
    while True:  # places past the end are shuffled again
        for turn in range(4):
            if backwards:
                high, low = low ^ _noise(seed, high, 3 - turn) & mask, high
            else:
                high, low = low, high ^ _noise(seed, low, turn) & mask
        if high << bits | low < size:
            return high << bits | low


@step
def _noise(seed: np.uint64, half: int, turn: int) -> int:
    return int(np.int64(derive(seed, half * 4 + turn) >> U(1)))


@step
def _member_at(stratum: _Stratum, position: int) -> np.int64:
    """The member that covers `position`, by binary search between two marks of the guide."""
    if len(stratum.ends) == 0:
        return np.int64(position - stratum.start)
    mark = (position - stratum.start) >> stratum.shift
    low = np.int64(stratum.guide[U(mark)])
    n_candidates = np.int64(stratum.guide[U(mark + 1)]) - low + 1
    while n_candidates > 1:
        half = n_candidates >> 1
        low += half * int(stratum.ends[U(low + half - 1)] <= position)
        n_candidates -= half
    return low


@step
def _row_of(stratum: _Stratum, member: int | np.int64) -> np.uint64:
    return U(stratum.rows[U(member)]) if len(stratum.rows) else U(member)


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
