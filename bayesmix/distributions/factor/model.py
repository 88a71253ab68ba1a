"""One candidate of factor analysers, in NumPy. Its arrays have one line, which begins with the weight."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np

from bayesmix.distributions.factor import estimates
from bayesmix.distributions.factor.annealing import Annealer
from bayesmix.distributions.factor.estimates import FLAT, Prior
from bayesmix.distributions.factor.family import Family
from bayesmix.distributions.factor.latent import (
    Cells,
    Components,
    Factors,
    Sums,
    add_rows,
    drawn,
    infer,
    projected,
)
from bayesmix.fitting.e_step import Block
from bayesmix.fitting.memberships import NO_RESULTS
from bayesmix.fitting.model import (
    COUNT,
    OK,
    SINGULAR,
    TIED,
    TOO_FEW_ROWS,
    WEIGHT,
    Mixing,
    Model,
    clusters_of,
    n_noise,
)
from bayesmix.fitting.rows import merged_copies
from bayesmix.runtime.arrays import Floats, Ints
from bayesmix.runtime.compiled import Interpreted
from bayesmix.runtime.random import NO_RANDOM, RandomState, generator_from

# A start from labels takes principal components for its factors, with this variance. It then holds the labels
# for some passes, in which the factors turn from the differences between groups to those within them.
_FIRST_VARIANCE, _HELD_PASSES = 0.01, 3
# The mean of a half-normal.
_HALF_MEAN = math.sqrt(2 / math.pi)


@dataclass
class _Tile:
    cells: Cells
    random: RandomState
    factors: Factors | None = None


@dataclass(frozen=True, eq=False)
class Factor(Interpreted, Model):
    """A `bayesmix.fitting.model.Model` of factor analysers."""

    family: Family
    centre: Floats
    scales: Floats
    floors: Floats  # The least uniquenesses.
    intervals: Floats
    axes: Floats  # (d, m): they take centred rows to principal components of variance 1.
    prior: Prior = FLAT
    mixing: Mixing = Mixing()  # noqa: RUF009 (a tuple)
    missing: bool = False
    guides: Floats | None = None  # Draws of the loadings are rotated to lie along these.

    @property
    def n_features(self) -> int:
        return len(self.centre)

    def exact(self) -> Self:
        return replace(self, intervals=self.intervals[:0]) if len(self.intervals) else self

    def allowing_missing(self) -> Self:
        return replace(self, missing=True)

    def pass_cost(self) -> float:
        return 2000.0 + self.n_features * (10.0 + self.family.n_factors)

    # The arrays.

    def _shapes(self) -> list[tuple[int, ...]]:
        d, m = self.n_features, self.family.n_factors + 1
        return [(m, m), (d, m), (d,), (d * self.missing, m, m)]

    def new_statistics(self, *leading: int) -> Floats:
        return np.zeros((*leading, 1, sum(map(math.prod, self._shapes()))))

    def new_parameters(self, *leading: int) -> Floats:
        return np.zeros((*leading, 1, 1 + self.n_features * (self.family.n_factors + 2)))

    def sums(self, statistics: Floats) -> Sums:
        return Sums(*_views(statistics[..., 0, :], self._shapes()))

    def views(self, parameters: Floats) -> list[Floats]:
        """Every component's means, loadings and uniquenesses."""
        d = self.n_features
        return _views(parameters[..., 0, 1:], [(d,), (d, self.family.n_factors), (d,)])

    def components(self, parameters: Floats) -> Components:
        means, loadings, uniquenesses = self.views(parameters)
        return Components(
            means - self.centre,
            loadings[:1] if self.family.shared_loadings else loadings,
            uniquenesses[:1] if self.family.shared_uniquenesses else uniquenesses,
        )

    def write(self, components: Components, parameters: Floats) -> None:
        means, loadings, uniquenesses = self.views(parameters)
        means[:], loadings[:], uniquenesses[:] = components.means + self.centre, *components[1:]

    # The pass.

    def cells(self, values: Floats) -> Cells:
        return Cells(values, self.centre, self.intervals, self.missing)

    def prepare(self, parameters: Floats, tile: Floats, size: int, random: RandomState) -> _Tile:
        return _Tile(self.cells(tile[:, :size]), random)

    def log_densities(self, parameters: Floats, tile: _Tile, size: int, out: Floats) -> None:
        found, tile.factors = infer(self.components(parameters), tile.cells)
        out[: len(parameters)] = 0.0
        out[: len(parameters), :size] = found + np.log(parameters[:, WEIGHT, :1])

    def accumulate(self, tile: _Tile, size: int, membership: Floats, statistics: Floats) -> None:
        shares, factors, q = membership[: len(statistics), :size], tile.factors, self.family.n_factors
        if factors is None:
            factors = Factors(
                projected(self.axes[:, :q], tile.cells)[None], _FIRST_VARIANCE * np.eye(q)[None, None]
            )
        elif len(tile.random):
            factors = drawn(factors, shares, generator_from(tile.random))
        add_rows(tile.cells, factors, shares, self.sums(statistics))

    def merge(self, statistics: Floats, other: Floats) -> None:
        statistics += other

    def group_statistics(
        self, read: Callable[..., Any], summed: Callable[..., Floats], n_groups: int
    ) -> Floats:
        statistics = summed()
        k = clusters_of(self, statistics)
        for _ in range(_HELD_PASSES if self.family.n_factors else 0):
            parameters = self.new_parameters(n_groups)
            parameters[:, WEIGHT, 0] = 1.0
            self.write(self._estimates(statistics[:k]), parameters[:k])
            statistics = read(partial(_held, self, parameters), partial(merged_copies, self))
        return statistics

    # The M-step and the draw.

    def _estimates(self, statistics: Floats) -> Components:
        return estimates.maximize(self.family, self.prior, self.sums(statistics), self.floors)

    def maximize(self, statistics: Floats, parameters: Floats) -> tuple[int, float]:
        flat = self.prior is FLAT
        least = self.family.rows_per_component - 0.5 if flat else max(0.5, 1.5 - self.mixing.concentration)
        if not (statistics[:, COUNT, 0] >= least).all():
            return TOO_FEW_ROWS, 0.0
        try:  # An extrapolated start can hold statistics that no rows could have.
            with np.errstate(all="ignore"):
                self.write(found := self._estimates(statistics), parameters)
        except np.linalg.LinAlgError:
            return SINGULAR, 0.0
        if not np.isfinite(parameters).all():
            return SINGULAR, 0.0
        return OK, 0.0 if flat else estimates.log_prior(self.family, self.prior, found)

    def check_degeneracy(self, statistics: Floats, parameters: Floats) -> int:
        """A uniqueness may rest on its floor, but not a feature's whole variance."""
        _, loadings, uniquenesses = self.views(parameters)
        collapsed = ((loadings**2).sum(axis=2) + uniquenesses < 1.01 * self.floors).any()
        return TIED if collapsed and len(parameters) + n_noise(self) > 1 else OK

    def fisher_norm(self, change: Floats, parameters: Floats) -> float:
        sums, (_, loadings, uniquenesses) = self.sums(change), self.views(parameters)
        variances = (loadings**2).sum(axis=2) + uniquenesses
        sizes = (sums.moments**2).sum(axis=(1, 2)) + ((sums.cross**2).sum(axis=2) / variances).sum(axis=1)
        return float((sizes / parameters[:, WEIGHT, 0]).sum())

    def draw(self, statistics: Floats, parameters: Floats, random: RandomState) -> None:
        found = estimates.draw(self.family, self.prior, self.sums(statistics), generator_from(random))
        if self.guides is not None:
            found = found._replace(loadings=estimates.turned_towards(found.loadings, self.guides))
        self.write(found, parameters)

    def for_annealing(self) -> Annealer:
        return Annealer(self)

    # Starts.

    def _expected(self, counts: Floats, means: Floats, loadings: Floats, uniquenesses: Floats) -> Floats:
        statistics = self.new_statistics(len(counts))
        sums = self.sums(statistics)
        sums.moments[:], sums.cross[..., 0], sums.cross[..., 1:] = (
            np.eye(loadings.shape[2] + 1),
            means,
            loadings,
        )
        sums.squares[:] = means**2 + (loadings**2).sum(axis=2) + uniquenesses
        return statistics * counts[:, None, None]

    def expected_statistics(self, parameters: Floats, n_rows: float) -> Floats:
        return self._expected(n_rows * parameters[:, WEIGHT, 0], *self.components(parameters))

    def halves(self, statistics: Floats, random: np.random.Generator | None) -> Floats:
        """The cut is across a factor or, where there is none, across a principal component of all rows."""
        (means, loadings, uniquenesses), k = self._estimates(statistics), len(statistics)
        if q := self.family.n_factors:
            turn = np.linalg.eigh(loadings.mT @ (loadings / uniquenesses[:, :, None]))[1][:, :, -1:]
            turn = turn if random is None else random.standard_normal((k, q, 1))
            turn /= np.linalg.norm(turn, axis=1, keepdims=True)
            steps = loadings @ turn
            loadings, steps = loadings - (1 - math.sqrt(1 - _HALF_MEAN**2)) * steps * turn.mT, steps[:, :, 0]
        else:
            axis = self.axes[:, 0 if random is None else random.integers(self.axes.shape[1])] * self.scales
            steps = np.sqrt(uniquenesses) * axis / np.abs(axis).max() / 2
        counts = statistics[:, COUNT, 0] / 2
        return np.stack(
            [
                self._expected(counts, means + side * _HALF_MEAN * steps, loadings, uniquenesses)
                for side in (-1, 1)
            ],
            axis=1,
        )

    def seeds(self, statistics: Floats, rows: Floats) -> Floats:
        counts, (_, loadings, uniquenesses) = statistics[:, COUNT, 0], self._estimates(statistics)
        like = (part[[counts.argmax() % len(part)]] for part in (loadings, uniquenesses))
        size = max(self.family.rows_per_component + 2, counts.sum() / 100)
        return self._expected(np.full(len(rows), size), np.nan_to_num(rows - self.centre), *like)

    def separations(self, statistics: Floats) -> Floats:
        """Ward's cost, in units of the features' standard deviations."""
        counts, means = statistics[:, COUNT, 0], self._estimates(statistics).means / self.scales
        return ((means[:, None] - means) ** 2).sum(axis=2) / (1 / counts[:, None] + 1 / counts)


def _views(lines: Floats, shapes: list[tuple[int, ...]]) -> list[Floats]:
    views, start = [], 0
    for shape in shapes:
        views.append(
            lines[..., start : (start := start + math.prod(shape))].reshape(lines.shape[:-1] + shape)
        )
    return views


def _held(model: Factor, parameters: Floats, block: Block, labels: Ints) -> Floats:
    statistics = model.new_statistics(len(parameters))
    block._replace(labels=labels).reduce(model, parameters, False, NO_RANDOM, statistics, NO_RESULTS)
    return statistics
