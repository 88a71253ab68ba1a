"""A Gaussian component given the observed cells of each row.

With the precision P = Σ⁻¹, a row's missing cells M have the covariance C = P[M, M]⁻¹ and the mean
μ[M] - C (P g)[M], where g is x - μ with zeros in M. The density of the observed cells is that of
the row completed by this mean, times |2πC|^½. So only matrices as wide as M are ever inverted.
"""

import math
from typing import Any

import numpy as np

from bayesmix.distributions.gaussian.gaps import (
    END,
    FIRST,
    WIDTH,
    Gaps,
    batch_width,
    correlated,
    empty,
    fill,
    fill_by_column,
)
from bayesmix.distributions.gaussian.intervals import average_log_densities
from bayesmix.distributions.gaussian.layout import FACTOR, LOG_PEAK, MEAN, matrix_of
from bayesmix.fitting.model import WEIGHT
from bayesmix.fitting.moments import squared_distance
from bayesmix.runtime.arrays import Floats
from bayesmix.runtime.compiled import inlined, inner, kernel
from bayesmix.runtime.lanes import LANES, load, log, maximum, padded, repeat, store, workspace
from bayesmix.runtime.scratch import scratch

# Conditioning goes through the precision matrix, which past this variance inflation factor leaves a
# log density with fewer than five decimals.
MOST_INFLATION = 1e9


@inlined
def _precision(factor: Floats, out: Floats) -> None:
    """out = FᵀF."""
    for i in range(len(out)):
        line = out[i]
        for j in range(i + 1):
            line[j] = 0.0
        for m in range(i, len(out)):
            source, scale = factor[m], factor[m, i]
            for j in range(i + 1):
                line[j] += scale * source[j]
        for j in range(i):
            out[j, i] = line[j]


@inlined
def _pulls(tile: Floats, size: int, mean: Floats, precision: Floats, out: Floats) -> None:
    """out = precision · (x - mean), two lines at a time."""
    d = len(mean)
    for row in range(0, size, LANES):
        for i in range(0, d, 2):
            n = i + 1 if i + 1 < d else i
            upper = lower = repeat(0.0)
            for j in range(d):
                gap = load(tile, j, row) - mean[j]
                upper += gap * precision[i, j]
                lower += gap * precision[n, j]
            store(upper, out, i, row)
            store(lower, out, n, row)


@inlined
def _invert(matrices: Floats, width: int) -> Any:
    """Invert a positive definite matrix in each lane (Gauss and Jordan). Returns log |matrix|."""
    log_determinant = repeat(0.0)
    for p in range(width):
        pivot = maximum(load(matrices, p * width + p, 0), 1e-300)
        log_determinant += log(pivot)
        inverse = 1.0 / pivot
        store(repeat(1.0), matrices, p * width + p, 0)
        for b in range(width):
            store(load(matrices, p * width + b, 0) * inverse, matrices, p * width + b, 0)
        for a in range(width):
            if a != p:
                share = load(matrices, a * width + p, 0)
                store(repeat(0.0), matrices, a * width + p, 0)
                for b in range(width):
                    left = load(matrices, a * width + b, 0) - share * load(matrices, p * width + b, 0)
                    store(left, matrices, a * width + b, 0)
    return log_determinant


@inner
def _condition(gaps: Gaps, k: int, mean: Floats, precision: Floats, pulls: Floats, spreads: Floats) -> None:
    """Write component k's conditional moments to `gaps`, and each row's log |2πC|^½ to `spreads`."""
    patterns, columns, places, means = gaps.patterns, gaps.columns, gaps.places, gaps.means[k]
    flat, determinants = pulls.reshape(pulls.size), scratch((LANES,))
    for batch in range(padded(len(patterns)) // LANES):
        matrices, side = gaps.covariances[k, gaps.batches[batch] :], batch_width(gaps, batch)
        members = patterns[batch * LANES : (batch + 1) * LANES]
        for a in range(side):
            for b in range(side):
                store(repeat(1.0 if a == b else 0.0), matrices, a * side + b, 0)
        for lane in range(len(members)):
            first = members[lane, FIRST]
            for a in range(members[lane, WIDTH]):
                i = columns[np.uint64(first + a)]
                for b in range(a + 1):
                    entry = precision[i, columns[np.uint64(first + b)]]
                    matrices[np.uint64(a * side + b), lane] = matrices[np.uint64(b * side + a), lane] = entry
        store(_invert(matrices, side), determinants, 0)
        for lane in range(len(members)):
            width, first, end = members[lane, WIDTH], members[lane, FIRST], members[lane, END]
            spread = 0.5 * (width * math.log(2 * math.pi) - determinants[lane])
            if width == 1:
                centre, variance = mean[columns[first]], matrices[0, lane]
                for cell in range(np.uint64(first), np.uint64(end)):
                    means[cell], spreads[gaps.rows[cell]] = centre - variance * flat[places[cell]], spread
                continue
            while first < end:
                spreads[gaps.rows[np.uint64(first)]] = spread
                for a in range(width):
                    value = mean[columns[np.uint64(first + a)]]
                    for b in range(width):
                        value -= matrices[np.uint64(a * side + b), lane] * flat[places[np.uint64(first + b)]]
                    means[np.uint64(first + a)] = value
                first += width


@inner
def measure(parameters: Floats, gaps: Gaps, size: int, peaks: Floats, out: Floats) -> None:
    """Write each component's log(weight x density) at its mean to `peaks`, and -distance² / 2 to `out`.

    Both are over a row's observed cells.
    """
    tile, d = gaps.tile, len(gaps.tile)
    lines = d if correlated(parameters) else 1
    precision, pulls = scratch((lines, d)), scratch((lines, tile.shape[1]))
    for k in range(len(parameters)):
        mean, factor, spreads = parameters[k, MEAN], matrix_of(parameters, k, FACTOR), peaks[k]
        for row in range(0, size, LANES):
            store(repeat(0.0), spreads, row)
        fill_by_column(gaps, mean)
        if lines == 1:
            for j in range(d):
                precision[0, j] = 0.5 * math.log(2 * math.pi) - math.log(factor[0, j])
            for cell in range(len(gaps.rows)):
                spreads[gaps.rows[cell]] += precision[0, gaps.columns[cell]]
        elif len(gaps.rows):
            _precision(factor, precision)
            _pulls(tile, size, mean, precision, pulls)
            _condition(gaps, k, mean, precision, pulls, spreads)
            # The distance is taken afresh, since subtracting from gᵀPg would cancel.
            fill(gaps, gaps.means[k])
        peak = math.log(parameters[k, WEIGHT, 0]) + parameters[k, LOG_PEAK, 0]
        for row in range(0, size, LANES):
            store(load(spreads, row) + peak, spreads, row)
            store(-0.5 * squared_distance(tile, row, mean, factor), out, k, row)
    empty(gaps)


@kernel
def log_densities(model: Any, parameters: Floats, gaps: Gaps, size: int, out: Floats) -> None:
    peaks = workspace(len(parameters), size)
    measure(parameters, gaps, size, peaks, out)
    for k in range(len(parameters)):
        for row in range(0, size, LANES):
            store(load(peaks, k, row) + load(out, k, row), out, k, row)
    average_log_densities(model.intervals, parameters, gaps.tile, size, out)
