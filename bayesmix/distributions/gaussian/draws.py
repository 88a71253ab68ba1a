"""A Gaussian mixture's means and covariances, drawn given its statistics (Bensmail et al. 1997).

With the means integrated out, the covariances have the density Π |Σₖ|^(-countₖ/2) exp(-tr(scatterₖ
Σₖ⁻¹)/2) over the family's invariant measure: the function that the M-step maximises.
"""

import math
from typing import TYPE_CHECKING

from bayesmix.distributions.gaussian.estimates import add_prior, complete_component
from bayesmix.distributions.gaussian.family import EQUAL, IDENTITY, VARYING, Family
from bayesmix.distributions.gaussian.layout import (
    AXES,
    COVARIANCE,
    FACTOR,
    MEAN,
    SCATTER,
    VARIANCES,
    log_volume,
    matrix_of,
)
from bayesmix.fitting.model import COUNT
from bayesmix.runtime.arrays import Floats, Ints
from bayesmix.runtime.compiled import inner, kernel
from bayesmix.runtime.matrices import (
    add,
    assign,
    change_basis,
    cholesky,
    compose,
    factorize,
    set_identity,
    trace,
    turn,
    turning_cost,
    whitened_trace,
)
from bayesmix.runtime.random import RandomState, gamma, normal, uniform, von_mises
from bayesmix.runtime.scratch import scratch

if TYPE_CHECKING:
    from bayesmix.distributions.gaussian.model import Gaussian


@inner
def _chi_squared(random: RandomState, dof: float) -> float:
    return 2.0 * gamma(random, 0.5 * dof)


@inner
def _inverse_wishart(random: RandomState, dof: float, scale: Floats, out: Floats) -> None:
    """By Bartlett's decomposition. For a diagonal, each entry is an inverse gamma."""
    lines, d = scale.shape
    if lines == 1:
        for j in range(d):
            out[0, j] = scale[0, j] / _chi_squared(random, dof)
        return
    # With scale = L Lᵀ and a Wishart draw BᵀB, B lower triangular, the draw is (L B⁻¹)(L B⁻¹)ᵀ.
    root = scratch((d, d))
    cholesky(scale, root)
    for j in range(d):
        root[j, j] = 1.0 / root[j, j]
    for j in range(d - 1, -1, -1):
        pivot = 1.0 / math.sqrt(_chi_squared(random, dof - (d - 1 - j)))
        for m in range(j + 1, d):
            entry = normal(random)
            for i in range(m, d):
                root[i, j] -= root[i, m] * entry
        for i in range(j, d):
            root[i, j] *= pivot
    for i in range(d):
        for j in range(i + 1):
            value = 0.0
            for m in range(j + 1):
                value += root[i, m] * root[j, m]
            out[i, j] = out[j, i] = value


@inner
def _own_shape(random: RandomState, scatter: Floats, volume: float, shape: Floats) -> float:
    """A Metropolis step for a shape of determinant 1, given the volume. Returns tr(scatter shape⁻¹).

    With t that trace, the target is exp(-t / 2 volume), and an inverse Wishart draw scaled to
    determinant 1 has the density t^(-dof d / 2). The dof make the two agree where t is typical.
    """
    lines, d = scatter.shape
    proposal, factor = scratch((lines, d)), scratch((lines, d))
    free = d - 1 if lines == 1 else d * (d + 1) // 2 - 1
    dof = math.exp(cholesky(scatter, factor) / d) / volume + free / d
    if lines > 1 and dof < d:
        dof = d
    factorize(shape, factor)
    current = whitened_trace(scatter, factor)
    for _ in range(2):
        _inverse_wishart(random, dof, scatter, proposal)
        root = math.exp(factorize(proposal, factor) / d)
        proposed = root * whitened_trace(scatter, factor)
        odds = 0.5 * (dof * d * math.log(proposed / current) - (proposed - current) / volume)
        if math.log(uniform(random)) < odds:
            assign(shape, 1.0 / root, proposal)
            current = proposed
    return current


@inner
def _volumes_and_shapes(
    random: RandomState,
    family: Family,
    counts: Floats,
    scatters: Floats,
    volumes: Floats,
    matrices: Floats,
) -> None:
    """Update `matrices`, which hold volume x shape."""
    n_components, lines, d = scatters.shape
    pooled, factor, traces = scratch((lines, d)), scratch((lines, d)), scratch((n_components,))
    count = 0.0
    for k in range(n_components):
        count += counts[k]
    if family.shape == VARYING and family.volume == VARYING:
        for k in range(n_components):
            _inverse_wishart(random, counts[k], scatters[k], matrices[k])
        return
    if family.shape == EQUAL:
        # The shared matrix is drawn with a free scale, which the volumes then take up.
        set_identity(pooled, 0.0)
        for k in range(n_components):
            add(pooled, 1.0 / volumes[k], scatters[k])
        _inverse_wishart(random, count, pooled, matrices[0])
        factorize(matrices[0], factor)

    pooled_trace = 0.0
    for k in range(n_components):
        if family.shape == IDENTITY:
            set_identity(matrices[k], 1.0)
            traces[k] = trace(scatters[k])
        elif family.shape == EQUAL:
            assign(matrices[k], 1.0, matrices[0])
            traces[k] = whitened_trace(scatters[k], factor)
        else:
            assign(matrices[k], 1.0 / volumes[k], matrices[k])
            traces[k] = _own_shape(random, scatters[k], volumes[0], matrices[k])
        pooled_trace += traces[k]
    volume = pooled_trace / _chi_squared(random, count * d)
    for k in range(n_components):
        if family.volume == VARYING:
            volume = traces[k] / _chi_squared(random, counts[k] * d)
        assign(matrices[k], volume, matrices[k])


@inner
def _volumes(
    random: RandomState, family: Family, counts: Floats, scatters: Floats, volumes: Floats, matrices: Floats
) -> None:
    """Update the volumes alone. Done before `_volumes_and_shapes`, it makes that scan a palindrome."""
    factor, traces, d = scratch(scatters[0].shape), scratch((len(counts),)), scatters.shape[2]
    count = pooled_trace = 0.0
    for k in range(len(counts)):
        factorize(matrices[k], factor)
        traces[k] = whitened_trace(scatters[k], factor)
        count, pooled_trace = count + counts[k], pooled_trace + traces[k]
    growth = pooled_trace / _chi_squared(random, count * d)
    for k in range(len(counts)):
        if family.volume == VARYING:
            growth = traces[k] / _chi_squared(random, counts[k] * d)
        assign(matrices[k], growth, matrices[k])
        volumes[k] *= growth


@inner
def _draw_axes(
    random: RandomState, scatters: Floats, precisions: Floats, axes: Floats, backward: bool
) -> None:
    """Turn each pair of axes by an angle from its exact conditional: twice it is von Mises."""
    last = len(axes) - 1
    for first in range(last):
        for second in range(first + 1 if backward else last - first):
            p, q = (last - 1 - first, last - second) if backward else (first, first + 1 + second)
            a, b = turning_cost(scatters, precisions, p, q)
            double = von_mises(random, 0.5 * math.sqrt(a * a + b * b))
            angle = 0.5 * (math.atan2(b, a) + double)
            turn(scatters, axes, p, q, math.cos(angle), math.sin(angle))


@inner
def _draw_covariances(
    random: RandomState,
    family: Family,
    counts: Floats,
    scatters: Floats,
    parameters: Floats,
    reversible: bool,
) -> None:
    n_components, lines, d = scatters.shape
    direct = family.orientation == IDENTITY or family.orientation == family.shape
    volumes, matrices = scratch((n_components,)), scratch((n_components, lines if direct else 1, d))
    for k in range(n_components):
        volumes[k] = math.exp(log_volume(parameters, k))
        current = matrix_of(parameters, k, COVARIANCE) if direct else parameters[k, VARIANCES : VARIANCES + 1]
        assign(matrices[k], 1.0, current)
    if direct:
        if reversible:
            _volumes(random, family, counts, scatters, volumes, matrices)
        _volumes_and_shapes(random, family, counts, scatters, volumes, matrices)
        for k in range(n_components):
            assign(matrix_of(parameters, k, COVARIANCE), 1.0, matrices[k])
        return

    common = family.orientation == EQUAL
    precisions, along, work = scratch((n_components, d)), scratch((n_components, 1, d)), scratch((d, d))
    for k in range(n_components):
        change_basis(scatters[k], matrix_of(parameters, 0 if common else k, AXES), work)
    # The axes come first and then the variances. A reversible scan runs backward half of the time.
    backward = reversible and uniform(random) < 0.5
    for stage in range(2):
        for k in range(n_components):
            for j in range(d):
                precisions[k, j], along[k, 0, j] = 1.0 / matrices[k, 0, j], scatters[k, j, j]
        if stage == backward:
            for k in range(1 if common else n_components):
                stop = n_components if common else k + 1
                _draw_axes(
                    random, scatters[k:stop], precisions[k:stop], matrix_of(parameters, k, AXES), backward
                )
            continue
        if reversible:
            _volumes(random, family, counts, along, volumes, matrices)
        _volumes_and_shapes(random, family, counts, along, volumes, matrices)
    for k in range(n_components):
        assign(parameters[k, VARIANCES : VARIANCES + 1], 1.0, matrices[k])
        axes = matrix_of(parameters, 0 if common else k, AXES)
        compose(matrices[k, 0], axes, matrix_of(parameters, k, COVARIANCE))


@kernel
def draw(model: "Gaussian", statistics: Floats, parameters: Floats, random: RandomState) -> None:
    draw_scaled(model, statistics, statistics, parameters, random, False)


@kernel
def draw_reversibly(model: "Gaussian", statistics: Floats, parameters: Floats, random: RandomState) -> None:
    """As `draw`, by a scan that satisfies detailed balance."""
    draw_scaled(model, statistics, statistics, parameters, random, True)


@inner
def draw_scaled(
    model: "Gaussian",
    rows: Floats,
    statistics: Floats,
    parameters: Floats,
    random: RandomState,
    reversible: bool,
) -> None:
    """The draw for the statistics that `maximize_scaled` takes."""
    n_components, lines, d = statistics.shape
    counts, scatters = scratch((n_components,)), scratch((n_components, lines - SCATTER, d))
    add_prior(model, rows, statistics, counts, scatters, parameters)
    _draw_covariances(random, model.family, counts, scatters, parameters, reversible)
    noise = scratch((d,))
    for k in range(n_components):
        complete_component(parameters, k)
        factor, spread = (
            matrix_of(parameters, k, FACTOR),
            1.0 / math.sqrt(statistics[k, COUNT, 0] + model.shrinkage),
        )
        for i in range(d):
            line = i if len(factor) > 1 else 0
            value = normal(random)
            for j in range(line):
                value -= factor[i, j] * noise[j]
            noise[i] = value / factor[line, i]
            parameters[k, MEAN, i] += spread * noise[i]


@inner
def draw_copies(
    random: RandomState,
    root: Floats,
    copies: float,
    mass: float,
    columns: Ints,
    values: Floats,
    scatter: Floats,
) -> None:
    """Draw some cells of `copies` equal rows, about `values` and with the covariance root · rootᵀ.

    Their mean goes to `values`, and their scatter about it, a Wishart draw (Bartlett), to `scatter`.
    Where a copy has that covariance over u, both are weighted by u, and `mass` is the sum of u.
    """
    width = len(values)
    for b in range(width):
        noise = normal(random) / math.sqrt(mass)
        for a in range(b, width):
            values[a] += root[a, b] * noise
    if copies < 2.0:
        return
    step = scratch((width,))
    for line in range(min(width, int(copies) - 1)):
        for a in range(width):
            step[a] = 0.0
        for b in range(line, width):
            noise = normal(random)
            if b == line:
                noise = math.sqrt(_chi_squared(random, copies - 1.0 - line))
            for a in range(b, width):
                step[a] += root[a, b] * noise
        for a in range(width):
            for b in range(width):
                scatter[columns[a] if len(scatter) > 1 else 0, columns[b]] += step[a] * step[b]
