"""A sample of the rows that does not depend on their order, the columns' order, or units.

Starts are made from it, so shuffled or rescaled data, and weights in place of repeated rows, lead
to the same fit.
"""

from typing import NamedTuple

import numpy as np

from bayesmix.data.table import has_missing
from bayesmix.runtime.arrays import Floats, Ints

# More rows than this are thinned as they stand, before they are sorted.
_MOST_SORTED = 50_000


class Sample(NamedTuple):
    """Distinct rows in a standard order, with positive weights."""

    values: Floats
    weights: Floats
    complete: bool  # Whether it stands for every row of the data.

    def thinned(self, size: int) -> "Sample":
        """At most `size` of the rows, evenly spread."""
        if len(self.values) <= size:
            return self
        rows, weights = _systematic(self.weights, size)
        return Sample(np.asfortranarray(self.values[rows]), weights, False)


def _systematic(weights: Floats, size: int) -> tuple[Ints, Floats]:
    """One draw from each of `size` equal stretches of weight: the rows drawn, and how often."""
    ends = np.cumsum(weights)
    # Uneven offsets, so that data with a period cannot hide one of its phases.
    offsets = np.random.default_rng(0).random(size)
    marks = (np.arange(size) + offsets) * (ends[-1] / size)
    rows, counts = np.unique(np.searchsorted(ends, marks), return_counts=True)
    return rows, counts * min(1.0, ends[-1] / size)


def standardized(values: Floats, weights: Floats) -> Floats:
    """Columns of weighted mean 0 and variance 1; a constant one becomes 0.

    Both moments are those of the observed cells, and a missing cell is put at the mean.
    """
    shares = weights / weights.sum()
    if has_missing(values):
        observed = ~np.isnan(values)
        seen = np.maximum(shares @ observed, 1e-300)
        centred = np.where(observed, values - np.fmax.reduce(values, axis=0), 0.0)
        centred -= shares @ centred / seen
        centred *= observed
        spread = np.sqrt(shares @ centred**2 / seen)
    else:
        centred = values - values[0]
        centred -= shares @ centred
        spread = np.sqrt(shares @ centred**2)
    return np.divide(centred, np.where(spread > 0, spread, 1), out=centred)


def standard_sample(values: Floats, weights: Floats) -> Sample:
    """Sort the rows of positive weight along a line through the data, and pool equal ones."""
    complete = len(values) <= _MOST_SORTED or bool(np.count_nonzero(weights) <= _MOST_SORTED)
    if complete:
        rows = np.flatnonzero(weights)
        weights = weights[rows]
    else:
        rows, weights = _systematic(weights, min(_MOST_SORTED, max(len(values) // 8, 10_000)))
    order, firsts = group_equal_rows(values[rows] if len(rows) < len(values) else values, weights)
    distinct = np.empty((len(firsts), values.shape[1]), order="F")
    picks = rows[order[firsts]]
    for j in range(values.shape[1]):
        distinct[:, j] = values[picks, j]
    return Sample(distinct, np.add.reduceat(weights[order], firsts), complete)


def group_equal_rows(values: Floats, weights: Floats) -> tuple[Ints, Ints]:
    """The standard order of the rows, and the places in it where a new distinct row begins.

    Rows with missing cells are equal if they lack the same cells and agree in the rest.
    """
    key = np.zeros(len(values))
    for j in range(0, values.shape[1], step := max(1, 100_000 // len(values))):
        z = standardized(values[:, j : j + step], weights)
        key += (z * (1 + z / 16)).sum(axis=1)
    order = np.argsort(key)
    close = np.diff(key[order]) == 0
    if close.any():
        # Different rows can share a key. Sorting those by value brings the equal ones together.
        tied = np.flatnonzero(np.append(close, False) | np.append(False, close))
        rows = order[tied]
        order[tied] = rows[np.lexsort((*values[rows].T, key[rows]))]
        a, b = values[order[1:][close]], values[order[:-1][close]]
        close[close] = ((a == b) | ((a != a) & (b != b))).all(axis=1)
    return order, np.flatnonzero(np.append(True, ~close))
