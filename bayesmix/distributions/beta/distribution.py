"""The beta `Distribution`."""

import numbers
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, Self

import numpy as np
from scipy.special import betaln, xlog1py, xlogy

from bayesmix.data.parts import each_part
from bayesmix.data.proportions import check_proportions
from bayesmix.data.sample import Sample
from bayesmix.data.table import Table
from bayesmix.distributions.base import Data, Distribution, FirstFit, Variables
from bayesmix.distributions.beta.model import Beta, beta_model, edges, plain_model
from bayesmix.distributions.beta.prior import BetaPrior, as_prior, from_clusters, with_prior
from bayesmix.distributions.beta.transfers import doubtful_rows
from bayesmix.fitting.model import Mixing
from bayesmix.fitting.rows import Rows
from bayesmix.fitting.wide import WIDE_FEATURES, WideRows
from bayesmix.runtime.arrays import Floats, Ints

# Two rows settle a component's shapes, with a likelihood that grows as they come together.
_LEAST_ROWS = 3


class BetaDistribution(Distribution):
    """Components of independent beta features. Exact 0 and 1 are read as `margin` and 1 - `margin`."""

    name = "beta"
    variable_dims: ClassVar = dict.fromkeys(("means", "alpha", "beta"), ("feature",))
    priors: ClassVar = {"beta": BetaPrior}

    base: Beta  # The model by maximum likelihood, with the limits that the data set.

    def __init__(self, margin: Any = None) -> None:
        if margin is not None and not (isinstance(margin, numbers.Real) and 1e-12 <= float(margin) <= 0.25):
            raise ValueError(f"margin must be None or a number from 1e-12 to 0.25, not {margin!r}.")
        self.margin = None if margin is None else float(margin)

    def with_base(self, base: Beta) -> Self:
        return self.replace(base=base, n_features=base.n_features)

    def check(self, table: Table) -> None:
        check_proportions(table.values, table.place)

    def row_layout(self, n_features: int) -> type[Rows]:
        return WideRows if n_features >= WIDE_FEATURES else Rows

    def bind(self, data: Data) -> Self:
        return self.bind_to(data.rows, data.sample)

    def bind_to(self, rows: Rows, sample: Sample) -> Self:
        model = beta_model(each_part(edges, rows.values, rows.weights), sample, self.margin)
        return self.with_base(model.with_overall(rows.statistics_from_labels(model, None, 1)[0]))

    def n_parameters(self, family: str, n_components: int) -> int:
        return 2 * n_components * self.n_features

    def obstacle(self, family: str, n_components: int, n_rows: float, has_prior: bool) -> str | None:
        needed = _LEAST_ROWS * n_components
        return (
            f"too few rows: it needs {needed}"
            if n_components > 1 and n_rows < needed and not has_prior
            else None
        )

    def model(self, family: str, n_components: int, prior: Any, mixing: Mixing) -> Beta:
        several = n_components > 1 or mixing.n_clusters > 0
        model = self.base._replace(mixing=mixing, least_count=(_LEAST_ROWS - 0.5) * several)
        return model if prior is None else with_prior(model, prior)

    def unpack(self, model: Beta, parameters: Floats) -> Variables:
        alpha, beta = model.shapes(parameters)
        return {"means": alpha / (alpha + beta), "alpha": alpha, "beta": beta}

    def pack(self, model: Beta, variables: Variables) -> Floats:
        alpha = variables["alpha"]
        return model.parameters_of(np.zeros(alpha.shape[:-1]), alpha, variables["beta"])

    def properties(self, variables: Variables) -> dict[str, Callable[[], Any]]:
        return {"margin": lambda: self.base.margin}

    def moments(self, variables: Variables) -> tuple[Floats, Floats]:
        means = variables["means"]
        return means, (means * (1 - means) / (variables["alpha"] + variables["beta"] + 1))[:, None]

    def marginal_log_density(self, variables: Variables, columns: list[int], points: Floats) -> Floats:
        a, b, margin = variables["alpha"][:, columns], variables["beta"][:, columns], self.base.margin
        x = np.select([points <= 0, points >= 1], [margin, 1 - margin], points)[:, None]
        return (xlogy(a - 1, x) + xlog1py(b - 1, -x) - betaln(a, b)).sum(axis=2)

    def sample(self, variables: Variables, size: int, random: np.random.Generator) -> Floats:
        return random.beta(variables["alpha"], variables["beta"], (size, self.n_features))

    def checked_prior(self, given: Any, used: list[int], n_columns: int) -> BetaPrior:
        return as_prior(given)

    def prior_rule(self, given: Any, data: Data, first_fit: FirstFit) -> Callable[[str, int], BetaPrior]:
        first = first_fit(None) if given.precision is None or given.concentration is None else None
        if first is not None:
            given = from_clusters(first.counts, first.variables["alpha"], first.variables["beta"], given)
        prior = given.for_features(self.n_features)
        return lambda family, n_components: prior

    def sampler(self, specification: Any, start: Floats, data: Data) -> tuple[Any, Floats, Ints | None]:
        if not data.rows.wide or len(start) == 1:
            return specification.model, start, None
        places, held = doubtful_rows(specification.model, data.rows, start)
        return specification.model._replace(held=held), start, places

    def derived(self, model: Any, start: Floats, variables: Variables) -> dict[str, tuple[Any, Floats]]:
        return {
            "precisions": (dict.fromkeys(("component", "feature")), variables["alpha"] + variables["beta"])
        }

    def declare_components(self, model: Any, prior: Any, start: Floats, counts: Floats) -> dict[str, Any]:
        from bayesmix.distributions.beta.pymc import declare_components

        return declare_components(*self.base.shapes(start), prior, counts)

    def declare_rows(self, model: Any, weights: Any, components: dict[str, Any], **rows: Any) -> None:
        from bayesmix.distributions.beta.pymc import declare_rows

        declare_rows(self.base._replace(mixing=model.mixing), weights, *components.values(), **rows)

    def free_graph(self, model: Any, components: dict[str, Any]) -> Any:
        from bayesmix.distributions.beta.pymc import free_lines

        return free_lines(model, components["alpha"], components["beta"])

    def random_graph(self, labels: Any, components: dict[str, Any]) -> Any:
        from bayesmix.distributions.beta.pymc import random_rows

        return random_rows(labels, components["alpha"], components["beta"])

    def state(self) -> dict[str, tuple[str, Any]]:
        logs, rests = self.base.overall[:, : self.n_features]
        return {
            "most_precision": ("feature", self.base.ceilings[: self.n_features]),
            "mean_log": ("feature", logs),
            "mean_log_rest": ("feature", rests),
            "margin": ("", self.base.margin),
        }

    @classmethod
    def from_state(cls, state: Mapping[str, Any]) -> Self:
        model = plain_model(state["most_precision"], float(state["margin"]))
        model.overall[:, : model.n_features] = state["mean_log"], state["mean_log_rest"]
        return cls().with_base(model)
