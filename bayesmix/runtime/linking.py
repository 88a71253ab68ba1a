"""Compiled functions that call each other by address.

Numba copies a callee into each of its callers and optimises it again there. Here a function is
compiled once for each signature, and its callers refer to its machine code by a symbol. A cache entry
lists those symbols, so that loading it loads its callees first.
"""

import gc
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, update_wrapper
from importlib import import_module
from inspect import unwrap
from types import MethodType
from typing import Any, NamedTuple

from llvmlite import binding
from numba.core import cgutils, compiler, types
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target
from numba.core.typing.templates import AbstractTemplate, AttributeTemplate, infer_getattr, signature
from numba.extending import lower_builtin

from bayesmix.runtime import cache as disk
from bayesmix.runtime.ahead import start_planned
from bayesmix.runtime.compiler import OPTIONS, KernelCompiler

type Kinds = tuple[Any, ...]


class MachineCode(NamedTuple):
    address: int
    returns: Any
    library: Any  # It owns the memory at the address.


class _Call(NamedTuple):
    """A call in compiled code, of a module's function or, with no module, of its first argument's method."""

    module: str | None
    name: str
    kinds: Kinds
    returns: Any

    @property
    def symbol(self) -> str:
        return "bayesmix_" + disk.digest(self.module, self.name, str(self.kinds), str(self.returns))

    def link(self) -> bool:
        """Point the symbol at the callee. Returns whether that still has the type that the call expects."""
        owner = self.kinds[0].instance_class if self.module is None else import_module(self.module)
        callee = _FUNCTIONS.get((self.module, self.name)) or getattr(owner, self.name, None)
        if not isinstance(callee, Linked) or (code := callee.compiled(self.kinds)).returns != self.returns:
            return False
        binding.add_symbol(self.symbol, code.address)
        _CALLS[self.symbol] = self
        return True

    def emit(self, context: Any, builder: Any, values: Any) -> Any:
        self.link()
        convention = context.call_conv
        shape = convention.get_function_type(self.returns, self.kinds)
        callee = cgutils.get_or_insert_function(builder.module, shape, self.symbol)
        status, result = convention.call_function(builder, callee, self.returns, self.kinds, values)
        with cgutils.if_unlikely(builder, status.is_error):
            convention.return_status_propagate(builder, status)
        return result


_FUNCTIONS: dict[tuple[str | None, str], "Linked"] = {}
_CALLS: dict[str, _Call] = {}


@cache
def _announce() -> None:
    print("bayesmix: compiling for this machine; later runs reuse the result.", file=sys.stderr)


@contextmanager
def _without_collection() -> Iterator[None]:
    """Compiling makes millions of objects, and looking for garbage among them takes a sixth of its time."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


def cached(name: str, build: Callable[[], tuple[Any, Any]]) -> Any:
    """The content of a cache entry, with its callees linked. `build` gives a library and that content."""

    def load() -> Any:
        calls, content = disk.read(name) or ([], None)
        return content if all(call.link() for call in calls) else None

    if (content := load()) is None:
        _announce()
        start_planned()
        with disk.claimed(name), _without_collection():
            if (content := load()) is None:
                library, content = build()
                declared = (function.name for function in library._final_module.functions)
                disk.write(name, ([_CALLS[symbol] for symbol in declared if symbol in _CALLS], content))
    return content


class Linked:
    """A function that compiled code calls by address. From Python it runs as it is written."""

    def __init__(self, function: Callable[..., Any]) -> None:
        update_wrapper(self, function := unwrap(function))
        self.function, self._place = function, (function.__module__, function.__qualname__)
        self._compiled: dict[Kinds, MachineCode] = {}
        _FUNCTIONS[self._place] = self

    def __call__(self, *arguments: Any) -> Any:
        return self.function(*arguments)

    def __get__(self, owner: Any, _: Any = None) -> Any:
        return self if owner is None else MethodType(self, owner)

    def __reduce__(self) -> str:
        return self.function.__qualname__

    @property
    def _numba_type_(self) -> Any:
        return types.Function(_template(*self._place))

    def compiled(self, kinds: Kinds) -> MachineCode:
        """The machine code for arguments of these numba types."""
        with global_compiler_lock:
            if kinds not in self._compiled:
                self._compiled[kinds] = self._load(kinds)
            return self._compiled[kinds]

    def call(self, kinds: Kinds) -> _Call:
        return _Call(*self._place, kinds, self.compiled(kinds).returns)

    def _load(self, kinds: Kinds) -> MachineCode:
        context, built = cpu_target.target_context, []

        def build() -> tuple[Any, Any]:
            flags = cpu_target.options.parse_as_flags(
                compiler.Flags(), OPTIONS | {"nopython": True, "no_cpython_wrapper": True}
            )
            flags.no_compile = True
            result = compiler.compile_extra(
                context.typing_context, context, self.function, kinds, None, flags, {}, None, KernelCompiler
            )
            built.append(result.library)
            code = result.library.serialize_using_object_code()
            return result.library, (code, result.fndesc.llvm_func_name, result.signature.return_type)

        context.refresh()
        code, name, returns = cached(disk.fingerprint(self.function, kinds), build)
        library = built[0] if built else context.codegen().unserialize_library(code)
        return MachineCode(library.get_pointer_to_function(name), returns, library)


@cache
def _template(module: str | None, name: str) -> type:
    """How numba types and lowers a `_Call`."""

    class Template(AbstractTemplate):
        key = f"bayesmix:{module}:{name}"

        def generic(self, args: Any, kws: Any) -> Any:
            # Without `unliteral`, each constant that a caller passes would cost a compilation of its own.
            kinds = tuple(map(types.unliteral, args))
            if module is not None:
                return signature(_FUNCTIONS[module, name].compiled(kinds).returns, *kinds)
            code = getattr(self.this.instance_class, name).compiled((self.this, *kinds))
            return signature(code.returns, *kinds, recvr=self.this)

    @lower_builtin(Template.key, types.VarArg(types.Any))
    def call(context: Any, builder: Any, sig: Any, values: Any) -> Any:
        return _Call(module, name, sig.args, sig.return_type).emit(context, builder, values)

    cpu_target.target_context.refresh()
    return Template


@infer_getattr
class _Methods(AttributeTemplate):
    """A function assigned in the body of a ``NamedTuple`` class is a method in compiled code too."""

    key = types.BaseNamedTuple

    def generic_resolve(self, owner: Any, name: str) -> Any:
        if not isinstance(getattr(owner.instance_class, name, None), Linked):
            return None
        return types.BoundFunction(_template(None, name), owner)
