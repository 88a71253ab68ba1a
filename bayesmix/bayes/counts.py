"""A mixture with a prior on its number of components (Miller and Harrison 2018).

The state has room for the most components that the prior allows. Each sweep draws how many are in use,
given how many hold rows, as the telescoping sampler of Frühwirth-Schnatter, Malsiner-Walli and Grün (2021)
does. The others have no weight, and follow their prior.
"""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from scipy.special import gammaln, logsumexp

from bayesmix.bayes.gibbs import Chains
from bayesmix.bayes.reallocation import Reallocator
from bayesmix.bayes.split_merge import SplitMerge
from bayesmix.bayes.target import Target, prior_of
from bayesmix.distributions.base import Data
from bayesmix.estimators.refitting import refitted
from bayesmix.fitting.e_step import Block, clear, only_log_densities
from bayesmix.fitting.em import copy
from bayesmix.fitting.model import COUNT, WEIGHT, Mixing, Model, clusters_of
from bayesmix.runtime.arrays import Floats, Ints
from bayesmix.runtime.compiled import kernel
from bayesmix.runtime.random import RandomState, gamma, uniform
from bayesmix.runtime.scratch import scratch

MOST_COMPONENTS, _USUAL_MOST, _PILOT_COUNT = 100, 20, 12
# Under the usual concentration of 4 a spare cluster can hardly shrink away, and the count mixes many times
# more slowly. Under 1 stray rows often make clusters, which a low mean for the added components offsets.
_CONCENTRATION, _MEAN_ADDED = 1.0, 0.5
# The weight of a component that is out of use, and the least weight of one in use.
_UNUSED, _LEAST_WEIGHT = 1e-300, 1e-250
# However slow a move is, a chain makes one in this many sweeps, since sweeps alone seldom add a cluster.
_MOST_SWEEPS_PER_MOVE = 100


def checked_count_prior(given: Any, n_components: int) -> Floats:
    """The probabilities of K = 1, 2, ... By default, K - 1 is Poisson."""
    if given is None:
        added = np.arange(min(max(_USUAL_MOST, 2 * n_components), MOST_COMPONENTS))
        given = np.exp(added * np.log(_MEAN_ADDED) - gammaln(added + 1))
    odds = np.asarray(given, float)
    if odds.ndim != 1 or not 2 <= len(odds) <= MOST_COMPONENTS or not ((odds > 0) & (odds < np.inf)).all():
        raise ValueError(
            f"count_prior must list positive odds for 1, 2, ... components, 2 to {MOST_COMPONENTS} of them."
        )
    if n_components > len(odds):
        raise ValueError(
            f"The fit has {n_components} components, and the prior allows {len(odds)}. Fit fewer first."
        )
    return odds / odds.sum()


def roomy_target(target: Target, prior: Any, most: int) -> Target:
    """The target with room for `most` components, and a default prior that does not depend on the fit's."""
    fit, specification, data = target.fit, target.specification, Data(target.table, target.rows)
    if specification.equal_weights or target.rows.wide:
        raise ValueError(
            "The number of components cannot be inferred with equal weights or on wide data. "
            "Leave out n_components, and compare fits of several sizes."
        )
    counts = range(1, max(_PILOT_COUNT, target.n_clusters) + 1)
    pilot = refitted(fit, data.table, data.rows.weights, counts[:most]) or fit
    filled = prior_of(pilot, data, prior, most)
    if (prior if isinstance(prior, Mapping) else getattr(prior, "__dict__", {})).get("concentration") is None:
        own = {"concentration": _CONCENTRATION}
        filled = {**filled, **own} if isinstance(filled, Mapping) else replace(filled, **own)
    specification = replace(specification, n_components=most, prior=filled)
    first = (fit if Reallocator.serves(target) else pilot).result_.parameters
    k = len(first) - specification.n_noise
    start = first[np.r_[np.arange(most) % k, k : len(first)]]
    model, start, _ = specification.distribution.sampler(specification, start, data)
    start[k:most, WEIGHT, 0] = _UNUSED
    return replace(target, specification=specification, model=model, start=start)


@kernel
def _draw_weights(
    chances: Floats, mixing: Mixing, statistics: Floats, parameters: Floats, random: RandomState
) -> None:
    """Draw how many components are in use, by `chances` given those with rows, and their weights."""
    most, n_clusters, total = len(chances) - 1, 0, 0.0
    for k in range(most):
        n_clusters += statistics[k, COUNT, 0] > 0.5
    n_used, mark = n_clusters, uniform(random) - chances[n_clusters, n_clusters]
    while mark > 0.0 and n_used < most:
        n_used += 1
        mark -= chances[n_clusters, n_used]
    wanted, offered = n_used - n_clusters, most - n_clusters
    for k in range(len(parameters)):
        used = k == most or statistics[k, COUNT, 0] > 0.5
        if not used:  # The empty components in use are a random choice among all empty ones.
            used = uniform(random) * offered < wanted
            wanted, offered = wanted - used, offered - 1
        shape = statistics[k, COUNT, 0] + (1.0 if k == most else mixing.concentration)
        parameters[k, WEIGHT, 0] = gamma(random, shape) + _LEAST_WEIGHT if used else 0.0
        total += parameters[k, WEIGHT, 0]
    for k in range(len(parameters)):
        parameters[k, WEIGHT, 0] = parameters[k, WEIGHT, 0] / total + _UNUSED


@kernel
def _run(
    block: Block,
    model: Model,
    chances: Floats,
    parameters: Floats,
    statistics: Floats,
    thin: int,
    random: RandomState,
    out: Floats,
) -> None:
    """As the Gibbs sampler's. In `out`, a component without rows has its weight negated."""
    nothing, most = only_log_densities(scratch((0,))), clusters_of(model, parameters)
    used, sums, places = (
        scratch(parameters.shape),
        scratch(statistics.shape),
        scratch((len(parameters),), np.int64),
    )
    for index in range(len(out)):
        for _ in range(thin):
            # The pass reads only the components in use, unless noise needs them all in their places.
            size = 0
            for k in range(len(parameters)):
                if most < len(parameters) or parameters[k, WEIGHT, 0] > _UNUSED:
                    copy(used[size : size + 1], parameters[k : k + 1])
                    places[size], size = k, size + 1
            block.reduce(model, used[:size], False, random, sums[:size], nothing)
            clear(statistics)
            for k in range(size):
                copy(statistics[places[k] : places[k] + 1], sums[k : k + 1])
            model.draw(statistics[:most], parameters[:most], random)
            _draw_weights(chances, model.mixing, statistics, parameters, random)
        copy(out[index], parameters)
        for k in range(most):
            if statistics[k, COUNT, 0] < 0.5:
                out[index, k, WEIGHT, 0] = -parameters[k, WEIGHT, 0]


class CountingChains(Chains):
    """Chains whose number of components changes. `sorted_draws` reads what they give."""

    MARGIN = 2

    def __init__(self, target: Target, n_chains: int, seed: int, count_prior: Floats) -> None:
        super().__init__(target, n_chains, seed)
        self.states[:] = target.start
        # Line t has the prior's terms for t clusters among 0, 1, ... components. Their sum is Vₙ(t).
        used, clusters = np.arange(1, len(count_prior) + 1), np.arange(len(count_prior) + 1)[:, None]
        shape = used * target.model.mixing.concentration + target.specification.n_noise
        terms = np.log(count_prior) + gammaln(used + 1) + gammaln(shape) - gammaln(shape + target.rows.total)
        terms = np.where(used >= clusters, terms - gammaln((used - clusters).clip(0) + 1), -np.inf)
        log_factors = logsumexp(terms, axis=1)
        self._chances = np.pad(np.exp(terms - log_factors[:, None]), ((0, 0), (1, 0)))
        if Reallocator.serves(target):
            weights = partial(_draw_weights, self._chances, target.model.mixing)
            self.move = SplitMerge(target, log_factors, weights)

    @property
    def sweeps_per_move(self) -> float:
        return np.inf if self.move is None else min(super().sweeps_per_move, _MOST_SWEEPS_PER_MOVE)

    def _sweep(self, chain: int, block: Block, statistics: Floats, thin: int, out: Floats) -> None:
        state, random = self.states[chain], self.randoms[chain][0]
        _run(block, self._target.model, self._chances, state, statistics, thin, random, out)


def sorted_draws(found: Floats, most: int) -> tuple[Floats, Ints, Ints]:
    """Draws with their clusters first and no component that none uses, their clusters, and those in use."""
    weights = found[..., :most, WEIGHT, 0]
    n_clusters, n_used = (weights > 0).sum(axis=-1), (np.abs(weights) > _UNUSED).sum(axis=-1)
    order = np.argsort(np.where(weights > 0, -2 - weights, weights), axis=-1)[..., : n_used.max()]
    noise = np.broadcast_to(np.arange(most, found.shape[2]), (*found.shape[:2], found.shape[2] - most))
    found = np.take_along_axis(found, np.concatenate([order, noise], axis=-1)[..., None, None], axis=2)
    found[..., WEIGHT, 0] = np.abs(found[..., WEIGHT, 0])
    return found, n_clusters, n_used
