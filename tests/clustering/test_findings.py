"""What `Clustering` finds in simulated tables whose groups are known."""

import numpy as np
import pytest
from sklearn.datasets import load_digits, load_iris, make_blobs
from sklearn.metrics import adjusted_rand_score

import bayesmix as bm


def normal(n, d, seed=0):
    return np.random.default_rng(seed).standard_normal((n, d))


def population(kind, n, seed):
    random, mixing = np.random.default_rng([1, seed]), np.array([[1, 0.5, 0], [0, 1, 0.5], [0, 0, 1]])
    return {
        "normal": normal(n, 3, seed) @ mixing,
        "gamma": random.gamma(2, size=(n, 3)) @ mixing,
        "lognormal": np.exp(normal(n, 3, seed) @ mixing),
        "t": normal(n, 3, seed) @ mixing / np.sqrt(random.chisquare(3, (n, 1))),
    }[kind]


@pytest.mark.slow
def test_skew_and_tails_make_no_clusters_in_nine_runs_of_ten():
    kinds, sizes = ["normal", "gamma", "lognormal", "t"], [150, 150, 300, 600, 1500]
    fits = [bm.Clustering().fit(population(kind, n, seed)) for kind in kinds for seed, n in enumerate(sizes)]
    assert np.mean([fit.n_clusters_ == 1 for fit in fits]) >= 0.9
    assert "One cluster" in str(fits[-1].summary())


@pytest.mark.parametrize("shape", [(2, 2), (2, 3), (4, 3), pytest.param((5, 5), marks=pytest.mark.slow)])
def test_clusters_well_apart_are_sure_although_fewer_would_be_stable_too(shape):
    centres = 9 * np.indices(shape).reshape(2, -1).T
    X, truth = make_blobs(60 * len(centres), centers=centres, random_state=0)
    fit = bm.Clustering().fit(X)
    assert adjusted_rand_score(truth, fit.labels_) > 0.99
    assert (fit.uncertainty_ < 0.05).mean() > 0.9


def test_a_cluster_of_two_percent_is_kept():
    truth = np.repeat([0, 1, 2], [600, 380, 20])
    fit = bm.Clustering().fit(normal(1000, 4) + 8 * np.eye(4)[truth])
    np.testing.assert_array_equal(fit.labels_, truth)


def test_heavy_tailed_groups_take_several_components_but_are_one_cluster_each():
    truth = np.arange(900) % 3
    X = normal(900, 3) / np.sqrt(np.random.default_rng(1).chisquare(3, (900, 1)) / 3) + 7 * np.eye(3)[truth]
    fit = bm.Clustering().fit(X)
    assert bm.GaussianMixture(family="VII").fit(X).n_components_ > 3
    assert fit.n_clusters_ == 3
    assert adjusted_rand_score(truth, fit.labels_) > 0.9


def test_one_absurd_value_is_no_cluster():
    truth = np.arange(400) % 2
    X = normal(400, 2) + np.outer(truth, [7, 0])
    X[0] = 9999999999
    fit = bm.Clustering().fit(X)
    assert fit.n_clusters_ == 2
    assert adjusted_rand_score(truth, fit.labels_) > 0.97


@pytest.mark.parametrize("shape", [(2, 2), (5, 3), (20, 25), (40, 2)])
def test_a_few_rows_of_noise_are_one_cluster(shape):
    assert bm.Clustering().fit(normal(*shape)).n_clusters_ == 1


def test_iris_has_two_species_or_three():
    X, species = load_iris(return_X_y=True)
    fit = bm.Clustering().fit(X)
    assert (fit.n_clusters_probability_[[2, 3]] > 0.1).all()
    partitions = fit.labels_, fit.alternatives_[0].labels
    assert max(adjusted_rand_score(species, labels) for labels in partitions) > 0.85
    assert "could also be" in str(fit.summary())


@pytest.mark.slow
def test_ten_clusters_of_digits_beat_k_means():
    X, digits = load_digits(return_X_y=True)
    with pytest.warns(UserWarning, match="constant"):
        assert adjusted_rand_score(digits, bm.Clustering(10).fit(X).labels_) > 0.7
