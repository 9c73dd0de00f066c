"""How the core is compiled: every Numba option, and a cache that is safe to share.

Each decorated function is also ordinary Python, which is what runs under NUMBA_DISABLE_JIT=1.
"""

import hashlib
import logging
import threading
from collections.abc import Callable
from functools import cache, singledispatch, wraps
from pathlib import Path
from types import FunctionType
from typing import Any, TypeVar

import numba
import numpy as np
from numba.core import event
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.extending import overload, register_jitable

Index = Any  # an integer of whichever width and sign suits a loop
Function = TypeVar("Function", bound=Callable[..., Any])

# Without the runtime, array views carry no reference counts; nothing compiled may allocate.
_OPTIONS: Any = {"error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}
_compiling = threading.Lock()
_kernels: dict[tuple, Callable[..., Any]] = {}


class _StepLibrary(JITCodeLibrary):
    """Numba optimises and assembles each callee, and again inside every caller above it. A step
    only ever runs inside a kernel, so leaving all that to the kernel compiles much sooner."""

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


class _StepCompiler(Compiler):
    def compile_extra(self, function: FunctionType) -> Any:
        self.state.flags.no_compile = True
        self.state.library = _StepLibrary(self.state.targetctx.codegen(), function.__qualname__)
        result = super().compile_extra(function)
        if not self.state.flags.forceinline:
            result.library.get_function(result.fndesc.llvm_func_name).add_function_attribute(
                "noinline"
            )
        handle = object().__sizeof__  # Numba files each callee under a unique built-in function
        self.state.targetctx.insert_user_function(handle, result.fndesc, [result.library])
        return result._replace(entry_point=handle)


_CALLED = {**_OPTIONS, "pipeline_class": _StepCompiler, "forceinline": False}
_INLINED: Any = {**_CALLED, "forceinline": True}


def step(function: Function) -> Function:
    """Let kernels call `function`."""
    return register_jitable(**_INLINED)(function)


def subroutine(function: Function) -> Function:
    """A step that is called rather than inlined, so its loops have the registers to themselves."""
    return register_jitable(**_CALLED)(function)


def compiled_as(loop: Callable[..., Any]) -> Callable[[Function], Function]:
    """Give a NumPy array operation the loop that stands for it in kernels."""

    def register(operation: Function) -> Function:
        overload(operation, jit_options=_INLINED, strict=False)(lambda *args: loop)
        return operation

    return register


def varies(default: Callable[..., Any]) -> Any:
    """A step with a version for each named tuple that may be its first argument.

    Add versions with `.register`. A kernel compiles only the one that it meets.
    """
    generic = singledispatch(default)
    overload(generic, jit_options=_INLINED, strict=False)(
        lambda *args: generic.dispatch(args[0].instance_class)
    )
    return generic


def kernel(function: Function) -> Function:
    """An entry point: compiled on first use, cached on disk, and run without the GIL."""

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
                _kernels[key] = _compile(function, tuple(map(numba.typeof, args)))
    return _kernels[key]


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


@cache
def _compile(function: FunctionType, signature: tuple) -> Callable[..., Any]:
    # Numba names cache files after the function. Processes racing to add different signatures
    # to one file corrupt it, and edits to a callee go unnoticed, so the name covers both.
    digest = hashlib.sha256(_core_source() + repr(signature).encode()).hexdigest()[:16]
    twin = FunctionType(function.__code__, function.__globals__, closure=function.__closure__)
    twin.__qualname__ = f"{function.__qualname__}_{digest}"
    try:
        dispatcher = numba.njit(nogil=True, cache=True, **_OPTIONS)(twin)
    except RuntimeError:  # no writable folder
        dispatcher = numba.njit(nogil=True, **_OPTIONS)(twin)
    with event.install_listener("numba:compile", _CompileNotice()):
        dispatcher.compile(signature)
    return dispatcher.overloads[signature].entry_point


@cache
def _core_source() -> bytes:
    return b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.rglob("*.py")))


class _CompileNotice(event.Listener):
    given = False

    def on_start(self, _: event.Event) -> None:
        if not _CompileNotice.given:
            _CompileNotice.given = True
            logging.getLogger("daskforest").warning(
                "daskforest is compiling its kernels for this machine; later runs reuse them."
            )

    def on_end(self, _: event.Event) -> None:
        pass
