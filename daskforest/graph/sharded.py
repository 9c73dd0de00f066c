"""The sharded plan: the table stays in shards, and only sums and small nodes' rows travel."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

from dask.delayed import Delayed

from daskforest import __version__
from daskforest.core.cart.drafts import Draft
from daskforest.core.sampling import Sampling
from daskforest.core.settings import TreeSettings
from daskforest.core.sharded import shares
from daskforest.core.sharded.branches import Nursery
from daskforest.core.sharded.reading import Block
from daskforest.core.sharded.shares import NodeId, Shares
from daskforest.core.sharded.trunk import Shape, Trunk, Trunks
from daskforest.core.tree import Tree
from daskforest.graph.dataset import Dataset
from daskforest.graph.gathering import Gathered, Load, gather, pack_loads, select
from daskforest.graph.plan import TASK_MEMORY_KEY, shard_rows, task_rows
from daskforest.graph.rows import Rows
from daskforest.graph.shards import make_shards
from daskforest.graph.tasks import in_groups, merged, share, tasks
from daskforest.graph.workers import check_version

MOST_TREES = 128  # in flight
SHARE_BYTES = 4  # for each row that a tree in flight has drawn
LEAST_ROUND_BYTES = 1 << 25  # of answers, which are a fraction of that until they are merged
WAVE_LOADS = 32  # a wave costs a pass over the table, and tasks as the square of its loads
Branches = dict[NodeId, Draft | Tree]


class ShardedGrower:
    def __init__(self, data: Dataset, sampling: Sampling, settings: TreeSettings) -> None:
        _check_supported(data, settings)
        self._runner, self._sampling = data.runner, sampling
        table_bytes, capacity = data.survey.table_bytes, data.runner.capacity
        row_bytes = table_bytes / data.n_rows
        rows = task_rows(capacity, row_bytes)
        self._shape = Shape(data.n_rows, data.n_features, data.survey.n_outputs, rows)
        self._round_bytes = max(int(rows * row_bytes), LEAST_ROUND_BYTES)
        shards, tickets = (
            make_shards(data, shard_rows(capacity, row_bytes)),
            data.first_tickets(sampling),
        )
        self._shards, self._tickets = list(shards.values()), [tickets[first] for first in shards]
        # Two waves of rows are in flight, which take about half the table's bytes. So do the
        # trees' shares, unless that would leave threads or memory idle.
        self._n_loads = max(min(data.n_rows // (4 * rows), WAVE_LOADS), 2 * capacity.n_threads)
        drawn = min(sampling.n_draws or data.n_rows, data.n_rows)
        room = max(table_bytes // 2, (capacity.total_memory or 0) // 20, self._round_bytes)
        needed = -(-self._n_loads * rows // data.n_rows)
        self._n_trees = max(min(room // (SHARE_BYTES * drawn), MOST_TREES), needed)

    def grow(
        self, settings: TreeSettings, keys: Sequence[int], on_trees: Callable[[list[Tree]], None]
    ) -> list[Tree]:
        trees: list[Tree] = []
        tick = partial(on_trees, [])  # keeps the progress bar alive until a tree is done
        for start in range(0, len(keys), self._n_trees):
            trunks, held = self._grow_trunks(settings, keys[start : start + self._n_trees], tick)
            waves, branches = self._grow_buds(settings, trunks, held), Branches()
            for trunk in trunks:
                while any(bud.place not in branches for bud in trunk.buds):
                    branches.update(next(waves))
                    tick()
                trees.append(trunk.finish({b.place[1]: branches.pop(b.place) for b in trunk.buds}))
                on_trees(trees[-1:])
            self._runner.release(held)
        return trees

    def _grow_trunks(
        self, settings: TreeSettings, keys: Sequence[int], tick: Callable[[], None]
    ) -> tuple[list[Trunk], list[Delayed]]:
        """Returns the trunks, and each shard's shares of the nodes below them."""
        runner, placed = self._runner, zip(self._shards, self._tickets, strict=True)
        calls = [(shard, self._sampling, ticket, keys) for shard, ticket in placed]
        held = runner.persist(tasks(runner.parked("draw-bags"), _draw_shares, calls))
        trunks, answers = Trunks(keys, settings, self._shape), {}  # type: ignore[var-annotated]

        def visit(name: str, function: Callable, orders: list) -> list[Delayed]:
            shared = share(orders, "nodes")
            pairs = zip(self._shards, held, strict=True)
            return tasks(name, _visit, [(function, settings, *pair, shared) for pair in pairs])

        while True:
            moves, questions = trunks.next_round(answers, self._round_bytes)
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
        self, settings: TreeSettings, trunks: list[Trunk], held: list[Delayed]
    ) -> Iterator[Branches]:
        """The branches of each wave of buds. The next wave is started first, so no thread waits."""
        loads = [load for trunk in trunks for load in pack_loads(trunk.buds, self._shape.task_rows)]
        most_rows = max((bud.n_rows for load in loads for bud in load), default=0)
        (nursery,) = self._runner.persist([share(Nursery(settings, most_rows), "nursery")])
        started: list[list[Delayed]] = []
        waves = in_groups(loads, self._n_loads)
        while waves or started:
            while waves and len(started) < 2:
                started.append(self._start_wave(nursery, held, waves.pop(0)))
            grown = self._runner.compute(wave := started.pop(0))
            self._runner.release(wave if started else [*wave, nursery])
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


def _draw_shares(shard: Rows, sampling: Sampling, first_ticket: int, keys: Sequence[int]) -> Shares:
    return shares.draw_shares(shard.sampler(sampling, first_ticket), keys)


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
