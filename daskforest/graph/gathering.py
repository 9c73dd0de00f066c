"""Bringing each small node's rows from all shards to the one task that grows it."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise, starmap
from math import ceil

import numpy as np
from dask.delayed import Delayed

from daskforest.core.sharded.branches import Bud
from daskforest.core.sharded.reading import take_columns
from daskforest.core.sharded.shares import NodeId, Shares
from daskforest.graph.rows import Rows
from daskforest.graph.runner import Runner
from daskforest.graph.tasks import in_groups, tasks

Load = list[Bud]  # what one task grows
MOST_PIECES = 64  # for one load
_NO_ROWS = np.empty(0, np.uint32)


@dataclass(frozen=True)
class Gathered:
    """Some nodes' rows, in a few large arrays: many small ones would be slow to make and send."""

    spans: dict[NodeId, slice]
    arrays: tuple[np.ndarray, ...]  # X, y and the weights, with rows along the last axis

    def __sizeof__(self) -> int:
        return sum(array.nbytes for array in self.arrays)


def pack_loads(buds: Sequence[Bud], task_rows: int) -> list[Load]:
    """Largest first, each into the first load with room."""
    loads: list[Load] = []
    room = np.full(len(buds), task_rows)
    for bud in sorted(buds, key=lambda bud: -bud.n_rows):
        first = int((room >= bud.n_rows).argmax())
        loads += [[]] * (first == len(loads))
        loads[first].append(bud)
        room[first] -= bud.n_rows
    return loads


def gather(
    runner: Runner, shards: Sequence[Delayed], shares: Sequence[Delayed], loads: Sequence[Load]
) -> list[Delayed]:
    """For each load in turn, equally many pieces that hold its rows.

    A piece from every shard for every load would take tasks by the million on a large table, so
    many shards' rows are first joined into bundles.
    """
    places = [[bud.place for bud in load] for load in loads]
    calls = [(*pair, places) for pair in zip(shards, shares, strict=True)]
    bundles = tasks("gather-rows", _take_rows, calls)
    if (size := ceil(len(bundles) / max(MOST_PIECES, len(loads)))) > 1:
        bundles = tasks("bundle-rows", _join, [(places, *b) for b in in_groups(bundles, size)])
    deals = [(bundle, number) for number in range(len(loads)) for bundle in bundles]
    return tasks(runner.parked("deal-rows"), _deal, deals)


def select(nodes: Sequence[NodeId], *pieces: Gathered) -> Gathered:
    """These nodes' rows from all the pieces."""
    found = {node: [(p, p.spans[node]) for p in pieces if node in p.spans] for node in nodes}
    parts = [(pieces[0], slice(0)), *(part for parts in found.values() for part in parts)]
    arrays = [np.concatenate([p.arrays[i][..., span] for p, span in parts], -1) for i in range(3)]
    sizes = [sum(span.stop - span.start for _, span in parts) for parts in found.values()]
    return Gathered(_spans(nodes, sizes), tuple(arrays))


def _take_rows(block: Rows, shares: Shares, loads: list[list[NodeId]]) -> list[Gathered]:
    held = [{n: shares.by_node[n] for n in load if n in shares.by_node} for load in loads]
    rows = [np.concatenate([_NO_ROWS, *(s.rows for s in load.values())]) for load in held]
    pieces = []
    for load, ours, columns in zip(held, rows, take_columns(block.X, rows), strict=True):
        weights = np.concatenate([_NO_ROWS, *(s.weights for s in load.values())], dtype=np.int64)
        spans = _spans(list(load), [len(share.rows) for share in load.values()])
        pieces.append(Gathered(spans, (columns, block.y[ours].T.copy(), weights)))
    return pieces


def _join(loads: list[list[NodeId]], *bundles: list[Gathered]) -> list[Gathered]:
    return [select(load, *pieces) for load, *pieces in zip(loads, *bundles, strict=True)]


def _deal(bundle: list[Gathered], load: int) -> Gathered:
    # Arrays read back from disk share one buffer, and would keep all of it alive.
    spans, arrays = bundle[load].spans, bundle[load].arrays
    return Gathered(spans, tuple(np.require(array, requirements="O") for array in arrays))


def _spans(nodes: Sequence[NodeId], sizes: list[int]) -> dict[NodeId, slice]:
    return dict(zip(nodes, starmap(slice, pairwise(accumulate(sizes, initial=0))), strict=True))
