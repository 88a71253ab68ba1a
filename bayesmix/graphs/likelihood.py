"""PyTensor operations whose values and gradients come from the compiled pass.

Their inputs are a mixture's free parameters, as `bayesmix.graphs.gradients` describes them.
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

from bayesmix.fitting.e_step import Block
from bayesmix.graphs.gradients import Layout, row_densities, statistics_term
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


# The features of a row, the free lines and their width, and the clusters beside the noise if there is any.
type Sizes = tuple[int, int, int, int]


@register_jitable
def _check_components(sizes: Sizes, free: Floats) -> None:
    """Kernels trust their arguments, and a graph's shapes can change from one call to the next."""
    if len(free) == 0 or (sizes[3] and len(free) != sizes[3]):
        raise ValueError("The mixture's parameters differ in their number of components, or have none.")
    if free.shape[1:] != sizes[1:3]:
        raise ValueError("The mixture's parameters have another number of features than its rows had.")


@register_jitable
def _check_rows(sizes: Sizes, weights: Floats, free: Floats, values: Floats) -> None:
    _check_components(sizes, free)
    if len(weights) != len(free) + (sizes[3] > 0):
        raise ValueError("A mixture needs one weight for each component, and one more for any noise.")
    if values.shape[1] != sizes[0]:
        raise ValueError("The rows have another number of features than the mixture's parameters.")


class _Compiled(Op):
    """An operation that calls one kernel, under numba or from Python."""

    __props__ = ("key",)

    def __init__(self, model: Any) -> None:
        self.model, free_lines, shape = model, model.free_lines, model.new_parameters(1).shape[1:]
        self.layout = Layout(free_lines, shape, model.new_statistics(1).shape[1:])
        self.sizes = model.n_features, len(free_lines), shape[1], model.mixing.n_clusters
        sources = numba.typeof(model), Path(__file__).read_bytes(), _described((model, self.layout))
        self.key = hashlib.sha256(f"{type(self).__name__}{sources}".encode()).hexdigest()

    def _row_densities(self) -> Any:
        return by_address(row_densities, self.model, self.layout, *_IN[::2], _ROWS, _OUT[0], *_OUT[::2])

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
    """(weights, free, rows) to each row's log density, with its label summed out."""

    gufunc_signature = "(w),(k,l,d),(n,f)->(n)"

    def function(self) -> Callable[..., Any]:
        model, layout, sizes, call = self.model, self.layout, self.sizes, self._row_densities()

        def run(weights: Floats, free: Floats, values: Floats) -> Floats:
            _check_rows(sizes, weights, free, values)
            out = np.full(len(values), -np.inf)
            rows = Block(values, np.ones(len(values)), np.empty(0, np.int64))
            call(model, layout, weights, free, rows, out, out[:0], np.empty((0, 0, 0)))
            return out

        return run

    def make_node(self, *inputs: Any) -> Any:
        tensors = _tensors(*inputs)
        return Apply(self, tensors, [_along(tensors[2])])

    def infer_shape(self, *arguments: Any) -> Any:
        return [arguments[-1][2][:1]]

    def pullback(self, inputs: Any, outputs: Any, cotangents: Any) -> Any:
        gradients = _RowGradient(self.model)(*inputs, *cotangents, return_list=True)
        return [*gradients[:2], grad_not_implemented(self, 2, inputs[2])]


class _RowGradient(_Compiled):
    """With a weight for each row as a fourth input, the gradient of their weighted sum, and the densities."""

    def function(self) -> Callable[..., Any]:
        model, layout, sizes, call = self.model, self.layout, self.sizes, self._row_densities()

        def run(weights: Floats, free: Floats, values: Floats, shares: Floats) -> Any:
            _check_rows(sizes, weights, free, values)
            if len(shares) != len(values):
                raise ValueError("There must be one sample weight for each row.")
            of_weights, of_free = np.zeros((2, *weights.shape)), np.zeros((2, *free.shape))
            out = np.full(len(values), -np.inf)
            # Statistics take no negative weights, so any such rows get a pass of their own.
            for side in range(1 + int((shares < 0).any())):
                rows = Block(values, np.maximum((1 - 2 * side) * shares, 0.0), np.empty(0, np.int64))
                call(model, layout, weights, free, rows, out, of_weights[side], of_free[side])
            return of_weights[0] - of_weights[1], of_free[0] - of_free[1], out

        return run

    def make_node(self, *inputs: Any) -> Any:
        tensors = _tensors(*inputs)
        return Apply(self, tensors, [tensors[0].type(), tensors[1].type(), _along(tensors[2])])

    def infer_shape(self, *arguments: Any) -> Any:
        return [*arguments[-1][:2], arguments[-1][2][:1]]


@register_specialize
@node_rewriter([RowDensities])
def _densities_from_gradient(graph: Any, node: Any) -> Any:
    """Where a graph wants both, one pass gives the densities with their gradient."""
    for other, _ in graph.clients[node.inputs[0]]:
        twin = isinstance(other.op, _RowGradient) and other.inputs[:3] == node.inputs
        if twin and other.op.model is node.op.model and node.outputs[0] not in ancestors(other.inputs[3:]):
            return other.outputs[2:]
    return None


class StatisticsTerm(_Compiled):
    """(free, statistics) to each component's log-likelihood of them, and its gradient.

    A conjugate prior is such a term, with pseudo-observations.
    """

    gufunc_signature = "(k,l,d),(k,m,d)->(k),(k,l,d)"

    def function(self) -> Callable[..., Any]:
        model, layout, sizes = self.model, self.layout, self.sizes
        call = by_address(statistics_term, model, layout, _IN[2], _OUT[2], *_OUT[::2])

        def run(free: Floats, statistics: Floats) -> Any:
            _check_components(sizes, free)
            if len(statistics) != len(free) or statistics.shape[1:] != layout.statistics:
                raise ValueError("The statistics do not match the mixture's components.")
            values, gradient = np.full(len(free), -np.inf), np.zeros(free.shape)
            call(model, layout, free, np.ascontiguousarray(statistics), values, gradient)
            return values, gradient

        return run

    def make_node(self, *inputs: Any) -> Any:
        tensors = _tensors(*inputs)
        return Apply(self, tensors, [_along(tensors[0]), tensors[0].type()])

    def infer_shape(self, *arguments: Any) -> Any:
        return [arguments[-1][0][:1], arguments[-1][0]]

    def pullback(self, inputs: Any, outputs: Any, cotangents: Any) -> Any:
        gradients = [grad_not_implemented(self, at, value) for at, value in enumerate(inputs)]
        if isinstance(cotangents[1].type, DisconnectedType):
            gradients[0] = cotangents[0][:, None, None] * outputs[1]
        return gradients
