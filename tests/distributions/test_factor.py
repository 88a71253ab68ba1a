"""Factor analysers, beyond the contract."""

import tracemalloc
import warnings

import numpy as np
import pytest
from scipy import optimize, stats
from sklearn.decomposition import FactorAnalysis
from sklearn.metrics import adjusted_rand_score

import bayesmix as bm
from benchmarks.tails import factor_groups
from tests.bayes.support import assert_agree, sample

FAMILIES = ["EE0", "VV0", "EE2", "VE2", "VV2"]


def factor(n_components=None, **options):
    return bm.Mixture(n_components, distribution="factor", **options)


def own_loadings(n=240, d=8, gaps=0.0):
    random, labels = np.random.default_rng(0), np.arange(n) % 2
    loadings, centres = random.normal(size=(2, d, 2)), 2 * random.normal(size=(2, d))
    X = centres[labels] + (loadings[labels] @ random.normal(size=(n, 2, 1)))[..., 0]
    return np.where(random.random((n, d)) < gaps, np.nan, X + 0.7 * random.normal(size=(n, d))), labels


@pytest.mark.parametrize("distance", [8, 60])
def test_groups_are_found_under_strong_common_factors(distance):
    X, labels = factor_groups(300, 400, distance=distance)
    fit = factor().fit(X)
    assert (fit.n_components_, fit.n_factors_, fit.family_) == (3, 3, "EE3")
    assert adjusted_rand_score(labels, fit.labels_) > 0.9


def test_common_factors_alone_make_no_groups():
    fit = factor().fit(factor_groups(200, 100, distance=0)[0])
    assert (fit.n_components_, fit.n_factors_) == (1, 3)


def test_groups_without_factors_get_none(tmp_path):
    X = np.random.default_rng(0).normal(np.arange(120)[:, None] % 2 * 2, size=(120, 30))
    bm.save(factor().fit(X), tmp_path / "fit.nc")
    fit = bm.load(tmp_path / "fit.nc")
    assert (fit.n_components_, fit.family_, fit.loadings_.shape) == (2, "EE0", (2, 30, 0))
    assert fit.bic_ == pytest.approx(bm.GaussianMixture(2, family="EEI").fit(X).bic_)


def test_clusters_with_their_own_loadings_get_them():
    X, labels = own_loadings(d=20)
    fit = factor().fit(X)
    assert fit.family_ == "VE2"
    assert adjusted_rand_score(labels, fit.labels_) == 1


def test_one_component_is_factor_analysis():
    X = own_loadings()[0][::2]
    fit, theirs = factor(1, family=2).fit(X), FactorAnalysis(2, tol=1e-10, svd_method="lapack").fit(X)
    np.testing.assert_allclose(fit.covariances_[0], theirs.get_covariance(), atol=2e-3)
    assert fit.n_parameters_ == 8 + 8 + 15


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("prior", [None, "auto"])
def test_a_fit_with_missing_cells_is_a_peak(family, prior):
    X, labels = own_loadings(gaps=0.1)
    fit = factor(family=family, init=labels, prior=prior, tol=1e-12).fit(X)
    parts = {"means": fit.means_, "loadings": fit.loadings_, "uniquenesses": fit.uniquenesses_}
    distinct = {"means": 2, "loadings": 1 + (family[0] == "V"), "uniquenesses": 1 + (family[1] == "V")}
    steps = {
        name: np.random.default_rng(0).normal(size=parts[name][:k].shape) for name, k in distinct.items()
    }
    specification, centre = fit.result_.specification, fit.result_.specification.distribution.centre

    def objective(sizes):
        moved = {
            name: parts[name][: len(step)] + size * step
            for (name, step), size in zip(steps.items(), sizes, strict=True)
        }
        result = fit.result_.with_parameters(specification.pack({"weights": fit.weights_, **moved}))
        value, roots = fit.with_result(result).score_samples(X).sum(), np.sqrt(moved["uniquenesses"])
        if (own := fit.prior_) is not None:
            value += stats.invgamma.logpdf(roots**2, own["dof"] / 2, scale=own["scale"] / 2).sum()
            value += stats.norm.logpdf(moved["means"], centre, roots / np.sqrt(own["shrinkage"])).sum()
            value += stats.norm.logpdf(
                moved["loadings"], 0, roots[..., None] / np.sqrt(own["loading_shrinkage"])
            ).sum()
        return value

    np.testing.assert_allclose(optimize.approx_fprime(np.zeros(3), objective, 1e-8), 0, atol=0.02)


def test_a_uniqueness_that_tends_to_zero_converges():
    random = np.random.default_rng(0)
    X = random.normal(size=(200, 3)) @ np.linalg.cholesky([[1, 0.8, 0.7], [0.8, 1, 0.4], [0.7, 0.4, 1]]).T
    fit = factor(1, family=1).fit(X)
    assert fit.converged_
    assert fit.uniquenesses_[0, 0] < 0.005


def test_units_change_nothing():
    X, units = own_loadings()[0], np.geomspace(1e-6, 1e6, 8)
    fit, scaled = factor().fit(X), factor().fit(X * units + 1e3 * units)
    assert scaled.log_likelihood_ == pytest.approx(fit.log_likelihood_)
    np.testing.assert_array_equal(scaled.labels_, fit.labels_)


def test_coarse_values_make_no_components():
    assert factor().fit(np.round(0.6 * own_loadings(600)[0][::2])).n_components_ == 1


@pytest.mark.parametrize("d", [1, 2])
def test_too_few_features_for_a_factor_still_fit(d):
    X = np.random.default_rng(0).normal(np.arange(100)[:, None] % 2 * 8, size=(100, d))
    assert factor().fit(X).n_components_ == 2


def test_known_labels_a_transform_and_a_prior_take_the_whole_search():
    X, labels = own_loadings()
    assert (factor().fit(X, known=np.where(np.arange(240) < 20, labels, -1)).labels_ == labels).mean() > 0.98
    for fit in factor(2, transform="power").fit(np.exp(X / 4)), factor(prior="auto").fit(X):
        assert adjusted_rand_score(labels, fit.labels_) > 0.95


def test_memory_is_linear_in_the_features():
    X = factor_groups(300, 10_000, distance=40)[0]
    factor(3, family="EE3").fit(X[:, :20])
    tracemalloc.start()
    factor(3, family="EE3").fit(X).predict(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4 * X.nbytes


@pytest.mark.slow
def test_gibbs_draws_the_same_for_weights_as_for_copies():
    X, weights = own_loadings(40, 5, gaps=0.1)[0][::2], np.arange(20) % 4 + 1
    fits = [(factor(1, family=2), *rows) for rows in ((X, weights), (X.repeat(weights, axis=0), None))]
    prior = {"shrinkage": 0.1, "loading_shrinkage": 0.5, "dof": 3, "scale": 1}
    with warnings.catch_warnings(action="ignore"):
        draws = [
            sample(fit.fit(rows, None, w), rows, prior=prior, draws=400, thin=2).trace.posterior
            for fit, rows, w in fits
        ]
    assert_agree(*(each.to_dataset()[["means", "uniquenesses"]] for each in draws))


@pytest.mark.slow
@pytest.mark.parametrize("family", ["VV0", "VV2"])
def test_gibbs_agrees_with_nuts_in_the_other_forms(family):
    X, labels = own_loadings(80, 5)
    X[:, 0] = X[:, 0].round()
    fit = factor(family=family, init=labels, prior="auto").fit(X)
    assert_agree(
        sample(fit, X, thin=2, chains=2).trace.posterior,
        sample(fit, X, "nuts", draws=300, chains=2, thin=1).trace.posterior,
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"family": "VVV"}, "a number of factors from 0 to 4"),
        ({"family": 5}, "from 0 to 4"),
        ({"prior": {"dof": -1}}, "dof must be a positive"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        factor(2, **options).fit(own_loadings()[0])
