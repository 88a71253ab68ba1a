"""The E-step's part that is the same for every distribution: from joint log densities to memberships.

Its arrays have one line for each component, or each of the `row_buffers`, and one column for each row.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from bayesmix.fitting.model import LOG_WIDTH
from bayesmix.runtime.arrays import Floats, Ints
from bayesmix.runtime.compiled import inner, kernel
from bayesmix.runtime.lanes import LANES, exp, if_less, load, log, maximum, repeat, store, total
from bayesmix.runtime.random import RandomState, binomial, uniform

# The lines of `row_buffers`. A row's log density is TOP + EXCESS, and its largest membership exp(-EXCESS).
ROW_WEIGHT, TOP, EXCESS = range(3)
# A known label is the first component that its row may be in, plus this for each one more after that.
FURTHER = 2**32


class PerRow(NamedTuple):
    """Where an E-step writes its results for each row. It skips those that are empty."""

    labels: Ints
    log_density: Floats
    icl_penalty: Floats  # -log(largest membership)
    membership: Floats  # Times the row's weight.


NO_RESULTS = PerRow(np.empty(0, np.int64), np.empty(0), np.empty(0), np.empty((0, 0)))


@kernel
def noise_log_densities(box: Floats, weight: float, tile: Floats, size: int, out: Floats) -> None:
    """Write log(weight x density) for the noise: 1 over the product of the observed columns' widths."""
    log_weight = math.log(weight)
    for row in range(0, size, LANES):
        level = repeat(log_weight)
        for j in range(len(tile)):
            level -= if_less(load(tile, j, row), math.inf, box[LOG_WIDTH, j], 0.0)
        store(level, out, row)


@kernel
def normalize_memberships(membership: Floats, size: int, row_buffers: Floats) -> tuple[float, float]:
    """Turn log(weight x density) into memberships times the row's weight.

    Returns the weighted sums of the rows' log densities and of their ICL penalties.
    """
    tops = excesses = repeat(0.0)
    for row in range(0, size, LANES):
        top = repeat(-1e300)
        for k in range(len(membership)):
            top = maximum(load(membership, k, row), top)
        density = repeat(0.0)
        for k in range(len(membership)):
            term = exp(maximum(load(membership, k, row), -1e300) - top)
            store(term, membership, k, row)
            density += term
        weight = load(row_buffers, ROW_WEIGHT, row)
        scale = weight / density
        for k in range(len(membership)):
            store(load(membership, k, row) * scale, membership, k, row)
        store(top, row_buffers, TOP, row)
        store(density, row_buffers, EXCESS, row)
    # In a loop of their own, the logarithms of several rows overlap in the processor.
    for row in range(0, size, LANES):
        weight, excess = load(row_buffers, ROW_WEIGHT, row), log(load(row_buffers, EXCESS, row))
        store(excess, row_buffers, EXCESS, row)
        tops += weight * load(row_buffers, TOP, row)
        excesses += weight * excess
    return total(tops + excesses), total(excesses)


@inner
def _find_likeliest(membership: Floats, size: int, out: Floats) -> None:
    for row in range(0, size, LANES):
        best = label = repeat(0.0)
        for k in range(len(membership)):
            share = load(membership, k, row)
            label = if_less(best, share, k, label)
            best = maximum(best, share)
        store(label, out, row)


@inner
def _give_wholly(membership: Floats, size: int, row_buffers: Floats) -> None:
    """Harden the memberships: give each row's weight to its likeliest component, which line TOP holds."""
    for row in range(0, size, LANES):
        label, weight = load(row_buffers, TOP, row), load(row_buffers, ROW_WEIGHT, row)
        for k in range(len(membership)):
            store(if_less((label - k) * (label - k), 0.5, weight, 0.0), membership, k, row)


@inner
def _draw_labels(membership: Floats, size: int, row_buffers: Floats, random: RandomState) -> None:
    """Replace memberships by a draw. A row of whole weight w is w rows, each with its own label."""
    last, single = len(membership) - 1, True
    for row in range(size):
        row_buffers[TOP, row] = uniform(random)
        single = single and row_buffers[ROW_WEIGHT, row] <= 1.0
    if single:
        for row in range(0, size, LANES):
            mark, left = load(row_buffers, TOP, row), load(row_buffers, ROW_WEIGHT, row)
            for k in range(last):
                mark -= load(membership, k, row)
                taken = if_less(mark, 0.0, left, 0.0)
                store(taken, membership, k, row)
                left -= taken
            store(left, membership, last, row)
        return
    for row in range(size):
        copies = mass = row_buffers[ROW_WEIGHT, row]
        for k in range(last):
            share = membership[k, row]
            count = copies if share >= mass else binomial(random, copies, share / mass)
            membership[k, row], copies, mass = count, copies - count, mass - share
        membership[last, row] = copies


@kernel
def from_labels(labels: Any, start: int, size: int, membership: Floats, row_buffers: Floats) -> None:
    """The memberships of rows whose components are all known, where there are no parameters yet."""
    store(repeat(0.0), row_buffers, TOP, (size - 1) // LANES * LANES)
    for row in range(size):
        row_buffers[TOP, row] = labels[start + row]
    _give_wholly(membership, size, row_buffers)


@kernel
def from_log_densities(
    labels: Any,
    start: int,
    size: int,
    membership: Floats,
    row_buffers: Floats,
    hard: bool,
    random: RandomState,
    out: PerRow,
) -> tuple[float, float]:
    """As `normalize_memberships`, for `size` rows from `start`, with their results written to `out`.

    A row with a known label can be in those components alone; -1 is unknown. The memberships are then soft
    for EM, `hard` for classification EM, or drawn for the Gibbs sampler if `random` is not empty.
    """
    for row in range(size if len(labels) else 0):
        label = labels[start + row]
        for k in range(len(membership) if label >= 0 else 0):
            if not 0 <= k - label % FURTHER <= label // FURTHER:
                membership[k, row] = -math.inf
    sums = normalize_memberships(membership, size, row_buffers)
    for row in range(size if len(out.log_density) else 0):
        out.log_density[start + row] = row_buffers[TOP, row] + row_buffers[EXCESS, row]
    for row in range(size if len(out.icl_penalty) else 0):
        out.icl_penalty[start + row] = row_buffers[EXCESS, row]
    for row in range(size if len(out.membership) else 0):
        for k in range(len(membership)):
            out.membership[start + row, k] = membership[k, row]
    if hard or len(out.labels):
        _find_likeliest(membership, size, row_buffers[TOP])
    for row in range(size if len(out.labels) else 0):
        out.labels[start + row] = np.int64(row_buffers[TOP, row])
    if hard:
        _give_wholly(membership, size, row_buffers)
    elif len(random):
        _draw_labels(membership, size, row_buffers, random)
    return sums
