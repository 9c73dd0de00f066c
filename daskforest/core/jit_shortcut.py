"""A better way to compile, on the versions of Numba that it is tested on.

Numba links, optimises and assembles each callee, and again inside every caller above it. A step
only ever runs inside a kernel, so leaving all that to the kernel compiles sooner, in less memory.
That takes Numba's internals. Other versions get the same results through its public API alone.
"""

import os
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
    from numba.core.compiler import Compiler

    class KernelLibrary(JITCodeLibrary):
        def _pass_builder(self) -> Any:
            options = llvm.create_pipeline_tuning_options(speed_level=3)
            options.loop_unrolling = False  # most loops are short, and pay for it in branches
            options.loop_vectorization, options.slp_vectorization = True, False
            return llvm.create_pass_builder(self._codegen._tm, options)

        def _optimize_functions(self, module: Any) -> None:
            module.data_layout = self._codegen._data_layout
            passes = llvm.create_new_module_pass_manager()
            passes.add_sroa_pass()
            passes.add_simplify_cfg_pass()
            passes.run(module, self._pass_builder())

        def _optimize_final_module(self) -> None:
            builder = self._pass_builder()
            builder.getModulePassManager().run(self._final_module, builder)

    class KernelCompiler(Compiler):
        def compile_extra(self, function: FunctionType) -> Any:
            codegen = self.state.targetctx.codegen()
            self.state.library = KernelLibrary(codegen, function.__qualname__)
            self.state.library.enable_object_caching()
            return super().compile_extra(function)

    class StepLibrary(KernelLibrary):
        def finalize(self) -> None:
            self._finalized = True

    class StepCompiler(Compiler):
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
