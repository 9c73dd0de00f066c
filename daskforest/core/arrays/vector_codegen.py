"""The Numba types and portable LLVM behind `vectors`. Nothing here runs uncompiled."""

import operator
from collections.abc import Callable, Sequence
from functools import partial
from itertools import batched
from typing import Any

import llvmlite.binding as llvm
import numba
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_model, type_callable

_FEATURES = numba.config.CPU_FEATURES or llvm.get_host_cpu_features().flatten()  # type: ignore[attr-defined]
HAS_AVX512, _HAS_FMA = "+avx512f" in _FEATURES, "+fma" in _FEATURES.split(",")
# Of 64 bits, in one register. Across two, LLVM would pack and unpack each mask.
LANES = 8 if HAS_AVX512 else 4
INT32_LANES = 16  # also where they span two, since fewer turns of a loop mispredict less
I32, I64 = ir.IntType(32), ir.IntType(64)
_MASK_TYPES = types.int32, types.int64


class VectorType(types.Type):
    def __init__(self, dtype: Any, lanes: int) -> None:
        self.dtype, self.lanes = dtype, lanes
        super().__init__(f"vector({dtype} x {lanes})")


@register_model(VectorType)
def _vector_model(manager: Any, kind: VectorType) -> Any:
    element = manager.lookup(kind.dtype).get_value_type()
    return models.PrimitiveModel(manager, kind, ir.VectorType(element, kind.lanes))


class _Run(types.Type):
    """Some places from `start`, in a loop that ends at `stop`."""

    def __init__(self, lanes: int) -> None:
        self.lanes = lanes
        super().__init__(f"run({lanes})")


class _Runs(types.SimpleIteratorType):
    pass


def _run_fields(lanes: int, moving: Callable) -> list:
    """Each lane's place less `stop` is kept in both widths of mask. LLVM drops any unused."""
    past = [(f"past_{kind}", moving(VectorType(kind, lanes))) for kind in _MASK_TYPES]
    return [("start", moving(types.int64)), ("stop", types.int64), *past]


@register_model(_Run)
def _run_model(manager: Any, kind: _Run) -> Any:
    return models.StructModel(manager, kind, _run_fields(kind.lanes, lambda field: field))


@register_model(_Runs)
def _runs_model(manager: Any, kind: Any) -> Any:
    fields = _run_fields(kind.yield_type.lanes, types.EphemeralPointer)
    return models.StructModel(manager, kind, fields)


class Code:
    """Writes the instructions of one call."""

    def __init__(self, context: Any, builder: Any, signature: Any, args: Any) -> None:
        self.context, self.builder, self.args = context, builder, args
        self.kinds, self.result = signature.args, signature.return_type

    def argument(self, number: int, kind: Any) -> Any:
        return self.convert(self.args[number], self.kinds[number], kind)

    def convert(self, value: Any, source: Any, kind: Any) -> Any:
        if not isinstance(kind, VectorType):
            return self.context.cast(self.builder, value, source, kind)
        if not isinstance(source, VectorType):
            return self.spread(self.convert(value, source, kind.dtype), kind.lanes)
        if source == kind:
            return value
        is_narrower = source.dtype.bitwidth < kind.dtype.bitwidth
        if _is_float(kind.dtype):
            resize = self.builder.fpext if is_narrower else self.builder.fptrunc
            cast = resize if _is_float(source.dtype) else self.builder.sitofp
        else:
            extend = self.builder.sext if source.dtype.signed else self.builder.zext
            cast = extend if is_narrower else self.builder.trunc
        return cast(value, self.context.get_value_type(kind))

    def spread(self, value: Any, lanes: int) -> Any:
        first = self.builder.insert_element(ir.VectorType(value.type, lanes)(None), value, I32(0))
        return self.shuffle(first, first, [0] * lanes)

    def shuffle(self, a: Any, b: Any, lanes: list[int]) -> Any:
        return self.builder.shuffle_vector(a, b, ir.VectorType(I32, len(lanes))(lanes))

    def join(self, parts: list) -> Any:
        """End to end. Their number is a power of two."""
        while len(parts) > 1:
            both = list(range(2 * parts[0].type.count))
            parts = [self.shuffle(a, b, both) for a, b in batched(parts, 2, strict=True)]
        return parts[0]

    def permute(self, values: Any, order: Any) -> Any:
        """`values[order]`, in a form that LLVM knows as one instruction."""
        result = values.type(None)
        for lane in map(I32, range(values.type.count)):
            value = self.builder.extract_element(values, self.builder.extract_element(order, lane))
            result = self.builder.insert_element(result, value, lane)
        return result

    def transpose(self, records: list) -> list:
        """From records of four words, a vector of each word. No word leaves its 128 bits, since
        shuffles that cross them are slow, and LLVM would choose those."""

        def interleave(a: Any, b: Any, start: int) -> Any:
            places = [at + start + turn // 2 for at in range(0, n, 4) for turn in range(4)]
            return self.shuffle(a, b, [place + turn % 2 * n for turn, place in enumerate(places)])

        n, vectors = len(records), [self.join(records[first::4]) for first in range(4)]
        for _ in range(2):
            vectors = [interleave(vectors[i], vectors[i + 2], at) for i in (0, 1) for at in (0, 2)]
        return vectors

    def transpose_four(self, vectors: Sequence) -> list:
        """From four columns of four or eight 64-bit numbers, their rows end to end."""
        a, b, c, d = vectors
        n = a.type.count
        pairs = []
        for rows in ([0, 2], [1, 3]) if n == 4 else ([0, 1, 4, 5], [2, 3, 6, 7]):
            lanes = [row + at for row in rows for at in (0, n)]
            pairs.append((self.shuffle(a, b, lanes), self.shuffle(c, d, lanes)))
        halves = [
            [pair + at for pair in range(start, start + n // 2, 2) for at in (0, 1, n, n + 1)]
            for start in (0, n // 2)
        ]
        return [self.shuffle(*two, lanes) for lanes in halves for two in pairs]

    def run(self, number: int) -> list:
        return cgutils.unpack_tuple(self.builder, self.args[number])

    def pointer(self, number: int, index: Any, to: Any) -> Any:
        """To an element of an array argument, whose last axis must be contiguous."""
        model = self.context.data_model_manager[self.kinds[number]]
        data = model.get(self.builder, self.args[number], "data")
        return self.builder.bitcast(self.builder.gep(data, [index]), to.as_pointer())

    def load(self, number: int, index: Any, kind: Any) -> Any:
        return self.builder.load(self.pointer(number, index, kind), align=1)

    def store(self, number: int, index: Any, value: Any) -> None:
        self.builder.store(value, self.pointer(number, index, value.type), align=1)

    def lanes(self, number: int) -> list:
        """Of a vector of indexes. Those of 32 bits come in pairs, as loads set a gather's pace."""
        builder, vector = self.builder, self.args[number]
        is_narrow = vector.type.element == I32
        if is_narrow:
            vector = builder.bitcast(vector, ir.VectorType(I64, vector.type.count // 2))
        words = [builder.extract_element(vector, I32(lane)) for lane in range(vector.type.count)]
        if not is_narrow:
            return [builder.zext(word, I64) for word in words]
        low, high = partial(builder.and_, rhs=I64(2**32 - 1)), partial(builder.lshr, rhs=I64(32))
        return [self._as_it_is(half(word)) for word in words for half in (low, high)]

    def _as_it_is(self, index: Any) -> Any:
        """Through empty assembly. LLVM would scale the index itself, which an address does free."""
        return self.builder.asm(ir.FunctionType(I64, [I64]), "", "=r,0", [index], side_effect=False)

    def gather(self, pointers: list) -> Any:
        """By plain loads, which beat the processors' own gather instructions."""
        vector = ir.VectorType(pointers[0].type.pointee, len(pointers))(None)
        for lane, pointer in enumerate(pointers):
            value = self.builder.load(pointer, align=1)
            vector = self.builder.insert_element(vector, value, I32(lane))
        return vector

    def halves(self, vector: Any) -> list:
        half = vector.type.count // 2
        return [self.shuffle(vector, vector, [*range(at, at + half)]) for at in (0, half)]

    def operate(self, symbol: str, kind: Any, a: Any, b: Any) -> Any:
        is_float = isinstance(_dtype(kind), types.Float)
        if symbol == ">>":
            return (self.builder.ashr if _dtype(kind).signed else self.builder.lshr)(a, b)
        if symbol in _ARITHMETIC:
            return getattr(self.builder, "f" * is_float + _ARITHMETIC[symbol])(a, b)
        if not is_float:
            return self.builder.icmp_signed(symbol, a, b)
        compare = self.builder.fcmp_unordered if symbol == "!=" else self.builder.fcmp_ordered
        return compare(symbol, a, b)

    def extreme(self, symbol: str, kind: Any, a: Any, b: Any) -> Any:
        return self.builder.select(self.operate(symbol, kind, a, b), a, b)


def define(typer: Callable, *kinds: Any) -> Callable:
    """From a function that writes a call's code, a decorator that gives a function that code."""

    def with_code(write: Callable[[Code], Any]) -> Callable:
        def attach(function: Callable) -> Callable:
            def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
                value = write(Code(context, builder, signature, args))
                return context.get_dummy_value() if value is None else value

            type_callable(function)(lambda context: typer)
            lower_builtin(function, *(kinds or [types.VarArg(types.Any)]))(lower)
            return function

        return attach

    return with_code


def _dtype(kind: Any) -> Any:
    return kind.dtype if isinstance(kind, VectorType) else types.unliteral(kind)


def _like(kind: Any, dtype: Any) -> Any:
    return VectorType(dtype, kind.lanes) if isinstance(kind, VectorType) else dtype


def _common(a: Any, b: Any) -> Any:
    vectors = {kind for kind in (a, b) if isinstance(kind, VectorType)}
    if not vectors:
        return _dtype(a) if _dtype(a) == _dtype(b) else max(_dtype(a), _dtype(b), key=_is_float)
    return vectors.pop() if len(vectors) == 1 else None


def _is_float(dtype: Any) -> bool:
    return isinstance(dtype, types.Float)


_ARITHMETIC = {"+": "add", "-": "sub", "*": "mul", "/": "div", "&": "and_", "|": "or_"}
_ARITHMETIC |= {"^": "xor", "<<": "shl", ">>": "ashr"}
_OPERATORS = {"add": "+", "iadd": "+", "sub": "-", "mul": "*", "truediv": "/", "and_": "&"}
_OPERATORS |= {"or_": "|", "xor": "^", "lshift": "<<", "rshift": ">>"}
_OPERATORS |= {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!="}


def _define_operator(function: Callable, symbol: str) -> None:
    def typer(a: Any, b: Any) -> Any:
        if VectorType in (type(a), type(b)) and (kind := _common(a, b)):
            return kind if symbol in _ARITHMETIC else _like(kind, types.boolean)

    def write(code: Code) -> Any:
        kind = _common(*code.kinds)
        return code.operate(symbol, kind, code.argument(0, kind), code.argument(1, kind))

    for pair in (VectorType, VectorType), (VectorType, types.Any), (types.Any, VectorType):
        define(typer, *pair)(write)(function)


for _name, _symbol in _OPERATORS.items():
    _define_operator(getattr(operator, _name), _symbol)


def _loaded(array: Any, i: Any) -> Any:
    return VectorType(array.dtype, i.lanes) if isinstance(i, _Run | VectorType) else None


@define(_loaded, types.Array, _Run)
def _load(code: Code) -> Any:
    return code.load(0, code.run(1)[0], code.context.get_value_type(code.result))


@define(lambda array, i, values: _loaded(array, i) and types.none, types.Array, _Run, types.Any)
def _store(code: Code) -> None:
    code.store(0, code.run(1)[0], code.argument(2, _loaded(*code.kinds[:2])))


@define(_loaded, types.Array, VectorType)
def _gather(code: Code) -> Any:
    element = code.context.get_value_type(code.result.dtype)
    return code.gather([code.pointer(0, index, element) for index in code.lanes(1)])


_load(operator.getitem)
_gather(operator.getitem)
_store(operator.setitem)


def vectorised(lanes: int) -> Callable:
    @define(lambda start, stop: _Runs(f"runs({lanes})", _Run(lanes)))
    def write(code: Code) -> Any:
        builder, start, stop = code.builder, *(code.argument(at, types.int64) for at in (0, 1))
        fields = [cgutils.alloca_once_value(builder, start), stop]
        for kind in _MASK_TYPES:
            first = code.convert(builder.sub(start, stop), types.int64, VectorType(kind, lanes))
            past = builder.add(first, first.type([*range(lanes)]))
            fields.append(cgutils.alloca_once_value(builder, past))
        return cgutils.make_anonymous_struct(builder, fields)

    return write


@lower_builtin("iternext", _Runs)
def _next_run(*call: Any) -> Any:
    code = Code(*call)
    builder, (counter, stop, *pasts) = code.builder, code.run(0)

    def advance(pointer: Any) -> Any:
        now = builder.load(pointer)
        lanes = now.type(code.kinds[0].yield_type.lanes)
        builder.store(builder.add(now, lanes, flags=["nsw"]), pointer)
        return now

    start = advance(counter)
    run = cgutils.make_anonymous_struct(builder, [start, stop, *map(advance, pasts)])
    return cgutils.make_anonymous_struct(builder, [run, builder.icmp_signed("<", start, stop)])


@define(lambda array, start, n: array.copy(layout=array.layout if array.ndim == 1 else "A"))
def window(code: Code) -> Any:
    builder, kind = code.builder, code.kinds[0]
    array = code.context.make_array(kind)(code.context, builder, code.args[0])
    last = kind.ndim - 1
    item_bytes = I64(code.context.get_abi_sizeof(array.data.type.pointee))
    array.data = builder.gep(array.data, [code.argument(1, types.int64)])
    array.shape = builder.insert_value(array.shape, code.argument(2, types.int64), last)
    array.strides = builder.insert_value(array.strides, item_bytes, last)
    return array._getvalue()


@define(lambda i, by: i)
def shifted(code: Code) -> Any:
    start, stop, *pasts = code.run(0)
    ends = [code.builder.add(end, code.argument(1, types.int64)) for end in (start, stop)]
    return cgutils.make_anonymous_struct(code.builder, ends + pasts)


@define(lambda i, values, neutral: values)
def within(code: Code) -> Any:
    builder, (_, _, narrow, wide) = code.builder, code.run(0)
    past = narrow if getattr(code.result.dtype, "bitwidth", 64) == 32 else wide
    inside = builder.icmp_signed("<", past, past.type(None))
    return builder.select(inside, code.args[1], code.argument(2, code.result))


@define(lambda value: VectorType(_dtype(value), INT32_LANES if value == types.int32 else LANES))
def broadcast(code: Code) -> Any:
    return code.argument(0, code.result)


@define(lambda condition, a, b: _common(_like(condition, _dtype(_common(a, b))), _common(a, b)))
def where(code: Code) -> Any:
    a, b = code.argument(1, code.result), code.argument(2, code.result)
    return code.builder.select(code.args[0], a, b)


def extreme(symbol: str) -> Callable:
    @define(_common)
    def write(code: Code) -> Any:
        kind = code.result
        return code.extreme(symbol, kind, code.argument(0, kind), code.argument(1, kind))

    return write


def reduction(symbol: str) -> Callable:
    @define(lambda values: values.dtype)
    def write(code: Code) -> Any:
        values, combine = code.args[0], code.operate if symbol == "+" else code.extreme
        while values.type.count > 1:
            values = combine(symbol, code.result, *code.halves(values))
        return code.builder.extract_element(values, I32(0))

    return write


@define(lambda values: values)
def floor(code: Code) -> Any:
    kind = code.args[0].type
    name = f"llvm.floor.v{LANES}f64" if isinstance(kind, ir.VectorType) else "llvm.floor.f64"
    declared = ir.FunctionType(kind, [kind])
    function = cgutils.get_or_insert_function(code.builder.module, declared, name)
    return code.builder.call(function, code.args)


@define(_common)
def divide(code: Code) -> Any:
    """LLVM moves the reciprocal out of a loop. The correction is Markstein's."""
    builder, a, b = code.builder, code.argument(0, code.result), code.argument(1, code.result)
    if not _HAS_FMA:
        return builder.fdiv(a, b)
    declared = ir.FunctionType(a.type, [a.type] * 3)
    fma = cgutils.get_or_insert_function(builder.module, declared, f"llvm.fma.v{LANES}f64")
    reciprocal = builder.fdiv(a.type([1.0] * LANES), b)
    rough = builder.fmul(a, reciprocal)
    remainder = builder.call(fma, [builder.fneg(rough), b, a])
    return builder.call(fma, [remainder, reciprocal, rough])


@define(lambda values: _like(values, types.int64))
def truncate(code: Code) -> Any:
    return code.builder.fptosi(code.args[0], code.context.get_value_type(code.result))


def conversion(dtype: type) -> Callable:
    @define(lambda values: _like(values, numba.from_dtype(dtype)))
    def write(code: Code) -> Any:
        return code.argument(0, code.result)

    return write


def view(dtype: type) -> Callable:
    @define(lambda values: _like(values, numba.from_dtype(dtype)))
    def write(code: Code) -> Any:
        return code.builder.bitcast(code.args[0], code.context.get_value_type(code.result))

    return write


@define(lambda table, i, columns: types.none)
def store_rows(code: Code) -> None:
    pairs = zip(cgutils.unpack_tuple(code.builder, code.args[2]), code.kinds[2], strict=True)
    parts = [code.convert(*pair, _loaded(*code.kinds[:2])) for pair in pairs]
    start = code.builder.mul(code.run(1)[0], I64(len(parts)))
    for number, rows in enumerate(code.transpose_four(parts)):
        code.store(0, code.builder.add(start, I64(number * LANES)), rows)
