"""The Gaussian log-likelihood of a set of statistics, and its gradient.

By Fisher's identity, that gradient at the statistics of an E-step is the mixture likelihood's.
"""

from typing import TYPE_CHECKING

from bayesmix.distributions.gaussian.layout import COVARIANCE, FACTOR, LOG_PEAK, MEAN, SCATTER, matrix_of
from bayesmix.fitting.model import COUNT
from bayesmix.runtime.arrays import Floats
from bayesmix.runtime.compiled import inner, kernel
from bayesmix.runtime.matrices import add, add_outer, assign, change_basis, whitened_trace
from bayesmix.runtime.scratch import scratch

if TYPE_CHECKING:
    from bayesmix.distributions.gaussian.model import Gaussian


@kernel
def score(
    model: "Gaussian", statistics: Floats, parameters: Floats, values: Floats, gradient: Floats
) -> None:
    score_scaled(statistics, statistics, parameters, values, gradient)


@inner
def score_scaled(
    rows: Floats, statistics: Floats, parameters: Floats, values: Floats, gradient: Floats
) -> None:
    """The score of the statistics that `maximize_scaled` takes."""
    n_components, lines, d = statistics.shape
    precision, work = scratch((lines - SCATTER, d)), scratch((lines - SCATTER, d))
    for k in range(n_components):
        count, factor, slope = (
            statistics[k, COUNT, 0],
            matrix_of(parameters, k, FACTOR),
            matrix_of(gradient, k, COVARIANCE),
        )
        assign(slope, 1.0, statistics[k, SCATTER:])
        add_outer(slope, count, statistics[k, MEAN], parameters[k, MEAN])
        values[k] = rows[k, COUNT, 0] * parameters[k, LOG_PEAK, 0] - 0.5 * whitened_trace(slope, factor)

        # With P = Σ⁻¹: count P (x̄ - μ) for the mean, and P (scatter - rows Σ) P / 2 for Σ.
        add(slope, -rows[k, COUNT, 0], matrix_of(parameters, k, COVARIANCE))
        if len(factor) == 1:
            for j in range(d):
                inverse = factor[0, j] * factor[0, j]
                gradient[k, MEAN, j] = count * inverse * (statistics[k, MEAN, j] - parameters[k, MEAN, j])
                slope[0, j] = 0.5 * inverse * slope[0, j] * inverse
            continue
        for i in range(d):
            pull = 0.0
            for j in range(d):
                entry = 0.0
                for m in range(i, d):
                    entry += factor[m, i] * factor[m, j]
                precision[i, j] = entry
                pull += entry * (statistics[k, MEAN, j] - parameters[k, MEAN, j])
            gradient[k, MEAN, i] = count * pull
        change_basis(slope, precision, work)
        assign(slope, 0.5, slope)
