"""A hash of rows that depends on their values and order, but not on chunking or storage."""

from typing import Any

import numpy as np

from daskforest.core.arrays.hashing import weigh_cells
from daskforest.graph.blocks import is_sparse

TILE_CELLS = 1 << 15  # stays in cache


def hash_rows(table: Any, first_row: int) -> int:
    """The hashes of a table's blocks add up, modulo 2**64, to the hash of the whole."""
    if is_sparse(table):
        table = table.tocsr()
        cells = _weigh_rows(table.data[:, None], np.ones(1, np.uint64))
        cells *= _column_factors(table.shape[1])[table.indices]
        rows = np.diff(np.append(np.uint64(0), np.cumsum(cells))[table.indptr])
    else:
        table = table.reshape(len(table), -1)
        rows = _weigh_rows(table, _column_factors(table.shape[1]))
    positions = np.arange(first_row, first_row + len(rows), dtype=np.uint64)
    return int(_scramble(rows + _scramble(positions)).sum())


def _weigh_rows(table: np.ndarray, factors: np.ndarray) -> np.ndarray:
    step, sums = max(TILE_CELLS // table.shape[1], 16), np.empty(len(table), np.uint64)
    space = np.empty((min(step, len(table)), table.shape[1]))  # workers pay for each new one
    for start in range(0, len(table), step):
        tile = space[: len(table) - start]
        tile[:] = table[start : start + step]
        weigh_cells(tile, factors, sums[start:])
    return sums


def _column_factors(n_columns: int) -> np.ndarray:
    return _scramble(np.arange(1, n_columns + 1, dtype=np.uint64)) | np.uint64(1)


def _scramble(bits: np.ndarray) -> np.ndarray:
    for _ in range(2):
        bits = bits * np.uint64(0x9E3779B97F4A7C15)
        bits ^= bits >> np.uint64(31)
    return bits
