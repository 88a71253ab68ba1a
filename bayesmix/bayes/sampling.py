"""From a fit to its posterior."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from bayesmix.bayes import convergence
from bayesmix.bayes.alignment import with_count
from bayesmix.bayes.counts import CountingChains, checked_count_prior, roomy_target, sorted_draws
from bayesmix.bayes.draws import Draws, mixing_of
from bayesmix.bayes.explorer import Explorer
from bayesmix.bayes.gibbs import Chains
from bayesmix.bayes.pointwise import Pointwise
from bayesmix.bayes.posterior import Posterior
from bayesmix.bayes.reassignment import reassignment_notes
from bayesmix.bayes.relabel import Matcher, Matches
from bayesmix.bayes.rivals import Rivals
from bayesmix.bayes.target import Target, target_of
from bayesmix.data.coverage import with_coverage
from bayesmix.distributions.base import Data
from bayesmix.estimators import checks
from bayesmix.estimators.pipelines import prepared_rows, split_pipeline
from bayesmix.runtime.arrays import Floats
from bayesmix.runtime.progress import progress

DRAWS_BYTES = 512 * 2**20
_LEAST_DRAWS = 25
_COUNTING_THIN = 10  # The count changes too seldom for fewer sweeps to show whether it has settled.
_TUNE = {"gibbs": 250, "nuts": 500}
_NUTS_WORK = 2e11  # NUTS that mixes badly may run on for about as long as it takes to compile.


def sample_posterior(
    fit: Any,
    X: Any,
    sampler: str = "auto",
    *,
    n_components: str | None = None,
    count_prior: Any = None,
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
    n_components : {None, "infer"}
        "infer" puts a prior on the number of components, in place of the fit's. The result then has
        `n_clusters_probability`.
    count_prior : array of float, optional
        With "infer", the prior odds of 1, 2, ... components. By default K - 1 is Poisson(0.5), up to 20.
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
    fit, steps = split_pipeline(fit)
    target = target_of(fit, with_coverage(prepared_rows(steps, X), coverage), prior, sample_weight)
    if sampler == "auto":
        sampler = "gibbs" if target.whole_weights else "nuts"
    if sampler == "gibbs" and not target.whole_weights:
        raise ValueError(
            "Gibbs sampling labels each copy of a row, so it needs whole weights. Use sampler='nuts'."
        )
    tune = _TUNE[sampler] if tune is None else checks.whole_number("tune", tune, 0)

    if n_components is not None:
        checks.one_of("n_components", n_components, ["infer"])
        if sampler != "gibbs":
            raise ValueError(
                "Only the Gibbs sampler infers the number of components, and it needs whole weights."
            )
        count_prior = checked_count_prior(count_prior, target.n_clusters)
        target = roomy_target(target, prior, len(count_prior))
    elif count_prior is not None:
        raise ValueError(
            "count_prior is for an inferred number of components. Pass n_components='infer' too."
        )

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
    if n_components is not None:
        run = _Run(chains, kept, draws // kept * (thin or _COUNTING_THIN), thin is not None)
        return _with_inferred_count(
            CountingChains(target, chains, seed, count_prior), target, run, tune, steps
        )
    matcher, statistics = Matcher(target.specification, target.rows, target.start), dict[str, Any]()
    tune *= (thin or 1) if sampler == "gibbs" else 1
    run = _Run(chains, kept, draws // kept * (thin or 1), thin is not None)
    with progress("Sampling", chains * kept * run.thin, "sweeps" if sampler == "gibbs" else "draws") as bar:
        digest = partial(_digest, target, matcher)
        if sampler == "gibbs":
            gibbs = _warmed(Chains(target, chains, seed), tune, bar)
            # The trace is made later, so its part of the budget is free.
            explorer = Explorer(
                target, matcher, gibbs, seed, DRAWS_BYTES // target.start.nbytes - chains * kept
            )

            def affordable() -> float:
                return max(gibbs.most_work - explorer.work, gibbs.most_work / 2) / gibbs.step_work

            found, matches, mixing = run.until_mixed(gibbs, digest, affordable, bar, explorer.learn)
            rivals = explorer.rivals
        else:
            from bayesmix.bayes.nuts import Runs

            runs = Runs(target, chains, tune, seed)

            def affordable() -> float:  # nutpie holds every draw until it has finished.
                return min(_NUTS_WORK / runs.draw_work, DRAWS_BYTES / size)

            found, matches, mixing = run.until_mixed(runs, digest, affordable, bar)
            statistics, rivals = runs.statistics, Rivals(target, matcher)

    # By way of the variables, so that a saved posterior comes back to the last digit.
    for chain in found:
        chain[:] = target.specification.pack(target.specification.unpack(chain))
    flat = found.reshape(-1, *target.start.shape)
    notes = [
        *convergence.mixing_notes(mixing, run.longer(mixing, kept < draws)),
        *convergence.divergence_notes(int(np.sum(statistics.get("diverging", 0)))),
        *convergence.emptying_notes(matches.counts[:, : target.n_clusters]),
        *convergence.rival_notes(rivals.worst_missed(flat)),
        *reassignment_notes(target, flat),
    ]
    attributes = _attributes(sampler, run)
    drawn = Draws(target.fit, target.specification, found, mixing, tuple(notes), attributes, statistics)
    return Posterior.announced(replace(drawn, steps=steps), Data(target.table, target.rows))


def _with_inferred_count(
    chains: CountingChains, target: Target, run: "_Run", tune: int, steps: Any
) -> Posterior:
    data = Data(target.table, target.rows)

    def digest(found: Floats) -> tuple[Draws, convergence.Mixing]:
        _check_finite(found)
        found, n_clusters, n_used = sorted_draws(found, target.n_clusters)
        specification = replace(target.specification, n_components=int(n_used.max()))
        for chain in found:
            chain[:] = specification.pack(specification.unpack(chain))
        pointwise = Pointwise(specification.model, found.reshape(-1, *found.shape[2:]), data.rows.values)
        parts = pointwise.over(lambda place, own, _: own @ data.rows.weights[place], membership=False)
        # Only what does not depend on the components' order can be diagnosed.
        watched = {
            "n_clusters": n_clusters.astype(np.float64),
            "the log-likelihood": np.sum(parts, axis=0).reshape(n_used.shape),
        }
        mixing, statistics = convergence.mixing(watched), {"n_clusters": n_clusters, "n_components": n_used}
        return Draws(
            target.fit, specification, found, mixing, (), _attributes("gibbs", run), statistics
        ), mixing

    with progress("Sampling", run.chains * run.draws * run.thin, "sweeps") as bar:
        _warmed(chains, 2 * tune * run.thin, bar)
        # Most components are out of use, so a sweep takes about a quarter of the work that is counted.
        _, every, mixing = run.until_mixed(
            chains, digest, lambda: 4 * chains.most_work / chains.step_work, bar
        )
    counts = every.statistics["n_clusters"]
    notes = convergence.mixing_notes(mixing, run.longer(mixing, False))
    notes += convergence.count_notes(
        np.mean(counts == target.n_clusters), target.n_clusters, chains.move is not None
    )
    if not (likeliest := int(np.bincount(counts.ravel()).argmax())):
        raise ValueError("The noise takes every row in most draws, so there are no clusters to describe.")
    labelled = with_count(every, data, likeliest, least=1)
    return Posterior.announced(
        replace(labelled, mixing=mixing, notes=tuple(notes), unlabelled=every, steps=steps), data
    )


def _attributes(sampler: str, run: "_Run") -> dict[str, Any]:
    return {"inference_library": "bayesmix", "sampler": sampler, "thin": run.thin}


def _warmed[C: Chains](chains: C, tune: int, bar: Any) -> C:
    bar.total += len(chains.states) * tune
    if tune:
        chains.advance(1, tune, bar)
    return chains


def _check_finite(found: Floats) -> None:
    if not np.isfinite(found).all():
        raise ValueError(
            "The draws overflowed, since the prior is too vague. Raise its dof or its shrinkage."
        )


def _digest(target: Target, matcher: Matcher, found: Floats) -> tuple[Matches, convergence.Mixing]:
    _check_finite(found)
    matches = matcher.relabel(found, target.start)
    return matches, mixing_of(target.specification, target.fit, found)


@dataclass
class _Run:
    """How many draws are kept, and how far apart."""

    chains: int
    draws: int
    thin: int
    fixed: bool  # Whether the user chose `thin`.

    def until_mixed[R](
        self,
        sampler: Any,
        digest: Callable[[Floats], tuple[R, convergence.Mixing]],
        most_steps: Callable[[], float],
        bar: Any,
        learn: Callable[[Floats, bool, int], bool] = lambda draws, mixed, coming: False,
    ) -> tuple[Floats, R, convergence.Mixing]:
        """Draw, further apart each time, until the chains mix or all runs would exceed `most_steps()`.

        `learn` is as `Explorer.learn`, and may give the sampler new moves.
        """
        count, spent, earlier = self.chains * self.draws, 0.0, 0
        # Well clear of the limits, since only some effective sizes are examined. Few draws cannot reach that.
        wanted = min(sampler.MARGIN * convergence.LEAST_ESS, count / 3)
        while True:
            found = sampler.advance(self.draws, self.thin, bar)
            digested, mixing = digest(found)
            spent += count * self.thin / most_steps()
            mixed = mixing.ess >= wanted and mixing.rhat <= 1 + 8 / wanted
            # A run that is merely slow is mended by thinning, which costs less than new moves do.
            grave = not mixing.rhat <= convergence.GRAVE_RHAT
            slow = not grave and (self.fixed or not earlier or mixing.ess >= convergence.LEAST_ESS)
            last = self.fixed or 2 * self.thin * count > (1 - spent) * most_steps()
            if last and earlier > self.fixed:
                return found, digested, mixing
            # Runs that grow slowly give new moves more chances to learn.
            unsettled = grave or (not slow and mixing.ess < convergence.LEAST_ESS / 3)
            growth = np.clip(1.6 * wanted / mixing.ess, 2, 2.5 if unsettled else 30)
            coming = 0 if last or mixed else self._next_thin(growth, (1 - spent) * most_steps()) * count
            if not learn(found.reshape(count, *found.shape[2:]), mixed or slow, coming) and not coming:
                return found, digested, mixing
            if coming:  # New moves may have changed the cost of a step.
                self.thin = self._next_thin(growth, (1 - spent) * most_steps())
            if not self.fixed:
                self.thin = max(self.thin, int(sampler.least_sweeps / self.draws))
            bar.total += count * self.thin
            earlier += 1
            del found

    def _next_thin(self, growth: float, steps_left: float) -> int:
        """The thinning after this growth, or all that is left if no later run would fit."""
        thin, left = math.ceil(self.thin * growth), int(steps_left / (self.chains * self.draws))
        return max(self.thin, left if 3 * thin > left else thin)

    def longer(self, mixing: convergence.Mixing, capped: bool) -> str:
        """The arguments that should give enough effective draws. `capped` says that memory holds no more."""
        if self.chains * self.draws < 2 * convergence.LEAST_ESS and not capped:
            return "more draws"
        factor = np.clip(np.nan_to_num(2 * convergence.LEAST_ESS / mixing.ess, nan=2), 2, 100)
        return f"thin={math.ceil(self.thin * factor)}, which runs {factor:.0f} times as long"
