"""From a fit to its posterior."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from bayesmix.bayes import convergence
from bayesmix.bayes.draws import Draws
from bayesmix.bayes.gibbs import Chains
from bayesmix.bayes.loo import worst_pareto_k
from bayesmix.bayes.posterior import Posterior
from bayesmix.bayes.reassignment import reassignment_notes
from bayesmix.bayes.relabel import Matcher, Matches, unvisited_rival
from bayesmix.bayes.target import Target, target_of
from bayesmix.data.coverage import with_coverage
from bayesmix.distributions.base import Data
from bayesmix.estimators import checks
from bayesmix.runtime.arrays import Floats
from bayesmix.runtime.notices import warn
from bayesmix.runtime.progress import progress

DRAWS_BYTES = 512 * 2**20
_LEAST_DRAWS = 25
_TUNE = {"gibbs": 250, "nuts": 500}
# The multiplications that automatic thinning may spend: two or three seconds' worth, and for NUTS
# about as long as its model takes to compile.
_GIBBS_WORK, _NUTS_WORK = 5e10, 2e11


def sample_posterior(
    fit: Any,
    X: Any,
    sampler: str = "auto",
    *,
    prior: Any = None,
    draws: int = 1000,
    tune: int | None = None,
    chains: int = 4,
    thin: int | None = None,
    sample_weight: Any = None,
    coverage: Any = None,
    random_state: Any = 0,
) -> Posterior:
    """Sample the posterior of a fitted mixture's model, with components numbered as in the fit.

    It warns, in plain words, of anything that makes the draws untrustworthy.

    Parameters
    ----------
    fit : a fitted mixture
        Gives the family, the number of components and the place to start.
    X : (n, d) array or frame
        The rows to condition on, usually those of the fit.
    sampler : "auto", "gibbs" or "nuts"
        Both aim at the same posterior. "auto" is Gibbs, unless a row's weight is fractional.
    prior : None, "auto", "fraley-raftery" or Prior
        None is the fit's own prior if it has one, and "auto" otherwise.
    draws, tune, chains : int
        Draws kept from each chain, and discarded before them. Fewer are kept, further apart, if
        they would take more than 512 MB. `tune` is 250 for Gibbs and 500 for NUTS by default.
    thin : int, optional
        Gibbs sweeps or NUTS trajectories for each draw. By default it rises until the chains mix well,
        for as long as that takes only seconds.
    sample_weight : (n,), optional
        By default, the weights of the fit.
    coverage : (n, d) array or frame, optional
        The reads behind `X`, for a beta-binomial fit. By default, those of the fit.
    random_state : int, Generator or None
        The same seed gives the same draws.

    Returns
    -------
    Posterior
        The draws, with memberships, intervals and a summary.

    Examples
    --------
    >>> X = np.random.default_rng(0).normal(np.repeat([[0, 0], [8, 0]], [60, 40], axis=0))
    >>> fit = bm.GaussianMixture(2, family="VVI").fit(X)
    >>> bm.sample_posterior(fit, X).weights_.round(1)
    array([0.6, 0.4])
    """
    sampler = checks.one_of("sampler", sampler, ["auto", "gibbs", "nuts"])
    draws = checks.whole_number("draws", draws, _LEAST_DRAWS)
    chains, seed = checks.whole_number("chains", chains), checks.as_seed(random_state)
    thin = None if thin is None else checks.whole_number("thin", thin)
    target = target_of(fit, with_coverage(X, coverage), prior, sample_weight)
    if sampler == "auto":
        sampler = "gibbs" if target.whole_weights else "nuts"
    if sampler == "gibbs" and not target.whole_weights:
        raise ValueError(
            "Gibbs sampling labels each copy of a row, so it needs whole weights. Use sampler='nuts'."
        )
    tune = _TUNE[sampler] if tune is None else checks.whole_number("tune", tune, 0)

    # The trace holds the variables, and up to half as much again in those that are derived from them.
    size = target.start.nbytes + sum(
        3 * value.nbytes // 2 for value in target.specification.unpack(target.start).values()
    )
    kept = min(draws, DRAWS_BYTES // (size * chains))
    if kept < _LEAST_DRAWS:
        raise ValueError(
            f"One draw takes {size / 2**20:.0f} MB, so too few fit in {DRAWS_BYTES // 2**20} MB. "
            "Use fewer features, components or chains."
        )
    given, matcher, statistics = thin is not None, Matcher(target), dict[str, Any]()
    tune *= (thin or 1) if sampler == "gibbs" else 1
    thin = draws // kept * (thin or 1)
    with progress("Sampling", chains * kept * thin, "sweeps" if sampler == "gibbs" else "draws") as bar:
        if sampler == "gibbs":
            gibbs = Chains(target, chains, seed)
            bar.total += chains * tune
            if tune:
                gibbs.advance(1, tune, bar)
            most = 0 if given else _GIBBS_WORK / (gibbs.sweep_work * chains * kept)
            found, matches, mixing, thin = _until_mixed(target, matcher, gibbs, kept, thin, lambda: most, bar)
        else:
            from bayesmix.bayes.nuts import Runs

            runs = Runs(target, chains, tune, seed)

            def affordable() -> float:  # nutpie holds every draw until it has finished.
                return 0 if given else min(_NUTS_WORK / runs.draw_work, DRAWS_BYTES / size) / (chains * kept)

            found, matches, mixing, thin = _until_mixed(target, matcher, runs, kept, thin, affordable, bar)
            statistics = runs.statistics

    # By way of the variables, so that a saved posterior comes back to the last digit.
    for chain in found:
        chain[:] = target.specification.pack(target.specification.unpack(chain))
    flat = found.reshape(-1, *target.start.shape)
    notes = [
        *convergence.mixing_notes(mixing, kept < draws),
        *convergence.divergence_notes(int(np.sum(statistics.get("diverging", 0)))),
        *convergence.emptying_notes(matches.counts[:, : target.n_clusters]),
        *convergence.rival_notes(unvisited_rival(target, matcher, flat, seed)),
        *reassignment_notes(target, flat),
    ]
    for note in notes:
        warn(note)
    # This does not bear on the draws, so it waits in the summary until LOO is asked for.
    notes += convergence.pareto_notes(worst_pareto_k(target.model, flat, _counted(target)), len(flat), False)
    attributes = {"inference_library": "bayesmix", "sampler": sampler, "thin": thin}
    drawn = Draws(target.fit, target.specification, found, mixing, tuple(notes), attributes, statistics)
    return Posterior(drawn, Data(target.table, target.rows))


def _counted(target: Target) -> Floats:
    rows = target.rows
    return rows.values if rows.weights.all() else rows.values[rows.weights > 0]


def _digest(target: Target, matcher: Matcher, found: Floats) -> tuple[Matches, convergence.Mixing]:
    if not np.isfinite(found).all():
        raise ValueError(
            "The draws overflowed, since the prior is too vague. Raise its dof or its shrinkage."
        )
    matches, coords = matcher.relabel(found, target.start), target.coords
    labels = {name: [coords[dim] for dim in dims] for name, dims in target.specification.dims.items()}
    return matches, convergence.mixing(target.specification.unpack(found), labels)


def _until_mixed(
    target: Target, matcher: Matcher, sampler: Any, draws: int, thin: int, most: Callable[[], float], bar: Any
) -> tuple[Floats, Matches, convergence.Mixing, int]:
    """Draw, further apart each time, until the chains mix or the thinnings would add up to `most()`."""
    spent = 0
    while True:
        found = sampler.advance(draws, thin, bar)
        matches, mixing = _digest(target, matcher, found)
        # Well clear of the limits, since only some effective sizes are examined. Few draws cannot reach that.
        wanted = min(sampler.MARGIN * convergence.LEAST_ESS, len(found) * draws / 3)
        spent += thin
        left = int(most()) - spent
        if (mixing.ess >= wanted and mixing.rhat <= 1 + 8 / wanted) or 2 * thin > left:
            return found, matches, mixing, thin
        thin = min(left, math.ceil(thin * np.clip(1.6 * wanted / mixing.ess, 2, 30)))
        bar.total += len(found) * draws * thin
        del found
