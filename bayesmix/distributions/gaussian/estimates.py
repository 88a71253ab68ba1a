"""The Gaussian M-step, and the rules that tell a degenerate fit from a real one."""

import math
from typing import TYPE_CHECKING

from bayesmix.distributions.gaussian.covariances import estimate_covariances
from bayesmix.distributions.gaussian.layout import COVARIANCE, FACTOR, LOG_PEAK, MEAN, SCATTER, matrix_of
from bayesmix.fitting.model import COUNT, OK, SINGULAR, SPURIOUS, TIED, TOO_FEW_ROWS, WEIGHT, n_noise
from bayesmix.runtime.arrays import Floats
from bayesmix.runtime.compiled import inner, kernel
from bayesmix.runtime.matrices import (
    add,
    add_outer,
    assign,
    cholesky,
    diagonal_entry,
    factorize,
    set_identity,
    whitened_trace,
)
from bayesmix.runtime.scratch import scratch

if TYPE_CHECKING:
    from bayesmix.distributions.gaussian.model import Gaussian

# A component is thin where its variance in some direction is under this share of the pooled one.
THIN = 0.01
# Rounding adds a variance of step²/12 in every direction. A component with under half of that, or
# this share of the floors, lies on tied sums or differences of the features.
_OBLIQUE = 2 * math.pi / 24


@inner
def add_prior(
    model: "Gaussian", rows: Floats, statistics: Floats, counts: Floats, scatters: Floats, parameters: Floats
) -> None:
    """Join the prior's pseudo-observations to the real ones, and write the means to `parameters`."""
    for k in range(len(statistics)):
        count, mean = statistics[k, COUNT, 0], statistics[k, MEAN]
        pull = model.shrinkage / (model.shrinkage + count)
        counts[k] = rows[k, COUNT, 0] + model.prior_count
        assign(scatters[k], 1.0, statistics[k, SCATTER:])
        if model.shrinkage > 0.0:
            add(scatters[k], 1.0, model.prior_scatter)
            add_outer(scatters[k], pull * count, mean, model.prior_mean)
        pull = pull if model.shrinks_means else 0.0
        for j in range(len(mean)):
            parameters[k, MEAN, j] = mean[j] + pull * (model.prior_mean[j] - mean[j])


@inner
def complete_component(parameters: Floats, k: int) -> float:
    """Derive component k's factor and peak from its covariance. Returns log |Σ|, or NaN."""
    log_determinant = factorize(matrix_of(parameters, k, COVARIANCE), matrix_of(parameters, k, FACTOR))
    parameters[k, LOG_PEAK, 0] = -0.5 * (log_determinant + parameters.shape[2] * math.log(2 * math.pi))
    return log_determinant


@kernel
def complete(model: "Gaussian", parameters: Floats) -> bool:
    valid = True
    for k in range(len(parameters)):
        valid = not math.isnan(complete_component(parameters, k)) and valid
    return valid


@kernel
def maximize(model: "Gaussian", statistics: Floats, parameters: Floats) -> tuple[int, float]:
    return maximize_scaled(model, statistics, statistics, parameters)


@inner
def maximize_scaled(
    model: "Gaussian", rows: Floats, statistics: Floats, parameters: Floats
) -> tuple[int, float]:
    """The M-step where a row has the covariance Σ / u, and so has the weight u in `statistics`.

    The `COUNT` of `rows` counts the rows themselves.
    """
    n_components, lines, d = statistics.shape
    for k in range(n_components):
        if not rows[k, COUNT, 0] >= model.least_count:
            return TOO_FEW_ROWS, 0.0
    counts, scatters = scratch((n_components,)), scratch((n_components, lines - SCATTER, d))
    add_prior(model, rows, statistics, counts, scatters, parameters)
    estimate_covariances(model.family, counts, scatters, parameters)

    log_prior = 0.0
    for k in range(n_components):
        log_determinant = complete_component(parameters, k)
        covariance = matrix_of(parameters, k, COVARIANCE)
        for j in range(d):
            if n_components + n_noise(model) > 1 and diagonal_entry(covariance, j) < model.floors[j]:
                return TIED, 0.0
        if math.isnan(log_determinant):
            return SINGULAR, 0.0
        for j in range(len(covariance)):
            if covariance[j, j] * matrix_of(parameters, k, FACTOR)[j, j] ** 2 > model.most_inflation:
                return SINGULAR, 0.0
        if model.shrinkage > 0.0:
            assign(scatters[k], 1.0, model.prior_scatter)
            add_outer(scatters[k], model.shrinkage, parameters[k, MEAN], model.prior_mean)
            misfit = whitened_trace(scatters[k], matrix_of(parameters, k, FACTOR))
            log_prior -= 0.5 * (model.prior_count * log_determinant + misfit)
    return OK, log_prior


@inner
def _exceeds(covariance: Floats, factor: float, bound: Floats, work: Floats) -> bool:
    """Whether a covariance is wider than factor x bound in every direction."""
    assign(work, 1.0, covariance)
    add(work, -factor, bound)
    return not math.isnan(cholesky(work, work))


@kernel
def check_degeneracy(model: "Gaussian", statistics: Floats, parameters: Floats) -> int:
    """Find components narrower than rounding allows, and thin ones that are small or nearly so."""
    n_components, lines, d = statistics.shape
    pooled, floor, work = (
        scratch((lines - SCATTER, d)),
        scratch((lines - SCATTER, d)),
        scratch((lines - SCATTER, d)),
    )
    set_identity(pooled, 0.0)
    set_identity(floor, 0.0)
    for j in range(d):
        floor[j if len(floor) > 1 else 0, j] = model.floors[j]
    for k in range(n_components):
        add(pooled, parameters[k, WEIGHT, 0], matrix_of(parameters, k, COVARIANCE))
    # A lone Gaussian cannot collapse, but one beside noise can. There the noise has the spread of all rows.
    for j in range(d if n_components == 1 else 0):
        pooled[j if len(pooled) > 1 else 0, j] += (1.0 - parameters[0, WEIGHT, 0]) * model.scales[j] ** 2
    for k in range(n_components if n_components + n_noise(model) > 1 else 0):
        covariance = matrix_of(parameters, k, COVARIANCE)
        if not _exceeds(covariance, _OBLIQUE, floor, work):
            return TIED
        weak = statistics[k, COUNT, 0] < model.small_count or not _exceeds(covariance, 1.0, floor, work)
        if weak and not _exceeds(covariance, THIN, pooled, work):
            return SPURIOUS
    return OK


@kernel
def fisher_norm(model: "Gaussian", change: Floats, parameters: Floats) -> float:
    """The Fisher information of the change, as if the features were uncorrelated."""
    n_components, lines, d = change.shape
    n_rows, length = model.n_rows, 0.0
    precisions = scratch((d,))
    for k in range(n_components):
        count, covariance = n_rows * parameters[k, WEIGHT, 0], matrix_of(parameters, k, COVARIANCE)
        for j in range(d):
            precisions[j] = 1.0 / diagonal_entry(covariance, j)
            length += count * change[k, MEAN, j] * change[k, MEAN, j] * precisions[j]
        spread = 0.0
        for i in range(lines - SCATTER):
            for j in range(d):
                entry = change[k, SCATTER + i, j] - change[k, COUNT, 0] * covariance[i, j]
                spread += (entry * precisions[j]) * (entry * precisions[i if len(covariance) > 1 else j])
        length += (change[k, COUNT, 0] * change[k, COUNT, 0] + 0.5 * spread) / count
    return length
