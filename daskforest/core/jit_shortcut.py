"""A better way to compile, on the versions of Numba that it is tested on.

Numba links, optimises and assembles each callee, and again inside every caller above it. A step
only ever runs inside a kernel, so leaving all that to the kernel compiles sooner, in less memory.
That takes Numba's internals. Other versions get the same results through its public API alone.
"""

import operator
import os
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from types import FunctionType
from typing import Any, NamedTuple

import llvmlite.binding as llvm
import numba

TESTED_VERSIONS = {(0, 68)}


class Pipelines(NamedTuple):
    """As options of `numba.njit`."""

    step: dict[str, Any]
    kernel: dict[str, Any]


def pipelines() -> Pipelines:
    if numba.version_info.short not in TESTED_VERSIONS or os.environ.get("DASKFOREST_PLAIN_NUMBA"):
        return Pipelines({}, {})
    from numba.core.codegen import JITCodeLibrary

    class KernelLibrary(JITCodeLibrary):
        def _optimize_functions(self, module: Any) -> None:
            module.data_layout = self._codegen._data_layout

        def _optimize_final_module(self) -> None:
            for function in self._final_module.functions:
                if function.name.startswith("_ZN7cpython"):  # it only unpacks the arguments
                    function.add_function_attribute("noinline")
                    function.add_function_attribute("optnone")
            options = llvm.create_pipeline_tuning_options(speed_level=3)
            options.loop_unrolling = False  # most loops are short, and pay for it in branches
            options.loop_vectorization, options.slp_vectorization = True, False
            builder = llvm.create_pass_builder(_without_gathers(self._codegen), options)
            builder.getModulePassManager().run(self._final_module, builder)

    class StepLibrary(KernelLibrary):
        def finalize(self) -> None:
            self._finalized = True

    compiler: Any = _compiler_without_references()

    class KernelCompiler(compiler):
        def compile_extra(self, function: FunctionType) -> Any:
            codegen = self.state.targetctx.codegen()
            self.state.library = KernelLibrary(codegen, function.__qualname__)
            self.state.library.enable_object_caching()
            with _types_remembered():
                return super().compile_extra(function)

    class StepCompiler(compiler):
        def compile_extra(self, function: FunctionType) -> Any:
            self.state.flags.no_compile = True
            self.state.library = StepLibrary(self.state.targetctx.codegen(), function.__qualname__)
            result = super().compile_extra(function)
            if not self.state.flags.forceinline:
                compiled = result.library.get_function(result.fndesc.llvm_func_name)
                compiled.add_function_attribute("noinline")
            handle = object().__sizeof__  # Numba files each callee under a unique built-in function
            libraries = list(dict.fromkeys([result.library, *result.library._linking_libraries]))
            self.state.targetctx.insert_user_function(handle, result.fndesc, libraries)
            return result._replace(entry_point=handle)

    return Pipelines({"pipeline_class": StepCompiler}, {"pipeline_class": KernelCompiler})


@contextmanager
def _types_remembered() -> Iterator[None]:
    """Numba resolves each call and attribute anew in every round of inference, and to lower it.

    Its compiler lock is held meanwhile, so no other program's code meets these patches.
    """
    from unittest.mock import patch

    from numba.core.types import BaseFunction, BoundFunction
    from numba.core.typing import BaseContext

    with (
        patch.object(BaseFunction, "get_call_type", _remembering(BaseFunction.get_call_type)),
        patch.object(BoundFunction, "get_call_type", _remembering(BoundFunction.get_call_type)),
        patch.object(BaseContext, "resolve_getattr", cache(BaseContext.resolve_getattr)),
    ):
        yield


def _remembering(get_call_type: Callable) -> Callable:
    @cache
    def resolve(function: Any, context: Any, args: tuple, kws: tuple) -> Any:
        return get_call_type(function, context, args, dict(kws))

    return lambda self, context, args, kws: resolve(self, context, (*args,), (*dict(kws).items(),))


@cache
def _without_gathers(codegen: Any) -> Any:
    """The machine to optimise for. Most x86 processors gather more slowly than they load."""
    if "+avx2" not in codegen._tm_features:
        return codegen._tm
    features = f"{codegen._tm_features},+prefer-no-gather,+prefer-no-scatter"
    target = llvm.Target.from_triple(llvm.get_process_triple())
    return target.create_target_machine(codegen._get_host_cpu_name(), features, opt=3)


def _compiler_without_references() -> type:
    """For code that counts no references, and has no closure or array expression."""
    from numba.core import analysis, compiler, ir, lowering, typed_passes, untyped_passes
    from numba.core.compiler_machinery import register_pass
    from numba.cpython import builtins
    from numba.extending import intrinsic

    class Lower(lowering.Lower):
        """Numba keeps variables on the stack, where LLVM would take each large tuple apart."""

        def _find_singly_assigned_variable(self) -> None:
            assigned = [
                (assignment.target.name, label)
                for label, block in self.blocks.items()
                for assignment in block.find_insts(ir.Assign)
            ]
            counts = Counter(name for name, _ in assigned)
            homes = {name: label for name, label in assigned if counts[name] == 1}
            dominators = analysis.compute_cfg_from_blocks(self.blocks).dominators()
            for label, names in analysis.compute_use_defs(self.blocks).usemap.items():
                for name in names & homes.keys():  # blocks are lowered in the order of their labels
                    if homes[name] >= label or homes[name] not in dominators[label]:
                        del homes[name]
            self._singly_assigned_vars, self._blk_local_varmap = set(homes), dict[str, Any]()

        def delvar(self, name: str) -> None:
            """There is nothing to release."""

    @register_pass(mutates_CFG=True, analysis_only=False)
    class Lowering(typed_passes.NativeLowering):
        _name, lowering_class = "daskforest_lowering", Lower

    unused = [
        untyped_passes.InlineClosureLikes,
        untyped_passes.WithLifting,
        typed_passes.InlineOverloads,
        typed_passes.NopythonRewrites,
        typed_passes.IRLegalization,  # which adds a `del` for each variable
    ]

    def of_two(comparison: Callable) -> Any:
        def write(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            return builtins.do_minmax(context, builder, signature.args, args, comparison)

        return intrinsic(lambda context, a, b: (context.unify_types(a, b)(a, b), write))

    # Numba compiles a function of its own for each signature of these.
    in_place = {"int": builtins.cast_int, "min": of_two(operator.lt), "max": of_two(operator.gt)}

    class Compiler(compiler.Compiler):
        def compile_extra(self, function: FunctionType) -> Any:
            names = in_place | function.__globals__
            twin = FunctionType(
                function.__code__, names, None, function.__defaults__, function.__closure__
            )
            twin.__qualname__ = function.__qualname__
            return super().compile_extra(twin)

        def define_pipelines(self) -> list:
            [manager] = super().define_pipelines()
            manager.passes = [
                (Lowering if one is typed_passes.NativeLowering else one, description)
                for one, description in manager.passes
                if one not in unused
            ]
            manager.finalize()
            return [manager]

    return Compiler
