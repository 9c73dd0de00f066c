"""One block of encoded training rows."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise, starmap
from typing import Any

import numpy as np

from daskforest.core.tree.sampling import Offset, Population, Sampler, Sampling
from daskforest.graph.blocks import count_bytes, is_sparse, join_rows
from daskforest.graph.fingerprint import hash_rows

_SAFE_EXPONENT = 200


@dataclass(frozen=True)
class Survey:
    """What the client needs to know about a block."""

    table_bytes: int
    n_outputs: int
    sparse: bool
    weighted: bool
    max_weight: float
    n_groups: int
    hashes: tuple[int | None, ...]  # of X, y, the weights and the groups
    max_targets: np.ndarray  # each output's largest magnitude

    @property
    def target_units(self) -> np.ndarray:
        return safe_units(self.max_targets)


def safe_units(magnitudes: np.ndarray) -> np.ndarray:
    """Powers of two in which to count numbers, so that weighted sums of their squares neither
    overflow nor vanish. They are 1 for all but extreme magnitudes."""
    exponents = np.maximum(np.frexp(magnitudes)[1], -1000)
    excess = np.maximum(exponents - _SAFE_EXPONENT, 0)
    return np.ldexp(1.0, np.where(exponents < -_SAFE_EXPONENT, exponents, excess))


def join_surveys(surveys: list[Survey]) -> Survey:
    by_table = zip(*(survey.hashes for survey in surveys), strict=True)
    return Survey(
        sum(survey.table_bytes for survey in surveys),
        surveys[0].n_outputs,
        any(survey.sparse for survey in surveys),
        any(survey.weighted for survey in surveys),
        max(survey.max_weight for survey in surveys),
        max(survey.n_groups for survey in surveys),
        tuple(None if hashes[0] is None else sum(hashes) % 2**64 for hashes in by_table),
        np.max([survey.max_targets for survey in surveys], axis=0),
    )


@dataclass(frozen=True, eq=False)
class Rows:
    X: Any
    y: np.ndarray
    weights: np.ndarray | None
    groups: np.ndarray | None
    first_row: int

    def __len__(self) -> int:
        return len(self.y)

    def __sizeof__(self) -> int:
        return sum(map(count_bytes, self.tables()))

    def tables(self) -> tuple:
        return self.X, *self.labels()

    def labels(self) -> tuple:
        return self.y, self.weights, self.groups

    def cut(self, bounds: list[int]) -> Iterator[Rows]:
        X = self.X.tocsr() if is_sparse(self.X) else self.X
        for rows in starmap(slice, pairwise(bounds)):
            weights, groups = (None if t is None else t[rows] for t in (self.weights, self.groups))
            yield Rows(X[rows], self.y[rows], weights, groups, self.first_row + rows.start)

    def by_column(self) -> Rows:
        return self if is_sparse(self.X) else replace(self, X=np.asfortranarray(self.X))

    def part_of(self, column: np.ndarray) -> np.ndarray:
        """This block's entries of an array with one for each row of the table."""
        return column[self.first_row : self.first_row + len(self)]

    def units(self) -> np.ndarray:
        """What is drawn to draw each row: its group, or else its own number."""
        return self.first_row + np.arange(len(self)) if self.groups is None else self.groups

    def population(self, offset: Offset = 0) -> Population:
        return Population(len(self), self.weights, self.groups, offset, self.y[:, 0])

    def sampler(self, sampling: Sampling, offset: Offset) -> Sampler:
        return Sampler(sampling, self.population(offset))

    def survey(self, n_jobs: int | None = 1) -> Survey:
        hash_of = partial(hash_rows, first_row=self.first_row, n_jobs=n_jobs)
        return Survey(
            self.__sizeof__(),
            self.y.shape[1],
            is_sparse(self.X),
            self.weights is not None,
            1.0 if self.weights is None else float(self.weights.max()),
            0 if self.groups is None else int(self.groups.max()) + 1,
            tuple(None if table is None else hash_of(table) for table in self.tables()),
            np.maximum(self.y.max(axis=0), -self.y.min(axis=0)),
        )


def join_labels(*labels: tuple) -> tuple:
    """The y, weights and groups of several blocks, from each one's `labels`."""
    by_table = zip(*labels, strict=True)
    return tuple(None if pieces[0] is None else join_rows(*pieces) for pieces in by_table)


def with_treatment(y: np.ndarray, treatment: np.ndarray | None) -> np.ndarray:
    return y if treatment is None else np.column_stack([y, treatment])


def assemble_rows(first_row: int, piece_counts: list[int], *pieces: Any) -> Rows:
    """`pieces` holds those of X, then those of y, the weights, the groups and the treatment."""
    remaining = iter(pieces)
    X, y, weights, groups, treatment = (
        join_rows(*(next(remaining) for _ in range(count))) if count else None
        for count in piece_counts
    )
    assert y is not None
    y = with_treatment(y, treatment)
    return Rows(X.tocsr() if X is not None and is_sparse(X) else X, y, weights, groups, first_row)
