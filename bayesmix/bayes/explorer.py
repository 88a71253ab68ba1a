"""The search for modes that Gibbs chains have missed, and the choice of the moves that reach them."""

from functools import cached_property, partial

import numpy as np
from scipy.special import gammaln

from bayesmix.bayes.gibbs import Chains, Move, draw_weights
from bayesmix.bayes.jumps import Jumps
from bayesmix.bayes.modes import are_distinct, similar_groups
from bayesmix.bayes.reallocation import Reallocator
from bayesmix.bayes.relabel import Matcher
from bayesmix.bayes.rivals import Rivals
from bayesmix.bayes.singletons import Singletons
from bayesmix.bayes.split_merge import SplitMerge
from bayesmix.bayes.target import Target
from bayesmix.fitting.model import WEIGHT
from bayesmix.runtime.arrays import Floats, Ints
from bayesmix.runtime.random import RandomState

_MOST_COMPONENTS = 30
_MOST_CELLS = 500_000  # Of rows x components, since each landmark is such an array.
_MOST_LANDMARKS, _COMPARED_DRAWS = 16, 320
_POOLED_DRAWS, _DRAWS_PER_LANDMARK, _DRAWS_REMEMBERED = 800, 64, 8
# A scout is a short chain from a start that may lie in another mode. It makes three times this many sweeps.
_MOST_RIVALS, _SCOUT_SWEEPS = 6, 40
# EM's search is given this share of the sweeps' work, and trial jumps this share of the most that is allowed.
_SEARCH_SHARE, _TRIAL_SHARE = 0.15, 0.15


class _OneOf:
    """A `Move` that is each of several as often."""

    def __init__(self, moves: list[Move]) -> None:
        self._moves, self.work = moves, sum(move.work for move in moves) / len(moves)

    def propose(
        self, parameters: Floats, random: RandomState, generator: np.random.Generator
    ) -> tuple[float, Floats]:
        return self._moves[generator.integers(len(self._moves))].propose(parameters, random, generator)


class Explorer:
    """Gives Gibbs chains their jumps, once there is reason to think that they need them.

    It holds about `room` draws at most.
    """

    def __init__(self, target: Target, matcher: Matcher, chains: Chains, seed: int, room: int) -> None:
        # A quarter each for the scouts, the pool, and the landmarks before and after they are renewed.
        self._pooled = int(np.clip(room // 4, _DRAWS_REMEMBERED, _POOLED_DRAWS))
        self._scouted = int(np.clip(room // 4 // (len(chains.states) + _MOST_RIVALS), 1, _SCOUT_SWEEPS))
        self._target, self._matcher, self._chains = target, matcher, chains
        self._groups: list[Floats] = []
        self._outliers = np.empty(0, np.int64)
        self._runs, self._seed = 0, seed
        self.rivals = Rivals(target, matcher)
        self.work = 0.0  # The multiplications that it has spent.
        small = target.rows.total * len(target.start) <= _MOST_CELLS and target.n_clusters <= _MOST_COMPONENTS
        self._able = small and len(target.start) > 1 and Reallocator.serves(target)

    @cached_property
    def _scout(self) -> Chains:
        return Chains(self._target, 1, self._seed + 1)

    def learn(self, draws: Floats, mixed: bool, coming: int) -> bool:
        """Set landmarks from relabelled draws, (S, ...). Returns whether they call for another run.

        The search for modes goes on in proportion to the sweeps that are `coming` in any case.
        """
        if not self._able:
            return False
        pool = _spaced(draws, self._pooled)
        self.rivals.search(self._chains.states, work := _SEARCH_SHARE * coming * self._chains.sweep_work)
        self.work += work
        starts = self.rivals.untried(_spaced(pool, _COMPARED_DRAWS), _MOST_RIVALS)
        # Annealed trials are too slow to repeat after every run.
        if (not mixed or self._groups) and (not Reallocator(self._target).anneals or not self._groups):
            starts += self._with_one_emptied()
        rivals, self._runs = self._reachable(starts), self._runs + 1
        known = self._outliers
        self._outliers = Singletons(self._target, known).extended(
            self._chains.states, *self._chains.randoms[0]
        )
        if mixed and not rivals and len(self._outliers) == len(known):
            return False
        # The modes of earlier runs stay known, though the chains may have left them.
        remembered = int(np.clip(self._pooled // _MOST_LANDMARKS, 1, _DRAWS_REMEMBERED))
        pool = np.concatenate([pool, *(_spaced(group, remembered) for group in self._groups)])
        numbers = similar_groups(self._matcher, pool, _MOST_LANDMARKS - len(rivals))
        self._groups = [
            pool[_spaced(np.flatnonzero(numbers == n), _DRAWS_PER_LANDMARK)] for n in np.unique(numbers)
        ] + rivals
        sizes = [*np.unique(numbers, return_counts=True)[1], *[len(pool) // 4] * len(rivals)]
        target, k = self._target, self._target.n_clusters
        moves: list[Move] = []
        if len(self._groups) > 1:
            jumps = Jumps(target, self._groups, sizes).tuned(self._chains.states, self._chains.randoms[0][0])
            moves, self.work = [jumps, jumps], self.work + jumps.spent
        if len(self._outliers):
            moves.append(Singletons(target, self._outliers))
        # Merging and splitting find modes that have no landmark yet, but most fail, so they must be cheap.
        if Reallocator(target).conjugate and not target.specification.equal_weights:
            factors = -gammaln(k + 1 - np.arange(k + 1))
            moves.append(SplitMerge(target, factors, partial(draw_weights, target.model.mixing)))
        self._chains.move = _OneOf(moves) if moves else None
        return bool(moves)

    def _with_one_emptied(self) -> list[Floats]:
        """Chains' states in which one component gives up its rows, and so stays empty or settles elsewhere.

        EM finds no mode with an empty component, though one may hold most of the mass.
        """
        k, states = self._target.n_clusters, self._chains.states
        starts = states[(np.arange(k) + self._runs) % len(states)]
        starts[np.arange(k), np.arange(k), WEIGHT, 0] = 1e-300
        return list(starts)

    def _short_run(self, start: Floats) -> Floats:
        """Draws from the mode that a chain settles in from `start`, all numbered alike."""
        self._scout.states[0] = start
        self._scout.advance(1, 2 * _SCOUT_SWEEPS)
        group = self._scout.advance(self._scouted, _SCOUT_SWEEPS // self._scouted)[0]
        self._matcher.relabel(group[None], group[-1].copy())
        return group

    def _reachable(self, starts: list[Floats]) -> list[Floats]:
        """Draws from each new mode that these starts lead to, if a jump there succeeds often enough."""
        if not starts:
            return []
        matcher, found, states = self._matcher, list[Floats](), self._chains.states
        limit = self.work + _TRIAL_SHARE * self._chains.most_work
        homes = [self._short_run(state) for state in states]
        known = list(map(matcher.average, homes + self._groups))
        for start in starts:
            average = matcher.average(group := self._short_run(start))
            if not all(are_distinct(matcher, average, other) for other in known):
                if not all(are_distinct(matcher, average, home) for home in known[: len(homes)]):
                    self.rivals.dismiss(start)
                continue
            known.append(average)
            jumps = Jumps(self._target, [*homes, group], [1e-12] * len(homes) + [1e12])
            if verdict := jumps.succeed(states, self._scout.randoms[0][0]):
                found.append(group)
            elif verdict is not None:
                self.rivals.dismiss(start)
            self.work += jumps.spent
            if len(found) == _MOST_RIVALS or self.work > limit:
                break
        return found


def _spaced[A: (Floats, Ints)](draws: A, most: int) -> A:
    return draws[:: -(-len(draws) // most)]
