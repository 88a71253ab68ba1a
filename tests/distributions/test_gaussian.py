"""The 14 families against mclust, SciPy and a numerical optimiser."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy.linalg import expm
from scipy.optimize import minimize
from scipy.special import softmax
from scipy.stats import multivariate_normal

import bayesmix as bm
from bayesmix.distributions.gaussian.family import FAMILIES
from tests.support import blobs, joint_log_densities, log_likelihood, obeys

LABELLED = "lecture", "iris", "diabetes", "banknote"
SEVERAL_OPTIMA = "EVE", "VVE"


@pytest.fixture(scope="module")
def from_labels(shared):
    return json.loads((shared / "reference/mclust_from_labels.json").read_text())


def first_step(X, labels, family, **options):
    """The fit after one M-step, with its components in the order of the labels."""
    fit = bm.GaussianMixture(family=family, init=labels, tol=0, max_iter=1, **options).fit(X)
    means = pd.DataFrame(np.asarray(X)).groupby(np.asarray(labels)).mean().to_numpy()
    return fit, np.linalg.norm(means[:, None] - fit.means_, axis=2).argmin(axis=1)


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("name", LABELLED)
def test_first_m_step_matches_mclust(dataset, from_labels, name, family):
    X, labels = dataset(name)
    fit, order = first_step(X, labels, family)
    ours, theirs = fit.covariances_[order], np.array(from_labels[name][family]["first_covariances"])
    if family in SEVERAL_OPTIMA:

        def misfit(covariances):
            groups = [group for _, group in X.groupby(labels)]
            return -sum(
                multivariate_normal(g.mean(), c).logpdf(g).sum()
                for g, c in zip(groups, covariances, strict=True)
            )

        assert misfit(ours) <= misfit(theirs) * (1 + 1e-6)
    else:
        spreads = np.sqrt(theirs.diagonal(0, 1, 2))
        assert (np.abs(ours - theirs) <= 1e-6 * spreads[:, None] * spreads[:, :, None]).all()


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("name", LABELLED)
def test_converged_fit_matches_mclust(dataset, from_labels, name, family):
    X, labels = dataset(name)
    theirs = from_labels[name][family]
    fit = bm.GaussianMixture(family=family, init=labels).fit(X)
    if family in SEVERAL_OPTIMA:
        assert fit.log_likelihood_ >= theirs["log_likelihood"] - 1e-6 * abs(theirs["log_likelihood"])
    else:
        assert fit.log_likelihood_ == pytest.approx(theirs["log_likelihood"], rel=1e-6)
        tight = bm.GaussianMixture(family=family, init=labels, tol=1e-13).fit(X)
        assert tight.icl_ == pytest.approx(theirs["icl"], rel=1e-5)
    if theirs.get("map_log_likelihood") is not None:
        mode = bm.GaussianMixture(family=family, init=labels, prior="fraley-raftery", tol=1e-13).fit(X)
        assert mode.log_likelihood_ == pytest.approx(theirs["map_log_likelihood"], rel=1e-6)


@pytest.mark.parametrize("d", [1, 2, 5])
@pytest.mark.parametrize("family", FAMILIES)
def test_results_agree_with_scipy_and_obey_the_family(family, d):
    X, labels = blobs((300, 151, 70), d, gap=3)
    fit = bm.GaussianMixture(family=family, init=labels).fit(X)
    joint = joint_log_densities(X, fit.weights_, fit.means_, fit.covariances_)
    assert fit.log_likelihood_ == pytest.approx(
        log_likelihood(X, fit.weights_, fit.means_, fit.covariances_), rel=1e-12
    )
    np.testing.assert_allclose(fit.membership_, softmax(joint, axis=1), atol=1e-11)
    np.testing.assert_allclose(fit.uncertainty_, 1 - fit.membership_.max(axis=1), atol=1e-12)
    np.testing.assert_allclose(
        fit.means_, (fit.membership_.T @ X) / fit.membership_.sum(axis=0)[:, None], atol=1e-3
    )
    assert (fit.labels_ == joint.argmax(axis=1)).all()
    assert (np.diff(fit.weights_) <= 0).all()
    assert obeys(fit.covariances_, family)


@pytest.mark.parametrize("family", FAMILIES)
def test_the_likelihood_never_falls(family):
    X, _ = blobs((80, 60, 40), gap=2)
    labels = np.random.default_rng(1).integers(3, size=len(X))
    fits = [bm.GaussianMixture(family=family, init=labels, tol=0, max_iter=n).fit(X) for n in range(1, 40)]
    assert [fit.n_iter_ for fit in fits] == list(range(1, 40))
    assert np.diff([fit.log_likelihood_ for fit in fits]).min() > -1e-9


@pytest.mark.parametrize("family", FAMILIES)
def test_classification_em_ends_at_the_estimates_of_its_own_clusters(family):
    X, labels = blobs(gap=2.5)
    fit = bm.GaussianMixture(family=family, init=labels, algorithm="cem").fit(X)
    again, order = first_step(X, fit.labels_, family)
    assert not np.array_equal(fit.labels_, labels)
    np.testing.assert_allclose(fit.means_, again.means_[order])
    np.testing.assert_allclose(fit.covariances_, again.covariances_[order], atol=5e-3)


def covariances_from(free, family, k=2, d=3):
    """Covariances of a family from unconstrained numbers: 1 + 2 + 3 for each component."""
    free = free.reshape(k, 6)
    out = []
    for component in range(k):
        volume, shape, angles = (
            {"I": 0 * free[0], "E": free[0], "V": free[component]}[letter][part]
            for letter, part in zip(family, (slice(1), slice(1, 3), slice(3, 6)), strict=True)
        )
        skew = np.zeros((d, d))
        skew[np.triu_indices(d, 1)] = angles
        turn = expm(skew - skew.T)
        out.append(turn * np.exp(volume + np.append(shape, -shape.sum())) @ turn.T)
    return np.array(out)


@pytest.mark.parametrize("family", FAMILIES)
def test_map_is_the_mode_of_the_documented_posterior(family):
    X, labels = blobs((14, 9), gap=30)
    scale = np.array([[2, 0.5, 0], [0.5, 1, 0.2], [0, 0.2, 3]])
    prior = bm.Prior(mean=[10, 10, 0], shrinkage=0.01, dof=5, scale=scale, concentration=3)
    fit = bm.GaussianMixture(family=family, init=labels, prior=prior, tol=1e-13).fit(X)

    share = 1 / 2 if "V" not in family else 1
    matrices = {"EEE": 1, "VEE": 1 / 2, "EVV": 1, "VVV": 1}.get(family, 0)
    power = share * (5 + 2 + 2 * matrices)
    if family[1] == "I":
        power, scale = power / 3, np.eye(3) * np.trace(scale) / 9

    def log_posterior(covariances):
        value = 0
        for k, (mean, covariance) in enumerate(zip(fit.means_, covariances, strict=True)):
            gaps = np.vstack([X[labels == k] - mean, 0.1 * (mean - prior.mean)])
            scatter = gaps.T @ gaps + share * scale
            value -= (len(gaps) + power) * np.linalg.slogdet(covariance)[1] + np.trace(
                np.linalg.solve(covariance, scatter)
            )
        return value / 2

    starts = np.random.default_rng(0).normal(0, 0.5, (3, 12))
    best = min(minimize(lambda free: -log_posterior(covariances_from(free, family)), x).fun for x in starts)
    assert log_posterior(fit.covariances_) == pytest.approx(-best, abs=1e-4)
    np.testing.assert_allclose(fit.weights_, [16 / 27, 11 / 27])
    np.testing.assert_allclose(fit.means_[1], (X[14:].sum(axis=0) + 0.01 * np.array(prior.mean)) / 9.01)


def test_iris_needs_no_reference_files():
    from sklearn.datasets import load_iris

    fit = bm.GaussianMixture().fit(load_iris().data)
    assert (fit.family_, fit.n_components_, fit.n_parameters_) == ("VEV", 2, 26)
    assert fit.bic_ == pytest.approx(561.728, abs=0.002)  # mclust 6.1.2


def test_wide_scatters_that_skip_weightless_rows_equal_numpys():
    X, labels = blobs((300, 250, 200, 40), d=21, gap=14)
    order = np.random.default_rng(0).permutation(len(X))
    X, labels = X[order], labels[order]
    fit = bm.GaussianMixture(family="VVV", init=labels, tol=0, max_iter=3).fit(X)
    for shares, covariance in zip(fit.membership_.T, fit.covariances_, strict=True):
        np.testing.assert_allclose(covariance, np.cov(X.T, aweights=shares, bias=True), atol=1e-10)
