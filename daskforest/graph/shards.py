"""The table as the sharded plan keeps it: in few, large shards, stored column by column."""

from itertools import pairwise

import numpy as np
from dask.delayed import Delayed

from daskforest.graph.dataset import Dataset
from daskforest.graph.rows import Rows, join_labels
from daskforest.graph.tasks import in_groups, tasks

TILE_CELLS = 1 << 16  # transposed at a time, to stay in cache


def make_shards(data: Dataset, most_rows: int) -> dict[int, Delayed]:
    """Runs of blocks, joined and kept, by the number of their first block."""
    runner, bounds = data.runner, data.bounds
    block_rows = max(stop - start for start, stop in pairwise(bounds))
    size = max(min(most_rows // block_rows, len(data.blocks) // runner.capacity.n_threads), 1)
    firsts = range(0, len(data.blocks), size)
    shards = runner.persist(tasks(runner.parked("shards"), _join, in_groups(data.blocks, size)))
    return dict(zip(firsts, shards, strict=True))


def _join(*blocks: Rows) -> Rows:
    n_features, first_row = blocks[0].X.shape[1], blocks[0].first_row
    dtype = np.result_type(*(block.X for block in blocks))
    X = np.empty((sum(map(len, blocks)), n_features), dtype, order="F")
    step = max(TILE_CELLS // n_features, 16)
    for block in blocks:
        ours = X[block.first_row - first_row :][: len(block)]
        for start in range(0, len(block), step):
            ours[start : start + step] = block.X[start : start + step]
    y, weights, groups = join_labels(*map(Rows.labels, blocks))
    return Rows(X, y, weights, groups, first_row)
