"""Two models of different columns as one: within a component, the two sets of columns are independent.

Either may be a pair itself. Its arrays have one line, in which the first model's lines lie flattened and
the second's follow. The first number is therefore a component's count or weight, as it is in any model.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from bayesmix.fitting.e_step import Block, clear
from bayesmix.fitting.model import COUNT, OK, WEIGHT, Mixing, Model, prepared
from bayesmix.fitting.rows import labelled_statistics, merged_copies
from bayesmix.runtime.arrays import Floats, Ints
from bayesmix.runtime.compiled import inner, ir_inline, kernel
from bayesmix.runtime.lanes import LANES, load, store
from bayesmix.runtime.random import RandomState
from bayesmix.runtime.scratch import scratch

# Where a model's numbers begin in the pair's line, and the lines and the width that they fill.
type Place = tuple[int, int, int]


class Part(NamedTuple):
    """One of the two models, with its columns and its places."""

    model: Any
    columns: Ints
    statistics: Place
    parameters: Place


@inner
def _copy_out(joint: Floats, start: int, own: Floats) -> None:
    lines = own.reshape(len(own), own.shape[1] * own.shape[2])
    for k in range(len(own)):
        source, target = joint[k, 0, start:], lines[k]
        for index in range(len(target)):
            target[index] = source[index]
        target[0] = joint[k, 0, 0]


@inner
def _put(own: Floats, place: Place, joint: Floats) -> None:
    """Write a model's array to its place. The first model's count or weight is the pair's."""
    lines = own.reshape(len(own), own.shape[1] * own.shape[2])
    for k in range(len(own)):
        source, target = lines[k], joint[k, 0, place[0] :]
        for index in range(len(source)):
            target[index] = source[index]
        target[0] = source[0] if place[0] == 0 else 0.0


@ir_inline
def _taken(joint: Floats, place: Place) -> Floats:
    """A copy of one model's array, with the pair's counts or weights."""
    own = scratch((len(joint), place[1], place[2]))
    _copy_out(joint, place[0], own)
    return own


@inner
def _gather(tile: Floats, size: int, columns: Ints, out: Floats) -> None:
    for j in range(len(columns)):
        for row in range(0, size, LANES):
            store(load(tile, columns[j], row), out, j, row)


def prepare(model: "Pair", parameters: Floats, tile: Floats, size: int, random: RandomState) -> Any:
    """As `bayesmix.fitting.model.prepared`: each model's parameters, and its state for its columns."""
    first, second = _taken(parameters, model.first.parameters), _taken(parameters, model.second.parameters)
    for k in range(len(second)):  # The first model's densities hold the weights.
        second[k, WEIGHT, 0] = 1.0
    first_tile = scratch((len(model.first.columns), tile.shape[1]))
    second_tile = scratch((len(model.second.columns), tile.shape[1]))
    _gather(tile, size, model.first.columns, first_tile)
    _gather(tile, size, model.second.columns, second_tile)
    first_state = prepared(model.first.model, first, first_tile, size, random)
    return first_state, prepared(model.second.model, second, second_tile, size, random), first, second


vars(prepare)["is_inlined"] = True


@kernel
def log_densities(model: "Pair", parameters: Floats, state: Any, size: int, out: Floats) -> None:
    further = scratch((len(parameters), out.shape[1]))
    model.first.model.log_densities(state[2], state[0], size, out)
    model.second.model.log_densities(state[3], state[1], size, further)
    for k in range(len(parameters)):
        for row in range(0, size, LANES):
            store(load(out, k, row) + load(further, k, row), out, k, row)


@kernel
def accumulate(model: "Pair", state: Any, size: int, membership: Floats, statistics: Floats) -> None:
    first, second = _taken(statistics, model.first.statistics), _taken(statistics, model.second.statistics)
    model.first.model.accumulate(state[0], size, membership, first)
    model.second.model.accumulate(state[1], size, membership, second)
    _put(first, model.first.statistics, statistics)
    _put(second, model.second.statistics, statistics)


@inner
def _merge(part: Part, statistics: Floats, other: Floats) -> None:
    own = _taken(statistics, part.statistics)
    part.model.merge(own, _taken(other, part.statistics))
    _put(own, part.statistics, statistics)


@kernel
def merge(model: "Pair", statistics: Floats, other: Floats) -> None:
    _merge(model.second, statistics, other)  # It needs the counts as they were.
    _merge(model.first, statistics, other)


@inner
def _maximize(part: Part, statistics: Floats, parameters: Floats) -> tuple[int, float]:
    own = _taken(parameters, part.parameters)
    status, log_prior = part.model.maximize(_taken(statistics, part.statistics), own)
    _put(own, part.parameters, parameters)
    return status, log_prior


@kernel
def maximize(model: "Pair", statistics: Floats, parameters: Floats) -> tuple[int, float]:
    status, log_prior = _maximize(model.first, statistics, parameters)
    if status != OK:
        return status, 0.0
    status, further = _maximize(model.second, statistics, parameters)
    return status, log_prior + further


@inner
def _status(part: Part, statistics: Floats, parameters: Floats) -> int:
    return part.model.check_degeneracy(
        _taken(statistics, part.statistics), _taken(parameters, part.parameters)
    )


@kernel
def check_degeneracy(model: "Pair", statistics: Floats, parameters: Floats) -> int:
    return max(_status(model.first, statistics, parameters), _status(model.second, statistics, parameters))


@inner
def _norm(part: Part, change: Floats, parameters: Floats) -> float:
    return part.model.fisher_norm(_taken(change, part.statistics), _taken(parameters, part.parameters))


@kernel
def fisher_norm(model: "Pair", change: Floats, parameters: Floats) -> float:
    return _norm(model.first, change, parameters) + _norm(model.second, change, parameters)


@inner
def _draw(part: Part, statistics: Floats, parameters: Floats, random: RandomState) -> None:
    own = _taken(parameters, part.parameters)
    part.model.draw(_taken(statistics, part.statistics), own, random)
    _put(own, part.parameters, parameters)


@kernel
def draw(model: "Pair", statistics: Floats, parameters: Floats, random: RandomState) -> None:
    _draw(model.first, statistics, parameters, random)
    _draw(model.second, statistics, parameters, random)


@inner
def _complete(part: Part, parameters: Floats) -> bool:
    own = _taken(parameters, part.parameters)
    valid = part.model.complete(own)
    _put(own, part.parameters, parameters)
    return valid


@kernel
def complete(model: "Pair", parameters: Floats) -> bool:
    return _complete(model.first, parameters) and _complete(model.second, parameters)


@inner
def _score(part: Part, statistics: Floats, parameters: Floats, values: Floats, gradient: Floats) -> None:
    own = _taken(parameters, part.parameters)
    slopes = scratch(own.shape)
    clear(slopes)
    part.model.score(_taken(statistics, part.statistics), own, values, slopes)
    _put(slopes, part.parameters, gradient)


@kernel
def score(model: "Pair", statistics: Floats, parameters: Floats, values: Floats, gradient: Floats) -> None:
    further = scratch((len(values),))
    _score(model.first, statistics, parameters, values, gradient)
    _score(model.second, statistics, parameters, further, gradient)
    for k in range(len(values)):
        values[k] += further[k]


class _Fields(NamedTuple):
    mixing: Mixing  # Both models have it too.
    first: Part
    second: Part


class Pair(_Fields, Model):
    """A `bayesmix.fitting.model.Model` made of two compiled ones. Only the first may have families."""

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

    @classmethod
    def of(cls, first: Any, second: Any, in_first: Any) -> "Pair":
        """The pair in which `first` describes the columns where `in_first` is true."""
        parts: list[Part] = []
        starts: Any = 0, 0
        for model, columns in (first, in_first), (second, ~in_first):
            shapes: Any = model.new_statistics(0).shape[1:], model.new_parameters(0).shape[1:]
            places = [(start, lines, width) for start, (lines, width) in zip(starts, shapes, strict=True)]
            parts.append(Part(model, np.flatnonzero(columns), *places))
            starts = list(map(math.prod, shapes))
        return cls(first.mixing, *parts)

    @property
    def parts(self) -> tuple[Part, Part]:
        return self.first, self.second

    @property
    def n_features(self) -> int:
        return len(self.first.columns) + len(self.second.columns)

    @property
    def free_lines(self) -> Ints:
        return np.array([0])

    def _with(self, first: Any, second: Any) -> "Pair":
        if first is self.first.model and second is self.second.model:
            return self
        return Pair(self.mixing, self.first._replace(model=first), self.second._replace(model=second))

    def exact(self) -> "Pair":
        return self._with(self.first.model.exact(), self.second.model.exact())

    def for_annealing(self) -> "Pair | None":
        first, second = (part.model.for_annealing() for part in self.parts)
        return None if first is None or second is None else self._with(first, second)

    def anchored(self, reference: Floats, parameters: Floats) -> Floats:
        return joined(
            *(
                part.model.anchored(part_of(reference, part.parameters), part_of(parameters, part.parameters))
                for part in self.parts
            )
        )

    def allowing_missing(self) -> "Pair":
        return self._with(self.first.model.allowing_missing(), self.second.model.allowing_missing())

    def new_statistics(self, *leading: int) -> Floats:
        return np.zeros((*leading, 1, _end(self.second.statistics)))

    def new_parameters(self, *leading: int) -> Floats:
        return np.zeros((*leading, 1, _end(self.second.parameters)))

    def pass_cost(self) -> float:
        return self.first.model.pass_cost() + self.second.model.pass_cost()

    def _each(self, statistics: Floats) -> list[tuple[Any, Floats]]:
        return [(part.model, part_of(statistics, part.statistics)) for part in self.parts]

    def rescaled(self, statistics: Floats, factor: float) -> Floats:
        return joined(*(model.rescaled(own, factor) for model, own in self._each(statistics)))

    def in_own_layout(self, statistics: Floats) -> Floats:
        if not (excess := statistics.shape[-1] - _end(self.second.statistics)):
            return statistics
        end = self.second.statistics[0] + excess
        first = statistics[..., :end].reshape(*statistics.shape[:-2], -1, self.first.statistics[2])
        return joined(self.first.model.in_own_layout(first), statistics[..., end:])

    def group_statistics(
        self, read: Callable[..., Any], summed: Callable[..., Floats], n_groups: int
    ) -> Floats:
        each = [(partial(np.take, indices=part.columns, axis=1), part.model) for part in self.parts]
        return joined(*(group_statistics_on(columns, model, read, n_groups) for columns, model in each))

    def expected_statistics(self, parameters: Floats, n_rows: float) -> Floats:
        return joined(
            *(p.model.expected_statistics(part_of(parameters, p.parameters), n_rows) for p in self.parts)
        )

    def halves(self, statistics: Floats, random: np.random.Generator | None) -> Floats:
        return joined(*(model.halves(own, random) for model, own in self._each(statistics)))

    def seeds(self, statistics: Floats, rows: Floats) -> Floats:
        first, second = (
            p.model.seeds(part_of(statistics, p.statistics), rows[:, p.columns]) for p in self.parts
        )
        return joined(first, self.second.model.rescaled(second, first[0, COUNT, 0] / second[0, COUNT, 0]))

    def separations(self, statistics: Floats) -> Floats:
        return np.add(*(model.separations(own) for model, own in self._each(statistics)))


def _end(place: Place) -> int:
    return place[0] + place[1] * place[2]


def part_of(joint: Floats, place: Place) -> Floats:
    """One model's array, from a pair's with any leading axes."""
    own = joint[..., 0, place[0] : _end(place)].copy()
    own[..., 0] = joint[..., 0, 0]
    return own.reshape(*joint.shape[:-2], *place[1:])


def joined(first: Floats, second: Floats) -> Floats:
    """A pair's array, from those of its two models."""
    lines = [own.reshape(*own.shape[:-2], 1, own.shape[-2] * own.shape[-1]) for own in (first, second)]
    joint = np.concatenate(lines, axis=-1)
    joint[..., lines[0].shape[-1]] = 0.0
    return joint


def group_statistics_on(
    change: Callable[[Floats], Floats], model: Any, read: Callable[..., Any], n_groups: int
) -> Floats:
    """A model's `group_statistics` for the rows that `change` makes of those that `read` reads."""

    def own_read(task: Callable[..., Any], merge: Callable[..., Any]) -> Any:
        return read(partial(_on_changed, task, change), merge)

    def summed(fill: Any = None) -> Floats:
        return own_read(partial(labelled_statistics, model, n_groups, fill), partial(merged_copies, model))

    return model.group_statistics(own_read, summed, n_groups)


def _on_changed(
    task: Callable[..., Any], change: Callable[[Floats], Floats], block: Block, labels: Ints
) -> Any:
    return task(Block(change(block.values), block.weights), labels)
