"""k-means: one run from given centres, and the best of several starts."""

import zlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from bayesmix.data.parts import in_memory
from bayesmix.data.sample import Sample, standard_sample
from bayesmix.fitting import lloyd
from bayesmix.fitting.e_step import TILE, Block
from bayesmix.fitting.rows import Rows
from bayesmix.runtime.arrays import Floats, Ints
from bayesmix.runtime.lanes import padded
from bayesmix.runtime.threads import check_cancelled, one_thread, parallel_map

# Starts are compared on this many distinct rows, or on so many for each cluster if that is more.
_START_ROWS = 4096
_START_ROWS_EACH = 128
# How many of the best starts are polished, and the most sweeps over the rows for each.
_POLISHED = 4
_SWEEPS = 20
# Ctrl-C cannot stop a kernel, so one call makes about this many multiplications at most.
_KERNEL_WORK = 2e8


@dataclass(frozen=True)
class Clustering:
    """The result of a run. The centres are distinct, and each has rows."""

    centres: Floats
    labels: Ints
    sizes: Floats  # The weight of each cluster's rows.
    inertia: float
    steps: int
    converged: bool

    @property
    def by_size(self) -> Floats:
        """The centres, that of the largest cluster first."""
        return self.centres[np.lexsort((self.centres[:, 0], -self.sizes))]


class _Cost(NamedTuple):
    """Stands in for a model when `Rows` cuts blocks. The cost is low, since bounds skip most rows."""

    features: int

    def pass_cost(self) -> float:
        return self.features / 4 + 2


def _each_block[R](rows: Rows, n_clusters: int, task: Callable[[Block, slice], R]) -> list[R]:
    cost: Any = _Cost(rows.values.shape[1])
    return rows.each_block(cost, n_clusters, task)


class _Assignments:
    """The clusters of all the rows, in blocks that threads reassign."""

    def __init__(self, rows: Rows, n_clusters: int) -> None:
        self.rows = rows
        self.labels, self.margins = np.zeros(len(rows.values), np.int64), np.empty(len(rows.values))
        self.parts = _each_block(
            rows, n_clusters, lambda block, at: lloyd.Assignment(block, self.labels[at], self.margins[at])
        )

    def reassign(self, centres: Floats, drift: Floats, fresh: bool, sums: Floats) -> int:
        """As `lloyd.reassign`."""

        def task(part: lloyd.Assignment) -> tuple[int, Floats]:
            check_cancelled()
            own = np.zeros(sums.shape)
            return part.reassign(centres, drift, fresh, own), own

        changes, parts = zip(*parallel_map(task, self.parts), strict=True)
        sums[:] = sum(parts, 0.0 if fresh else sums)
        self.rows.on_pass()
        return sum(changes)

    def assign(self, centres: Floats) -> Floats:
        """Assign every row without using the bounds, and return the clusters' sums."""
        sums = np.empty((len(centres), centres.shape[1] + 1))
        self.reassign(centres, np.zeros(len(centres)), True, sums)
        return sums

    def descend(self, centres: Floats, sums: Floats, tolerance: float, max_steps: int) -> tuple[int, int]:
        """As `lloyd.descend`."""
        if len(self.parts) == 1:
            return lloyd.compiled_descend(self.parts[0], centres, sums, tolerance, max_steps)
        return lloyd.descend(self, centres, sums, tolerance, max_steps)

    def distances(self, centres: Floats) -> tuple[float, Floats]:
        """Return the inertia, and each row's squared distance to its centre, which overwrites the margins."""
        inertias = parallel_map(
            lambda part: lloyd.own_distances(part.block, centres, part.labels, part.margins), self.parts
        )
        return sum(inertias), self.margins

    def inertia(self, centres: Floats) -> float:
        return self.distances(centres)[0]

    def farthest(self) -> tuple[float, Floats]:
        """The greatest squared distance of a row of positive weight, and that row. Call `inertia` first."""
        self.margins[self.rows.weights == 0] = 0
        row = self.margins.argmax()
        return self.margins[row], self.rows.values[row].copy()


class _Reading(NamedTuple):
    """The results of a fresh pass over some blocks."""

    sums: Floats
    checksums: list[int]  # Of each block's labels.
    inertia: float
    farthest: tuple[float, Floats]


def _read(centres: Floats, rows: Rows) -> _Reading:
    assignments, centres = _Assignments(rows, len(centres)), np.array(centres)
    sums = assignments.assign(centres)
    checksum = zlib.crc32(assignments.labels[rows.weights > 0].astype(np.int32).data)
    return _Reading(sums, [checksum], assignments.inertia(centres), assignments.farthest())


def _merged(*parts: _Reading) -> _Reading:
    sums, checksums, inertias, farthest = zip(*parts, strict=True)
    joined = [checksum for part in checksums for checksum in part]
    return _Reading(np.sum(sums, axis=0), joined, sum(inertias), max(farthest, key=lambda pair: pair[0]))


class _Readings:
    """The counterpart of `_Assignments` on Dask, where no labels are kept and every pass reads all rows."""

    labels = np.empty(0, np.int64)

    def __init__(self, rows: Rows) -> None:
        self.rows = rows

    def reassign(self, centres: Floats, drift: Floats, fresh: bool, sums: Floats) -> int:
        """Returns whether any row changed cluster."""
        before = None if fresh else self.last.checksums
        self.last: _Reading = self.rows.fold(partial(_read, centres.copy()), _merged)
        sums[:] = self.last.sums
        return self.last.checksums != before

    def descend(self, centres: Floats, sums: Floats, tolerance: float, max_steps: int) -> tuple[int, int]:
        return lloyd.descend(self, centres, sums, tolerance, max_steps)

    def inertia(self, centres: Floats) -> float:
        return self.last.inertia

    def farthest(self) -> tuple[float, Floats]:
        return self.last.farthest


def nearest(rows: Rows, centres: Floats) -> Ints:
    """Each row's nearest centre; of equally near ones, the first."""
    out = np.empty(len(rows.values), np.int64)
    _each_block(rows, 2 * len(centres), lambda block, at: lloyd.nearest(block, centres, out[at]))
    return out


def inertias(rows: Rows, candidates: list[Floats]) -> Floats:
    """The weighted sum of squared distances to the nearest centre, for each set of centres."""
    return rows.fold(partial(_inertias, np.stack(candidates)), lambda *parts: np.sum(parts, axis=0))


def _inertias(stack: Floats, rows: Rows) -> Floats:
    stack = np.array(stack)

    def task(block: Block, _: slice) -> Floats:
        lloyd.inertias(block, stack, part := np.zeros(len(stack)))
        return part

    return np.sum(_each_block(rows, len(stack) * stack.shape[1], task), axis=0)


def distances(rows: Rows, centres: Floats) -> Floats:
    """Each row's distance to each centre, (rows, centres)."""
    out = np.empty((len(rows.values), len(centres)))
    _each_block(rows, 4 * len(centres), lambda block, at: lloyd.all_distances(block, centres, out[at]))
    return out


class Spread(NamedTuple):
    """The rows' mean, and their squared distances from it."""

    mean: Floats  # (1, features)
    variance: float  # Summed over the features.
    squares: Floats  # Each row's squared distance from the mean, if the rows are in memory.


def spread(rows: Rows) -> Spread:
    if not in_memory(rows.values):
        parts = rows.fold(_spread_of_part, lambda *lists: [part for each in lists for part in each])
        totals, means, variances = map(np.array, zip(*parts, strict=True))
        mean = means[0] + np.average(means - means[0], 0, totals)
        variance = np.average(variances + ((means - mean) ** 2).sum(axis=(1, 2)), 0, totals)
        return Spread(mean, float(variance), np.empty(0))
    assignments = _Assignments(rows, 4)
    first = 0 if rows.weights[0] else rows.weights.argmax()
    sums = assignments.assign(mean := rows.values[first : first + 1].copy())
    mean += sums[:, :-1] / sums[0, -1]
    scatter, squares = assignments.distances(mean)
    return Spread(mean, scatter / sums[0, -1], squares)


def _spread_of_part(rows: Rows) -> list[tuple[float, Floats, float]]:
    return [(rows.total, *spread(rows)[:2])] if rows.total else []


def run(rows: Rows, centres: Floats, tolerance: float, max_steps: int) -> Clustering:
    """Lloyd's algorithm. A centre without rows moves to the row that is farthest from its own.

    Where there are fewer distinct rows than centres, each becomes a cluster and the rest are dropped.
    """
    centres = np.array(centres, order="C")
    assignments = _Assignments(rows, len(centres)) if in_memory(rows.values) else _Readings(rows)
    steps = 0
    while True:
        sums = np.empty((len(centres), centres.shape[1] + 1))
        taken, status = assignments.descend(centres, sums, tolerance, max_steps - steps)
        steps += taken
        objective, sizes = assignments.inertia(centres), sums[:, -1]
        if status != lloyd.EMPTY:
            return Clustering(centres, assignments.labels, sizes, objective, steps, status == lloyd.CONVERGED)
        square, row = assignments.farthest()
        if square > 0:
            centres[sizes.argmin()] = row
        else:
            centres = centres[sizes > 0]


def _emphasis(around: Spread, values: Floats, weights: Floats) -> Floats:
    squares = around.squares if len(around.squares) else ((values - around.mean) ** 2).sum(axis=1)
    emphasis = squares / around.variance
    emphasis += 1
    emphasis *= weights
    return emphasis


def start_sample(rows: Rows, around: Spread, n_clusters: int) -> Sample:
    """Rows to try starts on: all the distinct ones, or a weighted sample if they are many.

    Half of a sample is drawn by squared distance from the mean (Bachem, Lucic and Krause 2018),
    because a few far rows can hold most of the objective.
    """
    size = max(_START_ROWS, _START_ROWS_EACH * n_clusters)
    if len(rows.values) <= size:
        return standard_sample(rows.values, rows.weights)
    values: Any = rows.values
    if in_memory(values):
        emphasis = _emphasis(around, values, rows.weights)
    else:
        emphasis = values.map(partial(_emphasis, around), rows.weights)
    sample = standard_sample(rows.values, emphasis)
    if sample.complete and len(sample.values) <= size:
        return standard_sample(rows.values, rows.weights)
    sample = sample.thinned(size)
    squares = ((sample.values - around.mean) ** 2).sum(axis=1)
    return sample._replace(weights=sample.weights / (1 + squares / around.variance))


def _drawn_centres(sample: Sample, n_clusters: int, greedy: bool) -> Callable[[Floats], Floats]:
    """Return a function that turns uniform numbers, (clusters, draws), into starting centres."""
    n, d = sample.values.shape
    view = np.zeros((d, padded(n)))
    view[:, :n] = sample.values.T
    weights = sample.weights / sample.weights.max()

    def draw(uniforms: Floats) -> Floats:
        if greedy:
            centres = np.empty((n_clusters, d))
            nearest, step = np.empty(padded(n)), max(1, int(_KERNEL_WORK / (n * (d + 4) * uniforms.shape[1])))
            for first in range(0, n_clusters, step):
                check_cancelled()
                lloyd.spread_centres(view, weights, uniforms, centres[: first + step], first, nearest)
            return centres
        # Waiting times that are exponential at each row's weight put the rows in a weighted order.
        waits = np.random.default_rng(int(uniforms[0, 0] * 2**53)).exponential(size=n) / weights
        return sample.values[np.argsort(waits)[:n_clusters]]

    return draw


def _polished(rows: Rows, found: Clustering, max_steps: int) -> Clustering:
    """Improve a converged run by Hartigan's transfers, which escape most shallow local minima."""
    centres, sizes, labels = found.centres.copy(), found.sizes.copy(), found.labels.copy()
    step = TILE * max(1, int(_KERNEL_WORK / (TILE * centres.size)))

    def transfers(first: int) -> int:
        check_cancelled()
        at = slice(first, first + step)
        return lloyd.transfer(Block(rows.values[at], rows.weights[at]), centres, sizes, labels[at])

    sweeps = 0
    while found.converged and sweeps < _SWEEPS and max(map(transfers, range(0, len(labels), step))) > 0:
        sweeps += 1
    if sweeps == 0:
        return found
    better = run(rows, centres, 0.0, max_steps)
    return replace(better, steps=found.steps) if better.inertia < found.inertia else found


def best_start(
    rows: Rows,
    sample: Sample,
    n_clusters: int,
    n_starts: int,
    random: np.random.Generator,
    *,
    greedy: bool = True,
    tolerance: float = 0.0,
    max_steps: int = 300,
) -> tuple[Clustering, Floats]:
    """The best run from k-means++ (`greedy`) or random rows, largest cluster first, and each start's inertia.

    Starts run on the sample. If that is not all the rows, only the best goes on to all of them.
    """
    count = min(n_clusters, len(sample.values))
    # Lloyd's pass picks out single rows, which is quickest where each is stored whole.
    few = Rows(np.ascontiguousarray(sample.values), sample.weights)
    draw = _drawn_centres(sample, count, greedy)

    def attempt(uniforms: Floats) -> Clustering:
        found = run(few, draw(uniforms), tolerance, max_steps)
        rows.on_pass()
        return found

    with one_thread(sample.values.size * count < 20_000):
        runs = parallel_map(attempt, list(random.random((n_starts, count, 2 + int(np.log(count))))))
        leaders = np.argsort([found.inertia for found in runs])[: _POLISHED * sample.complete]
        for place, found in zip(
            leaders, parallel_map(lambda at: _polished(few, runs[at], max_steps), list(leaders)), strict=True
        ):
            runs[place] = found
    if sample.complete or n_starts == 1:
        reached = np.array([found.inertia for found in runs])
    else:
        reached = inertias(rows, [found.centres for found in runs])
    winner = int(np.argmax(reached <= reached.min() * (1 + 1e-12)))
    best = runs[winner]
    if not sample.complete:
        # Repeated centres stand for rows that the sample may lack; being empty, they move to them.
        best = run(rows, np.resize(best.by_size, (n_clusters, rows.values.shape[1])), tolerance, max_steps)
    if sample.complete or not np.array_equal(best.by_size, best.centres):
        best = replace(run(rows, best.by_size, 0.0, 0), steps=best.steps, converged=best.converged)
    # Starts that ended where the winner did differ from it by the order of a sum alone.
    reached[np.abs(reached - best.inertia) <= 1e-12 * best.inertia] = reached[winner] = best.inertia
    return best, reached
