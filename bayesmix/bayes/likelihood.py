"""PyTensor operations whose values and gradients come from the compiled pass.

Their inputs are a mixture's free parameters, as `bayesmix.bayes.gradients` describes them.
"""

import hashlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numba
import numpy as np
import pytensor.tensor as pt
from numba.extending import register_jitable
from pytensor.gradient import DisconnectedType, grad_not_implemented
from pytensor.graph import Apply, Op, ancestors, node_rewriter
from pytensor.link.numba.dispatch.basic import numba_njit, register_funcify_and_cache_key
from pytensor.tensor.rewriting.basic import register_specialize

from bayesmix.bayes.gradients import row_densities, row_gradient, statistics_term
from bayesmix.distributions.traits import n_noise
from bayesmix.fitting.e_step import Block
from bayesmix.runtime.arrays import Floats
from bayesmix.runtime.compiled import by_address

# Examples of arguments, by number of axes: outputs are contiguous, and inputs have any layout.
_OUT = [np.empty((2,) * axes) for axes in (1, 2, 3)]
_IN = [np.empty((4,) * axes)[..., ::2] for axes in (1, 2, 3)]
_ROWS = Block(_IN[1], _IN[0])


def _described(value: Any) -> Any:
    """A model's types and numbers in full, for a cache key."""
    if isinstance(value, tuple):
        return [type(value).__name__, *map(_described, value)]
    return np.asarray(value).tolist()


# The features of a row, the lines and the width of the second array, the noise's weights, and the number of
# clusters if the model fixes it.
type Sizes = tuple[int, int, int, int, int]


@register_jitable
def _check_components(sizes: Sizes, first: Floats, second: Floats) -> None:
    """Kernels trust their arguments, and a graph's shapes can change from one call to the next."""
    _, lines, width, _, n_clusters = sizes
    if len(first) == 0 or (n_clusters and len(first) != n_clusters) or len(second) != len(first):
        raise ValueError("The mixture's parameters differ in their number of components, or have none.")
    if first.shape[1] != width or second.shape[1] != lines or second.shape[2] != width:
        raise ValueError("The mixture's parameters have another number of features than its rows had.")


@register_jitable
def _check_rows(sizes: Sizes, weights: Floats, first: Floats, second: Floats, values: Floats) -> None:
    _check_components(sizes, first, second)
    if len(weights) != len(first) + sizes[3]:
        raise ValueError("A mixture needs one weight for each component, and one more for any noise.")
    if values.shape[1] != sizes[0]:
        raise ValueError("The rows have another number of features than the mixture's parameters.")


class _Compiled(Op):
    """An operation that calls one kernel, under numba or from Python."""

    __props__ = ("key",)

    def __init__(self, model: Any, first: int, second: int) -> None:
        """`first` and `second` are the lines of the parameter array where the two arrays begin."""
        self.model = model
        self.at = first, second, model.new_parameters(1).shape[1], model.new_statistics(1).shape[1]
        width, noise = model.new_parameters(1).shape[2], n_noise(model)
        features, lines = getattr(model, "n_features", width), getattr(model, "lines", 1)
        self.sizes = int(features), lines, width, noise, int(model.n_clusters) if noise else 0
        fields = _described(model)
        sources = numba.typeof(model), Path(__file__).read_bytes()
        self.key = hashlib.sha256(f"{type(self).__name__}{sources}{fields}{self.at}".encode()).hexdigest()

    def __str__(self) -> str:
        return type(self).__name__

    def function(self) -> Callable[..., Any]:
        """The operation, as a function for numba to compile."""
        raise NotImplementedError

    def perform(self, node: Any, inputs: Sequence[Any], output_storage: Any) -> None:
        if "_jitted" not in vars(self):
            self._jitted = numba_njit(self.function(), final_function=True)
        found = self._jitted(*inputs)
        for storage, value in zip(output_storage, found if len(output_storage) > 1 else [found], strict=True):
            storage[0] = value

    def __getstate__(self) -> Any:
        return {name: value for name, value in vars(self).items() if name != "_jitted"}


@register_funcify_and_cache_key(_Compiled)
def _under_numba(op: _Compiled, node: Any = None, **_: Any) -> tuple[Any, str]:
    return numba_njit(op.function()), op.key


def _tensors(*values: Any) -> list[Any]:
    return [pt.as_tensor(value).astype("float64") for value in values]


def _along(tensor: Any) -> Any:
    return pt.tensor(dtype="float64", shape=tensor.type.shape[:1])


class RowDensities(_Compiled):
    """(weights, first, second, rows) to each row's log density, with its label summed out."""

    gufunc_signature = "(w),(k,d),(k,l,d),(n,f)->(n)"

    def function(self) -> Callable[..., Any]:
        model, at, sizes = self.model, self.at, self.sizes
        call = by_address(row_densities, model, at, *_IN, _ROWS, _OUT[0])

        def run(weights: Floats, first: Floats, second: Floats, values: Floats) -> Floats:
            _check_rows(sizes, weights, first, second, values)
            out = np.empty(len(values))
            call(model, at, weights, first, second, Block(values, values[:, 0]), out)  # It ignores weights.
            return out

        return run

    def make_node(self, *inputs: Any) -> Any:
        tensors = _tensors(*inputs)
        return Apply(self, tensors, [_along(tensors[3])])

    def infer_shape(self, *arguments: Any) -> Any:
        return [arguments[-1][3][:1]]

    def pullback(self, inputs: Any, outputs: Any, cotangents: Any) -> Any:
        gradients = _RowGradient(self.model, *self.at[:2])(*inputs, *cotangents, return_list=True)
        return [*gradients[:3], grad_not_implemented(self, 3, inputs[3])]


class _RowGradient(_Compiled):
    """With a weight for each row as a fifth input, the gradient of their weighted sum, and the densities."""

    def function(self) -> Callable[..., Any]:
        model, at, sizes = self.model, self.at, self.sizes
        call = by_address(row_gradient, model, at, *_IN, _ROWS, *_OUT, _OUT[0])

        def run(weights: Floats, first: Floats, second: Floats, values: Floats, shares: Floats) -> Any:
            _check_rows(sizes, weights, first, second, values)
            if len(shares) != len(values):
                raise ValueError("There must be one sample weight for each row.")
            out = np.zeros(weights.shape), np.zeros(first.shape), np.zeros(second.shape)
            densities = np.full(len(values), -np.inf)
            call(model, at, weights, first, second, Block(values, shares), out[0], out[1], out[2], densities)
            return out[0], out[1], out[2], densities

        return run

    def make_node(self, *inputs: Any) -> Any:
        tensors = _tensors(*inputs)
        return Apply(self, tensors, [*(tensor.type() for tensor in tensors[:3]), _along(tensors[3])])

    def infer_shape(self, *arguments: Any) -> Any:
        return [*arguments[-1][:3], arguments[-1][3][:1]]


@register_specialize
@node_rewriter([RowDensities])
def _densities_from_gradient(graph: Any, node: Any) -> Any:
    """Where a graph wants both, one pass gives the densities with their gradient."""
    for other, _ in graph.clients[node.inputs[0]]:
        twin = isinstance(other.op, _RowGradient) and other.inputs[:4] == node.inputs
        if twin and other.op.model is node.op.model and node.outputs[0] not in ancestors(other.inputs[4:]):
            return other.outputs[3:]
    return None


class StatisticsTerm(_Compiled):
    """(first, second, statistics) to each component's log-likelihood of them, and its two gradients.

    A conjugate prior is such a term, with pseudo-observations.
    """

    gufunc_signature = "(k,d),(k,l,d),(k,m,d)->(k),(k,d),(k,l,d)"

    def function(self) -> Callable[..., Any]:
        model, at, sizes = self.model, self.at, self.sizes
        call = by_address(statistics_term, model, at, *_IN[1:], _OUT[2], *_OUT)

        def run(first: Floats, second: Floats, statistics: Floats) -> Any:
            _check_components(sizes, first, second)
            if statistics.shape != (len(first), at[3], sizes[2]):
                raise ValueError("The statistics do not match the mixture's components.")
            out = np.zeros(first.shape[:1]), np.zeros(first.shape), np.zeros(second.shape)
            call(model, at, first, second, np.ascontiguousarray(statistics), out[0], out[1], out[2])
            return out

        return run

    def make_node(self, *inputs: Any) -> Any:
        tensors = _tensors(*inputs)
        return Apply(self, tensors, [_along(tensors[0]), tensors[0].type(), tensors[1].type()])

    def infer_shape(self, *arguments: Any) -> Any:
        first, second, _ = arguments[-1]
        return [first[:1], first, second]

    def pullback(self, inputs: Any, outputs: Any, cotangents: Any) -> Any:
        gradients = [grad_not_implemented(self, at, value) for at, value in enumerate(inputs)]
        if all(isinstance(cotangent.type, DisconnectedType) for cotangent in cotangents[1:]):
            gradients[:2] = cotangents[0][:, None] * outputs[1], cotangents[0][:, None, None] * outputs[2]
        return gradients
