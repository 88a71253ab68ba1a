import numpy as np
import pytest
from scipy.special import softmax
from sklearn.datasets import load_iris
from sklearn.metrics import adjusted_rand_score

import bayesmix as bm
from tests.incomplete import marginal_joint, marginal_log_densities, punched, with_outliers
from tests.support import blobs, same_partition

X, LABELS = with_outliers(*blobs((130, 90, 50), d=3, gap=8), 30)


@pytest.fixture(scope="module")
def fit():
    return bm.GaussianMixture(range(1, 6), noise=True).fit(X)


@pytest.mark.parametrize(
    ("d", "k", "share"), [(1, 2, 0), (2, 3, 0), (2, 4, 0), (5, 3, 0), (8, 4, 0), (5, 3, 0.1)]
)
def test_the_true_number_is_found_among_a_tenth_of_uniform_outliers(d, k, share):
    rows, labels = with_outliers(*blobs([1620 // k] * k, d=d, gap=10, seed=d + k), 180)
    found = bm.GaussianMixture(range(1, 8), noise=True).fit(punched(rows, share))
    assert found.n_components_ == k
    assert found.weights_[-1] == pytest.approx(0.1, abs=0.03)
    assert adjusted_rand_score(labels[:1620], found.labels_[:1620]) > 0.9


# mclust's me() on iris, from the species with every tenth row as noise, and Vinv = 1 / 60.
MCLUST = [
    ("EII", {}, -361.3813, 807.9435, 0.17423),
    ("VII", {}, -348.9491, 793.1002, 0.17148),
    ("EEI", {}, -338.1100, 776.4328, 0.14727),
    ("VEI", {}, -324.3232, 758.8803, 0.12236),
    ("EVI", {}, -314.7730, 759.8226, 0.11752),
    ("VVI", {}, -298.7008, 737.6994, 0.09254),
    ("EEE", {}, -255.4023, 641.0810, 0.02993),
    ("VEE", {}, -236.3399, 612.9775, 0.01199),
    ("EVE", {}, -233.1784, 626.6972, 0.02491),
    ("VVE", {}, -215.0254, 600.4124, 0.01438),
    ("EEV", {}, -209.9273, 610.2588, 0.02665),
    ("VEV", {}, -186.0733, 572.5720, 0.00000),
    ("EVV", {}, -205.5444, 631.5568, 0.02734),
    ("VVV", {}, -180.1855, 590.8602, 0.00000),
    ("EEE", {"equal_weights": True}, -255.4094, 631.0741, 0.02952),
    ("VVV", {"prior": "fraley-raftery"}, -192.6953, 615.8798, 0.00000),
]


@pytest.mark.parametrize(("family", "options", "log_likelihood", "bic", "noise"), MCLUST)
def test_mclusts_fit_is_reproduced_from_the_same_start_and_volume(
    family, options, log_likelihood, bic, noise
):
    iris, species = load_iris(return_X_y=True)
    start = np.where(np.arange(150) % 10 == 0, -1, species)
    found = bm.GaussianMixture(family=family, init=start, noise=True, noise_volume=60, tol=1e-13, **options)
    found.fit(iris)
    assert found.noise_volume_ == pytest.approx(60)
    assert found.bic_ + 2 * found.log_likelihood_ == pytest.approx(bic + 2 * log_likelihood, abs=1e-3)
    if family == "VVE":  # Its M-step has several optima, and mclust ends on a lower one.
        assert found.log_likelihood_ > log_likelihood
        return
    assert found.log_likelihood_ == pytest.approx(log_likelihood, abs=1e-3)
    assert found.weights_[-1] == pytest.approx(noise, abs=1e-4)


def test_the_noise_is_last_and_rows_account_for_all_probability(fit):
    assert (fit.n_components_, fit.means_.shape, fit.covariances_.shape) == (3, (3, 3), (3, 3, 3))
    assert fit.weights_.sum() == pytest.approx(1)
    np.testing.assert_allclose(fit.noise_box_, [X.min(axis=0), X.max(axis=0)])
    np.testing.assert_allclose(fit.membership_, softmax(marginal_joint(X, fit), axis=1), atol=1e-10)
    np.testing.assert_allclose(fit.membership_[np.arange(len(X)), fit.labels_], 1 - fit.uncertainty_)
    assert (fit.labels_ == LABELS).mean() > 0.97
    assert (fit.predict(X) == fit.labels_).all()
    assert fit.bic(X) == pytest.approx(fit.bic_)
    table = fit.membership_table(X)
    assert list(table) == ["cluster", "uncertainty", "p0", "p1", "p2", "p_noise"]
    assert (table["cluster"] == fit.labels_).all()
    assert fit.summary().tables["Components"].loc["noise", "rows"] == (fit.labels_ == -1).sum()


def test_new_rows_may_be_far_away_or_incomplete(fit):
    assert fit.predict([[1e4, 0, 0]]) == -1
    rows = punched(X, 0.4)
    np.testing.assert_allclose(fit.score_samples(rows), marginal_log_densities(rows, fit), atol=1e-10)


def test_samples_hold_uniform_noise(fit):
    rows, labels = fit.sample(50_000)
    assert (labels == -1).mean() == pytest.approx(fit.weights_[-1], abs=0.005)
    low, high = fit.noise_box_
    places = (rows[labels == -1] - low) / (high - low)
    np.testing.assert_allclose(np.quantile(places, [0, 0.25, 1], axis=0).T, [[0, 0.25, 1]] * 3, atol=0.02)


@pytest.mark.parametrize("options", [{"prior": "auto"}, {"algorithm": "cem"}, {"equal_weights": True}])
def test_other_estimates_take_noise(options):
    found = bm.GaussianMixture(3, noise=True, **options).fit(X)
    assert found.weights_.sum() == pytest.approx(1)
    assert adjusted_rand_score(LABELS, found.labels_) > 0.95


def test_the_likelihood_never_falls():
    start = np.arange(len(X)) // 100
    fits = [
        bm.GaussianMixture(family="VVV", init=start, noise=True, tol=0, max_iter=n).fit(X)
        for n in range(1, 25)
    ]
    assert np.diff([fit.log_likelihood_ for fit in fits]).min() > -1e-9


@pytest.mark.parametrize("algorithm", ["em", "cem"])
def test_clean_data_keep_their_clusters(algorithm):
    rows, labels = blobs(gap=10)
    found = bm.GaussianMixture(range(1, 6), noise=True, algorithm=algorithm).fit(rows)
    assert same_partition(labels, found.labels_)
    assert found.weights_[-1] < 0.01


def test_a_small_tight_cluster_is_not_left_in_the_noise():
    rows, labels = with_outliers(*blobs((12_000, 8000, 100), d=3, gap=10), 2000)
    found = bm.GaussianMixture(range(1, 5), family="VVV", noise=True).fit(rows)
    assert found.n_components_ == 3
    assert (found.labels_[labels == 2] == 2).mean() > 0.8


def test_one_cluster_beside_noise_is_found_but_may_not_collapse_onto_ties():
    rows, labels = with_outliers(*blobs((270,)), 30)
    found = bm.GaussianMixture(range(1, 4), family="VVV", noise=True).fit(rows)
    assert (found.labels_ == labels).mean() > 0.97

    values = np.r_[np.repeat([4.9, 5, 5.1], [22, 300, 22]), np.arange(100) / 10]
    with pytest.warns(UserWarning, match="rests on the ties"):
        held = bm.GaussianMixture(1, noise=True, prior=bm.Prior(5, 0.01, 3, 0.01)).fit(values)
    assert held.covariances_.item() > 0.1**2 / 4


def test_units_change_nothing():
    fits = [
        bm.GaussianMixture(3, family="VVV", noise=True).fit(X * unit) for unit in (1, [1e-130, 1e-130, 1e-99])
    ]
    assert (fits[0].labels_ == fits[1].labels_).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"noise": LABELS == -1}, "label them -1 in init"),
        ({"noise": True, "noise_volume": 0}, "positive number"),
        ({"noise_volume": 5}, "Pass noise=True"),
        ({"noise": True, "init": np.full(len(X), -1)}, "every row as noise"),
        ({"noise": True, "init": LABELS, "n_components": 4}, "init has 3 groups"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        bm.GaussianMixture(**options).fit(X)
