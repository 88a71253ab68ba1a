"""Sufficient statistics of a fixed size for the beta-binomial distribution.

With mean μ and dispersion γ = 1 / (α + β), k of n reads have the log-likelihood (Griffiths 1973)

    log C(n, k) + Σ_{i<k} log(μ + γi) + Σ_{i<n-k} log(1 - μ + γi) - Σ_{i<n} log(1 + γi).

Each term is smooth in log i whatever μ and γ are. So each sum is, to about seven digits, a weighted sum over
a few fixed nodes, and the nodes' weights add up over rows.
"""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.polynomial.chebyshev import chebpts1, chebvander

from bayesmix.runtime.arrays import Floats

_ERROR = 1e-7


class Quadrature(NamedTuple):
    """Σ_{i<count} f(i) is ``weights[count] @ f(nodes)``. The first node is 0."""

    nodes: Floats
    weights: Floats


@lru_cache(maxsize=4)
def quadrature(deepest: int) -> Quadrature:
    """The rule for counts up to `deepest`. It is exact where it takes every whole number as a node."""
    half = math.log(max(deepest, 2)) / 2
    # The terms' nearest singularity is at Im(log i) = π, which sets the rate of Chebyshev interpolation.
    size = math.ceil(-math.log(_ERROR) / math.asinh(math.pi / half))
    if deepest <= size + 1:
        return Quadrature(np.arange(deepest, dtype=float), np.tri(deepest + 1, deepest, -1))
    points, weights = chebpts1(size), np.zeros((deepest + 1, size + 1))
    steps = chebvander(np.log(np.arange(1, deepest)) / half - 1, size - 1)
    weights[1:, 0], weights[2:, 1:] = 1, (steps @ np.linalg.inv(chebvander(points, size - 1))).cumsum(axis=0)
    return Quadrature(np.append(0, np.exp(half * (points + 1))), weights)
