"""The modes of a posterior: those that EM finds from other starts, and those among the draws."""

from dataclasses import dataclass

import numpy as np
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import squareform

from bayesmix.bayes.pointwise import Pointwise
from bayesmix.bayes.relabel import Matcher
from bayesmix.bayes.target import Target
from bayesmix.data.sample import standard_sample
from bayesmix.fitting.clutter import without_clutter
from bayesmix.fitting.em import Fit, Rules, multistart_em
from bayesmix.fitting.multistart import Origins, Plan, local_optima
from bayesmix.fitting.partitions import Partitions
from bayesmix.fitting.rows import Rows
from bayesmix.runtime.arrays import Floats, Ints

# A mode this far below the fit's in log density is tried, since it may be wider and so hold as much mass.
_SEARCH_DEPTH = 10.0
# A warning names one that is within this, and that moves this share of the rows, if no chain reached it.
_WARNING_DEPTH, _WARNING_SHARE = 3.0, 0.05
_PLAN = Plan(standard=True, drawn=12, relocations=3)
_RULES = Rules(0.02, 300, patience=30.0)
# Two modes are distinct if memberships differ by this much on so many rows, and on this share of them.
_FIRM_CHANGE, _LEAST_ROWS, _LEAST_SHARE = 0.7, 2.5, 0.01
# Groups of draws stay apart if it costs this many times the median merge to join them.
_APART = 3.0
_GROUPED_DRAWS, _MOST_GROUPS = 400, 16


def _optima(target: Target, seed: int) -> tuple[Fit | None, list[Fit]]:
    """The posterior mode next to the fit, and those that other starts reach."""
    model, rows, k = target.specification.model, target.rows, target.n_clusters
    sample = standard_sample(rows.values, rows.weights).thinned(max(2000, 50 * k))
    sampled = Rows(sample.values, sample.weights)

    def climb(on: Rows, start: Floats) -> Fit | None:
        found = multistart_em(model, on, model.adopt(start[None].copy()), _RULES)
        return found if isinstance(found, Fit) else None

    own = climb(sampled, model.expected_statistics(target.start, sampled.total))
    if own is None or len(sample.values) < k:
        return None, []
    clustered = without_clutter(sample, k) if k < len(target.start) else sample
    origins = Origins(k, np.random.default_rng(seed), Partitions(clustered, k), own)
    others = local_optima(model, sampled, origins, _PLAN, _RULES, own.objective - _SEARCH_DEPTH)
    if sample.complete:
        return own, others

    distinct = list({round(fit.objective): fit for fit in others}.values())
    own, *found = (
        climb(rows, model.rescaled(fit.statistics, rows.total / sampled.total)) for fit in [own, *distinct]
    )
    return own, [fit for fit in found if fit is not None]


@dataclass(frozen=True)
class Rivals:
    """EM's other modes, best first, each with the share of the rows on which it differs from the fit's."""

    matcher: Matcher
    own: Fit | None
    others: list[tuple[Fit, float]]

    def _is_visited(self, rival: Fit, draws: Floats) -> bool:
        assert self.own is not None
        to_rival, to_own = (self.matcher.match(draws, fit.parameters).distance for fit in (rival, self.own))
        return bool((to_rival < to_own).any())

    def unvisited(self, draws: Floats) -> list[Fit]:
        """Those that no draw is nearer to than to the fit's."""
        return [rival for rival, _ in self.others if not self._is_visited(rival, draws)]

    def worst_missed(self, draws: Floats) -> tuple[float, float] | None:
        """The best unvisited one that deserves a warning: its log density less the fit's, and its share."""
        for rival, share in self.others:
            gain = rival.objective - self.own.objective if self.own else 0.0
            serious = share > _WARNING_SHARE and gain > -_WARNING_DEPTH
            if serious and not self._is_visited(rival, draws[:: max(1, len(draws) // 1000)]):
                return gain, share
        return None


def rival_modes(target: Target, matcher: Matcher, seed: int) -> Rivals:
    own, others = _optima(target, seed) if target.n_clusters > 1 else (None, [])
    if own is None or not others:
        return Rivals(matcher, None, [])
    kept: list[tuple[Fit, float]] = []
    others.sort(key=lambda fit: -fit.objective)
    found, least = np.stack([fit.parameters for fit in others]), 1 / target.rows.total
    moved = matcher.match(found, own.parameters).distance
    fresh = moved > least
    for index, fit in enumerate(others):
        if fresh[index] and fit.objective > own.objective - _SEARCH_DEPTH:
            kept.append((fit, float(moved[index])))
            fresh &= matcher.match(found, fit.parameters).distance > least
    return Rivals(matcher, own, kept)


def _groups(matcher: Matcher, draws: Pointwise, most: int) -> Ints:
    def products(place: slice, _: Floats, shares: Floats) -> Floats:
        flat = (shares * np.sqrt(matcher.weights[place])).reshape(len(shares), -1)
        return flat @ flat.T

    gram = np.sum(draws.over(products), axis=0)
    distances = np.sqrt((np.add.outer(gram.diagonal(), gram.diagonal()) - 2 * gram).clip(0))
    tree = linkage(squareform(distances, checks=False), "ward")
    height = max(_APART * np.median(tree[:, 2]), tree[-min(most, len(tree)), 2], 1.0)
    return fcluster(tree, height, "distance")


def similar_groups(matcher: Matcher, draws: Floats, most: int) -> Ints:
    """Number relabelled draws by Ward's clustering of their memberships, into at most `most` groups."""
    return _groups(matcher, matcher.on_sample(draws), most)


def are_distinct(matcher: Matcher, one: Floats, other: Floats) -> bool:
    """Whether two average memberships of the matcher's rows, (K, m), firmly disagree on several rows."""
    order = linear_sum_assignment((one * matcher.weights) @ other.T, maximize=True)[1]
    firm = np.abs(one - other[order]).sum(axis=0) > 2 * _FIRM_CHANGE
    return bool(matcher.weights @ firm > max(_LEAST_ROWS, _LEAST_SHARE * matcher.weights.sum()))


def modes_of(matcher: Matcher, every: Pointwise) -> Ints:
    """Each relabelled draw's mode, numbered from the most visited."""
    every = every.take(rows=matcher.places)
    some = every.take(slice(None, None, -(-every.n_draws // _GROUPED_DRAWS)))
    numbers = _groups(matcher, some, _MOST_GROUPS)
    members = [np.flatnonzero(numbers == number) for number in np.unique(numbers)]
    averages = [some.take(own).average() for own in sorted(members, key=len, reverse=True)]
    leaders: list[int] = []  # Each group joins the first mode whose largest group it does not contradict.
    for index, own in enumerate(averages):
        alike = (first for first in leaders if not are_distinct(matcher, own, averages[first]))
        leaders.append(next(alike, index))
    if not any(leaders):
        return np.zeros(every.n_draws, np.int64)
    centres = np.array(averages)

    def closeness(place: slice, _: Floats, shares: Floats) -> Floats:
        weighted = (centres[..., place] * matcher.weights[place]).reshape(len(centres), -1)
        sizes = (weighted * centres[..., place].reshape(len(centres), -1)).sum(axis=1)
        return 2 * shares.reshape(len(shares), -1) @ weighted.T - sizes

    modes = np.array(leaders)[np.sum(every.over(closeness), axis=0).argmax(axis=1)]
    return np.argsort(np.argsort(-np.bincount(modes), kind="stable"))[modes]
