"""Whether a new sample is as near to some class as that class's own samples are, when held out."""

from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from bayesmix.data.coverage import counts_of, holds_counts
from bayesmix.fitting.spectrum import centred
from bayesmix.runtime.arrays import Bools, Floats, Ints

# The chance that a sample lies beyond its class's reach, were distances normal. Real ones have longer tails.
_BEYOND = 5e-5
# A loose or tiny class would reach almost anywhere. It stops at this distance, where the typical cell is two
# standard deviations out, unless more than a few of the fitted samples lie as far from their own classes.
_FAR = 1.65
# No cell counts for more than five standard deviations, so a few failed probes do not reject a sample.
_MOST_SQUARE = 25.0
# The cells' worth of weight that a class's variance gives to that of all classes.
_POOLED_CELLS = 4.0
_CELLS_AT_ONCE = 200_000


class Reach(NamedTuple):
    """How far from each class its own samples lie.

    A row's distance from a class is the cube root of its mean squared standard score.
    """

    means: Floats  # (classes, features)
    variances: Floats  # (classes, features)
    typical: Floats  # (classes,): the mean distance of the class's own rows.
    spreads: Floats  # (classes,)
    deviations: Floats  # (classes,): how many spreads a row may lie beyond the typical distance.

    def matches(self, values: Floats) -> Bools:
        """Whether each row is within reach of any class. A row with no cells is."""
        d = values.shape[1]
        seen = np.count_nonzero(~np.isnan(values), axis=1)
        found, counted = seen == 0, holds_counts(values)
        for mean, variance, typical, spread, deviations in zip(*self, strict=True):
            rest = np.flatnonzero(~found)
            for rows in np.array_split(rest, 1 + len(rest) * d // _CELLS_AT_ONCE):
                # A sample of few reads is grainy, which is no reason to reject it.
                grain = mean * (1 - mean) / counts_of(values[rows])[1].clip(1) if counted else 0.0
                distances = _distances((values[rows] - mean) ** 2 / (variance + grain), seen[rows])
                # Fewer cells give a rougher distance: twice the variance in Wilson and Hilferty (1931).
                blur = 4 / 9 * typical**2 * (1 / seen[rows] - 1 / d)
                found[rows] = distances <= typical + deviations * np.sqrt(spread**2 + blur)
        return found


def _distances(squares: Floats, seen: Ints) -> Floats:
    return np.cbrt(np.fmax(np.minimum(squares, _MOST_SQUARE), 0).sum(axis=1) / seen.clip(1))


def reach_of(values: Floats, labels: Ints) -> Reach:
    """The reach of each class that has rows."""
    squares, overall = centred(values)
    seen, groups = ~np.isnan(values), [np.flatnonzero(labels == k) for k in np.unique(labels)]
    # A trace of the overall mean stands in where a class lacks a probe.
    counts = np.array([seen[rows].sum(axis=0) for rows in groups]) + 1e-3
    means, scatters = np.empty_like(counts), np.empty_like(counts)
    for k, rows in enumerate(groups):
        part = squares[rows]
        means[k] = part.sum(axis=0) / counts[k]
        squares[rows] = part = ((part - means[k]) * seen[rows]) ** 2
        scatters[k] = part.sum(axis=0)
    pooled = scatters.sum(axis=0) / (counts - 1).clip(0).sum(axis=0).clip(1)
    floor = 0.05 * pooled.mean() + 1e-12
    scatters += _POOLED_CELLS * (pooled + floor)
    degrees = (counts - 1).clip(0) + _POOLED_CELLS
    distances = []
    for k, rows in enumerate(groups):
        # Each row is taken out of its class's mean and variance.
        growth = counts[k] / (counts[k] - 1).clip(1)
        own = squares[rows] * growth
        others = np.maximum(scatters[k] - own, floor) / (degrees[k] - 1)
        cells = seen[rows].sum(axis=1)
        distances.append(_distances(own * growth / others, cells))
    return Reach(means + overall, scatters / degrees, *_limits(distances, values.shape[1]))


def _limits(distances: list[Floats], n_features: int) -> tuple[Floats, Floats, Floats]:
    """Each class's typical distance, its spread, and the deviations that it allows."""
    sizes, typical = (
        np.array([len(own) for own in distances]),
        np.array([np.median(own) for own in distances]),
    )
    errors = [np.abs(own - middle) for own, middle in zip(distances, typical, strict=True)]
    # A failed array among the fitted samples must not stretch the reach to others like it.
    most = 6 * np.median(np.concatenate(errors))
    scatters = np.array([(np.minimum(own, most) ** 2).sum() for own in errors])
    pooled = max(scatters.sum() / max(sizes.sum() - len(sizes), 1), 2 / 9 / n_features)
    spreads = np.sqrt((scatters + 4 * pooled) / (sizes + 3) * (1 + 1 / sizes))
    far = max(_FAR, 1.05 * np.quantile(np.concatenate(distances), 0.98), 1 + 4 * np.sqrt(2 / 9 / n_features))
    return typical, spreads, np.minimum(-stdtrit(sizes + 7, _BEYOND), (far - typical).clip(0) / spreads)
