"""Model-based agglomeration (Fraley 1998): merge the pair that raises a criterion least.

With scatters Wₖ, counts nₖ and a = tr(W of all rows) / (n d), the criteria are

=== ==========================================================
EII Σ tr Wₖ (Ward's)
VII Σ nₖ log((tr Wₖ + a) / nₖ)
EEE log |Σ Wₖ|, and its trace as a share of the total while that is singular
VVV Σ nₖ log(|Wₖ / nₖ| + (tr Wₖ + a) / nₖ)
=== ==========================================================

A merge can lower the cost of others, so nearest-neighbour chains do not apply. Each cluster
instead keeps its best partner, or a lower bound on that cost, and looks again only when its bound
is the least. That takes about n² steps, and no table of pairs.
"""

import math
from typing import NamedTuple

import numpy as np

from bayesmix.fitting.model import COUNT
from bayesmix.fitting.moments import MEAN, SCATTER, merge_component, squared_distance
from bayesmix.runtime.arrays import Floats, Ints
from bayesmix.runtime.compiled import inner, kernel
from bayesmix.runtime.lanes import LANES, exp, if_less, load, log, maximum, padded, store
from bayesmix.runtime.matrices import add, add_outer, assign, cholesky, factorize, trace
from bayesmix.runtime.progress import progress
from bayesmix.runtime.scratch import scratch
from bayesmix.runtime.threads import check_cancelled

HIERARCHY_FAMILIES = ("EII", "VII", "EEE", "VVV")
_EII, _VII, _EEE, _VVV = range(4)

# Lines of `Forest.facts`, after the means.
_COUNT, _TRACE, _TERM, _BEST, _COST = range(-5, 0)
# Lines of `Forest.links`.
_NODE, _HOME, _PARTNER, _ROWS = range(4)
_STALE = -1


class Forest(NamedTuple):
    """The clusters so far. The live ones fill the first places of `facts` and `links`."""

    family: int
    offset: float  # a
    total_trace: float
    facts: Floats  # Means, count, trace, term of the criterion, least cost, and room for costs.
    links: Ints  # Node number, home in `statistics`, best partner, and distinct rows.
    statistics: Floats
    matrices: Floats  # The pooled scatter, its factor, and room for two more.
    merges: Ints
    costs: Floats


@inner
def _term(forest: Forest, count: float, spread: float, log_determinant: float) -> float:
    """Return a cluster's term in the VII or VVV criterion. `log_determinant` is NaN if it is singular."""
    value = math.log((spread + forest.offset) / count)
    volume = log_determinant - forest.statistics.shape[2] * math.log(count)
    if volume > value:
        return count * (volume + math.log1p(math.exp(value - volume)))
    return count * (value + (math.log1p(math.exp(volume - value)) if volume <= value else 0.0))


@inner
def _vvv_cost(forest: Forest, a: int, b: int) -> float:
    facts, work = forest.facts, forest.matrices[2]
    one, other = (forest.statistics[forest.links[_HOME, a]], forest.statistics[forest.links[_HOME, b]])
    count = one[COUNT, 0] + other[COUNT, 0]
    assign(work, 1.0, one[SCATTER:])
    add(work, 1.0, other[SCATTER:])
    add_outer(work, one[COUNT, 0] * other[COUNT, 0] / count, one[MEAN], other[MEAN])
    spread = trace(work)
    return _term(forest, count, spread, cholesky(work, work)) - facts[_TERM, a] - facts[_TERM, b]


@inner
def _find_partner(forest: Forest, a: int, live: int, whitened: bool) -> None:
    facts, links, family = forest.facts, forest.links, forest.family
    own = forest.statistics[links[_HOME, a]]
    d, lines = own.shape[1], len(facts)
    ones, factor = forest.matrices[3, :1], forest.matrices[1]
    log_determinant = np.nan
    if family == _VVV and links[_ROWS, a] > d:
        log_determinant = factorize(own[SCATTER:], factor)
    for place in range(0, live, LANES):
        others = load(facts, lines + _COUNT, place)
        count = others + own[COUNT, 0]
        pull = others * own[COUNT, 0] / count
        cost = pull * squared_distance(facts, place, own[MEAN], factor if whitened else ones)
        if family == _VII or family == _VVV:
            value = log(
                (cost + load(facts, lines + _TRACE, place) + (facts[_TRACE, a] + forest.offset)) / count
            )
            if not math.isnan(log_determinant):
                # A lower bound on the determinant, which is exact when the other is one row.
                stretch = 1.0 + pull * squared_distance(facts, place, own[MEAN], factor)
                volume = log_determinant + log(stretch) - d * log(count)
                gap = if_less(volume, value, volume - value, value - volume)
                value = maximum(volume, value) + log(1.0 + exp(gap))
            cost = count * value - load(facts, lines + _TERM, place) - facts[_TERM, a]
        store(cost, facts, lines + _COST, place)

    costs = facts[lines + _COST]
    costs[a] = best = np.inf
    partner = 1 if a == 0 else 0  # Never itself, even if no cost is finite.
    for b in range(live):
        cost = costs[b]
        if cost < best:
            exact = links[_ROWS, a] + links[_ROWS, b] <= d or (
                links[_ROWS, b] == 1 and not math.isnan(log_determinant)
            )
            if family == _VVV and not exact:
                cost = _vvv_cost(forest, a, b)
            if cost < best:
                best, partner = cost, b
    facts[_BEST, a], links[_PARTNER, a] = best, partner


@inner
def _join(forest: Forest, a: int, b: int, live: int) -> None:
    """Merge b into a, where a < b, and move the last cluster into b's place."""
    facts, links = forest.facts, forest.links
    own, other = forest.statistics[links[_HOME, a]], forest.statistics[links[_HOME, b]]
    if forest.family == _EEE:
        pull = own[COUNT, 0] * other[COUNT, 0] / (own[COUNT, 0] + other[COUNT, 0])
        add_outer(forest.matrices[0], pull, own[MEAN], other[MEAN])
    merge_component(own, other)
    links[_ROWS, a] += links[_ROWS, b]
    for j in range(own.shape[1]):
        facts[j, a] = own[MEAN, j]
    facts[_COUNT, a], facts[_TRACE, a] = own[COUNT, 0], trace(own[SCATTER:])
    solid = forest.family == _VVV and links[_ROWS, a] > own.shape[1]
    log_determinant = cholesky(own[SCATTER:], forest.matrices[2]) if solid else np.nan
    facts[_TERM, a] = _term(forest, own[COUNT, 0], facts[_TRACE, a], log_determinant)
    facts[_BEST, a], links[_PARTNER, a] = -np.inf, _STALE

    last = live - 1
    for line in range(len(facts)):
        facts[line, b] = facts[line, last]
    for line in range(len(links)):
        links[line, b] = links[line, last]
    partners = links[_PARTNER]
    for place in range(last):
        partner = partners[place]
        partners[place] = _STALE if partner == a or partner == b else b if partner == last else partner


@inner
def _pooled_is_regular(forest: Forest, merges: int) -> bool:
    """For EEE, whether the pooled scatter has full rank; if so, it is factorized."""
    if forest.family != _EEE or merges < forest.statistics.shape[2]:
        return False
    pooled, factor = forest.matrices[0], forest.matrices[1]
    regular = not math.isnan(factorize(pooled, factor))
    for j in range(len(pooled)):
        regular = regular and pooled[j, j] * factor[j, j] * factor[j, j] < 1e10
    return regular


@kernel
def _advance(forest: Forest, done: int, budget: int) -> int:
    """Merge until `budget` searches for a partner are spent. Returns the merges done in all."""
    facts, links, n = forest.facts, forest.links, len(forest.statistics)
    best, partners = facts[len(facts) + _BEST], links[_PARTNER]
    whitened = _pooled_is_regular(forest, done)
    while done < n - 1 and budget > 0:
        live, a = n - done, 0
        least = best[0]
        for place in range(1, live):
            if best[place] < least:
                a, least = place, best[place]
        b = partners[a]
        if b == _STALE:
            _find_partner(forest, a, live, whitened)
            budget -= 1
            continue
        a, b = (a, b) if a < b else (b, a)
        forest.merges[done, 0], forest.merges[done, 1] = links[_NODE, a], links[_NODE, b]
        forest.costs[done] = least
        if forest.family == _EEE:
            forest.costs[done] = math.log1p(least) if whitened else least / forest.total_trace
        links[_NODE, a] = n + done
        _join(forest, a, b, live)
        done += 1
        was_whitened, whitened = whitened, _pooled_is_regular(forest, done)
        if whitened or was_whitened:
            # The metric has changed, but by no more than this factor in any direction.
            shrink = 1.0 / (1.0 + least) if whitened and was_whitened else 0.0
            for place in range(live - 1):
                best[place] = shrink * best[place] if best[place] > 0.0 else 0.0
                partners[place] = _STALE
    return done


def agglomerate(values: Floats, weights: Floats, family: str) -> tuple[Ints, Floats]:
    """Return the merged pairs, numbered as in SciPy's linkage, and their costs. Weights must be positive."""
    n, d = values.shape
    code = HIERARCHY_FAMILIES.index(family)
    values = values - (values * weights[:, None]).sum(axis=0) / weights.sum()
    # Equal rows have no spread, and any positive offset serves them.
    total_trace = float(weights @ (values**2).sum(axis=1)) or 1.0
    offset = max(total_trace / (weights.sum() * d), 1e-300)

    facts = np.ones((d + 5, padded(n) + 8))
    facts[:d, :n], facts[_COUNT, :n], facts[_TRACE] = values.T, weights, 0.0
    facts[_TERM, :n], facts[_BEST] = weights * np.log(offset / weights), -np.inf
    links = np.stack([np.arange(n), np.arange(n), np.full(n, _STALE), np.ones(n, np.int64)])
    statistics = np.zeros((n, SCATTER + (d if code == _VVV else 1), d))
    statistics[:, COUNT, 0], statistics[:, MEAN] = weights, values
    matrices = np.zeros((4, d if code in (_EEE, _VVV) else 1, d))
    matrices[3] = 1.0
    merges, costs = np.empty((n - 1, 2), np.int64), np.empty(n - 1)
    forest = Forest(code, offset, total_trace, facts, links, statistics, matrices, merges, costs)

    budget = max(1, int(1e9 / (n * (50 + matrices[0].size))))
    done = _advance(forest, 0, budget)
    if done < n - 1:
        with progress("Merging", n - 1, "merges") as bar:
            while done < n - 1:
                check_cancelled()
                bar.update(done - bar.n)
                done = _advance(forest, done, budget)
    return merges, costs


@kernel
def cut(merges: Ints, n_clusters: int, labels: Ints) -> None:
    """Write each row's cluster once `n_clusters` are left. They are numbered in no useful order."""
    n = len(labels)
    nodes = scratch((2 * n - n_clusters,), np.int64)
    for node in range(len(nodes)):
        nodes[node] = -1
    found = 0
    for node in range(len(nodes) - 1, -1, -1):
        if nodes[node] < 0:
            nodes[node] = found
            found += 1
        if node >= n:
            nodes[merges[node - n, 0]] = nodes[merges[node - n, 1]] = nodes[node]
        else:
            labels[node] = nodes[node]
