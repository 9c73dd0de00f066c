"""Rows in blocks: one local value, or a delayed value for each chunk or partition."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from itertools import accumulate, pairwise, product
from typing import Any, NamedTuple
from uuid import uuid4

import numpy as np
from dask.delayed import Delayed
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import Alias

from daskforest.graph.runner import Runner
from daskforest.graph.tasks import merged, share, tasks

Measured = tuple[list[int], Any]  # some blocks' lengths, and their summary


def is_lazy(data: Any) -> bool:
    return hasattr(type(data), "to_delayed")


class Origin(NamedTuple):
    """How to make blocks from tuples, each of which holds one partition of several inputs."""

    tuples: list[Delayed]
    place: int
    shuffled: bool
    calls: tuple[list, ...] = ()


@dataclass
class Blocks:
    parts: list
    lengths: list[int] | None  # a Dask frame's are unknown until it has been read
    lazy: bool
    sparse: bool = False
    origin: Origin | None = None

    @classmethod
    def of(cls, data: Any) -> Blocks:
        if not is_lazy(data):
            return cls([data], [count_rows(data)], lazy=False, sparse=is_sparse(data))
        if not hasattr(data, "chunks"):
            return cls(data.to_delayed(), None, lazy=True)
        from dask.array.utils import meta_from_array

        lengths = None if np.isnan(data.shape[0]) else list(map(int, data.chunks[0]))
        parts = with_whole_rows(data).to_delayed().ravel().tolist()
        return cls(parts, lengths, lazy=True, sparse=is_sparse(meta_from_array(data)))

    @property
    def n_rows(self) -> int:
        assert self.lengths is not None, "summarise the blocks first"
        return sum(self.lengths)

    def map(self, function: Callable, *arguments: Any) -> Blocks:
        """`function(block, *arguments)` for each block. It must keep the rows."""
        if not self.lazy:
            return replace(self, parts=[function(self.parts[0], *arguments)])
        call = [function, arguments]
        shared = share(call, "encoder")
        parts = tasks("encode", _apply, [(part, shared) for part in self.parts])
        origin = self.origin and self.origin._replace(calls=(*self.origin.calls, call))
        return replace(self, parts=parts, origin=origin)

    def cut(self, bounds: Sequence[int]) -> list[list]:
        """For each range of rows between two bounds, the pieces that make it up.

        Tables are paired by row offset, since even two columns of one Dask frame may be computed
        in different numbers of partitions.
        """
        if not self.lazy:
            return [[self.parts[0][start:stop]] for start, stop in pairwise(bounds)]
        assert self.lengths is not None
        starts = [0, *accumulate(self.lengths)]
        edges = np.union1d(starts, bounds)
        sources = np.searchsorted(starts, edges[:-1], side="right") - 1
        slices = [
            (
                self.parts[source],
                self.lengths[source],
                start - starts[source],
                stop - starts[source],
            )
            for source, (start, stop) in zip(sources, pairwise(edges.tolist()), strict=True)
        ]
        pieces = tasks("cut-rows", _take_rows, slices)
        return [pieces[a:b] for a, b in pairwise(np.searchsorted(edges, bounds))]


def join_tables(tables: Sequence[Blocks | None]) -> Blocks | None:
    """Blocks that are tuples, with a block of each table, if the tables have one origin.

    Work that a lost worker did is done again, and a shuffle then gives another order. Rows stay
    paired through that only if no task holds one table's piece without the others'.
    """
    first, given = tables[0], [table for table in tables if table is not None]
    if first is None or first.origin is None:
        return None
    tuples = first.origin.tuples
    if not all(
        t.origin and t.origin.tuples is tuples and t.lengths == first.lengths for t in given
    ):
        return None
    steps = [(t.origin.place, t.origin.calls) if t and t.origin else None for t in tables]
    return Blocks(tuples, first.lengths, lazy=True).map(_apply_to_each, steps)


def summarise(runner: Runner, *jobs: tuple) -> list[list]:
    """For each job (blocks, function): the function's result on each block.

    All jobs share one pass, which also finds the blocks' lengths. A job (blocks, function, merge)
    has its results merged where they are made, by `merge(*results)`, and gives a list of one.
    """
    pending = []
    for blocks, function, *merge in jobs:
        if blocks.lazy:
            parts = tasks("summarise", _measure, [(part, function) for part in blocks.parts])
            if merge:
                parts = [merged("merge-summaries", partial(_merge_measured, *merge), parts)]
            pending.append(parts)
    results = iter(runner.compute([one for parts in pending for one in parts], "Reading"))
    summaries = []
    for blocks, function, *_ in jobs:
        if blocks.lazy:
            measured = [next(results) for _ in pending.pop(0)]
            blocks.lengths = [length for lengths, _ in measured for length in lengths]
            summaries.append([summary for _, summary in measured])
        else:
            summaries.append([function(blocks.parts[0])])
    return summaries


def array_of(parts: list, chunks: tuple, dtype: Any) -> Any:
    """A Dask array of these chunks, in C order, whose tasks stay as they are."""
    import dask.array as da

    name = f"array-{uuid4().hex}"
    keys: Iterable[Any] = product([name], *(range(len(sizes)) for sizes in chunks))
    layer = {key: Alias(key, part.key) for key, part in zip(keys, parts, strict=True)}
    graph = HighLevelGraph.from_collections(name, layer, parts[:1])  # they share one graph
    return da.Array(graph, name, chunks, meta=np.empty((0,) * len(chunks), dtype))


def with_whole_rows(array: Any) -> Any:
    """The Dask array in chunks that are not split by column."""
    return array.rechunk({axis: -1 for axis in range(1, array.ndim) if array.numblocks[axis] > 1})


def count_rows(block: Any) -> int:
    return block.shape[0] if hasattr(block, "shape") else len(block)


def join_rows(*pieces: Any) -> Any:
    if len(pieces) == 1:
        return pieces[0]
    if is_sparse(pieces[0]):
        from scipy.sparse import vstack

        return vstack(pieces, format="csr")
    return np.concatenate(pieces)


def is_sparse(matrix: Any) -> bool:
    return hasattr(matrix, "nnz")


def count_bytes(matrix: Any) -> int:
    if is_sparse(matrix):
        return matrix.data.nbytes + matrix.indices.nbytes + matrix.indptr.nbytes
    return 0 if matrix is None else matrix.nbytes


def _take_rows(block: Any, length: int, start: int, stop: int) -> Any:
    if isinstance(block, tuple):
        return tuple(None if one is None else _take_rows(one, length, start, stop) for one in block)
    if count_rows(block) != length:
        raise ValueError(
            f"A block of the input has {count_rows(block)} rows where {length} were expected. "
            "Its declared chunks are wrong, or it changes from one read to the next: correct the "
            "chunks, or persist the input first."
        )
    if stop - start == length:
        return block
    rows = (block.tocsr() if is_sparse(block) else block)[start:stop]
    return rows.copy()  # a view would hold the whole block in memory, unseen by Dask


def _apply(block: Any, call: list) -> Any:
    function, arguments = call
    return function(block, *arguments)


def _apply_to_each(blocks: tuple, steps: list[tuple[int, tuple] | None]) -> tuple:
    return tuple(step and reduce(_apply, step[1], blocks[step[0]]) for step in steps)


def _measure(block: Any, function: Callable) -> Measured:
    return [count_rows(block)], function(block)


def _merge_measured(merge: Callable, *parts: Measured) -> Measured:
    return [n for lengths, _ in parts for n in lengths], merge(*(summary for _, summary in parts))
