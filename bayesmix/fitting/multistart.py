"""EM for one model from many starts.

The search, recursive partitioning, the likelihood-ratio test and the check for rival modes all use
this routine. Each says what the starts may be made from (`Origins`) and how many it wants (`Plan`).
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from bayesmix.fitting import neighbours
from bayesmix.fitting.em import Fit, Rules, multistart_em
from bayesmix.fitting.exchanges import exchanges
from bayesmix.fitting.partitions import Partitions
from bayesmix.fitting.rows import Rows
from bayesmix.runtime.arrays import Floats
from bayesmix.runtime.threads import parallel_map


class Plan(NamedTuple):
    """How many starts of each kind a round has, and how many rounds there are."""

    standard: bool = False  # Whether the first round has the hierarchies' cuts and the widest-axis splits.
    drawn: int = 0  # Partitions about random centres.
    splits: int = 0  # Random cuts of each component of the fit with one fewer.
    insertions: int = 0  # New components at rows that the fit with one fewer explains badly.
    relocations: int = 0  # Moves of a component of the best fit so far, of each of two kinds.
    exchanges: bool = False  # Whether single wide rows of the best fit so far may change component.
    rounds: int = 1  # The most rounds. They end with the first that gains nothing.


class Origins(NamedTuple):
    """What starts can be made from. A kind of start whose origin is absent is left out."""

    n_components: int
    random: np.random.Generator
    partitions: Partitions | None = None
    fit: Fit | None = None  # The best fit so far.
    fewer: Fit | None = None  # A fit with one component fewer.
    given: Sequence[Floats] = ()  # Stacks of starts for the first round.


def _starts(model: Any, rows: Rows, origins: Origins, plan: Plan) -> list[Floats]:
    k, random, partitions, fit, fewer, given = origins
    stacks = list(given)
    if partitions is not None:
        labels = partitions.standard(k, random) if plan.standard else []
        if labels := labels + partitions.drawn(k, plan.drawn, random):
            stacks.append(partitions.statistics(model, labels, k, rows.total))
    if fit is not None and plan.exchanges:
        stacks += exchanges(fit, rows)
    if fit is not None and plan.relocations:
        stacks.append(neighbours.relocations(fit, rows, plan.relocations, random))
    if fewer is not None and plan.standard:
        stacks.append(neighbours.splits(fewer))
    if fewer is not None and plan.insertions:
        spread = () if plan.standard else (random.uniform(0.7, 1.3),)
        stacks.append(neighbours.insertions(fewer, rows, plan.insertions, *spread))
    if fewer is not None and plan.splits:
        stacks.append(neighbours.splits(fewer, random, plan.splits))
    return [model.adopt(stack) for stack in stacks]


def multistart(
    model: Any, rows: Rows, origins: Origins, plan: Plan, rules: Rules, lead: float = -np.inf
) -> Fit | str:
    """Race rounds of starts, each round building on the best fit so far.

    Returns the best fit, which may be `origins.fit`. Where no run ends above the objective `lead`,
    returns the reason.
    """
    found: Fit | str = "there is no start"
    for _ in range(plan.rounds):
        if origins.fit is not None:
            lead = origins.fit.objective + 1e-9 * rows.total
        if starts := _starts(model, rows, origins, plan):
            found = multistart_em(model, rows, np.concatenate(starts), rules, lead)
        if not starts or isinstance(found, str):
            break
        origins, plan = origins._replace(fit=found, given=()), plan._replace(standard=False)
        if found.objective < lead + rules.tolerance:
            break
    return origins.fit or found


def local_optima(
    model: Any, rows: Rows, origins: Origins, plan: Plan, rules: Rules, lead: float
) -> list[Fit]:
    """Run each start of one round on its own, and return every fit that ends above `lead`."""
    starts = np.concatenate(_starts(model, rows, origins, plan))[:, None]
    found = parallel_map(lambda start: multistart_em(model, rows, start, rules, lead), list(starts))
    return [fit for fit in found if isinstance(fit, Fit)]
