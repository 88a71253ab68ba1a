"""RPMM against R's, and how beta fits grow with the data. R takes a minute, so it is run once."""

import time
import tracemalloc
import warnings

import numpy as np
from sklearn.metrics import adjusted_rand_score

import bayesmix as bm
from benchmarks.harness import Line, benchmark, best_time, duration, run_r, shared_table, versus


def methylation(n, d, k, seed, missing=0.0):
    """Beta values and labels of k groups, each with its own mean at a tenth of the probes."""
    random = np.random.default_rng(seed)
    labels = random.integers(k, size=n)
    means = random.uniform(0.03, 0.97, (k + 1, d))
    means = np.where(random.random((k, d)) < 0.1, means[1:], means[0])
    precisions = random.uniform(8, 60, d)
    X = random.beta((means * precisions)[labels], ((1 - means) * precisions)[labels])
    X[random.random(X.shape) < missing] = np.nan
    return X, labels


def _against_r(work, X, truth, depth):
    seconds, tree = best_time(lambda: bm.RPMM(max_depth=depth).fit(X), 5)
    theirs = run_r(
        f"""library(RPMM)
        timed <- best_time(function() blcTree(X, maxlevel = {depth or "Inf"}, verbose = 0), 1)
        list(seconds = timed$seconds, labels = as.integer(blcTreeLeafClasses(timed$value)))""",
        X=X,
    )
    ours, rs = (
        f"{len(set(labels))} leaves, ARI {adjusted_rand_score(truth, labels):.2f}"
        for labels in (tree.labels_, theirs["labels"])
    )
    return versus(work, seconds, "RPMM", theirs["seconds"], 150, f"{ours}; R {rs}")


@benchmark
def rpmm():
    X = shared_table("data/illumina_beta.csv").set_index("sample")
    yield _against_r("RPMM, 217 × 100 reference", X, shared_table("data/illumina_tissue.csv")["tissue"], None)
    yield _against_r("RPMM, 200 × 2,000, depth 2", *methylation(200, 2000, 4, 0), 2)


@benchmark
def beta_scaling():
    for estimator in bm.RPMM(), bm.BetaMixture():
        estimator.fit(methylation(100, 6000, 4, 0, 0.05)[0])
        for n, d in (125, 20_000), (500, 5000), (500, 20_000):
            X, labels = methylation(n, d, 4, 1, 0.05)
            start = time.perf_counter()
            estimator.fit(X)
            seconds = time.perf_counter() - start
            tracemalloc.start()
            estimator.fit(X)
            peak = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
            notes = (
                f"{1e9 * seconds / X.size:.0f} ns a cell, "
                f"{peak / 2**20:.0f} MB ({peak / X.nbytes:.1f}× the data), "
                f"ARI {adjusted_rand_score(labels, estimator.labels_):.2f}"
            )
            work = f"{type(estimator).__name__}, {n} × {d:,}, 5% missing"
            yield Line(work, duration(seconds), target="linear", notes=notes)


@benchmark
def beta_tall():
    truth = bm.BetaMixture.from_parameters([0.45, 0.4, 0.15], [20, 1.5, 6], [2.5, 20, 6])
    x = truth.sample(850_000)[0]
    for counts in 3, None:
        seconds, fit = best_time(lambda counts=counts: bm.BetaMixture(counts).fit(x), 1)
        gain = fit.log_likelihood_ - truth.score(x) * len(x)
        notes = f"K = {fit.n_components_}, log-likelihood {gain:+.1f} on the truth's"
        yield Line(f"BetaMixture, 850,000 × 1, K = {counts or '1 to 9'}", duration(seconds), notes=notes)


def _by_hand(fit, X, precision):
    """The same posterior, as PyMC's users write it: each sample's class sums over its probes."""
    import pymc as pm

    with pm.Model() as model:
        weights = pm.Dirichlet("weights", np.full(fit.n_components_, 4.0), initval=fit.weights_)
        means = pm.Uniform("means", 0, 1, shape=fit.means_.shape, initval=fit.means_)
        precisions = pm.Gamma(
            "precisions", 2, 2 / precision, shape=means.shape, initval=fit.alpha_ + fit.beta_
        )
        alpha = pm.Deterministic("alpha", means * precisions)
        beta = pm.Deterministic("beta", (1 - means) * precisions)
        densities = pm.logp(pm.Beta.dist(alpha, beta), X[:, None]).sum(axis=2)
        pm.Potential("X", pm.math.logsumexp(pm.math.log(weights) + densities, axis=1).sum())
    return model


def _posterior_against_nutpie(name, X):
    import arviz as az
    import nutpie

    fit = bm.BetaMixture(4).fit(X)
    with warnings.catch_warnings(action="ignore"):
        start = time.perf_counter()
        ours = bm.sample_posterior(fit, X)
        middle = time.perf_counter()
        compiled = nutpie.compile_pymc_model(_by_hand(fit, X, ours.prior.precision), jitter_rvs=set())
        theirs = nutpie.sample(compiled, draws=1000, chains=4, seed=0, progress_bar=False)
        seconds = middle - start, time.perf_counter() - middle
    sizes = [
        min(
            float(ess.min())
            for ess in az.ess(trace.posterior.to_dataset()[["weights", "alpha", "beta"]]).values()
        )
        for trace in (ours.trace, theirs)
    ]
    notes = " against ".join(
        f"{duration(s)} for ESS {size:,.0f}" for s, size in zip(seconds, sizes, strict=True)
    )
    work = f"Beta posterior per effective draw, 217 × 100 {name}, K = 4"
    return versus(work, seconds[0] / sizes[0], "PyMC, nutpie", seconds[1] / sizes[1], 20, notes)


def _warm_posterior():
    X = methylation(80, 100, 2, 0)[0]
    with warnings.catch_warnings(action="ignore"):
        bm.sample_posterior(bm.BetaMixture(2).fit(X), X, draws=100, tune=10, thin=1)


@benchmark
def beta_posterior():
    _warm_posterior()
    yield _posterior_against_nutpie("simulated", methylation(217, 100, 4, 0)[0])


@benchmark
def beta_posterior_reference():
    _warm_posterior()
    X = shared_table("data/illumina_beta.csv").set_index("sample").to_numpy()
    yield _posterior_against_nutpie("reference", X)
