"""A value that holds `LANES` float64 numbers in vector registers, for use inside kernels.

The pass works on that many rows at once. Spelling this out keeps running sums in registers and
gives `exp` and `log` vector forms, neither of which the compiler manages from scalar loops.
Arithmetic operators work on these values, and a number beside one is repeated in every lane.
"""

import math
import operator
from collections.abc import Callable
from functools import reduce
from itertools import batched
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils, config, types
from numba.core.codegen import get_host_cpu_features
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import lower_builtin, models, register_model

from bayesmix.runtime.arrays import Floats
from bayesmix.runtime.compiled import inlined, ir_inline
from bayesmix.runtime.scratch import scratch

type Lanes = Any

# Several registers a value, so that four running sums keep the multipliers busy.
_FEATURES = get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
LANES, REGISTER = (32, 8) if "+avx512f" in _FEATURES else (8, 4)
MARGIN = 8  # The numbers that a line of a `workspace` has to spare.

_FLOATS = ir.VectorType(ir.DoubleType(), LANES)
_INTEGERS = ir.VectorType(ir.IntType(64), LANES)
FUSE = ("contract",)


class _LanesType(types.Type):
    pass


_lanes = _LanesType("lanes")


@register_model(_LanesType)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, front: Any) -> None:
        super().__init__(manager, front, _FLOATS)


def _floats(value: float) -> Any:
    return ir.Constant(_FLOATS, [value] * LANES)


def _integers(value: int) -> Any:
    return ir.Constant(_INTEGERS, [value] * LANES)


def _shuffle(builder: Any, vector: Any, picks: Any) -> Any:
    mask = ir.Constant(ir.VectorType(ir.IntType(32), len(picks)), list(picks))
    return builder.shuffle_vector(vector, vector, mask)


def broadcast(builder: Any, number: Any, width: int) -> Any:
    """Emit a vector that holds one number `width` times."""
    first = builder.insert_element(ir.VectorType(number.type, width)(None), number, ir.IntType(32)(0))
    return _shuffle(builder, first, [0] * width)


def _lower_argument(context: Any, builder: Any, kind: Any, value: Any) -> Any:
    if kind == _lanes:
        return value
    return broadcast(builder, context.cast(builder, value, kind, types.float64), LANES)


def _declare(key: Any, returns: Any, accepts: Callable[[Any], bool] = bool) -> None:
    def generic(self: Any, args: Any, kws: Any) -> Any:
        return returns(*map(types.unliteral, args)) if accepts(args) else None

    template = type("LanesTemplate", (AbstractTemplate,), {"key": key, "generic": generic})
    infer_global(key, types.Function(template))


def _operation(emit: Callable[..., Any], returns: Any = _lanes) -> Callable[..., Any]:
    """Turn a function that emits LLVM instructions on vectors into one that kernels can call."""
    _declare(emit, returns)
    lower_builtin(emit, types.VarArg(types.Any))(_lowering(emit))
    return emit


def _lowering(emit: Callable[..., Any]) -> Callable[..., Any]:
    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pairs = zip(signature.args, values, strict=True)
        return emit(builder, *(_lower_argument(context, builder, *pair) for pair in pairs))

    return lower


def _arithmetic(instruction: str, *operators: Any) -> None:
    lower = _lowering(lambda builder, a, b: getattr(builder, instruction)(a, b, flags=FUSE))
    for key in operators:
        _declare(key, _lanes, lambda args: _lanes in args)
        for pair in (_lanes, _lanes), (_lanes, types.Number), (types.Number, _lanes):
            lower_builtin(key, *pair)(lower)


_arithmetic("fadd", operator.add, operator.iadd)
_arithmetic("fsub", operator.sub, operator.isub)
_arithmetic("fmul", operator.mul, operator.imul)
_arithmetic("fdiv", operator.truediv)


def load(array: Floats, *index: int) -> Lanes:
    """The `LANES` numbers of a contiguous array that begin at an index."""
    raise TypeError("Lanes exist only inside kernels.")


def store(value: Lanes, array: Floats, *index: int) -> None:
    """Write a value where `load` would read it."""
    raise TypeError("Lanes exist only inside kernels.")


def address(context: Any, builder: Any, kinds: Any, values: Any, width: int = LANES) -> Any:
    """Emit a pointer to `width` numbers of an array, which `values` gives with the index of the first."""
    array = context.make_array(kinds[0])(context, builder, values[0])
    index = [context.cast(builder, *pair, types.intp) for pair in zip(values[1:], kinds[1:], strict=True)]
    if context.enable_boundscheck:
        for last in index[-1], builder.add(index[-1], index[-1].type(width - 1)):
            cgutils.get_item_pointer(context, builder, kinds[0], array, [*index[:-1], last], boundscheck=True)
    pointer = cgutils.get_item_pointer(context, builder, kinds[0], array, index)
    vector = ir.VectorType(ir.DoubleType(), width)
    return builder.bitcast(pointer, vector.as_pointer()) if width > 1 else pointer


_declare(load, _lanes, lambda args: args[0].layout == "C")
_declare(store, types.none, lambda args: args[1].layout == "C")


@lower_builtin(load, types.VarArg(types.Any))
def _load(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    return builder.load(address(context, builder, signature.args, values), align=8, typ=_FLOATS)


@lower_builtin(store, types.VarArg(types.Any))
def _store(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    builder.store(values[0], address(context, builder, signature.args[1:], values[1:]), align=8)
    return context.get_dummy_value()


@_operation
def repeat(builder: Any, value: Any) -> Any:
    """``repeat(x)``: one number in every lane."""
    return value


@_operation
def if_less(builder: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    """``if_less(a, b, then, otherwise)``: `then` in the lanes where a < b."""
    return builder.select(builder.fcmp_ordered("<", a, b), then, otherwise)


@_operation
def maximum(builder: Any, a: Any, b: Any) -> Any:
    """``maximum(a, b)``: the larger in each lane, and b where either is NaN."""
    return if_less(builder, b, a, a, b)


def folded(builder: Any, value: Any, width: int) -> Any:
    """Emit sums of a vector's halves until `width` numbers are left."""
    while (half := value.type.count // 2) >= width:
        low, high = (_shuffle(builder, value, range(at, at + half)) for at in (0, half))
        value = builder.fadd(low, high)
    return value


def _total(builder: Any, value: Any) -> Any:
    """``total(x)``: the sum of the lanes."""
    return builder.extract_element(folded(builder, value, 1), ir.IntType(32)(0))


total = _operation(_total, types.float64)


def _polynomial(builder: Any, x: Any, coefficients: list[float]) -> Any:
    """Horner's rule in x² on pairs of terms, whose chain of dependent steps is half as long as in x."""

    def fused(a: Any, b: Any, c: Any) -> Any:
        return builder.fadd(builder.fmul(a, b, flags=FUSE), c, flags=FUSE)

    pairs = [fused(x, _floats(odd), _floats(even)) for even, odd in batched(coefficients, 2)]
    square = builder.fmul(x, x)
    return reduce(lambda value, pair: fused(value, square, pair), reversed(pairs))


# Adding this to a small number rounds it to an integer, which the low bits then hold.
_ROUNDER = 1.5 * 2.0**52


@_operation
def exp(builder: Any, x: Any) -> Any:
    """``exp(x)`` for x up to 709, to 1e-13; 0 below -300, so that no product turns subnormal."""
    rounded = _polynomial(builder, x, [_ROUNDER, 1 / math.log(2)])
    whole = builder.fmul(builder.fsub(rounded, _floats(_ROUNDER)), _floats(math.log(2)), flags=FUSE)
    rest = builder.fsub(x, whole, flags=FUSE)
    series = _polynomial(builder, rest, [1 / math.factorial(power) for power in range(12)])
    exponent = builder.shl(builder.bitcast(rounded, _INTEGERS), _integers(52))
    value = builder.bitcast(builder.add(builder.bitcast(series, _INTEGERS), exponent), _FLOATS)
    return if_less(builder, x, _floats(-300.0), _floats(0.0), value)


@_operation
def log(builder: Any, x: Any) -> Any:
    """``log(x)`` for positive, normal x, to rounding error."""
    bits = builder.bitcast(x, _INTEGERS)
    # Split x into 2^e m with m between sqrt(1/2) and sqrt(2), where 2 atanh((m-1)/(m+1)) is quick.
    lowest = _integers(int(np.float64(math.sqrt(0.5)).view(np.int64)))
    exponent = builder.ashr(builder.sub(bits, lowest), _integers(52))
    mantissa = builder.bitcast(builder.sub(bits, builder.shl(exponent, _integers(52))), _FLOATS)
    ratio = builder.fdiv(builder.fsub(mantissa, _floats(1.0)), builder.fadd(mantissa, _floats(1.0)))
    series = _polynomial(builder, builder.fmul(ratio, ratio), [2 / n for n in range(1, 21, 2)])
    whole = builder.fmul(builder.sitofp(exponent, _FLOATS), _floats(math.log(2)))
    return builder.fadd(builder.fmul(ratio, series, flags=FUSE), whole, flags=FUSE)


@inlined
def padded(size: int) -> int:
    """The least multiple of `LANES` that holds `size` numbers."""
    return (size + LANES - 1) // LANES * LANES


@ir_inline
def workspace(lines: int, size: int) -> Floats:
    """An uninitialised array of `lines` lines with room for `size` numbers, laid out for speed.

    Lines begin on cache lines, and lie an odd number of them apart so as not to evict each other.
    """
    return scratch((lines, padded(size) + MARGIN))
