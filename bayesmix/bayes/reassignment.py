"""Whether the chains ever moved a row to another component."""

import numpy as np

from bayesmix.bayes.pointwise import Pointwise
from bayesmix.bayes.target import Target
from bayesmix.fitting.independent.model import Independent
from bayesmix.fitting.leave_out import cross_check
from bayesmix.fitting.wide import WIDE_FEATURES
from bayesmix.runtime.arrays import Floats

_DRAWS_EXAMINED = 400


def reassignment_notes(target: Target, draws: Floats) -> list[str]:
    """Warn where rows are held in their components by their own pull, which no R-hat can show."""
    model, rows = target.model, target.rows
    if len(target.start) < 2 or rows.values.shape[1] < WIDE_FEATURES:
        return []
    few = draws[:: max(1, len(draws) // _DRAWS_EXAMINED)]
    membership = Pointwise(model, few, rows.values).average().T
    counted = rows.weights > 0
    # A row is stuck if it is not expected to have left its component in any of the draws.
    stuck = counted & ((1 - membership.max(axis=1)) * len(draws) < 1)
    movers = 0
    if isinstance(model, Independent) and rows.wide:
        left_out, _ = cross_check(model._replace(rates=0 * model.rates), rows, target.start, False, 0)
        movers = int(np.sum(stuck & (left_out.argmax(axis=1) != membership.argmax(axis=1))))
    if not movers and (stuck != counted).any():
        return []
    return [
        f"The chains never reassigned {'any row' if (stuck == counted).all() else f'{stuck.sum():,} rows'}"
        + (f", though {movers:,} of them change component once left out of the estimates" if movers else "")
        + ". With this many features a row holds its own component in place, so the draws take the "
        "partition as given and their memberships may be far too sure. Judge those by the "
        "loo_membership_ and stability_ of a BetaMixture or an RPMM."
    ]
