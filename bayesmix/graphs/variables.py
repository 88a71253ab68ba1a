"""Helpers for declaring PyMC variables near a fit."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.logprob.transforms import Transform
from pymc.pytensorf import constant_fold
from pytensor.compile import SharedVariable
from pytensor.graph import Apply, Op
from pytensor.graph.traversal import explicit_graph_inputs
from pytensor.link.numba.dispatch.basic import generate_fallback_impl, numba_funcify

from bayesmix.data.table import Table, as_table
from bayesmix.runtime.arrays import Floats


class Around(Transform):
    """Measure a variable from `centre`, in `steps` of about its posterior's width.

    Samplers jitter their starts by 1 and begin with steps of that size, whatever the data's units.
    """

    name = "around"

    def __init__(self, centre: Floats, steps: Floats | float, ndim_supp: int = 1) -> None:
        self.centre, self.steps, self.ndim_supp = (
            centre,
            np.broadcast_to(steps, centre.shape).copy(),
            ndim_supp,
        )

    def forward(self, value: Any, *inputs: Any) -> Any:
        return (value - self.centre) / self.steps

    def backward(self, value: Any, *inputs: Any) -> Any:
        return self.centre + self.steps * value

    def log_jac_det(self, value: Any, *inputs: Any) -> Any:
        return pt.as_tensor(np.log(self.steps).sum(axis=tuple(range(-self.ndim_supp, 0))))


def core(tensor: Any, ndim: int) -> Any:
    """A parameter without the leading axes of length 1 that PyMC gives it."""
    if not all(tensor.type.broadcastable[:-ndim]):
        raise ValueError(
            "The fused likelihood takes one mixture for all rows. Use pm.Mixture if it varies by row."
        )
    return tensor.squeeze(tuple(range(tensor.ndim - ndim)))


class _Unmasked(pt.TensorType):
    """Stores masked cells as NaN. ``pm.set_data`` masks gaps, and numba refuses a mask or overlooks it."""

    def filter(self, data: Any, *arguments: Any, **options: Any) -> Any:
        return super().filter(np.ma.filled(data, np.nan), *arguments, **options)


def observed_rows(observed: Any) -> tuple[Any, Table]:
    """What a likelihood is to observe, and its present values. A tensor, such as ``pm.Data``, stays one."""
    symbolic = isinstance(observed, pt.TensorVariable)
    if isinstance(observed, SharedVariable) and observed.dtype.startswith("float"):
        observed.container.type = _Unmasked(observed.dtype, observed.type.shape)
    values = observed.eval(mode="FAST_COMPILE") if symbolic else observed
    if np.ndim(values) != 2:
        raise ValueError("observed must be rows x features. Give one feature as observed[:, None].")
    if symbolic:
        return observed, as_table(np.where(np.isposinf(values), np.nan, values), allow_missing=True)
    table = as_table(values, allow_missing=True)
    return np.where(np.isnan(table.values), np.inf, table.values), table


def lengths(tensor: Any) -> tuple[int | None, ...]:
    """A tensor's shape, with None for a length that is known only once its graph is called."""
    tensor = pt.as_tensor(tensor)
    if None not in tensor.type.shape or next(iter(explicit_graph_inputs([tensor])), None) is not None:
        return tensor.type.shape
    folded = constant_fold(list(tensor.shape), raise_not_constant=False)
    return tuple(int(pt.as_tensor(length).eval(mode="FAST_COMPILE")) for length in folded)


def check_shapes(reason: str, **parameters: tuple[Any, tuple[int | None, ...]]) -> None:
    """Refuse a parameter whose last axes have other lengths than those paired with it."""
    for name, (tensor, wanted) in parameters.items():
        found = lengths(tensor)
        pairs = zip(found[::-1], wanted[::-1], strict=False)
        if len(found) < len(wanted) or any(None not in pair and pair[0] != pair[1] for pair in pairs):
            raise ValueError(f"{name} has shape {found}. With {reason} it must have shape {wanted}.")


def started_at(
    name: str, start: Floats, kind: Any, *arguments: Any, transform: Any, dims: Any = ("component", "feature")
) -> Any:
    """A variable with independent entries, whose chains start at `start`."""
    return pm.CustomDist(
        name,
        *arguments,
        dist=lambda first, second, size: kind.dist(first, second, size=size),
        logp=lambda value, first, second: pm.logp(kind.dist(first, second), value),
        support_point=lambda *_: pt.as_tensor(start),
        transform=transform,
        dims=dims,
        class_name=kind.__name__,
    )


class _Seeded(Op):
    """A vector from a Python function of a seed, for each of an array of seeds."""

    def __init__(self, draw: Callable[[int], Floats], length: int) -> None:
        self.draw, self.length = draw, length

    def make_node(self, *inputs: Any) -> Any:
        return Apply(self, inputs, [pt.tensor(dtype="float64", shape=(*inputs[0].type.shape, self.length))])

    def infer_shape(self, *arguments: Any) -> Any:
        return [(*arguments[-1][0], self.length)]

    def perform(self, node: Any, inputs: Any, output_storage: Any) -> None:
        seeds = np.asarray(inputs[0])
        output_storage[0][0] = np.reshape(
            [self.draw(int(seed)) for seed in seeds.flat], (*seeds.shape, self.length)
        )


@numba_funcify.register(_Seeded)
def _in_python(op: _Seeded, node: Any = None, **_: Any) -> Any:
    # PyTensor warns that Python is slow, but this runs only once for each draw from the prior.
    with warnings.catch_warnings(action="ignore"):
        return generate_fallback_impl(op, node)


def seeded(draw: Callable[[int], Floats], length: int, size: Any) -> Any:
    """A random vector whose draws come from ``draw(seed)``."""
    return _Seeded(draw, length)(pm.Uniform.dist(0, 2**31, size=size))
