"""Hashing rows of numbers. Model files hold these hashes, so their bits must not change."""

from typing import Any

import numpy as np

from daskforest.core.arrays.vectors import as_bits
from daskforest.core.jit import kernel, step

U = np.uint64
_NAN_BITS = 0x7FF8000000000000


@kernel
def weigh_cells(cells: np.ndarray, factors: np.ndarray, out: np.ndarray) -> None:
    """Each row's sum of its cells' bits times `factors`. A zero adds nothing, so that a sparse
    table hashes as its dense form does."""
    for row in range(U(len(cells))):
        total = U(0)
        for column in range(U(len(factors))):
            value = np.float64(cells[row, column] + 0.0)  # turns -0.0 into 0.0
            bits = U(as_bits(value) if value == value else _NAN_BITS)  # of either sign
            # A product carries only upwards, so move the exponent down.
            total += (bits ^ bits >> U(32)) * factors[column]
        out[row] = total


@kernel
def add_up_rows(sums: np.ndarray, first_row: int) -> np.uint64:
    """From the rows' sums, a hash that also depends on where each row is in its table."""
    total = U(0)
    for row in range(len(sums)):
        total += scramble(sums[U(row)] + scramble(U(first_row + row)))
    return total


@step
def scramble(bits: Any) -> Any:
    for _ in range(2):
        bits = bits * U(0x9E3779B97F4A7C15)
        bits = bits ^ bits >> U(31)
    return bits
