"""A sample of the rows that does not depend on their order, the columns' order, or units.

Starts are made from it, so shuffled or rescaled data, and weights in place of repeated rows, lead
to the same fit.
"""

import math
from functools import partial
from itertools import pairwise
from typing import Any, Literal, NamedTuple

import numpy as np

from bayesmix.data.parts import in_memory
from bayesmix.data.table import has_missing
from bayesmix.runtime.arrays import Floats, Ints
from bayesmix.runtime.compiled import kernel
from bayesmix.runtime.scratch import scratch

# More rows than this are thinned as they stand, before they are sorted.
_MOST_SORTED = 50_000
_CELLS_AT_ONCE = 30_000  # So many stay in the cache from one step to the next.


class Sample(NamedTuple):
    """Distinct rows in a standard order, with positive weights."""

    values: Floats
    weights: Floats
    complete: bool  # Whether it stands for every row of the data.

    def thinned(self, size: int) -> "Sample":
        """Return a weighted systematic sample of at most `size` rows."""
        if len(self.values) <= size:
            return self
        rows, weights = _systematic(self.weights, size)
        values = self.values[rows]
        return Sample(np.asfortranarray(values) if self.values.flags.f_contiguous else values, weights, False)


def _systematic(
    weights: Floats, size: int, seed: int = 0, span: tuple[float, float, float] | None = None
) -> tuple[Ints, Floats]:
    """Draw a weighted systematic sample of `size` rows, and return their positions and counts.

    For a block, `span` is the weight before it, that up to its end, and that of all the rows.
    """
    ends = np.cumsum(weights)
    before, after, total = span or (0.0, ends[-1], ends[-1])
    stretch = total / size
    first, last = max(0, int(before / stretch) - 1), min(size, int(after / stretch) + 1)
    # Uneven offsets, so that data with a period cannot hide one of its phases.
    offsets = np.random.Generator(np.random.PCG64(seed).advance(first)).random(last - first)
    marks = (np.arange(first, last) + offsets) * stretch
    marks = np.minimum(marks[(before < marks) & (marks <= after)] - before, ends[-1])
    rows, counts = np.unique(np.searchsorted(ends, marks), return_counts=True)
    return rows, counts * min(1.0, stretch)


def _drawn(
    size: int | None, seed: int, values: Floats, weights: Floats, span: Any = None
) -> tuple[Floats, Floats]:
    if size is not None:
        rows, counts = _systematic(weights, size, seed, span)
        return values[rows], counts
    return (values, weights) if weights.all() else (values[weights > 0], weights[weights > 0])


def drawn_rows(values: Any, weights: Any, size: int | None, seed: int = 0) -> tuple[Floats, Floats]:
    """Collect a weighted systematic sample of `size` rows, or for None every row of positive weight.

    Each of Dask's blocks makes the draws that fall in it, so the cuts between them change nothing.
    """
    if in_memory(values):
        return _drawn(size, seed, values, weights)
    ends = np.cumsum(weights.sums[:, 0]).tolist()
    spans = [(before, after, ends[-1]) for before, after in pairwise([0.0, *ends])]
    rows, counts = zip(*values.each(partial(_drawn, size, seed), weights, values.given(spans)), strict=True)
    return np.concatenate(rows), np.concatenate(counts)


@kernel
def _centre_observed(values: Floats, shares: Floats, spread: Floats) -> None:
    d = len(spread)
    seen, means = scratch((d,)), scratch((d,))
    for j in range(d):
        seen[j], means[j], spread[j] = 1e-300, 0.0, 0.0
    for row in range(len(values)):
        line, share = values[row], shares[row]
        for j in range(d):
            seen[j] += share if line[j] == line[j] else 0.0
            means[j] += share * line[j] if line[j] == line[j] else 0.0
    for j in range(d):
        means[j] /= seen[j]
    for row in range(len(values)):
        line, share = values[row], shares[row]
        for j in range(d):
            line[j] = gap = line[j] - means[j] if line[j] == line[j] else 0.0
            spread[j] += share * gap * gap
    for j in range(d):
        spread[j] = math.sqrt(spread[j] / seen[j])


def centred_and_spread(values: Floats, weights: Floats) -> tuple[Floats, Floats]:
    """Return the columns centred on their weighted means, and their standard deviations (1 if constant).

    Both moments are those of the observed cells, and a missing cell is put at the mean.
    """
    shares = weights / weights.sum()
    if has_missing(values):
        centred, spread = np.empty(values.shape), np.empty(values.shape[1])
        np.subtract(values, np.fmax.reduce(values, axis=0), out=centred)
        _centre_observed(centred, shares, spread)
    else:
        centred = values - values[0]
        centred -= shares @ centred
        spread = np.sqrt(shares @ centred**2)
    return centred, np.where(spread > 0, spread, 1)


def standardized(values: Floats, weights: Floats) -> Floats:
    """Columns of weighted mean 0 and variance 1 in their observed cells. A constant one becomes 0."""
    centred, spread = centred_and_spread(values, weights)
    return np.divide(centred, spread, out=centred)


def standard_sample(values: Any, weights: Any, layout: Literal["C", "F"] = "F") -> Sample:
    """Sort the rows of positive weight along a line through the data, and pool equal ones."""
    n_rows = len(values)
    complete = n_rows <= _MOST_SORTED or bool(
        (np.count_nonzero(weights) if in_memory(weights) else weights.sums[:, 1].sum()) <= _MOST_SORTED
    )
    size = None if complete else min(_MOST_SORTED, max(n_rows // 8, 10_000))
    values, weights = drawn_rows(values, weights, size)
    order, firsts = group_equal_rows(values, weights)
    picks = order[firsts]
    distinct = np.empty((len(picks), values.shape[1]), order=layout)
    for first in range(0, len(picks), step := max(64, _CELLS_AT_ONCE // values.shape[1])):
        distinct[first : first + step] = values[picks[first : first + step]]
    return Sample(distinct, np.add.reduceat(weights[order], firsts), complete)


def group_equal_rows(values: Floats, weights: Floats) -> tuple[Ints, Ints]:
    """Return the standard order of the rows, and the places in it where each distinct row begins.

    Rows with missing cells are equal if they lack the same cells and agree in the rest.
    """
    key = np.zeros(len(values))
    for j in range(0, values.shape[1], step := max(1, 4 * _CELLS_AT_ONCE // len(values))):
        z = standardized(np.asfortranarray(values[:, j : j + step]), weights)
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
