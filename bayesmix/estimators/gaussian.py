"""Gaussian mixtures in the 14 covariance families."""

from typing import Any, Self

import numpy as np

from bayesmix.distributions.base import Variables
from bayesmix.distributions.gaussian.distribution import GaussianDistribution
from bayesmix.distributions.gaussian.family import Family
from bayesmix.distributions.gaussian.layout import COVARIANCE, as_square, diagonals, stored_matrices
from bayesmix.distributions.gaussian.prior import Prior
from bayesmix.distributions.specification import Specification
from bayesmix.estimators.mixture import Mixture
from bayesmix.estimators.result import FitResult
from bayesmix.estimators.training import Training
from bayesmix.runtime.arrays import Floats


class GaussianMixture(Mixture):
    """Gaussian mixtures, with the covariance family and the number of components chosen for you.

    It is a `Mixture` of the "gaussian" distribution, and has all of that class's attributes.

    Parameters
    ----------
    n_components : int or sequence of int, default 1 to 9
        The numbers of components to try.
    family : str or sequence of str, default all
        EII, VII, EEI, VEI, EVI, VVI, EEE, VEE, EVE, VVE, EEV, VEV, EVV or VVV: the components'
        volume, shape and orientation are Equal, Varying or the Identity. With one feature, E or V.
        scikit-learn's "full", "tied", "diag" and "spherical" work too.
    criterion : {"bic", "icl", "aic"}
        What picks the winner. Lower is better; mclust prints their negatives.
    prior : None, "auto", "fraley-raftery" or Prior
        None is maximum likelihood, and the others give the posterior mode. "fraley-raftery"
        follows mclust's ``priorControl()``.
    algorithm, init, equal_weights, noise, noise_volume, transform, tol, max_iter, random_state : optional
        As in `Mixture`.

    Attributes
    ----------
    covariances_ : array of shape (K, d, d)
        A diagonal family builds it on demand, and has `variances_` of shape (K, d) too.
    columns_ : tuple of str
        The names of the d columns in use. Constant and dependent ones are left out.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> fit = bm.GaussianMixture().fit(load_iris().data)
    >>> fit.family_, fit.n_components_
    ('VEV', 2)
    """

    distribution = "gaussian"

    def __init__(
        self,
        n_components: Any = None,
        *,
        family: Any = None,
        criterion: str = "bic",
        prior: str | Prior | None = None,
        algorithm: str = "em",
        init: Any = "auto",
        equal_weights: bool = False,
        noise: bool = False,
        noise_volume: float | None = None,
        transform: str | None = None,
        tol: float = 1e-8,
        max_iter: int = 1000,
        random_state: Any = 0,
    ) -> None:
        self.n_components = n_components
        self.family = family
        self.criterion = criterion
        self.prior = prior
        self.algorithm = algorithm
        self.init = init
        self.equal_weights = equal_weights
        self.noise = noise
        self.noise_volume = noise_volume
        self.transform = transform
        self.tol = tol
        self.max_iter = max_iter
        self.random_state = random_state

    @classmethod
    def from_parameters(
        cls, weights: Any, means: Any, covariances: Any, *, family: str | None = None, random_state: Any = 0
    ) -> Self:
        """Build a known mixture, to sample from or to score rows with. Components keep their order.

        Parameters
        ----------
        weights : array of shape (K,)
            They add up to 1.
        means : array of shape (K, d)
            With one feature, (K,) will do.
        covariances : array of shape (K, d, d), or (d, d) if they are shared
            With one feature, (K,) variances will do.
        family : str, optional
            It is checked against the covariances.
        random_state : int, Generator or None
            The seed of `sample`.

        Returns
        -------
        GaussianMixture
            A fitted mixture.

        Examples
        --------
        >>> known = bm.GaussianMixture.from_parameters([0.7, 0.3], [0, 5], [1, 1])
        >>> known.predict([-1, 6])
        array([0, 1])
        """
        weights, means, covariances = _checked(weights, means, covariances)
        if not (diagonals(covariances) > 0).all() or not _close(covariances, covariances.mT):
            raise ValueError(_NOT_COVARIANCES)
        result = known_result(
            weights / weights.sum(), {"means": means, "covariances": covariances}, family or "VVV"
        )
        model, name = result.specification.model, result.specification.family
        if not np.isfinite(result.parameters).all():
            raise ValueError(_NOT_COVARIANCES)
        nearest = model.new_parameters(len(weights))
        model._replace(least_count=0.0).maximize(model.expected_statistics(result.parameters, 1.0), nearest)
        if not _close(covariances, as_square(stored_matrices(nearest, COVARIANCE))):
            words = Family.named(name).describe(means.shape[1])
            raise ValueError(f"The covariances are not {name} ({words}). Leave family out.")
        return cls(len(weights), family=name, random_state=random_state).with_result(result)


_NOT_COVARIANCES = "Each covariance must be a symmetric, positive definite matrix."


def known_result(weights: Floats, variables: Variables, family: str) -> FitResult:
    """The result of a mixture with these weights, `means`, and `covariances` or `variances`."""
    distribution = GaussianDistribution.around(weights, variables)
    specification, d = (
        Specification(distribution, distribution.families(family)[0], len(weights)),
        distribution.n_features,
    )
    parameters = specification.pack({"weights": weights, **variables})
    return FitResult(specification, parameters, Training(d, None, list(range(d))))


def _checked(weights: Any, means: Any, covariances: Any) -> tuple[Floats, Floats, Floats]:
    weights, means, covariances = (np.asarray(given, dtype=float) for given in (weights, means, covariances))
    if weights.ndim != 1 or not (weights > 0).all() or not np.isclose(weights.sum(), 1, atol=1e-3):
        raise ValueError(f"weights must be positive numbers that add up to 1, not {weights}.")
    k = len(weights)
    if means.ndim not in (1, 2) or len(means) != k or not means.size or not np.isfinite(means).all():
        raise ValueError(f"means must be finite, with one row for each of the {k} weights.")
    d = means.size // k
    covariances = covariances.reshape(-1, 1, 1) if d == 1 else covariances
    if covariances.shape not in ((k, d, d), (1, d, d), (d, d)):
        raise ValueError(
            f"covariances has shape {covariances.shape}. Give {(k, d, d)}, or {(d, d)} to share one."
        )
    return weights, means.reshape(k, d), np.broadcast_to(covariances, (k, d, d))


def _close(covariances: Floats, others: Floats) -> bool:
    scales = np.sqrt(diagonals(covariances))
    return bool((np.abs(covariances - others) <= 1e-4 * scales[:, None] * scales[:, :, None]).all())
