"""The E-step: one reading of a block of rows, a tile at a time, with no rows x components array.

EM, starts from labels, prediction, the Gibbs sampler and the gradient all go through `reduce`.
"""

from typing import Any, NamedTuple

import numpy as np
from numba.core import types
from numba.extending import overload, typeof_impl

from bayesmix.fitting.memberships import (
    ROW_WEIGHT,
    PerRow,
    from_labels,
    from_log_densities,
    noise_log_densities,
)
from bayesmix.fitting.model import COUNT, WEIGHT, Model, clusters_of, prepared
from bayesmix.runtime.arrays import Floats, Ints
from bayesmix.runtime.compiled import inner, ir_inline, kernel
from bayesmix.runtime.lanes import LANES, MARGIN, load, padded, repeat, total, workspace
from bayesmix.runtime.random import RandomState
from bayesmix.runtime.scratch import scratch

TILE = 256

NO_LABELS = np.empty(0, np.int64)


def _tile_rows() -> int:
    """Return the rows in a tile: as many as fit in the cache, or for NumPy enough to repay its calls."""
    return 64 * TILE


vars(_tile_rows)["is_inlined"] = True  # So that the cache notices a change in TILE.


@overload(_tile_rows, inline="always", jit_options={"_nrt": False}, strict=False)
def _compiled_tile_rows():  # type: ignore[no-untyped-def]
    return lambda: TILE


@ir_inline
def new_tile(block: "Block", n_components: int) -> tuple[Floats, Floats, Floats]:
    """Allocate a tile's features, its memberships and its row buffers."""
    n_rows, d = block.values.shape
    room = workspace(d + n_components + 3, n_rows if n_rows < _tile_rows() else _tile_rows())
    return room[:d], room[d : d + n_components], room[d + n_components :]


@kernel
def fill_tile(block: "Block", start: int, tile: Floats, row_buffers: Floats) -> int:
    """Copy in the rows from `start`, padded with rows of no weight. Returns how many are real."""
    stop = start + tile.shape[1] - MARGIN
    values, weights = block.values[start:stop], block.weights[start:stop]
    size, d = values.shape
    # Rows that are stored whole are turned a few at a time, while they are in the nearest cache.
    whole = size - size % 8 if values.strides[0] > values.strides[1] else 0
    for first in range(0, whole, 8):
        for j in range(d):
            source, target = values[first : first + 8, j], tile[j, first : first + 8]
            for row in range(8):
                target[row] = source[row]
    for j in range(d):
        source, target = values[whole:, j], tile[j, whole:]
        for row in range(size - whole):
            target[row] = source[row]
        for row in range(size, padded(size)):
            tile[j, row] = values[0, j]
    for row in range(size):
        row_buffers[ROW_WEIGHT, row] = weights[row]
    for row in range(size, padded(size)):
        row_buffers[ROW_WEIGHT, row] = 0.0
    return size


@kernel
def clear(statistics: Floats) -> None:
    flat = statistics.reshape(statistics.size)
    for index in range(len(flat)):
        flat[index] = 0.0


@kernel
def add_counts(membership: Floats, size: int, statistics: Floats) -> None:
    for k in range(len(statistics)):
        sums = repeat(0.0)
        for row in range(0, size, LANES):
            sums += load(membership, k, row)
        statistics[k, COUNT, 0] += total(sums)


@ir_inline
def joint_log_densities(
    model: Model, parameters: Floats, tile: Floats, size: int, random: RandomState, out: Floats
) -> Any:
    """Write log(weight x density) for the clusters and any noise. Returns the model's state for the tile."""
    k = len(parameters) and clusters_of(model, parameters)
    state = prepared(model, parameters[:k], tile, size, random)
    if k:
        model.log_densities(parameters[:k], state, size, out)
    if k < len(parameters):
        noise_log_densities(model.mixing.box, parameters[k, WEIGHT, 0], tile, size, out[k])
    return state


@kernel
def reduce(
    block: "Block",
    model: Model,
    parameters: Floats,
    hard: bool,
    random: RandomState,
    statistics: Floats,
    out: PerRow,
) -> tuple[float, float]:
    """Write the rows' `statistics`, unless that is empty. Returns the log-likelihood and the ICL penalty.

    Without parameters the block's labels give the memberships. See `from_log_densities` for the rest.
    """
    tile, membership, row_buffers = new_tile(block, len(parameters) or len(statistics))
    clear(statistics)
    start, log_likelihood, icl_penalty = 0, 0.0, 0.0
    while start < len(block.values):
        size = fill_tile(block, start, tile, row_buffers)
        state = joint_log_densities(model, parameters, tile, size, random, membership)
        if len(parameters):
            sums = from_log_densities(block.labels, start, size, membership, row_buffers, hard, random, out)
            log_likelihood, icl_penalty = log_likelihood + sums[0], icl_penalty + sums[1]
        else:
            from_labels(block.labels, start, size, membership, row_buffers)
        if len(statistics):
            k = clusters_of(model, statistics)
            model.accumulate(state, size, membership, statistics[:k])
            if k < len(statistics):
                add_counts(membership[k:], size, statistics[k:])
        start += size
    return log_likelihood, icl_penalty


@ir_inline
def only_log_densities(log_density: Floats) -> PerRow:
    """Results that ask for the rows' log densities alone or, if that array is empty, for nothing."""
    return PerRow(scratch((0,), np.int64), log_density, log_density[:0], scratch((0, 0)))


@inner
def e_step(
    block: Any, model: Model, parameters: Floats, hard: bool, statistics: Floats
) -> tuple[float, float]:
    """Run `reduce` for EM, which draws no labels and keeps no result for each row."""
    nothing = only_log_densities(scratch((0,)))
    return block.reduce(model, parameters, hard, scratch((0,), np.uint64), statistics, nothing)


class _Fields(NamedTuple):
    values: Floats
    weights: Floats
    labels: Ints = NO_LABELS


class Block(_Fields):
    """Rows that one thread reads: float64 values (rows, features), weights and any known labels."""

    __slots__ = ()

    reduce = reduce
    e_step = e_step


def give_one_type(block: type[Block], layout: str) -> None:
    """Give all such blocks one numba type whatever their strides and flags, so kernels compile once."""
    arrays = (types.float64, 2, layout), (types.float64, 1, "A"), (types.int64, 1, "A")
    kind = types.NamedTuple([types.Array(*array, readonly=True) for array in arrays], block)
    typeof_impl.register(block)(lambda value, context: kind)


give_one_type(Block, "A")
