"""Give draws whose components come in any order a fit to follow."""

from dataclasses import replace

import numpy as np

from bayesmix.bayes import convergence
from bayesmix.bayes.draws import Draws, mixing_of
from bayesmix.bayes.pointwise import Pointwise
from bayesmix.bayes.relabel import Matcher
from bayesmix.distributions.base import Data
from bayesmix.distributions.specification import Specification
from bayesmix.estimators.mixture import Mixture
from bayesmix.estimators.refitting import refitted
from bayesmix.fitting.model import WEIGHT
from bayesmix.runtime.arrays import Floats

_CANDIDATES = 50
_LEAST_DRAWS = 25


def fit_near(template: Mixture, specification: Specification, data: Data, draws: Floats) -> Mixture:
    """EM's fit from the likeliest of some draws, (S, ...), or that draw itself where EM finds none."""
    some = draws[:: -(-len(draws) // _CANDIDATES)]
    likelihoods = Pointwise(specification.model, some, data.rows.values).log_densities() @ data.rows.weights
    best = some[likelihoods.argmax()]
    k = specification.n_components
    # A draw's weights are noisy, so the components are numbered by the rows that they hold.
    sizes = Pointwise(specification.model, best[None], data.rows.values).average() @ data.rows.weights
    best = best[np.r_[np.argsort(-sizes[:k]), k : len(best)]]
    result = replace(template.result_.with_parameters(best), specification=replace(specification, prior=None))
    rough = template.with_result(result)
    labels = rough.predict(data.table) % len(best)
    whole = np.bincount(labels, data.rows.weights, k)[:k].all()
    return (whole and refitted(rough, data.table, data.rows.weights, k, labels)) or rough


def with_count(every: Draws, data: Data, n_clusters: int, least: int = _LEAST_DRAWS) -> Draws:
    """The draws of an inferred count that have so many clusters, without their empty components."""
    counts, most = every.statistics["n_clusters"].ravel(), every.specification.n_components
    if (size := np.count_nonzero(counts == n_clusters)) < least:
        raise ValueError(
            f"Only {size} of the {len(counts):,} draws have {n_clusters} clusters, and {least} are needed. "
            "Choose a count from n_clusters_probability, or sample the posterior of a fit of that size."
        )
    specification = replace(every.specification, n_components=n_clusters)
    # In the order in which they were drawn, cut into as many runs as there were chains.
    chains = len(every.parameters) if size >= _LEAST_DRAWS * len(every.parameters) else 1
    picks = np.flatnonzero(counts == n_clusters)[: size - size % chains].reshape(chains, -1, 1)
    found = every.flat[picks, np.r_[:n_clusters, most : every.flat.shape[1]]]
    found[..., WEIGHT, 0] /= found[..., WEIGHT, 0].sum(axis=-1, keepdims=True)
    fit = every.fit
    if fit.n_components_ != n_clusters:
        fit = fit_near(fit, specification, data, found.reshape(-1, *found.shape[2:]))
    Matcher(specification, data.rows, fit.result_.parameters).relabel(found, fit.result_.parameters)
    mixing = mixing_of(specification, fit, found)
    return Draws(fit, specification, found, mixing, tuple(convergence.mixing_notes(mixing)), every.attributes)
