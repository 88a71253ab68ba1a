"""How this package uses numba.

Kernels are serial and release the GIL, so a thread pool can run them beside Dask or a ``fork``.
A kernel assigned in the body of a ``NamedTuple`` class is a method in compiled code as it is in
Python, which lets one loop serve every distribution. ``NUMBA_BOUNDSCHECK=1`` compiles them all with
bounds checks.
"""

from collections.abc import Callable
from functools import cached_property
from typing import Any, cast

import numba
from numba.core import types
from numba.core.caching import NullCache
from numba.core.compiler import CompileResult
from numba.core.registry import CPUDispatcher
from numba.extending import intrinsic, register_jitable

from bayesmix.runtime.cache import fingerprint
from bayesmix.runtime.compiler import OPTIONS, KernelCompiler, require_hooks
from bayesmix.runtime.linking import Linked, cached

require_hooks(CompileResult, "_reduce", "_rebuild")


class _EntryCache(NullCache):
    """Gives a dispatcher the code that unpacks Python's arguments for a kernel, compiling it if need be."""

    def __init__(self, function: Callable[..., Any], dispatcher: Any) -> None:
        self._function, self._compiler = function, dispatcher._compiler

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        def build() -> tuple[Any, Any]:
            built.append(result := self._compiler.compile(tuple(sig), None))
            target_context.remove_user_function(result.entry_point)  # The dispatcher adds it again.
            return result.library, result._reduce()

        built: list[Any] = []
        target_context.refresh()
        reduced = cached(fingerprint(self._function, tuple(sig)), build)
        return built[0] if built else CompileResult._rebuild(target_context, *reduced)


class Interpreted:
    """An object that cannot be compiled. A kernel that gets one first or second runs as it is written."""


class _Kernel(Linked):
    def __call__(self, *arguments: Any) -> Any:
        for argument in arguments[:2]:
            if isinstance(argument, Interpreted):
                return self.function(*arguments)
        return self._entry(*arguments)

    @cached_property
    def _entry(self) -> Any:
        def enter(*arguments):  # type: ignore[no-untyped-def]
            return self(*arguments)

        # Numba finds machine code by a symbol that it makes from these.
        enter.__module__, enter.__qualname__ = self.function.__module__, f"enter_{self.function.__name__}"
        options = OPTIONS | {"nopython": True, "nogil": True}
        dispatcher = CPUDispatcher(enter, targetoptions=options, pipeline_class=KernelCompiler)
        require_hooks(dispatcher, "_cache", "_compiler")
        dispatcher._cache = _EntryCache(self.function, dispatcher)
        return dispatcher


def kernel[F: Callable[..., Any]](function: F) -> F:
    """Compile a function at its first call, from Python or another kernel, and cache it."""
    return cast(F, _Kernel(function))


def inner[F: Callable[..., Any]](function: F) -> F:
    """Compile a function that only kernels call. From Python it runs as it is written."""
    return cast(F, Linked(function))


def inlined[F: Callable[..., Any]](function: F) -> F:
    """As `inner`, for a few lines in a hot loop, which LLVM copies into each caller."""
    vars(function)["is_inlined"] = True
    return cast(F, register_jitable(**OPTIONS, pipeline_class=KernelCompiler, forceinline=True)(function))


def ir_inline[F: Callable[..., Any]](function: F) -> F:
    """As `inlined`, for a function that returns a view or `scratch`: numba makes it a part of its caller."""
    # These are the marks by which numba knows such a function. From Python it runs as it is written.
    vars(function).update(py_func=function, targetoptions={"inline": "always"})
    return inlined(function)


def by_address(function: Any, *examples: Any) -> Any:
    """A function for another library's jitted code, which runs a kernel on arguments like `examples`.

    Code from that library's cache finds the kernel by a symbol, so call this in every process that loads it.
    """
    call = function.call(tuple(map(numba.typeof, examples)))
    call.link()

    def emit(context: Any, builder: Any, signature: Any, packed: Any) -> Any:
        return call.emit(context, builder, numba.core.cgutils.unpack_tuple(builder, packed[0]))

    @intrinsic
    def run(context: Any, *given: Any) -> Any:
        for kind, wanted in zip(given, call.kinds, strict=True):
            if getattr(wanted, "layout", "A") == "C" and kind.layout != "C":
                return None
        return call.returns(types.StarArgTuple.from_types(given)), emit

    return run
