"""The Gaussian pieces of a PyMC model."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from bayesmix.bayes.gaussian_coordinates import Coordinates
from bayesmix.bayes.gibbs import draw_parameters, seed_thread
from bayesmix.bayes.likelihood import RowDensities, StatisticsTerm
from bayesmix.bayes.target import Target
from bayesmix.bayes.variables import Around, core, seeded
from bayesmix.components.base import COUNT, WEIGHT
from bayesmix.components.gaussian.family import Family
from bayesmix.components.gaussian.layout import (
    COVARIANCE,
    MATRICES,
    MEAN,
    SCATTER,
    diagonals,
    stored_matrices,
)
from bayesmix.components.gaussian.space import plain_model
from bayesmix.runtime.arrays import Floats

# Most families' priors have no direct draw, and the sampler forgets its start within this many steps.
_PRIOR_STEPS = 100


def _densities_model(diagonal: bool, d: int) -> Any:
    return plain_model(Family.named("VVI" if diagonal else "VVV"), d)


def _stored(model: Any, covariances: Any) -> Any:
    d = len(model.units)
    return (covariances * np.eye(d)).sum(axis=1, keepdims=True) if model.lines < d else covariances


def _random_means(mean: Any, covariances: Any, size: Any) -> Any:
    return pm.MvNormal.dist(mean, covariances, size=size)


def _random_rows(weights: Any, means: Any, covariances: Any, _: Any, size: Any) -> Any:
    labels = pm.Categorical.dist(core(weights, 1), size=size)
    roots = pt.linalg.cholesky(core(covariances, 3))
    noise = pm.Normal.dist(size=(*labels.shape, means.shape[-1]))
    return core(means, 2)[labels] + (roots[labels] * noise[..., None, :]).sum(axis=-1)


def gaussian_rows(
    name: str,
    weights: Any,
    means: Any,
    covariances: Any,
    *,
    observed: Any,
    sample_weight: Any = None,
    diagonal: bool = False,
    dims: Any = None,
) -> Any:
    """Declare rows from a Gaussian mixture, with the labels summed out, in the current PyMC model.

    It equals ``pm.Mixture`` of ``pm.MvNormal``, with the density and gradient from bayesmix's pass.

    Parameters
    ----------
    weights, means, covariances : tensors of shape (K,), (K, d) and (K, d, d)
    observed : (n, d) array
    sample_weight : (n,), optional
        Multiplies each row's log density.
    diagonal : bool
        Read only the covariances' diagonals, which is faster.
    """
    if not isinstance(observed, pt.TensorVariable):
        observed = np.asarray(observed, dtype=float)
    if observed.ndim != 2:
        raise ValueError("observed must be rows x features. Give one feature as observed[:, None].")
    model = _densities_model(diagonal, int(pt.as_tensor(observed).shape[1].eval()))

    def logp(value: Any, weights: Any, means: Any, covariances: Any, counts: Any) -> Any:
        parameters = core(weights, 1), core(means, 2), _stored(model, core(covariances, 3))
        return counts * RowDensities(model, MEAN, MATRICES)(*parameters, value)

    counts = 1.0 if sample_weight is None else np.array(sample_weight, dtype=float)
    signature = "(k),(k,d),(k,d,d),()->(d)"
    return pm.CustomDist(
        name,
        weights,
        means,
        covariances,
        counts,
        logp=logp,
        dist=_random_rows,
        signature=signature,
        observed=observed,
        dims=dims,
        class_name="GaussianMixture",
    )


def declare_components(target: Target) -> tuple[Any, Any]:
    """Declare `covariance_parameters`, the `covariances` that they give, and `means`."""
    model, start = target.model, target.start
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
        seed_thread(seed)
        state, nothing = start.copy(), model.new_statistics(k)
        for _ in range(_PRIOR_STEPS):
            draw_parameters(model, nothing, state)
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
