"""The pass and the M-step of beta-binomial components. See `quadrature` for the statistics.

========== ====================================================================================
statistics count; for each feature the cells seen and their Σ log C(n, k); then the nodes'
           weights for the methylated reads, for the others, and for all
parameters weight; for each feature α, β and log B(α, β)
========== ====================================================================================
"""

import math

from bayesmix.data.coverage import COVERAGE_BITS, RATIO_BITS, RATIO_SHIFT, UNITS
from bayesmix.distributions.beta.special import log_beta
from bayesmix.fitting.model import COUNT, WEIGHT
from bayesmix.runtime.arrays import Floats
from bayesmix.runtime.compiled import inlined, inner, kernel
from bayesmix.runtime.lanes import (
    LANES,
    Lanes,
    if_less,
    load,
    log,
    maximum,
    padded,
    repeat,
    store,
    total,
    workspace,
)

SEEN, CONSTANT, NODES = range(1, 4)
ALPHA, BETA, LOG_BETA = range(1, 4)

# Reads that vary no more than a binomial's have no finite precision, and reads that all agree no mean inside.
LEAST_MEAN, LEAST_PRECISION, MOST_PRECISION = 1e-4, 1e-2, 1e4
_MOST_STEPS, _LAST_STEP = 60, 1e-5


@inlined
def _counts(cell: float) -> tuple[int, int]:
    """As `bayesmix.data.coverage.counts_of`."""
    whole = int(max(cell, 0.0) * UNITS) if cell < 1.0 else 0
    reads = whole & ((1 << COVERAGE_BITS) - 1)
    return ((whole >> RATIO_SHIFT) * reads + (1 << (RATIO_BITS - 1))) >> RATIO_BITS, reads


@kernel
def log_densities(parameters: Floats, tile: Floats, size: int, out: Floats) -> None:
    """Write log(weight x probability) for each component and row."""
    counts = workspace(2, size)
    for k in range(len(parameters)):
        for row in range(0, size, LANES):
            store(repeat(math.log(parameters[k, WEIGHT, 0])), out, k, row)
    for j in range(len(tile)):
        for row in range(padded(size)):
            methylated, reads = _counts(tile[j, row])
            counts[0, row], counts[1, row] = methylated, reads - methylated
        for row in range(0, size, LANES):
            some, others = load(counts, 0, row), load(counts, 1, row)
            constant = log(some + others + 1.0) + log_beta(some + 1.0, others + 1.0)
            for k in range(len(parameters)):
                term = log_beta(some + parameters[k, ALPHA, j], others + parameters[k, BETA, j])
                term = if_less(0.0, some + others, term - constant - parameters[k, LOG_BETA, j], 0.0)
                store(load(out, k, row) + term, out, k, row)


@kernel
def accumulate(
    weights: Floats, log_factorials: Floats, tile: Floats, size: int, membership: Floats, statistics: Floats
) -> None:
    """Add a tile's rows to the statistics. `weights` are the quadrature's."""
    n_nodes, deepest = weights.shape[1], len(weights) - 1
    sums = workspace(3, n_nodes)
    for k in range(len(statistics)):
        shares, count = membership[k], 0.0
        for row in range(size):
            count += shares[row]
        statistics[k, COUNT, 0] += count
        for j in range(len(tile)):
            seen = constant = 0.0
            for part in range(3):
                for node in range(n_nodes):
                    sums[part, node] = 0.0
            for row in range(size):
                share = shares[row]
                if share > 1e-18 * count:
                    # Deeper rows than were fitted are only ever scored, and their statistics never used.
                    counts = _counts(tile[j, row])
                    some, reads = min(counts[0], deepest), min(counts[1], deepest)
                    seen += share * (reads > 0)
                    constant += share * (
                        log_factorials[reads] - log_factorials[some] - log_factorials[reads - some]
                    )
                    for node in range(n_nodes):
                        sums[0, node] += share * weights[some, node]
                        sums[1, node] += share * weights[reads - some, node]
                        sums[2, node] += share * weights[reads, node]
            statistics[k, SEEN, j] += seen
            statistics[k, CONSTANT, j] += constant
            for part in range(3):
                for node in range(n_nodes):
                    statistics[k, NODES + part * n_nodes + node, j] += sums[part, node]


@kernel
def log_likelihoods(
    nodes: Floats, statistics: Floats, means: Floats, dispersions: Floats, out: Floats
) -> None:
    """Write each component's log-likelihood in each feature."""
    n_nodes = len(nodes)
    for k in range(len(statistics)):
        for j in range(0, statistics.shape[2], LANES):
            mean, dispersion, sums = (
                load(means, k, j),
                load(dispersions, k, j),
                load(statistics, k, CONSTANT, j),
            )
            for node in range(n_nodes):
                step = dispersion * nodes[node]
                sums += load(statistics, k, NODES + node, j) * log(mean + step)
                sums += load(statistics, k, NODES + n_nodes + node, j) * log(1.0 - mean + step)
                sums -= load(statistics, k, NODES + 2 * n_nodes + node, j) * log(1.0 + step)
            store(sums, out, k, j)


@inlined
def _between(value: Lanes, low: Lanes, high: Lanes) -> Lanes:
    return if_less(value, high, maximum(value, low), high)


@inner
def _newton_step(
    nodes: Floats,
    sums: Floats,
    j: int,
    some: Lanes,
    others: Lanes,
    rate: Lanes,
    mean: Lanes,
    dispersion: Lanes,
) -> tuple[Lanes, Lanes]:
    """One step, with `some` and `others` more cells of one read, and the prior's term -rate / dispersion."""
    n_nodes, zero = len(nodes), repeat(0.0)
    slope, curve = (
        some / mean - others / (1.0 - mean),
        some / (mean * mean) + others / ((1.0 - mean) * (1.0 - mean)),
    )
    rise = rate / (dispersion * dispersion)
    bend, cross, relief = 2.0 * rise / dispersion, zero, zero
    for node in range(n_nodes):
        x = nodes[node]
        u, v, w = (
            1.0 / (mean + dispersion * x),
            1.0 / (1.0 - mean + dispersion * x),
            1.0 / (1.0 + dispersion * x),
        )
        a, b = load(sums, NODES + node, j) * u, load(sums, NODES + n_nodes + node, j) * v
        c = load(sums, NODES + 2 * n_nodes + node, j) * w
        slope, curve, cross = slope + (a - b), curve + (a * u + b * v), cross + x * (a * u - b * v)
        rise, bend, relief = rise + x * (a + b - c), bend + x * x * (a * u + b * v), relief + x * x * c * w
    curve = maximum(curve, 1e-300)
    # A mean that presses on its limit takes no part in the dispersion's step.
    ahead = mean + slope / curve
    cross = if_less(LEAST_MEAN, ahead, if_less(ahead, 1.0 - LEAST_MEAN, cross, 0.0), 0.0)
    # Where the likelihood is not concave, the step is as long as is allowed.
    change = (rise - cross * slope / curve) / maximum(
        bend - relief - cross * cross / curve, 1e-9 * bend + 1e-12
    )
    moved = _between(dispersion + change, 0.25 * dispersion, 3.0 * dispersion)
    moved = _between(moved, repeat(1 / MOST_PRECISION), repeat(1 / LEAST_PRECISION))
    mean = _between(mean + (slope - cross * (moved - dispersion)) / curve, 0.25 * mean, 0.75 + 0.25 * mean)
    return _between(mean, repeat(LEAST_MEAN), repeat(1.0 - LEAST_MEAN)), moved


@kernel
def estimate(nodes: Floats, overall: Floats, rates: Floats, statistics: Floats, parameters: Floats) -> None:
    """Write each component's α and β, by Newton's method from the estimates by moments."""
    n_nodes = len(nodes)
    for k in range(len(statistics)):
        sums = statistics[k]
        for j in range(0, sums.shape[1], LANES):
            # What a component lacks of one cell is made up by single reads at the mean of all rows.
            lack = maximum(1.0 - load(sums, SEEN, j), 0.0)
            some, others = lack * load(overall, j), lack * (1.0 - load(overall, j))
            methylated, reads, pairs, all_pairs = some, lack, repeat(0.0), repeat(1e-9)
            for node in range(n_nodes):
                own, every = load(sums, NODES + node, j), load(sums, NODES + 2 * n_nodes + node, j)
                methylated, reads = methylated + own, reads + every
                pairs, all_pairs = pairs + own * nodes[node], all_pairs + every * nodes[node]
            mean = _between(methylated / reads, repeat(LEAST_MEAN), repeat(1.0 - LEAST_MEAN))
            correlation = _between(
                (pairs / all_pairs - mean * mean) / (mean - mean * mean), repeat(0.01), repeat(0.8)
            )
            dispersion = correlation / (1.0 - correlation)
            for _ in range(_MOST_STEPS):
                after, moved = _newton_step(nodes, sums, j, some, others, load(rates, j), mean, dispersion)
                first, second = (after - mean) / (mean - mean * mean), moved / dispersion - 1.0
                mean, dispersion = after, moved
                if total(if_less(_LAST_STEP**2, first * first + second * second, 1.0, 0.0)) == 0.0:
                    break
            store(mean / dispersion, parameters, k, ALPHA, j)
            store((1.0 - mean) / dispersion, parameters, k, BETA, j)
