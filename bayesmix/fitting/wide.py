"""The pass for many independent features: a row at a time, with the lanes along its features.

A tile of 20,000 features would not fit in any cache. Here a row is encoded once, and is added only
to the components that it belongs to, which on wide data is usually one.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numba.core import types
from numba.extending import typeof_impl
from scipy.special import softmax

from bayesmix.distributions.independent.kernels import add_row, row_log_density
from bayesmix.distributions.independent.layout import SECOND
from bayesmix.distributions.independent.model import Independent
from bayesmix.fitting.dask_rows import as_rows
from bayesmix.fitting.e_step import ROW_WEIGHT, clear, normalize_memberships
from bayesmix.fitting.rows import Rows
from bayesmix.runtime.arrays import Floats, Ints
from bayesmix.runtime.compiled import inner, ir_inline, kernel
from bayesmix.runtime.lanes import workspace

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
def e_step(
    block: "WideBlock", model: Independent, parameters: Floats, hard: bool, statistics: Floats
) -> tuple[float, float]:
    cells, room = new_cells(model), workspace(len(parameters) + 3, 1)
    membership, row_buffers = room[3:], room[:3]
    clear(room)
    clear(statistics)
    log_likelihood = icl_penalty = 0.0
    for row in range(len(block.values)):
        encode_row(model, block.values[row], cells)
        for k in range(len(parameters)):
            membership[k, 0] = row_log_density(parameters[k], cells)
        row_buffers[ROW_WEIGHT, 0] = weight = block.weights[row]
        sums = normalize_memberships(membership, 1, row_buffers, hard)
        log_likelihood += sums[0]
        icl_penalty += sums[1]
        for k in range(len(parameters)):
            if membership[k, 0] > _NO_SHARE * weight:
                add_row(statistics[k], membership[k, 0], cells, statistics[k])
    return log_likelihood, icl_penalty


@kernel
def statistics_from_labels(block: "WideBlock", model: Independent, labels: Ints, statistics: Floats) -> None:
    cells = new_cells(model)
    for row in range(len(block.values)):
        if block.weights[row] > 0.0:
            encode_row(model, block.values[row], cells)
            add_row(statistics[labels[row]], block.weights[row], cells, statistics[labels[row]])


@kernel
def joint(block: Any, model: Independent, parameters: Floats, out: Floats) -> None:
    """Write log(weight x density) for each row and component."""
    cells = new_cells(model)
    for row in range(len(block.values)):
        encode_row(model, block.values[row], cells)
        for k in range(len(parameters)):
            out[row, k] = row_log_density(parameters[k], cells)


class _Fields(NamedTuple):
    values: Floats
    weights: Floats


class WideBlock(_Fields):
    """As `bayesmix.fitting.e_step.Block`, for values that are stored row by row."""

    __slots__ = ()

    e_step = e_step
    statistics_from_labels = statistics_from_labels

    def classify(self, model: Independent, parameters: Floats, *outputs: Any) -> None:
        logs = np.empty((len(self.values), len(parameters)))
        joint(self, model, parameters, logs)
        membership = softmax(logs, axis=1)
        icl_penalty = -np.log(membership.max(axis=1))
        found = logs.argmax(axis=1), logs.max(axis=1) + icl_penalty, icl_penalty, membership
        for out, result in zip(outputs, found, strict=True):
            out[:] = result[: len(out)]


_BLOCK_TYPE = types.NamedTuple(
    [types.Array(types.float64, 2, "C", readonly=True), types.Array(types.float64, 1, "A", readonly=True)],
    WideBlock,
)


@typeof_impl.register(WideBlock)
def _one_type_for_all_weights(value: WideBlock, context: Any) -> Any:
    return _BLOCK_TYPE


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
