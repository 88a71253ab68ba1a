"""The recursively partitioned mixture model of Houseman et al. (2008)."""

import copy
import numbers
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClusterMixin
from sklearn.utils.validation import check_is_fitted

from bayesmix.data.columns import left_out_note
from bayesmix.data.fingerprint import row_fingerprints
from bayesmix.data.probes import with_probes
from bayesmix.data.sample import Sample, group_equal_rows
from bayesmix.data.table import ALL_EQUAL, Table
from bayesmix.data.ties import steps_and_ties
from bayesmix.distributions.beta.distribution import BetaDistribution
from bayesmix.distributions.beta_binomial.distribution import BetaBinomialDistribution
from bayesmix.estimators import beta, checks, gaussian, methylation, rpmm_summary
from bayesmix.estimators.beta import BetaMixture
from bayesmix.estimators.counts import as_fitted, coverage_in, distribution_for, takes_coverage
from bayesmix.estimators.fitted import Parameter, all_or_nothing
from bayesmix.estimators.gaussian import GaussianMixture
from bayesmix.estimators.methylation import CrossChecked
from bayesmix.estimators.summary import Summary
from bayesmix.estimators.training import Training
from bayesmix.fitting import real_splits, splitting
from bayesmix.fitting.independent.layout import PRECISION
from bayesmix.fitting.independent.normal import normal_model
from bayesmix.fitting.model import WEIGHT
from bayesmix.fitting.novelty import Reach, reach_of
from bayesmix.fitting.rows import Rows
from bayesmix.fitting.splitting import SPLIT, TOO_DEEP, Evidence, Node, SplitRule, depth_of
from bayesmix.fitting.wide import independent_rows
from bayesmix.runtime.arrays import Floats, Ints
from bayesmix.runtime.messages import Field, Message
from bayesmix.runtime.notices import warn

if TYPE_CHECKING:
    import pandas as pd

NO_MATCH = "no match"
_UNTESTED = Message(
    "These splits were not tested. Houseman's rule also divides a continuum or chance, and the measures "
    "here do not show it. For classes that are real, use ",
    Field("criterion", "replicated"),
    ".",
)


class RPMM(CrossChecked, ClusterMixin, BaseEstimator):
    """A tree of classes, grown by splitting each in two for as long as the split is real.

    Missing cells (NaN) are skipped. ``print`` shows the tree.

    Parameters
    ----------
    distribution : {"beta", "gaussian"}, default "beta"
        Beta for values between 0 and 1, Gaussian for M-values and anything else.
    criterion : {"replicated", "bic", "level_bic", "icl"}, default "replicated"
        "replicated" keeps a split only if it lies in a gap, lowers the weighted BIC, and is found again by
        each half of the probes in held-out samples. "bic" is Houseman's rule, the weighted BIC alone, which
        also cuts through a continuum. "level_bic" multiplies its penalties by the node's level, which is 1
        at the root. "icl" adds a penalty for the two classes' overlap.
    max_depth : int, optional
        The most splits from the root to a leaf.
    min_leaf_weight : float, default 4
        No class may weigh less. It is at least 2.
    margin : float, optional
        As in `BetaMixture`.
    random_state : int, Generator or None, default 0
        Seeds the starts and the simulated continua.

    Attributes
    ----------
    leaves_ : list of str
        The K leaves' names, such as "rLR", by falling weight. Labels are places in this list.
    nodes_ : DataFrame
        One row for each node, with the evidence for or against splitting it.
    weights_ : ndarray of shape (K,)
        The leaves' shares of the samples.
    means_ : ndarray of shape (K, d)
        The leaves' means. They come with `alpha_` and `beta_`, or with `variances_`.
    labels_ : ndarray of shape (n,)
        Each sample's likeliest leaf.
    certainty_ : ndarray of shape (n,)
        The chance that a sample keeps its class if the study is repeated. Only "replicated" gives it.
    uncertainty_ : ndarray of shape (n,)
        1 - `certainty_`, or under Houseman's rules 1 minus the largest membership.
    membership_ : ndarray of shape (n, K)
        Each sample's probability of each leaf, given these leaves.
    loo_membership_ : ndarray of shape (n, K)
        The same with each sample left out of the estimates, as `membership_` is under "replicated".
    stability_ : ndarray of shape (n,)
        `certainty_`, or under Houseman's rules how often a sample keeps its leaf on resampled probes.
    columns_, row_names_, n_missing_, n_components_
        As in `GaussianMixture`.

    Examples
    --------
    >>> random = np.random.default_rng(0)
    >>> means = random.uniform(0.1, 0.9, (2, 100))[np.repeat([0, 1], [30, 20])]
    >>> tree = bm.RPMM().fit(random.beta(30 * means, 30 * (1 - means)))
    >>> tree.leaves_, np.bincount(tree.labels_).tolist()
    (['rL', 'rR'], [30, 20])
    >>> tree.predict(random.random((2, 100))).tolist()
    [-1, -1]
    """

    weights_ = Parameter()
    means_ = Parameter()
    alpha_ = Parameter()
    beta_ = Parameter()
    variances_ = Parameter()
    columns_: tuple[str, ...]
    n_features_in_: int
    _tested: bool  # Whether the splits are those of `real_splits`.
    _reach: Reach | None = None  # Files of format 1 have none.
    _row_fingerprints: Ints
    _distribution: BetaDistribution | None  # None for Gaussian components.
    _coverage: Ints | None = None
    _sample_weight: Floats | None

    def __init__(
        self,
        distribution: str = "beta",
        *,
        criterion: str = "replicated",
        max_depth: int | None = None,
        min_leaf_weight: float = 4,
        margin: float | None = None,
        random_state: Any = 0,
    ) -> None:
        self.distribution = distribution
        self.criterion = criterion
        self.max_depth = max_depth
        self.min_leaf_weight = min_leaf_weight
        self.margin = margin
        self.random_state = random_state

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def _rule(self) -> SplitRule:
        least = self.min_leaf_weight
        if not isinstance(least, numbers.Real) or not 2 <= least < np.inf:
            raise ValueError(
                f"min_leaf_weight must be a number of at least 2, since each feature has two parameters, "
                f"not {least!r}."
            )
        return SplitRule(
            checks.one_of("criterion", self.criterion, splitting.CRITERIA),
            np.inf if self.max_depth is None else checks.whole_number("max_depth", self.max_depth, 0),
            float(least),
            checks.as_seed(self.random_state),
        )

    @takes_coverage
    @all_or_nothing
    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Grow the tree.

        Parameters
        ----------
        X : array or frame of shape (n, d)
            Samples by probes.
        y : ignored
            Pipelines pass it.
        sample_weight : array of shape (n,), optional
            A row counts as that many copies of it. In the tests of a split, copies count once.

        Returns
        -------
        RPMM
            The fitted tree.
        """
        rule, distribution = (
            self._rule(),
            checks.one_of("distribution", self.distribution, ["beta", "gaussian"]),
        )
        table, weights = checks.training_rows(X, y, sample_weight, allow_missing=True)
        checks.require_two_rows(weights)
        used, scaling = list(range(table.values.shape[1])), None
        if distribution == "beta":
            methylation.check_beta_values(table)
        else:
            methylation.refuse_counts(table.values)
        self._distribution = distribution_for(table.values, self.margin) if distribution == "beta" else None
        notes = methylation.check_layout(table)
        if distribution == "gaussian":
            used, scaling, model = _standardizing(table.values[weights > 0], weights[weights > 0])
            notes += _warn_of_constant_columns(table, used)
        features = table.select(used)
        rows = self._rows(_scaled(features.values, scaling), weights)
        sample, firsts, places = _distinct_rows(rows.values, weights)
        methylation.refuse_equal_rows(sample)
        if self._distribution is not None:
            self._distribution = self._distribution.bind_to(rows, sample)
            model = self._distribution.base
        distinct, self._coverage = self._rows(sample.values, sample.weights), coverage_in(table)

        self._tested = rule.criterion == "replicated"
        if self._tested:
            nodes, shifts = real_splits.grow(model, distinct, rule)
            own = {name: np.append(shift, 0.0)[places] for name, shift in shifts.items()}
            self._shares = (real_splits.descend(nodes, rows.values, own),) * 3
        else:
            nodes = splitting.grow(model, distinct, rule)
            shares = splitting.descend(model, nodes, rows)
            self._shares = (shares, *splitting.descend_left_out(model, nodes, rows, shares, rule.seed))
        self._model, self._scaling, self._notes, self.n_missing_ = model, scaling, notes, table.n_missing
        Training.of(table, used, weights).attach_to(self)
        self._set_tree(nodes)
        self._reach = reach_of(sample.values, self.labels_[firsts])
        self._row_fingerprints = row_fingerprints(features.values)
        return self

    def _rows(self, values: Floats, weights: Floats) -> Rows:
        if self._distribution is None:
            return independent_rows(values, weights)
        return self._distribution.row_layout(values.shape[1])(values, weights)

    @property
    def _counted(self) -> bool:
        return isinstance(self._distribution, BetaBinomialDistribution)

    def _set_tree(self, nodes: list[Node]) -> None:
        self._nodes = nodes
        ends = [at for at, node in enumerate(nodes) if node.status != SPLIT]
        self._ends = sorted(ends, key=lambda at: -round(nodes[at].weight, 6))
        self.leaves_ = [nodes[at].name for at in self._ends]
        self.n_components_ = len(ends)
        weights = np.array([nodes[at].weight for at in self._ends])
        self.__dict__.update(weights_=weights / weights.sum())
        self._parameters = np.stack([nodes[at].component for at in self._ends])
        self._parameters[:, WEIGHT, 0] = self.weights_

        for name in "alpha_", "beta_", "margin_", "variances_", "certainty_":
            self.__dict__.pop(name, None)
        model: Any = self._model
        means = model.means(self._parameters)
        if self._scaling is None:
            alpha, beta = model.shapes(self._parameters)
            self.__dict__.update(means_=means, alpha_=alpha, beta_=beta)
            self.__dict__.update({} if self._counted else {"margin_": model.margin})
        else:
            centres, scales = self._scaling
            variances = scales**2 / self._parameters[:, PRECISION, : len(scales)]
            self.__dict__.update(means_=centres + scales * means, variances_=variances)

        shares, without, stability = self._shares
        self.membership_, self.loo_membership_ = self._of_leaves(shares), self._of_leaves(without)
        self.labels_ = self.membership_.argmax(axis=1)
        if self._tested:
            self.certainty_ = self.stability_ = self._certainties(self.membership_)
            self.uncertainty_ = 1 - self.certainty_
        else:
            self.uncertainty_ = 1 - self.membership_.max(axis=1)
            self.stability_ = stability[np.arange(len(shares)), np.take(self._ends, self.labels_)].round(6)

    def _certainties(self, membership: Floats) -> Floats:
        """The chance of being in the likeliest leaf, times the chance that this leaf is found again."""
        of_leaves = real_splits.class_certainties(self._nodes)[self._ends]
        return membership.max(axis=1) * of_leaves[membership.argmax(axis=1)]

    def _of_leaves(self, shares: Floats) -> Floats:
        leaves = shares[:, self._ends]
        return leaves / leaves.sum(axis=1, keepdims=True)

    def pruned(self, depth: int) -> Self:
        """A fitted copy that ends at `depth`, to predict, plot or test with.

        Parameters
        ----------
        depth : int
            The root has depth 0.

        Returns
        -------
        RPMM
            The shallower tree.
        """
        check_is_fitted(self)
        depth = checks.whole_number("depth", depth, 0)
        kept = [at for at, node in enumerate(self._nodes) if depth_of(node.name) <= depth]
        ended: dict[str, Any] = {"status": TOO_DEEP, **Node._field_defaults}
        nodes = [self._nodes[at] for at in kept]
        tree = copy.copy(self)
        tree.max_depth = depth if self.max_depth is None else min(depth, self.max_depth)
        shares, without, stability = (part[:, kept] for part in self._shares)
        tree._shares = shares, without, stability
        cut = [depth_of(node.name) == depth and (node.status == SPLIT or self._tested) for node in nodes]
        tree._set_tree(
            [node._replace(**ended) if ends else node for node, ends in zip(nodes, cut, strict=True)]
        )
        return tree

    def cut(self, depth: int) -> Ints:
        """Label the fitted rows by the tree's nodes at some depth.

        Parameters
        ----------
        depth : int
            The root has depth 0.

        Returns
        -------
        ndarray of shape (n,)
            Places in ``pruned(depth).leaves_``.
        """
        return self.pruned(depth).labels_

    def as_mixture(self) -> BetaMixture | GaussianMixture:
        """Flatten the tree into one mixture.

        Returns
        -------
        BetaMixture or GaussianMixture
            Its components are the leaves, in the same order.
        """
        check_is_fitted(self)
        if self._distribution is not None:
            mixture = BetaMixture(self.n_components_, margin=self.margin, random_state=self.random_state)
            mixture._coverage = self._coverage
            return mixture.with_result(
                beta.known_result(self._distribution, self._parameters, self.training_)
            )
        result = gaussian.known_result(
            self.weights_, {"means": self.means_, "variances": self.variances_}, "VVI"
        )
        flat = GaussianMixture(
            self.n_components_, family=result.specification.family, random_state=self.random_state
        )
        return flat.with_result(replace(result, training=self.training_))

    @property
    def nodes_(self) -> "pd.DataFrame":
        """The nodes by name, `root` first.

        The columns are `weight`, `bic_one`, `bic_two`, `status` ("split", or why not) and `depth`. Under
        "replicated" the evidence follows: `gap`, `gap_needed`, `valley`, `replication`, `split_chance`
        and `lighter_share`.
        """
        import pandas as pd  # A fit does not wait for pandas to load.

        rows = [(*node[:5], depth_of(node.name), *node.evidence) for node in self._nodes]
        table = pd.DataFrame(rows, columns=["node", *Node._fields[1:5], "depth", *Evidence._fields])
        return table.set_index("node").drop(columns=[] if self._tested else list(Evidence._fields))

    def _features(self, X: Any) -> Table:
        check_is_fitted(self)
        if not isinstance(X, Table):
            X = checks.matching_rows(self, with_probes(X, self.training_.columns)).select(self.training_.used)
            X = as_fitted(X, self._counted, self._coverage, self.training_)
        if self._scaling is None:
            methylation.check_beta_values(X)
        return X

    def _classified(self, table: Table) -> tuple[Ints, Floats]:
        """Labels and memberships. A fitted row gets those of the fit, in which it was held out."""
        values = _scaled(table.values, self._scaling)
        if self._tested:
            shares = real_splits.descend(self._nodes, values, {})
        else:
            if self._distribution is not None:
                table.check(self._distribution.check)
            shares = splitting.descend(self._model, self._nodes, self._rows(values, np.ones(len(values))))
        strangers = np.zeros(len(values), bool)
        if self._reach is not None:
            wanted, order = row_fingerprints(table.values), np.argsort(self._row_fingerprints, kind="stable")
            rows = order[np.searchsorted(self._row_fingerprints[order], wanted).clip(max=len(order) - 1)]
            fitted = self._row_fingerprints[rows] == wanted
            shares[fitted] = self._shares[0][rows[fitted]]
            strangers[~fitted] = ~self._reach.matches(values[~fitted])
        membership = np.where(strangers[:, None], 1 / self.n_components_, self._of_leaves(shares))
        return np.where(strangers, -1, membership.argmax(axis=1)), membership

    @takes_coverage
    def predict_proba(self, X: Any) -> Floats:
        """Each sample's probability of each leaf: the product of its memberships on the way.

        Parameters
        ----------
        X : array or frame of shape (n, d)
            As in `predict`.

        Returns
        -------
        ndarray of shape (n, K)
            A sample that matches no leaf favours none, and has 1 / K for each.
        """
        return self._classified(self._features(X))[1]

    @takes_coverage
    def predict(self, X: Any) -> Ints:
        """Each sample's likeliest leaf, or -1 if it matches none.

        Parameters
        ----------
        X : array or frame of shape (n, d)
            A frame may lack up to half of the probes. EPICv2's replicates of a probe are averaged.

        Returns
        -------
        ndarray of shape (n,)
            Places in `leaves_`.
        """
        return self._classified(self._features(X))[0]

    @takes_coverage
    def membership_table(self, X: Any = None) -> "pd.DataFrame":
        """Each sample's leaf and how sure that is, under the sample's name.

        Parameters
        ----------
        X : array or frame of shape (n, d), optional
            By default, the fitted samples.

        Returns
        -------
        DataFrame
            `cluster`, `leaf`, `certainty` (under "replicated"), `uncertainty`, and the probabilities `p0`,
            `p1`, ... The fitted samples also get `loo_cluster`, `loo_leaf`, `loo_membership` and `stability`.
        """
        return super().membership_table(X)

    def _assignments(self, labels: Ints, membership: Floats) -> dict[str, Any]:
        sure = (self._certainties(membership) if self._tested else membership.max(axis=1)) * (labels >= 0)
        named = {"cluster": labels, "leaf": np.array([*self.leaves_, NO_MATCH])[labels]}
        return named | ({"certainty": sure} if self._tested else {}) | {"uncertainty": 1 - sure}

    def _cross_checks(self) -> dict[str, Any]:
        columns = super()._cross_checks()
        return {"loo_leaf": np.array(self.leaves_)[columns["loo_cluster"]]} | columns

    def _certainty(self) -> tuple[dict[str, str], dict[str, Floats], tuple[str, ...]]:
        if not self._tested:
            facts, columns, notes = super()._certainty()
            return facts, columns, notes + (_UNTESTED,) * (self.n_components_ > 1)
        sums, sizes = (
            np.bincount(self.labels_, line, self.n_components_) for line in (self.certainty_, None)
        )
        return {}, {"certainty": (sums / sizes.clip(1)).round(3)}, ()

    def summary(self) -> Summary:
        """Describe the leaves, why each is one, and how far to trust them.

        Returns
        -------
        Summary
            It prints as text, and shows as HTML in a notebook.
        """
        check_is_fitted(self)
        return rpmm_summary.summarise(self)

    def __str__(self) -> str:
        return rpmm_summary.outline(self) if hasattr(self, "_nodes") else repr(self)


def _distinct_rows(values: Floats, weights: Floats) -> tuple[Sample, Ints, Ints]:
    """Every row of positive weight, in the standard order, so that their own order changes nothing.

    With them come the row that each is, and each row's place among them, which is -1 at weight 0.
    """
    kept, places = np.flatnonzero(weights), np.full(len(weights), -1)
    order, firsts = group_equal_rows(values if weights.all() else values[kept], weights[kept])
    order = kept[order]
    places[order] = np.searchsorted(firsts, np.arange(len(order)), "right") - 1
    return Sample(values[order[firsts]], np.add.reduceat(weights[order], firsts), True), order[firsts], places


def _standardizing(values: Floats, weights: Floats) -> tuple[list[int], Floats, Any]:
    """The columns that vary, their means and standard deviations, and their Gaussian model."""
    top = np.nanmax(values, axis=0)
    used = np.flatnonzero(top - np.nanmin(values, axis=0) > 4 * np.spacing(np.abs(top)))
    if not len(used):
        raise ValueError(ALL_EQUAL)
    gaps = values[:, used] - top[used]
    seen = weights @ ~np.isnan(gaps)
    offsets = weights @ np.nan_to_num(gaps) / seen
    scales = np.sqrt(weights @ np.nan_to_num(gaps - offsets) ** 2 / seen)
    if scales.min() < 1e-140:
        raise ValueError(f"Column {used[scales.argmin()]} of X varies by less than 1e-140. Rescale it.")
    return (
        used.tolist(),
        np.stack([top[used] + offsets, scales]),
        normal_model(scales, steps_and_ties(gaps)[0]),
    )


def _scaled(values: Floats, scaling: Floats | None) -> Floats:
    return values if scaling is None else (values - scaling[0]) / scaling[1]


def _warn_of_constant_columns(table: Table, used: list[int]) -> tuple[str, ...]:
    constant = sorted(set(range(table.values.shape[1])) - set(used))
    if not constant:
        return ()
    message = left_out_note(dict.fromkeys(constant, ()), table.names)
    warn(message)
    return (message,)
