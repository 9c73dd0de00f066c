"""Working space for kernels, which cannot allocate."""

import ctypes
import math
import mmap

import numpy as np
from numpy.typing import DTypeLike

PADDING = 64  # the most that a vector instruction reads or writes past the end of its data
_HUGE_PAGES_FROM = 2**22  # bytes, for which NumPy asks for them


def buffer(*shape: int, dtype: DTypeLike) -> np.ndarray:
    """Zeros, whose every row starts a cache line and has PADDING to spare.

    Pages that are never written to cost nothing, so buffers can be sized for the worst case.
    """
    length = (shape[-1] + PADDING + 31) & -32 | 16  # 16 x odd, so rows do not share cache sets
    shape = *shape[:-1], length
    size = math.prod(shape) * np.dtype(dtype).itemsize
    # Clearing a small one takes no longer than a few page faults. NumPy would let go of the GIL for
    # that, and clear every page of a large one or ask for huge ones.
    is_small = size < 2**18
    memory = bytearray(size + 64) if is_small else mmap.mmap(-1, size + 64, access=mmap.ACCESS_COPY)
    start = -ctypes.addressof(ctypes.c_char.from_buffer(memory)) % 64
    return np.ndarray(shape, dtype, memory, start)


def uncleared(length: int, dtype: DTypeLike) -> np.ndarray:
    """For a kernel that writes before it reads. The allocator may reuse the last fit's pages."""
    size = length * np.dtype(dtype).itemsize
    if size < _HUGE_PAGES_FROM:
        return np.empty(length, dtype)
    return np.ndarray(length, dtype, buffer(size, dtype=np.uint8))


def record_type(**fields: str) -> np.dtype:
    """Compiled code cannot make objects, so it keeps records in arrays."""
    return np.dtype((np.record, np.dtype(list(fields.items()), align=True)))
