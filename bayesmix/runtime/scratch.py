"""Memory for kernels, which is freed when the function that asked for it returns.

Numba counts references to arrays with atomic instructions, and on small data that costs as much
as the arithmetic. Kernels are therefore compiled without it. They cannot call ``np.empty`` or
return arrays: they write to their arguments, and take working memory from `scratch`.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import lower_builtin, type_callable
from numba.np.arrayobj import populate_array

_ALIGNMENT = 64


def scratch(shape: tuple[int, ...], dtype: Any = np.float64) -> Any:
    """An uninitialised array on a cache line, valid until the caller returns or repeats the call."""
    return np.empty(shape, dtype)


@type_callable(scratch)
def _type_scratch(context: Any) -> Any:
    def typer(shape: Any, dtype: Any = None) -> Any:
        return types.Array(types.float64 if dtype is None else dtype.dtype, len(shape), "C")

    return typer


def _call_libc(builder: Any, name: str, returns: Any, argument: Any) -> Any:
    kind = ir.FunctionType(returns, [argument.type])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), [argument])


def _free(builder: Any, slot: Any) -> None:
    _call_libc(builder, "free", ir.VoidType(), builder.load(slot))


@lower_builtin(scratch, types.VarArg(types.Any))
def _lower_scratch(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    kind, word = signature.return_type, cgutils.intp_t
    shape = cgutils.unpack_tuple(builder, values[0])
    strides = [word(kind.dtype.bitwidth // 8)]
    for size in reversed(shape):
        strides.insert(0, builder.mul(strides[0], size))

    slot = cgutils.alloca_once(builder, cgutils.voidptr_t)  # Null when the function is entered.
    vars(builder.function).setdefault("scratch_slots", []).append(slot)
    _free(builder, slot)
    size = builder.add(strides[0], word(_ALIGNMENT))
    builder.store(memory := _call_libc(builder, "malloc", cgutils.voidptr_t, size), slot)
    cgutils.guard_memory_error(context, builder, memory, "Out of memory in a compiled function.")

    skip = builder.and_(builder.neg(builder.ptrtoint(memory, word)), word(_ALIGNMENT - 1))
    array = context.make_array(kind)(context, builder)
    data = builder.bitcast(builder.gep(memory, [skip]), array.data.type)
    populate_array(array, data, shape, strides[1:], strides[-1], meminfo=None)
    return array._getvalue()


def free_on_return(function: Any) -> None:
    """Free an LLVM function's `scratch` on every way out of it."""
    for block in function.blocks:
        if isinstance(block.terminator, ir.Ret):
            builder = ir.IRBuilder(block)
            builder.position_before(block.terminator)
            for slot in vars(function).get("scratch_slots", []):
                _free(builder, slot)
