"""The sharded plan: the table stays in shards, and only sums and small nodes' rows travel."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

from dask.delayed import Delayed

from daskforest import __version__
from daskforest.core.cart.drafts import Draft
from daskforest.core.sharded import shares
from daskforest.core.sharded.branches import Nursery
from daskforest.core.sharded.reading import Block
from daskforest.core.sharded.shares import Answer, NodeId, Shares
from daskforest.core.sharded.trunk import Shape, Trunk, Trunks
from daskforest.core.tree.sampling import Sampling
from daskforest.core.tree.settings import TreeSettings
from daskforest.core.tree.structure import Tree
from daskforest.graph.dataset import Dataset
from daskforest.graph.gathering import Gathered, Load, gather, pack_loads, select
from daskforest.graph.plan import TASK_MEMORY_KEY, shard_sizes
from daskforest.graph.rows import Rows
from daskforest.graph.shards import make_shards
from daskforest.graph.tasks import in_groups, merged, share, tasks
from daskforest.graph.workers import check_version

Branches = dict[NodeId, Draft | Tree]


class ShardedGrower:
    def __init__(self, data: Dataset, sampling: Sampling, settings: TreeSettings) -> None:
        _check_supported(data, settings)
        self._runner, self._sampling, survey = data.runner, sampling, data.survey
        drawn = min(sampling.n_draws or data.n_rows, data.n_rows)
        sizes = shard_sizes(data.n_rows, survey.table_bytes, drawn, data.runner.capacity)
        self._sizes = sizes
        self._shape = Shape(data.n_rows, data.n_features, survey.n_outputs, sizes.task_rows)
        shards, tickets = make_shards(data, sizes.shard_rows), data.offsets(sampling)
        self._shards, self._tickets = list(shards.values()), [tickets[first] for first in shards]

    def grow(
        self,
        settings: TreeSettings,
        keys: Sequence[int],
        on_trees: Callable[[list], None],
        keep: Callable[[list[Tree]], list],
    ) -> list:
        trees: list = []
        tick = partial(on_trees, [])  # keeps the progress bar alive until a tree is done
        most_rows = min(self._shape.task_rows, self._shape.n_rows)
        (nursery,) = self._runner.persist([share(Nursery(settings, most_rows), "nursery")])
        for batch in in_groups(list(keys), self._sizes.trees):
            trunks, held = self._grow_trunks(settings, batch, tick)
            waves, branches = self._grow_buds(nursery, trunks, held), Branches()
            for trunk in trunks:
                while any(bud.place not in branches for bud in trunk.buds):
                    branches.update(next(waves))
                    tick()
                tree = trunk.finish({b.place[1]: branches.pop(b.place) for b in trunk.buds})
                trees += keep([tree])
                on_trees(trees[-1:])
            self._runner.release(held)
        self._runner.release([nursery])
        return trees

    def _grow_trunks(
        self, settings: TreeSettings, keys: Sequence[int], tick: Callable[[], None]
    ) -> tuple[list[Trunk], list[Delayed]]:
        """Returns the trunks, and each shard's shares of the nodes below them."""
        runner, placed = self._runner, zip(self._shards, self._tickets, strict=True)
        calls = [(shard, self._sampling, ticket, keys) for shard, ticket in placed]
        held = runner.persist(tasks(runner.parked("draw-sample_record"), _draw_shares, calls))
        trunks, answers = Trunks(keys, settings, self._shape), dict[NodeId, Answer]()

        def visit(name: str, function: Callable, orders: list) -> list[Delayed]:
            shared = share(orders, "nodes")
            pairs = zip(self._shards, held, strict=True)
            return tasks(name, _visit, [(function, settings, *pair, shared) for pair in pairs])

        while True:
            moves, questions = trunks.next_round(answers, self._sizes.round_bytes)
            if moves:
                moved = visit(runner.parked("move-rows"), shares.make_moves, moves)
                earlier, held = held, runner.persist(moved)
                runner.release(earlier)
            if not questions:
                return trunks.trees, held
            parts = visit("sum-nodes", shares.answer_all, questions)
            (answers,) = runner.compute([merged("merge-sums", shares.merge_answers, parts)])
            tick()

    def _grow_buds(
        self, nursery: Delayed, trunks: list[Trunk], held: list[Delayed]
    ) -> Iterator[Branches]:
        """The branches of each wave of buds. The next wave is started first, so no thread waits."""
        loads = [load for trunk in trunks for load in pack_loads(trunk.buds, self._shape.task_rows)]
        started: list[list[Delayed]] = []
        waves = in_groups(loads, self._sizes.wave_loads)
        while waves or started:
            while waves and len(started) < 2:
                started.append(self._start_wave(nursery, held, waves.pop(0)))
            grown = self._runner.compute(wave := started.pop(0))
            self._runner.release(wave)
            yield {place: branch for branches in grown for place, branch in branches.items()}

    def _start_wave(
        self, nursery: Delayed, held: list[Delayed], loads: list[Load]
    ) -> list[Delayed]:
        # Dealt in a graph of their own, or Dask would read each spilled bundle once for each load.
        pieces = self._runner.persist(gather(self._runner, self._shards, held, loads))
        # Dask runs a task only where one of its inputs is, so each load is an input too: as a task
        # of its own it goes to an idle worker, even one that holds no shard.
        spread = tasks("nodes", list, zip(loads))
        by_load = zip(spread, in_groups(pieces, len(pieces) // len(loads)), strict=True)
        calls = [(load, nursery, __version__, *parts) for load, parts in by_load]
        grown = self._runner.persist(tasks("grow-nodes", _grow_load, calls))
        self._runner.release(pieces)
        return grown


def _check_supported(data: Dataset, settings: TreeSettings) -> None:
    if data.survey.sparse or settings.criterion == "absolute_error":
        what = "Sparse input" if data.survey.sparse else 'criterion="absolute_error"'
        other = "dense input" if data.survey.sparse else 'criterion="squared_error"'
        raise ValueError(
            f"{what} needs the whole table on every worker, and this one is too large for that. "
            f"Use {other}, fewer rows or workers with more memory, or raise Dask's config key "
            f"{TASK_MEMORY_KEY} above the table's {data.survey.table_bytes} bytes."
        )


def _draw_shares(shard: Rows, sampling: Sampling, offset: int, keys: Sequence[int]) -> Shares:
    return shares.draw_shares(shard.sampler(sampling, offset), keys)


def _visit(
    function: Callable, settings: TreeSettings, shard: Rows, held: Shares, orders: list
) -> Any:
    return function(Block(shard.X, shard.y, settings), held, orders)


def _grow_load(load: Load, nursery: Nursery, version: str, *pieces: Gathered) -> Branches:
    check_version(__version__, "A worker", wanted=version)
    return {
        bud.place: nursery.grow(bud, *(a.T for a in select([bud.place], *pieces).arrays))
        for bud in load
    }
