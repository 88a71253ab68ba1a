"""The Gaussian pieces of a PyMC model."""

from functools import partial
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from bayesmix.bayes.gaussian import MATRIX_DIMS, GaussianTarget
from bayesmix.bayes.gibbs import draw_parameters
from bayesmix.bayes.likelihood import RowDensities, StatisticsTerm
from bayesmix.bayes.variables import Around, check_shapes, core, lengths, observed_rows, seeded, started_at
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
from bayesmix.distributions.traits import n_noise
from bayesmix.runtime.arrays import Floats
from bayesmix.runtime.random import random_state

# Most families' priors have no direct draw, and the sampler forgets its start within this many steps.
_PRIOR_STEPS = 100
# What ``pm.sample`` keeps by default.
_USUAL_DRAWS = 4000


def _densities_model(diagonal: bool, d: int) -> Any:
    return plain_model(Family.named("VVI" if diagonal else "VVV"), d)


def _stored(model: Any, covariances: Any) -> Any:
    """From (K, d, d) matrices or (K, d) variances."""
    d = len(model.scales)
    if covariances.ndim == 2:
        return covariances[:, None]
    return (covariances * np.eye(d)).sum(axis=1, keepdims=True) if model.lines < d else covariances


def _random_means(mean: Any, covariances: Any, size: Any) -> Any:
    return pm.MvNormal.dist(mean, covariances, size=size)


def _random_rows(
    box: Box | None, axes: int, weights: Any, means: Any, covariances: Any, _: Any, size: Any
) -> Any:
    labels = pm.Categorical.dist(core(weights, 1), size=size)
    means, covariances = core(means, 2), core(covariances, axes)
    shape, clusters = (*labels.shape, means.shape[-1]), pt.minimum(labels, means.shape[0] - 1)
    noise = pm.Normal.dist(size=shape)
    if axes == 2:
        rows = means[clusters] + pt.sqrt(covariances)[clusters] * noise
    else:
        rows = means[clusters] + (pt.linalg.cholesky(covariances)[clusters] * noise[..., None, :]).sum(
            axis=-1
        )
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
    observed : (n, d) array, frame or ``pm.Data``
        Missing or masked cells are integrated out. The model holds them as infinity, since PyMC would
        impute NaN.
    sample_weight : (n,), optional
        Multiplies each row's log density.
    diagonal : bool
        Read only the covariances' diagonals, which is faster. They may then be given as (K, d) variances.
    noise_box : (2, d), optional
        The lowest and highest corner of a uniform component, whose weight is a last entry of `weights`.

    Returns
    -------
    The observed variable.

    Examples
    --------
    >>> import numpy as np, bayesmix as bm
    >>> with pm.Model():
    ...     means = pm.Normal("means", shape=(2, 1))
    ...     bm.bayes.gaussian_rows("X", [0.5, 0.5], means, np.ones((2, 1, 1)), observed=[[0.1], [2.3]])
    X
    """
    observed, table = observed_rows(observed)
    d, k = table.values.shape[1], (lengths(means)[-2:-1] or (None,))[0]
    axes = 2 if diagonal and pt.as_tensor(covariances).ndim == 2 else 3
    model, box = _densities_model(diagonal, d), None if noise_box is None else _box(noise_box, d)
    check_shapes(
        f"{k} means{'' if box is None else ', noise'} and {d} features",
        means=(means, (k, d)),
        covariances=(covariances, (k, d, d)[:axes]),
        weights=(weights, (k and k + (box is not None),)),
    )
    if table.n_missing or not isinstance(observed, np.ndarray):  # Rows that are set later may have gaps.
        model = allowing_missing(model)
    if box is not None:
        if k is None:
            raise ValueError("With noise, the number of means must be known. Give their tensor a shape.")
        model = with_noise(model, k, box)

    def logp(value: Any, weights: Any, means: Any, covariances: Any, counts: Any) -> Any:
        parameters = core(weights, 1), core(means, 2), _stored(model, core(covariances, axes))
        return counts * RowDensities(model, MEAN, MATRICES)(*parameters, value)

    counts = 1.0 if sample_weight is None else np.array(sample_weight, dtype=float)
    signature = f"({'k' if box is None else 'w'}),(k,d),({','.join('kdd'[:axes])}),()->(d)"
    return pm.CustomDist(
        name,
        weights,
        means,
        covariances,
        counts,
        logp=logp,
        dist=partial(_random_rows, box, axes),
        signature=signature,
        observed=observed,
        dims=dims,
        class_name="GaussianMixture",
    )


def declare_rows(target: GaussianTarget, weights: Any, means: Any, covariances: Any) -> None:
    """Declare the likelihood of the components that `declare_components` gave."""
    gaussian_rows(
        "X",
        weights,
        means,
        pm.modelcontext(None)["variances"] if target.diagonal else covariances,
        observed=target.rows.values,
        sample_weight=target.rows.weights if target.weighted else None,
        diagonal=target.diagonal,
        noise_box=target.model.box.corners if n_noise(target.model) else None,
        dims=("row", "feature"),
    )


def declare_components(target: GaussianTarget) -> tuple[Any, Any]:
    """Declare `covariance_parameters`, the `covariances` or `variances` that they give, and `means`."""
    model, start = clusters_of(target.model), target.start[: target.n_clusters]
    k, _, d = start.shape
    chart = target.chart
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
        return StatisticsTerm(plain, MEAN, MATRICES)(means, covariances, statistics)[0]

    def coordinates_logp(point: Any, _: Any) -> Any:
        at_mean = np.tile(model.prior_mean, (k, 1))
        prior = imaginary(model.prior_count, model.prior_scatter, at_mean, chart.covariances(point))
        return prior.sum() + chart.log_measure(point)

    def from_prior(seed: int) -> Floats:
        state, nothing, random = start.copy(), model.new_statistics(k), random_state(seed)
        for _ in range(_PRIOR_STEPS):
            draw_parameters(model, nothing, state, random)
        return chart.of(state)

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
    spreads = np.sqrt(diagonals(stored_matrices(start, COVARIANCE)) / counts[:, None])
    if target.diagonal:
        variances = pm.Deterministic(
            "variances", chart.covariances(point)[:, 0], dims=target.dims["variances"]
        )
        covariances = variances[:, None] * pt.eye(d)
        if target.has_room_for_covariances(_USUAL_DRAWS):
            covariances = pm.Deterministic("covariances", covariances, dims=MATRIX_DIMS)
        prior = pm.Normal, model.prior_mean, pt.sqrt(variances / model.shrinkage)
        transform = Around(start[:, MEAN], spreads, 0)
        return started_at("means", start[:, MEAN], *prior, transform=transform), covariances

    covariances = pm.Deterministic("covariances", chart.covariances(point), dims=MATRIX_DIMS)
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
