"""From a fit to its posterior."""

import math
from typing import Any

import numpy as np
import xarray as xr

from bayesmix.bayes import convergence
from bayesmix.bayes.beta import reassignment_notes
from bayesmix.bayes.gibbs import Chains
from bayesmix.bayes.loo import worst_pareto_k
from bayesmix.bayes.pointwise import log_densities
from bayesmix.bayes.posterior import Posterior
from bayesmix.bayes.relabel import Matcher, Matches, unvisited_rival
from bayesmix.bayes.target import Target
from bayesmix.bayes.targets import target_of
from bayesmix.estimators import checks
from bayesmix.runtime.arrays import Floats
from bayesmix.runtime.notices import warn
from bayesmix.runtime.progress import progress

DRAWS_BYTES = 512 * 2**20
LOG_LIKELIHOOD_BYTES = 256 * 2**20
_LEAST_DRAWS = 25
_TUNE = {"gibbs": 250, "nuts": 500}
# The multiplications that automatic thinning may spend: two or three seconds' worth.
_THINNING_WORK = 5e10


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
    random_state: Any = 0,
) -> Posterior:
    """Sample the posterior of a fitted mixture's model, with components numbered as in the fit.

    It warns, in plain words, of anything that makes the draws untrustworthy.

    Parameters
    ----------
    fit : a fitted mixture
        Gives the family, the number of components and the place to start.
    X : (n, d) array or frame
    sampler : "auto", "gibbs" or "nuts"
        Both aim at the same posterior. "auto" is Gibbs, unless a row's weight is fractional.
    prior : None, "auto", "fraley-raftery" or Prior
        None is the fit's own prior if it has one, and "auto" otherwise.
    draws, tune, chains : int
        Draws kept from each chain, and discarded before them. Fewer are kept, further apart, if
        they would take more than 512 MB. `tune` is 250 for Gibbs and 500 for NUTS by default.
    thin : int, optional
        Gibbs sweeps for each draw. By default it rises until the chains mix well, for as long as
        that takes only seconds.
    sample_weight : (n,), optional
        By default, the weights of the fit.
    random_state : int, Generator or None
    """
    sampler = checks.one_of("sampler", sampler, ["auto", "gibbs", "nuts"])
    draws = checks.whole_number("draws", draws, _LEAST_DRAWS)
    chains, seed = checks.whole_number("chains", chains), checks.as_seed(random_state)
    thin = None if thin is None else checks.whole_number("thin", thin)
    target = target_of(fit, X, prior, sample_weight)
    if sampler == "auto":
        sampler = "gibbs" if target.whole_weights else "nuts"
    if sampler == "gibbs" and not target.whole_weights:
        raise ValueError(
            "Gibbs sampling labels each copy of a row, so it needs whole weights. Use sampler='nuts'."
        )
    tune = _TUNE[sampler] if tune is None else checks.whole_number("tune", tune, 0)

    size = target.start.nbytes + sum(value.nbytes for value in target.variables(target.start).values())
    kept = min(draws, DRAWS_BYTES // (size * chains))
    if kept < _LEAST_DRAWS:
        raise ValueError(
            f"One draw takes {size / 2**20:.0f} MB, so too few fit in {DRAWS_BYTES // 2**20} MB. "
            "Use fewer features, components or chains."
        )
    spacing, matcher, statistics = draws // kept, Matcher(target), dict[str, Any]()
    if sampler == "gibbs":
        found, matches, mixing, thin = _gibbs(target, matcher, chains, kept, tune, spacing, thin, seed)
    else:
        from bayesmix.bayes.nuts import sample_nuts

        thin = spacing * (thin or 1)
        found, statistics = sample_nuts(target, chains, kept, tune, thin, seed)
        matches, mixing = _digest(target, matcher, found)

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
    trace = as_trace(target, found, statistics)
    trace["posterior"].attrs.update(inference_library="bayesmix", sampler=sampler, thin=thin)
    return Posterior(target, flat, trace, mixing, tuple(notes))


def _counted(target: Target) -> Floats:
    rows = target.rows
    return rows.values if rows.weights.all() else rows.values[rows.weights > 0]


def _digest(target: Target, matcher: Matcher, found: Floats) -> tuple[Matches, convergence.Mixing]:
    if not np.isfinite(found).all():
        raise ValueError(
            "The draws overflowed, since the prior is too vague. Raise its dof or its shrinkage."
        )
    matches, coords = matcher.relabel(found, target.start), target.coords
    labels = {name: [coords[dim] for dim in dims] for name, dims in target.dims.items()}
    return matches, convergence.mixing(target.variables(found), labels)


def _gibbs(
    target: Target,
    matcher: Matcher,
    n_chains: int,
    draws: int,
    tune: int,
    spacing: int,
    given: int | None,
    seed: int,
) -> tuple[Floats, Matches, convergence.Mixing, int]:
    chains, thin = Chains(target, n_chains, seed), spacing * (given or 1)
    most = thin if given else int(_THINNING_WORK / (chains.sweep_work * n_chains * draws))
    # Well clear of the limits, since only some quantities are examined. Few draws cannot reach that.
    wanted = min(3 * convergence.LEAST_ESS, n_chains * draws / 3)
    with progress("Sampling", n_chains * (tune * (given or 1) + draws * thin), "sweeps") as bar:
        if tune:
            chains.advance(1, tune * (given or 1), bar)
        while True:
            found = chains.advance(draws, thin, bar)
            matches, mixing = _digest(target, matcher, found)
            mixed = mixing.ess >= wanted and mixing.rhat <= 1 + 8 / wanted
            most -= thin
            if mixed or 2 * thin > most:
                return found, matches, mixing, thin
            # The draws so far become warm-up.
            thin = min(most, math.ceil(thin * np.clip(1.6 * wanted / mixing.ess, 2, 30)))
            bar.total += n_chains * draws * thin
            del found


def as_trace(target: Target, found: Floats, statistics: dict[str, Any]) -> xr.DataTree:
    """ArviZ's layout. The rows' log-likelihoods are included while they fit their budget."""
    rows, sample = target.rows, ("chain", "draw")
    coords = target.coords | {"chain": np.arange(found.shape[0]), "draw": np.arange(found.shape[1])}

    def group(**variables: tuple[tuple[str, ...], Any]) -> xr.Dataset:
        used = {dim for dims, _ in variables.values() for dim in dims}
        return xr.Dataset(variables, {dim: coords[dim] for dim in coords if dim in used})

    variables = target.variables(found).items()
    groups = {
        "posterior": group(
            **{name: (sample + target.dims[name], np.ascontiguousarray(v)) for name, v in variables}
        ),
        "observed_data": group(X=(("row", "feature"), rows.values)),
    }
    if statistics:
        groups["sample_stats"] = group(**{name: (sample, value) for name, value in statistics.items()})
    flat = found.reshape(-1, *target.start.shape)
    if target.whole_weights and 8 * len(flat) * rows.total <= LOG_LIKELIHOOD_BYTES:
        values = rows.values
        if target.weighted:  # ArviZ knows no weights, so it is given the copies.
            values = values.repeat(rows.weights.astype(np.int64), axis=0)
            coords["row"] = np.arange(len(values))
            groups["observed_data"] = group(X=(("row", "feature"), values))
        pointwise = log_densities(target.model, flat, values).reshape(*found.shape[:2], -1)
        groups["log_likelihood"] = group(X=((*sample, "row"), pointwise))
    return xr.DataTree.from_dict(groups)
