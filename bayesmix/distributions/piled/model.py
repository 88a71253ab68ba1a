"""A model of the columns that `bayesmix.data.piles.split_piles` gives, for rows as they are."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from bayesmix.data.piles import COLUMN, HIGH, LOW, split_piles
from bayesmix.fitting.model import Mixing, Model, prepared
from bayesmix.fitting.pair import group_statistics_on
from bayesmix.runtime.arrays import Floats, Ints
from bayesmix.runtime.compiled import inner, kernel
from bayesmix.runtime.lanes import LANES, load, padded, store
from bayesmix.runtime.random import RandomState
from bayesmix.runtime.scratch import scratch


@inner
def _split_tile(limits: Floats, tile: Floats, size: int, out: Floats) -> None:
    for j in range(len(tile)):
        for row in range(0, size, LANES):
            store(load(tile, j, row), out, j, row)
    for index in range(len(limits)):
        cells, states = out[int(limits[index, COLUMN])], out[len(tile) + index]
        low, high = limits[index, LOW], limits[index, HIGH]
        for row in range(padded(size)):
            states[row] = LOW * (cells[row] == low) + HIGH * (cells[row] == high) + 0.0 * cells[row]
            cells[row] = cells[row] if states[row] == 0.0 else math.nan


def prepare(model: "AtLimits", parameters: Floats, tile: Floats, size: int, random: RandomState) -> Any:
    """As `bayesmix.fitting.model.prepared`."""
    split = scratch((len(tile) + len(model.limits), tile.shape[1]))
    _split_tile(model.limits, tile, size, split)
    return prepared(model.split, parameters, split, size, random)


vars(prepare)["is_inlined"] = True


@kernel
def log_densities(model: "AtLimits", parameters: Floats, state: Any, size: int, out: Floats) -> None:
    model.split.log_densities(parameters, state, size, out)


@kernel
def accumulate(model: "AtLimits", state: Any, size: int, membership: Floats, statistics: Floats) -> None:
    model.split.accumulate(state, size, membership, statistics)


@kernel
def merge(model: "AtLimits", statistics: Floats, other: Floats) -> None:
    model.split.merge(statistics, other)


@kernel
def maximize(model: "AtLimits", statistics: Floats, parameters: Floats) -> tuple[int, float]:
    return model.split.maximize(statistics, parameters)


@kernel
def check_degeneracy(model: "AtLimits", statistics: Floats, parameters: Floats) -> int:
    return model.split.check_degeneracy(statistics, parameters)


@kernel
def fisher_norm(model: "AtLimits", change: Floats, parameters: Floats) -> float:
    return model.split.fisher_norm(change, parameters)


@kernel
def draw(model: "AtLimits", statistics: Floats, parameters: Floats, random: RandomState) -> None:
    model.split.draw(statistics, parameters, random)


@kernel
def complete(model: "AtLimits", parameters: Floats) -> bool:
    return model.split.complete(parameters)


@kernel
def score(
    model: "AtLimits", statistics: Floats, parameters: Floats, values: Floats, gradient: Floats
) -> None:
    model.split.score(statistics, parameters, values, gradient)


class _Fields(NamedTuple):
    mixing: Mixing
    split: Any  # The model of the split columns, whose arrays this one shares.
    limits: Floats


class AtLimits(_Fields, Model):
    """A `bayesmix.fitting.model.Model` that splits the piles off each tile, and hands it on."""

    __slots__ = ()

    prepare = prepare
    log_densities = log_densities
    accumulate = accumulate
    merge = merge
    maximize = maximize
    check_degeneracy = check_degeneracy
    fisher_norm = fisher_norm
    draw = draw
    complete = complete
    score = score

    @property
    def n_features(self) -> int:
        return self.split.n_features - len(self.limits)

    @property
    def free_lines(self) -> Ints:
        return self.split.free_lines

    def exact(self) -> "AtLimits":
        return self if (exact := self.split.exact()) is self.split else self._replace(split=exact)

    def for_annealing(self) -> Any:
        return self.split.for_annealing()

    def anchored(self, reference: Floats, parameters: Floats) -> Floats:
        return self.split.anchored(reference, parameters)

    def new_statistics(self, *leading: int) -> Floats:
        return self.split.new_statistics(*leading)

    def new_parameters(self, *leading: int) -> Floats:
        return self.split.new_parameters(*leading)

    def pass_cost(self) -> float:
        return self.split.pass_cost()

    def rescaled(self, statistics: Floats, factor: float) -> Floats:
        return self.split.rescaled(statistics, factor)

    def in_own_layout(self, statistics: Floats) -> Floats:
        return self.split.in_own_layout(statistics)

    def group_statistics(
        self, read: Callable[..., Any], summed: Callable[..., Floats], n_groups: int
    ) -> Floats:
        return group_statistics_on(partial(split_piles, self.limits), self.split, read, n_groups)

    def expected_statistics(self, parameters: Floats, n_rows: float) -> Floats:
        return self.split.expected_statistics(parameters, n_rows)

    def halves(self, statistics: Floats, random: np.random.Generator | None) -> Floats:
        return self.split.halves(statistics, random)

    def seeds(self, statistics: Floats, rows: Floats) -> Floats:
        return self.split.seeds(statistics, split_piles(self.limits, rows))

    def separations(self, statistics: Floats) -> Floats:
        return self.split.separations(statistics)
