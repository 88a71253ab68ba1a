"""The model of a distribution that is written in NumPy.

Its statistics are sums, and both they and its variables lie flattened in the second line of their arrays.
Starts are made by simulating from a component.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from bayesmix.fitting.model import COUNT, OK, SINGULAR, TOO_FEW_ROWS, WEIGHT, Mixing, Model
from bayesmix.runtime.arrays import Floats
from bayesmix.runtime.compiled import Interpreted
from bayesmix.runtime.random import RandomState, generator_from

_OWN = 1
_SIMULATED_ROWS = 200


@dataclass(frozen=True, eq=False)
class NumPyModel(Interpreted, Model):
    """A `Model` whose methods call those of a `Distribution`."""

    distribution: Any
    prior: Any
    mixing: Mixing = Mixing()  # noqa: RUF009 (a tuple)

    @property
    def n_features(self) -> int:
        return self.distribution.n_features

    @cached_property
    def _shapes(self) -> dict[str, tuple[int, ...]]:
        return self.distribution.shapes(self.distribution.name)

    @cached_property
    def _statistics_shape(self) -> tuple[int, ...]:
        return np.shape(self.distribution.statistics(np.full((1, self.n_features), np.nan)))[1:]

    def new_statistics(self, *leading: int) -> Floats:
        return np.zeros((*leading, 2, math.prod(self._statistics_shape)))

    def new_parameters(self, *leading: int) -> Floats:
        return np.zeros((*leading, 2, sum(map(math.prod, self._shapes.values()))))

    def unpack(self, parameters: Floats) -> dict[str, Floats]:
        variables, start = {}, 0
        for name, shape in self._shapes.items():
            stop = start + math.prod(shape)
            variables[name], start = (
                parameters[..., _OWN, start:stop].reshape(parameters.shape[:-2] + shape),
                stop,
            )
        return variables

    def pack(self, variables: dict[str, Floats]) -> Floats:
        leading = np.shape(variables["means"])[:-1]
        parameters = self.new_parameters(*leading)
        parameters[..., _OWN, :] = np.concatenate(
            [np.reshape(variables[name], (*leading, -1)) for name in self._shapes], axis=-1
        )
        return parameters

    def _sums(self, statistics: Floats) -> Floats:
        return statistics[:, _OWN].reshape(len(statistics), *self._statistics_shape)

    def _of_rows(self, X: Floats) -> Floats:
        """Each row's own statistics."""
        statistics = self.new_statistics(len(X))
        statistics[:, COUNT, 0] = 1
        statistics[:, _OWN] = np.reshape(self.distribution.statistics(X), (len(X), -1))
        return statistics

    def pass_cost(self) -> float:
        return 500.0 + 100.0 * self.n_features

    def log_densities(self, parameters: Floats, tile: Floats, size: int, out: Floats) -> None:
        with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
            found = self.distribution.log_density(tile[:, :size].T, self.unpack(parameters))
            out[: len(parameters)] = 0.0
            out[: len(parameters), :size] = (found + np.log(parameters[:, WEIGHT, 0])).T

    def accumulate(self, tile: Floats, size: int, membership: Floats, statistics: Floats) -> None:
        shares = membership[: len(statistics), :size]
        statistics[:, COUNT, 0] += shares.sum(axis=1)
        statistics[:, _OWN] += shares @ np.reshape(self.distribution.statistics(tile[:, :size].T), (size, -1))

    def merge(self, statistics: Floats, other: Floats) -> None:
        statistics += other

    def maximize(self, statistics: Floats, parameters: Floats) -> tuple[int, float]:
        if not (statistics[:, COUNT, 0] >= max(0.5, 1.5 - self.mixing.concentration)).all():
            return TOO_FEW_ROWS, 0.0
        # An extrapolated start can hold statistics that no rows could have.
        with np.errstate(all="ignore"):
            variables = self.distribution.maximize(self._sums(statistics), self.prior)
            log_prior = 0.0 if self.prior is None else self.distribution.log_prior(variables, self.prior)
        parameters[:, _OWN] = self.pack(variables)[:, _OWN]
        return (
            (OK, log_prior) if np.isfinite(parameters).all() and np.isfinite(log_prior) else (SINGULAR, 0.0)
        )

    def check_degeneracy(self, statistics: Floats, parameters: Floats) -> int:
        return OK

    def fisher_norm(self, change: Floats, parameters: Floats) -> float:
        """Only the counts are free of units in every distribution."""
        return float((change[:, COUNT, 0] ** 2 / parameters[:, WEIGHT, 0]).sum())

    def draw(self, statistics: Floats, parameters: Floats, random: RandomState) -> None:
        generator = generator_from(random)
        drawn = self.distribution.draw(self._sums(statistics), self.prior, self.unpack(parameters), generator)
        parameters[:, _OWN] = self.pack(drawn)[:, _OWN]

    def for_annealing(self) -> Any:
        return None if hasattr(self, "prepare") else self

    def _simulated(self, parameters: Floats, random: np.random.Generator) -> Floats:
        """Rows from one component."""
        return np.asarray(self.distribution.sample(self.unpack(parameters), _SIMULATED_ROWS, random), float)

    def _estimates(self, statistics: Floats) -> Floats:
        with np.errstate(all="ignore"):
            return self.pack(self.distribution.maximize(self._sums(statistics), self.prior))

    def expected_statistics(self, parameters: Floats, n_rows: float) -> Floats:
        random = np.random.default_rng(0)
        means = [self._of_rows(self._simulated(own, random)).mean(axis=0) for own in parameters]
        return np.array(means) * n_rows * parameters[:, WEIGHT, :1, None]

    def halves(self, statistics: Floats, random: np.random.Generator | None) -> Floats:
        pairs, generator = [], random or np.random.default_rng(0)
        for own, parameters in zip(statistics, self._estimates(statistics), strict=True):
            rows = self._simulated(parameters, generator)
            direction = (
                np.ones(self.n_features) if random is None else random.standard_normal(self.n_features)
            )
            order = np.argsort(rows @ (direction / (rows.std(axis=0) + 1e-300)), kind="stable")
            halves = self._of_rows(rows[order]).reshape(2, -1, *own.shape).mean(axis=1)
            # A share of the real rows keeps every value that they hold possible in both halves.
            pairs.append(0.45 * own[COUNT, 0] * halves + 0.05 * own)
        return np.array(pairs)

    def seeds(self, statistics: Floats, rows: Floats) -> Floats:
        pooled = statistics.sum(axis=0)
        count = max(3.0, pooled[COUNT, 0] / 100)
        return count * (0.8 * self._of_rows(rows) + 0.2 * pooled / pooled[COUNT, 0])

    def separations(self, statistics: Floats) -> Floats:
        """Ward's cost between the components' mean statistics, each in units of its range."""
        counts = statistics[:, COUNT, 0]
        means = statistics[:, _OWN] / counts[:, None]
        means /= np.ptp(means, axis=0) + 1e-9 * np.abs(means).max(axis=0) + 1e-300
        return ((means[:, None] - means) ** 2).sum(axis=2) / (1 / counts[:, None] + 1 / counts)
