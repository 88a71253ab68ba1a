import numpy as np
import pytest
from scipy import stats
from scipy.integrate import trapezoid
from sklearn.base import clone
from sklearn.metrics import adjusted_rand_score

import bayesmix as bm
from bayesmix.data.power import PowerTransform

RANDOM = np.random.default_rng(0)
TRUTH = np.repeat([0, 1], [400, 200])
NORMAL = RANDOM.standard_normal((600, 3)) + np.outer(TRUTH, [4, 3, 0])
X = np.column_stack([np.exp(NORMAL[:, 0] / 1.5), -np.exp(NORMAL[:, 1] / 2), NORMAL[:, 2]])


def powered(**options):
    return bm.GaussianMixture(
        **{"n_components": range(1, 5), "family": "VVV", "transform": "power"} | options
    )


@pytest.fixture(scope="module")
def fit():
    return powered().fit(X)


def test_skew_needs_no_further_components(fit):
    assert fit.n_components_ == 2
    assert adjusted_rand_score(TRUTH, fit.labels_) > 0.95
    assert fit.transform_.changed == [0, 1]
    assert fit.transform_.mirrored[:2].tolist() == [False, True]
    assert fit.bic_ < bm.GaussianMixture(family="VVV").fit(X).bic_ - 50


def test_the_curve_is_box_cox_within_the_range_and_straight_beyond():
    curve = PowerTransform(*np.array([[2.0], [12.0], [0.5], [0.2]]), np.array([False]))
    inside, beyond = np.linspace(2, 12, 9), np.array([-50.0, -20, 10e3, 20e3])
    assert np.corrcoef(curve(inside[:, None])[:, 0], stats.boxcox(inside, 0.5))[0, 1] == pytest.approx(1)
    values = np.append(inside, beyond)[:, None]
    slopes = (curve(values + 1e-5) - curve(values - 1e-5))[:, 0] / 2e-5
    np.testing.assert_allclose(curve.log_jacobian(values), np.log(slopes), atol=1e-5)
    np.testing.assert_allclose(curve.inverse(curve(values)), values)


def test_the_density_is_that_of_the_columns_as_given():
    fit = powered().fit(X[:, :1])
    grid = np.linspace(-30, 400, 200_001)
    assert trapezoid(np.exp(fit.score_samples(grid[:, None])), grid) == pytest.approx(1, abs=1e-3)


def test_the_scores_count_the_jacobian_and_the_curves(fit):
    assert fit.log_likelihood_ == pytest.approx(fit.score_samples(X).sum())
    assert fit.n_parameters_ == 19 + 4
    assert fit.bic_ == pytest.approx(-2 * fit.log_likelihood_ + 23 * np.log(600))
    assert fit.bic(X) == pytest.approx(fit.bic_) == fit.selection_["bic"].min()
    assert bm.compare({"power": fit}, X)["bic"].item() == pytest.approx(fit.bic_)


def test_samples_are_on_the_scale_of_the_data(fit):
    assert stats.ks_2samp(fit.sample(3000)[0], X).pvalue.min() > 0.05


def test_normal_clusters_are_left_as_they_are():
    assert powered().fit(NORMAL).bic_ == pytest.approx(powered(transform=None).fit(NORMAL).bic_)


def test_units_missing_cells_and_dask(fit):
    import dask.array as da

    gaps = np.where(RANDOM.random(X.shape) < 0.05, np.nan, X)
    gappy = powered().fit(gaps)
    assert gappy.log_likelihood_ == pytest.approx(gappy.score_samples(gaps).sum())
    np.testing.assert_array_equal(powered().fit(X * [1e3, 1, 1e-3] + 7).labels_, fit.labels_)
    assert powered().fit(da.from_array(X, (250, 3))).bic_ == pytest.approx(fit.bic_)


def test_known_labels_and_the_default_families():
    known = np.where(np.arange(600) % 5 == 0, TRUTH, -1)
    fit = bm.GaussianMixture(2, transform="power").fit(X, known=known)
    assert fit.transform_.changed == [0, 1]
    assert (fit.predict(X) == TRUTH).mean() > 0.97
    np.testing.assert_array_equal(fit.labels_[known < 0], fit.predict(X)[known < 0])


def test_it_is_saved_and_cloned(fit, tmp_path):
    bm.save(fit, tmp_path / "fit.nc")
    loaded = bm.load(tmp_path / "fit.nc")
    np.testing.assert_array_equal(loaded.score_samples(X), fit.score_samples(X))
    assert clone(loaded).get_params()["transform"] == "power"


def test_what_would_mistake_the_scale_is_refused(fit):
    for call in bm.sample_posterior, bm.bootstrap, bm.to_pymc, bm.plots.density, type(fit).impute:
        with pytest.raises(ValueError, match=r"Z = fit.transform_\(X\)"):
            call(fit, X)
    with pytest.raises(ValueError, match="not for 'beta'"):
        bm.Mixture(distribution="beta", transform="power").fit(RANDOM.random((30, 2)))
    with pytest.raises(ValueError, match="transform='log' is not known"):
        powered(transform="log").fit(X)


def test_a_summary_says_what_its_certainty_rests_on():
    from sklearn.datasets import load_iris

    fit = bm.GaussianMixture(family="VEV").fit(load_iris().data)
    facts, bic = fit.summary().facts, fit.criterion_table()["VEV"]
    assert "conditional on this model, with 2 components" in facts["certainty"]
    assert facts["BIC weight by count"].endswith(f"3: {1 / (1 + np.exp((bic[3] - bic[2]) / 2)):.0%}")
