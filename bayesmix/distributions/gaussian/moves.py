"""Starts made from a Gaussian fit's statistics, without a look at the rows."""

from typing import TYPE_CHECKING

import numpy as np

from bayesmix.distributions.gaussian.layout import (
    COVARIANCE,
    MEAN,
    SCATTER,
    as_stored,
    diagonals,
    stored_matrices,
)
from bayesmix.fitting.model import COUNT, WEIGHT
from bayesmix.runtime.arrays import Floats

if TYPE_CHECKING:
    from bayesmix.distributions.gaussian.model import Gaussian

# The mean of a half-normal: how far each half's mean lies from the cut, in standard deviations.
_HALF_MEAN = np.sqrt(2 / np.pi)


def in_own_layout(model: "Gaussian", statistics: Floats) -> Floats:
    if statistics.shape[-2] == SCATTER + model.lines:
        return statistics
    scatters = as_stored(statistics[..., SCATTER:, :], model.lines)
    return np.concatenate([statistics[..., :SCATTER, :], scatters], axis=-2)


def rescaled(model: "Gaussian", statistics: Floats, factor: float) -> Floats:
    scaled = statistics * factor
    scaled[..., MEAN, :] = statistics[..., MEAN, :]
    return scaled


def expected_statistics(model: "Gaussian", parameters: Floats, n_rows: float) -> Floats:
    statistics = model.new_statistics(len(parameters))
    statistics[:, COUNT, 0] = counts = n_rows * parameters[:, WEIGHT, 0]
    statistics[:, MEAN] = parameters[:, MEAN]
    statistics[:, SCATTER:] = counts[:, None, None] * stored_matrices(parameters, COVARIANCE)
    return statistics


def halves(model: "Gaussian", statistics: Floats, random: np.random.Generator | None) -> Floats:
    counts = statistics[:, COUNT, :1]
    covariances = statistics[:, SCATTER:] / counts[:, None]
    n_components, lines, d = covariances.shape
    if d == 1:
        steps, lost = np.sqrt(covariances[:, 0]), covariances
    elif lines == 1:
        widths = covariances[:, 0] / model.scales**2
        if random is not None:
            # Draws are dealt by rank, so that the order of the columns does not matter.
            ranks = widths.argsort(axis=1).argsort(axis=1)
            widths = np.take_along_axis(random.random((n_components, d)), ranks, axis=1)
        steps = np.sqrt(covariances[:, 0]) * (np.arange(d) == widths.argmax(axis=1)[:, None])
        lost = steps[:, None] ** 2
    else:
        values, vectors = np.linalg.eigh(covariances / np.outer(model.scales, model.scales))
        axes = vectors * np.sqrt(np.maximum(values, 0))[:, None]
        if random is None:
            steps = axes[:, :, -1] * model.scales
        else:
            mix = random.standard_normal((n_components, 1, d))
            mix *= np.where((vectors**3).sum(axis=1, keepdims=True) < 0, -1, 1)
            steps = (axes * mix).sum(axis=2) / np.linalg.norm(mix, axis=2) * model.scales
        lost = steps[:, :, None] * steps[:, None]
    pair = np.empty((n_components, 2, *statistics.shape[1:]))
    pair[:, :, COUNT] = statistics[:, None, COUNT] / 2
    pair[:, 0, MEAN] = statistics[:, MEAN] - _HALF_MEAN * steps
    pair[:, 1, MEAN] = statistics[:, MEAN] + _HALF_MEAN * steps
    pair[:, :, SCATTER:] = ((covariances - _HALF_MEAN**2 * lost) * counts[:, None] / 2)[:, None]
    return pair


def seeds(model: "Gaussian", statistics: Floats, rows: Floats) -> Floats:
    n_rows = statistics[:, COUNT, 0].sum()
    count = max(model.least_count + 2, n_rows / 100)
    new = model.new_statistics(len(rows))
    new[:, COUNT, 0] = count
    new[:, MEAN] = rows
    new[:, SCATTER:] = statistics[:, SCATTER:].sum(axis=0) * (count / n_rows)
    return new


def separations(model: "Gaussian", statistics: Floats) -> Floats:
    """Ward's cost, with each pair's own variances as the units."""
    counts, means = statistics[:, COUNT, 0], statistics[:, MEAN]
    scatters = diagonals(statistics[:, SCATTER:]) + model.floors
    distances = ((means[:, None] - means) ** 2 / (scatters[:, None] + scatters)).sum(axis=2)
    pooled = counts[:, None] + counts
    return pooled * np.log1p(distances * counts[:, None] * counts / pooled)
