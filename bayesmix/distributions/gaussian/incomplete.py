"""Gaussian components for rows with cells missing at random (Ghahramani and Jordan 1994).

The statistics are those that the complete rows are expected to have, or for the Gibbs sampler a draw
of them. So every family's M-step, prior and draw stay as they are.
"""

import math
from typing import Any

import numpy as np

from bayesmix.distributions.gaussian import kernels
from bayesmix.distributions.gaussian.draws import draw_copies
from bayesmix.distributions.gaussian.gaps import (
    END,
    FIRST,
    WIDTH,
    Gaps,
    batch_width,
    fill,
    fill_by_column,
)
from bayesmix.distributions.gaussian.intervals import add_spreads
from bayesmix.distributions.gaussian.layout import COVARIANCE, MEAN, SCATTER, matrix_of
from bayesmix.runtime.arrays import Floats
from bayesmix.runtime.compiled import inner, kernel
from bayesmix.runtime.lanes import LANES, padded
from bayesmix.runtime.matrices import cholesky
from bayesmix.runtime.scratch import scratch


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
def _draw_independent(gaps: Gaps, k: int, copies: Floats, masses: Floats, scatter: Floats) -> None:
    """Draw the missing cells of the rows that have `copies` in a diagonal component k."""
    values, root = gaps.means[k], scratch((1, 1))
    variances = matrix_of(gaps.parameters, k, COVARIANCE)
    for cell in range(len(values)):
        j, count = gaps.columns[cell], copies[gaps.rows[cell]]
        values[cell] = gaps.parameters[k, MEAN, j]
        if count > 0.0:
            root[0, 0] = math.sqrt(variances[0, j])
            mass, end = masses[gaps.rows[cell]], cell + 1
            draw_copies(gaps.random, root, count, mass, gaps.columns[cell:end], values[cell:end], scatter)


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
def _draw_correlated(gaps: Gaps, k: int, copies: Floats, masses: Floats, scatter: Floats) -> None:
    """Replace component k's conditional means by draws, in the rows that have `copies` in it."""
    values, room = gaps.means[k], scratch((scatter.size,))
    for p in range(len(gaps.patterns)):
        width, factored = gaps.patterns[p, WIDTH], False
        root = room[: width * width].reshape(width, width)
        for first in range(gaps.patterns[p, FIRST], gaps.patterns[p, END], width):
            count, mass, end = copies[gaps.rows[first]], masses[gaps.rows[first]], first + width
            if count > 0.0:
                if not factored:
                    _conditional_root(gaps, k, p, root)
                    factored = True
                draw_copies(
                    gaps.random, root, count, mass, gaps.columns[first:end], values[first:end], scatter
                )


@kernel
def accumulate(model: Any, gaps: Gaps, size: int, membership: Floats, statistics: Floats) -> None:
    add_scaled(model.intervals, gaps, size, membership, membership, statistics)


@inner
def add_scaled(
    intervals: Floats, gaps: Gaps, size: int, membership: Floats, masses: Floats, statistics: Floats
) -> None:
    """Add rows that have the covariance Σ / u, where `masses` are their memberships times u."""
    add_spreads(intervals, gaps.tile, size, masses, statistics)
    for k in range(len(statistics)):
        weights, scatter = membership[k], statistics[k, SCATTER:]
        if not len(gaps.rows):  # So it is for a start from labels, whose cells `observed` has filled.
            pass
        elif len(gaps.random):
            if len(scatter) > 1:
                _draw_correlated(gaps, k, weights, masses[k], scatter)
            else:
                _draw_independent(gaps, k, weights, masses[k], scatter)
            fill(gaps, gaps.means[k])
        elif len(scatter) > 1:
            _add_covariances(gaps, k, weights, scatter)
            fill(gaps, gaps.means[k])
        else:
            variances = matrix_of(gaps.parameters, k, COVARIANCE)[0]
            for cell in range(len(gaps.rows)):
                scatter[0, gaps.columns[cell]] += weights[gaps.rows[cell]] * variances[gaps.columns[cell]]
            fill_by_column(gaps, gaps.parameters[k, MEAN])
        kernels.add_rows(gaps.tile, size, masses[k : k + 1], statistics[k : k + 1])
