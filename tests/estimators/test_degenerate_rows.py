"""Rows with next to no spread, or with one wild value, get a fit or a refusal."""

import numpy as np
import pytest
from scipy.cluster.hierarchy import is_valid_linkage

import bayesmix as bm
from bayesmix.fitting.agglomeration import HIERARCHY_FAMILIES, agglomerate
from tests.support import blobs, same_partition

X, LABELS = blobs()


@pytest.mark.parametrize("family", HIERARCHY_FAMILIES)
@pytest.mark.parametrize("scale", [0.0, 1e-200, 1e-160, np.nan])
def test_agglomeration_gives_a_tree_whatever_the_costs(family, scale):
    merges, _ = agglomerate(X * scale, np.ones(len(X)), family)
    assert sorted(merges.ravel()) == list(range(2 * len(X) - 2))


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("seed", range(3))
def test_mostly_zero_rows_with_gaps_and_noise(seed):
    random = np.random.default_rng(seed)
    rows = random.standard_normal((200, 8)) * (random.random((200, 1)) < 0.05)
    rows[random.random(rows.shape) < 0.3] = np.nan
    fit = bm.GaussianMixture(noise=True).fit(rows)
    assert fit.n_components_ == 1
    assert np.mean((fit.labels_ == -1) == (np.nansum(np.abs(rows), axis=1) > 0)) > 0.99
    assert fit.log_likelihood_ == pytest.approx(fit.score_samples(rows).sum())


@pytest.mark.parametrize("estimator", [bm.BetaMixture, bm.RPMM])
def test_constant_columns_with_gaps_are_refused(estimator):
    rows = np.where(np.random.default_rng(0).random((200, 8)) < 0.3, np.nan, np.linspace(0.1, 0.8, 8))
    with pytest.raises(ValueError, match="nothing to cluster"):
        estimator().fit(rows)


@pytest.mark.parametrize("family", HIERARCHY_FAMILIES)
def test_a_hierarchy_takes_small_scales_and_refuses_those_whose_squares_vanish(family):
    tree = bm.ModelHierarchy(family, n_clusters=3).fit(X * 1e-130)
    assert is_valid_linkage(tree.linkage_)
    assert same_partition(tree.labels_, LABELS)
    with pytest.raises(ValueError, match="Rescale"):
        bm.ModelHierarchy(family).fit(X * 1e-200)
    with pytest.raises(ValueError, match="Rescale"):
        bm.ModelHierarchy(family).fit(X * 1e130, sample_weight=1e100)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("family", [None, "VVV"])
@pytest.mark.parametrize("wild", [9999999999, 9999999, 1e15])
def test_one_wild_row_gets_a_fit_or_is_named(family, wild):
    rows = np.random.default_rng(0).standard_normal((10_000, 2))
    rows[1234] = wild
    try:
        fit = bm.GaussianMixture(1, family=family).fit(rows)
    except ValueError as error:
        assert "row 1234" in str(error)  # noqa: PT017
    else:
        assert fit.means_[0, 0] == pytest.approx(rows[:, 0].mean())


@pytest.mark.parametrize("algorithm", ["em", "cem"])
def test_noise_that_no_fitted_row_needs_still_takes_a_far_one(algorithm, tmp_path):
    fit = bm.GaussianMixture(3, family="VVV", noise=True, noise_volume=1e300, algorithm=algorithm).fit(X)
    assert fit.weights_[-1] < 1e-12
    assert fit.weights_.sum() == pytest.approx(1, abs=1e-15)
    bm.save(fit, tmp_path / "fit.nc")
    for model in fit, bm.load(tmp_path / "fit.nc"):
        assert model.predict([[1e12, 0, 0]]).tolist() == [-1]
        assert same_partition(model.predict(X), LABELS)
