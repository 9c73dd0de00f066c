"""The table as the sharded plan keeps it: in few, large shards, stored column by column."""

from itertools import pairwise
from typing import Any

import numpy as np
from dask.delayed import Delayed

from daskforest.graph.blocks import join_rows
from daskforest.graph.dataset import Dataset
from daskforest.graph.rows import Rows
from daskforest.graph.tasks import tasks

PARKED_SHARE = 0.1  # of the cluster's memory; Dask may spill a larger table at every pass
TILE_CELLS = 1 << 16  # transposed at a time, to stay in cache


def make_shards(data: Dataset, most_rows: int) -> dict[int, Delayed]:
    """Runs of blocks, joined and kept, by the number of their first block."""
    runner, bounds = data.runner, data.bounds
    block_rows = max(stop - start for start, stop in pairwise(bounds))
    size = max(min(most_rows // block_rows, len(data.blocks) // runner.capacity.n_threads), 1)
    parking = None
    if data.survey.table_bytes > PARKED_SHARE * (runner.capacity.total_memory or np.inf):
        from daskforest.graph.parking import Parking

        parking = runner.install(Parking())
    firsts = range(0, len(data.blocks), size)
    calls = [(parking, *data.blocks[first : first + size]) for first in firsts]
    return dict(zip(firsts, runner.persist(tasks("shards", _join, calls)), strict=True))


def rows_of(shard: Any) -> Rows:
    return shard if isinstance(shard, Rows) else shard.open()


def _join(parking: str | None, *blocks: Rows) -> Any:
    n_features, first_row = blocks[0].X.shape[1], blocks[0].first_row
    dtype = np.result_type(*(block.X for block in blocks))
    X = np.empty((sum(map(len, blocks)), n_features), dtype, order="F")
    step = max(TILE_CELLS // n_features, 16)
    for block in blocks:
        ours = X[block.first_row - first_row :][: len(block)]
        for start in range(0, len(block), step):
            ours[start : start + step] = block.X[start : start + step]
    _, *others = zip(*(block.tables() for block in blocks), strict=True)
    y, weights, groups = (None if pieces[0] is None else join_rows(*pieces) for pieces in others)
    assert y is not None
    rows = Rows(X, y, weights, groups, first_row)
    if parking is None:
        return rows
    from daskforest.graph.parking import park

    return park(rows, parking)
