"""The kernels that categorical, ordinal and count columns share.

The levels of all columns lie side by side along the last axis of both arrays.

========== ===================================================================================
statistics count, and the `TALLY` of each level
parameters weight, each level's `LOG` probability, and the distribution's `OWN` variables
========== ===================================================================================
"""

import math
from typing import Any

from bayesmix.fitting.e_step import add_counts
from bayesmix.fitting.model import COUNT, OK, WEIGHT
from bayesmix.runtime.arrays import Floats
from bayesmix.runtime.compiled import inlined, inner, kernel
from bayesmix.runtime.lanes import LANES, Lanes, if_less, load, repeat, store, total, workspace
from bayesmix.runtime.random import RandomState, exponential, uniform
from bayesmix.runtime.scratch import scratch

TALLY = LOG = 1
OWN = 2

# This share of a component's rows is spread over the levels as all rows are. No row is then impossible,
# and a column in which the component has no cell takes the overall shares.
FLOOR = 1e-12
_SLICE_WIDTH, _MOST_SHRINKS = 3.0, 100


@inlined
def _is_level(cells: Lanes, level: float) -> Lanes:
    """1 where a cell holds the level, and 0 where it holds another or is missing."""
    return if_less((cells - level) * (cells - level), 1e-300, 1.0, 0.0)


@kernel
def log_densities(model: Any, parameters: Floats, tile: Floats, size: int, out: Floats) -> None:
    levels, starts = model.levels, model.starts
    hits, log_weights = scratch((len(levels), LANES)), scratch((len(parameters),))
    for k in range(len(parameters)):
        log_weights[k] = math.log(parameters[k, WEIGHT, 0])
    for row in range(0, size, LANES):
        for j in range(len(tile)):
            cells = load(tile, j, row)
            for at in range(starts[j], starts[j + 1]):
                store(_is_level(cells, levels[at]), hits, at, 0)
        for k in range(len(parameters)):
            sums, logs = repeat(log_weights[k]), parameters[k, LOG]
            for at in range(len(levels)):
                sums += load(hits, at, 0) * logs[at]
            store(sums, out, k, row)


@kernel
def accumulate(model: Any, tile: Floats, size: int, membership: Floats, statistics: Floats) -> None:
    add_counts(membership, size, statistics)
    hits = workspace(1, size)
    for j in range(len(tile)):
        for at in range(model.starts[j], model.starts[j + 1]):
            for row in range(0, size, LANES):
                store(_is_level(load(tile, j, row), model.levels[at]), hits, 0, row)
            for k in range(len(statistics)):
                sums = repeat(0.0)
                for row in range(0, size, LANES):
                    sums += load(hits, 0, row) * load(membership, k, row)
                statistics[k, TALLY, at] += total(sums)


@kernel
def merge(model: Any, statistics: Floats, other: Floats) -> None:
    for k in range(len(statistics)):
        statistics[k, COUNT, 0] += other[k, COUNT, 0]
        for at in range(statistics.shape[2]):
            statistics[k, TALLY, at] += other[k, TALLY, at]


@inner
def tally_with_prior(model: Any, statistics: Floats, parameters: Floats, out: Floats) -> bool:
    """Write the tallies plus the prior's, (K, levels). Returns whether each component has enough rows."""
    enough = True
    for k in range(len(statistics)):
        count = statistics[k, COUNT, 0]
        enough = enough and count >= max(0.5, 1.5 - model.mixing.concentration)
        for at in range(out.shape[1]):
            tally = statistics[k, TALLY, at]
            if tally < 0.0:  # An extrapolation has overshot, and EM would hardly return from 0.
                tally = 0.1 * count * math.exp(parameters[k, LOG, at])
            out[k, at] = tally + model.prior_tallies[at] + FLOOR * count * model.shares[at]
    return enough


@inner
def log_prior(model: Any, parameters: Floats) -> float:
    found = 0.0
    for k in range(len(parameters)):
        for at in range(parameters.shape[2]):
            found += model.prior_tallies[at] * parameters[k, LOG, at]
    return found


@inner
def slice_sweep(model: Any, tallies: Floats, j: int, point: Floats, random: RandomState) -> None:
    """Move each coordinate of column j's `point` by slice sampling of `model.log_target` (Neal 2003)."""
    height, backwards = model.log_target(tallies, j, point), uniform(random) < 0.5
    for turn in range(len(point)):
        index = len(point) - 1 - turn if backwards else turn  # Either way, so that the sweep is reversible.
        start, least = point[index], height - exponential(random)
        low = start - _SLICE_WIDTH * uniform(random)
        high, moved = low + _SLICE_WIDTH, start
        for _ in range(_MOST_SHRINKS):
            point[index] = trial = low + (high - low) * uniform(random)
            found = model.log_target(tallies, j, point)
            if found > least:
                moved, height = trial, found
                break
            low, high = (trial, high) if trial < start else (low, trial)
        point[index] = moved


@kernel
def check_degeneracy(model: Any, statistics: Floats, parameters: Floats) -> int:
    """A probability cannot exceed 1, so nothing collapses."""
    return OK


@kernel
def fisher_norm(model: Any, change: Floats, parameters: Floats) -> float:
    length = 0.0
    for k in range(len(change)):
        own = change[k, COUNT, 0] * change[k, COUNT, 0]
        for at in range(change.shape[2]):
            own += change[k, TALLY, at] * change[k, TALLY, at] / (model.shares[at] + 0.01)
        length += own / (model.n_rows * parameters[k, WEIGHT, 0])
    return length


@kernel
def complete(model: Any, parameters: Floats) -> bool:
    valid = True
    for k in range(len(parameters)):
        for at in range(parameters.shape[2]):
            valid = valid and abs(parameters[k, LOG, at]) < math.inf
    return valid


@kernel
def score(model: Any, statistics: Floats, parameters: Floats, values: Floats, gradient: Floats) -> None:
    """The log-likelihood is linear in the log probabilities, so the tallies are its gradient."""
    for k in range(len(statistics)):
        values[k] = 0.0
        for at in range(statistics.shape[2]):
            values[k] += statistics[k, TALLY, at] * parameters[k, LOG, at]
            gradient[k, LOG, at], gradient[k, OWN, at] = statistics[k, TALLY, at], 0.0
