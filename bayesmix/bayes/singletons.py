"""A Metropolis move that changes which outlier, if any, has a spare component to itself.

Sweeps do that seldom, since an empty component follows its prior and hardly ever falls near the row.
"""

import numpy as np

from bayesmix.bayes.reallocation import Reallocator, draw_categories
from bayesmix.bayes.target import Target
from bayesmix.fitting.model import WEIGHT
from bayesmix.runtime.arrays import Bools, Floats, Ints
from bayesmix.runtime.random import RandomState

# So many of the worst fitted rows are tried, and those with better log odds than this get the move.
_TRIED_ROWS, _LEAST_ODDS = 32, -6.0
_NOBODY = -1


class Singletons:
    """A `Move` of `rows`, which are places among the copies of the target's rows."""

    def __init__(self, target: Target, rows: Ints) -> None:
        self._mover, self._k, self.rows = Reallocator(target), target.n_clusters, rows
        self.work = self._mover.work(1)

    def extended(self, states: Floats, random: RandomState, generator: np.random.Generator) -> Ints:
        """Its rows, with those that are alone in one of the states, or would be if a move were made."""
        found, tried = set(self.rows.tolist()), set[int]()
        for state in states:
            labels = draw_categories(self._mover.memberships(state), generator)
            counts = np.bincount(labels, minlength=len(state))
            found.update(np.flatnonzero((counts[labels] == 1) & (labels < self._k)).tolist())
            if counts[spare := int(counts[: self._k].argmin())] < 2:
                for row in np.argsort(self._mover.log_densities(state))[:_TRIED_ROWS].tolist():
                    if (
                        row not in found | tried
                        and self.exchange(state, labels, spare, row, random, generator)[0] > _LEAST_ODDS
                    ):
                        found.add(row)
                    tried.add(row)
        return np.array(sorted(found), np.int64)

    def _homes(self, parameters: Floats, row: int, allowed: Bools) -> Floats:
        """The row's membership of the allowed components alone."""
        others = parameters.copy()
        others[~allowed, WEIGHT, 0] = 1e-300
        shares = (self._mover.memberships(others)[row] + 1e-6) * allowed
        return shares / shares.sum()

    def exchange(
        self,
        parameters: Floats,
        old: Ints,
        spare: int,
        entrant: int,
        random: RandomState,
        generator: np.random.Generator,
    ) -> tuple[float, Floats]:
        """Propose that any row of the `spare` component joins a cluster, and the `entrant` replaces it."""
        holders, entrants = np.flatnonzero(old == spare).tolist(), [entrant] if entrant != _NOBODY else []
        # Components that keep two other rows are never spare, so the move back has as many to choose from.
        allowed = np.bincount(np.delete(old, [*holders, *entrants]), minlength=len(parameters)) > 1
        if not (allowed.any() and allowed[old[entrants]].all() and len(holders) + len(entrants)):
            return -np.inf, parameters
        new, log_odds = old.copy(), 0.0
        new[entrants] = spare
        for row in holders:
            chances = self._homes(parameters, row, allowed)
            new[row] = generator.choice(len(chances), p=chances)
            log_odds -= np.log(chances[new[row]])
        odds, state = self._mover.proposal(parameters, old, new, random)
        for row in entrants:
            log_odds += np.log(self._homes(state, row, allowed)[old[row]])
        return log_odds + odds, state

    def propose(
        self, parameters: Floats, random: RandomState, generator: np.random.Generator
    ) -> tuple[float, Floats]:
        """The log odds of accepting a move, and the parameters after it."""
        labels = draw_categories(self._mover.memberships(parameters), generator)
        counts, listed = (
            np.bincount(own, minlength=self._k)[: self._k] for own in (labels, labels[self.rows])
        )
        if not len(spares := np.flatnonzero((counts < 2) & (counts == listed))):
            return -np.inf, parameters
        spare = int(generator.choice(spares))
        # Of the rows and nobody, the choice leaves out whichever holds the component now.
        entrants = [*self.rows[labels[self.rows] != spare], *[_NOBODY] * counts[spare]]
        return self.exchange(parameters, labels, spare, generator.choice(entrants), random, generator)
