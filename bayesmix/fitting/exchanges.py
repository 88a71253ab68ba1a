"""A start for wide rows, in which single rows have changed component.

EM seldom moves a row there, since the row's own pull on its component outweighs the evidence. So
each move is judged with both components estimated afresh, as in Hartigan's k-means.
"""

import math
from typing import Any

import numpy as np

from bayesmix.fitting.em import Fit
from bayesmix.fitting.independent.kernels import add_row, cell_log_densities
from bayesmix.fitting.independent.model import Independent
from bayesmix.fitting.model import COUNT
from bayesmix.fitting.rows import Rows
from bayesmix.fitting.wide import encode_row, joint, new_cells
from bayesmix.runtime.arrays import Floats, Ints
from bayesmix.runtime.compiled import inner, kernel
from bayesmix.runtime.lanes import LANES, repeat, total
from bayesmix.runtime.scratch import scratch

# Only the rows with the least lead over their second-best component are tried.
_ROWS_TRIED = 24
_ROUNDS = 3


@inner
def _fitted_log_likelihood(model: Independent, statistics: Floats, work: Floats) -> float:
    """A group's part of the classification log-likelihood."""
    count, sums = statistics[COUNT, 0], repeat(0.0)
    log_prior = model.estimate(statistics, work)
    for j in range(0, statistics.shape[1], LANES):
        sums += cell_log_densities(work, statistics, j)
    return total(sums) + log_prior + count * math.log(count)


@kernel
def _exchange(model: Independent, values: Floats, weights: Floats, homes: Ints, statistics: Floats) -> int:
    """Move each row between its two `homes` for as long as that gains. Returns the moves made."""
    n_components, lines, d = statistics.shape
    cells, work, trial = new_cells(model), scratch((lines + 1, d)), scratch((2, lines, d))
    scores, moves = scratch((n_components,)), 0
    for k in range(n_components):
        scores[k] = _fitted_log_likelihood(model, statistics[k], work)
    for _ in range(_ROUNDS):
        before = moves
        for row in range(len(values)):
            here, there, weight = homes[row, 0], homes[row, 1], weights[row]
            if statistics[here, COUNT, 0] - weight < model.least_count:
                continue
            encode_row(model, values[row], cells)
            add_row(statistics[here], -weight, cells, trial[0])
            add_row(statistics[there], weight, cells, trial[1])
            left = _fitted_log_likelihood(model, trial[0], work)
            joined = _fitted_log_likelihood(model, trial[1], work)
            if left + joined > scores[here] + scores[there] + 1e-3:
                add_row(statistics[here], -weight, cells, statistics[here])
                add_row(statistics[there], weight, cells, statistics[there])
                scores[here], scores[there], homes[row, 0], homes[row, 1] = left, joined, there, here
                moves += 1
        if moves == before:
            break
    return moves


def closest_calls(model: Any, rows: Rows, parameters: Floats, count: int) -> tuple[Ints, Ints, Ints]:
    """Return all labels, the `count` rows with the least log odds for theirs, and those rows' top two."""
    logs = np.empty((len(rows.values), len(parameters)))
    rows.each_block(model, len(parameters), lambda block, place: joint(block, model, parameters, logs[place]))
    homes = np.argsort(-logs, axis=1)[:, :2]
    first, second = np.take_along_axis(logs, homes, axis=1).T
    closest = np.argsort(np.where(rows.weights > 0.01, first - second, np.inf))[:count]
    return homes[:, 0].copy(), closest, homes[closest]


def exchanges(fit: Fit, rows: Rows) -> list[Floats]:
    """A stack of that one start, or none if the rows are not wide or no move gains."""
    if not (rows.wide and isinstance(fit.model, Independent)) or len(fit.parameters) < 2:
        return []
    labels, tried, homes = closest_calls(fit.model, rows, fit.parameters, _ROWS_TRIED)
    statistics = rows.statistics_from_labels(fit.model, labels, len(fit.parameters))
    moves = _exchange(fit.model, rows.values[tried], rows.weights[tried], homes, statistics)
    return [statistics[None]] if moves else []
