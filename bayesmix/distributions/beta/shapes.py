"""The beta distribution's statistics, log x and log(1 - x), and its shapes' estimates from them."""

import math
from typing import TYPE_CHECKING

from bayesmix.distributions.beta.special import digamma_trigamma, log_beta
from bayesmix.fitting.independent.kernels import averages
from bayesmix.fitting.independent.layout import FIRST, PRECISION, SECOND, SEEN
from bayesmix.runtime.arrays import Floats
from bayesmix.runtime.compiled import inlined, inner, kernel
from bayesmix.runtime.lanes import LANES, Lanes, exp, if_less, load, log, maximum, repeat, store, total

if TYPE_CHECKING:
    from bayesmix.distributions.beta.model import Beta

_MOST_STEPS = 50
# Newton's method squares its error, so a relative step this small leaves one of about 1e-9.
_LAST_STEP = 3e-5


@kernel
def encode(model: "Beta", values: Floats, size: int, cells: Floats) -> None:
    for at in range(0, size, LANES):
        x = load(values, at)
        seen = if_less(x, 2.0, 1.0, 0.0)
        x = if_less(0.0, x, if_less(x, 1.0, maximum(x, 1e-300), 1.0 - model.margin), model.margin)
        store(seen, cells, SEEN, at)
        store(seen * log(x), cells, FIRST, at)
        store(seen * log(1.0 - x), cells, SECOND, at)


@inlined
def _moved(shape: Lanes, step: Lanes) -> Lanes:
    """A step down is taken in 1/shape, which keeps the shape positive."""
    return if_less(step, 0.0, shape * shape / (shape - step), shape + step)


@inner
def solve(mean_log: Lanes, mean_log_rest: Lanes, ceiling: Lanes) -> tuple[Lanes, Lanes]:
    """The α and β that maximise α·mean_log + β·mean_log_rest - log B(α, β), with α + β ≤ ceiling."""
    # The start solves the likelihood equations with ψ(x) ≈ log(x - ½).
    low, high = exp(mean_log), exp(mean_log_rest)
    gap = maximum(1.0 - low - high, 0.5 * (low + high) / (ceiling - 1.0))
    a, b = 0.5 + 0.5 * low / gap, 0.5 + 0.5 * high / gap
    for _ in range(_MOST_STEPS):
        (psi_a, curve_a), (psi_b, curve_b) = digamma_trigamma(a), digamma_trigamma(b)
        psi, curve = digamma_trigamma(a + b)
        # The Hessian is diagonal plus a constant, so Newton's step is each shape's own step plus
        # its share of one correction. That also lets their sum stop at the ceiling.
        ease_a, ease_b = 1.0 / curve_a, 1.0 / curve_b
        own_a, own_b = (mean_log - psi_a + psi) * ease_a, (mean_log_rest - psi_b + psi) * ease_b
        rise, room = (own_a + own_b) / (1.0 - curve * (ease_a + ease_b)), ceiling - a - b
        correction = (if_less(rise, room, rise, room) - own_a - own_b) / (ease_a + ease_b)
        step_a, step_b = own_a + correction * ease_a, own_b + correction * ease_b
        a, b = _moved(a, step_a), _moved(b, step_b)
        unsettled = if_less(_LAST_STEP**2 * a * a, step_a * step_a, 1.0, 0.0)
        if total(if_less(_LAST_STEP**2 * b * b, step_b * step_b, 1.0, unsettled)) == 0.0:
            break
    return a, b


@inlined
def set_shapes(a: Lanes, b: Lanes, parameters: Floats, j: int) -> None:
    """Write one component's parameters from feature j on."""
    store(0.0 - log_beta(a, b), parameters, SEEN, j)
    store(a - 1.0, parameters, FIRST, j)
    store(b - 1.0, parameters, SECOND, j)
    store(a + b, parameters, PRECISION, j)


@kernel
def estimate(model: "Beta", statistics: Floats, parameters: Floats) -> float:
    log_prior = repeat(0.0)
    for j in range(0, statistics.shape[1], LANES):
        count, mean_log, mean_log_rest = averages(model, statistics, j)
        # The prior's term, -rate x (α + β), has the form of the data's, and shifts their means.
        rate = load(model.rates, j)
        a, b = solve(mean_log - rate / count, mean_log_rest - rate / count, load(model.ceilings, j))
        set_shapes(a, b, parameters, j)
        log_prior -= if_less(0.0, a, if_less(0.0, b, rate * (a + b), math.nan), math.nan)
    return total(log_prior)
