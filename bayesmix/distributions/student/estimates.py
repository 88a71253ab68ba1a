"""The Student M-step, draw and gradient: the Gaussian ones for the scaled rows, and a step for ν.

Given the latent scales, ν is all but known, so EM and Gibbs would hardly move it. Its steps
therefore use the likelihood with the scales integrated out (Liu and Rubin 1994).
"""

import math
from typing import Any

from bayesmix.distributions.gaussian import estimates as gaussian
from bayesmix.distributions.gaussian.draws import draw_scaled
from bayesmix.distributions.gaussian.family import VARYING
from bayesmix.distributions.gaussian.layout import SCATTER
from bayesmix.distributions.gaussian.scores import score_scaled
from bayesmix.distributions.student.kernels import digamma_trigamma
from bayesmix.distributions.student.layout import (
    CURVATURE,
    DOF,
    LEAST_DOF,
    LOG_DOF,
    LOG_RATIO,
    MOST_DOF,
    PRIOR_RATE,
    PRIOR_SHAPE,
    PROPOSAL,
    SCALED,
    SLOPE,
)
from bayesmix.fitting.model import COUNT, SINGULAR
from bayesmix.runtime.arrays import Floats
from bayesmix.runtime.compiled import inlined, inner, ir_inline, kernel
from bayesmix.runtime.matrices import assign
from bayesmix.runtime.random import RandomState, normal, uniform
from bayesmix.runtime.scratch import scratch


@ir_inline
def _scaled_part(statistics: Floats) -> Floats:
    """A copy of the Gaussian statistics."""
    scaled = scratch((len(statistics), statistics.shape[1] - SCALED, statistics.shape[2]))
    for k in range(len(statistics)):
        assign(scaled[k], 1.0, statistics[k, SCALED:])
    return scaled


@inner
def _pooled(statistics: Floats, line: int) -> float:
    pooled = 0.0
    for k in range(len(statistics)):
        pooled += statistics[k, line, 0]
    return pooled


@inner
def _set_line(parameters: Floats, line: int, value: float) -> None:
    for k in range(len(parameters)):
        parameters[k, line, 0] = value


@inlined
def _log_prior(dof: float) -> float:
    return (PRIOR_SHAPE - 1.0) * math.log(dof) - PRIOR_RATE * dof


@inner
def _next_dof(statistics: Floats, has_prior: bool) -> float:
    """A Newton step, of a factor of 2 at most.

    It is taken in ν if that rises and in 1/ν if it falls, which is the shorter step either way.
    """
    dof = math.exp(_pooled(statistics, LOG_DOF) / _pooled(statistics, COUNT))
    slope, curvature = _pooled(statistics, SLOPE), _pooled(statistics, CURVATURE)
    if has_prior:
        slope, curvature = slope + PRIOR_SHAPE - 1.0 - PRIOR_RATE * dof, curvature - PRIOR_RATE * dof
    factor = 1.0 + abs(slope) / (abs(slope) + max(-curvature, 1e-300))
    return min(max(dof * factor if slope > 0.0 else dof / factor, LEAST_DOF), MOST_DOF)


@kernel
def maximize(model: Any, statistics: Floats, parameters: Floats) -> tuple[int, float]:
    scaled, has_prior = _scaled_part(statistics), model.shrinkage > 0.0
    # Letting the mean of u be free as well speeds EM up (Liu, Rubin and Wu 1998). A prior forbids it.
    common = _pooled(statistics, COUNT) / _pooled(scaled, COUNT)
    for k in range(len(scaled)):
        if not scaled[k, COUNT, 0] >= 0.0:  # An extrapolation has gone too far.
            return SINGULAR, 0.0
        own = statistics[k, COUNT, 0] / scaled[k, COUNT, 0] if model.family.volume == VARYING else common
        assign(scaled[k, SCATTER:], 1.0 if has_prior else own, scaled[k, SCATTER:])
    status, log_prior = gaussian.maximize_scaled(model, statistics, scaled, parameters)
    dof = _next_dof(statistics, has_prior)
    _set_line(parameters, DOF, dof)
    return status, log_prior + (_log_prior(dof) if has_prior else 0.0)


@kernel
def check_degeneracy(model: Any, statistics: Floats, parameters: Floats) -> int:
    return gaussian.check_degeneracy(model, _scaled_part(statistics), parameters)


@kernel
def fisher_norm(model: Any, change: Floats, parameters: Floats) -> float:
    return gaussian.fisher_norm(model, _scaled_part(change), parameters)


@kernel
def complete(model: Any, parameters: Floats) -> bool:
    return gaussian.complete(model, parameters) and 0.0 < parameters[0, DOF, 0] < math.inf


@kernel
def score(model: Any, statistics: Floats, parameters: Floats, values: Floats, gradient: Floats) -> None:
    score_scaled(statistics, _scaled_part(statistics), parameters, values, gradient)
    for k in range(len(statistics)):
        for j in range(gradient.shape[2]):
            gradient[k, DOF, j] = 0.0
        gradient[k, DOF, 0] = statistics[k, SLOPE, 0] / parameters[k, DOF, 0]


@inner
def _proposal_width(dof: float, n_rows: float, d: int) -> float:
    """2.4 standard deviations of log ν, by its Fisher information (Lange, Little and Taylor 1989)."""
    trigammas = digamma_trigamma(0.5 * dof)[1] - digamma_trigamma(0.5 * (dof + d))[1]
    information = 0.25 * trigammas - d * (dof + d + 4.0) / (2.0 * dof * (dof + d) * (dof + d + 2.0))
    return 2.4 / math.sqrt(n_rows * dof * dof * max(information, 0.0) + PRIOR_SHAPE)


@kernel
def draw_given_dof(model: Any, statistics: Floats, parameters: Floats, random: RandomState) -> None:
    """A reversible draw of the means and matrices alone."""
    draw_scaled(model, statistics, _scaled_part(statistics), parameters, random, True)


@kernel
def draw(model: Any, statistics: Floats, parameters: Floats, random: RandomState) -> None:
    """Sweeps take turns. One draws the means and matrices and proposes a ν, and the next one judges it."""
    dof, proposal = parameters[0, DOF, 0], parameters[0, PROPOSAL, 0]
    n_rows, d = _pooled(statistics, COUNT), parameters.shape[2]
    width = _proposal_width(dof, n_rows, d)
    if proposal == 0.0:
        draw_scaled(model, statistics, _scaled_part(statistics), parameters, random, False)
        _set_line(parameters, PROPOSAL, dof * math.exp(width * normal(random)))
        return
    _set_line(parameters, PROPOSAL, 0.0)
    if LEAST_DOF <= proposal <= MOST_DOF:
        step, back = math.log(proposal / dof), _proposal_width(proposal, n_rows, d)
        odds = _pooled(statistics, LOG_RATIO) + _log_prior(proposal) - _log_prior(dof) + step
        odds += math.log(width / back) + 0.5 * step * step * (1.0 / (width * width) - 1.0 / (back * back))
        if math.log(uniform(random)) < odds:
            _set_line(parameters, DOF, proposal)
