"""Hashing rows of numbers. Model files hold these hashes, so their bits must not change."""

import numpy as np

from daskforest.core.arrays.vectors import as_bits
from daskforest.core.jit import kernel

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
