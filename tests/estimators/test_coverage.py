"""Sequencing counts, through ``coverage``."""

import warnings

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special, stats

import bayesmix as bm
from bayesmix.data.coverage import MOST_COVERAGE, counts_of, holds_counts, joined
from bayesmix.distributions.beta_binomial.quadrature import quadrature
from tests.methylation import sequenced
from tests.support import same_partition

ESTIMATORS = [bm.BetaMixture(range(1, 4)), bm.RPMM(), bm.RPMM(criterion="bic"), bm.Clustering()]
each = pytest.mark.parametrize("estimator", ESTIMATORS, ids=repr)


def study(changed, n=60, d=120):
    """Two groups, or one if nothing is `changed`. Half of each is read at 15x and half at 50x."""
    random, labels = np.random.default_rng(0), np.arange(n) >= 0.6 * n
    profiles = random.beta(0.6, 0.6, (2, d)).clip(0.03, 0.97)
    means = np.where(np.outer(labels, random.random(d) < changed), *profiles)
    X, coverage = sequenced(random, means, np.resize([15, 50], n))
    coverage[random.random(X.shape) < 0.03] = 0
    return pd.DataFrame(np.where(coverage > 0, X, np.nan)), pd.DataFrame(coverage), labels


def best_log_likelihood(some, reads):
    """By SciPy, within the limits of the mean and the precision."""

    def loss(point):
        mean, precision = special.expit(point[0]), np.exp(point[1])
        return -stats.betabinom.logpmf(some, reads, mean * precision, (1 - mean) * precision).sum()

    limits = special.logit([1e-4, 1 - 1e-4]), np.log([1e-2, 1e4])
    return -min(optimize.minimize(loss, [0, start], bounds=limits).fun for start in (0, 4))


def test_counts_come_back_exactly_and_plain_ratios_are_not_taken_for_them():
    reads = np.append(np.random.default_rng(0).integers(1, MOST_COVERAGE, 9998), [1, MOST_COVERAGE])[:, None]
    some = np.rint(reads * [0, 1e-5, 1 / 3, 0.99999, 1]).astype(int)
    np.testing.assert_array_equal(counts_of(joined(some, reads)), np.broadcast_arrays(some, reads))
    np.testing.assert_allclose(joined(some, reads), some / reads, atol=1e-7)
    assert not any(holds_counts(row[None]) for row in (some / reads).reshape(-1, 1)[:2000])


@pytest.mark.parametrize("deepest", [1, 9, 100, MOST_COVERAGE])
def test_the_quadrature_sums_the_likelihoods_terms(deepest):
    nodes, weights = quadrature(deepest)
    for shape in 1e-4, 0.7, 30, 1e4:
        exact = np.append(0, np.log(shape + np.arange(deepest)).cumsum())
        np.testing.assert_allclose(weights @ np.log(shape + nodes), exact, rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize(("n", "depth"), [(4, 3), (12, 20), (60, 8), (30, 2000)])
def test_the_shapes_are_as_likely_as_scipys_best(n, depth):
    random = np.random.default_rng(0)
    means, precisions = random.beta(0.5, 0.5, 25).clip(0.003, 0.997), np.geomspace(0.3, 3000, 25)
    reads = random.poisson(depth, (n, 25)) + 1
    some = random.binomial(reads, random.beta(means * precisions, (1 - means) * precisions, reads.shape))
    fit = bm.BetaMixture(1).fit(some / reads, coverage=reads)
    ours = stats.betabinom.logpmf(some, reads, fit.alpha_, fit.beta_).sum(axis=0)
    assert fit.log_likelihood_ == pytest.approx(ours.sum())
    assert (ours >= [best_log_likelihood(*site) - 1e-3 for site in zip(some.T, reads.T, strict=True)]).all()


@each
def test_one_population_at_two_depths_is_one_class(estimator):
    X, coverage, _ = study(0)
    assert not estimator.fit(X, coverage=coverage).labels_.any()


@each
def test_groups_are_found_across_depths_and_new_samples_join_them(estimator):
    X, coverage, labels = study(0.4, 90)
    old = np.arange(90) % 3 > 0
    fit = estimator.fit(X[old], coverage=coverage.iloc[::-1, ::-1])
    assert same_partition(fit.predict(X, coverage=coverage), labels)
    np.testing.assert_array_equal(fit.membership_table(X[old])["cluster"], fit.labels_)
    precisions = (model := getattr(fit, "model_", fit)).alpha_ + model.beta_
    assert np.median(precisions) == pytest.approx(50, rel=0.4)  # The ratios alone would give about 15.


def test_a_grainy_sample_matches_a_tree_of_deep_ones_given_its_coverage():
    random = np.random.default_rng(0)
    means = np.tile(random.uniform(0.1, 0.9, 200), (45, 1))
    X, coverage = sequenced(random, means, [200] * 40 + [5] * 5)
    tree = bm.RPMM().fit(X[:40], coverage=coverage[:40])
    assert (tree.predict(X[40:], coverage=coverage[40:]) == 0).all()
    assert (tree.predict(random.integers(31, size=(5, 200)) / 30, coverage=30) == -1).all()


def test_leaving_a_sample_out_equals_a_fit_without_it():
    X, coverage, labels = (np.asarray(part) for part in study(0.1, 20, 40))
    fit = bm.BetaMixture(init=labels, algorithm="cem").fit(X, coverage=coverage)
    others, logs = np.arange(20) > 0, []
    for own in (others & (fit.labels_ == k) for k in range(2)):
        alone = bm.BetaMixture(1).fit(X[own], coverage=coverage[own])
        logs.append(np.log(own.sum()) + alone.score_samples(X[:1], coverage=coverage[:1])[0])
    np.testing.assert_allclose(np.log(fit.loo_membership_[0]), special.log_softmax(logs), atol=1e-3)


@pytest.mark.parametrize("estimator", ESTIMATORS[:3], ids=repr)
def test_a_saved_fit_answers_alike(estimator, tmp_path):
    X, coverage, _ = study(0.4)
    bm.save(fit := estimator.fit(X[5:], coverage=coverage), tmp_path / "model.nc")
    loaded = bm.load(tmp_path / "model.nc")
    np.testing.assert_array_equal(*(model.predict_proba(X, coverage=coverage) for model in (loaded, fit)))
    assert "beta-binomial" in loaded.summary().title.lower()


def test_the_posterior_of_one_site_is_that_on_a_grid():
    random = np.random.default_rng(0)
    some = random.binomial(reads := random.poisson(12, 25) + 1, random.beta(2, 6, 25))
    fit = bm.BetaMixture(1).fit(some / reads, coverage=reads)
    with warnings.catch_warnings(action="ignore"):
        trace = bm.sample_posterior(
            fit, some / reads, prior=bm.BetaPrior(10), thin=1, chains=2
        ).trace.posterior
    alpha, beta = np.meshgrid(np.arange(0.02, 25, 0.1), np.arange(0.05, 70, 0.25))
    logs = stats.betabinom.logpmf(some, reads, alpha[..., None], beta[..., None]).sum(axis=2)
    shares = special.softmax(logs - (alpha + beta) / 5)
    for name, grid in ("alpha", alpha), ("means", alpha / (alpha + beta)):
        mean = (shares * grid).sum()
        assert float(trace[name].mean()) == pytest.approx(mean, rel=0.05)
        assert float(trace[name].std()) == pytest.approx(
            np.sqrt((shares * (grid - mean) ** 2).sum()), rel=0.12
        )


@pytest.mark.slow
def test_the_pymc_model_has_the_fits_likelihood_and_draws_ratios_of_the_same_reads():
    import pymc as pm

    X, coverage, _ = study(0.6, 40, 6)
    fit = bm.BetaMixture(2, prior="auto").fit(X, coverage=coverage)
    model = bm.to_pymc(fit, X, coverage=coverage)
    found = model.compile_logp([model["X"]], jacobian=False)(model.initial_point())
    assert found == pytest.approx(fit.log_likelihood_)
    drawn = pm.draw(model["X"], random_seed=0) * coverage.to_numpy()
    np.testing.assert_allclose(drawn, np.where(coverage > 0, np.rint(drawn), np.nan))


def test_impute_keeps_the_ratios_and_the_plots_draw_them():
    X, coverage, _ = study(0.4)
    fit = bm.BetaMixture(2).fit(X, coverage=coverage)
    pd.testing.assert_frame_equal(fit.impute(X).where(X.notna()), X, check_exact=True)
    assert bm.plots.probe(fit, X, 0).lines
    assert bm.plots.heatmap(fit, X).axes


def test_wrong_or_absent_coverage_is_named():
    X, coverage, _ = study(0.4, 20, 5)
    wrong = {"whole number of reads": X, "shape": coverage.to_numpy()[1:], "each of the rows": coverage[1:]}
    for cause, given in wrong.items():
        with pytest.raises(ValueError, match=cause):
            bm.BetaMixture(1).fit(X, coverage=given)
    with pytest.warns(UserWarning, match="lines up with X"):
        bm.BetaMixture(1).fit(X, coverage=coverage.to_numpy()[::-1])
    with pytest.raises(ValueError, match="Pass coverage="):
        bm.BetaMixture(1).fit(X, coverage=coverage).predict(X[1:])
    with pytest.raises(ValueError, match="fitted without coverage"):
        bm.BetaMixture(1).fit(X).predict(X, coverage=coverage)
    with pytest.raises(ValueError, match="noise=False"):
        bm.Mixture(1, distribution="beta_binomial", noise=True).fit(bm.with_coverage(X, coverage))
    with pytest.raises(ValueError, match="coverage is for ratios"):
        bm.RPMM("gaussian").fit(X, coverage=coverage)
