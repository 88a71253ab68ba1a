"""RPMM against R's, and how beta fits grow with the data. R takes a minute, so it is run once."""

import time
import tracemalloc
import warnings

import numpy as np
from scipy.spatial.distance import pdist
from sklearn.metrics import adjusted_rand_score

import bayesmix as bm
from benchmarks.harness import Line, benchmark, best_time, duration, run_r, shared_table, versus
from tests import methylation as simulate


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
    theirs = run_r(
        f"""library(RPMM)
        timed <- system.time(tree <- blcTree(X, maxlevel = {depth or "Inf"}, verbose = 0))
        list(seconds = timed[["user.self"]], labels = as.integer(blcTreeLeafClasses(tree)))""",
        X=X,
    )
    for criterion, target in ("bic", 150), ("replicated", 20):
        tree = bm.RPMM(criterion=criterion, max_depth=depth)
        seconds = min(_cpu_time(tree, X) for _ in range(6))
        ours, rs = (
            f"{len(set(labels))} leaves, ARI {adjusted_rand_score(truth, labels):.2f}"
            for labels in (tree.labels_, theirs["labels"])
        )
        yield versus(f"{work}, `{criterion}`", seconds, "RPMM", theirs["seconds"], target, f"{ours}; R {rs}")


def _cpu_time(estimator, X, **options):
    """The time of a fit, summed over its threads, since R has only one."""
    start = time.process_time()
    estimator.fit(X, **options)
    return time.process_time() - start


@benchmark
def rpmm():
    X = shared_table("data/illumina_beta.csv").set_index("sample")
    yield from _against_r(
        "RPMM, 217 × 100 reference", X, shared_table("data/illumina_tissue.csv")["tissue"], None
    )
    yield from _against_r("RPMM, 200 × 2,000, depth 2", *methylation(200, 2000, 4, 0), 2)


def _colon():
    X = shared_table("data/colon_beta.csv.gz")
    groups = shared_table("data/colon_samples.csv").set_index("sample")["group"]
    X = X.set_index(X.columns[0]).T
    return X, (groups[X.index] == "normal").to_numpy()


def _agreement(estimator, X, random):
    """Of the pairs that are 90% sure in one fit to 80% of the rows, how many a second one treats alike."""
    tables = [
        estimator.fit(part := X.sample(frac=0.8, random_state=random)).membership_table(part) for _ in "ab"
    ]
    counts = np.zeros(2)
    for one, other in tables, tables[::-1]:
        sure = one.index[one["uncertainty"] < 0.1].intersection(other.index)
        first, second = (pdist(table.loc[sure, ["cluster"]]) == 0 for table in (one, other))
        counts += (first == second).sum(), len(first)
    return counts


@benchmark
def methylation_classes():
    colon, normal = _colon()
    tissues = shared_table("data/illumina_beta.csv").set_index("sample")
    truth = shared_table("data/illumina_tissue.csv")["tissue"]

    def shuffled(random, n, d):
        return random.permuted(colon.to_numpy()[:, random.permutation(1000)[:d]], axis=0)[:n]

    for estimator, least in (bm.RPMM(), 0.43), (bm.Clustering(), 0.5):
        name, random = type(estimator).__name__, np.random.default_rng(1)
        kinds = simulate.independent, simulate.blocks, simulate.cell_mixture, simulate.blend, shuffled
        sizes = [20, 40, 80, 150] * 5
        split = sum(estimator.fit(kind(random, n, 300)).labels_.any() for kind in kinds for n in sizes)
        yield Line(f"{name}: of 100 populations of one class, split", str(split), target="at most 5")
        score = adjusted_rand_score(truth, estimator.fit(tissues).labels_)
        yield Line(f"{name}: ARI on Houseman's tissues", f"{score:.2f}", target=f"{least:.2f}")
        wrong = simulate.exceptions(estimator.fit(colon).labels_, normal)
        yield Line(f"{name}: colon samples among the other kind", str(wrong), target="at most 4")
        alike, pairs = sum(_agreement(estimator, colon, random) for _ in range(5))
        work = f"{name}: 90% sure pairs that agree between 80% subsamples of colon"
        yield Line(work, f"{alike / max(pairs, 1):.1%} of {pairs:,.0f}", target="95%")
        counts, folds = np.zeros(4, int), np.arange(len(colon)) % 5
        for fold in range(5):
            fit, new = estimator.fit(colon[folds != fold]), colon[folds == fold]
            odd, even = (fit.predict_proba(new.where(new * 0 + np.arange(1000) % 2 == k)) for k in (0, 1))
            sure = (odd.max(axis=1) > 0.99) & (even.max(axis=1) > 0.99)
            unmatched = fit.predict(new) < 0, fit.predict(random.random((40, 1000))) < 0
            counts += [*map(sum, unmatched), sum(sure), sum(sure & (odd.argmax(1) != even.argmax(1)))]
        yield Line(f"{name}: held-out colon with no match", f"{counts[0]} of 334", target="at most 2%")
        yield Line(f"{name}: uniform noise with no match", f"{counts[1]} of 200", target="all")
        work = f"{name}: 99% sure on odd and on even probes, yet differing"
        yield Line(work, f"{counts[3]} of {counts[2]}", target="at most 2%")


@benchmark
def sequencing():
    X, labels = methylation(100, 2000, 3, 1)
    coverage = (random := np.random.default_rng(0)).poisson(20, X.shape) + 1
    X = random.binomial(coverage, X) / coverage
    for estimator in bm.RPMM(), bm.Clustering(), bm.BetaMixture():
        estimator.fit(X[:20, :100], coverage=coverage[:20, :100])
        seconds = _cpu_time(estimator, X, coverage=coverage)
        notes = f"ARI {adjusted_rand_score(labels, estimator.labels_):.2f}"
        yield Line(f"{type(estimator).__name__}, 100 × 2,000 counts", duration(seconds), notes=notes)


@benchmark
def beta_scaling():
    for estimator in bm.RPMM(), bm.BetaMixture():
        estimator.fit(methylation(100, 6000, 4, 0, 0.05)[0])
        for n, d in (125, 20_000), (500, 5000), (500, 20_000):
            X, labels = methylation(n, d, 4, 1, 0.05)
            seconds = _cpu_time(estimator, X)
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
