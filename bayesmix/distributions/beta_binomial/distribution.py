"""The beta-binomial `Distribution`."""

from collections.abc import Callable, Mapping
from typing import Any, Self

import numpy as np
from scipy.special import betaln, xlog1py, xlogy

from bayesmix.data.coverage import MOST_COVERAGE, counts_of, holds_counts
from bayesmix.data.parts import each_part
from bayesmix.data.sample import Sample
from bayesmix.data.table import Table
from bayesmix.distributions.base import Clusters, Data, FirstFit, Variables
from bayesmix.distributions.beta.distribution import BetaDistribution
from bayesmix.distributions.beta.prior import BetaPrior
from bayesmix.distributions.beta_binomial.kernels import LEAST_MEAN
from bayesmix.distributions.beta_binomial.model import BetaBinomial, cell_log_densities
from bayesmix.fitting.independent.layout import pad
from bayesmix.fitting.model import Mixing
from bayesmix.fitting.rows import Rows
from bayesmix.fitting.wide import WIDE_FEATURES
from bayesmix.runtime.arrays import Floats, Ints
from bayesmix.runtime.messages import Field, Message

_DEPTHS = 100
# Reads cannot tell precisions apart that are much higher than their coverage.
_PRECISION_PER_READ = 4.0


class ManySites(Rows):
    """Rows with so many sites that their starts are made as for other wide rows."""

    wide = True


class BetaBinomialDistribution(BetaDistribution):
    """Components of independent sites, whose methylated reads are binomial with a beta-distributed chance.

    Its rows are those of `bayesmix.data.coverage`. Its variables and its prior are the beta distribution's.
    """

    name = "beta_binomial"
    base: Any  # A `BetaBinomial`.

    def check(self, table: Table) -> None:
        if not holds_counts(table.values):
            raise ValueError(
                "A beta-binomial model needs the reads behind each ratio. Pass coverage= with X, to "
                "BetaMixture, RPMM or Clustering and to their methods."
            )

    def describe(self, family: str) -> str:
        return "Beta-binomial mixture"

    def row_layout(self, n_features: int) -> type[Rows]:
        return ManySites if n_features >= WIDE_FEATURES else Rows

    def bind_to(self, rows: Rows, sample: Sample) -> Self:
        some, reads = counts_of(sample.values)
        means = (sample.weights @ some + 0.5) / (sample.weights @ reads + 1)
        levels = (np.arange(_DEPTHS) + 0.5) / _DEPTHS
        counted = np.bincount(reads.ravel(), np.repeat(sample.weights, reads.shape[1]))[1:].cumsum()
        depths = 1.0 + np.searchsorted(counted, levels * counted[-1])
        return self._with(means, depths, max(each_part(_deepest, rows.values)))

    def _with(self, means: Floats, depths: Floats, deepest: int) -> Self:
        if not 1 <= depths.min() <= depths.max() <= deepest <= MOST_COVERAGE:
            raise ValueError(f"the coverage must be from 1 to {MOST_COVERAGE:,}")
        base = BetaBinomial(means, depths, deepest, pad(np.zeros(len(means)), 0.0))
        return self.replace(base=base, n_features=len(means))

    def model(self, family: str, n_components: int, prior: Any, mixing: Mixing) -> Any:
        if len(mixing.box):
            cause = "The noise's density cannot be set against the probabilities of counts. Pass "
            raise ValueError(Message(cause, Field("noise", False), "."))
        return super().model(family, n_components, prior, mixing)

    def properties(self, variables: Variables) -> dict[str, Callable[[], Any]]:
        return {}

    def moments(self, variables: Variables) -> tuple[Floats, Floats]:
        means, between = super().moments(variables)
        within = (means * (1 - means))[:, None] - between
        return means, between + within * np.mean(1 / self.base.depths)

    def marginal_log_density(self, variables: Variables, columns: list[int], points: Floats) -> Floats:
        """Counts get their probability. Plain numbers, such as a plot's, get the level's density."""
        a, b, x = variables["alpha"][:, columns], variables["beta"][:, columns], points[:, None]
        if holds_counts(points):
            return cell_log_densities(x, a, b).sum(axis=2)
        x = x.clip(LEAST_MEAN, 1 - LEAST_MEAN)
        return (xlogy(a - 1, x) + xlog1py(b - 1, -x) - betaln(a, b)).sum(axis=2)

    def sample(self, variables: Variables, size: int, random: np.random.Generator) -> Floats:
        return self.base.sample(variables["alpha"], variables["beta"], size, random)

    def prior_rule(self, given: Any, data: Data, first_fit: FirstFit) -> Callable[[str, int], BetaPrior]:
        def within_reach(most: int | None) -> Clusters | None:
            if (first := first_fit(most)) is None:
                return None
            alpha, beta = first.variables["alpha"], first.variables["beta"]
            shrink = np.minimum(_PRECISION_PER_READ * self.base.depths.mean() / (alpha + beta), 1)
            return Clusters(first.counts, {"alpha": alpha * shrink, "beta": beta * shrink})

        return super().prior_rule(given, data, within_reach)

    def sampler(self, specification: Any, start: Floats, data: Data) -> tuple[Any, Floats, Ints | None]:
        deepest = max(self.base.deepest, _deepest(data.rows.values))
        return specification.model._replace(deepest=deepest), start, None

    def declare_rows(self, model: Any, weights: Any, components: dict[str, Any], **rows: Any) -> None:
        from bayesmix.distributions.beta_binomial.pymc import declare_rows

        declare_rows(model.mixing, weights, *components.values(), **rows)

    def state(self) -> dict[str, tuple[str, Any]]:
        return {
            "mean_ratio": ("feature", self.base.overall),
            "coverage_quantiles": ("quantile", self.base.depths),
            "most_coverage": ("", float(self.base.deepest)),
        }

    @classmethod
    def from_state(cls, state: Mapping[str, Any]) -> Self:
        return cls()._with(state["mean_ratio"], state["coverage_quantiles"], int(state["most_coverage"]))


def _deepest(cells: Floats) -> int:
    return int(counts_of(cells)[1].max(initial=1))
