"""The vector instructions of the walk, in portable LLVM."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from daskforest.core.jit import compiled_as

PADDING = 64
ENTRANTS, KNOCKOUT_LANES = 32, 16
_intrinsic: Any = intrinsic  # callers leave out the first argument, the typing context
_I32, _I64 = ir.IntType(32), ir.IntType(64)


def _pointer(context: Any, builder: Any, kind: Any, array: Any, index: Any, to: Any = None) -> Any:
    """The address of the `index`-th element of a contiguous array, counted flat."""
    pointer = builder.gep(context.make_array(kind)(context, builder, array).data, [index])
    return pointer if to is None else builder.bitcast(pointer, to.as_pointer())


def _spread(builder: Any, value: Any, lanes: int) -> Any:
    first = builder.insert_element(ir.VectorType(value.type, lanes)(None), value, _I32(0))
    return builder.shuffle_vector(first, first, ir.VectorType(_I32, lanes)(None))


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


def _tournament(values: np.ndarray, first: int, n: int, rounds: tuple, out: np.ndarray) -> None:
    for start in range(0, n, KNOCKOUT_LANES):
        knock_out(values, first + start, rounds, out, start)


@compiled_as(_tournament)
def tournament(values: np.ndarray, first: int, n: int, rounds: tuple, out: np.ndarray) -> None:
    """For each of n items i, the winner of match 1.

    `rounds` is (offsets, bars, entrants). Match m goes to the winner of match 2m if
    `values[offsets[m] + first + i] <= bars[m]`, and otherwise to that of 2m + 1. From ENTRANTS
    on, the winner is `entrants[m]`.
    """
    (offsets, bars, entrants), match = rounds, np.ones(n, np.intp)
    while match[0] < ENTRANTS:
        match = 2 * match + ~(values[offsets[match] + first + np.arange(n)] <= bars[match])
    out[:n] = entrants[match]
