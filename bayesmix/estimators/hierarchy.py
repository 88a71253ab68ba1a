"""Model-based hierarchical clustering."""

from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClusterMixin
from sklearn.utils.validation import check_is_fitted

from bayesmix.data.sample import group_equal_rows
from bayesmix.data.table import ALL_EQUAL
from bayesmix.estimators import checks
from bayesmix.estimators.fitted import all_or_nothing
from bayesmix.estimators.training import Training
from bayesmix.fitting.agglomeration import HIERARCHY_FAMILIES, agglomerate, cut
from bayesmix.runtime.arrays import Floats, Ints

MAX_ROWS = 200_000
# VVV keeps a d x d scatter for every row.
MAX_SCATTER_BYTES = 4 * 2**30


class ModelHierarchy(ClusterMixin, BaseEstimator):
    """Agglomeration that merges the two clusters whose union costs the least likelihood.

    Equal rows are merged first. The columns are used as they are, so put them on one scale.

    Parameters
    ----------
    family : {"VVV", "EEE", "VII", "EII"}, default "VVV"
        The clusters' covariances: any, all the same, spheres, or equal spheres (Ward's method).
    n_clusters : int, default 2
        Where `labels_` cuts the tree. `cut` gives any other level.

    Attributes
    ----------
    linkage_ : ndarray of shape (n - 1, 4)
        The tree in SciPy's format. A merge's height is the sum of the positive costs so far.
    merge_costs_ : ndarray of shape (n - 1,)
        How much each merge raised the criterion. These can be negative and out of order.
    labels_ : ndarray of shape (n,)
        Each row's cluster, out of `n_clusters`.

    Examples
    --------
    >>> tree = bm.ModelHierarchy("EII").fit([[0], [1], [2], [10], [11], [16]])
    >>> tree.cut(3).tolist()
    [0, 0, 0, 1, 1, 2]
    """

    def __init__(self, family: str = "VVV", *, n_clusters: int = 2) -> None:
        self.family = family
        self.n_clusters = n_clusters

    @all_or_nothing
    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Build the tree.

        Parameters
        ----------
        X : array or frame of shape (n, d)
            At most 200,000 rows, with no missing cells.
        y : ignored
            Pipelines pass it.
        sample_weight : array of shape (n,), optional
            A row counts as that many copies of itself.

        Returns
        -------
        ModelHierarchy
            The estimator itself.
        """
        family = checks.one_of("family", self.family, HIERARCHY_FAMILIES)
        table, weights = checks.training_rows(X, y, sample_weight)
        n, d = table.values.shape
        if n > MAX_ROWS:
            raise ValueError(f"X has {n:,} rows, and a hierarchy takes at most {MAX_ROWS:,}. Use a sample.")
        if 8 * d * d * {"VVV": n, "EEE": 4}.get(family, 0) > MAX_SCATTER_BYTES:
            raise ValueError(
                f"{family} on {n:,} x {d:,} needs over 4 GB. Use family='VII', or fewer features."
            )

        leaves, pooled, early = _pool_equal_rows(table.values, weights)
        if len(leaves) == 1:
            raise ValueError(ALL_EQUAL)
        _check_level("n_clusters", self.n_clusters, len(leaves))
        distinct = table.values[leaves]
        if (spread := float(np.ptp(distinct, axis=0).max())) < 1e-140:
            raise ValueError("X varies by less than 1e-140. Rescale it.")
        if not (1e-290 < float(pooled.max()) * spread**2 < 1e290 and pooled.max() > 1e-140):
            raise ValueError(
                "The weighted squares of X leave the range of float64. Rescale X or the weights."
            )
        merges, costs = agglomerate(distinct, pooled, family)

        # The rows that joined another first take the first merges, at no cost.
        nodes, pairs = np.arange(n), np.empty((n - 1, 2), np.int64)
        for step, (leaf, row) in enumerate(early):
            pairs[step], nodes[leaf] = (nodes[leaf], row), n + step
        pairs[len(early) :] = np.append(nodes[leaves], np.arange(n + len(early), 2 * n - 1))[merges]
        self.merge_costs_ = np.append(np.zeros(len(early)), costs)
        self.linkage_ = _linkage(np.sort(pairs, axis=1), self.merge_costs_, len(early))
        self._weights, self._n_distinct = np.array(weights), len(leaves)
        Training.of(table).attach_to(self)
        self.labels_ = self.cut(self.n_clusters)
        return self

    def cut(self, k: int) -> Ints:
        """Cut the tree into `k` clusters.

        Parameters
        ----------
        k : int
            The number of clusters, from 1 to the number of distinct rows.

        Returns
        -------
        ndarray of shape (n,)
            Each fitted row's cluster. They are numbered from 0 by falling weight.
        """
        check_is_fitted(self)
        k = _check_level("k", k, self._n_distinct)
        n, merges = len(self._weights), self.linkage_[:, :2].astype(np.int64, order="C")
        # Each node but the root is merged once, after it is made.
        once = len(merges) == n - 1 and np.array_equal(np.sort(merges, None), np.arange(2 * n - 2))
        if not (once and (merges.max(axis=1) < np.arange(n, 2 * n - 1)).all()):
            raise ValueError("linkage_ was edited, and is no longer a tree of the fitted rows. Fit again.")
        labels = np.empty(n, np.int64)
        cut(merges, k, labels)
        return np.argsort(np.argsort(-np.bincount(labels, self._weights), kind="stable"))[labels]


def _check_level(name: str, k: Any, n_distinct: int) -> int:
    if checks.whole_number(name, k) > n_distinct:
        raise ValueError(
            f"{name}={k}, but the data have only {n_distinct} distinct rows. Ask for fewer clusters."
        )
    return int(k)


def _pool_equal_rows(values: Floats, weights: Floats) -> tuple[Ints, Floats, list[tuple[int, int]]]:
    """A row for each distinct value, its pooled weight, and (that row, another) for the rest.

    A row of no weight goes with the nearest row that has some.
    """
    rows, idle = np.flatnonzero(weights), np.flatnonzero(weights == 0)
    order, firsts = group_equal_rows(values[rows], weights[rows])
    order = rows[order]
    leaves = order[firsts]
    owners = np.repeat(leaves, np.diff(firsts, append=len(order)))
    early = list(zip(owners[owners != order].tolist(), order[owners != order].tolist(), strict=True))
    if len(idle):
        from scipy.spatial import KDTree

        early += zip(
            leaves[KDTree(values[leaves]).query(values[idle])[1]].tolist(), idle.tolist(), strict=True
        )
    return leaves, np.add.reduceat(weights[order], firsts), early


def _linkage(pairs: Ints, costs: Floats, n_free: int) -> Floats:
    sizes = [1] * (len(pairs) + 1)
    for a, b in pairs.tolist():
        sizes.append(sizes[a] + sizes[b])
    rises = np.maximum(costs, 0)
    # Heights must rise strictly for SciPy's fcluster to reach every number of clusters.
    rises[n_free:] += 1e-12 * (rises.sum() or 1)
    return np.column_stack([pairs, np.cumsum(rises), sizes[len(pairs) + 1 :]])
