"""The beta pieces of a PyMC model."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.logprob.transforms import ChainedTransform
from scipy.special import logit

from bayesmix.bayes.likelihood import RowDensities
from bayesmix.bayes.target import Target
from bayesmix.bayes.variables import Around, check_shapes, core, lengths, observed_rows, started_at
from bayesmix.data.sample import Sample
from bayesmix.distributions.base import WEIGHT
from bayesmix.distributions.beta.model import beta_model, edges
from bayesmix.distributions.independent.layout import FIRST, SECOND
from bayesmix.estimators.methylation import check_beta_values


def _random_rows(weights: Any, alpha: Any, beta: Any, _: Any, size: Any) -> Any:
    labels = pm.Categorical.dist(core(weights, 1), size=size)
    return pm.Beta.dist(core(alpha, 2)[labels], core(beta, 2)[labels])


def beta_rows(
    name: str,
    weights: Any,
    alpha: Any,
    beta: Any,
    *,
    observed: Any,
    sample_weight: Any = None,
    margin: float | None = None,
    dims: Any = None,
) -> Any:
    """Declare rows from a beta mixture, with the labels summed out, in the current PyMC model.

    A row has one label for all its features, whereas ``pm.Mixture`` of ``pm.Beta`` mixes each cell.

    Parameters
    ----------
    weights, alpha, beta : tensors of shape (K,), (K, d) and (K, d)
    observed : (n, d) array, frame or ``pm.Data``
        Missing cells are skipped. The model holds them as infinity, since PyMC would impute NaN.
    sample_weight : (n,), optional
        Multiplies each row's log density.
    margin : float, optional
        As in `BetaMixture`.

    Returns
    -------
    The observed variable.

    Examples
    --------
    >>> import numpy as np, bayesmix as bm
    >>> with pm.Model():
    ...     alpha = pm.Exponential("alpha", 0.1, shape=(2, 1))
    ...     bm.bayes.beta_rows("X", [0.5, 0.5], alpha, np.full((2, 1), 5.0), observed=[[0.1], [0.7]])
    X
    """
    observed, table = observed_rows(observed)
    check_beta_values(table)
    values, d = table.values, table.values.shape[1]
    k, ones = lengths(alpha)[-2:-1] or (None,), np.ones(len(values))
    check_shapes(
        f"{k[0]} components and {d} features",
        alpha=(alpha, (*k, d)),
        beta=(beta, (*k, d)),
        weights=(weights, k),
    )
    model = beta_model([edges(values, ones)], Sample(values, ones, True), margin)

    def coefficients(shapes: Any) -> Any:
        shapes = core(shapes, 2)
        return pt.concatenate([shapes - 1, pt.zeros((shapes.shape[0], len(model.rates) - d))], axis=1)

    def logp(value: Any, weights: Any, alpha: Any, beta: Any, counts: Any) -> Any:
        parameters = core(weights, 1), coefficients(alpha), coefficients(beta)[:, None]
        densities = counts * RowDensities(model, FIRST, SECOND)(*parameters, value)
        if isinstance(observed, np.ndarray):
            return densities
        # Rows that are set later have not been checked.
        return pt.where(((value < 0) | ((value > 1) & (value < np.inf))).any(axis=1), -np.inf, densities)

    return pm.CustomDist(
        name,
        weights,
        alpha,
        beta,
        1.0 if sample_weight is None else np.array(sample_weight, dtype=float),
        logp=logp,
        dist=_random_rows,
        signature="(k),(k,d),(k,d),()->(d)",
        observed=observed,
        dims=dims,
        class_name="BetaMixture",
    )


def _chained(*transforms: Any) -> Any:
    chain = ChainedTransform(list(transforms))
    chain.ndim_supp = 0
    return chain


def declare_components(target: Target) -> tuple[Any, Any]:
    """Declare `means` and `precisions`, which NUTS finds nearly independent, and `alpha` and `beta`."""
    alpha, beta = target.model.shapes(target.start)
    counts, links = target.rows.total * target.start[:, WEIGHT, :1] + 1, pm.distributions.transforms
    precision, mean = alpha + beta, alpha / (alpha + beta)
    near_mean = Around(logit(mean), 1 / np.sqrt(counts * (alpha * beta / precision + 0.5)), 0)
    near_precision = Around(np.log(precision), 1 / np.sqrt(counts), 0)
    means = started_at("means", mean, pm.Uniform, 0.0, 1.0, transform=_chained(links.logodds, near_mean))
    precisions = started_at(
        "precisions",
        precision,
        pm.Gamma,
        2.0,
        2 / target.prior.precision,
        transform=_chained(links.log, near_precision),
    )
    return (
        pm.Deterministic("alpha", means * precisions, dims=target.dims["alpha"]),
        pm.Deterministic("beta", (1 - means) * precisions, dims=target.dims["beta"]),
    )
