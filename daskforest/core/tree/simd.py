"""The vector operations that only prediction uses, in portable LLVM.

They are for the int32 vectors of a `vectorised_int32` loop.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from daskforest.core.arrays.vector_codegen import HAS_AVX512, I32, I64, Code, VectorType, define

_BYTES = ir.VectorType(ir.IntType(8), 8)
# For each set of eight lanes, written as bits: those lanes, and then the others.
_IS_OTHER = ~np.arange(2**8)[:, None] >> np.arange(8) & 1
_ORDERS = np.argsort(_IS_OTHER, kind="stable").astype(np.uint8).tobytes()


def _compress(code: Code, values: Any, is_chosen: Any, bits: Any) -> Any:
    """One register's chosen lanes, and then any filler."""
    builder, kind = code.builder, values.type
    if HAS_AVX512:
        declared = ir.FunctionType(kind, [kind, is_chosen.type, kind])
        name = f"llvm.experimental.vector.compress.v{kind.count}i32"
        function = cgutils.get_or_insert_function(builder.module, declared, name)
        return builder.call(function, [values, is_chosen, values])
    orders = code.context.insert_const_bytes(builder.module, _ORDERS, "lane_orders")
    orders = builder.bitcast(orders, _BYTES.as_pointer())
    order = builder.zext(builder.load(builder.gep(orders, [bits]), align=1), kind)
    return code.permute(values, order)


@define(lambda out, n, values, is_chosen: types.int64)
def _append(code: Code) -> Any:
    builder, n, vectors = code.builder, code.argument(1, types.int64), code.args[2:]
    registers = [vectors] if HAS_AVX512 else zip(*map(code.halves, vectors), strict=True)
    for values, is_chosen in registers:
        bits = builder.zext(builder.bitcast(is_chosen, ir.IntType(values.type.count)), I64)
        code.store(0, n, _compress(code, values, is_chosen, bits))
        n = builder.add(n, builder.ctpop(bits))
    return n


@_append
def append(out: np.ndarray, n: int, values: np.ndarray, is_chosen: np.ndarray) -> int:
    """Put the chosen values after the first n of `out`, and return how many that makes.

    It may spoil as many places after the n as there are values.
    """
    chosen = values[is_chosen]
    out[n : n + len(chosen)] = chosen
    return n + len(chosen)


@define(lambda values: values)
def _running_total(code: Code) -> Any:
    [sums] = code.args
    n = sums.type.count
    for gap in (2**power for power in range(n.bit_length() - 1)):
        earlier = code.shuffle(sums.type(None), sums, [*range(n - gap, 2 * n - gap)])
        sums = code.builder.add(sums, earlier)
    return sums


@_running_total
def running_total(values: np.ndarray) -> np.ndarray:
    return values.cumsum(dtype=values.dtype)


def _split_types(splits: Any, links: VectorType) -> Any:
    kinds = splits.dtype.typeof("threshold"), types.int32, types.int32, types.int32
    return types.Tuple([VectorType(kind, links.lanes) for kind in kinds])


@define(_split_types)
def _take_splits(code: Code) -> Any:
    """A record's last four words are one load. They hold a float32 threshold too."""
    builder, n_words = code.builder, code.kinds[0].dtype.size // 4
    words = code.pointer(0, I64(0), I32)
    starts = [builder.gep(words, [builder.mul(at, I64(n_words // 2))]) for at in code.lanes(1)]
    four = ir.VectorType(I32, 4).as_pointer()
    ends = [builder.bitcast(builder.gep(start, [I64(n_words - 4)]), four) for start in starts]
    fields = code.transpose([builder.load(end, align=4) for end in ends])
    reals = code.context.get_value_type(code.result[0])
    if n_words == 4:
        fields[0] = builder.bitcast(fields[0], reals)
    else:
        fields[0] = code.gather([builder.bitcast(at, reals.element.as_pointer()) for at in starts])
    return code.context.make_tuple(builder, code.result, fields)


@_take_splits
def take_splits(splits: np.ndarray, links: np.ndarray) -> tuple:
    """The thresholds, offsets, left and right children of a vector of `Unpacked.splits`."""
    taken = splits[links >> 1]
    return taken["threshold"], taken["offset"], *taken["children"].T
