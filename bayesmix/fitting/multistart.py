"""EM for one model from many starts.

The search, recursive partitioning, the likelihood-ratio test and the check for rival modes all use
this routine. Each says what the starts may be made from (`Origins`) and how many it wants (`Plan`).
"""

from collections.abc import Callable, Sequence
from itertools import cycle, islice
from typing import Any, NamedTuple

import numpy as np

from bayesmix.fitting import neighbours
from bayesmix.fitting.budget import Budget, Plan
from bayesmix.fitting.em import Fit, Rules, multistart_em, resume
from bayesmix.fitting.exchanges import exchanges
from bayesmix.fitting.partitions import Partitions
from bayesmix.fitting.rows import Rows
from bayesmix.runtime.arrays import Floats
from bayesmix.runtime.threads import check_cancelled, parallel_map

ROUNDING = 1e-9  # Objectives that differ by less than this per row are equal.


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
    if partitions is not None and (plan.standard or plan.drawn):
        labels = partitions.standard(k, random) if plan.standard else []
        labels += partitions.drawn(k, plan.drawn, random)
        stacks.append(partitions.statistics(model, labels, k, rows.total))
    if fit is not None and plan.exchanges:
        stacks += exchanges(fit, rows)
    if fit is not None and plan.relocations:
        stacks.append(neighbours.relocations(fit, rows, plan.relocations, random))
    if fit is not None and plan.relabellings:
        stacks.append(neighbours.relabellings(fit, rows, plan.relabellings, random))
    if fit is not None and plan.subsamples:
        stacks.append(neighbours.subsamples(fit, rows, plan.subsamples, random))
    if fit is not None and plan.resplits:
        stacks.append(neighbours.resplits(fit, plan.resplits, random))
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
            lead = origins.fit.objective + ROUNDING * rows.total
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


def basin_hopping(
    model: Any,
    rows: Rows,
    origins: Origins,
    budget: Budget,
    rules: Rules,
    most_hops: int,
    effort: Callable[[Fit], float],
) -> Fit | str:
    """Walk from one optimum to another by the budget's hops, some of which may lose (Wales and Doye 1997).

    The walk is longer the more optima it meets, in proportion to the `effort` that its best fit
    deserves. It is shorter once a random partition has led to that fit too.
    """
    rules = rules._replace(trial_passes=budget.hop_trial_passes, finalists=1, patience=budget.hop_patience)
    best = origins.fit or multistart(model, rows, origins, budget.rescue, rules)
    if isinstance(best, str):
        return best
    current, optima, hidden, idle = best, [best.objective], budget.hidden_optima, 0
    distinct = max(budget.least_gain, 2 * rules.tolerance)
    for large in islice(cycle(budget.hops), max(most_hops, budget.least_hops)):
        check_cancelled()
        rows.on_pass()
        idle += 1
        current = current if idle % budget.wandering_hops else best
        rugged = len(optima) >= budget.many_optima
        for plan in large, *(budget.small_hops * rugged):
            floor = current.objective - budget.hop_depth * origins.random.exponential()
            starts = _starts(model, rows, origins._replace(fit=current), plan)
            own = rules if plan is large else rules._replace(trial_passes=0)
            near = None if plan.drawn or plan.splits else current
            found = multistart_em(model, rows, np.concatenate(starts), own, floor, near) if starts else None
            if isinstance(found, Fit) and found.objective > best.objective + distinct * (not rugged):
                found = resume(found, rows, rules._replace(tolerance=rules.tolerance / budget.confirming))
            if not isinstance(found, Fit):
                continue
            current, gain = found, found.objective - best.objective
            if plan is large and all(abs(found.objective - other) > distinct for other in optima):
                optima.append(found.objective)
            if gain > distinct:
                hidden, idle = budget.hidden_optima, 0
            elif gain > -distinct and plan.drawn:
                hidden = 0
            if gain > ROUNDING * rows.total:
                best = found
        rivals = len(optima) - 1 + hidden
        if idle >= budget.idle_hops + budget.idle_hops_per_optimum * rivals * effort(best):
            break
    return best
