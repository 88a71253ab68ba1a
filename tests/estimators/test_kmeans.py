import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
import sklearn.cluster
import sklearn.datasets
from scipy.spatial.distance import cdist
from sklearn.utils.estimator_checks import check_estimator

import bayesmix as bm
from bayesmix.fitting import kmeans
from tests.support import blobs, same_partition


def assert_is_a_fixed_point(fit, X, weights=None):
    """Each row is at its nearest centre, each centre at its rows' mean, and the inertia is theirs."""
    weights = np.ones(len(X)) if weights is None else weights
    squares = cdist(X, fit.cluster_centers_, "sqeuclidean")
    np.testing.assert_array_equal(fit.labels_, squares.argmin(axis=1))
    np.testing.assert_array_equal(fit.labels_, fit.predict(X))
    assert fit.inertia_ == pytest.approx(weights @ squares.min(axis=1), rel=1e-10)
    for k, centre in enumerate(fit.cluster_centers_):
        own = fit.labels_ == k
        np.testing.assert_allclose(centre, np.average(X[own], 0, weights[own]), rtol=1e-9, atol=1e-10)
        assert fit.cluster_sizes_[k] == pytest.approx(weights[own].sum())


@pytest.mark.parametrize(("n", "d", "k"), [(31, 1, 2), (500, 2, 7), (3000, 17, 5), (60_000, 6, 41)])
@pytest.mark.parametrize("options", [{"tol": 0}, {"tol": 1e-3}, {"tol": 0, "max_iter": 3}])
def test_the_same_centres_give_scikit_learns_lloyd(n, d, k, options):
    random = np.random.default_rng(n)
    X = random.standard_normal((n, d)) + 3 * random.integers(2, size=(n, d))
    weights = random.uniform(0.5, 2, n) if d == 2 else None
    ours = bm.KMeans(k, init=X[:k], **options).fit(X, sample_weight=weights)
    theirs = sklearn.cluster.KMeans(k, init=X[:k], **options).fit(X, sample_weight=weights)
    np.testing.assert_array_equal(ours.labels_, theirs.labels_)
    np.testing.assert_allclose(ours.cluster_centers_, theirs.cluster_centers_, atol=1e-10)
    assert ours.inertia_ == pytest.approx(theirs.inertia_, rel=1e-10)
    assert ours.n_iter_ == theirs.n_iter_
    np.testing.assert_allclose(ours.transform(X[:300]), theirs.transform(X[:300]), atol=1e-6)
    assert ours.score(X[::2]) == pytest.approx(theirs.score(X[::2]))


@pytest.mark.parametrize("seed", range(4))
def test_it_is_classification_em_with_equal_spheres(seed):
    X, _ = blobs((150, 90, 60), gap=2.0, seed=seed)
    start = cdist(X, X[:4]).argmin(axis=1)
    ours = bm.KMeans(4, init=X[:4]).fit(X)
    mixture = bm.GaussianMixture(family="EII", algorithm="cem", equal_weights=True, init=start).fit(X)
    assert ours.n_iter_ > 3
    assert same_partition(ours.labels_, mixture.labels_)
    assert ours.inertia_ == pytest.approx(mixture.covariances_[0, 0, 0] * X.size)


@pytest.mark.parametrize("name", ["iris", "wine", "breast_cancer", "digits", "diabetes", "linnerud"])
@pytest.mark.parametrize("k", [2, 3, 5, 8, 10])
def test_the_default_is_no_worse_than_scikit_learns(name, k):
    X = getattr(sklearn.datasets, f"load_{name}")().data
    theirs = sklearn.cluster.KMeans(k, random_state=0).fit(X)
    assert bm.KMeans(k).fit(X).inertia_ <= theirs.inertia_ * (1 + 1e-12)


@pytest.mark.filterwarnings("ignore:X has only", "ignore::sklearn.exceptions.SkipTestWarning")
def test_scikit_learns_checks_pass():
    results = check_estimator(bm.KMeans())
    assert sum(result["status"] == "passed" for result in results) > 40


@pytest.mark.parametrize("init", ["k-means++", "random"])
@pytest.mark.parametrize("n", [400, 9000])
def test_everything_describes_the_winner_of_many_starts_on_noise(init, n):
    X = np.random.default_rng(1).random((n, 3))
    fit = bm.KMeans(9, init=init, n_init=12, max_iter=1000).fit(X)
    assert fit.converged_
    assert_is_a_fixed_point(fit, X)
    assert len(fit.inertias_) == 12
    assert fit.inertia_ == fit.inertias_.min() < fit.inertias_.max()
    assert fit.score(X) == pytest.approx(-fit.inertia_)
    assert (np.diff(fit.cluster_sizes_) <= 0).all()


@pytest.mark.parametrize(
    "change",
    [
        lambda X: X + 1e8,
        lambda X: (X + 1e4).astype(np.float32),
        lambda X: np.rint(X * 1000).astype(int),
        lambda X: X * 1e-6,
        lambda X: X * 1e6,
        lambda X: X * 1e100,
        np.asfortranarray,
    ],
)
@pytest.mark.parametrize("tol", [0, 1e-4])
def test_offsets_units_and_types_leave_the_partition(change, tol):
    X, _ = blobs(gap=3.0)
    np.testing.assert_array_equal(
        bm.KMeans(3, tol=tol).fit(change(X)).labels_, bm.KMeans(3, tol=tol).fit(X).labels_
    )


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("n", [300, 8000])
def test_the_order_of_rounded_rows_and_columns_does_not_matter(seed, n):
    random = np.random.default_rng(seed)
    X = (random.standard_normal((n, 4)) * [1, 2, 1.5, 1]).round(1)
    rows, columns = random.permutation(n), random.permutation(4)
    shuffled = bm.KMeans(6).fit(X[rows][:, columns])
    assert same_partition(shuffled.labels_, bm.KMeans(6).fit(X).labels_[rows])


@pytest.mark.parametrize("init", ["k-means++", "random"])
@pytest.mark.parametrize("n", [200, 3500, 9000])
def test_weights_are_repeated_rows_and_zero_drops_a_row(init, n):
    random = np.random.default_rng(2)
    X, counts = random.random((n, 2)), random.integers(0, 4, n)
    X[counts == 0] += 50
    weighted = bm.KMeans(7, init=init).fit(X, sample_weight=counts)
    repeated = bm.KMeans(7, init=init).fit(X.repeat(counts, axis=0))
    np.testing.assert_allclose(weighted.cluster_centers_, repeated.cluster_centers_)
    np.testing.assert_allclose(weighted.inertias_, repeated.inertias_)
    np.testing.assert_array_equal(weighted.labels_.repeat(counts), repeated.labels_)


@pytest.mark.parametrize(("weights", "cause"), [([1, -1, 1, 1], "not negative"), ([1, 1], "each of the 4")])
def test_bad_weights_are_refused(weights, cause):
    with pytest.raises(ValueError, match=cause):
        bm.KMeans(2).fit(np.eye(4), sample_weight=weights)


@pytest.mark.parametrize("copies", [1, 500, 40_000])
@pytest.mark.parametrize("init", ["k-means++", "random", np.linspace(0, 1, 10).reshape(5, 2)])
def test_too_few_distinct_rows_are_counted(copies, init):
    points = np.array([[0.1, 0.7], [0.3, 0.2], [5.0, 0.1]])
    X = points.repeat([copies, copies, 1], axis=0)
    with pytest.warns(UserWarning, match="only 3 distinct rows"):
        fit = bm.KMeans(5, init=init).fit(X)
    assert len(fit.cluster_centers_) == 3
    np.testing.assert_allclose(fit.cluster_centers_[fit.labels_], X)


def test_rare_rows_that_a_sample_misses_still_get_clusters():
    X = np.zeros((200_000, 1))
    X[::2], X[[7, 9001]] = 1, [[0.5], [0.25]]
    assert sorted(bm.KMeans(4).fit(X).cluster_sizes_) == [1, 1, 99_998, 100_000]


def test_a_few_far_rows_among_many_are_found():
    X = np.random.default_rng(0).standard_normal((300_000, 2))
    X[::2] += 8
    X[[5, 70_001, 200_003]] += [5000, -5000]
    assert bm.KMeans(3).fit(X).cluster_sizes_.tolist() == [150_000, 149_997, 3]


@pytest.mark.parametrize("max_iter", [1, 300])
def test_hopeless_centres_leave_no_cluster_empty(max_iter):
    X, _ = blobs()
    fit = bm.KMeans(6, init=np.full((6, 3), 1e3), max_iter=max_iter).fit(X)
    assert np.bincount(fit.labels_, minlength=6).min() > 0
    np.testing.assert_array_equal(fit.labels_, fit.predict(X))
    assert fit.converged_ == (max_iter > 1)


@pytest.mark.parametrize("seed", range(6))
def test_huge_outliers_and_weights_do_not_spoil_the_running_sums(seed):
    random = np.random.default_rng(seed)
    X, weights = random.standard_normal((600, 2)), 10 ** random.uniform(-6, 6 * (seed % 2), 600)
    X[-2:] = [[1e30, 0], [0, -1e15]]
    assert_is_a_fixed_point(bm.KMeans(8, init=X[:8]).fit(X, sample_weight=weights), X, weights)


@pytest.mark.parametrize(
    ("X", "cause"),
    [
        (np.empty((0, 2)), "no rows"),
        ([[1.0, 2.0]], "one row"),
        (np.full((30, 2), 0.1), "All rows of X are equal"),
        (np.arange(8.0)[:, None] * 1e-200, "Rescale"),
        ([[1, 2], [3, np.inf], [0, 1]], "infinity at row 1, column 1"),
        ([[1, 2], [np.nan, 1], [0, 1]], r"NaN\) at row 1, column 0"),
        (pd.DataFrame({"a": [1, 2, 3], "b": [1, "x", 3]}), "'x' at row 1, column 'b'"),
    ],
)
@pytest.mark.parametrize("given", [False, True])
def test_unusable_data_is_refused_with_the_cause(X, cause, given):
    init = np.eye(2)[:, : np.shape(X)[1]] if given else "k-means++"
    with pytest.raises(ValueError, match=cause):
        bm.KMeans(2, init=init).fit(X)


@pytest.mark.parametrize(
    "options",
    [
        {"n_clusters": 0},
        {"n_init": 0},
        {"max_iter": 1.5},
        {"tol": -1},
        {"init": "best"},
        {"init": np.eye(2)},
        {"init": [[np.nan] * 3] * 8},
    ],
)
def test_bad_options_are_named(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        bm.KMeans(**options).fit(blobs()[0])


def test_threads_and_the_global_seed_change_nothing(monkeypatch):
    X, fits = np.random.default_rng(0).random((80_000, 8)), []
    for threads in 1, 3:
        monkeypatch.setenv("OMP_NUM_THREADS", str(threads))
        np.random.seed(threads)  # noqa: NPY002
        fits.append(bm.KMeans(30, n_init=3, max_iter=15).fit(X))
    np.testing.assert_array_equal(fits[0].labels_, fits[1].labels_)
    np.testing.assert_array_equal(fits[0].cluster_centers_, fits[1].cluster_centers_)
    np.testing.assert_array_equal(fits[0].inertias_, fits[1].inertias_)


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_columns_are_matched_by_name(frame):
    X = frame(dict(zip("abc", blobs()[0].T, strict=True)))
    fit = pickle.loads(pickle.dumps(bm.KMeans(3).fit(X)))
    np.testing.assert_array_equal(fit.predict(X[["c", "a", "b"]]), fit.labels_)
    again = bm.KMeans(3, init=pd.DataFrame(fit.cluster_centers_, columns=list("abc"))[["b", "c", "a"]]).fit(X)
    np.testing.assert_array_equal(again.labels_, fit.labels_)
    with pytest.raises(ValueError, match="lacks the columns"):
        fit.transform(X[["a", "b"]])


def test_cutting_the_work_into_short_calls_changes_nothing(monkeypatch):
    X = np.random.default_rng(0).standard_normal((1500, 4))
    whole = bm.KMeans(25).fit(X)
    monkeypatch.setattr(kmeans, "_KERNEL_WORK", 1)
    np.testing.assert_array_equal(bm.KMeans(25).fit(X).cluster_centers_, whole.cluster_centers_)
