"""Starts made from a beta fit's statistics, without a look at the rows."""

from typing import TYPE_CHECKING

import numpy as np
from scipy.special import betaincinv, digamma

from bayesmix.fitting.independent.layout import FIRST, SECOND, SEEN
from bayesmix.fitting.model import COUNT, WEIGHT
from bayesmix.runtime.arrays import Floats

if TYPE_CHECKING:
    from bayesmix.distributions.beta.model import Beta

_QUANTILES = (np.arange(8) + 0.5) / 8


def _statistics(model: "Beta", counts: Floats, alpha: Floats, beta: Floats) -> Floats:
    """What `counts` rows from each of these distributions are expected to add up to."""
    statistics, d = model.new_statistics(len(counts)), model.n_features
    statistics[:, COUNT, 0] = statistics[:, SEEN, :d].T[:] = counts
    shapes = np.stack([alpha, beta], axis=1)
    statistics[:, FIRST:, :d] = counts[:, None, None] * (digamma(shapes) - digamma(alpha + beta)[:, None])
    return statistics


def _spreads(model: "Beta", statistics: Floats) -> Floats:
    """About 1/(α + β): twice what the geometric means of x and 1 - x fall short of 1."""
    part = statistics[..., : model.n_features]
    seen = np.maximum(part[..., SEEN, :], 1e-100)
    gaps = 1 - np.exp(part[..., FIRST, :] / seen) - np.exp(part[..., SECOND, :] / seen)
    return np.maximum(2 * gaps, 1 / model.ceilings[: model.n_features])


def _estimates(model: "Beta", statistics: Floats) -> tuple[Floats, Floats]:
    parameters = model.new_parameters(len(statistics))
    model._replace(least_count=0.0).maximize(np.ascontiguousarray(statistics), parameters)
    return model.shapes(parameters)


def expected_statistics(model: "Beta", parameters: Floats, n_rows: float) -> Floats:
    return _statistics(model, n_rows * parameters[:, WEIGHT, 0], *model.shapes(parameters))


def halves(model: "Beta", statistics: Floats, random: np.random.Generator | None) -> Floats:
    alpha, beta = _estimates(model, statistics)
    widths = alpha * beta / ((alpha + beta) ** 2 * (alpha + beta + 1))
    if random is not None:
        # Draws are dealt by rank, so that the order of the columns does not matter.
        ranks = widths.argsort(axis=1).argsort(axis=1)
        widths *= np.take_along_axis(random.random(widths.shape), ranks, axis=1)
    k, j = np.arange(len(statistics)), widths.argmax(axis=1)
    x = betaincinv(alpha[k, j, None], beta[k, j, None], _QUANTILES).clip(1e-12, 1 - 1e-12)
    pair = np.stack([statistics / 2] * 2, axis=1)
    for line, logs in (FIRST, np.log(x)), (SECOND, np.log1p(-x)):
        means = logs.reshape(len(k), 2, -1).mean(axis=2)
        pair[k, :, line, j] *= means / means.mean(axis=1, keepdims=True)
    return pair


def seeds(model: "Beta", statistics: Floats, rows: Floats) -> Floats:
    counts = statistics[:, COUNT, 0]
    alpha, beta = _estimates(model, statistics)
    precision = counts.sum() / (counts @ (1 / (alpha + beta)))
    means = np.where(np.isnan(rows), counts @ (alpha / (alpha + beta)) / counts.sum(), rows)
    count = np.full(len(rows), max(model.least_count + 2, counts.sum() / 100))
    return _statistics(model, count, 0.5 + means * precision, 0.5 + (1 - means) * precision)


def separations(model: "Beta", statistics: Floats) -> Floats:
    """The log-likelihood that is lost, with half the log of each spread for its entropy."""

    def entropies(of: Floats) -> Floats:
        return (of[:, SEEN, : model.n_features] * np.log(_spreads(model, of))).sum(axis=1) / 2

    alone = entropies(statistics)
    return np.stack([entropies(statistics + other) for other in statistics]) - alone - alone[:, None]
