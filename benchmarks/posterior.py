"""The samplers' speed and memory."""

import time
import warnings

import numpy as np

import bayesmix as bm
from bayesmix.bayes.optimum import paired
from bayesmix.distributions.gaussian.family import FAMILIES
from benchmarks.harness import (
    Line,
    benchmark,
    best_time,
    duration,
    fresh_process,
    gaussian_clusters,
    run_r,
    shared_table,
    versus,
)

TABLES = (
    *("iris", "diabetes", "banknote", "wine", "athletes", "olive", "penguins"),
    *("seeds", "ecoli", "cytology", "kidney", "satellite", "wine_colour"),
)
SHAPES = (2000, 5, 4), (700, 3, 3)


def _fitted(n, d, k, family="VVV"):
    X, _ = gaussian_clusters(n, d, k, seed=n + k, separation=4.0)
    return bm.GaussianMixture(k, family=family).fit(X), X


def _by_hand(fit, X):
    import pymc as pm

    k, d = fit.means_.shape
    with pm.Model() as model:
        weights = pm.Dirichlet("weights", np.full(k, 4.0))
        means = pm.Normal("means", X.mean(axis=0), 5 * X.std(axis=0), shape=(k, d), initval=fit.means_)
        spread = pm.HalfNormal.dist(2.0, shape=d)
        roots = [pm.LKJCholeskyCov(f"root{j}", n=d, eta=2.0, sd_dist=spread)[0] for j in range(k)]
        pm.Mixture("X", weights, [pm.MvNormal.dist(means[j], chol=roots[j]) for j in range(k)], observed=X)
    return model


def _least_ess(drawn):
    import arviz as az

    return min(float(values.min()) for values in az.ess(drawn.to_dataset()).values())


@benchmark
def posteriors():
    import nutpie

    for shape in SHAPES:
        fit, X = _fitted(*shape)
        seconds, ours = best_time(lambda fit=fit, X=X: bm.sample_posterior(fit, X))
        start = time.perf_counter()
        compiled = nutpie.compile_pymc_model(
            _by_hand(fit, X), var_names=["weights", "means"], jitter_rvs=set()
        )
        theirs = nutpie.sample(compiled, draws=1000, chains=4, seed=0, progress_bar=False)
        peer, sizes = (
            time.perf_counter() - start,
            (_least_ess(ours.trace.posterior), _least_ess(theirs.posterior)),
        )
        notes = f"{duration(seconds)} for ESS {sizes[0]:,.0f}, against {duration(peer)} for {sizes[1]:,.0f}"
        work = "VVV posterior per effective draw, {:,} × {}, K = {}".format(*shape)
        yield versus(work, seconds / sizes[0], "pm.Mixture, nutpie", peer / sizes[1], 30, notes)


@benchmark
def sweeps():
    from bayesmix.bayes.gibbs import Chains
    from bayesmix.bayes.target import target_of
    from bayesmix.runtime.progress import progress

    for shape in (*SHAPES, (10_000, 12, 5)):
        fit, X = _fitted(*shape)
        chain = Chains(target_of(fit, X, None, None), 1, 0)
        with progress("Sweeping") as bar:
            seconds = best_time(lambda chain=chain: chain.advance(300, 1, bar))[0] / 300
        code = f"""library(bayesm); sink(nullfile())
            length <- list(R = 300, nprint = 0)
            best_time(function() rnmixGibbs(list(y = X), list(ncomp = {shape[2]}), length))$seconds"""
        work = "One Gibbs sweep, one thread, {:,} × {}, K = {}".format(*shape)
        yield versus(work, seconds, "bayesm", run_r(code, X=X) / 300, 4)


def _gradient_time(model):
    function = model.logp_dlogp_function(ravel_inputs=True)
    function.set_extra_values({})
    point = np.concatenate([np.ravel(value) for value in model.initial_point().values()])
    return best_time(lambda: [function(point) for _ in range(500)])[0] / 500


@benchmark
def gradients():
    for shape in SHAPES:
        fit, X = _fitted(*shape)
        ours, theirs = _gradient_time(bm.to_pymc(fit, X)), _gradient_time(_by_hand(fit, X))
        yield versus("One gradient, {:,} × {}, K = {}".format(*shape), ours, "pm.Mixture", theirs, 4)


@benchmark
def posterior_families():
    for shape in SHAPES:
        times = {}
        for family in FAMILIES:
            fit, X = _fitted(*shape, family)
            times[family] = best_time(lambda fit=fit, X=X: bm.sample_posterior(fit, X), 1)[0]
        slowest = max(times, key=times.get)
        work = "Slowest family's posterior, {:,} × {}, K = {}".format(*shape)
        ratio = f"{times[slowest] / times['VVV']:.1f}× as long"
        yield Line(
            work,
            f"{slowest} {duration(times[slowest])}",
            f"VVV {duration(times['VVV'])}",
            ratio,
            "at most 5×",
        )


@benchmark
def large_posterior():
    code = """
import resource, time, bayesmix as bm
from benchmarks.posterior import _fitted
fit, X = _fitted(100_000, 8, 4)
start = time.perf_counter(); posterior = bm.sample_posterior(fit, X); sampled = time.perf_counter()
posterior.loo()
peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
print(sampled - start, time.perf_counter() - sampled, peak)
"""
    sampling, loo, peak = map(float, fresh_process(code)[1].split())
    yield Line("Peak memory of a posterior with LOO, 100,000 × 8", f"{peak:.2f} GB", target="2 GB")
    yield versus("LOO, 100,000 × 8", loo, "the sampling", sampling, 1)


def _timed(call):
    """The CPU time of one call, and its result."""
    start = time.process_time()
    with warnings.catch_warnings(action="ignore"):
        result = call()
    return time.process_time() - start, result


def _watched(fit, X, seed):
    """A posterior, its wall and CPU times, and whether it gave a warning."""
    wall, cpu = time.perf_counter(), time.process_time()
    with warnings.catch_warnings(record=True, action="always") as given:
        posterior = bm.sample_posterior(fit, X, random_state=seed)
    return posterior, time.perf_counter() - wall, time.process_time() - cpu, bool(given)


def contradictions(one, other):
    """The rows that two posteriors are both over 90% sure of and put in different clusters, and all such."""
    theirs = other.membership[:, paired(one.membership, other.membership, one.n_components_)]
    sure = np.minimum(one.membership.max(axis=1), theirs.max(axis=1)) > 0.9
    return np.count_nonzero(sure & (one.labels != theirs.argmax(axis=1))), np.count_nonzero(sure)


# Mclust has one thread, so its CPU time is its wall time on a quiet machine.
_MCLUST = """library(mclust); set.seed(1)
    sum(system.time(Mclust(X, verbose = FALSE))[c("user.self", "sys.self")])"""


@benchmark
def real_posteriors(names=TABLES):
    rhats, ratios = [], []
    for name in names:
        X = shared_table(f"data/labelled/{name}.csv").drop(columns="label")
        _, fit = _timed(lambda X=X: bm.GaussianMixture().fit(X))
        other, _, _, other_warned = _watched(fit, X, 1)  # It also loads the kernels for the timed run.
        posterior, wall, cpu, warned = _watched(fit, X, 0)
        theirs = run_r(_MCLUST, X=X.to_numpy(float))
        rhats.append(posterior.mixing.rhat)
        ratios.append(wall / theirs)
        notes = [
            f"R-hat {rhats[-1]:.3f}, and {other.mixing.rhat:.3f} with another seed",
            f"{warned + other_warned} of the two warn",
            "they contradict each other on {} of {:,} sure rows".format(*contradictions(posterior, other)),
            f"largest mode {posterior.modes['share'].max():.0%}",
            f"{duration(cpu)} of CPU",
        ]
        work = f"The winner's posterior, {name}: {fit.family_}, K = {fit.n_components_}"
        peer, ratio = f"Mclust {duration(theirs)}", f"{ratios[-1]:.1f}× as long"
        yield Line(work, duration(wall), peer, ratio, "at most 5×", "; ".join(notes))
    for limit, target in (1.05, "12"), (1.01, "10"):
        met = np.count_nonzero(np.less(rhats, limit) & np.less_equal(ratios, 5))
        yield Line(f"Tables with R-hat under {limit} in that time", f"{met} of {len(names)}", target=target)


@benchmark
def many_components():
    times = []
    for k in 10, 10, 100:  # The first run warms up.
        X, labels = gaussian_clusters(5000, 5, k, seed=k, separation=30.0)
        fit = bm.GaussianMixture(family="VVV", init=labels).fit(X)
        times.append(_timed(lambda fit=fit, X=X: bm.sample_posterior(fit, X, thin=1))[0])
    ratio = f"{times[2] / times[1]:.1f}× as long"
    work = "Posterior of 100 components, 5,000 × 5, CPU time"
    yield Line(work, duration(times[2]), f"10 components {duration(times[1])}", ratio, "at most 12×")
