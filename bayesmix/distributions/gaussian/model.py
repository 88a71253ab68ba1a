"""One Gaussian candidate: its family, its prior and its limits, as kernels take them."""

from typing import Any, NamedTuple

import numpy as np

from bayesmix.distributions.gaussian import draws, estimates, kernels, moves, scores
from bayesmix.distributions.gaussian.layout import MATRICES, SCATTER
from bayesmix.runtime.arrays import Floats


class _Fields(NamedTuple):
    volume: int
    shape: int
    orientation: int
    equal_weights: bool

    n_rows: float
    least_count: float  # A component with less weight than this cannot be estimated.
    small_count: float  # One with less than this must not also be thin.
    scales: Floats  # Each feature's standard deviation.
    floors: Floats  # The least variance that each feature's recorded digits can show.

    intervals: Floats  # The values that stand for intervals: see `bayesmix.data.ties`.
    # The prior, as pseudo-observations in each component. A shrinkage of 0 means that there is none.
    concentration: float
    shrinkage: float
    prior_count: float
    shrinks_means: bool
    prior_mean: Floats  # Without a prior, the data's mean.
    prior_scatter: Floats


class Gaussian(_Fields):
    """A `bayesmix.distributions.base.Model` of Gaussian components."""

    __slots__ = ()

    log_densities = kernels.log_densities
    accumulate = kernels.accumulate
    merge = kernels.merge
    add_missing = kernels.add_missing
    maximize = estimates.maximize
    check_degeneracy = estimates.check_degeneracy
    fisher_norm = estimates.fisher_norm
    complete = estimates.complete
    draw = draws.draw
    score = scores.score

    adopt = moves.adopt
    rescaled = moves.rescaled
    expected_statistics = moves.expected_statistics
    halves = moves.halves
    seeds = moves.seeds
    separations = moves.separations

    @property
    def lines(self) -> int:
        """The lines that a matrix takes."""
        return len(self.prior_scatter)

    @property
    def n_features(self) -> int:
        return len(self.scales)

    def exact(self) -> Any:
        return self._replace(intervals=self.intervals[:0]) if len(self.intervals) else self

    def new_statistics(self, *leading: int) -> Floats:
        return np.zeros((*leading, SCATTER + self.lines, len(self.scales)))

    def new_parameters(self, *leading: int) -> Floats:
        return np.zeros((*leading, MATRICES + 3 * self.lines, len(self.scales)))

    def pass_cost(self) -> float:
        return 20.0 + len(self.scales) * (5.0 + self.lines)
