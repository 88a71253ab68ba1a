"""Which rows a plot shows, with their clusters and weights."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from bayesmix.clustering.estimator import Clustering
from bayesmix.data.table import Table, as_weights
from bayesmix.estimators import checks
from bayesmix.estimators.hierarchy import ModelHierarchy
from bayesmix.estimators.kmeans import KMeans
from bayesmix.estimators.mixture import Mixture
from bayesmix.estimators.rpmm import RPMM
from bayesmix.estimators.training import Training
from bayesmix.runtime.arrays import Floats, Ints
from bayesmix.runtime.notices import warn

# Larger data are sampled down to this many rows and cells before they are classified.
MAX_ROWS = 100_000
MAX_CELLS = 10_000_000


@dataclass(frozen=True)
class PlotData:
    """Up to `MAX_ROWS` random rows out of the `total` that have weight, and how the model classifies them."""

    table: Table
    weights: Floats
    labels: Ints
    uncertainty: Floats
    membership: Floats
    total: int

    def clusters(self, model: Any) -> range:
        """The labels for a legend: every component, and the noise if some row is."""
        return range(int(self.labels.min(initial=0)), model.n_components_)

    def thinned(self, most: int) -> Ints:
        """About `most` rows in random order: each cluster in proportion, but small ones still visible."""
        order = np.random.default_rng(0).permutation(len(self.labels))
        if len(order) <= most:
            return order
        groups = self.labels[order] + 1
        sizes = np.bincount(groups)
        keep = np.arange(len(order)) < most
        for group in np.flatnonzero(sizes * most < 50 * len(order)):
            keep[np.flatnonzero(groups == group)[:50]] = True
        return order[keep]


@dataclass(frozen=True)
class Centres:
    """Clusters that have no ellipses, under the names that plots ask a mixture for."""

    columns_: tuple[str, ...]
    n_components_: int
    weights_: Floats
    means_: Floats
    training_: Training


def is_posterior(model: Any) -> bool:
    """Whether a model is a `Posterior`, whose module would load ArviZ for plots that do not need it."""
    return isinstance(getattr(model, "fit", None), Mixture)


def fit_of(model: Any) -> Any:
    """A posterior's fit, or the fit itself."""
    return model.fit if is_posterior(model) else model


def by_component(model: Any) -> Any:
    """The model, or for one with known labels a copy that tells its components apart."""
    if not hasattr(model, "classes_"):
        return model
    return Mixture().with_result(replace(model.result_, classes=None, memberships=None))


def component_names(model: Any) -> dict[int, str]:
    """With known labels, what a legend calls each component: its class, and its number if need be."""
    names = [str(name) for name in getattr(model, "component_classes_", ())]
    return {k: name if names.count(name) == 1 else f"{name} ({k})" for k, name in enumerate(names)}


def features_of(model: Any, X: Any) -> Table:
    """The columns of `X` that a model with memberships describes. A posterior takes None for its own."""
    if is_posterior(model):
        return model.features(X)
    if not hasattr(model, "_features"):
        hint = " Draw hard clusters with plots.classification." * isinstance(model, KMeans | ModelHierarchy)
        raise TypeError(
            "This plot takes a Clustering, or a fitted mixture, RPMM or Posterior first, "
            f"not a {type(model).__name__}.{hint}"
        )
    return model._features(X)


def weights_of(model: Any, table: Table, sample_weight: Any) -> Floats:
    """The given weights, or else those that the model was fitted or sampled with."""
    if (fit := fit_of(model)) is not model and sample_weight is None and model.has_rows(table):
        return model.data.rows.weights
    if sample_weight is not None or fit.training_.sample_weight is None:
        return as_weights(sample_weight, table)
    if not len(fit.training_.sample_weight):  # It was fitted on Dask, or saved without its data.
        warn("This fit no longer has its row weights, so each row is drawn once. Pass sample_weight.")
        return as_weights(None, table)
    return checks.weights_for(fit.as_mixture() if isinstance(fit, RPMM) else fit, table, None)


def scene_of(model: Any, X: Any, sample_weight: Any = None) -> PlotData:
    """The rows of `X` to draw."""
    table = features_of(model, X)
    weights = weights_of(model, table, sample_weight)
    rows = _sampled(table, weights)
    if len(rows) < len(weights):
        table = part(table, rows)
    found = by_component(model).membership_table(table)
    labels, doubt = found["cluster"].to_numpy(), found["uncertainty"].to_numpy()
    return PlotData(table, weights[rows], labels, doubt, shares(found), int(np.count_nonzero(weights)))


def clusters_and_scene(model: Any, X: Any, sample_weight: Any) -> tuple[Any, PlotData]:
    """The model, or the centres of its clusters if it has no means on the data's scale, and the scene."""
    scene = scene_of(model, X, sample_weight)
    if not isinstance(model, Clustering) and getattr(model, "transform_", None) is None:
        return model, scene
    counts, values = scene.membership * scene.weights[:, None] + 1e-300, scene.table.values
    means = counts.T @ np.nan_to_num(values) / (counts.T @ ~np.isnan(values)).clip(1e-305)
    return Centres(
        model.columns_, len(means), counts.sum(axis=0) / counts.sum(), means, fit_of(model).training_
    ), scene


def hard_scene_of(model: Any, X: Any, sample_weight: Any) -> tuple[Centres, PlotData]:
    """As `scene_of`, for a `KMeans` or a `ModelHierarchy`, which have labels but no memberships."""
    table = checks.matching_rows(model, X)
    if hasattr(model, "cluster_centers_"):
        labels, weights = model.predict(table.values), as_weights(sample_weight, table)
        sizes, means = model.cluster_sizes_, model.cluster_centers_
    else:
        labels, names = model.labels_, model.row_names_
        if len(labels) != len(table.values) or not (
            names is None or table.index is None or table.index.equals(names)
        ):
            raise ValueError("A hierarchy labels only its own rows. Pass the X that it was fitted to.")
        weights = as_weights(model._weights if sample_weight is None else sample_weight, table)
        sizes = np.bincount(labels, model._weights)
        sums = [np.bincount(labels, model._weights * column) for column in table.values.T]
        means = np.column_stack(sums) / sizes[:, None]
    rows, total = _sampled(table, weights), int(np.count_nonzero(weights))
    # Only missing cells call for memberships, and these models take none.
    scene = PlotData(part(table, rows), weights[rows], labels[rows], np.zeros(len(rows)), np.empty(0), total)
    return Centres(table.names, len(means), sizes / sizes.sum(), means, model.training_), scene


def _sampled(table: Table, weights: Floats) -> Ints:
    rows, most = np.flatnonzero(weights), min(MAX_ROWS, max(1000, MAX_CELLS // table.values.shape[1]))
    return rows if len(rows) <= most else np.sort(np.random.default_rng(0).choice(rows, most, replace=False))


def part(table: Table, rows: Ints) -> Table:
    """Some rows, under their names or else their positions in the whole."""
    index = pd.Index(rows) if table.index is None else table.index[rows]
    return replace(table, values=table.values[rows], index=index)


def shares(membership_table: Any) -> Floats:
    """The components' columns of a membership table, (n, K)."""
    return membership_table.filter(regex=r"^p\d+$").to_numpy()
