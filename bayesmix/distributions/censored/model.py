"""Gaussian components with censored cells (Lee and Scott 2012).

A censored cell is a missing one that is known to lie beyond a limit. Its limit is a line of the model's
`intervals` with one infinite end and no spread. A row's censored cells are taken one at a time, each with the
moments that those before it leave (Mendell and Elston 1974). That is exact in the diagonal families and for
rows with one such cell.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from bayesmix.data.ties import COLUMN, HIGH, LOW, SPREAD
from bayesmix.distributions.gaussian.gaps import END, FIRST, WIDTH, Gaps, batch_width, correlated, fill
from bayesmix.distributions.gaussian.intervals import add_spreads
from bayesmix.distributions.gaussian.kernels import add_rows
from bayesmix.distributions.gaussian.layout import MATRICES, MEAN, SCATTER
from bayesmix.distributions.gaussian.model import Incomplete
from bayesmix.fitting.model import prepared
from bayesmix.fitting.pair import group_statistics_on
from bayesmix.runtime.arrays import Floats
from bayesmix.runtime.compiled import inlined, inner, kernel
from bayesmix.runtime.lanes import LANES, padded
from bayesmix.runtime.random import RandomState, exponential, normal, uniform
from bayesmix.runtime.scratch import scratch

# For each cell of a tile, its marks: 1 above a limit, -1 below one and otherwise 0; and that limit.
SIDE, LIMIT = range(2)
# The lines of the room for one row's missing cells: a working line, their means, then their covariance.
_SPARE, _MEANS, _MATRIX = range(3)
_FAR = 25.0  # Standard deviations, from which the normal's tail is taken from its series.
_MOST_TRIES = 200
_NEGLIGIBLE = 1e-14


@inner
def _mark(intervals: Floats, tile: Floats, size: int, marks: Floats) -> None:
    """Make the censored cells missing."""
    for j in range(len(tile)):
        for row in range(padded(size)):
            marks[SIDE, j, row] = 0.0
    for interval in intervals:
        j, above = int(interval[COLUMN]), interval[HIGH] == math.inf
        for row in range(padded(size) if interval[SPREAD] == 0.0 else 0):
            if interval[LOW] <= tile[j, row] <= interval[HIGH] and tile[j, row] < math.inf:
                tile[j, row], marks[SIDE, j, row] = math.nan, 1.0 if above else -1.0
                marks[LIMIT, j, row] = interval[LOW] if above else interval[HIGH]


def prepare(model: "Censored", parameters: Floats, tile: Floats, size: int, random: RandomState) -> Any:
    """As `bayesmix.fitting.model.prepared`: the gaps, censored cells among them, and the marks."""
    marks, masked = scratch((2, len(tile), tile.shape[1])), scratch(tile.shape)
    for j in range(len(tile)):
        for row in range(padded(size)):
            masked[j, row] = tile[j, row]
    _mark(model.intervals, masked, size, marks)
    return prepared(Incomplete(*model), parameters, masked, size, random), marks


vars(prepare)["is_inlined"] = True


@inlined
def _tail(z: float) -> tuple[float, float]:
    """log Φ(z) and φ(z) / Φ(z)."""
    log_height = -0.5 * z * z - 0.5 * math.log(2.0 * math.pi)
    if z < -_FAR:
        ratio = -z - 1.0 / z + 2.0 / z**3
        return log_height - math.log(ratio), ratio
    chance = 0.5 * math.erfc(-z / math.sqrt(2.0))
    return math.log(chance), math.exp(log_height) / chance


@inner
def _normal_above(random: RandomState, least: float) -> float:
    """A standard normal draw beyond `least`. Far out, by rejection from an exponential (Robert 1995)."""
    rate = 0.5 * (least + math.sqrt(least * least + 4.0))
    for _ in range(_MOST_TRIES):
        if least < 0.0:
            draw = normal(random)
            if draw > least:
                return draw
        else:
            draw = least + exponential(random) / rate
            if exponential(random) > 0.5 * (draw - rate) ** 2:
                return draw
    return least


@inlined
def _width(gaps: Gaps, p: int) -> int:
    """How many of pattern p's cells must be taken together."""
    return gaps.patterns[p, WIDTH] if correlated(gaps.parameters) else 1


@inlined
def _load(gaps: Gaps, k: int, p: int, first: int, room: Floats) -> None:
    """Write the moments in component k of the cells from `first`, given their row's exact cells."""
    if not correlated(gaps.parameters):
        j = gaps.columns[first]
        room[_MEANS, 0], room[_MATRIX, 0] = gaps.parameters[k, MEAN, j], gaps.parameters[k, MATRICES, j]
        return
    side, start = batch_width(gaps, p // LANES), gaps.batches[p // LANES]
    for a in range(gaps.patterns[p, WIDTH]):
        room[_MEANS, a] = gaps.means[k, first + a]
        for b in range(a + 1):
            room[_MATRIX + a, b] = room[_MATRIX + b, a] = gaps.covariances[k, start + a * side + b, p % LANES]


@inlined
def _learn(room: Floats, width: int, a: int, shift: float, shrink: float) -> None:
    """Move cell a by `shift` standard deviations, and take the share `shrink` of its variance."""
    spread = math.sqrt(room[_MATRIX + a, a])
    for b in range(width):
        room[_SPARE, b] = room[_MATRIX + a, b] / spread
    for b in range(width):
        room[_MEANS, b] += shift * room[_SPARE, b]
        for c in range(width):
            room[_MATRIX + b, c] -= shrink * room[_SPARE, b] * room[_SPARE, c]


@inlined
def _censor(gaps: Gaps, marks: Floats, first: int, width: int, room: Floats) -> float:
    """Give the moments what the limits say. Returns the log probability of lying beyond them."""
    found, row = 0.0, gaps.rows[first]
    for a in range(width):
        j = gaps.columns[first + a]
        if marks[SIDE, j, row] != 0.0:
            z = (
                marks[SIDE, j, row]
                * (room[_MEANS, a] - marks[LIMIT, j, row])
                / math.sqrt(room[_MATRIX + a, a])
            )
            log_chance, ratio = _tail(z)
            _learn(room, width, a, marks[SIDE, j, row] * ratio, min(ratio * (ratio + z), 1.0 - 1e-9))
            found += log_chance
    return found


@inner
def _draw_cells(gaps: Gaps, marks: Floats, k: int, p: int, first: int, room: Floats) -> None:
    """Draw the censored cells and then the missing ones. Each later limit may reject the draws before it."""
    width, row = _width(gaps, p), gaps.rows[first]
    for tries in range(_MOST_TRIES):
        _load(gaps, k, p, first, room)
        begun = rejected = False
        for a in range(width):
            j = gaps.columns[first + a]
            if marks[SIDE, j, row] != 0.0 and not rejected:
                z = (
                    marks[SIDE, j, row]
                    * (room[_MEANS, a] - marks[LIMIT, j, row])
                    / math.sqrt(room[_MATRIX + a, a])
                )
                rejected = begun and tries < _MOST_TRIES - 1 and math.log(uniform(gaps.random)) > _tail(z)[0]
                _learn(room, width, a, marks[SIDE, j, row] * _normal_above(gaps.random, -z), 1.0)
                begun = True
        if not rejected:
            break
    for a in range(width):
        if marks[SIDE, gaps.columns[first + a], row] == 0.0:
            _learn(room, width, a, normal(gaps.random), 1.0)


@inlined
def _is_censored(gaps: Gaps, marks: Floats, first: int, width: int) -> bool:
    found = False
    for cell in range(first, first + width):
        found = found or marks[SIDE, gaps.columns[cell], gaps.rows[cell]] != 0.0
    return found


@kernel
def log_densities(model: "Censored", parameters: Floats, state: Any, size: int, out: Floats) -> None:
    gaps, marks = state
    Incomplete(*model).log_densities(parameters, gaps, size, out)
    widest = len(gaps.tile) if correlated(parameters) else 1
    room = scratch((_MATRIX + widest, widest))
    for p in range(len(gaps.patterns)):
        width = _width(gaps, p)
        for first in range(gaps.patterns[p, FIRST], gaps.patterns[p, END], width):
            for k in range(len(parameters) if _is_censored(gaps, marks, first, width) else 0):
                _load(gaps, k, p, first, room)
                out[k, gaps.rows[first]] += _censor(gaps, marks, first, width, room)


@inlined
def _add(gaps: Gaps, first: int, a: int, b: int, term: float, scatter: Floats) -> None:
    scatter[gaps.columns[first + a] if len(scatter) > 1 else 0, gaps.columns[first + b]] += term


@inner
def _add_copies(
    gaps: Gaps, marks: Floats, k: int, p: int, first: int, copies: float, room: Floats, scatter: Floats
) -> None:
    """Draw each copy's cells, add their scatter, and leave their mean in the `room`."""
    width = _width(gaps, p)
    means = scratch((width,))
    for a in range(width):
        means[a] = 0.0
    for drawn in range(int(copies)):
        _draw_cells(gaps, marks, k, p, first, room)
        for a in range(width):
            for b in range(width):
                product = (room[_MEANS, a] - means[a]) * (room[_MEANS, b] - means[b])
                _add(gaps, first, a, b, product * drawn / (drawn + 1), scatter)
        for a in range(width):
            means[a] += (room[_MEANS, a] - means[a]) / (drawn + 1)
    for a in range(width):
        room[_MEANS, a] = means[a]


@kernel
def accumulate(model: "Censored", state: Any, size: int, membership: Floats, statistics: Floats) -> None:
    gaps, marks = state
    add_spreads(model.intervals, gaps.tile, size, membership, statistics)
    widest = len(gaps.tile) if correlated(gaps.parameters) else 1
    room = scratch((_MATRIX + widest, widest))
    for k in range(len(statistics)):
        scatter = statistics[k, SCATTER:]
        for p in range(len(gaps.patterns)):
            width = _width(gaps, p)
            for first in range(gaps.patterns[p, FIRST], gaps.patterns[p, END], width):
                weight = membership[k, gaps.rows[first]]
                _load(gaps, k, p, first, room)
                if len(gaps.random) and weight > 0.0:
                    _add_copies(gaps, marks, k, p, first, weight, room, scatter)
                elif weight > _NEGLIGIBLE:
                    _censor(gaps, marks, first, width, room)
                    for a in range(width):
                        for b in range(width):
                            _add(gaps, first, a, b, weight * room[_MATRIX + a, b], scatter)
                for a in range(width):
                    gaps.means[k, first + a] = room[_MEANS, a]
        fill(gaps, gaps.means[k])
        add_rows(gaps.tile, size, membership[k : k + 1], statistics[k : k + 1])


class Censored(Incomplete):
    """A Gaussian model some of whose `intervals` are limits."""

    __slots__ = ()

    prepare = prepare
    log_densities = log_densities  # type: ignore[assignment]
    accumulate = accumulate  # type: ignore[assignment]

    def exact(self) -> Any:
        limits = self.intervals[:, SPREAD] == 0
        return self if limits.all() else self._replace(intervals=self.intervals[limits])

    def allowing_missing(self) -> "Censored":
        return self

    def pass_cost(self) -> float:
        return Incomplete.pass_cost(self) + 100.0

    def group_statistics(
        self, read: Callable[..., Any], summed: Callable[..., Floats], n_groups: int
    ) -> Floats:
        """A start takes each censored cell at its limit."""
        return group_statistics_on(np.asarray, Incomplete(*self), read, n_groups)
