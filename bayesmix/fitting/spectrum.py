"""Principal components of rows with missing cells, through the smaller matrix of cross products."""

from typing import NamedTuple

import numpy as np

from bayesmix.runtime.arrays import Floats


class Spectrum(NamedTuple):
    """The components that have any spread, the widest first."""

    vectors: Floats  # (rows, components), each of length 1.
    squares: Floats  # The sum of squares along each.


def centred(values: Floats) -> tuple[Floats, Floats]:
    """The values less their columns' means, with 0 for a missing cell, and those means."""
    missing = np.isnan(values)
    deviations = np.where(missing, 0.0, values)
    means = deviations.sum(axis=0) / np.maximum(len(values) - missing.sum(axis=0), 1)
    deviations -= means
    deviations[missing] = 0.0
    return deviations, means


def spectrum(deviations: Floats) -> Spectrum:
    """The principal components of centred rows."""
    by_rows = len(deviations) <= deviations.shape[1]
    squares, vectors = np.linalg.eigh(deviations @ deviations.T if by_rows else deviations.T @ deviations)
    kept = np.flatnonzero(squares > max(1e-10 * squares[-1], 1e-24))[::-1]
    squares, vectors = squares[kept], vectors[:, kept]
    vectors = vectors if by_rows else deviations @ vectors / np.sqrt(squares)
    # An eigenvector's sign is arbitrary, and would otherwise depend on the order of the columns.
    return Spectrum(vectors * np.where((vectors * vectors * vectors).sum(axis=0) < 0, -1, 1), squares)
