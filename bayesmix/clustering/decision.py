"""From weighted trials to one partition, and to the others that have support."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from bayesmix.clustering.agreement import adjusted_rand, jaccard, overlaps, translation
from bayesmix.clustering.ensemble import Ensemble, Member
from bayesmix.clustering.ladder import as_mixture
from bayesmix.clustering.trials import Trial
from bayesmix.clustering.views import View
from bayesmix.data.sample import Sample
from bayesmix.runtime.arrays import Floats, Ints

N_DRAWS = 64
_MOST_ALTERNATIVES, _LEAST_WEIGHT = 5, 0.05
# A cluster whose best match has a lower Jaccard index has dissolved (Hennig 2007).
_DISSOLVED = 0.5


class Answer(NamedTuple):
    """A partition of the sample, the ensemble that extends it, and the weight of trials like it."""

    labels: Ints
    ensemble: Ensemble
    weight: float


class Decision(NamedTuple):
    """The partition of the greatest expected adjusted Rand index, and its rivals, heaviest first."""

    answer: Answer
    alternatives: list[Answer]
    expected_agreement: float
    stability: Floats  # Each cluster's expected Jaccard index with its best match.


def decide(
    trials: list[Trial],
    probabilities: Floats,
    views: list[View],
    sample: Sample,
    allowed: Sequence[int] | None,
) -> Decision:
    """Summarise the trials."""
    drawn, shares = _draw(trials, probabilities)
    partitions, weights = [trial.labels for trial in drawn], sample.weights
    members = [
        Member(trial.view, as_mixture(trial.fit), share, trial.clusters, np.eye(trial.n_clusters))
        for trial, share in zip(drawn, shares.tolist(), strict=True)
    ]

    def alone(place: int) -> Ensemble:
        return Ensemble(views, [members[place]._replace(weight=1.0)])

    def voted(ensemble: Ensemble, voters: list[Ints], labels: Ints) -> tuple[Ints, Ensemble]:
        """The members' vote on the clusters of `labels`, largest first, less any that wins no row."""
        while True:
            ensemble = _translated(ensemble, voters, np.unique(labels, return_inverse=True)[1], weights)
            labels = ensemble.membership(sample.values).argmax(axis=1)
            if (sizes := np.bincount(labels, weights, ensemble.n_clusters)).all():
                order = np.argsort(-sizes, kind="stable")
                ordered = [m._replace(translation=m.translation[:, order]) for m in ensemble.members]
                return order.argsort()[labels], Ensemble(views, ordered)

    groups = _groups(drawn, shares, weights)
    options = [voted(Ensemble(views, members), partitions, partitions[group[0]]) for group in groups]
    options = [option for option in options if allowed is None or option[1].n_clusters in allowed]
    options = options or [
        voted(alone(group[0]), [partitions[group[0]]], partitions[group[0]]) for group in groups
    ]
    tables = overlaps([labels for labels, _ in options], partitions, weights)
    expected = adjusted_rand(tables) @ shares
    labels, ensemble = options[best := int(expected.round(6).argmax())]
    matches = jaccard(tables[best])[:, : ensemble.n_clusters]
    alike = (matches.min(axis=1) > _DISSOLVED) & [trial.n_clusters == ensemble.n_clusters for trial in drawn]
    alternatives = [
        Answer(*voted(alone(group[0]), [partitions[group[0]]], partitions[group[0]]), float(weight))
        for group in groups
        if not alike[group[0]] and (weight := shares[group] @ ~alike[group]) >= _LEAST_WEIGHT
    ]
    alternatives.sort(key=lambda answer: -answer.weight)
    answer = Answer(labels, ensemble, float(shares @ alike))
    return Decision(answer, alternatives[:_MOST_ALTERNATIVES], float(expected[best]), shares @ matches)


def _draw(trials: list[Trial], probabilities: Floats) -> tuple[list[Trial], Floats]:
    """A systematic sample of the trials, with the share of the draws that each got."""
    order = np.argsort([trial.n_clusters for trial in trials], kind="stable")
    places = np.searchsorted(np.cumsum(probabilities[order]), (np.arange(N_DRAWS) + 0.5) / N_DRAWS)
    places, counts = np.unique(order[places], return_counts=True)
    return [trials[place] for place in places], counts / N_DRAWS


def _groups(trials: list[Trial], shares: Floats, weights: Floats) -> list[Ints]:
    """The leading sets of trials that found the same clusters, each with its most central one first."""
    partitions, counts = [trial.labels for trial in trials], np.array([trial.n_clusters for trial in trials])
    tables = overlaps(partitions, partitions, weights)
    occupied = tables.sum(axis=-1) > 0
    alike = ((jaccard(tables) > _DISSOLVED) | ~occupied).all(axis=-1) & (counts[:, None] == counts)
    support, left = alike * adjusted_rand(tables), shares.copy()
    groups: list[Ints] = []
    while left.any() and len(groups) <= _MOST_ALTERNATIVES:
        centre = int(np.where(left > 0, (support @ left).round(6), -np.inf).argmax())
        left[centre] = 0
        groups.append(np.append(centre, np.flatnonzero(alike[centre] & (left > 0))))
        left[groups[-1]] = 0
    return groups


def _translated(ensemble: Ensemble, partitions: list[Ints], labels: Ints, weights: Floats) -> Ensemble:
    """The ensemble with each member's partition matched to the clusters of `labels`."""
    members = []
    for member, own in zip(ensemble.members, partitions, strict=True):
        shape = len(member.translation), int(labels.max()) + 1
        table = np.bincount(own * shape[1] + labels, weights, shape[0] * shape[1])
        members.append(member._replace(translation=translation(table.reshape(shape) / weights.sum())))
    return replace(ensemble, members=members)
