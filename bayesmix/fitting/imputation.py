"""The mean and the variance of each missing cell, given its row, under a mixture."""

from typing import Any

import numpy as np

from bayesmix.distributions.traits import prepared
from bayesmix.fitting.bounds import check_arrays
from bayesmix.fitting.e_step import ROW_WEIGHT, TILE, Block, clear, fill_tile, new_tile, normalize_memberships
from bayesmix.fitting.rows import Rows
from bayesmix.runtime.arrays import Floats
from bayesmix.runtime.compiled import kernel
from bayesmix.runtime.lanes import LANES, repeat, store
from bayesmix.runtime.scratch import scratch


@kernel
def _impute(block: Block, model: Any, parameters: Floats, means: Floats, variances: Floats) -> None:
    tile, membership, row_buffers = new_tile(block, len(parameters))
    for start in range(0, len(block.values), TILE):
        size = fill_tile(block, start, tile, row_buffers)
        for row in range(0, size, LANES):
            store(repeat(1.0), row_buffers, ROW_WEIGHT, row)
        gaps = prepared(model, parameters, tile, size, None)
        model.log_densities(parameters, gaps, size, membership)
        normalize_memberships(membership, size, row_buffers, False)
        own, pooled = scratch((2, len(gaps.rows))), scratch((3, len(gaps.rows)))
        clear(pooled)
        mass, mean, scatter = pooled[0], pooled[1], pooled[2]
        for k in range(len(parameters)):
            model.cell_moments(gaps, k, own[0], own[1])
            for cell in range(len(gaps.rows)):
                share = membership[k, gaps.rows[cell]]
                if share > 0.0:
                    gap, part = own[0, cell] - mean[cell], share / (mass[cell] + share)
                    scatter[cell] += share * own[1, cell] + part * mass[cell] * gap * gap
                    mean[cell] = (1.0 - part) * mean[cell] + part * own[0, cell]
                    mass[cell] += share
        for cell in range(len(gaps.rows)):
            if gaps.rows[cell] < size:
                place = start + gaps.rows[cell], gaps.columns[cell]
                means[place], variances[place] = mean[cell], scatter[cell]


def impute(model: Any, parameters: Floats, rows: Rows) -> tuple[Floats, Floats]:
    """The rows with their missing cells at their means, and each cell's standard deviation."""
    check_arrays(model := model.exact(), rows.values, parameters)
    means, variances = np.array(rows.values, order="C"), np.zeros(rows.values.shape)
    rows.each_block(
        model,
        len(parameters),
        lambda block, place: _impute(block, model, parameters, means[place], variances[place]),
    )
    return means, np.sqrt(variances, out=variances)
