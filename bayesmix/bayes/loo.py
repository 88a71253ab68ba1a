"""Leave-one-out cross-validation by Pareto smoothing (Vehtari et al. 2024), a block of rows at a time.

It equals ArviZ's, which takes one row at a time.
"""

from typing import Any

import numpy as np
import xarray as xr
from arviz_stats.utils import ELPDDataLOO
from scipy.special import logsumexp, softmax

from bayesmix.bayes.convergence import good_pareto_k
from bayesmix.bayes.pointwise import Pointwise
from bayesmix.runtime.arrays import Floats

_SUSPECTS = 20
_CACHED_NUMBERS = 64_000
_MOST_RANGE = 600.0  # Of log densities whose ratios float64 can hold and sum.
_MOST_COPIES = 10_000_000


def _pareto_fit(excesses: Floats) -> tuple[Floats, Floats]:
    """The shape and scale of each line of rising excesses, by the method of Zhang and Stephens (2009)."""
    size = excesses.shape[1]
    count = 30 + int(np.sqrt(size))
    steps = 1 - np.sqrt(count / (np.arange(count) + 0.5))
    rates = 1 / excesses[:, -1:] + steps / (3 * excesses[:, [int(size / 4 - 0.5)]])
    shapes = np.column_stack([np.log1p(-rate[:, None] * excesses).mean(axis=1) for rate in rates.T])
    rate = (rates * softmax(size * (np.log(-rates / shapes) - shapes - 1), axis=1)).sum(axis=1)
    shape = np.log1p(-rate[:, None] * excesses).mean(axis=1)
    # The shape has a weak prior, worth 10 draws, at 0.5.
    return (size * shape + 5) / (size + 10), -shape / rate


def _tails(log_density: Floats, size: int) -> tuple[Floats, Floats, Floats]:
    """From (draws, rows): each row's `size` + 1 least values, rising, and two logarithms of sums.

    The first sum is of all the densities, and the second of the inverses of those outside the least `size`.
    """
    by_row = log_density.T.copy()
    by_row.partition(size, axis=1)
    least, rest = np.sort(by_row[:, : size + 1], axis=1), by_row[:, size:]
    cutoff, high = least[:, -1:], rest.max(axis=1, keepdims=True)
    if (high - cutoff).max() < _MOST_RANGE:  # Then one exponential serves both sums.
        rest -= cutoff
        densities = np.log(np.exp(rest, out=rest).sum(axis=1)) + cutoff[:, 0]
        inverses = np.log(np.reciprocal(rest, out=rest).sum(axis=1)) - cutoff[:, 0]
    else:
        densities, inverses = logsumexp(rest, axis=1), logsumexp(-rest, axis=1)
    lesser = np.exp(least[:, :-1] - densities[:, None]).sum(axis=1)
    return least, densities + np.log1p(lesser), inverses


def _smoothed(log_density: Floats) -> Floats:
    """From (draws, rows): each row's elpd, its log density under the posterior, and its Pareto k."""
    n_draws, n_rows = log_density.shape
    size = int(3 * np.sqrt(n_draws)) if n_draws > 225 else n_draws // 5
    step = max(8, _CACHED_NUMBERS // n_draws)
    parts = (_tails(log_density[:, start : start + step], size) for start in range(0, n_rows, step))
    least, densities, inverses = map(np.concatenate, zip(*parts, strict=True))
    low, high, fitted = least[:, :1], log_density.max(axis=0)[:, None], densities - np.log(n_draws)
    # The importance ratios are 1 / density, scaled to at most 1. The largest `size` are their tail.
    logs = low - least[:, size - 1 :: -1]
    tail, cutoff = np.exp(logs), np.exp(low - least[:, size:])
    with np.errstate(all="ignore"):
        shape, scale = (found[:, None] for found in _pareto_fit(tail - cutoff))
        quantiles = scale * np.expm1(-shape * np.log1p(-(np.arange(size) + 0.5) / size)) / shape
        # A row that every draw gives the same density, such as an empty one, has no tail to smooth.
        varies = high - low > 1e-12
        smoothed = np.where(varies & (quantiles > 0), np.log(cutoff + quantiles).clip(max=0), logs)
    # Outside the tail, each ratio times its density is the same.
    sums = np.logaddexp(np.log(n_draws - size), logsumexp(smoothed - logs, axis=1))
    elpd = low[:, 0] + sums - np.log(np.exp(low[:, 0] + inverses) + np.exp(smoothed).sum(axis=1))
    return np.stack([elpd, fitted, np.where(varies, np.nan_to_num(shape, nan=np.inf), 0)[:, 0]])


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
