"""Leave-one-out cross-validation by ArviZ's Pareto smoothing, a block of rows at a time."""

from typing import Any

import numpy as np
import xarray as xr
from arviz_stats.base import array_stats
from arviz_stats.utils import ELPDDataLOO
from scipy.special import logsumexp

from bayesmix.bayes.convergence import good_pareto_k
from bayesmix.bayes.pointwise import Pointwise
from bayesmix.runtime.arrays import Floats
from bayesmix.runtime.threads import one_thread

_SUSPECTS = 20
_MOST_COPIES = 10_000_000


def _smoothed(log_density: Floats) -> Floats:
    """From (draws, rows): each row's elpd, its log density under the posterior, and its Pareto k."""
    by_row = np.ascontiguousarray(log_density.T)
    # A row that every draw gives the same density, such as an empty one, has no tail to smooth.
    log_weights, pareto_k = np.full(by_row.shape, -np.log(len(log_density))), np.zeros(len(by_row))
    if (varies := np.ptp(by_row, axis=1) > 1e-12).any():
        log_weights[varies], pareto_k[varies] = array_stats.psislw(by_row[varies])
    fitted = logsumexp(by_row, axis=1) - np.log(len(log_density))
    return np.stack([logsumexp(by_row + log_weights, axis=1), fitted, pareto_k])


def worst_pareto_k(pointwise: Pointwise) -> Floats:
    """Pareto k for the rows whose log density varies most over the draws."""
    few = pointwise.take(slice(None, None, max(1, pointwise.n_draws // 100)))
    spreads = np.concatenate(few.over(lambda _, found, __: found.var(axis=0), membership=False))
    return _smoothed(pointwise.take(rows=np.argsort(spreads)[-_SUSPECTS:]).log_densities())[2]


def error_of_sum(pointwise: Floats, weights: Floats) -> Floats:
    """The standard error of a weighted sum over the rows, which are the last axis."""
    total = weights.sum()
    return np.sqrt(
        (pointwise - (pointwise @ weights / total)[..., None]) ** 2 @ weights * total / (total - 1)
    )


def _per_copy(elpd: Floats, weights: Floats, names: Any) -> Any:
    """ArviZ knows no weights, so it is given each copy of a row, or nothing that it could misread."""
    if (weights == 1).all():
        return xr.DataArray(elpd, {"row": names}, ["row"])
    if (weights % 1).any() or weights.sum() > _MOST_COPIES:
        return None
    rows = np.arange(len(elpd)).repeat(weights.astype(np.int64))
    return xr.DataArray(elpd[rows], {"row": ("copy", names[rows])}, ["copy"])


def loo(pointwise: Pointwise, weights: Floats, names: Any) -> tuple[ELPDDataLOO, Floats]:
    """ArviZ's result, and the elpd of one copy of each row, which counts as often as the row's weight."""
    with one_thread():  # The smoothing holds the GIL.
        blocks = pointwise.over(lambda _, found, __: _smoothed(found), membership=False)
    elpd, fitted, pareto_k = np.concatenate(blocks, axis=1)
    limit = good_pareto_k(pointwise.n_draws)
    result = ELPDDataLOO(
        elpd=float(weights @ elpd),
        se=float(error_of_sum(elpd, weights)),
        p=float(weights @ (fitted - elpd)),
        n_samples=pointwise.n_draws,
        n_data_points=round(weights.sum()),
        scale="log",
        warning=bool((pareto_k[weights > 0] > limit).any()),
        good_k=limit,
        elpd_i=_per_copy(elpd, weights, names),
        pareto_k=xr.DataArray(pareto_k, {"row": names}, ["row"]),
    )
    return result, elpd
