"""The `Distribution` of counts."""

from typing import Any, ClassVar

import numpy as np
from scipy.special import gammaln, logit, xlogy

from bayesmix.data.columns import column_ranges
from bayesmix.distributions.base import Data, Distribution, Variables
from bayesmix.distributions.count.model import Count
from bayesmix.distributions.discrete import Discrete
from bayesmix.fitting.levels.kernels import OWN
from bayesmix.runtime.arrays import Bools, Floats, Ints

LARGEST_COUNT = 1e12
# A column with more distinct counts than this is tallied on a geometric grid of this many.
_MOST_LEVELS = 256
# Further levels, as multiples of the largest count, on which simulated rows can be tallied.
_BEYOND = np.array([2.0, 16.0, 1e4])
_OWN = "rates", "dispersions", "extra_zeros"  # In the order of RATE, DISPERSION and ZEROS.
# A chain cannot leave a bound of its coordinates, so it starts this far inside.
_MARGIN = 1e-3


class CountDistribution(Discrete):
    """Zero-inflated negative binomial counts.

    The point holds the logs of the dispersions and of the rates over their columns' means, and the log odds
    of the further zeros. Before the prior's pseudo-observations, each is the logit of a Beta(1, 2) variable.
    """

    name = "count"
    support = "whole numbers from 0 to 1e12"
    variable_dims: ClassVar = dict.fromkeys(("means", *_OWN), ("feature",))
    model_class = Count

    missing_moments = Distribution.missing_moments

    def in_support(self, X: Floats) -> Bools:
        return (X >= 0) & (X <= LARGEST_COUNT) & (np.floor(X) == X)

    def levels_of(self, data: Data) -> list[Floats]:
        found, (_, highs) = [], column_ranges(data.rows.values, data.rows.weights)
        for column, high in zip(data.sample.values.T, highs, strict=True):
            seen = np.unique(column[column == column])
            seen = seen if len(seen) <= _MOST_LEVELS else np.geomspace(1, high, _MOST_LEVELS).round()
            found.append(np.unique([0, 1, 2, *seen, high, *(_BEYOND * high)]))
        return found

    @staticmethod
    def are_levels(levels: Floats, starts: Ints) -> bool:
        columns = np.split(levels, starts[1:-1])
        rising = all(own[:3].tolist() == [0, 1, 2] and (np.diff(own) >= 1).all() for own in columns)
        return rising and bool((np.diff(starts) > 0).all() and np.isfinite(levels).all())

    def noise_limits(self, low: Floats, high: Floats) -> tuple[Floats, Floats]:
        return low - 0.5, high + 0.5

    def n_parameters(self, family: str, n_components: int) -> int:
        return len(_OWN) * n_components * self.n_features

    def prior_shares(self) -> Floats:
        return self.base.shares

    def coords(self, family: str, features: list[str]) -> dict[str, Any]:
        return {"feature": features}

    def unpack(self, model: Any, parameters: Floats) -> Variables:
        return _with_means({name: parameters[..., OWN, model.starts[:-1] + i] for i, name in enumerate(_OWN)})

    def pack(self, model: Any, variables: Variables) -> Floats:
        parameters = model.new_parameters(*variables["rates"].shape[:-1])
        for i, name in enumerate(_OWN):
            parameters[..., OWN, model.starts[:-1] + i] = variables[name]
        model.tabulate(parameters.reshape(-1, *parameters.shape[-2:]))
        return parameters

    def moments(self, variables: Variables) -> tuple[Floats, Floats]:
        rates, dispersions, zeros = (variables[name] for name in _OWN)
        return variables["means"], (variables["means"] * (1 + rates * (dispersions + zeros)) + 1e-12)[:, None]

    def marginal_log_density(self, variables: Variables, columns: list[int], points: Floats) -> Floats:
        own, counts = (variables[name][:, columns] for name in _OWN), points[:, None].round().clip(0)
        rates, dispersions, zeros = own
        logs = _log_negative_binomial(counts, rates, dispersions, np, gammaln) + np.log1p(-zeros)
        return np.logaddexp(logs, xlogy(1, zeros * (counts == 0))).sum(axis=2)

    def sample(self, variables: Variables, size: int, random: np.random.Generator) -> Floats:
        (rates, dispersions, zeros), shape = (variables[name] for name in _OWN), (size, self.n_features)
        counts = random.poisson(random.gamma(1 / dispersions, rates * dispersions, shape))
        return np.where(random.random(shape) < zeros, 0.0, counts)

    def tables(self, variables: Variables, names: list[str]) -> dict[str, tuple[list[str], Floats]]:
        shown = {name.replace("_", " ").capitalize(): (names, variables[name].round(3)) for name in _OWN[1:]}
        return Distribution.tables(self, variables, names) | shown

    def _scales(self) -> Floats:
        return self.base.by_column(self.base.shares * self.base.levels)

    def sampler(self, specification: Any, start: Floats, data: Data) -> tuple[Any, Floats, None]:
        variables, least = specification.unpack(start), _MARGIN * self._scales()
        variables["rates"] = variables["rates"].clip(least)
        variables["dispersions"] = variables["dispersions"].clip(_MARGIN / (1 + variables["rates"]))
        variables["extra_zeros"] = variables["extra_zeros"].clip(_MARGIN, 1 - _MARGIN)
        return specification.model, specification.pack(variables), None

    def point_of(self, variables: Variables) -> Floats:
        rates, dispersions, zeros = (variables[name] for name in _OWN)
        point = np.stack([np.log(rates / self._scales()), np.log(dispersions), logit(zeros)], axis=-3)
        return point.reshape(*point.shape[:-3], -1)

    def tensors_of(self, point: Any, n_components: int) -> dict[str, Any]:
        import pytensor.tensor as pt

        own = point.reshape((len(_OWN), n_components, self.n_features))
        tensors = pt.exp(own[0]) * self._scales(), pt.exp(own[1]), pt.sigmoid(own[2])
        return _with_means(dict(zip(_OWN, tensors, strict=True)))

    def log_measure(self, point: Any) -> Any:
        import pytensor.tensor as pt

        return (point - 3 * pt.softplus(point)).sum()

    def free_graph(self, model: Any, components: dict[str, Any]) -> Any:
        import pytensor.tensor as pt

        base = self.base
        rates, dispersions, zeros = (components[name][:, base.columns] for name in _OWN)
        logs = _log_negative_binomial(base.levels, rates, dispersions, pt, pt.gammaln) + pt.log1p(-zeros)
        logs = pt.where(base.levels == 0, pt.log(zeros + pt.exp(logs)), logs)
        ranks = np.arange(len(base.levels)) - base.starts[base.columns]
        return pt.stack(
            [logs, rates * (ranks == 0) + dispersions * (ranks == 1) + zeros * (ranks == 2)], axis=1
        )

    def random_graph(self, labels: Any, components: dict[str, Any]) -> Any:
        import pymc as pm

        rates, dispersions, zeros = (components[name][labels] for name in _OWN)
        return pm.NegativeBinomial.dist(rates, 1 / dispersions) * pm.Bernoulli.dist(1 - zeros)


def _with_means(own: dict[str, Any]) -> dict[str, Any]:
    return {"means": own["rates"] * (1 - own["extra_zeros"]), **own}


def _log_negative_binomial(counts: Any, rates: Any, dispersions: Any, library: Any, log_gamma: Any) -> Any:
    """In NumPy or in PyTensor."""
    size, odds = 1 / dispersions, rates * dispersions
    ways = log_gamma(counts + size) - log_gamma(size) - gammaln(counts + 1)
    return ways - counts * library.log1p(1 / odds) - size * library.log1p(odds)
