"""A `Model` of beta-binomial components, whose methods hand whole tiles to kernels."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy.special import betaln, expit, gammaln, logit

from bayesmix.data.coverage import counts_of, joined
from bayesmix.distributions.beta_binomial import kernels
from bayesmix.distributions.beta_binomial.kernels import ALPHA, BETA, LOG_BETA, NODES, SEEN
from bayesmix.distributions.beta_binomial.quadrature import Quadrature, quadrature
from bayesmix.distributions.beta_binomial.transfers import Carrier
from bayesmix.fitting.independent.layout import pad
from bayesmix.fitting.model import COUNT, OK, SINGULAR, TOO_FEW_ROWS, WEIGHT, Mixing, Model
from bayesmix.runtime.arrays import Floats
from bayesmix.runtime.compiled import Interpreted
from bayesmix.runtime.random import RandomState, generator_from

_SIMULATED_CELLS, _FEWEST_SIMULATED, _MOST_SIMULATED = 10_000, 8, 200
_METROPOLIS_ROUNDS = 2
_NUMBERS_AT_ONCE = 2_000_000


def cell_log_densities(cells: Floats, alpha: Floats, beta: Floats) -> Floats:
    """The log probability of each cell's count, which is 0 for a missing cell."""
    some, reads = counts_of(cells)
    constant = np.log1p(reads) + betaln(some + 1, reads - some + 1)
    return betaln(alpha + some, beta + reads - some) - betaln(alpha, beta) - constant


@dataclass(frozen=True, eq=False)
class BetaBinomial(Interpreted, Model):
    """Independent sites, each with a level that is Beta(α, β) between samples. Precision is α + β."""

    overall: Floats  # Each site's mean over all rows.
    depths: Floats  # Evenly spaced quantiles of the coverage, at which rows are simulated.
    deepest: int
    rates: Floats  # Of the prior on each site's shapes, padded; 0 for maximum likelihood.
    least_count: float = 0.0
    mixing: Mixing = Mixing()  # noqa: RUF009 (a tuple)

    def _replace(self, **changes: Any) -> Self:
        """As in the models that are tuples."""
        return replace(self, **changes)

    @property
    def n_features(self) -> int:
        return len(self.overall)

    @property
    def _rule(self) -> Quadrature:
        return quadrature(self.deepest)

    @cached_property
    def _log_factorials(self) -> Floats:
        return gammaln(np.arange(self.deepest + 1) + 1.0)

    def new_statistics(self, *leading: int) -> Floats:
        return np.zeros((*leading, NODES + 3 * len(self._rule.nodes), len(self.rates)))

    def new_parameters(self, *leading: int) -> Floats:
        return np.zeros((*leading, LOG_BETA + 1, len(self.rates)))

    def shapes(self, parameters: Floats) -> tuple[Floats, Floats]:
        """α and β, each (..., features)."""
        return parameters[..., ALPHA, : self.n_features], parameters[..., BETA, : self.n_features]

    def means(self, parameters: Floats) -> Floats:
        alpha, beta = self.shapes(parameters)
        return alpha / (alpha + beta)

    def parameters_of(self, weights: Floats, alpha: Floats, beta: Floats) -> Floats:
        """The parameters of mixtures with these weights, (..., K), and shapes, (..., K, features)."""
        parameters, valid = self.new_parameters(*weights.shape), np.minimum(alpha, beta) > 0
        parameters[..., WEIGHT, 0] = weights
        lines = alpha, beta, np.where(valid, betaln(alpha, beta), np.nan)
        parameters[..., ALPHA:, :] = pad(np.stack(lines, axis=-2), 1.0)
        return parameters

    def pass_cost(self) -> float:
        return 500.0 + 100.0 * self.n_features

    def log_densities(self, parameters: Floats, tile: Floats, size: int, out: Floats) -> None:
        kernels.log_densities(np.require(parameters, requirements=["C", "W"]), tile, size, out)

    def accumulate(self, tile: Floats, size: int, membership: Floats, statistics: Floats) -> None:
        kernels.accumulate(self._rule.weights, self._log_factorials, tile, size, membership, statistics)

    def merge(self, statistics: Floats, other: Floats) -> None:
        statistics += other

    def maximize(self, statistics: Floats, parameters: Floats) -> tuple[int, float]:
        if not (statistics[:, COUNT, 0] >= max(self.least_count, 1e-300)).all():
            return TOO_FEW_ROWS, 0.0
        kernels.estimate(self._rule.nodes, pad(self.overall, 0.5), self.rates, statistics, parameters)
        log_prior = -float((np.add(*self.shapes(parameters)) @ self.rates[: self.n_features]).sum())
        parameters[:, LOG_BETA] = betaln(parameters[:, ALPHA], parameters[:, BETA])
        return (OK, log_prior) if np.isfinite(log_prior) else (SINGULAR, 0.0)

    def _log_likelihoods(self, statistics: Floats, means: Floats, precisions: Floats) -> Floats:
        out = np.empty((len(statistics), len(self.rates)))
        kernels.log_likelihoods(self._rule.nodes, statistics, pad(means, 0.5), pad(1 / precisions, 1.0), out)
        return out[:, : self.n_features]

    def log_likelihood(self, statistics: Floats, parameters: Floats) -> float:
        """That of each component's rows under its own parameters, without the mixing weights."""
        precisions = np.add(*self.shapes(parameters))
        return float(self._log_likelihoods(statistics, self.means(parameters), precisions).sum())

    def check_degeneracy(self, statistics: Floats, parameters: Floats) -> int:
        """Probabilities are at most 1, so no component gains without bound."""
        return OK

    def fisher_norm(self, change: Floats, parameters: Floats) -> float:
        return float((np.einsum("kij,kij->k", change, change) / parameters[:, WEIGHT, 0]).sum())

    def point_of(self, parameters: Floats) -> Floats:
        """Each site's logit mean and log precision, (2, K, sites)."""
        return np.stack([logit(self.means(parameters)), np.log(np.add(*self.shapes(parameters)))])

    def write_point(self, point: Floats, parameters: Floats) -> None:
        shapes = expit(point[0]) * np.exp(point[1]), expit(-point[0]) * np.exp(point[1])
        parameters[:] = self.parameters_of(parameters[:, WEIGHT, 0], *shapes)

    def rough_point(self, statistics: Floats) -> Floats:
        """The point with the mean of the pooled reads and the prior's mean precision."""
        some, reads = self._totals(statistics)
        return np.stack(
            np.broadcast_arrays(logit((some + 1) / (reads + 2)), np.log(2 / self.rates[: self.n_features]))
        )

    def log_posterior(self, statistics: Floats, point: Floats) -> Floats:
        """The log density of each component's point at each site, less a constant."""
        means, precisions = expit(point[0]), np.exp(point[1])
        with np.errstate(divide="ignore"):
            prior = np.log(means * (1 - means)) + 2 * point[1] - self.rates[: self.n_features] * precisions
        return self._log_likelihoods(statistics, means, precisions) + prior

    def draw(self, statistics: Floats, parameters: Floats, random: RandomState) -> None:
        """Metropolis moves in each site's logit mean and log precision in turn, at all sites at once."""
        generator = generator_from(random)

        seen, (some, reads) = statistics[:, SEEN, : self.n_features] + 1, self._totals(statistics)
        variances, depths = (some + 1) * (reads - some + 1) / (reads + 2) ** 2, reads / seen + 1
        state = self.point_of(parameters)
        current = self.log_posterior(statistics, state)
        for axis in [0, 1] * _METROPOLIS_ROUNDS + [0]:  # The same backwards, so that the whole is reversible.
            # A step's scale may depend on the other coordinate, but not on its own.
            if axis == 0:
                scales = 2.4 / np.sqrt(0.3 + seen * variances / (1 / depths + 1 / (1 + np.exp(state[1]))))
            else:
                scales = np.minimum(3 * np.exp(generator.uniform(0, 1.5, seen.shape)) / np.sqrt(seen), 2)
            proposal = state.copy()
            proposal[axis] += scales * generator.standard_normal(seen.shape)
            proposed = self.log_posterior(statistics, proposal)
            taken = proposed + generator.standard_exponential(seen.shape) > current
            state, current = np.where(taken, proposal, state), np.where(taken, proposed, current)
        self.write_point(state, parameters)

    def for_annealing(self) -> Carrier:
        return Carrier(self)

    def _totals(self, statistics: Floats) -> tuple[Floats, Floats]:
        """Each component's methylated reads and all its reads at each site."""
        parts = statistics[:, NODES:, : self.n_features].reshape(len(statistics), 3, -1, self.n_features)
        return parts[:, 0].sum(axis=1).clip(0), parts[:, 2].sum(axis=1).clip(0)

    def sample(self, alpha: Floats, beta: Floats, size: int, random: np.random.Generator) -> Floats:
        """Rows from one component, at the depths of the fitted data."""
        reads = random.choice(self.depths, (size, self.n_features)).astype(np.int64)
        return joined(random.binomial(reads, random.beta(alpha, beta, reads.shape)), reads)

    def _summed(self, rows: Floats, shares: Floats) -> Floats:
        """The statistics of groups that have these shares, (groups, rows), of the rows."""
        statistics = self.new_statistics(len(shares))
        self.accumulate(np.array(rows.T, order="C"), len(rows), np.ascontiguousarray(shares), statistics)
        return statistics

    def _simulated(self, parameters: Floats, random: np.random.Generator) -> Floats:
        size = int(np.clip(_SIMULATED_CELLS // self.n_features, _FEWEST_SIMULATED, _MOST_SIMULATED))
        return self.sample(*self.shapes(parameters), size, random)

    def _estimates(self, statistics: Floats) -> Floats:
        parameters = self.new_parameters(len(statistics))
        kernels.estimate(self._rule.nodes, pad(self.overall, 0.5), self.rates, statistics, parameters)
        return parameters

    def expected_statistics(self, parameters: Floats, n_rows: float) -> Floats:
        random, found = np.random.default_rng(0), []
        for own in parameters:
            rows = self._simulated(own, random)
            found.append(self._summed(rows, np.full((1, len(rows)), n_rows * own[WEIGHT, 0] / len(rows))))
        return np.concatenate(found)

    def halves(self, statistics: Floats, random: np.random.Generator | None) -> Floats:
        pairs, generator = [], random or np.random.default_rng(0)
        for own, parameters in zip(statistics, self._estimates(np.array(statistics)), strict=True):
            rows = self._simulated(parameters, generator)
            scores = rows @ (
                np.ones(self.n_features) if random is None else random.normal(size=self.n_features)
            )
            sides = np.eye(2)[:, scores.argsort().argsort() * 2 // len(rows)]
            # Half of each is the real rows, since a few simulated ones give poor estimates.
            pairs.append(self._summed(rows, sides * own[COUNT, 0] / (2 * len(rows))) + own / 4)
        return np.array(pairs)

    def seeds(self, statistics: Floats, rows: Floats) -> Floats:
        pooled = statistics.sum(axis=0)
        count = max(3.0, pooled[COUNT, 0] / 100)
        return count * (0.8 * self._summed(rows, np.eye(len(rows))) + 0.2 * pooled / pooled[COUNT, 0])

    def separations(self, statistics: Floats) -> Floats:
        """Ward's cost between the components' mean ratios."""
        counts, (some, reads) = statistics[:, COUNT, 0], self._totals(statistics)
        means = (some + self.overall) / (reads + 1)
        return ((means[:, None] - means) ** 2).sum(axis=2) / (1 / counts[:, None] + 1 / counts)

    def held_out_log_densities(
        self, rows: Floats, own: Floats, statistics: Floats, component: Floats
    ) -> Floats:
        """Each cell's log probability under one component, estimated without its row's `own` weight."""
        found, members = cell_log_densities(rows, *self.shapes(component)), np.flatnonzero(own)
        step = max(1, min(64, _NUMBERS_AT_ONCE // statistics.size))
        for start in range(0, len(members), step):
            part = members[start : start + step]
            without = self._estimates(statistics - self._summed(rows[part], np.diag(own[part])))
            found[part] = cell_log_densities(rows[part], *self.shapes(without))
        return found
