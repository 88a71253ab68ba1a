"""Independent Gaussian features for RPMM, on standardised values: the statistics are z and z²."""

import math

import numpy as np

from bayesmix.fitting.independent.kernels import averages
from bayesmix.fitting.independent.layout import FIRST, PRECISION, SECOND, SEEN, pad
from bayesmix.fitting.independent.model import Independent
from bayesmix.runtime.arrays import Floats
from bayesmix.runtime.compiled import kernel
from bayesmix.runtime.lanes import LANES, if_less, load, log, maximum, repeat, store, total

# Raw second moments of standardised values keep about four digits of a variance this small.
_LEAST_VARIANCE = 1e-12


@kernel
def encode(model: "Normal", values: Floats, size: int, cells: Floats) -> None:
    for at in range(0, size, LANES):
        x = load(values, at)
        z = if_less(x, math.inf, x, 0.0)
        store(if_less(x, math.inf, 1.0, 0.0), cells, SEEN, at)
        store(z, cells, FIRST, at)
        store(z * z, cells, SECOND, at)


@kernel
def estimate(model: "Normal", statistics: Floats, parameters: Floats) -> float:
    check = repeat(0.0)
    for j in range(0, statistics.shape[1], LANES):
        _, mean, square = averages(model, statistics, j)
        precision = 1.0 / maximum(square - mean * mean, 1.0 / load(model.ceilings, j))
        constant = 0.5 * (log(precision / (2 * math.pi)) - mean * mean * precision)
        store(constant - load(model.log_scales, j), parameters, SEEN, j)
        store(mean * precision, parameters, FIRST, j)
        store(-0.5 * precision, parameters, SECOND, j)
        store(precision, parameters, PRECISION, j)
        check += 0.0 * constant
    return total(check)


class Normal(Independent):
    """Gaussian components with a variance for each feature."""

    __slots__ = ()

    encode = encode
    estimate = estimate

    def means(self, parameters: Floats) -> Floats:
        return (parameters[..., FIRST, :] / parameters[..., PRECISION, :])[..., : self.n_features]


def normal_model(scales: Floats, steps: Floats) -> Normal:
    """Build the model of values that were recorded to `steps`, then centred and divided by `scales`.

    From a variance of step²/3 up, densities at the recorded values add up to 1/step, so ties gain
    nothing.
    """
    ceilings = pad(1 / np.clip((steps / scales) ** 2 / 3, _LEAST_VARIANCE, 1), 1.0)
    overall = np.outer([0.0, 1.0], np.ones(len(ceilings)))
    return Normal(len(scales), overall, ceilings, ceilings, pad(np.log(scales), 0.0), np.zeros(len(ceilings)))
