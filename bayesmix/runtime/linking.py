"""Calling a kernel from another library's compiled code.

Numba would copy the kernel into each of its callers and optimise it again there, which for a PyMC
model takes many times longer than compiling the model itself. This calls the machine code instead.
"""

import hashlib
from typing import Any

import numba
from llvmlite import binding
from numba.core import cgutils
from numba.extending import intrinsic


def by_address(kernel: Any, *examples: Any) -> Any:
    """A function for jitted code that runs `kernel` on arguments like `examples`.

    Code from numba's cache finds the kernel by a name, so call this in every process that loads it.
    """
    kinds = tuple(map(numba.typeof, examples))
    kernel.compile(kinds)
    compiled = kernel.overloads[kinds]
    returns = compiled.signature.return_type
    symbol = (
        "bayesmix_" + hashlib.sha256(f"{kernel.__module__}.{kernel.__name__}{kinds}".encode()).hexdigest()
    )
    binding.add_symbol(symbol, compiled.library.get_pointer_to_function(compiled.fndesc.llvm_func_name))

    def emit(context: Any, builder: Any, signature: Any, packed: Any) -> Any:
        convention = context.call_conv
        callee = cgutils.get_or_insert_function(
            builder.module, convention.get_function_type(returns, kinds), symbol
        )
        status, result = convention.call_function(
            builder, callee, returns, kinds, cgutils.unpack_tuple(builder, packed[0])
        )
        with cgutils.if_unlikely(builder, status.is_error):
            convention.return_status_propagate(builder, status)
        return result

    @intrinsic
    def call(context: Any, *given: Any) -> Any:
        for kind, wanted in zip(given, kinds, strict=True):
            if getattr(wanted, "layout", "A") == "C" and kind.layout != "C":
                return None
        return returns(numba.types.StarArgTuple.from_types(given)), emit

    return call
