"""The pass for many independent features: a row at a time, with the lanes along its features.

A tile of 20,000 features would not fit in any cache. Here a row is encoded once, and is added only
to the components that it belongs to, which on wide data is usually one.
"""

import math
from typing import Any

import numpy as np

from bayesmix.fitting.dask_rows import as_rows
from bayesmix.fitting.e_step import Block, clear, give_one_type
from bayesmix.fitting.independent.kernels import add_row, row_log_density
from bayesmix.fitting.independent.layout import SECOND
from bayesmix.fitting.independent.model import Independent
from bayesmix.fitting.memberships import ROW_WEIGHT, PerRow, from_labels, from_log_densities
from bayesmix.fitting.rows import Rows
from bayesmix.runtime.arrays import Floats
from bayesmix.runtime.compiled import inner, ir_inline, kernel
from bayesmix.runtime.lanes import workspace
from bayesmix.runtime.random import RandomState

WIDE_FEATURES = 32
# A smaller share of a row changes no digit of a component's statistics.
_NO_SHARE = 1e-18


@ir_inline
def new_cells(model: Independent) -> Floats:
    """Room for an encoded row. Its first line takes the values themselves."""
    cells = workspace(SECOND + 1, len(model.ceilings))
    for j in range(model.n_features, cells.shape[1]):
        cells[0, j] = math.nan
    return cells


@inner
def encode_row(model: Independent, values: Floats, cells: Floats) -> None:
    line = cells[0]
    for j in range(len(values)):
        line[j] = values[j]
    model.encode(line, len(model.ceilings), cells)


@kernel
def reduce(
    block: "WideBlock",
    model: Independent,
    parameters: Floats,
    hard: bool,
    random: RandomState,
    statistics: Floats,
    out: PerRow,
) -> tuple[float, float]:
    """As `bayesmix.fitting.e_step.reduce`, with tiles of one row."""
    cells, room = new_cells(model), workspace((len(parameters) or len(statistics)) + 3, 1)
    membership, row_buffers = room[3:], room[:3]
    clear(room)
    clear(statistics)
    log_likelihood = icl_penalty = 0.0
    for row in range(len(block.values)):
        row_buffers[ROW_WEIGHT, 0] = weight = block.weights[row]
        if weight == 0.0 and len(statistics):
            continue
        encode_row(model, block.values[row], cells)
        if len(parameters):
            for k in range(len(parameters)):
                membership[k, 0] = row_log_density(parameters[k], cells)
            sums = from_log_densities(block.labels, row, 1, membership, row_buffers, hard, random, out)
            log_likelihood, icl_penalty = log_likelihood + sums[0], icl_penalty + sums[1]
        else:
            from_labels(block.labels, row, 1, membership, row_buffers)
        for k in range(len(statistics)):
            if membership[k, 0] > _NO_SHARE * weight:
                add_row(statistics[k], membership[k, 0], cells, statistics[k])
    return log_likelihood, icl_penalty


@kernel
def joint(block: Any, model: Independent, parameters: Floats, out: Floats) -> None:
    """Write log(weight x density) for each row and component."""
    cells = new_cells(model)
    for row in range(len(block.values)):
        encode_row(model, block.values[row], cells)
        for k in range(len(parameters)):
            out[row, k] = row_log_density(parameters[k], cells)


class WideBlock(Block):
    """A block whose values are stored row by row."""

    __slots__ = ()

    reduce = reduce  # type: ignore[assignment]


give_one_type(WideBlock, "C")


class WideRows(Rows):
    """Rows of many independent features on one scale."""

    block = WideBlock
    grain = 64
    wide = True

    def __init__(self, values: Floats, *rest: Any, **named: Any) -> None:
        super().__init__(np.ascontiguousarray(values), *rest, **named)


def independent_rows(values: Floats, weights: Floats) -> Rows:
    """The rows, read in the way that is quicker for their shape."""
    return as_rows(values, weights, WideRows if values.shape[1] >= WIDE_FEATURES else Rows)
