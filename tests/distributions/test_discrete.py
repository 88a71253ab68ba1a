"""Categorical, ordinal and count columns, against independent answers."""

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats
from scipy.special import expit, log_softmax

import bayesmix as bm
from tests.bayes.support import sample

STEPMIX = {"votes": [-4407.77, -3104.70, -2959.44, -2892.40], "zoo": [-994.95, -766.06, -655.90, -569.67]}


@pytest.mark.parametrize("name", STEPMIX)
def test_latent_classes_reach_the_likelihoods_of_stepmix(shared, name):
    X = pd.read_csv(shared / "data" / "labelled" / f"{name}.csv").drop(columns="label")
    found = [bm.Mixture(k).fit(X).log_likelihood_ for k in range(1, 5)]
    assert (np.array(found) >= np.array(STEPMIX[name]) - 0.005).all()
    assert found[:2] == pytest.approx(STEPMIX[name][:2], abs=0.005)


def test_the_posterior_of_one_class_is_the_dirichlet():
    X = np.repeat([0, 1, 2], [12, 5, 1])
    fit = bm.Mixture(1, distribution="categorical").fit(X)
    exact = stats.dirichlet(np.bincount(X) + (1 + 3 * np.bincount(X) / len(X)) / 2)
    draws = sample(fit, X).trace.posterior["probabilities"].to_numpy().reshape(-1, 3)
    np.testing.assert_allclose(draws.mean(axis=0), exact.mean(), atol=0.01)
    np.testing.assert_allclose(draws.var(axis=0), exact.var(), rtol=0.15)
    assert fit.n_parameters_ == 2


def test_ordinal_estimates_are_those_of_a_general_optimiser():
    random, groups = np.random.default_rng(0), np.repeat([0, 1, 2], 150)
    X = np.digitize(random.normal(1.5 * groups[:, None], 1, (450, 4)), [0, 0.4, 2, 3])
    fit = bm.Mixture(3, distribution="ordinal", tol=1e-13).fit(X)
    tallies = fit.membership_.T @ np.eye(5)[X[:, 0]]

    def logs(point):
        return log_softmax(point[:5] + np.outer(point[5:], range(5)), axis=1)

    best = optimize.minimize(lambda point: -(tallies * logs(point)).sum(), np.zeros(8)).x
    np.testing.assert_allclose(fit.probabilities_[:, :5], np.exp(logs(best)), atol=1e-4)
    assert fit.n_parameters_ == 2 + 4 * (4 + 2)


def count_logs(X, rate, dispersion, zeros):
    return np.log(
        (1 - zeros) * stats.nbinom.pmf(X, 1 / dispersion, 1 / (1 + rate * dispersion)) + zeros * (X == 0)
    )


@pytest.mark.parametrize(
    ("rate", "dispersion", "zeros"),
    [(6, 0.5, 0.3), (0.7, 2, 0), (3, 1e-5, 0), (40, 1e-5, 0.6), (5000, 0.3, 0.1)],
)
def test_count_estimates_are_those_of_a_general_optimiser(rate, dispersion, zeros):
    random = np.random.default_rng(0)
    X = random.poisson(random.gamma(1 / dispersion, rate * dispersion, 800)) * (random.random(800) >= zeros)
    fit = bm.Mixture(1, distribution="count").fit(X)

    def loss(point):
        return -count_logs(X, np.exp(point[0]), np.exp(point[1]) + 1e-6, expit(point[2])).sum()

    best = optimize.minimize(loss, [np.log(rate), np.log(dispersion + 0.01), -1], method="Nelder-Mead")
    assert fit.log_likelihood_ == pytest.approx(-best.fun, abs=2e-3)


def test_a_count_that_was_never_seen_has_its_own_probability():
    fit = bm.Mixture(1, distribution="count").fit(np.random.default_rng(0).negative_binomial(2, 0.3, 300))
    new = np.arange(200.0)
    own = fit.rates_[0, 0], fit.dispersions_[0, 0], fit.extra_zeros_[0, 0]
    np.testing.assert_allclose(fit.score_samples(new), count_logs(new, *own))


def test_overdispersion_and_zeros_make_no_component_of_their_own():
    random = np.random.default_rng(0)
    X = random.negative_binomial(1.5, 0.15, (1000, 4)) * (random.random((1000, 4)) > 0.35)
    fit = bm.Mixture().fit(X)
    assert (fit.n_components_, set(fit.column_kinds_.values())) == (1, {"count"})


def test_a_row_that_no_class_has_seen_the_like_of_is_still_classified():
    X = np.repeat([[0, 0, 0], [1, 1, 1]], 30, axis=0)
    fit = bm.Mixture().fit(X)
    assert np.isfinite(fit.score_samples([[0, 0, 1]])).all()
    assert fit.predict([[0, 0, 1]]) == fit.labels_[0]


def test_bad_counts_and_priors_are_refused():
    with pytest.raises(ValueError, match="whole numbers from 0 to 1e12, but row 2, column 0 is -1"):
        bm.Mixture(distribution="count").fit([3, 0, -1])
    with pytest.raises(ValueError, match="'rows' must be a positive number"):
        bm.Mixture(1, distribution="ordinal", prior={"rows": 0}).fit([3, 0, 1])
