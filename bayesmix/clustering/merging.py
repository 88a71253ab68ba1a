"""How far apart groups of rows lie, and which components make up one cluster."""

from collections.abc import Sequence
from functools import cache

import numpy as np

from bayesmix.runtime.arrays import Floats, Ints

# Two equal normal groups have a mode each from this separation on.
TWO_MODES = 2.0
# Components that lie closer than this are one cluster. The halves of one normal group lie 2.65 apart.
LEAST_SEPARATION = 2.5
# Each group's covariance borrows this many rows from the pooled one, so that a tiny group has one.
_BORROWED_ROWS = 2.0
# Where the density is estimated, and how smoothly, if two groups' means are at 0 and 1.
_GRID, _BANDWIDTH = np.linspace(-0.1, 1.1, 13), 0.3
_MOST_ERRORS = 2.5  # Standard errors of a test statistic.


class Geometry:
    """The counts, means and covariances of any soft groups of complete rows, (n, d)."""

    def __init__(self, values: Floats, weights: Floats, rounding: Floats) -> None:
        centred, self._rounding = values - weights @ values / weights.sum(), np.diag(rounding + 1e-13)
        self._centred, self._weights, self._d = centred, weights, values.shape[1]
        first, second = np.triu_indices(self._d)
        self._places = np.zeros((self._d, self._d), np.int64)
        self._places[first, second] = self._places[second, first] = 1 + self._d + np.arange(len(first))
        powers = np.column_stack([np.ones(len(values)), centred, centred[:, first] * centred[:, second]])
        self._powers = powers * weights[:, None]

    def sums(self, membership: Floats) -> Floats:
        """Each group's weight, then its sums of values and of products. Those of merged groups add up."""
        return membership.T @ self._powers

    def separations(self, sums: Floats) -> Floats:
        """The distance between each pair's means, (K, K), with infinity on the diagonal.

        It is measured along Fisher's discriminant, in the mean of the two standard deviations there,
        less what chance alone would give in so many columns. It is at most the smaller group's number of
        rows, so that one or two stray rows are no cluster.
        """
        table = np.full((len(sums), len(sums)), np.inf)
        if len(sums) > 1:
            pairs = _pairs(len(sums))
            table[*pairs] = table[*pairs[::-1]] = self._discriminants(sums, pairs)[1]
        return table

    def fills(self, sums: Floats, labels: Ints, nearest: Ints) -> Floats:
        """How full the valley between each group and its `nearest` is, (K,): 0 if empty, 1 if there is none.

        It is the least density of the two groups' rows between their means, along their discriminant, over
        that of the lower peak beside it.
        """
        pairs = np.array([np.arange(len(sums)), nearest])
        axes, ends = (
            self._discriminants(sums, pairs)[0],
            sums[pairs, 1 : 1 + self._d] / (sums[pairs, :1] + 1e-9),
        )
        ends = (ends * axes).sum(axis=2)
        fills = np.ones(len(sums))
        for group, (own, other) in enumerate(ends.T):
            rows = np.flatnonzero((labels == group) | (labels == nearest[group]))
            places = (self._centred[rows] @ axes[group] - other) / max(own - other, 1e-300)
            heights = 1 + self._weights[rows] @ (1 - np.abs(places[:, None] - _GRID) / _BANDWIDTH).clip(0)
            peaks = np.minimum(np.maximum.accumulate(heights), np.maximum.accumulate(heights[::-1])[::-1])
            fills[group] = (heights / peaks).min()
        return fills

    def look_normal(self, membership: Floats) -> bool:
        """Whether the groups pass Mardia's (1970) tests of skewness and kurtosis, pooled over the groups."""
        d, skewness, kurtosis = self._d, 0.0, 0.0
        for counts in membership.T * self._weights:
            size = counts.sum()
            offsets = self._centred - counts @ self._centred / size
            whitened = (
                offsets
                @ np.linalg.inv(np.linalg.cholesky(offsets.T * counts @ offsets / size + self._rounding)).T
            )
            skewness += sum(
                ((whitened.T * (counts * column) @ whitened) ** 2).sum() for column in whitened.T
            ) / (6 * size)
            kurtosis += counts @ (whitened**2).sum(axis=1) ** 2 - size * d * (d + 2) * (size - 1) / (size + 1)
        freedom = membership.shape[1] * d * (d + 1) * (d + 2) / 6
        scores = (
            (skewness - freedom) / np.sqrt(2 * freedom),
            abs(kurtosis) / np.sqrt(8 * d * (d + 2) * self._weights.sum()),
        )
        return bool(max(scores) < _MOST_ERRORS)

    def _discriminants(self, sums: Floats, pairs: Ints) -> tuple[Floats, Floats]:
        """Fisher's axis, (pairs, d), and the separation of each of the `pairs`, (2, pairs)."""
        d, counts = self._d, sums[:, 0] + 1e-9
        means = sums[:, 1 : 1 + d] / counts[:, None]
        scatters = sums[:, self._places] - sums[:, 1 : 1 + d, None] * means[:, None]
        scatters += scatters.sum(axis=0) * (_BORROWED_ROWS / counts.sum())
        covariances = scatters / (counts + _BORROWED_ROWS)[:, None, None] + self._rounding
        both, gaps, sizes = covariances[pairs], means[pairs[0]] - means[pairs[1]], counts[pairs]
        axes = np.linalg.solve(both[0] + both[1], gaps[:, :, None])
        spreads = np.sqrt((axes.mT @ both @ axes)[..., 0, 0].clip(1e-300)).mean(axis=0)
        squares, together = ((axes[..., 0] * gaps).sum(axis=1) / spreads) ** 2, sizes.sum(axis=0)
        unbiased = squares * (together - d).clip(1) / together - (d / sizes).sum(axis=0)
        return axes[..., 0], np.minimum(np.sqrt(unbiased.clip(0)), sizes.min(axis=0))


@cache
def _pairs(count: int) -> Ints:
    return np.array(np.triu_indices(count, 1))


def clusters_of(separations: Floats, heights: Floats, allowed: Sequence[int] | None) -> Ints | None:
    """Each component's cluster, or None if there are too few components for any `allowed` count.

    A component joins the nearest one that is denser than itself, unless that lies well apart. It joins
    only one, so a thin background cannot tie two clusters together. If the count that results is not
    allowed, the threshold moves to give the nearest that is.
    """
    order = np.argsort(-heights, kind="stable")
    to_denser = np.where(np.tri(len(order), k=-1, dtype=bool), separations[order][:, order], np.inf)
    parents, gaps = to_denser.argmin(axis=1), to_denser.min(axis=1)
    count = natural = int(np.count_nonzero(gaps >= LEAST_SEPARATION))
    if allowed is not None:
        if allowed[0] > len(order):
            return None
        count = min((k for k in allowed if k <= len(order)), key=lambda k: abs(k - natural))
    roots = np.argsort(-gaps, kind="stable")[:count].tolist()
    clusters = np.empty(len(order), np.int64)
    for place, component in enumerate(order):
        clusters[component] = roots.index(place) if place in roots else clusters[order[parents[place]]]
    return clusters
