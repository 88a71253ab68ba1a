"""Survey weights carry the evidence of their effective sample size."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import bayesmix as bm
from tests.support import blobs, log_likelihood

X, LABELS = blobs((400, 300, 200), d=2, gap=8)
RAW = np.random.default_rng(0).integers(1000, 5001, 900)
EFFECTIVE = RAW.sum() ** 2 / (RAW**2).sum()
SHARES = np.bincount(LABELS, RAW) / RAW.sum()


def test_the_note_names_survey_weights():
    with pytest.warns(UserWarning, match="survey_weights|If the weights are counts"):
        fit = bm.GaussianMixture(range(1, 5), family="EEE").fit(X, sample_weight=RAW)
    assert "survey_weights(w)" in fit.summary().notes[0]
    with pytest.warns(UserWarning, match="survey_weights"):
        bm.GaussianMixture(3, family="EEE").fit(X, sample_weight=RAW + 0.5)


def test_whole_weights_may_be_counts_so_only_the_summary_names_survey_weights():
    fit = bm.GaussianMixture(3, family="EEE").fit(X, sample_weight=RAW)
    assert "survey_weights" in fit.summary().facts["weights"]


def test_three_groups_are_found_with_the_effective_sample_size_as_n(tmp_path):
    fit = bm.GaussianMixture().fit(X, sample_weight=bm.survey_weights(RAW))
    np.testing.assert_allclose(fit.weights_, SHARES, atol=1e-3)
    each = [log_likelihood(row[None], fit.weights_, fit.means_, fit.covariances_) for row in X]
    expected = -2 * EFFECTIVE * np.average(each, weights=RAW) + fit.n_parameters_ * np.log(EFFECTIVE)
    assert fit.bic_ == pytest.approx(expected)
    bm.save(fit, tmp_path / "fit.nc", data=True)
    errors = bm.bootstrap(bm.load(tmp_path / "fit.nc"), X, 499).loc["weights", "se"]
    np.testing.assert_allclose(errors, np.sqrt(SHARES * (1 - SHARES) / EFFECTIVE), rtol=0.12)


@pytest.mark.slow
def test_the_posterior_is_as_wide_as_the_effective_sample_size_makes_it():
    fit = bm.GaussianMixture(3, family="EII").fit(X, sample_weight=bm.survey_weights(RAW))
    draws = bm.sample_posterior(fit, X, draws=500, chains=2).trace["posterior"]["weights"]
    expected = np.sqrt(SHARES * (1 - SHARES) / EFFECTIVE)
    np.testing.assert_allclose(draws.std(["chain", "draw"]), expected, rtol=0.15)


def test_series_keep_their_index_and_dask_stays_lazy():
    frame = pd.DataFrame({"x": X[:, 0], "y": X[:, 1], "w": RAW}, np.arange(900) + 7)
    expected, lazy = frame.w * EFFECTIVE / RAW.sum(), dd.from_pandas(frame, 3)
    pd.testing.assert_series_equal(bm.survey_weights(frame.w), expected)
    pd.testing.assert_series_equal(bm.survey_weights(lazy.w).compute(), expected)
    fit = bm.GaussianMixture(3, family="VVV").fit(lazy[["x", "y"]], sample_weight=bm.survey_weights(lazy.w))
    assert fit.bic_ == pytest.approx(fit.bic(X, expected.to_numpy()))


def test_equal_weights_are_no_weights():
    assert bm.survey_weights([3333.3] * 7).tolist() == [1] * 7


@pytest.mark.parametrize("weights", [[1, -1], [1, np.nan], [1, np.inf], [0, 0], [[1, 2]], 3, []])
def test_bad_survey_weights_are_refused(weights):
    with pytest.raises(ValueError, match="eight"):
        bm.survey_weights(weights)
