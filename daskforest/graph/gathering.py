"""Bringing each small node's rows from all blocks to the one task that grows it."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import ceil

import numpy as np
from dask.delayed import Delayed

from daskforest.core.sharded.shards import Answer, NodeId, Shares
from daskforest.core.sharded.trunk import Bud
from daskforest.graph.rows import Rows
from daskforest.graph.tasks import in_groups, tasks

Load = list[Bud]  # what one task grows


@dataclass(frozen=True)
class Visit:
    """What a pass makes of a block. It is one task's result, so a spilled block is read once."""

    shares: Shares
    answers: dict[NodeId, Answer]

    def __sizeof__(self) -> int:
        parts = (part for answer in self.answers.values() for _, part in answer)
        return self.shares.__sizeof__() + sum(np.asarray(part).nbytes for part in parts)


@dataclass(frozen=True)
class Gathered:
    by_node: dict[NodeId, tuple[np.ndarray, ...]]  # X, y and weights

    def __sizeof__(self) -> int:
        return sum(array.nbytes for arrays in self.by_node.values() for array in arrays)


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
    blocks: Sequence[Delayed], visits: Sequence[Delayed], loads: Sequence[Load]
) -> list[list[Delayed]]:
    """For each load, the pieces that hold its rows.

    A piece from every block for every load would take tasks by the million on a large table. So
    the rows for all the loads are first joined into as many bundles as there are loads, which
    makes a bundle about as large as a load.
    """
    places = [[bud.place for bud in load] for load in loads]
    wanted = [place for load in places for place in load]
    calls = [(*pair, wanted) for pair in zip(blocks, visits, strict=True)]
    bundles = tasks("gather-rows", _take_rows, calls)
    if (size := ceil(len(bundles) / len(loads))) > 1:
        bundles = tasks("bundle-rows", join_gathered, in_groups(bundles, size))
    pieces = tasks("deal-rows", _select, [(bundle, load) for load in places for bundle in bundles])
    return in_groups(pieces, len(bundles))


def join_gathered(*pieces: Gathered) -> Gathered:
    joined = {}
    for node in set().union(*(piece.by_node for piece in pieces)):
        parts = zip(*(p.by_node[node] for p in pieces if node in p.by_node), strict=True)
        joined[node] = tuple(map(np.concatenate, parts))
    return Gathered(joined)


def _take_rows(block: Rows, visit: Visit, nodes: list[NodeId]) -> Gathered:
    X, shares = np.ascontiguousarray(block.X), visit.shares
    held = {node: shares.by_node[node] for node in nodes if node in shares.by_node}
    return Gathered(
        {node: (X.take(s.rows, 0), block.y.take(s.rows, 0), s.weights) for node, s in held.items()}
    )


def _select(bundle: Gathered, nodes: list[NodeId]) -> Gathered:
    # Copies, since arrays read back from disk share one buffer and would keep all of it alive.
    held = bundle.by_node
    return Gathered({node: tuple(map(np.copy, held[node])) for node in nodes if node in held})
