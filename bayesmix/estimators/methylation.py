"""What `BetaMixture` and `RPMM` share: checks of beta values, and honest certainty on wide data."""

import warnings
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from sklearn.base import clone
from sklearn.utils.validation import check_is_fitted

from bayesmix.data.coverage import holds_counts
from bayesmix.data.proportions import check_proportions, look_like_probes
from bayesmix.data.sample import Sample
from bayesmix.data.table import ALL_EQUAL, Table
from bayesmix.estimators import checks
from bayesmix.estimators.counts import takes_coverage
from bayesmix.estimators.lazy import has_row_results, per_row, summed
from bayesmix.estimators.training import Training
from bayesmix.runtime.arrays import Floats, Ints
from bayesmix.runtime.messages import Field, Message
from bayesmix.runtime.notices import warn
from bayesmix.runtime.progress import progress

if TYPE_CHECKING:
    import pandas as pd

MAX_FEATURES = 1_000_000
_STABLE = 0.9
# Without the names of probes, fewer columns than this are a table that happens to lie between 0 and 1.
_FEWEST_UNNAMED = 100


def check_layout(table: Table) -> tuple[str, ...]:
    """Warn if the table seems to be probes x samples, before the long fit. Returns the warning."""
    n, d = table.values.shape
    if d > MAX_FEATURES:
        raise ValueError(f"X has {d:,} features, and the limit is {MAX_FEATURES:,}. Keep the most variable.")
    if d == 1 or not look_like_probes(table.index):
        return ()
    message = (
        f"The rows of X are named like probes, so this clusters {n:,} probes by their values in {d:,} "
        "samples. To cluster the samples, transpose it (X.T), as read_methylation and bayesmix rpmm do."
    )
    warn(message)
    return (message,)


def holds_beta_values(values: Floats, columns: Sequence[Any] | None) -> bool:
    """Whether these rows look like methylation, and not like pixels or columns scaled to a range of 1."""
    low, high = np.fmin.reduce(values), np.fmax.reduce(values)
    if (low < 0).any() or (high > 1).any():
        return False
    if look_like_probes(columns) or holds_counts(values):
        return True
    rescaled = ((low == 0) & (high >= 1 - 1e-12) | (low == high)).all()
    return bool(len(low) >= _FEWEST_UNNAMED and not rescaled and ((values == 0) | (values == 1)).mean() < 0.6)


def check_beta_values(table: Table) -> None:
    table.check(_check_proportions)


def _check_proportions(table: Table) -> None:
    check_proportions(table.values, table.place)


def refuse_counts(values: Floats) -> None:
    """Gaussian components have no use for coverage."""
    if holds_counts(values):
        raise ValueError(
            Message("coverage is for ratios of reads. Pass ", Field("distribution", "beta"), ".")
        )


def refuse_equal_rows(sample: Sample) -> None:
    """Rows that differ only in which cells they lack are equal too."""
    if not (np.fmin.reduce(sample.values) < np.fmax.reduce(sample.values)).any():
        raise ValueError(ALL_EQUAL)


def _certainty_counts(labels: Ints, membership: Floats, left_out: Floats, stability: Floats) -> Floats:
    moved = left_out.argmax(axis=1) != labels
    own, misled = left_out[np.arange(len(labels)), labels], moved & (membership.max(axis=1) > 0.99)
    lines = None, own, stability, moved, stability < _STABLE, misled
    return np.array([np.bincount(labels, line, membership.shape[1]) for line in lines])


class CrossChecked:
    """An estimator with `loo_membership_` and `stability_`."""

    labels_: Ints
    membership_: Floats
    loo_membership_: Floats
    stability_: Floats
    row_names_: Any
    training_: Training
    random_state: Any
    _features: Callable[..., Table]
    _classified: Callable[[Any], tuple[Ints, Floats]]
    _class_table: Callable[[Any], Any]
    predict_proba: Callable[[Any], Floats]

    @takes_coverage
    @per_row
    def membership_table(self, X: Any = None) -> "pd.DataFrame":
        """Tabulate each row's cluster and how sure that is, under the row's name.

        Parameters
        ----------
        X : array or frame of shape (n, d), optional
            By default, the fitted rows.

        Returns
        -------
        DataFrame
            `cluster`, `uncertainty`, and the probabilities `p0`, `p1`, ... The fitted rows also get
            `loo_cluster`, `loo_membership` (of their own cluster) and `stability`. New rows shaped no class,
            and need none of them.
        """
        import pandas as pd

        check_is_fitted(self)
        if hasattr(self, "classes_"):
            return self._class_table(X)
        table = None if X is None and has_row_results(self) else self._features(X)
        fitted = table is None or (has_row_results(self) and self.training_.has_values(table))
        labels, membership = (self.labels_, self.membership_) if fitted else self._classified(table)
        columns = self._assignments(labels, membership) | (self._cross_checks() if fitted else {})
        columns |= {f"p{k}": column for k, column in enumerate(membership.T)}
        return pd.DataFrame(columns, index=self.row_names_ if table is None else table.index)

    def _assignments(self, labels: Ints, membership: Floats) -> dict[str, Any]:
        return {"cluster": labels, "uncertainty": 1 - membership.max(axis=1) * (labels >= 0)}

    def _cross_checks(self) -> dict[str, Any]:
        return {
            "loo_cluster": self.loo_membership_.argmax(axis=1),
            "loo_membership": self.loo_membership_[np.arange(len(self.labels_)), self.labels_],
            "stability": self.stability_,
        }

    @takes_coverage
    def refit_stability(self, X: Any, n_resamples: int = 20, sample_weight: Any = None) -> "pd.Series":
        """Measure how far each row keeps its classmates when the fit is repeated on resampled features.

        Unlike `stability_`, which holds the classes fixed, it also shows classes that are themselves chance.

        Parameters
        ----------
        X : array or frame of shape (n, d)
            The fitted rows.
        n_resamples : int, default 20
            The number of refits.
        sample_weight : array of shape (n,), optional
            By default, the weights of the fit.

        Returns
        -------
        Series of length n
            The mean Jaccard overlap between the row's class here and in each refit.
        """
        import pandas as pd

        n_resamples = checks.whole_number("n_resamples", n_resamples)
        table = self._features(X)
        if hasattr(self, "result_"):
            self.result_.refuse_classes("refit_stability")
        weights, d = checks.weights_for(self, table, sample_weight), table.values.shape[1]
        labels, overlaps = self.predict_proba(table).argmax(axis=1), np.zeros(len(weights))
        random = np.random.default_rng(checks.as_seed(self.random_state))
        with progress("Refitting", n_resamples, "fits") as bar, warnings.catch_warnings(action="ignore"):
            for _ in range(n_resamples):
                picks = np.asarray(random.integers(d, size=d))
                again = self._for_features(picks).fit(table.values[:, picks], None, weights).labels_
                shared = np.zeros((labels.max() + 1, again.max() + 1))
                np.add.at(shared, (labels, again), weights)
                either = shared.sum(axis=1, keepdims=True) + shared.sum(axis=0) - shared
                overlaps += (shared / either.clip(1e-300))[labels, again]
                bar.update()
        return pd.Series(overlaps / n_resamples, table.index, name="refit_stability")

    def _for_features(self, picks: Ints) -> Any:
        """An unfitted copy, for these of the features."""
        return clone(self)

    def _certainty(self) -> tuple[dict[str, str], dict[str, Floats], tuple[str, ...]]:
        """For a summary: facts, columns with a value for each cluster, and notes."""
        results = self.labels_, self.membership_, self.loo_membership_, self.stability_
        sizes, own, stability, *counts = summed(_certainty_counts, *results)
        n, moved, unstable, misled = (int(count.sum()) for count in (sizes, *counts))
        facts = {
            "rows that move when left out": f"{moved:,}",
            f"rows under {_STABLE:.0%} stable": f"{unstable:,}",
        }
        sums = {"loo membership": own, "stability": stability}
        columns = {name: (values / np.maximum(sizes, 1)).round(3) for name, values in sums.items()}
        note = (
            f"{misled:,} of {n:,} rows seem over 99% sure, but change class once left out of their own "
            "class's estimates. Trust loo_membership_ and stability_ before membership_."
        )
        return facts, columns, (note,) if misled else ()
