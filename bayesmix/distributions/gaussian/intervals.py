"""Cells that stand for intervals, as `bayesmix.data.ties` finds them.

Such a cell counts by the mean of its log density over the interval. With a variance s for the interval
and the precision P = Σ⁻¹, that is the log density at the value less s Pⱼⱼ / 2, and the cell adds s to the
scatter. Every M-step, draw and gradient then keeps the rule, since all of them start from the scatter.
"""

from bayesmix.data.ties import COLUMN, HIGH, LOW, SPREAD
from bayesmix.distributions.gaussian.layout import FACTOR, SCATTER, matrix_of
from bayesmix.runtime.arrays import Floats
from bayesmix.runtime.compiled import inlined, inner
from bayesmix.runtime.lanes import LANES, Lanes, if_less, load, repeat, store, total


@inlined
def _spreads(interval: Floats, tile: Floats, row: int) -> Lanes:
    """The interval's variance in the rows that it holds. A missing cell is in none."""
    x = load(tile, int(interval[COLUMN]), row)
    return if_less(interval[LOW], x, if_less(x, interval[HIGH], interval[SPREAD], 0.0), 0.0)


@inner
def average_log_densities(
    intervals: Floats, parameters: Floats, tile: Floats, size: int, out: Floats
) -> None:
    """Turn log densities at the values into their means over the intervals."""
    for index in range(len(intervals)):
        j = int(intervals[index, COLUMN])
        for k in range(len(parameters)):
            factor, precision = matrix_of(parameters, k, FACTOR), 0.0
            for i in range(len(factor)):
                precision += factor[i, j] * factor[i, j]
            for row in range(0, size, LANES):
                store(
                    load(out, k, row) - 0.5 * precision * _spreads(intervals[index], tile, row), out, k, row
                )


@inner
def add_spreads(intervals: Floats, tile: Floats, size: int, membership: Floats, statistics: Floats) -> None:
    """Add the intervals' own variances to the scatters."""
    for index in range(len(intervals)):
        j = int(intervals[index, COLUMN])
        for k in range(len(statistics)):
            sums = repeat(0.0)
            for row in range(0, size, LANES):
                sums += load(membership, k, row) * _spreads(intervals[index], tile, row)
            statistics[k, SCATTER + j * (statistics.shape[1] > SCATTER + 1), j] += total(sums)
