"""The kernels behind the PyMC likelihood: log densities and gradients in a mixture's free parameters.

Those are the weights, with any noise's last, and an array (K, free lines, width) of the model's
`free_lines`: for Gaussians, the means and the stored covariances.
"""

from typing import NamedTuple

import numpy as np

from bayesmix.fitting.e_step import Block, clear, only_log_densities
from bayesmix.fitting.model import COUNT, WEIGHT, Model
from bayesmix.runtime.arrays import Floats, Ints
from bayesmix.runtime.compiled import inner, kernel
from bayesmix.runtime.scratch import scratch


class Layout(NamedTuple):
    """What compiled code must be told of a model's arrays."""

    free_lines: Ints
    parameters: tuple[int, int]  # The shape for one component.
    statistics: tuple[int, int]


@inner
def _fill(model: Model, free_lines: Ints, free: Floats, parameters: Floats) -> bool:
    clear(parameters)  # Lines that are neither free nor derived, such as a sampler's own, must be 0.
    for k in range(len(free)):
        for i in range(len(free_lines)):
            for j in range(free.shape[2]):
                parameters[k, free_lines[i], j] = free[k, i, j]
    return model.complete(parameters[: len(free)])


@inner
def _score(
    model: Model, free_lines: Ints, statistics: Floats, parameters: Floats, values: Floats, out: Floats
) -> None:
    gradient = scratch(parameters.shape)
    model.score(statistics, parameters, values, gradient)
    for k in range(len(out)):
        for i in range(len(free_lines)):
            for j in range(out.shape[2]):
                out[k, i, j] = gradient[k, free_lines[i], j]


@kernel
def row_densities(
    model: Model,
    layout: Layout,
    weights: Floats,
    free: Floats,
    block: Block,
    out: Floats,
    of_weights: Floats,
    of_free: Floats,
) -> None:
    """Write each row's log density and, unless they are empty, the gradients of their weighted sum.

    By Fisher's identity those come from one E-step's statistics. Invalid parameters write nothing.
    """
    parameters = scratch((len(weights),) + layout.parameters)
    statistics = scratch((len(of_weights),) + layout.statistics)
    valid, k = _fill(model, layout.free_lines, free, parameters), len(free)
    for index in range(len(weights)):
        parameters[index, WEIGHT, 0] = weights[index]
        valid = valid and weights[index] >= 0.0
    if not valid:
        return
    block.reduce(model, parameters, False, scratch((0,), np.uint64), statistics, only_log_densities(out))
    if len(statistics):
        _score(model, layout.free_lines, statistics[:k], parameters[:k], scratch((k,)), of_free)
    for index in range(len(statistics)):
        of_weights[index] = statistics[index, COUNT, 0] / (weights[index] + 1e-300)


@kernel
def statistics_term(
    model: Model, layout: Layout, free: Floats, statistics: Floats, values: Floats, of_free: Floats
) -> None:
    """Write each component's log-likelihood of its statistics, and its gradient, if they are valid."""
    parameters = scratch((len(free),) + layout.parameters)
    if _fill(model, layout.free_lines, free, parameters):
        _score(model, layout.free_lines, statistics, parameters, values, of_free)
