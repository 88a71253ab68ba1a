from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from scipy.cluster import hierarchy
from sklearn.utils.estimator_checks import parametrize_with_checks

import bayesmix as bm
from tests.support import blobs, same_partition

FAMILIES = "EII", "VII", "EEE", "VVV"


def brute_force(X, family):
    """Try every pair at every step. Yields each merge's cost and the labels after it."""
    n, d = X.shape

    def scatter(rows):
        return (X[rows] - X[rows].mean(axis=0)).T @ (X[rows] - X[rows].mean(axis=0))

    total = np.trace(scatter(list(range(n))))

    def term(rows):
        W, size = scatter(rows), len(rows)
        volume = np.linalg.det(W / size) if family == "VVV" and size > d else 0
        return size * np.log(volume + (np.trace(W) + total / (n * d)) / size)

    def cost(a, b):
        rise = scatter(a + b) - scatter(a) - scatter(b)
        if family == "EEE" and np.linalg.matrix_rank(pooled) == d:
            return np.linalg.slogdet(pooled + rise)[1] - np.linalg.slogdet(pooled)[1]
        if family in ("EII", "EEE"):
            return np.trace(rise) / (total if family == "EEE" else 1)
        return term(a + b) - term(a) - term(b)

    groups, labels = [[row] for row in range(n)], np.arange(n)
    while len(groups) > 1:
        pooled = sum(map(scatter, groups))
        least, a, b = min((cost(a, b), a, b) for a, b in combinations(groups, 2))
        groups = [group for group in groups if group not in (a, b)] + [a + b]
        labels[b] = labels[a[0]]
        yield least, labels


@pytest.mark.parametrize(("d", "scale"), [(1, 1), (2, 1), (3, 100), (4, 0.01)])
@pytest.mark.parametrize("family", FAMILIES)
def test_merges_equal_brute_force(family, d, scale):
    X = blobs((16, 11, 8), d, gap=3, seed=d)[0] * scale
    tree = bm.ModelHierarchy(family).fit(X)
    for step, (cost, labels) in enumerate(brute_force(X, family)):
        assert tree.merge_costs_[step] == pytest.approx(cost, rel=1e-6)
        assert same_partition(tree.cut(len(X) - 1 - step), labels)


@pytest.mark.parametrize("family", ["EII", "VII"])
def test_partitions_equal_mclust(shared, dataset, family):
    theirs = pd.read_csv(shared / "reference/mclust_hierarchy.csv")
    tree = bm.ModelHierarchy(family).fit(dataset("lecture")[0])
    assert all(same_partition(tree.cut(k), theirs[f"{family}_{k}"]) for k in range(2, 10))


@pytest.mark.parametrize("family", FAMILIES)
def test_scipy_cuts_the_linkage_as_we_do(family):
    X = blobs()[0].round()
    tree = bm.ModelHierarchy(family).fit(X)
    assert hierarchy.is_valid_linkage(tree.linkage_)
    assert hierarchy.is_monotonic(tree.linkage_)
    assert len(hierarchy.dendrogram(tree.linkage_, no_plot=True)["leaves"]) == len(X)
    for k in range(1, len(np.unique(X, axis=0)) + 1):
        assert same_partition(hierarchy.fcluster(tree.linkage_, k, "maxclust"), tree.cut(k))


@pytest.mark.parametrize("family", FAMILIES)
def test_weights_count_as_repeated_rows(family):
    X, _ = blobs(gap=3)
    weights = np.random.default_rng(0).integers(0, 4, len(X))
    weighted = bm.ModelHierarchy(family).fit(X, sample_weight=weights)
    repeated = bm.ModelHierarchy(family).fit(X.repeat(weights, axis=0))
    assert all(same_partition(weighted.cut(k).repeat(weights), repeated.cut(k)) for k in range(2, 12))


@pytest.mark.parametrize("family", FAMILIES)
def test_a_shift_or_a_shuffle_changes_nothing(family):
    X, _ = blobs(gap=3)
    order = np.random.default_rng(0).permutation(len(X))
    moved = bm.ModelHierarchy(family).fit(X[order, ::-1] + 1e8)
    assert same_partition(moved.cut(4), bm.ModelHierarchy(family).fit(X).cut(4)[order])


def test_more_clusters_than_distinct_rows_are_refused():
    with pytest.raises(ValueError, match="only 2 distinct rows"):
        bm.ModelHierarchy(n_clusters=5).fit(np.tile([[0, 0], [1, 2]], (50, 1)))


def test_too_many_rows_are_refused_at_once():
    with pytest.raises(ValueError, match="at most 200,000"):
        bm.ModelHierarchy().fit(np.arange(200_001))


@parametrize_with_checks([bm.ModelHierarchy()])
def test_scikit_learn_conventions(estimator, check):
    check(estimator)
