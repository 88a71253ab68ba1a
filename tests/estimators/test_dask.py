"""Dask input on the default scheduler, against the same rows in memory."""

import pickle
import subprocess
import sys

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from dask.callbacks import Callback

import bayesmix as bm
from tests.support import blobs

X, LABELS = blobs((900, 600, 400), gap=3.5)
CUTS = (0, 700, 1, 0, 950, 249, 0)


def in_blocks(values, cuts=CUTS):
    return da.from_array(values, (cuts, *values.shape[1:]))


def as_frame(frame, cuts=CUTS):
    ends = np.cumsum(cuts)
    parts = [dask.delayed(frame.iloc[end - cut : end]) for end, cut in zip(ends, cuts, strict=True)]
    return dd.from_delayed(parts, frame.iloc[:0])


def with_gaps(values):
    return np.where(np.random.default_rng(0).random(values.shape) < 0.05, np.nan, values)


def assert_same_fit(ours, theirs, names=("weights_", "means_", "log_likelihood_", "membership_")):
    for name in names:
        np.testing.assert_allclose(getattr(ours, name), getattr(theirs, name), rtol=1e-9, atol=1e-9)
    np.testing.assert_array_equal(ours.labels_, theirs.labels_)


class Readings(Callback):
    count = 0

    def _start(self, graph):
        self.count += 1


@pytest.fixture(scope="module")
def many():
    """Sorted by cluster, with one too rare for the first sample."""
    return blobs((40_000, 30_000, 25), gap=9)


@pytest.mark.parametrize(
    "options", [{}, {"algorithm": "cem"}, {"prior": "auto"}, {"prior": "fraley-raftery"}, {"noise": True}]
)
def test_a_fit_from_labels_equals_that_in_memory(options):
    model = bm.GaussianMixture(family=["VVV", "EII"], tol=0, max_iter=9, **options)
    theirs = pickle.loads(pickle.dumps(model.set_params(init=LABELS).fit(X)))
    ours = model.set_params(init=in_blocks(LABELS, (1000, 900))).fit(in_blocks(X))
    assert_same_fit(ours, theirs)
    assert str(ours.summary()) == str(theirs.summary())


@pytest.mark.parametrize(
    "wrap", [np.asarray, pd.Series, lambda w: in_blocks(w, (5, 1895)), lambda w: as_frame(pd.Series(w))]
)
def test_weights_may_be_anywhere_and_cut_in_any_way(wrap):
    weights = np.random.default_rng(0).integers(0, 4, len(X)).astype(float)
    weights[700] = 0  # All of one block.
    frame, options = pd.DataFrame(with_gaps(X)), {"family": "VVV", "init": LABELS, "tol": 0, "max_iter": 6}
    ours = bm.GaussianMixture(**options).fit(as_frame(frame), sample_weight=wrap(weights))
    theirs = bm.GaussianMixture(**options).fit(frame, sample_weight=weights)
    assert_same_fit(ours, theirs)
    assert ours.n_missing_ == theirs.n_missing_
    assert ours.bic(as_frame(frame), wrap(weights)) == pytest.approx(theirs.bic_, rel=1e-12)


def test_a_search_of_few_rows_finds_the_same_model():
    ours, theirs = (bm.GaussianMixture(range(1, 5)).fit(rows) for rows in (in_blocks(X), X))
    pd.testing.assert_frame_equal(ours.selection_, theirs.selection_, rtol=1e-6)


def test_a_search_of_many_sorted_rows_is_that_in_memory(many):
    rows = in_blocks(many[0], (30_000, 0, 15_000, 25_000, 25))
    ours, theirs = (bm.GaussianMixture(range(1, 6)).fit(each) for each in (rows, many[0]))
    pd.testing.assert_frame_equal(ours.selection_, theirs.selection_, rtol=1e-6)
    assert not ours.selection_.final.all()
    np.testing.assert_array_equal(ours.labels_, many[1])


def test_candidates_share_each_reading():
    counts = []
    for family in "VVV", None:
        with Readings() as readings:
            bm.GaussianMixture(family=family, init=LABELS, tol=0, max_iter=20).fit(in_blocks(X))
        counts.append(readings.count)
    assert counts[1] == counts[0]


def test_results_per_row_are_lazy_and_keep_names():
    frame = pd.DataFrame(with_gaps(X), [f"r{i}" for i in range(len(X))], list("abc"))
    lazy = as_frame(frame.assign(note="text")[["c", "note", "a", "b"]])
    fit = bm.GaussianMixture(3, family="VVV").fit(as_frame(frame))
    assert list(fit.feature_names_in_) == list("abc")
    assert fit.membership_.shape == (len(X), 3)
    methods = "predict", "predict_proba", "score_samples", "membership_table", "impute"
    with Readings() as readings:
        results = [getattr(fit, name)(lazy) for name in methods]
        _, spread = fit.impute(X=lazy, return_std=True)
    assert readings.count == 0
    for name, result in zip(methods, results, strict=True):
        np.testing.assert_allclose(result.compute(), getattr(fit, name)(frame), atol=1e-12)
    np.testing.assert_allclose(spread.compute(), fit.impute(frame, return_std=True)[1], atol=1e-12)
    assert list(results[3].compute().index) == list(frame.index)
    assert fit.score(lazy) == pytest.approx(fit.score_samples(frame).mean())
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(fit)).predict(frame), fit.labels_)


@pytest.mark.parametrize(
    "make",
    [
        lambda: da.from_array(X, (500, 2)),
        lambda: in_blocks(X)[in_blocks(LABELS) >= 0],
        lambda: in_blocks(X[:, 0]),
        lambda: in_blocks(X.astype(np.float32)),
        lambda: as_frame(pd.Series(X[:, 0], name="a")),
        lambda: as_frame(pd.DataFrame(with_gaps(X * 10).round()).astype("Int64")),
    ],
    ids=["split columns", "unknown lengths", "1-D", "float32", "Series", "nullable"],
)
def test_every_layout_is_read(make):
    rows, model = make(), bm.GaussianMixture(family="diag", init=LABELS, tol=0, max_iter=5)
    assert model.fit(rows).bic_ == pytest.approx(model.fit(rows.compute()).bic_, rel=1e-12)


def test_redundant_columns_are_judged_on_every_row(many):
    values = np.column_stack([many[0], many[0].sum(axis=1), np.ones(len(many[0]))])
    with pytest.warns(UserWarning, match="'x4' .constant.; 'x3' .a linear"):
        fit = bm.GaussianMixture(2, family="EII").fit(da.from_array(values, (20_000, -1)))
    assert fit.columns_ == ("x0", "x1", "x2")


@pytest.mark.parametrize("d", [4, 40])
def test_beta_mixtures_equal_those_in_memory(d):
    random = np.random.default_rng(0)
    values = with_gaps(random.beta(*random.uniform(2, 6, (2, 3, d))[:, LABELS]))
    values[1500, 1] = 0
    ours, theirs = (
        bm.BetaMixture(init=LABELS, tol=0, max_iter=6).fit(v) for v in (in_blocks(values), values)
    )
    assert_same_fit(ours, theirs, ["alpha_", "beta_", "margin_", "loo_membership_", "stability_"])
    assert isinstance(ours.stability_, da.Array)
    assert str(ours.summary()) == str(theirs.summary())
    assert bm.BetaMixture(3).fit(in_blocks(values)).bic_ == pytest.approx(bm.BetaMixture(3).fit(values).bic_)


@pytest.mark.parametrize("init", ["k-means++", np.array([[0, 0, 0], [1, 1, 1], [99, 99, 99.0]])])
def test_k_means_equals_that_in_memory(many, init):
    values, weights = many[0], np.random.default_rng(0).integers(0, 9, len(many[0]))
    rows = in_blocks(values, (30_000, 0, 15_000, 25_000, 25))
    ours, theirs = (bm.KMeans(3, init=init).fit(each, sample_weight=weights) for each in (rows, values))
    assert_same_fit(ours, theirs, ["cluster_centers_", "cluster_sizes_", "inertia_", "n_iter_"])
    np.testing.assert_allclose(ours.transform(rows).compute(), theirs.transform(values))
    assert ours.score(rows) == pytest.approx(theirs.score(values))


def spoiled(value):
    values = X.copy()
    values[1000, 2] = value
    return values


@pytest.mark.parametrize(
    ("model", "rows", "weights", "message"),
    [
        (
            bm.GaussianMixture,
            in_blocks(spoiled(np.inf)),
            None,
            "infinity at row 299, column 2.*after 701 rows",
        ),
        (bm.KMeans, as_frame(pd.DataFrame(spoiled(np.nan))), None, r"\(NaN\) at row 1000, column 2"),
        (bm.BetaMixture, in_blocks(X), None, "between 0 and 1"),
        (bm.GaussianMixture, as_frame(pd.DataFrame(X).assign(t="a")), None, "the text 'a' at row"),
        (bm.GaussianMixture, as_frame(pd.DataFrame(X).assign(t=pd.Timestamp(0))), None, "'t' holds dates"),
        (bm.GaussianMixture, as_frame(pd.DataFrame(X).assign(t=np.nan)), None, "no values in column 't'"),
        (bm.GaussianMixture, in_blocks(X)[:0], None, "no rows"),
        (bm.GaussianMixture, da.ones((9, 2, 2)), None, "rows x features"),
        (bm.KMeans, da.ones((9, 2), chunks=4), None, "All rows of X are equal"),
        (bm.GaussianMixture, in_blocks(X), np.ones(5), "one weight for each of the 1,900 rows"),
        (bm.GaussianMixture, in_blocks(X), -da.ones(1900), "not negative"),
        (bm.GaussianMixture, in_blocks(X), da.zeros(1900), "weights are zero"),
        (bm.GaussianMixture, X, da.ones(1900), "on Dask, but X is in memory"),
    ],
)
def test_bad_input_is_named_as_in_memory(model, rows, weights, message):
    with pytest.raises(ValueError, match=message):
        model().fit(rows, sample_weight=weights)


def test_data_that_change_between_readings_are_refused():
    sizes = iter(range(1000, 0, -1))
    rows = da.from_delayed(dask.delayed(lambda: X[: next(sizes)])(), (np.nan, 3), float)
    with pytest.raises(ValueError, match="had 1,000 rows now has 999"):
        bm.GaussianMixture().fit(rows)


def test_what_needs_rows_in_memory_says_so_and_reads_nothing():
    fit, rows = bm.GaussianMixture(3, family="VVV").fit(X), in_blocks(X)
    calls = [
        bm.ModelHierarchy().fit,
        bm.RPMM().fit,
        bm.dissimilarity,
        bm.beta_to_m,
        bm.m_to_beta,
        lambda rows: bm.bootstrap_lrt(rows, "VVV"),
        lambda rows: bm.associate(fit, rows),
        lambda rows: bm.separating_probes(fit, rows, 0),
        lambda rows: bm.compare({"fit": fit}, rows),
        lambda rows: bm.choose_k(rows, [2, 3]),
        lambda rows: bm.bootstrap(fit, rows),
        lambda rows: bm.sample_posterior(fit, rows),
        lambda rows: bm.plots.classification(fit, rows),
    ]
    with Readings() as readings:
        for call in calls:
            with pytest.raises(ValueError, match="needs its rows in memory"):
                call(rows)
    assert readings.count == 0


def test_a_fit_on_dask_lends_neither_names_nor_weights_that_it_lacks():
    fit = bm.GaussianMixture(3, family="VVV").fit(in_blocks(X), sample_weight=1 + LABELS)
    with pytest.raises(ValueError, match="fitted on Dask"):
        bm.associate(fit, pd.DataFrame({"group": LABELS}))
    with pytest.raises(ValueError, match="Pass sample_weight too"):
        bm.compare({"fit": fit}, X)


@pytest.mark.parametrize("kind", [bm.GaussianMixture, bm.BetaMixture, bm.KMeans])
def test_a_fit_is_saved_without_a_reading_and_predicts_as_before(kind, tmp_path):
    values = 1 / (1 + np.exp(-X / 4))
    fit = kind(3, **{} if kind is bm.KMeans else {"init": in_blocks(LABELS)}).fit(in_blocks(values))
    with Readings() as readings:
        bm.save(fit, tmp_path / "model.nc", data=True)
    assert readings.count == 0
    bm.save(bm.load(tmp_path / "model.nc"), tmp_path / "model.nc")
    loaded = bm.load(tmp_path / "model.nc")
    assert not hasattr(loaded, "labels_")
    np.testing.assert_array_equal(loaded.predict(in_blocks(values)), fit.labels_)
    assert loaded.score(values) == fit.score(values)
    if kind is not bm.KMeans:
        assert loaded.summary().facts["rows"] == "1,900"


def test_a_saved_search_says_which_figures_are_final(many, tmp_path):
    fit = bm.GaussianMixture(range(1, 5), family=["EII", "VVV"]).fit(many[0])
    bm.save(fit, tmp_path / "model.nc")
    assert fit.selection_.final.nunique() == 2
    pd.testing.assert_frame_equal(bm.load(tmp_path / "model.nc").selection_, fit.selection_)


def test_a_labelled_array_in_memory_is_not_taken_for_dask():
    fit = bm.KMeans(3).fit(xr.DataArray(X))
    np.testing.assert_array_equal(fit.labels_, bm.KMeans(3).fit(X).labels_)


def test_a_start_fills_missing_cells_from_the_whole_group():
    values = with_gaps(X)
    fit = bm.GaussianMixture(family="VVI", init=LABELS, tol=0, max_iter=1).fit(in_blocks(values))
    groups = [values[k == LABELS] for k in range(3)]
    np.testing.assert_allclose(fit.means_, [np.nanmean(group, axis=0) for group in groups])
    np.testing.assert_allclose(fit.covariances_, [np.diag(np.nanvar(group, axis=0)) for group in groups])


def test_dask_loads_only_for_dask_input():
    code = (
        "import sys, numpy as np, bayesmix as bm; X = np.random.default_rng(0).random((99, 2));"
        "[m.fit(X).predict(X) for m in (bm.GaussianMixture(2), bm.BetaMixture(2), bm.KMeans(2))];"
        "assert 'dask' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
