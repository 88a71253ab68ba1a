"""A mixture whose parameters are given rather than fitted."""

from typing import Any

import numpy as np

from bayesmix.distributions.base import WEIGHT
from bayesmix.distributions.gaussian.family import Family, resolve_families
from bayesmix.distributions.gaussian.layout import (
    COVARIANCE,
    MEAN,
    as_square,
    as_stored,
    diagonals,
    stored_matrices,
)
from bayesmix.distributions.gaussian.model import Gaussian
from bayesmix.distributions.gaussian.space import plain_model
from bayesmix.runtime.arrays import Floats


def as_parameters(model: Gaussian, weights: Floats, means: Floats, covariances: Floats) -> Floats:
    """The parameter array of the given components. A singular covariance leaves NaN in it."""
    parameters = model.new_parameters(*weights.shape)
    parameters[..., WEIGHT, 0], parameters[..., MEAN, :] = weights, means
    stored_matrices(parameters, COVARIANCE)[:] = as_stored(covariances, model.lines)
    model.complete(parameters.reshape(-1, *parameters.shape[-2:]))
    return parameters


def known_mixture(
    weights: Any, means: Any, covariances: Any, family: str | None
) -> tuple[str, Gaussian, Floats]:
    """Check what `GaussianMixture.from_parameters` is given. Returns family, model and parameters."""
    weights, means, covariances = (np.asarray(given, dtype=float) for given in (weights, means, covariances))
    if weights.ndim != 1 or not (weights > 0).all() or not np.isclose(weights.sum(), 1, atol=1e-3):
        raise ValueError(f"weights must be positive numbers that add up to 1, not {weights}.")
    n_components = len(weights)
    if means.ndim not in (1, 2) or len(means) != n_components or not np.isfinite(means).all():
        raise ValueError(f"means must be finite, with one row for each of the {n_components} weights.")
    means = means.reshape(n_components, -1)
    d = means.shape[1]
    if d == 1:
        covariances = covariances.reshape(-1, 1, 1)
    if covariances.shape not in ((n_components, d, d), (1, d, d), (d, d)):
        raise ValueError(
            f"covariances has shape {covariances.shape}. "
            f"Give {(n_components, d, d)}, or {(d, d)} to share one."
        )
    covariances = np.broadcast_to(covariances, (n_components, d, d))
    name = resolve_families(family or "VVV", d)[0]
    model = plain_model(Family.named(name), d)
    parameters = as_parameters(model, weights / weights.sum(), means, covariances)
    if not np.isfinite(parameters).all() or not _close(covariances, covariances.mT):
        raise ValueError("Each covariance must be a symmetric, positive definite matrix.")

    nearest = model.new_parameters(n_components)
    model.maximize(model.expected_statistics(parameters, 1.0), nearest)
    if not _close(covariances, as_square(stored_matrices(nearest, COVARIANCE))):
        raise ValueError(
            f"The covariances are not {name} ({Family.named(name).describe(d)}). Leave family out."
        )
    return name, model, parameters


def _close(covariances: Floats, others: Floats) -> bool:
    scales = np.sqrt(diagonals(covariances))
    return bool((np.abs(covariances - others) <= 1e-4 * scales[:, None] * scales[:, :, None]).all())
