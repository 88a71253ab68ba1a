"""Metropolis moves that split a cluster in two or merge two into one (Jain and Neal 2004).

Two rows are picked at random. If they share a cluster it is split between them, into a component that
was empty, and otherwise their clusters are merged.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy.special import betaln, gammaln

from bayesmix.bayes.reallocation import Reallocator, draw_categories
from bayesmix.bayes.target import Target
from bayesmix.fitting.em import Fit, Rules, multistart_em
from bayesmix.fitting.model import NO_BOX
from bayesmix.fitting.rows import Rows
from bayesmix.runtime.arrays import Bools, Floats, Ints
from bayesmix.runtime.random import RandomState

# This share of the splits ignores the values, so that two copies of one cluster can merge.
_BLIND_SHARE = 0.25
_FITTED_ROWS, _RULES = 400, Rules(0.3, 15)
_LEAST_MEMBERSHIP = 1e-3
# A merge is first screened by this share of what BIC says that it would lose (Christen and Fox 2005).
_SCREENING = 0.2


class SplitMerge:
    """A `Move`. `log_factors[t]` is the prior's factor for a partition with t clusters."""

    def __init__(
        self, target: Target, log_factors: Floats, draw_weights: Callable[[Floats, Floats, RandomState], None]
    ) -> None:
        self._mover, self._log_factors, self._draw_weights = Reallocator(target), log_factors, draw_weights
        self._k, self._concentration = target.n_clusters, target.model.mixing.concentration
        one, two = (replace(target.specification, n_components=k, box=NO_BOX) for k in (1, 2))
        self._models, self._added = (one.model, two.model), two.n_parameters - one.n_parameters
        cells = np.ma.masked_invalid(self._mover.values)
        self._points = ((cells - cells.mean(axis=0)) / cells.std(axis=0)).filled(0.0)
        self.work = 2 * self._mover.work(len(cells) / 8)

    def _halves(self, members: Ints, anchors: Ints) -> tuple[Floats, float] | None:
        """EM's memberships of two halves that grow from the anchors, and the log odds for screening.

        Neither depends on how the members are divided now.
        """
        values, points = self._mover.values, self._points
        some = np.union1d(members[:: -(-len(members) // _FITTED_ROWS)], anchors)
        rows = Rows(values[some], np.full(len(some), len(members) / len(some)))
        nearest = np.square(points[some, None] - points[anchors]).sum(axis=2).argmin(axis=1)
        fits = []
        for k, model in enumerate(self._models, 1):
            start = rows.statistics_from_labels(model, nearest % k, k)
            if not isinstance(fit := multistart_em(model, rows, start[None], _RULES), Fit):
                return None
            fits.append(fit)
        every = Rows(values[members], np.ones(len(members)))
        shares = every.classify(self._models[1], fits[1].parameters, "membership").membership
        shares = (shares + _LEAST_MEMBERSHIP) / (1 + 2 * _LEAST_MEMBERSHIP)
        first, second = shares[np.searchsorted(members, anchors), 0]
        gain = fits[1].log_likelihood - fits[0].log_likelihood - self._added * np.log(len(members)) / 2
        return shares if first >= second else shares[:, ::-1], _SCREENING * max(gain, 0)

    def _log_chance(self, shares: Floats | None, free: Bools, second: Bools) -> float:
        """Of proposing the split that gives `second` to the second anchor."""
        if shares is not None:
            return np.log(shares[free, second[free].astype(np.int64)]).sum()
        a = self._concentration
        return betaln(a + second.sum(), a + (~second).sum()) - betaln(a + 1, a + 1)

    def propose(
        self, parameters: Floats, random: RandomState, generator: np.random.Generator
    ) -> tuple[float, Floats]:
        """The log odds of accepting a move, and the parameters after it."""
        old, a = draw_categories(self._mover.memberships(parameters), generator), self._concentration
        anchors = generator.choice(len(old), 2, replace=False)
        empty = np.flatnonzero(np.bincount(old, minlength=self._k)[: self._k] == 0)
        (stays, other), n_clusters = old[anchors], self._k - len(empty)
        if max(stays, other) == self._k or ((splits := stays == other) and not len(empty)):
            return -np.inf, parameters
        members = np.flatnonzero((old == stays) | (old == other))
        free, new = (members != anchors[0]) & (members != anchors[1]), old.copy()
        halves = self._halves(members, anchors) if generator.random() > _BLIND_SHARE else None
        shares, screening = halves or (None, 0.0)
        if splits:
            chances = generator.beta(a + 1, a + 1) if shares is None else shares[:, 1]
            second = np.where(free, generator.random(len(members)) < chances, members == anchors[1])
            new[members[second]] = generator.choice(empty)
        else:
            second, new[members], n_clusters = old[members] == other, stays, n_clusters - 1
        # The log odds of the split state against the merged one, without their likelihoods.
        sizes = np.array([second.sum(), (~second).sum(), 0, len(members)])
        odds = gammaln(a + sizes) @ [1, 1, -1, -1] - self._log_chance(shares, free, second)
        odds += self._log_factors[n_clusters + 1] - self._log_factors[n_clusters]
        if not splits and generator.exponential() < screening:
            return -np.inf, parameters
        log_ratio, state = self._mover.log_odds(parameters, old, new, random)
        self._draw_weights(self._mover.counted(new, len(state)), state, random)
        return log_ratio + (odds - screening) * (1 if splits else -1), state
