"""Starts made from a fit with one component fewer, one more, or as many.

They move the clusters, and leave any noise as it is.
"""

from functools import cache

import numpy as np

from bayesmix.fitting import clutter
from bayesmix.fitting.em import Fit
from bayesmix.fitting.model import COUNT, n_noise
from bayesmix.fitting.rows import Rows
from bayesmix.runtime.arrays import Floats, Ints

MOST_SPLITS = 9
_MOST_MERGES = 3
_MOST_SCANNED = 100_000


def _clusters(fit: Fit) -> Floats:
    return fit.statistics[: len(fit.statistics) - n_noise(fit.model)]


def _beside_noise(fit: Fit, starts: Floats) -> Floats:
    if not n_noise(fit.model):
        return starts
    return np.concatenate([starts, np.repeat(fit.statistics[None, -1:], len(starts), axis=0)], axis=1)


def splits(fit: Fit, random: np.random.Generator | None = None, rounds: int = 1) -> Floats:
    """In each round, one start for each of the heaviest components, in which it is cut in two."""
    statistics = _clusters(fit)
    heaviest = (-statistics[:, COUNT, 0]).argsort()[:MOST_SPLITS].tolist()
    k, lines, d = statistics.shape
    halves = fit.model.halves(np.concatenate([statistics] * rounds), random).reshape(rounds, k, 2, lines, d)
    starts = np.empty((rounds, len(heaviest), k + 1, lines, d))
    starts[:, :, :-1] = statistics
    for place, cut in enumerate(heaviest):
        starts[:, place, cut], starts[:, place, -1] = halves[:, cut, 0], halves[:, cut, 1]
    return _beside_noise(fit, starts.reshape(-1, k + 1, lines, d))


def insertions(fit: Fit, rows: Rows, count: int, spread: float = 0.8) -> Floats:
    """Starts with a new component at the worst-fitted row, and at others among the worst 2%.

    Noise is meant to fit badly. There, they begin where the rows that it holds are densest.
    """
    step = -(-len(rows.values) // _MOST_SCANNED)
    scanned = rows if step == 1 else type(rows)(rows.values[::step], rows.weights[::step])
    wanted = ["log_density"] + ["labels"] * n_noise(fit.model)
    labels, density, *_ = scanned.classify(fit.model, fit.parameters, *wanted)
    density[scanned.weights == 0] = np.inf
    statistics, worst = _clusters(fit), np.argsort(density)
    # Evenly spread in the logarithm of the rank, since the rarer a cluster, the worse it is fitted.
    ranks = (max(count, len(worst) / 50) ** (np.arange(count) / count * spread)).astype(np.int64) - 1
    if n_noise(fit.model):
        held = np.flatnonzero((labels == len(statistics)) & (scanned.weights > 0))
        worst = clutter.densest_first(scanned.values, held) if len(held) > count else worst
    starts = np.empty((count, len(statistics) + 1, *statistics.shape[1:]))
    starts[:, :-1] = statistics
    starts[:, -1] = fit.model.seeds(statistics, scanned.values[worst.take(ranks, mode="clip")])
    return _beside_noise(fit, starts)


@cache
def _pairs(n_components: int) -> tuple[Ints, Ints, Ints]:
    """Every pair a < b, and for each component the list of the others."""
    others = np.array([np.delete(np.arange(n_components), k) for k in range(n_components)])
    first, second = np.triu_indices(n_components, 1)
    return first, second, others


def merges(fit: Fit, count: int = _MOST_MERGES) -> Floats:
    """Starts in which one of the closest pairs is merged, and one without the lightest component."""
    statistics = _clusters(fit)
    first, second, others = _pairs(len(statistics))
    closest = np.argsort(fit.model.separations(statistics)[first, second])[:count]
    first, second = first[closest], second[closest]
    pooled = statistics[first]
    fit.model.merge(pooled, statistics[second])
    starts = statistics[others[[*second, statistics[:, COUNT, 0].argmin()]]]
    starts[np.arange(len(first)), first] = pooled
    return _beside_noise(fit, starts)


def relocations(fit: Fit, rows: Rows, count: int, random: np.random.Generator) -> Floats:
    """Starts in which a component moves: to a random row, or into half of another."""
    statistics, model = _clusters(fit), fit.model
    starts = np.repeat(statistics[None], 2 * count, axis=0)
    by_weight = np.argsort(statistics[:, COUNT, 0])
    moved, parted = by_weight[random.random((2 * count, len(statistics))).argsort(axis=1)[:, :2].T]
    picks = rows.values[random.integers(len(rows.values), size=count)]
    starts[np.arange(count), moved[:count]] = model.seeds(statistics, picks)
    halves = model.halves(statistics[parted[count:]], random)
    starts[np.arange(count, 2 * count), moved[count:]] = halves[:, 0]
    starts[np.arange(count, 2 * count), parted[count:]] = halves[:, 1]
    return _beside_noise(fit, starts)
