"""Reading arrays whose types are known only at run time.

Each tree keeps its arrays in the narrowest types that hold them, so no one Numba signature fits a
whole forest. Kernels get a *handle* instead: an array's address, above three bits for its type.
"""

import ctypes
from collections.abc import Callable
from typing import Any

import numpy as np
from numba import config, from_dtype, types
from numba.extending import intrinsic

from daskforest.core.jit import Index, subroutine

# A type's code is its place here. The last type of each kind stands in for any that is not listed.
INTEGERS = tuple(map(np.dtype, ["u1", "i1", "u2", "i2", "i4", "i8"]))
REALS = tuple(map(np.dtype, ["u1", "f4", "f8"]))
_ALSO_READ = {np.dtype("u1"): np.dtype(bool), np.dtype("i4"): np.dtype("u4")}  # counts < 2**31
_CODES = [
    {own: code for code, read in enumerate(kind) for own in (read, _ALSO_READ.get(read, read))}
    for kind in (INTEGERS, REALS)
]


def handle_of(array: np.ndarray, kind: tuple[np.dtype, ...], copies: list[np.ndarray]) -> int:
    """`kind` is INTEGERS or REALS. The handle is valid as long as the array and `copies` live."""
    code = _CODES[kind is REALS].get(array.dtype)
    if code is None or not (array.flags.c_contiguous and array.flags.aligned):
        code = len(kind) - 1
        copies.append(array := array.astype(kind[code]))
    return array.ctypes.data << 3 | code


def _reader(kind: tuple[np.dtype, ...]) -> Callable[[int, Index], Any]:
    """`read(handle, i)` gives an array's element i, in the widest type of its kind."""

    def read(handle: int, index: Index) -> Any:
        dtype = kind[handle & 7]
        address = int(handle >> 3) + int(index) * dtype.itemsize
        return kind[-1].type(np.frombuffer(ctypes.string_at(address, dtype.itemsize), dtype)[0])

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        handle, index = args
        cases = [builder.append_basic_block() for _ in kind]
        switch = builder.switch(builder.and_(handle, handle.type(7)), cases[-1])
        builder.position_at_end(end := builder.append_basic_block())
        result = builder.phi(context.get_value_type(signature.return_type))
        for code, (case, stored) in enumerate(zip(cases, map(from_dtype, kind), strict=True)):
            switch.add_case(code, case)
            builder.position_at_end(case)
            address = builder.lshr(handle, handle.type(3))
            first = builder.inttoptr(address, context.get_value_type(stored).as_pointer())
            value = builder.load(builder.gep(first, [index]))
            result.add_incoming(context.cast(builder, value, stored, signature.return_type), case)
            builder.branch(end)
        builder.position_at_end(end)
        return result

    signature = from_dtype(kind[-1])(types.int64, types.int64)
    compiled: Any = intrinsic(lambda typing_context, handle, index: (signature, generate))
    return read if config.DISABLE_JIT else compiled  # type: ignore[attr-defined]


read_integer, read_real = _reader(INTEGERS), _reader(REALS)


@subroutine
def copy_integers(handle: int, start: int, out: np.ndarray) -> None:
    for i in range(len(out)):
        out[i] = read_integer(handle, start + i)


@subroutine
def copy_reals(handle: int, start: int, out: np.ndarray) -> None:
    for i in range(len(out)):
        out[i] = read_real(handle, start + i)
