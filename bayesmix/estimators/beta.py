"""Mixtures of beta distributions, for proportions such as methylation."""

from dataclasses import replace
from typing import Any, Self

import numpy as np

from bayesmix.data.sample import Sample, standard_sample
from bayesmix.data.table import Table, as_weights
from bayesmix.distributions.base import COUNT
from bayesmix.distributions.beta.model import LEAST_MARGIN, MOST_PRECISION, Beta, BetaSpace, plain_model
from bayesmix.distributions.beta.prior import BetaPrior, as_prior, from_clusters, with_prior
from bayesmix.estimators import checks, methylation
from bayesmix.estimators.fitted import Parameter
from bayesmix.estimators.lazy import per_row
from bayesmix.estimators.methylation import CrossChecked
from bayesmix.estimators.mixture import Mixture
from bayesmix.estimators.summary import Summary
from bayesmix.fitting.leave_out import cross_check
from bayesmix.fitting.rows import Rows
from bayesmix.fitting.search import Settings, best_of, search
from bayesmix.fitting.wide import independent_rows
from bayesmix.runtime.arrays import Floats, Ints
from bayesmix.runtime.messages import Field, Message


class BetaMixture(CrossChecked, Mixture):
    """Mixtures of independent beta distributions, with the number of components chosen for you.

    Values lie between 0 and 1. Missing cells (NaN) are skipped.

    Parameters
    ----------
    n_components : int or several, default 1 to 9
    criterion : "bic", "icl" or "aic"
        What picks the winner. Lower is better.
    prior : None, "auto" or BetaPrior
        None is maximum likelihood, and the others give the posterior mode.
    margin : float or None
        Exact 0 and 1 are read as `margin` and 1 - `margin`. None is halfway to the nearest other
        value in the fitted data, from 0.0001 to 0.05.
    algorithm, init, equal_weights, tol, max_iter, random_state
        As in `GaussianMixture`.

    Attributes
    ----------
    n_components_ : the winner
    weights_ : (K,), falling
    alpha_, beta_, means_ : (K, d)
    margin_ : the margin, which `predict` uses too
    prior_ : the BetaPrior with its defaults filled in, or None
    labels_, uncertainty_ : (n,), each row's likeliest component and 1 minus its probability
    membership_ : (n, K)
    loo_membership_ : (n, K), with each row left out of the estimates
    stability_ : (n,), how often a row, left out, keeps its label when the features are resampled
    columns_, row_names_, n_missing_, log_likelihood_, n_parameters_, bic_, icl_, aic_, converged_, n_iter_
    selection_ : a frame with one row per candidate
    """

    _allows_missing = True
    prior_: BetaPrior | None
    alpha_ = Parameter()
    beta_ = Parameter()

    def __init__(
        self,
        n_components: Any = None,
        *,
        criterion: str = "bic",
        prior: str | BetaPrior | None = None,
        margin: float | None = None,
        algorithm: str = "em",
        init: Any = "auto",
        equal_weights: bool = False,
        tol: float = 1e-8,
        max_iter: int = 1000,
        random_state: Any = 0,
    ) -> None:
        self.n_components = n_components
        self.criterion = criterion
        self.prior = prior
        self.margin = margin
        self.algorithm = algorithm
        self.init = init
        self.equal_weights = equal_weights
        self.tol = tol
        self.max_iter = max_iter
        self.random_state = random_state

    @classmethod
    def from_parameters(cls, weights: Any, alpha: Any, beta: Any, *, random_state: Any = 0) -> Self:
        """A known mixture, to sample from or to score rows with. Components keep their order.

        `weights` is (K,), and `alpha` and `beta` are (K, d), or (K,) with one feature.
        """
        weights, alpha, beta = (np.asarray(part, dtype=float) for part in (weights, alpha, beta))
        if alpha.shape != beta.shape or alpha.ndim not in (1, 2) or weights.shape != alpha.shape[:1]:
            raise ValueError(
                f"weights, alpha and beta have shapes {weights.shape}, {alpha.shape} and {beta.shape}. "
                "They must be (K,), (K, d) and (K, d)."
            )
        if not ((weights > 0).all() and np.isclose(weights.sum(), 1)):
            raise ValueError("The weights must be positive and add up to 1.")
        if not (np.minimum(alpha, beta) > 0).all() or not np.isfinite(alpha + beta).all():
            raise ValueError("alpha and beta must be positive and finite.")
        alpha, beta = alpha.reshape(len(weights), -1), beta.reshape(len(weights), -1)
        model = plain_model(np.full(alpha.shape[1], MOST_PRECISION), LEAST_MARGIN)
        parameters = model.parameters_of(weights / weights.sum(), alpha, beta)
        return cls(len(weights), random_state=random_state)._known(model, parameters, Table(alpha))

    def _known(self, model: Beta, parameters: Floats, table: Table) -> Self:
        """Become this mixture, of the table's columns."""
        self._set_components(model, parameters)
        checks.remember_columns(self, table)
        self.prior_, self.columns_, self._used = None, table.names, list(range(model.n_features))
        self.n_parameters_ = BetaSpace(model, 0).n_parameters("beta", len(parameters))
        return self

    def _fit(self, table: Table, weights: Floats, settings: Settings) -> None:
        methylation.check_beta_values(table)
        layout_notes = methylation.check_layout(table)
        rows = independent_rows(table.values, weights)
        sample = standard_sample(rows.values, weights, "C" if rows.kind.wide else "F")
        methylation.refuse_equal_rows(sample)
        model = methylation.beta_model_for(rows, sample, self.margin)
        space = BetaSpace(model._replace(equal_weights=bool(self.equal_weights)), rows.total)
        prior = self._filled_prior(table, space, rows, sample, settings)
        if prior is not None:
            space = replace(space, base=with_prior(space.base, prior))
        candidates = search(space, rows, sample, settings)
        self._adopt(
            candidates, rows, settings, Message("Try fewer components, or ", Field("prior", "auto"), ".")
        )
        self._notes += layout_notes
        self.prior_, self.columns_, self._used = prior, table.names, list(range(model.n_features))
        self.loo_membership_, self.stability_ = cross_check(
            self._model, rows, self._parameters, settings.hard, settings.seed
        )

    def _filled_prior(
        self, table: Table, space: BetaSpace, rows: Rows, sample: Sample, settings: Settings
    ) -> BetaPrior | None:
        if self.prior is None:
            return None
        given = checks.prior_by_name(as_prior(self.prior), table.columns, range(space.base.n_features))
        if given.precision is not None and given.concentration is not None:
            return given.for_features(space.base.n_features)
        # The default takes its scale from the best fit by maximum likelihood.
        rough = replace(settings, tol=1e-4, max_iter=200)
        best = best_of(search(space, rows, sample, rough), "bic")
        if best is None:
            counts = range(1, min(settings.counts[-1], 12))
            best = best_of(search(space, rows, sample, replace(rough, counts=counts, labels=None)), "bic")
        assert best is not None
        assert best.fit is not None
        alpha, beta = space.base.shapes(best.fit.parameters)
        return from_clusters(best.fit.statistics[:, COUNT, 0], alpha, beta, given)

    def _for_features(self, picks: Ints) -> Any:
        copy = super()._for_features(picks)
        if isinstance(self.prior, BetaPrior) and np.ndim(self.prior.precision):
            prior = checks.prior_by_name(self.prior, self._columns, self._used)
            copy.prior = replace(prior, precision=np.asarray(prior.precision)[picks])
        return copy

    def _set_components(self, model: Any, parameters: Floats) -> None:
        super()._set_components(model, parameters)
        alpha, beta = model.shapes(parameters)
        self.__dict__.update(alpha_=alpha, beta_=beta, means_=model.means(parameters))
        self.margin_, self.family_ = model.margin, "beta"
        for name in "loo_membership_", "stability_":
            self.__dict__.pop(name, None)  # They describe the components that were here before.

    def _features(self, X: Any) -> Table:
        table = Mixture._features(self, X)
        methylation.check_beta_values(table)
        return table

    def _rows(self, X: Any, sample_weight: Any = None) -> Rows:
        table = self._features(X)
        return independent_rows(table.values, as_weights(sample_weight, table))

    @per_row
    def impute(self, X: Any) -> Any:
        """`X` with each missing cell at its expected value given the rest of its row.

        A pandas frame comes back as one, with the columns of the fit; anything else as an array.
        """
        table = self._features(X)
        filled = np.where(np.isnan(table.values), self.predict_proba(table) @ self.means_, table.values)
        if table.index is None:
            return filled.reshape(np.shape(X))
        import pandas as pd

        if X.ndim == 1:
            return pd.Series(filled[:, 0], table.index, name=X.name)
        return pd.DataFrame(filled, table.index, table.columns, copy=False)

    def summary(self) -> Summary:
        """The model, its scores, its components and how far to trust them, as text or HTML."""
        summary = super().summary()
        if not hasattr(self, "stability_"):
            return summary
        facts, columns, notes = self._certainty()
        tables = summary.tables | {"Components": summary.tables["Components"].assign(**columns)}
        return replace(summary, facts=summary.facts | facts, tables=tables, notes=summary.notes + notes)

    def _draw(self, k: int, size: int, random: np.random.Generator) -> Floats:
        return random.beta(self.alpha_[k], self.beta_[k], (size, self.alpha_.shape[1]))

    def _title(self) -> str:
        method = "" if self.prior_ is None else ", posterior mode"
        return f"Beta mixture with {self.n_components_} component{'s' * (self.n_components_ > 1)}{method}"
