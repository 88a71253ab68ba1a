"""The pieces of a PyMC model of factor analysers."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from bayesmix.data.ties import COLUMN, HIGH, LOW, SPREAD
from bayesmix.distributions.factor.model import Factor
from bayesmix.graphs.rows import mixture_rows, with_noise
from bayesmix.graphs.variables import Around, started_at
from bayesmix.runtime.arrays import Floats

_DIMS = "component", "feature", "factor"


def declare_components(model: Factor, start: Floats, counts: Floats) -> dict[str, Any]:
    """Declare `uniquenesses`, `means` and any `loadings`, which are turned to lie along the fit's."""
    family, prior, (means, loadings, fitted) = model.family, model.prior, model.views(start)
    shape, each = (prior.dof / 2, prior.scale / 2 * np.ones(model.n_features)), np.ones((len(start), 1))
    fitted = np.maximum(fitted, prior.scale / (prior.dof + counts.sum()))  # EM can leave one at its floor.
    log = pm.distributions.transforms.log
    if family.shared_uniquenesses:
        own = started_at(
            "shared_uniquenesses", fitted[0], pm.InverseGamma, *shape, transform=log, dims=_DIMS[1:2]
        )
        uniquenesses = pm.Deterministic("uniquenesses", each * own, dims=_DIMS[:2])
    else:
        own = uniquenesses = started_at("uniquenesses", fitted, pm.InverseGamma, *shape, transform=log)
    spreads = np.sqrt(((loadings**2).sum(axis=2) + fitted) / (counts[:, None] + 1))
    normal: Any = pm.Normal, model.centre, pt.sqrt(own / prior.shrinkage)
    found = {"means": started_at("means", means, *normal, transform=Around(means, spreads, 0))}
    if family.n_factors:
        shared, at = family.shared_loadings, 0 if family.shared_loadings else slice(None)
        normal = pm.Normal, 0.0, pt.sqrt(own / prior.loading_shrinkage)[..., None]
        around = Around(loadings[at], spreads[at][..., None], 0)
        free = started_at("unrotated_loadings", loadings[at], *normal, transform=around, dims=_DIMS[shared:])
        assert model.guides is not None
        left, _, right = pt.linalg.svd(free.mT @ model.guides[at])
        found["loadings"] = pm.Deterministic(
            "loadings", each[:, :, None] * (free @ (left @ right)), dims=_DIMS
        )
    return found | {"uniquenesses": uniquenesses}


def _random_rows(labels: Any, means: Any, uniquenesses: Any, loadings: Any = None) -> Any:
    rows = pm.Normal.dist(means[labels], pt.sqrt(uniquenesses)[labels])
    if loadings is None:
        return rows
    factors = pm.Normal.dist(size=(*labels.shape, loadings.shape[-1]))
    return rows + (loadings[labels] * factors[..., None, :]).sum(axis=-1)


def _eliminated(matrices: Any, vectors: Any, size: int) -> Any:
    """log |M| - vᵀ M⁻¹ v, by elimination in all at once. Calling LAPACK for each row is far slower."""
    pivots, first = matrices[..., 0, 0], vectors[..., 0]
    own = pt.log(pivots) - first**2 / pivots
    if size == 1:
        return own
    shares = matrices[..., 1:, 0] / pivots[..., None]
    rest = matrices[..., 1:, 1:] - shares[..., None] * matrices[..., :1, 1:]
    return own + _eliminated(rest, vectors[..., 1:] - shares * first[..., None], size - 1)


def declare_rows(model: Factor, weights: Any, components: dict[str, Any], **rows: Any) -> None:
    """Declare the likelihood of the components that `declare_components` gave, by Woodbury's identity."""
    q, intervals = model.family.n_factors, model.intervals
    tensors = [(components["means"], "kd"), (components["uniquenesses"], "kd")]
    if q:
        free = pm.modelcontext(None)["unrotated_loadings"]
        tensors.append((free * pt.ones_like(components["means"])[:, :, None], "kdq"))

    def log_densities(weights: Any, value: Any, means: Any, uniquenesses: Any, loadings: Any = None) -> Any:
        seen = value < np.inf
        gaps = pt.where(seen, value, model.centre)[None] - means[:, None]
        pulls = gaps * seen / uniquenesses[:, None]
        distances = (gaps * pulls).sum(axis=2) + pt.log(2 * np.pi * uniquenesses) @ seen.T.astype("float64")
        if len(columns := intervals[:, COLUMN].astype(np.int64)):
            inside = (value[:, columns] > intervals[:, LOW]) & (value[:, columns] < intervals[:, HIGH])
            distances += (1 / uniquenesses[:, columns]) @ (inside * intervals[:, SPREAD]).T
        if loadings is not None:
            terms = loadings[..., None] * loadings[:, :, None] / uniquenesses[:, :, None, None]
            if model.missing:
                inner = pt.tensordot(seen.astype("float64"), terms, ((1,), (1,))).swapaxes(0, 1)
            else:
                inner = terms.sum(axis=1)[:, None]
            distances += _eliminated(np.eye(q) + inner, pulls @ loadings, q)
        return with_noise(model.mixing, weights, -0.5 * distances.T, seen)

    mixture_rows(model.mixing, weights, tensors, log_densities, _random_rows, **rows)
