"""A hash of rows that depends on their values and order, but not on chunking or storage."""

from typing import Any

import numpy as np

from daskforest.core.arrays.hashing import add_up_rows, scramble, weigh_cells
from daskforest.graph.blocks import is_sparse
from daskforest.graph.threads import THREAD_CELLS, map_evenly

TILE_CELLS = 1 << 16  # stays in cache


def hash_rows(table: Any, first_row: int, n_jobs: int | None = 1) -> int:
    """The hashes of a table's blocks add up, modulo 2**64, to the hash of the whole."""
    if is_sparse(table):
        table = table.tocsr()
        cells = _weigh_rows(table.data[:, None], np.ones(1, np.uint64))
        cells *= _column_factors(table.shape[1])[table.indices]
        sums = np.diff(np.append(np.uint64(0), np.cumsum(cells))[table.indptr])
        return int(add_up_rows(sums, first_row))
    table = table.reshape(len(table), -1)
    factors = _column_factors(table.shape[1])

    def hash_span(rows: slice) -> int:
        return int(add_up_rows(_weigh_rows(table[rows], factors), first_row + rows.start))

    return sum(map_evenly(hash_span, len(table), table.size // THREAD_CELLS, n_jobs)) % 2**64


def _weigh_rows(table: np.ndarray, factors: np.ndarray) -> np.ndarray:
    step, sums = max(TILE_CELLS // table.shape[1], 16), np.empty(len(table), np.uint64)
    space = np.empty((min(step, len(table)), table.shape[1]))  # workers pay for each new one
    for start in range(0, len(table), step):
        tile = space[: len(table) - start]
        tile[:] = table[start : start + step]
        weigh_cells(tile, factors, sums[start:])
    return sums


def _column_factors(n_columns: int) -> np.ndarray:
    return scramble(np.arange(1, n_columns + 1, dtype=np.uint64)) | np.uint64(1)
