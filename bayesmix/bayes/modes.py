"""The modes among a posterior's draws."""

import numpy as np
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import squareform

from bayesmix.bayes.pointwise import Pointwise
from bayesmix.bayes.relabel import Matcher
from bayesmix.runtime.arrays import Floats, Ints

# Two modes are distinct if memberships differ by this much on so many rows, and on this share of them.
_FIRM_CHANGE, _LEAST_ROWS, _LEAST_SHARE = 0.7, 2.5, 0.01
# Groups of draws stay apart if it costs this many times the median merge to join them.
_APART = 3.0
_GROUPED_DRAWS, _MOST_GROUPS = 400, 16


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
