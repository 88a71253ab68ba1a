"""Rows in Dask's blocks. Each block is read as `Rows`, and the statistics merge."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from bayesmix.components.base import Model
from bayesmix.fitting.rows import Rows, merged
from bayesmix.runtime.arrays import Floats
from bayesmix.runtime.batches import ask, in_step

type Swept = tuple[Floats, float, float]


class _Pass(NamedTuple):
    model: Model
    parameters: Floats
    hard: bool


@dataclass(frozen=True)
class DaskRows(Rows):
    """`values`, `weights` and any labels are `bayesmix.data.blocks.Blocks`."""

    values: Any
    weights: Any
    reader: type[Rows] = Rows

    @property
    def kind(self) -> type[Rows]:
        return self.reader

    def in_one_block(self, work: float) -> bool:
        return False

    def fold[R](self, task: Callable[..., R], merge: Callable[..., R], *beside: Any) -> R:
        found = self.values.fold(partial(_on_rows, self.reader, task), merge, self.weights, *beside)
        self.on_pass()
        return found

    def together[T, R](self, function: Callable[[T], R], items: Sequence[T]) -> list[R]:
        """The tasks' passes share each reading of the data."""
        return in_step(function, items, self._read)

    def sweep(self, model: Model, parameters: Floats, hard: bool, statistics: Floats) -> tuple[float, float]:
        statistics[:], log_likelihood, doubt = ask(self._read, _Pass(model, parameters.copy(), hard))
        return log_likelihood, doubt

    def _read(self, passes: list[_Pass]) -> list[Swept]:
        return self.fold(partial(_sweeps, passes), partial(_merged_sweeps, [each.model for each in passes]))

    def tally(self, model: Model, labels: Any, n_components: int) -> Floats:
        beside = () if labels is None else (labels,)
        return self.fold(partial(_tally, model, n_components), partial(_merged_copies, model), *beside)


def _on_rows[R](reader: type[Rows], task: Callable[..., R], values: Floats, weights: Floats, *rest: Any) -> R:
    return task(reader(values, weights), *rest)


def _sweeps(passes: list[_Pass], rows: Rows) -> list[Swept]:
    found = []
    for model, parameters, hard in passes:
        statistics = model.new_statistics(len(parameters))
        found.append((statistics, *rows.sweep(model, np.array(parameters), hard, statistics)))
    return found


def _merged_sweeps(models: list[Model], *blocks: list[Swept]) -> list[Swept]:
    found = []
    for model, *swept in zip(models, *blocks, strict=True):
        parts, log_likelihoods, doubts = zip(*swept, strict=True)
        found.append((_merged_copies(model, *parts), sum(log_likelihoods), sum(doubts)))
    return found


def _tally(model: Model, n_components: int, rows: Rows, labels: Any = None) -> Floats:
    return rows.tally(model, labels, n_components)


def _merged_copies(model: Model, *parts: Floats) -> Floats:
    """A task may run again after a worker is lost, so it leaves its arguments as they are."""
    return merged(model, tuple(map(np.array, parts)))


def as_rows(values: Any, weights: Any, kind: type[Rows] = Rows) -> Rows:
    """Checked values and weights, wherever they are, to be read as `kind`."""
    return kind(values, weights) if isinstance(values, np.ndarray) else DaskRows(values, weights, reader=kind)
