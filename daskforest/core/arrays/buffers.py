"""Working space for kernels, which cannot allocate."""

import ctypes
import math
import mmap
import weakref
from collections import deque
from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

PADDING = 64  # the most that a vector instruction reads or writes past the end of its data
_LARGEST_SPARE, _MOST_SPARE = 2**23, 2**25  # bytes: in one piece, and in all the pieces of a size

_spare: dict[int, deque[mmap.mmap]] = {}


def buffer(*shape: int, dtype: DTypeLike) -> np.ndarray:
    """Zeros, whose every row starts a cache line and has PADDING to spare.

    Pages that are never written to cost nothing, so buffers can be sized for the worst case.
    """
    shape = _padded(shape)
    size = math.prod(shape) * np.dtype(dtype).itemsize
    # Clearing a small one takes no longer than a few page faults. NumPy would let go of the GIL for
    # that, and clear every page of a large one or ask for huge ones.
    is_small = size < 2**18
    memory = bytearray(size + 64) if is_small else mmap.mmap(-1, size + 64, access=mmap.ACCESS_COPY)
    return _aligned(shape, dtype, memory)


def scratch(*shape: int, dtype: DTypeLike) -> np.ndarray:
    """A `buffer` that is not cleared, for a kernel that writes before it reads."""
    shape = _padded(shape)
    return np.ndarray(shape, dtype, _recycled(math.prod(shape) * np.dtype(dtype).itemsize))


def _padded(shape: tuple[int, ...]) -> tuple[int, ...]:
    length = (shape[-1] + PADDING + 31) & -32 | 16  # 16 x odd, so rows do not share cache sets
    return *shape[:-1], length


def uncleared(lengths: Sequence[int], dtypes: Sequence[DTypeLike]) -> list[np.ndarray]:
    """Arrays that each start a cache line, for a kernel that writes before it reads."""
    pairs = [*zip(lengths, dtypes, strict=True)]
    sizes = [length * np.dtype(dtype).itemsize + 63 & -64 for length, dtype in pairs]
    if sum(sizes) > _LARGEST_SPARE and len(pairs) > 1:  # each may still be small enough to keep
        return [array for length, dtype in pairs for array in uncleared([length], [dtype])]
    memory, starts = _recycled(sum(sizes)), accumulate(sizes[:-1], initial=0)
    return [np.ndarray(*pair, memory, at) for pair, at in zip(pairs, starts, strict=True)]


def aligned_empty(shape: tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
    """As `np.empty`, starting a cache line. For a brief call it is quicker than recycled pages."""
    octets = np.empty(math.prod(shape) * np.dtype(dtype).itemsize + 64, np.uint8)
    return _aligned(shape, dtype, octets)


def _aligned(shape: tuple[int, ...], dtype: DTypeLike, memory: Any) -> np.ndarray:
    start = -ctypes.addressof(ctypes.c_char.from_buffer(memory)) % 64
    return np.ndarray(shape, dtype, memory, start)


def _recycled(size: int) -> np.ndarray:
    """At least so many bytes, which wait for another taker once no array views them.

    Fresh pages can cost a small fit a quarter of its time, and huge ones more on some hosts.
    """
    if size > _LARGEST_SPARE:
        return buffer(size, dtype=np.uint8)
    size = 1 << max(size - 1, mmap.PAGESIZE).bit_length()
    spare = _spare.setdefault(size, deque(maxlen=_MOST_SPARE // size))
    try:
        pages = spare.pop()
    except IndexError:
        pages = mmap.mmap(-1, size, access=mmap.ACCESS_COPY)
    memory = np.frombuffer(pages, np.uint8)
    weakref.finalize(memory, spare.append, pages)
    return memory


def record_type(**fields: str) -> np.dtype:
    """Compiled code cannot make objects, so it keeps records in arrays."""
    return np.dtype((np.record, np.dtype(list(fields.items()), align=True)))
