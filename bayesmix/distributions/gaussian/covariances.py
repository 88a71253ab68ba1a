"""The covariances of a family that best fit given scatters (Celeux and Govaert 1995).

Every function lowers Σₖ countₖ log|Σₖ| + tr(scatterₖ Σₖ⁻¹). Five families have no closed form.
They iterate to convergence from nothing, and take one round from an earlier estimate, which is
enough for EM to climb.
"""

import math

from bayesmix.distributions.gaussian.family import EQUAL, IDENTITY, VARYING, Family
from bayesmix.distributions.gaussian.layout import AXES, COVARIANCE, VARIANCES, log_volume, matrix_of
from bayesmix.runtime.arrays import Floats
from bayesmix.runtime.compiled import inner
from bayesmix.runtime.matrices import (
    add,
    align_axes,
    assign,
    change_basis,
    cholesky,
    compose,
    factorize,
    set_identity,
    trace,
    whitened_trace,
)
from bayesmix.runtime.scratch import scratch

_ROUNDS = 300


@inner
def _volumes_and_shapes(
    family: Family, counts: Floats, scatters: Floats, volumes: Floats, rounds: int, out: Floats
) -> None:
    """Write volume x shape to `out`. A shape is a matrix of determinant 1, diagonal or not."""
    n_components, lines, d = scatters.shape
    factor, spreads = scratch((lines, d)), scratch((n_components,))
    for _ in range(rounds):
        root = 1.0
        if family.shape == EQUAL:
            set_identity(out[0], 0.0)
            for k in range(n_components):
                add(out[0], 1.0 / volumes[k], scatters[k])
            root = math.exp(factorize(out[0], factor) / d)
        pooled_spread = pooled_count = 0.0
        for k in range(n_components):
            if family.shape == IDENTITY:
                spreads[k] = trace(scatters[k]) / d
            elif family.shape == EQUAL:
                spreads[k] = root * whitened_trace(scatters[k], factor) / d
            else:
                spreads[k] = math.exp(cholesky(scatters[k], factor) / d)
            pooled_spread += spreads[k]
            pooled_count += counts[k]
        settled = True
        # Backwards, since out[0] holds a shared shape until the end.
        for k in range(n_components - 1, -1, -1):
            volume = spreads[k] / counts[k] if family.volume == VARYING else pooled_spread / pooled_count
            if abs(volume - volumes[k]) > 1e-10 * volume:
                settled = False
            volumes[k] = volume
            if family.shape == IDENTITY:
                set_identity(out[k], volume)
            elif family.shape == EQUAL:
                assign(out[k], volume / root, out[0])
            else:
                assign(out[k], volume / spreads[k], scatters[k])
        if settled or family.shape != EQUAL or family.volume == EQUAL:
            return


@inner
def _principal_axes(matrix: Floats, axes: Floats, tolerance: float) -> None:
    """Diagonalise a stack of one matrix, given in the basis `axes`, with falling eigenvalues."""
    rising = scratch((1, len(axes)))
    for j in range(len(axes)):
        rising[0, j] = j
    for _ in range(_ROUNDS):
        if not align_axes(matrix, rising, axes) > tolerance:
            return


@inner
def estimate_covariances(family: Family, counts: Floats, scatters: Floats, parameters: Floats) -> None:
    """Write the covariances to `parameters`, using up `scatters`. A failure leaves NaN."""
    n_components, lines, d = scatters.shape
    fresh = parameters[0, VARIANCES, 0] == 0.0
    rounds = _ROUNDS if fresh else 1
    volumes = scratch((n_components,))
    for k in range(n_components):
        volumes[k] = 1.0 if fresh else math.exp(log_volume(parameters, k))

    if family.orientation == IDENTITY or family.orientation == family.shape:
        fitted = scratch((n_components, lines, d))
        _volumes_and_shapes(family, counts, scatters, volumes, rounds, fitted)
        for k in range(n_components):
            assign(matrix_of(parameters, k, COVARIANCE), 1.0, fitted[k])
        parameters[0, VARIANCES, 0] = 1.0
        return

    # The other four are diagonal families once each scatter is seen along its axes: its own
    # eigenvectors (EEV, VEV), or common axes that alternate with the variances (EVE, VVE).
    common = family.orientation == EQUAL
    work = scratch((2, d, d))
    if fresh:
        set_identity(work[0], 0.0)
        for k in range(n_components):
            set_identity(matrix_of(parameters, k, AXES), 1.0)
            add(work[0], 1.0, scatters[k])
        if common:
            _principal_axes(work[:1], matrix_of(parameters, 0, AXES), 1e-8)
    for k in range(n_components):
        axes = matrix_of(parameters, 0 if common else k, AXES)
        change_basis(scatters[k], axes, work[1])
        if not common:
            _principal_axes(scatters[k : k + 1], axes, 1e-8 if fresh else 0.03)

    along, variances = scratch((n_components, 1, d)), scratch((n_components, 1, d))
    precisions = scratch((n_components, d))
    turns = (_ROUNDS // 10 if fresh else 1) if common else 0
    while True:
        for k in range(n_components):
            for j in range(d):
                along[k, 0, j] = scatters[k, j, j]
        _volumes_and_shapes(family, counts, along, volumes, rounds, variances)
        if turns == 0:
            break
        for k in range(n_components):
            for j in range(d):
                precisions[k, j] = 1.0 / variances[k, 0, j]
        moved = align_axes(scatters, precisions, matrix_of(parameters, 0, AXES))
        turns = turns - 1 if moved > 1e-6 else 0
    for k in range(n_components):
        for j in range(d):
            parameters[k, VARIANCES, j] = variances[k, 0, j]
        axes = matrix_of(parameters, 0 if common else k, AXES)
        compose(variances[k, 0], axes, matrix_of(parameters, k, COVARIANCE))
