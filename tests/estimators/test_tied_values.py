"""Rounded, coded, clipped and zero-heavy columns."""

import warnings

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import minimize
from scipy.special import logsumexp
from scipy.stats import norm
from sklearn.datasets import load_digits
from sklearn.metrics import adjusted_rand_score

import bayesmix as bm
from bayesmix.data.sample import standard_sample
from bayesmix.data.ties import SPREAD, find_ties
from tests.incomplete import marginal_log_densities


def fit_quietly(X, *arguments, **options):
    """The fit, and all that it warns of."""
    with warnings.catch_warnings(record=True, action="always") as caught:
        fit = bm.GaussianMixture(*arguments, **options).fit(X)
    return fit, " ".join(str(warning.message) for warning in caught)


def groups_beside_a_code(seed, gap=2.0):
    random, groups = np.random.default_rng(seed), np.arange(400) % 2
    code = random.choice([1, 2, 3], 400, p=[0.15, 0.1, 0.75])
    return np.c_[random.normal(size=(400, 3)) + gap * groups[:, None], code], groups


@pytest.mark.parametrize(
    ("values", "counts", "step"),
    [(np.arange(12.0, 18), [1, 22, 1, 1, 20, 1], 1), ([7.3, 9.3, 11.3], [10, 1, 11], 2)],
)
def test_groups_narrower_than_the_rounding_are_held_at_it(values, counts, step):
    fit, _ = fit_quietly(np.repeat(values, counts))
    assert fit.n_components_ == 2
    np.testing.assert_allclose(np.sort(fit.means_.ravel()), [[13, 16], [7.3, 11.3]][step - 1], atol=0.15)
    assert (np.abs(fit.covariances_ / step**2 - 0.3) < 0.05).all()


def test_em_maximises_the_mean_log_density_over_the_intervals():
    x = np.round(np.random.default_rng(0).normal(np.repeat([0, 3], [120, 80]), 0.7))

    def loss(p):
        # Half the mass at each end of an interval has the variance of a quarter step.
        ends = norm.logpdf(x[:, None, None] + np.array([[-0.5], [0.5]]), p[:2], np.exp(p[2:4]))
        return -logsumexp(ends.mean(axis=1) - np.logaddexp(0, [p[4], -p[4]]), axis=1).sum()

    best, (fit, _) = minimize(loss, [0, 3, 0, 0, 0]).x, fit_quietly(x, 2, family="V", tol=1e-13)
    np.testing.assert_allclose(fit.means_.ravel(), best[:2], atol=1e-3)
    np.testing.assert_allclose(fit.covariances_.ravel(), np.exp(2 * best[2:4]), atol=1e-3)
    assert fit.log_likelihood_ == pytest.approx(marginal_log_densities(x[:, None], fit).sum())
    assert fit.score(x) * len(x) == pytest.approx(fit.log_likelihood_)


@pytest.mark.parametrize("seed", range(3))
def test_cells_filled_by_the_mean_do_not_change_the_groups(seed):
    random, groups = np.random.default_rng(seed), np.arange(240) % 2
    X = np.round(random.normal(np.where(groups, 6.2, 4)[:, None], 1, (240, 6))).clip(1, 7)
    fit, _ = fit_quietly(np.where(random.random(X.shape) < 0.02, X.mean(axis=0), X))
    assert fit.n_components_ == 2
    assert adjusted_rand_score(groups, fit.labels_) > 0.9


def test_the_resolution_ignores_a_stray_value_and_follows_the_units():
    column = np.append(np.repeat([1.0, 2, 3], [60, 40, 300]), 2.999)[:, None]
    for scale in 1, 1e-6:
        ties = find_ties(standard_sample(column * scale + 5 * scale, np.ones(401)))
        np.testing.assert_allclose(ties.intervals[:, SPREAD], [scale**2 / 4])


@pytest.mark.parametrize("name", ["iris", "faithful", "banknote", "diabetes", "acidity"])
def test_finely_recorded_data_are_taken_as_exact(name, dataset):
    values = dataset(name)[0].to_numpy(float)
    assert not len(find_ties(standard_sample(values, np.ones(len(values)))).intervals)


def test_no_component_closes_in_on_a_pile_of_zeros():
    random = np.random.default_rng(0)
    groups, kind = random.integers(2, size=2000), random.random(2000)
    percent = np.select(
        [kind < 0.5, kind < 0.62], [0, random.normal(25, 0.5, 2000)], random.gamma(1.5, 8, 2000)
    )
    X = np.c_[random.normal(size=(2000, 2)) * [10, 1000] + groups[:, None] * [40, 3000], percent]
    fit, said = fit_quietly(X)
    spreads = np.sqrt(fit.covariances_.diagonal(0, 1, 2))
    assert not ((fit.means_[:, 2] < 1) | (spreads > 3 * X.std(axis=0)).any(axis=1)).any()
    assert fit.converged_
    assert "max_iter" not in said


@pytest.mark.parametrize("prior", [None, "auto"])
@pytest.mark.parametrize("seed", range(4))
def test_an_unrelated_code_takes_neither_the_fit_nor_the_posterior(seed, prior):
    X, groups = groups_beside_a_code(seed)
    fit = bm.GaussianMixture(2, family="VVV", prior=prior).fit(X)
    with warnings.catch_warnings(action="ignore"):
        posterior = bm.sample_posterior(fit, X, draws=300, thin=1)
    assert adjusted_rand_score(groups, fit.labels_) > 0.65
    assert posterior.trace.posterior["covariances"][..., 3, 3].min() > 0.4
    assert (posterior.labels != fit.labels_).sum() < 10


@pytest.mark.slow
def test_nuts_and_gibbs_keep_the_same_intervals():
    X = groups_beside_a_code(0, gap=3)[0][:, 2:]
    fit = bm.GaussianMixture(2, family="VVV").fit(X)
    with warnings.catch_warnings(action="ignore"):
        gibbs, nuts = (bm.sample_posterior(fit, X, sampler, draws=500) for sampler in ("gibbs", "nuts"))
    np.testing.assert_allclose(nuts.covariances_[:, 1, 1], gibbs.covariances_[:, 1, 1], rtol=0.05)
    assert (nuts.covariances_[:, 1, 1] > X[:, 1].var() + 0.1).all()


@pytest.mark.parametrize("prior", [None, "auto"])
@pytest.mark.parametrize("family", ["VVV", "VVI"])
def test_cytology_gets_a_fit_that_finds_its_classes(family, prior, dataset):
    X, classes = dataset("labelled/cytology")
    assert adjusted_rand_score(classes, fit_quietly(X, 2, family=family, prior=prior)[0].labels_) > 0.7


@pytest.mark.parametrize(("family", "prior"), [("VVI", None), ("EEE", "auto")])
def test_digits_get_a_fit(family, prior):
    X, digits = load_digits(return_X_y=True)
    assert adjusted_rand_score(digits, fit_quietly(X, 10, family=family, prior=prior)[0].labels_) > 0.4


def test_a_pile_that_holds_a_component_is_named_and_more_components_are_not_advised():
    random = np.random.default_rng(0)
    groups = random.integers(3, size=600)
    X = pd.DataFrame(random.normal(size=(600, 7)) + 1.5 * random.normal(size=(3, 7))[groups]).add_prefix("x")
    X["visits"] = random.poisson(3, 600) * (random.random(600) < 0.25)
    _, said = fit_quietly(X, range(1, 5))
    assert "'visits'" in said
    assert "n_components" not in said


def test_a_limit_of_the_detector_is_named_and_takes_at_most_one_component():
    random = np.random.default_rng(0)
    X = pd.DataFrame(
        random.normal(size=(1000, 2)) + 4 * random.integers(2, size=(1000, 1)), columns=["a", "b"]
    )
    X["a"] = X["a"].clip(upper=X["a"].quantile(0.95))
    fit, _ = fit_quietly(X)
    assert fit.n_components_ <= 3
    assert "'a' (a pile at" in " ".join(fit.summary().notes)


def test_the_intervals_are_saved(tmp_path):
    X, _ = groups_beside_a_code(0, gap=3)
    bm.save(fit := bm.GaussianMixture(2, family="VVV").fit(X), tmp_path / "fit.nc")
    errors = [bm.bootstrap(model, X, 19) for model in (fit, bm.load(tmp_path / "fit.nc"))]
    pd.testing.assert_frame_equal(*errors, rtol=1e-4)


def _ages(share_rounded):
    random = np.random.default_rng(0)
    ages = random.normal(50, 14, 5000)
    return np.where(random.random(5000) < share_rounded, 5 * np.round(ages / 5), np.round(ages))[:, None]


@pytest.mark.parametrize(("share_rounded", "step"), [(0.0, 1.0), (0.5, 5.0)])
def test_a_column_that_is_often_rounded_has_the_step_of_its_heaps(share_rounded, step):
    X = _ages(share_rounded)
    assert find_ties(standard_sample(X, np.ones(len(X)))).steps.tolist() == [step]


def test_heaps_of_rounded_values_are_no_components():
    assert bm.GaussianMixture().fit(_ages(0.6)).n_components_ == 1
