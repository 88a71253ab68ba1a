"""Metropolis moves that take a row to another component, and carry both components' shapes along.

With many features the shapes drawn from a row's label hold that label in place, and plain Gibbs
takes thousands of sweeps to move even a row that belongs to either side. A transfer keeps each
pair of shapes at the same point of its proposal while the sums behind the proposal change, so it is
accepted at about the odds of the two labels with the shapes integrated out.

``model.held`` has the statistics of each row that gets such moves. The sweep leaves those rows out,
and their labels are drawn here.
"""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from bayesmix.distributions.beta.draws import appraise, conditional, draw_shapes, shapes_at
from bayesmix.distributions.beta.shapes import set_shapes
from bayesmix.fitting.e_step import Block
from bayesmix.fitting.exchanges import closest_calls
from bayesmix.fitting.independent.kernels import add_row, row_log_density
from bayesmix.fitting.independent.layout import FIRST, SECOND, SEEN
from bayesmix.fitting.model import COUNT, WEIGHT, n_noise
from bayesmix.fitting.rows import Rows, labelled_statistics
from bayesmix.fitting.wide import WideRows
from bayesmix.runtime.arrays import Floats, Ints
from bayesmix.runtime.compiled import inner, kernel
from bayesmix.runtime.lanes import LANES, load, repeat, total
from bayesmix.runtime.random import RandomState, exponential, uniform
from bayesmix.runtime.scratch import scratch

if TYPE_CHECKING:
    from bayesmix.distributions.beta.model import Beta

# Places in a held row's line of counts: its two components, and its chance of a try in each sweep.
HOME, OTHER, CHANCE = range(1, 4)
_ROWS_TRIED = 64
_LEAST_LOG_ODDS = -12.0


@inner
def _carry(model: "Beta", statistics: Floats, change: float, row: Floats, old: Floats, new: Floats) -> float:
    """Write a component's shapes once it gains or loses a row. Returns its part of the log odds."""
    after, gain = scratch(statistics.shape), repeat(0.0)
    add_row(statistics, change, row, after)
    for j in range(0, statistics.shape[1], LANES):
        sums, proposal = conditional(model, statistics, j)
        before, of_root, of_u = appraise(
            sums, proposal, load(old, FIRST, j) + 1.0, load(old, SECOND, j) + 1.0
        )
        sums, proposal = conditional(model, after, j)
        a, b = shapes_at(proposal, of_root, of_u)
        gain += appraise(sums, proposal, a, b)[0] - before
        set_shapes(a, b, new, j)
    return total(gain) + change * math.log(old[WEIGHT, 0])


@kernel
def transfer_odds(model: "Beta", statistics: Floats, parameters: Floats, out: Floats) -> None:
    """Write the log odds of each held row's transfer from home, where `statistics` has it."""
    moved = scratch(parameters.shape[1:])
    for index in range(len(model.held)):
        row = model.held[index]
        out[index] = 0.0
        for side in range(2):
            k = int(row[COUNT, HOME + side])
            out[index] += _carry(model, statistics[k], 2.0 * side - 1.0, row, parameters[k], moved)


@kernel
def draw(model: "Beta", statistics: Floats, parameters: Floats, random: RandomState) -> None:
    """Label and transfer the held rows, count them in `statistics`, and update the shapes."""
    held, n_components = model.held, len(parameters)
    sums, moved = scratch(statistics.shape), scratch((2,) + parameters.shape[1:])
    labels = scratch((len(held),), np.int64)
    for k in range(n_components):
        add_row(statistics[k], 0.0, statistics[k], sums[k])
    for index in range(len(held)):
        best, labels[index] = -math.inf, 0
        for k in range(n_components):
            noisy = row_log_density(parameters[k], held[index]) - math.log(exponential(random))
            if noisy > best:
                best, labels[index] = noisy, k
        add_row(sums[labels[index]], 1.0, held[index], sums[labels[index]])

    for index in range(len(held)):
        row, here = held[index], labels[index]
        home, other = int(row[COUNT, HOME]), int(row[COUNT, OTHER])
        if (here != home and here != other) or uniform(random) >= row[COUNT, CHANCE]:
            continue
        pair, log_odds = (here, home + other - here), 0.0
        for side in range(2):
            k = pair[side]
            log_odds += _carry(model, sums[k], 2.0 * side - 1.0, row, parameters[k], moved[side])
        for side in range(2 if log_odds > -exponential(random) else 0):
            k = pair[side]
            add_row(sums[k], 2.0 * side - 1.0, row, sums[k])
            for line in range(SEEN, parameters.shape[1]):
                for j in range(parameters.shape[2]):
                    parameters[k, line, j] = moved[side, line, j]

    for k in range(n_components):
        draw_shapes(model, sums[k], parameters[k], random)
        statistics[k, COUNT, 0] = sums[k, COUNT, 0]


@kernel
def _carry_all(model: "Beta", statistics: Floats, changes: Floats, old: Floats, new: Floats) -> float:
    log_odds = 0.0
    for k in range(len(old)):
        log_odds += _carry(model, statistics[k], 1.0, changes[k], old[k], new[k])
    return log_odds


@dataclass(frozen=True)
class Carrier:
    """Transfers many rows at once. Annealing would need more steps than there are features."""

    model: "Beta"
    anneals = False

    def reallocate(
        self, blocks: tuple[Block, Block, Block], shares: Floats, parameters: Floats, random: RandomState
    ) -> float:
        """As described in `bayesmix.fitting.model.Model.for_annealing`."""
        model, k = self.model, len(parameters)
        staying, leaving, joining = (
            labelled_statistics(model, k + n_noise(model), None, block, block.labels) for block in blocks
        )
        return _carry_all(model, staying + leaving, joining - leaving, parameters.copy(), parameters)


def doubtful_rows(model: "Beta", rows: Rows, parameters: Floats) -> tuple[Ints, Floats]:
    """The rows that a transfer might move: their places, and their entries for ``model.held``."""
    labels, tried, homes = closest_calls(model, rows, parameters, _ROWS_TRIED)
    whole = rows.weights[tried] >= 1
    tried, homes = tried[whole], homes[whole]
    own, log_odds = WideRows(rows.values[tried], np.ones(len(tried))), np.empty(len(tried))
    held = own.statistics_from_labels(model, np.arange(len(tried)), len(tried))
    held[:, COUNT, HOME : OTHER + 1] = homes
    transfer_odds(
        model._replace(held=held),
        rows.statistics_from_labels(model, labels, len(parameters)),
        parameters,
        log_odds,
    )
    kept = log_odds > _LEAST_LOG_ODDS
    # Effort goes where moves succeed. One try costs about as much as updating a component.
    chances = np.clip(30 * np.exp(log_odds[kept].clip(max=0) / 2), 0.02, 1)
    held[kept, COUNT, CHANCE] = chances / max(1, chances.sum() / (2 * len(parameters)))
    return tried[kept], held[kept]
