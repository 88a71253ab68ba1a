"""Marginal likelihoods of partitions, from the documented prior, by SciPy's densities and by quadrature."""

from functools import cache

import numpy as np
from scipy import stats
from scipy.special import gammaln, logsumexp

import bayesmix as bm

PRIOR = bm.Prior(mean=0, shrinkage=0.2, dof=4, scale=2, concentration=1)
_LOG_SHAPES = np.linspace(-6, 6, 2401)


def _by_prediction(rows):
    """One unconstrained component: each row's Student t density given those before it."""
    mean, scatter, shrinkage, dof, total = np.zeros(2), PRIOR.scale * np.eye(2), PRIOR.shrinkage, PRIOR.dof, 0
    for row in rows:
        total += stats.multivariate_t.logpdf(row, mean, scatter * (1 + 1 / shrinkage) / (dof - 1), dof - 1)
        scatter = scatter + shrinkage / (shrinkage + 1) * np.outer(row - mean, row - mean)
        mean, shrinkage, dof = mean + (row - mean) / (shrinkage + 1), shrinkage + 1, dof + 1
    return total


def _given_shape(rows):
    """One component of variances (volume · a, volume / a), for each log a, with the volume integrated out."""
    counts, sums = (~np.isnan(rows)).sum(axis=0), np.nansum(rows, axis=0)
    scatters = PRIOR.scale + np.nansum(rows**2, axis=0) - sums**2 / (counts + PRIOR.shrinkage)
    power = PRIOR.dof + counts.sum() / 2
    trace = scatters[0] * np.exp(-_LOG_SHAPES) + scatters[1] * np.exp(_LOG_SHAPES)
    pulls = np.log(PRIOR.shrinkage / (PRIOR.shrinkage + counts)).sum() / 2
    return pulls + gammaln(power) - power * np.log(trace / 2) - (counts[0] - counts[1]) / 2 * _LOG_SHAPES


def marginal_of(X, family, room):
    """The log marginal likelihood of labels for two columns, in VVV or VEI with `room` components."""
    part = cache(lambda rows: {"VVV": _by_prediction, "VEI": _given_shape}[family](X[list(rows)]))
    return lambda labels: logsumexp(sum(part(tuple(np.flatnonzero(labels == k))) for k in range(room)))


def partitions(n):
    """The labels of every partition of n rows."""
    found = [[0]]
    for _ in range(n - 1):
        found = [[*labels, k] for labels in found for k in range(max(labels) + 2)]
    return np.array(found)
