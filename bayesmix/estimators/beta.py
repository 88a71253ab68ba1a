"""Mixtures of beta distributions, for proportions such as methylation."""

from dataclasses import replace
from typing import Any, Self

import numpy as np
from sklearn.utils.validation import check_is_fitted

from bayesmix.data.coverage import counts_of
from bayesmix.data.probes import with_probes
from bayesmix.data.proportions import look_like_probes
from bayesmix.data.table import Table
from bayesmix.distributions.beta.distribution import BetaDistribution
from bayesmix.distributions.beta.model import LEAST_MARGIN, MOST_PRECISION, plain_model
from bayesmix.distributions.beta.prior import BetaPrior
from bayesmix.distributions.beta_binomial.distribution import BetaBinomialDistribution
from bayesmix.distributions.specification import Specification, rows_for
from bayesmix.estimators import checks, methylation
from bayesmix.estimators.counts import as_fitted, coverage_in, distribution_for, takes_coverage
from bayesmix.estimators.lazy import per_row
from bayesmix.estimators.methylation import CrossChecked, holds_beta_values
from bayesmix.estimators.mixture import Mixture
from bayesmix.estimators.result import FitResult
from bayesmix.estimators.selection import Request
from bayesmix.estimators.summary import Summary
from bayesmix.estimators.training import Training
from bayesmix.fitting.leave_out import cross_check
from bayesmix.fitting.novelty import Reach, reach_of
from bayesmix.fitting.rows import Classified
from bayesmix.runtime.arrays import Floats, Ints


class BetaMixture(CrossChecked, Mixture):
    """Mixtures of independent beta distributions, with the number of components chosen for you.

    Values lie between 0 and 1, and missing cells (NaN) are skipped. It is a `Mixture` of the "beta"
    distribution, and has all of that class's attributes. With ``fit(X, coverage=reads)`` the values are
    ratios of reads, and the components are beta-binomial.

    Parameters
    ----------
    n_components : int or sequence of int, default 1 to 9
        The numbers of components to try.
    criterion : {"bic", "icl", "aic"}, default "bic"
        What picks the winner. Lower is better.
    prior : None, "auto" or BetaPrior
        None is maximum likelihood, and the others give the posterior mode.
    margin : float, optional
        Exact 0 and 1 are read as `margin` and 1 - `margin`. The default is halfway to the nearest other
        value in the fitted data, from 0.0001 to 0.05.
    algorithm, init, equal_weights, tol, max_iter, random_state : optional
        As in `Mixture`.

    Attributes
    ----------
    alpha_, beta_, means_ : ndarray of shape (K, d)
        The two shape parameters of each component and feature, and their mean.
    margin_ : float
        The margin, which `predict` uses too.
    loo_membership_ : ndarray of shape (n, K)
        Each row's memberships with that row left out of the estimates.
    stability_ : ndarray of shape (n,)
        How often a row, left out, keeps its label when the features are resampled.

    Examples
    --------
    >>> X = np.random.default_rng(0).beta([[2, 2, 2]] * 60 + [[30, 30, 30]] * 40, 8)
    >>> fit = bm.BetaMixture().fit(X)
    >>> fit.weights_.round(1), fit.means_[:, 0].round(1)
    (array([0.6, 0.4]), array([0.2, 0.8]))
    """

    family, noise, noise_volume = None, False, None
    _coverage: Ints | None = None
    _reach: Reach | None = None  # For methylation in memory, how far a new sample may lie from a component.

    fit = takes_coverage(Mixture.fit)
    fit_predict = takes_coverage(Mixture.fit_predict)
    predict = takes_coverage(Mixture.predict)
    predict_proba = takes_coverage(Mixture.predict_proba)
    score_samples = takes_coverage(Mixture.score_samples)
    score = takes_coverage(Mixture.score)
    bic = takes_coverage(Mixture.bic)
    icl = takes_coverage(Mixture.icl)
    aic = takes_coverage(Mixture.aic)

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
        """Build a known mixture, to sample from or to score rows with. Components keep their order.

        Parameters
        ----------
        weights : array of shape (K,)
            They add up to 1.
        alpha, beta : array of shape (K, d)
            The shape parameters. With one feature, (K,) will do.
        random_state : int, Generator or None, default 0
            The seed of `sample`.

        Returns
        -------
        BetaMixture
            A fitted mixture.

        Examples
        --------
        >>> bm.BetaMixture.from_parameters([0.7, 0.3], [2, 8], [8, 2]).predict([0.1, 0.9])
        array([0, 1])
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
        training = Training(model.n_features, None, list(range(model.n_features)))
        return cls(len(weights), random_state=random_state).with_result(
            known_result(BetaDistribution().with_base(model), parameters, training)
        )

    def _distribution(self) -> BetaDistribution:
        return BetaDistribution(self.margin)

    def _request(self, table: Table) -> Request:
        return replace(super()._request(table), distribution=distribution_for(table.values, self.margin))

    @property
    def _counted(self) -> bool:
        return isinstance(self.result_.specification.distribution, BetaBinomialDistribution)

    def _features(self, X: Any, allow_dask: bool = False) -> Table:
        check_is_fitted(self)
        if not isinstance(X, Table):
            X = with_probes(X, columns) if look_like_probes(columns := self.training_.columns) else X
            X = as_fitted(
                checks.matching_rows(self, X, allow_dask), self._counted, self._coverage, self.training_
            )
        return super()._features(X)

    def _classify(self, X: Any, *wanted: str) -> Classified:
        """A new sample that matches no component gets the label -1, and favours none."""
        found = super()._classify(table := self._features(X), *wanted)
        if self._reach is not None and wanted != ("log_density",) and not self.training_.has_values(table):
            strangers = ~self._reach.matches(table.values)
            for name, value in ("labels", -1), ("uncertainty", 1), ("membership", 1 / self.n_components_):
                if name in wanted:
                    getattr(found, name)[strangers] = value
        return found

    def _classified(self, table: Any) -> tuple[Ints, Floats]:
        found = self._classify(table, "labels", "membership")
        return found.labels, found.membership

    def _fit(self, request: Request, table: Table, weights: Floats) -> None:
        table.check(request.distribution.check)
        layout_notes = methylation.check_layout(table)
        super()._fit(request, table, weights)
        result = self.result_ = replace(self.result_, notes=self.result_.notes + layout_notes)
        self._coverage, self._reach = coverage_in(table), None
        if result.classes is not None:  # The cross-checks are for classes that the rows themselves made.
            for name in "loo_membership_", "stability_":
                self.__dict__.pop(name, None)
            return
        model, rows = result.specification.model, rows_for(request.distribution, table, weights, False)
        if result.memberships is not None and holds_beta_values(table.values, table.columns):
            kept = weights > 0
            self._reach = reach_of(table.values[kept], result.memberships.labels[kept])
        self.loo_membership_, self.stability_ = cross_check(
            model, rows, result.parameters, request.settings.hard, request.settings.seed
        )

    def _for_features(self, picks: Ints) -> Any:
        copy = super()._for_features(picks)
        if isinstance(self.prior, BetaPrior) and np.ndim(self.prior.precision):
            prior = checks.prior_by_name(self.prior, self.training_.columns, self.training_.used)
            copy.prior = replace(prior, precision=np.asarray(prior.precision)[picks])
        return copy

    @takes_coverage
    @per_row
    def impute(self, X: Any, return_std: bool = False) -> Any:
        """Fill each missing cell with its mean given the rest of its row, as `Mixture.impute` does.

        Parameters
        ----------
        X : array or frame of shape (n, d)
            A Series or a 1-D array comes back as one.
        return_std : bool, default False
            Also return each cell's standard deviation.

        Returns
        -------
        filled : array or frame of shape (n, d)
            The `columns_` of `X`.
        std : array or frame of shape (n, d)
            If asked for. It is 0 where a cell was observed.
        """
        found = super().impute(X, True)
        if self._counted:  # The cells that were seen go back to being plain ratios.
            some, reads = counts_of(self._features(X).values)
            found = found[0] * (reads == 0) + some / reads.clip(1), found[1]
        if np.ndim(X) == 1:
            found = tuple(
                part.iloc[:, 0].rename(X.name) if hasattr(X, "iloc") else part[:, 0] for part in found
            )
        return found if return_std else found[0]

    def summary(self) -> Summary:
        """Describe the model, its scores, its components and how far to trust them.

        Returns
        -------
        Summary
            It prints as text, and shows as HTML in a notebook.
        """
        summary = super().summary()
        if not hasattr(self, "stability_"):
            return summary
        facts, columns, notes = self._certainty()
        tables = summary.tables | {"Components": summary.tables["Components"].assign(**columns)}
        return replace(summary, facts=summary.facts | facts, tables=tables, notes=summary.notes + notes)


def known_result(distribution: BetaDistribution, parameters: Floats, training: Training) -> FitResult:
    """The result of a mixture with these parameters."""
    specification = Specification(distribution, distribution.name, len(parameters))
    return FitResult(specification, specification.pack(specification.unpack(parameters)), training)
