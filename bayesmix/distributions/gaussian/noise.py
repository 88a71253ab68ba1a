"""Gaussian clusters beside a uniform component for outliers (Banfield and Raftery 1993).

The noise is the last component of every array, so the label -1 indexes it. It has a count and a
weight, and zeros in its other lines.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from bayesmix.distributions.base import COUNT, TIED, TOO_FEW_ROWS, WEIGHT
from bayesmix.distributions.gaussian.incomplete import Incomplete
from bayesmix.distributions.gaussian.layout import COVARIANCE, matrix_of
from bayesmix.distributions.gaussian.matrices import assign, diagonal_entry, set_identity
from bayesmix.distributions.gaussian.model import Gaussian
from bayesmix.runtime.arrays import Floats
from bayesmix.runtime.compiled import kernel
from bayesmix.runtime.lanes import LANES, load, repeat, store, total
from bayesmix.runtime.random import RandomState
from bayesmix.runtime.scratch import scratch

# The noise's share of a start that comes without any.
_FIRST_SHARE = 0.1


class Box(NamedTuple):
    """Where the noise lies. A row's density is 1 over the product of its observed columns' widths."""

    centre: Floats
    log_widths: Floats

    @staticmethod
    def between(low: Floats, high: Floats, volume: float | None = None) -> "Box":
        """The box with these corners, or one of the same proportions with the given volume."""
        log_widths = np.log(high - low)
        if volume is not None:
            log_widths += (math.log(volume) - log_widths.sum()) / len(low)
        return Box((low + high) / 2, log_widths)

    @property
    def corners(self) -> Floats:
        """The lowest and the highest, (2, d)."""
        return self.centre + np.outer([-0.5, 0.5], np.exp(self.log_widths))


@kernel
def log_densities(model: "Noisy", parameters: Floats, tile: Any, size: int, out: Floats) -> None:
    model.clusters.log_densities(parameters[:-1], tile, size, out)
    line, level = out[len(parameters) - 1], math.log(parameters[-1, WEIGHT, 0])
    for j in range(parameters.shape[2]):
        level -= model.box.log_widths[j]
    for row in range(0, size, LANES):
        store(repeat(level), line, row)
    model.clusters.add_missing(model.box.log_widths, tile, line)


@kernel
def accumulate(model: "Noisy", tile: Any, size: int, membership: Floats, statistics: Floats) -> None:
    # A partition's statistics have no noise until they are adopted.
    model.clusters.accumulate(tile, size, membership, statistics[: model.n_clusters])
    for k in range(model.n_clusters, len(statistics)):
        sums = repeat(0.0)
        for row in range(0, size, LANES):
            sums += load(membership, k, row)
        statistics[k, COUNT, 0] += total(sums)


@kernel
def merge(model: "Noisy", statistics: Floats, other: Floats) -> None:
    model.clusters.merge(statistics, other)


@kernel
def maximize(model: "Noisy", statistics: Floats, parameters: Floats) -> tuple[int, float]:
    if not statistics[-1, COUNT, 0] >= 0.0:
        return TOO_FEW_ROWS, 0.0
    return model.clusters.maximize(statistics[:-1], parameters[:-1])


@kernel
def check_degeneracy(model: "Noisy", statistics: Floats, parameters: Floats) -> int:
    if model.n_clusters > 1:
        return model.clusters.check_degeneracy(statistics[:-1], parameters[:-1])
    # A lone Gaussian cannot collapse, but one beside noise can. It is judged as one of a pair, in
    # which the noise has the spread of all the rows.
    counted, pair = scratch(statistics.shape), scratch(parameters.shape)
    counted[0, COUNT, 0], counted[1, COUNT, 0] = statistics[0, COUNT, 0], math.inf
    for k in range(2):
        assign(pair[k], 1.0, parameters[k])
    own, spread = matrix_of(pair, 0, COVARIANCE), matrix_of(pair, 1, COVARIANCE)
    set_identity(spread, 0.0)
    for j in range(parameters.shape[2]):
        if diagonal_entry(own, j) < model.clusters.floors[j]:
            return TIED
        spread[j if len(spread) > 1 else 0, j] = model.clusters.scales[j] * model.clusters.scales[j]
    return model.clusters.check_degeneracy(counted, pair)


@kernel
def fisher_norm(model: "Noisy", change: Floats, parameters: Floats) -> float:
    count = model.clusters.n_rows * parameters[-1, WEIGHT, 0] + 1e-300
    own = change[-1, COUNT, 0] * change[-1, COUNT, 0] / count
    return own + model.clusters.fisher_norm(change[:-1], parameters[:-1])


@kernel
def complete(model: "Noisy", parameters: Floats) -> bool:
    return model.clusters.complete(parameters[: model.n_clusters])


@kernel
def draw(model: "Noisy", statistics: Floats, parameters: Floats, random: RandomState) -> None:
    model.clusters.draw(statistics[:-1], parameters[:-1], random)


@kernel
def score(model: "Noisy", statistics: Floats, parameters: Floats, values: Floats, gradient: Floats) -> None:
    model.clusters.score(statistics[: model.n_clusters], parameters, values, gradient)


@kernel
def cell_moments(model: "Noisy", gaps: Any, k: int, means: Floats, variances: Floats) -> None:
    if k < model.n_clusters:
        model.clusters.cell_moments(gaps, k, means, variances)
        return
    for cell in range(len(means)):
        j = gaps.columns[cell]
        means[cell], variances[cell] = model.box.centre[j], math.exp(2.0 * model.box.log_widths[j]) / 12.0


class _Fields(NamedTuple):
    clusters: Any  # A `Gaussian`, which may be `Incomplete`.
    n_clusters: int
    box: Box
    equal_weights: bool
    concentration: float


class Noisy(_Fields):
    """A `bayesmix.distributions.base.Model` of Gaussian clusters and noise."""

    __slots__ = ()

    N_NOISE = 1

    log_densities = log_densities
    accumulate = accumulate
    merge = merge
    maximize = maximize
    check_degeneracy = check_degeneracy
    fisher_norm = fisher_norm
    complete = complete
    draw = draw
    score = score
    cell_moments = cell_moments

    def __getattr__(self, name: str) -> Any:
        """The clusters' layout, limits and moves serve here too."""
        return getattr(self.clusters, name)

    def exact(self) -> Any:
        return self._replace(clusters=self.clusters.exact()) if len(self.intervals) else self

    def adopt(self, statistics: Floats) -> Floats:
        """Starts with no noise are given some, since EM cannot revive a component."""
        starts = self.new_statistics(len(statistics), self.n_clusters + 1)
        starts[:, : statistics.shape[1]] = self.clusters.adopt(statistics)
        n_rows, lacking = starts[:, :, COUNT, 0].sum(axis=1), starts[:, -1, COUNT, 0] < 0.5
        fresh = statistics.shape[1] == self.n_clusters
        starts[lacking, -1, COUNT, 0] = n_rows[lacking] * _FIRST_SHARE if fresh else 0.5
        return starts


def with_noise(clusters: Gaussian, n_clusters: int, box: Box | None) -> Any:
    """The clusters beside noise in the box, if there is one."""
    if box is None:
        return clusters
    return Noisy(clusters, n_clusters, box, clusters.equal_weights, clusters.concentration)


def clusters_of(model: Any) -> Gaussian:
    """A model without its noise."""
    return model.clusters if isinstance(model, Noisy) else model


def allowing_missing(model: Any) -> Any:
    """The same model, for rows that may hold NaN."""
    clusters = Incomplete(*clusters_of(model))
    return model._replace(clusters=clusters) if isinstance(model, Noisy) else clusters
