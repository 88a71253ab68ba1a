"""A fitted mixture as a PyMC model."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from bayesmix.bayes.target import Target
from bayesmix.bayes.targets import target_of
from bayesmix.components.base import WEIGHT


def to_pymc(fit: Any, X: Any, prior: Any = None, *, sample_weight: Any = None) -> pm.Model:
    """The PyMC model of the posterior that `sample_posterior` draws from, started at the fit.

    Its variables are `weights` and the components' own, and its likelihood is `X`, with the labels
    summed out. ``pm.sample`` does not undo label switching; `sample_posterior` does.
    """
    return build_model(target_of(fit, X, prior, sample_weight))


def components(fit: Any, X: Any, prior: Any = None, *, sample_weight: Any = None) -> Sequence[Any]:
    """Declare a fit's components and their prior in the current PyMC model, for a model of your own.

    Returns the variables, `means` and `covariances` for a Gaussian fit. The model gains the
    dimensions "component", "feature" and "row".
    """
    target = target_of(fit, X, prior, sample_weight)
    pm.modelcontext(None).add_coords(target.coords)
    return target.declare_components()


def build_model(target: Target) -> pm.Model:
    start = target.start[:, WEIGHT, 0].copy()
    with pm.Model(coords=target.coords) as model:
        if target.model.equal_weights or len(start) == 1:
            weights = pm.Deterministic("weights", pt.as_tensor(start), dims="component")
        else:
            # A Dirichlet with a start of its own: `initval` would bar pm.compute_log_likelihood.
            weights = pm.CustomDist(
                "weights",
                np.full(len(start), target.model.concentration),
                dist=lambda concentration, size: pm.Dirichlet.dist(concentration, size=size),
                logp=lambda value, concentration: pm.logp(pm.Dirichlet.dist(concentration), value),
                support_point=lambda *_: pt.as_tensor(start),
                signature="(k)->(k)",
                transform=pm.distributions.transforms.simplex,
                dims="component",
                class_name="Dirichlet",
            )
        target.declare_rows(weights, target.declare_components())
    return model
