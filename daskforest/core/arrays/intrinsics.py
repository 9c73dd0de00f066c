"""Instructions that Numba does not find by itself, in portable LLVM. Only the loops use them."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from daskforest.core.arrays.vector_codegen import I32, I64, Code, VectorType, define

_FOUR_INTS, _FOUR_FLOATS = ir.VectorType(I64, 4), ir.VectorType(ir.DoubleType(), 4)


def _intrinsic(typer: Callable) -> Callable[[Callable[[Code], Any]], Any]:
    return lambda write: define(typer)(write)(lambda: write)


def _index(code: Code, number: int) -> Any:
    return code.argument(number, types.int64)


@_intrinsic(lambda octets, starts: VectorType(types.int32, starts.lanes))
def load_words(code: Code) -> Any:
    """The 32 bits that start at each of a vector of bytes."""
    return code.gather([code.pointer(0, start, I32) for start in code.lanes(1)])


@_intrinsic(lambda octets, starts: types.UniTuple(VectorType(types.int32, starts.lanes), 4))
def load_four_words(code: Code) -> Any:
    """The 16 bytes that start at each of a vector of bytes, as a vector of each word."""
    records = [code.load(0, start, ir.VectorType(I32, 4)) for start in code.lanes(1)]
    return code.context.make_tuple(code.builder, code.result, code.transpose(records))


@_intrinsic(lambda words, shift: words)
def shift_down(code: Code) -> Any:
    """`words >> shift`, with zeros coming in."""
    return code.builder.lshr(code.args[0], code.argument(1, code.result))


@_intrinsic(lambda octets, at: types.none)
def prefetch(code: Code) -> None:
    pointer = code.pointer(0, _index(code, 1), ir.IntType(8))
    declared = ir.FunctionType(ir.VoidType(), [pointer.type, I32, I32, I32])
    function = cgutils.get_or_insert_function(code.builder.module, declared, "llvm.prefetch.p0")
    code.builder.call(function, [pointer, I32(0), I32(3), I32(1)])


@_intrinsic(lambda table, at: VectorType(types.int64, 4))
def load_four(code: Code) -> Any:
    return code.load(0, _index(code, 1), _FOUR_INTS)


@_intrinsic(lambda sums, at, four: types.none)
def add_four(code: Code) -> None:
    at = _index(code, 1)
    code.store(0, at, code.builder.add(code.load(0, at, _FOUR_INTS), code.args[2]))


@_intrinsic(lambda values, start, low, high: types.uint64)
def bits_between(code: Code) -> Any:
    """One bit for each of 64 int32 values from `start`: whether it is from `low` to `high`."""
    low, high = code.argument(2, types.int32), code.argument(3, types.int32)
    values = code.load(0, _index(code, 1), ir.VectorType(I32, 64))
    distance = code.builder.sub(values, code.spread(low, 64))
    span = code.spread(code.builder.sub(high, low), 64)
    return code.builder.bitcast(code.builder.icmp_unsigned("<=", distance, span), I64)


@_intrinsic(lambda mask: types.uint64)
def mask_bits(code: Code) -> Any:
    bits = code.builder.bitcast(code.args[0], ir.IntType(code.args[0].type.count))
    return code.builder.zext(bits, I64)


@_intrinsic(lambda bits: types.uint64)
def lowest_bit(code: Code) -> Any:
    return code.builder.cttz(code.args[0], cgutils.true_bit)


@_intrinsic(lambda bits: types.uint64)
def population(code: Code) -> Any:
    return code.builder.ctpop(code.args[0])


@cache
def _partition_orders(lanes: int) -> bytes:
    """For each set of chosen lanes: their 32-bit words, and then the other lanes' in reverse."""
    words, orders = np.arange(8, dtype=np.uint8).reshape(lanes, -1), []
    for bits in range(2**lanes):
        chosen = (bits >> np.arange(lanes)) % 2 == 1
        orders += [words[chosen], words[~chosen][::-1]]
    return np.concatenate(orders).tobytes()


@_intrinsic(lambda values, start, bits, out, front, back: types.none)
def partition_eight(code: Code) -> None:
    """Copy eight values: those that `bits` chooses from `front` on, and the rest downwards from
    `back`. It spoils what lies between, which must be a multiple of eight places."""
    builder, (_, start, bits, _, front, back) = code.builder, code.args
    lanes, words = 256 // code.kinds[0].dtype.bitwidth, ir.VectorType(I32, 8)
    orders = code.context.insert_const_bytes(builder.module, _partition_orders(lanes), f"p{lanes}")
    orders = builder.bitcast(orders, ir.VectorType(ir.IntType(8), 8).as_pointer())
    for first in range(0, 8, lanes):
        chosen = builder.and_(builder.lshr(bits, I64(first)), I64(2**lanes - 1))
        order = builder.zext(builder.load(builder.gep(orders, [chosen]), align=1), words)
        parted = code.permute(code.load(0, builder.add(start, I64(first)), words), order)
        back = builder.sub(back, I64(lanes))
        for end in (front, back):
            code.store(3, end, parted)
        front, back = (builder.add(end, builder.ctpop(chosen)) for end in (front, back))


@_intrinsic(lambda sums, width, column, n, out, first_row, pitch: types.none)
def cumulate_four(code: Code) -> None:
    """The running totals (0 to 2**52) of four columns of a flat table, as four rows of `out`."""
    builder = code.builder
    width, column, n, first_row, pitch = (_index(code, number) for number in (1, 2, 3, 5, 6))
    # Counting up from the bits of 2**52 makes each total a float but for that offset.
    total = cgutils.alloca_once_value(builder, _FOUR_INTS([0x4330000000000000] * 4))
    with cgutils.for_range_slice(builder, I64(0), n, I64(4)) as (start, _):
        rows = []
        for i in map(I64, range(4)):
            at = builder.add(builder.mul(builder.add(start, i), width), column)
            builder.store(builder.add(builder.load(total), code.load(0, at, _FOUR_INTS)), total)
            shifted = builder.bitcast(builder.load(total), _FOUR_FLOATS)
            rows.append(builder.fsub(shifted, _FOUR_FLOATS([2.0**52] * 4)))
        for i, totals in enumerate(code.transpose_four(rows)):
            at = builder.add(builder.mul(builder.add(first_row, I64(i)), pitch), start)
            code.store(4, at, totals)
