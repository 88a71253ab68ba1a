"""Numba's compiler, adapted to kernels. This is where its private parts are overridden."""

from typing import Any

import numba
from llvmlite import binding
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import CompilerBase, DefaultPassBuilder
from numba.core.compiler_machinery import register_pass
from numba.core.lowering import Lower
from numba.core.typed_passes import NativeLowering

from bayesmix.runtime.scratch import free_on_return

OPTIONS = {"error_model": "numpy", "no_cfunc_wrapper": True, "_nrt": False}


def require_hooks(owner: Any, *names: str) -> None:
    """Fail if numba no longer has what is overridden here, since the override would do nothing."""
    if missing := [name for name in names if not hasattr(owner, name)]:
        raise ImportError(
            f"bayesmix relies on {missing[0]} of {owner!r}, which numba {numba.__version__} lacks. "
            "Install the version of numba that bayesmix asks for."
        )


require_hooks(Lower, "post_lower")
require_hooks(NativeLowering, "lowering_class")
require_hooks(JITCodeLibrary, "_optimize_functions", "_optimize_final_module")


class _Library(JITCodeLibrary):
    """Optimises once. Numba's two further rounds prune reference counts, which kernels do not have."""

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout

    def _optimize_final_module(self) -> None:
        builder = self._codegen._pass_builder()
        early = binding.create_new_module_pass_manager()
        early.add_always_inliner_pass()
        early.add_sroa_pass()
        early.add_simplify_cfg_pass()
        early.add_instruction_combine_pass()
        early.add_loop_rotate_pass()
        early.add_instruction_combine_pass()
        early.add_jump_threading_pass()
        early.run(self._final_module, builder)
        builder = self._codegen._pass_builder()
        builder.getModulePassManager().run(self._final_module, builder)


class _FreeingLower(Lower):
    def post_lower(self) -> None:
        super().post_lower()
        free_on_return(self.function)


@register_pass(mutates_CFG=True, analysis_only=False)
class _Lowering(NativeLowering):
    _name = "bayesmix_lowering"
    lowering_class = _FreeingLower

    def run_pass(self, state: Any) -> bool:
        state.library = _Library(state.targetctx.codegen(), state.func_id.func_qualname)
        state.library.enable_object_caching()
        return super().run_pass(state)


class KernelCompiler(CompilerBase):
    """Numba's pipeline, with `scratch` freed on every way out of a function."""

    def define_pipelines(self) -> list[Any]:
        pipeline = DefaultPassBuilder.define_nopython_pipeline(self.state)
        place = [step for step, _ in pipeline.passes].index(NativeLowering)
        pipeline.passes[place] = _Lowering, "lowering"
        pipeline.finalize()
        return [pipeline]
