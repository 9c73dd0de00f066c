"""The encoded training rows, aligned in blocks and kept where the work is done."""

from collections.abc import Callable, Iterable, Sequence
from copy import copy
from functools import cached_property
from itertools import accumulate, chain
from math import ceil
from typing import Any

import numpy as np
import pyarrow as pa
from dask.delayed import Delayed
from toolz import compose, identity

from daskforest.core.tree.sampling import (
    Offset,
    Sampler,
    Sampling,
    measure_classes,
    measure_population,
    weight_unit,
)
from daskforest.graph.blocks import Blocks, join_rows, join_tables, summarise
from daskforest.graph.pairing import check_lengths
from daskforest.graph.plan import check_fits_locally, configured_task_memory
from daskforest.graph.rows import Rows, Survey, assemble_rows, join_surveys, with_treatment
from daskforest.graph.runner import Runner
from daskforest.graph.tasks import share, task, tasks

NAMES = ("X", "y", "sample_weight", "groups")
BLOCK_BYTES = 1 << 25


class Dataset:
    """Blocks are cut by the table's shape alone, so sums over them do not depend on its chunks."""

    def __init__(
        self,
        runner: Runner,
        X: Blocks,
        y: Blocks,
        weights: Blocks | None = None,
        groups: Blocks | None = None,
        *,
        n_features: int,
        treatment: Blocks | None = None,
    ) -> None:
        self.runner, self.n_features, self.lazy = runner, n_features, X.lazy
        self._tables = [X, y, weights, groups, treatment]
        self.n_rows = self._count_rows()
        self._offsets: dict[tuple, list] = {}
        self._amends: tuple[Dataset, list] | None = None  # another dataset, and the call to apply
        self.whole: Rows | None = None  # local input, which needs no blocks to be trained on
        n_dense = 0 if X.sparse else n_features
        if not X.lazy:
            local = self._local
            targets = with_treatment(local(y), local(treatment))
            self.whole = Rows(X.parts[0], targets, local(weights), local(groups), first_row=0)
        elif runner.client is None:
            check_fits_locally(4 * self.n_rows * n_dense)
        runner.expect(4 * self.n_rows * n_dense)
        self.bounds = block_bounds(self.n_rows, n_dense)

    @cached_property
    def blocks(self) -> list[Delayed]:
        """The `Rows` of each block, computed once."""
        if self._amends is not None:  # cheap to repeat, while a kept copy of X would spill twice
            original, call = self._amends
            return _amend_blocks(original.blocks, *self.runner.persist([share(call, "weights")]))
        if self.whole is None:
            return self.runner.persist(self._blocks_from_source())
        blocks = [share(rows, "rows") for rows in self.whole.cut(self.bounds)]
        if self.runner.has_disk_cache:
            blocks = self._keep_rows(identity, zip(blocks))
        return blocks if self.runner.client is None else self.runner.persist(blocks)

    @property
    def feature_blocks(self) -> list[Delayed]:
        """Blocks with the right X, which are kept as they are."""
        return self.blocks if self._amends is None else self._amends[0].feature_blocks

    def _keep_rows(self, function: Callable, calls: Iterable[Sequence]) -> list[Delayed]:
        if self.runner.has_disk_cache:
            function = compose(_for_disk, function)
        return self.runner.on_disk("rows", function, calls)

    @cached_property
    def survey(self) -> Survey:
        if self.whole is not None:
            return self.whole.survey(self.runner.n_jobs)
        return join_surveys(self._block_surveys)

    @cached_property
    def _block_surveys(self) -> list[Survey]:
        return self.runner.compute(tasks("survey", Rows.survey, zip(self.blocks)), "Encoding")

    @property
    def fingerprint(self) -> dict[str, str | None]:
        hashes = zip(NAMES, self.survey.hashes, strict=True)
        return {name: None if value is None else f"{value:016x}" for name, value in hashes}

    def amend(self, function: Callable, *arguments: Any) -> Dataset:
        """The same X, with the y, weights and groups of `function(rows, *arguments)`."""
        amended, call = copy(self), [function, *arguments]
        for cached in ("blocks", "survey", "_block_surveys"):
            vars(amended).pop(cached, None)
        amended._amends, amended._offsets = (self, call), {}
        if self.whole is not None:
            amended.whole = _amend(self.whole, call)
        return amended

    def sampling(self, n_draws: int, replace: bool) -> Sampling:
        unit = weight_unit(self.survey.max_weight, self.n_rows)
        if self.survey.n_groups:
            population_size = self.survey.n_groups
        elif self.whole is not None:
            population_size = _measure_population(self.whole, replace, unit)
        else:
            population_size = self._population_bounds(replace, unit)[-1]
        return Sampling(n_draws, replace, population_size, unit)

    def class_sizes(self, n_classes: int, replace: bool, unit: float) -> tuple[int, ...]:
        """Each class's part of the population. Without replacement: its rows with weight."""
        if self.whole is not None:
            return tuple(_measure_classes(self.whole, replace, unit, n_classes).tolist())
        return self._class_bounds(n_classes, replace, unit)[-1]

    def offsets(self, sampling: Sampling | None) -> list[Offset]:
        if sampling is None or self.survey.n_groups:
            return [0] * (len(self.bounds) - 1)
        if n_classes := len(sampling.class_draws):
            return self._class_bounds(n_classes, sampling.replace, sampling.weight_unit)[:-1]
        return self._population_bounds(sampling.replace, sampling.weight_unit)[:-1]

    def map(
        self,
        function: Callable,
        sampling: Sampling | None,
        *arguments: Any,
        label: str | None = None,
    ) -> list:
        """`function(rows, sampler, *arguments)` for each block, in row order."""
        shared = share(list(arguments), "arguments")
        calls = [
            (function, block, sampling, offset, shared)
            for block, offset in zip(self.blocks, self.offsets(sampling), strict=True)
        ]
        return self.runner.compute(tasks("map-rows", with_sampler, calls), label)

    def on_first_rows(self, function: Callable) -> Any:
        """`function(rows)` for the first block, or for a whole local table."""
        if self.whole is not None:
            return function(self.whole)
        return self.runner.compute([task("survey", function, self.blocks[0])])[0]

    def read_again(self) -> list[Delayed]:
        """`blocks` from their source, checked to be the same, for a graph that outlives the fit."""
        pairs = zip(self._blocks_from_source(), self._block_surveys, strict=True)
        return tasks("check-rows", _same_rows, pairs)

    def _count_rows(self) -> int:
        tables = zip((*NAMES, "treatment"), self._tables, strict=True)
        given = {name: table for name, table in tables if table is not None}
        summarise(self.runner, *((t, type) for t in given.values() if t.lengths is None))
        check_lengths({name: table.n_rows for name, table in given.items()})
        n_rows = given["X"].n_rows
        if n_rows == 0:
            raise ValueError("X has 0 rows, and at least 1 is required.")
        return n_rows

    def _local(self, table: Blocks | None) -> Any:
        if table is None:
            return None
        return join_rows(*self.runner.compute(table.parts)) if table.lazy else table.parts[0]

    def _blocks_from_source(self) -> list[Delayed]:
        if self._amends is not None:
            original, call = self._amends
            return _amend_blocks(original._blocks_from_source(), share(call, "weights"))
        if (joined := join_tables(self._tables)) is not None:
            ranges = zip(self.bounds, joined.cut(self.bounds), strict=False)
            calls = [(start, *pieces) for start, pieces in ranges]
            return self._keep_rows(_assemble_joined, calls)
        no_pieces: list[list] = [[]] * (len(self.bounds) - 1)
        cuts = [no_pieces if table is None else table.cut(self.bounds) for table in self._tables]
        calls = [
            (start, [len(pieces) for pieces in tables], *(p for pieces in tables for p in pieces))
            for start, *tables in zip(self.bounds, *cuts, strict=False)
        ]
        return self._keep_rows(assemble_rows, calls)

    def _population_bounds(self, replace: bool, unit: float) -> list:
        if not self.survey.weighted:
            return self.bounds
        if (replace, unit) not in self._offsets:
            calls = [(block, replace, unit) for block in self.blocks]
            counts = self.runner.compute(tasks("measure-population", _measure_population, calls))
            self._offsets[replace, unit] = [0, *accumulate(counts)]
        return self._offsets[replace, unit]

    def _class_bounds(self, n_classes: int, replace: bool, unit: float) -> list:
        if (key := (replace, unit, n_classes)) not in self._offsets:
            calls = [(block, *key) for block in self.blocks]
            sizes = self.runner.compute(tasks("measure-population", _measure_classes, calls))
            bounds = np.cumsum([np.zeros(n_classes, np.int64), *sizes], axis=0)
            self._offsets[key] = list(map(tuple, bounds.tolist()))
        return self._offsets[key]


def _for_disk(rows: Rows) -> Rows:
    """By column, so that ranking reads only what it needs."""
    pa.default_memory_pool().release_unused()  # Arrow hoards what reading the source has freed
    return rows.by_column()


def block_bounds(n_rows: int, n_features: int) -> list[int]:
    """Enough blocks to share among threads, each small enough for a task."""
    most_bytes = min(configured_task_memory() or BLOCK_BYTES, BLOCK_BYTES)
    most_rows = max(most_bytes // (4 * n_features + 16), 256)
    for_threads = 1 if n_rows < 1000 else min(2 * ceil(n_rows / 2**17), 16)
    n_blocks = max(for_threads, ceil(n_rows / most_rows))
    return [n_rows * number // n_blocks for number in range(n_blocks + 1)]


def _amend_blocks(blocks: list[Delayed], call: Delayed) -> list[Delayed]:
    return tasks("weigh-rows", _amend, [(block, call) for block in blocks])


def _amend(rows: Rows, call: list) -> Rows:
    function, *arguments = call
    return function(rows, *arguments)


def _assemble_joined(first_row: int, *pieces: tuple) -> Rows:
    by_table = [() if table[0] is None else table for table in zip(*pieces, strict=True)]
    return assemble_rows(first_row, list(map(len, by_table)), *chain(*by_table))


def _same_rows(rows: Rows, at_fit: Survey) -> Rows:
    if rows.survey().hashes != at_fit.hashes:
        raise ValueError(
            "The training rows, or their order, have changed since the fit, so their out-of-bag "
            "values cannot be computed. Fit on a persisted table, or on files that do not change."
        )
    return rows


def _measure_population(rows: Rows, replace: bool, unit: float) -> int:
    return measure_population(rows.population(), replace, unit)


def _measure_classes(rows: Rows, replace: bool, unit: float, n_classes: int) -> np.ndarray:
    return measure_classes(rows.population(), replace, unit, n_classes)


def with_sampler(
    function: Callable, rows: Rows, sampling: Sampling | None, offset: Offset, arguments: list
) -> Any:
    sampler: Sampler | None = None if sampling is None else rows.sampler(sampling, offset)
    return function(rows, sampler, *arguments)
