"""The E-step of factor analysers, which inverts nothing wider than the number of factors.

A row is mean + loadings · f + noise, with standard normal factors f. Given the row's observed cells, f has
the precision I + Λᵀ Ψ⁻¹ Λ, and Woodbury's identity gives the row's density from that.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from bayesmix.data.ties import COLUMN, HIGH, LOW, SPREAD
from bayesmix.runtime.arrays import Floats

# Features are read a slab at a time, which stays in the cache, so that no copy of the rows is made.
_SLAB_CELLS, _SLAB_FEATURES = 2**16, 32


class Components(NamedTuple):
    """Parameters, with means about the data's centre. What is shared has a first axis of 1."""

    means: Floats  # (K, d)
    loadings: Floats  # (K, d, q)
    uniquenesses: Floats  # (K, d)


class Sums(NamedTuple):
    """Views of the statistics, for the regression of each feature x on z = (1, f)."""

    moments: Floats  # (K, q + 1, q + 1): Σ z zᵀ, which begins with the count.
    cross: Floats  # (K, d, q + 1): Σ x z
    squares: Floats  # (K, d): Σ x²
    absent: Floats  # (K, d, q + 1, q + 1): Σ z zᵀ where x is missing. Complete rows have 0 for d.


class Cells(NamedTuple):
    """Rows to be read, one feature a line."""

    values: Floats
    centre: Floats
    intervals: Floats  # A cell that stands for one adds its variance to its square.
    missing: bool

    def slabs(self) -> Iterator[tuple[slice, Floats, Floats, Floats | None]]:
        """Some features' places, centred values and squares, which are 0 where a last array of flags is 1."""
        step = max(_SLAB_FEATURES, _SLAB_CELLS // max(self.values.shape[1], 1))
        columns = self.intervals[:, COLUMN].astype(np.int64)
        for start in range(0, len(self.values), step):
            at, absent = slice(start, start + step), None
            centred = self.values[at] - self.centre[at, None]
            if self.missing and (gaps := ~(centred < np.inf)).any():
                centred[gaps], absent = 0.0, gaps.astype(float)
            squares = centred * centred
            if (own := (start <= columns) & (columns < at.stop)).any():
                bounds, values = self.intervals[own, :, None], self.values[columns[own]]
                spreads = bounds[:, SPREAD] * ((bounds[:, LOW] < values) & (values < bounds[:, HIGH]))
                np.add.at(squares, columns[own] - start, spreads)
            yield at, centred, squares, absent


class Factors(NamedTuple):
    """The distribution of each row's factors in each component. Axes of 1 stand for equal entries."""

    means: Floats  # (K, n, q)
    covariances: Floats  # (K, n, q, q)


def outer(vectors: Floats) -> Floats:
    return vectors[..., :, None] * vectors[..., None, :]


def _summed(terms: Floats, cells: Floats) -> Floats:
    """Σⱼ terms[k, j, ...] cells[j, i] as (K, n, ...), by one product. The rows i are adjacent."""
    k, d, *rest = terms.shape
    lines = np.moveaxis(terms, 1, 0).reshape(d, terms.size // d)
    return np.moveaxis((lines.T @ cells).reshape(k, *rest, cells.shape[1]), -1, 1)


def infer(components: Components, cells: Cells) -> tuple[Floats, Factors]:
    """Each row's log density in each component, (K, n), and its factors."""
    means, loadings, uniquenesses = components
    precisions, (k, n, q) = 1 / uniquenesses, (len(means), cells.values.shape[1], loadings.shape[2])
    pulls, weighted = loadings * precisions[:, :, None], means * precisions
    levels = means * weighted + np.log(2 * np.pi * uniquenesses)
    # NumPy's inner loops follow the order in memory, and are slow over a few factors.
    distances, projections = np.zeros((k, n)), np.zeros((k, q, n)).mT
    distances += levels.sum(axis=1)[:, None]
    projections -= means[:, None] @ pulls
    inner = (np.eye(q) + loadings.mT @ pulls)[:, None]
    for at, centred, squares, absent in cells.slabs():
        distances += precisions[:, at] @ squares - 2 * (weighted[:, at] @ centred)
        projections += _summed(pulls[:, at], centred)
        if absent is not None:
            distances -= levels[:, at] @ absent
            projections += _summed(pulls[:, at] * means[:, at, None], absent)
            inner = inner - _summed(pulls[:, at, :, None] * loadings[:, at, None], absent)
    covariances = np.linalg.inv(inner)
    scores = (
        (covariances[:, 0] @ projections.mT).mT
        if inner.shape[1] == 1
        else np.einsum("...ab,...b", covariances, projections)
    )
    distances += np.linalg.slogdet(inner)[1] - np.einsum("kna,kna->kn", scores, projections)
    return -0.5 * distances, Factors(scores, covariances)


def projected(axes: Floats, cells: Cells) -> Floats:
    """The centred rows times `axes`, (n, m). A missing cell stands at the centre."""
    return sum((centred.T @ axes[at] for at, centred, _, _ in cells.slabs()), np.zeros(()))


def drawn(factors: Factors, copies: Floats, random: np.random.Generator) -> Factors:
    """The mean and the covariance of a draw of the factors for each of a row's `copies` in each component."""
    roots, q = np.linalg.cholesky(factors.covariances), factors.means.shape[2]
    noise = random.standard_normal(factors.means.shape) / np.sqrt(copies.clip(1))[:, :, None]
    means, several = factors.means + np.einsum("...ab,...b", roots, noise), copies > 1
    if not several.any():
        return Factors(means, np.zeros((1, 1, q, q)))
    # The copies' scatter is a Wishart draw, by Bartlett's decomposition.
    dofs = copies[several][:, None] - 1 - np.arange(q)
    triangles = np.tril(random.standard_normal((len(dofs), q, q)), -1)
    triangles[:, range(q), range(q)] = np.sqrt(random.chisquare(dofs.clip(1)))
    covariances = np.zeros((*copies.shape, q, q))
    halves = np.broadcast_to(roots, covariances.shape)[several] @ (triangles * (dofs > 0)[:, None])
    covariances[several] = halves @ halves.mT / copies[several][:, None, None]
    return Factors(means, covariances)


def add_rows(cells: Cells, factors: Factors, shares: Floats, sums: Sums) -> None:
    """Add rows that have these `shares`, (K, n), in the components."""
    (k, n), q = shares.shape, factors.means.shape[2]
    design = np.ones((k, q + 1, n)).mT
    design[:, :, 1:] = factors.means
    weighted, covariances = design * shares[:, :, None], factors.covariances
    sums.moments[:] += weighted.mT @ design
    alike = shares.sum(axis=1, keepdims=True) if covariances.shape[1] == 1 else shares
    sums.moments[:, 1:, 1:] += (alike[:, :, None, None] * covariances).sum(axis=1)
    lines, each = weighted.mT.reshape(-1, n).T, None
    for at, centred, squares, absent in cells.slabs():
        sums.cross[:, at] += np.moveaxis((centred @ lines).reshape(-1, k, q + 1), 1, 0)
        sums.squares[:, at] += shares @ squares.T
        if absent is not None:
            if each is None:
                each = weighted[..., None] * design[:, :, None]
                each[:, :, 1:, 1:] += shares[:, :, None, None] * covariances
            sums.absent[:, at] += _summed(each, absent.T)
