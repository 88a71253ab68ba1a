"""The kernels behind the PyMC likelihood: log densities and gradients of a mixture's free parameters.

Those are the weights (K,) and two arrays, (K, d) and (K, lines, d), whose places in the parameter
array are `at`: for Gaussians, the means and the stored covariances. Noise has a further weight alone.
"""

import numpy as np

from bayesmix.bayes.target import BayesianModel
from bayesmix.distributions.base import COUNT, WEIGHT
from bayesmix.distributions.traits import prepared
from bayesmix.fitting.e_step import (
    EXCESS,
    ROW_WEIGHT,
    TILE,
    TOP,
    Block,
    clear,
    fill_tile,
    new_tile,
    normalize_memberships,
)
from bayesmix.runtime.arrays import Floats
from bayesmix.runtime.compiled import inner, kernel
from bayesmix.runtime.scratch import scratch

# Where the two arrays begin, then the lines of the parameters and of the statistics.
type Places = tuple[int, int, int, int]


@inner
def _pack(model: BayesianModel, at: Places, first: Floats, second: Floats, parameters: Floats) -> bool:
    for k in range(len(first)):
        for j in range(first.shape[1]):
            parameters[k, at[0], j] = first[k, j]
            for i in range(second.shape[1]):
                parameters[k, at[1] + i, j] = second[k, i, j]
    return model.complete(parameters)


@inner
def _add_score(
    model: BayesianModel,
    at: Places,
    statistics: Floats,
    parameters: Floats,
    sign: float,
    values: Floats,
    first: Floats,
    second: Floats,
) -> None:
    gradient = scratch(parameters.shape)
    model.score(statistics, parameters, values, gradient)
    for k in range(len(first)):
        for j in range(first.shape[1]):
            first[k, j] += sign * gradient[k, at[0], j]
            for i in range(second.shape[1]):
                second[k, i, j] += sign * gradient[k, at[1] + i, j]


@kernel
def row_densities(
    model: BayesianModel,
    at: Places,
    weights: Floats,
    first: Floats,
    second: Floats,
    block: Block,
    out: Floats,
) -> None:
    """Write each row's log density: -inf where the parameters are not valid."""
    parameters = scratch((len(weights), at[2], first.shape[1]))
    valid = _pack(model, at, first, second, parameters)
    for k in range(len(weights)):
        parameters[k, WEIGHT, 0] = weights[k]
        valid = valid and weights[k] >= 0.0
    tile, membership, row_buffers = new_tile(block, len(weights))
    for start in range(0, len(out), TILE):
        size = fill_tile(block, start, tile, row_buffers)
        model.log_densities(parameters, prepared(model, parameters, tile, size, None), size, membership)
        normalize_memberships(membership, size, row_buffers, False)
        for row in range(size):
            out[start + row] = row_buffers[TOP, row] + row_buffers[EXCESS, row] if valid else -np.inf


@kernel
def row_gradient(
    model: BayesianModel,
    at: Places,
    weights: Floats,
    first: Floats,
    second: Floats,
    block: Block,
    of_weights: Floats,
    of_first: Floats,
    of_second: Floats,
    out: Floats,
) -> None:
    """Add the gradient of the rows' weighted log densities, from the statistics of one EM pass.

    Each row's log density goes to `out`, unless the parameters are not valid.
    """
    n_components, d = len(weights), first.shape[1]
    parameters, statistics = scratch((n_components, at[2], d)), scratch((n_components, at[3], d))
    if not _pack(model, at, first, second, parameters):
        return
    for k in range(n_components):
        parameters[k, WEIGHT, 0] = weights[k]
        if not weights[k] >= 0.0:
            return
    tile, membership, row_buffers = new_tile(block, n_components)
    # Statistics take no negative weights, so any such rows get a pass of their own.
    sign, negative = 1.0, False
    while True:
        clear(statistics)
        for start in range(0, len(block.values), TILE):
            size = fill_tile(block, start, tile, row_buffers)
            for row in range(size):
                weight = sign * row_buffers[ROW_WEIGHT, row]
                negative |= weight < 0.0
                row_buffers[ROW_WEIGHT, row] = 0.0 if weight < 0.0 else weight
            ready = prepared(model, parameters, tile, size, None)
            model.log_densities(parameters, ready, size, membership)
            normalize_memberships(membership, size, row_buffers, False)
            model.accumulate(ready, size, membership, statistics)
            for row in range(size):
                out[start + row] = row_buffers[TOP, row] + row_buffers[EXCESS, row]
        _add_score(model, at, statistics, parameters, sign, scratch((n_components,)), of_first, of_second)
        for k in range(n_components):
            of_weights[k] += sign * statistics[k, COUNT, 0] / (weights[k] + 1e-300)
        if sign < 0.0 or not negative:
            return
        sign = -1.0


@kernel
def statistics_term(
    model: BayesianModel,
    at: Places,
    first: Floats,
    second: Floats,
    statistics: Floats,
    values: Floats,
    of_first: Floats,
    of_second: Floats,
) -> None:
    """Write each component's log-likelihood of its statistics, and add its gradient."""
    parameters = scratch((len(first), at[2], first.shape[1]))
    if _pack(model, at, first, second, parameters):
        _add_score(model, at, statistics, parameters, 1.0, values, of_first, of_second)
    else:
        for k in range(len(values)):
            values[k] = -np.inf
