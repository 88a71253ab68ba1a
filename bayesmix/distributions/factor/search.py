"""The search among factor analysers, which fits only the candidates on its way to the best.

With many features EM hardly moves a row, and a pass is slow. So the starts come from Gaussian mixtures
of the leading principal components, which hold both the factors and the differences between clusters.
"""

import copy
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, cast

import numpy as np
from scipy.linalg import eigh

from bayesmix.data.parts import in_memory
from bayesmix.data.sample import Sample
from bayesmix.data.table import Table
from bayesmix.data.ties import NO_INTERVALS
from bayesmix.distributions.base import Data
from bayesmix.distributions.factor.family import MOST_FACTORS, Family
from bayesmix.distributions.factor.latent import Cells, projected
from bayesmix.distributions.gaussian.distribution import GaussianDistribution
from bayesmix.distributions.specification import Space, box_between
from bayesmix.fitting.candidates import Candidate, Settings, best_of
from bayesmix.fitting.criteria import criteria
from bayesmix.fitting.em import Fit, Rules, multistart_em, resume
from bayesmix.fitting.model import clusters_of
from bayesmix.fitting.rows import Rows
from bayesmix.runtime.arrays import Bools, Floats, Ints
from bayesmix.runtime.progress import progress

SAMPLE_ROWS = 2000
# Principal components beyond those that stand above the noise, which are also tried as factors.
_SPARE_AXES = 2
# A component is clear at this many times the height of noise. Those leave at least this share of a variance.
_CLEAR, _LEAST_NOISE = 2.0, 1e-3
_START_FAMILIES = "EEE", "VVV"
# The numbers of components stop rising after this many that do not take the lead.
_PATIENCE = 2
# Fits get this many passes at first. Those within the margin of the leader's criterion then converge fully.
_FIRST_PASSES, _MARGIN = 60, 15.0
# On several times this many rows, those passes are made on a subset, and then only a few on all.
_SUBSET_ROWS, _LAST_PASSES = 10_000, 3
# A uniqueness that falls to this share of itself in those passes is tried this many times smaller.
_FALLING, _LEAP = 0.97, 10.0
_NOTHING = np.empty((0, 0, 0))


def principal_axes(sample: Sample, centre: Floats, scales: Floats) -> tuple[Floats, int]:
    """The axes of the sample's whitened principal components, and how many may be more than noise.

    Noise is flat only if each feature is in units of its own, so the clearest components are taken out to
    find those units.
    """
    values, vectors, heights = _spectrum(sample, centre, units := scales)
    if clear := min(_leading(heights > _CLEAR), len(centre) // 4):
        left = scales**2 - (vectors[:, :clear] * scales[:, None]) ** 2 @ values[:clear]
        units = np.sqrt(np.maximum(left, _LEAST_NOISE * scales**2))
        values, vectors, heights = _spectrum(sample, centre, units)
    return vectors / np.sqrt(values) / units[:, None], min(_leading(heights > 1) + _SPARE_AXES, len(values))


def _leading(flags: Bools) -> int:
    return int(np.argmin(np.append(flags, False)))


def _spectrum(sample: Sample, centre: Floats, units: Floats) -> tuple[Floats, Floats, Floats]:
    """The leading eigenvalues and vectors of the covariance, and each value over the largest of noise."""
    (n, d), roots = sample.values.shape, np.sqrt(sample.weights / sample.weights.sum())
    cells = Cells(sample.values.T, centre, NO_INTERVALS, True)

    def slabs() -> Iterator[Floats]:
        return (centred * roots / units[at, None] for at, centred, _, _ in cells.slabs())

    if d <= n:
        products = (whole := np.concatenate(list(slabs()))) @ whole.T
    else:
        products = sum((slab.T @ slab for slab in slabs()), np.zeros(()))
    size, total = len(products), np.trace(products)
    values, vectors = eigh(products, subset_by_index=(max(size - MOST_FACTORS - _SPARE_AXES, 0), size - 1))
    kept = np.flatnonzero(values > 1e-12 * total)[::-1]
    values, vectors = values[kept], vectors[:, kept]
    if d > n:
        vectors = np.concatenate([slab @ vectors for slab in slabs()]) / np.sqrt(values)
    # Noise with the variance that the earlier components leave would reach this far (Marchenko and Pastur).
    taken = np.arange(len(values))
    left = (total - np.cumsum(values) + values) / (d - taken) / (1 - taken / n)
    return values, vectors, values / (left * (1 + np.sqrt(d * (roots**4).sum())) ** 2)


def _partitions(distribution: Any, sample: Sample, settings: Settings) -> tuple[dict[int, list[Ints]], int]:
    """The sample's labels under each Gaussian fit, by number of components, and the best such number."""
    found = {1: [np.zeros(len(sample.values), np.int64)]}
    if max(settings.counts) == 1 and not settings.noise:
        return found, 1
    axes = distribution.axes[:, : distribution.n_strong]
    scores = projected(axes, Cells(sample.values.T, distribution.centre, NO_INTERVALS, True))
    data = Data(Table(scores), Rows(scores, sample.weights))
    gaussian = GaussianDistribution().bind(data)
    space = Space(gaussian, gaussian.families(_START_FAMILIES), data.rows.total)
    if settings.noise:
        space = replace(space, box=box_between(scores.min(axis=0), scores.max(axis=0)))
    candidates = gaussian.search(
        space, data, replace(settings, tol=1e-4, max_iter=200, nested=True, hard=False)
    )
    for candidate in candidates:
        if (fit := candidate.fit) is not None:
            labels, others = (
                data.rows.classify(fit.model, fit.parameters, "labels").labels,
                found.setdefault(candidate.n_components, []),
            )
            if not any(
                len(set(zip(labels, other, strict=True))) == len(set(labels)) == len(set(other))
                for other in others
            ):
                others.append(labels)
    return found, getattr(best_of(candidates, "bic"), "n_components", 1)


def walk(space: Space, data: Data, settings: Settings) -> list[Candidate]:
    """For rising numbers of components and each form, change the number of factors while that gains."""
    sample, distribution = data.sample.thinned(SAMPLE_ROWS), cast(Any, space.distribution)
    partitions, likely = (
        ({}, 0) if settings.labels is not None else _partitions(distribution, sample, settings)
    )
    families = [Family.named(name) for name in space.families]
    ladders = {form: [each for each in families if each.form == form] for form, _ in families}
    with progress("Fitting") as bar:
        rows = data.rows
        if data.sample.complete and settings.labels is None and not in_memory(rows.values):
            rows = Rows(data.sample.values, data.sample.weights)
        table = _Table(
            space, replace(rows, on_pass=bar.update), Rows(sample.values, sample.weights), settings
        )
        guesses: dict[str, int] = {}
        latest = distribution.n_strong - _SPARE_AXES
        for index, k in enumerate(settings.counts):
            starts = partitions.get(k, []) if settings.labels is None else [settings.labels]
            # With one component the forms are one model.
            for form, ladder in list(ladders.items())[: 1 if k == 1 and _alike(ladders) else None]:
                guesses[form] = latest = table.climb(ladder, k, guesses.get(form, latest), starts)
            leader = best_of(list(table.candidates.values()), settings.criterion)
            if (
                leader
                and k > likely
                and index - list(settings.counts).index(leader.n_components) >= _PATIENCE
            ):
                break
        return table.finished()


def _alike(ladders: dict[str, list[Family]]) -> bool:
    """Whether the first form has every number of factors that the others have."""
    first, *others = ({each.n_factors for each in ladder} for ladder in ladders.values())
    return all(counts <= first for counts in others)


def _converged(fit: Fit, rows: Rows, rules: Rules) -> Fit | str:
    """Carry a fit on. EM only creeps towards a uniqueness of 0, so those that keep falling try a leap."""
    model = fit.model

    def more(start: Fit, passes: int) -> Fit | str:
        return resume(start, rows, rules._replace(max_passes=min(start.passes + passes, rules.max_passes)))

    while isinstance(found := more(fit, _FIRST_PASSES), Fit):
        if abs(found.gain) < rules.tolerance or found.passes >= rules.max_passes:
            break
        k, leap = clusters_of(model, found.parameters), copy.deepcopy(replace(found, model=None, gain=np.inf))
        before, uniquenesses = (model.views(each.parameters[:k])[-1] for each in (fit, leap))
        fit, falling = found, uniquenesses < _FALLING * before
        if falling.any():
            uniquenesses[:] = np.maximum(np.where(falling, uniquenesses / _LEAP, uniquenesses), model.floors)
            rows.e_step(model, leap.parameters, rules.hard, leap.statistics)
            landed = more(replace(leap, model=model, objective=-np.inf), _FIRST_PASSES // 4)
            fit = landed if isinstance(landed, Fit) and landed.objective > found.objective else found
    return found


class _Table:
    """The candidates so far. Only those near the lead keep their arrays, and the rest their start."""

    def __init__(self, space: Space, rows: Rows, sample: Rows, settings: Settings) -> None:
        self.space, self.rows, self.settings = space, rows, settings
        self.labelled = sample if settings.labels is None else rows
        self.subset = rows
        if len(rows.values) > 3 * _SUBSET_ROWS and settings.labels is None:
            few = rows.subset(_SUBSET_ROWS)
            self.subset = replace(few, weights=few.weights * (rows.total / few.total))
        self.candidates: dict[tuple[str, int], Candidate] = {}
        self.starts: dict[tuple[str, int], Any] = {}
        # A factor or a component costs about as many parameters as there are features.
        tolerance = max(max(settings.tol, 1e-4) * rows.total, 0.06, 0.002 * rows.values.shape[1])
        self.rules = Rules(tolerance, min(settings.max_iter, _FIRST_PASSES), settings.hard)
        self.final_rules = Rules(settings.tol * rows.total, settings.max_iter, settings.hard)

    def score(self, cell: tuple[str, int]) -> float:
        return getattr(self.candidates[cell].criteria, self.settings.criterion, np.inf)

    def climb(self, ladder: list[Family], k: int, guess: int, starts: list[Any]) -> int:
        """Go down the numbers of factors from the guess, or else up. Returns the best."""
        best = first = min(range(len(ladder)), key=lambda place: abs(ladder[place].n_factors - guess))
        lead = self.fit((ladder[best].name, k), starts)
        for step in -1, 1:
            place = first + step
            while 0 <= place < len(ladder) and (step < 0 or best >= first):
                own = [self.starts[cell]] if (cell := (ladder[best].name, k)) in self.starts else starts
                if (score := self.fit((ladder[place].name, k), own)) > lead:
                    break
                best, lead, place = place, score, place + step
        return ladder[best].n_factors if lead < np.inf else guess

    def fit(self, cell: tuple[str, int], starts: list[Any], rules: Rules | None = None) -> float:
        found: Fit | str = self.space.obstacle(*cell) or "no partition of the rows gave it a start"
        model, size = self.space.model(*cell), cell[1] + self.settings.noise
        for labels in [] if self.space.obstacle(*cell) else starts:
            start = self.labelled.statistics_from_labels(model, labels, size)[None]
            start = model.adopt(model.rescaled(start, self.rows.total / self.labelled.total))
            tried = multistart_em(
                model, self.subset, start, rules or self.rules, getattr(found, "objective", -np.inf)
            )
            if isinstance(tried, Fit):
                found, self.starts[cell] = tried, labels
            elif isinstance(found, str):
                found = tried
        if self.subset is not self.rows and isinstance(found, Fit):
            last = rules or self.rules._replace(max_passes=min(self.rules.max_passes, _LAST_PASSES))
            found = multistart_em(model, self.rows, found.statistics[None].copy(), last)
        self.record(cell, found)
        return self.score(cell)

    def record(self, cell: tuple[str, int], found: Fit | str) -> None:
        size = self.space.n_parameters(*cell)
        if isinstance(found, str):
            self.candidates[cell] = Candidate(*cell, size, found)
            return
        scores = criteria(found.log_likelihood, found.icl_penalty, size, self.rows.total)
        self.candidates[cell] = Candidate(*cell, size, "ok", found, scores)
        near = self.contenders()
        for other, candidate in self.candidates.items():
            if candidate.fit is not None and other not in near:
                light = replace(candidate.fit, parameters=_NOTHING, statistics=_NOTHING)
                self.candidates[other] = replace(candidate, fit=light)

    def contenders(self) -> list[tuple[str, int]]:
        lead = min(map(self.score, self.candidates))
        return [cell for cell in self.candidates if self.score(cell) < lead + _MARGIN]

    def finished(self) -> list[Candidate]:
        """The candidates in the order of their families, once those near the lead have converged."""
        done = set()

        def waits(cell: tuple[str, int]) -> bool:
            return cell not in done or not getattr(self.candidates[cell].fit, "parameters", _NOTHING).size

        while cell := next(filter(waits, sorted(self.contenders(), key=self.score)), None):
            done.add(cell)
            if (fit := self.candidates[cell].fit) is not None and fit.parameters.size:
                self.record(cell, _converged(fit, self.rows, self.final_rules))
            else:
                self.fit(cell, [self.starts[cell]], self.final_rules)
        order = sorted(self.candidates, key=lambda cell: (self.space.families.index(cell[0]), cell[1]))
        return [self.candidates[cell] for cell in order]
