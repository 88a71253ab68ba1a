"""The posterior that both samplers aim at, and what they ask of a distribution."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from bayesmix.data.table import Table
from bayesmix.distributions.base import WEIGHT, Model
from bayesmix.distributions.traits import n_noise
from bayesmix.estimators.checks import weights_for
from bayesmix.estimators.mixture import Mixture
from bayesmix.fitting.e_step import Block
from bayesmix.fitting.rows import Rows
from bayesmix.runtime.arrays import Floats, Ints
from bayesmix.runtime.random import RandomState


class BayesianModel(Model, Protocol):
    """A `Model` with the three further kernels that sampling needs."""

    def draw(self, statistics: Floats, parameters: Floats, random: RandomState, /) -> None:
        """Update the parameters, less the mixing weights, by a move that keeps their conditional."""

    def complete(self, parameters: Floats, /) -> bool:
        """Derive the lines that follow from the free ones. Returns whether those are valid."""

    def score(self, statistics: Floats, parameters: Floats, values: Floats, gradient: Floats, /) -> None:
        """Write each component's log-likelihood of its statistics, and its gradient in the free lines."""


@dataclass(frozen=True)
class Target(ABC):
    """A fit, its data and a prior. A subclass says how its distribution's variables are laid out."""

    fit: Mixture
    table: Table
    rows: Rows
    prior: Any
    model: Any  # The `BayesianModel` to draw from.
    mode_model: Any  # The one whose EM finds the posterior's modes.
    start: Floats  # The fit's parameters, fit for `model.draw` to update.
    held: Ints | None = None  # Rows of which `model` holds one copy and draws the label itself.

    @property
    @abstractmethod
    def component_dims(self) -> dict[str, tuple[str, ...]]:
        """The dimensions of each variable but the weights."""

    @abstractmethod
    def component_variables(self, parameters: Floats) -> dict[str, Floats]:
        """The variables of `component_dims`, from parameters with any leading axes."""

    @abstractmethod
    def parameters(self, variables: dict[str, Floats]) -> Floats:
        """The inverse of `variables`."""

    @abstractmethod
    def declare_components(self) -> Sequence[Any]:
        """Add the variables of `component_dims` to the current PyMC model, and return them."""

    @abstractmethod
    def declare_rows(self, weights: Any, components: Sequence[Any]) -> None:
        """Add the likelihood, named "X", to the current PyMC model."""

    def variables(self, parameters: Floats) -> dict[str, Floats]:
        clusters = parameters[..., : self.n_clusters, :, :]
        return {"weights": parameters[..., WEIGHT, 0], **self.component_variables(clusters)}

    def derived(self, variables: dict[str, Floats]) -> dict[str, Any]:
        """What else a trace holds, each with its dimensions. It follows from the `variables`.

        This includes the PyMC model's free variables: PyMC draws from the prior any that a trace lacks.
        """
        if not (self.model.equal_weights and n_noise(self.model)):
            return {}
        return {"shares": (("share",), np.add.reduceat(variables["weights"], [0, self.n_clusters], axis=-1))}

    @property
    def n_clusters(self) -> int:
        """The components other than noise."""
        return len(self.start) - n_noise(self.model)

    @property
    def dims(self) -> dict[str, tuple[str, ...]]:
        return {"weights": ("label" if n_noise(self.model) else "component",), **self.component_dims}

    @property
    def coords(self) -> dict[str, Any]:
        index, features = self.table.index, list(self.fit.columns_)
        named = index is not None and index.is_unique and index.nlevels == 1
        return {
            "component": np.arange(self.n_clusters),
            **({"label": np.r_[: self.n_clusters, -1]} if n_noise(self.model) else {}),
            "feature": features,
            "feature_bis": features,
            "row": np.asarray(index) if named else np.arange(len(self.rows.values)),
        }

    @property
    def swept(self) -> Block:
        """The rows whose labels a Gibbs sweep draws."""
        if self.held is None:
            return self.rows.whole
        weights = np.array(self.rows.weights)
        weights[self.held] -= 1
        return self.rows.block(self.rows.values, weights)

    @property
    def weighted(self) -> bool:
        return bool((self.rows.weights != 1).any())

    @property
    def whole_weights(self) -> bool:
        return not (self.rows.weights % 1).any()


def weighted_rows(fit: Any, X: Any, sample_weight: Any) -> tuple[Table, Rows]:
    """The fit's columns of `X`, with the given weights or else those that it was fitted with."""
    table = fit._features(X)
    return table, fit._rows(table, weights_for(fit, table, sample_weight))
