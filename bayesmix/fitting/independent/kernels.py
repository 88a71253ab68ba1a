"""The pass and the M-step, for any distribution that can `encode` cells and `estimate` a component."""

import math
from typing import TYPE_CHECKING

from bayesmix.fitting.independent.layout import FIRST, PRECISION, SECOND, SEEN
from bayesmix.fitting.model import COUNT, OK, SINGULAR, SPURIOUS, TIED, TOO_FEW_ROWS, WEIGHT, n_noise
from bayesmix.runtime.arrays import Floats
from bayesmix.runtime.compiled import inlined, inner, kernel
from bayesmix.runtime.lanes import LANES, Lanes, load, maximum, padded, repeat, store, total, workspace

if TYPE_CHECKING:
    from bayesmix.fitting.independent.model import Independent

# A component is spurious if it has less weight than this and 1% of the pooled variance.
_SMALL_COUNT = 6.5
_THIN = math.log(100)


@kernel
def log_densities(model: "Independent", parameters: Floats, tile: Floats, size: int, out: Floats) -> None:
    cells = workspace(SECOND + 1, size)
    for k in range(len(parameters)):
        log_weight = repeat(math.log(parameters[k, WEIGHT, 0]))
        for row in range(0, size, LANES):
            store(log_weight, out, k, row)
    for j in range(len(tile)):
        model.encode(tile[j], padded(size), cells)
        for k in range(len(parameters)):
            constant, first, second = (
                parameters[k, SEEN, j],
                parameters[k, FIRST, j],
                parameters[k, SECOND, j],
            )
            for row in range(0, size, LANES):
                term = constant * load(cells, SEEN, row) + first * load(cells, FIRST, row)
                store(load(out, k, row) + (term + second * load(cells, SECOND, row)), out, k, row)


@kernel
def accumulate(model: "Independent", tile: Floats, size: int, membership: Floats, statistics: Floats) -> None:
    cells = workspace(SECOND + 1, size)
    for j in range(len(tile)):
        model.encode(tile[j], padded(size), cells)
        for k in range(len(statistics)):
            count = seen = first = second = repeat(0.0)
            for row in range(0, size, LANES):
                weight = load(membership, k, row)
                count += weight
                seen += weight * load(cells, SEEN, row)
                first += weight * load(cells, FIRST, row)
                second += weight * load(cells, SECOND, row)
            if j == 0:
                statistics[k, COUNT, 0] += total(count)
            statistics[k, SEEN, j] += total(seen)
            statistics[k, FIRST, j] += total(first)
            statistics[k, SECOND, j] += total(second)


@inlined
def cell_log_densities(component: Floats, cells: Floats, j: int) -> Lanes:
    """The log densities of an encoded row's cells from feature j on, under one component."""
    return (
        load(component, SEEN, j) * load(cells, SEEN, j)
        + load(component, FIRST, j) * load(cells, FIRST, j)
        + load(component, SECOND, j) * load(cells, SECOND, j)
    )


@inner
def row_log_density(component: Floats, cells: Floats) -> float:
    """log(weight x density) of an encoded row under one component."""
    sums = repeat(0.0)
    for j in range(0, component.shape[1], LANES):
        sums += cell_log_densities(component, cells, j)
    return math.log(component[WEIGHT, 0]) + total(sums)


@inlined
def add_row(statistics: Floats, weight: float, cells: Floats, out: Floats) -> None:
    """Write one component's statistics with an encoded row added to them."""
    out[COUNT, 0] = statistics[COUNT, 0] + weight
    for line in range(SEEN, SECOND + 1):
        for j in range(0, statistics.shape[1], LANES):
            store(load(statistics, line, j) + weight * load(cells, line, j), out, line, j)


@kernel
def merge(model: "Independent", statistics: Floats, other: Floats) -> None:
    for k in range(len(statistics)):
        for line in range(SECOND + 1):
            for j in range(statistics.shape[2]):
                statistics[k, line, j] += other[k, line, j]


@inlined
def averages(model: "Independent", statistics: Floats, j: int) -> tuple[Lanes, Lanes, Lanes]:
    """A component's count of cells and the means of their two statistics, from feature j on.

    One cell gives no spread, and two a wild one. What missing cells leave short of three is made up
    from all rows. A component of two rows is left at two.
    """
    seen = load(statistics, SEEN, j)
    count = maximum(seen, min(max(statistics[COUNT, 0], 2.0), 3.0))
    first = load(statistics, FIRST, j) + (count - seen) * load(model.overall, 0, j)
    second = load(statistics, SECOND, j) + (count - seen) * load(model.overall, 1, j)
    return count, first / count, second / count


@kernel
def maximize(model: "Independent", statistics: Floats, parameters: Floats) -> tuple[int, float]:
    for k in range(len(statistics)):
        if not statistics[k, COUNT, 0] >= model.least_count:
            return TOO_FEW_ROWS, 0.0
    log_prior = 0.0
    for k in range(len(statistics)):
        log_prior += model.estimate(statistics[k], parameters[k])
    return (SINGULAR, 0.0) if math.isnan(log_prior) else (OK, log_prior)


@kernel
def check_degeneracy(model: "Independent", statistics: Floats, parameters: Floats) -> int:
    """Find components that rest on tied values in every feature, and small ones that are very thin."""
    n_components, d = len(parameters), model.n_features
    for k in range(n_components if n_components + n_noise(model) > 1 else 0):
        j = 0
        while j < d and parameters[k, PRECISION, j] > 0.999 * model.collapse[j]:
            j += 1
        if j == d:
            return TIED
        thinness = 0.0
        for j in range(d if statistics[k, COUNT, 0] < _SMALL_COUNT else 0):
            pooled = 0.0
            for other in range(n_components):
                pooled += parameters[other, WEIGHT, 0] / parameters[other, PRECISION, j]
            thinness += math.log(pooled * parameters[k, PRECISION, j])
        if thinness > d * _THIN:
            return SPURIOUS
    return OK


@kernel
def fisher_norm(model: "Independent", change: Floats, parameters: Floats) -> float:
    """Encoded cells have no units, so plain squares serve."""
    length = 0.0
    for k in range(len(change)):
        squares = repeat(0.0)
        for line in range(SEEN, SECOND + 1):
            for j in range(0, change.shape[2], LANES):
                squares += load(change, k, line, j) * load(change, k, line, j)
        length += total(squares) / parameters[k, WEIGHT, 0]
    return length
