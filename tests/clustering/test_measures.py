import numpy as np
import pytest
from scipy import stats
from sklearn.metrics import adjusted_rand_score, jaccard_score

from bayesmix.clustering.agreement import adjusted_rand, jaccard, overlaps, translation
from bayesmix.clustering.merging import Geometry, clusters_of

RANDOM = np.random.default_rng(0)


def geometry(values):
    return Geometry(values, np.ones(len(values)), np.zeros(values.shape[1]))


def test_agreement_is_scikit_learns():
    first = RANDOM.integers(3, size=5000)
    second = np.where(RANDOM.random(5000) < 0.3, 3, first)
    table = overlaps([first], [second], np.ones(5000))[0, 0]
    assert adjusted_rand(table) == pytest.approx(adjusted_rand_score(first, second), abs=1e-3)
    np.testing.assert_allclose(jaccard(table), jaccard_score(first, second, average=None)[:3], atol=1e-5)


def test_a_cluster_that_covers_two_is_shared_by_their_sizes():
    shares = translation(np.array([[0.49, 0.01, 0.0], [0.01, 0.3, 0.1]]))
    np.testing.assert_allclose(shares, [[1, 0, 0], [0, 0.75, 0.25]])


def test_separation_and_valley_are_those_of_two_normal_groups():
    labels = np.arange(40_000) % 2
    values = (RANDOM.standard_normal((40_000, 3)) + np.outer(labels, [4, 0, 0])) @ RANDOM.random((3, 3))
    found = geometry(values)
    sums = found.sums(np.eye(2)[labels])
    assert found.separations(sums)[0, 1] == pytest.approx(4, abs=0.05)
    smoothed = stats.norm(scale=np.sqrt(1 + 1.2**2 / 6))  # The triangular kernel adds this variance.
    expected = 2 * smoothed.pdf(2) / (smoothed.pdf(0) + smoothed.pdf(4))
    np.testing.assert_allclose(found.fills(sums, labels, np.array([1, 0])), expected, atol=0.03)


def test_only_normal_groups_look_normal():
    one = np.ones((1000, 1))
    assert geometry(RANDOM.standard_normal((1000, 3))).look_normal(one)
    for values in RANDOM.gamma(8, size=(1000, 3)), RANDOM.standard_t(6, (1000, 3)), RANDOM.random((1000, 3)):
        assert not geometry(values).look_normal(one)


def test_a_thin_background_joins_one_cluster_and_ties_none_together():
    separations = np.array([[np.inf, 8, 1.5], [8, np.inf, 1], [1.5, 1, np.inf]])
    heights = np.array([0.0, -1, -5])
    assert clusters_of(separations, heights, None).tolist() == [0, 1, 1]
    assert clusters_of(separations, heights, [1]).tolist() == [0, 0, 0]
    assert clusters_of(separations, heights, [3, 5]).tolist() == [0, 1, 2]
    assert clusters_of(separations, heights, [4]) is None
