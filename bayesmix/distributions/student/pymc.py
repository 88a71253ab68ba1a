"""The Student pieces of a PyMC model."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from bayesmix.distributions.gaussian import pymc as gaussian
from bayesmix.distributions.gaussian.model import Gaussian
from bayesmix.distributions.student.layout import DOF, LEAST_DOF, MOST_DOF, PRIOR_RATE, PRIOR_SHAPE
from bayesmix.distributions.student.model import Student
from bayesmix.graphs.likelihood import RowDensities
from bayesmix.graphs.rows import mixture_rows
from bayesmix.runtime.arrays import Floats


def declare_components(model: Student, start: Floats, counts: Floats, most_bytes: int) -> dict[str, Any]:
    """Declare the Gaussian's variables, and `shared_degrees_of_freedom` with a copy for each component."""
    names, scaled = ("scale_matrices", "squared_scales"), np.ascontiguousarray(start[:, :DOF])
    components = gaussian.declare_components(Gaussian(*model), scaled, counts, most_bytes, names)
    prior = pm.Gamma.dist(PRIOR_SHAPE, PRIOR_RATE)
    shared = pm.Truncated("shared_degrees_of_freedom", prior, LEAST_DOF, MOST_DOF)
    each = pm.Deterministic("degrees_of_freedom", shared * np.ones(len(start)), dims="component")
    return components | {"degrees_of_freedom": each}


def free_lines(model: Any, means: Any, matrices: Any, dof: Any) -> Any:
    tails = dof[:, None, None] * np.eye(1, model.n_features)
    return pt.concatenate([gaussian.free_lines(model, means, matrices), tails], axis=1)


def random_rows(labels: Any, means: Any, matrices: Any, dof: Any) -> Any:
    scales = pm.Gamma.dist(dof[0] / 2, dof[0] / 2, size=labels.shape)
    centred = gaussian.random_rows(labels, pt.zeros_like(means), matrices)
    return means[labels] + centred / pt.sqrt(scales)[..., None]


def declare_rows(model: Student, weights: Any, means: Any, matrices: Any, dof: Any, **rows: Any) -> None:
    """Declare the likelihood of the components that `declare_components` gave."""
    plain = gaussian.without_prior(model)
    if model.family.diagonal:
        matrices = pm.modelcontext(None)["squared_scales"]

    def log_densities(weights: Any, values: Any, means: Any, matrices: Any, dof: Any) -> Any:
        return RowDensities(plain)(weights, free_lines(plain, means, matrices, dof), values)

    components = (means, "kd"), (matrices, "kdd"[: matrices.ndim]), (dof, "k")
    mixture_rows(plain.mixing, weights, components, log_densities, random_rows, **rows)
