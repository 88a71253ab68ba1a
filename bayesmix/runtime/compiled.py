"""How this package uses numba.

Kernels are serial and release the GIL, so a thread pool can run them beside Dask or a ``fork``.
A kernel assigned in the body of a ``NamedTuple`` class is a method in compiled code as it is in
Python, which lets one loop serve every distribution.
"""

from collections.abc import Callable
from functools import cache, partial
from typing import Any, cast

import numba
from numba.core import types
from numba.core.registry import CPUDispatcher
from numba.core.typing.templates import AbstractTemplate, AttributeTemplate, infer_getattr, signature
from numba.extending import lower_builtin, register_jitable

from bayesmix.runtime.cache import KernelCache
from bayesmix.runtime.scratch import ScratchCompiler

_OPTIONS = {"error_model": "numpy", "no_cfunc_wrapper": True, "_nrt": False}
_inner = partial(register_jitable, **_OPTIONS, pipeline_class=ScratchCompiler)


class _Kernel(CPUDispatcher):
    def get_call_template(self, args: Any, kws: Any) -> Any:
        # Otherwise each constant that a caller passes costs a compilation of its own.
        return super().get_call_template(tuple(map(types.unliteral, args)), kws)


def kernel[F: Callable[..., Any]](function: F) -> F:
    """Compile a function at its first call, from Python or another kernel, and cache it."""
    options = {**_OPTIONS, "nopython": True, "nogil": True}
    compiled = _Kernel(function, targetoptions=options, pipeline_class=ScratchCompiler)
    compiled._cache = KernelCache(function)
    return cast(F, compiled)


def inner[F: Callable[..., Any]](function: F) -> F:
    """Compile a function that only kernels call. From Python it runs as it is written."""
    return cast(F, _inner()(function))


def inlined[F: Callable[..., Any]](function: F) -> F:
    """As `inner`, for a few lines in a hot loop."""
    return cast(F, _inner(forceinline=True)(function))


def ir_inline[F: Callable[..., Any]](function: F) -> F:
    """As `inner`, for a function that returns a view or `scratch`: it becomes part of its caller."""
    return cast(F, numba.njit(inline="always")(function))


@cache
def _method_template(name: str) -> type:
    def compiled(arguments: Any) -> Any:
        method = getattr(arguments[0].instance_class, name)
        method.compile(arguments)
        return method.overloads[arguments]

    class Method(AbstractTemplate):
        key = f"bayesmix.{name}"

        def generic(self, args: Any, kws: Any) -> Any:
            found = compiled((self.this, *map(types.unliteral, args))).signature
            return signature(found.return_type, *found.args[1:], recvr=self.this)

    @lower_builtin(Method.key, types.VarArg(types.Any))
    def call(context: Any, builder: Any, sig: Any, values: Any) -> Any:
        callee = compiled(sig.args)
        context.add_linking_libs([callee.library])
        return context.call_internal(builder, callee.fndesc, sig, values)

    return Method


@infer_getattr
class _Methods(AttributeTemplate):
    key = types.BaseNamedTuple

    def generic_resolve(self, owner: Any, name: str) -> Any:
        if not isinstance(getattr(owner.instance_class, name, None), _Kernel):
            return None
        return types.BoundFunction(_method_template(name), owner)
