import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist
from scipy.special import softmax
from sklearn.metrics import adjusted_rand_score

import bayesmix as bm
from bayesmix.distributions.gaussian.family import FAMILIES
from tests.incomplete import completed, marginal_joint, marginal_log_densities, punched, with_outliers
from tests.support import blobs, obeys, same_partition

COMPLETE, LABELS = blobs((150, 100, 70), d=4)
X = punched(COMPLETE, 0.2)


@pytest.mark.parametrize("family", FAMILIES)
def test_densities_are_scipys_marginals_and_the_likelihood_never_falls(family):
    start = np.arange(len(X)) // 107
    fits = [bm.GaussianMixture(family=family, init=start, tol=0, max_iter=n).fit(X) for n in range(1, 16)]
    climb = np.diff([fit.log_likelihood_ for fit in fits])
    assert climb.min() > -1e-9
    assert climb.sum() > 10
    fit = fits[-1]
    expected = marginal_log_densities(X, fit)
    np.testing.assert_allclose(fit.score_samples(X), expected, atol=1e-10)
    assert fit.log_likelihood_ == pytest.approx(expected.sum())
    assert fit.bic(X) == pytest.approx(fit.bic_)
    assert obeys(fit.covariances_, family)


@pytest.mark.parametrize(("d", "share"), [(1, 0.2), (2, 0.5), (7, 0.1), (30, 0.2), (53, 0.02), (12, 0.9)])
def test_a_fit_to_complete_rows_predicts_rows_of_any_pattern(d, share):
    rows, labels = blobs((200, 140), d=d, gap=2)
    fit, new = bm.GaussianMixture(family="VVV", init=labels).fit(rows), punched(rows, share)
    np.testing.assert_allclose(fit.score_samples(new), marginal_log_densities(new, fit), atol=1e-9)
    np.testing.assert_allclose(fit.predict_proba(new), softmax(marginal_joint(new, fit), axis=1), atol=1e-9)


@pytest.mark.parametrize("family", ["VVV", "VVI"])
def test_the_fit_is_a_fixed_point_of_textbook_em(family):
    weights = np.random.default_rng(0).uniform(0.5, 2, len(X))
    fit = bm.GaussianMixture(family=family, init=LABELS, tol=1e-14).fit(X, sample_weight=weights)
    shares = softmax(marginal_joint(X, fit), axis=1) * weights[:, None]
    for share, mean, covariance in zip(shares.T, fit.means_, fit.covariances_, strict=True):
        rows, spreads = completed(X, mean, covariance)
        expected = np.cov(rows.T, aweights=share, bias=True) + np.average(spreads, axis=0, weights=share)
        np.testing.assert_allclose(mean, np.average(rows, axis=0, weights=share), atol=1e-6)
        np.testing.assert_allclose(covariance, expected * (np.eye(4) if family == "VVI" else 1), atol=1e-6)


@pytest.mark.filterwarnings("ignore:Tied values")  # Filling in means makes piles.
def test_estimates_are_nearer_the_truth_than_after_dropping_rows_or_filling_in_means():
    means = np.array([[0.0, 0, 0, 0], [4, 3, -3, 2]])
    truth = bm.GaussianMixture.from_parameters([0.6, 0.4], means, 0.4 * np.eye(4) + 0.6)

    def errors(rows):
        fit = bm.GaussianMixture(2, family="VVV").fit(rows)
        order = linear_sum_assignment(cdist(means, fit.means_))[1]
        return [
            np.linalg.norm(fit.means_[order] - means),
            np.linalg.norm(fit.covariances_[order] - truth.covariances_),
        ]

    found = []
    for seed in range(8):
        rows = truth.sample(1000, seed)[0]
        # A cell's chance of being missing depends on the first column, which is always observed.
        chance = np.where(rows[:, :1] > np.median(rows[:, 0]), 0.45, 0.08) * [0, 1, 1, 1]
        rows[np.random.default_rng(seed + 100).random(rows.shape) < chance] = np.nan
        assert np.isnan(rows).mean() == pytest.approx(0.2, abs=0.02)
        dropped, filled = (
            rows[~np.isnan(rows).any(axis=1)],
            np.where(np.isnan(rows), np.nanmean(rows, 0), rows),
        )
        found.append([errors(rows), errors(dropped), errors(filled)])
    ours, *others = np.mean(found, axis=0)
    assert (ours < 0.75 * np.array(others)).all()


@pytest.mark.parametrize(
    "options", [{}, {"prior": "auto"}, {"prior": "fraley-raftery"}, {"algorithm": "cem"}]
)
def test_the_search_needs_no_complete_row(options):
    rows, labels = blobs((450, 300, 210), d=5, gap=9)
    rows[np.arange(len(rows)), np.random.default_rng(0).integers(5, size=len(rows))] = np.nan
    fit = bm.GaussianMixture(range(1, 6), **options).fit(rows)
    assert fit.n_components_ == 3
    assert adjusted_rand_score(labels, fit.labels_) > 0.97
    assert (fit.predict(rows) == fit.labels_).all()
    assert fit.score(rows) == pytest.approx(marginal_log_densities(rows, fit).mean())
    assert fit.summary().facts["missing cells"] == "960 (20%)"


def test_clusters_are_found_where_nearly_every_row_has_its_own_pattern():
    rows, labels = blobs((300, 200), d=30, gap=4)
    rows = punched(rows + 0.6 * labels[:, None], 0.2)
    assert len(np.unique(np.isnan(rows), axis=0)) > 490
    fit = bm.GaussianMixture(range(1, 4), family=["EEI", "EEE", "VVV"]).fit(rows)
    assert fit.n_components_ == 2
    assert adjusted_rand_score(labels, fit.labels_) > 0.95


def test_an_empty_row_gets_the_mixing_weights():
    rows = np.vstack([X, np.full(4, np.nan)])
    fit = bm.GaussianMixture(3, family="VVV").fit(rows)
    np.testing.assert_allclose(fit.membership_[-1], fit.weights_)
    assert fit.score_samples(rows)[-1] == pytest.approx(0, abs=1e-12)
    np.testing.assert_allclose(fit.means_, bm.GaussianMixture(3, family="VVV").fit(X).means_, atol=1e-3)


def test_an_empty_column_is_named():
    with pytest.raises(ValueError, match="no values in column 'lost'"):
        bm.GaussianMixture().fit(pd.DataFrame(X).assign(lost=np.nan))


def test_constant_and_dependent_columns_are_left_out():
    frame = pd.DataFrame(COMPLETE, columns=list("abcd"))
    frame = frame.assign(flat=7.0, total=frame.a + frame.b)
    frame[:] = punched(frame.to_numpy(), 0.1)
    with pytest.warns(
        UserWarning, match=r"'flat' \(constant\).*'total' \(a linear combination of 'a', 'b'\)"
    ):
        fit = bm.GaussianMixture(3, family="VVV").fit(frame)
    assert fit.columns_ == tuple("abcd")


def test_units_and_order_change_nothing():
    order = np.random.default_rng(0).permutation(len(X))
    fit, other = (
        bm.GaussianMixture(3, family="VVV").fit(rows)
        for rows in (X, X[order] * [1e-6, 1, 1e6, 1] + [0, 1e8, 0, 0])
    )
    assert same_partition(fit.labels_[order], other.labels_)


def test_whole_weights_are_repeated_rows():
    counts = np.random.default_rng(0).integers(0, 4, len(X))
    weighted = bm.GaussianMixture(3, family="VEV").fit(X, sample_weight=counts)
    repeated = bm.GaussianMixture(3, family="VEV").fit(X.repeat(counts, axis=0))
    assert weighted.bic_ == pytest.approx(repeated.bic_, abs=1e-3)


def test_a_column_that_the_starting_sample_never_sees_is_still_estimated():
    rows, labels = blobs((40_000, 30_000), d=3, gap=10)
    rows[:, 2] += 1e6
    rows[np.arange(len(rows)) % 2000 > 0, 2] = np.nan
    fit = bm.GaussianMixture(2, family="EEI", tol=1e-6).fit(rows)
    assert same_partition(labels, fit.labels_)
    np.testing.assert_allclose(fit.means_[:, 2], 1e6, atol=1, rtol=0)


@pytest.mark.parametrize(("family", "noise"), [("VVV", False), ("VVI", False), ("EEE", True)])
def test_imputations_are_the_mixtures_conditional_moments(family, noise):
    rows = punched(with_outliers(COMPLETE, LABELS, 30)[0], 0.3)
    fit = bm.GaussianMixture(3, family=family, noise=noise).fit(rows)
    parts = [completed(rows, *component) for component in zip(fit.means_, fit.covariances_, strict=True)]
    means, variances = [part[0] for part in parts], [part[1].diagonal(0, 1, 2) for part in parts]
    if noise:
        means.append(np.where(np.isnan(rows), fit.noise_box_.mean(axis=0), rows))
        variances.append(np.isnan(rows) * np.ptp(fit.noise_box_, axis=0) ** 2 / 12)
    shares = softmax(marginal_joint(rows, fit), axis=1).T[:, :, None]
    mean = (shares * means).sum(axis=0)
    filled, spread = fit.impute(rows, return_std=True)
    np.testing.assert_allclose(filled, mean, atol=1e-9)
    np.testing.assert_allclose(spread**2, (shares * (variances + (means - mean) ** 2)).sum(axis=0), atol=1e-9)
    assert (filled == rows)[~np.isnan(rows)].all()


def test_imputed_frames_keep_their_names():
    frame = pd.DataFrame(X, [f"r{i}" for i in range(len(X))], list("abcd"))
    fit = bm.GaussianMixture(3, family="VVV").fit(frame)
    filled = fit.impute(frame[list("dcba")])
    assert frame.isna().any(axis=None)
    pd.testing.assert_frame_equal(filled, pd.DataFrame(fit.impute(X), frame.index, frame.columns))
    assert fit.impute(pl.from_pandas(frame)).equals(pl.from_pandas(filled))
