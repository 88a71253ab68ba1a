"""The conjugate prior of a Gaussian mixture. Its density is written out in docs/models.md."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from bayesmix.distributions.gaussian.family import EQUAL, IDENTITY, Family
from bayesmix.distributions.gaussian.layout import as_stored, diagonals
from bayesmix.distributions.weights import MOST_CONCENTRATION, default_concentration
from bayesmix.runtime.arrays import Floats

NAMES = "auto", "fraley-raftery"
# The rows that the default prior of a covariance is worth. The most is the least that gives it a mean.
_LEAST_ROWS, _MOST_ROWS = 1.5, 3.0


@dataclass(frozen=True, eq=False)
class Prior:
    """A prior for a Gaussian mixture of any family. What is left as None is set from the data.

    Parameters
    ----------
    mean : (d,) array or number
        Where the components' means are expected. Default: the data's mean.
    shrinkage : float
        How many rows that expectation is worth. Default: as little as makes the spread of the
        clusters' means plausible, and at most 1; down to a quarter of that beside a rare cluster.
    dof : float
        Degrees of freedom of the covariances. Default: the least whole number that gives them a
        mean, d + 2 for unconstrained ones. With the default scale, up to 1.5 less beside a rare cluster.
    scale : (d, d) array, (d,) array of variances, or number
        The scatter that the prior adds. Default: that of 1.5 to 3 rows with the covariance within
        clusters, or of one row if `dof` is given.
    concentration : float
        The Dirichlet parameter of each mixing weight. Default: 4, which keeps overlapping clusters
        occupied, or as little as 1 where that would inflate a rare cluster that stands apart.

    Examples
    --------
    >>> X = np.random.default_rng(0).normal(np.repeat([[0, 0], [8, 0]], [60, 40], axis=0))
    >>> bm.GaussianMixture(2, family="VVI", prior=bm.Prior(dof=5, scale=2)).fit(X).prior_.scale
    array([2., 2.])
    """

    mean: Any = None
    shrinkage: float | None = None
    dof: float | None = None
    scale: Any = None
    concentration: float | None = None

    def __post_init__(self) -> None:
        for name in "shrinkage", "dof", "concentration":
            value = getattr(self, name)
            if value is not None and not 0 < value < np.inf:
                raise ValueError(f"The prior's {name} is {value!r}. It must be a positive number.")

    @property
    def needs_clusters(self) -> bool:
        """Whether a default that depends on a first clustering is still to be set."""
        return self.scale is None or self.shrinkage is None or self.concentration is None

    def for_features(self, used: list[int], n_features: int) -> "Prior":
        """Check the prior against the data's width, and cut it down to the features in use.

        Parameters
        ----------
        used : list of int
            The positions of the d features that the fit keeps.
        n_features : int
            The number of features that the data have.

        Returns
        -------
        Prior
            A copy with a mean of shape (d,) and a scale of shape (1, d) or (d, d).
        """
        mean, scale = self.mean, self.scale
        if mean is not None:
            mean = _on_features("mean", mean, used, n_features, 1)
        if scale is not None:
            scale = np.atleast_2d(_on_features("scale", scale, used, n_features, 2))
            variances = diagonals(scale)
            valid = bool((variances > 0).all())
            if valid and len(scale) > 1:
                unitless = scale / np.sqrt(np.outer(variances, variances))
                valid = np.allclose(unitless, unitless.T) and np.linalg.eigvalsh(unitless)[0] > 0
            if not valid:
                raise ValueError(
                    "The prior's scale must be positive, or a symmetric positive definite matrix."
                )
        return replace(self, mean=mean, scale=scale)


@dataclass(frozen=True, eq=False)
class _Pending(Prior):
    """A prior whose dof waits for the family: it is `rows` above the least that the family allows."""

    rows: float = _MOST_ROWS


def _on_features(name: str, value: Any, used: list[int], n_features: int, most_axes: int) -> Floats:
    array = np.asarray(value, dtype=float)
    array = array[0] if array.ndim == 2 and len(array) == 1 else array
    if array.ndim == 0:
        array = np.full(len(used), array)
    if array.ndim <= most_axes and set(array.shape) == {n_features}:
        array = array[np.ix_(*[used] * array.ndim)]
    if array.ndim > most_axes or set(array.shape) != {len(used)} or not np.isfinite(array).all():
        raise ValueError(
            f"The prior's {name} has shape {array.shape}. Give finite numbers for the {n_features} features."
        )
    return array


def _free_matrices(family: Family, n_components: int) -> float:
    """Unconstrained matrices of determinant 1, for each distinct covariance."""
    if family.diagonal or family.orientation != family.shape:
        return 0.0
    return 1 / n_components if family.shape == EQUAL and not family.shared else 1.0


def from_clusters(weights: Floats, means: Floats, covariances: Floats, n_rows: float, given: Prior) -> Prior:
    """Fill in all but the dof from a fitted mixture, whose covariances are as stored.

    Overlapping clusters need a firm prior, or one shrinks onto a few rows. The same prior would outweigh
    the rows of a rare, distinct cluster, so where there is one, all its parts weaken together.
    """
    firmness = default_concentration(weights * n_rows, means, covariances)
    rows = min(max(firmness, _LEAST_ROWS), _MOST_ROWS) if given.scale is None else _MOST_ROWS
    mean = weights @ means if given.mean is None else given.mean
    scale = given.scale
    if scale is None:
        pooled = np.tensordot(weights, covariances, 1)
        scale = pooled * (rows if given.dof is None else 1)
        # The pooled covariance would swamp a much tighter cluster, so narrow it wherever it would
        # add more than a tenth to one's scatter, unless chance could have made that one so tight.
        for weight, covariance in zip(weights, covariances, strict=True):
            if _differs(covariance, pooled, weight * n_rows, n_rows):
                scale = _no_wider_than(scale, covariance * max(weight * n_rows / 10, 4))
    gaps = means - mean
    if covariances.shape[1] == 1:
        distances = (gaps**2 / covariances[:, 0]).sum(axis=1)
    else:
        distances = (gaps * np.linalg.solve(covariances, gaps[:, :, None])[:, :, 0]).sum(axis=1)
    d = means.shape[1]
    shrinkage = given.shrinkage or float(firmness / MOST_CONCENTRATION * d / (d + distances.mean()))
    filled = replace(
        given, mean=mean, scale=scale, shrinkage=shrinkage, concentration=given.concentration or firmness
    )
    return filled if given.dof else _Pending(**vars(filled), rows=rows)


def _differs(covariance: Floats, pooled: Floats, count: float, n_rows: float) -> bool:
    """Whether a cluster's own covariance gains twice what BIC charges for the whole cluster."""
    lines, d = pooled.shape
    ratios = (
        covariance[0] / pooled[0]
        if lines == 1
        else np.linalg.eigvals(np.linalg.solve(pooled, covariance)).real
    )
    gain = count / 2 * (ratios - 1 - np.log(np.maximum(ratios, 1e-300))).sum()
    return bool(gain > (1 + d + d * (lines + 1) / 2) * np.log(n_rows))


def _no_wider_than(matrix: Floats, bound: Floats) -> Floats:
    if len(matrix) == 1:
        return np.minimum(matrix, bound)
    root = np.linalg.cholesky(bound)
    values, vectors = np.linalg.eigh(np.linalg.solve(root, np.linalg.solve(root, matrix).T))
    if values[-1] <= 1:
        return matrix
    narrowed = root @ vectors * np.sqrt(np.clip(values, 1e-12, 1))
    return narrowed @ narrowed.T


class FraleyRaftery(Prior):
    """The prior of Fraley and Raftery (2007), which mclust's ``priorControl()`` uses."""


def fraley_raftery(mean: Floats, covariance: Floats, family: Family, n_components: int) -> Prior:
    d = len(mean)
    scale = covariance / n_components ** (2 / d)
    if family.diagonal:
        scale = np.full((1, d), diagonals(scale).mean())
    return FraleyRaftery(mean, 0.01, d + 2.0, scale, 1.0)


def for_family(prior: Prior, family: Family, n_components: int) -> Prior:
    """Fill in the remaining defaults, and give the scale the family's form: a matrix, or d variances."""
    d = len(prior.mean)
    least_dof = (d - 1) * _free_matrices(family, n_components)
    if prior.dof is not None and prior.dof <= least_dof:
        raise ValueError(f"The prior's dof is {prior.dof:g}. With {d} features it must exceed {least_dof:g}.")
    scale = as_stored(np.atleast_2d(prior.scale), 1 if family.diagonal else d)
    if family.shape == IDENTITY:
        scale = np.full((1, d), scale.mean())
    scale = scale[0] if len(scale) == 1 else scale
    if isinstance(prior, _Pending):
        return Prior(prior.mean, prior.shrinkage, least_dof + prior.rows, scale, prior.concentration)
    return replace(prior, scale=scale, dof=prior.dof or least_dof + _MOST_ROWS)


def pseudo_observations(prior: Prior, family: Family, n_components: int) -> tuple[float, float, Floats]:
    """What the prior adds to each component: to its count in a draw and at the mode, and to its scatter."""
    assert prior.dof is not None
    d = len(prior.mean)
    share = (1 / n_components if family.shared else 1.0) / (d if family.shape == IDENTITY else 1)
    # The mode is that of the density of the variances, which has these further powers of |Σ|.
    jacobian = 2 + (d - 1) * _free_matrices(family, n_components)
    scatter = as_stored(np.atleast_2d(prior.scale), 1 if family.diagonal else d)
    return share * prior.dof, share * (prior.dof + jacobian) + 1, share * scatter
