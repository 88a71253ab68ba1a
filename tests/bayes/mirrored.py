"""Tables on which a mixture of any distribution has two modes of known mass.

The columns are two halves, and each half divides the rows in its own way. The table holds each row's mirror
image, with the halves exchanged, so the two divisions have equal mass under a symmetric prior. One more row
then tilts the odds by the ratio of its predictive density to its image's. Plain sweeps in one mode give that.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit, logsumexp

import bayesmix as bm
from bayesmix.bayes.gibbs import Chains
from bayesmix.bayes.pointwise import Pointwise
from bayesmix.bayes.target import target_of
from bayesmix.data.coverage import joined
from tests.bayes.exact import PRIOR


class Case(NamedTuple):
    cells: Callable  # Random cells, given an array of their sides, 0 or 1, and a generator.
    prior: Any
    family: str | None = None
    width: int = 2  # Of a half.
    size: int = 48


def _apart(sides, random):
    return random.normal(7 * sides - 3.5)


_FLAT, _BETA = {"concentration": 1}, bm.BetaPrior(precision=10, concentration=1)
_NAMED = {f"gaussian_{name}": getattr(PRIOR, name) for name in ("mean", "shrinkage", "dof", "scale")}
CASES = {
    "student": Case(lambda sides, random: 8 * sides - 4 + random.standard_t(4, sides.shape), PRIOR, "VVI"),
    "ordinal": Case(lambda sides, random: random.binomial(4, 0.12 + 0.76 * sides), _FLAT, width=3),
    "count": Case(lambda sides, random: random.poisson(2 + 16 * sides), _FLAT),
    "censored": Case(lambda sides, random: np.minimum(_apart(sides, random), 4), PRIOR, "VVI"),
    "piled": Case(
        lambda sides, random: np.where(random.random(sides.shape) < 0.1, -9, _apart(sides, random)),
        _FLAT | _NAMED,
        "VVI",
    ),
    "factor": Case(
        lambda sides, random: random.normal(
            2.5 * sides - 1.25 + random.normal(0, 2, (len(sides), 1)) * np.resize([1, -1], 8)
        ),
        _FLAT | {"shrinkage": 0.2, "loading_shrinkage": 0.2, "scale": 2.0},
        "EE1",
        width=4,
    ),
    "beta": Case(lambda sides, random: random.beta(3 + 3 * sides, 6 - 3 * sides), _BETA, width=20, size=240),
    "beta_binomial": Case(
        lambda sides, random: joined(
            random.binomial(20, random.beta(2 + 10 * sides, 12 - 10 * sides)), np.full(sides.shape, 20)
        ),
        _BETA,
    ),
}


def _mirror(rows):
    return np.roll(rows, rows.shape[-1] // 2, axis=-1)


def two_modes(distribution):
    """A fit in one mode, its rows, both modes' labels, and the first mode's share, which is about 0.7."""
    cells, prior, family, width, size = CASES[distribution]
    random, sides = np.random.default_rng(0), np.repeat([[0, 0], [0, 1], [1, 0], [1, 1]], size // 8, axis=0)
    X, extra = cells(sides.repeat(width, axis=1), random), cells(np.zeros((200, 2 * width), int), random)
    X, extra, sides = (np.vstack([part, _mirror(part)]) for part in (X, extra, sides))

    def fitted(rows, labels):
        return bm.Mixture(2, distribution=distribution, family=family, init=labels).fit(rows)

    target = target_of(fitted(X, sides[:, 0]), X, prior, None)
    draws = Chains(target, 1, 0).advance(1600, 1)[0, 100:]
    found = logsumexp(Pointwise(target.model, draws, extra.astype(float)).log_densities(), axis=0)
    shares = expit(found - _mirror(found))
    best = np.abs(shares - 0.7).argmin()
    X, sides = np.vstack([X, extra[best]]), np.vstack([sides, [0, 0]])
    return fitted(X, sides[:, 0]), X, sides.T, shares[best]
