"""What sampling asks of beta components: a Metropolis update of the shapes, and their gradient.

Given the labels, each feature's two shapes depend on three sums alone. Their proposal is built from
those sums, in u = log(α/β) and the precision φ = α + β: φ is nearly gamma, so its cube root is
nearly normal (Wilson and Hilferty 1931), and u is nearly normal given φ. Logistic draws stand in for
both normals, since the proposal's tails must be the heavier.
"""

import math
from typing import TYPE_CHECKING

from bayesmix.distributions.beta.shapes import set_shapes, solve
from bayesmix.distributions.beta.special import digamma_trigamma, log_beta
from bayesmix.fitting.independent.kernels import cell_log_densities
from bayesmix.fitting.independent.layout import FIRST, PRECISION, SECOND, SEEN
from bayesmix.runtime.arrays import Floats
from bayesmix.runtime.compiled import inner, kernel
from bayesmix.runtime.lanes import LANES, Lanes, exp, if_less, load, log, maximum, repeat, store, total
from bayesmix.runtime.random import RandomState, uniform
from bayesmix.runtime.scratch import scratch

if TYPE_CHECKING:
    from bayesmix.distributions.beta.model import Beta

_PROPOSALS = 2
# The scale of the logistic distribution that is nearest to a standard normal.
_LOGISTIC = 0.6

# The centre of u, its slope in log φ, its information, the part of that which grows with φ, φ at
# the mode, the mean of φ, and the centre and scale of the cube root of φ over that mean.
type Proposal = tuple[Lanes, Lanes, Lanes, Lanes, Lanes, Lanes, Lanes, Lanes]
type Sums = tuple[Lanes, Lanes, Lanes]


@inner
def _proposal(count: Lanes, first: Lanes, second: Lanes) -> Proposal:
    """From the mode of α·first + β·second - count·log B(α, β), and the curvature there."""
    a, b = solve(first / count, second / count, repeat(1e9))
    mode = a + b
    curve_a, curve_b, curve = digamma_trigamma(a)[1], digamma_trigamma(b)[1], digamma_trigamma(mode)[1]
    m = a * b / mode
    information, cross = count * m * m * (curve_a + curve_b), count * m * (a * curve_a - b * curve_b)
    slope = 0.0 - cross / information
    sharpness = count * (a * a * curve_a + b * b * curve_b - mode * mode * curve) + slope * cross
    # The change of variables adds log α + log β, which tilts both.
    tilt, information = (b - a) / mode, information + 2.0 * m / mode
    shape = sharpness + 1.5 + slope * tilt
    centre, growing = log(a / b) + tilt / information, m / (m + 0.5)
    scale = _LOGISTIC / 3.0 * exp(-0.5 * log(shape))
    return centre, slope, information, growing, mode, mode * shape / sharpness, 1.0 - 1.0 / (9 * shape), scale


@inner
def _given_precision(proposal: Proposal, precision: Lanes) -> tuple[Lanes, Lanes]:
    """The centre of u, and the logarithm of its scale."""
    centre, slope, information, growing, mode = proposal[:5]
    ratio = precision / mode
    return centre + slope * log(ratio), math.log(_LOGISTIC) - 0.5 * log(
        information * (1.0 + growing * (ratio - 1.0))
    )


@inner
def _log_logistic(z: Lanes) -> Lanes:
    size = maximum(z, 0.0 - z)
    return 0.0 - size - 2.0 * log(1.0 + exp(0.0 - size))


@inner
def conditional(model: "Beta", statistics: Floats, j: int) -> tuple[Sums, Proposal]:
    """One component's sums from feature j on, with the prior's part, and the proposal for them."""
    seen, rate = load(statistics, SEEN, j), load(model.rates, j)
    first, second = load(statistics, FIRST, j) - rate, load(statistics, SECOND, j) - rate
    # Features that no row shows, padding among them, have no mode. Any proposal serves them.
    proposal = _proposal(
        if_less(0.0, seen, seen, 1.0), if_less(0.0, seen, first, -1.0), if_less(0.0, seen, second, -1.0)
    )
    return (seen, first, second), proposal


@inner
def shapes_at(proposal: Proposal, of_root: Lanes, of_u: Lanes) -> tuple[Lanes, Lanes]:
    """The shapes that two standard logistic values stand for."""
    root = proposal[6] + proposal[7] * of_root
    precision = maximum(proposal[5] * root * root * root, 1e-100)
    centre, log_scale = _given_precision(proposal, precision)
    odds = exp(centre + exp(log_scale) * of_u)
    return precision * odds / (1.0 + odds), precision / (1.0 + odds)


@inner
def appraise(sums: Sums, proposal: Proposal, a: Lanes, b: Lanes) -> tuple[Lanes, Lanes, Lanes]:
    """log(posterior / proposal) at these shapes, and the values that `shapes_at` turns into them."""
    log_a, log_b, log_root = log(a), log(b), log((a + b) / proposal[5]) / 3.0
    centre, log_scale = _given_precision(proposal, a + b)
    of_root = (exp(log_root) - proposal[6]) / proposal[7]
    of_u = (log_a - log_b - centre) * exp(0.0 - log_scale)
    proposed = _log_logistic(of_root) + log_root - log(proposal[7]) + _log_logistic(of_u) - log_scale
    ratio = a * sums[1] + b * sums[2] - sums[0] * log_beta(a, b) + log_a + log_b - proposed
    # The parameters hold shape - 1, in which a smaller shape than this would be lost.
    return if_less(1e-12, a, if_less(1e-12, b, ratio, -math.inf), -math.inf), of_root, of_u


@inner
def draw_shapes(model: "Beta", statistics: Floats, parameters: Floats, random: RandomState) -> None:
    """Update one component."""
    uniforms = scratch((3, LANES))
    for j in range(0, statistics.shape[1], LANES):
        sums, proposal = conditional(model, statistics, j)
        a, b = load(parameters, FIRST, j) + 1.0, load(parameters, SECOND, j) + 1.0
        standing = appraise(sums, proposal, a, b)[0]
        for _ in range(_PROPOSALS):
            for lane in range(LANES):
                for line in range(3):
                    uniforms[line, lane] = uniform(random) if j + lane < model.n_features else 0.5
            p, q = load(uniforms, 0, 0), load(uniforms, 1, 0)
            new_a, new_b = shapes_at(proposal, log(p / (1.0 - p)), log(q / (1.0 - q)))
            ratio, bar = appraise(sums, proposal, new_a, new_b)[0], standing + log(load(uniforms, 2, 0))
            a, b = if_less(bar, ratio, new_a, a), if_less(bar, ratio, new_b, b)
            standing = if_less(bar, ratio, ratio, standing)
        # Without rows the prior is all there is, and it is drawn directly.
        seen, rate = sums[0], load(model.rates, j)
        a = if_less(0.0, seen, a, if_less(0.0, rate, 2e-12 - log(load(uniforms, 0, 0)) / rate, 1.0))
        b = if_less(0.0, seen, b, if_less(0.0, rate, 2e-12 - log(load(uniforms, 1, 0)) / rate, 1.0))
        set_shapes(a, b, parameters, j)


@kernel
def complete(model: "Beta", parameters: Floats) -> bool:
    faults = repeat(0.0)
    for k in range(len(parameters)):
        for j in range(0, parameters.shape[2], LANES):
            a, b = load(parameters, k, FIRST, j) + 1.0, load(parameters, k, SECOND, j) + 1.0
            store(0.0 - log_beta(a, b), parameters, k, SEEN, j)
            store(a + b, parameters, k, PRECISION, j)
            faults += if_less(0.0, a, if_less(0.0, b, if_less(a + b, 1e30, 0.0, 1.0), 1.0), 1.0)
    return total(faults) == 0.0


@kernel
def score(model: "Beta", statistics: Floats, parameters: Floats, values: Floats, gradient: Floats) -> None:
    for k in range(len(parameters)):
        sums = repeat(0.0)
        for j in range(0, parameters.shape[2], LANES):
            sums += cell_log_densities(parameters[k], statistics[k], j)
            seen, psi = load(statistics, k, SEEN, j), digamma_trigamma(load(parameters, k, PRECISION, j))[0]
            for line in range(FIRST, SECOND + 1):
                own = digamma_trigamma(load(parameters, k, line, j) + 1.0)[0]
                store(load(statistics, k, line, j) - seen * (own - psi), gradient, k, line, j)
        values[k] = total(sums)
