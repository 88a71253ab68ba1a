"""What a clustering found, in words and tables."""

from typing import TYPE_CHECKING, Any

import numpy as np

from bayesmix.data.kinds import Kinds
from bayesmix.estimators.summary import Summary, kinds_of_columns, missing_cells, percent
from bayesmix.runtime.arrays import Floats

if TYPE_CHECKING:
    from bayesmix.clustering.estimator import Clustering

_SURE = 0.9
_STABLE = 0.75  # Hennig's (2007) least Jaccard index for a cluster that can be relied on.
_MOST_NAMED = 3


def column_profiles(values: Floats, counts: Floats, kinds: Kinds | None) -> Floats:
    """For each column, (d, 1 + K): the share of its ranks' variance between clusters, then medians.

    `counts`, (n, K), is each row's weight in each cluster. A categorical column has the share of its Gini
    variation (Goodman and Kruskal's tau), then its commonest levels.
    """
    profiles = np.full((values.shape[1], 1 + counts.shape[1]), np.nan)
    for j, (profile, column) in enumerate(zip(profiles, values.T, strict=True)):
        seen = column == column
        levels, places = np.unique(column[seen], return_inverse=True)
        table = np.array([np.bincount(places, own, len(levels)) for own in counts[seen].T])
        totals, sizes = table.sum(axis=0), table.sum(axis=1)
        ranks, held = np.cumsum(totals) - totals / 2 - totals.sum() / 2, sizes > 0
        if kinds and kinds[j].name == "categorical":
            alike = totals @ totals / totals.sum()
            profile[0] = ((table[held] ** 2 / sizes[held, None]).sum() - alike) / (totals.sum() - alike)
            profile[1:][held] = levels[table.argmax(axis=1)][held]
            continue
        profile[0] = ((table[held] @ ranks) ** 2 / sizes[held]).sum() / (totals @ ranks**2)
        profile[1:][held] = levels[(table.cumsum(axis=1) >= sizes[:, None] / 2).argmax(axis=1)][held]
    return profiles


def _median(cell: Any) -> str:
    """Four significant digits or all the whole ones, alike in every row. A category stays as it is."""
    if not isinstance(cell, float):
        return str(cell)
    return f"{cell:.0f}" if 1e4 <= abs(cell) < 1e15 else f"{cell:.4g}"


def _clusters(count: int) -> str:
    return f"{count} cluster{'s' * (count > 1)}"


def _listed(items: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(items[:-1]), items[-1]]))


def _finding(fit: "Clustering") -> str:
    k, chances = fit.n_clusters_, fit.n_clusters_probability_
    if len(chances) == 1 and fit.n_clusters is not None:
        return f"{_clusters(k)}, as asked. Every probability here takes that number as given."
    found = _clusters(k) if k > 1 else "One cluster: no division of the rows is clear enough"
    return f"{found}. The probability of that number is {percent(chances[k])}."


def _doubts(fit: "Clustering") -> str:
    k, doubts = fit.n_clusters_, []
    rivals = fit.n_clusters_probability_.drop(k).nlargest(_MOST_NAMED)
    if named := [f"{count} ({percent(chance)})" for count, chance in rivals.items() if chance >= 0.05]:
        doubts.append(f"The number of clusters could also be {_listed(named).replace(' and ', ' or ')}.")
    if (same := sum(other.weight for other in fit.alternatives_ if other.n_clusters == k)) >= 0.05:
        doubts.append(f"Other divisions into {_clusters(k)} have {percent(same)} of the weight.")
    if weak := [str(cluster) for cluster in np.flatnonzero(fit.cluster_table_["stability"] < _STABLE)]:
        doubts.append(f"Cluster{'s' * (len(weak) > 1)} {_listed(weak)} might not be found again.")
    if unsure := int(fit.cluster_table_["unsure"].sum()):
        doubts.append(
            f"{unsure:,} of {fit.n_rows_:,} rows {'are' if unsure > 1 else 'is'} under {_SURE:.0%} sure."
        )
    return " ".join(doubts) or "Little: other shapes and subsamples give the same clusters."


def summarise(fit: "Clustering") -> Summary:
    """See `Clustering.summary`."""
    import pandas as pd

    columns = fit.column_table_
    facts = {"found": _finding(fit), "in doubt": _doubts(fit)}
    tables = {"Clusters": fit.cluster_table_.round(3)}
    if fit.n_clusters_ > 1:
        leading = columns["separation"].iloc[:_MOST_NAMED]
        named = [str(name) for name in leading.index[leading >= leading.iloc[0] / 2]]
        facts["told apart by"] = f"{_listed(named)}{', above all' * (len(columns) > len(named))}."
        tables["Columns: how much of each the clusters explain, and its median or mode in each"] = (
            columns.iloc[:, 1:]
            .map(_median)
            .assign(separation=columns["separation"].round(2))[columns.columns]
        )
    facts |= {"rows": f"{fit.n_rows_:,}", "features": str(len(columns))} | kinds_of_columns(fit.training_)
    facts |= missing_cells(fit.n_missing_, fit.n_rows_ * fit.n_features_in_)
    facts["expected agreement"] = f"{fit.expected_agreement_:.2f} (adjusted Rand index with the trials)"
    if len(chances := fit.n_clusters_probability_) > 1:
        tables["Number of clusters"] = chances[chances >= 0.005].round(2).to_frame().T
    if fit.alternatives_:
        rows = [(other.n_clusters, other.weight, other.agreement) for other in fit.alternatives_]
        frame = pd.DataFrame(rows, columns=["clusters", "weight", "agreement"])
        tables["Alternatives"] = frame.rename_axis("alternative").round(2) + 0  # It turns -0 into 0.
    return Summary(f"Clustering with {_clusters(fit.n_clusters_)}", facts, tables, fit._notes)
