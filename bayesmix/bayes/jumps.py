"""Jumps between the modes of a posterior, which Gibbs sweeps cross seldom or never.

A landmark is the average membership of some similar draws. A jump picks the landmark that suits the
chain's labels and another one, and relabels just enough rows to turn a draw from the first into a draw
from the second. Landmarks change only between runs, so the run that is kept is a plain Markov chain.
"""

from functools import cached_property, partial
from itertools import combinations

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.special import gammaln

from bayesmix.bayes.gibbs import Chains, Move, draw_weights
from bayesmix.bayes.modes import are_distinct, rival_modes, similar_groups
from bayesmix.bayes.reallocation import Reallocator, draw_categories
from bayesmix.bayes.relabel import Matcher
from bayesmix.bayes.split_merge import SplitMerge
from bayesmix.bayes.target import Target
from bayesmix.fitting.model import WEIGHT
from bayesmix.runtime.arrays import Floats, Ints
from bayesmix.runtime.random import RandomState
from bayesmix.runtime.threads import check_cancelled

MOST_COMPONENTS = 30
_MOST_CELLS = 500_000  # Of rows x components, since each landmark is such an array.
_MOST_LANDMARKS = 16
_POOLED_DRAWS, _DRAWS_PER_LANDMARK = 320, 32
_LEAST_MEMBERSHIP = 1e-4  # A landmark's few draws cannot rule a label out.
_VARIANCE = 2.0  # Of annealing's log odds. More steps would gain less than they cost.
# A rival gets a short chain and some trial jumps, which must be accepted this often for a new run to be made.
_MOST_RIVALS, _RIVAL_SWEEPS, _TRIALS, _LEAST_CHANCE = 6, 40, 12, 0.005


class Jumps:
    """A `Move` between the landmarks that groups of draws make. Those of larger `sizes` are tried more."""

    def __init__(self, target: Target, groups: list[Floats], sizes: list[float]) -> None:
        self._mover, self._mixing, self._k = Reallocator(target), target.model.mixing, target.n_clusters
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
        self._movers = movers

    @property
    def work(self) -> float:
        return float(np.sum(self._choices * np.vectorize(self._mover.work)(self._movers)) / len(self._movers))

    def tuned(self, states: Floats, random: RandomState) -> "Jumps":
        """Give annealing as many steps as make two runs of the same jump about agree."""
        if not self._mover.conjugate:
            odds = np.array(
                [
                    [
                        self.propose(states[seed % len(states)], random, np.random.default_rng(seed))[0]
                        for _ in "ab"
                    ]
                    for seed in range(_TRIALS)
                ]
            )
            if len(odds := odds[np.isfinite(odds).all(axis=1)]):
                variance = np.mean(np.diff(odds) ** 2) / 2
                self._mover.effort = float(np.clip(variance / _VARIANCE, 0.3, 30))
        return self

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

    def _log_prior(self, labels: Ints) -> float:
        """Of the labels, with the weights integrated out."""
        counts = np.bincount(labels, minlength=self._marks.shape[2])
        own, noise = counts[: self._k] + self._mixing.concentration, gammaln(counts[self._k :] + 1).sum()
        if self._mixing.equal_weights:
            return noise + gammaln(own.sum()) - own.sum() * np.log(self._k)
        return noise + gammaln(own).sum()

    def propose(
        self, parameters: Floats, random: RandomState, generator: np.random.Generator
    ) -> tuple[float, Floats]:
        """The log odds of accepting a jump, and the parameters after it."""
        old = draw_categories(self._mover.memberships(parameters), generator)
        before, orders = self._locate(old)
        a = int(np.argmax(before + generator.gumbel(size=len(before))))
        (b,) = draw_categories(self._choices[[a]], generator)
        paired, each = self._pairs[a, b][orders[a]], np.arange(len(old))
        # The maximal coupling of the two memberships. Its probabilities cancel with those of a and b.
        moved = (
            generator.random(len(old)) * self._marks[a, each, orders[a][old]]
            > self._marks[b, each, paired[old]]
        )
        if not moved.any():
            return -np.inf, parameters
        new, gains = old.copy(), self._marks[b, moved][:, paired] - self._marks[a, moved][:, orders[a]]
        new[moved] = draw_categories(gains.clip(0), generator)
        after, orders = self._locate(new)
        if (orders[b] != paired).any():  # The jump back could not be proposed.
            return -np.inf, parameters
        odds, state = self._mover.log_odds(parameters, old, new, random)
        odds += np.logaddexp.reduce(before) - np.logaddexp.reduce(after)
        odds += (
            np.log(self._choices[b, a] / self._choices[a, b]) + self._log_prior(new) - self._log_prior(old)
        )
        state[:, WEIGHT, 0] = parameters[:, WEIGHT, 0]
        draw_weights(self._mixing, self._mover.counted(new, len(state)), state, random)
        return odds, state


class _OneOf:
    """A `Move` that is each of several as often."""

    def __init__(self, moves: list[Move]) -> None:
        self._moves, self.work = moves, sum(move.work for move in moves) / len(moves)

    def propose(
        self, parameters: Floats, random: RandomState, generator: np.random.Generator
    ) -> tuple[float, Floats]:
        return self._moves[generator.integers(len(self._moves))].propose(parameters, random, generator)


class Explorer:
    """Gives Gibbs chains their jumps, once there is reason to think that they need them."""

    def __init__(self, target: Target, matcher: Matcher, chains: Chains, seed: int) -> None:
        self._target, self._matcher, self._chains = target, matcher, chains
        self._groups: list[Floats] = []
        self._runs, self._seed = 0, seed
        self.rivals = rival_modes(target, matcher, seed)
        small = target.rows.total * len(target.start) <= _MOST_CELLS and target.n_clusters <= MOST_COMPONENTS
        self._able = small and len(target.start) > 1 and Reallocator.serves(target)

    @cached_property
    def _scout(self) -> Chains:
        return Chains(self._target, 1, self._seed + 1)

    def learn(self, draws: Floats, mixed: bool) -> bool:
        """Set landmarks from relabelled draws, (S, ...). Returns whether they call for another run."""
        if not self._able:
            return False
        pool = _spaced(draws, _POOLED_DRAWS)
        starts = (
            [] if self._runs else [rival.parameters for rival in self.rivals.unvisited(pool)[:_MOST_RIVALS]]
        )
        # Annealed trials are too slow to repeat after every run.
        if (not mixed or self._groups) and (Reallocator(self._target).conjugate or not self._groups):
            starts += self._with_one_emptied()
        rivals, self._runs = self._reachable(starts)[:_MOST_RIVALS], self._runs + 1
        if mixed and not rivals:
            return False
        # The modes of earlier runs stay known, though the chains may have left them.
        pool = np.concatenate([pool, *(_spaced(group, 8) for group in self._groups)])
        numbers = similar_groups(self._matcher, pool, _MOST_LANDMARKS - len(rivals))
        self._groups = [_spaced(pool[numbers == n], _DRAWS_PER_LANDMARK) for n in np.unique(numbers)] + rivals
        sizes = [*np.unique(numbers, return_counts=True)[1], *[len(pool) // 4] * len(rivals)]
        target, k = self._target, self._target.n_clusters
        moves: list[Move] = (
            [Jumps(target, self._groups, sizes).tuned(self._chains.states, self._chains.randoms[0][0])] * 2
            if len(self._groups) > 1
            else []
        )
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
        self._scout.advance(1, 2 * _RIVAL_SWEEPS)
        group = self._scout.advance(_RIVAL_SWEEPS, 1)[0]
        self._matcher.relabel(group[None], group[-1].copy())
        return group

    def _reachable(self, starts: list[Floats]) -> list[Floats]:
        """Draws from each new mode that these starts lead to, if a jump there succeeds often enough."""
        if not starts:
            return []
        matcher, found, states = self._matcher, list[Floats](), self._chains.states
        homes = [self._short_run(state) for state in states]
        known, (random, generator) = list(map(matcher.average, homes + self._groups)), self._scout.randoms[0]
        for group in map(self._short_run, starts):
            average = matcher.average(group)
            if not all(are_distinct(matcher, average, other) for other in known):
                continue
            known.append(average)
            jumps = Jumps(self._target, [*homes, group], [1e-12] * len(homes) + [1e12]).tuned(states, random)
            chances = 0.0
            for trial in range(_TRIALS):
                check_cancelled()
                chances += np.exp(min(jumps.propose(states[trial % len(states)], random, generator)[0], 0))
            if chances > _LEAST_CHANCE * _TRIALS:
                found.append(group)
        return found


def _spaced(draws: Floats, most: int) -> Floats:
    return draws[:: -(-len(draws) // most)]
