"""Gaussian components for rows with cells missing at random (Ghahramani and Jordan 1994).

The statistics are those that the complete rows are expected to have, or for the Gibbs sampler a draw
of them. So every family's M-step, prior and draw stay as they are.
"""

import math

import numpy as np

from bayesmix.distributions.base import COUNT
from bayesmix.distributions.gaussian import conditional, kernels, moves
from bayesmix.distributions.gaussian.draws import draw_copies
from bayesmix.distributions.gaussian.gaps import (
    END,
    FIRST,
    WIDTH,
    Gaps,
    batch_width,
    empty,
    fill,
    fill_by_column,
    find_gaps,
)
from bayesmix.distributions.gaussian.intervals import add_spreads
from bayesmix.distributions.gaussian.layout import COVARIANCE, MEAN, SCATTER, diagonals, matrix_of
from bayesmix.distributions.gaussian.matrices import cholesky, diagonal_entry
from bayesmix.distributions.gaussian.model import Gaussian
from bayesmix.runtime.arrays import Floats
from bayesmix.runtime.compiled import inner, kernel
from bayesmix.runtime.lanes import LANES, if_less, load, padded, repeat, total
from bayesmix.runtime.scratch import scratch


@inner
def _observed_moments(
    model: Gaussian, tile: Floats, size: int, weights: Floats, so_far: Floats, out: Floats
) -> None:
    """Each column's mean and variance in a group: in this tile, else so far, else in all the data."""
    for j in range(len(tile)):
        counts = sums = squares = repeat(0.0)
        for row in range(0, size, LANES):
            x, weight = load(tile, j, row), load(weights, row)
            counts += if_less(x, math.inf, weight, 0.0)
            sums += if_less(x, math.inf, weight * x, 0.0)
        count = total(counts)
        if count > 0.0:
            mean = total(sums) / count
            for row in range(0, size, LANES):
                gap = load(tile, j, row) - mean
                squares += if_less(gap, math.inf, load(weights, row) * gap * gap, 0.0)
            out[0, j], out[1, j] = mean, total(squares) / count
        elif so_far[COUNT, 0] > 0.0:
            out[0, j], out[1, j] = so_far[MEAN, j], diagonal_entry(so_far[SCATTER:], j) / so_far[COUNT, 0]
        else:
            out[0, j], out[1, j] = model.prior_mean[j], model.scales[j] * model.scales[j]


@inner
def _add_covariances(gaps: Gaps, k: int, weights: Floats, scatter: Floats) -> None:
    """Add what the conditional means leave out: each pattern's covariance, times its rows' weight."""
    patterns, columns = gaps.patterns, gaps.columns
    for batch in range(padded(len(patterns)) // LANES):
        matrices, side = gaps.covariances[k, gaps.batches[batch] :], batch_width(gaps, batch)
        members = patterns[batch * LANES : (batch + 1) * LANES]
        for lane in range(len(members)):
            width, first, weight = members[lane, WIDTH], members[lane, FIRST], 0.0
            cell = first
            while cell < members[lane, END]:
                weight += weights[gaps.rows[np.uint64(cell)]]
                cell += width
            for a in range(width):
                i = columns[np.uint64(first + a)]
                for b in range(a + 1):
                    scatter[i, columns[np.uint64(first + b)]] += (
                        weight * matrices[np.uint64(a * side + b), lane]
                    )
    for i in range(len(scatter)):
        for j in range(i):
            scatter[j, i] = scatter[i, j]


@inner
def _draw_independent(gaps: Gaps, k: int, copies: Floats, scatter: Floats) -> None:
    """Draw the missing cells of the rows that have `copies` in a diagonal component k."""
    values, root = gaps.means[k], scratch((1, 1))
    variances = matrix_of(gaps.parameters, k, COVARIANCE)
    for cell in range(len(values)):
        j, count = gaps.columns[cell], copies[gaps.rows[cell]]
        values[cell] = gaps.parameters[k, MEAN, j]
        if count > 0.0:
            root[0, 0] = math.sqrt(variances[0, j])
            draw_copies(
                gaps.random, root, count, gaps.columns[cell : cell + 1], values[cell : cell + 1], scatter
            )


@inner
def _conditional_root(gaps: Gaps, k: int, p: int, root: Floats) -> None:
    """The lower Cholesky factor of pattern p's conditional covariance."""
    side, first = batch_width(gaps, p // LANES), gaps.batches[p // LANES]
    for a in range(len(root)):
        for b in range(len(root)):
            root[a, b] = gaps.covariances[k, first + a * side + b, p % LANES]
    cholesky(root, root)
    for a in range(len(root)):
        root[a, a] = 1.0 / root[a, a]


@inner
def _draw_correlated(gaps: Gaps, k: int, copies: Floats, scatter: Floats) -> None:
    """Replace component k's conditional means by draws, in the rows that have `copies` in it."""
    values, room = gaps.means[k], scratch((scatter.size,))
    for p in range(len(gaps.patterns)):
        width, factored = gaps.patterns[p, WIDTH], False
        root = room[: width * width].reshape(width, width)
        for first in range(gaps.patterns[p, FIRST], gaps.patterns[p, END], width):
            count, end = copies[gaps.rows[first]], first + width
            if count > 0.0:
                if not factored:
                    _conditional_root(gaps, k, p, root)
                    factored = True
                draw_copies(gaps.random, root, count, gaps.columns[first:end], values[first:end], scatter)


@kernel
def accumulate(model: "Incomplete", gaps: Gaps, size: int, membership: Floats, statistics: Floats) -> None:
    started, moments = len(gaps.parameters) > 0, scratch((2, len(gaps.tile)))
    add_spreads(model.intervals, gaps.tile, size, membership, statistics)
    for k in range(len(statistics)):
        weights, scatter = membership[k], statistics[k, SCATTER:]
        if len(gaps.random):
            if len(scatter) > 1:
                _draw_correlated(gaps, k, weights, scatter)
            else:
                _draw_independent(gaps, k, weights, scatter)
            fill(gaps, gaps.means[k])
        elif started and len(scatter) > 1:
            _add_covariances(gaps, k, weights, scatter)
            fill(gaps, gaps.means[k])
        else:
            # The cells are independent: in a diagonal family, and for a start, which has no parameters.
            if started:
                means, variances = gaps.parameters[k, MEAN], matrix_of(gaps.parameters, k, COVARIANCE)[0]
            else:
                empty(gaps)
                _observed_moments(model, gaps.tile, size, weights, statistics[k], moments)
                means, variances = moments[0], moments[1]
            for cell in range(len(gaps.rows)):
                j = gaps.columns[cell]
                scatter[j if len(scatter) > 1 else 0, j] += weights[gaps.rows[cell]] * variances[j]
            fill_by_column(gaps, means)
        kernels.add_rows(gaps.tile, size, membership[k : k + 1], statistics[k : k + 1])


@kernel
def add_missing(model: "Incomplete", terms: Floats, gaps: Gaps, out: Floats) -> None:
    for cell in range(len(gaps.rows)):
        out[gaps.rows[cell]] += terms[gaps.columns[cell]]


class Incomplete(Gaussian):
    """A `Gaussian` whose rows may hold NaN. As a type of its own, it compiles only when it is used."""

    __slots__ = ()

    prepare = find_gaps
    log_densities = conditional.log_densities  # type: ignore[assignment]
    cell_moments = conditional.cell_moments
    accumulate = accumulate  # type: ignore[assignment]
    add_missing = add_missing  # type: ignore[assignment]

    def seeds(self, statistics: Floats, rows: Floats) -> Floats:
        """A row's missing cells are taken from the nearest component."""
        means = statistics[:, MEAN]
        pooled = diagonals(statistics[:, SCATTER:].sum(axis=0)) + self.floors
        nearest = np.nansum((rows[:, None] - means) ** 2 / pooled, axis=2).argmin(axis=1)
        return moves.seeds(self, statistics, np.where(np.isnan(rows), means[nearest], rows))
