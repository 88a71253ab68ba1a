"""Measurements that pile up at a limit."""

import numpy as np
import pytest
from scipy import stats
from sklearn.metrics import adjusted_rand_score

import bayesmix as bm
from tests.bayes.support import sample

GROUPS = np.repeat([0, 1], [600, 400])
MATRIX = np.array([[1, 0.7], [0.7, 1]])


def test_one_censored_column_has_the_estimates_of_scipy():
    X = np.random.default_rng(0).normal(3, 2, 500).clip(1, 6)
    mean, spread = stats.norm.fit(stats.CensoredData(X[(X > 1) & (X < 6)], left=X[X == 1], right=X[X == 6]))
    fit = bm.Mixture(1, tol=1e-12).fit(X)
    assert fit.column_kinds_ == {0: "censored"}
    assert (fit.means_.item(), fit.covariances_.item()) == pytest.approx((mean, spread**2), rel=1e-3)
    assert "'x0' below 1, 'x0' above 6" in fit.result_.notes[0]


def test_two_censored_cells_in_a_row_keep_their_correlation():
    X = np.random.default_rng(0).multivariate_normal([0, 0], MATRIX, 3000).clip(-0.3)
    fit = bm.Mixture(1, family="VVV").fit(X)
    np.testing.assert_allclose(fit.covariances_[0], MATRIX, atol=0.08)
    corner = stats.multivariate_normal(fit.means_[0], fit.covariances_[0]).logcdf([-0.3, -0.3])
    assert fit.score_samples([[-0.3, -0.3]]) == pytest.approx(corner, abs=0.01)
    posterior = sample(fit, X, draws=100, thin=1, tune=30)
    np.testing.assert_allclose(posterior.covariances_, fit.covariances_, atol=0.03)


@pytest.mark.parametrize("limits", [(0, None), (None, 2.5)], ids=["detection limit", "saturation"])
def test_a_limit_takes_no_component(limits):
    X = np.random.default_rng(1).multivariate_normal([0.3, 0], MATRIX, 1000) + GROUPS[:, None] * [1.2, -4]
    X[:, 0] = X[:, 0].clip(*limits)
    fit = bm.Mixture(range(1, 5), family=["VVI", "EEE", "VVV"]).fit(X)
    assert fit.n_components_ == 2
    np.testing.assert_allclose(fit.means_, [[0.3, 0], [1.5, -4]], atol=0.15)


def test_zeros_that_stand_apart_take_no_component():
    random = np.random.default_rng(0)
    X = np.c_[random.normal(5 * GROUPS), random.normal(25, 5, 1000) * (random.random(1000) < 0.5)]
    fit = bm.Mixture(range(1, 5), family=["VVI", "VVV"]).fit(X)
    assert (fit.n_components_, fit.column_kinds_[1]) == (2, "piled")
    assert adjusted_rand_score(GROUPS, fit.labels_) > 0.95
    np.testing.assert_allclose(fit.means_within_limits_[:, 1], 25, atol=1)
    assert "x1=at 0" in str(fit.summary())
