"""Clustering of tables with categories, ratings, counts or piles at a limit.

The measurements get the usual views, and the other columns pass through as they are, to be fitted by their
own distributions. Only the question of which components lie apart is put to scores, one or more a column.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from bayesmix.clustering.ladder import FAMILIES, Ladder, Rung, SpecifiedFit, as_mixture, best_by_bic
from bayesmix.clustering.merging import Geometry
from bayesmix.clustering.views import MOST_COLUMNS, View, views_of
from bayesmix.data.kinds import DISCRETE, LEFT_OUT, Kind, Kinds
from bayesmix.data.piles import find_limits, split_kinds, split_piles
from bayesmix.data.sample import Sample
from bayesmix.data.settling import settle_kinds
from bayesmix.data.table import Table
from bayesmix.distributions.base import Data, Distribution
from bayesmix.distributions.mixed.distribution import MixedDistribution, distribution_for
from bayesmix.distributions.specification import rows_for
from bayesmix.estimators import checks
from bayesmix.estimators.training import Training
from bayesmix.fitting.em import Fit
from bayesmix.runtime.arrays import Floats

_GAUSSIAN = Kind("gaussian")
KINDS = "gaussian", "censored", "piled", *DISCRETE
# A component may hold one level alone. So that this does not set it infinitely far from the rest, each score
# has at least this variance, in squared steps between levels. It was chosen on simulated surveys.
_LEAST_VARIANCE = 1 / 40
_MOST_SCORES = 40


def kinds_for(X: Any, distribution: Any) -> Kinds | None:
    """The columns' kinds, unless one continuous distribution was asked for."""
    given = isinstance(distribution, Mapping)
    name = "auto" if given else checks.one_of("distribution", distribution, ["auto", "beta", *KINDS])
    if name in ("gaussian", "beta"):
        return None
    kinds = settle_kinds(X, distribution if given else name)
    if unknown := [kind.name for kind in kinds if kind.name not in (*KINDS, *LEFT_OUT)]:
        raise ValueError(f"Clustering takes no {unknown[0]!r} columns. Choose from {', '.join(KINDS)}.")
    if (
        given
        or name != "auto"
        or sum(kind.name not in ("categorical", *LEFT_OUT) for kind in kinds) <= MOST_COLUMNS
    ):
        return kinds
    # So many numbers are projected, and their sums are nearly normal whatever each one is.
    return tuple(kind if kind.is_text or kind.name in LEFT_OUT else _GAUSSIAN for kind in kinds)


def is_mixed(kinds: Kinds | None) -> bool:
    return any(kind.name not in ("gaussian", *LEFT_OUT) for kind in kinds or ())


@dataclass(frozen=True, eq=False)
class MixedView:
    """A `View` of the measurements, if there are any, followed by the other columns and the piles' states."""

    kinds: Kinds
    limits: Floats
    numeric: View | None = None

    is_plain = False

    def parted(self, values: Floats) -> tuple[Floats, Floats]:
        """The measurements, with NaN at their limits, and the other columns."""
        measured = np.array([kind.name not in DISCRETE for kind in split_kinds(self.limits, self.kinds)])
        values = split_piles(self.limits, values)
        return values[:, measured], values[:, ~measured]

    def __call__(self, values: Floats) -> Floats:
        measurements, others = self.parted(values)
        return np.hstack([measurements if self.numeric is None else self.numeric(measurements), others])

    def penalty(self, sample: Sample) -> float:
        if self.numeric is None:
            return 0.0
        # A censored cell has a probability, which no scale changes.
        limits, values = find_limits(sample, self.kinds, "censored"), sample.values
        exact = split_piles(limits, values)[:, : values.shape[1]]
        return self.numeric.penalty(sample._replace(values=self.parted(exact)[0]))

    def ladder(self, sample: Sample) -> "MixedLadder":
        values, kinds = self(sample.values), split_kinds(self.limits, self.kinds)
        measured, others = (
            [kind for kind in kinds if (kind.name in DISCRETE) == side] for side in (False, True)
        )
        if self.numeric is not None and self.numeric.axes is not None:
            measured = [_GAUSSIAN] * self.numeric.axes.shape[1]
        return MixedLadder(values, sample.weights, (*measured, *others))


def redundant_in_mixed(table: Table, weights: Floats) -> dict[int, tuple[int, ...]]:
    """The columns that add nothing. Only measurements are left out for being sums of others."""
    mixed = MixedDistribution()
    return mixed.redundant_columns(Data(table, rows_for(mixed, table, weights, noise=False)))


def named_kinds(training: Training) -> dict[Any, str] | None:
    """The `distribution` of a `Mixture` for the same table, or None if it is all plain measurements."""
    if all(kind == _GAUSSIAN for kind in training.kinds or ()):
        return None
    return {name: kind.replace("redundant", "ignore") for name, kind in training.column_kinds("").items()}


def ladder_for(sample: Sample, kinds: Kinds | None) -> Ladder:
    """The mixtures of the columns on their own scales."""
    if not (kinds and is_mixed(kinds)):
        return Ladder(sample.values, sample.weights)
    return MixedView(kinds, find_limits(sample, kinds)).ladder(sample)


def views_for(sample: Sample, kinds: Kinds | None, random: np.random.Generator) -> list[Any]:
    """A view of the whole table for each that its measurements have."""
    if not (kinds and is_mixed(kinds)):
        return views_of(sample, random)
    plain = MixedView(kinds, find_limits(sample, kinds))
    measurements = plain.parted(sample.values)[0]
    seen = ~np.isnan(measurements).all(axis=1)
    if not seen.any():
        return [plain]
    own = Sample(np.asfortranarray(measurements[seen]), sample.weights[seen], sample.complete)
    return [replace(plain, numeric=view) for view in views_of(own, random)]


class MixedLadder(Ladder):
    """The mixtures of a sample whose columns have these kinds."""

    def __init__(self, values: Floats, weights: Floats, kinds: Kinds) -> None:
        self._kinds = kinds
        super().__init__(values, weights)

    def _bound(self, families: tuple[str, ...]) -> tuple[Distribution, tuple[str, ...]]:
        bound = distribution_for(self._kinds).bind(
            Data(Table(self.rows.values, kinds=self._kinds), self.rows)
        )
        measured = any(kind.name not in DISCRETE for kind in self._kinds)
        return bound, bound.families(FAMILIES if measured else None)

    def _fit(self, family: str, k: int, *search: Any) -> Fit | None:
        found, d = super()._fit(family, k, *search), len(self._kinds)
        specification, training = self._space.specification(family, k), Training(d, None, list(range(d)))
        return found and SpecifiedFit(**vars(found), specification=specification, training=training)

    def allowed_counts(self, rungs: list[Rung]) -> Sequence[int] | None:
        """A needless component costs nothing if it takes one level of a column, and yet lies well apart.

        So there are at most as many clusters as AIC3 wants components. BIC would be too strict on few rows.
        """
        best = min(
            rungs, key=lambda rung: rung.aic + self._space.n_parameters(rung.family, rung.n_components)
        )
        return range(1, best.n_components + 1)

    def geometry(self, rungs: list[Rung]) -> Geometry:
        best, values, weights = best_by_bic(rungs), self.rows.values, self.rows.weights
        filled, doubts = values, np.zeros(values.shape[1])
        if np.isnan(values).any():
            filled, spreads = as_mixture(best.fit).impute(Table(values), return_std=True)
            doubts = weights @ spreads**2 / weights.sum()
        each, floors = zip(*map(_scores, filled.T, self._kinds, doubts), strict=True)
        scores, rounding = np.hstack(each), np.concatenate(floors)
        if scores.shape[1] > _MOST_SCORES:
            centred = scores - weights @ scores / weights.sum()
            scales = np.sqrt(weights @ centred**2 / weights.sum() + rounding)
            axes = np.linalg.svd(centred / scales * np.sqrt(weights)[:, None], full_matrices=False)[2]
            axes = axes[:_MOST_SCORES] / scales
            scores, rounding = centred @ axes.T, axes**2 @ rounding
        return Geometry(scores, weights, rounding)


def _scores(column: Floats, kind: Kind, doubt: float) -> tuple[Floats, Floats]:
    """A complete column as numbers whose distances mean something, (n, m), and their least variances.

    `doubt` is the variance that filling its missing cells took from it.
    """
    levels, ranks = np.unique(column, return_inverse=True)
    if kind.name == "categorical" and len(levels) > 2:
        # Two indicators change from one level to another.
        return np.equal.outer(ranks, range(len(levels))) * np.sqrt(0.5), np.full(len(levels), _LEAST_VARIANCE)
    if kind.name == "count":  # Its root has the same variance at any rate, if it is Poisson.
        return 2 * np.sqrt(column[:, None] + 3 / 8), np.array([_LEAST_VARIANCE])
    if kind.name in DISCRETE:
        return ranks[:, None].astype(float), np.array([_LEAST_VARIANCE])
    return column[:, None], np.array([np.diff(levels).min(initial=1.0) ** 2 * _LEAST_VARIANCE + doubt])
