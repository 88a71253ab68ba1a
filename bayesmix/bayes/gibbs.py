"""The Gibbs sampler: the pass with each row given to a drawn component, then a draw of the parameters."""

from typing import Any, Protocol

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
# However short its run, a chain makes between so many moves: as many as this much work allows.
_LEAST_MOVES, _LEAST_MOVES_WORK = (20, 100), 5e9
# Chains that mix badly may run on for this many sweeps in all, within bounds on their multiplications that
# come to about ten seconds and two minutes of one core.
_MOST_SWEEPS, _WORK_LIMITS = 250_000, (1.2e11, 2e12)
# Chains start from the posterior of this share of the rows, which is three times as wide.
_START_SHARE = 1 / 9


@kernel
def draw_weights(mixing: Mixing, statistics: Floats, parameters: Floats, random: RandomState) -> None:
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
    draw_weights(model.mixing, statistics, parameters, random)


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


class Move(Protocol):
    """A Metropolis move that is made between sweeps."""

    @property
    def work(self) -> float:
        """Roughly its multiplications."""

    def propose(
        self, parameters: Floats, random: RandomState, generator: np.random.Generator
    ) -> tuple[float, Floats]:
        """The log odds of accepting it, and the parameters after it."""


class Chains:
    """Gibbs chains that start dispersed around the fit, and go on from where they stopped."""

    MARGIN = 3  # Automatic thinning aims at this many times the least effective sample size.

    def __init__(self, target: Target, n_chains: int, seed: int) -> None:
        self._target = target
        self.move: Move | None = None
        # For each chain, the random numbers of its kernels and those of its moves.
        self.randoms = [
            (random_state(child), np.random.default_rng(child.spawn(1)[0]))
            for child in np.random.SeedSequence(seed).spawn(n_chains)
        ]
        model, k = target.model, len(target.start)
        # A sweep also draws the parameters, which costs about as much as 150 rows, and has a fixed cost.
        self.sweep_work = target.rows.work(model, k) + 150 * k * model.pass_cost() + 2.5e4
        self.most_work = float(np.clip(_MOST_SWEEPS * self.sweep_work, *_WORK_LIMITS))
        statistics = model.new_statistics(k)
        target.rows.e_step(model, target.start, False, statistics)
        enough = (2 * model.n_features + 10) / max(statistics[: target.n_clusters, COUNT, 0].min(), 1)
        weakened = model.rescaled(statistics, float(np.clip(enough, _START_SHARE, 1)))
        self.states = np.repeat(target.start[None], n_chains, axis=0)
        for state, (random, _) in zip(self.states, self.randoms, strict=True):
            for _ in range(3):
                draw_parameters(model, weakened, state, random)

    @property
    def sweeps_per_move(self) -> float:
        """Moves take about as long as the sweeps between them."""
        return np.inf if self.move is None else max(1.0, self.move.work / self.sweep_work)

    @property
    def least_sweeps(self) -> float:
        """The sweeps in which a chain makes so many moves that it would show a mode that they can reach."""
        if self.move is None:
            return 0.0
        return self.sweeps_per_move * np.clip(_LEAST_MOVES_WORK / self.move.work, *_LEAST_MOVES)

    @property
    def step_work(self) -> float:
        """The multiplications in a sweep and in its share of the moves."""
        return self.sweep_work + (0 if self.move is None else self.move.work / self.sweeps_per_move)

    def _sweep(self, chain: int, block: Block, statistics: Floats, thin: int, out: Floats) -> None:
        _run(block, self._target.model, self.states[chain], statistics, thin, self.randoms[chain][0], out)

    def advance(self, draws: int, thin: int, bar: Any = None) -> Floats:
        """(chains, draws, ...) parameters, each `thin` sweeps after the one before."""
        target, block, gap = self._target, self._target.swept, self.sweeps_per_move
        if self.move is not None and draws > 1:
            gap = max(1.0, gap * min(1.0, draws * thin / self.least_sweeps))
        out = np.empty((len(self.states), draws, *target.start.shape))
        sweeps = max(1, int(min(_CALL_WORK / self.sweep_work, gap)))

        def run(chain: int) -> None:
            statistics, owed = target.model.new_statistics(len(target.start)), 0.0
            state, (random, generator) = self.states[chain], self.randoms[chain]
            for start in range(0, draws, step := max(1, sweeps // thin)):
                part = out[chain, start : start + step]
                for done in range(0, thin, sweeps):
                    check_cancelled()
                    size = min(sweeps, thin - done)
                    if self.move is not None and (owed := owed + size * len(part) / gap) >= 1:
                        (odds, proposed), owed = self.move.propose(state, random, generator), owed - 1
                        state[:] = proposed if odds > -generator.exponential() else state
                    self._sweep(chain, block, statistics, size, part)
                    if bar is not None:
                        bar.update(size * len(part))

        parallel_map(run, range(len(out)))
        return out
