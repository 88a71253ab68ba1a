"""Many clusterings of one sample: of each scale, shape and size, on all rows and on subsamples."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from bayesmix.clustering.ladder import Ladder, Rung, best_by_bic
from bayesmix.clustering.merging import LEAST_SEPARATION, TWO_MODES, Geometry, clusters_of
from bayesmix.clustering.views import View
from bayesmix.data.sample import Sample
from bayesmix.runtime.arrays import Floats, Ints
from bayesmix.runtime.threads import parallel_map

N_SUBSAMPLES, SUBSAMPLE_SHARE = 8, 0.7
# The ladder ends once BIC has passed its best, or at the usual height unless each rung adds a cluster.
LEAST_COMPONENTS, USUAL_COMPONENTS, MOST_COMPONENTS = 6, 9, 30
_ROWS_PER_COMPONENT = 5
_TESTED_ROWS = 15  # With fewer rows a component, any clusters would pass for normal.
SPARE_COMPONENTS = 2


@dataclass(frozen=True, eq=False)
class Trial:
    """One fitted mixture, with its components joined into clusters."""

    view: int
    family: str
    subsample: int | None  # None for a fit to all the rows.
    fit: Any
    aic: float
    clusters: Ints  # Each component's.
    labels: Ints  # Each row's, for the whole sample.
    shares: Floats  # Each cluster's share of the rows.
    separations: Floats  # From each cluster to the nearest other.
    fills: Floats  # How full the valley between the two is. It is not worked out for refits.
    exact: bool = False  # Whether it is BIC's winner or a refit of it, on rows that look normal in clusters.

    @property
    def model(self) -> tuple[int, str, int, bool]:
        """What a fit to all the rows and its refits to subsamples have in common."""
        return self.view, self.family, len(self.clusters), self.exact

    @property
    def n_clusters(self) -> int:
        return len(self.shares)


def run_trials(
    sample: Sample, views: list[View], allowed: Sequence[int] | None, seed: int, tick: Callable[[], object]
) -> list[Trial]:
    """Every trial, with a count of clusters among those `allowed`. `tick` is called as the work goes on."""
    weights = sample.weights
    ladders = [view.ladder(sample) for view in views]
    least, usual, most = _heights(ladders[0], allowed, seed)

    def on_all_rows(view: int) -> tuple[list[Rung], Geometry]:
        ladder, rungs = ladders[view], []
        for k, step in enumerate(ladder.climb(most, np.random.default_rng([seed, view])), 1):
            rungs += step
            tick()
            if k >= least and k > best_by_bic(rungs).n_components + SPARE_COMPONENTS:
                break
            if k >= max(least, usual) and not _is_cramped(ladder, rungs):
                break
        return rungs, ladder.geometry(rungs)

    whole = parallel_map(on_all_rows, range(len(views)))
    tops = [rungs[-1].n_components for rungs, _ in whole]
    penalties = [view.penalty(sample) for view in views]
    counts = [
        allowed or ladder.allowed_counts(rungs) for ladder, (rungs, _) in zip(ladders, whole, strict=True)
    ]

    def trials(view: int, subsample: int | None, rungs: list[Rung]) -> list[Trial]:
        found = (
            _trial(view, subsample, rung, whole[view][1], penalties[view], counts[view]) for rung in rungs
        )
        return [trial for trial in found if trial]

    def on_subsample(subsample: int) -> list[Trial]:
        view, random, found = subsample % len(views), np.random.default_rng([seed, 1, subsample + 1]), []
        if np.count_nonzero(thinned := _thinned(weights, random)) > 1:
            for step in ladders[view].climb(tops[view], random, thinned):
                found += trials(view, subsample, step)
                tick()
        return found

    found = [trial for view, (rungs, _) in enumerate(whole) for trial in trials(view, None, rungs)]
    found += [trial for part in parallel_map(on_subsample, range(N_SUBSAMPLES)) for trial in part]
    winners = [best_by_bic(rungs) for rungs, _ in whole]
    plain = views[0].is_plain and winners[0].bic <= winners[-1].bic + penalties[-1]
    if plain:
        most = min(most, winners[0].n_components + SPARE_COMPONENTS)
        found += _exact_trials(ladders[0], whole[0][1], most, allowed, seed)
    return found


def _heights(ladder: Ladder, allowed: Sequence[int] | None, seed: int) -> tuple[int, int, int]:
    """The least, the usual and the greatest number of rungs."""
    if allowed:
        least = allowed[-1] + 2 * SPARE_COMPONENTS
        return least, least, least
    most = int(np.clip(ladder.rows.total // _ROWS_PER_COMPONENT, 1, MOST_COMPONENTS))
    least = LEAST_COMPONENTS
    if ladder.rows.total >= 10 * MOST_COMPONENTS:
        # With many clusters in a regular pattern, the first rungs gain nothing. A look far ahead finds them.
        far = ladder.far_ahead(most, np.random.default_rng([seed, 3]))
        trial = far and _trial(0, 0, far, ladder.geometry([far]), 0.0, None)
        if trial and np.count_nonzero(trial.separations > 2 * LEAST_SEPARATION) >= USUAL_COMPONENTS:
            least = trial.n_clusters
    return least, USUAL_COMPONENTS, most


def _exact_trials(
    ladder: Ladder, geometry: Geometry, most: int, allowed: Sequence[int] | None, seed: int
) -> list[Trial]:
    """BIC's winner and its refits, with a cluster for each component, if no two of those share a mode."""
    winner, random = ladder.best_by_search(most, seed), np.random.default_rng([seed, 2])
    if winner is None or (allowed and winner.n_components not in allowed):
        return []
    testable = ladder.rows.total >= _TESTED_ROWS * winner.n_components
    if not (testable and geometry.look_normal(winner.membership)):
        return []
    rungs: list[tuple[int | None, Rung]] = [(None, winner)]
    for subsample in range(N_SUBSAMPLES // 2):
        rungs += [
            (subsample, rung) for rung in ladder.refitted(winner, _thinned(ladder.rows.weights, random))
        ]
    found = (_trial(0, subsample, rung, geometry, 0.0, [winner.n_components]) for subsample, rung in rungs)
    trials = [replace(trial, exact=True) for trial in found if trial]
    return trials if trials[0].separations.min() >= TWO_MODES else []


def _thinned(weights: Floats, random: np.random.Generator) -> Floats:
    """The weights of a subsample, in which each copy of a row is kept or left on its own."""
    copies = np.floor(weights.clip(0, 1e15))
    return random.binomial(copies.astype(np.int64), SUBSAMPLE_SHARE) + (weights - copies) * (
        random.random(len(weights)) < SUBSAMPLE_SHARE
    )


def _is_cramped(ladder: Ladder, rungs: list[Rung]) -> bool:
    """Whether the best fit by BIC has a cluster for nearly every rung, so that there may be more."""
    best, room = best_by_bic(rungs), rungs[-1].n_components - SPARE_COMPONENTS
    if best.n_components <= room:
        return False
    trial = _trial(0, None, best, ladder.geometry(rungs), 0.0, None)
    return trial is not None and trial.n_clusters == best.n_components


def _trial(
    view: int,
    subsample: int | None,
    rung: Rung,
    geometry: Geometry,
    penalty: float,
    allowed: Sequence[int] | None,
) -> Trial | None:
    sums, membership = geometry.sums(rung.membership), rung.membership
    separations = geometry.separations(sums)
    if (clusters := clusters_of(separations, rung.heights, allowed)) is None:
        return None
    if clusters.max() + 1 < len(clusters):
        joins = np.eye(clusters.max() + 1)[clusters]
        sums, membership = joins.T @ sums, membership @ joins
        separations = geometry.separations(sums)
    else:
        clusters = np.arange(len(clusters))
    aic = rung.aic + penalty
    labels, shares = membership.argmax(axis=1), sums[:, 0] / sums[:, 0].sum()
    judged = subsample is None and len(sums) > 1
    fills = geometry.fills(sums, labels, separations.argmin(axis=1)) if judged else np.zeros(len(sums))
    nearest = separations.min(axis=1)
    return Trial(view, rung.family, subsample, rung.fit, aic, clusters, labels, shares, nearest, fills)
