"""RPMM against R's, and how beta fits grow with the data. R takes a minute, so it is run once."""

import time
import tracemalloc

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
