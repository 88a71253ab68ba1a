"""The kernels of counts: a negative binomial, with further zeros (Lambert 1992; Greene 1994).

A count is 0 with the probability `ZEROS`. Otherwise it has the mean `RATE` and the variance
rate + `DISPERSION` x rate². The levels are the counts that were seen, and begin 0, 1, 2. Any other count
has its exact density, and is tallied in the two levels around it, which keeps the sum exact.
"""

import math

from bayesmix.fitting.e_step import add_counts
from bayesmix.fitting.levels.kernels import (
    LOG,
    OWN,
    TALLY,
    log_prior,
    slice_sweep,
    tally_with_prior,
)
from bayesmix.fitting.levels.model import Levels
from bayesmix.fitting.model import OK, TOO_FEW_ROWS, WEIGHT
from bayesmix.runtime.arrays import Floats
from bayesmix.runtime.compiled import inlined, inner, kernel
from bayesmix.runtime.lanes import padded
from bayesmix.runtime.random import RandomState
from bayesmix.runtime.scratch import scratch

# The places of a column's variables in the line OWN, from its first level.
RATE, DISPERSION, ZEROS = range(3)

_LEAST_DISPERSION, _MOST_DISPERSION = 1e-6, 1e3
_MOST_STEPS = 60
# From here on, two terms of the digamma function's series are exact to seven digits.
_SERIES = 16.0


@inlined
def _place(levels: Floats, first: int, stop: int, count: float) -> int:
    """The last of the levels from `first` to `stop` that is at most this count."""
    high = first + int(min(count, stop - first - 1))
    low = high if levels[high] <= count else first
    while low < high:
        middle = (low + high + 1) // 2
        low, high = (middle, high) if levels[middle] <= count else (low, middle - 1)
    return low


@inner
def _log_positive(count: float, own: Floats) -> float:
    """The log probability of a count above 0."""
    size, odds = 1.0 / own[DISPERSION], own[RATE] * own[DISPERSION]
    ways = math.lgamma(count + size) - math.lgamma(size) - math.lgamma(count + 1.0)
    return math.log1p(-own[ZEROS]) + ways - count * math.log1p(1.0 / odds) - size * math.log1p(odds)


@inner
def _tabulate(levels: Floats, own: Floats, out: Floats) -> None:
    """Write the log probability of each of one column's levels."""
    size, odds = 1.0 / own[DISPERSION], own[RATE] * own[DISPERSION]
    found = math.log1p(-own[ZEROS]) - size * math.log1p(odds)
    out[0] = math.log(own[ZEROS] + math.exp(found)) if own[ZEROS] > 0.0 else found
    for at in range(1, len(levels)):
        if levels[at] == levels[at - 1] + 1.0:
            found += math.log((levels[at - 1] + size) * odds / (levels[at] * (1.0 + odds)))
        else:
            found = _log_positive(levels[at], own)
        out[at] = found


@kernel
def tabulate(model: "Count", parameters: Floats) -> None:
    """Derive the line LOG from the line OWN."""
    for k in range(len(parameters)):
        for j in range(len(model.starts) - 1):
            first, stop = model.starts[j], model.starts[j + 1]
            _tabulate(
                model.levels[first:stop], parameters[k, OWN, first:stop], parameters[k, LOG, first:stop]
            )


@kernel
def log_densities(model: "Count", parameters: Floats, tile: Floats, size: int, out: Floats) -> None:
    for k in range(len(parameters)):
        log_weight = math.log(parameters[k, WEIGHT, 0])
        for row in range(padded(size)):
            out[k, row] = log_weight
    for j in range(len(tile)):
        first, stop = model.starts[j], model.starts[j + 1]
        for row in range(size):
            count = tile[j, row]
            if 0.0 <= count < math.inf:
                at = _place(model.levels, first, stop, count)
                if model.levels[at] == count:
                    for k in range(len(parameters)):
                        out[k, row] += parameters[k, LOG, at]
                else:
                    for k in range(len(parameters)):
                        out[k, row] += _log_positive(count, parameters[k, OWN, first:stop])


@kernel
def accumulate(model: "Count", tile: Floats, size: int, membership: Floats, statistics: Floats) -> None:
    add_counts(membership, size, statistics)
    levels = model.levels
    for j in range(len(tile)):
        first, stop = model.starts[j], model.starts[j + 1]
        for row in range(size):
            count = tile[j, row]
            if 0.0 <= count < math.inf:
                at = _place(levels, first, stop, count)
                for k in range(len(statistics)):
                    statistics[k, TALLY, at] += membership[k, row]
                if levels[at] < count and at + 1 < stop:
                    onward = (count - levels[at]) / (levels[at + 1] - levels[at])
                    for k in range(len(statistics)):
                        statistics[k, TALLY, at] -= onward * membership[k, row]
                        statistics[k, TALLY, at + 1] += onward * membership[k, row]


@inner
def _profile(levels: Floats, tallies: Floats, log_dispersion: float, own: Floats) -> float:
    """Write the best variables with this dispersion. Returns the log-likelihood's slope in it there."""
    size = math.exp(-log_dispersion)
    positive = total = rises = digamma_rise = 0.0
    for at in range(1, len(levels)):
        start, end = levels[at - 1] + size, levels[at] + size
        while start < end - 0.5 and (start < _SERIES or start > end - 1.5):
            digamma_rise, start = digamma_rise + 1.0 / start, start + 1.0
        if start < end - 0.5:
            digamma_rise += math.log1p((end - start) / (start - 0.5))
            digamma_rise += ((end - 0.5) ** -2 - (start - 0.5) ** -2) / 24.0
        positive, total = positive + tallies[at], total + tallies[at] * levels[at]
        rises += tallies[at] * digamma_rise
    seen = positive + tallies[0]
    rate = mean = total / seen
    if -math.expm1(-size * math.log1p(mean / size)) * seen > positive:
        # There are zeros to spare, so the rate is the one that gives the positive counts their mean.
        rate = target = total / positive
        for _ in range(_MOST_STEPS):
            above = -math.expm1(-size * math.log1p(rate / size))
            step = (rate - target * above) / (1.0 - target * (1.0 - above) / (1.0 + rate / size))
            if not step > 1e-14 * rate:
                break
            rate = max(rate - step, mean)
    own[RATE], own[DISPERSION], own[ZEROS] = rate, 1.0 / size, min(1.0 - mean / rate, 1.0 - 1e-15)
    return size * size * (total / rate * math.log1p(rate / size) - rises)


@inner
def _estimate(levels: Floats, tallies: Floats, own: Floats) -> None:
    """Step out from the last dispersion until the profile's slope turns, then close in by false position."""
    least, most = math.log(_LEAST_DISPERSION), math.log(_MOST_DISPERSION)
    old = new = min(max(math.log(own[DISPERSION]), least), most) if own[DISPERSION] > 0.0 else -1.0
    old_slope = slope = _profile(levels, tallies, new, own)
    step = math.copysign(0.05, slope)
    while slope * step > 0.0:
        old, old_slope, new = new, slope, min(max(new + step, least), most)
        if new == old:
            return
        slope, step = _profile(levels, tallies, new, own), 4.0 * step
    for _ in range(_MOST_STEPS):
        trial = new - slope * (new - old) / (slope - old_slope)
        if not abs(trial - new) > 1e-6:
            return
        found = _profile(levels, tallies, trial, own)
        old, old_slope = (new, slope) if found * slope < 0.0 else (old, old_slope / 2.0)
        new, slope = trial, found


@kernel
def maximize(model: "Count", statistics: Floats, parameters: Floats) -> tuple[int, float]:
    tallies = scratch((len(statistics), len(model.levels)))
    if not tally_with_prior(model, statistics, parameters, tallies):
        return TOO_FEW_ROWS, 0.0
    for k in range(len(statistics)):
        for j in range(len(model.starts) - 1):
            first, stop = model.starts[j], model.starts[j + 1]
            _estimate(model.levels[first:stop], tallies[k, first:stop], parameters[k, OWN, first:stop])
    tabulate(model, parameters)
    return OK, log_prior(model, parameters)


@inner
def _overall_mean(model: "Count", j: int) -> float:
    mean = 0.0
    for at in range(model.starts[j], model.starts[j + 1]):
        mean += model.shares[at] * model.levels[at]
    return mean


@inner
def _from_point(model: "Count", j: int, point: Floats, own: Floats) -> None:
    own[RATE] = _overall_mean(model, j) * math.exp(point[RATE])
    own[DISPERSION], own[ZEROS] = math.exp(point[DISPERSION]), 1.0 / (1.0 + math.exp(-point[ZEROS]))


@inner
def log_target(model: "Count", tallies: Floats, j: int, point: Floats) -> float:
    """One component's log posterior. Before the pseudo-observations, a coordinate is a Beta(1, 2) logit."""
    first, stop = model.starts[j], model.starts[j + 1]
    own, logs, found = scratch((3,)), scratch((stop - first,)), 0.0
    _from_point(model, j, point, own)
    _tabulate(model.levels[first:stop], own, logs)
    for at in range(first, stop):
        found += tallies[at] * logs[at - first]
    for coordinate in point:
        found += coordinate - 3.0 * math.log1p(math.exp(coordinate))
    return found


@kernel
def draw(model: "Count", statistics: Floats, parameters: Floats, random: RandomState) -> None:
    tallies, point = scratch((len(statistics), len(model.levels))), scratch((3,))
    tally_with_prior(model, statistics, parameters, tallies)
    for k in range(len(statistics)):
        for j in range(len(model.starts) - 1):
            own = parameters[k, OWN, model.starts[j] :]
            point[RATE] = math.log(own[RATE] / _overall_mean(model, j))
            point[DISPERSION] = math.log(own[DISPERSION])
            point[ZEROS] = math.log(own[ZEROS]) - math.log1p(-own[ZEROS])
            slice_sweep(model, tallies[k], j, point, random)
            _from_point(model, j, point, own)
    tabulate(model, parameters)


class Count(Levels):
    """Each component has its own rate, dispersion and share of further zeros in each column."""

    __slots__ = ()

    log_densities = log_densities
    accumulate = accumulate
    maximize = maximize
    draw = draw
    log_target = log_target
    tabulate = tabulate

    def pass_cost(self) -> float:
        return 20.0 + 60.0 * self.n_features
