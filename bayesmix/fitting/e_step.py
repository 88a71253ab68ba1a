"""The pass: one reading of a block of rows, a tile at a time, with no rows x components array."""

from typing import Any, NamedTuple

import numpy as np
from numba.core import types
from numba.extending import typeof_impl

from bayesmix.distributions.base import Model
from bayesmix.distributions.traits import prepared
from bayesmix.runtime.arrays import Floats, Ints
from bayesmix.runtime.compiled import inner, ir_inline, kernel
from bayesmix.runtime.lanes import (
    LANES,
    exp,
    if_less,
    load,
    log,
    maximum,
    padded,
    repeat,
    store,
    total,
    workspace,
)

TILE = 256

# Lines of the `row_buffers` that go with a tile.
ROW_WEIGHT, TOP, EXCESS = range(3)


@ir_inline
def new_tile(block: "Block", n_components: int) -> tuple[Floats, Floats, Floats]:
    """Room for a tile's features, its memberships and its notes."""
    n_rows, d = block.values.shape
    room = workspace(d + n_components + 3, n_rows if n_rows < TILE else TILE)
    return room[:d], room[d : d + n_components], room[d + n_components :]


@inner
def fill_tile(block: "Block", start: int, tile: Floats, row_buffers: Floats) -> int:
    """Copy in the rows from `start`, padded with rows of no weight. Returns how many are real."""
    values, weights = block.values[start : start + TILE], block.weights[start : start + TILE]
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


@inner
def normalize_memberships(
    membership: Floats, size: int, row_buffers: Floats, hard: bool
) -> tuple[float, float]:
    """Turn log(weight x density) into memberships times the row's weight: the E-step.

    A row's log density is its notes TOP + EXCESS, and its largest membership is exp(-EXCESS).
    Returns the weighted sums of the log density and of EXCESS.
    """
    tops = excesses = repeat(0.0)
    for row in range(0, size, LANES):
        top = repeat(-1e300)
        for k in range(len(membership)):
            top = maximum(load(membership, k, row), top)
        density = repeat(0.0)
        for k in range(len(membership)):
            term = exp(maximum(load(membership, k, row), -1e300) - top)
            store(term, membership, k, row)
            density += term
        weight = load(row_buffers, ROW_WEIGHT, row)
        if hard:
            left = weight
            for k in range(len(membership)):
                taken = if_less(load(membership, k, row), 1.0, 0.0, left)
                store(taken, membership, k, row)
                left -= taken
        else:
            scale = weight / density
            for k in range(len(membership)):
                store(load(membership, k, row) * scale, membership, k, row)
        excess = log(density)
        store(top, row_buffers, TOP, row)
        store(excess, row_buffers, EXCESS, row)
        tops += weight * top
        excesses += weight * excess
    return total(tops + excesses), total(excesses)


@inner
def clear(statistics: Floats) -> None:
    flat = statistics.reshape(statistics.size)
    for index in range(len(flat)):
        flat[index] = 0.0


@kernel
def e_step(
    block: "Block", model: Model, parameters: Floats, hard: bool, statistics: Floats
) -> tuple[float, float]:
    """Write the rows' statistics. Returns the log-likelihood and -Σ log(largest membership)."""
    tile, membership, row_buffers = new_tile(block, len(parameters))
    clear(statistics)
    log_likelihood = icl_penalty = 0.0
    for start in range(0, len(block.values), TILE):
        size = fill_tile(block, start, tile, row_buffers)
        ready = prepared(model, parameters, tile, size, None)
        model.log_densities(parameters, ready, size, membership)
        sums = normalize_memberships(membership, size, row_buffers, hard)
        log_likelihood += sums[0]
        icl_penalty += sums[1]
        model.accumulate(ready, size, membership, statistics)
    return log_likelihood, icl_penalty


@kernel
def statistics_from_labels(block: "Block", model: Model, labels: Ints, statistics: Floats) -> None:
    """Add the rows to the statistics of the components that `labels` names."""
    tile, membership, row_buffers = new_tile(block, len(statistics))
    for start in range(0, len(block.values), TILE):
        size = fill_tile(block, start, tile, row_buffers)
        for k in range(len(membership)):
            for row in range(0, size, LANES):
                store(repeat(0.0), membership, k, row)
        for row in range(size):
            membership[labels[start + row], row] = row_buffers[ROW_WEIGHT, row]
        model.accumulate(prepared(model, statistics[:0], tile, size, None), size, membership, statistics)


@kernel
def classify(
    block: "Block",
    model: Model,
    parameters: Floats,
    labels: Ints,
    log_density: Floats,
    icl_penalty: Floats,
    out: Floats,
) -> None:
    """Write each row's likeliest component, log density, -log(largest membership) and memberships.

    An output of length 0 is skipped.
    """
    tile, membership, row_buffers = new_tile(block, len(parameters))
    for start in range(0, len(block.values), TILE):
        size = fill_tile(block, start, tile, row_buffers)
        for row in range(0, size, LANES):
            store(repeat(1.0), row_buffers, ROW_WEIGHT, row)
        model.log_densities(parameters, prepared(model, parameters, tile, size, None), size, membership)
        normalize_memberships(membership, size, row_buffers, False)
        for row in range(size if len(log_density) else 0):
            log_density[start + row] = row_buffers[TOP, row] + row_buffers[EXCESS, row]
        for row in range(size if len(icl_penalty) else 0):
            icl_penalty[start + row] = row_buffers[EXCESS, row]
        for row in range(size if len(out) else 0):
            for k in range(len(membership)):
                out[start + row, k] = membership[k, row]
        if len(labels):
            for row in range(0, size, LANES):
                best = label = repeat(0.0)
                for k in range(len(membership)):
                    share = load(membership, k, row)
                    label = if_less(best, share, k, label)
                    best = maximum(best, share)
                store(label, row_buffers, TOP, row)
            for row in range(size):
                labels[start + row] = np.int64(row_buffers[TOP, row])


class _Fields(NamedTuple):
    values: Floats
    weights: Floats


class Block(_Fields):
    """Rows that one thread reads: float64 values (rows, features) and weights, in any layout."""

    __slots__ = ()

    e_step = e_step
    statistics_from_labels = statistics_from_labels
    classify = classify


_BLOCK_TYPE = types.NamedTuple(
    [types.Array(types.float64, dimensions, "A", readonly=True) for dimensions in (2, 1)], Block
)


@typeof_impl.register(Block)
def _one_type_for_every_layout(value: Block, context: Any) -> Any:
    return _BLOCK_TYPE
