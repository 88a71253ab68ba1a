import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.datasets import load_iris
from sklearn.metrics import adjusted_rand_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import bayesmix as bm


def three_groups(n=240, seed=0):
    """Skewed in one column, and close enough for some rows to be in doubt."""
    random = np.random.default_rng(seed)
    labels = random.choice(3, n, p=[0.5, 0.3, 0.2])
    X = random.standard_normal((n, 3)) + np.array([[0, 0, 0], [5, 0, 0], [1, 5, 0]])[labels]
    X[:, 1] = np.exp(X[:, 1] / 2)
    return pd.DataFrame(X, [f"row{i}" for i in range(n)], ["length", "mass", "noise"]), labels


X, TRUTH = three_groups()


@pytest.fixture(scope="module")
def fit():
    return bm.Clustering().fit(X)


def test_attributes_describe_one_partition(fit):
    assert fit.n_clusters_ == 3
    assert adjusted_rand_score(TRUTH, fit.labels_) > 0.9
    np.testing.assert_allclose(fit.membership_.sum(axis=1), 1)
    np.testing.assert_array_equal(fit.labels_, fit.membership_.argmax(axis=1))
    np.testing.assert_allclose(fit.uncertainty_, 1 - fit.membership_.max(axis=1))
    assert fit.n_clusters_probability_.sum() == pytest.approx(1)
    assert fit.n_clusters_probability_.idxmax() == 3
    assert fit.cluster_table_["size"].tolist() == sorted(np.bincount(fit.labels_), reverse=True)
    assert fit.column_table_.index[-1] == "noise"
    assert fit.column_table_.loc["length", 1] == pytest.approx(
        X["length"][fit.labels_ == 1].median(), abs=0.05
    )


def test_new_rows_are_treated_as_the_fitted_ones(fit):
    np.testing.assert_allclose(fit.predict_proba(X.iloc[:7, ::-1]), fit.membership_[:7], atol=1e-12)
    table = fit.membership_table(X)
    assert table.index.equals(X.index)
    assert table.columns.tolist() == ["cluster", "uncertainty", "p0", "p1", "p2"]
    new, truth = three_groups(seed=1)
    assert adjusted_rand_score(truth, fit.predict(new)) > 0.9
    assert np.isfinite(fit.predict_proba(np.array([[1e100, -1e100, 0]]))).all()


def test_co_clustering_is_a_matrix_for_the_rows_given(fit):
    together = fit.co_clustering(X)
    np.testing.assert_allclose(together, together.T)
    np.testing.assert_allclose(fit.co_clustering(X[:5]), together[:5, :5], atol=1e-12)
    assert ((together - (TRUTH[:, None] == TRUTH)) ** 2).mean() < 0.03
    with pytest.raises(ValueError, match="at most 20,000 rows"):
        fit.co_clustering(np.zeros((20_001, 3)))


def test_units_and_order_change_nothing(fit):
    order = np.random.default_rng(0).permutation(len(X))
    other = bm.Clustering().fit((X * [1e6, 1e-4, 1.8] + [0, 0, 32]).iloc[order, [2, 0, 1]])
    np.testing.assert_allclose(other.membership_, fit.membership_[order], atol=1e-5)


def test_weights_count_as_copies():
    weights = np.random.default_rng(0).integers(0, 3, len(X))
    weighted = bm.Clustering().fit(X, sample_weight=weights)
    repeated = bm.Clustering().fit(X.to_numpy().repeat(weights, axis=0))
    np.testing.assert_allclose(weighted.membership_, repeated.predict_proba(X.to_numpy()), atol=1e-6)


def test_rows_with_missing_cells_are_placed_by_the_rest():
    gaps = X.mask(np.random.default_rng(0).random(X.shape) < 0.15)
    gaps.iloc[0] = np.nan
    fit = bm.Clustering().fit(gaps)
    whole = gaps.notna().all(axis=1).to_numpy()
    assert adjusted_rand_score(TRUTH[whole], fit.labels_[whole]) > 0.9
    np.testing.assert_allclose(fit.membership_[0], fit.cluster_table_["share"], atol=0.1)


@pytest.mark.parametrize("asked", [1, 2, 6, [2, 3, 5]])
def test_the_count_can_be_given(asked):
    fit = bm.Clustering(asked).fit(X)
    assert fit.n_clusters_ == len(set(fit.labels_)) == (3 if isinstance(asked, list) else asked)
    assert fit.n_clusters_probability_.index.tolist() == np.atleast_1d(asked).tolist()
    assert fit.n_clusters_probability_.sum() == pytest.approx(1)


def test_the_model_has_a_component_for_each_cluster(fit):
    assert fit.model_.n_components_ == 3
    assert (fit.model_.labels_ == fit.labels_).mean() > 0.93


def test_it_works_in_a_pipeline(fit):
    pipeline = make_pipeline(StandardScaler(), clone(fit))
    np.testing.assert_array_equal(pipeline.fit_predict(X), fit.labels_)
    np.testing.assert_array_equal(pipeline.predict(X), fit.labels_)


def test_a_constant_column_is_left_out(fit):
    with pytest.warns(UserWarning, match="'site' .constant"):
        other = bm.Clustering().fit(X.assign(site=4.0))
    np.testing.assert_allclose(other.membership_, fit.membership_)


def test_dask_rows_give_the_same_clusters_lazily(fit):
    import dask.array as da

    lazy = bm.Clustering().fit(da.from_array(X.to_numpy(), chunks=(100, 3)))
    np.testing.assert_allclose(lazy.membership_.compute(), fit.membership_, atol=1e-9)
    pd.testing.assert_frame_equal(lazy.cluster_table_, fit.cluster_table_)
    np.testing.assert_allclose(lazy.model_.means_, fit.model_.means_, atol=1e-6)


def test_the_summary_says_what_was_found(fit):
    text = str(fit.summary())
    assert "3 clusters. The probability of that number is" in text
    assert "length and mass" in text or "mass and length" in text


@pytest.mark.parametrize(
    ("estimator", "rows", "message"),
    [
        (bm.Clustering(0), X, "n_clusters must be a whole number"),
        (bm.Clustering(distribution="cauchy"), X, "is not known"),
        (bm.Clustering(3), [[0.0], [1.0]] * 9, "more than the 2 distinct rows"),
        (bm.Clustering(), np.ones((9, 2)), "All rows of X are equal"),
    ],
)
def test_bad_input_is_refused(estimator, rows, message):
    with pytest.raises(ValueError, match=message):
        estimator.fit(rows)
    assert not hasattr(estimator, "labels_")


def test_a_saved_clustering_answers_as_before(tmp_path):
    rows = load_iris(as_frame=True).data
    fit = bm.Clustering().fit(rows)
    bm.save(fit, tmp_path / "fit.nc")
    loaded = bm.load(tmp_path / "fit.nc")
    np.testing.assert_array_equal(loaded.predict_proba(rows), fit.membership_)
    np.testing.assert_array_equal(loaded.co_clustering(rows), fit.co_clustering(rows))
    np.testing.assert_array_equal(loaded.uncertainty_, fit.uncertainty_)
    np.testing.assert_array_equal(loaded.alternatives_[0].labels, fit.alternatives_[0].labels)
    np.testing.assert_array_equal(loaded.model_.predict_proba(rows), fit.model_.membership_)
    assert str(loaded.summary()) == str(fit.summary())


@pytest.mark.parametrize("kind", ["wide", "beta", "dask"])
def test_every_kind_of_clustering_is_saved(kind, tmp_path):
    import dask.array as da

    rows = np.random.default_rng(0).beta(np.repeat([[5], [20]], 30, axis=0), 10, (60, 100))
    rows = {"wide": rows * 10, "beta": rows, "dask": rows[:, :3]}[kind]
    fit = bm.Clustering().fit(da.from_array(rows, (25, 3)) if kind == "dask" else rows)
    bm.save(fit, tmp_path / "fit.nc")
    loaded, new = bm.load(tmp_path / "fit.nc"), np.vstack([rows, np.full(rows.shape[1], 0.99)])
    pd.testing.assert_frame_equal(loaded.membership_table(new), fit.membership_table(new))
    assert str(loaded.summary()) == str(fit.summary())


def test_covariates_are_tested_against_the_clusters(fit):
    covariates = pd.DataFrame({"truth": TRUTH.astype(str), "noise": X["noise"]}, X.index)
    p_values = bm.associate(fit, covariates.iloc[::-1])["p_value"]
    assert p_values["truth"] < 0.001 < 0.05 < p_values["noise"]


@pytest.mark.parametrize("n_components", [2, 3, 5])
def test_em_is_set_beside_it_whatever_its_count(fit, n_components):
    em = bm.GaussianMixture(n_components, family="VVI").fit(X)
    both = bm.compare_membership(em, fit, X)
    assert both.index.equals(X.index)
    np.testing.assert_allclose(both["em_certainty"], 1 - em.uncertainty_)
    np.testing.assert_array_equal(both["posterior_cluster"], fit.labels_)
    assert both["disagree"].mean() < 0.15
    assert (both["lower"] <= both["upper"]).all()
    assert (both["posterior_certainty"] >= 1 - fit.uncertainty_ - 1e-9)[~both["disagree"]].all()


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
def test_scikit_learns_checks():
    check_estimator(bm.Clustering())


def test_the_membership_table_is_of_the_fitted_rows_by_default():
    X = load_iris(as_frame=True).data.rename(index="flower {}".format)
    fit = bm.Clustering(2).fit(X)
    assert fit.membership_table().equals(fit.membership_table(X))
