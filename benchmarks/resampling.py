"""The bootstrap, and the likelihood-ratio test's speed and level."""

import warnings

import numpy as np

import bayesmix as bm
from benchmarks.harness import Line, benchmark, best_time, gaussian_clusters, run_r, shared_table, versus


def _lecture():
    return shared_table("data/lecture.csv").drop(columns="label")


def _bootstrap(name, X, k, family):
    fit = bm.GaussianMixture(k, family=family).fit(X)
    seconds, found = best_time(lambda: bm.bootstrap(fit, X))
    theirs = run_r(
        f"""library(mclust); set.seed(1); fit <- Mclust(X, {k}, "{family}", verbose = FALSE)
        run <- best_time(function() MclustBootstrap(fit, verbose = FALSE))
        list(seconds = run$seconds, se = mean(summary(run$value, "se")$mean))""",
        X=X,
    )
    notes = f"mean s.e. of the means {found.loc['means', 'se'].mean():.4f} against {theirs['se']:.4f}"
    return versus(f"999 resamples, {name}", seconds, "mclust", theirs["seconds"], 10, notes)


@benchmark
def bootstrap():
    yield _bootstrap("lecture", _lecture(), 3, "VVV")
    yield _bootstrap("1,000 × 4", gaussian_clusters(1000, 4, 3, seed=5)[0], 3, "EEE")


@benchmark
def bootstrap_lrt():
    X = _lecture()
    seconds, found = best_time(lambda: bm.bootstrap_lrt(X, "VVV"), repeats=2)
    theirs = run_r(
        """library(mclust); set.seed(1)
        run <- best_time(function() mclustBootstrapLRT(X, "VVV", verbose = FALSE), 1)
        list(seconds = run$seconds, p = run$value$p.value)""",
        X=X,
    )
    notes = f"p-values {found['p_value'].round(3).tolist()} against {np.round(theirs['p'], 3).tolist()}"
    yield versus("Tests of K, 999 resamples, lecture", seconds, "mclust", theirs["seconds"], 10, notes)


@benchmark
def lrt_level():
    """How often the true number of components is rejected at 5%, which 19 resamples test exactly."""
    gaussian, beta, runs = bm.GaussianMixture.from_parameters, bm.BetaMixture.from_parameters, 600
    cases = {
        "1 component, V, 60 × 1": (gaussian([1], [0], [1]), "V", 60),
        "1 component, VVV, 200 × 2": (gaussian([1], [[0, 0]], [[1, 0.5], [0.5, 1]]), "VVV", 200),
        "2 components, EEE, 150 × 3": (gaussian([0.6, 0.4], [[0, 0, 0], [4, 2, 0]], np.eye(3)), "EEE", 150),
        "2 components, VVV, 200 × 2": (gaussian([0.7, 0.3], [[0, 0], [5, 0]], np.eye(2)), "VVV", 200),
        "1 component, beta, 80 × 3": (beta([1], [[2, 5, 1]], [[4, 2, 3]]), "beta", 80),
    }
    margin = 1.96 * np.sqrt(0.05 * 0.95 / runs)
    for name, (truth, family, n) in cases.items():
        k, rejected = truth.n_components_, 0
        for run in range(runs):
            with warnings.catch_warnings(action="ignore"):
                X = truth.sample(n, random_state=10_000 + run)[0]
                found = bm.bootstrap_lrt(X, family, 19, max_components=k + 1, random_state=run)
            rejected += found.attrs["n_components"] > k
        yield Line(
            f"Level, {name}", f"{rejected / runs:.1%}", "", "", f"5% ± {margin:.1%}", f"{runs} data sets"
        )
