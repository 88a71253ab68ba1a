import numpy as np
import pytest

from bayesmix.fitting import lloyd
from bayesmix.fitting.e_step import Block
from bayesmix.runtime.lanes import padded
from tests.support import blobs, same_partition


def as_view(X):
    view = np.zeros((X.shape[1], padded(len(X))))
    view[:, : len(X)] = X.T
    return view


def test_the_second_centre_is_drawn_by_weight_times_squared_distance():
    X, weights = np.array([[0.0], [1.0], [2.0], [4.0]]), np.array([1.0, 6.0, 0.0, 0.25])
    centres, drawn = np.empty((2, 1)), []
    for uniform in (np.arange(100) + 0.5) / 100:
        lloyd.spread_centres(as_view(X), weights, np.array([[0.0], [uniform]]), centres, 0, as_view(X)[0])
        drawn.append(centres[1, 0])
    assert (drawn.count(1.0), drawn.count(4.0)) == (60, 40)


def test_the_sums_of_blocks_add_up_to_those_of_all_rows():
    X, _ = blobs((400, 300, 200))
    weights, centres = np.random.default_rng(0).random(900), X[[0, 1, 500, 800, 801]]

    def sums(place):
        n, out = len(X[place]), np.empty((5, 4))
        rows = lloyd.Assignment(Block(X[place], weights[place]), np.zeros(n, np.int64), np.empty(n))
        rows.reassign(centres, np.zeros(5), True, out)
        return out, rows.labels

    whole, labels = sums(slice(None))
    np.testing.assert_allclose(sums(slice(333))[0] + sums(slice(333, None))[0], whole)
    for k in range(5):
        own = labels == k
        np.testing.assert_allclose(whole[k], [*weights[own] @ (X[own] - centres[k]), weights[own].sum()])


def test_transfers_end_where_no_single_move_lowers_the_inertia():
    random = np.random.default_rng(0)
    X, weights, labels = random.random((40, 3)), random.uniform(0.5, 3, 40), np.arange(40) % 5

    def means(labels):
        return np.array([np.average(X[labels == k], 0, weights[labels == k]) for k in range(5)])

    def inertia(labels):
        return weights @ ((X - means(labels)[labels]) ** 2).sum(axis=1)

    centres, sizes = means(labels), np.bincount(labels, weights)
    while lloyd.transfer(Block(X, weights), centres, sizes, labels):
        np.testing.assert_allclose(centres, means(labels))
    moved = [np.where(np.arange(40) == row, k, labels) for row in range(40) for k in range(5)]
    assert min(map(inertia, moved)) == pytest.approx(inertia(labels))


def test_a_rough_partition_finds_separate_groups_and_survives_too_few_rows():
    X, truth = blobs(gap=30.0)
    labels, uniforms = np.empty(len(X), np.int64), np.random.default_rng(0).random((3, 1))
    lloyd.rough_partition(as_view(X), Block(X, np.ones(len(X))), uniforms, 6, labels)
    assert same_partition(labels, truth)
    lloyd.rough_partition(as_view(X[:2]), Block(X[:2], np.ones(2)), uniforms, 6, labels[:2])
    assert sorted(labels[:2]) == [0, 1]
