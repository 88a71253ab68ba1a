"""The mean and the variance of each missing cell, given its row, under correlated Gaussian components."""

import math
from typing import Any

import numpy as np

from bayesmix.distributions.gaussian.gaps import END, FIRST, WIDTH, Gaps, batch_width
from bayesmix.fitting.bounds import check_arrays
from bayesmix.fitting.e_step import TILE, Block, clear, fill_tile, joint_log_densities, new_tile
from bayesmix.fitting.memberships import normalize_memberships
from bayesmix.fitting.model import CENTRE, LOG_WIDTH
from bayesmix.fitting.rows import Rows
from bayesmix.runtime.arrays import Floats
from bayesmix.runtime.compiled import inner, kernel
from bayesmix.runtime.lanes import LANES
from bayesmix.runtime.scratch import scratch


@inner
def _cell_moments(gaps: Gaps, box: Floats, k: int, out: Floats) -> None:
    """Write each missing cell's conditional mean and variance in component k, which may be the noise."""
    for p in range(len(gaps.patterns)):
        width, first, side = gaps.patterns[p, WIDTH], gaps.patterns[p, FIRST], batch_width(gaps, p // LANES)
        for cell in range(first, gaps.patterns[p, END]):
            if k < len(gaps.parameters):
                entry = gaps.batches[p // LANES] + (cell - first) % width * (side + 1)
                out[0, cell], out[1, cell] = gaps.means[k, cell], gaps.covariances[k, entry, p % LANES]
            else:
                j = gaps.columns[cell]
                out[0, cell], out[1, cell] = box[CENTRE, j], math.exp(2.0 * box[LOG_WIDTH, j]) / 12.0


@kernel
def _impute(block: Block, model: Any, parameters: Floats, means: Floats, variances: Floats) -> None:
    tile, membership, row_buffers = new_tile(block, len(parameters))
    for start in range(0, len(block.values), TILE):
        size = fill_tile(block, start, tile, row_buffers)
        gaps = joint_log_densities(model, parameters, tile, size, scratch((0,), np.uint64), membership)
        normalize_memberships(membership, size, row_buffers)
        own, pooled = scratch((2, len(gaps.rows))), scratch((3, len(gaps.rows)))
        clear(pooled)
        mass, mean, scatter = pooled[0], pooled[1], pooled[2]
        for k in range(len(parameters)):
            _cell_moments(gaps, model.mixing.box, k, own)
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


def missing_moments(model: Any, parameters: Floats, rows: Rows) -> tuple[Floats, Floats]:
    """The means and the variances, each (n, d), with zeros in the observed cells. Rows must weigh 1."""
    check_arrays(model := model.exact(), rows.values, parameters)
    means, variances = np.zeros((2, *rows.values.shape))
    rows.each_block(
        model, len(parameters), lambda block, at: _impute(block, model, parameters, means[at], variances[at])
    )
    return means, variances
