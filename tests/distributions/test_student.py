"""Student t components, beyond the contract."""

import warnings

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special, stats
from sklearn.metrics import adjusted_rand_score

import bayesmix as bm
from bayesmix.distributions.gaussian.family import FAMILIES
from bayesmix.distributions.student.kernels import digamma_trigamma


def student(n_components=None, **options):
    return bm.Mixture(n_components, distribution="student", **options)


def clusters(d, dof, size=200, seed=0):
    labels = np.repeat([0, 1, 2], size)
    X = stats.multivariate_t(np.zeros(d), df=dof).rvs(len(labels), seed).reshape(-1, d)
    X[:, 0] += 9 * labels
    return X, labels


@pytest.mark.parametrize(
    ("name", "log_likelihood", "dof"),
    [("iris", -179.963, 46), ("banknote", -722.980, 15.9), ("seeds", 1280.647, 15.1)],
)
def test_it_reaches_the_fits_of_teigen(shared, name, log_likelihood, dof):
    X = pd.read_csv(shared / "data" / "labelled" / f"{name}.csv")
    fit = student(family="VVV", init=X.pop("label")).fit(X)
    assert round(fit.log_likelihood_, 3) >= log_likelihood
    np.testing.assert_allclose(fit.degrees_of_freedom_, dof, rtol=0.01)


@pytest.mark.parametrize("d", [1, 2, 5])
def test_three_clusters_with_heavy_tails_give_three_components(d):
    X, labels = clusters(d, 3)
    fit = student().fit(X)
    assert fit.n_components_ == 3
    assert adjusted_rand_score(labels, fit.labels_) > 0.85
    assert fit.degrees_of_freedom_[0] == pytest.approx(3, abs=0.8)


def test_the_farthest_rows_get_no_components_of_their_own():
    assert student(range(2, 6)).fit(clusters(10, 3, 150, seed=1)[0]).n_components_ == 3


def test_one_component_has_the_estimates_that_scipy_finds():
    x = stats.t(4, 3, 2).rvs(500, 1)
    fit, (dof, centre, scale) = student(1).fit(x), stats.t.fit(x)
    found = fit.degrees_of_freedom_[0], fit.means_.item(), fit.squared_scales_.item()
    np.testing.assert_allclose(found, [dof, centre, scale**2], rtol=1e-3)


def test_a_fit_with_missing_cells_is_a_peak_of_its_likelihood():
    X = stats.multivariate_t([0, 0], [[1, 0.6], [0.6, 2]], 4).rvs(300, 0)
    X[:60, 0] = X[60:100, 1] = np.nan

    def loss(point):
        root, dof = np.array([[point[2], 0], point[3:5]]), point[5]
        scales = np.linalg.norm(root, axis=1)
        alone = np.nansum(stats.t(dof, point[:2], scales).logpdf(X[:100]))
        return -alone - stats.multivariate_t(point[:2], root @ root.T, dof).logpdf(X[100:]).sum()

    best = optimize.minimize(loss, [0, 0, 1, 0.6, 1.3, 4])
    assert student(1, family="VVV").fit(X).log_likelihood_ == pytest.approx(-best.fun, abs=1e-4)


@pytest.mark.parametrize("family", FAMILIES)
def test_each_family_keeps_its_constraint_and_em_never_falls(family):
    X, labels = clusters(3, 2.5, 60)
    start = np.where(np.arange(len(X)) % 4, labels, 2 - labels)
    fits = [student(family=family, init=start, tol=0, max_iter=n).fit(X) for n in (*range(1, 10), 30)]
    assert (np.diff([fit.log_likelihood_ for fit in fits]) > -1e-8).all()
    last = fits[-1]
    bm.GaussianMixture.from_parameters(last.weights_, last.means_, last.scale_matrices_, family=family)
    assert last.n_parameters_ == bm.GaussianMixture(family=family, init=labels).fit(X).n_parameters_ + 1


def test_light_tails_reach_the_limit_quickly_and_say_so():
    fit = student(1, family="VVV").fit(np.random.default_rng(0).uniform(size=(500, 2)))
    assert fit.degrees_of_freedom_[0] == 200
    assert fit.n_iter_ < 30
    assert "no heavier than a Gaussian's" in fit.result_.notes[0]


def test_a_gross_outlier_moves_no_centre():
    X, _ = clusters(2, 5)
    X[0] = 1e6
    np.testing.assert_allclose(np.sort(student().fit(X).means_[:, 0]), [0, 9, 18], atol=0.3)


def test_coarse_values_make_no_components():
    X = stats.multivariate_t(np.zeros(2), df=4).rvs(600, 0).round()
    assert student(range(1, 5)).fit(X).n_components_ == 1


@pytest.mark.parametrize("family", ["VVI", "VVV"])
def test_an_imputed_cell_has_the_conditional_moments(family):
    fit = student(1, family=family).fit(stats.multivariate_t([0, 0], [[1, 0.6], [0.6, 2]], 5).rvs(300, 0))
    grid = np.linspace(-400, 400, 80_001)
    density = special.softmax(fit.score_samples(np.column_stack([np.full_like(grid, 3), grid])))
    filled, spread = fit.impute([[3, np.nan]], return_std=True)
    assert filled[0, 1] == pytest.approx(mean := density @ grid)
    assert spread[0, 1] == pytest.approx(np.sqrt(density @ (grid - mean) ** 2), rel=1e-3)


@pytest.mark.parametrize("copies", [1, 3])
def test_gibbs_draws_from_the_posterior_on_a_grid(copies):
    x, weights = stats.t(3).rvs(30, 2), np.full(30, copies)
    prior = bm.Prior(mean=0, shrinkage=0.5, dof=3, scale=2)
    fit = student(1, family="V").fit(x, sample_weight=weights)
    with warnings.catch_warnings(action="ignore"):
        draws = bm.sample_posterior(fit, x, prior=prior, draws=4000, thin=4).trace.posterior
    log_dof, mean, log_square = np.meshgrid(
        np.log(200) * (np.arange(40) + 0.5) / 40,
        np.linspace(-1.5, 1.5, 40),
        np.linspace(-3, 2.5, 40),
        sparse=True,
    )
    dof, square = np.exp(log_dof), np.exp(log_square)
    logs = copies * sum(stats.t.logpdf(value, dof, mean, np.sqrt(square)) for value in x)
    logs += stats.gamma.logpdf(dof, 2, scale=10) + log_dof + stats.norm.logpdf(mean, 0, np.sqrt(square / 0.5))
    shares = special.softmax(logs + stats.invgamma.logpdf(square, 1.5) + log_square)
    for found, values in (
        (np.log(draws["degrees_of_freedom"]), log_dof),
        (draws["means"], mean),
        (np.log(draws["squared_scales"]), log_square),
    ):
        centre = (shares * values).sum()
        spread = np.sqrt((shares * (values - centre) ** 2).sum())
        assert found.mean().item() == pytest.approx(centre, abs=0.06 * spread)
        assert found.std().item() == pytest.approx(spread, rel=0.05)


def test_digamma_and_trigamma_are_those_of_scipy():
    x = np.geomspace(0.01, 500, 30)
    np.testing.assert_allclose(
        [digamma_trigamma(each) for each in x], special.polygamma([0, 1], x[:, None]), rtol=1e-9
    )
