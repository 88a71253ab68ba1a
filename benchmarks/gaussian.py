"""The Gaussian search, pass and hierarchy."""

import tempfile
import time
import tracemalloc

import numpy as np
import pandas as pd
import sklearn.datasets
import sklearn.mixture

import bayesmix as bm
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

REFERENCE_DATA = "acidity", "diabetes", "iris", "banknote", "faithful", "lecture"
LABELLED_DATA = "iris", "diabetes", "banknote", "wine", "athletes", "olive", "penguins", "seeds", "ecoli"
LABELLED_DATA += "wine_colour", "cytology", "satellite", "kidney"


def _features(name):
    return shared_table(f"data/{name}.csv").drop(columns="label", errors="ignore")


def _search(name, X, target, repeats=3):
    seconds, fit = best_time(lambda: bm.GaussianMixture().fit(X))
    theirs = run_r(
        f"""library(mclust); set.seed(1); if (ncol(X) == 1) X <- X[, 1]
        run <- best_time(function() Mclust(X, verbose = FALSE), {repeats})
        list(seconds = run$seconds, family = run$value$modelName, k = run$value$G, bic = -run$value$bic)""",
        X=X,
    )
    notes = f"BIC {fit.bic_:.1f} ({fit.family_} {fit.n_components_}) "
    notes += f"against {theirs['bic']:.1f} ({theirs['family']} {theirs['k']})"
    return versus(
        f"Search, {name}{X.shape[0]:,} × {X.shape[1]}", seconds, "mclust", theirs["seconds"], target, notes
    )


@benchmark
def small_searches():
    for name in REFERENCE_DATA:
        yield _search(f"{name}, ", _features(name), 3)
    yield _search("", gaussian_clusters(900, 12, 3, seed=11)[0], 3)
    yield _search("wine, ", sklearn.datasets.load_wine().data, 3)


@benchmark
def searches():
    for n, d, k, target in (3000, 6, 4, 20), (12_000, 7, 5, 20), (5000, 2, 6, 10), (1500, 16, 3, 10):
        yield _search("", gaussian_clusters(n, d, k, seed=n + d)[0], target, 1)


@benchmark
def optima():
    reference, cells = shared_table("reference/mclust_search.csv"), []
    for name in REFERENCE_DATA:
        X = _features(name)
        theirs = reference[(reference.data == name) & (reference.smallest >= X.shape[1] + 1)]
        ours = bm.GaussianMixture().fit(X).selection_
        cells.append(theirs.merge(ours, on=["family", "n_components"], suffixes=("", "_ours")))
    cells = pd.concat(cells)
    for column, peer, target in (("bic", "mclust", 95), ("restart_bic", "mclust with 6 restarts", 85)):
        share, better = (
            (cells.bic_ours <= cells[column] + 2).mean(),
            (cells.bic_ours < cells[column] - 2).mean(),
        )
        notes = f"{len(cells)} cells; better by over 2 in {better:.0%}"
        yield Line("Cells at most 2 BIC above the peer", f"{share:.1%}", peer, "", f"{target}%", notes)


@benchmark
def seeds():
    """How far the winner's BIC differs between seeds, on the numeric tables with known classes."""
    for name in LABELLED_DATA:
        X, start = _features(f"labelled/{name}"), time.process_time()
        bics = [bm.GaussianMixture(random_state=seed).fit(X).bic_ for seed in range(5)]
        notes = f"best {min(bics):,.1f}; {duration((time.process_time() - start) / 5)} of CPU a search"
        yield Line(f"Range of the winner's BIC, {name}", f"{np.ptp(bics):.1f}", target="under 5", notes=notes)


def _per_pass(fit, passes):
    """The time of one pass: the difference between a long run and a short one from the same start."""
    return (best_time(lambda: fit(2 + passes))[0] - best_time(lambda: fit(2))[0]) / passes


def _pass(n, d, k, family, kind, target):
    import gmmx

    X, labels = gaussian_clusters(n, d, k, seed=d)

    def ours(passes):
        return bm.GaussianMixture(family=family, init=labels, tol=0, max_iter=passes).fit(X)

    start = ours(1)
    precisions = np.linalg.inv(start.covariances_)
    if kind == "diag":
        precisions = precisions.diagonal(0, 1, 2)
    given = {"weights_init": start.weights_, "means_init": start.means_, "precisions_init": precisions}

    def scikit(passes):
        return sklearn.mixture.GaussianMixture(k, covariance_type=kind, tol=0, max_iter=passes, **given).fit(
            X
        )

    covariances = start.covariances_ if kind == "full" else 1 / precisions
    mixture = gmmx.GaussianMixtureModelJax.from_squeezed(start.means_, covariances, start.weights_, kind)

    def jax(passes):
        done = gmmx.EMFitter(max_iter=passes, tol=-np.inf).fit(X, mixture)
        assert int(done.n_iter) == passes

    work, seconds = f"One {family} pass, {n:,} × {d}, K = {k}", _per_pass(ours, 100)
    yield versus(work, seconds, "scikit-learn", _per_pass(scikit, 5), target)
    yield versus(work, seconds, "gmmx (float32)", _per_pass(jax, 20), 2)


@benchmark
def passes():
    shapes = (230_000, 7, 8, 30), (55_000, 30, 8, 15), (20_000, 120, 8, 5), (1_100_000, 2, 4, 50)
    for n, d, k, target in shapes:
        yield from _pass(n, d, k, "VVV", "full", target)
        yield from _pass(n, d, k, "VVI", "diag", 2)


@benchmark
def hierarchy():
    for family, n in ("VVV", 1000), ("VVV", 2000), ("EEE", 300), ("VII", 2000), ("EII", 2000):
        X = gaussian_clusters(n, 8, 5, seed=n)[0]
        seconds, _ = best_time(lambda X=X, family=family: bm.ModelHierarchy(family).fit(X))
        code = f'library(mclust); best_time(function() hc(X, "{family}", use = "VARS"))$seconds'
        yield versus(
            f"{family} hierarchy, {n:,} × 8",
            seconds,
            "mclust",
            run_r(code, X=X),
            10 if family == "VVV" else 2,
        )
    for n in 4000, 20_000:
        X = gaussian_clusters(n, 8, 5, seed=n)[0]
        yield Line(
            f"VVV hierarchy, {n:,} × 8", duration(best_time(lambda X=X: bm.ModelHierarchy().fit(X), 1)[0])
        )


def varied_mixture(seed):
    """A sample from a random family, with 100 to 800 rows, 2 to 6 features and 1 to 6 components."""
    random = np.random.default_rng([7, seed])
    n, d, k = int(100 * 8 ** random.random()), random.integers(2, 7), random.integers(1, 7)

    def parts(letter, draw, identity):
        return [draw() for _ in range(k)] if letter == "V" else [draw() if letter == "E" else identity] * k

    volume, shape, orientation = random.choice(FAMILIES)
    sizes = parts(volume, lambda: random.uniform(0.5, 1.5), 1)
    shapes = [np.exp(a - a.mean()) for a in parts(shape, lambda: random.normal(0, 0.5, d), np.zeros(d))]
    turns = parts(orientation, lambda: np.linalg.qr(random.standard_normal((d, d)))[0], np.eye(d))
    roots = np.array([size * turn * a for size, turn, a in zip(sizes, turns, shapes, strict=True)])
    means = random.standard_normal((k, d)) * random.uniform(2, 5) * np.sqrt(2 / d)
    mixture = bm.GaussianMixture.from_parameters(random.dirichlet(np.full(k, 4.0)), means, roots @ roots.mT)
    return mixture.sample(n, seed)[0], k


def skewed_groups(seed):
    """A table with many optima: 150 to 750 rows of 3 to 8 skewed, heavy-tailed groups with subgroups."""
    random = np.random.default_rng([11, seed])
    n, d, k = int(150 * 5 ** random.random()), random.integers(5, 14), random.integers(3, 9)
    labels = random.choice(k, n, p=random.dirichlet(np.full(k, 4.0)))
    shared = np.linalg.qr(random.standard_normal((d, d)))[0] * np.exp(random.normal(0, 0.6, d))
    X = np.empty((n, d))
    for group, size in enumerate(np.bincount(labels, minlength=k)):
        z = random.standard_normal((size, d)) / np.sqrt(random.chisquare(10, (size, 1)) / 10)
        z += random.normal(0, 0.6, (3, d))[random.integers(3, size=size)]
        root = shared @ (np.eye(d) + random.normal(0, 0.6 / np.sqrt(d), (d, d))) * random.uniform(0.6, 1.3)
        X[labels == group] = z @ root.T + shared @ random.standard_normal(d) * 3 * np.sqrt(2 / d)
    skew = random.uniform(0.01, 0.5, d)
    return np.expm1((X - X.mean(axis=0)) / X.std(axis=0) * skew) / skew * np.exp(random.normal(0, 1, d))


@benchmark
def recovery():
    samples, truth = zip(*map(varied_mixture, range(100)), strict=True)
    ours = [bm.GaussianMixture().fit(X).n_components_ for X in samples]
    code = 'library(mclust); sapply(0:99, function(i) Mclust(get(paste0("X", i)), verbose = FALSE)$G)'
    theirs = run_r(code, **{f"X{i}": X for i, X in enumerate(samples)})
    found = [np.equal(counts, truth).sum() for counts in (ours, theirs)]
    yield Line("True K in 100 varied mixtures", str(found[0]), f"mclust {found[1]}", "", "as often")


@benchmark
def memory():
    bm.GaussianMixture().fit(gaussian_clusters(5000, 3, 2, seed=0)[0])
    for n, d in (200_000, 8), (1_000_000, 2):
        X = gaussian_clusters(n, d, 4, seed=d)[0]
        tracemalloc.start()
        fit = bm.GaussianMixture().fit(X)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        extra = peak - fit.membership_.nbytes - fit.labels_.nbytes - fit.uncertainty_.nbytes
        yield Line(
            f"Peak memory of a search beyond input and results, {n:,} × {d}",
            f"{extra / X.nbytes:.2f}× the input",
            target="1.5×",
        )


@benchmark
def start_up():
    code = "import numpy as np, bayesmix as bm;"
    code += "bm.GaussianMixture().fit(np.random.default_rng(0).random((150, 4)))"
    with tempfile.TemporaryDirectory() as cache:
        times = [fresh_process(code, NUMBA_CACHE_DIR=cache)[0] for _ in range(4)]
    yield Line("First process ever: import, compile, search 150 × 4", duration(times[0]), target="30 s")
    yield Line("A later process: import, search, exit", duration(min(times[1:])), target="3 s")
