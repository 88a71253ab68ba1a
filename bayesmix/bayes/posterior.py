"""The posterior of a mixture, and what it says about each row."""

import zlib
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
from scipy.special import logsumexp

from bayesmix.bayes import loo, report
from bayesmix.bayes.alignment import with_count
from bayesmix.bayes.convergence import pareto_notes
from bayesmix.bayes.draws import Draws, checksums, row_names
from bayesmix.bayes.modes import modes_of
from bayesmix.bayes.pointwise import Pointwise
from bayesmix.bayes.relabel import Matcher
from bayesmix.bayes.traces import read_trace
from bayesmix.data.table import Table
from bayesmix.distributions.base import Data
from bayesmix.estimators import checks
from bayesmix.estimators.mixture_summary import membership_frame
from bayesmix.estimators.pipelines import prepared_rows, split_pipeline
from bayesmix.estimators.result import Memberships
from bayesmix.estimators.summary import Summary
from bayesmix.runtime.arrays import Floats, Ints
from bayesmix.runtime.notices import warn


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

    @classmethod
    def from_trace(
        cls, trace: Any, X: Any, fit: Any = None, var_names: Any = None, *, sample_weight: Any = None
    ) -> "Posterior":
        """Relabel and diagnose the draws of your own mixture model, from any sampler.

        Parameters
        ----------
        trace : xarray.DataTree
            As ``pm.sample`` returns it. It needs `weights`, `means` and one of `covariances`, `variances`
            and `standard_deviations`, or another distribution's variables, such as `alpha` and `beta`.
            Each has an axis for the components, unless they share it. Weights and means may have an axis
            for the rows before that. The trace is left as it is.
        X : (n, d) array or frame
            The rows that the model observed.
        fit : fitted mixture, optional
            Gives the distribution and the components' numbers. By default EM starts from the best draw.
        var_names : dict, optional
            The trace's name for each variable, as in ``{"weights": "w", "means": "mu"}``.
        sample_weight : (n,) array, optional
            By default, the weights of the fit.

        Returns
        -------
        Posterior
            Its `trace` is a copy of yours, relabelled along the components' dim, with log-likelihoods.

        Examples
        --------
        >>> X = np.random.default_rng(0).normal(np.repeat([[0, 0], [8, 0]], [60, 40], axis=0))
        >>> trace = bm.sample_posterior(bm.GaussianMixture(2, family="VVI").fit(X), X).trace
        >>> bm.Posterior.from_trace(trace, X).weights_.round(1)
        array([0.6, 0.4])
        """
        fit, steps = split_pipeline(fit)
        draws, data = read_trace(trace, prepared_rows(steps, X), fit, var_names, sample_weight)
        return cls.announced(replace(draws, steps=steps), data)

    @classmethod
    def announced(cls, draws: Draws, data: Data) -> "Posterior":
        """Make a posterior of new draws, and warn of what their notes say.

        Parameters
        ----------
        draws : Draws
            A sampler's relabelled draws.
        data : Data
            The rows that it sampled on.

        Returns
        -------
        Posterior
            Its notes also say if LOO would be unreliable.
        """
        for note in draws.notes:
            warn(note)
        counted = cls(draws, data).pointwise(labelled=False)
        if not data.rows.weights.all():
            counted = counted.take(rows=data.rows.weights > 0)
        # This does not bear on the draws, so it waits in the summary until LOO is asked for.
        doubts = pareto_notes(loo.worst_pareto_k(counted), counted.n_draws, False)
        return cls(replace(draws, notes=(*draws.notes, *doubts)), data)

    def __getattr__(self, name: str) -> Any:
        """What follows from the posterior means, such as a diagonal family's `covariances_`."""
        if name.endswith("_") and not name.startswith("_"):
            made = self.draws.specification.distribution.properties(self._means)
            if name[:-1] in made:
                return made[name[:-1]]()
        raise AttributeError(f"'Posterior' object has no attribute {name!r}")

    def __repr__(self) -> str:
        return f"<Posterior: {self.n_draws:,} draws of {report.subject(self)}>"

    @property
    def n_clusters_probability(self) -> pd.Series | None:
        """The probability of each number of occupied components. None unless `n_components` was "infer"."""
        if self.draws.unlabelled is None:
            return None
        counts = np.bincount(self.draws.unlabelled.statistics["n_clusters"].ravel())
        index = pd.RangeIndex(first := int(not counts[0]), len(counts), name="n_clusters")
        return pd.Series(counts[first:] / counts.sum(), index, name="probability")

    def given(self, n_clusters: int) -> "Posterior":
        """Keep the draws of an inferred count that have so many clusters, and relabel them.

        Parameters
        ----------
        n_clusters : int
            A count that at least 25 draws have.

        Returns
        -------
        Posterior
            With a `fit` of that size, and weights and components in its `trace`.
        """
        if self.draws.unlabelled is None:
            raise ValueError("This posterior has one number of components. Sample with n_components='infer'.")
        n_clusters, data = checks.whole_number("n_clusters", n_clusters), self.required_data()
        draws = with_count(replace(self.draws.unlabelled, fit=self.fit), data, n_clusters)
        return type(self).announced(replace(draws, steps=self.draws.steps), data)

    @property
    def n_draws(self) -> int:
        """The number of draws in all chains together."""
        return len((self.draws.unlabelled or self.draws).flat)

    @property
    def row_names_(self) -> Any:
        """The names of the rows that the posterior was sampled on, or None if they had none."""
        return self.features().index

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
        return (
            self.required_data().table
            if X is None
            else self.fit._features(prepared_rows(self.draws.steps, X))
        )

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

    def mixtures(self, count: int, any_size: bool = False) -> list[Any]:
        """Make mixtures of evenly spaced draws, each with `sample`, `score_samples` and the rest.

        Parameters
        ----------
        count : int
            How many.
        any_size : bool
            Where the number of components was inferred, take draws of every number and not the likeliest.

        Returns
        -------
        list of Mixture
            Each has a seed taken from its draw, so their samples are independent and reproducible.
        """
        draws, result = (any_size and self.draws.unlabelled) or self.draws, self.fit.result_
        sized = replace(result.specification, n_components=draws.specification.n_components)
        picks = np.linspace(0, len(draws.flat) - 1, checks.whole_number("count", count, 1, self.n_draws))
        mixtures = []
        for index in picks.round().astype(int).tolist():
            drawn = replace(result.with_parameters(draws.flat[index]), specification=sized)
            mixtures.append(self.fit.with_result(drawn))
            mixtures[-1].random_state = zlib.crc32(mixtures[-1].means_.tobytes(), index)
        return mixtures

    def _labels(self, membership: Floats) -> Ints:
        return self.draws.specification.as_labels(membership.argmax(axis=1))

    def _places(self, table: Table) -> Any:
        """Where the rows are among the sampled ones, by their names and values. None if they are new."""
        if self.has_rows(table):
            return np.s_[:]
        if self.data is None or table.index is None:
            return None
        own = self.data.table
        names = pd.RangeIndex(len(own.values)) if own.index is None else own.index
        places = names.get_indexer(table.index) if names.is_unique else np.array([-1])
        same = (places >= 0).all() and np.array_equal(own.values[places], table.values, equal_nan=True)
        return places if same else None

    def pointwise(self, X: Any = None, labelled: bool = True) -> Pointwise:
        """Pair the draws with some rows, for computations a block of rows at a time.

        Parameters
        ----------
        X : (n, d) array or frame, optional
            By default, the rows that the posterior was sampled on.
        labelled : bool
            Where the number of components was inferred, False takes the draws of every number.

        Returns
        -------
        Pointwise
            It gives the rows' densities and memberships under each draw.
        """
        table, draws = self.features(X), self.draws if labelled else self.draws.unlabelled or self.draws
        return draws.on(table, None if draws.joint is None else self._places(table))

    @cached_property
    def membership(self) -> Floats:
        """Each row's probability of each component, (n, K): its membership averaged over the draws."""
        return self._mean_membership(None)

    def _mean_membership(self, X: Any) -> Floats:
        return np.ascontiguousarray(self.pointwise(X).average().T)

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
        sums = self.pointwise(X, labelled=False).over(
            lambda _, found, __: logsumexp(found, axis=0), membership=False
        )
        return np.concatenate(sums) - np.log(self.n_draws)

    def membership_draws(self, count: int, rows: Any = slice(None)) -> Floats:
        """Compute the sampled rows' memberships under each of some evenly spaced draws.

        Parameters
        ----------
        count : int
            The most draws.
        rows : slice or array of int
            The rows' positions. By default, all.

        Returns
        -------
        (draws, rows, K) ndarray
            Each draw's probabilities of the components.
        """
        step = -(-len(self.draws.flat) // checks.whole_number("count", count))
        return self.pointwise().take(slice(None, None, step), rows).memberships().mT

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
        return Interval(*self.pointwise(X).quantiles(checks.tails(prob)))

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
        n_clusters = (self.draws.unlabelled or self.draws).specification.n_components
        return self.pointwise(X, labelled=False).co_clustering(n_clusters)

    @cached_property
    def mode_of_draws(self) -> Ints:
        """The line of `modes` that each draw belongs to, (chains, draws)."""
        data, draws = self.required_data(), self.draws
        matcher = Matcher(draws.specification, data.rows, self.fit.result_.parameters)
        return modes_of(matcher, self.pointwise()).reshape(draws.parameters.shape[:2])

    @cached_property
    def modes(self) -> pd.DataFrame:
        """The distinct clusterings that the chains visited, from the likeliest.

        Each has its `share` of the draws, the `lowest` and `highest` share in any one chain, and the number
        of `rows_unlike_em`, which it puts in another cluster than the fit does.
        """
        return report.modes(self)

    @cached_property
    def _loo(self) -> tuple[Any, Floats]:
        data = self.required_data()
        return loo.loo(self.pointwise(labelled=False), data.rows.weights, row_names(data))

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
        return report.estimates(self, prob)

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
        return report.summary(self, prob)
