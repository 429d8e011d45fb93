"""Numba's compiler, less the work that kernels have no use for."""

import gc
from collections.abc import Callable
from typing import Any

from numba.core import codegen, compiler


class KernelCompiler(compiler.Compiler):
    """Pauses the garbage collector, which would search the compiler's objects over and over."""

    def compile_extra(self, function: Callable[..., Any]) -> Any:
        was_enabled = gc.isenabled()
        gc.disable()
        try:
            return super().compile_extra(function)
        finally:
            if was_enabled:
                gc.enable()


class RuleCompiler(compiler.Compiler):
    """Stops at LLVM's plain code, which is optimised once, within the kernel that inlines it.

    Numba would optimise a rule and make machine code of it, and again within each of its callers.
    """

    def compile_extra(self, function: Callable[..., Any]) -> Any:
        self.state.library = _RuleLibrary(self.state.targetctx.codegen(), function.__qualname__)
        return super().compile_extra(function)


class _RuleLibrary(codegen.JITCodeLibrary):
    """Overrides two private steps of Numba's. If it drops them, compiling is only slower."""

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_specific(self) -> None:
        self._finalized = True
        self._get_module_for_linking()  # makes the copy that callers get
        for function in self.get_defined_functions():
            function.linkage = "available_externally"  # for which LLVM emits no machine code
        super()._finalize_specific()
