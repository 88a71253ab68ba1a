"""The posterior of a mixture, and what it says about each row."""

import zlib
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
from scipy.special import logsumexp

from bayesmix.bayes import loo
from bayesmix.bayes.convergence import Mixing, pareto_notes
from bayesmix.bayes.pointwise import memberships, over_draws
from bayesmix.bayes.target import Target
from bayesmix.data.table import Table
from bayesmix.estimators import checks
from bayesmix.estimators.mixture_summary import membership_frame
from bayesmix.estimators.refitting import refit_notes
from bayesmix.estimators.result import Memberships
from bayesmix.estimators.summary import Summary
from bayesmix.runtime.arrays import Floats, Ints
from bayesmix.runtime.notices import warn
from bayesmix.runtime.progress import progress

MAX_CO_CLUSTERED = 10_000
_CO_CLUSTERING_DRAWS = 1000


class Interval(NamedTuple):
    """The ends of equal-tailed credible intervals."""

    lower: Floats
    upper: Floats


class Posterior:
    """Draws from a mixture's posterior, as `sample_posterior` returns them.

    It refers to its data without copying them. Methods with an optional `X` use those data by default.

    Attributes
    ----------
    trace : xarray.DataTree
        For ArviZ. Its components are numbered as in the fit.
    fit : the fit that the draws are aligned to
    prior : the prior, with its defaults filled in
    mixing : the worst R-hat and effective sample size
    notes : the warnings that sampling gave
    weights_, means_, covariances_ : posterior means
        A diagonal family also has `variances_`. Beta components have `alpha_` and `beta_` for `covariances_`.

    With noise, weights and memberships have a last entry for it, and its label is -1.
    """

    def __init__(
        self, target: Target, draws: Floats, trace: xr.DataTree, mixing: Mixing, notes: tuple[str, ...]
    ) -> None:
        self._target, self._draws = target, draws
        self.trace, self.mixing, self.notes = trace, mixing, notes
        self.fit, self.prior = target.fit, target.specification.prior
        self.n_components_, self.columns_ = target.n_clusters, target.fit.columns_
        self.noise_box_ = self.fit.noise_box_
        self._means = {
            name: trace["posterior"][name].to_numpy().mean(axis=(0, 1)) for name in target.specification.dims
        }
        vars(self).update({f"{name}_": value for name, value in self._means.items()})

    def __getattr__(self, name: str) -> Any:
        """What follows from the posterior means, such as a diagonal family's `covariances_`."""
        if name.endswith("_") and not name.startswith("_"):
            made = self._target.specification.distribution.properties(self._means)
            if name[:-1] in made:
                return made[name[:-1]]()
        raise AttributeError(f"'Posterior' object has no attribute {name!r}")

    def __repr__(self) -> str:
        return f"<Posterior: {self.n_draws:,} draws of a {self.fit.result_.title}>"

    @property
    def n_draws(self) -> int:
        """The draws of all chains together."""
        return len(self._draws)

    def _with(self, parameters: Floats) -> Any:
        return self.fit.with_result(self.fit.result_.with_parameters(parameters))

    def mixtures(self, count: int) -> list[Any]:
        """`count` evenly spaced draws, each as a mixture with `sample`, `score_samples` and the rest.

        Each has a seed of its own, taken from its draw, so their samples are independent and reproducible.
        """
        picks = np.linspace(0, self.n_draws - 1, checks.whole_number("count", count, 1, self.n_draws))
        mixtures = [self._with(self._draws[round(index)]) for index in picks]
        for index, mixture in zip(picks, mixtures, strict=True):
            mixture.random_state = zlib.crc32(mixture.means_.tobytes(), round(index))
        return mixtures

    def _features(self, X: Any) -> Table:
        return self._target.table if X is None else self.fit._features(X)

    def _model_for(self, table: Table) -> Any:
        return self._target.specification.model_for(table)

    def _labels(self, membership: Floats) -> Ints:
        return self._target.specification.as_labels(membership.argmax(axis=1))

    def _over_draws(self, X: Any, task: Any, membership: bool = True) -> Floats:
        """Join the (rows, ...) results of a task on each block's log densities and memberships."""
        table = self._features(X)
        blocks = over_draws(
            self._model_for(table), self._draws, table.values, lambda _, *found: task(*found), membership
        )
        return np.concatenate(blocks)

    @cached_property
    def membership(self) -> Floats:
        """Each row's probability of each component, (n, K): its membership averaged over the draws."""
        return self._mean_membership(None)

    def _mean_membership(self, X: Any) -> Floats:
        return self._over_draws(X, lambda _, shares: shares.mean(axis=0).T)

    @property
    def labels(self) -> Ints:
        """Each row's likeliest component, (n,)."""
        return self.predict()

    @property
    def uncertainty(self) -> Floats:
        """1 minus the probability of that component, (n,)."""
        return 1 - self.membership.max(axis=1)

    def predict_proba(self, X: Any = None) -> Floats:
        """The membership of new rows, (n, K)."""
        table = self._features(X)
        own = np.array_equal(table.values, self._target.table.values, equal_nan=True)
        return self.membership.copy() if own else self._mean_membership(table)

    def predict(self, X: Any = None) -> Ints:
        """The likeliest component of new rows, (n,)."""
        return self._labels(self.predict_proba(X))

    def score_samples(self, X: Any = None) -> Floats:
        """Each row's log density under the posterior predictive distribution, (n,)."""
        return self._over_draws(X, lambda found, _: logsumexp(found, axis=0), False) - np.log(self.n_draws)

    def membership_interval(self, prob: float = 0.9, X: Any = None) -> Interval:
        """The range that holds each membership in a share `prob` of the draws: two (n, K) arrays."""
        places = np.array(checks.tails(prob)) * (self.n_draws - 1)
        below, step = places.astype(np.int64), places % 1

        def ends(_: Floats, shares: Floats) -> Floats:
            ordered = np.ascontiguousarray(shares.T)
            ordered.sort()  # NumPy sorts in a third of the time that its quantile takes.
            return ordered[..., below] * (1 - step) + ordered[..., below + 1] * step

        return Interval(*np.moveaxis(self._over_draws(X, ends), 2, 0))

    def membership_table(self, X: Any = None) -> pd.DataFrame:
        """For each row, under its name: `cluster`, `uncertainty`, and the probabilities `p0`, `p1`, ..."""
        table = self._features(X)
        membership = self.predict_proba(table)
        uncertainty = 1 - membership.max(axis=1)
        return membership_frame(
            Memberships(self._labels(membership), uncertainty, membership), self.n_components_, table.index
        )

    def co_clustering(self, X: Any = None) -> Floats:
        """The probability that two rows share a cluster, (n, n), from up to 1,000 draws. Noise is none."""
        table = self._features(X)
        model, values = self._model_for(table), table.values
        if (n := len(values)) > MAX_CO_CLUSTERED:
            raise ValueError(
                f"A table of all pairs is limited to {MAX_CO_CLUSTERED:,} rows, and there are {n:,}. "
                "Pass the rows of interest as X."
            )
        draws = self._draws[:: -(-self.n_draws // _CO_CLUSTERING_DRAWS)]
        together, step = np.zeros((n, n)), max(1, 10_000_000 // (n * self.n_components_))
        with progress("Pairing rows", len(draws), "draws") as bar:
            for start in range(0, len(draws), step):
                part = draws[start : start + step]
                shares = memberships(model, part, values)[:, : self.n_components_].reshape(-1, n)
                together += shares.T @ shares
                bar.update(len(part))
        together /= len(draws)
        np.fill_diagonal(together, 1)
        return together

    @cached_property
    def _loo(self) -> tuple[Any, Floats]:
        target = self._target
        return loo.loo(
            target.model, self._draws, target.rows.values, target.rows.weights, target.coords["row"]
        )

    def loo(self) -> Any:
        """ArviZ's result of leave-one-out cross-validation, in bounded memory. A higher `elpd` is better."""
        result, _ = self._loo
        for note in pareto_notes(result.pareto_k.to_numpy()[self._target.rows.weights > 0], self.n_draws):
            warn(note)
        return result

    def _against(
        self, membership: Floats, table: Table, prob: float, rows: Any = slice(None)
    ) -> pd.DataFrame:
        """The table of `compare_membership`, for some of the rows of another membership."""
        theirs, ours = membership[rows], self.predict_proba(table)[rows]
        cluster, each = theirs.argmax(axis=1), np.arange(len(theirs))
        lower, upper = self.membership_interval(prob, Table(table.values[rows]))
        columns = {
            "em_cluster": self._labels(theirs),
            "em_certainty": theirs[each, cluster],
            "posterior_cluster": self._labels(ours),
            "posterior_certainty": ours[each, cluster],
            "lower": lower[each, cluster],
            "upper": upper[each, cluster],
            "overstatement": theirs[each, cluster] - ours[each, cluster],
            "disagree": cluster != ours.argmax(axis=1),
        }
        return pd.DataFrame(
            columns, index=(pd.RangeIndex(len(membership)) if table.index is None else table.index)[rows]
        )

    def _estimates(self, prob: float) -> pd.DataFrame:
        """EM's value beside the posterior's, for each variable; of a matrix, for its diagonal."""
        target, parts = self._target, []
        for name, estimate in target.specification.unpack(target.start).items():
            draws = self.trace["posterior"][name].to_numpy().reshape(self.n_draws, *estimate.shape)
            if estimate.ndim == 3:
                name, estimate, draws = "variances", estimate.diagonal(0, 1, 2), draws.diagonal(0, 2, 3)
            features = [""] if estimate.ndim == 1 else list(self.columns_)
            index = pd.MultiIndex.from_product(
                [[name], self._target.specification.as_labels(np.arange(len(estimate))), features],
                names=["variable", "cluster", "feature"],
            )
            columns = [
                estimate,
                draws.mean(axis=0),
                draws.std(axis=0),
                *np.quantile(draws, checks.tails(prob), axis=0),
            ]
            names = ["EM", "mean", "sd", *(f"{100 * tail:g}%" for tail in checks.tails(prob))]
            parts.append(pd.DataFrame(np.reshape(columns, (5, -1)).T, index, names))
        return pd.concat(parts)

    def summary(self, prob: float = 0.9) -> Summary:
        """EM's estimates beside credible intervals, and the rows whose certainty EM overstates most."""
        table, sampled = self._target.table, self.trace["posterior"]
        estimates, em = self._estimates(prob), self.fit.predict_proba(table)
        cluster = em.argmax(axis=1)
        overstatement = em.max(axis=1) - self.membership[np.arange(len(em)), cluster]
        most = self._against(em, table, prob, np.argsort(-overstatement)[:10])
        thin = int(sampled.attrs["thin"])
        facts = {
            "draws": f"{sampled.sizes['chain']} chains of {sampled.sizes['draw']:,}, by "
            + ("NUTS" if sampled.attrs["sampler"] == "nuts" else "Gibbs")
            + f", {thin} steps apart" * (thin > 1),
            "largest R-hat": f"{self.mixing.rhat:.3f}",
            "least effective draws": f"{self.mixing.ess:,.0f}",
            "rows under 90% sure": f"{np.count_nonzero(self.uncertainty > 0.1):,} "
            f"(EM: {np.count_nonzero(em.max(axis=1) < 0.9):,})",
            "rows in another cluster than EM's": f"{np.count_nonzero(self.labels != self._labels(em)):,}",
        }
        tables = {"Rows whose certainty EM overstates most": most.drop(columns="disagree").round(3)} | {
            name.capitalize(): part.droplevel(0) for name, part in estimates.groupby(level=0, sort=False)
        }
        tables["Weights"] = tables["Weights"].droplevel(1)
        return Summary(
            f"Posterior of a {self._target.specification.title}",
            facts,
            tables,
            refit_notes(self.fit) + self.notes,
        )
