"""How the core is compiled: every Numba option, and a cache that is safe to share.

Each decorated function is also ordinary Python, which is what runs under NUMBA_DISABLE_JIT=1.
"""

import gc
import hashlib
import inspect
import logging
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache, wraps
from pathlib import Path
from types import FunctionType
from typing import Any

import llvmlite.binding as llvm
import numba
import numpy as np
from numba import types
from numba.extending import models, overload, overload_method, register_jitable, register_model

from daskforest.core.jit_shortcut import pipelines

Index = Any  # an integer of whichever width and sign suits a loop

# Without the runtime, array views carry no reference counts; nothing compiled may allocate.
_OPTIONS: Any = {"error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}
_PIPELINES = pipelines()
_KERNEL: Any = _OPTIONS | _PIPELINES.kernel | {"nogil": True}
_CALLED: Any = _OPTIONS | _PIPELINES.step | {"forceinline": False}
_INLINED: Any = _CALLED | {"forceinline": True}

_kernels: dict[tuple, Callable[..., Any]] = {}
_with_methods: list[type] = []
_method_arities: dict[str, int] = {}
_compiling = threading.Lock()
if hasattr(os, "register_at_fork"):  # a child must not inherit Numba's locks from a compile
    os.register_at_fork(
        before=_compiling.acquire,
        after_in_parent=_compiling.release,
        after_in_child=_compiling.release,
    )

# Source is read as it is imported, since the files may be upgraded under a running process.
_sources = {str(path): path.read_bytes() for path in Path(__file__).parent.rglob("*.py")}


def step[Function: Callable](function: Function) -> Function:
    """Let kernels call `function`."""
    return register_jitable(**_INLINED)(_noted(function))


def subroutine[Function: Callable](function: Function) -> Function:
    """A step that is called rather than inlined, so its loops have the registers to themselves."""
    return register_jitable(**_CALLED)(_noted(function))


class _Whole(types.NamedTuple):
    """Passed to steps as one value. Numba would spell out every field of every array in it."""


class _WithMethods(_Whole):
    """A type of its own, so that other named tuples' fields are not taken for methods."""


@register_model(_Whole)
@register_model(_WithMethods)
class _WholeModel(models.TupleModel):
    def get_argument_type(self) -> Any:
        return self.get_value_type()

    def as_argument(self, builder: Any, value: Any) -> Any:
        return value

    from_argument = as_argument


def _type_of(value: Any) -> Any:
    if not hasattr(value, "_fields"):
        return numba.typeof(value)
    kind = _WithMethods if isinstance(value, tuple(_with_methods)) else _Whole
    return kind([*map(_type_of, value)], type(value))


def compiled_methods[Class: type](cls: Class) -> Class:
    """Let kernels call the methods of a named tuple. A kernel compiles only those that it meets."""
    _with_methods.append(cls)
    for name, member in vars(cls).items():
        if isinstance(member, FunctionType) and not name.startswith("_"):
            if name not in _method_arities:
                _register_method(name, member)
            if _method_arities[name] != _noted(member).__code__.co_argcount:
                raise TypeError(f"All compiled methods named {name} must take as many arguments.")
    return cls


def _register_method(name: str, example: FunctionType) -> None:
    def choose(self: Any, *args: Any) -> Any:
        return getattr(self.instance_class, name, None)

    choose.__signature__ = inspect.signature(example)  # type: ignore[attr-defined]
    options: Any = {"jit_options": _INLINED, "strict": False}
    overload_method(_WithMethods, name, **options)(choose)
    _method_arities[name] = example.__code__.co_argcount


def compiled_as[Function: Callable](loop: Callable[..., Any]) -> Callable[[Function], Function]:
    """Give a NumPy array operation the loop that stands for it in kernels."""

    def register(operation: Function) -> Function:
        overload(operation, jit_options=_INLINED, strict=False)(lambda *args: loop)
        return _noted(operation)

    return register


def kernel[Function: Callable](function: Function) -> Function:
    """An entry point: compiled on first use, cached on disk, and run without the GIL."""

    if function.__code__.co_filename in _sources:  # Numba itself watches any other kernel's file
        _noted(function)

    @wraps(function)
    def call(*args: Any) -> Any:
        return compiled_for(function, args)(*args)

    return call  # type: ignore[return-value]


def compiled_for(function: Callable[..., Any], args: tuple) -> Callable[..., Any]:
    """The kernel of `function` for arguments of just these types, which it does not check."""
    key = function, _shape_of(args)
    if key not in _kernels:
        with _compiling:
            if numba.config.DISABLE_JIT:  # type: ignore[attr-defined]
                _kernels[key] = np.errstate(all="ignore")(function)  # hashes overflow on purpose
            else:
                with _fewer_collections():
                    _kernels[key] = _compile(function, tuple(map(_type_of, args)))
    return _kernels[key]


@contextmanager
def _fewer_collections() -> Iterator[None]:
    """Compiling makes so many objects that collecting them as usual takes a fifth of its time."""
    usual = gc.get_threshold()
    gc.set_threshold(usual[0] and 50_000, 2, 1000)
    try:
        yield
    finally:
        gc.set_threshold(*usual)


class BoundKernels:
    """Runs functions as kernels that all take one first argument, whose type is found only once."""

    def __init__(self, first: tuple) -> None:
        self._first, self._kernels = first, dict[tuple, Callable[..., Any]]()

    def __call__(self, function: Callable[..., Any], *args: Any) -> Any:
        key = function, _shape_of(args)
        if key not in self._kernels:
            self._kernels[key] = compiled_for(function, (self._first, *args))
        return self._kernels[key](self._first, *args)


def read_only(array: np.ndarray) -> np.ndarray:
    """Arrays from the network are read-only; treating all inputs so saves a second compile."""
    view = array.view()
    view.flags.writeable = False
    return view


def _shape_of(args: tuple) -> tuple:
    """What decides the arguments' Numba types, at a fraction of the cost of finding those."""
    return type(args), *[
        (arg.dtype, arg.ndim, arg.flags.num)
        if isinstance(arg, np.ndarray)
        else _shape_of(arg)
        if isinstance(arg, tuple)
        else type(arg)
        for arg in args
    ]


def _noted[Function: Callable](function: Function) -> Function:
    _note_source(function.__code__.co_filename)
    return function


@cache
def _note_source(path: str) -> None:
    with suppress(OSError):  # typed at a prompt
        _sources[path] = Path(path).read_bytes()


def _code_digest() -> str:
    """Of all that the machine code depends on, but the types of the arguments."""
    config: Any = numba.config
    machine = llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten()
    build = numba.__version__, config.CPU_NAME, config.CPU_FEATURES, *machine
    return _digest(b"".join(_sources[path] for path in sorted(_sources)) + repr(build).encode())


def _digest(octets: bytes) -> str:
    return hashlib.sha256(octets).hexdigest()[:16]


@cache
def _compile(function: FunctionType, signature: tuple) -> Callable[..., Any]:
    # Numba names cache files after the function. Processes racing to add different signatures
    # to one file corrupt it, and edits to a callee go unnoticed, so the name covers both.
    code = _code_digest()
    twin = FunctionType(function.__code__, function.__globals__, closure=function.__closure__)
    twin.__qualname__ = f"{function.__qualname__}_{_digest(f'{code}{signature}'.encode())}"
    dispatcher = uncached = numba.njit(**_KERNEL)(twin)
    try:
        dispatcher = numba.njit(cache=True, **_KERNEL)(twin)
        _give_notice(code)
        dispatcher.compile(signature)
    except numba.NumbaError:
        raise
    except Exception:  # the cache is damaged, or cannot be written
        if signature not in dispatcher.overloads:
            with suppress(Exception):
                dispatcher.recompile()  # empties this kernel's cache, for the next process to fill
            dispatcher = uncached
            dispatcher.compile(signature)
    return dispatcher.overloads[signature].entry_point


@cache
def _give_notice(code: str) -> None:
    """Of all the processes that share a cache, only the first to compile this code says so."""
    folder = numba.njit(cache=True)(_digest).stats.cache_path
    with suppress(OSError):
        Path(str(folder), f"{code}.notice").touch(exist_ok=False)
        logging.getLogger("daskforest").warning(
            "daskforest is compiling its kernels for this machine; later runs reuse them."
        )
