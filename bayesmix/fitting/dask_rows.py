"""Rows in Dask's blocks. Each block is read as `Rows`, and the statistics merge."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from bayesmix.fitting.e_step import NO_LABELS
from bayesmix.fitting.model import Model
from bayesmix.fitting.rows import Rows, merged_copies
from bayesmix.runtime.arrays import Floats, Ints
from bayesmix.runtime.batches import ask, in_step

type Swept = tuple[Floats, float, float]


class _Request(NamedTuple):
    """The arguments of `fold`."""

    task: Callable[..., Any]
    merge: Callable[..., Any]
    beside: tuple[Any, ...]


@dataclass(frozen=True)
class DaskRows(Rows):
    """Rows on Dask, whose `values`, `weights` and any labels are `bayesmix.data.blocks.Blocks`."""

    values: Any
    weights: Any
    reader: type[Rows] = Rows

    @property
    def kind(self) -> type[Rows]:
        return self.reader

    def in_one_block(self, work: float) -> bool:
        return False

    def fold[R](self, task: Callable[..., R], merge: Callable[..., R], *beside: Any) -> R:
        return ask(self._read, _Request(task, merge, beside))

    def together[T, R](self, function: Callable[[T], R], items: Sequence[T]) -> list[R]:
        """Run the tasks in lockstep, so that their passes share each reading of the data."""
        return in_step(function, items, self._read)

    def e_step(self, model: Model, parameters: Floats, hard: bool, statistics: Floats) -> tuple[float, float]:
        task = partial(_e_step, model, parameters.copy(), hard)
        beside = [self.labels] if len(self.labels) else []
        statistics[:], log_likelihood, icl_penalty = self.fold(task, partial(_merged_e_steps, model), *beside)
        return log_likelihood, icl_penalty

    def _read(self, requests: list[_Request]) -> list[Any]:
        beside = list(dict.fromkeys(blocks for request in requests for blocks in request.beside))
        tasks = [(request.task, [beside.index(blocks) for blocks in request.beside]) for request in requests]
        merges = [request.merge for request in requests]
        found = self.values.fold(
            partial(_each_task, self.reader, tasks), partial(_each_merge, merges), self.weights, *beside
        )
        self.on_pass()
        return found


def _each_task(
    reader: type[Rows], tasks: list[Any], values: Floats, weights: Floats, *beside: Any
) -> list[Any]:
    rows = reader(values, weights)
    return [task(rows, *(beside[place] for place in places)) for task, places in tasks]


def _each_merge(merges: list[Callable[..., Any]], *blocks: list[Any]) -> list[Any]:
    return [merge(*parts) for merge, *parts in zip(merges, *blocks, strict=True)]


def _e_step(model: Model, parameters: Floats, hard: bool, rows: Rows, labels: Ints = NO_LABELS) -> Swept:
    rows = replace(rows, labels=labels)
    statistics = model.new_statistics(len(parameters))
    return statistics, *rows.e_step(model, np.array(parameters), hard, statistics)


def _merged_e_steps(model: Model, *blocks: Swept) -> Swept:
    parts, log_likelihoods, icl_penalties = zip(*blocks, strict=True)
    return merged_copies(model, *parts), sum(log_likelihoods), sum(icl_penalties)


def as_rows(values: Any, weights: Any, kind: type[Rows] = Rows) -> Rows:
    """Wrap checked values and weights, in memory or on Dask, as rows that are read as `kind`."""
    return kind(values, weights) if isinstance(values, np.ndarray) else DaskRows(values, weights, reader=kind)
