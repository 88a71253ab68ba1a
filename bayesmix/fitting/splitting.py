"""Recursive partitioning (Houseman et al. 2008): split in two while a weighted BIC prefers it."""

import math
import zlib
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from bayesmix.data.sample import Sample
from bayesmix.fitting.boundaries import Boundary
from bayesmix.fitting.budget import budget_for
from bayesmix.fitting.criteria import criteria
from bayesmix.fitting.em import Fit, Rules
from bayesmix.fitting.independent.model import Independent
from bayesmix.fitting.leave_out import left_out, resamples
from bayesmix.fitting.model import COUNT, REASONS, TOO_FEW_ROWS, WEIGHT
from bayesmix.fitting.multistart import Origins, Plan, multistart
from bayesmix.fitting.partitions import Partitions
from bayesmix.fitting.rows import Rows
from bayesmix.runtime.arrays import Floats, Ints
from bayesmix.runtime.progress import progress
from bayesmix.runtime.threads import one_thread, parallel_map

CRITERIA = ("replicated", "bic", "level_bic", "icl")
ROOT, SPLIT, TOO_DEEP = "root", "split", "reached max_depth"
NO_GAIN, TOO_LIGHT = "one class fits better", "every split has too light a leaf"
ALL_EQUAL = "its rows are all equal"

# A row is not followed into a node that has less than this share of it.
_NO_SHARE = 1e-10
_FINALISTS = 4
_PLAN = Plan(exchanges=True, rounds=100)


class SplitRule(NamedTuple):
    """When a node is split."""

    criterion: str
    max_depth: float
    min_leaf_weight: float
    seed: int

    @property
    def least_weight(self) -> float:
        """The least weight with a little slack, since soft memberships leave four samples just short of 4."""
        return 0.999 * self.min_leaf_weight


class Evidence(NamedTuple):
    """Whether a node's best cut is real: see `real_splits`. What was not tested is NaN."""

    gap: float = math.nan
    gap_needed: float = math.nan
    valley: float = math.nan
    replication: float = math.nan
    split_chance: float = math.nan
    lighter_share: float = math.nan

    def __str__(self) -> str:
        replication = "" if math.isnan(self.replication) else f", replication {self.replication:.2f}"
        return f"gap {self.gap:,.1f} (needs {self.gap_needed:.1f}){replication}"


class Node(NamedTuple):
    """A class of the tree, with its one component and any split. The heavier child is the left."""

    name: str
    weight: float
    bic_one: float
    bic_two: float
    status: str
    component: Floats
    parameters: Floats | None = None
    statistics: Floats | None = None
    boundary: Boundary | None = None
    evidence: Evidence = Evidence()


def depth_of(name: str) -> int:
    return 0 if name == ROOT else len(name) - 1


def children_of(name: str) -> tuple[str, str]:
    stem = "r" if name == ROOT else name
    return f"{stem}L", f"{stem}R"


class Class(NamedTuple):
    """A node that has yet to be tested: its rows, and the share of each row's weight that it holds."""

    name: str
    members: Ints
    shares: Floats


def grow(model: Any, sample: Rows, rule: SplitRule) -> list[Node]:
    """Houseman's tree of the sample's rows."""

    def examine(rows: Rows, this: Class) -> tuple[Node, list[Class]]:
        node = _examine(model, rows, this, rule)
        return node, list(_children(model, node, rows, this))

    return grow_with(examine, sample)


def grow_with(examine: Callable[[Rows, Class], tuple[Node, list[Class]]], sample: Rows) -> list[Node]:
    """The root, and after each node its left and right subtrees. `examine` gives a node and its children."""
    nodes: list[Node] = []
    level = [Class(ROOT, np.arange(len(sample.values)), np.ones(len(sample.values)))]
    with one_thread(sample.values.size < 100_000), progress("Splitting", unit="steps") as bar:

        def visit(this: Class) -> tuple[Node, list[Class]]:
            rows = _subset(sample, this.members, sample.weights[this.members] * this.shares)
            found = examine(type(rows)(rows.values, rows.weights, bar.update), this)
            bar.update()
            return found

        while level:
            visited = parallel_map(visit, level)
            nodes += [node for node, _ in visited]
            level = sorted((child for _, pair in visited for child in pair), key=lambda c: -len(c.members))
    return sorted(nodes, key=lambda node: "" if node.name == ROOT else node.name)


def _subset(rows: Rows, members: Ints, weights: Floats) -> Rows:
    return type(rows)(rows.values if len(members) == len(rows.values) else rows.values[members], weights)


def _children(model: Any, node: Node, rows: Rows, this: Class) -> Iterator[Class]:
    """Return the two children, whose share of a row is the parent's times the row's membership."""
    if node.parameters is not None:
        shares = rows.classify(model, node.parameters, "membership").membership.T * this.shares
        for name, share in zip(children_of(node.name), shares, strict=True):
            yield Class(name, this.members[share > _NO_SHARE], share[share > _NO_SHARE])


def _summed(model: Any, rows: Rows) -> Floats:
    return rows.statistics_from_labels(model, np.zeros(len(rows.values), np.int64), 1)


def estimated(model: Any, statistics: Floats) -> tuple[Floats, float]:
    """The parameters of known groups, and the log-likelihood of their rows and labels."""
    parameters, counts = model.new_parameters(len(statistics)), statistics[:, COUNT, 0]
    model.maximize(statistics, parameters)
    parameters[:, WEIGHT, 0] = weights = counts / counts.sum()
    return parameters, float(model.log_likelihood(statistics, parameters) + counts @ np.log(weights))


def _level(name: str, rule: SplitRule) -> int:
    return depth_of(name) + 1 if rule.criterion == "level_bic" else 1


def as_leaf(model: Any, rows: Rows, this: Class, rule: SplitRule) -> Node:
    """The class as one component. Its status is `NO_GAIN` if a split may be tried."""
    one, log_likelihood = estimated(model, _summed(model, rows))
    bic_one = criteria(log_likelihood, 0.0, _level(this.name, rule) * 2 * model.n_features, rows.total).bic
    status = NO_GAIN if rows.total >= 2 * rule.least_weight else "too light for two leaves"
    status = TOO_DEEP if depth_of(this.name) >= rule.max_depth else status
    return Node(this.name, rows.total, bic_one, math.nan, status, one[0])


def _examine(model: Any, rows: Rows, this: Class, rule: SplitRule) -> Node:
    leaf, level = as_leaf(model, rows, this, rule), _level(this.name, rule)
    if leaf.status != NO_GAIN:
        return leaf
    fit = _best_split(model._replace(least_count=rule.least_weight), rows, this, rule.seed)
    if isinstance(fit, str):
        return leaf._replace(status=fit)

    scores = criteria(fit.log_likelihood, fit.icl_penalty, level * (4 * model.n_features + 1), rows.total)
    bic_two = scores.icl if rule.criterion == "icl" else scores.bic
    if bic_two >= leaf.bic_one:
        return leaf._replace(bic_two=bic_two)
    order = np.argsort(-fit.parameters[:, WEIGHT, 0].round(9), kind="stable")
    return leaf._replace(
        bic_two=bic_two, status=SPLIT, parameters=fit.parameters[order], statistics=fit.statistics[order]
    )


def _best_split(model: Any, rows: Rows, this: Class, seed: int) -> Fit | str:
    """The best two components of at least `model.least_count` each, or why there are none."""
    core = np.flatnonzero(this.shares > 0.05 * this.shares.max())
    if len(core) < 2:
        return ALL_EQUAL
    members = _subset(rows, core, rows.weights[core])
    partitions = Partitions(Sample(members.values, members.weights, True), 2, type(rows))
    random = np.random.default_rng([seed, zlib.crc32(this.name.encode())])
    rules = Rules(1e-6 * rows.total, 500, False, 2 if rows.wide else 3, _FINALISTS, 30.0)
    found: Fit | str = REASONS[TOO_FEW_ROWS]
    if sides := partitions.bisections(model.least_count / rows.total, random):
        if budget_for(rows).screen_by_labels:
            starts = _likeliest(model, partitions.rows, sides) * (rows.total / partitions.rows.total)
        elif rows.wide and isinstance(model, Independent):
            starts = _from_single_rows(model, partitions.rows, sides) * (rows.total / partitions.rows.total)
        else:
            starts = partitions.statistics(model, sides, 2, rows.total)
        found = multistart(model, rows, Origins(2, random, given=[starts]), _PLAN, rules)
    if isinstance(found, str):
        light = found == REASONS[TOO_FEW_ROWS]
        return TOO_LIGHT if light else f"in every split {found}"
    return found


def _from_single_rows(model: Any, rows: Rows, sides: list[Ints]) -> Floats:
    """The statistics of all the bisections, from one reading that keeps each row's own."""
    single = rows.statistics_from_labels(model, np.arange(n := len(rows.values)), n)
    members = np.equal.outer(sides, [0, 1]).transpose(0, 2, 1).reshape(-1, n)
    return (members @ single.reshape(n, -1)).reshape(len(sides), 2, *single.shape[1:])


def _likeliest(model: Any, rows: Rows, sides: list[Ints]) -> Floats:
    """Return the statistics of the likeliest few bisections. Only the smaller side of each is summed."""
    whole = _summed(model, rows)

    def scored(side: Ints) -> tuple[float, Floats]:
        smaller = side == (2 * side.sum() < len(side))
        part = _summed(model, type(rows)(rows.values, rows.weights * smaller))
        pair = np.concatenate([whole - part, part])
        return estimated(model._replace(least_count=0.0), pair)[1], pair

    ranked = sorted(parallel_map(scored, sides), key=lambda entry: -entry[0])
    return np.stack([pair for _, pair in ranked[:_FINALISTS]])


def descend(model: Any, nodes: list[Node], every: Rows) -> Floats:
    """Each row's probability of passing through each node, (n, nodes)."""
    shares = np.zeros((n := len(every.values), len(nodes)))
    waiting = {ROOT: Class(ROOT, np.arange(n), np.ones(n))}
    for column, node in enumerate(nodes):
        if (this := waiting.pop(node.name, None)) is not None and len(this.members):
            shares[this.members, column] = this.shares
            if node.parameters is not None:
                rows = _subset(every, this.members, this.shares)
                waiting |= {child.name: child for child in _children(model, node, rows, this)}
    return shares


def descend_left_out(
    model: Any, nodes: list[Node], rows: Rows, shares: Floats, seed: int
) -> tuple[Floats, Floats]:
    """Repeat `descend` for the fitted rows with each row left out of every estimate.

    `shares` is their result from `descend`. The second result is how often a row still takes the way to
    each node when the features are resampled.
    """
    drawn, column = resamples(model.n_features, seed), {node.name: at for at, node in enumerate(nodes)}
    without, stability = np.zeros_like(shares), np.zeros_like(shares)
    without[:, 0] = stability[:, 0] = 1.0
    arrivals = {ROOT: np.ones((len(shares), len(drawn.shares)), bool)}
    for at, node in enumerate(nodes):
        arrived = arrivals.pop(node.name)
        if node.parameters is None or node.statistics is None:
            continue
        members = np.flatnonzero(np.maximum(shares[:, at], without[:, at]) > _NO_SHARE)
        pair = [column[name] for name in children_of(node.name)]
        own = shares[np.ix_(members, pair)] * np.minimum(rows.weights[members], 1)[:, None]
        ways = np.zeros((2, *arrived.shape), bool)
        values = _subset(rows, members, own[:, 0]).values
        for place, membership, sides in left_out(model, values, own, node.statistics, node.parameters, drawn):
            these = members[place]
            for side, child in enumerate(pair):
                without[these, child] = without[these, at] * membership[:, side]
                ways[side, these] = took = arrived[these] & (sides == side)
                stability[these, child] = took @ drawn.shares
        arrivals.update(zip(children_of(node.name), ways, strict=True))
    return without, stability
