"""A quicker way to compile steps, on the versions of Numba that it is tested on.

Numba links, optimises and assembles each callee, and again inside every caller above it. A step
only ever runs inside a kernel, so leaving all that to the kernel compiles sooner, in less memory.
That takes Numba's internals. Other versions get the same kernels through its public API alone.
"""

import os
from types import FunctionType
from typing import Any

import numba

TESTED_VERSIONS = {(0, 68)}


def step_options() -> dict[str, Any]:
    if numba.version_info.short not in TESTED_VERSIONS or os.environ.get("DASKFOREST_PLAIN_NUMBA"):
        return {}
    from numba.core.codegen import JITCodeLibrary
    from numba.core.compiler import Compiler

    class StepLibrary(JITCodeLibrary):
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

    return {"pipeline_class": StepCompiler}
