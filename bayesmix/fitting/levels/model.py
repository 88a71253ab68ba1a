"""One candidate for independent columns whose statistics are the tallies of their levels."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy.special import xlogy

from bayesmix.fitting.levels import kernels
from bayesmix.fitting.levels.kernels import LOG, OWN, TALLY
from bayesmix.fitting.model import COUNT, WEIGHT, Mixing, Model, clusters_of
from bayesmix.runtime.arrays import Floats, Ints

# EM never gives a component a level that it lacks, so a start takes this share from all the rows.
_BLEND = 0.1
# The share of the rows on one side of a cut that go to that side's half.
_CUT = 0.9


class _Fields(NamedTuple):
    mixing: Mixing
    n_rows: float
    levels: Floats  # Those of each column, rising, one column after another.
    starts: Ints  # Where each column's levels begin, and where the last one's end.
    shares: Floats  # Each level's share of its column, in all the rows.
    prior_tallies: Floats  # The prior, as pseudo-observations in each component.


class Levels(_Fields, Model):
    """A `bayesmix.fitting.model.Model`, once a subclass has added `maximize` and `draw`."""

    __slots__ = ()

    log_densities = kernels.log_densities
    accumulate = kernels.accumulate
    merge = kernels.merge
    check_degeneracy = kernels.check_degeneracy
    fisher_norm = kernels.fisher_norm
    complete = kernels.complete
    score = kernels.score

    @property
    def n_features(self) -> int:
        return len(self.starts) - 1

    @property
    def free_lines(self) -> Ints:
        return np.array([LOG, OWN])

    @property
    def columns(self) -> Ints:
        """The column of each level."""
        return np.repeat(np.arange(self.n_features), np.diff(self.starts))

    def by_column(self, values: Floats) -> Floats:
        """The sums over each column's levels, along the last axis."""
        return np.add.reduceat(values, self.starts[:-1], axis=-1)

    def for_annealing(self) -> Any:
        return self

    def new_statistics(self, *leading: int) -> Floats:
        return np.zeros((*leading, TALLY + 1, len(self.levels)))

    def new_parameters(self, *leading: int) -> Floats:
        return np.zeros((*leading, OWN + 1, len(self.levels)))

    def pass_cost(self) -> float:
        return 20.0 + 3.0 * len(self.levels)

    def _statistics(self, counts: Floats, probabilities: Floats) -> Floats:
        statistics = self.new_statistics(len(counts))
        statistics[:, COUNT, 0], statistics[:, TALLY] = counts, counts[:, None] * probabilities
        return statistics

    def group_statistics(
        self, read: Callable[..., Any], summed: Callable[..., Floats], n_groups: int
    ) -> Floats:
        statistics = np.array(summed())
        tallies = statistics[: clusters_of(self, statistics), TALLY]
        tallies += _BLEND * (self.by_column(tallies)[:, self.columns] * self.shares - tallies)
        return statistics

    def expected_statistics(self, parameters: Floats, n_rows: float) -> Floats:
        return self._statistics(n_rows * parameters[:, WEIGHT, 0], np.exp(parameters[:, LOG]))

    def halves(self, statistics: Floats, random: np.random.Generator | None) -> Floats:
        """Each component is cut at the median of one column. EM then moves the columns that go with it."""
        tallies, columns = statistics[:, TALLY], self.columns
        shares = tallies / (self.by_column(tallies)[:, columns] + 1e-300)
        before = np.cumsum(shares, axis=1) - shares
        before -= before[:, self.starts[columns]]
        lower = ((0.5 - before) / (shares + 1e-300)).clip(0, 1)  # Of each level's rows.
        sharpness = self.by_column(shares * (2 * lower - 1) ** 2)
        if random is not None:
            sharpness *= random.random(sharpness.shape)
        first = np.where(
            columns == sharpness.argmax(axis=1)[:, None], 0.5 + (2 * _CUT - 1) * (lower - 0.5), 0.5
        )
        pair = np.stack([statistics / 2] * 2, axis=1)
        pair[:, 0, TALLY], pair[:, 1, TALLY] = first * tallies, (1 - first) * tallies
        return pair

    def seeds(self, statistics: Floats, rows: Floats) -> Floats:
        columns = self.columns
        gaps = np.nan_to_num(np.abs(rows[:, columns] - self.levels))
        nearest = gaps == np.minimum.reduceat(gaps, self.starts[:-1], axis=1)[:, columns]
        near = nearest * (self.shares + 1e-300)  # A missing cell is near every level.
        near /= self.by_column(near)[:, columns]
        count = max(3.0, statistics[:, COUNT, 0].sum() / 100)
        return self._statistics(np.full(len(rows), count), _CUT * near + (1 - _CUT) * self.shares)

    def separations(self, statistics: Floats) -> Floats:
        """Twice the log-likelihood that is lost, if every level has a probability of its own."""

        def fitted(tallies: Floats) -> Floats:
            seen = self.by_column(tallies)
            return xlogy(tallies, tallies).sum(axis=-1) - xlogy(seen, seen).sum(axis=-1)

        tallies = statistics[:, TALLY]
        alone = fitted(tallies)
        return 2 * (alone + alone[:, None] - fitted(tallies + tallies[:, None]))
