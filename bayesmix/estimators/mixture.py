"""The mixture estimator, for components of any distribution."""

import copy
import numbers
from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from sklearn.base import BaseEstimator, DensityMixin
from sklearn.utils.validation import check_is_fitted

from bayesmix.data.kinds import DISCRETE, Kinds, with_text
from bayesmix.data.settling import settle_kinds
from bayesmix.data.table import Table
from bayesmix.distributions.base import Distribution, distribution_class
from bayesmix.distributions.mixed.distribution import distribution_for
from bayesmix.estimators import checks
from bayesmix.estimators.fitted import all_or_nothing, cannot_set
from bayesmix.estimators.labels import coded_labels, known_labels
from bayesmix.estimators.lazy import has_row_results, lazily, per_row
from bayesmix.estimators.mixture_summary import membership_frame, summarize
from bayesmix.estimators.result import SELECTION_COLUMNS, Evaluation, FitResult, Memberships
from bayesmix.estimators.selection import Request, select
from bayesmix.estimators.summary import Summary
from bayesmix.estimators.training import Training
from bayesmix.estimators.transformed import select_transformed
from bayesmix.fitting.candidates import Settings
from bayesmix.fitting.criteria import Criteria
from bayesmix.fitting.rows import Classified
from bayesmix.fitting.supervised import Known
from bayesmix.runtime.arrays import Floats, Ints
from bayesmix.runtime.notices import warn

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr

MAX_COMPONENTS = 1000
DEFAULT_COUNTS = range(1, 10)


def _stored(option: str) -> str:
    """scikit-learn takes anything with an attribute `transform` for a transformer."""
    return "_transform" if option == "transform" else option


class Mixture(DensityMixin, BaseEstimator):
    """A mixture of any distribution, with the number of components chosen for you.

    A NaN is a cell missing at random: its row counts through the cells that it has.

    Parameters
    ----------
    n_components : int or sequence of int, default 1 to 9
        The numbers of components to try.
    distribution : str, dict or Distribution, default "auto"
        "auto" settles each column's kind from its type and its values. A dict gives the kinds of some
        columns, or "ignore". One name, such as "gaussian", "student", "factor", "beta", "categorical",
        "ordinal" or "count", holds for them all. It may also be a distribution of your own.
    family : str or sequence of str, default all
        The constraints to try, where the distribution has several. See `GaussianMixture`.
    criterion : {"bic", "icl", "aic"}
        What picks the winner. Lower is better; mclust prints their negatives.
    prior : None, "auto" or the distribution's own prior
        None is maximum likelihood, and the others give the posterior mode.
    algorithm : {"em", "cem"}
        Classification EM gives each row wholly to its likeliest component while fitting.
    init : "auto" or array of shape (n,)
        "auto" tries many starts. Labels are the only start, and set the number of components.
        With `noise`, the label -1 starts a row as noise.
    equal_weights : bool
        Hold the mixing weights equal.
    noise : bool
        Add a uniform component for outliers, labelled -1. It is not counted in K, and it adds a last
        entry to `weights_` and a last column to `membership_` and `predict_proba`.
    noise_volume : float, optional
        1 over the noise's density. The default is the volume of the box around the rows.
    transform : None or "power"
        "power" fits a Box-Cox curve to each column along with the mixture, so that skew needs no further
        components. The scores include its Jacobian. The parameters describe ``transform_(X)``.
    tol : float
        The fit has converged once three passes raise the objective by less than this, per row.
        0 runs to `max_iter`.
    max_iter : int
        The most passes over the data for one fit.
    random_state : int, Generator or None
        The seed of the starts.

    Attributes
    ----------
    n_components_, family_ : int, str
        The winner.
    weights_ : array of shape (K,), or (K + 1,) with noise
        The mixing weights, falling.
    means_ : array of shape (K, d)
        Each other variable of the distribution has an attribute like this one.
    columns_ : tuple of str
        The names of the d columns in use.
    column_kinds_ : dict
        Each column's distribution, or why it was left out.
    column_levels_ : dict
        The levels of each categorical and ordinal column. In arrays, text is its position among them.
    row_names_ : Index or None
        The index of the fitted frame.
    transform_ : PowerTransform or None
        The fitted curves. Call it on an array of the `columns_` to get what the components describe.
    prior_ : object or None
        The prior, with its defaults filled in.
    labels_, uncertainty_ : arrays of shape (n,)
        Each row's likeliest component, and 1 minus its probability.
    membership_ : array of shape (n, K), or (n, K + 1) with noise
        Each row's probability of each component.
    classes_, component_classes_ : arrays of shape (C,) and (K,)
        With `known`, the labels in sorted order followed by any new classes, and each component's label.
        `labels_` and `predict` then give those labels, and memberships have a column for each class.
    noise_box_, noise_volume_ : array of shape (2, d) and float, or None
        The noise's lowest and highest corner, and its volume.
    n_rows_, n_missing_, n_parameters_, n_iter_ : int
        The numbers of rows, missing cells, free parameters and passes.
    log_likelihood_, bic_, icl_, aic_ : float
        The winner's scores.
    converged_ : bool
        Whether EM met `tol`.
    result_ : FitResult
        All of these, as one frozen value.

    Examples
    --------
    >>> X = np.random.default_rng(0).beta([[2, 9]] * 60 + [[9, 2]] * 40, 5)
    >>> fit = bm.Mixture(distribution="beta").fit(X)
    >>> fit.n_components_, list(fit.parameters_)
    (2, ['weights', 'means', 'alpha', 'beta'])
    """

    result_: FitResult
    _transform: str | None = None
    _keeps_order = False  # Whether components are numbered as in `init`, and not by falling weight.

    def __init__(
        self,
        n_components: Any = None,
        *,
        distribution: str | Mapping[Any, str] | Distribution = "auto",
        family: Any = None,
        criterion: str = "bic",
        prior: Any = None,
        algorithm: str = "em",
        init: Any = "auto",
        equal_weights: bool = False,
        noise: bool = False,
        noise_volume: float | None = None,
        transform: str | None = None,
        tol: float = 1e-8,
        max_iter: int = 1000,
        random_state: Any = 0,
    ) -> None:
        self.n_components = n_components
        self.distribution = distribution
        self.family = family
        self.criterion = criterion
        self.prior = prior
        self.algorithm = algorithm
        self.init = init
        self.equal_weights = equal_weights
        self.noise = noise
        self.noise_volume = noise_volume
        self.transform = transform
        self.tol = tol
        self.max_iter = max_iter
        self.random_state = random_state

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def __getattr__(self, name: str) -> Any:
        """The fitted attributes are views of `result_`."""
        fitted = name.endswith("_") and not name.startswith("_") and "result_" in vars(self)
        if not fitted or (make := self.result_.attributes().get(name[:-1])) is None:
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")
        return make()

    def __setattr__(self, name: str, value: Any) -> None:
        if name.endswith("_") and "result_" in vars(self) and name[:-1] in self.result_.attributes():
            raise cannot_set(name)
        super().__setattr__(_stored(name), value)

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return the options.

        Parameters
        ----------
        deep : bool
            Ignored, since no option is an estimator.

        Returns
        -------
        dict
            Each option under its name.
        """
        return {name: getattr(self, _stored(name)) for name in self._get_param_names()}

    def __dir__(self) -> list[str]:
        fitted = self.result_.attributes() if "result_" in vars(self) else ()
        return [*super().__dir__(), *(f"{name}_" for name in fitted)]

    def with_result(self, result: FitResult) -> Self:
        """Copy the mixture's options, and give the copy another result.

        Parameters
        ----------
        result : FitResult
            The copy's `result_`.

        Returns
        -------
        Mixture
            A fitted mixture of the same class.
        """
        other = copy.copy(self)
        other.__dict__ = {name: value for name, value in vars(self).items() if not name.endswith("_")}
        other.result_ = result
        return other

    @all_or_nothing
    def fit(self, X: Any, y: Any = None, sample_weight: Any = None, *, known: Any = None) -> Self:
        """Fit every candidate, and keep the best.

        Parameters
        ----------
        X : array or frame of shape (n, d)
            With a Dask array or frame, the results per row are lazy Dask arrays.
        y : ignored
            Pipelines pass it.
        sample_weight : array of shape (n,), optional
            A row counts as that many copies of itself. Pass a survey's weights through `survey_weights`.
        known : array of shape (n,), optional
            The classes of some rows or all, as numbers or names, with -1, None or NaN for the rest. A class
            may get several components, and rows apart from the labelled ones may form a new class.
            Labels and probabilities are then by class.

        Returns
        -------
        Mixture
            The estimator itself.
        """
        table, weights = checks.training_rows(X, y, sample_weight, True, True, self._kinds(X))
        checks.require_two_rows(weights)
        request = self._request(table)
        self._fit(
            request if known is None else self._with_known(request, known, table, weights), table, weights
        )
        if table.source is not None:
            lazy = (
                lazily(self, name, X, table.source) for name in ("predict", "_uncertainty", "predict_proba")
            )
            training = self.result_.training
            training = training if sample_weight is not None else replace(training, sample_weight=None)
            self.result_ = replace(
                self.result_, memberships=self.result_.memberships or Memberships(*lazy), training=training
            )
        return self

    def _fit(self, request: Request, table: Table, weights: Floats) -> None:
        if self._transform is not None:
            checks.one_of("transform", self._transform, ["power"])
        self.result_, warnings = (select_transformed if self._transform else select)(request, table, weights)
        for message, category in warnings:
            warn(message, category)

    def _kinds(self, X: Any) -> Kinds | None:
        """The columns' kinds, unless one continuous distribution was asked for."""
        wanted = self.get_params(deep=False).get("distribution")
        if isinstance(wanted, str) and wanted.lower() in ("auto", "mixed", "piled", "censored", *DISCRETE):
            wanted = wanted.lower().replace("mixed", "auto")
        elif not isinstance(wanted, Mapping):
            return None
        # A transform takes every value as exact.
        return settle_kinds(X, wanted, limits=self._transform is None)

    def _with_known(self, request: Request, known: Any, table: Table, weights: Floats) -> Request:
        names, codes = known_labels(known, table, weights)
        if not len(names):
            return request
        if request.settings.labels is not None:
            raise ValueError("Known labels give the starts, so init has no use. Leave it out.")
        n_classes = checks.whole_number("The number of classes in known", len(names), 1, MAX_COMPONENTS)
        counts: Any = request.settings.counts
        if self.n_components is None:
            counts = range(1, n_classes + len(DEFAULT_COUNTS))
        elif max(counts) < n_classes:
            raise ValueError(
                f"known has {n_classes} classes, and each needs a component, but "
                f"n_components={self.n_components!r}. Raise it, or leave it out."
            )
        elif len(counts) > 1 and counts[0] == n_classes:  # There are no fewer to advise trying.
            counts = [*range(1, n_classes), *counts]
        settings, given = (
            replace(request.settings, counts=counts),
            Known(codes, n_classes, self.n_components is None),
        )
        return replace(request, settings=settings, known=given, class_names=names)

    def _distribution(self) -> Distribution:
        if isinstance(self.distribution, Distribution):
            return self.distribution
        return distribution_class(self.distribution)()

    def _request(self, table: Table) -> Request:
        if not isinstance(self.noise, bool | np.bool_):
            raise ValueError(
                f"noise must be True or False, not {self.noise!r}. To say which rows start as noise, "
                "label them -1 in init."
            )
        volume = self.noise_volume
        if volume is not None and not (isinstance(volume, numbers.Real) and 0 < volume < np.inf):
            raise ValueError(f"noise_volume must be a positive number or None, not {volume!r}.")
        if volume is not None and not self.noise:
            raise ValueError("noise_volume is given, but there is no noise component. Pass noise=True too.")
        options = self.family, self.prior, bool(self.equal_weights), self.noise_volume, self._keeps_order
        distribution = distribution_for(table.kinds) if table.kinds else self._distribution()
        return Request(distribution, self._settings(table), *options)

    def _settings(self, table: Table) -> Settings:
        counts = DEFAULT_COUNTS if self.n_components is None else self.n_components
        counts = checks.whole_numbers("n_components", counts, MAX_COMPONENTS)
        labels = None
        if isinstance(self.init, str):
            checks.one_of("init", self.init, ["auto"])
        else:
            labels, groups = coded_labels(self.init, table, self.noise)
            checks.whole_number("The number of groups in init", groups, 1, MAX_COMPONENTS)
            if self.n_components is not None and counts != [groups]:
                raise ValueError(
                    f"init has {groups} groups, but n_components={self.n_components!r}. Leave it out."
                )
            counts = [groups]
        return Settings(
            counts,
            checks.one_of("criterion", self.criterion, Criteria._fields),
            checks.one_of("algorithm", self.algorithm, ["em", "cem"]) == "cem",
            checks.tolerance(self.tol),
            checks.whole_number("max_iter", self.max_iter),
            checks.as_seed(self.random_state),
            labels,
            noise=bool(self.noise),
        )

    @property
    def training_(self) -> Training:
        """The fitted table's columns and rows."""
        return self.result_.training

    @property
    def parameters_(self) -> "xr.Dataset":
        """The weights and the components' variables, with the names and dims of a posterior's trace."""
        import xarray as xr  # A fit does not wait for it to load.

        check_is_fitted(self)
        specification = self.result_.specification
        dims, coords = specification.dims, specification.coords(list(self.columns_))
        variables = {name: (dims[name], values.copy()) for name, values in self.result_.variables.items()}
        return xr.Dataset(variables, {dim: coords[dim] for axes in dims.values() for dim in axes})

    @property
    def selection_(self) -> "pd.DataFrame":
        """One row per candidate, with its criteria, and a `status` of "ok" or why it has none.

        Where `final` is False, it lost on a subset of large data, and its figures are estimates.
        """
        import pandas as pd  # A fit does not wait for it to load.

        if (scores := self.result_.scores) is None:
            raise AttributeError("selection_")
        return pd.DataFrame(scores.candidates, columns=SELECTION_COLUMNS)

    def criterion_table(self, criterion: str | None = None) -> "pd.DataFrame":
        """Tabulate a criterion by number of components and family. Lower is better; mclust prints -BIC.

        Parameters
        ----------
        criterion : {"bic", "icl", "aic"}, optional
            The default is the one that picked the winner.

        Returns
        -------
        DataFrame
            A row for each number of components and a column for each family.
        """
        check_is_fitted(self)
        self.result_.required_scores("table of criteria")
        criterion = checks.one_of("criterion", criterion or self.criterion, Criteria._fields)
        selection = self.selection_
        table = selection.pivot(index="n_components", columns="family", values=criterion)
        return table[selection["family"].unique()]

    def _features(self, X: Any, allow_dask: bool = False) -> Table:
        """The columns of `X` that the model describes."""
        if not isinstance(X, Table):
            X = checks.matching_rows(self, X, allow_dask).select(self.result_.training.used)
        if X.kinds is None and self.training_.kinds:
            X = replace(X, kinds=self.training_.used_kinds)
        X.check(self.result_.specification.distribution.check)
        return X

    def _classify(self, X: Any, *wanted: str) -> Classified:
        table = self._features(X)
        return self.result_.classify(table, *wanted)

    def fit_predict(self, X: Any, y: Any = None, sample_weight: Any = None, *, known: Any = None) -> Ints:
        """Fit the mixture, and label the rows.

        Parameters
        ----------
        X : array or frame of shape (n, d)
            As in `fit`.
        y : ignored
            Pipelines pass it.
        sample_weight : array of shape (n,), optional
            A row counts as that many copies of itself.
        known : array of shape (n,), optional
            The classes of some rows or all, as in `fit`.

        Returns
        -------
        ndarray of shape (n,)
            The fitted `labels_`.
        """
        return self.fit(X, y, sample_weight, known=known).labels_

    @per_row
    def predict(self, X: Any) -> Ints:
        """Find each row's likeliest component.

        Parameters
        ----------
        X : array or frame of shape (n, d)
            Rows with the fitted columns.

        Returns
        -------
        ndarray of shape (n,)
            Labels as in `labels_`, with -1 for noise.
        """
        return self._classify(X, "labels").labels

    @per_row
    def predict_proba(self, X: Any) -> Floats:
        """Compute each row's probability of coming from each component.

        Parameters
        ----------
        X : array or frame of shape (n, d)
            Rows with the fitted columns.

        Returns
        -------
        ndarray of shape (n, K), or (n, K + 1) with noise
            Each row adds up to 1. The noise comes last.
        """
        return self._classify(X, "membership").membership

    def _uncertainty(self, X: Any) -> Floats:
        return self._classify(X, "uncertainty").uncertainty

    @per_row
    def score_samples(self, X: Any) -> Floats:
        """Compute each row's log density under the mixture.

        Parameters
        ----------
        X : array or frame of shape (n, d)
            Rows with the fitted columns.

        Returns
        -------
        ndarray of shape (n,)
            A row with missing cells has the density of the cells that it has.
        """
        return self._classify(X, "log_density").log_density

    def _evaluate(self, X: Any, sample_weight: Any) -> Evaluation:
        table = self._features(X, allow_dask=True)
        return self.result_.evaluate(table, sample_weight)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Compute the mean log density of the rows.

        Parameters
        ----------
        X : array or frame of shape (n, d)
            Rows with the fitted columns.
        y : ignored
            Pipelines pass it.
        sample_weight : array of shape (n,), optional
            A row counts as that many copies of itself.

        Returns
        -------
        float
            The log-likelihood over the total weight. Higher is better.
        """
        found = self._evaluate(X, sample_weight)
        return found.log_likelihood / found.total_weight

    def bic(self, X: Any, sample_weight: Any = None) -> float:
        """Compute the Bayesian information criterion on some rows.

        Parameters
        ----------
        X : array or frame of shape (n, d)
            Rows with the fitted columns.
        sample_weight : array of shape (n,), optional
            A row counts as that many copies of itself.

        Returns
        -------
        float
            -2 log-likelihood + parameters x log n. Lower is better; mclust prints -BIC.
        """
        return self._evaluate(X, sample_weight).criteria.bic

    def icl(self, X: Any, sample_weight: Any = None) -> float:
        """Compute the integrated completed likelihood criterion on some rows.

        Parameters
        ----------
        X : array or frame of shape (n, d)
            Rows with the fitted columns.
        sample_weight : array of shape (n,), optional
            A row counts as that many copies of itself.

        Returns
        -------
        float
            BIC - 2 Σ log(largest membership), which penalises overlap. Lower is better.
        """
        return self._evaluate(X, sample_weight).criteria.icl

    def aic(self, X: Any, sample_weight: Any = None) -> float:
        """Compute Akaike's information criterion on some rows.

        Parameters
        ----------
        X : array or frame of shape (n, d)
            Rows with the fitted columns.
        sample_weight : array of shape (n,), optional
            A row counts as that many copies of itself.

        Returns
        -------
        float
            -2 log-likelihood + 2 x parameters. Lower is better.
        """
        return self._evaluate(X, sample_weight).criteria.aic

    @per_row
    def membership_table(self, X: Any) -> "pd.DataFrame":
        """Tabulate each row's cluster and how sure that is, under the row's name.

        Parameters
        ----------
        X : array or frame of shape (n, d)
            Rows with the fitted columns.

        Returns
        -------
        DataFrame
            `cluster`, `uncertainty`, and the probabilities `p0`, `p1`, ... With noise, `p_noise` follows.
        """
        return self._class_table(X)

    def _class_table(self, X: Any) -> "pd.DataFrame":
        """The `membership_table` of `X` or, for None, of the fitted rows."""
        check_is_fitted(self)
        if X is None and has_row_results(self):
            rows, index = (
                Memberships(self.labels_, self.uncertainty_, self.membership_.copy()),
                self.row_names_,
            )
        else:
            found = self.result_.classify(table := self._features(X), "labels", "uncertainty", "membership")
            rows, index = Memberships(found.labels, found.uncertainty, found.membership), table.index
        named = [f"_{name}" for name in getattr(self, "classes_", ())]
        return membership_frame(rows, named or range(self.n_components_), index)

    @per_row
    def impute(self, X: Any, return_std: bool = False) -> Any:
        """Fill each missing cell with its mean given the rest of its row.

        The means and standard deviations allow for doubt about the row's component.

        Parameters
        ----------
        X : array or frame of shape (n, d)
            Rows with the fitted columns.
        return_std : bool, default False
            Also return each cell's standard deviation.

        Returns
        -------
        filled : array or frame of shape (n, d)
            The `columns_` of `X`. A pandas or Polars frame gives a frame.
        std : array or frame of shape (n, d)
            If asked for. It is 0 where a cell was observed.
        """
        table = self._features(X)
        self.result_.refuse_transformed()
        found: Any = self.result_.specification.impute(self.result_.parameters, table)
        if table.index is not None:
            import pandas as pd

            found = [pd.DataFrame(values, table.index, table.columns, copy=False) for values in found]
            found[0] = with_text(found[0], table.kinds or ())
        elif hasattr(X, "schema"):
            found = [type(X)(values, schema=list(table.names), orient="row") for values in found]
        return tuple(found) if return_std else found[0]

    def sample(self, n_samples: int = 1, random_state: Any = None) -> tuple[Floats, Ints]:
        """Draw random rows from the mixture.

        Parameters
        ----------
        n_samples : int, default 1
            How many rows.
        random_state : int or Generator, optional
            The default is the estimator's seed.

        Returns
        -------
        X : ndarray of shape (n_samples, d)
            The rows.
        labels : ndarray of shape (n_samples,)
            The component that each came from.
        """
        check_is_fitted(self)
        n_samples = checks.whole_number("n_samples", n_samples)
        seed = checks.as_seed(self.random_state if random_state is None else random_state)
        result = self.result_
        values, labels = result.specification.sample(
            result.parameters, n_samples, np.random.default_rng(seed)
        )
        if (classes := result.classes) is not None:
            labels = classes.labels(
                np.append(classes.of_components, -1)[labels], result.specification.n_noise > 0
            )
        return (result.transform.inverse(values) if result.transform else values), labels

    def _repr_mimebundle_(self, **options: Any) -> dict[str, str]:
        """Jupyter shows a fitted mixture as its summary."""
        bundle = super()._repr_mimebundle_(**options)
        return bundle | {"text/html": self.summary()._repr_html_()} if hasattr(self, "result_") else bundle

    def summary(self) -> Summary:
        """Describe the model, its scores, its components and its nearest rivals.

        Returns
        -------
        Summary
            It prints as text, and shows as HTML in a notebook.
        """
        check_is_fitted(self)
        return summarize(self.result_, self.criterion.lower())
