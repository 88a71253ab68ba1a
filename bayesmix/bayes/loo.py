"""Leave-one-out cross-validation by ArviZ's Pareto smoothing, a block of rows at a time."""

from typing import Any

import numpy as np
import xarray as xr
from arviz_stats.base import array_stats
from arviz_stats.utils import ELPDDataLOO
from scipy.special import logsumexp

from bayesmix.bayes.convergence import good_pareto_k
from bayesmix.bayes.pointwise import log_densities, over_draws
from bayesmix.distributions.base import Model
from bayesmix.runtime.arrays import Floats
from bayesmix.runtime.threads import one_thread

_SUSPECTS = 20


def _smoothed(log_density: Floats) -> Floats:
    """From (draws, rows): each row's elpd, its log density under the posterior, and its Pareto k."""
    by_row = np.ascontiguousarray(log_density.T)
    log_weights, pareto_k = array_stats.psislw(by_row)
    fitted = logsumexp(by_row, axis=1) - np.log(len(log_density))
    return np.stack([logsumexp(by_row + log_weights, axis=1), fitted, pareto_k])


def worst_pareto_k(model: Model, draws: Floats, values: Floats) -> Floats:
    """Pareto k for the rows whose log density varies most over the draws."""
    few = draws[:: max(1, len(draws) // 100)]
    spreads = np.concatenate(
        over_draws(model, few, values, lambda _, found, __: found.var(axis=0), membership=False)
    )
    return _smoothed(log_densities(model, draws, values[np.argsort(spreads)[-_SUSPECTS:]]))[2]


def error_of_sum(pointwise: Floats, weights: Floats) -> Floats:
    """The standard error of a weighted sum over the rows, which are the last axis."""
    total = weights.sum()
    return np.sqrt(
        (pointwise - (pointwise @ weights / total)[..., None]) ** 2 @ weights * total / (total - 1)
    )


def loo(model: Model, draws: Floats, values: Floats, weights: Floats, names: Any) -> ELPDDataLOO:
    """One copy of a row is left out at a time, and its result counts as often as its weight."""
    with one_thread():  # The smoothing holds the GIL.
        blocks = over_draws(model, draws, values, lambda _, found, __: _smoothed(found), membership=False)
    elpd, fitted, pareto_k = np.concatenate(blocks, axis=1)
    limit = good_pareto_k(len(draws))
    return ELPDDataLOO(
        elpd=float(weights @ elpd),
        se=float(error_of_sum(elpd, weights)),
        p=float(weights @ (fitted - elpd)),
        n_samples=len(draws),
        n_data_points=len(values),
        scale="log",
        warning=bool((pareto_k > limit).any()),
        good_k=limit,
        elpd_i=xr.DataArray(weights * elpd, {"row": names}, ["row"]),
        pareto_k=xr.DataArray(pareto_k, {"row": names}, ["row"]),
    )
