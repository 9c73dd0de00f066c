"""The sharded plan: the ranked table stays in shards, and only sums and small nodes' rows travel.

Trees grow in batches. First their upper nodes are split, in rounds of questions to the shards.
Then each subtree's rows are gathered in one task and grown there. To keep tasks few, each goes
through a whole group of shards, one at a time.
"""

from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from functools import partial, reduce
from itertools import chain, cycle
from math import ceil
from operator import add, attrgetter
from typing import Any

import numpy as np
from dask.delayed import Delayed

from daskforest.core.tree.block import Block
from daskforest.core.tree.categories import (
    InBag,
    TargetSurvey,
    order_categories,
    orderable_features,
    random_orders,
    sum_responses,
    survey_targets,
)
from daskforest.core.tree.recipe import Recipe
from daskforest.core.tree.reweighting import balance, label_weights
from daskforest.core.tree.sampling import Sample, Samples
from daskforest.core.tree.upper_nodes import TreeContext
from daskforest.graph import shards
from daskforest.graph.dataset import Dataset
from daskforest.graph.plan import TASK_MEMORY_KEY, count_block_groups, shard_sizes
from daskforest.graph.ranking import rank_blocks, take_labels
from daskforest.graph.shards import Job, NodeId
from daskforest.graph.spans import in_even_groups, in_groups
from daskforest.graph.tasks import MERGE_WIDTH, Inputs, share, task, tasks

ROUNDS_AT_ONCE = 4  # a depth of the trees, as a rule. The client is asked in between.


class ShardedPlan:
    def __init__(self, data: Dataset, recipe: Recipe) -> None:
        if not recipe.search.adds_up_blocks:
            raise ValueError(
                f'criterion="{recipe.settings.criterion}" needs the whole table on every worker, '
                'and this one is too large for that. Use criterion="squared_error", fewer rows or '
                f"workers with more memory, or raise Dask's config key {TASK_MEMORY_KEY} above the "
                f"table's {data.survey.table_bytes} bytes."
            )
        self._runner = runner = data.runner
        self._sizes = shard_sizes(
            recipe, data.survey.table_bytes, runner.capacity, runner.has_disk_cache
        )
        n_groups = count_block_groups(data.survey.table_bytes, runner.capacity)
        numbers = in_even_groups(range(len(data.blocks)), n_groups)
        self._places = runner.thread_places()[: len(numbers)]
        labels, offsets = take_labels(data.blocks, recipe.settings), data.offsets(recipe.sampling)
        pairs, values = list[Delayed](), list[Delayed]()
        if recipe.splitter.is_ranked:
            pairs, values = rank_blocks(data, data.feature_blocks)
        made = []
        for group, place in zip(numbers, cycle(self._places), strict=False):
            start, stop = data.bounds[group[0]], data.bounds[group[-1] + 1]
            calls = [(pair, start, stop) for pair in pairs]
            ranks = Inputs(runner.on_disk("take-ranks", _take_ranks, calls, spread=True))
            columns = [ranks if pairs else data.feature_blocks[b] for b in group]
            arguments = [
                (recipe, labels[b], offsets[b], ours, data.bounds[b] - start)
                for b, ours in zip(group, columns, strict=True)
            ]
            made += runner.on_disk("shards", shards.make_shard, arguments, places=[place])
        kept = runner.persist([*made, *values])
        self._groups = [[kept[b] for b in group] for group in numbers]
        values, n_places = kept[len(made) :], min(len(values), n_groups)
        self._values = [Inputs(values[first::n_places]) for first in range(n_places)]

    def grow(
        self, recipe: Recipe, seeds: Sequence[int], keep: Callable, on_trees: Callable[[list], None]
    ) -> list:
        runner, trees = self._runner, list[Any]()
        (job,) = runner.persist([share(Job(recipe, keep), "recipe")])
        for batch in in_even_groups(seeds, ceil(len(seeds) / self._sizes.trees)):
            held, contexts = self._draw_samples(recipe, batch)
            upper = task("start-trees", shards.start_trees, job, contexts, self._sizes.subtree_rows)
            upper, held, sizes = self._split_upper_nodes(job, upper, held, partial(on_trees, []))
            for finished in self._grow_subtrees(job, upper, held, sizes, len(batch)):
                trees += finished
                on_trees(finished)
            runner.release([upper, *held])
        runner.release([job])
        return trees

    def _over_groups(
        self, name: str, function: Callable, before: tuple, held: Sequence, *after: Any
    ) -> list[Delayed]:
        pairs = zip(self._groups, held, strict=True)
        calls = [(*before, Inputs(group), ours, *after) for group, ours in pairs]
        return tasks(name, function, calls, self._places)

    def _draw_samples(self, recipe: Recipe, seeds: Sequence[int]) -> tuple[list[Delayed], list]:
        """Each group's samples, and each tree's context and number of rows."""
        runner, settings, n_groups = self._runner, recipe.settings, len(self._groups)
        held = self._over_groups("draw-samples", shards.draw_samples, (), [seeds] * n_groups)
        held = runner.persist(held)

        def measure(function: Callable, merge: Callable, by_tree: Sequence) -> list:
            how = partial(function, recipe), merge
            parts = self._over_groups("sum-samples", shards.measure_samples, how, held, by_tree)
            return [
                reduce(merge, chain(*found)) for found in zip(*runner.compute(parts), strict=True)
            ]

        if settings.balance_classes:
            how, totals = (partial(_balance, recipe),), measure(_label_weights, add, seeds)
            balanced = self._over_groups(
                "balance-samples", shards.change_samples, how, held, totals
            )
            earlier, held = held, runner.persist(balanced)
            runner.release(earlier)
        orders: list = [None] * len(seeds)
        if orderable_features(settings) and recipe.criterion.orders_at_random:
            orders = [random_orders(settings, [seed]) for seed in seeds]
        elif orderable_features(settings):
            surveys = measure(_survey_targets, TargetSurvey.merge, seeds)
            sums = measure(_sum_responses, add, list(zip(seeds, surveys, strict=True)))
            orders = [order_categories(ours, settings) for ours in sums]
        sizes = measure(_size, _add_sizes, seeds)
        return held, [
            (TreeContext(seed, recipe.rules(seed, float(weight)), unit, ours), n_rows)
            for seed, ours, (n_rows, weight, unit) in zip(seeds, orders, sizes, strict=True)
        ]

    def _split_upper_nodes(
        self, job: Delayed, upper: Delayed, held: list[Delayed], tick: Callable[[], None]
    ) -> tuple[Delayed, list[Delayed], dict[NodeId, int]]:
        runner, kept = self._runner, held
        while True:
            for _ in range(ROUNDS_AT_ONCE):
                questions = task("questions", shards.list_questions, upper)
                held = self._over_groups(
                    "scan-shards", shards.answer_questions, (job,), held, questions
                )
                answers = tasks("answers", attrgetter("answers"), zip(held), self._places)
                while len(answers) > MERGE_WIDTH:
                    calls = [(job, questions, *some) for some in in_groups(answers, MERGE_WIDTH)]
                    answers = tasks("merge-answers", shards.merge_answers, calls)
                upper = task("score-nodes", shards.advance_trees, job, upper, *answers)
            status = task("subtree-sizes", shards.subtree_sizes, upper)
            earlier, kept = kept, runner.persist([status, upper, *held])
            runner.release(earlier)
            status, upper, *held = kept
            (sizes,) = runner.compute([status])
            tick()
            if sizes is not None:
                runner.release([status])
                return upper, held, sizes

    def _grow_subtrees(
        self,
        job: Delayed,
        upper: Delayed,
        held: list[Delayed],
        sizes: dict[NodeId, int],
        n_trees: int,
    ) -> Iterator[list]:
        """The finished trees, in order. Work is handed out a step ahead, so no thread waits."""
        runner, running, finishing = self._runner, deque[list[Delayed]](), deque[Delayed]()
        even_share = sum(sizes.values()) // (4 * runner.capacity.n_threads)
        packed = _pack(sizes, min(self._sizes.task_rows, even_share))
        passes = in_groups(packed, self._sizes.tasks_a_pass)
        grown: list[tuple[int, Delayed]] = []  # with the last tree that each has a part of
        n_assembled, n_given = 0, Counter[str | None]()
        for number, jobs in enumerate(passes or [[]]):
            gathered, waiting = self._gather(held, list(chain(*jobs))), jobs
            while waiting:
                while len(running) > 1:
                    runner.wait(running.popleft())
                    yield []
                # Asked anew, since workers may have joined. Those that had the least come first.
                places = sorted(runner.thread_places(), key=n_given.__getitem__)
                some, waiting = waiting[: len(places)], waiting[len(places) :]
                n_given.update(places[: len(some)])
                running.append(runner.persist(self._grow(job, upper, gathered, some, places)))
                grown += [(nodes[-1][0], one) for nodes, one in zip(some, running[-1], strict=True)]
            runner.release([one for group in gathered for one in group])

            n_whole = passes[number + 1][0][0][0] if number + 1 < len(passes) else n_trees
            while finishing:
                yield runner.compute([finishing[0]])[0]
                runner.release([finishing.popleft()])
            if n_whole > n_assembled:
                parts, wanted = Inputs([one for _, one in grown]), range(n_assembled, n_whole)
                finishing += runner.persist([self._finish(job, upper, wanted, parts)])
                done, n_assembled = [one for last, one in grown if last < n_whole], n_whole
                runner.release(done)
                grown = grown[len(done) :]
        yield runner.compute([finishing[0]])[0]
        runner.release([finishing.popleft()])

    def _gather(self, held: list[Delayed], nodes: list[NodeId]) -> list[list[Delayed]]:
        """One pass over the shards. For each group, these subtrees' rows in a few parts."""
        calls, places, counts = [], [], []
        for group, ours, place in zip(self._groups, held, cycle(self._places), strict=False):
            size = ceil(len(group) * len(self._groups) / self._sizes.gathers_a_pass)
            firsts = range(0, len(group), size)
            calls += [(Inputs(group[first : first + size]), ours, first, nodes) for first in firsts]
            places += [place] * len(firsts)
            counts.append(len(firsts))
        gathering = self._runner.on_disk("gather-rows", shards.gather_rows, calls, places=places)
        kept = iter(self._runner.persist(gathering))
        return [[next(kept) for _ in range(count)] for count in counts]

    def _grow(
        self,
        job: Delayed,
        upper: Delayed,
        gathered: list,
        jobs: list[list[NodeId]],
        places: Sequence,
    ) -> list[Delayed]:
        calls = []
        for nodes in jobs:
            selections = [(Inputs(parts), nodes) for parts in gathered]
            rows = tasks("select-rows", shards.select_rows, selections, self._places)
            calls.append((job, upper, nodes, Inputs(rows)))
        return self._runner.on_disk("grow-subtrees", shards.grow_subtrees, calls, places)

    def _finish(self, job: Delayed, upper: Delayed, wanted: range, grown: Inputs) -> Delayed:
        (trees,) = self._runner.on_disk(
            "assemble-trees", shards.assemble_trees, [(upper, wanted, grown)]
        )
        calls = [(values, trees) for values in self._values]
        found = tasks(
            "find-thresholds", shards.find_thresholds, calls, self._runner.thread_places()
        )
        return task("finish-trees", shards.finish_trees, job, upper, wanted, trees, *found)


def _pack(sizes: dict[NodeId, int], task_rows: int) -> list[list[NodeId]]:
    """The subtrees for each task, in order."""
    jobs, room = list[list[NodeId]](), 0
    for node, n_rows in sizes.items():
        if n_rows > room:
            jobs.append([])
            room = task_rows
        jobs[-1].append(node)
        room -= n_rows
    return jobs


def _take_ranks(pair: tuple, start: int, stop: int) -> Any:
    return pair[0].rows(start, stop)


def _label_weights(recipe: Recipe, block: Block, sample: Sample, _: int) -> np.ndarray:
    return label_weights(Samples.of(sample), block.y, recipe.settings.n_classes)


def _balance(recipe: Recipe, block: Block, sample: Sample, totals: np.ndarray) -> Sample:
    return balance(Samples.of(sample), block.y, recipe.settings.n_classes, totals).first()


def _survey_targets(recipe: Recipe, block: Block, sample: Sample, seed: int) -> TargetSurvey:
    y = recipe.criterion.responses(block.y, recipe.shape.n_outputs)
    return survey_targets(y, _in_bag(sample, seed))


def _sum_responses(recipe: Recipe, block: Block, sample: Sample, tree: tuple) -> np.ndarray:
    y, (seed, survey) = recipe.criterion.responses(block.y, recipe.shape.n_outputs), tree
    return sum_responses(block.codes, y, _in_bag(sample, seed), recipe.settings, survey)


def _in_bag(sample: Sample, seed: int) -> InBag:
    return InBag([seed], sample.rows, np.array([len(sample.rows)]))


def _size(recipe: Recipe, block: Block, sample: Sample, _: int) -> tuple[int, int, float]:
    return len(sample.rows), int(sample.weights.sum(dtype=np.int64)), sample.unit


def _add_sizes(a: tuple, b: tuple) -> tuple[int, int, float]:
    return a[0] + b[0], a[1] + b[1], a[2]
