"""The posterior of a Gaussian mixture."""

import copy
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from bayesmix.bayes.gaussian_coordinates import Coordinates
from bayesmix.bayes.target import Target, weighted_rows
from bayesmix.distributions.base import WEIGHT
from bayesmix.distributions.gaussian import prior as priors
from bayesmix.distributions.gaussian.family import Family
from bayesmix.distributions.gaussian.known import as_parameters
from bayesmix.distributions.gaussian.layout import COVARIANCE, MEAN, as_square, stored_matrices
from bayesmix.distributions.gaussian.noise import clusters_of
from bayesmix.distributions.gaussian.prior import Prior
from bayesmix.distributions.gaussian.space import GaussianSpace, plain_model
from bayesmix.distributions.traits import n_noise
from bayesmix.estimators import checks
from bayesmix.estimators.gaussian import GaussianMixture, clusters_prior, moments
from bayesmix.fitting.rows import Rows
from bayesmix.runtime.arrays import Floats

# A diagonal family's draws come as whole matrices too, while those take no more than this.
COVARIANCES_BYTES = 256 * 2**20
MATRIX_DIMS = "component", "feature", "feature_bis"


class GaussianTarget(Target):
    @property
    def diagonal(self) -> bool:
        """Whether the covariances are held as `variances`."""
        return bool(self.model.lines == 1)

    @property
    def component_dims(self) -> dict[str, tuple[str, ...]]:
        spread = {"variances": MATRIX_DIMS[:2]} if self.diagonal else {"covariances": MATRIX_DIMS}
        return {"means": MATRIX_DIMS[:2], **spread}

    @property
    def chart(self) -> Coordinates:
        """The coordinates of the covariances in the PyMC model."""
        model = clusters_of(self.model)
        return Coordinates(
            Family(model.volume, model.shape, model.orientation), self.start[: self.n_clusters]
        )

    @property
    def coords(self) -> dict[str, Any]:
        return super().coords | {"covariance_parameter": self.chart.names}

    def has_room_for_covariances(self, n_draws: int) -> bool:
        return 8 * n_draws * self.n_clusters * self.start.shape[2] ** 2 <= COVARIANCES_BYTES

    def component_variables(self, parameters: Floats) -> dict[str, Floats]:
        stored = stored_matrices(parameters, COVARIANCE)
        spread = {"variances": stored[..., 0, :]} if self.diagonal else {"covariances": stored}
        return {"means": parameters[..., MEAN, :], **spread}

    def _stored(self, variables: dict[str, Floats]) -> Floats:
        return variables["variances"][..., None, :] if self.diagonal else variables["covariances"]

    def derived(self, variables: dict[str, Floats]) -> dict[str, Any]:
        found, stored = super().derived(variables), self._stored(variables)
        if self.diagonal and self.has_room_for_covariances(variables["weights"][..., 0].size):
            found["covariances"] = MATRIX_DIMS, as_square(stored)
        return found | {
            "covariance_parameters": (("covariance_parameter",), self.chart.of_covariances(stored))
        }

    def parameters(self, variables: dict[str, Floats]) -> Floats:
        weights, k = variables["weights"], self.n_clusters
        clusters = as_parameters(
            clusters_of(self.model), weights[..., :k], variables["means"], self._stored(variables)
        )
        noise = self.model.new_parameters(*weights[..., k:].shape)
        noise[..., WEIGHT, 0] = weights[..., k:]
        return np.concatenate([clusters, noise], axis=-3)

    def declare_components(self) -> Sequence[Any]:
        from bayesmix.bayes.gaussian_pymc import declare_components

        return declare_components(self)

    def declare_rows(self, weights: Any, components: Sequence[Any]) -> None:
        from bayesmix.bayes.gaussian_pymc import declare_rows

        declare_rows(self, weights, *components)


def _resolve(fit: GaussianMixture, rows: Rows, missing: bool, given: Any) -> Prior:
    family, k = Family.named(fit.family_), fit.n_components_
    if given is None:
        given = fit.prior_ or Prior()
    elif not isinstance(given, Prior):
        name = checks.one_of("prior", given, priors.NAMES)
        given = (
            Prior()
            if name == "auto"
            else priors.fraley_raftery(*moments(rows, not family.diagonal, missing), family, k)
        )
    given = given.for_features(fit._used, fit.n_features_in_)
    return priors.for_family(clusters_prior(fit._parameters[:k], rows.total, given), family, k)


def gaussian_target(fit: GaussianMixture, X: Any, prior: Any, sample_weight: Any) -> GaussianTarget:
    table, rows = weighted_rows(fit, X, sample_weight)
    family, k = Family.named(fit.family_), fit.n_components_
    missing, limits = table.n_missing > 0, fit._model
    prior = _resolve(fit, rows, missing, prior)
    space = GaussianSpace((fit.family_,), rows.total, limits.scales, limits.floors, limits.equal_weights)
    space = replace(
        space, prior=lambda *_: prior, missing=missing, box=limits.box if n_noise(limits) else None
    )
    space = replace(space, intervals=limits.intervals)
    clusters = space.clusters(fit.family_, k)
    drawn = clusters._replace(
        prior_count=float(priors.pseudo_observations(prior, family, k)[0]), shrinks_means=True
    )
    model, mode_model = space.around(drawn, k), space.around(clusters, k)

    # An M-step on the fit's own moments finds its axes again, which renumbering has moved.
    plain, start = plain_model(family, len(limits.scales)), fit._parameters.copy()
    fresh = plain.new_parameters(k)
    plain.maximize(plain.expected_statistics(start[:k], 1.0), fresh)
    start[:k, MEAN:] = fresh[:, MEAN:]
    return GaussianTarget(copy.copy(fit), table, rows, priors.for_users(prior), model, mode_model, start)
