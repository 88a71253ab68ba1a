"""Undo label switching.

Mixtures are compared by the memberships that they give to a sample of rows, as in Stephens (2000),
but by squared distance: with his divergence, one wandering component would decide every match.
"""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import linear_sum_assignment

from bayesmix.bayes.pointwise import Pointwise
from bayesmix.distributions.specification import Specification
from bayesmix.fitting.rows import Rows
from bayesmix.runtime.arrays import Floats, Ints
from bayesmix.runtime.threads import parallel_map

# The sample has about this many rows at most, so its cost grows no faster than the sampler's.
_ROWS, _LEAST_ROWS_PER_COMPONENT, _ROWS_PER_COMPONENT = 1280, 8, 128
_FAR, _MOST_PIVOTS = 0.03, 8  # The distance from which a draw may be in another mode.


@dataclass(frozen=True)
class Matches:
    """How each draw's components pair off with those of a reference."""

    order: Ints  # (draws, K): the draw's component for each of the reference's.
    distance: Floats  # (draws,): about the share of rows on which they disagree.
    counts: Floats  # (draws, K): the rows in each matched component.


class Matcher:
    """Compares mixtures on some rows from each of the clusters of the `parameters`."""

    def __init__(self, specification: Specification, rows: Rows, parameters: Floats) -> None:
        self._model, self._n_clusters = specification.model, specification.n_components
        labels = rows.classify(self._model, parameters, "labels").labels
        random, picks, weights = np.random.default_rng(0), [], []
        most = int(np.clip(_ROWS // len(parameters), _LEAST_ROWS_PER_COMPONENT, _ROWS_PER_COMPONENT))
        for k in range(len(parameters)):
            members = np.flatnonzero((labels == k) & (rows.weights > 0))
            if len(members):
                picks.append(random.permutation(members)[:most])
                weights.append(
                    rows.weights[picks[-1]] * (rows.weights[members].sum() / rows.weights[picks[-1]].sum())
                )
        self.places, self.weights = np.concatenate(picks), np.concatenate(weights)
        self._values = rows.values[self.places]

    def on_sample(self, draws: Floats) -> Pointwise:
        return Pointwise(self._model, draws, self._values)

    def average(self, draws: Floats) -> Floats:
        """The sample's memberships, averaged over the draws: (K, m)."""
        return self.on_sample(draws).average()

    def match(self, draws: Floats, reference: Floats) -> Matches:
        """Pair the components of each of (draws, K, ...) with those of one mixture."""
        return self._match(self.on_sample(draws), self.average(reference[None]))

    def _match(self, sampled: Pointwise, wanted: Floats) -> Matches:
        """Pair the components of draws on the sample's rows with those of (K, m) memberships."""
        weighted, n_draws, n_components = wanted * self.weights, sampled.n_draws, len(wanted)
        overlaps, squares = np.empty((n_draws, n_components, n_components)), np.empty(n_draws)

        def compare(start: int) -> None:
            shares = sampled.take(slice(start, start + step)).memberships()
            overlaps[start : start + step] = weighted @ shares.mT
            squares[start : start + step] = np.einsum("skm,skm->sm", shares, shares) @ self.weights

        step = max(1, 500_000 // wanted.size)
        parallel_map(compare, range(0, n_draws, step))
        # Noise is never taken for a cluster.
        k, order = self._n_clusters, np.tile(np.arange(n_components), (n_draws, 1))
        order[:, :k] = overlaps[:, :k, :k].argmax(axis=2)
        for index in np.flatnonzero((np.sort(order, axis=1) != np.arange(n_components)).any(axis=1)):
            order[index, :k] = linear_sum_assignment(overlaps[index, :k, :k], maximize=True)[1]
        shared = np.take_along_axis(overlaps, order[:, :, None], axis=2).sum(axis=(1, 2))
        distance = (squares + (weighted * wanted).sum() - 2 * shared) / (2 * self.weights.sum())
        return Matches(order, distance, np.take_along_axis(overlaps.sum(axis=1), order, axis=1))

    def align(self, sampled: Pointwise, wanted: Floats) -> Matches:
        """Pair draws on the sample's rows with (K, m) memberships, and those of one mode all alike.

        A distant mode can pair with the reference about equally well in two ways, which would blur its
        clusters. So one of its draws becomes a pivot, which the draws near it follow.
        """
        matches = self._match(sampled, wanted)
        far, misses = np.flatnonzero(matches.distance > _FAR), 0
        for _ in range(_MOST_PIVOTS):
            if not len(far) or misses == 2:
                break
            pivot = far[np.argsort(matches.distance[far])[len(far) // 2]]
            again = self._match(sampled.take(far), sampled.take([pivot]).average()[matches.order[pivot]])
            near = again.distance < matches.distance[far] / 2
            matches.order[far[near]], matches.counts[far[near]] = again.order[near], again.counts[near]
            far, misses = far[~near], misses + int(near.mean() < 0.1)
        return matches

    def relabel(self, draws: Floats, reference: Floats) -> Matches:
        """Renumber whole draws, (chains, draws, K, ...), in place."""
        flat = draws.reshape(-1, *draws.shape[2:])
        matches = self.align(self.on_sample(flat), self.average(reference[None]))
        for index in np.flatnonzero((matches.order != np.arange(len(reference))).any(axis=1)):
            flat[index] = flat[index, matches.order[index]]
        return matches
