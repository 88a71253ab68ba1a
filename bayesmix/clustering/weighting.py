"""Each trial's weight: how well it fits, how often its clusters recur, and how prominent they are."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np
from scipy.special import entr, softmax

from bayesmix.clustering.agreement import jaccard, overlaps
from bayesmix.clustering.merging import LEAST_SEPARATION
from bayesmix.clustering.trials import SPARE_COMPONENTS, USUAL_COMPONENTS, Trial
from bayesmix.runtime.arrays import Floats, Ints

# A difference in AIC counts for little until it exceeds this for each row, plus what the last rungs gain.
_TOLERANCE = 0.1
# A cluster is faint where its share of the rows, times its squared relative separation, is under this.
_FAINT = 0.1


class Evidence(NamedTuple):
    """The terms of a model's log weight, or their coefficients."""

    misfit: float
    recurrence: float
    information: float
    faintness: float
    single: float
    exact: float


# Chosen on the simulated tables of benchmarks/populations.py, for the Brier score and the Rand index.
COEFFICIENTS = Evidence(misfit=-1.0, recurrence=7.0, information=8.0, faintness=-3.5, single=-3.0, exact=9.0)


def evidence(trials: list[Trial], weights: Floats) -> dict[Trial, Evidence]:
    """The evidence for each fit to all the rows."""
    fits = [trial for trial in trials if trial.subsample is None]
    best, top = min(fit.aic for fit in fits), max(len(fit.clusters) for fit in fits)
    # If the truth is a mixture, the last components gain nothing. Their gain measures how wrong it is.
    without_spares = min(
        (fit.aic for fit in fits if len(fit.clusters) <= top - SPARE_COMPONENTS), default=best
    )
    tolerance = _TOLERANCE * weights.sum() + without_spares - best
    found = {}
    for count in sorted({fit.n_clusters for fit in fits}):
        peers = [fit for fit in fits if fit.n_clusters == count]
        refits = [
            trial.labels for trial in trials if trial.subsample is not None and trial.n_clusters == count
        ]
        for fit, recurrence in zip(peers, _recurrence(peers, refits, weights), strict=True):
            prominence = (
                fit.shares * (fit.separations / LEAST_SEPARATION) ** 2 * max(1, count / USUAL_COMPONENTS)
            )
            faintness = np.log1p(_FAINT / (prominence + 1e-5)).sum()
            misfit = np.log1p((fit.aic - best) / tolerance)
            information = entr(fit.shares) @ (1 - fit.fills**2)
            found[fit] = Evidence(misfit, recurrence, information, faintness, count == 1, fit.exact)
    return found


def _recurrence(fits: list[Trial], refits: list[Ints], weights: Floats) -> Floats:
    """The Jaccard index of each fit's worst matched cluster, averaged over the refits and one failure."""
    if not refits:
        return np.zeros(len(fits))
    matches = jaccard(overlaps([fit.labels for fit in fits], refits, weights))
    return matches.min(axis=2).sum(axis=1) * (matches.shape[2] == fits[0].n_clusters) / (len(refits) + 1)


def weigh(trials: list[Trial], weights: Floats) -> Floats:
    """Each trial's probability. A model's is shared equally by its fit to all the rows and its refits."""
    found = evidence(trials, weights)
    places = defaultdict(list)
    for place, trial in enumerate(trials):
        places[trial.model].append(place)
    probabilities = np.zeros(len(trials))
    for fit, probability in zip(found, softmax(np.array(list(found.values())) @ COEFFICIENTS), strict=True):
        probabilities[places[fit.model]] = probability / len(places[fit.model])
    return probabilities
