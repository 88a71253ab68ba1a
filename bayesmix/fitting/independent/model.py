"""What beta components and RPMM's Gaussian ones have in common, as kernels take it."""

from typing import NamedTuple, Self

import numpy as np

from bayesmix.fitting.independent import kernels
from bayesmix.fitting.independent.layout import FIRST, PRECISION, SECOND, SEEN
from bayesmix.fitting.model import Mixing, Model
from bayesmix.runtime.arrays import Floats


class _Fields(NamedTuple):
    n_features: int
    overall: Floats  # (2, features): the means of the two statistics over all rows.
    ceilings: Floats  # The most precision that each feature's recorded digits can show.
    collapse: Floats  # The precision that only tied values reach.
    log_scales: Floats  # The logarithm of what each feature was divided by.
    rates: Floats  # Of the prior on each feature's beta shapes; 0 for maximum likelihood.
    margin: float = 0.0  # What a proportion of exactly 0 is read as.
    least_count: float = 0.0  # A component with less weight than this is refused.
    mixing: Mixing = Mixing()
    held: Floats = np.zeros((0, 0, 0))  # Rows whose labels `draw` updates: see beta/transfers.py.


class Independent(_Fields, Model):
    """The part of a `bayesmix.fitting.model.Model` that holds for any two-parameter distribution."""

    __slots__ = ()
    shares_work = True

    log_densities = kernels.log_densities
    accumulate = kernels.accumulate
    merge = kernels.merge
    maximize = kernels.maximize
    check_degeneracy = kernels.check_degeneracy
    fisher_norm = kernels.fisher_norm

    def encode(self, values: Floats, size: int, cells: Floats, /) -> None:
        """A kernel that writes the lines `SEEN`, `FIRST` and `SECOND` for `size` values."""
        raise NotImplementedError

    def estimate(self, statistics: Floats, parameters: Floats, /) -> float:
        """A kernel for one component's M-step. Returns its log prior density, or NaN if it failed."""
        raise NotImplementedError

    def means(self, parameters: Floats, /) -> Floats:
        """(..., features)."""
        raise NotImplementedError

    def log_likelihood(self, statistics: Floats, parameters: Floats) -> float:
        """That of each component's rows under its own parameters, without the mixing weights."""
        return float((statistics[:, SEEN:] * parameters[:, SEEN : SECOND + 1]).sum())

    def new_statistics(self, *leading: int) -> Floats:
        return np.zeros((*leading, SECOND + 1, len(self.ceilings)))

    def new_parameters(self, *leading: int) -> Floats:
        return np.zeros((*leading, PRECISION + 1, len(self.ceilings)))

    def pass_cost(self) -> float:
        return 20.0 + 12.0 * self.n_features

    def with_overall(self, statistics: Floats) -> Self:
        """The model that falls back on these statistics, of all rows, where a component lacks cells."""
        seen, sums = statistics[SEEN], statistics[FIRST:]
        return self._replace(overall=np.divide(sums, seen, out=self.overall.copy(), where=seen > 0))
