"""Where things are in a Gaussian mixture's arrays.

A *matrix* takes d lines, or one line, its diagonal, in the diagonal families.

========== ====================================================================================
statistics count, mean, and the matrix of scatter about that mean
parameters weight, log density at the mean, mean, variances along the axes, and three matrices:
           the covariance, its factor (the inverse of its lower Cholesky factor) and the axes
========== ====================================================================================

A model may keep up to two lines of its own after the parameters.
"""

import math

import numpy as np

from bayesmix.fitting import moments
from bayesmix.runtime.arrays import Floats
from bayesmix.runtime.compiled import inlined, ir_inline

MEAN, SCATTER = moments.MEAN, moments.SCATTER

LOG_PEAK = 2
VARIANCES = 3
MATRICES = 4
COVARIANCE, FACTOR, AXES = range(3)


@ir_inline
def matrix_of(parameters: Floats, k: int, which: int) -> Floats:
    """A view of component k's `COVARIANCE`, `FACTOR` or `AXES`."""
    lines = (parameters.shape[1] - MATRICES) // 3
    return parameters[k, MATRICES + which * lines : MATRICES + (which + 1) * lines]


@inlined
def log_volume(parameters: Floats, k: int) -> float:
    """log |Σ| / d."""
    return -2.0 * parameters[k, LOG_PEAK, 0] / parameters.shape[2] - math.log(2.0 * math.pi)


def stored_matrices(parameters: Floats, which: int) -> Floats:
    """A view of every component's `COVARIANCE`, `FACTOR` or `AXES`."""
    lines = (parameters.shape[-2] - MATRICES) // 3
    return parameters[..., MATRICES + which * lines : MATRICES + (which + 1) * lines, :]


def as_square(matrices: Floats) -> Floats:
    """Stored matrices as d x d."""
    lines, d = matrices.shape[-2:]
    return matrices if lines == d else matrices * np.eye(d)


def diagonals(matrices: Floats) -> Floats:
    """The diagonals of stored matrices, (..., d)."""
    return matrices[..., 0, :] if matrices.shape[-2] == 1 else matrices.diagonal(0, -2, -1)


def as_stored(matrices: Floats, lines: int) -> Floats:
    """Matrices with the given number of lines, 1 or d."""
    return diagonals(matrices)[..., None, :] if lines == 1 else as_square(matrices)
