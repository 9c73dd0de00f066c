"""Working space for kernels, which cannot allocate."""

import ctypes
import math
import mmap
from collections.abc import Sequence
from itertools import accumulate

import numpy as np
from numpy.typing import DTypeLike

PADDING = 64  # the most that a vector instruction reads or writes past the end of its data
_HUGE_PAGE = 2**21  # bytes. NumPy asks for such pages for an array of twice that.
_MOST_HUGE_PAGES = 5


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


def uncleared(lengths: Sequence[int], dtypes: Sequence[DTypeLike]) -> list[np.ndarray]:
    """Arrays for a kernel that writes before it reads.

    They share huge pages if they need only a few: each saves up to 512 page faults.
    """
    pairs = [*zip(lengths, dtypes, strict=True)]
    sizes = [length * np.dtype(dtype).itemsize + 63 & -64 for length, dtype in pairs]
    if sum(sizes) < _HUGE_PAGE:
        return [np.empty(length, dtype) for length, dtype in pairs]
    if sum(sizes) > _MOST_HUGE_PAGES * _HUGE_PAGE:  # they are sized for the worst case
        memory, start = buffer(sum(sizes), dtype=np.uint8), 0
    else:
        memory = np.empty((sum(sizes) - 1 & -_HUGE_PAGE) + 2 * _HUGE_PAGE, np.uint8)
        start = -memory.ctypes.data % _HUGE_PAGE
    starts = accumulate(sizes[:-1], initial=start)
    return [np.ndarray(*pair, memory, at) for pair, at in zip(pairs, starts, strict=True)]


def record_type(**fields: str) -> np.dtype:
    """Compiled code cannot make objects, so it keeps records in arrays."""
    return np.dtype((np.record, np.dtype(list(fields.items()), align=True)))
