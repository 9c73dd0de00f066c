"""The sharded plan: the table stays in blocks, and only sums and small nodes' rows travel."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from math import ceil

from dask.delayed import Delayed

from daskforest import __version__
from daskforest.core.cart.drafts import Draft
from daskforest.core.sampling import Sampling
from daskforest.core.settings import TreeSettings
from daskforest.core.sharded import shards
from daskforest.core.sharded.trunk import Shape, Trunk, Trunks, grow_branch
from daskforest.core.tree import Tree
from daskforest.graph.dataset import Dataset
from daskforest.graph.gathering import Gathered, Load, Visit, gather, join_gathered, pack_loads
from daskforest.graph.plan import TASK_MEMORY_KEY, task_rows
from daskforest.graph.rows import Rows
from daskforest.graph.tasks import merged, share, tasks
from daskforest.graph.workers import check_version

MOST_TREES = 32  # in flight
SHARE_BYTES = 8  # for each row that a tree in flight has drawn
LEAST_ROUND_BYTES = 1 << 24  # of answers, which are a fraction of that until they are merged
WAVE_LOADS = 32  # a wave costs a pass over the table, and tasks as the square of its loads


class ShardedGrower:
    def __init__(self, data: Dataset, sampling: Sampling, settings: TreeSettings) -> None:
        _check_supported(data, settings)
        self._data, self._runner, self._sampling = data, data.runner, sampling
        table_bytes, capacity = data.survey.table_bytes, data.runner.capacity
        rows = task_rows(capacity, table_bytes / data.n_rows)
        self._shape = Shape(data.n_rows, data.n_features, data.survey.n_outputs, rows)
        self._round_bytes = max(rows * table_bytes // data.n_rows, LEAST_ROUND_BYTES)
        # The rows in flight take about half the table's bytes, and so do the trees' shares, unless
        # that would leave threads or memory idle.
        self._n_loads = max(min(data.n_rows // (2 * rows), WAVE_LOADS), 4 * capacity.n_threads)
        drawn = min(sampling.n_draws or data.n_rows, data.n_rows)
        memory = (capacity.worker_memory or 0) * capacity.n_threads // capacity.worker_threads
        room = max(table_bytes // 2, memory // 20, self._round_bytes)
        affordable = room // (SHARE_BYTES * drawn)
        self._n_trees = max(min(affordable, MOST_TREES), ceil(self._n_loads * rows / data.n_rows))

    def grow(
        self, settings: TreeSettings, keys: Sequence[int], on_trees: Callable[[list[Tree]], None]
    ) -> list[Tree]:
        trees: list[Tree] = []
        tick = partial(on_trees, [])  # keeps the progress bar alive until a tree is done
        for start in range(0, len(keys), self._n_trees):
            trunks, held = self._grow_trunks(settings, keys[start : start + self._n_trees], tick)
            for tree in self._grow_branches(settings, trunks, held, tick):
                trees.append(tree)
                on_trees([tree])
            self._runner.release(held)
        return trees

    def _grow_trunks(
        self, settings: TreeSettings, keys: Sequence[int], tick: Callable[[], None]
    ) -> tuple[list[Trunk], list[Delayed]]:
        """Returns the trunks, and each block's shares of the nodes below them."""
        runner, blocks = self._runner, self._data.kept_blocks
        placed = zip(self._data.blocks, self._data.first_tickets(self._sampling), strict=True)
        calls = [(block, self._sampling, ticket, keys) for block, ticket in placed]
        held = runner.persist(tasks("draw-bags", _draw_shares, calls))
        trunks, answers = Trunks(keys, settings, self._shape), {}  # type: ignore[var-annotated]
        while True:
            moves, questions = trunks.next_round(answers, self._round_bytes)
            orders = share([moves, questions], "nodes")
            visits = [(*pair, orders) for pair in zip(blocks, held, strict=True)]
            visited = tasks("sum-nodes", _visit, visits)
            parts = tasks("take-sums", _answers_of, zip(visited))
            *visited, total = runner.persist(
                [*visited, merged("merge-sums", shards.merge_answers, parts)]
            )
            runner.release(held)
            held, (answers,) = visited, runner.compute([total])
            runner.release([total])
            tick()
            if not questions:
                return trunks.trees, held

    def _grow_branches(
        self,
        settings: TreeSettings,
        trunks: list[Trunk],
        held: list[Delayed],
        tick: Callable[[], None],
    ) -> Iterator[Tree]:
        """Grow the buds in waves, and yield each tree as soon as it has all its branches."""
        loads = [load for trunk in trunks for load in pack_loads(trunk.buds, self._shape.task_rows)]
        branches: dict[int, dict[int, Draft | Tree]] = {trunk.key: {} for trunk in trunks}
        for trunk in trunks:
            while len(branches[trunk.key]) < len(trunk.buds):
                wave, loads = loads[: self._n_loads], loads[self._n_loads :]
                pieces = gather(self._data.kept_blocks, held, wave)
                # Dask runs a task only where one of its inputs is, so each load is an input too:
                # as a task of its own it goes to an idle worker, even one that holds no block.
                spread = tasks("nodes", list, zip(wave))
                calls = [
                    (load, settings, __version__, *parts)
                    for load, parts in zip(spread, pieces, strict=True)
                ]
                for grown in self._runner.compute(tasks("grow-nodes", _grow_load, calls)):
                    for (key, index), branch in grown.items():
                        branches[key][index] = branch
                tick()
            yield trunk.finish(branches.pop(trunk.key))


def _check_supported(data: Dataset, settings: TreeSettings) -> None:
    if data.survey.sparse or settings.criterion == "absolute_error":
        what = "Sparse input" if data.survey.sparse else 'criterion="absolute_error"'
        other = "dense input" if data.survey.sparse else 'criterion="squared_error"'
        raise ValueError(
            f"{what} needs the whole table on every worker, and this one is too large for that. "
            f"Use {other}, fewer rows or workers with more memory, or raise Dask's config key "
            f"{TASK_MEMORY_KEY} above the table's {data.survey.table_bytes} bytes."
        )


def _draw_shares(rows: Rows, sampling: Sampling, first_ticket: int, keys: Sequence[int]) -> Visit:
    return Visit(shards.draw_shares(rows.sampler(sampling, first_ticket), keys), {})


def _visit(rows: Rows, last: Visit, orders: list) -> Visit:
    moves, questions = orders
    shares = shards.make_moves(rows, last.shares, moves)
    return Visit(shares, shards.answer_all(rows, shares, questions))


def _answers_of(visit: Visit) -> dict:
    return visit.answers


def _grow_load(
    load: Load, settings: TreeSettings, version: str, *pieces: Gathered
) -> dict[shards.NodeId, Draft | Tree]:
    check_version(__version__, "A worker", wanted=version)
    rows = join_gathered(*pieces).by_node
    return {bud.place: grow_branch(settings, bud, *rows.pop(bud.place)) for bud in load}
