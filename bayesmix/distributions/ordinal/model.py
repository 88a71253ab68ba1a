"""The M-step and the draw of ordinal columns, under adjacent-category logits.

In component k, the level of rank r has a probability proportional to exp(intercept[r] + slope[k] x rank).
A column's *point* is its intercepts, which the components share, followed by their slopes.
"""

import math

from bayesmix.fitting.levels.kernels import LOG, OWN, log_prior, slice_sweep, tally_with_prior
from bayesmix.fitting.levels.model import Levels
from bayesmix.fitting.model import OK, TOO_FEW_ROWS
from bayesmix.runtime.arrays import Floats
from bayesmix.runtime.compiled import inlined, inner, kernel
from bayesmix.runtime.random import RandomState
from bayesmix.runtime.scratch import scratch

_MOST_STEPS, _MOST_HALVINGS, _LONGEST_STEP = 50, 20, 4.0
# Per row: the gain at which Newton's method stops, and the ridge that settles the two redundant directions.
_TOLERANCE, _RIDGE = 1e-10, 1e-10


@inlined
def _logit(point: Floats, n_levels: int, k: int, rank: int) -> float:
    return point[rank] + point[n_levels + k] * (rank - 0.5 * (n_levels - 1))


@inner
def _log_normalizer(point: Floats, n_levels: int, k: int) -> float:
    top, mass = -math.inf, 0.0
    for rank in range(n_levels):
        top = max(top, _logit(point, n_levels, k, rank))
    for rank in range(n_levels):
        mass += math.exp(_logit(point, n_levels, k, rank) - top)
    return top + math.log(mass)


@inner
def log_target(model: "Ordinal", tallies: Floats, j: int, point: Floats) -> float:
    """The log-likelihood of column j's tallies."""
    first, n_levels, found = model.starts[j], len(point) - len(tallies), 0.0
    for k in range(len(tallies)):
        normalizer = _log_normalizer(point, n_levels, k)
        for rank in range(n_levels):
            found += tallies[k, first + rank] * (_logit(point, n_levels, k, rank) - normalizer)
    return found


@inner
def _read_point(parameters: Floats, first: int, point: Floats) -> None:
    n_levels = len(point) - len(parameters)
    for rank in range(n_levels):
        point[rank] = parameters[0, LOG, first + rank]
    for k in range(len(parameters)):
        rise = parameters[k, LOG, first + n_levels - 1] - parameters[k, LOG, first]
        point[n_levels + k] = (rise - point[n_levels - 1] + point[0]) / max(n_levels - 1, 1)


@inner
def _write_point(point: Floats, first: int, parameters: Floats) -> None:
    n_levels = len(point) - len(parameters)
    for k in range(len(parameters)):
        normalizer = _log_normalizer(point, n_levels, k)
        for rank in range(n_levels):
            parameters[k, LOG, first + rank] = logarithm = _logit(point, n_levels, k, rank) - normalizer
            parameters[k, OWN, first + rank] = math.exp(logarithm) + 1e-300


@inner
def _derivatives(tallies: Floats, first: int, point: Floats, gradient: Floats, information: Floats) -> float:
    """Write the gradient and the lower triangle of the information. Returns the weight of the cells."""
    n_levels, cells = len(point) - len(tallies), 0.0
    chances = scratch((n_levels,))
    for a in range(len(point)):
        gradient[a] = 0.0
        for b in range(a + 1):
            information[a, b] = 0.0
    for k in range(len(tallies)):
        normalizer, slope, seen, mean = _log_normalizer(point, n_levels, k), n_levels + k, 0.0, 0.0
        for rank in range(n_levels):
            chances[rank] = math.exp(_logit(point, n_levels, k, rank) - normalizer)
            seen, mean = seen + tallies[k, first + rank], mean + chances[rank] * rank
        for rank in range(n_levels):
            expected = seen * chances[rank]
            gradient[rank] += tallies[k, first + rank] - expected
            gradient[slope] += tallies[k, first + rank] * (rank - mean)
            information[slope, rank] = expected * (rank - mean)
            information[slope, slope] += expected * (rank - mean) ** 2
            information[rank, rank] += expected
            for other in range(rank + 1):
                information[rank, other] -= expected * chances[other]
        cells += seen
    return cells


@inner
def _solve(information: Floats, ridge: float, n_levels: int, step: Floats) -> None:
    """Divide `step` by the information. The slopes go first, since none bears on another."""
    for last in range(len(step) - 1, -1, -1):
        information[last, last] = max(information[last, last], 0.0) + ridge
        for a in range(min(last, n_levels)):
            factor = information[last, a] / information[last, last]
            step[a] -= factor * step[last]
            for b in range(a + 1):
                information[a, b] -= factor * information[last, b]
    for last in range(len(step)):
        for a in range(min(last, n_levels)):
            step[last] -= information[last, a] * step[a]
        step[last] /= information[last, last]


@inner
def _newton(model: "Ordinal", tallies: Floats, j: int, point: Floats) -> None:
    """Raise the concave `log_target` to its maximum, halving any step that would lower it."""
    size, room = len(point), scratch((3, len(point)))
    gradient, step, trial, information = room[0], room[1], room[2], scratch((size, size))
    height = log_target(model, tallies, j, point)
    for _ in range(_MOST_STEPS):
        cells = _derivatives(tallies, model.starts[j], point, gradient, information)
        for a in range(size):
            step[a] = gradient[a]
        _solve(information, _RIDGE * cells, size - len(tallies), step)
        gain = longest = 0.0
        for a in range(size):
            gain, longest = gain + 0.5 * gradient[a] * step[a], max(longest, abs(step[a]))
        length, found = _LONGEST_STEP / max(longest, _LONGEST_STEP), height
        for _ in range(_MOST_HALVINGS):
            for a in range(size):
                trial[a] = point[a] + length * step[a]
            found = log_target(model, tallies, j, trial)
            if found >= height or gain < _TOLERANCE * cells:
                break
            length /= 2.0
        if not found >= height:
            return
        height = found
        for a in range(size):
            point[a] = trial[a]
        # Near the maximum, each step squares what is left to gain.
        if gain < _TOLERANCE * cells or (gain < 1e-6 * cells and longest < 0.01):
            return


@kernel
def maximize(model: "Ordinal", statistics: Floats, parameters: Floats) -> tuple[int, float]:
    tallies = scratch((len(statistics), len(model.levels)))
    if not tally_with_prior(model, statistics, parameters, tallies):
        return TOO_FEW_ROWS, 0.0
    for j in range(len(model.starts) - 1):
        point = scratch((model.starts[j + 1] - model.starts[j] + len(statistics),))
        _read_point(parameters, model.starts[j], point)
        _newton(model, tallies, j, point)
        _write_point(point, model.starts[j], parameters)
    return OK, log_prior(model, parameters)


@kernel
def draw(model: "Ordinal", statistics: Floats, parameters: Floats, random: RandomState) -> None:
    tallies = scratch((len(statistics), len(model.levels)))
    tally_with_prior(model, statistics, parameters, tallies)
    for j in range(len(model.starts) - 1):
        point = scratch((model.starts[j + 1] - model.starts[j] + len(statistics),))
        _read_point(parameters, model.starts[j], point)
        slice_sweep(model, tallies, j, point, random)
        _write_point(point, model.starts[j], parameters)


class Ordinal(Levels):
    """The components share each column's shape, and each leans to its low or its high end."""

    __slots__ = ()

    maximize = maximize
    draw = draw
    log_target = log_target

    def pass_cost(self) -> float:
        return 20.0 + 6.0 * len(self.levels)
