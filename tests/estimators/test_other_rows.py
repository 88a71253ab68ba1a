"""A fit knows its own rows and weights, and takes no others for them."""

from dataclasses import replace

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import bayesmix as bm
from tests.support import blobs

X, LABELS = blobs((300, 200, 100), d=2, gap=8)
WEIGHTS = np.where(LABELS == 2, 5.0, 1.0)
ORDER = np.random.default_rng(0).permutation(len(X))
AFRESH = "EM was run afresh"


def mixture(**options):
    return bm.GaussianMixture(3, family="VVV", **options)


def group_means(rows, labels):
    return np.array([rows[labels == k].mean(axis=0) for k in range(3)])


@pytest.fixture(params=["memory", "file", "file without fingerprint", "dask"])
def fitted(request, tmp_path):
    def fit(weights=None):
        if request.param == "dask":
            return mixture().fit(da.from_array(X, (250, 2)), sample_weight=weights)
        found = mixture().fit(X, sample_weight=weights)
        if request.param == "memory":
            return found
        if request.param == "file without fingerprint":
            found.result_ = replace(found.result_, training=replace(found.training_, fingerprint=None))
        bm.save(found, tmp_path / "fit.nc", data=True)
        return bm.load(tmp_path / "fit.nc")

    return fit


def test_its_own_rows_are_not_fitted_again(fitted):
    for weights in None, WEIGHTS:
        fit = fitted(weights)
        found = bm.bootstrap(fit, np.asfortranarray(X), 19, sample_weight=weights)
        assert found.attrs["notes"] == ()
        np.testing.assert_array_equal(found.loc["means", "estimate"], fit.means_.ravel())


@pytest.mark.parametrize(("scale", "shift"), [(1.1, 0), (1000, 0), (1e-6, 0), (1, 500)])
def test_the_bootstrap_of_moved_rows_estimates_from_them(fitted, scale, shift):
    rows = X * scale + shift
    found = bm.bootstrap(fitted(), rows, 39)
    assert AFRESH in found.attrs["notes"][0]
    assert found["estimate"].between(found["lower"], found["upper"]).all()
    means = found.loc["means", "estimate"].to_numpy().reshape(3, 2)
    np.testing.assert_allclose(means, group_means(rows, LABELS), atol=0.02 * scale)


def test_a_posterior_on_a_sample_keeps_the_numbering_and_compares_with_em_on_the_sample(fitted, tmp_path):
    fit, some = fitted(), np.r_[0:40, 300:360, 500:600]  # The clusters' sizes are in the other order here.
    posterior = bm.sample_posterior(fit, X[some], draws=300)
    np.testing.assert_allclose(posterior.fit.means_, group_means(X[some], LABELS[some]), atol=0.02)
    np.testing.assert_allclose(posterior.summary().tables["Weights"]["EM"], [0.2, 0.3, 0.5], atol=0.01)
    np.testing.assert_allclose(fit.weights_, [1 / 2, 1 / 3, 1 / 6], atol=0.01)
    bm.save(posterior, tmp_path / "posterior.nc")
    for each in posterior, bm.load(tmp_path / "posterior.nc", X=X[some]):
        assert AFRESH in each.summary().notes[0]


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_sample_that_lacks_a_cluster_still_has_a_posterior():
    fit = mixture().fit(X)
    posterior = bm.sample_posterior(fit, X[:501:5], draws=100)
    assert "EM found no fit" in posterior.summary().notes[0]
    np.testing.assert_allclose(posterior.means_[:2], fit.means_[:2], atol=0.5)
    assert fit.summary().notes == ()


@pytest.mark.parametrize("function", [bm.bootstrap, bm.sample_posterior])
def test_stored_weights_are_not_put_on_other_rows(fitted, function):
    fit = fitted(WEIGHTS)
    for rows in X[ORDER], X * 2, X[:100]:
        with pytest.raises(ValueError, match="Pass sample_weight too"):
            function(fit, rows)


def test_other_weights_are_other_data(fitted):
    found = bm.bootstrap(fitted(), X, 19, sample_weight=WEIGHTS)
    np.testing.assert_allclose(found.loc["weights", "estimate"], [0.3, 0.2, 0.5], atol=0.01)


@pytest.mark.parametrize("estimator", [bm.BetaMixture(3), bm.RPMM(), bm.RPMM("gaussian")], ids=repr)
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_methylation_models_are_fitted_afresh_too(estimator):
    rows = expit(X / 8)
    posterior = bm.sample_posterior(estimator.fit(rows), rows[::2], draws=50)
    assert AFRESH in posterior.summary().notes[0]
    assert posterior.fit.n_rows_ == 300


def test_a_refit_keeps_the_columns_and_the_prior():
    frame = pd.DataFrame({"flat": 1.0, "a": X[:, 0], "b": X[:, 1]})
    with pytest.warns(UserWarning, match="constant"):
        fit = mixture(prior=bm.Prior(mean=[0, 3, 4])).fit(frame)
    again = bm.sample_posterior(fit, frame[::2], draws=300).fit
    assert (again.columns_, again.n_rows_, again.prior_.mean.tolist()) == (("a", "b"), 300, [3, 4])
    np.testing.assert_array_equal(again.predict(frame[["b", "flat", "a"]]), fit.labels_)


def test_refit_stability_keeps_the_weights():
    rows, weights = expit(X[::5] / 8), np.where(LABELS[::5] == 0, 0.0, 2.0)
    fit = bm.BetaMixture(2).fit(rows, sample_weight=weights)
    found = fit.refit_stability(rows, 4)
    pd.testing.assert_series_equal(found, fit.refit_stability(rows, 4, weights))
    assert not found.equals(fit.refit_stability(rows, 4, 1))


def test_a_prior_is_matched_to_the_columns_by_name(tmp_path):
    frame = pd.DataFrame(X, columns=["a", "b"])
    scale = pd.DataFrame([[0.5, 2], [1, 0.5]], ["b", "a"], ["a", "b"])
    prior = bm.Prior(mean=pd.Series({"b": 7.0, "other": 0.0, "a": 3.0}), scale=scale)
    fit = mixture(prior=prior).fit(frame)
    bm.save(fit, tmp_path / "fit.nc")
    posterior = bm.sample_posterior(mixture().fit(frame), frame, prior=prior, draws=300)
    for found in fit.prior_, bm.load(tmp_path / "fit.nc").fit(frame).prior_, posterior.prior:
        assert (found.mean.tolist(), found.scale.tolist()) == ([3, 7], [[1, 0.5], [0.5, 2]])
    beta = bm.BetaMixture(3, prior=bm.BetaPrior(pd.Series({"b": 70, "a": 30}))).fit(expit(frame / 8))
    assert beta.prior_.precision.tolist() == [30, 70]
    with pytest.raises(ValueError, match="Name each of them"):
        mixture(prior=bm.Prior(mean=pd.Series({"a": 1, "c": 2}))).fit(frame)


@pytest.mark.parametrize("method", ["disk", "tasks"])
def test_a_shuffled_dask_frame_must_be_persisted(method):
    left = dd.from_pandas(pd.DataFrame({"id": range(600), "x": X[:, 0], "y": X[:, 1]}), 4)
    right = dd.from_pandas(pd.DataFrame({"id": ORDER, "w": WEIGHTS[ORDER]}), 3)
    merged = left.merge(right, shuffle_method=method, broadcast=False)
    for rows in merged[["x", "y"]], merged[["x", "y"]].to_dask_array():
        with pytest.raises(ValueError, match="persist"):
            mixture().fit(rows, sample_weight=merged.w)
    with pytest.raises(ValueError, match="persist"):
        mixture().fit(left[["x", "y"]], sample_weight=merged.w)
    held = merged.persist()
    fit = mixture().fit(held[["x", "y"]], sample_weight=held.w)
    np.testing.assert_allclose(fit.weights_, [0.5, 0.3, 0.2], atol=0.01)
    np.testing.assert_array_equal(fit.labels_, fit.predict(held.compute()))


def test_dask_blocks_that_change_their_order_are_refused():
    random = np.random.default_rng(0)
    rows, weights = da.from_array(X[ORDER], (300, 2)), da.from_array(WEIGHTS[ORDER], 300)
    with pytest.raises(ValueError, match=r"another order.*persist"):
        bm.KMeans(3).fit(rows.map_blocks(random.permutation, meta=X[:0]))
    with pytest.raises(ValueError, match=r"another order.*persist"):
        mixture().fit(rows, sample_weight=weights.map_blocks(random.permutation, meta=WEIGHTS[:0]))
