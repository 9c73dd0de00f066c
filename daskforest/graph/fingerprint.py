"""A hash of rows that depends on their values and order, but not on chunking or storage."""

from typing import Any

import numpy as np

from daskforest.graph.blocks import is_sparse

TILE_CELLS = 1 << 15  # stays in cache


def hash_rows(table: Any, first_row: int) -> int:
    """The hashes of a table's blocks add up, modulo 2**64, to the hash of the whole."""
    if is_sparse(table):
        table = table.tocsr()
        bits = _cell_bits(table.data, np.empty((2, len(table.data))))
        cells = bits * _column_factors(table.shape[1])[table.indices]
        rows = np.diff(np.append(np.uint64(0), np.cumsum(cells))[table.indptr])
    else:
        table = table.reshape(len(table), -1)
        factors = _column_factors(table.shape[1])
        step = max(TILE_CELLS // table.shape[1], 16)
        space = np.empty((2, min(step, len(table)), table.shape[1]))  # workers pay for each new one
        tiles = (table[at : at + step] for at in range(0, len(table), step))
        rows = np.concatenate([_cell_bits(tile, space[:, : len(tile)]) @ factors for tile in tiles])
    positions = np.arange(first_row, first_row + len(rows), dtype=np.uint64)
    return int(_scramble(rows + _scramble(positions)).sum())


def _cell_bits(values: np.ndarray, space: np.ndarray) -> np.ndarray:
    """Zero gives zero, so that a sparse table hashes as its dense form does."""
    values = np.add(values, 0.0, dtype=np.float64, out=space[0])  # turns -0.0 into 0.0
    np.copyto(values, np.nan, where=np.isnan(values))  # NaNs come with either sign
    bits = values.view(np.uint64)
    # A product carries only upwards, so move the exponent down.
    bits ^= np.right_shift(bits, np.uint64(32), out=space[1].view(np.uint64))
    return bits


def _column_factors(n_columns: int) -> np.ndarray:
    return _scramble(np.arange(1, n_columns + 1, dtype=np.uint64)) | np.uint64(1)


def _scramble(bits: np.ndarray) -> np.ndarray:
    for _ in range(2):
        bits = bits * np.uint64(0x9E3779B97F4A7C15)
        bits ^= bits >> np.uint64(31)
    return bits
