"""log Γ and its first two derivatives on `Lanes`, to about 1e-12.

Each steps up by six with Γ(x + 6) = x(x + 1)…(x + 5) Γ(x), and there takes Stirling's series.
"""

import math

from bayesmix.runtime.compiled import inner
from bayesmix.runtime.lanes import Lanes, log


@inner
def log_gamma(x: Lanes) -> Lanes:
    y, z = x * (x + 5.0), x + 6.0
    r = 1.0 / z
    s = r * r
    series = 1 / 12 - s * (1 / 360 - s * (1 / 1260 - s * (1 / 1680 - s * (1 / 1188 - s * (691 / 360360)))))
    stirling = (z - 0.5) * log(z) - z + 0.5 * math.log(2 * math.pi) + r * series
    return stirling - log(y * (y + 4.0) * (y + 6.0))


@inner
def digamma_trigamma(x: Lanes) -> tuple[Lanes, Lanes]:
    # The product of the six factors is a cubic in y, and the steps add derivatives of its logarithm.
    y, slope, z = x * (x + 5.0), 2.0 * x + 5.0, x + 6.0
    inverse = 1.0 / (y * (y + 4.0) * (y + 6.0))
    rise = (3.0 * y + 20.0) * y + 24.0
    first = rise * slope * inverse
    second = first * first - ((6.0 * y + 20.0) * slope * slope + 2.0 * rise) * inverse
    r = 1.0 / z
    s = r * r
    di = 1 / 12 - s * (1 / 120 - s * (1 / 252 - s * (1 / 240 - s * (1 / 132 - s * (691 / 32760)))))
    tri = 1 / 6 - s * (1 / 30 - s * (1 / 42 - s * (1 / 30 - s * (5 / 66 - s * (691 / 2730)))))
    return log(z) - 0.5 * r - s * di - first, r + s * (0.5 + r * tri) + second


@inner
def log_beta(a: Lanes, b: Lanes) -> Lanes:
    return log_gamma(a) + log_gamma(b) - log_gamma(a + b)
