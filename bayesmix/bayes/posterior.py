"""The posterior of a mixture, and what it says about each row."""

import zlib
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
from scipy.special import logsumexp

from bayesmix.bayes import loo
from bayesmix.bayes.convergence import pareto_notes
from bayesmix.bayes.draws import Draws, checksums, row_names
from bayesmix.bayes.pointwise import memberships, over_draws
from bayesmix.data.table import Table
from bayesmix.distributions.base import Data
from bayesmix.estimators import checks
from bayesmix.estimators.mixture_summary import conditions, membership_frame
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

    It refers to its data without copying them. With noise, weights and memberships have a last entry
    for it, and its label is -1.

    Parameters
    ----------
    draws : Draws
        The packed parameters, with their model. `sample_posterior` and `load` make them.
    data : Data, optional
        The rows and their weights.

    Attributes
    ----------
    fit : Mixture
        The fit whose numbering of the components the draws follow.
    prior : Prior, BetaPrior or dict
        The prior, with its defaults filled in.
    mixing : Mixing
        The worst R-hat and effective sample size, and where they occur.
    notes : tuple of str
        The warnings that sampling gave.
    weights_, means_, covariances_ : ndarray
        Posterior means. Every variable of the distribution has one, such as `variances_` or `alpha_`.
    draws : Draws
        The packed parameters, with their model.
    data : Data or None
        The rows and their weights. A posterior that was saved without them has None.

    Examples
    --------
    >>> X = np.random.default_rng(0).normal(np.repeat([[0, 0], [8, 0]], [60, 40], axis=0))
    >>> post = bm.sample_posterior(bm.GaussianMixture(2, family="VVI").fit(X), X)
    >>> post.predict([[0, 0], [8, 0]])
    array([0, 1])
    >>> post.co_clustering(X[[0, 1, 99]]).round()
    array([[1., 1., 0.],
           [1., 1., 0.],
           [0., 0., 1.]])
    >>> post.estimates().loc["weights"]["mean"].round(1).tolist()
    [0.6, 0.4]
    """

    def __init__(self, draws: Draws, data: Data | None = None) -> None:
        self.draws, self.data = draws, data
        self.fit, self.prior = draws.fit, draws.specification.prior
        self.mixing, self.notes = draws.mixing, draws.notes
        self.n_components_, self.columns_ = draws.specification.n_components, self.fit.columns_
        self.noise_box_ = self.fit.noise_box_
        self._means = {name: v.mean(axis=0) for name, v in draws.specification.unpack(draws.flat).items()}
        vars(self).update({f"{name}_": value for name, value in self._means.items()})

    def __getattr__(self, name: str) -> Any:
        """What follows from the posterior means, such as a diagonal family's `covariances_`."""
        if name.endswith("_") and not name.startswith("_"):
            made = self.draws.specification.distribution.properties(self._means)
            if name[:-1] in made:
                return made[name[:-1]]()
        raise AttributeError(f"'Posterior' object has no attribute {name!r}")

    def __repr__(self) -> str:
        return f"<Posterior: {self.n_draws:,} draws of a {self.fit.result_.title}>"

    @property
    def n_draws(self) -> int:
        """The number of draws in all chains together."""
        return len(self.draws.flat)

    @cached_property
    def trace(self) -> xr.DataTree:
        """The draws as ArviZ takes them, with components numbered as in the fit."""
        return self.draws.as_trace(self.data)

    def required_data(self) -> Data:
        """Return `data`, or raise a ValueError that says how to attach them.

        Returns
        -------
        Data
            The rows that the posterior was sampled on, and their weights.
        """
        if self.data is None:
            raise ValueError(
                "This posterior was saved without its data. Pass X=, or attach them with load(path, X=X)."
            )
        return self.data

    def with_data(self, X: Any, sample_weight: Any = None) -> "Posterior":
        """Attach the rows to a posterior that was saved without them.

        Parameters
        ----------
        X : (n, d) array or frame
            The rows that it was sampled on, in their order. Any others are refused.
        sample_weight : (n,) array, optional
            Their weights, if they had any.

        Returns
        -------
        Posterior
            A copy that has its data.
        """
        table = self.features(X)
        data = Data(table, self.draws.specification.rows(table, sample_weight))
        found, expected = checksums(data), self.draws.checksums or checksums(self.required_data())
        if found[0] != expected[0]:
            raise ValueError(
                "X differs from the data that this posterior was sampled on. Give the same rows in the same "
                "order; predict_proba takes any others."
            )
        if found[1] != expected[1]:
            raise ValueError("This posterior was sampled with other row weights. Pass them as sample_weight.")
        return type(self)(self.draws, data)

    def features(self, X: Any = None) -> Table:
        """Pick out and check the columns that the model describes.

        Parameters
        ----------
        X : (n, d) array or frame, optional
            By default, the rows that the posterior was sampled on.

        Returns
        -------
        Table
            The values of those columns, with the rows' names.
        """
        return self.required_data().table if X is None else self.fit._features(X)

    def has_rows(self, table: Table) -> bool:
        """Tell whether some rows are those that the posterior was sampled on.

        Parameters
        ----------
        table : Table
            A result of `features`.

        Returns
        -------
        bool
            False also if the posterior was saved without its data.
        """
        return self.data is not None and np.array_equal(table.values, self.data.table.values, equal_nan=True)

    def mixtures(self, count: int) -> list[Any]:
        """Make mixtures of evenly spaced draws, each with `sample`, `score_samples` and the rest.

        Parameters
        ----------
        count : int
            How many.

        Returns
        -------
        list of Mixture
            Each has a seed taken from its draw, so their samples are independent and reproducible.
        """
        picks = np.linspace(0, self.n_draws - 1, checks.whole_number("count", count, 1, self.n_draws)).round()
        mixtures = []
        for index in picks.astype(int).tolist():
            mixtures.append(self.fit.with_result(self.fit.result_.with_parameters(self.draws.flat[index])))
            mixtures[-1].random_state = zlib.crc32(mixtures[-1].means_.tobytes(), index)
        return mixtures

    def _labels(self, membership: Floats) -> Ints:
        return self.draws.specification.as_labels(membership.argmax(axis=1))

    def _over_draws(self, X: Any, task: Any, membership: bool = True) -> Floats:
        """Join the (rows, ...) results of a task on each block's log densities and memberships."""
        table = self.features(X)
        model = self.draws.specification.model_for(table)
        blocks = over_draws(model, self.draws.flat, table.values, lambda _, *found: task(*found), membership)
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
        """1 minus the probability of each row's likeliest component, (n,)."""
        return 1 - self.membership.max(axis=1)

    def predict_proba(self, X: Any = None) -> Floats:
        """Average each row's membership over the draws.

        Parameters
        ----------
        X : (n, d) array or frame, optional
            By default, the rows that the posterior was sampled on.

        Returns
        -------
        (n, K) ndarray
            Each row's probability of each component.
        """
        table = self.features(X)
        return self.membership.copy() if self.has_rows(table) else self._mean_membership(table)

    def predict(self, X: Any = None) -> Ints:
        """Find each row's likeliest component.

        Parameters
        ----------
        X : (n, d) array or frame, optional
            By default, the rows that the posterior was sampled on.

        Returns
        -------
        (n,) ndarray of int
            The labels, with -1 for noise.
        """
        return self._labels(self.predict_proba(X))

    def score_samples(self, X: Any = None) -> Floats:
        """Compute each row's log density under the posterior predictive distribution.

        Parameters
        ----------
        X : (n, d) array or frame, optional
            By default, the rows that the posterior was sampled on.

        Returns
        -------
        (n,) ndarray
            The log of the density averaged over the draws.
        """
        return self._over_draws(X, lambda found, _: logsumexp(found, axis=0) - np.log(len(found)), False)

    def membership_interval(self, prob: float = 0.9, X: Any = None) -> Interval:
        """Find the equal-tailed credible interval of each row's membership of each component.

        Parameters
        ----------
        prob : float
            The share of the draws that an interval holds.
        X : (n, d) array or frame, optional
            By default, the rows that the posterior was sampled on.

        Returns
        -------
        Interval
            `lower` and `upper`, each (n, K).
        """
        places = np.array(checks.tails(prob)) * (len(self.draws.flat) - 1)
        below, step = places.astype(np.int64), places % 1

        def ends(_: Floats, shares: Floats) -> Floats:
            ordered = np.ascontiguousarray(shares.T)
            ordered.sort()  # NumPy sorts in a third of the time that its quantile takes.
            return ordered[..., below] * (1 - step) + ordered[..., below + 1] * step

        return Interval(*np.moveaxis(self._over_draws(X, ends), 2, 0))

    def membership_table(self, X: Any = None) -> pd.DataFrame:
        """Tabulate each row's cluster and probabilities.

        Parameters
        ----------
        X : (n, d) array or frame, optional
            By default, the rows that the posterior was sampled on.

        Returns
        -------
        DataFrame
            Under the rows' names: `cluster`, `uncertainty`, and the probabilities `p0`, `p1`, ...
        """
        table = self.features(X)
        membership = self.predict_proba(table)
        uncertainty = 1 - membership.max(axis=1)
        return membership_frame(
            Memberships(self._labels(membership), uncertainty, membership),
            range(self.n_components_),
            table.index,
        )

    def co_clustering(self, X: Any = None) -> Floats:
        """Compute the probability that two rows share a cluster, from up to 1,000 draws. Noise is none.

        Parameters
        ----------
        X : (n, d) array or frame, optional
            By default, the rows that the posterior was sampled on. At most 10,000.

        Returns
        -------
        (n, n) ndarray
            A symmetric matrix of probabilities.
        """
        table = self.features(X)
        model, values = self.draws.specification.model_for(table), table.values
        if (n := len(values)) > MAX_CO_CLUSTERED:
            raise ValueError(
                f"A table of all pairs is limited to {MAX_CO_CLUSTERED:,} rows, and there are {n:,}. "
                "Pass the rows of interest as X."
            )
        draws = self.draws.flat[:: -(-self.n_draws // _CO_CLUSTERING_DRAWS)]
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
        data = self.required_data()
        model, rows = self.draws.specification.model, data.rows
        return loo.loo(model, self.draws.flat, rows.values, rows.weights, row_names(data))

    @property
    def pointwise_elpd(self) -> Floats:
        """Each row's log density when one copy of it is left out of the data, (n,)."""
        return self._loo[1]

    def loo(self, X: Any = None, sample_weight: Any = None) -> Any:
        """Cross-validate by leaving out one row at a time, with Pareto smoothing, in bounded memory.

        Parameters
        ----------
        X, sample_weight : optional
            Only for a posterior that was saved without its data, as in `with_data`.

        Returns
        -------
        arviz.ELPDData
            A higher `elpd` is better.
        """
        if X is not None:
            return self.with_data(X, sample_weight).loo()
        result, counted = self._loo[0], self.required_data().rows.weights > 0
        for note in pareto_notes(result.pareto_k.to_numpy()[counted], self.n_draws):
            warn(note)
        return result

    def against(self, membership: Floats, table: Table, prob: float, rows: Any = slice(None)) -> pd.DataFrame:
        """Set a point estimate's memberships beside the posterior's, as `compare_membership` does.

        Parameters
        ----------
        membership : (n, K) array
            With components numbered as in the posterior.
        table : Table
            Its rows, from `features`.
        prob : float
            The probability of the credible intervals.
        rows : slice or array of int
            The rows to report.

        Returns
        -------
        DataFrame
            The columns of `compare_membership`.
        """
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

    def estimates(self, prob: float = 0.9) -> pd.DataFrame:
        """Tabulate EM's estimate of each variable beside the posterior's. Of a matrix, it is the diagonal.

        Parameters
        ----------
        prob : float
            The probability of the credible intervals.

        Returns
        -------
        DataFrame
            By variable, cluster and feature: `EM`, `mean`, `sd` and the ends of the interval.
        """
        specification, parts = self.draws.specification, []
        for name, draws in specification.unpack(self.draws.flat).items():
            estimate, axes = self.fit.result_.variables[name], specification.dims[name]
            features = specification.coords(list(self.columns_))[axes[1]] if axes[1:] else [""]
            if estimate.ndim == 3:
                name = name.replace("covariances", "variances")
                estimate, draws = estimate.diagonal(0, 1, 2), draws.diagonal(0, 2, 3)
            index = pd.MultiIndex.from_product(
                [[name], specification.as_labels(np.arange(len(estimate))), features],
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

    def summary(self, prob: float = 0.9, X: Any = None, sample_weight: Any = None) -> Summary:
        """Report EM's estimates beside credible intervals, and the rows whose certainty EM overstates most.

        Parameters
        ----------
        prob : float
            The probability of the credible intervals.
        X, sample_weight : optional
            Only for a posterior that was saved without its data, as in `with_data`.

        Returns
        -------
        Summary
            It prints as text, and shows as tables in Jupyter.
        """
        if X is not None:
            return self.with_data(X, sample_weight).summary(prob)
        table, (chains, draws) = self.features(), self.draws.parameters.shape[:2]
        estimates, em = self.estimates(prob), self.fit.predict_proba(table)
        cluster = em.argmax(axis=1)
        overstatement = em.max(axis=1) - self.membership[np.arange(len(em)), cluster]
        most = self.against(em, table, prob, np.argsort(-overstatement)[:10])
        thin = int(self.draws.attributes["thin"])
        facts = {
            "draws": f"{chains} chains of {draws:,}, by "
            + ("NUTS" if self.draws.attributes["sampler"] == "nuts" else "Gibbs")
            + f", {thin} steps apart" * (thin > 1),
            "largest R-hat": f"{self.mixing.rhat:.3f}",
            "least effective draws": f"{self.mixing.ess:,.0f}",
            "rows under 90% sure": f"{np.count_nonzero(self.uncertainty > 0.1):,} "
            f"(EM: {np.count_nonzero(em.max(axis=1) < 0.9):,})",
            "rows in another cluster than EM's": f"{np.count_nonzero(self.labels != self._labels(em)):,}",
            **conditions(self.fit.result_),
        }
        tables = {"Rows whose certainty EM overstates most": most.drop(columns="disagree").round(3)} | {
            name.capitalize(): part.droplevel(0) for name, part in estimates.groupby(level=0, sort=False)
        }
        tables["Weights"] = tables["Weights"].droplevel(1)
        return Summary(
            f"Posterior of a {self.draws.specification.title}",
            facts,
            tables,
            refit_notes(self.fit) + self.notes,
        )
