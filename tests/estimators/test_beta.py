import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats
from sklearn.base import clone

from bayesmix import RPMM, BetaMixture, beta_to_m
from bayesmix.distributions.beta.prior import BetaPrior
from bayesmix.fitting.leave_out import resamples
from tests.methylation import joint_log_densities, methylation, scipy_shapes
from tests.support import same_partition

both = pytest.mark.parametrize("estimator", [BetaMixture(3), RPMM()], ids=["flat", "tree"])


@pytest.mark.parametrize("shapes", [(0.5, 1), (2000, 3000), (0.2, 400)])
def test_one_component_equals_scipys_fit_and_recovers_the_shapes(shapes):
    x = np.random.default_rng(0).beta(*shapes, 1000)
    fit = BetaMixture(1).fit(x)
    found = fit.alpha_.item(), fit.beta_.item()
    assert found == pytest.approx(stats.beta.fit(x, floc=0, fscale=1)[:2], rel=1e-7)
    assert found == pytest.approx(shapes, rel=0.15)


@pytest.mark.parametrize("d", [8, 60])
def test_the_search_finds_the_groups_and_their_maximum_likelihood_with_missing_cells(d):
    X, labels = methylation((60, 40, 30), d, changed=0.9, missing=0.1)
    fit = BetaMixture().fit(X)
    assert same_partition(fit.labels_, labels)
    np.testing.assert_allclose((fit.alpha_[0], fit.beta_[0]), scipy_shapes(X[labels == 0]), rtol=1e-2)
    joint = joint_log_densities(X, fit.weights_, fit.alpha_, fit.beta_)
    assert fit.log_likelihood_ == pytest.approx(special.logsumexp(joint, axis=1).sum())
    assert fit.bic(X) == pytest.approx(-2 * fit.log_likelihood_ + (6 * d + 2) * np.log(130))
    assert f"{np.isnan(X).sum()} (" in fit.summary().facts["missing cells"]


def test_wide_data_take_the_sparing_search_to_the_same_groups():
    X, labels = methylation((40, 25, 15, 6), 4000, changed=0.2, missing=0.05)
    assert same_partition(BetaMixture(range(1, 7)).fit(X).labels_, labels)
    assert same_partition(RPMM().fit(X).labels_, labels)


def test_one_samples_values_fall_into_low_half_and_high_and_a_rare_group_is_found():
    truth = BetaMixture.from_parameters([0.55, 0.445, 0.005], [3, 40, 300], [50, 4, 300])
    x = pd.Series(truth.sample(100_000)[0][:, 0], [f"cg{i:08}" for i in range(100_000)])
    fit = BetaMixture(range(1, 5)).fit(x)
    np.testing.assert_allclose(fit.weights_, truth.weights_, rtol=0.1)
    np.testing.assert_allclose(fit.alpha_, truth.alpha_, rtol=0.2)


def test_one_group_gives_one_component():
    assert BetaMixture().fit(methylation((80,), 40)[0]).n_components_ == 1


@both
def test_weights_count_as_copies_and_order_changes_nothing(estimator):
    random = np.random.default_rng(0)
    X, counts = methylation(missing=0.05)[0].round(3), random.integers(0, 4, 62)
    weighted = clone(estimator).fit(X, sample_weight=counts)
    rows, columns = random.permutation(np.repeat(np.arange(62), counts)), random.permutation(60)
    repeated = clone(estimator).fit(X[rows][:, columns])
    np.testing.assert_allclose(repeated.alpha_, weighted.alpha_[:, columns], rtol=1e-5)
    np.testing.assert_allclose(repeated.loo_membership_, weighted.loo_membership_[rows], atol=1e-5)


@both
def test_threads_and_pickling_change_nothing(estimator, monkeypatch):
    X = methylation(d=6000)[0]
    fits = []
    for threads in "12":
        monkeypatch.setenv("OMP_NUM_THREADS", threads)
        fits.append(pickle.loads(pickle.dumps(clone(estimator).fit(X))))
    np.testing.assert_array_equal(fits[0].alpha_, fits[1].alpha_)
    np.testing.assert_array_equal(fits[0].predict(X), fits[1].labels_)


@both
def test_an_empty_row_gets_the_weights_and_an_empty_column_is_named(estimator):
    X = pd.DataFrame(methylation(missing=0.2)[0]).add_prefix("probe")
    X.iloc[0] = np.nan
    fit = clone(estimator).fit(X)
    np.testing.assert_allclose(fit.membership_[0], fit.weights_, atol=1e-4)
    np.testing.assert_array_equal(fit.predict(X[X.columns[::-1]]), fit.labels_)
    with pytest.raises(ValueError, match="no values in column 'probe3'"):
        fit.fit(X.assign(probe3=np.nan))


@both
def test_a_probe_missing_or_constant_in_one_group_spoils_nothing(estimator):
    X, labels = methylation()
    X[labels == 0, 0], X[labels == 1, 1], X[labels == 2, 2], X[:, 3] = 0.0, np.nan, 0.5, 1.0
    fit = clone(estimator).fit(X)
    assert same_partition(fit.labels_, labels)
    assert (fit.alpha_ + fit.beta_).max() <= 1.000001e6
    assert fit.means_[1, 1] == pytest.approx(np.nanmean(X[:, 1]), abs=0.03)


def test_exact_zero_and_one_are_read_as_the_margin_at_fit_and_predict():
    X, labels = methylation(changed=0.6)
    ratios = np.random.default_rng(0).binomial(10, X) / 10
    fit = BetaMixture().fit(ratios)
    assert fit.margin_ == pytest.approx(0.05)
    assert same_partition(fit.labels_, labels)
    joint = joint_log_densities(ratios.clip(0.05, 0.95), fit.weights_, fit.alpha_, fit.beta_)
    np.testing.assert_allclose(fit.score_samples(ratios), special.logsumexp(joint, axis=1))
    assert fit.score_samples(ratios).sum() == pytest.approx(fit.log_likelihood_)


def test_a_pile_of_zeros_at_uneven_read_depth_does_not_take_a_component():
    random = np.random.default_rng(0)
    truth = BetaMixture.from_parameters([0.45, 0.4, 0.15], [15, 0.7, 8], [1.5, 25, 8])
    levels, labels = truth.sample(10_000)
    depths = random.integers(5, 80, 10_000)
    fit = BetaMixture(3).fit(random.binomial(depths, levels[:, 0]) / depths)
    np.testing.assert_allclose(np.sort(fit.means_[:, 0]), np.sort(truth.means_[:, 0]), atol=0.05)
    np.testing.assert_allclose(fit.weights_, np.bincount(labels) / 10_000, atol=0.04)


@pytest.mark.filterwarnings("ignore:The best model has")
def test_ties_do_not_buy_likelihood():
    random = np.random.default_rng(0)
    ratios = random.binomial(10, 0.5, 3000) / 10
    fit = BetaMixture().fit(ratios)
    assert fit.n_components_ <= 2
    assert np.exp(fit.score_samples(np.arange(11) / 10)).sum() / 10 == pytest.approx(1, abs=0.02)
    fine = BetaMixture(range(1, 4)).fit(np.append(random.beta(2, 2, 300), np.full(8, 0.5)))
    assert (fine.alpha_ + fine.beta_).max() < 1e5


@both
@pytest.mark.parametrize(("scale", "advice"), [(beta_to_m, "m_to_beta"), (lambda X: 100 * X, "percentages")])
def test_other_scales_are_refused_at_fit_and_predict(estimator, scale, advice):
    X = methylation()[0]
    with pytest.raises(ValueError, match=advice):
        clone(estimator).fit(scale(X))
    with pytest.raises(ValueError, match=advice):
        clone(estimator).fit(X).predict(scale(X))


@both
def test_rows_named_like_probes_are_pointed_out(estimator):
    X = pd.DataFrame(methylation()[0], [f"cg{i:08}" for i in range(62)])
    with pytest.warns(UserWarning, match=r"named like probes.*X\.T"):
        fit = clone(estimator).fit(X)
    assert "named like probes" in repr(fit.summary())


@both
@pytest.mark.parametrize(
    ("X", "cause"),
    [(np.empty((0, 3)), "no rows"), ([[0.1, 0.2]], "one row"), (np.full((9, 3), 0.3), "1 distinct row")],
)
def test_hopeless_input_is_refused(estimator, X, cause):
    with pytest.raises(ValueError, match=cause):
        clone(estimator).fit(X)


def test_too_many_components_are_skipped_with_the_reason():
    fit = BetaMixture().fit(methylation((6, 6), 500)[0])
    assert fit.n_components_ == 2
    assert fit.selection_["status"].iloc[-1] == "too few rows: it needs 27"


def test_leave_one_out_and_stability_match_refits_by_scipy():
    X = methylation((18,), 34)[0]
    fit = BetaMixture(init=np.arange(18) % 2, algorithm="cem").fit(X)
    counts = resamples(34, 0).counts
    for row in range(0, 18, 4):
        others = [(fit.labels_ == k) & (np.arange(18) != row) for k in range(2)]
        terms = np.array([stats.beta.logpdf(X[row], *scipy_shapes(X[group])) for group in others])
        log_weights = np.log(np.sum(others, axis=1))
        expected = special.softmax(terms.sum(axis=1) + log_weights)
        np.testing.assert_allclose(fit.loo_membership_[row], expected, rtol=1e-4)
        kept = (counts @ terms.T + log_weights).argmax(axis=1) == fit.labels_[row]
        assert fit.stability_[row] == pytest.approx(kept.mean())


def test_chance_classes_look_certain_until_they_are_cross_checked():
    noise, real = methylation((40,), 1000)[0], methylation((20, 20), 1000)[0]
    chance, true = BetaMixture(init=np.arange(40) % 2).fit(noise), BetaMixture(2).fit(real)
    assert chance.uncertainty_.max() < 1e-6
    assert 0.25 < chance.membership_table()["loo_membership"].mean() < 0.75
    assert chance.stability_.mean() < 0.75 < 0.99 < true.stability_.min()
    assert "Trust loo_membership_" in chance.summary().notes[0]
    assert BetaMixture(2).fit(noise).refit_stability(noise, 3).mean() < 0.8
    assert true.refit_stability(real, 3).min() == 1


@both
def test_only_the_fitted_rows_get_cross_checks_in_the_table(estimator):
    X = pd.DataFrame(methylation()[0]).rename(index="s{}".format)
    fit = clone(estimator).fit(X)
    pd.testing.assert_frame_equal(fit.membership_table(X), fit.membership_table())
    assert "stability" in fit.membership_table()
    assert "stability" not in fit.membership_table(X[::-1])
    assert fit.membership_table(X[::-1])["cluster"].tolist() == fit.labels_[::-1].tolist()


def test_the_default_prior_spares_tight_groups_far_apart_and_a_given_one_pulls():
    random = np.random.default_rng(0)
    groups = [random.beta(*shapes, 100) for shapes in [(2e3, 18e3), (90, 10), (50, 50)]]
    x = np.concatenate(groups)
    fit = BetaMixture(3, prior="auto").fit(x)
    spreads = stats.beta.std(fit.alpha_, fit.beta_)[fit.predict([0.1, 0.9, 0.5]), 0]
    np.testing.assert_allclose(spreads, np.std(groups, axis=1), rtol=0.15)
    pulled = BetaMixture(1, prior=BetaPrior(precision=1)).fit(groups[2])
    assert pulled.alpha_ + pulled.beta_ < 25


def test_missing_cells_are_filled_from_the_rows_class():
    X, labels = methylation()
    holed = pd.DataFrame(X).mask(np.eye(*X.shape, dtype=bool))
    filled = BetaMixture(3).fit(holed).impute(holed)
    assert filled.iloc[3, 3] == pytest.approx(holed[labels == 0][3].mean(), abs=0.01)
    assert filled.iloc[3, 4] == X[3, 4]
