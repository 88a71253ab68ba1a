"""One Student candidate. It has a Gaussian one's settings, and makes its starts from that one's."""

from collections.abc import Callable
from typing import Any

import numpy as np

from bayesmix.distributions.gaussian import observed
from bayesmix.distributions.gaussian.layout import MATRICES, SCATTER
from bayesmix.distributions.gaussian.model import Gaussian, Incomplete
from bayesmix.distributions.student import estimates, kernels
from bayesmix.distributions.student.layout import DOF, FIRST_DOF, LOG_DOF, PROPOSAL, SCALED
from bayesmix.fitting.model import COUNT
from bayesmix.runtime.arrays import Floats, Ints


class Student(Gaussian):
    """A `bayesmix.fitting.model.Model` of Student t components."""

    __slots__ = ()

    prepare = kernels.new_tails
    log_densities = kernels.log_densities  # type: ignore[assignment]
    accumulate = kernels.accumulate  # type: ignore[assignment]
    merge = kernels.merge
    maximize = estimates.maximize
    check_degeneracy = estimates.check_degeneracy
    fisher_norm = estimates.fisher_norm
    complete = estimates.complete
    draw = estimates.draw
    score = estimates.score

    @property
    def gaussian(self) -> Gaussian:
        """The model of the rows given their latent scales."""
        return Gaussian(*self)

    @property
    def free_lines(self) -> Ints:
        return np.r_[self.gaussian.free_lines, MATRICES + 3 * self.lines]

    def allowing_missing(self) -> Any:
        return IncompleteStudent(*Gaussian.allowing_missing(self))

    def for_annealing(self) -> Any:
        return GivenDof(*self)

    def anchored(self, reference: Floats, parameters: Floats) -> Floats:
        anchor = reference.copy()
        anchor[:, DOF, 0], anchor[:, PROPOSAL, 0] = parameters[:, DOF, 0], 0.0
        return anchor

    def log_marginal(self, statistics: Floats) -> None:
        """Scales that were drawn for one partition suit no other, so a move is annealed in every family."""

    def new_statistics(self, *leading: int) -> Floats:
        return np.zeros((*leading, SCALED + SCATTER + self.lines, self.n_features))

    def new_parameters(self, *leading: int) -> Floats:
        return np.zeros((*leading, MATRICES + 3 * self.lines - DOF, self.n_features))

    def pass_cost(self) -> float:
        return Gaussian.pass_cost(self) + 20.0

    def in_own_layout(self, statistics: Floats) -> Floats:
        if statistics.shape[-2] == SCALED + SCATTER + self.lines:
            return statistics
        return _joined(statistics, self.gaussian.in_own_layout(statistics[..., SCALED:, :]))

    def rescaled(self, statistics: Floats, factor: float) -> Floats:
        return _joined(statistics * factor, self.gaussian.rescaled(statistics[..., SCALED:, :], factor))

    def expected_statistics(self, parameters: Floats, n_rows: float) -> Floats:
        scaled = self.gaussian.expected_statistics(parameters[:, :DOF], n_rows)
        return _with_dof(scaled, np.log(parameters[0, DOF, 0]))

    def halves(self, statistics: Floats, random: np.random.Generator | None) -> Floats:
        return _with_dof(self.gaussian.halves(statistics[:, SCALED:], random), _log_dof(statistics))

    def seeds(self, statistics: Floats, rows: Floats) -> Floats:
        return _with_dof(self.gaussian.seeds(statistics[:, SCALED:], rows), _log_dof(statistics))

    def separations(self, statistics: Floats) -> Floats:
        return self.gaussian.separations(statistics[:, SCALED:])


class GivenDof(Student):
    """A `Student` whose `draw` satisfies detailed balance, and leaves ν as it is."""

    __slots__ = ()

    draw = estimates.draw_given_dof


class IncompleteStudent(Student):
    """A `Student` whose rows may hold NaN."""

    __slots__ = ()

    prepare = kernels.new_gapped_tails  # type: ignore[assignment]
    log_densities = kernels.gapped_log_densities  # type: ignore[assignment]
    accumulate = kernels.gapped_accumulate  # type: ignore[assignment]

    @property
    def gaussian(self) -> Gaussian:
        return Incomplete(*self)

    def group_statistics(
        self, read: Callable[..., Any], summed: Callable[..., Floats], n_groups: int
    ) -> Floats:
        def scaled_part(fill: Any) -> Floats:
            statistics = np.array(summed(fill))
            statistics[:, SCALED + COUNT] = statistics[:, COUNT]  # The noise has that line alone.
            return statistics[:, SCALED:]

        return _with_dof(observed.group_statistics(self, read, scaled_part, n_groups), np.log(FIRST_DOF))


def _joined(statistics: Floats, scaled: Floats) -> Floats:
    return np.concatenate([statistics[..., :SCALED, :], scaled], axis=-2)


def _log_dof(statistics: Floats) -> float:
    return statistics[:, LOG_DOF, 0].sum() / statistics[:, COUNT, 0].sum()


def _with_dof(scaled: Floats, log_dof: float) -> Floats:
    """Gaussian statistics as those of rows with a mean scale of 1, which leave ν as it is."""
    own = np.zeros((*scaled.shape[:-2], SCALED, scaled.shape[-1]))
    own[..., COUNT, 0] = counts = scaled[..., COUNT, 0]
    own[..., LOG_DOF, 0] = counts * log_dof
    return _joined(own, scaled)
