"""Jumps between the modes of a posterior, which Gibbs sweeps cross seldom or never.

A landmark is the average membership of some similar draws. A jump picks the landmark that suits the
chain's labels and another one, and relabels just enough rows to turn a draw from the first into a draw
from the second. Landmarks change only between runs, so the run that is kept is a plain Markov chain.
"""

from collections.abc import Iterable
from itertools import combinations

import numpy as np
from scipy.optimize import linear_sum_assignment

from bayesmix.bayes.reallocation import Reallocator, draw_categories
from bayesmix.bayes.target import Target
from bayesmix.runtime.arrays import Floats, Ints
from bayesmix.runtime.random import RandomState
from bayesmix.runtime.threads import check_cancelled

_LEAST_MEMBERSHIP = 1e-4  # A landmark's few draws cannot rule a label out.
_VARIANCE = 4.0  # Of annealing's log odds. More steps would gain less than they cost.
# Trial jumps must be accepted this often for a new run to be made.
_TRIALS, _LEAST_CHANCE = 12, 0.005
# No more are made if the first few show log odds under this, however well they were annealed.
_FIRST_TRIALS, _HOPELESS = 4, -15.0


class Jumps:
    """A `Move` between the landmarks that groups of draws make. Those of larger `sizes` are tried more."""

    def __init__(self, target: Target, groups: list[Floats], sizes: list[float]) -> None:
        self._mover = Reallocator(target)
        self._k = target.n_clusters
        marks = np.array([sum(map(self._mover.memberships, group)) / len(group) for group in groups])
        self._marks = (marks + _LEAST_MEMBERSHIP) / (1 + _LEAST_MEMBERSHIP * marks.shape[2])
        self._logs = np.log(self._marks).transpose(1, 0, 2).reshape(marks.shape[1], -1)
        # Each component of landmark a is paired with `_pairs[a, b]` of landmark b.
        self._pairs = np.zeros((len(marks), len(marks), marks.shape[2]), np.int64)
        movers, contrasts = np.zeros((2, len(marks), len(marks)))
        for a, b in combinations(range(len(marks)), 2):
            self._pairs[a, b] = order = self._assignment(marks[a].T @ marks[b])
            self._pairs[b, a] = np.argsort(order)
            changes = np.abs(marks[a] - marks[b][:, order]).sum(axis=1) / 2
            movers[a, b] = movers[b, a] = changes.sum()
            contrasts[a, b] = contrasts[b, a] = changes.max() ** 2 + 1e-12
        # Landmarks that differ firmly on no row lie in one mode, where sweeps do as well as jumps.
        contrasts *= np.sqrt(sizes)
        self._choices = contrasts / contrasts.sum(axis=1, keepdims=True)
        self._movers, self._visits = movers, np.divide(sizes, sum(sizes))
        self.spent = 0.0  # The multiplications in its trials.
        self._centres = np.array([_centre(target, group) for group in groups])

    @property
    def work(self) -> float:
        return float(
            self._visits @ (self._choices * np.vectorize(self._mover.work)(self._movers)).sum(axis=1)
        )

    def trials(self, states: Floats, random: RandomState, seeds: Iterable[int]) -> Floats:
        """The log odds of jumps from each of the states in turn, which are not made."""
        odds = []
        for seed in seeds:
            check_cancelled()
            odds.append(self.propose(states[seed % len(states)], random, np.random.default_rng(seed))[0])
        self.spent += len(odds) * self.work
        return np.array(odds)

    def _variance(self, states: Floats, random: RandomState) -> float:
        """Of the log odds, between runs of the same jump."""
        odds = np.column_stack([self.trials(states, random, range(_TRIALS)) for _ in range(2)])
        odds = odds[np.isfinite(odds).all(axis=1)]
        return float(np.mean(np.diff(odds) ** 2) / 2) if len(odds) else _VARIANCE

    def tuned(self, states: Floats, random: RandomState) -> "Jumps":
        """Give annealing as many steps as make two runs of the same jump about agree."""
        mover = self._mover
        # A conjugate model's odds keep the missing cells as they were drawn, which fails if they are many.
        if mover.conjugate and mover.has_latents:
            mover.anneals = self._variance(states, random) > _VARIANCE
        if mover.anneals:
            mover.effort = float(np.clip(self._variance(states, random) / _VARIANCE, 0.3, 30))
        return self

    def succeed(self, states: Floats, random: RandomState) -> bool | None:
        """Whether they are accepted often enough to repay another run.

        False shows that they lead to a mode of little mass. None leaves that open.
        """
        first = self.trials(states, random, range(_FIRST_TRIALS))
        if np.exp(first.clip(max=0)).sum() > _LEAST_CHANCE * _TRIALS:
            return True
        # Too few steps of annealing lower the log odds by half of their variance. More would mend only that.
        if len(first := first[np.isfinite(first)]) > 1 and first.max() + first.var(ddof=1) < _HOPELESS:
            return False
        odds = self.tuned(states, random).trials(states, random, range(_TRIALS))
        return True if np.exp(odds.clip(max=0)).mean() > _LEAST_CHANCE else None

    def _assignment(self, gains: Floats) -> Ints:
        """The best column for each row. Noise stays noise."""
        order = np.arange(len(gains))
        order[: self._k] = linear_sum_assignment(gains[: self._k, : self._k], maximize=True)[1]
        return order

    def _locate(self, labels: Ints) -> tuple[Floats, list[Ints]]:
        """The labels' log probability under each landmark, and the pairing of components that gives it."""
        components = np.arange(self._marks.shape[2])
        tables = ((components[:, None] == labels) @ self._logs).reshape(len(components), -1, len(components))
        orders = [self._assignment(table) for table in tables.swapaxes(0, 1)]
        return tables[components, np.arange(len(orders))[:, None], orders].sum(axis=1), orders

    def propose(
        self, parameters: Floats, random: RandomState, generator: np.random.Generator
    ) -> tuple[float, Floats]:
        """The log odds of accepting a jump, and the parameters after it."""
        old = draw_categories(self._mover.memberships(parameters), generator)
        before, orders = self._locate(old)
        a = int(np.argmax(before + generator.gumbel(size=len(before))))
        (b,) = draw_categories(self._choices[[a]], generator)
        own, paired, each = orders[a], self._pairs[a, b][orders[a]], np.arange(len(old))
        # The maximal coupling of the two memberships. Its probabilities cancel with those of a and b.
        moved = (
            generator.random(len(old)) * self._marks[a, each, own[old]] > self._marks[b, each, paired[old]]
        )
        if not moved.any():
            return -np.inf, parameters
        new, gains = old.copy(), self._marks[b, moved][:, paired] - self._marks[a, moved][:, own]
        new[moved] = draw_categories(gains.clip(0), generator)
        after, orders = self._locate(new)
        if (orders[b] != paired).any():  # The jump back could not be proposed.
            return -np.inf, parameters
        references = self._centres[a, own], self._centres[b, paired]
        odds, state = self._mover.proposal(parameters, old, new, random, references, generator)
        odds += np.logaddexp.reduce(before) - np.logaddexp.reduce(after)
        odds += np.log(self._choices[b, a] / self._choices[a, b])
        return odds, state


def _centre(target: Target, draws: Floats) -> Floats:
    """The parameters that have the draws' mean variables, and weights of 1."""
    means = {name: values.mean(axis=0) for name, values in target.specification.unpack(draws).items()}
    return target.specification.pack(means | {"weights": np.ones(len(target.start))})
