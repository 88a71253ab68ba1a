"""Tell scattered rows from clustered ones by their nearest neighbours (Byers and Raftery 1998)."""

import numpy as np

from bayesmix.data.sample import Sample, standardized
from bayesmix.runtime.arrays import Floats, Ints

_MOST_ROWS = 1500
_MOST_RANKED = 400
_NEIGHBOURS = 5


def _isolation(values: Floats, weights: Floats) -> Floats:
    """The logarithm of each row's distance to its fifth neighbour, in standardised columns."""
    from scipy.spatial.distance import cdist  # Only a fit with noise waits for it to load.

    z = standardized(values, weights)
    rank = min(_NEIGHBOURS, len(z) - 1)
    return np.log(np.partition(cdist(z, z), rank, axis=1)[:, rank] + 1e-9)


def densest_first(values: Floats, rows: Ints) -> Ints:
    """Thin `rows` to some hundreds, and sort them by rising distance to their fifth neighbour."""
    rows = rows[:: -(-len(rows) // _MOST_RANKED)]
    return rows[np.argsort(_isolation(values[rows], np.ones(len(rows))).round(9), kind="stable")]


def without_clutter(sample: Sample, least_rows: int) -> Sample:
    """Drop the isolated rows of a sample, on which a partition would waste its groups.

    The cut is the one that best divides the rows' isolation in two, among those that keep half.
    """
    sample = sample.thinned(max(_MOST_ROWS, 2 * least_rows))
    n = len(sample.values)
    sizes = np.arange(max(n // 2, least_rows, 2 * _NEIGHBOURS), n)
    if not len(sizes):
        return sample
    scores = _isolation(sample.values, sample.weights)
    ordered = np.sort(scores)
    between = np.cumsum(ordered - ordered.mean())[sizes - 1] ** 2 / (sizes * (n - sizes))
    kept = scores <= ordered[sizes[between.argmax()] - 1] + 1e-9
    return Sample(np.asfortranarray(sample.values[kept]), sample.weights[kept], False)
