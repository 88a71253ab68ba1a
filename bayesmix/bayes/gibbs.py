"""The Gibbs sampler: the pass with each row given to a drawn component, then a draw of the parameters."""

from typing import Any

import numpy as np

from bayesmix.bayes.target import Target
from bayesmix.fitting.e_step import Block, only_log_densities
from bayesmix.fitting.em import copy
from bayesmix.fitting.model import COUNT, WEIGHT, Mixing, Model, clusters_of
from bayesmix.runtime.arrays import Floats
from bayesmix.runtime.compiled import kernel
from bayesmix.runtime.random import RandomState, gamma, random_state
from bayesmix.runtime.scratch import scratch
from bayesmix.runtime.threads import check_cancelled, parallel_map

# The multiplications in one compiled call, which Ctrl-C has to wait for.
_CALL_WORK = 2e9
# Chains start from the posterior of this share of the rows, which is three times as wide.
_START_SHARE = 1 / 9


@kernel
def _draw_weights(mixing: Mixing, statistics: Floats, parameters: Floats, random: RandomState) -> None:
    n_clusters = mixing.n_clusters or len(parameters)
    if mixing.equal_weights and n_clusters == len(parameters):
        return
    clustered = noise = 0.0
    for k in range(n_clusters):
        # A sparse prior can give a draw too small for float64, whose logarithm must stay finite.
        weight = gamma(random, mixing.concentration + statistics[k, COUNT, 0]) + 1e-300
        parameters[k, WEIGHT, 0] = weight
        clustered += weight
    if n_clusters < len(parameters):
        parameters[-1, WEIGHT, 0] = noise = gamma(random, 1.0 + statistics[-1, COUNT, 0]) + 1e-300
    for k in range(len(parameters)):
        if mixing.equal_weights and k < n_clusters:
            parameters[k, WEIGHT, 0] = clustered / n_clusters
        parameters[k, WEIGHT, 0] /= clustered + noise


@kernel
def draw_parameters(model: Model, statistics: Floats, parameters: Floats, random: RandomState) -> None:
    """Update the components and the mixing weights, given the statistics of the drawn labels."""
    k = clusters_of(model, parameters)
    model.draw(statistics[:k], parameters[:k], random)
    _draw_weights(model.mixing, statistics, parameters, random)


@kernel
def _run(
    block: Block,
    model: Model,
    parameters: Floats,
    statistics: Floats,
    thin: int,
    random: RandomState,
    out: Floats,
) -> None:
    """Fill `out` with the parameters after every `thin` sweeps."""
    nothing = only_log_densities(scratch((0,)))
    for index in range(len(out)):
        for _ in range(thin):
            block.reduce(model, parameters, False, random, statistics, nothing)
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
        enough = (2 * model.n_features + 10) / max(statistics[: target.n_clusters, COUNT, 0].min(), 1)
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
