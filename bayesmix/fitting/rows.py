"""Rows in memory, read in blocks on threads."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, ClassVar, NamedTuple

import numpy as np

from bayesmix.data.sample import drawn_rows
from bayesmix.fitting.bounds import check_arrays, check_labels
from bayesmix.fitting.e_step import NO_LABELS, TILE, Block
from bayesmix.fitting.memberships import NO_RESULTS, PerRow
from bayesmix.fitting.model import Model
from bayesmix.runtime.arrays import Floats, Ints
from bayesmix.runtime.random import NO_RANDOM
from bayesmix.runtime.threads import check_cancelled, parallel_map

# The multiplications that repay handing a block to a thread, and the most that Ctrl-C waits for.
_LEAST_WORK = 4e6
_MOST_WORK = 2e9
_BLOCKS = 16


class Classified(NamedTuple):
    """Results per row. Those that were not asked for are empty."""

    labels: Ints
    log_density: Floats
    uncertainty: Floats
    membership: Floats


def _nothing() -> None:
    """The default of `Rows.on_pass`. Unlike a lambda, it can be pickled."""


@dataclass(frozen=True)
class Rows:
    """Weighted rows. The blocks depend on the work alone, so threads never change a sum."""

    values: Floats
    weights: Floats
    on_pass: Callable[[], object] = _nothing
    labels: Ints = field(default_factory=NO_LABELS.copy)  # Any known labels, which restrict the memberships.

    block: ClassVar[Any] = Block
    grain: ClassVar[int] = TILE  # Blocks hold a multiple of this many rows.
    wide: ClassVar[bool] = False

    def __post_init__(self) -> None:
        if len(self.weights) != len(self.values):
            raise ValueError(f"There are {len(self.weights):,} weights for {len(self.values):,} rows.")
        if len(self.labels) not in (0, len(self.values)):
            raise ValueError(f"There are {len(self.labels):,} labels for {len(self.values):,} rows.")

    @cached_property
    def whole(self) -> Block:
        return self.block(self.values, self.weights, self.labels)

    @property
    def kind(self) -> "type[Rows]":
        """The class that reads such rows in memory."""
        return type(self)

    def subset(self, size: int, seed: int = 0) -> "Rows":
        """A weighted systematic sample of `size` rows, in memory."""
        return self.kind(*drawn_rows(self.values, self.weights, size, seed), self.on_pass)

    def fold[R](self, task: Callable[..., R], merge: Callable[..., R], *beside: Any) -> R:
        """Map `task` over the partitions of the rows and reduce with `merge`. Rows in memory are one."""
        return task(self, *beside)

    def together[T, R](self, function: Callable[[T], R], items: Sequence[T]) -> list[R]:
        """Run tasks that each make passes over these rows."""
        return parallel_map(function, items)

    @cached_property
    def total(self) -> float:
        """The sum of the weights."""
        return float(self.weights.sum())

    def work(self, model: Model, n_components: int) -> float:
        """Roughly the multiplications in one pass."""
        return len(self.values) * n_components * model.pass_cost()

    def in_one_block(self, work: float) -> bool:
        """Whether a pass is too little work to share among threads."""
        return work < 2 * _LEAST_WORK

    def each_block[R](self, model: Model, n_components: int, task: Callable[[Block, slice], R]) -> list[R]:
        """Run a task on each block and its place among the rows."""
        work = self.work(model, n_components)
        if self.in_one_block(work):
            return [task(self.whole, slice(None))]
        count = max(min(2 ** int(np.log2(work / _LEAST_WORK)), _BLOCKS), int(work / _MOST_WORK))
        size = -(-len(self.values) // (count * self.grain)) * self.grain
        places = [slice(start, start + size) for start in range(0, len(self.values), size)]

        def run(place: slice) -> R:
            check_cancelled()
            return task(self.block(self.values[place], self.weights[place], self.labels[place]), place)

        return parallel_map(run, places)

    def e_step(self, model: Model, parameters: Floats, hard: bool, statistics: Floats) -> tuple[float, float]:
        """Write the rows' statistics. Returns the log-likelihood and the ICL penalty."""

        def task(block: Block, _: slice) -> tuple[Floats, float, float]:
            part = np.empty_like(statistics)
            return part, *block.reduce(model, parameters, hard, NO_RANDOM, part, NO_RESULTS)

        check_cancelled()
        check_arrays(model, self.values, parameters, statistics)
        parts, log_likelihoods, icl_penalties = zip(
            *self.each_block(model, len(parameters), task), strict=True
        )
        statistics[:] = merged(model, parts)
        self.on_pass()
        return sum(log_likelihoods), sum(icl_penalties)

    def statistics_from_labels(self, model: Model, labels: Ints | None, n_components: int) -> Floats:
        """The statistics of the groups that `labels` numbers from 0. With None, all rows are in group 0."""
        beside = () if labels is None else (labels,)

        def read[R](task: Callable[[Block, Ints], R], merge: Callable[..., R]) -> R:
            return self.fold(partial(_labelled, model, n_components, task, merge), merge, *beside)

        def summed(fill: Callable[[Block, Ints], Block] | None = None) -> Floats:
            task = partial(labelled_statistics, model, n_components, fill)
            return read(task, partial(merged_copies, model))

        return model.group_statistics(read, summed, n_components)

    def classify(self, model: Model, parameters: Floats, *wanted: str) -> Classified:
        """The `wanted` fields of `Classified`."""
        model = model.exact()
        check_arrays(model, self.values, parameters)
        sizes = [len(self.values) * (field in wanted) for field in Classified._fields]
        out = Classified(
            np.empty(sizes[0], np.int64),
            np.empty(sizes[1]),
            np.empty(sizes[2]),
            np.empty((sizes[3], len(parameters))),
        )

        def task(block: Block, place: slice) -> None:
            part = PerRow._make(array[place] for array in out)
            unweighted = block._replace(weights=np.broadcast_to(1.0, len(block.values)))
            unweighted.reduce(model, parameters, False, NO_RANDOM, model.new_statistics(0), part)
            part.icl_penalty[:] = -np.expm1(-part.icl_penalty)

        self.each_block(model, len(parameters), task)
        return out


def merged(model: Model, parts: tuple[Floats, ...]) -> Floats:
    for part in parts[1:]:
        model.merge(parts[0], part)
    return parts[0]


def merged_copies(model: Model, *parts: Floats) -> Floats:
    """Merge statistics without changing the arguments, since Dask reruns the tasks of a lost worker."""
    return merged(model, tuple(map(np.array, parts)))


def _labelled[R](
    model: Model,
    n_components: int,
    task: Callable[[Block, Ints], R],
    merge: Callable[..., R],
    rows: Rows,
    labels: Ints | None = None,
) -> R:
    check_arrays(model, rows.values)
    if labels is not None:
        check_labels(labels, len(rows.values), n_components)

    def run(block: Block, place: slice) -> R:
        own = np.zeros(len(block.values), np.int64) if labels is None else labels[place]
        return task(block, own)

    parts = rows.each_block(model, n_components, run)
    return parts[0] if len(parts) == 1 else merge(*parts)


def labelled_statistics(model: Model, n_components: int, fill: Any, block: Block, labels: Ints) -> Floats:
    statistics = model.new_statistics(n_components)
    block = (block if fill is None else fill(block, labels))._replace(labels=labels)
    block.reduce(model, model.new_parameters(0), False, NO_RANDOM, statistics, NO_RESULTS)
    return statistics
