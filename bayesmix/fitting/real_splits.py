"""A tree that keeps a split only if it is real.

A split must lie in a gap (`valleys`), lower Houseman's weighted BIC, and be found by each half of the probes
in samples that are held out (`boundaries`). Of the cuts that do, the likeliest is taken. Each sample then
goes wholly to one side, since the tests count samples.
"""

import math
import zlib
from typing import Any, NamedTuple

import numpy as np
from scipy.special import ndtr

from bayesmix.fitting import splitting
from bayesmix.fitting.boundaries import FEWEST_PROBES, Boundary, Regression, least_replication, replication
from bayesmix.fitting.criteria import criteria
from bayesmix.fitting.rows import Rows
from bayesmix.fitting.splitting import SPLIT, Class, Evidence, Node, SplitRule, children_of
from bayesmix.fitting.valleys import Cut, cuts_in_gaps, likeliest_sides
from bayesmix.runtime.arrays import Bools, Floats, Ints

NO_GAP, NOT_REPLICATED = "no gap", "does not replicate"

# The tests cost the cube of their samples, so a larger node is tested on this many.
_MOST_SAMPLES = 1500
_MOST_CUTS = 6


class _Tested(NamedTuple):
    """The rows of a node that its tests see."""

    places: Ints
    regression: Regression
    least: int


def grow(model: Any, sample: Rows, rule: SplitRule) -> tuple[list[Node], dict[str, Floats]]:
    """The nodes, and for each that is split, the shifts that take the sample's rows out of its boundary."""
    shifts: dict[str, Floats] = {}

    def examine(rows: Rows, this: Class) -> tuple[Node, list[Class]]:
        leaf = splitting.as_leaf(model, rows, this, rule)
        if leaf.status != splitting.NO_GAIN:
            return leaf, []
        node, own, side = _examine(model, rows, leaf, rule)
        if node.status != SPLIT:
            return node, []
        shifts[node.name] = np.zeros(len(sample.values))
        shifts[node.name][this.members] = own
        children = zip(children_of(node.name), (~side, side), strict=True)
        return node, [Class(name, this.members[mine], this.shares[mine]) for name, mine in children]

    return splitting.grow_with(examine, sample), shifts


def _examine(model: Any, rows: Rows, leaf: Node, rule: SplitRule) -> tuple[Node, Any, Any]:
    """Test a node. Returns it and, if it is split, its rows' leave-one-out shifts and which go right."""
    random = np.random.default_rng([rule.seed, zlib.crc32(leaf.name.encode())])
    n = len(rows.values)
    places = np.arange(n) if n <= _MOST_SAMPLES else np.sort(random.choice(n, _MOST_SAMPLES, replace=False))
    # Copies of a sample do not replicate it, so heavy rows still count once each.
    least = math.ceil(
        max(rule.min_leaf_weight * len(places) / rows.total, min(rule.min_leaf_weight, 4)) - 1e-9
    )
    if len(places) < 2 * least:
        return leaf._replace(status="too few distinct samples"), None, None
    tested = _Tested(places, Regression.of(rows.values[places] if len(places) < n else rows.values), least)
    if not len(tested.regression.spectrum.squares):
        return leaf._replace(status=splitting.ALL_EQUAL), None, None
    cuts = cuts_in_gaps(tested.regression.spectrum, least, random)
    in_gaps = [cut._replace(side=_settled(tested, cut.side)) for cut in cuts[:_MOST_CUTS] if cut.margin > 0]
    if not in_gaps:
        nearest = _scored(model, rows, leaf, places, cuts[0])
        for cut in cuts[1:_MOST_CUTS]:
            if _chance(cut.margin) > max(nearest.evidence.split_chance, 0.05):
                rivals = nearest, _scored(model, rows, leaf, places, cut)
                nearest = max(rivals, key=lambda node: node.evidence.split_chance)
        return nearest._replace(status=NO_GAP), None, None
    scored, refused = [(_scored(model, rows, leaf, places, cut), cut.side) for cut in in_gaps], []
    if len(in_gaps) > 1:
        scored.append(
            _united(model, rows, leaf, places, in_gaps + [cut for cut in cuts[_MOST_CUTS:] if cut.margin > 0])
        )
    for node, side in sorted(scored, key=lambda pair: pair[0].bic_two):
        if node.bic_two < node.bic_one:
            node, shifts, right = _replicated(node, rows, tested, side, rule)
            if node.status == SPLIT:
                return node, shifts, right
            node = node._replace(evidence=node.evidence._replace(split_chance=0.0))
        refused.append(node)
    return refused[0], None, None


def _chance(margin: float) -> float:
    """Return the chance that a repeated study passes a test that this one passed by `margin` errors.

    Both studies have their error. The divisor is from pairs of simulated studies.
    """
    return float(ndtr(margin / 1.2))


def _settled(tested: _Tested, side: Bools) -> Bools:
    """Refine a cut of the leading components by its leave-one-out ridge scores on all the probes."""
    for _ in range(2):
        side = likeliest_sides(tested.regression.held_out(side)[0], tested.least) if len(side) > 16 else side
    return side


def _scored(model: Any, rows: Rows, leaf: Node, places: Ints, cut: Cut) -> Node:
    """Add to the node a cut's evidence, and Houseman's weighted BIC of the cut's two components."""
    part = rows if len(places) == len(rows.values) else type(rows)(rows.values[places], rows.weights[places])
    two, _ = splitting.estimated(model, part.statistics_from_labels(model, cut.side.astype(np.int64), 2))
    logs = rows.classify(model, two, "log_density").log_density
    bic_two = criteria(float(rows.weights @ logs), 0.0, 4 * model.n_features + 1, rows.total).bic
    gains = logs[places] - part.classify(model, leaf.component[None], "log_density").log_density
    scatter = sum(gains[side].var() * side.mean() for side in (cut.side, ~cut.side) if side.any())
    error = 2 * math.sqrt(scatter * (rows.weights @ rows.weights)) + 1e-9
    chance = _chance(min(cut.margin, (leaf.bic_one - bic_two) / error))
    lighter = float(min(part.weights @ cut.side, part.weights @ ~cut.side) / part.total)
    evidence = Evidence(float(cut.gap), cut.gap_needed, float(cut.valley), math.nan, chance, lighter)
    return leaf._replace(bic_two=bic_two, evidence=evidence)


def _united(model: Any, rows: Rows, leaf: Node, places: Ints, cuts: list[Cut]) -> tuple[Node, Bools]:
    """The lighter sides of several cuts together, for as long as that lowers the BIC.

    Among many classes each cut parts one from the rest, which alone may not pay for a component. The union
    has the evidence of its weakest part.
    """
    cuts = [cut._replace(side=cut.side if cut.side.mean() < 0.5 else ~cut.side) for cut in cuts]
    side, best = cuts[0].side, _scored(model, rows, leaf, places, cuts[0])
    for cut in cuts[1 : 2 * _MOST_CUTS]:
        if (side | cut.side).mean() <= 2 / 3:
            node = _scored(model, rows, leaf, places, cut._replace(side=side | cut.side))
            side, best = (side | cut.side, node) if node.bic_two < best.bic_two else (side, best)
    return best, side


def _replicated(
    node: Node, rows: Rows, tested: _Tested, side: Bools, rule: SplitRule
) -> tuple[Node, Any, Any]:
    """Split the node if each half of the probes finds the same sides, and neither side is too light."""
    weights = rows.weights[tested.places]
    side = side if weights @ side <= weights @ ~side else ~side
    boundary, own = tested.regression.boundary(side)
    if len(boundary.coefficients) >= FEWEST_PROBES:
        found = replication(tested.regression.values, side, boundary)
        node = node._replace(evidence=node.evidence._replace(replication=found))
        if found < least_replication(len(side)):
            return node._replace(status=NOT_REPLICATED), None, None
    shifts = np.zeros(len(rows.values))
    shifts[tested.places] = own
    right = _goes_right(boundary, rows.values, shifts)
    if min(rows.weights @ right, rows.weights @ ~right) < rule.least_weight:
        return node._replace(status=splitting.TOO_LIGHT), None, None
    return node._replace(status=SPLIT, boundary=boundary), shifts, right


def _goes_right(boundary: Boundary, values: Floats, shifts: Floats) -> Bools:
    return boundary.membership(values, shifts)[:, 1] > 0.5


def descend(nodes: list[Node], values: Floats, shifts: dict[str, Floats]) -> Floats:
    """Each row's probability of passing through each node, (n, nodes)."""
    shares, column = np.ones((len(values), len(nodes))), {node.name: at for at, node in enumerate(nodes)}
    for at, node in enumerate(nodes):
        if node.boundary is not None:
            membership = node.boundary.membership(values, shifts.get(node.name, 0.0))
            shares[:, [column[name] for name in children_of(node.name)]] = shares[:, at, None] * membership
    return shares


def class_certainties(nodes: list[Node]) -> Floats:
    """For each node, the share of its classmates that a sample would keep if the study were repeated.

    A split that is not found again leaves a sample among all of the parent's, and a leaf that is split after
    all leaves it with one side.
    """
    certainties, weights = {splitting.ROOT: 1.0}, {node.name: node.weight for node in nodes}
    for node in nodes:
        chance, lighter = node.evidence.split_chance, node.evidence.lighter_share
        if node.status == SPLIT:
            for child in children_of(node.name):
                share = weights[child] / node.weight
                certainties[child] = certainties[node.name] * (chance + (1 - chance) * share)
        elif chance > 0:
            certainties[node.name] *= 1 - chance * 2 * lighter * (1 - lighter)
    return np.array([certainties[node.name] for node in nodes])
