"""The recursively partitioned mixture model of Houseman et al. (2008)."""

import copy
import numbers
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClusterMixin
from sklearn.utils.validation import check_is_fitted

from bayesmix.data.columns import left_out_note, recording_steps
from bayesmix.data.sample import Sample, group_equal_rows
from bayesmix.data.table import ALL_EQUAL, Table
from bayesmix.distributions.base import WEIGHT
from bayesmix.distributions.gaussian.family import Family, resolve_families
from bayesmix.distributions.gaussian.known import as_parameters
from bayesmix.distributions.gaussian.space import plain_model
from bayesmix.distributions.independent.layout import PRECISION
from bayesmix.distributions.independent.normal import normal_model
from bayesmix.estimators import checks, methylation
from bayesmix.estimators.beta import BetaMixture
from bayesmix.estimators.fitted import Parameter, all_or_nothing
from bayesmix.estimators.gaussian import GaussianMixture
from bayesmix.estimators.methylation import CrossChecked
from bayesmix.estimators.summary import Summary, missing_cells
from bayesmix.fitting import splitting
from bayesmix.fitting.splitting import ROOT, SPLIT, TOO_DEEP, Node, SplitRule, children_of, depth_of
from bayesmix.fitting.wide import independent_rows
from bayesmix.runtime.arrays import Floats, Ints
from bayesmix.runtime.notices import warn

if TYPE_CHECKING:
    import pandas as pd


class RPMM(CrossChecked, ClusterMixin, BaseEstimator):
    """A tree of classes, grown by splitting each in two for as long as a weighted BIC prefers it.

    Features are independent within a class. Missing cells (NaN) are skipped. ``print`` shows the tree.

    Parameters
    ----------
    distribution : "beta" or "gaussian"
        Beta for values between 0 and 1, Gaussian for M-values and anything else.
    criterion : "bic", "level_bic" or "icl"
        "level_bic" multiplies the penalties by the node's level, which is 1 at the root. "icl" adds
        a penalty for the two classes' overlap.
    max_depth : int or None
        The most splits from the root to a leaf.
    min_leaf_weight : float
        No class may weigh less. It is at least 2.
    margin : float or None
        As in `BetaMixture`.
    random_state : int, Generator or None

    Attributes
    ----------
    leaves_ : the K leaves' names, such as "rLR", by falling weight; labels are places in this list
    nodes_ : a frame with one row per node
    weights_ : (K,)
    means_ : (K, d); with `alpha_` and `beta_`, or `variances_`
    labels_, uncertainty_ : (n,), each row's likeliest leaf and 1 minus its probability
    membership_ : (n, K)
    loo_membership_ : (n, K), with each row left out of the estimates
    stability_ : (n,), how often a row, left out, reaches its leaf when the features are resampled
    columns_, row_names_, n_missing_, n_components_
    """

    weights_ = Parameter()
    means_ = Parameter()
    alpha_ = Parameter()
    beta_ = Parameter()
    variances_ = Parameter()
    _fingerprint: int
    _sample_weight: Floats | None

    def __init__(
        self,
        distribution: str = "beta",
        *,
        criterion: str = "bic",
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

    @all_or_nothing
    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Grow the tree on `X`, samples x features.

        A row's `sample_weight`, (n,), counts as that many copies of it. `y` is ignored.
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
        notes = methylation.check_layout(table)
        if distribution == "gaussian":
            used, scaling, model = _standardizing(table.values[weights > 0], weights[weights > 0])
            notes += _warn_of_constant_columns(table, used)
        features = table.select(used)
        rows = independent_rows(_scaled(features.values, scaling), weights)
        sample = _distinct_rows(rows.values, weights)
        methylation.refuse_equal_rows(sample)
        if distribution == "beta":
            model = methylation.beta_model_for(rows, sample, self.margin)

        nodes = splitting.grow(model, sample, rule)
        shares = splitting.descend(model, nodes, rows.values)
        self._shares = (shares, *splitting.descend_left_out(model, nodes, rows, shares, rule.seed))
        self._model, self._scaling, self._used, self._notes = model, scaling, used, notes
        checks.remember_rows(self, features, weights)
        self.columns_, self.n_missing_ = tuple(np.array(table.names, object)[used]), table.n_missing
        checks.remember_columns(self, table)
        self._set_tree(nodes)
        return self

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

        for name in "alpha_", "beta_", "margin_", "variances_":
            self.__dict__.pop(name, None)
        model: Any = self._model
        means = model.means(self._parameters)
        if self._scaling is None:
            alpha, beta = model.shapes(self._parameters)
            self.__dict__.update(means_=means, alpha_=alpha, beta_=beta, margin_=model.margin)
        else:
            centres, scales = self._scaling
            variances = scales**2 / self._parameters[:, PRECISION, : len(scales)]
            self.__dict__.update(means_=centres + scales * means, variances_=variances)

        shares, without, stability = self._shares
        self.membership_, self.loo_membership_ = self._of_leaves(shares), self._of_leaves(without)
        self.labels_ = self.membership_.argmax(axis=1)
        self.uncertainty_ = 1 - self.membership_.max(axis=1)
        self.stability_ = stability[np.arange(len(shares)), np.take(self._ends, self.labels_)].round(6)

    def _of_leaves(self, shares: Floats) -> Floats:
        leaves = shares[:, self._ends]
        return leaves / leaves.sum(axis=1, keepdims=True)

    def pruned(self, depth: int) -> Self:
        """A fitted copy that ends at `depth`, to predict, plot or test with. The root has depth 0."""
        check_is_fitted(self)
        depth = checks.whole_number("depth", depth, 0)
        kept = [at for at, node in enumerate(self._nodes) if depth_of(node.name) <= depth]
        ended: dict[str, Any] = {"status": TOO_DEEP, "parameters": None, "statistics": None}
        nodes = [self._nodes[at] for at in kept]
        tree = copy.copy(self)
        tree.max_depth = depth if self.max_depth is None else min(depth, self.max_depth)
        shares, without, stability = (part[:, kept] for part in self._shares)
        tree._shares = shares, without, stability
        tree._set_tree(
            [n._replace(**ended) if n.status == SPLIT and depth_of(n.name) == depth else n for n in nodes]
        )
        return tree

    def cut(self, depth: int) -> Ints:
        """The fitted rows' labels at `depth`, (n,). ``pruned(depth).leaves_`` names them."""
        return self.pruned(depth).labels_

    def as_mixture(self) -> BetaMixture | GaussianMixture:
        """The leaves as the components of one flat mixture, in the same order."""
        check_is_fitted(self)
        mixture: Any
        if self._scaling is None:
            model: Any = self._model
            mixture = BetaMixture(self.n_components_, margin=self.margin, random_state=self.random_state)
            mixture._known(model, self._parameters, Table(self.means_))
        else:
            mixture = _diagonal_mixture(self.weights_, self.means_, self.variances_, self.random_state)
        for name in "n_features_in_", "feature_names_in_", "row_names_", "columns_", "_columns", "_used":
            if hasattr(self, name):
                setattr(mixture, name, getattr(self, name))
        mixture._sample_weight, mixture._fingerprint = self._sample_weight, self._fingerprint
        return mixture

    @property
    def nodes_(self) -> "pd.DataFrame":
        """By name, `root` first: `weight`, `bic_one`, `bic_two`, `status` ("split", or why not), `depth`."""
        import pandas as pd  # A fit does not wait for pandas to load.

        rows = [(*node[:5], depth_of(node.name)) for node in self._nodes]
        return pd.DataFrame(rows, columns=["node", *Node._fields[1:5], "depth"]).set_index("node")

    def _features(self, X: Any) -> Table:
        table = X if isinstance(X, Table) else checks.matching_rows(self, X).select(self._used)
        if self._scaling is None:
            methylation.check_beta_values(table)
        return table

    def predict_proba(self, X: Any) -> Floats:
        """Each row's probability of each leaf, (n, K): the product of its memberships on the way."""
        values = _scaled(self._features(X).values, self._scaling)
        return self._of_leaves(splitting.descend(self._model, self._nodes, values))

    def predict(self, X: Any) -> Ints:
        """Each row's likeliest leaf, (n,), as a place in `leaves_`."""
        return self.predict_proba(X).argmax(axis=1)

    def membership_table(self, X: Any = None) -> "pd.DataFrame":
        """As `BetaMixture.membership_table`, with the names of leaves in `leaf` and `loo_leaf`."""
        table, names = super().membership_table(X), np.array(self.leaves_)
        table.insert(1, "leaf", names[table["cluster"]])
        if "loo_cluster" in table:
            table.insert(4, "loo_leaf", names[table["loo_cluster"]])
        return table

    def summary(self) -> Summary:
        """The leaves, why each is one, and how far to trust them, as text or HTML."""
        check_is_fitted(self)
        n, nodes = len(self.labels_), self.nodes_
        certainty, columns, notes = self._certainty()
        facts = {
            "rows": f"{n:,}",
            "features": f"{len(self.columns_):,}",
            **missing_cells(self.n_missing_, n * self.n_features_in_),
            "criterion": self.criterion,
            "depth": str(nodes["depth"].max()),
            "rows under 90% sure": f"{np.count_nonzero(self.uncertainty_ > 0.1):,}",
            **certainty,
        }
        sizes = np.bincount(self.labels_, minlength=self.n_components_)
        leaves = nodes.loc[self.leaves_, ["weight", "status"]].assign(rows=sizes, **columns)
        leaves = leaves.reset_index(names="leaf").rename_axis("cluster")
        count = "1 leaf" if self.n_components_ == 1 else f"{self.n_components_} leaves"
        title = f"RPMM of {'beta' if self._scaling is None else 'Gaussian'} components with {count}"
        table = leaves[["leaf", "weight", "rows", *columns, "status"]]
        return Summary(title, facts, {"Leaves": table}, self._notes + notes)

    def __str__(self) -> str:
        if not hasattr(self, "_nodes"):
            return repr(self)
        indents, heads, tails = {ROOT: ("", "")}, [], []
        for node in self._nodes:
            own, inherited = indents[node.name]
            left, right = children_of(node.name)
            indents[left] = f"{inherited}├─ ", f"{inherited}│  "
            indents[right] = f"{inherited}└─ ", f"{inherited}   "
            heads.append(own + node.name)
            outcome = f"split, gaining {node.bic_one - node.bic_two:,.1f}"
            if node.status != SPLIT:
                outcome = f"cluster {self.leaves_.index(node.name)}: {node.status}"
            tails.append(f"{node.weight:8,.1f}  {outcome}")
        width = max(map(len, heads))
        return "\n".join(f"{head:<{width}}{tail}" for head, tail in zip(heads, tails, strict=True))


def _diagonal_mixture(
    weights: Floats, means: Floats, variances: Floats, random_state: Any
) -> GaussianMixture:
    """As `GaussianMixture.from_parameters`, without the d x d matrices that it asks for."""
    n_components, d = means.shape
    (family,) = resolve_families("VVI", d)
    scales = np.sqrt(weights @ (variances + (means - weights @ means) ** 2))
    model = plain_model(Family.named(family), d)._replace(scales=scales)
    mixture = GaussianMixture(n_components, family=family, random_state=random_state)
    mixture._set_components(model, as_parameters(model, weights, means, variances[:, None]))
    mixture.family_, mixture.prior_, mixture.n_parameters_ = family, None, n_components * (2 * d + 1) - 1
    return mixture


def _distinct_rows(values: Floats, weights: Floats) -> Sample:
    """Every row of positive weight, in the standard order, so that their own order changes nothing."""
    if not weights.all():
        values, weights = values[weights > 0], weights[weights > 0]
    order, firsts = group_equal_rows(values, weights)
    return Sample(values[order[firsts]], np.add.reduceat(weights[order], firsts), True)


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
    return used.tolist(), np.stack([top[used] + offsets, scales]), normal_model(scales, recording_steps(gaps))


def _scaled(values: Floats, scaling: Floats | None) -> Floats:
    return values if scaling is None else (values - scaling[0]) / scaling[1]


def _warn_of_constant_columns(table: Table, used: list[int]) -> tuple[str, ...]:
    constant = sorted(set(range(table.values.shape[1])) - set(used))
    if not constant:
        return ()
    message = left_out_note(dict.fromkeys(constant, ()), table.names)
    warn(message)
    return (message,)
