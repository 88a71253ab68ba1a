"""What every mixture estimator does, whatever its components."""

import numbers
from abc import ABC, abstractmethod
from collections import Counter
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from sklearn.base import BaseEstimator, DensityMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_is_fitted

from bayesmix.components.base import WEIGHT
from bayesmix.data.table import Table, aligned, as_weights
from bayesmix.estimators import checks
from bayesmix.estimators.summary import Summary, format_number, missing_cells
from bayesmix.fitting.criteria import Criteria, criteria
from bayesmix.fitting.rows import Classified, Rows
from bayesmix.fitting.search import Candidate, Settings, best_of
from bayesmix.runtime.arrays import Floats, Ints
from bayesmix.runtime.notices import warn

if TYPE_CHECKING:
    import pandas as pd

MAX_COMPONENTS = 1000
DEFAULT_COUNTS = range(1, 10)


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
    _model: Any
    _parameters: Floats
    _used: list[int]
    _notes: tuple[str, ...]

    @abstractmethod
    def _fit(self, table: Table, weights: Floats, settings: Settings) -> None:
        """Search, and pass the candidates to `_adopt`."""

    @abstractmethod
    def _draw(self, k: int, size: int, random: np.random.Generator) -> Floats:
        """Rows from component k."""

    @abstractmethod
    def _title(self) -> str:
        """The fitted model in words."""

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = self._allows_missing
        return tags

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Fit every candidate to `X`, (n, d), and keep the best.

        A row's `sample_weight`, (n,), counts as that many copies of it. `y` is ignored.
        """
        table, weights = checks.training_rows(X, y, sample_weight, self._allows_missing)
        checks.require_two_rows(weights)
        self._fit(table, weights, self._settings(table))
        checks.remember_columns(self, table)
        self.n_missing_ = table.n_missing
        return self

    def _settings(self, table: Table) -> Settings:
        if not isinstance(self.tol, numbers.Real) or not 0 <= self.tol < np.inf:
            raise ValueError(f"tol must be a number that is not negative, not {self.tol!r}.")
        counts = DEFAULT_COUNTS if self.n_components is None else self.n_components
        counts = checks.whole_numbers("n_components", counts, MAX_COMPONENTS)
        labels = None
        if isinstance(self.init, str):
            checks.one_of("init", self.init, ["auto"])
        else:
            labels = _coded(aligned(self.init, table, "init"), len(table.values))
            groups = checks.whole_number("The number of groups in init", labels.max() + 1, 1, MAX_COMPONENTS)
            if self.n_components is not None and counts != [groups]:
                raise ValueError(
                    f"init has {groups} groups, but n_components={self.n_components!r}. Leave it out."
                )
            counts = [groups]
        return Settings(
            counts,
            checks.one_of("criterion", self.criterion, Criteria._fields),
            checks.one_of("algorithm", self.algorithm, ["em", "cem"]) == "cem",
            float(self.tol),
            checks.whole_number("max_iter", self.max_iter),
            checks.as_seed(self.random_state),
            labels,
        )

    def _adopt(self, candidates: list[Candidate], rows: Rows, settings: Settings, advice: str) -> Candidate:
        """Set the attributes that describe the winner, or explain why there is none."""
        winner = best_of(candidates, settings.criterion)
        if winner is None or winner.fit is None or winner.criteria is None:
            reasons = [reason for reason, _ in Counter(c.status for c in candidates).most_common(3)]
            raise ValueError(f"No model could be fitted: {'; '.join(reasons)}. {advice}")
        fit = winner.fit
        order = np.argsort(-fit.parameters[:, WEIGHT, 0], kind="stable")
        self._set_components(fit.model, fit.parameters[order])
        results = rows.classify(fit.model, self._parameters, "labels", "uncertainty", "membership")
        self.labels_, _, self.uncertainty_, self.membership_ = results
        self.log_likelihood_ = fit.log_likelihood
        self.n_parameters_ = winner.n_parameters
        self.bic_, self.icl_, self.aic_ = winner.criteria
        self.converged_ = bool(abs(fit.gain) < settings.tol * rows.total)
        self.n_iter_ = fit.passes
        self._n_rows = rows.total
        self._selection = [_selection_row(candidate) for candidate in candidates]

        self._notes = ()
        counts, k = settings.counts, winner.n_components
        if len(counts) > 1 and (k == counts[-1] or k == counts[0] > 1):
            side, wider = (
                ("most", range(counts[0], 2 * k + 1))
                if k == counts[-1]
                else ("fewest", range(1, counts[-1] + 1))
            )
            self._note(
                f"The best model has {k} components, the {side} that were tried, so a better one "
                f"may lie beyond. Try n_components={wider}."
            )
        if not self.converged_ and settings.tol > 0:
            self._note(f"EM had not converged after {fit.passes} passes. Raise max_iter.", ConvergenceWarning)
        return winner

    def _set_components(self, model: Any, parameters: Floats) -> None:
        self._model, self._parameters = model, parameters
        self.n_components_ = len(parameters)
        self.weights_ = parameters[:, WEIGHT, 0].copy()

    def _note(self, message: str, category: type[Warning] = UserWarning) -> None:
        """Warn now, and repeat it in the summary."""
        self._notes += (message,)
        warn(message, category)

    @property
    def selection_(self) -> "pd.DataFrame":
        """One row per candidate, with its criteria, and a `status` of "ok" or why it has none."""
        import pandas as pd  # A fit does not wait for pandas to load.

        columns = ["family", "n_components", "log_likelihood", "n_parameters", *Criteria._fields, "status"]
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

    def _rows(self, X: Any, sample_weight: Any = None) -> Rows:
        table = self._features(X)
        return Rows(table.values, as_weights(sample_weight, table))

    def _classify(self, X: Any, *wanted: str) -> Classified:
        return self._rows(X).classify(self._model, self._parameters, *wanted)

    def fit_predict(self, X: Any, y: Any = None, sample_weight: Any = None) -> Ints:
        """Fit, and return `labels_`."""
        return self.fit(X, y, sample_weight).labels_

    def predict(self, X: Any) -> Ints:
        """Each row's likeliest component, (n,)."""
        return self._classify(X, "labels").labels

    def predict_proba(self, X: Any) -> Floats:
        """Each row's probability of coming from each component, (n, K)."""
        return self._classify(X, "membership").membership

    def score_samples(self, X: Any) -> Floats:
        """Each row's log density, (n,)."""
        return self._classify(X, "log_density").log_density

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """The mean log density of the rows."""
        rows = self._rows(X, sample_weight)
        return float(np.average(self.score_samples(Table(rows.values)), weights=rows.weights))

    def _criteria(self, X: Any, sample_weight: Any) -> Criteria:
        rows = self._rows(X, sample_weight)
        sums = rows.sweep(
            self._model, self._parameters, False, self._model.new_statistics(self.n_components_)
        )
        return criteria(*sums, self.n_parameters_, rows.total)

    def bic(self, X: Any, sample_weight: Any = None) -> float:
        """-2 log-likelihood + parameters x log n on `X`. Lower is better; mclust prints -BIC."""
        return self._criteria(X, sample_weight).bic

    def icl(self, X: Any, sample_weight: Any = None) -> float:
        """BIC on `X`, plus -2 Σ log(largest membership) for the clusters' overlap."""
        return self._criteria(X, sample_weight).icl

    def aic(self, X: Any, sample_weight: Any = None) -> float:
        """-2 log-likelihood + 2 x parameters on `X`."""
        return self._criteria(X, sample_weight).aic

    def membership_table(self, X: Any) -> "pd.DataFrame":
        """For each row, under its name: `cluster`, `uncertainty`, and the probabilities `p0`, `p1`, ..."""
        import pandas as pd

        table = self._features(X)
        found = self._classify(table, "labels", "uncertainty", "membership")
        frame = pd.DataFrame(found.membership, index=table.index, copy=False).add_prefix("p")
        frame.insert(0, "cluster", found.labels)
        frame.insert(1, "uncertainty", found.uncertainty)
        return frame

    def sample(self, n_samples: int = 1, random_state: Any = None) -> tuple[Floats, Ints]:
        """Random rows, (n, d), and the component of each. The seed defaults to the estimator's."""
        check_is_fitted(self)
        n_samples = checks.whole_number("n_samples", n_samples)
        random = np.random.default_rng(
            checks.as_seed(self.random_state if random_state is None else random_state)
        )
        labels = random.choice(self.n_components_, n_samples, p=self.weights_)
        values = np.empty((n_samples, len(self._used)))
        for k, size in enumerate(np.bincount(labels).tolist()):
            values[labels == k] = self._draw(k, size, random)
        return values, labels

    def summary(self) -> Summary:
        """The model, its scores, its components and its nearest rivals, as text or HTML."""
        import pandas as pd

        check_is_fitted(self)
        components = pd.DataFrame({"weight": self.weights_}).rename_axis("cluster")
        means = pd.DataFrame(self.means_.T, index=list(self.columns_)).rename_axis(columns="cluster")
        tables = {"Components": components, "Means": means}
        if not hasattr(self, "_selection"):
            return Summary(self._title(), {"parameters": str(self.n_parameters_)}, tables)

        sizes = np.bincount(self.labels_, minlength=self.n_components_)
        components["rows"] = sizes
        doubt = np.bincount(self.labels_, self.uncertainty_, self.n_components_)
        components["mean uncertainty"] = (doubt / np.maximum(sizes, 1)).round(4)
        n = len(self.labels_)
        facts = {
            "rows": f"{n:,}" + (f", of total weight {self._n_rows:,g}" if self._n_rows != n else ""),
            "features": str(len(self.columns_)),
            **missing_cells(self.n_missing_, n * self.n_features_in_),
            "log-likelihood": format_number(self.log_likelihood_),
            "parameters": str(self.n_parameters_),
            "BIC": f"{format_number(self.bic_)} (lower is better; mclust prints its negative)",
            "ICL": format_number(self.icl_),
            "AIC": format_number(self.aic_),
            "rows under 90% sure": f"{np.count_nonzero(self.uncertainty_ > 0.1):,}",
        }
        selection, criterion = self.selection_, self.criterion.lower()
        fitted = selection[selection["status"] == "ok"]
        if len(selection) > 1:
            facts["candidates"] = f"{len(fitted)} fitted of {len(selection)}"
            best = fitted.iloc[fitted[criterion].round(6).argsort(kind="stable")[:5]]
            best = best.set_index(["family", "n_components"])[[criterion]]
            tables[f"Best by {criterion.upper()}"] = best.assign(
                behind=(best[criterion] - best[criterion].min()).round(2)
            )
        return Summary(self._title(), facts, tables, self._notes)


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
    )


def _coded(labels: Any, n_rows: int) -> Ints:
    """Labels of any kind as 0, 1, ..., in their sorted order."""
    labels = np.asarray(labels)
    if labels.shape != (n_rows,):
        raise ValueError(
            f"init must be 'auto' or one label for each of the {n_rows} rows, not of shape {labels.shape}."
        )
    if labels.dtype.kind in "iu" and 0 <= labels.min() <= labels.max() < MAX_COMPONENTS:
        labels = labels.astype(np.int64, copy=False)
        return (np.cumsum(np.bincount(labels) > 0) - 1)[labels]
    try:
        names, codes = np.unique(labels, return_inverse=True)
        if (names == names).all():
            return codes
    except TypeError:
        pass
    raise ValueError("init has missing labels, or labels of mixed kinds. Give every row a number or a name.")
