"""The M-step and the draw of categorical columns."""

import math

from bayesmix.fitting.levels.kernels import LOG, OWN, log_prior, tally_with_prior
from bayesmix.fitting.levels.model import Levels
from bayesmix.fitting.model import OK, TOO_FEW_ROWS
from bayesmix.runtime.arrays import Floats
from bayesmix.runtime.compiled import inner, kernel
from bayesmix.runtime.random import RandomState, gamma
from bayesmix.runtime.scratch import scratch


@inner
def _set_shares(model: "Categorical", tallies: Floats, parameters: Floats) -> None:
    for k in range(len(tallies)):
        for j in range(len(model.starts) - 1):
            seen = 0.0
            for at in range(model.starts[j], model.starts[j + 1]):
                seen += tallies[k, at]
            for at in range(model.starts[j], model.starts[j + 1]):
                parameters[k, OWN, at] = probability = tallies[k, at] / seen + 1e-300
                parameters[k, LOG, at] = math.log(probability)


@kernel
def maximize(model: "Categorical", statistics: Floats, parameters: Floats) -> tuple[int, float]:
    tallies = scratch((len(statistics), len(model.levels)))
    if not tally_with_prior(model, statistics, parameters, tallies):
        return TOO_FEW_ROWS, 0.0
    _set_shares(model, tallies, parameters)
    return OK, log_prior(model, parameters)


@kernel
def draw(model: "Categorical", statistics: Floats, parameters: Floats, random: RandomState) -> None:
    """A Dirichlet draw for each component and column."""
    tallies = scratch((len(statistics), len(model.levels)))
    tally_with_prior(model, statistics, parameters, tallies)
    for k in range(len(tallies)):
        for at in range(tallies.shape[1]):
            tallies[k, at] = gamma(random, tallies[k, at]) + 1e-300
    _set_shares(model, tallies, parameters)


class Categorical(Levels):
    """Each level has a probability of its own in each component."""

    __slots__ = ()

    maximize = maximize
    draw = draw
