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

from bayesmix.clustering.ladder import Ladder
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
# The weight of RPMM's tree, beside that of the mixtures. A pair of samples is sure only if both agree.
_TREE_SHARE = 0.5


class Group(NamedTuple):
    """Some of the sample's rows, and the probability that no gap runs through them."""

    rows: Ints
    whole: float


class Survey(NamedTuple):
    """What is known of beta values before any mixture is fitted."""

    view: View  # The shared components.
    groups: list[Group]  # The last is all the rows.
    tree: RPMM | None


def survey(sample: Sample, random: np.random.Generator) -> Survey:
    """Find the components that the probes share, and where there are gaps."""
    rows = np.arange(0, len(sample.values), -(-len(sample.values) // _MOST_SAMPLES))
    regression, groups, tree = Regression.of(sample.values[rows]), [], None
    _, deviations, means, (vectors, squares) = regression
    most = min(_MOST_AXES, max(2, len(vectors) // _SAMPLES_PER_AXIS), len(squares))
    axes = deviations.T @ vectors[:, :most] / np.sqrt(squares[:most])
    # An axis must beat its match in a copy with each probe permuted (Horn 1965), and not be one probe's own.
    chance = np.append(spectrum(random.permuted(deviations, axis=0)).squares, np.zeros(most))[:most]
    kept = (squares[:most] > chance) & (_agreements(deviations, axes) >= _LEAST_AGREEMENT)
    basis, cut = np.eye(most)[:, kept], _best_cut(regression, random)
    if cut and cut.margin > 0:
        # A long axis swells the copy's too, and can hide a short one that holds a gap.
        tree = RPMM(random_state=random).fit(regression.values)
        leaves = tree.labels_ if tree.n_components_ > 1 else cut.side
        scores = vectors[:, :most] * np.sqrt(squares[:most]) * ~kept
        basis = np.hstack([basis, _between(scores, leaves)])
        for own in (rows[leaves == leaf] for leaf in np.unique(leaves)):
            groups.append(_group(own, _best_cut(Regression.of(sample.values[own]), random)))
    ends = np.outer([0.0, 1.0], np.ones(len(means)))
    view = View(ends, PowerTransform.identity(ends), means, axes @ basis if basis.size else axes[:, :1])
    return Survey(view, [*groups, _group(rows, cut)], tree)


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
    trials: list[Trial], probabilities: Floats, found: Survey, sample: Sample, allowed: Sequence[int] | None
) -> tuple[list[Trial], Floats, list[View]]:
    """The trials, their probabilities and their views, once clusters must be parted by a gap.

    A trial with several clusters inside one group shares its probability with a copy that joins them. RPMM's
    tree is added, and one cluster then gets the probability that there is no gap at all.
    """
    groups, views = found.groups, [found.view]
    totals = dict(zip(trials, probabilities + 1e-30, strict=True))
    for trial in trials:
        joined, whole = _joined(trial, groups)
        if whole and (allowed is None or joined.n_clusters in allowed):
            totals[joined], totals[trial] = totals[trial] * whole, totals[trial] * (1 - whole)
    # A cluster that is too small to show a gap is no class.
    small = [np.bincount(trial.labels).min() < _SMALLEST_CLUSTER for trial in totals]
    shares = np.fromiter(totals.values(), float).clip(1e-40) * np.where(small, 1e-100, 1)
    trials, shares = list(totals), shares / shares.sum() * (1 - _TREE_SHARE)
    tree = found.tree and _as_trial(found.tree, found.view, sample)
    if tree and (allowed is None or tree[0].n_clusters in allowed):
        trials, shares, views = [*trials, tree[0]], np.append(shares, _TREE_SHARE), [*views, tree[1]]
    several = np.array([trial.n_clusters > 1 for trial in trials]) * 1
    shares *= (np.abs(several - groups[-1].whole) + 1e-12) / np.bincount(several, shares)[several]
    return trials, shares / shares.sum(), views


def _as_trial(tree: RPMM, shared: View, sample: Sample) -> tuple[Trial, View] | None:
    """The tree as a mixture on its splits' scores, which are the second view."""
    if not (axes := [node.boundary.coefficients for node in tree._nodes if node.boundary is not None]):
        return None
    view, leaves = (
        replace(shared, axes=np.column_stack(axes)),
        tree.predict_proba(sample.values).argmax(axis=1),
    )
    if not (rungs := Ladder(view(sample.values), sample.weights).started_from(leaves)):
        return None
    rung = max(rungs, key=lambda rung: np.mean(rung.membership.argmax(axis=1) == leaves))
    clusters, labels, unused = (
        np.arange(rung.n_components),
        rung.membership.argmax(axis=1),
        np.zeros(rung.n_components),
    )
    shares = np.bincount(labels, sample.weights, len(clusters)) / sample.weights.sum()
    return Trial(1, rung.family, None, rung.fit, rung.aic, clusters, labels, shares, unused, unused), view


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
