"""Whether a fit and a posterior differ because EM stopped at a lesser optimum."""

from typing import NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment

from bayesmix.distributions.base import Data
from bayesmix.estimators.result import FitResult
from bayesmix.fitting.em import Fit, Rules, multistart_em
from bayesmix.runtime.arrays import Floats

_LEAST_GAIN = 0.5
_RULES = Rules(1e-3, 500)


class Optimum(NamedTuple):
    result: FitResult  # With its components numbered as in the posterior.
    gain: float  # In EM's objective, over the optimum of the fit.

    @property
    def note(self) -> str:
        return (
            f"EM stopped at a lesser optimum: started from the posterior's labels, it ends {self.gain:.1f} "
            "higher in log density. What that explains is counted as missed_optimum, not as overstatement. "
            "To reach the better one, fit again with init=posterior.labels."
        )


def paired(membership: Floats, other: Floats, n_clusters: int) -> list[int]:
    """The columns of `other` that match those of `membership`. Any noise stays last."""
    shared = membership[:, :n_clusters].T @ other[:, :n_clusters]
    return [*linear_sum_assignment(shared, maximize=True)[1], *range(n_clusters, other.shape[1])]


def better_optimum(result: FitResult, data: Data, posterior: Floats) -> Optimum | None:
    """A higher optimum of the fit's own model, if EM climbs to one from the `posterior` memberships.

    It must also be nearer to those memberships than the fit is, or it would not explain the difference.
    """
    if result.transform or result.classes is not None:  # Plain EM on these rows is not what fitted it.
        return None
    rows, k, model = data.rows, result.specification.n_components, result.specification.model_for(data.table)

    def memberships(parameters: Floats) -> tuple[list[int], Floats]:
        found = rows.classify(model, parameters, "membership").membership
        order = paired(posterior * rows.weights[:, None], found, k)
        return order, found[:, order]

    _, own = memberships(result.parameters)
    if (own.argmax(axis=1) == posterior.argmax(axis=1)).all():
        return None
    starts = model.new_statistics(2, len(result.parameters))
    rows.e_step(model, result.parameters, False, starts[0])
    starts[1] = rows.statistics_from_labels(model, posterior.argmax(axis=1), len(result.parameters))
    first, best = (multistart_em(model, rows, model.adopt(start[None].copy()), _RULES) for start in starts)
    if (
        not (isinstance(first, Fit) and isinstance(best, Fit))
        or best.objective < first.objective + _LEAST_GAIN
    ):
        return None
    order, found = memberships(best.parameters)
    if rows.weights @ (np.square(found - posterior) - np.square(own - posterior)).sum(axis=1) >= 0:
        return None
    return Optimum(result.with_parameters(best.parameters[order]), best.objective - first.objective)
