"""k-means."""

from dataclasses import replace
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, ClusterMixin, TransformerMixin

from bayesmix.data.columns import column_ranges
from bayesmix.data.table import ALL_EQUAL, Table, as_table, as_weights
from bayesmix.estimators import checks
from bayesmix.estimators.fitted import Parameter, all_or_nothing
from bayesmix.estimators.lazy import lazily, per_row
from bayesmix.estimators.training import Training
from bayesmix.fitting import kmeans
from bayesmix.fitting.dask_rows import as_rows
from bayesmix.fitting.rows import Rows
from bayesmix.runtime.arrays import Floats, Ints
from bayesmix.runtime.notices import warn
from bayesmix.runtime.progress import progress

MAX_CLUSTERS = 100_000
_STARTS = 10
_LEAST_VARIANCE = 1e-280


class FewDistinctRowsWarning(UserWarning):
    """There were fewer distinct rows than clusters."""


class KMeans(ClassNamePrefixFeaturesOutMixin, TransformerMixin, ClusterMixin, BaseEstimator):
    """Lloyd's k-means, from several starts.

    Parameters
    ----------
    n_clusters : int, default 8
        With fewer distinct rows than this, each is a cluster, and a warning says how many.
    init : {"k-means++", "random"} or array of shape (K, d), default "k-means++"
        Given centres are the only start, and keep their order.
    n_init : int or "auto", default "auto"
        The number of starts; "auto" is 10. On large data they are compared on a sample.
    max_iter : int, default 300
        The most steps for one start.
    tol : float, default 0
        Stop once the centres' squared moves add up to this share of the features' mean variance.
        0 goes on until no row changes cluster.
    random_state : int, Generator or None, default 0
        The seed of the starts.

    Attributes
    ----------
    cluster_centers_ : ndarray of shape (K, d)
        The centres, by falling size unless `init` gave them.
    cluster_sizes_ : ndarray of shape (K,)
        The weight of each cluster's rows, which is never 0.
    labels_ : ndarray of shape (n,)
        Each row's nearest centre.
    inertia_ : float
        The weighted sum of squared distances to the nearest centre.
    inertias_ : ndarray of shape (starts,)
        The inertia that each start reached.
    row_names_ : Index or None
        The index of the fitted frame.
    n_iter_ : int
        The steps that the winning start took.
    converged_ : bool
        Whether that start stopped before `max_iter`.

    Examples
    --------
    >>> fit = bm.KMeans(2).fit([[0], [1], [2], [10], [12]])
    >>> fit.cluster_centers_.tolist(), fit.labels_.tolist()
    ([[1.0], [11.0]], [0, 0, 0, 1, 1])
    """

    cluster_centers_ = Parameter()
    cluster_sizes_ = Parameter()
    labels_: Ints

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        init: Any = "k-means++",
        n_init: int | str = "auto",
        max_iter: int = 300,
        tol: float = 0.0,
        random_state: Any = 0,
    ) -> None:
        self.n_clusters = n_clusters
        self.init = init
        self.n_init = n_init
        self.max_iter = max_iter
        self.tol = tol
        self.random_state = random_state

    @all_or_nothing
    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Find the centres.

        Parameters
        ----------
        X : array or frame of shape (n, d)
            With a Dask array or frame, `labels_` is a lazy Dask array.
        y : ignored
            Pipelines pass it.
        sample_weight : array of shape (n,), optional
            A row counts as that many copies of itself.

        Returns
        -------
        KMeans
            The estimator itself.
        """
        n_clusters = checks.whole_number("n_clusters", self.n_clusters, 1, MAX_CLUSTERS)
        n_starts = _STARTS if self.n_init == "auto" else checks.whole_number("n_init", self.n_init)
        max_iter = checks.whole_number("max_iter", self.max_iter)
        tol = checks.tolerance(self.tol)
        random = np.random.default_rng(checks.as_seed(self.random_state))
        table, weights = checks.training_rows(X, y, sample_weight, allow_dask=True)

        with progress("k-means", unit="passes") as bar:
            rows = replace(as_rows(table.values, weights), on_pass=bar.update)
            drawn = isinstance(self.init, str)
            around = checked_spread(rows) if drawn or tol else None
            tolerance = 0.0 if around is None else tol * around.variance / table.values.shape[1]
            if drawn and around is not None:
                best, inertias = kmeans.best_start(
                    rows,
                    kmeans.start_sample(rows, around, n_clusters),
                    n_clusters,
                    n_starts,
                    random,
                    greedy=checks.one_of("init", self.init, ["k-means++", "random"]) == "k-means++",
                    tolerance=tolerance,
                    max_steps=max_iter,
                )
            else:
                best = kmeans.run(rows, self._given_centres(table), tolerance, max_iter)
                inertias = np.array([best.inertia])
                if best.inertia < _LEAST_VARIANCE or len(best.centres) == 1:
                    checked_spread(rows)

        if (found := len(best.centres)) < n_clusters:
            message = f"X has only {found} distinct rows, so there are {found} clusters, not {n_clusters}."
            warn(message, FewDistinctRowsWarning)
        self.__dict__.update(
            cluster_centers_=best.centres, cluster_sizes_=best.sizes.copy(), labels_=best.labels
        )
        self.inertia_, self.inertias_ = best.inertia, inertias
        self.n_iter_, self.converged_ = best.steps, best.converged
        Training.of(table).attach_to(self)
        if table.source is not None:
            self.labels_ = lazily(self, "predict", X, table.source)
        return self

    def _given_centres(self, table: Table) -> Floats:
        try:
            given = as_table(self.init)
        except (TypeError, ValueError) as error:
            raise ValueError("init must be 'k-means++', 'random' or an array of finite centres.") from error
        shape = self.n_clusters, table.values.shape[1]
        if given.values.shape != shape:
            raise ValueError(
                f"init has shape {given.values.shape}, but n_clusters x features is {shape}. "
                "Give one centre for each cluster, or change n_clusters."
            )
        if given.columns and table.columns and set(given.columns) == set(table.columns):
            given = given.select([given.columns.index(name) for name in table.columns])
        return given.values

    @property
    def _n_features_out(self) -> int:
        return len(self.cluster_centers_)

    def _against(self, X: Any, sample_weight: Any = None) -> tuple[Rows, Floats]:
        table = checks.matching_rows(self, X, allow_dask=True)
        rows = as_rows(table.values, as_weights(sample_weight, table))
        return rows, np.array(self.cluster_centers_, np.float64, order="C")

    @per_row
    def predict(self, X: Any) -> Ints:
        """Find each row's nearest centre.

        Parameters
        ----------
        X : array or frame of shape (n, d)
            Rows with the fitted columns.

        Returns
        -------
        ndarray of shape (n,)
            Positions in `cluster_centers_`.
        """
        return kmeans.nearest(*self._against(X))

    @per_row
    def transform(self, X: Any) -> Floats:
        """Measure each row's distance to each centre.

        Parameters
        ----------
        X : array or frame of shape (n, d)
            Rows with the fitted columns.

        Returns
        -------
        ndarray of shape (n, K)
            Euclidean distances.
        """
        return kmeans.distances(*self._against(X))

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Score the centres on some rows.

        Parameters
        ----------
        X : array or frame of shape (n, d)
            Rows with the fitted columns.
        y : ignored
            Pipelines pass it.
        sample_weight : array of shape (n,), optional
            A row counts as that many copies of itself.

        Returns
        -------
        float
            The inertia of `X`, negated so that higher is better.
        """
        rows, centres = self._against(X, sample_weight)
        return -float(kmeans.inertias(rows, [centres])[0])


def checked_spread(rows: Rows) -> kmeans.Spread:
    """Return the rows' mean and variance, and refuse rows that hardly vary."""
    around = kmeans.spread(rows)
    if around.variance < _LEAST_VARIANCE:
        if np.not_equal(*column_ranges(rows.values, rows.weights)).any():
            raise ValueError("X varies by less than 1e-140. Rescale it.")
        raise ValueError(ALL_EQUAL)
    return around
