import warnings

import numpy as np
import pytest
import xarray as xr
from arviz_stats.base import array_stats
from scipy import stats

import bayesmix as bm
from tests.support import blobs

SLOW = pytest.mark.slow


def sample(*arguments, **options):
    """A posterior, with its warnings left in its notes."""
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        return bm.sample_posterior(*arguments, **options)


def assert_agree(one, other):
    """Each variable's mean and mean absolute deviation agree within Monte Carlo error."""
    for name in one.data_vars:
        pair = [np.moveaxis(draws[name].to_numpy(), (0, 1), (-2, -1)) for draws in (one, other)]
        centre = pair[0].mean(axis=(-2, -1), keepdims=True)
        for values in pair, [np.abs(draws - centre) for draws in pair]:
            gap = values[0].mean(axis=(-2, -1)) - values[1].mean(axis=(-2, -1))
            error = np.sqrt(sum(v.var(axis=(-2, -1)) / array_stats.ess(v, method="mean") for v in values))
            assert (np.abs(gap) <= 4.5 * error + 1e-12).all(), (
                name,
                np.nanmax(np.abs(gap) / (error + 1e-12)),
            )


def exact_conjugate(sampler):
    """A sampler's draws for one component, and SciPy's from the normal inverse Wishart posterior."""
    X, _ = blobs((12,))
    scale, mean = np.array([[2, 1, 0], [1, 3, 0], [0, 0, 1]]), np.array([4, 1, 0])
    fit = bm.GaussianMixture(1, family="VVV").fit(X)
    drawn = sample(fit, X, sampler, prior=bm.Prior(mean, 2, 5.5, scale)).trace.posterior

    gap, random = X.mean(axis=0) - mean, np.random.default_rng(0)
    scatter = scale + 11 * np.cov(X.T) + 2 * 12 / 14 * np.outer(gap, gap)
    covariances = stats.invwishart(5.5 + 12, scatter).rvs(40_000, random).reshape(4, -1, 1, 3, 3)
    noise = np.linalg.cholesky(covariances / 14) @ random.standard_normal((4, 10_000, 1, 3, 1))
    exact = {"means": mean + 12 / 14 * gap + noise[..., 0], "covariances": covariances}
    return xr.Dataset({name: (drawn[name].dims, values) for name, values in exact.items()}), drawn
