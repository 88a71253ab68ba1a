"""The Gibbs sampler: the pass with each row given to a drawn component, then a draw of the parameters."""

from typing import Any

import numpy as np

from bayesmix.bayes.target import BayesianModel, Target
from bayesmix.distributions.base import COUNT, WEIGHT
from bayesmix.distributions.traits import n_noise, prepared
from bayesmix.fitting.e_step import (
    ROW_WEIGHT,
    TILE,
    TOP,
    Block,
    clear,
    fill_tile,
    new_tile,
    normalize_memberships,
)
from bayesmix.fitting.em import copy
from bayesmix.runtime.arrays import Floats
from bayesmix.runtime.compiled import inner, kernel
from bayesmix.runtime.lanes import LANES, if_less, load, padded, store
from bayesmix.runtime.random import RandomState, binomial, gamma, random_state, uniform
from bayesmix.runtime.threads import check_cancelled, parallel_map

# The multiplications in one compiled call, which Ctrl-C has to wait for.
_CALL_WORK = 2e9
# Chains start from the posterior of this share of the rows, which is three times as wide.
_START_SHARE = 1 / 9


@inner
def _draw_labels(membership: Floats, size: int, row_buffers: Floats, random: RandomState) -> None:
    """Replace memberships by a draw. A row of whole weight w is w rows, each with its own label."""
    last = len(membership) - 1
    uniforms, single = row_buffers[TOP], True
    for row in range(padded(size)):
        uniforms[row] = uniform(random)
        single = single and row_buffers[ROW_WEIGHT, row] <= 1.0
    if single:
        for row in range(0, size, LANES):
            mark, left = load(uniforms, row), load(row_buffers, ROW_WEIGHT, row)
            for k in range(last):
                mark -= load(membership, k, row)
                taken = if_less(mark, 0.0, left, 0.0)
                store(taken, membership, k, row)
                left -= taken
            store(left, membership, last, row)
        return
    for row in range(size):
        copies = mass = row_buffers[ROW_WEIGHT, row]
        for k in range(last):
            share = membership[k, row]
            count = copies if share >= mass else binomial(random, copies, share / mass)
            membership[k, row], copies, mass = count, copies - count, mass - share
        membership[last, row] = copies


@kernel
def draw_parameters(
    model: BayesianModel, statistics: Floats, parameters: Floats, random: RandomState
) -> None:
    """Update the components and the mixing weights, given the statistics of the drawn labels."""
    model.draw(statistics, parameters, random)
    n_clusters = len(parameters) - n_noise(model)
    if model.equal_weights and n_clusters == len(parameters):
        return
    clustered = noise = 0.0
    for k in range(n_clusters):
        # A sparse prior can give a draw too small for float64, whose logarithm must stay finite.
        weight = gamma(random, model.concentration + statistics[k, COUNT, 0]) + 1e-300
        parameters[k, WEIGHT, 0] = weight
        clustered += weight
    if n_clusters < len(parameters):
        parameters[-1, WEIGHT, 0] = noise = gamma(random, 1.0 + statistics[-1, COUNT, 0]) + 1e-300
    for k in range(len(parameters)):
        if model.equal_weights and k < n_clusters:
            parameters[k, WEIGHT, 0] = clustered / n_clusters
        parameters[k, WEIGHT, 0] /= clustered + noise


@kernel
def _run(
    block: Block,
    model: BayesianModel,
    parameters: Floats,
    statistics: Floats,
    thin: int,
    random: RandomState,
    out: Floats,
) -> None:
    """Fill `out` with the parameters after every `thin` sweeps."""
    tile, membership, row_buffers = new_tile(block, len(parameters))
    for index in range(len(out)):
        for _ in range(thin):
            clear(statistics)
            for start in range(0, len(block.values), TILE):
                size = fill_tile(block, start, tile, row_buffers)
                ready = prepared(model, parameters, tile, size, random)
                model.log_densities(parameters, ready, size, membership)
                normalize_memberships(membership, size, row_buffers, False)
                _draw_labels(membership, size, row_buffers, random)
                model.accumulate(ready, size, membership, statistics)
            draw_parameters(model, statistics, parameters, random)
        copy(out[index], parameters)


class Chains:
    """Gibbs chains that start dispersed around the fit, and go on from where they stopped."""

    MARGIN = 3  # Automatic thinning aims at this many times the least effective sample size.

    def __init__(self, target: Target, n_chains: int, seed: int) -> None:
        self._target = target
        self._randoms = [random_state(child) for child in np.random.SeedSequence(seed).spawn(n_chains)]
        model, k = target.model, len(target.start)
        # A sweep also draws the parameters, which costs about as much as this many rows.
        self.sweep_work = target.rows.work(model, k) + 150 * k * model.pass_cost()
        statistics = model.new_statistics(k)
        target.rows.e_step(model, target.start, False, statistics)
        enough = (2 * target.start.shape[2] + 10) / max(statistics[: target.n_clusters, COUNT, 0].min(), 1)
        weakened = model.rescaled(statistics, float(np.clip(enough, _START_SHARE, 1)))
        self.states = np.repeat(target.start[None], n_chains, axis=0)
        for state, random in zip(self.states, self._randoms, strict=True):
            for _ in range(3):
                draw_parameters(model, weakened, state, random)

    def advance(self, draws: int, thin: int, bar: Any) -> Floats:
        """(chains, draws, ...) parameters, each `thin` sweeps after the one before."""
        target, block = self._target, self._target.swept
        out = np.empty((len(self.states), draws, *target.start.shape))
        sweeps = max(1, int(_CALL_WORK / self.sweep_work))

        def run(chain: int) -> None:
            statistics = target.model.new_statistics(len(target.start))
            for start in range(0, draws, step := max(1, sweeps // thin)):
                part = out[chain, start : start + step]
                for done in range(0, thin, sweeps):
                    check_cancelled()
                    size = min(sweeps, thin - done)
                    _run(
                        block, target.model, self.states[chain], statistics, size, self._randoms[chain], part
                    )
                    bar.update(size * len(part))

        parallel_map(run, range(len(out)))
        return out
