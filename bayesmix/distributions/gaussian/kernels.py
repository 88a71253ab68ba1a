"""The Gaussian half of the pass: densities and statistics for a tile of rows."""

import math
from typing import TYPE_CHECKING

import numpy as np

from bayesmix.distributions.gaussian.intervals import add_spreads, average_log_densities
from bayesmix.distributions.gaussian.layout import FACTOR, LOG_PEAK, MEAN, SCATTER, matrix_of
from bayesmix.fitting.model import COUNT, WEIGHT
from bayesmix.fitting.moments import merge_component, squared_distance
from bayesmix.runtime.arrays import Floats
from bayesmix.runtime.compiled import inlined, inner, kernel
from bayesmix.runtime.lanes import LANES, load, padded, repeat, store, total, workspace
from bayesmix.runtime.products import HEIGHT, cross_products
from bayesmix.runtime.scratch import scratch

if TYPE_CHECKING:
    from bayesmix.distributions.gaussian.model import Gaussian

# With this many features, it pays to leave out of a scatter the rows that would be lost in its rounding.
_SPARSE_FEATURES = 16
_NEGLIGIBLE = 1e-18


@kernel
def log_densities(model: "Gaussian", parameters: Floats, tile: Floats, size: int, out: Floats) -> None:
    peaks = scratch((len(parameters),))
    for k in range(len(parameters)):
        peaks[k] = math.log(parameters[k, WEIGHT, 0]) + parameters[k, LOG_PEAK, 0]
    for row in range(0, size, LANES):
        for k in range(len(parameters)):
            mean, factor = parameters[k, MEAN], matrix_of(parameters, k, FACTOR)
            store(peaks[k] - 0.5 * squared_distance(tile, row, mean, factor), out, k, row)
    average_log_densities(model.intervals, parameters, tile, size, out)


@kernel
def merge(model: "Gaussian", statistics: Floats, other: Floats) -> None:
    for k in range(len(statistics)):
        merge_component(statistics[k], other[k])


@inlined
def _full_scatter(tile: Floats, size: int, weights: Floats, part: Floats, work: Floats) -> None:
    """The lower triangle, a few lines at a time, mirrored into the upper."""
    d, mean, scatter = part.shape[1], part[MEAN], part[SCATTER:]
    first = 0
    for last in range((d - 1) % HEIGHT + 1, d + 1, HEIGHT):
        for i in range(first, last):
            line, centre = work[i - first], mean[i]
            for row in range(0, size, LANES):
                store(load(weights, row) * (load(tile, i, row) - centre), line, row)
        cross_products(work[: last - first], tile[:last], mean, size, scatter[first:last])
        first = last
    for i in range(d):
        for j in range(i):
            scatter[j, i] = scatter[i, j]


@inner
def _gather(tile: Floats, size: int, weights: Floats, least: float, out: Floats) -> int:
    """Copy the rows of more than the `least` weight, with their weights last, if they are under half.

    Returns how many there are, or 0.
    """
    picks, count = scratch((size + 1,), np.int64), 0
    for row in range(size):
        picks[count] = row
        count += weights[row] > least
    if 2 * padded(count) > size:
        return 0
    for j in range(len(out)):
        source, target = tile[j] if j < len(out) - 1 else weights, out[j]
        store(repeat(0.0), target, padded(count) - LANES)
        for place in range(count):
            target[place] = source[picks[place]]
    return count


@kernel
def accumulate(model: "Gaussian", tile: Floats, size: int, membership: Floats, statistics: Floats) -> None:
    add_spreads(model.intervals, tile, size, membership, statistics)
    add_rows(tile, size, membership, statistics)


@inner
def add_rows(tile: Floats, size: int, membership: Floats, statistics: Floats) -> None:
    # Each tile's scatter is taken about its own mean and then merged, so nothing cancels.
    n_components, lines, d = statistics.shape
    parts, origin, work = scratch((n_components, lines, d)), scratch((d,)), workspace(HEIGHT, size)
    diagonal = lines == SCATTER + 1
    sparse = not diagonal and d >= _SPARSE_FEATURES
    few = workspace((d + 1) * sparse, size // 2)
    for k in range(n_components):
        sums = repeat(0.0)
        for row in range(0, size, LANES):
            sums += load(membership, k, row)
        parts[k, COUNT, 0] = total(sums)
    for j in range(d):
        origin[j] = 0.0
    cross_products(membership[:n_components], tile[:d], origin, size, parts[:, MEAN])
    for j in range(d):
        for k in range(n_components):
            parts[k, MEAN, j] /= parts[k, COUNT, 0]
        for k in range(n_components if diagonal else 0):
            sums, mean = repeat(0.0), parts[k, MEAN, j]
            for row in range(0, size, LANES):
                gap = load(tile, j, row) - mean
                sums += load(membership, k, row) * gap * gap
            parts[k, SCATTER, j] = total(sums)
    for k in range(n_components):
        if parts[k, COUNT, 0] > 1e-200:
            if not diagonal:
                least = _NEGLIGIBLE * parts[k, COUNT, 0]
                kept = _gather(tile, size, membership[k], least, few) if sparse else 0
                rows, weights = (few, few[d]) if kept else (tile, membership[k])
                _full_scatter(rows, kept or size, weights, parts[k], work)
            merge_component(statistics[k], parts[k])
