"""Applying a forest to the blocks of a dataset, a batch of trees at a time."""

from collections.abc import Callable
from itertools import cycle
from typing import Any

from dask.delayed import Delayed

from daskforest.core.tree.forest import Forest
from daskforest.core.tree.sampling import Offset, Sampling
from daskforest.graph.dataset import Dataset, with_sampler
from daskforest.graph.mapping import THREAD_WALKS
from daskforest.graph.progress import Progress
from daskforest.graph.rows import Rows
from daskforest.graph.sending import as_task, in_turn, split_forest
from daskforest.graph.spans import even_spans
from daskforest.graph.tasks import share, tasks
from daskforest.graph.threads import count_useful
from daskforest.storage.forest import batches


def fold(
    data: Dataset,
    step: Callable,
    forest: Forest,
    sampling: Sampling | None,
    *arguments: Any,
    finish: Callable | None = None,
    label: str | None = None,
) -> list:
    """Each block's last `so_far = step(rows, sampler, trees, so_far, *arguments)`.

    `trees` is each batch of the forest in turn, and `so_far` begins as None. Only
    `finish(so_far, rows)` comes back, if that is given.
    """
    runner, parts = data.runner, split_forest(forest, data.runner.capacity)
    shared, held = share(list(arguments), "arguments"), list[Delayed]()
    if len(parts) == 1:
        steps = apply_to_blocks(data, step, data.blocks, sampling, as_task(parts[0]), held, shared)
        return runner.compute(finish_blocks(finish, steps, data.blocks), label)
    # All blocks take a batch before any takes the next, so each batch is sent or read once.
    (shared,) = runner.persist([shared])
    with Progress(label, len(forest), "tree", runner.verbose) as progress:
        for trees, part in zip(in_turn(runner, parts), parts, strict=True):
            steps = apply_to_blocks(data, step, data.blocks, sampling, trees, held, shared)
            earlier, held = held, runner.persist(steps)
            runner.compute(tasks("wait", type, zip(held)))
            runner.release(earlier)
            progress.advance(len(part))
    results = runner.compute(finish_blocks(finish, held, data.blocks))
    runner.release([shared, *held])
    return results


def map_trees(
    data: Dataset,
    function: Callable,
    forest: Forest,
    sampling: Sampling | None,
    *arguments: Any,
    label: str | None = None,
) -> list[list]:
    """For each block, an item for each tree: `function(rows, sampler, trees, *arguments)` lists
    those of some trees. However few the blocks, each useful thread gets a task."""
    runner, parts = data.runner, split_forest(forest, data.runner.capacity)
    blocks = list(zip(data.blocks, data.offsets(sampling), strict=True))
    by_block: list[list] = [[] for _ in blocks]
    (shared,) = runner.persist([share(list(arguments), "arguments")])
    with Progress(label, len(forest) * len(blocks), "step", runner.verbose) as progress:
        for trees, part in zip(in_turn(runner, parts), parts, strict=True):
            n_shares = data.n_rows * len(part) / THREAD_WALKS
            n_tasks = count_useful(runner.capacity.n_threads, n_shares)
            calls = [
                (function, block, sampling, offset, trees, span, shared)
                for span in even_spans(len(part), n_tasks // len(blocks))
                for block, offset in blocks
            ]
            applied = tasks("apply-trees", _with_some_trees, calls)
            results = runner.watch(applied, lambda items: progress.advance(len(items)))
            for items, more in zip(cycle(by_block), results):
                items += more
    runner.release([shared])
    return by_block


def threads_a_block(data: Dataset) -> int:
    """This process's threads that each step of a `fold` may use. A short table has few blocks."""
    n_threads = data.runner.capacity.n_threads if data.runner.client is None else 1
    return max(n_threads // (len(data.bounds) - 1), 1)


def apply_to_blocks(
    data: Dataset,
    step: Callable,
    blocks: list[Delayed],
    sampling: Sampling | None,
    trees: Delayed,
    earlier: list[Delayed],
    arguments: Delayed | list,
) -> list[Delayed]:
    """The tasks of a `fold` for one batch of trees, which go on from the `earlier` ones."""
    unstarted: list = [None] * len(blocks)
    states = zip(blocks, data.offsets(sampling), earlier or unstarted, strict=True)
    calls = [
        (step, block, sampling, offset, trees, so_far, arguments)
        for block, offset, so_far in states
    ]
    return tasks("apply-trees", _step, calls)


def _with_some_trees(
    function: Callable,
    rows: Rows,
    sampling: Sampling | None,
    offset: Offset,
    forest: Forest,
    span: slice,
    arguments: list,
) -> Any:
    return with_sampler(function, rows, sampling, offset, [forest[span], *arguments])


def _step(
    step: Callable,
    rows: Rows,
    sampling: Sampling | None,
    offset: Any,
    forest: Forest,
    so_far: Any,
    arguments: list,
) -> Any:
    for trees in batches(forest):
        so_far = with_sampler(step, rows, sampling, offset, [trees, so_far, *arguments])
    return so_far


def finish_blocks(
    finish: Callable | None, states: list[Delayed], blocks: list[Delayed]
) -> list[Delayed]:
    return states if finish is None else tasks("finish", finish, zip(states, blocks, strict=True))
