"""A fitted mixture as a PyMC model."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from bayesmix.bayes.target import Target, target_of
from bayesmix.data.coverage import with_coverage
from bayesmix.estimators.pipelines import takes_pipeline
from bayesmix.fitting.model import WEIGHT
from bayesmix.runtime.arrays import Floats


@takes_pipeline
def to_pymc(
    fit: Any, X: Any, prior: Any = None, *, sample_weight: Any = None, coverage: Any = None
) -> pm.Model:
    """The PyMC model of the posterior that `sample_posterior` draws from, started at the fit.

    Its variables are `weights` and the components' own, and its likelihood is `X`, with the labels
    summed out. ``pm.sample`` does not undo label switching; `sample_posterior` does.

    Parameters
    ----------
    fit : Mixture
        Gives the distribution, the family, the number of components and the place to start.
    X : array or frame of shape (n, d)
        The rows to condition on.
    prior : None, str or the distribution's own prior
        As in `sample_posterior`.
    sample_weight : array of shape (n,), optional
        By default, the weights of the fit.
    coverage : array or frame of shape (n, d), optional
        As in `sample_posterior`.

    Returns
    -------
    pm.Model
        A new model, to sample or to extend.

    Examples
    --------
    >>> X = np.random.default_rng(0).normal(np.repeat([[0, 0], [8, 0]], [60, 40], axis=0))
    >>> fit = bm.GaussianMixture(2, family="VVI").fit(X)
    >>> [variable.name for variable in bm.to_pymc(fit, X).free_RVs]
    ['weights', 'covariance_parameters', 'means']
    """
    return build_model(target_of(fit, with_coverage(X, coverage), prior, sample_weight))


@takes_pipeline
def components(fit: Any, X: Any, prior: Any = None, *, sample_weight: Any = None) -> Sequence[Any]:
    """Declare a fit's components and their prior in the current PyMC model, for a model of your own.

    The model gains the dimensions "component", "feature" and "row".

    Parameters
    ----------
    fit : Mixture
        Gives the distribution, the family, the number of components and the place to start.
    X : array or frame of shape (n, d)
        The rows to condition on.
    prior : None, str or the distribution's own prior
        As in `sample_posterior`.
    sample_weight : array of shape (n,), optional
        By default, the weights of the fit.

    Returns
    -------
    tuple of tensors
        `means` and `covariances` for a Gaussian fit, and `alpha` and `beta` for a beta fit.

    Examples
    --------
    >>> X = np.random.default_rng(0).normal(np.repeat([[0, 0], [8, 0]], [60, 40], axis=0))
    >>> fit = bm.GaussianMixture(2, family="VVI").fit(X)
    >>> import pymc as pm
    >>> with pm.Model():
    ...     means, covariances = bm.bayes.components(fit, X)
    >>> means.ndim, covariances.ndim
    (2, 3)
    """
    target = target_of(fit, X, prior, sample_weight)
    pm.modelcontext(None).add_coords(_coords(target))
    return tuple(_declare_components(target).values())


def _coords(target: Target) -> dict[str, Any]:
    """The target's, with rows named by whole numbers or text: nutpie takes no dates or other objects."""
    coords = target.coords
    if coords["row"].dtype.kind != "i":
        names = [str(name) for name in coords["row"]]
        coords["row"] = names if len(set(names)) == len(names) else np.arange(len(names))
    return coords


def _dirichlet(name: str, concentrations: Floats, start: Floats, dims: Any) -> Any:
    """A Dirichlet with a start of its own: `initval` would bar pm.compute_log_likelihood."""
    return pm.CustomDist(
        name,
        concentrations,
        dist=lambda concentration, size: pm.Dirichlet.dist(concentration, size=size),
        logp=lambda value, concentration: pm.logp(pm.Dirichlet.dist(concentration), value),
        support_point=lambda *_: pt.as_tensor(start),
        signature="(k)->(k)",
        transform=pm.distributions.transforms.simplex,
        dims=dims,
        class_name="Dirichlet",
    )


def _declare_weights(target: Target) -> Any:
    start, k, dims = (
        target.start[:, WEIGHT, 0].copy(),
        target.n_clusters,
        target.specification.dims["weights"],
    )
    concentrations = np.where(np.arange(len(start)) < k, target.model.mixing.concentration, 1.0)
    if noisy := k < len(start):
        start[k] = max(start[k], 1 / target.rows.total)  # EM can leave the noise with no weight at all.
        start /= start.sum()
    if not target.specification.equal_weights and len(start) > 1:
        return _dirichlet("weights", concentrations, start, dims)
    if not noisy:
        return pm.Deterministic("weights", pt.as_tensor(start), dims=dims)
    shares = _dirichlet(
        "shares", np.add.reduceat(concentrations, [0, k]), np.add.reduceat(start, [0, k]), None
    )
    return pm.Deterministic("weights", shares[[0] * k + [1]] / np.array([k] * k + [1]), dims=dims)


def _declare_components(target: Target) -> dict[str, Any]:
    specification, start = target.specification, target.start[: target.n_clusters]
    counts = target.rows.total * start[:, WEIGHT, 0]
    return specification.distribution.declare_components(target.model, specification.prior, start, counts)


def build_model(target: Target) -> pm.Model:
    with pm.Model(coords=_coords(target)) as model:
        target.specification.distribution.declare_rows(
            target.model,
            _declare_weights(target),
            _declare_components(target),
            name="X",
            observed=target.rows.values,
            sample_weight=target.rows.weights if target.weighted else None,
            dims=("row", "feature"),
        )
    return model
