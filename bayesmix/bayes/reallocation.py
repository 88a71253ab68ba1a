"""A Metropolis move that gives many rows other labels at once, with the parameters following them.

Its odds need the ratio of the two partitions' marginal likelihoods. A conjugate model knows that ratio.
For any other it is estimated by annealing: the rows' weight passes in small steps from their old
components to their new ones, and the parameters are drawn afresh at each step. Accepting by that
estimate leaves the posterior exactly as it is (Neal 1996; Karagiannis and Andrieu 2013).
"""

from itertools import pairwise
from typing import Any

import numpy as np
from scipy.special import gammaln

from bayesmix.bayes.gibbs import draw_weights
from bayesmix.bayes.target import Target
from bayesmix.fitting.e_step import Block
from bayesmix.fitting.memberships import NO_RESULTS, PerRow
from bayesmix.fitting.model import COUNT, WEIGHT, Model
from bayesmix.runtime.arrays import Floats, Ints
from bayesmix.runtime.compiled import Interpreted, inner, kernel
from bayesmix.runtime.random import NO_RANDOM, RandomState, random_state
from bayesmix.runtime.scratch import scratch

# Each copy of a row has a label, and a move holds several arrays of copies x components.
MOST_LABELS = 2_000_000
# The steps of annealing: so many for each cell that moves, within bounds. A step in NumPy is slow.
_STEPS_PER_CELL, _LEAST_STEPS, _MOST_STEPS, _MOST_NUMPY_STEPS = 3, 6, 3000, 300
# In multiplications: the interpreter's part of a move, and in rows: a step of annealing.
_PYTHON_WORK, _STEP_ROWS = 6e6, 450
_STAGE_ROWS = 2000  # The interpreter's part of a pass, in rows.
# The statistics along a path: of the rows that stay, and of the movers under their old and new labels.
# Each of the latter is followed by the same with no weight, from which any share of it is interpolated.
_STAYING, _OLD, _NEW = 0, 1, 3

# The rows that stay, and the movers with their old and their new labels.
type Blocks = tuple[Block, Block, Block]


@inner
def _interpolate(none: Floats, whole: Floats, share: float, out: Floats) -> None:
    for k in range(len(out)):
        for line in range(out.shape[1]):
            for j in range(out.shape[2]):
                out[k, line, j] = none[k, line, j] + share * (whole[k, line, j] - none[k, line, j])


@kernel
def _draw_between(model: Model, path: Floats, share: float, parameters: Floats, random: RandomState) -> None:
    """Update the parameters, with `share` of the movers' weight in their new components."""
    statistics, part = scratch(path[_STAYING].shape), scratch(path[_STAYING].shape)
    _interpolate(path[_STAYING], path[_STAYING], 0.0, statistics)
    _interpolate(path[_OLD + 1], path[_OLD], 1.0 - share, part)
    model.merge(statistics, part)
    _interpolate(path[_NEW + 1], path[_NEW], share, part)
    model.merge(statistics, part)
    model.draw(statistics, parameters, random)


@kernel
def _log_likelihood(model: Model, statistics: Floats, parameters: Floats) -> float:
    value, gradient, total = scratch((1,)), scratch(parameters[:1].shape), 0.0
    for k in range(len(statistics)):
        if statistics[k, COUNT, 0] > 0.0:
            model.score(statistics[k : k + 1], parameters[k : k + 1], value, gradient)
            total += value[0]
    return total


@kernel
def _anneal(model: Model, path: Floats, shares: Floats, parameters: Floats, random: RandomState) -> float:
    """The logarithm of an unbiased estimate of the new partition's marginal likelihood over the old one's."""
    log_ratio = 0.0
    for step in range(1, len(shares)):
        gain = _log_likelihood(model, path[_NEW], parameters) - _log_likelihood(model, path[_OLD], parameters)
        log_ratio += (shares[step] - shares[step - 1]) * gain
        if step + 1 < len(shares):
            _draw_between(model, path, shares[step], parameters, random)
    return log_ratio


def _schedule(steps: int) -> Floats:
    """From 0 to 1, symmetrically. The steps are small at the ends, where a little weight changes much."""
    rising = np.linspace(0, 1, steps + 1) ** 2.5
    return rising / (rising + rising[::-1])


def draw_categories(odds: Floats, generator: np.random.Generator) -> Ints:
    """A column for each row of (n, K) odds."""
    sums = odds.cumsum(axis=1)
    return (sums[:, :-1] < generator.random((len(odds), 1)) * sums[:, -1:]).sum(axis=1)


class Reallocator:
    """Makes such moves on the rows of one target. `values` has a line for each copy of a row."""

    def __init__(self, target: Target) -> None:
        rows, self.model, self._k = target.rows, target.model, target.n_clusters
        self.values = rows.values.repeat(rows.weights.astype(np.int64), 0) if target.weighted else rows.values
        self._annealed, self._ones = self.model.for_annealing(), np.ones(len(self.values))
        self._block, self.has_latents = rows.block, hasattr(self.model, "prepare")
        self.conjugate = self.model.log_marginal(self.model.new_statistics(self._k)) is not None
        self.anneals = not self.conjugate and getattr(self._annealed, "anneals", True)
        self._size = len(target.start)
        self.effort = 1.0  # A factor on the steps of annealing.
        self._pass_work = len(self.values) * len(target.start) * self.model.pass_cost()

    @staticmethod
    def serves(target: Target) -> bool:
        """Whether the model allows these moves, and the rows are not too many."""
        return (
            target.model.for_annealing() is not None and target.rows.total * len(target.start) <= MOST_LABELS
        )

    def _per_row(self, parameters: Floats, **wanted: Floats) -> PerRow:
        out, nothing = NO_RESULTS._replace(**wanted), self.model.new_statistics(0)  # type: ignore[arg-type]
        self._block(self.values, self._ones).reduce(self.model, parameters, False, NO_RANDOM, nothing, out)
        return out

    def memberships(self, parameters: Floats) -> Floats:
        """(copies, K)."""
        return self._per_row(parameters, membership=np.empty((len(self.values), len(parameters)))).membership

    def log_densities(self, parameters: Floats) -> Floats:
        """(copies,)."""
        return self._per_row(parameters, log_density=np.empty(len(self.values))).log_density

    def counted(self, labels: Ints, n_components: int) -> Floats:
        """Statistics that hold only the labels' counts, which is all that a draw of the weights reads."""
        statistics = self.model.new_statistics(n_components)
        statistics[:, COUNT, 0] = np.bincount(labels, minlength=n_components)
        return statistics

    def _steps(self, n_moved: float) -> int:
        most = _MOST_NUMPY_STEPS if isinstance(self.model, Interpreted) else _MOST_STEPS
        return int(min(_LEAST_STEPS + self.effort * _STEPS_PER_CELL * n_moved * self.values.shape[1], most))

    def work(self, n_moved: float) -> float:
        """Roughly the multiplications that it takes to propose and judge a move of this many rows."""
        draws = self._steps(n_moved) if self.anneals else 1
        return _PYTHON_WORK + 15 * self._pass_work + draws * _STEP_ROWS * self._k * self.model.pass_cost()

    def _read(
        self, block: Block, parameters: Floats, random: RandomState = NO_RANDOM
    ) -> tuple[float, Floats]:
        """Labelled rows' log-likelihood and statistics. Given `random`, any latent variables are drawn."""
        statistics = self.model.new_statistics(len(parameters))
        found = block.reduce(self.model, parameters, False, random, statistics, NO_RESULTS)[0]
        return found, statistics[: self._k]

    def log_odds(
        self,
        parameters: Floats,
        old: Ints,
        new: Ints,
        random: RandomState,
        references: tuple[Floats, Floats] | None = None,
        generator: np.random.Generator | None = None,
    ) -> tuple[float, Floats]:
        """The log odds of `new` labels against `old` ones, less their priors, and parameters to go with them.

        The old labels must have been drawn given `parameters`. The weights are integrated out, so they
        must be drawn again if the move is made. The `references` are parameters, with weights of 1, that
        suit the old and the new labels. The move back must have the same two. A `generator` seeds the
        movers' latent variables, so that two runs from one seed differ only by their annealing.
        """
        moved, state = old != new, parameters.copy()
        state[:, WEIGHT, 0] = 1
        movers, ones = self.values[moved], self._ones[moved]
        staying = self._block(self.values, 1.0 - moved, old)
        leaving, joining = (self._block(movers, ones, own[moved]) for own in (old, new))
        blocks, shares = (staying, leaving, joining), _schedule(self._steps(len(movers)))
        if hasattr(self._annealed, "reallocate"):
            log_ratio = self._annealed.reallocate(blocks, shares, state[: self._k], random)
            if len(state) > self._k:  # The noise's density has no parameters.
                signs = 1.0 * (joining.labels == self._k) - (leaving.labels == self._k)
                log_ratio += self._read(self._block(movers, signs, np.full(len(movers), self._k)), state)[0]
        elif isinstance(self.model, Interpreted):
            log_ratio = self._by_rows(blocks, shares, state, random)
        else:
            first = random_state(generator.integers(2**63)) if generator and self.has_latents else random
            log_ratio = self._by_statistics(blocks, shares, state, (first, random), references)
        return log_ratio, state

    def _log_prior(self, labels: Ints) -> float:
        """Of the labels, with the weights integrated out."""
        counts = np.bincount(labels, minlength=self._size)
        own, noise = counts[: self._k] + self.model.mixing.concentration, gammaln(counts[self._k :] + 1).sum()
        if self.model.mixing.equal_weights:
            return noise + gammaln(own.sum()) - own.sum() * np.log(self._k)
        return noise + gammaln(own).sum()

    def proposal(
        self, parameters: Floats, old: Ints, new: Ints, random: RandomState, *more: Any
    ) -> tuple[float, Floats]:
        """As `log_odds`, with the labels' prior for a fixed number of components, and new weights."""
        odds, state = self.log_odds(parameters, old, new, random, *more)
        state[:, WEIGHT, 0] = parameters[:, WEIGHT, 0]
        draw_weights(self.model.mixing, self.counted(new, len(state)), state, random)
        return odds + self._log_prior(new) - self._log_prior(old), state

    def _path(self, staying: Floats, before: Floats, after: Floats) -> Floats:
        rescaled = self.model.rescaled
        return np.stack([staying, before, rescaled(before, 0.0), after, rescaled(after, 0.0)])

    def _by_rows(self, blocks: Blocks, shares: Floats, state: Floats, random: RandomState) -> float:
        """Anneal a model that cannot score statistics, by reading the movers at each step."""
        path, log_ratio = self._path(*(self._read(block, state)[1] for block in blocks)), 0.0
        _, leaving, joining = blocks
        for share, following in pairwise(shares):
            log_ratio += (following - share) * (self._read(joining, state)[0] - self._read(leaving, state)[0])
            if following < 1:
                _draw_between(self._annealed, path, following, state[: self._k], random)
        return log_ratio

    def _by_statistics(
        self,
        blocks: Blocks,
        shares: Floats,
        state: Floats,
        randoms: tuple[RandomState, RandomState],
        references: tuple[Floats, Floats] | None,
    ) -> float:
        """Judge a move by statistics, which hold draws of any latent variables, such as missing cells.

        The movers' draws for their new components are proposed under the reference, or else under the state.
        """
        (staying, leaving, joining), model, annealed, k = blocks, self.model, self._annealed, self._k
        here, (first, random) = model.anchored(state, state), randoms
        there = here if references is None else model.anchored(references[1], state)
        (_, before), (found, after) = self._read(leaving, here, first), self._read(joining, there, first)
        path = self._path(self._read(staying, here, random)[1], before, after)
        # A proposal's density is the ratio of the likelihoods with and without the latent variables.
        log_ratio = found - _log_likelihood(annealed, after, there[:k])
        if not self.anneals:
            log_ratio += model.log_marginal(_merged(model, path[_STAYING], after))
            log_ratio -= model.log_marginal(_merged(model, path[_STAYING], before))
            _draw_between(annealed, path, 1.0, state[:k], random)
        else:
            for index, stage in enumerate(self._stages(shares)):
                if index:
                    path[_STAYING] = self._read(staying, model.anchored(state, state), random)[1]
                log_ratio += _anneal(annealed, path, stage, state[:k], random)
        back = model.anchored(state if references is None else references[0], state)
        return log_ratio + _log_likelihood(annealed, before, back[:k]) - self._read(leaving, back)[0]

    def _stages(self, shares: Floats) -> list[Floats]:
        """The schedule in symmetric parts, between which the staying rows' latent variables are redrawn."""
        steps, rows = len(shares) - 1, len(self.values) + _STAGE_ROWS
        count = int(steps * _STEP_ROWS / rows / 2) if self.has_latents else 0
        firsts = np.linspace(0, steps // 2, min(count // 2, steps // 4) + 1).astype(np.int64)
        return [shares[start : stop + 1] for start, stop in pairwise(np.union1d(firsts, steps - firsts))]


def _merged(model: Any, statistics: Floats, other: Floats) -> Floats:
    model.merge(merged := statistics.copy(), other)
    return merged
