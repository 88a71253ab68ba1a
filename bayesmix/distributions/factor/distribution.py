"""The `Distribution` of factor analysers. Its time and memory are linear in the features."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, Self

import numpy as np

from bayesmix.data.columns import redundant_columns
from bayesmix.data.ties import ties_note
from bayesmix.distributions.base import Data, Dims, Distribution, Variables, each_component
from bayesmix.distributions.factor.estimates import FLAT, Prior
from bayesmix.distributions.factor.family import FORMS, MOST_FACTORS, Family, identifiable, resolve_families
from bayesmix.distributions.factor.latent import Cells, Components, infer, outer
from bayesmix.distributions.factor.model import Factor
from bayesmix.distributions.factor.search import SAMPLE_ROWS, principal_axes, walk
from bayesmix.distributions.gaussian.distribution import MAX_FULL_FEATURES, GaussianDistribution
from bayesmix.fitting.candidates import Candidate, Settings
from bayesmix.fitting.model import Mixing
from bayesmix.runtime.arrays import Floats

# The least uniqueness, as a share of its feature's variance. Under it, the density would lose its digits.
_LEAST_UNIQUENESS = 1e-8


class FactorDistribution(Distribution):
    """Gaussian components with the covariance loadings · loadingsᵀ + diag(uniquenesses)."""

    name = "factor"

    # As a Gaussian distribution has them.
    centre: Floats
    scales: Floats
    floors: Floats
    intervals: Floats

    axes: Floats  # (d, m): they take centred rows to principal components of variance 1.
    n_strong: int  # How many of those may stand above the noise.

    def redundant_columns(self, data: Data) -> dict[int, tuple[int, ...]]:
        # On few rows only constant columns are sought. The search for combinations is cubic in the features.
        wide = data.rows.values.shape[1] > MAX_FULL_FEATURES
        sample = data.sample.thinned(2 * MAX_FULL_FEATURES) if wide else data.sample
        return redundant_columns(data.rows.values, data.rows.weights, sample)

    def bind(self, data: Data) -> Self:
        bound = self.replace(**vars(GaussianDistribution().bind(data)))
        axes, n_strong = principal_axes(data.sample.thinned(SAMPLE_ROWS), bound.centre, bound.scales)
        floors = np.maximum(bound.floors, _LEAST_UNIQUENESS * bound.scales**2)
        return bound.replace(floors=floors, axes=axes, n_strong=n_strong)

    def advice(self, data: Data) -> str:
        return "Try fewer components, fewer factors, or the form 'EE'."

    def notes(self, variables: Variables, names: list[str]) -> tuple[str, bool]:
        return ties_note(self.intervals, names) if len(self.intervals) else "", False

    def families(self, wanted: Any = None) -> tuple[str, ...]:
        most = min(identifiable(self.n_features), self.axes.shape[1], MOST_FACTORS)
        return resolve_families(wanted, min(int(self.n_strong), most), most)

    def pilot_families(self) -> tuple[str, ...]:
        """The numbers of factors wait for the data."""
        return self.families() if "axes" in vars(self) else FORMS

    def learns_from(self, family: str, other: str) -> bool:
        return Family.named(family).n_factors == Family.named(other).n_factors

    def n_parameters(self, family: str, n_components: int) -> int:
        return n_components * self.n_features + Family.named(family).n_parameters(
            n_components, self.n_features
        )

    def obstacle(self, family: str, n_components: int, n_rows: float, has_prior: bool) -> str | None:
        parts = Family.named(family)
        needed = max(n_components * parts.rows_per_component, n_components + 2 * parts.n_factors + 1)
        return f"too few rows: it needs {needed}" if n_rows < needed and not has_prior else None

    def describe(self, family: str) -> str:
        return f"Mixture of factor analysers {family} ({Family.named(family).describe()})"

    def search(self, space: Any, data: Data, settings: Settings) -> list[Candidate]:
        return walk(space, data, settings)

    def model(self, family: str, n_components: int, prior: Any, mixing: Mixing) -> Factor:
        own = FLAT if prior is None else Prior._make(np.asarray(prior[name], float) for name in Prior._fields)
        for name, value in own._asdict().items():
            shapes = [(), (self.n_features,)] if name == "scale" else [()]
            if np.shape(value) not in shapes or not (own is FLAT or np.all((value > 0) & (value < np.inf))):
                each = ", or one for each feature" * (name == "scale")
                raise ValueError(f"The prior's {name} must be a positive number{each}.")
        return Factor(
            Family.named(family),
            self.centre,
            self.scales,
            self.floors,
            self.intervals,
            self.axes,
            own,
            mixing,
        )

    def dims(self, family: str) -> Dims:
        loadings = {"loadings": ("feature", "factor")} if Family.named(family).n_factors else {}
        return {"means": ("feature",), **loadings, "uniquenesses": ("feature",)}

    def coords(self, family: str, features: list[str]) -> dict[str, Any]:
        return {"feature": features, "factor": np.arange(Family.named(family).n_factors)}

    def unpack(self, model: Factor, parameters: Floats) -> Variables:
        views = zip(Components._fields, model.views(parameters), strict=True)
        return {name: values for name, values in views if values.shape[-1]}

    def pack(self, model: Factor, variables: Variables) -> Floats:
        parameters = model.new_parameters(*variables["means"].shape[:-1])
        for name, view in self.unpack(model, parameters).items():
            view[:] = variables[name]
        uniquenesses = model.views(parameters)[-1]
        uniquenesses[~(uniquenesses > 0)] = np.nan
        return parameters

    def properties(self, variables: Variables) -> dict[str, Callable[[], Any]]:
        loadings = _loadings(variables)
        return {
            "n_factors": lambda: loadings.shape[-1],
            "loadings": lambda: loadings,
            "covariances": lambda: _covariances(variables, slice(None)),
        }

    def moments(self, variables: Variables) -> tuple[Floats, Floats]:
        """The covariances' diagonals alone."""
        return variables["means"], ((_loadings(variables) ** 2).sum(axis=2) + variables["uniquenesses"])[
            :, None
        ]

    def marginal_log_density(self, variables: Variables, columns: list[int], points: Floats) -> Floats:
        few = {"means": variables["means"][:, columns], "covariances": _covariances(variables, columns)}
        return GaussianDistribution().marginal_log_density(few, list(range(len(columns))), points)

    def cell_moments(self, variables: Variables, X: Floats) -> Iterator[tuple[Floats, Floats]]:
        for own in each_component(variables):
            means, loadings, uniquenesses = own["means"], _loadings(own), own["uniquenesses"]
            alone = Components(0 * means[None], loadings[None], uniquenesses[None])
            _, factors = infer(alone, Cells(X.T, means, self.intervals[:0], True))
            spreads = np.tensordot(factors.covariances[0], outer(loadings), ((1, 2), (1, 2)))
            yield means + factors.means[0] @ loadings.T, uniquenesses + spreads

    def sample(self, variables: Variables, size: int, random: np.random.Generator) -> Floats:
        loadings, noise = _loadings(variables), random.standard_normal((size, self.n_features))
        common = random.standard_normal((size, loadings.shape[1])) @ loadings.T
        return variables["means"] + common + noise * np.sqrt(variables["uniquenesses"])

    def default_prior(self, counts: Floats, variables: Variables) -> dict[str, Any]:
        """Each shrinkage makes the first fit's means or loadings typical. The uniquenesses get three rows."""
        shares, loadings, uniquenesses = (
            counts / counts.sum(),
            _loadings(variables),
            variables["uniquenesses"],
        )
        common = (loadings**2).sum(axis=2)
        # A uniqueness near 0 would otherwise set the scale of the whole prior.
        typical = np.maximum(shares @ uniquenesses, 0.01 * shares @ common)
        between = shares @ (variables["means"] - self.centre) ** 2
        return {
            "shrinkage": 1 / (1 + float(np.mean((between + shares @ common) / typical))),
            "loading_shrinkage": max(loadings.shape[2], 1)
            / (0.1 + float(np.mean(shares @ common / typical))),
            "dof": 3.0,
            "scale": 2 * typical,
        }

    def sampler(self, specification: Any, start: Floats, data: Data) -> tuple[Any, Floats, None]:
        model = specification.model
        fitted = model.components(start[: specification.n_components])
        guides = fitted.loadings / self.scales[:, None] ** 2 if model.family.n_factors else None
        return replace(model, guides=guides), start, None

    def derived(self, model: Any, start: Floats, variables: Variables) -> dict[str, tuple[Any, Floats]]:
        found: dict[str, Any] = {}
        if model.family.shared_uniquenesses:
            found["shared_uniquenesses"] = {"feature": None}, variables["uniquenesses"][..., 0, :]
        if (loadings := variables.get("loadings")) is not None:
            shared = model.family.shared_loadings
            dims = dict.fromkeys(("component", "feature", "factor")[shared:])
            found["unrotated_loadings"] = dims, loadings[..., 0, :, :] if shared else loadings
        return found

    def declare_components(self, model: Any, prior: Any, start: Floats, counts: Floats) -> dict[str, Any]:
        from bayesmix.distributions.factor.pymc import declare_components

        return declare_components(model, start, counts)

    def declare_rows(self, model: Any, weights: Any, components: dict[str, Any], **rows: Any) -> None:
        from bayesmix.distributions.factor.pymc import declare_rows

        declare_rows(model, weights, components, **rows)


def _loadings(variables: Variables) -> Floats:
    """A family without factors has no such variable."""
    return variables.get("loadings", np.empty((*variables["means"].shape, 0)))


def _covariances(variables: Variables, columns: Any) -> Floats:
    loadings = _loadings(variables)[:, columns]
    covariances, places = loadings @ loadings.mT, np.arange(loadings.shape[1])
    covariances[:, places, places] += variables["uniquenesses"][:, columns]
    return covariances
