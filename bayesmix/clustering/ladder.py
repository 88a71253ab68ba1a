"""Quick fits of every family with 1, 2, 3, ... components: the package's one use of the fitting code."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from bayesmix.clustering.merging import Geometry
from bayesmix.data.sample import Sample
from bayesmix.data.table import Table, has_missing
from bayesmix.data.ties import COLUMN, LOW, SPREAD
from bayesmix.distributions.base import Data
from bayesmix.distributions.gaussian.distribution import GaussianDistribution
from bayesmix.distributions.gaussian.family import resolve_families
from bayesmix.distributions.gaussian.layout import COVARIANCE, MEAN, as_square, stored_matrices
from bayesmix.distributions.specification import Space, Specification
from bayesmix.estimators.gaussian import GaussianMixture
from bayesmix.estimators.mixture import Mixture
from bayesmix.estimators.result import FitResult
from bayesmix.estimators.training import Training
from bayesmix.fitting import neighbours
from bayesmix.fitting.criteria import criteria
from bayesmix.fitting.em import Fit, Rules, multistart_em
from bayesmix.fitting.model import WEIGHT
from bayesmix.fitting.partitions import Partitions
from bayesmix.fitting.rows import Rows
from bayesmix.fitting.search import Settings, best_of, search
from bayesmix.runtime.arrays import Floats, Ints
from bayesmix.runtime.threads import check_cancelled

# From k-means to unconstrained ellipsoids. The other eight families add time but no different clusters.
FAMILIES = ("EII", "EEI", "VVI", "EEE", "VEE", "VVV")
_QUICK_ROWS = 300
_LLOYD_STEPS = 6


@dataclass(frozen=True)
class Rung:
    """One fit, with the memberships of all the sample's rows, (n, k), whether or not it saw them."""

    family: str
    fit: Fit
    aic: float
    bic: float
    membership: Floats
    heights: Floats  # The mean log density of each component's rows.

    @property
    def n_components(self) -> int:
        return len(self.heights)


@dataclass(frozen=True)
class SpecifiedFit(Fit):
    """A fit of other components than Gaussians, with what makes an estimator of it."""

    specification: Specification
    training: Training


def best_by_bic(rungs: list[Rung]) -> Rung:
    return min(rungs, key=lambda rung: rung.bic)


def as_mixture(fit: Fit) -> Any:
    """A fit as an estimator, which can classify new rows and be saved."""
    if isinstance(fit, SpecifiedFit):
        return Mixture().with_result(FitResult(fit.specification, fit.parameters, fit.training))
    covariances = as_square(stored_matrices(fit.parameters, COVARIANCE))
    family = "VVV" if fit.model.lines > 1 else "VVI"
    return GaussianMixture.from_parameters(
        fit.parameters[:, WEIGHT, 0], fit.parameters[:, MEAN], covariances, family=family
    )


def from_labels(family: str | None, labels: Any, seed: int, kinds: Any = None) -> Any:
    """An unfitted mixture that starts from `labels` and numbers its components as they do."""
    mixture = Mixture(distribution=kinds) if kinds else GaussianMixture()
    mixture.set_params(family=family, init=labels, tol=1e-6, random_state=seed)
    mixture._keeps_order = True
    return mixture


class Ladder:
    """The mixtures of one sample, (n, d), under any weights of its rows."""

    def __init__(self, values: Floats, weights: Floats, families: tuple[str, ...] = FAMILIES) -> None:
        self.rows = Rows(np.asfortranarray(values), weights)
        self._distribution, families = self._bound(families)
        self._space = Space(self._distribution, families, self.rows.total, missing=has_missing(values))

    def _bound(self, families: tuple[str, ...]) -> tuple[Any, tuple[str, ...]]:
        """The components' distribution, and those of the families that it has."""
        bound = GaussianDistribution().bind(Data(Table(self.rows.values), self.rows))
        return bound, bound.families(families)

    def geometry(self, rungs: list[Rung]) -> Geometry:
        """The space in which components are near or far. The best of the `rungs` fills the missing cells."""
        values = self.rows.values
        if has_missing(values):
            values = as_mixture(best_by_bic(rungs).fit).impute(values)
        return Geometry(values, self.rows.weights, self.rounding)

    def allowed_counts(self, rungs: list[Rung]) -> Sequence[int] | None:
        """The numbers of clusters that these fits leave open, or None for any."""
        return None

    @property
    def rounding(self) -> Floats:
        """The variance that each column's coarse steps add, (d,)."""
        variances = np.zeros(self.rows.values.shape[1])
        coarse = self._distribution.intervals[np.isinf(self._distribution.intervals[:, LOW])]
        variances[coarse[:, COLUMN].astype(np.int64)] = coarse[:, SPREAD]
        return variances

    def climb(
        self, most: int, random: np.random.Generator, weights: Floats | None = None
    ) -> Iterator[list[Rung]]:
        """The fits with 1 to `most` components, a list for each number.

        Other `weights` give a subsample, which gets fewer starts and none from the fits to all the rows.
        """
        thorough, rows, space = weights is None, self.rows, self._space
        if weights is not None:
            rows = Rows(np.asfortranarray(rows.values[weights > 0]), weights[weights > 0])
        size = None if thorough else max(_QUICK_ROWS, 20 * most)
        partitions = Partitions(Sample(rows.values, rows.weights, True), most, Rows, size)
        rules = Rules(max(3e-4 * rows.total, 0.1), 100, False, 2 + thorough, 1 + thorough, 10.0)
        fewer: dict[str, Fit] = {}
        for k in range(1, min(most, len(partitions.rows.values)) + 1):
            check_cancelled()
            labels = (
                partitions.standard(k, random) if thorough else partitions.drawn(k, 3, random, _LLOYD_STEPS)
            )
            shared = partitions.statistics(space.model(space.families[-1], k), labels, k, rows.total)
            fits: dict[str, Fit] = {}
            for family in space.families:
                starts = [shared, *(fit.statistics[None] for fit in list(fits.values())[-1:])]
                if family in fewer:
                    starts.append(neighbours.splits(fewer[family])[: None if thorough else 4])
                    starts.append(neighbours.insertions(fewer[family], rows, 1 + thorough))
                if fit := self._fit(family, k, rows, starts, rules):
                    fits[family] = fit
            fewer = fits
            yield [self._rung(family, fit) for family, fit in fits.items()]

    def best_by_search(self, most: int, seed: int) -> Rung | None:
        """The winner by BIC of a full search, over every family."""
        sample = Sample(self.rows.values, self.rows.weights, True)
        space = replace(self._space, families=resolve_families(None, self.rows.values.shape[1]))
        settings = Settings(range(1, most + 1), "bic", False, 1e-5, 200, seed, thorough=False)
        winner = best_of(search(space, self.rows, sample, settings), "bic")
        return self._rung(winner.family, winner.fit) if winner and winner.fit else None

    def far_ahead(self, k: int, random: np.random.Generator) -> Rung | None:
        """A rough fit of the simplest family with `k` components."""
        family, rows = self._space.families[0], self.rows
        partitions = Partitions(Sample(rows.values, rows.weights, True), k, Rows, 20 * k)
        if k > len(partitions.rows.values):
            return None
        labels = partitions.drawn(k, 3, random, _LLOYD_STEPS)
        starts = partitions.statistics(self._space.model(family, k), labels, k, rows.total)
        fit = self._fit(family, k, rows, [starts], Rules(1e-3 * rows.total, 15))
        return self._rung(family, fit) if fit else None

    def refitted(self, rung: Rung, weights: Floats) -> list[Rung]:
        """The same model on a subsample, started where it stands, unless it degenerates there."""
        rows, fit = Rows(self.rows.values, weights), rung.fit
        start = fit.model.rescaled(fit.statistics, rows.total / self.rows.total)[None]
        found = self._fit(rung.family, rung.n_components, rows, [start], Rules(1e-4 * rows.total, 100))
        return [self._rung(rung.family, found)] if found else []

    def started_from(self, labels: Ints) -> list[Rung]:
        """Each family's fit from one partition of the rows."""
        k, space, rows = int(labels.max()) + 1, self._space, self.rows
        start = rows.statistics_from_labels(space.model(space.families[-1], k), labels, k)[None]
        fits = {f: self._fit(f, k, rows, [start], Rules(1e-6 * rows.total, 200)) for f in space.families}
        return [self._rung(family, fit) for family, fit in fits.items() if fit]

    def _fit(self, family: str, k: int, rows: Rows, starts: list[Floats], rules: Rules) -> Fit | None:
        if self._space.obstacle(family, k):
            return None
        model = self._space.model(family, k)
        found = multistart_em(model, rows, np.concatenate([model.adopt(start) for start in starts]), rules)
        return found if isinstance(found, Fit) else None

    def _rung(self, family: str, fit: Fit) -> Rung:
        found = self.rows.classify(fit.model, fit.parameters, "membership", "log_density")
        weights, membership = self.rows.weights, found.membership
        heights = (weights * found.log_density) @ membership / (weights @ membership + 1e-300)
        scores = criteria(
            fit.log_likelihood, 0.0, self._space.n_parameters(family, len(heights)), self.rows.total
        )
        return Rung(family, fit, scores.aic, scores.bic, membership, heights)
