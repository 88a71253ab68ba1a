"""The Gaussian pieces of a PyMC model."""

from functools import partial
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from bayesmix.bayes.gaussian_coordinates import Coordinates
from bayesmix.bayes.gibbs import draw_parameters
from bayesmix.bayes.likelihood import RowDensities, StatisticsTerm
from bayesmix.bayes.target import Target
from bayesmix.bayes.variables import Around, core, seeded
from bayesmix.distributions.base import COUNT, WEIGHT
from bayesmix.distributions.gaussian.family import Family
from bayesmix.distributions.gaussian.layout import (
    COVARIANCE,
    MATRICES,
    MEAN,
    SCATTER,
    diagonals,
    stored_matrices,
)
from bayesmix.distributions.gaussian.noise import Box, allowing_missing, clusters_of, with_noise
from bayesmix.distributions.gaussian.space import plain_model
from bayesmix.runtime.arrays import Floats
from bayesmix.runtime.random import random_state

# Most families' priors have no direct draw, and the sampler forgets its start within this many steps.
_PRIOR_STEPS = 100


def _densities_model(diagonal: bool, d: int) -> Any:
    return plain_model(Family.named("VVI" if diagonal else "VVV"), d)


def _stored(model: Any, covariances: Any) -> Any:
    d = len(model.scales)
    return (covariances * np.eye(d)).sum(axis=1, keepdims=True) if model.lines < d else covariances


def _random_means(mean: Any, covariances: Any, size: Any) -> Any:
    return pm.MvNormal.dist(mean, covariances, size=size)


def _random_rows(box: Box | None, weights: Any, means: Any, covariances: Any, _: Any, size: Any) -> Any:
    labels = pm.Categorical.dist(core(weights, 1), size=size)
    means, roots = core(means, 2), pt.linalg.cholesky(core(covariances, 3))
    shape, clusters = (*labels.shape, means.shape[-1]), pt.minimum(labels, means.shape[0] - 1)
    rows = means[clusters] + (roots[clusters] * pm.Normal.dist(size=shape)[..., None, :]).sum(axis=-1)
    if box is None:
        return rows
    return pt.where((labels > clusters)[..., None], pm.Uniform.dist(*box.corners, size=shape), rows)


def _box(corners: Any, d: int) -> Box:
    corners = np.asarray(corners, dtype=float)
    if corners.shape != (2, d) or not (np.isfinite(corners).all() and (corners[0] < corners[1]).all()):
        raise ValueError(f"noise_box must be a lower and a higher corner, of shape (2, {d}).")
    return Box.between(corners[0], corners[1])


def gaussian_rows(
    name: str,
    weights: Any,
    means: Any,
    covariances: Any,
    *,
    observed: Any,
    sample_weight: Any = None,
    diagonal: bool = False,
    noise_box: Any = None,
    dims: Any = None,
) -> Any:
    """Declare rows from a Gaussian mixture, with the labels summed out, in the current PyMC model.

    It equals ``pm.Mixture`` of ``pm.MvNormal``, with the density and gradient from bayesmix's pass.

    Parameters
    ----------
    weights, means, covariances : tensors of shape (K,), (K, d) and (K, d, d)
    observed : (n, d) array
        Missing cells are integrated out. The model holds them as infinity, since PyMC would impute NaN.
    sample_weight : (n,), optional
        Multiplies each row's log density.
    diagonal : bool
        Read only the covariances' diagonals, which is faster.
    noise_box : (2, d), optional
        The lowest and highest corner of a uniform component, whose weight is a last entry of `weights`.
    """
    if not isinstance(observed, pt.TensorVariable):
        observed = np.asarray(observed, dtype=float)
        observed = np.where(np.isnan(observed), np.inf, observed)
    if observed.ndim != 2:
        raise ValueError("observed must be rows x features. Give one feature as observed[:, None].")
    values = observed if isinstance(observed, np.ndarray) else observed.eval()
    model, box = _densities_model(diagonal, values.shape[1]), None
    if not np.isfinite(values).all():
        model = allowing_missing(model)
    if noise_box is not None:
        box = _box(noise_box, values.shape[1])
        n_weights, n_clusters = (
            pt.as_tensor(part).type.shape[0] or int(pt.as_tensor(part).shape[0].eval())
            for part in (weights, means)
        )
        if n_weights != n_clusters + 1:
            raise ValueError(
                f"With noise, {n_clusters} means need {n_clusters + 1} weights, not {n_weights}."
            )
        model = with_noise(model, n_clusters, box)

    def logp(value: Any, weights: Any, means: Any, covariances: Any, counts: Any) -> Any:
        parameters = core(weights, 1), core(means, 2), _stored(model, core(covariances, 3))
        return counts * RowDensities(model, MEAN, MATRICES)(*parameters, value)

    counts = 1.0 if sample_weight is None else np.array(sample_weight, dtype=float)
    signature = f"({'k' if box is None else 'w'}),(k,d),(k,d,d),()->(d)"
    return pm.CustomDist(
        name,
        weights,
        means,
        covariances,
        counts,
        logp=logp,
        dist=partial(_random_rows, box),
        signature=signature,
        observed=observed,
        dims=dims,
        class_name="GaussianMixture",
    )


def declare_components(target: Target) -> tuple[Any, Any]:
    """Declare `covariance_parameters`, the `covariances` that they give, and `means`."""
    model, start = clusters_of(target.model), target.start[: target.n_clusters]
    k, _, d = start.shape
    chart = Coordinates(Family(model.volume, model.shape, model.orientation), start)
    centre, counts = chart.of(start), target.rows.total * start[:, WEIGHT, 0] + 1
    plain = _densities_model(model.lines == 1, d)

    def imaginary(count: float, scatter: Any, means: Any, covariances: Any) -> Any:
        """Each component's log-likelihood of `count` rows with this scatter about the prior mean."""
        statistics = model.new_statistics(k)
        statistics[:, COUNT, 0], statistics[:, MEAN], statistics[:, SCATTER:] = (
            count,
            model.prior_mean,
            scatter,
        )
        return StatisticsTerm(plain, MEAN, MATRICES)(means, _stored(plain, covariances), statistics)[0]

    def coordinates_logp(point: Any, _: Any) -> Any:
        at_mean = np.tile(model.prior_mean, (k, 1))
        prior = imaginary(model.prior_count, model.prior_scatter, at_mean, chart.covariances(point))
        return prior.sum() + chart.log_measure(point)

    def from_prior(seed: int) -> Floats:
        state, nothing, random = start.copy(), model.new_statistics(k), random_state(seed)
        for _ in range(_PRIOR_STEPS):
            draw_parameters(model, nothing, state, random)
        return chart.of(state)

    pm.modelcontext(None).add_coord("covariance_parameter", chart.names)
    point = pm.CustomDist(
        "covariance_parameters",
        centre,
        logp=coordinates_logp,
        dist=lambda _, size: seeded(from_prior, len(centre), size),
        support_point=lambda *_: pt.as_tensor(centre),
        signature="(p)->(p)",
        transform=Around(centre, 1 / np.sqrt(counts.mean())),
        dims="covariance_parameter",
        class_name="CovariancePrior",
    )
    covariances = pm.Deterministic("covariances", chart.covariances(point), dims=target.dims["covariances"])

    spreads = np.sqrt(diagonals(stored_matrices(start, COVARIANCE)) / counts[:, None])
    means = pm.CustomDist(
        "means",
        model.prior_mean,
        covariances / model.shrinkage,
        logp=lambda value, _, widened: imaginary(1.0, 0.0, value, widened),
        dist=_random_means,
        support_point=lambda *_: pt.as_tensor(start[:, MEAN]),
        signature="(d),(d,d)->(d)",
        transform=Around(start[:, MEAN], spreads),
        dims=target.dims["means"],
        class_name="MeanPrior",
    )
    return means, covariances
