"""Inputs that trip other mixture libraries."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.metrics import adjusted_rand_score

import bayesmix as bm
from tests.support import blobs, same_partition

SCALE_FREE = "EEI", "VEI", "EVI", "VVI", "EEE", "VEE", "EVV", "VVV"


def search(X, weights=None, **options):
    return bm.GaussianMixture(**options).fit(X, sample_weight=weights)


def same_model(fit, other):
    return (fit.family_, fit.n_components_) == (other.family_, other.n_components_)


@pytest.fixture(scope="module")
def plain():
    X, _ = blobs(gap=5)
    return X, search(X)


@pytest.mark.parametrize(
    "change",
    [
        lambda X: X + 1e8,
        lambda X: (X + 1e4).astype(np.float32),
        lambda X: (X * 1000).round().astype(int),
        lambda X: X * 1e-6,
        lambda X: X * 1e6,
        lambda X: X * 1e-120,
        lambda X: X * 1e120,
    ],
)
@pytest.mark.parametrize("prior", [None, "auto"])
def test_origin_scale_and_number_type_change_nothing(plain, change, prior):
    fit, other = search(plain[0], prior=prior), search(change(plain[0]), prior=prior)
    assert same_model(fit, other)
    assert same_partition(fit.labels_, other.labels_)


def test_a_shift_moves_only_the_means(plain):
    X, fit = plain
    shifted = search(X + 1e8)
    np.testing.assert_allclose(shifted.means_ - 1e8, fit.means_, atol=1e-4)
    np.testing.assert_allclose(shifted.covariances_, fit.covariances_, atol=1e-4)


def test_groups_on_a_narrow_column_are_found_beside_wide_noise():
    random, labels = np.random.default_rng(0), np.arange(300) % 2
    X = np.column_stack([8 * labels + random.standard_normal(300), 1000 * random.standard_normal(300)])
    assert same_partition(search(X).labels_, labels)


@pytest.mark.parametrize("family", SCALE_FREE)
def test_rescaling_a_column_changes_nothing(family):
    X, _ = blobs(gap=3)
    fit, other = search(X, family=family), search(X * [1, 1000, 1], family=family)
    gaps = other.selection_.bic - fit.selection_.bic - 2 * len(X) * np.log(1000)
    assert gaps.abs().max() < 1e-3
    assert same_partition(fit.labels_, other.labels_)


@pytest.mark.parametrize("options", [{}, {"family": "VVV", "n_components": 3}])
@pytest.mark.parametrize("seed", range(4))
def test_long_thin_parallel_clusters_are_found(seed, options):
    random, labels = np.random.default_rng(seed), np.arange(450) % 3
    X = (random.standard_normal((450, 2)) * [10, 0.15] + np.outer(labels, [0, 1])) @ [[0.8, 0.6], [-0.6, 0.8]]
    fit = search(X, **options)
    assert fit.n_components_ == 3
    assert fit.log_likelihood_ >= search(X, family=fit.family_, init=labels).log_likelihood_ - 1e-4


def test_the_default_fit_of_overlapping_groups_has_converged():
    random = np.random.default_rng(0)
    x = np.append(random.normal(0, 1, 300), random.normal(2, 1, 100))
    fit, tight = (
        search(x, n_components=2, family="V"),
        search(x, n_components=2, family="V", tol=0, max_iter=5000),
    )
    assert tight.n_iter_ == 5000
    assert fit.log_likelihood_ > tight.log_likelihood_ - 1e-4
    np.testing.assert_allclose(fit.means_, tight.means_, atol=0.01)


@pytest.mark.parametrize("seed", range(4))
def test_shuffling_rounded_data_changes_nothing(seed):
    X = blobs((90, 70, 40), d=4, gap=2.5, seed=seed)[0].round(1)
    random = np.random.default_rng(seed)
    rows, columns = random.permutation(len(X)), random.permutation(4)
    fit, other = search(X), search(X[rows][:, columns])
    assert same_model(fit, other)
    assert same_partition(fit.labels_[rows], other.labels_)


def test_ties_and_an_outlier_buy_no_component():
    random = np.random.default_rng(0)
    X = np.vstack([random.standard_normal((200, 2)), np.full((30, 2), 0.5), [[60, 60]]])
    fit = search(X)
    assert np.isfinite(fit.membership_).all()
    assert np.linalg.eigvalsh(fit.covariances_).min() > 0.01
    failed = fit.selection_.query("status != 'ok'")
    assert failed.bic.isna().all()
    assert failed.status.str.contains("tied|few rows").any()


@pytest.mark.parametrize("prior", [None, "auto"])
@pytest.mark.parametrize("seed", range(3))
def test_survey_items_from_one_population_give_one_component(seed, prior):
    random = np.random.default_rng(seed)
    X = np.clip(
        3 + 0.6 * random.standard_normal((400, 1)) + 0.7 * random.standard_normal((400, 4)), 1, 5
    ).round()
    assert search(X, prior=prior).n_components_ == 1


def test_two_repeated_points_are_two_components_of_finite_likelihood():
    X = np.tile([[0.0, 0.0], [1.0, 2.0]], (500, 1))
    with pytest.warns(UserWarning, match="rests on the ties"):
        fit = search(X, n_components=2)
    assert same_partition(fit.labels_, X[:, 0])
    assert fit.score(X) < np.log(1 / 2 / 2)  # Half the probability, over a cell of 1 by 2.
    with pytest.raises(ValueError, match="only 2 distinct rows"):
        search(X, n_components=5)


def test_a_large_tight_cluster_survives():
    random = np.random.default_rng(0)
    X = np.vstack([random.standard_normal((300, 3)), 1 + 0.001 * random.standard_normal((40, 3))])
    assert same_partition(search(X).labels_, np.arange(340) < 300)


@pytest.mark.parametrize(("d", "counts"), [(500, None), (10, 5)])
def test_what_few_rows_cannot_estimate_is_skipped_with_its_reason(d, counts):
    fit = search(np.random.default_rng(0).standard_normal((20, d)), n_components=counts)
    assert fit.selection_.query("family == 'VVV'").status.str.contains("too few rows").all()
    assert np.isfinite(fit.bic_)


def test_constant_and_dependent_columns_are_left_out(plain):
    X, fit = plain
    frame = pd.DataFrame(X, columns=list("abc")).assign(total=lambda t: t.a + t.c)
    frame.insert(1, "same", 0.1)
    with pytest.warns(
        UserWarning, match=r"'same' \(constant\); 'total' \(a linear combination of 'a', 'c'\)"
    ):
        other = search(frame)
    assert other.columns_ == ("a", "b", "c")
    assert other.bic_ == pytest.approx(fit.bic_)
    assert (other.predict(frame) == fit.labels_).all()


def test_distant_clusters_do_not_pass_for_dependent_columns():
    X = np.random.default_rng(0).standard_normal((200, 2))
    X[100:] += 1e7
    fit = search(X)
    assert fit.means_.shape == (2, 2)


@pytest.mark.parametrize("estimator", [bm.GaussianMixture(), bm.ModelHierarchy()])
@pytest.mark.parametrize(
    ("X", "message"),
    [
        (np.empty((0, 3)), "no rows"),
        ([[1, 2, 3]], "one row"),
        (np.ones((9, 2)), "All rows of X are equal"),
        ([[1, 2], [3, np.inf], [5, 6]], "infinity at row 1, column 1"),
        (
            pd.DataFrame({"a": [1, 2, 3], "b": [1, "<0.5", 2]}, index=list("xyz")),
            "'<0.5' at row 'y', column 'b'",
        ),
        (pl.DataFrame({"a": [1, 2, 3], "b": ["1", "2", "n/a"]}), "'n/a' at row 2, column 'b'"),
        (
            pd.DataFrame({"a": [1, 2], "day": pd.to_datetime(["2020-01-01", "2020-02-01"])}),
            "'day' holds dates",
        ),
        (np.ones((4, 3, 2)), "rows x features"),
    ],
)
def test_unusable_input_is_named(estimator, X, message):
    with pytest.raises(ValueError, match=message):
        estimator.fit(X)


@pytest.mark.parametrize("prior", [None, "auto", "fraley-raftery"])
def test_weights_count_as_repeated_rows(prior):
    X, _ = blobs(gap=4)
    weights = np.random.default_rng(0).integers(0, 3, len(X))
    options = {"prior": prior, "n_components": 3}
    weighted, repeated = search(X, weights, **options), search(X.repeat(weights, axis=0), **options)
    np.testing.assert_allclose(weighted.selection_.bic, repeated.selection_.bic, rtol=1e-9)
    assert (weighted.labels_.repeat(weights) == repeated.labels_).all()


def test_rows_of_no_weight_influence_nothing(plain):
    X, fit = plain
    other = search(np.vstack([np.full((5, 3), 1e100), X]), np.arange(len(X) + 5) >= 5)
    np.testing.assert_allclose(other.selection_.bic, fit.selection_.bic)


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        ([1, -1, 1], "not negative"),
        ([1, 1], "one weight for each"),
        ([0, 0, 0], "zero"),
        ([0.2, 0.3, 0.5], "add up to 1"),
    ],
)
def test_bad_weights_are_refused(weights, message):
    with pytest.raises(ValueError, match=message):
        search([[1, 2], [2, 1], [4, 4]], weights)


@pytest.mark.parametrize(("n", "d"), [(60, 2), (200, 1), (300, 3), (500, 6)])
def test_one_blob_gives_one_component(n, d):
    assert search(np.random.default_rng(n).standard_normal((n, d))).n_components_ == 1


def test_every_result_describes_the_winning_start():
    X = np.random.default_rng(0).random((200, 2))
    fit = search(X, n_components=6)
    assert (fit.labels_ == fit.predict(X)).all()
    np.testing.assert_array_equal(fit.membership_, fit.predict_proba(X))
    assert fit.score(X) * len(X) == pytest.approx(fit.log_likelihood_)
    assert fit.bic(X) == pytest.approx(fit.bic_)


@pytest.mark.parametrize(
    ("sizes", "options"), [((150, 90), {}), ((30_000, 20_000), {"family": "VVV", "n_components": 4})]
)
def test_threads_and_the_global_seed_change_nothing(monkeypatch, sizes, options):
    X, fits = blobs(sizes, d=5, gap=3)[0], []
    for threads in 1, 2, 3:
        monkeypatch.setenv("OMP_NUM_THREADS", str(threads))
        np.random.seed(threads)  # noqa: NPY002
        fits.append(search(X, **options))
    for fit in fits[1:]:
        np.testing.assert_array_equal(fit.membership_, fits[0].membership_)
        pd.testing.assert_frame_equal(fit.selection_, fits[0].selection_, check_exact=True)


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_columns_are_matched_by_name(plain, frame):
    table = frame(dict(zip("abc", plain[0].T, strict=True)))
    fit = search(table)
    assert (fit.predict(table[["c", "a", "b"]]) == fit.labels_).all()
    with pytest.raises(ValueError, match=r"lacks the columns \['b'\]"):
        fit.predict(table[["a", "c"]])


@pytest.mark.parametrize(("share", "family"), [(0.005, None), (0.0003, "VVV")])
def test_a_rare_cluster_in_many_rows_is_found(share, family):
    X, labels = blobs((60_000, 39_500, int(100_000 * share)), gap=8)
    fit = search(X, family=family, n_components=range(1, 6))
    assert fit.n_components_ == 3
    assert adjusted_rand_score(fit.labels_ == 2, labels == 2) > 0.99


@pytest.mark.parametrize("family", ["EII", "VII", "VVI", "EEE", "VEV", "VVV"])
@pytest.mark.parametrize("centres", [(0, 1000), (0, 3, 1000)])
def test_the_default_prior_leaves_distant_groups_their_spread(centres, family):
    labels = np.repeat(np.arange(len(centres)), 100)
    X = np.random.default_rng(0).standard_normal((len(labels), 2)) + np.outer(
        np.array(centres)[labels], [1, 0]
    )
    fit = search(X, n_components=len(centres), family=family, prior="auto")
    spreads = np.sqrt(fit.covariances_.diagonal(0, 1, 2))[np.argsort(fit.means_[:, 0])]
    np.testing.assert_allclose(spreads, pd.DataFrame(X).groupby(labels).std(), rtol=0.15)
