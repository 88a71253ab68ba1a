"""Tied values, and the intervals that they stand for.

A density has no upper bound at a value that many rows share. Such a value is really an interval, such as
"3.5 to 4.5" or "under the detection limit", and a model that knows this gains nothing by closing in on it.
"""

import math
from typing import NamedTuple

import numpy as np

from bayesmix.data.sample import Sample
from bayesmix.runtime.arrays import Bools, Floats, Ints
from bayesmix.runtime.threads import parallel_map

# An interval of width w has the variance w²/4, the most that any spread over it can have. With the w²/12
# of a uniform spread, a mixture would still gain by giving one level of a code a component of its own.
VARIANCE = 0.25
# Under this many squared steps of variance, a Gaussian gives one value of a grid a probability over 1.
LEAST_VARIANCE = 1 / (2 * math.pi)
# A line of `Ties.intervals` gives each value between LOW and HIGH in one COLUMN the variance SPREAD.
COLUMN, LOW, HIGH, SPREAD = range(4)
NO_INTERVALS = np.zeros((0, 4))

# A column is coarse if its standard deviation is under this many steps from one value to the next, or if
# one value of its grid holds this share of the rows. In either case a cluster could be made of one value.
_COARSE_STEPS, _COARSE_SHARE = 3.0, 0.25
# A pile has at least this many rows, and this share of its column's.
_PILE_ROWS, _PILE_SHARE = 5.0, 0.02
_NEARBY = 5
# A grid is heaped if this many peaks, each so many standard errors high, lie at most so many steps apart.
_HEAPS, _HEAP_ERRORS, _HEAP_STEPS = 8, 3.0, 5.5
_CELLS_AT_ONCE = 100_000
_ROUNDING = 8 * np.finfo(np.float64).eps


class Ties(NamedTuple):
    """What a sample shows of each column's resolution."""

    steps: Floats  # The step of the values that are taken as exact; 0 if none are.
    intervals: Floats


def find_ties(sample: Sample, every_column: bool = False) -> Ties:
    """The intervals of coarse columns and of piles or, if `every_column`, of all columns with ties."""
    values, weights = sample.values, sample.weights
    steps, tied = steps_and_ties(values)
    tied |= weights.max() >= 2
    intervals = []
    for j in np.flatnonzero(tied & (steps > 0)).tolist():
        levels, counts = _levels(values[:, j], weights)
        step, on_grid = _step(levels, counts)
        discrete = counts.sum() >= 2 * len(levels) and (
            on_grid or len(levels) < 5 or 2 * len(levels) < len(values)
        )
        few = discrete and _rank_spread(counts) < _COARSE_STEPS
        steps[j] = step if on_grid else steps[j]
        for at in [] if few else (piles := _piles(counts)).tolist():
            width, slack = max(steps[j], _pile_width(levels, counts, at, piles)), _ROUNDING * abs(levels[at])
            low, high = np.nextafter([levels[at] - slack, levels[at] + slack], [-np.inf, np.inf])
            intervals.append((j, low, high, VARIANCE * width**2))
        if on_grid:
            steps[j] = _heap_spacing(levels, counts, step)
        heavy = on_grid and counts.max() > _COARSE_SHARE * counts.sum()
        if few or heavy or (every_column and counts.max() > 1):
            steps[j] = 0.0
            intervals.append((j, -np.inf, np.inf, VARIANCE * step**2))
    return Ties(steps, np.array(intervals, float).reshape(-1, 4))


def steps_and_ties(values: Floats) -> tuple[Floats, Bools]:
    """Each column's least step between distinct values, or 0, and whether any of its values are equal."""
    width = max(1, _CELLS_AT_ONCE // len(values))
    slabs = [values[:, j : j + width] for j in range(0, values.shape[1], width)]
    steps, tied = map(np.concatenate, zip(*parallel_map(_least_steps, slabs), strict=True))
    return steps, tied


def _least_steps(values: Floats) -> tuple[Floats, Bools]:
    order = np.sort(values, axis=0)
    gaps = np.diff(order, axis=0)
    if len(gaps) and ((least := gaps.min(axis=0)) > _ROUNDING * np.maximum(-order[0], order[-1])).all():
        return least, np.zeros(len(least), bool)
    distinct = gaps > _ROUNDING * np.abs(order[1:])
    steps = np.nan_to_num(gaps.min(axis=0, where=distinct, initial=np.inf), posinf=0.0)
    return steps, (~distinct & (gaps == gaps)).any(axis=0)


def _levels(column: Floats, weights: Floats) -> tuple[Floats, Floats]:
    """The distinct observed values, rising, and the weight of each."""
    order = np.argsort(column)[: np.count_nonzero(column == column)]
    ordered = column[order]
    firsts = np.flatnonzero(np.append(True, np.diff(ordered) > _ROUNDING * np.abs(ordered[1:])))
    return ordered[firsts], np.add.reduceat(weights[order], firsts)


def _step(levels: Floats, counts: Floats) -> tuple[float, bool]:
    """The usual gap where the ties are, and whether it recurs as the step of a grid does.

    A gap counts as much as the lighter of its ends, so that a stray value off the grid changes nothing.
    """
    gaps = np.diff(levels)
    support = np.minimum(counts[:-1], counts[1:]) * (np.maximum(counts[:-1], counts[1:]) > 1) + 1e-9
    step = _median(gaps, support)
    equal = np.abs(gaps - step) < 1e-2 * step
    return step, bool(equal.sum() > max(2, len(gaps) / 4))


def _heap_spacing(levels: Floats, counts: Floats, step: float) -> float:
    """The distance between a grid's heaps, as where ages are often rounded to fives, or else its step.

    Such a column resolves nothing finer, and a component that is narrower would describe one heap.
    """
    adjacent = np.diff(levels) < 1.5 * step
    below, above = np.append(0, counts[:-1] * adjacent), np.append(counts[1:] * adjacent, 0)
    beside = (below + above) / 2
    high = counts - beside > _HEAP_ERRORS * np.sqrt(counts + beside / 2)
    gaps = np.diff(levels[high & (counts > below) & (counts >= above)])
    close = gaps[gaps < _HEAP_STEPS * step]
    return max(step, float(np.median(close))) if len(close) + 1 >= _HEAPS else step


def _rank_spread(counts: Floats) -> float:
    """The standard deviation of the distinct values' ranks, which no far value and no empty gap widens."""
    ranks, shares = np.arange(len(counts)), counts / counts.sum()
    return math.sqrt(shares @ (ranks - shares @ ranks) ** 2)


def _piles(counts: Floats) -> Ints:
    """The heavy values beside which the nearby ones are too light to give a component its least variance."""
    heavy = np.flatnonzero(counts >= max(_PILE_ROWS, _PILE_SHARE * counts.sum()))
    # People round some values more than others, so the heaviest of a few stands for the neighbours.
    nearby = np.pad(counts, _NEARBY)[heavy[:, None] + np.delete(np.arange(2 * _NEARBY + 1), _NEARBY)]
    beside = 2 * nearby.max(axis=1)
    return heavy[beside < LEAST_VARIANCE * (counts[heavy] + beside)]


def _pile_width(levels: Floats, counts: Floats, at: int, piles: Ints) -> float:
    """The room that the nearest other values take, as many rows of them as the pile has."""
    others = np.delete(np.arange(len(levels)), piles)
    if not len(others):
        return float(np.abs(np.delete(levels, at) - levels[at]).min())
    others = others[np.argsort(np.abs(levels[others] - levels[at]), kind="stable")]
    ends = np.cumsum(counts[others])
    nearest = others[: 1 + np.searchsorted(ends, counts[at])]
    # The median leaves out any empty stretch between them.
    room = _median(np.gradient(levels)[nearest] / counts[nearest], counts[nearest])
    return room * float(counts[nearest].sum())


def _median(values: Floats, weights: Floats) -> float:
    """The weighted median; of two, the greater."""
    order = np.argsort(-values, kind="stable")
    ends = np.cumsum(weights[order])
    return float(values[order[np.searchsorted(ends, ends[-1] / 2 * (1 - 1e-9))]])


def ties_note(intervals: Floats, names: list[str]) -> str:
    """The intervals, in words."""
    found: dict[int, list[str]] = {}
    for j, low, high, spread in intervals.tolist():
        steps = f"steps of {math.sqrt(spread / VARIANCE):.3g}"
        found.setdefault(int(j), []).append(steps if math.isinf(low) else f"a pile at {(low + high) / 2:.6g}")
    parts = [f"{names[j]!r} ({', '.join(kinds)})" for j, kinds in found.items()]
    listed = ", ".join(parts[:10]) + f" and {len(parts) - 10:,} more" * (len(parts) > 10)
    return (
        f"Tied values were read as the intervals that they stand for, which widens the variances: {listed}."
    )
