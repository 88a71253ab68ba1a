"""Helpers for declaring PyMC variables near a fit."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.logprob.transforms import Transform
from pytensor.graph import Apply, Op
from pytensor.link.numba.dispatch.basic import generate_fallback_impl, numba_funcify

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
