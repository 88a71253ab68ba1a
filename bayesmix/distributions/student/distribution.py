"""The Student t `Distribution`, in the 14 families of the Gaussian one."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.special import gammaln

from bayesmix.distributions.base import Data, Dims, Variables, each_component
from bayesmix.distributions.gaussian.distribution import COVARIANCES_BYTES, GaussianDistribution, stored
from bayesmix.distributions.gaussian.family import Family
from bayesmix.distributions.gaussian.imputation import missing_moments
from bayesmix.distributions.gaussian.layout import FACTOR, as_square, diagonals, stored_matrices
from bayesmix.distributions.gaussian.model import plain_model
from bayesmix.distributions.student.layout import DOF, LEAST_DOF, MOST_DOF
from bayesmix.distributions.student.model import Student
from bayesmix.fitting.model import WEIGHT, Mixing
from bayesmix.fitting.rows import Rows
from bayesmix.runtime.arrays import Floats

# Heavy tails put single rows so far out that each would otherwise repay a component of its own.
_LEAST_ROWS = 3
# A Student's scale matrix takes the place of the covariance, which is ν / (ν - 2) times as large.
_OWN_NAMES = {"covariances": "scale_matrices", "variances": "squared_scales"}
_GAUSSIAN_NAMES = {own: name for name, own in _OWN_NAMES.items()}


class StudentDistribution(GaussianDistribution):
    """Student t components that share their `degrees_of_freedom`.

    Diagonal families have `squared_scales`, and the others `scale_matrices`.
    """

    name = "student"

    def n_parameters(self, family: str, n_components: int) -> int:
        return super().n_parameters(family, n_components) + 1

    def describe(self, family: str) -> str:
        return super().describe(family).replace("Gaussian", "Student t")

    def notes(self, variables: Variables, names: list[str]) -> tuple[str, bool]:
        note, suspect = super().notes(variables, names)
        dof = variables["degrees_of_freedom"][0]
        limit = {
            MOST_DOF: ", the most allowed: they are no heavier than a Gaussian's",
            LEAST_DOF: ", the least allowed",
        }
        return f"The tails have {dof:.3g} degrees of freedom{limit.get(dof, '')}. {note}".strip(), suspect

    def model(self, family: str, n_components: int, prior: Any, mixing: Mixing) -> Student:
        model = Student(*super().model(family, n_components, prior, mixing))
        limited = prior is None and n_components > 1
        return model._replace(least_count=max(model.least_count, _LEAST_ROWS - 0.5)) if limited else model

    def dims(self, family: str) -> Dims:
        return _renamed(super().dims(family), _OWN_NAMES) | {"degrees_of_freedom": ()}

    def unpack(self, model: Any, parameters: Floats) -> Variables:
        own = _renamed(super().unpack(model, parameters), _OWN_NAMES)
        return own | {"degrees_of_freedom": parameters[..., DOF, 0]}

    def pack(self, model: Any, variables: Variables) -> Floats:
        parameters, dof = (
            super().pack(model, _renamed(variables, _GAUSSIAN_NAMES)),
            variables["degrees_of_freedom"],
        )
        shared = np.isclose(dof, dof[..., :1]) & (dof > 0)
        parameters[..., DOF, 0] = np.where(shared, dof[..., :1], np.nan)
        return parameters

    def properties(self, variables: Variables) -> dict[str, Callable[[], Any]]:
        return {"scale_matrices": lambda: as_square(_matrices(variables))}

    def moments(self, variables: Variables) -> tuple[Floats, Floats]:
        """The scale matrices stand for the covariances, which may be infinite."""
        return variables["means"], _matrices(variables)

    def marginal_log_density(self, variables: Variables, columns: list[int], points: Floats) -> Floats:
        gaussian, dof, p = _renamed(variables, _GAUSSIAN_NAMES), variables["degrees_of_freedom"], len(columns)
        peaks = super().marginal_log_density(gaussian, columns, variables["means"][:, columns]).diagonal()
        distances = 2 * (peaks - super().marginal_log_density(gaussian, columns, points))
        constant = gammaln((dof + p) / 2) - gammaln(dof / 2) - p / 2 * np.log(dof / 2)
        return peaks + constant - (dof + p) / 2 * np.log1p(distances / dof)

    def missing_moments(self, model: Any, parameters: Floats, rows: Rows) -> None:
        return None

    def cell_moments(self, variables: Variables, X: Floats) -> Iterator[tuple[Floats, Floats]]:
        """The Gaussian's, with the variances times the mean of 1 / u given the observed cells."""
        diagonal, missing = "squared_scales" in variables, np.isnan(X)
        model = plain_model(Family.named("VVI" if diagonal else "VVV"), self.n_features).allowing_missing()
        parameters = super().pack(model, _renamed(variables, _GAUSSIAN_NAMES))
        parameters[:, WEIGHT, 0] = 1.0
        for own, alone in zip(each_component(variables), parameters[:, None], strict=True):
            means, variances = own["means"], diagonals(_matrices(own))
            if len(factor := stored_matrices(alone[0], FACTOR)) > 1:
                means, variances = missing_moments(model, alone, Rows(X, np.ones(len(X))))
            gaps, dof = np.where(missing, means, X) - own["means"], own["degrees_of_freedom"]
            distances = ((gaps @ factor.T if len(factor) > 1 else gaps * factor) ** 2).sum(axis=1)
            room = dof + (~missing).sum(axis=1) - 2
            widening = np.divide(dof + distances, room, out=np.full(len(X), np.inf), where=room > 0)
            yield means, np.where(missing, variances, 1.0) * widening[:, None]

    def sample(self, variables: Variables, size: int, random: np.random.Generator) -> Floats:
        centred = _renamed(variables, _GAUSSIAN_NAMES) | {"means": np.zeros(self.n_features)}
        scales = random.chisquare(dof := variables["degrees_of_freedom"], (size, 1)) / dof
        return variables["means"] + super().sample(centred, size, random) / np.sqrt(scales)

    def sampler(self, specification: Any, start: Floats, data: Data) -> tuple[Any, Floats, None]:
        gaussian = replace(specification, distribution=GaussianDistribution().replace(**vars(self)))
        model, scaled, _ = super().sampler(gaussian, start[:, :DOF], data)
        start = np.concatenate([scaled, start[:, DOF:]], axis=1)
        return type(specification.model)(*model), start, None

    def derived(self, model: Any, start: Floats, variables: Variables) -> dict[str, tuple[Any, Floats]]:
        found = super().derived(model, start[:, :DOF], _renamed(variables, _GAUSSIAN_NAMES))
        return _renamed(found, _OWN_NAMES) | {
            "shared_degrees_of_freedom": ({}, variables["degrees_of_freedom"][..., 0])
        }

    def declare_components(self, model: Any, prior: Any, start: Floats, counts: Floats) -> dict[str, Any]:
        from bayesmix.distributions.student.pymc import declare_components

        return declare_components(model, start, counts, COVARIANCES_BYTES)

    def declare_rows(self, model: Any, weights: Any, components: dict[str, Any], **rows: Any) -> None:
        from bayesmix.distributions.student.pymc import declare_rows

        declare_rows(model, weights, *components.values(), **rows)

    def free_graph(self, model: Any, components: dict[str, Any]) -> Any:
        from bayesmix.distributions.student.pymc import free_lines

        return free_lines(model, *components.values())

    def random_graph(self, labels: Any, components: dict[str, Any]) -> Any:
        from bayesmix.distributions.student.pymc import random_rows

        return random_rows(labels, *components.values())


def _renamed[V](values: dict[str, V], names: dict[str, str]) -> dict[str, V]:
    return {names.get(name, name): value for name, value in values.items()}


def _matrices(variables: Variables) -> Floats:
    return stored(_renamed(variables, _GAUSSIAN_NAMES))
