"""Instructions that Numba does not find by itself, in portable LLVM. Only the loops use them."""

import math
import mmap
from functools import cache
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

LANES = 16  # elementwise loops run on to a multiple of this
PADDING = 64  # the most that a loop reads or writes past the end; buffers have this to spare
ENTRANTS, KNOCKOUT_LANES = 32, 16
_intrinsic: Any = intrinsic  # callers leave out the first argument, the typing context
_I32, _I64 = ir.IntType(32), ir.IntType(64)


def buffer(*shape: int, dtype: Any) -> np.ndarray:
    """Space whose every line starts a cache line and has PADDING to spare.

    Pages that are never written to cost nothing, so buffers can be sized for the worst case.
    """
    length = (shape[-1] + PADDING + 31) & -32 | 16  # 16 x odd, so lines do not share cache sets
    shape = *shape[:-1], length
    size = math.prod(shape) * np.dtype(dtype).itemsize
    # NumPy would ask for huge pages, and every line's unused end would fill most of one.
    pages = mmap.mmap(-1, size + 64, access=mmap.ACCESS_COPY) if size >= 2**22 else None
    octets = np.empty(size + 64, np.uint8) if pages is None else np.frombuffer(pages, np.uint8)
    start = -octets.ctypes.data % 64
    return octets[start : start + size].view(dtype).reshape(shape)


def _pointer(context: Any, builder: Any, kind: Any, array: Any, index: Any, to: Any = None) -> Any:
    """The address of the `index`-th element of a contiguous array, counted flat."""
    pointer = builder.gep(context.make_array(kind)(context, builder, array).data, [index])
    return pointer if to is None else builder.bitcast(pointer, to.as_pointer())


def _spread(builder: Any, value: Any, lanes: int) -> Any:
    first = builder.insert_element(ir.VectorType(value.type, lanes)(None), value, _I32(0))
    return builder.shuffle_vector(first, first, ir.VectorType(_I32, lanes)(None))


def _pick(builder: Any, a: Any, b: Any, lanes: list[int]) -> Any:
    return builder.shuffle_vector(a, b, ir.VectorType(_I32, len(lanes))(lanes))


@_intrinsic
def elements(_: Any, arrays: Any, index: Any) -> Any:
    """The tuple of each array's element at `index`."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pairs = zip(arrays, cgutils.unpack_tuple(builder, args[0]), strict=True)
        loaded = [builder.load(_pointer(context, builder, *pair, args[1])) for pair in pairs]
        return context.make_tuple(builder, signature.return_type, loaded)

    return types.Tuple([array.dtype for array in arrays])(arrays, types.uint64), generate


@_intrinsic
def load_word(_: Any, octets: Any, index: Any) -> Any:
    """The 32 bits that start at any byte."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_pointer(context, builder, octets, args[0], args[1], _I32), align=1)

    return types.uint32(octets, types.uint64), generate


class _Quad(types.Type):
    """Four int64 in one register."""


_QUAD, _QUAD_VECTOR = _Quad("quad"), ir.VectorType(_I64, 4)
register_model(_Quad)(lambda manager, kind: models.PrimitiveModel(manager, kind, _QUAD_VECTOR))


@_intrinsic
def load_quad(_: Any, table: Any, at: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(
            _pointer(context, builder, table, args[0], args[1], _QUAD_VECTOR), align=8
        )

    return _QUAD(table, types.uint64), generate


@_intrinsic
def add_quad(_: Any, sums: Any, at: Any, quad: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        pointer = _pointer(context, builder, sums, args[0], args[1], _QUAD_VECTOR)
        builder.store(builder.add(builder.load(pointer, align=8), args[2]), pointer, align=8)

    return types.none(sums, types.uint64, quad), generate


@_intrinsic
def count_smaller(_: Any, keys: Any, n: Any, start: Any, base: Any, out: Any) -> Any:
    """For LANES keys from `start`: `base` plus how many of `keys[:n]` are smaller (31 bits)."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        vector = ir.VectorType(_I32, LANES)

        ours = builder.load(_pointer(context, builder, keys, args[0], args[2], vector), align=4)
        counts = cgutils.alloca_once_value(builder, _spread(builder, args[3], LANES))
        with cgutils.for_range(builder, args[1]) as loop:
            other = builder.load(_pointer(context, builder, keys, args[0], loop.index))
            smaller = builder.sext(
                builder.icmp_signed("<", _spread(builder, other, LANES), ours), vector
            )
            builder.store(builder.sub(builder.load(counts), smaller), counts)
        target = _pointer(context, builder, out, args[4], args[2], vector)
        builder.store(builder.load(counts), target, align=4)

    return types.none(keys, types.int64, types.uint64, types.uint32, out), generate


@_intrinsic
def bits_within(_: Any, keys: Any, start: Any, low: Any, span: Any) -> Any:
    """One bit for each of 64 keys from `start`: whether it is from `low` to `low + span`."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointer = _pointer(context, builder, keys, args[0], args[1], ir.VectorType(_I32, 64))
        distance = builder.sub(builder.load(pointer, align=4), _spread(builder, args[2], 64))
        within = builder.icmp_unsigned("<=", distance, _spread(builder, args[3], 64))
        return builder.bitcast(within, _I64)

    return types.uint64(keys, types.uint64, types.uint32, types.uint32), generate


@_intrinsic
def lowest_bit(_: Any, bits: Any) -> Any:
    """The place of the lowest bit that is set."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.cttz(args[0], cgutils.true_bit)

    return types.uint64(types.uint64), generate


@_intrinsic
def population(_: Any, bits: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.ctpop(args[0])

    return types.uint64(types.uint64), generate


@cache
def _parting_orders(lanes: int) -> bytes:
    """For each set of chosen lanes: their 32-bit words, and then the other lanes' in reverse."""
    words, orders = np.arange(8, dtype=np.uint8).reshape(lanes, -1), []
    for bits in range(2**lanes):
        chosen = (bits >> np.arange(lanes)) % 2 == 1
        orders += [words[chosen], words[~chosen][::-1]]
    return np.concatenate(orders).tobytes()


@_intrinsic
def part_eight(_: Any, values: Any, start: Any, bits: Any, out: Any, front: Any, back: Any) -> Any:
    """Copy eight values: those that `bits` chooses from `front` on, and the rest downwards from
    `back`. It spoils what lies between, which must be a multiple of eight places."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        source, at, chosen, target, low, high = args
        lanes, words = 256 // values.dtype.bitwidth, ir.VectorType(_I32, 8)
        orders = context.insert_const_bytes(builder.module, _parting_orders(lanes), f"part{lanes}")
        orders = builder.bitcast(orders, ir.VectorType(ir.IntType(8), 8).as_pointer())
        for first in range(0, 8, lanes):
            ours = builder.and_(builder.lshr(chosen, _I64(first)), _I64(2**lanes - 1))
            order = builder.zext(builder.load(builder.gep(orders, [ours]), align=1), words)
            place = _pointer(context, builder, values, source, builder.add(at, _I64(first)), words)
            loaded, parted = builder.load(place, align=4), words(None)
            for lane in map(_I32, range(8)):  # LLVM knows this as one permutation
                word = builder.extract_element(loaded, builder.extract_element(order, lane))
                parted = builder.insert_element(parted, word, lane)
            high = builder.sub(high, _I64(lanes))
            for end in (low, high):
                builder.store(parted, _pointer(context, builder, out, target, end, words), align=4)
            low, high = (builder.add(end, builder.ctpop(ours)) for end in (low, high))

    index = types.uint64
    return types.none(values, index, index, out, index, index), generate


@_intrinsic
def wrapped_extent(_: Any, keys: Any, n: Any, origin: Any) -> Any:
    """The least and greatest of `keys[:n] - origin`, modulo 2**32."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector, (array, size, start) = ir.VectorType(_I32, 8), args
        first = _spread(builder, builder.load(_pointer(context, builder, keys, array, _I64(0))), 8)
        origins = _spread(builder, start, 8)
        ends = {op: cgutils.alloca_once_value(builder, builder.sub(first, origins)) for op in "<>"}

        def better(op: str, a: Any, b: Any) -> Any:
            return builder.select(builder.icmp_unsigned(op, a, b), a, b)

        with cgutils.for_range_slice(builder, _I64(0), size, _I64(8)) as (i, _):
            left = _spread(builder, builder.trunc(builder.sub(size, i), _I32), 8)
            loaded = builder.load(_pointer(context, builder, keys, array, i, vector), align=4)
            real = builder.icmp_signed("<", vector(list(range(8))), left)
            values = builder.sub(builder.select(real, loaded, first), origins)
            for op, end in ends.items():
                builder.store(better(op, builder.load(end), values), end)
        results = []
        for op, end in ends.items():
            best = builder.load(end)
            for gap in (4, 2, 1):
                best = better(op, best, _pick(builder, best, best, [i ^ gap for i in range(8)]))
            results.append(builder.extract_element(best, _I32(0)))
        return context.make_tuple(builder, signature.return_type, results)

    return types.UniTuple(types.uint32, 2)(keys, types.int64, types.uint32), generate


@_intrinsic
def knock_out(_: Any, values: Any, first: Any, rounds: Any, out: Any, place: Any) -> Any:
    """KNOCKOUT_LANES items of `tournament`, from `first` in the flat `values`."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        tables = list(zip(rounds, cgutils.unpack_tuple(builder, args[2]), strict=True))
        floats = ir.VectorType(context.get_value_type(values.dtype), KNOCKOUT_LANES)

        def winner(match: int) -> Any:
            def entry(table: int, at: int) -> Any:
                return builder.load(_pointer(context, builder, *tables[table], _I64(at)))

            if match >= ENTRANTS:
                return _spread(builder, entry(2, match), KNOCKOUT_LANES)
            first, second = winner(2 * match), winner(2 * match + 1)
            at = builder.add(entry(0, match), args[1])
            ours = builder.load(_pointer(context, builder, values, args[0], at, floats), align=4)
            bar = _spread(builder, entry(1, match), KNOCKOUT_LANES)
            return builder.select(builder.fcmp_ordered("<=", ours, bar), first, second)

        result = winner(1)
        builder.store(result, _pointer(context, builder, out, args[3], args[4], result.type), 4)

    return types.none(values, types.int64, rounds, out, types.int64), generate


@_intrinsic
def cumulate_quad(_: Any, sums: Any, width: Any, column: Any, n: Any, out: Any) -> Any:
    """The running totals (0 to 2**52) of four columns of a flat table, as four rows of `out`."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        table, stride, first, size, target = args
        ints, floats = ir.VectorType(_I64, 4), ir.VectorType(ir.DoubleType(), 4)
        length = builder.extract_value(context.make_array(out)(context, builder, target).shape, 1)
        # Counting up from the bits of 2**52 makes each total a float but for that offset.
        total = cgutils.alloca_once_value(builder, ints([0x4330000000000000] * 4))
        with cgutils.for_range_slice(builder, _I64(0), size, _I64(4)) as (start, _):
            rows = []
            for i in range(4):
                at = builder.add(builder.mul(builder.add(start, _I64(i)), stride), first)
                cell = builder.load(_pointer(context, builder, sums, table, at, ints), align=8)
                builder.store(builder.add(builder.load(total), cell), total)
                shifted = builder.bitcast(builder.load(total), floats)
                rows.append(builder.fsub(shifted, floats([2.0**52] * 4)))
            pairs = [_pick(builder, rows[i], rows[i + 1], list(range(8))) for i in (0, 2)]
            for i in range(4):
                at = builder.add(builder.mul(builder.add(first, _I64(i)), length), start)
                pointer = _pointer(context, builder, out, target, at, floats)
                builder.store(
                    _pick(builder, pairs[0], pairs[1], list(range(i, 16, 4))), pointer, align=8
                )

    return types.none(sums, types.int64, types.int64, types.int64, out), generate
