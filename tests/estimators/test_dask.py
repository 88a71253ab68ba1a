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
    assert counts[1] <= counts[0] + 14  # Each family gathers its own start.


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


def test_dask_loads_only_for_dask_input():
    code = (
        "import sys, numpy as np, bayesmix as bm; X = np.random.default_rng(0).random((99, 2));"
        "[m.fit(X).predict(X) for m in (bm.GaussianMixture(2), bm.BetaMixture(2), bm.KMeans(2))];"
        "assert 'dask' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
