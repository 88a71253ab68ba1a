"""The Gaussian candidates for one data set."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from bayesmix.data.ties import COLUMN, LEAST_VARIANCE, NO_INTERVALS, Ties
from bayesmix.distributions.gaussian.family import EQUAL, Family
from bayesmix.distributions.gaussian.model import Gaussian
from bayesmix.distributions.gaussian.noise import Box, allowing_missing, with_noise
from bayesmix.distributions.gaussian.prior import FraleyRaftery, Prior, pseudo_observations
from bayesmix.runtime.arrays import Floats

# The d x d matrices of a search stay within a few gigabytes up to here.
MAX_FULL_FEATURES = 500


def plain_model(family: Family, n_features: int) -> Gaussian:
    """A model with no prior and no limits: enough to evaluate densities and gather statistics."""
    zeros, ones = np.zeros(n_features), np.ones(n_features)
    scatter = np.zeros((1 if family.diagonal else n_features, n_features))
    parts = family.volume, family.shape, family.orientation
    return Gaussian(
        *parts, False, 1.0, 0.0, 0.0, ones, zeros, NO_INTERVALS, 1.0, 0.0, 0.0, True, zeros, scatter
    )


def variance_floors(means: Any, variances: Floats, ties: Ties) -> Floats:
    """The variance under which a component rests on values that are taken as exact.

    Below step²/2π its density would give one recorded value a probability over 1. A pile's interval is at
    least that wide, so in a column with intervals the floor leaves it room.
    """
    rounding = (1e3 * np.spacing(np.abs(means) + np.sqrt(variances))) ** 2
    floors = LEAST_VARIANCE * ties.steps**2
    floors[ties.intervals[:, COLUMN].astype(np.int64)] /= 4
    return np.minimum(np.maximum(floors, rounding), variances / 4)


@dataclass(frozen=True)
class GaussianSpace:
    """A `bayesmix.distributions.base.ModelSpace` of covariance families."""

    families: tuple[str, ...]
    n_rows: float
    scales: Floats
    floors: Floats
    equal_weights: bool = False
    prior: Callable[[Family, int], Prior] | None = None
    centre: Floats | None = None  # Each feature's mean.
    missing: bool = False  # Whether the rows hold NaN.
    box: Box | None = None  # Where the noise lies, if there is any.
    intervals: Floats = field(default_factory=NO_INTERVALS.copy)

    def with_ties(self, ties: Ties) -> "GaussianSpace":
        floors = variance_floors(self.centre, self.scales**2, ties)
        return replace(self, floors=floors, intervals=ties.intervals)

    def model(self, family: str, n_components: int) -> Any:
        return self.around(self.clusters(family, n_components), n_components)

    def around(self, clusters: Gaussian, n_components: int) -> Any:
        """A model of the clusters, with what these data need besides."""
        return with_noise(allowing_missing(clusters) if self.missing else clusters, n_components, self.box)

    def clusters(self, family: str, n_components: int) -> Gaussian:
        """One candidate, as it would be for complete rows without noise."""
        parts, d = Family.named(family), len(self.scales)
        model = plain_model(parts, d)._replace(
            equal_weights=self.equal_weights,
            n_rows=self.n_rows,
            least_count=parts.rows_per_component(d) - 0.5,
            small_count=2.0 * max(parts.rows_per_component(d), 2) + 2.5,
            scales=self.scales,
            floors=self.floors,
            intervals=self.intervals,
            prior_mean=np.zeros(d) if self.centre is None else self.centre,
        )
        if self.prior is None:
            return model
        prior = self.prior(parts, n_components)
        assert prior.concentration is not None
        assert prior.shrinkage is not None
        _, count, scatter = pseudo_observations(prior, parts, n_components)
        # For EEI alone, mclust's EM departs from the paper: it leaves the means as they are, and
        # takes the variances' mode with the means integrated out. Its prior is here to reproduce it.
        as_mclust = isinstance(prior, FraleyRaftery) and family == "EEI"
        return model._replace(
            least_count=max(0.5, 1.5 - prior.concentration),
            concentration=float(prior.concentration),
            shrinkage=float(prior.shrinkage),
            prior_count=float(count - as_mclust),
            shrinks_means=not as_mclust,
            prior_mean=np.array(prior.mean),
            prior_scatter=np.array(scatter, order="C"),
        )

    def n_parameters(self, family: str, n_components: int) -> int:
        d = len(self.scales)
        weights = 0 if self.equal_weights else n_components - 1
        noise = 0 if self.box is None else 2  # Its weight and its volume, as mclust counts them.
        return weights + noise + n_components * d + Family.named(family).n_parameters(n_components, d)

    def obstacle(self, family: str, n_components: int) -> str | None:
        parts, d = Family.named(family), len(self.scales)
        if not parts.diagonal and d > MAX_FULL_FEATURES:
            return f"full covariances are limited to {MAX_FULL_FEATURES} features"
        needed = max(
            n_components * parts.rows_per_component(d),
            n_components + (d if parts.orientation == EQUAL else 1),
        )
        if self.prior is None and self.n_rows < needed:
            return f"too few rows: it needs {needed} for {d} feature(s)"
        return None

    def contains(self, family: str, other: str) -> bool:
        return family != other and Family.named(family).contains(Family.named(other))

    def learns_from(self, family: str, other: str) -> bool:
        # A start that depends on the columns' units would make a scale-free family depend on them.
        return Family.named(other).scale_free or not Family.named(family).scale_free
