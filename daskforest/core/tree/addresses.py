"""Reading arrays whose types are known only at run time.

Each tree keeps its arrays in the narrowest types that hold them, so no one Numba signature fits a
whole forest. Kernels get a *handle* instead: an array's address, above three bits for its type.
"""

import ctypes
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
from numba import from_dtype, types
from numba.core import cgutils

from daskforest.core.arrays.vector_codegen import Code, define
from daskforest.core.jit import Index, subroutine

# A type's code is its place here. The last type of each kind stands in for any that is not listed.
INTEGERS = tuple(map(np.dtype, ["u1", "i1", "u2", "i2", "i4", "i8"]))
REALS = tuple(map(np.dtype, ["u1", "f4", "f8"]))
_ALSO_READ = {np.dtype("u1"): np.dtype(bool), np.dtype("i4"): np.dtype("u4")}  # counts < 2**31
_CODES = [
    {own: code for code, read in enumerate(kind) for own in (read, _ALSO_READ.get(read, read))}
    for kind in (INTEGERS, REALS)
]
_STRIDES = [np.array([dtype.itemsize << 3 for dtype in kind]) for kind in (INTEGERS, REALS)]


def handles_of(
    arrays: Sequence[np.ndarray], kind: tuple[np.dtype, ...], copies: list[np.ndarray]
) -> list[int]:
    """`kind` is INTEGERS or REALS. Handles are valid as long as the arrays and `copies` live."""
    codes, handles = _CODES[kind is REALS], []
    for array in arrays:
        code, flags = codes.get(array.dtype), array.flags
        if code is None or not (flags.c_contiguous and flags.aligned):
            code = len(kind) - 1
            copies.append(array := array.astype(kind[code]))
        handles.append(pa.py_buffer(array).address << 3 | code)  # quicker than `array.ctypes`
    return handles


def moved_on(handles: np.ndarray, kind: tuple[np.dtype, ...], starts: np.ndarray) -> np.ndarray:
    """The handles of the same arrays from `starts` on."""
    return handles + starts * _STRIDES[kind is REALS].take(handles & 7)


def _for_its_type(code: Code, kind: tuple[np.dtype, ...], write: Callable) -> None:
    """Branch on the type of the handle in argument 0, and in each branch `write(read)`."""
    builder, handle = code.builder, code.argument(0, types.int64)
    address, widest = builder.lshr(handle, handle.type(3)), from_dtype(kind[-1])
    *cases, end = [builder.append_basic_block() for _ in range(len(kind) + 1)]
    switch = builder.switch(builder.and_(handle, handle.type(7)), cases[-1])

    def read(stored: Any, index: Any) -> Any:
        first = builder.inttoptr(address, code.context.get_value_type(stored).as_pointer())
        return code.convert(builder.load(builder.gep(first, [index])), stored, widest)

    for number, (case, dtype) in enumerate(zip(cases, kind, strict=True)):
        switch.add_case(number, case)
        builder.position_at_end(case)
        write(partial(read, from_dtype(dtype)))
        builder.branch(end)
    builder.position_at_end(end)


def _elements(kind: tuple[np.dtype, ...], handle: int, start: Index, n: int) -> np.ndarray:
    dtype = kind[handle & 7]
    address = int(handle >> 3) + int(start) * dtype.itemsize
    return np.frombuffer(ctypes.string_at(address, n * dtype.itemsize), dtype).astype(kind[-1])


def _reader(kind: tuple[np.dtype, ...]) -> Callable[[int, Index], Any]:
    """`read(handle, i)` gives an array's element i, in the widest type of its kind."""

    @define(lambda handle, index: from_dtype(kind[-1]))
    def compiled(code: Code) -> Any:
        index = code.argument(1, types.int64)
        result = cgutils.alloca_once(code.builder, code.context.get_value_type(code.result))
        _for_its_type(code, kind, lambda read: code.builder.store(read(index), result))
        return code.builder.load(result)

    return compiled(lambda handle, index: _elements(kind, handle, index, 1)[0])


def _copier(kind: tuple[np.dtype, ...]) -> Callable[[int, Index, np.ndarray], None]:
    """`copy(handle, start, out)` fills a contiguous array. Each type has a loop, to vectorise."""

    @define(lambda handle, start, out: types.none)
    def compiled(code: Code) -> None:
        builder, start, widest = code.builder, code.argument(1, types.int64), from_dtype(kind[-1])
        out = code.context.make_array(code.kinds[2])(code.context, builder, code.args[2])

        def write(read: Callable) -> None:
            with cgutils.for_range(builder, builder.extract_value(out.shape, 0)) as loop:
                value = read(builder.add(start, loop.index))
                code.store(2, loop.index, code.convert(value, widest, code.kinds[2].dtype))

        _for_its_type(code, kind, write)

    def copy(handle: int, start: Index, out: np.ndarray) -> None:
        out[:] = _elements(kind, handle, start, len(out))

    return compiled(copy)


read_integer, read_real = _reader(INTEGERS), _reader(REALS)
_copy_integers, _copy_reals = _copier(INTEGERS), _copier(REALS)


@subroutine
def copy_integers(handle: int, start: int, out: np.ndarray) -> None:
    _copy_integers(handle, start, out)


@subroutine
def copy_reals(handle: int, start: int, out: np.ndarray) -> None:
    _copy_reals(handle, start, out)
