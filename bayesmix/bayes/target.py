"""The posterior that both samplers aim at: a fit, its data and a prior."""

import copy
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from bayesmix.bayes.draws import row_names
from bayesmix.data.table import Table
from bayesmix.distributions.base import Clusters, Data
from bayesmix.distributions.specification import Specification
from bayesmix.estimators import checks
from bayesmix.estimators.mixture import Mixture
from bayesmix.estimators.refitting import fitted_to
from bayesmix.fitting.e_step import Block
from bayesmix.fitting.model import WEIGHT
from bayesmix.fitting.rows import Rows
from bayesmix.runtime.arrays import Floats, Ints


@dataclass(frozen=True)
class Target:
    """What a sampler needs."""

    fit: Mixture
    table: Table
    rows: Rows
    specification: Specification  # The fit's, with the prior. Its model's EM finds the posterior's modes.
    model: Any  # The `Model` to draw from.
    start: Floats  # The fit's parameters, ready for `model.draw` to update.
    held: Ints | None = None  # Rows of which `model` holds one copy and draws the label itself.

    @property
    def n_clusters(self) -> int:
        """The components other than noise."""
        return self.specification.n_components

    @property
    def coords(self) -> dict[str, Any]:
        rows = row_names(Data(self.table, self.rows))
        return self.specification.coords(list(self.fit.columns_)) | {"row": rows}

    @property
    def swept(self) -> Block:
        """The rows whose labels a Gibbs sweep draws."""
        if self.held is None:
            return self.rows.whole
        weights = np.array(self.rows.weights)
        weights[self.held] -= 1
        return self.rows.block(self.rows.values, weights)

    @property
    def weighted(self) -> bool:
        return bool((self.rows.weights != 1).any())

    @property
    def whole_weights(self) -> bool:
        return not (self.rows.weights % 1).any()


def weighted_rows(fit: Mixture, X: Any, sample_weight: Any) -> tuple[Table, Rows]:
    """The fit's columns of `X`, with the given weights or else those that it was fitted with."""
    table = fit._features(X)
    fit.result_.refuse_transformed()
    return table, fit.result_.specification.rows(table, checks.weights_for(fit, table, sample_weight))


def as_mixture(fit: Any) -> Mixture:
    fit = fit.as_mixture() if hasattr(fit, "as_mixture") else fit
    if not isinstance(fit, Mixture):
        raise TypeError(
            "A posterior needs a fitted Mixture, GaussianMixture, BetaMixture or RPMM of bayesmix as its "
            f"first argument, not {type(fit)}."
        )
    check_is_fitted(fit)
    return fit


def prior_of(fit: Mixture, data: Data, prior: Any, n_components: int) -> Any:
    """The prior for so many components of the fit's family, with its defaults set from the fit's clusters."""
    result = fit.result_
    specification, training, distribution = (
        result.specification,
        result.training,
        result.specification.distribution,
    )
    prior = checks.prior_by_name(prior, training.columns, training.used)
    given = next(choice for choice in (prior, specification.prior, "auto") if choice is not None)
    counts = data.rows.total * result.parameters[: fit.n_components_, WEIGHT, 0]
    own = Clusters(counts, specification.clusters(result.parameters))
    rule = distribution.prior_rule(
        distribution.checked_prior(given, training.used, training.n_columns), data, lambda _: own
    )
    return rule(specification.family, n_components)


def target_of(fit: Any, X: Any, prior: Any, sample_weight: Any) -> Target:
    """The posterior of the fit's model on `X`. Other rows than its own are fitted first."""
    table, rows = weighted_rows(fit := as_mixture(fit), X, sample_weight)
    fit, data = copy.copy(fitted_to(fit, table, rows.weights)), Data(table, rows)
    filled, result = prior_of(fit, data, prior, fit.n_components_), fit.result_
    specification = replace(result.specification, prior=filled, missing=table.n_missing > 0)
    sampler = specification.distribution.sampler(specification, result.parameters.copy(), data)
    return Target(fit, table, rows, specification, *sampler)
