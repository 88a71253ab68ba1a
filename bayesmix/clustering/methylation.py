"""How beta values are clustered: on the principal components that their probes share.

Probes that move together, as they do with purity or cell composition, make a few long axes. On those axes a
mixture with full covariances sees one long cluster, where independent probes would see many.
"""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy.special import ndtr

from bayesmix.clustering.trials import Trial
from bayesmix.clustering.views import View
from bayesmix.data.power import PowerTransform
from bayesmix.data.sample import Sample
from bayesmix.data.table import Table
from bayesmix.distributions.specification import rows_for
from bayesmix.estimators.beta import BetaMixture, known_result
from bayesmix.estimators.counts import distribution_for
from bayesmix.estimators.rpmm import RPMM
from bayesmix.estimators.training import Training
from bayesmix.fitting.boundaries import FEWEST_PROBES, Regression, least_replication, replication
from bayesmix.fitting.spectrum import spectrum
from bayesmix.fitting.splitting import estimated
from bayesmix.fitting.valleys import Cut, cuts_in_gaps
from bayesmix.runtime.arrays import Bools, Floats, Ints

_MOST_SAMPLES, _MOST_AXES, _SAMPLES_PER_AXIS = 1500, 10, 4
_LEAST_AGREEMENT = 0.5
_SMALLEST_CLUSTER, _MOST_CUTS = 4, 6
# A cluster lies inside a group that has this share of it.
_INSIDE = 0.85


class Group(NamedTuple):
    """Some of the sample's rows, and the probability that no gap runs through them."""

    rows: Ints
    whole: float


def shared_view(sample: Sample, random: np.random.Generator) -> tuple[View, list[Group]]:
    """The view of the shared components, and groups that may hold no gap. The last is all the rows."""
    rows = np.arange(0, len(sample.values), -(-len(sample.values) // _MOST_SAMPLES))
    regression, groups = Regression.of(sample.values[rows]), []
    _, deviations, means, (vectors, squares) = regression
    most = min(_MOST_AXES, max(2, len(vectors) // _SAMPLES_PER_AXIS), len(squares))
    axes = deviations.T @ vectors[:, :most] / np.sqrt(squares[:most])
    # An axis must beat its match in a copy with each probe permuted (Horn 1965), and not be one probe's own.
    chance = np.append(spectrum(random.permuted(deviations, axis=0)).squares, np.zeros(most))[:most]
    kept = (squares[:most] > chance) & (_agreements(deviations, axes) >= _LEAST_AGREEMENT)
    basis, cut = np.eye(most)[:, kept], _best_cut(regression, random)
    if cut and cut.margin > 0:
        # A long axis swells the copy's too, and can hide a short one that holds a gap.
        leaves = RPMM(random_state=random).fit(regression.values).labels_
        leaves = leaves if leaves.any() else cut.side
        scores = vectors[:, :most] * np.sqrt(squares[:most]) * ~kept
        basis = np.hstack([basis, _between(scores, leaves)])
        for own in (rows[leaves == leaf] for leaf in np.unique(leaves)):
            groups.append(_group(own, _best_cut(Regression.of(sample.values[own]), random)))
    ends = np.outer([0.0, 1.0], np.ones(len(means)))
    view = View(ends, PowerTransform.identity(ends), means, axes @ basis if basis.size else axes[:, :1])
    return view, [*groups, _group(rows, cut)]


def _group(rows: Ints, cut: Cut | None) -> Group:
    # Among continua the margin varies by about half a standard error.
    return Group(rows, float(ndtr(-2 * cut.margin)) if cut else 1.0)


def _between(scores: Floats, labels: Any) -> Floats:
    """The directions in which most of the scores' variance lies between classes, (axes, directions)."""
    members = np.equal.outer(np.unique(labels), labels)
    centres = members @ scores / np.sqrt(members.sum(axis=1, keepdims=True))
    _, lengths, directions = np.linalg.svd(centres, full_matrices=False)
    return directions[lengths**2 > 0.5 * ((scores @ directions.T) ** 2).sum(axis=0) + 1e-12].T


def _best_cut(regression: Regression, random: np.random.Generator) -> Cut | None:
    """The most convincing cut that each half of the probes finds."""
    n, d = regression.values.shape
    enough = n >= 2 * _SMALLEST_CLUSTER and len(regression.spectrum.squares) > 0
    cuts = cuts_in_gaps(regression.spectrum, _SMALLEST_CLUSTER, random) if enough else []
    hopeful = (cut for cut in cuts[:_MOST_CUTS] if cut.margin > -1.5)
    return next((cut for cut in hopeful if d < FEWEST_PROBES or _replicates(regression, cut.side)), None)


def _replicates(regression: Regression, side: Bools) -> bool:
    return replication(regression.values, side, regression.boundary(side)[0]) >= least_replication(len(side))


def tempered(
    trials: list[Trial], probabilities: Floats, groups: list[Group], allowed: Sequence[int] | None
) -> tuple[list[Trial], Floats]:
    """The trials and their probabilities, once clusters must be parted by a gap.

    A trial with several clusters inside one group shares its probability with a copy that joins them.
    One cluster then gets the probability that there is no gap at all.
    """
    totals = dict(zip(trials, probabilities + 1e-30, strict=True))
    for trial in trials:
        joined, whole = _joined(trial, groups)
        if whole and (allowed is None or joined.n_clusters in allowed):
            totals[joined], totals[trial] = totals[trial] * whole, totals[trial] * (1 - whole)
    # A cluster that is too small to show a gap is no class.
    small = [np.bincount(trial.labels).min() < _SMALLEST_CLUSTER for trial in totals]
    found = np.fromiter(totals.values(), float).clip(1e-40) * np.where(small, 1e-100, 1)
    several = np.array([trial.n_clusters > 1 for trial in totals]) * 1
    found *= (np.abs(several - groups[-1].whole) + 1e-12) / np.bincount(several, found)[several]
    return list(totals), found / found.sum()


def _joined(trial: Trial, groups: list[Group]) -> tuple[Trial, float]:
    """The trial with the clusters inside each gapless group joined, and the chance that this is right."""
    k, whole = trial.n_clusters, 1.0
    targets, sizes = np.arange(k), np.bincount(trial.labels[groups[-1].rows], minlength=k)
    for group in groups[:-1]:
        inside = np.flatnonzero(np.bincount(trial.labels[group.rows], minlength=k) > _INSIDE * sizes)
        if len(inside) > 1 and group.whole > 0.5:
            targets[inside], whole = inside[0], min(whole, group.whole)
    kept, targets = np.unique(targets, return_inverse=True)
    if len(kept) == k:
        return trial, 0.0
    changes: dict[str, Any] = {"clusters": targets[trial.clusters], "labels": targets[trial.labels]}
    shares, separations = np.bincount(targets, trial.shares), trial.separations[kept]
    return replace(trial, shares=shares, separations=separations, **changes), whole


def beta_model(X: Any, labels: Any, sample_weight: Any, seed: int) -> BetaMixture:
    """EM from the clusters, with the components in their order."""
    mixture = BetaMixture(init=labels, tol=1e-6, random_state=seed)
    mixture._keeps_order = True
    with warnings.catch_warnings(action="ignore"):
        mixture.fit(X, sample_weight=sample_weight)
    return mixture.set_params(init="auto", n_components=mixture.n_components_)


def beta_model_without_em(sample: Sample, labels: Ints, training: Training, seed: int) -> BetaMixture:
    """Each cluster's own estimates, for when EM would empty a cluster of one or two samples."""
    distribution, k = distribution_for(sample.values), int(labels.max()) + 1
    rows = rows_for(distribution, Table(sample.values), sample.weights, False)
    distribution = distribution.bind_to(rows, sample)
    parameters, _ = estimated(distribution.base, rows.statistics_from_labels(distribution.base, labels, k))
    return BetaMixture(k, random_state=seed).with_result(known_result(distribution, parameters, training))


def _agreements(deviations: Floats, axes: Floats) -> Floats:
    """For each axis, the correlation of its scores from two halves of the probes, beyond the earlier axes.

    The probes are dealt in turn by their loadings, so an axis that is one probe's own gets about 0.
    """
    first = np.abs(axes).argsort(axis=0, kind="stable").argsort(axis=0) % 2 == 0
    scores = deviations @ axes
    scores /= np.linalg.norm(scores, axis=0)
    halves = deviations @ (axes * first), deviations @ (axes * ~first)
    one, other = (half - scores @ np.triu(scores.T @ half, 1) for half in halves)
    return (one * other).sum(axis=0) / (np.linalg.norm(one, axis=0) * np.linalg.norm(other, axis=0) + 1e-300)
