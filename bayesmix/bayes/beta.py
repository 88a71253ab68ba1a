"""The posterior of a beta mixture, and of an RPMM's leaves as one flat mixture."""

import copy
from collections.abc import Sequence
from typing import Any

import numpy as np

from bayesmix.bayes.pointwise import over_draws
from bayesmix.bayes.target import Target, weighted_rows
from bayesmix.distributions.base import COUNT
from bayesmix.distributions.beta.prior import as_prior, from_clusters, with_prior
from bayesmix.distributions.beta.transfers import CHANCE, HOME, OTHER, transfer_odds
from bayesmix.distributions.independent.model import Independent
from bayesmix.estimators.beta import BetaMixture
from bayesmix.fitting.exchanges import closest_calls
from bayesmix.fitting.leave_out import cross_check
from bayesmix.fitting.rows import Rows
from bayesmix.fitting.wide import WIDE_FEATURES, WideRows
from bayesmix.runtime.arrays import Floats, Ints

_DRAWS_EXAMINED = 400
_ROWS_TRIED = 64
_LEAST_LOG_ODDS = -12.0


class BetaTarget(Target):
    @property
    def component_dims(self) -> dict[str, tuple[str, ...]]:
        return dict.fromkeys(("means", "alpha", "beta"), ("component", "feature"))

    def component_variables(self, parameters: Floats) -> dict[str, Floats]:
        alpha, beta = self.model.shapes(parameters)
        return {"means": alpha / (alpha + beta), "alpha": alpha, "beta": beta}

    def derived(self, variables: dict[str, Floats]) -> dict[str, Any]:
        precisions = self.dims["alpha"], variables["alpha"] + variables["beta"]
        return super().derived(variables) | {"precisions": precisions}

    def parameters(self, variables: dict[str, Floats]) -> Floats:
        return self.model.parameters_of(variables["weights"], variables["alpha"], variables["beta"])

    def declare_components(self) -> Sequence[Any]:
        from bayesmix.bayes.beta_pymc import declare_components

        return declare_components(self)

    def declare_rows(self, weights: Any, components: Sequence[Any]) -> None:
        from bayesmix.bayes.beta_pymc import beta_rows

        beta_rows(
            "X",
            weights,
            *components,
            observed=self.rows.values,
            sample_weight=self.rows.weights if self.weighted else None,
            margin=self.model.margin,
            dims=("row", "feature"),
        )


def beta_target(fit: BetaMixture, X: Any, prior: Any, sample_weight: Any) -> BetaTarget:
    table, rows = weighted_rows(fit, X, sample_weight)
    given = as_prior(prior or fit.prior_ or "auto")
    prior = from_clusters(rows.total * fit.weights_, fit.alpha_, fit.beta_, given)
    model = with_prior(fit._model, prior)
    start, sampled, places = fit._parameters.copy(), model, None
    if rows.wide and len(start) > 1:
        places, held = _doubtful(model, rows, start)
        sampled = model._replace(held=held)
    return BetaTarget(copy.copy(fit), table, rows, prior, sampled, model, start, places)


def _doubtful(model: Any, rows: Rows, parameters: Floats) -> tuple[Ints, Floats]:
    """The rows that a transfer might move: their places, and their entries for ``model.held``."""
    labels, tried, homes = closest_calls(model, rows, parameters, _ROWS_TRIED)
    whole = rows.weights[tried] >= 1
    tried, homes = tried[whole], homes[whole]
    held, log_odds = model.new_statistics(len(tried)), np.empty(len(tried))
    WideRows(rows.values[tried], np.ones(len(tried))).whole.statistics_from_labels(
        model, np.arange(len(tried)), held
    )
    held[:, COUNT, HOME : OTHER + 1] = homes
    transfer_odds(
        model._replace(held=held),
        rows.statistics_from_labels(model, labels, len(parameters)),
        parameters,
        log_odds,
    )
    kept = log_odds > _LEAST_LOG_ODDS
    # Effort goes where moves succeed. One try costs about as much as updating a component.
    chances = np.clip(30 * np.exp(log_odds[kept].clip(max=0) / 2), 0.02, 1)
    held[kept, COUNT, CHANCE] = chances / max(1, chances.sum() / (2 * len(parameters)))
    return tried[kept], held[kept]


def reassignment_notes(target: Target, draws: Floats) -> list[str]:
    """Warn where rows are held in their components by their own pull, which no R-hat can show."""
    model, rows = target.model, target.rows
    if len(target.start) < 2 or rows.values.shape[1] < WIDE_FEATURES:
        return []
    few = draws[:: max(1, len(draws) // _DRAWS_EXAMINED)]
    membership = np.concatenate(
        over_draws(model, few, rows.values, lambda _, __, shares: shares.mean(axis=0).T)
    )
    counted = rows.weights > 0
    # A row is stuck if it is not expected to have left its component in any of the draws.
    stuck = counted & ((1 - membership.max(axis=1)) * len(draws) < 1)
    movers = 0
    if isinstance(model, Independent):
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
