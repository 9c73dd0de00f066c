"""Scoring forests tree by tree on rows that they did not see."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise
from math import ceil
from typing import NamedTuple

import numpy as np

from daskforest.core.analysis.node_values import Limits
from daskforest.core.analysis.residuals import ErrorMeasure, Residuals, TreeStops, Truth
from daskforest.core.tree.forest import Forest
from daskforest.core.tree.sampling import Sampler, Sampling
from daskforest.graph.applying import fold
from daskforest.graph.dataset import Dataset
from daskforest.graph.out_of_bag import MASK_ENTRIES, find_unseen, unseen_leaves
from daskforest.graph.plan import SURELY_FITS
from daskforest.graph.progress import Progress
from daskforest.graph.rows import Rows
from daskforest.graph.spans import even_spans
from daskforest.graph.threads import count_useful, run_pipelined
from daskforest.storage.forest import batches, seeds_of

_THREAD_RESIDUALS = 1000  # of one tree: for fewer, Python takes longer than the kernels

Unseen = Sampling | np.ndarray  # what leaves rows out of bag, or a mask of held-out rows


def unseen_sums(
    data: Dataset,
    forest: Forest,
    unseen: Unseen,
    measure: ErrorMeasure,
    truncations: Sequence[Limits] = (Limits(),),
) -> np.ndarray:
    """`Residuals.sums` over the table."""
    return np.concatenate(_fold(_sums, data, forest, unseen, measure, truncations)).sum(axis=0)


def map_unseen_means[Result](
    function: Callable[[np.ndarray, Rows], Result],
    data: Dataset,
    forest: Forest,
    unseen: Unseen,
    truncations: Sequence[Limits],
) -> list[list[Result]]:
    """For each truncation, `function(means, rows)` of each block. NaN marks a row always seen."""
    by_block = _fold(partial(_map_means, function), data, forest, unseen, None, truncations)
    return list(map(list, zip(*by_block, strict=True)))


def _fold[Result](
    finish: Callable[[Residuals, Rows], Result],
    data: Dataset,
    forest: Forest,
    unseen: Unseen,
    measure: ErrorMeasure | None,
    truncations: Sequence[Limits],
) -> list[Result]:
    """`finish` of each block or, if they are scored together, of the whole table."""
    sampling, held_out = (unseen, None) if isinstance(unseen, Sampling) else (None, unseen)
    job, runner = _Job(held_out, measure, truncations), data.runner
    n_bytes = 8 * data.n_rows * len(truncations) * (forest.width + 2)
    if data.whole is None or runner.client is not None or n_bytes > SURELY_FITS:
        return fold(data, _add_trees, forest, sampling, job, finish=finish, label="Scoring")
    # Apart, each block would truncate each tree, and a short table has too few for its threads.
    sampler = data.whole.sampler(sampling, 0) if sampling else None
    scorer = _Scorer(data.whole, sampler, job, data.bounds, runner.capacity.n_threads)
    tally = scorer.start(forest.width)
    with Progress("Scoring", len(forest), "tree", runner.verbose) as progress:
        for trees in batches(forest):
            tally = scorer.add(trees, tally, progress.advance)
    return [finish(tally, data.whole)]


class _Job(NamedTuple):
    held_out: np.ndarray | None
    measure: ErrorMeasure | None
    truncations: Sequence[Limits]


def _add_trees(
    rows: Rows, sampler: Sampler | None, forest: Forest, so_far: Residuals | None, job: _Job
) -> Residuals:
    scorer = _Scorer(rows, sampler, job, [0, len(rows)], n_threads=1)
    tally = scorer.start(forest.width) if so_far is None else Residuals(*map(np.copy, so_far))
    return scorer.add(forest, tally)


class _Scorer:
    """For the blocks between `bounds`. Each has its own sums, which meet its rows in order."""

    def __init__(
        self, rows: Rows, sampler: Sampler | None, job: _Job, bounds: list[int], n_threads: int
    ) -> None:
        self._rows, self._sampler, self._job, self._n_blocks = rows, sampler, job, len(bounds) - 1
        if job.measure is None:  # residuals from a truth of zero are the predictions themselves
            shape = len(rows), 1
            self._truth = Truth(np.zeros(shape, np.int64), np.zeros(shape), np.zeros(len(rows)))
        else:
            self._truth = job.measure.truth(rows.y, rows.weights)
        n_shares = len(rows) * len(job.truncations) / _THREAD_RESIDUALS
        self._n_threads = count_useful(n_threads, n_shares)
        self._stages = [
            (block, slice(start + span.start, start + span.stop))
            for block, (start, stop) in enumerate(pairwise(bounds))
            for span in even_spans(stop - start, ceil(self._n_threads / self._n_blocks))
        ]

    def start(self, width: int) -> Residuals:
        return Residuals.empty(len(self._rows), self._n_blocks, len(self._job.truncations), width)

    def add(
        self, forest: Forest, tally: Residuals, on_tree: Callable[[], None] = lambda: None
    ) -> Residuals:
        """Go on from the trees of `tally`, which is used up."""
        n_before, tally = tally.changes.shape[1], tally.with_room_for(len(forest))
        forest = self._job.measure.rescale(forest) if self._job.measure else forest
        size = max(MASK_ENTRIES // len(self._rows), 2 * self._n_threads)
        for start in range(0, len(forest), size):
            self._add_batch(forest[start : start + size], n_before + start, tally, on_tree)
        return tally

    def _add_batch(
        self, forest: Forest, first: int, tally: Residuals, on_tree: Callable[[], None]
    ) -> None:
        rows, job, n_threads = self._rows, self._job, self._n_threads
        if job.held_out is not None:
            masks = np.tile(rows.part_of(job.held_out), (len(forest), 1))
        else:
            assert self._sampler is not None
            masks = find_unseen(self._sampler, seeds_of(forest), np.arange(len(rows)), n_threads)
        leaves = unseen_leaves(forest, rows.X, masks, n_threads)

        def stages_of(at: int) -> list[Callable[[], None]]:
            stops = TreeStops.of(forest.trees[at], masks[at], leaves[:, at], job.truncations)
            add = partial(stops.add_to, tally, self._truth, first + at)
            return [partial(add, block, span) for block, span in self._stages]

        run_pipelined(stages_of, range(len(forest)), n_threads, on_tree)


def _sums(residuals: Residuals, _: Rows) -> np.ndarray:
    return residuals.sums


def _map_means[Result](
    function: Callable[[np.ndarray, Rows], Result], residuals: Residuals, rows: Rows
) -> list[Result]:
    with np.errstate(invalid="ignore"):
        means = residuals.residual_sum / residuals.n_trees[:, None, None]
    return [function(one, rows) for one in means.swapaxes(0, 1)]
