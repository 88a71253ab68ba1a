"""The Student half of the pass.

A row with p observed cells at the squared distance δ has the Gaussian's peak density, times a constant
c(ν, p), times (1 + δ/ν)^(-(ν + p)/2). Its latent scale u is then Gamma((ν + p)/2, (ν + δ)/2).
"""

import math
from typing import Any, NamedTuple

import numpy as np

from bayesmix.distributions.gaussian import conditional, incomplete
from bayesmix.distributions.gaussian.gaps import END, FIRST, WIDTH, Gaps, find_gaps
from bayesmix.distributions.gaussian.intervals import add_spreads, average_log_densities
from bayesmix.distributions.gaussian.kernels import add_rows
from bayesmix.distributions.gaussian.layout import FACTOR, LOG_PEAK, MEAN, matrix_of
from bayesmix.distributions.student.layout import (
    CURVATURE,
    DOF,
    FIRST_DOF,
    LOG_DOF,
    LOG_RATIO,
    PROPOSAL,
    SCALED,
    SLOPE,
)
from bayesmix.fitting.e_step import clear
from bayesmix.fitting.model import COUNT, WEIGHT
from bayesmix.fitting.moments import merge_component, squared_distance
from bayesmix.runtime.arrays import Floats
from bayesmix.runtime.compiled import inlined, inner, ir_inline, kernel
from bayesmix.runtime.lanes import LANES, Lanes, load, log, padded, repeat, store, total, workspace
from bayesmix.runtime.random import RandomState, gamma
from bayesmix.runtime.scratch import scratch

# What a row's number of observed cells settles: (ν + p)/2, log c, and its two derivatives in log ν.
_POWER, _CONSTANT, _FIRST, _SECOND = range(4)
# Where the Gibbs sampler tries another ν, log c at that one takes the place of the derivatives.
_PROPOSED = _FIRST


class Tails(NamedTuple):
    """What `log_densities` finds out about a tile's latent scales, for `accumulate`."""

    tile: Floats
    parameters: Floats
    random: RandomState  # Draws the scales. Where it is empty, they take their expectations.
    terms: Floats  # (4, rows), or (4, LANES) where all rows are complete,
    stride: Any  # and so 1 or 0.
    ratios: Floats  # (K, rows): 1 + δ/ν, which `accumulate` replaces by membership x u.
    logs: Floats  # log(1 + δ/ν)


class GappedTails(NamedTuple):
    tails: Tails
    gaps: Gaps


@ir_inline
def new_tails(model: Any, parameters: Floats, tile: Floats, size: int, random: RandomState) -> Tails:
    """As `bayesmix.fitting.model.prepared`."""
    k = len(parameters)
    room = workspace(2 * k, size)
    return Tails(tile, parameters, random, scratch((4, LANES)), np.int64(0), room[:k], room[k:])


@ir_inline
def new_gapped_tails(
    model: Any, parameters: Floats, tile: Floats, size: int, random: RandomState
) -> GappedTails:
    k = len(parameters)
    room = workspace(4 + 2 * k, size)
    tails = Tails(tile, parameters, random, room[:4], np.int64(1), room[4 : 4 + k], room[4 + k :])
    return GappedTails(tails, find_gaps(model, parameters, tile, size, random))


@inlined
def _log_constant(dof: float, p: int) -> float:
    return math.lgamma(0.5 * (dof + p)) - math.lgamma(0.5 * dof) - 0.5 * p * math.log(0.5 * dof)


@inner
def digamma_trigamma(x: float) -> tuple[float, float]:
    """By recurrence up to 10, and Stirling's series from there."""
    product, rise, bend = 1.0, 0.0, 0.0  # Of the steps x (x + 1) ..., with its two derivatives.
    while x < 10.0:
        product, rise, bend, x = product * x, rise * x + product, bend * x + 2.0 * rise, x + 1.0
    r, first = 1.0 / x, -rise / product
    s, second = r * r, first * first - bend / product
    first += math.log(x) - 0.5 * r - s * (1 / 12 - s * (1 / 120 - s * (1 / 252 - s * (1 / 240 - s / 132))))
    return first, second + r + s * (0.5 + r * (1 / 6 - s * (1 / 30 - s * (1 / 42 - s / 30))))


@inner
def _terms(parameters: Floats, p: int) -> tuple[float, float, float, float]:
    dof, proposal = parameters[0, DOF, 0], parameters[0, PROPOSAL, 0]
    power = 0.5 * (dof + p)
    if proposal > 0.0:
        return power, _log_constant(dof, p), _log_constant(proposal, p), 0.0
    upper, lower = digamma_trigamma(power), digamma_trigamma(0.5 * dof)
    rise = 0.5 * dof * (upper[0] - lower[0])
    return power, _log_constant(dof, p), rise - 0.5 * p, rise + 0.25 * dof * dof * (upper[1] - lower[1])


@inlined
def _set_complete_terms(tails: Tails, size: int) -> None:
    terms = _terms(tails.parameters, len(tails.tile))
    for line in range(len(terms)):
        for row in range(0, size if tails.stride else 1, LANES):
            store(repeat(terms[line]), tails.terms, line, row)


@inlined
def _term(tails: Tails, line: int, row: int) -> Lanes:
    return load(tails.terms, line, row * tails.stride)


@inlined
def _weigh_tail(tails: Tails, k: int, row: int, slope: float, out: Floats) -> Lanes:
    """The log density over the peak, where `out` holds -δ/2 and `slope` is -2/ν."""
    ratio = 1.0 + slope * load(out, k, row)
    logarithm = log(ratio)
    store(ratio, tails.ratios, k, row)
    store(logarithm, tails.logs, k, row)
    return _term(tails, _CONSTANT, row) - _term(tails, _POWER, row) * logarithm


@kernel
def log_densities(model: Any, parameters: Floats, tails: Tails, size: int, out: Floats) -> None:
    for row in range(0, size, LANES):
        for k in range(len(parameters)):
            mean, factor = parameters[k, MEAN], matrix_of(parameters, k, FACTOR)
            store(-0.5 * squared_distance(tails.tile, row, mean, factor), out, k, row)
    # A cell that stands for an interval counts by the mean of δ over it.
    average_log_densities(model.intervals, parameters, tails.tile, size, out)
    _set_complete_terms(tails, size)
    slope = -2.0 / parameters[0, DOF, 0]
    for k in range(len(parameters)):
        peak = math.log(parameters[k, WEIGHT, 0]) + parameters[k, LOG_PEAK, 0]
        for row in range(0, size, LANES):
            store(peak + _weigh_tail(tails, k, row, slope, out), out, k, row)


@kernel
def gapped_log_densities(model: Any, parameters: Floats, state: GappedTails, size: int, out: Floats) -> None:
    tails, gaps, peaks = state.tails, state.gaps, workspace(len(parameters), size)
    conditional.measure(parameters, gaps, size, peaks, out)
    average_log_densities(model.intervals, parameters, tails.tile, size, out)
    _set_complete_terms(tails, size)
    width, terms = 0, (0.0, 0.0, 0.0, 0.0)
    for p in range(len(gaps.patterns)):
        if gaps.patterns[p, WIDTH] != width:
            width = gaps.patterns[p, WIDTH]
            terms = _terms(parameters, len(tails.tile) - width)
        for cell in range(gaps.patterns[p, FIRST], gaps.patterns[p, END], width):
            for line in range(len(terms)):
                tails.terms[line, gaps.rows[cell]] = terms[line]
    slope = -2.0 / parameters[0, DOF, 0]
    for k in range(len(parameters)):
        for row in range(0, size, LANES):
            store(load(peaks, k, row) + _weigh_tail(tails, k, row, slope, out), out, k, row)


@inner
def _expect_scales(tails: Tails, size: int, membership: Floats, statistics: Floats) -> None:
    dof = tails.parameters[0, DOF, 0]
    half, inverse = 0.5 * dof, 2.0 / dof
    for k in range(len(statistics)):
        slopes = curvatures = repeat(0.0)
        for row in range(0, size, LANES):
            share, near = load(membership, k, row), 1.0 / load(tails.ratios, k, row)
            power, far, drop = _term(tails, _POWER, row), 1.0 - near, half * load(tails.logs, k, row)
            pull = power * near
            store(share * inverse * pull, tails.ratios, k, row)
            slopes += share * (_term(tails, _FIRST, row) - drop + power * far)
            curvatures += share * (_term(tails, _SECOND, row) - drop + (dof - pull) * far)
        statistics[k, SLOPE, 0] += total(slopes)
        statistics[k, CURVATURE, 0] += total(curvatures)


@inner
def _draw_scales(tails: Tails, size: int, membership: Floats) -> None:
    """Only the sum of a row's copies' scales matters, and that is one gamma draw."""
    half = 0.5 * tails.parameters[0, DOF, 0]
    for k in range(len(tails.ratios)):
        for row in range(padded(size)):
            shape = membership[k, row] * tails.terms[_POWER, row * tails.stride]
            mass = gamma(tails.random, shape) / (half * tails.ratios[k, row]) if shape > 0.0 else 0.0
            tails.ratios[k, row] = mass


@inner
def _add_log_ratios(tails: Tails, size: int, membership: Floats, statistics: Floats) -> None:
    dof, proposal = tails.parameters[0, DOF, 0], tails.parameters[0, PROPOSAL, 0]
    for k in range(len(statistics)):
        sums = repeat(0.0)
        for row in range(0, size, LANES):
            power = _term(tails, _POWER, row)
            there = log(1.0 + (load(tails.ratios, k, row) - 1.0) * (dof / proposal))
            gain = _term(tails, _PROPOSED, row) - (power + 0.5 * (proposal - dof)) * there
            gain -= _term(tails, _CONSTANT, row) - power * load(tails.logs, k, row)
            sums += load(membership, k, row) * gain
        statistics[k, LOG_RATIO, 0] += total(sums)


@inner
def _add_tails(tails: Tails, size: int, membership: Floats, statistics: Floats) -> bool:
    """Add the lines before `SCALED`, and find the scales. Returns whether the other lines are needed."""
    log_dof = math.log(tails.parameters[0, DOF, 0] if len(tails.parameters) else FIRST_DOF)
    for k in range(len(statistics)):
        sums = repeat(0.0)
        for row in range(0, size, LANES):
            sums += load(membership, k, row)
        statistics[k, COUNT, 0] += total(sums)
        statistics[k, LOG_DOF, 0] += total(sums) * log_dof
    if not len(tails.parameters):  # A start from labels has u = 1.
        return True
    if not len(tails.random):
        _expect_scales(tails, size, membership, statistics)
    elif tails.parameters[0, PROPOSAL, 0] > 0.0:
        _add_log_ratios(tails, size, membership, statistics)
        return False
    else:
        _draw_scales(tails, size, membership)
    return True


@kernel
def accumulate(model: Any, tails: Tails, size: int, membership: Floats, statistics: Floats) -> None:
    n_components, lines, d = statistics.shape
    masses = tails.ratios if len(tails.parameters) else membership
    scaled = scratch((n_components, lines - SCALED, d))
    if _add_tails(tails, size, membership, statistics):
        clear(scaled)
        add_spreads(model.intervals, tails.tile, size, masses, scaled)
        add_rows(tails.tile, size, masses, scaled)
        for k in range(n_components):
            merge_component(statistics[k, SCALED:], scaled[k])


@kernel
def gapped_accumulate(
    model: Any, state: GappedTails, size: int, membership: Floats, statistics: Floats
) -> None:
    n_components, lines, d = statistics.shape
    masses = state.tails.ratios if len(state.tails.parameters) else membership
    scaled = scratch((n_components, lines - SCALED, d))
    if _add_tails(state.tails, size, membership, statistics):
        clear(scaled)
        incomplete.add_scaled(model.intervals, state.gaps, size, membership, masses, scaled)
        for k in range(n_components):
            merge_component(statistics[k, SCALED:], scaled[k])


@kernel
def merge(model: Any, statistics: Floats, other: Floats) -> None:
    for k in range(len(statistics)):
        for line in range(SCALED):
            statistics[k, line, 0] += other[k, line, 0]
        merge_component(statistics[k, SCALED:], other[k, SCALED:])
