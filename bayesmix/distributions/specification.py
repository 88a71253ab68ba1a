"""A distribution together with what all mixtures have: a number of components, weights and any noise."""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from itertools import chain
from typing import Any

import numpy as np

from bayesmix.data.table import Table
from bayesmix.distributions.base import Dims, Distribution, Variables, each_component
from bayesmix.fitting.dask_rows import as_rows
from bayesmix.fitting.model import CENTRE, LOG_WIDTH, NO_BOX, WEIGHT, Mixing
from bayesmix.fitting.rows import Rows
from bayesmix.runtime.arrays import Floats, Ints


def box_between(low: Floats, high: Floats, volume: float | None = None) -> Floats:
    """The noise's box with these corners, or one of the same proportions with the given volume."""
    log_widths = np.log(high - low)
    if volume is not None:
        log_widths += (math.log(volume) - log_widths.sum()) / len(low)
    return np.stack([(low + high) / 2, log_widths])


def corners_of(box: Floats) -> Floats:
    """The lowest and the highest, (2, d)."""
    return box[CENTRE] + np.outer([-0.5, 0.5], np.exp(box[LOG_WIDTH]))


def rows_for(distribution: Distribution, table: Table, weights: Floats, noise: bool) -> Rows:
    """The table's rows, in the distribution's layout. Noise is only read a tile at a time."""
    return as_rows(table.values, weights, Rows if noise else distribution.row_layout(table.values.shape[1]))


def mixed_moments(
    membership: Floats, parts: Iterable[tuple[Floats, Floats]], box: Floats
) -> tuple[Floats, Floats]:
    """The mean and the variance of each cell, from those that it has in each cluster and in any noise."""
    parts = chain(parts, [(box[CENTRE], np.exp(2 * box[LOG_WIDTH]) / 12)] if len(box) else [])
    mass = mean = scatter = np.zeros((len(membership), 1))
    for share, (own, variance) in zip(membership.T[:, :, None], parts, strict=True):
        gap, part = own - mean, share / np.maximum(mass + share, 1e-300)
        scatter = scatter + share * np.where(share > 0, variance, 0) + part * mass * gap * gap
        mass, mean = mass + share, (1 - part) * mean + part * own
    return mean, scatter


@dataclass(frozen=True, eq=False)
class Specification:
    """One mixture model, without values for its parameters. It maps those to named variables and back."""

    distribution: Distribution
    family: str
    n_components: int  # Without the noise.
    prior: Any = None
    equal_weights: bool = False
    box: Floats = field(default_factory=NO_BOX.copy)
    missing: bool = False  # Whether the fitted rows held NaN.

    @property
    def n_noise(self) -> int:
        return int(len(self.box) > 0)

    @property
    def n_parameters(self) -> int:
        """As mclust does, this counts the noise's weight and its volume."""
        weights = 0 if self.equal_weights else self.n_components - 1
        return weights + 2 * self.n_noise + self.distribution.n_parameters(self.family, self.n_components)

    @property
    def title(self) -> str:
        count = f"{self.n_components} component{'s' * (self.n_components > 1)}{' and noise' * self.n_noise}"
        return f"{self.distribution.describe(self.family)} with {count}"

    @cached_property
    def model(self) -> Any:
        prior = (
            {} if self.prior is None else self.prior if isinstance(self.prior, Mapping) else vars(self.prior)
        )
        concentration, n_clusters = float(prior.get("concentration", 1)), self.n_components * self.n_noise
        mixing = Mixing(self.equal_weights, concentration, self.box, n_clusters)
        model = self.distribution.model(self.family, self.n_components, self.prior, mixing)
        return model.allowing_missing() if self.missing else model

    def model_for(self, table: Table) -> Any:
        """The model, in a form that can read these rows."""
        return self.model.allowing_missing() if table.n_missing else self.model

    def rows(self, table: Table, weights: Any = None) -> Rows:
        return rows_for(self.distribution, table, table.weights(weights), self.n_noise > 0)

    def as_labels(self, places: Ints) -> Ints:
        """Turn positions among the components into labels, in place: the noise's is -1."""
        if self.n_noise:
            places[places == self.n_components] = -1
        return places

    @property
    def dims(self) -> Dims:
        """The axes of `weights`, which count any noise, and of the distribution's variables."""
        own = {name: ("component", *dims) for name, dims in self.distribution.dims(self.family).items()}
        return {"weights": ("label" if self.n_noise else "component",), **own}

    def coords(self, features: list[str]) -> dict[str, Any]:
        labels = {"label": np.r_[: self.n_components, -1]} if self.n_noise else {}
        own = self.distribution.coords(self.family, features)
        return {"component": np.arange(self.n_components), **labels, **own}

    def clusters(self, parameters: Floats) -> Variables:
        """The distribution's own variables, from parameters with any leading axes."""
        return self.distribution.unpack(self.model, parameters[..., : self.n_components, :, :])

    def unpack(self, parameters: Floats) -> Variables:
        """The variables of `dims`."""
        return {"weights": parameters[..., WEIGHT, 0], **self.clusters(parameters)}

    def pack(self, variables: Variables) -> Floats:
        """The inverse of `unpack`. Variables that are not valid leave NaN."""
        clusters, weights = self.distribution.pack(self.model, variables), variables["weights"]
        parameters = self.model.new_parameters(*clusters.shape[:-3], self.n_components + self.n_noise)
        parameters[..., : self.n_components, :, :], parameters[..., WEIGHT, 0] = clusters, weights
        return parameters

    def sample(self, parameters: Floats, size: int, random: np.random.Generator) -> tuple[Floats, Ints]:
        """Random rows, and the label of each."""
        places = random.choice(len(parameters), size, p=parameters[:, WEIGHT, 0])
        values, components = (
            np.empty((size, self.model.n_features)),
            each_component(self.clusters(parameters)),
        )
        for k, count in enumerate(np.bincount(places).tolist()):
            if k < self.n_components:
                values[places == k] = self.distribution.sample(components[k], count, random)
            else:
                low, high = corners_of(self.box)
                values[places == k] = random.uniform(low, high, (count, values.shape[1]))
        return values, self.as_labels(places)

    def impute(self, parameters: Floats, table: Table) -> tuple[Floats, Floats]:
        """The rows with their missing cells at their means, and each cell's standard deviation."""
        rows, model = self.rows(table), self.model.allowing_missing()
        if (found := self.distribution.missing_moments(model, parameters, rows)) is None:
            parts = self.distribution.cell_moments(self.clusters(parameters), table.values)
            found = mixed_moments(rows.classify(model, parameters, "membership").membership, parts, self.box)
        missing = np.isnan(table.values)
        return np.where(missing, found[0], table.values), np.sqrt(np.where(missing, found[1], 0))


@dataclass(frozen=True, eq=False)
class Space:
    """The candidates for one data set, as a `bayesmix.fitting.model.ModelSpace`."""

    distribution: Distribution
    families: tuple[str, ...]
    n_rows: float
    equal_weights: bool = False
    box: Floats = field(default_factory=NO_BOX.copy)
    missing: bool = False
    prior_rule: Callable[[str, int], Any] | None = None

    def specification(self, family: str, n_components: int, with_prior: bool = True) -> Specification:
        prior = self.prior_rule(family, n_components) if self.prior_rule and with_prior else None
        return Specification(
            self.distribution, family, n_components, prior, self.equal_weights, self.box, self.missing
        )

    def model(self, family: str, n_components: int) -> Any:
        return self.specification(family, n_components).model

    def without_noise(self) -> "Space":
        return replace(self, box=NO_BOX)

    @cached_property
    def n_parameters(self) -> Callable[[str, int], int]:
        return cache(lambda family, k: self.specification(family, k, with_prior=False).n_parameters)

    def obstacle(self, family: str, n_components: int) -> str | None:
        return self.distribution.obstacle(family, n_components, self.n_rows, self.prior_rule is not None)

    def contains(self, family: str, other: str) -> bool:
        return self.distribution.contains(family, other)

    def learns_from(self, family: str, other: str) -> bool:
        return self.distribution.learns_from(family, other)
