"""What every mixture estimator does, whatever its components."""

from abc import ABC, abstractmethod
from collections import Counter
from functools import partial
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from sklearn.base import BaseEstimator, DensityMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted

from bayesmix.data.parts import each_part, in_memory, is_dask
from bayesmix.data.table import Table, as_weights
from bayesmix.distributions.base import WEIGHT
from bayesmix.distributions.traits import n_noise
from bayesmix.estimators import checks
from bayesmix.estimators.fitted import Parameter, all_or_nothing
from bayesmix.estimators.labels import coded_labels
from bayesmix.estimators.lazy import lazily, per_row, summed
from bayesmix.estimators.summary import Summary, format_number, missing_cells
from bayesmix.fitting.candidates import Candidate, Settings, best_of
from bayesmix.fitting.criteria import Criteria, criteria
from bayesmix.fitting.dask_rows import as_rows
from bayesmix.fitting.rows import Classified, Rows
from bayesmix.runtime.arrays import Floats, Ints
from bayesmix.runtime.messages import Field, Message
from bayesmix.runtime.notices import warn

if TYPE_CHECKING:
    import pandas as pd

MAX_COMPONENTS = 1000
DEFAULT_COUNTS = range(1, 10)
_HEAVY = 5  # A mean weight from which survey weights, taken as counts, mislead badly.


class Mixture(DensityMixin, BaseEstimator, ABC):
    """The base of the mixture estimators. A subclass searches, and describes its components."""

    n_components: Any
    criterion: str
    algorithm: str
    init: Any
    tol: float
    max_iter: int
    random_state: Any

    _allows_missing = False  # Whether the components' kernels skip NaN.
    noise: bool = False  # Whether a uniform component follows the clusters. Its label is -1.
    _model: Any
    _parameters: Floats
    _used: list[int]
    _columns: tuple[Any, ...] | None
    _notes: tuple[str, ...] = ()
    _fingerprint: int | None = None
    _sample_weight: Floats | None = None
    _keeps_order = False  # Whether components are numbered as in `init`, and not by falling weight.

    weights_ = Parameter()
    means_ = Parameter()

    @abstractmethod
    def _fit(self, table: Table, weights: Floats, settings: Settings) -> None:
        """Search, and pass the candidates to `_adopt`."""

    @abstractmethod
    def _draw(self, k: int, size: int, random: np.random.Generator) -> Floats:
        """Rows from component k, where the noise is the last."""

    @abstractmethod
    def _title(self) -> str:
        """The fitted model in words."""

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = self._allows_missing
        return tags

    @all_or_nothing
    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Fit every candidate to `X`, (n, d), and keep the best.

        A row's `sample_weight`, (n,), counts as that many copies of it; pass a survey's weights through
        `survey_weights` first. `y` is ignored. With a Dask array or frame, the results per row are lazy
        Dask arrays.
        """
        table, weights = checks.training_rows(X, y, sample_weight, self._allows_missing, allow_dask=True)
        checks.require_two_rows(weights)
        self._fit(table, weights, self._settings(table))
        checks.remember_columns(self, table)
        self.n_missing_ = table.n_missing
        checks.remember_rows(self, table.select(self._used), None if sample_weight is None else weights)
        if (source := table.source) is not None:
            self.labels_ = lazily(self, "predict", X, source)
            self.uncertainty_ = lazily(self, "_uncertainty", X, source)
            self.membership_ = lazily(self, "predict_proba", X, source)
        return self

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

    def _adopt(self, candidates: list[Candidate], rows: Rows, settings: Settings, advice: str) -> Candidate:
        """Set the attributes that describe the winner, or explain why there is none."""
        winner = best_of(candidates, settings.criterion)
        if winner is None or winner.fit is None or winner.criteria is None:
            reasons = [reason for reason, _ in Counter(c.status for c in candidates).most_common(3)]
            raise ValueError(Message(f"No model could be fitted: {'; '.join(reasons)}. ", advice))
        fit = winner.fit
        order = np.arange(len(fit.parameters))
        if not self._keeps_order:
            k = winner.n_components
            order[:k] = np.argsort(-fit.parameters[:k, WEIGHT, 0], kind="stable")
        self._set_components(fit.model, fit.parameters[order])
        if in_memory(rows.values):
            results = rows.classify(fit.model, self._parameters, "labels", "uncertainty", "membership")
            labels, _, self.uncertainty_, self.membership_ = results
            self.labels_ = self._as_labels(labels)
        self.log_likelihood_ = fit.log_likelihood
        self.n_parameters_ = winner.n_parameters
        self.bic_, self.icl_, self.aic_ = winner.criteria
        self.converged_ = bool(abs(fit.gain) < settings.tol * rows.total)
        self.n_iter_ = fit.passes
        self.n_rows_, self._n_rows = len(rows.values), rows.total
        self._selection = [_selection_row(candidate) for candidate in candidates]

        self._notes = ()
        counts, k = settings.counts, winner.n_components
        most = len(counts) > 1 and k == counts[-1]
        # Whole weights may well be counts, which many components can be right for.
        surveyed = rows.total > _HEAVY * self.n_rows_ and (most or any(each_part(_fractional, rows.weights)))
        if surveyed:
            self._note(
                Message(
                    f"The weights add up to {rows.total:,.0f} on {self.n_rows_:,} rows, and each counts as "
                    "that many copies of its row. If they are survey weights, that gives too many components "
                    "and too much certainty: pass ",
                    Field("survey_weights", text="sample_weight=survey_weights(w)"),
                    ".",
                )
            )
        if (most and not self._tied_columns()) or (len(counts) > 1 and k == counts[0] > 1):
            side, wider = (
                ("most", range(counts[0], 2 * k + 1))
                if k == counts[-1]
                else ("fewest", range(1, counts[-1] + 1))
            )
            advise = "If the weights are counts, try" if surveyed else "Try"
            self._note(
                Message(
                    f"The best model has {k} components, the {side} that were tried, so a better one "
                    f"may lie beyond. {advise} ",
                    Field("n_components", wider),
                    ".",
                )
            )
        if not self.converged_ and settings.tol > 0:
            remedy = (
                Message("Raise ", Field("max_iter"), ".")
                if fit.passes >= settings.max_iter
                else "Going on, it degenerates."
            )
            self._note(
                Message(f"EM had not converged after {fit.passes} passes. ", remedy), ConvergenceWarning
            )
        return winner

    def _tied_columns(self) -> list[int]:
        """The features in which a component is hardly wider than the interval of a tied value."""
        return []

    def _set_components(self, model: Any, parameters: Floats) -> None:
        self._model, self._parameters = model, parameters
        self.n_components_ = len(parameters) - n_noise(model)
        self.__dict__.update(weights_=parameters[:, WEIGHT, 0].copy())

    def _as_labels(self, places: Ints) -> Ints:
        """Turn positions among the components into labels, in place: the noise's is -1."""
        if n_noise(self._model):
            places[places == self.n_components_] = -1
        return places

    def _model_for(self, table: Table, model: Any = None) -> Any:
        """The fitted model, or another of its kind, in a form that can read these rows."""
        return model or self._model

    def _note(self, message: str, category: type[Warning] = UserWarning) -> None:
        """Warn now, and repeat it in the summary."""
        self._notes += (message,)
        warn(message, category)

    @property
    def selection_(self) -> "pd.DataFrame":
        """One row per candidate, with its criteria, and a `status` of "ok" or why it has none.

        Where `final` is False, it lost on a subset of large data, and its figures are estimates.
        """
        import pandas as pd  # A fit does not wait for pandas to load.

        columns = [
            "family",
            "n_components",
            "log_likelihood",
            "n_parameters",
            *Criteria._fields,
            "status",
            "final",
        ]
        return pd.DataFrame(self._selection, columns=columns)

    def criterion_table(self, criterion: str | None = None) -> "pd.DataFrame":
        """BIC, ICL or AIC by number of components and family. Lower is better; mclust prints -BIC."""
        self._require_data("table of criteria")
        criterion = checks.one_of("criterion", criterion or self.criterion, Criteria._fields)
        selection = self.selection_
        table = selection.pivot(index="n_components", columns="family", values=criterion)
        return table[selection["family"].unique()]

    def _require_data(self, what: str) -> None:
        check_is_fitted(self)
        if not hasattr(self, "_selection"):
            raise ValueError(
                f"This mixture was built from parameters, so it has no {what}. Fit it to data first."
            )

    def _features(self, X: Any) -> Table:
        """The columns of `X` that the model describes."""
        return X if isinstance(X, Table) else checks.matching_rows(self, X).select(self._used)

    def _any_features(self, X: Any) -> Table:
        """As `_features`, which also takes Dask input."""
        return self._features(checks.matching_rows(self, X, True).select(self._used) if is_dask(X) else X)

    def _rows(self, X: Any, sample_weight: Any = None) -> Rows:
        table = self._features(X)
        return as_rows(table.values, as_weights(sample_weight, table))

    def _classify(self, X: Any, *wanted: str) -> Classified:
        table = self._features(X)
        found = self._rows(table).classify(self._model_for(table), self._parameters, *wanted)
        self._as_labels(found.labels)
        return found

    def fit_predict(self, X: Any, y: Any = None, sample_weight: Any = None) -> Ints:
        """Fit, and return `labels_`."""
        return self.fit(X, y, sample_weight).labels_

    @per_row
    def predict(self, X: Any) -> Ints:
        """Each row's likeliest component, (n,), or -1 for noise."""
        return self._classify(X, "labels").labels

    @per_row
    def predict_proba(self, X: Any) -> Floats:
        """Each row's probability of coming from each component, (n, K), and from any noise, last."""
        return self._classify(X, "membership").membership

    def _uncertainty(self, X: Any) -> Floats:
        return self._classify(X, "uncertainty").uncertainty

    @per_row
    def score_samples(self, X: Any) -> Floats:
        """Each row's log density, (n,)."""
        return self._classify(X, "log_density").log_density

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """The mean log density of the rows."""
        log_likelihood, _, n_rows = self._sums(X, sample_weight)
        return log_likelihood / n_rows

    def _sums(self, X: Any, sample_weight: Any) -> tuple[float, float, float]:
        """The log-likelihood, the doubt and the weight of the rows."""
        table = self._any_features(X)
        rows, model = self._rows(table, sample_weight), self._model_for(table).exact()
        return *rows.e_step(
            model, self._parameters, False, model.new_statistics(len(self._parameters))
        ), rows.total

    def _has_fitted_likelihood(self, table: Table, weights: Floats) -> bool:
        """How the fitted rows are known where a fingerprint or the weights were not kept."""
        if not hasattr(self, "log_likelihood_"):  # It was built from parameters, and serves any rows.
            return True
        gap = self._sums(table, weights)[0] - self.log_likelihood_
        return len(weights) == self.n_rows_ and abs(gap) <= 1e-8 * self._n_rows

    def _criteria(self, X: Any, sample_weight: Any) -> Criteria:
        log_likelihood, icl_penalty, n_rows = self._sums(X, sample_weight)
        return criteria(log_likelihood, icl_penalty, self.n_parameters_, n_rows)

    def bic(self, X: Any, sample_weight: Any = None) -> float:
        """-2 log-likelihood + parameters x log n on `X`. Lower is better; mclust prints -BIC."""
        return self._criteria(X, sample_weight).bic

    def icl(self, X: Any, sample_weight: Any = None) -> float:
        """BIC on `X`, plus -2 Σ log(largest membership) for the clusters' overlap."""
        return self._criteria(X, sample_weight).icl

    def aic(self, X: Any, sample_weight: Any = None) -> float:
        """-2 log-likelihood + 2 x parameters on `X`."""
        return self._criteria(X, sample_weight).aic

    @per_row
    def membership_table(self, X: Any) -> "pd.DataFrame":
        """For each row, under its name: `cluster`, `uncertainty`, and the probabilities `p0`, `p1`, ...

        With noise, `p_noise` follows.
        """
        table = self._features(X)
        found = self._classify(table, "labels", "uncertainty", "membership")
        return self._membership_frame(found.labels, found.uncertainty, found.membership, table.index)

    def _membership_frame(
        self, labels: Ints, uncertainty: Floats, membership: Floats, index: Any
    ) -> "pd.DataFrame":
        import pandas as pd

        names = [f"p{k}" for k in range(self.n_components_)] + ["p_noise"] * n_noise(self._model)
        frame = pd.DataFrame(membership, index, names, copy=False)
        frame.insert(0, "cluster", labels)
        frame.insert(1, "uncertainty", uncertainty)
        return frame

    def sample(self, n_samples: int = 1, random_state: Any = None) -> tuple[Floats, Ints]:
        """Random rows, (n, d), and the component of each. The seed defaults to the estimator's."""
        check_is_fitted(self)
        n_samples = checks.whole_number("n_samples", n_samples)
        random = np.random.default_rng(
            checks.as_seed(self.random_state if random_state is None else random_state)
        )
        labels = random.choice(len(self.weights_), n_samples, p=self.weights_)
        values = np.empty((n_samples, len(self._used)))
        for k, size in enumerate(np.bincount(labels).tolist()):
            values[labels == k] = self._draw(k, size, random)
        return values, self._as_labels(labels)

    def _repr_mimebundle_(self, **options: Any) -> dict[str, str]:
        """Jupyter shows a fitted mixture as its summary."""
        bundle = super()._repr_mimebundle_(**options)
        return bundle | {"text/html": self.summary()._repr_html_()} if hasattr(self, "weights_") else bundle

    def summary(self) -> Summary:
        """The model, its scores, its components and its nearest rivals, as text or HTML."""
        import pandas as pd

        check_is_fitted(self)
        names = [*range(self.n_components_), *["noise"] * n_noise(self._model)]
        components = pd.DataFrame({"weight": self.weights_}, names).rename_axis("cluster")
        # A mean of 1e-64 beside one of 0.35 is 0 to a reader.
        shown = np.where(np.abs(self.means_) < 1e-12 * np.abs(self.means_).max(axis=0), 0, self.means_)
        means = pd.DataFrame(shown.T, index=list(self.columns_)).rename_axis(columns="cluster")
        tables = {"Components": components, "Means": means}
        if not hasattr(self, "_selection"):
            return Summary(self._title(), {"parameters": str(self.n_parameters_)}, tables)

        n, unsure = self.n_rows_, {}
        if hasattr(self, "labels_"):  # A fit to Dask's rows is saved without them.
            sizes, uncertainty, doubtful = summed(
                partial(_counts, len(names)), self.labels_, self.uncertainty_
            )
            components["rows"] = sizes.astype(np.int64)
            components["mean uncertainty"] = (uncertainty / np.maximum(sizes, 1)).round(4)
            unsure = {"rows under 90% sure": f"{doubtful.sum():,.0f}"}
        facts = {
            "rows": f"{n:,}" + (f", of total weight {self._n_rows:,g}" if self._n_rows != n else ""),
            "features": str(len(self.columns_)),
            **missing_cells(self.n_missing_, n * self.n_features_in_),
            "log-likelihood": format_number(self.log_likelihood_),
            "parameters": str(self.n_parameters_),
            "BIC": f"{format_number(self.bic_)} (lower is better; mclust prints its negative)",
            "ICL": format_number(self.icl_),
            "AIC": format_number(self.aic_),
            **unsure,
        }
        if self._n_rows > _HEAVY * n:
            facts["weights"] = "counted as copies of rows; pass a survey's through survey_weights"
        selection, criterion = self.selection_, self.criterion.lower()
        fitted = selection[selection["status"] == "ok"]
        if len(selection) > 1:
            facts["candidates"] = f"{len(fitted)} fitted of {len(selection)}"
            if early := int((~fitted["final"]).sum()):
                facts["candidates"] += f"; {early} lost on a subset, and their scores are estimates"
            best = fitted.iloc[fitted[criterion].round(6).argsort(kind="stable")[:5]]
            best = best.set_index(["family", "n_components"])[[criterion, *["final"] * (early > 0)]]
            best.insert(1, "behind", (best[criterion] - best[criterion].min()).round(2))
            tables[f"Best by {criterion.upper()}"] = best
        return Summary(self._title(), facts, tables, self._notes)


def _fractional(weights: Floats) -> bool:
    return bool((weights % 1).any())


def _selection_row(candidate: Candidate) -> tuple[Any, ...]:
    log_likelihood = np.nan if candidate.fit is None else candidate.fit.log_likelihood
    scores = candidate.criteria or (np.nan,) * len(Criteria._fields)
    return (
        candidate.family,
        candidate.n_components,
        log_likelihood,
        candidate.n_parameters,
        *scores,
        candidate.status,
        candidate.final,
    )


def _counts(n_components: int, labels: Ints, uncertainty: Floats) -> Floats:
    """For each component: its rows, the sum of their uncertainty, and how many are under 90% sure."""
    places = labels % n_components
    return np.array(
        [np.bincount(places, each, n_components) for each in (None, uncertainty, uncertainty > 0.1)]
    )
