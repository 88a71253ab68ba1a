"""One Gaussian candidate: its family, its prior and its limits, as kernels take them."""

from typing import Any, NamedTuple

import numpy as np

from bayesmix.data.ties import NO_INTERVALS
from bayesmix.distributions.gaussian import (
    conditional,
    draws,
    estimates,
    incomplete,
    kernels,
    marginal,
    moves,
    observed,
    scores,
)
from bayesmix.distributions.gaussian.family import Family
from bayesmix.distributions.gaussian.gaps import find_gaps
from bayesmix.distributions.gaussian.layout import MATRICES, MEAN, SCATTER, diagonals
from bayesmix.fitting.model import Mixing, Model
from bayesmix.runtime.arrays import Floats, Ints


class _Fields(NamedTuple):
    family: Family
    mixing: Mixing

    n_rows: float
    least_count: float  # A component with less weight than this cannot be estimated.
    small_count: float  # One with less than this must not also be thin.
    scales: Floats  # Each feature's standard deviation.
    floors: Floats  # The least variance that each feature's recorded digits can show.

    intervals: Floats  # The values that stand for intervals: see `bayesmix.data.ties`.
    # The prior, as pseudo-observations in each component. A shrinkage of 0 means that there is none.
    shrinkage: float
    prior_count: float
    shrinks_means: bool
    prior_mean: Floats  # Without a prior, the data's mean.
    prior_scatter: Floats

    most_inflation: float = np.inf  # A larger variance inflation factor counts as singular.


class Gaussian(_Fields, Model):
    """A `bayesmix.fitting.model.Model` of Gaussian components."""

    __slots__ = ()

    log_densities = kernels.log_densities
    accumulate = kernels.accumulate
    merge = kernels.merge
    maximize = estimates.maximize
    check_degeneracy = estimates.check_degeneracy
    fisher_norm = estimates.fisher_norm
    complete = estimates.complete
    draw = draws.draw
    score = scores.score

    in_own_layout = moves.in_own_layout
    rescaled = moves.rescaled
    expected_statistics = moves.expected_statistics
    halves = moves.halves
    seeds = moves.seeds
    separations = moves.separations
    log_marginal = marginal.log_marginal

    @property
    def lines(self) -> int:
        """The lines that a matrix takes."""
        return len(self.prior_scatter)

    @property
    def n_features(self) -> int:
        return len(self.scales)

    def exact(self) -> Any:
        return self._replace(intervals=self.intervals[:0]) if len(self.intervals) else self

    @property
    def free_lines(self) -> Ints:
        return np.r_[MEAN, MATRICES : MATRICES + self.lines]

    def allowing_missing(self) -> "Incomplete":
        return Incomplete(*self)._replace(most_inflation=conditional.MOST_INFLATION)

    def for_annealing(self) -> Any:
        return Reversible(*self)

    def new_statistics(self, *leading: int) -> Floats:
        return np.zeros((*leading, SCATTER + self.lines, len(self.scales)))

    def new_parameters(self, *leading: int) -> Floats:
        return np.zeros((*leading, MATRICES + 3 * self.lines, len(self.scales)))

    def pass_cost(self) -> float:
        return 20.0 + len(self.scales) * (5.0 + self.lines)


class Reversible(Gaussian):
    """A `Gaussian` whose `draw` satisfies detailed balance, at some cost in speed."""

    __slots__ = ()

    draw = draws.draw_reversibly


class Incomplete(Gaussian):
    """A `Gaussian` whose rows may hold NaN. As a type of its own, it compiles only when it is used."""

    __slots__ = ()

    prepare = find_gaps
    log_densities = conditional.log_densities  # type: ignore[assignment]
    accumulate = incomplete.accumulate  # type: ignore[assignment]
    group_statistics = observed.group_statistics

    def seeds(self, statistics: Floats, rows: Floats) -> Floats:
        """A row's missing cells are taken from the nearest component."""
        means = statistics[:, MEAN]
        pooled = diagonals(statistics[:, SCATTER:].sum(axis=0)) + self.floors
        nearest = np.nansum((rows[:, None] - means) ** 2 / pooled, axis=2).argmin(axis=1)
        return moves.seeds(self, statistics, np.where(np.isnan(rows), means[nearest], rows))


def plain_model(family: Family, n_features: int) -> Gaussian:
    """A model with no prior and no limits: enough to evaluate densities and gather statistics."""
    zeros, ones = np.zeros(n_features), np.ones(n_features)
    scatter = np.zeros((1 if family.diagonal else n_features, n_features))
    return Gaussian(
        family, Mixing(), 1.0, 0.0, 0.0, ones, zeros, NO_INTERVALS, 0.0, 0.0, True, zeros, scatter
    )
