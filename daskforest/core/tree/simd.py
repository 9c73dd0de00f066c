"""The two vector operations of the walk that Numba does not find by itself, in portable LLVM."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import config, types
from numba.core import cgutils
from numba.extending import intrinsic

from daskforest.core.arrays.vector_codegen import HAS_AVX512, Code, VectorType, define

LANES = 16 if HAS_AVX512 else 8
_INT8, _INT32, _INT64 = map(ir.IntType, (8, 32, 64))
_VECTOR = ir.VectorType(_INT32, LANES)
# For each set of eight lanes, written as bits: those lanes, and then the others.
_IS_OTHER = ~np.arange(2**8)[:, None] >> np.arange(8) & 1
_ORDERS = np.argsort(_IS_OTHER, kind="stable").astype(np.uint8).tobytes()


def set_aside_in_numpy(lists: np.ndarray, start: int, n_kept: int, n_aside: int) -> int:
    """Part LANES pairs by the sign of their second members. Returns how many are negative.

    The pairs come from the first two lines of `lists` (int32), at `start`. They go back there
    at `n_kept`, or if negative to the next two at `n_aside`; the rest of each vector is filler.
    """
    pairs = lists[:2, start : start + LANES].copy()
    is_negative = pairs[1] < 0
    for line, at, is_chosen in (0, n_kept, ~is_negative), (2, n_aside, is_negative):
        chosen = np.flatnonzero(is_chosen)
        filler = np.arange(len(chosen), LANES) if HAS_AVX512 else np.flatnonzero(~is_chosen)
        lists[line : line + 2, at : at + LANES] = pairs[:, np.append(chosen, filler)]
    return int(is_negative.sum())


def _compress(context: Any, builder: Any, values: Any, is_chosen: Any) -> Any:
    """The chosen lanes first, and then any filler."""
    if HAS_AVX512:
        declared = ir.FunctionType(_VECTOR, [_VECTOR, is_chosen.type, _VECTOR])
        name = f"llvm.experimental.vector.compress.v{LANES}i32"
        function = cgutils.get_or_insert_function(builder.module, declared, name)
        return builder.call(function, [values, is_chosen, values])
    orders = context.insert_const_bytes(builder.module, _ORDERS, "lane_orders")
    orders = builder.bitcast(orders, ir.VectorType(_INT8, LANES).as_pointer())
    bits = builder.zext(builder.bitcast(is_chosen, _INT8), _INT64)
    order = builder.zext(builder.load(builder.gep(orders, [bits]), align=1), _VECTOR)
    result = _VECTOR(None)
    for lane in map(_INT32, range(LANES)):  # LLVM knows this as one permutation
        value = builder.extract_element(values, builder.extract_element(order, lane))
        result = builder.insert_element(result, value, lane)
    return result


def _generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    lists = context.make_array(signature.args[0])(context, builder, args[0])
    start, n_kept, n_aside = args[1:]

    def vector_at(line: int, index: Any) -> Any:
        first = builder.mul(builder.extract_value(lists.shape, 1), _INT64(line))
        address = builder.gep(lists.data, [builder.add(first, index)])
        return builder.bitcast(address, _VECTOR.as_pointer())

    pairs = [builder.load(vector_at(line, start), align=4) for line in (0, 1)]
    is_kept, is_negative = (builder.icmp_signed(op, pairs[1], _VECTOR(None)) for op in (">=", "<"))
    for first_line, index, is_chosen in (0, n_kept, is_kept), (2, n_aside, is_negative):
        for line, values in enumerate(pairs, first_line):
            chosen = _compress(context, builder, values, is_chosen)
            builder.store(chosen, vector_at(line, index), align=4)
    return builder.ctpop(builder.zext(builder.bitcast(is_negative, ir.IntType(LANES)), _INT64))


@intrinsic
def _set_aside(_: Any, lists: Any, start: Any, n_kept: Any, n_aside: Any) -> Any:
    return types.int64(lists, types.int64, types.int64, types.int64), _generate


set_aside: Any = set_aside_in_numpy if config.DISABLE_JIT else _set_aside  # type: ignore[attr-defined]


def _split_types(splits: Any, links: VectorType) -> Any:
    kinds = splits.dtype.typeof("threshold"), types.int32, types.int32, types.int32
    return types.Tuple([VectorType(kind, links.lanes) for kind in kinds])


@define(_split_types)
def _take_splits(code: Code) -> Any:
    """A record's last four words are one load. They hold a float32 threshold too."""
    builder, links, n_words = code.builder, code.lanes(1), code.kinds[0].dtype.size // 4
    starts = [code.pointer(0, link, _INT32) for link in links]
    four = ir.VectorType(_INT32, 4).as_pointer()
    ends = [builder.bitcast(builder.gep(start, [_INT64(n_words - 4)]), four) for start in starts]
    fields = code.transpose([builder.load(end, align=4) for end in ends])
    reals = code.context.get_value_type(code.result[0])
    if n_words == 4:
        fields[0] = builder.bitcast(fields[0], reals)
    else:
        fields[0] = code.gather([code.pointer(0, link, reals.element) for link in links])
    return code.context.make_tuple(builder, code.result, fields)


@_take_splits
def take_splits(splits: np.ndarray, links: np.ndarray) -> tuple:
    """The thresholds, offsets, left and right children of a vector of `Unpacked.splits`."""
    taken = splits[links]
    return taken["threshold"], taken["offset"], *taken["children"].T
