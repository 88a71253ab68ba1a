"""The modes of a posterior that EM finds from other starts.

The search has seeds of its own, so that the same modes are known whatever seed the chains have.
"""

from functools import partial

import numpy as np

from bayesmix.bayes.relabel import Matcher
from bayesmix.bayes.target import Target
from bayesmix.data.sample import standard_sample
from bayesmix.fitting.budget import budget_for
from bayesmix.fitting.clutter import without_clutter
from bayesmix.fitting.em import Fit, Rules, multistart_em
from bayesmix.fitting.multistart import Origins, Plan, basin_hopping, local_optima
from bayesmix.fitting.partitions import Partitions
from bayesmix.fitting.rows import Rows
from bayesmix.runtime.arrays import Floats
from bayesmix.runtime.threads import parallel_map

# A mode this far below the best in log density is tried, since it may be wider and so hold as much mass.
_SEARCH_DEPTH = 10.0
# A warning names one that is within this, and that moves this share of the rows, if no chain reached it.
_WARNING_DEPTH, _WARNING_SHARE = 3.0, 0.05
_SAME_SHARE = 0.003  # Optima that differ on a smaller share of the rows are one, converged more or less far.
_PLAN = Plan(standard=True, drawn=12, relocations=3)
_RULES = Rules(0.02, 300, patience=30.0)
# A walk from optimum to optimum takes about so many passes, and as long as so many multiplications in Python.
_MOST_HOPS, _WALK_PASSES, _WALK_WORK = 60, 300, 1e8
_WALKS_TOGETHER, _MOST_WALKS = 4, 64


class Rivals:
    """The distinct optima that are known, best first. The first search is short, and `search` goes on."""

    def __init__(self, target: Target, matcher: Matcher) -> None:
        self._target, self._matcher, self._model = target, matcher, target.specification.model
        self._optima: list[Fit] = []
        self._tried: list[Fit] = []
        self._dismissed: list[Floats] = []
        self._n_walks = 0
        if target.n_clusters > 1:
            self._add(self._first_optima())

    def _climb(self, rows: Rows, statistics: Floats) -> list[Fit]:
        """The optimum that EM reaches from a start, if it reaches one."""
        found = multistart_em(self._model, rows, self._model.adopt(statistics[None].copy()), _RULES)
        return [found] if isinstance(found, Fit) else []

    def _first_optima(self) -> list[Fit]:
        """Any optimum next to the fit, and those that other starts reach on a sample of the rows."""
        model, rows, start, k = self._model, self._target.rows, self._target.start, self._target.n_clusters
        sample = standard_sample(rows.values, rows.weights).thinned(max(2000, 50 * k))
        sampled = Rows(sample.values, sample.weights)
        if len(sample.values) < k:
            return []
        own = self._climb(sampled, model.expected_statistics(start, sampled.total))
        self._partitions = Partitions(without_clutter(sample, k) if k < len(start) else sample, k)
        origins = Origins(k, np.random.default_rng(0), self._partitions, own[0] if own else None)
        least = own[0].objective - _SEARCH_DEPTH if own else -np.inf
        others = local_optima(model, sampled, origins, _PLAN, _RULES, least)
        if sample.complete:
            return own + others
        distinct, scale = {round(fit.objective): fit for fit in others}.values(), rows.total / sampled.total
        return [
            found
            for fit in [*own, *distinct]
            for found in self._climb(rows, model.rescaled(fit.statistics, scale))
        ]

    def _add(self, found: list[Fit]) -> None:
        """Know these optima too, unless they repeat better ones or lie far below the best."""
        if not found:
            return
        every = sorted(self._optima + found, key=lambda fit: -fit.objective)
        stack, fresh = np.stack([fit.parameters for fit in every]), np.ones(len(every), bool)
        # The first optimum that was found is next to the fit. The draws may lie there, however low it is.
        least = min((self._optima or found)[0].objective, every[0].objective - _SEARCH_DEPTH)
        apart = max(1 / self._target.rows.total, _SAME_SHARE)
        known, self._optima = self._optima, []
        for index, fit in enumerate(every):
            if any(fit is other for other in known) or (fresh[index] and fit.objective >= least):
                self._optima.append(fit)
                fresh &= self._matcher.match(stack, fit.parameters).distance > apart

    def _walk(self, start: Fit, seed: int) -> Fit | str:
        rows = self._target.rows
        origins = Origins(self._target.n_clusters, np.random.default_rng(seed), self._partitions, start)
        return basin_hopping(self._model, rows, origins, budget_for(rows), _RULES, _MOST_HOPS, lambda _: 1.0)

    def search(self, states: Floats, work: float) -> None:
        """Spend about so many multiplications on walks from the best optimum, EM's or a chain's."""
        model, rows = self._model, self._target.rows
        each = _WALK_PASSES * rows.work(model, states.shape[1]) + _WALK_WORK
        stop = min(self._n_walks + int(work / each), _MOST_WALKS)
        if not self._optima or stop == self._n_walks:
            return
        starts = [model.expected_statistics(state, rows.total) for state in states]
        self._add([fit for start in starts for fit in self._climb(rows, start)])
        while self._n_walks < stop:
            best, seeds = self._optima[0], range(self._n_walks, stop)[:_WALKS_TOGETHER]
            found = parallel_map(partial(self._walk, best), seeds)
            self._add([fit for fit in found if isinstance(fit, Fit) and fit is not best])
            self._n_walks = seeds.stop

    def _unvisited(self, draws: Floats) -> tuple[list[Fit], list[Fit]]:
        """The optima that are no draw's nearest, and the others."""
        if len(self._optima) < 2:
            return [], self._optima
        distances = [self._matcher.match(draws, fit.parameters).distance for fit in self._optima]
        nearest = np.unique(np.argmin(distances, axis=0))
        missed = [fit for index, fit in enumerate(self._optima) if index not in nearest]
        return missed, [self._optima[index] for index in nearest]

    def untried(self, draws: Floats, most: int) -> list[Floats]:
        """The parameters of the best unvisited optima that may hold mass. Each is given only once."""
        missed, visited = self._unvisited(draws)
        hopeful = [fit for fit in missed if fit.objective > visited[0].objective - _SEARCH_DEPTH]
        fresh = [fit for fit in hopeful if all(fit is not other for other in self._tried)][:most]
        self._tried += fresh
        return [fit.parameters for fit in fresh]

    def dismiss(self, parameters: Floats) -> None:
        """Give no warning of the optimum with these parameters, which proved to hold no mass."""
        self._dismissed.append(parameters)

    def worst_missed(self, draws: Floats) -> tuple[float, float] | None:
        """The best unvisited optimum that deserves a warning.

        Returns its log density less that of the best visited one, and the share of the rows that it moves.
        """
        missed, visited = self._unvisited(draws[:: max(1, len(draws) // 1000)])
        for rival in (fit for fit in missed if all(fit.parameters is not own for own in self._dismissed)):
            if (gain := rival.objective - visited[0].objective) > -_WARNING_DEPTH:
                others = np.stack([fit.parameters for fit in visited])
                if (share := self._matcher.match(others, rival.parameters).distance.min()) > _WARNING_SHARE:
                    return gain, float(share)
        return None
