"""Starts made from a fit with one component fewer, one more, or as many.

Each function returns a stack of statistics. The moves act on the clusters, and never on the noise.
"""

from dataclasses import replace

import numpy as np

from bayesmix.fitting import clutter
from bayesmix.fitting.budget import NORMAL
from bayesmix.fitting.em import Fit
from bayesmix.fitting.model import COUNT, n_noise
from bayesmix.fitting.rows import Rows
from bayesmix.runtime.arrays import Floats

_MOST_SCANNED = 100_000  # The rows that are read to find the worst fitted.


def _clusters(fit: Fit) -> Floats:
    return fit.statistics[: len(fit.statistics) - n_noise(fit.model)]


def _beside_noise(fit: Fit, starts: Floats) -> Floats:
    if not n_noise(fit.model):
        return starts
    return np.concatenate([starts, np.repeat(fit.statistics[None, -1:], len(starts), axis=0)], axis=1)


def splits(fit: Fit, random: np.random.Generator | None = None, rounds: int = 1) -> Floats:
    """In each round, one start for each of the heaviest components, in which it is cut in two."""
    statistics = _clusters(fit)
    heaviest = (-statistics[:, COUNT, 0]).argsort()[: NORMAL.splits].tolist()
    k, lines, d = statistics.shape
    halves = fit.model.halves(np.concatenate([statistics] * rounds), random).reshape(rounds, k, 2, lines, d)
    starts = np.empty((rounds, len(heaviest), k + 1, lines, d))
    starts[:, :, :-1] = statistics
    for place, cut in enumerate(heaviest):
        starts[:, place, cut], starts[:, place, -1] = halves[:, cut, 0], halves[:, cut, 1]
    return _beside_noise(fit, starts.reshape(-1, k + 1, lines, d))


def insertions(fit: Fit, rows: Rows, count: int, spread: float = 0.8) -> Floats:
    """Starts with a new component at the worst-fitted row, and at others among the worst 2%.

    With a noise component, they begin at the densest of the rows assigned to the noise instead.
    """
    step = -(-len(rows.values) // _MOST_SCANNED)
    scanned = rows if step == 1 else type(rows)(rows.values[::step], rows.weights[::step])
    wanted = ["log_density"] + ["labels"] * n_noise(fit.model)
    labels, density, *_ = scanned.classify(fit.model, fit.parameters, *wanted)
    density[scanned.weights == 0] = np.inf
    statistics, worst = _clusters(fit), np.argsort(density)
    # The ranks are evenly spread on a log scale, since the rarer a cluster is, the worse it is fitted.
    ranks = (max(count, len(worst) / 50) ** (np.arange(count) / count * spread)).astype(np.int64) - 1
    if n_noise(fit.model):
        held = np.flatnonzero((labels == len(statistics)) & (scanned.weights > 0))
        worst = clutter.densest_first(scanned.values, held) if len(held) > count else worst
    starts = np.empty((count, len(statistics) + 1, *statistics.shape[1:]))
    starts[:, :-1] = statistics
    starts[:, -1] = fit.model.seeds(statistics, scanned.values[worst.take(ranks, mode="clip")])
    return _beside_noise(fit, starts)


def merges(fit: Fit, count: int = NORMAL.merges) -> Floats:
    """Starts in which a component joins its closest heavier one, and one start without the lightest.

    Each component joins in one start at most, or a tiny one, which is cheap to merge, would fill them all.
    """
    statistics = _clusters(fit)
    k, weights = len(statistics), statistics[:, COUNT, 0]
    ranks = weights.argsort(kind="stable").argsort()
    costs = np.where(ranks[:, None] < ranks, fit.model.separations(statistics), np.inf)
    gone = costs.min(axis=1).argsort()[: min(count, k - 1)]
    hosts = costs[gone].argmin(axis=1)
    pooled = statistics[hosts]
    fit.model.merge(pooled, statistics[gone])
    places = np.arange(k - 1)
    starts = statistics[places + (places >= np.append(gone, weights.argmin())[:, None])]
    starts[np.arange(len(gone)), hosts - (hosts > gone)] = pooled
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


def resplits(fit: Fit, count: int, random: np.random.Generator) -> Floats:
    """Starts in which a component is merged with one of its closest, and the two are cut anew at random."""
    statistics, model, places = _clusters(fit), fit.model, np.arange(count)
    firsts = np.argsort(statistics[:, COUNT, 0])[random.integers(len(statistics), size=count)]
    costs = model.separations(statistics)[firsts]
    costs[places, firsts] = np.inf
    seconds = costs.argsort(axis=1)[places, np.minimum(random.geometric(0.5, count), len(statistics) - 1) - 1]
    pooled, starts = statistics[firsts], np.repeat(statistics[None], count, axis=0)
    model.merge(pooled, statistics[seconds])
    starts[places, firsts], starts[places, seconds] = model.halves(pooled, random).swapaxes(0, 1)
    return _beside_noise(fit, starts)


def relabellings(fit: Fit, rows: Rows, count: int, random: np.random.Generator) -> Floats:
    """Starts from the fit's labels, of which 3% to 45% are drawn again at random.

    This widens the components, and so frees rows that are held by their own pull on the estimates.
    """
    k = len(fit.statistics)
    labels = rows.classify(fit.model, fit.parameters, "labels").labels
    by_weight = np.argsort(fit.statistics[:, COUNT, 0])
    redrawn = random.random((count, len(labels))) < 0.03 * 15 ** random.random((count, 1))
    partitions = np.where(redrawn, by_weight[random.integers(k, size=redrawn.shape)], labels)
    return np.stack([rows.statistics_from_labels(fit.model, each, k) for each in partitions])


def subsamples(fit: Fit, rows: Rows, count: int, random: np.random.Generator) -> Floats:
    """Starts in which some components, or all, are estimated from a random part of their rows.

    A row that is left out has no pull on the estimates, so it goes to the component that predicts it best.
    """
    k = len(fit.statistics)
    labels = rows.classify(fit.model, fit.parameters, "labels").labels
    ranks = fit.statistics[:, COUNT, 0].argsort().argsort()
    thinned = random.random((count, k)) < random.uniform(0.3, 1.5, (count, 1))
    shares = np.where(thinned, random.uniform(0.3, 0.8, (count, k)), 1.0)[:, ranks[labels]]
    # The rest keep a trace of weight, so that no component is left without rows.
    weights = rows.weights * np.where(random.random(shares.shape) < shares, 1 / shares, 1e-6)
    return np.stack([replace(rows, weights=w).statistics_from_labels(fit.model, labels, k) for w in weights])
