"""The Gaussian pieces of a PyMC model."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.raise_op import CheckAndRaise

from bayesmix.distributions.gaussian.coordinates import Coordinates
from bayesmix.distributions.gaussian.family import Family
from bayesmix.distributions.gaussian.layout import COVARIANCE, MEAN, SCATTER, diagonals, stored_matrices
from bayesmix.distributions.gaussian.model import Gaussian, plain_model
from bayesmix.distributions.specification import box_between
from bayesmix.fitting.model import COUNT, Mixing
from bayesmix.graphs.likelihood import RowDensities, StatisticsTerm
from bayesmix.graphs.rows import mixture_rows
from bayesmix.graphs.variables import Around, check_shapes, lengths, observed_rows, seeded, started_at
from bayesmix.runtime.arrays import Floats
from bayesmix.runtime.random import random_state

# Most families' priors have no direct draw, and the sampler forgets its start within this many steps.
_PRIOR_STEPS = 100
# What ``pm.sample`` keeps by default.
_USUAL_DRAWS = 4000
_MATRIX_DIMS = "component", "feature", "feature_bis"


def _densities_model(diagonal: bool, d: int) -> Any:
    return plain_model(Family.named("VVI" if diagonal else "VVV"), d)


def free_lines(model: Gaussian, means: Any, covariances: Any) -> Any:
    """The model's free lines, from (K, d, d) matrices or (K, d) variances."""
    if covariances.ndim == 2:
        covariances = covariances[:, None]
    elif model.lines < model.n_features:
        covariances = (covariances * np.eye(model.n_features)).sum(axis=1, keepdims=True)
    return pt.concatenate([means[:, None], covariances], axis=1)


def _random_means(mean: Any, covariances: Any, size: Any) -> Any:
    return pm.MvNormal.dist(mean, covariances, size=size)


def random_rows(labels: Any, means: Any, covariances: Any) -> Any:
    noise = pm.Normal.dist(size=(*labels.shape, means.shape[-1]))
    if covariances.ndim == 2:
        return means[labels] + pt.sqrt(covariances)[labels] * noise
    return means[labels] + (pt.linalg.cholesky(covariances)[labels] * noise[..., None, :]).sum(axis=-1)


def _box(corners: Any, d: int) -> Floats:
    corners = np.asarray(corners, dtype=float)
    if corners.shape != (2, d) or not (np.isfinite(corners).all() and (corners[0] < corners[1]).all()):
        raise ValueError(f"noise_box must be a lower and a higher corner, of shape (2, {d}).")
    return box_between(corners[0], corners[1])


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
    name : str
        The name of the observed variable.
    weights : tensor of shape (K,)
        The mixing weights.
    means : tensor of shape (K, d)
        The components' means.
    covariances : tensor of shape (K, d, d)
        Their covariances.
    observed : (n, d) array, frame or ``pm.Data``
        Missing or masked cells are integrated out. The model holds them as infinity, since PyMC would
        impute NaN.
    sample_weight : (n,), optional
        Multiplies each row's log density.
    diagonal : bool
        Read only the covariances' diagonals, which is faster. They may then be given as (K, d) variances.
    noise_box : (2, d), optional
        The lowest and highest corner of a uniform component, whose weight is a last entry of `weights`.
    dims : tuple of str, optional
        The model's names for the axes of `observed`.

    Returns
    -------
    TensorVariable
        The observed variable.

    Examples
    --------
    >>> import pymc as pm
    >>> with pm.Model():
    ...     means = pm.Normal("means", shape=(2, 1))
    ...     bm.bayes.gaussian_rows("X", [0.5, 0.5], means, np.ones((2, 1, 1)), observed=[[0.1], [2.3]])
    X
    """
    table = observed_rows(observed)[1]
    d, k = table.values.shape[1], (lengths(means)[-2:-1] or (None,))[0]
    axes = 2 if diagonal and pt.as_tensor(covariances).ndim == 2 else 3
    model, box = _densities_model(diagonal, d), None if noise_box is None else _box(noise_box, d)
    check_shapes(
        f"{k} means{'' if box is None else ', noise'} and {d} features",
        means=(means, (k, d)),
        covariances=(covariances, (k, d, d)[:axes]),
        weights=(weights, (k and k + (box is not None),)),
    )
    if box is not None:
        if k is None:
            raise ValueError("With noise, the number of means must be known. Give their tensor a shape.")
        model = model._replace(mixing=Mixing(box=box, n_clusters=k))
    if table.n_missing or isinstance(observed, pt.TensorVariable):  # Rows that are set later may have gaps.
        model = model.allowing_missing()
    rows = {"name": name, "observed": observed, "sample_weight": sample_weight, "dims": dims}
    return _rows(model, weights, means, pt.as_tensor(covariances), axes, **rows)


_ALIKE = CheckAndRaise(ValueError, "Means and covariances differ in their number of components or features.")


def _rows(model: Gaussian, weights: Any, means: Any, covariances: Any, axes: int, **rows: Any) -> Any:
    def log_densities(weights: Any, values: Any, means: Any, covariances: Any) -> Any:
        same = pt.eq(means.shape[0], covariances.shape[0]), pt.eq(means.shape[1], covariances.shape[-1])
        means = _ALIKE(means, *same)
        return RowDensities(model)(weights, free_lines(model, means, covariances), values)

    components = (means, "kd"), (covariances, "kdd"[:axes])
    return mixture_rows(model.mixing, weights, components, log_densities, random_rows, **rows)


def without_prior(model: Gaussian) -> Gaussian:
    """The model's densities alone, so that PyTensor can use one compiled function for many data sets."""
    plain = _densities_model(model.family.diagonal, model.n_features)
    return type(model)(
        *plain._replace(intervals=model.intervals, mixing=model.mixing._replace(concentration=1.0))
    )


def declare_rows(model: Gaussian, weights: Any, means: Any, covariances: Any, **rows: Any) -> None:
    """Declare the likelihood of the components that `declare_components` gave."""
    if model.family.diagonal:
        covariances = pm.modelcontext(None)["variances"]
    _rows(without_prior(model), weights, means, covariances, covariances.ndim, **rows)


def declare_components(
    model: Gaussian, start: Floats, counts: Floats, most_bytes: int, names: tuple[str, str]
) -> dict[str, Any]:
    """Declare `covariance_parameters`, the matrices or diagonals that they give, by `names`, and `means`.

    A diagonal family's draws come as whole matrices too, if those take no more than `most_bytes`.
    """
    (k, _, d), counts, chart = start.shape, counts + 1, Coordinates(model.family, start)
    centre, plain = chart.of(start), _densities_model(model.lines == 1, d)

    def pseudo_likelihood(count: float, scatter: Any, means: Any, covariances: Any) -> Any:
        """Each component's log-likelihood of `count` rows with this scatter about the prior mean."""
        statistics = model.new_statistics(k)
        statistics[:, COUNT, 0], statistics[:, MEAN], statistics[:, SCATTER:] = (
            count,
            model.prior_mean,
            scatter,
        )
        return StatisticsTerm(plain)(pt.concatenate([means[:, None], covariances], axis=1), statistics)[0]

    def coordinates_logp(point: Any, _: Any) -> Any:
        at_mean = np.tile(model.prior_mean, (k, 1))
        prior = pseudo_likelihood(model.prior_count, model.prior_scatter, at_mean, chart.covariances(point))
        return prior.sum() + chart.log_measure(point)

    def from_prior(seed: int) -> Floats:
        state, nothing, random = start.copy(), model.new_statistics(k), random_state(seed)
        for _ in range(_PRIOR_STEPS):
            model.draw(nothing, state, random)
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
    spreads = np.sqrt(diagonals(stored_matrices(start, COVARIANCE)) / counts[:, None])
    if model.family.diagonal:
        variances = pm.Deterministic(names[1], chart.covariances(point)[:, 0], dims=_MATRIX_DIMS[:2])
        covariances = variances[:, None] * pt.eye(d)
        if 8 * _USUAL_DRAWS * k * d * d <= most_bytes:
            covariances = pm.Deterministic(names[0], covariances, dims=_MATRIX_DIMS)
        prior = pm.Normal, model.prior_mean, pt.sqrt(variances / model.shrinkage)
        transform = Around(start[:, MEAN], spreads, 0)
        return {
            "means": started_at("means", start[:, MEAN], *prior, transform=transform),
            names[0]: covariances,
        }

    covariances = pm.Deterministic(names[0], chart.covariances(point), dims=_MATRIX_DIMS)
    means = pm.CustomDist(
        "means",
        model.prior_mean,
        covariances / model.shrinkage,
        logp=lambda value, _, widened: pseudo_likelihood(1.0, 0.0, value, widened),
        dist=_random_means,
        support_point=lambda *_: pt.as_tensor(start[:, MEAN]),
        signature="(d),(d,d)->(d)",
        transform=Around(start[:, MEAN], spreads),
        dims=_MATRIX_DIMS[:2],
        class_name="MeanPrior",
    )
    return {"means": means, names[0]: covariances}
