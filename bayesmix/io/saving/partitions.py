"""k-means and the model-based hierarchy in a saved file."""

from typing import Any

import numpy as np
from scipy.cluster.hierarchy import is_valid_linkage

from bayesmix.estimators.hierarchy import ModelHierarchy
from bayesmix.estimators.kmeans import KMeans
from bayesmix.estimators.lazy import has_row_results
from bayesmix.io.saving.record import Record, read_common, write_common


def write_kmeans(record: Record, fit: Any, data: bool) -> None:
    write_common(record, fit, data)
    record.put("cluster column", centres=fit.cluster_centers_)
    record.put("cluster", sizes=fit.cluster_sizes_)
    if has_row_results(fit):
        record.put("row", labels=fit.labels_)
    record.put("start", inertias=fit.inertias_)
    record.facts.update(inertia=fit.inertia_, n_iter=fit.n_iter_, converged=int(fit.converged_))


def read_kmeans(record: Record) -> KMeans:
    fit, facts = read_common(record, KMeans), record.facts
    vars(fit).update(
        cluster_centers_=record.get("cluster column", "centres"),
        cluster_sizes_=record.get("cluster", "sizes"),
    )
    if fit.cluster_centers_.shape[1] != fit.n_features_in_:
        raise ValueError("its centres do not match its columns")
    if "labels" in record:
        fit.labels_ = record.get("row", "labels", np.int64)
    fit.inertias_ = record.get("start", "inertias")
    fit.inertia_, fit.n_iter_, fit.converged_ = (
        float(facts["inertia"]),
        int(facts["n_iter"]),
        bool(facts["converged"]),
    )
    return fit


def write_hierarchy(record: Record, fit: ModelHierarchy, data: bool) -> None:
    write_common(record, fit, data)
    record.put("merge linkage_column", linkage=fit.linkage_)
    record.put("merge", merge_costs=fit.merge_costs_)
    record.put("row", leaf_weights=fit._weights, labels=fit.labels_)
    record.facts["n_distinct_rows"] = fit._n_distinct


def read_hierarchy(record: Record) -> ModelHierarchy:
    fit = read_common(record, ModelHierarchy)
    fit.linkage_, fit.merge_costs_ = (
        record.get("merge linkage_column", "linkage"),
        record.get("merge", "merge_costs"),
    )
    fit._weights, fit._n_distinct = record.get("row", "leaf_weights"), int(record.facts["n_distinct_rows"])
    if not (is_valid_linkage(fit.linkage_) and fit._n_distinct <= len(fit._weights) == len(fit.linkage_) + 1):
        raise ValueError("its merges do not form a tree")
    fit.labels_ = record.get("row", "labels", np.int64)
    return fit
