"""The `Clustering` estimator."""

from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np
from sklearn.base import BaseEstimator, ClusterMixin
from sklearn.utils.validation import check_is_fitted

from bayesmix.clustering import methylation
from bayesmix.clustering.agreement import adjusted_rand, overlaps
from bayesmix.clustering.ensemble import Ensemble
from bayesmix.clustering.mixed import (
    is_mixed,
    kinds_for,
    redundant_in_mixed,
)
from bayesmix.clustering.report import column_profiles, summarise
from bayesmix.clustering.steps import MAX_CLUSTERS, find_clusters, nearest_mixture
from bayesmix.data.columns import left_out_notes, redundant_columns
from bayesmix.data.kinds import LEFT_OUT
from bayesmix.data.probes import with_probes
from bayesmix.data.sample import Sample, standard_sample
from bayesmix.data.table import ALL_EQUAL, Table
from bayesmix.estimators import checks
from bayesmix.estimators.counts import as_fitted, takes_coverage
from bayesmix.estimators.fitted import all_or_nothing
from bayesmix.estimators.lazy import has_row_results, lazily, per_row, summed
from bayesmix.estimators.methylation import (
    check_beta_values,
    check_layout,
    holds_beta_values,
    refuse_counts,
    refuse_equal_rows,
)
from bayesmix.estimators.summary import Summary
from bayesmix.estimators.training import Training
from bayesmix.fitting.novelty import Reach, reach_of
from bayesmix.runtime.arrays import Floats, Ints
from bayesmix.runtime.notices import warn

if TYPE_CHECKING:
    import pandas as pd

MAX_PAIRED_ROWS = 20_000
SAMPLE_ROWS = 4000


class Alternative(NamedTuple):
    """Another partition that the data support.

    Attributes
    ----------
    n_clusters : int
    weight : float
        The probability of the trials that found these clusters.
    agreement : float
        Its adjusted Rand index with the reported partition.
    labels : (n,) array
        Each fitted row's cluster, numbered by falling size. None after loading a fit to Dask's rows.
    """

    n_clusters: int
    weight: float
    agreement: float
    labels: Any

    def __repr__(self) -> str:
        return f"Alternative(n_clusters={self.n_clusters}, weight={self.weight:.2f}, ...)"


@dataclass(frozen=True, eq=False)
class Findings:
    """What a fit leaves behind, apart from its results for each row."""

    ensembles: list[Ensemble]  # That of the reported partition, then that of each alternative.
    count_probabilities: dict[int, float]
    stability: Floats  # (K,)
    tallies: Floats  # (3, K): each cluster's rows, the sum of their uncertainty, and those under 90% sure.
    profiles: Floats  # See `column_profiles`.


class Clustering(ClusterMixin, BaseEstimator):
    """The groups in a table, with the doubt about their number, their shape and the sample.

    Several hundred mixtures are fitted: of six shapes, on the columns as they are and under a power
    transform, to all the rows and to subsamples. Components that overlap are joined into one cluster.
    Each such trial is weighted by its fit and by how often its clusters are found again, and every
    probability is an average over the trials. The result does not depend on the columns' units or
    order. A NaN is a cell missing at random.

    Parameters
    ----------
    n_clusters : int or several, optional
        The numbers of clusters to allow, each at most 100. Default: any from 1 to 30.
    distribution : str or dict, default "auto"
        "auto" settles each column's kind as `Mixture` does. A dict gives the kinds of some columns, and
        one name, such as "gaussian", that of all.
        "beta" is for methylation, which is clustered on the principal components that its probes share.
        "auto" chooses it for values from 0 to 1 in 100 or more columns, or in columns named like probes.
    random_state : int, Generator or None
        The seed of the subsamples and the starts.

    Attributes
    ----------
    n_clusters_ : int
        The number of clusters in the partition of the greatest expected adjusted Rand index. That need
        not be the likeliest number.
    n_clusters_probability_ : Series
        The probability of each number of clusters.
    labels_ : (n,) array
        Each row's likeliest cluster. Clusters are numbered by falling size.
    membership_ : (n, K) array
        Each row's probability of being in each cluster.
    uncertainty_ : (n,) array
        1 minus each row's largest membership.
    cluster_table_ : DataFrame
        Each cluster's size and stability.
    column_table_ : DataFrame
        How well each column tells the clusters apart, and its median in each.
    alternatives_ : list of Alternative
        Up to five other partitions, heaviest first, each with `labels`, `n_clusters` and `weight`.
    weight_ : float
        The probability of the trials that found the reported clusters.
    expected_agreement_ : float
        The expected adjusted Rand index between the reported partition and a trial.
    model_ : Mixture or BetaMixture
        A mixture with one component for each cluster, in their order, for `sample_posterior`.
    columns_ : tuple of str
        The columns used. Constant and dependent ones are left out.
    n_rows_, n_missing_ : int
        The numbers of rows and of missing cells.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> fit = bm.Clustering().fit(load_wine().data)
    >>> fit.n_clusters_
    3
    >>> fit.membership_.shape
    (178, 3)
    """

    _reach: Reach | None = None  # For beta values, how far a new sample may lie from a cluster.

    def __init__(self, n_clusters: Any = None, *, distribution: Any = "auto", random_state: Any = 0) -> None:
        self.n_clusters = n_clusters
        self.distribution = distribution
        self.random_state = random_state

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    @takes_coverage
    @all_or_nothing
    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Find the clusters.

        Parameters
        ----------
        X : (n, d) array or frame
            With a Dask array or frame, the results for each row are lazy Dask arrays.
        y : ignored
            Pipelines pass it.
        sample_weight : (n,) array, optional
            A row counts as that many copies of it.

        Returns
        -------
        Clustering
            This estimator.
        """
        allowed = (
            None
            if self.n_clusters is None
            else checks.whole_numbers("n_clusters", self.n_clusters, MAX_CLUSTERS)
        )
        kinds = kinds_for(X, self.distribution)
        distribution = self.distribution.lower() if isinstance(self.distribution, str) else "mixed"
        seed = checks.as_seed(self.random_state)
        table, weights = checks.training_rows(X, y, sample_weight, True, True, kinds)
        checks.require_two_rows(weights)
        self.n_rows_, self.n_missing_ = len(table.values), table.n_missing
        sample, beta = self._choose_columns(table, weights, distribution)
        decision, count_probabilities = find_clusters(sample, allowed, seed, beta, self.training_.used_kinds)
        self._reach = None

        answers = [decision.answer, *decision.alternatives]
        labels, k = decision.answer.labels, decision.answer.ensemble.n_clusters
        self.n_clusters_, self.weight_ = k, decision.answer.weight
        self.expected_agreement_ = decision.expected_agreement
        self._findings = Findings(
            [answer.ensemble for answer in answers],
            count_probabilities,
            decision.stability,
            np.zeros((3, k)),
            column_profiles(
                sample.values, np.eye(k)[labels] * sample.weights[:, None], self.training_.used_kinds
            ),
        )
        if table.source is None:
            kept = table.select(self.training_.used)
            self.membership_ = self.predict_proba(kept)
            self.labels_, self.uncertainty_ = (
                self.membership_.argmax(axis=1),
                1 - self.membership_.max(axis=1),
            )
            others = [self._labels(kept, place) for place in range(1, len(answers))]
        else:
            self.membership_ = lazily(self, "predict_proba", X, table.source)
            self.labels_ = lazily(self, "predict", X, table.source)
            self.uncertainty_ = lazily(self, "_uncertainty", X, table.source)
            others = [
                lazily(self, "_labels", X, table.source, answer=place) for place in range(1, len(answers))
            ]
        self._findings.tallies[:] = summed(partial(_tallies, k), self.labels_, self.uncertainty_)
        agreements = adjusted_rand(overlaps([labels], [answer.labels for answer in answers], sample.weights))[
            0
        ]
        self.alternatives_ = [
            Alternative(answer.ensemble.n_clusters, answer.weight, float(agreement), own)
            for answer, agreement, own in zip(answers[1:], agreements[1:], others, strict=True)
        ]
        if beta:
            self._reach = reach_of(sample.values, labels)
            try:
                self.model_ = methylation.beta_model(X, self.labels_, sample_weight, seed)
            except ValueError:
                self.model_ = methylation.beta_model_without_em(sample, labels, self.training_, seed)
        else:
            self.model_ = nearest_mixture(
                X, self.labels_, sample_weight, sample, labels, seed, self.training_
            )
        return self

    def _choose_columns(self, table: Table, weights: Floats, distribution: str) -> tuple[Sample, bool]:
        """Set the columns to use. Returns the sample for the trials, and whether it holds beta values."""
        sample = standard_sample(table.values, weights)
        all_numbers = not any(kind.is_text or kind.name in LEFT_OUT for kind in table.kinds or ())
        if distribution == "gaussian":
            refuse_counts(sample.values)
        if distribution == "beta" or (
            distribution == "auto" and all_numbers and holds_beta_values(sample.values, table.columns)
        ):
            check_beta_values(table)
            refuse_equal_rows(sample)
            Training.of(replace(table, kinds=None)).attach_to(self)
            self._notes = check_layout(table)
            return sample.thinned(SAMPLE_ROWS), True
        if is_mixed(table.kinds):
            redundant = redundant_in_mixed(table, weights)
        else:
            redundant = redundant_columns(table.values, weights, sample)
        sample = sample.thinned(SAMPLE_ROWS)
        # A column that differs in too few rows to show in the sample cannot be estimated either.
        constant = ~(np.fmax.reduce(sample.values) > np.fmin.reduce(sample.values))
        redundant = dict.fromkeys(np.flatnonzero(constant).tolist(), ()) | redundant
        if not (used := [j for j in range(len(table.names)) if j not in redundant]):
            raise ValueError(ALL_EQUAL)
        Training.of(table, used, weights).attach_to(self)
        self._notes = tuple(left_out_notes(redundant, table))
        for note in self._notes:
            warn(note)
        if redundant:
            sample = standard_sample(table.select(self.training_.used).values, weights).thinned(SAMPLE_ROWS)
        return sample, False

    @property
    def column_kinds_(self) -> dict[Any, str]:
        """Each column's distribution, or why it was left out."""
        return self.training_.column_kinds("gaussian" if self._reach is None else "beta")

    @property
    def n_clusters_probability_(self) -> "pd.Series":
        """The probability of each number of clusters."""
        import pandas as pd

        return pd.Series(self._findings.count_probabilities, name="probability").rename_axis("n_clusters")

    @property
    def cluster_table_(self) -> "pd.DataFrame":
        """For each cluster: its `size` in rows, `share`, `stability`, mean `certainty`, and `unsure` rows.

        Stability is the expected Jaccard index between the cluster and its best match in a trial. A row
        is unsure if its largest membership is under 90%.
        """
        import pandas as pd

        sizes, uncertainty, unsure = self._findings.tallies
        columns = {
            "size": sizes.astype(np.int64),
            "share": sizes / sizes.sum(),
            "stability": self._findings.stability.clip(0, 1),
            "certainty": 1 - uncertainty / sizes.clip(1),
            "unsure": unsure.astype(np.int64),
        }
        return pd.DataFrame(columns).rename_axis("cluster")

    @property
    def column_table_(self) -> "pd.DataFrame":
        """For each column, best first: its `separation`, then its median in each cluster.

        Separation is the share of the variance of the column's ranks that lies between clusters.
        """
        import pandas as pd

        table = pd.DataFrame(
            self._findings.profiles, list(self.columns_), ["separation", *range(self.n_clusters_)]
        )
        if levels := {
            j: kind.levels for j, kind in enumerate(self.training_.used_kinds or ()) if kind.is_text
        }:
            table = table.astype(dict.fromkeys(range(self.n_clusters_), object))
            for j, names in levels.items():
                table.iloc[j, 1:] = [names[int(code)] if code == code else None for code in table.iloc[j, 1:]]
        return table.sort_values("separation", ascending=False, kind="stable")

    def _features(self, X: Any) -> Table:
        if isinstance(X, Table):
            return X
        if self._reach is None:
            return checks.matching_rows(self, X).select(self.training_.used)
        check_beta_values(table := checks.matching_rows(self, with_probes(X, self.training_.columns)))
        # The view reads ratios and counts alike, but only counts excuse a sample for being grainy.
        return as_fitted(
            table, True, getattr(getattr(self, "model_", None), "_coverage", None), self.training_
        )

    def _classified(self, table: Table) -> tuple[Ints, Floats]:
        """Labels and memberships. Beta values that match no cluster have the label -1, and favour none."""
        membership = self._findings.ensembles[0].membership(table.values)
        labels = membership.argmax(axis=1)
        if self._reach is not None and not self.training_.has_values(table):
            strangers = ~self._reach.matches(table.values)
            labels[strangers], membership[strangers] = -1, 1 / self.n_clusters_
        return labels, membership

    def _labels(self, X: Any, answer: int = 0) -> Ints:
        values = self._features(X).values
        return self._findings.ensembles[answer].membership(values).argmax(axis=1)

    def _uncertainty(self, X: Any) -> Floats:
        return 1 - self.predict_proba(X).max(axis=1)

    @takes_coverage
    def fit_predict(self, X: Any, y: Any = None, sample_weight: Any = None) -> Ints:
        """Find the clusters, and label the rows.

        Parameters
        ----------
        X : array or frame of shape (n, d)
            As in `fit`.
        y : ignored
            Pipelines pass it.
        sample_weight : array of shape (n,), optional
            A row counts as that many copies of itself.

        Returns
        -------
        ndarray of shape (n,)
            The fitted `labels_`.
        """
        return self.fit(X, y, sample_weight).labels_

    @takes_coverage
    @per_row
    def predict(self, X: Any) -> Ints:
        """Find each row's likeliest cluster.

        Parameters
        ----------
        X : array or frame of shape (n, d)
            Rows with the fitted columns.

        Returns
        -------
        ndarray of shape (n,)
            Labels as in `labels_`, or -1 for beta values that match no cluster.
        """
        return self._classified(self._features(X))[0]

    @takes_coverage
    @per_row
    def predict_proba(self, X: Any) -> Floats:
        """Compute each row's probability of being in each cluster.

        Parameters
        ----------
        X : array or frame of shape (n, d)
            Rows with the fitted columns.

        Returns
        -------
        ndarray of shape (n, K)
            Memberships as in `membership_`.
        """
        return self._classified(self._features(X))[1]

    @takes_coverage
    @per_row
    def membership_table(self, X: Any = None) -> "pd.DataFrame":
        """Tabulate each row's cluster and how sure that is, under the row's name.

        Parameters
        ----------
        X : array or frame of shape (n, d), optional
            Rows with the fitted columns. By default, the fitted rows.

        Returns
        -------
        DataFrame
            `cluster`, `uncertainty`, and the memberships `p0`, `p1`, ...
        """
        import pandas as pd

        if X is None and has_row_results(self):
            names, labels, membership = self.training_.row_names, self.labels_, self.membership_.copy()
        else:
            table = self._features(X)
            names, (labels, membership) = table.index, self._classified(table)
        frame = pd.DataFrame(membership, names, [f"p{k}" for k in range(self.n_clusters_)], copy=False)
        frame.insert(0, "cluster", labels)
        frame.insert(1, "uncertainty", 1 - membership.max(axis=1) * (labels >= 0))
        return frame

    def co_clustering(self, X: Any) -> Floats:
        """The probability that each pair of rows is in the same cluster, whatever the number of clusters.

        Parameters
        ----------
        X : (m, d) array or frame
            Any rows, at most 20,000 of them.

        Returns
        -------
        (m, m) array
            Symmetric, with 1 on the diagonal.
        """
        values = self._features(X).values
        if len(values) > MAX_PAIRED_ROWS:
            raise ValueError(
                f"The matrix for {len(values):,} rows would take {8e-9 * len(values) ** 2:,.0f} GB. "
                f"Pass a sample of at most {MAX_PAIRED_ROWS:,} rows."
            )
        return self._findings.ensembles[0].co_clustering(values)

    def summary(self) -> Summary:
        """Describe what was found, what is in doubt and which columns tell the clusters apart.

        Returns
        -------
        Summary
            It prints as text, and shows as HTML in a notebook.
        """
        check_is_fitted(self)
        return summarise(self)

    def _repr_mimebundle_(self, **options: Any) -> dict[str, str]:
        """Jupyter shows a fitted clustering as its summary."""
        bundle = super()._repr_mimebundle_(**options)
        return bundle | {"text/html": self.summary()._repr_html_()} if hasattr(self, "_findings") else bundle


def _tallies(n_clusters: int, labels: Ints, uncertainty: Floats) -> Floats:
    return np.array(
        [np.bincount(labels, each, n_clusters) for each in (None, uncertainty, uncertainty > 0.1)]
    )
