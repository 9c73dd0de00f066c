"""Working space for kernels, which cannot allocate."""

import math
import mmap

import numpy as np
from numpy.typing import DTypeLike

PADDING = 64  # the most that a vector instruction reads or writes past the end of its data


def buffer(*shape: int, dtype: DTypeLike) -> np.ndarray:
    """Zeros, whose every row starts a cache line and has PADDING to spare.

    Pages that are never written to cost nothing, so buffers can be sized for the worst case.
    """
    length = (shape[-1] + PADDING + 31) & -32 | 16  # 16 x odd, so rows do not share cache sets
    shape = *shape[:-1], length
    size = math.prod(shape) * np.dtype(dtype).itemsize
    if size < 2**16:
        octets = np.zeros(size + 64, np.uint8)
    else:  # NumPy would clear every page, or ask for huge ones
        octets = np.frombuffer(mmap.mmap(-1, size + 64, access=mmap.ACCESS_COPY), np.uint8)
    start = -octets.ctypes.data % 64
    return octets[start : start + size].view(dtype).reshape(shape)


def record_type(**fields: str) -> np.dtype:
    """Compiled code cannot make objects, so it keeps records in arrays."""
    return np.dtype((np.record, np.dtype(list(fields.items()), align=True)))
