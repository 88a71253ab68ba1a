"""The search when some rows' classes are known. A class may have several components.

Every family starts with one component for each class, and then gains one at a time, in whichever
class gains most. A last step takes a component that holds no labelled row for a class of its own.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy.special import kl_div

from bayesmix.data.parts import each_part, in_memory
from bayesmix.fitting.candidates import Candidate, Settings, best_of
from bayesmix.fitting.criteria import criteria
from bayesmix.fitting.em import Fit, Rules, multistart_em, resume
from bayesmix.fitting.memberships import FURTHER
from bayesmix.fitting.model import COUNT, ModelSpace
from bayesmix.fitting.rows import Rows
from bayesmix.runtime.arrays import Bools, Floats, Ints
from bayesmix.runtime.progress import progress

# On more rows than this, the families are compared on a sample, and only the best few see the rest.
# So it is with the starts of each.
_SAMPLE_ROWS = 20_000
_FAMILIES_KEPT = _STARTS_KEPT = 2
# A start gives each class these shares of all rows' spread, without which a few labels span too little.
_BLENDS = 0.0, 0.02, 0.2
# A family stops growing after this many components that do not improve it.
_PATIENCE = 2
# Unless the user sets their number, a class's several components need 2(d + 1) rows each, or this many.
_MOST_NEEDED = 30
# All but its main one must also hold this many labelled rows, or stand out from the other components.
_LEAST_LABELS = 5
# A component lacks labels if it has under this share of those expected, at this Poisson log likelihood ratio.
_FEW, _SURPRISE = 0.25, 4.0
# The most that a component shares with others if it is isolated, and if it is at least distinct.
_ISOLATED, _DISTINCT = 0.005, 0.15
# Fits within this of the leader's criterion converge fully.
_MARGIN = 15.0


class Known(NamedTuple):
    """The rows' classes from 0, or -1. They are in Dask's blocks if the rows are."""

    codes: Any
    n_classes: int
    open_ended: bool  # Whether the numbers of components are left to the search.


@dataclass(frozen=True)
class Classifier(Candidate):
    """A candidate whose components have rising `classes`. Those past the known classes are new."""

    classes: tuple[int, ...] = ()


def allowed_components(classes: Sequence[int], codes: Any) -> Any:
    """The rows' classes as the labels of a `Block`, for components of these rising classes."""
    sizes = np.bincount(classes)
    look_up = partial(np.take, np.append(np.cumsum(sizes) - sizes + FURTHER * (sizes - 1), -1))
    return look_up(codes) if in_memory(codes) else codes.map(look_up)


def search_classes(space: ModelSpace, rows: Rows, known: Known, settings: Settings) -> list[Candidate]:
    """The candidates that were fitted, with at least one component for each class."""
    with progress("Fitting") as bar:
        rows = replace(rows, on_pass=bar.update)
        sample, families = _stratified(rows, known, settings.seed), space.families
        if len(sample.values) == len(rows.values):
            rows, known = sample, known._replace(codes=sample.labels)  # Dask's rows are read only once.
        elif len(families) > _FAMILIES_KEPT:
            few = replace(sample, weights=sample.weights * min(1, len(sample.values) / sample.total))
            found = _Search(space, few, few, known._replace(codes=few.labels), settings).run(families)
            ranked = sorted(found, key=lambda c: getattr(c.criteria, settings.criterion, np.inf))
            best = list(dict.fromkeys(c.family for c in ranked))[:_FAMILIES_KEPT]
            families = tuple(family for family in families if family in best)
        return _Search(space, rows, sample, known, settings).run(families)


def _stratified(rows: Rows, known: Known, seed: int) -> Rows:
    """Rows in memory that stand for all, with their classes as labels. A rare class keeps every row."""
    n_groups = known.n_classes + 1
    sizes = np.sum(each_part(partial(_group_sizes, n_groups), known.codes, rows.weights), axis=0)
    quotas = np.r_[n_groups - 1, np.ones(n_groups - 1)] * _SAMPLE_ROWS / (2 * n_groups - 2)
    chances = (
        np.minimum(quotas / np.maximum(sizes, 1), 1) if sizes.sum() > _SAMPLE_ROWS else np.ones(n_groups)
    )
    if in_memory(rows.values) and chances.min() == 1:
        return replace(rows, labels=known.codes)
    parts = each_part(partial(_drawn, chances, seed), rows.values, rows.weights, known.codes)
    values, weights, codes = map(np.concatenate, zip(*parts, strict=True))
    return rows.kind(values, weights, rows.on_pass, codes)


def _group_sizes(n_groups: int, codes: Ints, weights: Floats) -> Floats:
    return np.bincount(codes + 1, weights > 0, n_groups)


def _drawn(chances: Floats, seed: int, values: Floats, weights: Floats, codes: Ints) -> tuple[Any, ...]:
    own = chances[codes + 1]
    kept = (np.random.default_rng(seed).random(len(codes)) < own) & (weights > 0)
    return values[kept], (weights / own)[kept], codes[kept]


type Starts = list[tuple[tuple[int, ...], Floats]]  # Statistics, each with its components' classes.


class _Survey(NamedTuple):
    """Where the components lie among the rows."""

    sizes: Floats
    labels: Floats  # (K, classes): the labelled rows in each.
    shared: Floats  # (K, K): the share of its rows that each has in each other one.

    @property
    def lacking(self) -> Bools:
        """Whether each has far fewer labelled rows than their rate in the others predicts."""
        found = self.labels.sum(axis=1)
        sizes = self.sizes * (found >= 0.5)
        expected = self.sizes * (found.sum() - found) / np.maximum(sizes.sum() - sizes, 1e-300)
        return (found < _FEW * expected) & (kl_div(found, expected) > _SURPRISE)

    def stands_out(self, overlaps: Floats) -> Bools:
        """Whether each is isolated, or is distinct and lacks labels."""
        return overlaps < np.where(self.lacking, _DISTINCT, _ISOLATED)

    def main_components(self, classes: Ints) -> Ints:
        """For each known class, its component with the most labelled rows."""
        return np.where(classes[:, None] == np.arange(self.labels.shape[1]), self.labels, -1).argmax(axis=0)


class _Search:
    def __init__(self, space: ModelSpace, rows: Rows, sample: Rows, known: Known, settings: Settings) -> None:
        self.space, self.rows, self.sample, self.known, self.settings = space, rows, sample, known, settings
        tolerance = max(max(settings.tol, 1e-4) * rows.total, 0.06)
        self.rules = Rules(tolerance, settings.max_iter, settings.hard, 3, 2, 10.0)
        self.final_rules = Rules(settings.tol * rows.total, settings.max_iter, settings.hard)

    def run(self, families: Sequence[str]) -> list[Candidate]:
        counts, n_classes = self.settings.counts, self.known.n_classes
        paths: dict[str, list[Classifier]] = {family: [] for family in families}
        growing = list(families)
        for k in range(n_classes, max(counts) + 1):
            level = self.rows.together(lambda family, k=k: self.grown(family, k, paths[family]), growing)  # type: ignore[misc]
            if leader := best_of(level, self.settings.criterion):
                level = self.rows.together(partial(self.helped, leader), level)
            for candidate in level:
                paths[candidate.family].append(candidate)
            if self.known.open_ended:
                lead = min(self.score(candidate) for path in paths.values() for candidate in path)
                growing = [name for name in growing if self.may_win(paths[name], lead, max(counts) - k)]
        found = [c for path in paths.values() for c in path if c.n_components in counts]
        finished: set[int] = set()
        while True:
            lead = min(map(self.score, found))
            near = [i for i, c in enumerate(found) if self.score(c) < lead + _MARGIN and i not in finished]
            if not near:
                return list(found)
            finished.update(near)
            for i, candidate in zip(
                near, self.rows.together(self.finished, [found[i] for i in near]), strict=True
            ):
                found[i] = candidate

    def score(self, candidate: Candidate) -> float:
        return getattr(candidate.criteria, self.settings.criterion, np.inf)

    def may_win(self, path: list[Classifier], lead: float, more: int) -> bool:
        """Whether a family still improves, and could reach the `lead` with so many `more` components."""
        scores = np.array([self.score(candidate) for candidate in path])
        if len(path) - 1 - scores.argmin() >= _PATIENCE:
            return False
        if len(path) <= _PATIENCE or not np.isfinite(scores).all():
            return True
        pace = -np.diff(scores[-1 - _PATIENCE :]).min()  # Later components seldom gain more than these did.
        return bool(scores.min() - more * pace < lead + _MARGIN)

    def labelled(self, classes: Sequence[int]) -> Rows:
        return replace(self.rows, labels=allowed_components(classes, self.known.codes))

    def with_fit(self, candidate: Classifier, classes: tuple[int, ...], found: Fit | str) -> Classifier:
        if isinstance(found, str):
            return candidate if candidate.fit else replace(candidate, status=found)
        scores = criteria(found.log_likelihood, found.icl_penalty, candidate.n_parameters, self.rows.total)
        return replace(candidate, status="ok", fit=found, criteria=scores, classes=classes)

    def is_supported(self, classes: tuple[int, ...], fit: Fit) -> bool:
        """Whether the parts of a divided class are large enough, and labelled or apart.

        Any others raise the likelihood, but their class is a guess, and so they mislead.
        """
        if not self.known.open_ended or not (divided := np.bincount(classes)[list(classes)] > 1).any():
            return True
        found = self.survey(fit, len(classes))
        large = found.sizes >= min(2 * (fit.model.n_features + 1), _MOST_NEEDED)
        own = np.equal.outer(classes, range(self.known.n_classes))  # A new class has no labels.
        labelled = (found.labels * own).sum(axis=1) >= _LEAST_LABELS
        labelled[found.main_components(np.array(classes))] = True
        return bool((large & (labelled | found.stands_out(1 - found.shared.diagonal())))[divided].all())

    def raced(self, candidate: Classifier, starts: Starts, rules: Rules) -> Classifier:
        """The candidate with the best fit from these starts, if that beats its own."""
        model = self.space.model(candidate.family, candidate.n_components)
        for classes, start in self.promising(model, starts, rules):
            lead = candidate.fit.objective + 1e-9 * self.rows.total if candidate.fit else -np.inf
            found = multistart_em(model, self.labelled(classes), model.adopt(np.array([start])), rules, lead)
            if isinstance(found, Fit) and not self.is_supported(classes, found):
                found = "a component has too few rows or labels to be part of a class"
            candidate = self.with_fit(candidate, classes, found)
        self.rows.on_pass()
        return candidate

    def promising(self, model: Any, starts: Starts, rules: Rules) -> Starts:
        """The starts that do best on the sample, as EM leaves them there. Without a sample, all of them."""
        if len(self.sample.values) == len(self.rows.values) or len(starts) <= _STARTS_KEPT:
            return starts
        fits = []
        for classes, start in starts:
            rows = replace(self.sample, labels=allowed_components(classes, self.sample.labels))
            found = multistart_em(model, rows, model.adopt(np.array([start])), rules)
            if isinstance(found, Fit) and self.is_supported(classes, found):
                fits.append((classes, found))
        fits.sort(key=lambda pair: -pair[1].objective)
        return [(classes, fit.statistics) for classes, fit in fits[:_STARTS_KEPT]] or starts

    def grown(self, family: str, k: int, path: list[Classifier]) -> Classifier:
        obstacle = self.space.obstacle(family, k)
        status = obstacle or (path[-1].status if path else "")
        candidate = Classifier(family, k, self.space.n_parameters(family, k), status)
        if obstacle or (path and path[-1].fit is None):
            return candidate
        return self.raced(
            candidate, self.next_starts(path[-1]) if path else self.first_starts(family), self.rules
        )

    def helped(self, leader: Any, candidate: Classifier) -> Classifier:
        """The candidate after a start from the best fit with as many components."""
        family, k = candidate.family, candidate.n_components
        if (
            candidate is leader
            or self.space.obstacle(family, k)
            or not self.space.learns_from(family, leader.family)
        ):
            return candidate
        return self.raced(candidate, [(leader.classes, leader.fit.statistics)], self.rules)

    def first_starts(self, family: str) -> Starts:
        """The labelled rows' statistics, with the weight of all rows."""
        n_classes, total = self.known.n_classes, self.rows.total
        model = self.space.without_noise().model(family, n_classes)
        sample = self.sample.kind(self.sample.values, self.sample.weights)
        own = sample.statistics_from_labels(model, self.sample.labels % (n_classes + 1), n_classes + 1)[:-1]
        everything, labelled = sample.statistics_from_labels(model, None, 1), own[:, COUNT, 0].sum()
        starts = []
        for blend in _BLENDS:
            start = model.rescaled(own, (1 - blend) * total / labelled)
            shares = blend * total / sample.total * own[:, COUNT, 0] / labelled
            model.merge(start, np.concatenate([model.rescaled(everything, share) for share in shares]))
            starts.append((tuple(range(n_classes)), start))
        return starts

    def next_starts(self, fewer: Classifier) -> Starts:
        """Each component cut in two, and a new one at each of two rows that are fitted badly."""
        assert fewer.fit is not None
        model, statistics, classes = fewer.fit.model, fewer.fit.statistics, fewer.classes
        k, starts = len(classes), []
        for j, pair in enumerate(model.halves(statistics[:k], None)):
            start = np.concatenate([statistics[:j], pair, statistics[j + 1 :]])
            starts.append(((*classes[: j + 1], *classes[j:]), start))
        labelled = replace(self.sample, labels=allowed_components(classes, self.sample.labels))
        found = labelled.classify(model, fewer.fit.parameters, "labels", "log_density")
        counted = np.flatnonzero((self.sample.weights > 0) & (found.labels < k))
        picks = counted[found.log_density[counted].argsort()][
            : len(counted) // 100 + 1 : len(counted) // 100 or 1
        ]
        for j, seed in zip(
            found.labels[picks], model.seeds(statistics[:k], self.sample.values[picks]), strict=True
        ):
            starts.append(((*classes[: j + 1], *classes[j:]), np.insert(statistics, j, seed, axis=0)))
        return starts

    def finished(self, candidate: Classifier) -> Classifier:
        """The candidate at full convergence, with its new classes set apart."""
        assert candidate.fit is not None
        blank = replace(candidate, fit=None, criteria=None)
        found = resume(candidate.fit, self.labelled(candidate.classes), self.final_rules)
        candidate = self.with_fit(blank, candidate.classes, found)
        if isinstance(found, str) or (classes := self.settled_classes(candidate)) == candidate.classes:
            return candidate
        order = [*np.argsort(classes, kind="stable"), *range(len(classes), len(found.statistics))]
        return self.raced(blank, [(tuple(sorted(classes)), found.statistics[order])], self.final_rules)

    def settled_classes(self, candidate: Classifier) -> tuple[int, ...]:
        """The likelihood says nothing of the class of a component without labelled rows. Its overlap does."""
        assert candidate.fit is not None
        classes, n_classes = np.array(candidate.classes), self.known.n_classes
        sizes, by_class, shared = found = self.survey(candidate.fit, len(classes))
        anchored, main = (by_class.sum(axis=1) >= 0.5) & ~found.lacking, found.main_components(classes)
        settled = np.where(by_class[range(len(classes)), classes] >= 0.5, classes, by_class.argmax(axis=1))
        anchored[main], settled[main] = True, classes[main]
        overlaps = shared @ (anchored[:, None] & (settled[:, None] == np.arange(n_classes)))
        new = ~anchored & found.stands_out(overlaps.max(axis=1))
        settled = np.where(anchored, settled, overlaps.argmax(axis=1))
        settled[new] = n_classes + (-sizes[new]).argsort().argsort()
        return tuple(settled.tolist())

    def survey(self, fit: Fit, k: int) -> _Survey:
        """The labels are hidden here, or a component among another class's rows would seem to hold none."""
        sample = self.sample
        membership = (
            sample.kind(sample.values, sample.weights)
            .classify(fit.model, fit.parameters, "membership")
            .membership[:, :k]
        )
        labelled = (sample.labels >= 0) & (sample.weights > 0)
        by_class = np.zeros((self.known.n_classes, k))
        np.add.at(by_class, sample.labels[labelled], membership[labelled])
        sizes = np.maximum(sample.weights @ membership, 1e-300)
        return _Survey(sizes, by_class.T, (membership.T * sample.weights) @ membership / sizes[:, None])
