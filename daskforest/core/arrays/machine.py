"""Instructions that Numba does not find by itself, in portable LLVM. Only the loops use them."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

LANES = 16  # loops may run on to a multiple of this, so their buffers are padded
_I32, _I64 = ir.IntType(32), ir.IntType(64)


def _pointer(context: Any, builder: Any, kind: Any, array: Any, index: Any, to: Any = None) -> Any:
    """The address of the `index`-th element of a contiguous array, counted flat."""
    pointer = builder.gep(context.make_array(kind)(context, builder, array).data, [index])
    return pointer if to is None else builder.bitcast(pointer, to.as_pointer())


@intrinsic
def elements(_: Any, arrays: Any, index: Any) -> Any:
    """The tuple of each array's element at `index`."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pairs = zip(arrays, cgutils.unpack_tuple(builder, args[0]), strict=True)
        loaded = [builder.load(_pointer(context, builder, *pair, args[1])) for pair in pairs]
        return context.make_tuple(builder, signature.return_type, loaded)

    return types.Tuple([array.dtype for array in arrays])(arrays, types.uint64), generate


@intrinsic
def load_word(_: Any, octets: Any, index: Any) -> Any:
    """The 32 bits that start at any byte."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_pointer(context, builder, octets, *args, _I32), align=1)

    return types.uint32(octets, types.uint64), generate


@intrinsic
def add_quad(_: Any, sums: Any, at: Any, quad: Any) -> Any:
    """Add a tuple of four int64 to `sums[at : at + 4]` in one instruction."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        vector = ir.Constant(ir.VectorType(_I64, 4), None)
        for lane, value in enumerate(cgutils.unpack_tuple(builder, args[2])):
            vector = builder.insert_element(vector, value, _I32(lane))
        pointer = _pointer(context, builder, sums, args[0], args[1], vector.type)
        builder.store(builder.add(builder.load(pointer, align=8), vector), pointer, align=8)

    return types.none(sums, types.uint64, quad), generate


@intrinsic
def count_smaller(_: Any, keys: Any, n: Any, start: Any, base: Any, out: Any) -> Any:
    """For LANES keys from `start`: `base` plus how many of `keys[:n]` are smaller (31 bits)."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        vector = ir.VectorType(_I32, LANES)

        def spread(value: Any) -> Any:
            first = builder.insert_element(vector(None), value, _I32(0))
            return builder.shuffle_vector(first, first, vector(None))

        ours = builder.load(_pointer(context, builder, keys, args[0], args[2], vector), align=4)
        counts = cgutils.alloca_once_value(builder, spread(args[3]))
        with cgutils.for_range(builder, args[1]) as loop:
            other = builder.load(_pointer(context, builder, keys, args[0], loop.index))
            smaller = builder.sext(builder.icmp_signed("<", spread(other), ours), vector)
            builder.store(builder.sub(builder.load(counts), smaller), counts)
        target = _pointer(context, builder, out, args[4], args[2], vector)
        builder.store(builder.load(counts), target, align=4)

    return types.none(keys, types.int64, types.uint64, types.uint32, out), generate
