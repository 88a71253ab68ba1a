"""Undo label switching, and find modes that the chains have missed.

Mixtures are compared by the memberships that they give to a sample of rows, as in Stephens (2000),
but by squared distance: with his divergence, one wandering component would decide every match.
"""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import linear_sum_assignment

from bayesmix.bayes.pointwise import memberships
from bayesmix.bayes.target import Target
from bayesmix.data.sample import standard_sample
from bayesmix.fitting.clutter import without_clutter
from bayesmix.fitting.em import Fit, Rules, multistart_em
from bayesmix.fitting.multistart import Origins, Plan, local_optima
from bayesmix.fitting.partitions import Partitions
from bayesmix.fitting.rows import Rows
from bayesmix.runtime.arrays import Floats, Ints
from bayesmix.runtime.threads import parallel_map

_ROWS_PER_COMPONENT = 128
# A rival is a mode that is within this of the fit's in log density, and that moves this share of rows.
RIVAL_DEPTH = 3.0
_RIVAL_SHARE = 0.05
_PLAN = Plan(standard=True, drawn=12, relocations=3)
_RULES = Rules(0.02, 300, patience=30.0)


@dataclass(frozen=True)
class Matches:
    """How each draw's components pair off with those of a reference."""

    order: Ints  # (draws, K): the draw's component for each of the reference's.
    distance: Floats  # (draws,): about the share of rows on which they disagree.
    counts: Floats  # (draws, K): the rows in each matched component.


class Matcher:
    """Compares mixtures on some rows from each of the fit's clusters."""

    def __init__(self, target: Target) -> None:
        self._model, self._n_clusters, rows = target.model, target.n_clusters, target.rows
        labels = rows.classify(target.model, target.start, "labels").labels
        random, picks, weights = np.random.default_rng(0), [], []
        for k in range(len(target.start)):
            members = np.flatnonzero((labels == k) & (rows.weights > 0))
            if len(members):
                picks.append(random.permutation(members)[:_ROWS_PER_COMPONENT])
                weights.append(
                    rows.weights[picks[-1]] * (rows.weights[members].sum() / rows.weights[picks[-1]].sum())
                )
        self._values, self._weights = rows.values[np.concatenate(picks)], np.concatenate(weights)

    def match(self, draws: Floats, reference: Floats) -> Matches:
        """Pair the components of each of (draws, K, ...) with those of one mixture."""
        (wanted,) = memberships(self._model, reference[None], self._values)
        weighted = wanted * self._weights
        n_draws, n_components = draws.shape[:2]
        overlaps, squares = np.empty((n_draws, n_components, n_components)), np.empty(n_draws)

        def compare(start: int) -> None:
            shares = memberships(self._model, draws[start : start + step], self._values)
            overlaps[start : start + step] = weighted @ shares.mT
            squares[start : start + step] = np.einsum("skm,skm->sm", shares, shares) @ self._weights

        step = max(1, 500_000 // wanted.size)
        parallel_map(compare, range(0, n_draws, step))
        # Noise is never taken for a cluster.
        k, order = self._n_clusters, np.tile(np.arange(n_components), (n_draws, 1))
        order[:, :k] = overlaps[:, :k, :k].argmax(axis=2)
        for index in np.flatnonzero((np.sort(order, axis=1) != np.arange(n_components)).any(axis=1)):
            order[index, :k] = linear_sum_assignment(overlaps[index, :k, :k], maximize=True)[1]
        shared = np.take_along_axis(overlaps, order[:, :, None], axis=2).sum(axis=(1, 2))
        distance = (squares + (weighted * wanted).sum() - 2 * shared) / (2 * self._weights.sum())
        return Matches(order, distance, np.take_along_axis(overlaps.sum(axis=1), order, axis=1))

    def relabel(self, draws: Floats, reference: Floats) -> Matches:
        """Renumber whole draws, (chains, draws, K, ...), in place."""
        flat = draws.reshape(-1, *draws.shape[2:])
        matches = self.match(flat, reference)
        for index in np.flatnonzero((matches.order != np.arange(len(reference))).any(axis=1)):
            flat[index] = flat[index, matches.order[index]]
        return matches


def _modes(target: Target, seed: int) -> tuple[Fit | None, list[Fit]]:
    """The posterior mode next to the fit, and those that other starts reach."""
    model, rows, k = target.specification.model, target.rows, target.n_clusters
    sample = standard_sample(rows.values, rows.weights).thinned(max(2000, 50 * k))
    sampled = Rows(sample.values, sample.weights)

    def climb(on: Rows, start: Floats) -> Fit | None:
        found = multistart_em(model, on, model.adopt(start[None].copy()), _RULES)
        return found if isinstance(found, Fit) else None

    own = climb(sampled, model.expected_statistics(target.start, sampled.total))
    if own is None or len(sample.values) < k:
        return None, []
    clustered = without_clutter(sample, k) if k < len(target.start) else sample
    origins = Origins(k, np.random.default_rng(seed), Partitions(clustered, k), own)
    others = local_optima(model, sampled, origins, _PLAN, _RULES, own.objective - RIVAL_DEPTH)
    if sample.complete:
        return own, others

    distinct = list({round(fit.objective): fit for fit in others}.values())
    own, *found = (
        climb(rows, model.rescaled(fit.statistics, rows.total / sampled.total)) for fit in [own, *distinct]
    )
    return own, [fit for fit in found if fit is not None]


def unvisited_rival(target: Target, matcher: Matcher, draws: Floats, seed: int) -> tuple[float, float] | None:
    """The best rival that no draw comes near: its log density less the fit's, and the rows it moves."""
    own, others = _modes(target, seed) if target.n_clusters > 1 else (None, [])
    if own is None or not others:
        return None
    others.sort(key=lambda fit: -fit.objective)
    moved = matcher.match(np.stack([fit.parameters for fit in others]), own.parameters).distance
    draws = draws[:: max(1, len(draws) // 1000)]
    for rival, share in zip(others, moved, strict=True):
        if share > _RIVAL_SHARE and rival.objective > own.objective - RIVAL_DEPTH:
            nearer = (
                matcher.match(draws, rival.parameters).distance
                < matcher.match(draws, own.parameters).distance
            )
            if not nearer.any():
                return rival.objective - own.objective, float(share)
    return None
