"""The beta pieces of a PyMC model."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.logprob.transforms import ChainedTransform
from scipy.special import logit

from bayesmix.data.proportions import check_proportions
from bayesmix.data.sample import Sample
from bayesmix.distributions.beta.model import Beta, beta_model, edges
from bayesmix.distributions.beta.prior import BetaPrior
from bayesmix.graphs.likelihood import RowDensities
from bayesmix.graphs.rows import mixture_rows
from bayesmix.graphs.variables import Around, check_shapes, lengths, observed_rows, started_at
from bayesmix.runtime.arrays import Floats


def free_lines(model: Beta, alpha: Any, beta: Any) -> Any:
    padding = pt.zeros((alpha.shape[0], 2, len(model.rates) - model.n_features))
    return pt.concatenate([pt.stack([alpha, beta], axis=1) - 1, padding], axis=2)


def random_rows(labels: Any, alpha: Any, beta: Any) -> Any:
    return pm.Beta.dist(alpha[labels], beta[labels])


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
    name : str
        The name of the observed variable.
    weights : tensor of shape (K,)
        The mixing weights.
    alpha, beta : tensor of shape (K, d)
        The shape parameters.
    observed : (n, d) array, frame or ``pm.Data``
        Missing cells are skipped. The model holds them as infinity, since PyMC would impute NaN.
    sample_weight : (n,), optional
        Multiplies each row's log density.
    margin : float, optional
        As in `BetaMixture`.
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
    ...     alpha = pm.Exponential("alpha", 0.1, shape=(2, 1))
    ...     bm.bayes.beta_rows("X", [0.5, 0.5], alpha, np.full((2, 1), 5.0), observed=[[0.1], [0.7]])
    X
    """
    table = observed_rows(observed)[1]
    check_proportions(table.values, table.place)
    values, d = table.values, table.values.shape[1]
    k, ones = lengths(alpha)[-2:-1] or (None,), np.ones(len(values))
    check_shapes(
        f"{k[0]} components and {d} features",
        alpha=(alpha, (*k, d)),
        beta=(beta, (*k, d)),
        weights=(weights, k),
    )
    model = beta_model([edges(values, ones)], Sample(values, ones, True), margin)
    return declare_rows(
        model, weights, alpha, beta, name=name, observed=observed, sample_weight=sample_weight, dims=dims
    )


def declare_rows(model: Beta, weights: Any, alpha: Any, beta: Any, **rows: Any) -> Any:
    def log_densities(weights: Any, values: Any, alpha: Any, beta: Any) -> Any:
        densities = RowDensities(model)(weights, free_lines(model, alpha, beta), values)
        if not isinstance(rows["observed"], pt.TensorVariable):
            return densities
        # Rows that are set later have not been checked.
        return pt.where(((values < 0) | ((values > 1) & (values < np.inf))).any(axis=1), -np.inf, densities)

    return mixture_rows(
        model.mixing, weights, [(alpha, "kd"), (beta, "kd")], log_densities, random_rows, **rows
    )


def _chained(*transforms: Any) -> Any:
    chain = ChainedTransform(list(transforms))
    chain.ndim_supp = 0
    return chain


def declare_components(alpha: Floats, beta: Floats, prior: BetaPrior, counts: Floats) -> dict[str, Any]:
    """Declare `means` and `precisions`, which NUTS finds nearly independent, and `alpha` and `beta`."""
    counts, links = counts[:, None] + 1, pm.distributions.transforms
    precision, mean = alpha + beta, alpha / (alpha + beta)
    near_mean = Around(logit(mean), 1 / np.sqrt(counts * (alpha * beta / precision + 0.5)), 0)
    near_precision = Around(np.log(precision), 1 / np.sqrt(counts), 0)
    means = started_at("means", mean, pm.Uniform, 0.0, 1.0, transform=_chained(links.logodds, near_mean))
    precisions = started_at(
        "precisions",
        precision,
        pm.Gamma,
        2.0,
        2 / prior.precision,
        transform=_chained(links.log, near_precision),
    )
    shapes = {"alpha": means * precisions, "beta": (1 - means) * precisions}
    return {
        name: pm.Deterministic(name, shape, dims=("component", "feature")) for name, shape in shapes.items()
    }
