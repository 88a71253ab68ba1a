"""Random numbers for kernels, from a state that is passed as an argument.

The generator is Doty-Humphrey's SFC64, and its stream is that of ``np.random.SFC64``. A draw advances
the state in place, so each chain has its own, and no other code's random numbers are disturbed.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bayesmix.runtime.compiled import inlined, inner

type RandomState = NDArray[np.uint64]

# Up to this many trials, counting them one by one is faster than halving them.
_FEW_TRIALS = 24


def random_state(seed: Any) -> RandomState:
    """A new state, from a whole number or a ``SeedSequence``."""
    # The margins keep two threads' states off one cache line, for which every draw would contend.
    return np.pad(np.random.SFC64(seed).state["state"]["state"], 16)[16:-16]


NO_RANDOM = np.empty(0, np.uint64)  # For code that draws only if it is given a state.


def generator_from(random: RandomState) -> np.random.Generator:
    """NumPy's generator, for code that is not compiled. The state moves on, as it does in a draw."""
    generator = np.random.default_rng(random)
    random[:] = generator.integers(2**64, size=len(random), dtype=np.uint64)
    return generator


@inlined
def uniform(random: RandomState) -> float:
    """A draw strictly between 0 and 1, so that its logarithm and its log odds are finite."""
    a, b, c, counter = random[0], random[1], random[2], random[3]
    bits = a + b + counter
    random[0] = b ^ (b >> np.uint64(11))
    random[1] = c + (c << np.uint64(3))
    random[2] = ((c << np.uint64(24)) | (c >> np.uint64(40))) + bits
    random[3] = counter + np.uint64(1)
    return (np.int64(bits >> np.uint64(12)) + 0.5) * 2.0**-52


@inlined
def exponential(random: RandomState) -> float:
    """A draw with mean 1."""
    return -math.log(uniform(random))


@inner
def normal(random: RandomState) -> float:
    """A standard normal draw, as a ratio of uniforms within the quadratic bounds of Leva (1992)."""
    while True:
        u, v = uniform(random), 1.7156 * (uniform(random) - 0.5)
        x, y = u - 0.449871, abs(v) + 0.386595
        bound = x * x + y * (0.196 * y - 0.25472 * x)
        if bound < 0.27597 or (bound <= 0.27846 and v * v <= -4.0 * u * u * math.log(u)):
            return v / u


@inner
def gamma(random: RandomState, shape: float) -> float:
    """A draw with scale 1 (Marsaglia and Tsang 2000). A shape that is not positive and finite gives NaN."""
    if not 0.0 < shape < math.inf:
        return math.nan
    factor = 1.0
    if shape < 1.0:
        factor, shape = uniform(random) ** (1.0 / shape), shape + 1.0
    centre = shape - 1.0 / 3.0
    step = 1.0 / math.sqrt(9.0 * centre)
    while True:
        x, u = normal(random), uniform(random)
        cube = (1.0 + step * x) ** 3
        if cube > 0.0 and (
            u < 1.0 - 0.0331 * x**4 or math.log(u) < 0.5 * x * x + centre * (1.0 - cube + math.log(cube))
        ):
            return factor * centre * cube


@inner
def binomial(random: RandomState, trials: float, chance: float) -> float:
    """The successes in a whole number of trials.

    Each trial is a uniform draw that succeeds below `chance`. Their median is a beta draw, which
    settles half of them at once (Devroye 1986, X.4.3).
    """
    successes = 0.0
    while trials > _FEW_TRIALS and trials * chance > 1.0:
        rank = np.floor(0.5 * trials) + 1.0
        below = gamma(random, rank)
        median = below / (below + gamma(random, trials + 1.0 - rank))
        if median < chance:
            successes, trials, chance = successes + rank, trials - rank, (chance - median) / (1.0 - median)
        else:
            trials, chance = rank - 1.0, chance / median
    if trials <= _FEW_TRIALS:
        for _ in range(int(trials)):
            successes += uniform(random) < chance
        return successes
    # Successes are rare, so skip from one to the next: the gaps are geometric.
    while chance > 0.0:
        trials -= np.floor(exponential(random) / -math.log1p(-chance)) + 1.0
        if not trials >= 0.0:
            break
        successes += 1.0
    return successes


@inner
def von_mises(random: RandomState, concentration: float) -> float:
    """An angle about 0, by rejection from a wrapped Cauchy distribution (Best and Fisher 1979)."""
    if concentration < 1e-8:
        return math.pi * (2.0 * uniform(random) - 1.0)
    if not concentration < 1e6:  # The cosines below would round to 1, and the angle is all but normal.
        return normal(random) / math.sqrt(concentration)
    half = 0.5 / concentration
    r = half + math.sqrt(1.0 + half * half)
    while True:
        z = math.cos(math.pi * uniform(random))
        cosine = (1.0 + r * z) / (r + z)
        c, u = concentration * (r - cosine), uniform(random)
        if u < c * (2.0 - c) or math.log(c / u) + 1.0 >= c:
            return math.copysign(math.acos(max(-1.0, min(cosine, 1.0))), uniform(random) - 0.5)
