"""Missing cells and noise."""

import numpy as np

import bayesmix as bm
from benchmarks.harness import Line, benchmark, best_time, duration, gaussian_clusters, run_r, versus


def pass_time(fit, X):
    specification, table = fit.result_.specification, fit._features(X)
    rows, model = specification.rows(table), specification.model_for(table)
    statistics = model.new_statistics(fit.n_components_)
    return best_time(lambda: rows.e_step(model, fit.result_.parameters, False, statistics), 15)[0]


@benchmark
def missing_cells():
    for n, d, k, family, share, target in (
        (200_000, 8, 5, "VVV", 0.1, "at most 4×"),
        (200_000, 8, 2, "VVV", 0.1, "at most 4×"),
        (200_000, 8, 5, "VVI", 0.1, "at most 4×"),
        (20_000, 30, 5, "VVV", 0.2, ""),
    ):
        X, labels = gaussian_clusters(n, d, k, seed=d)
        fit = bm.GaussianMixture(family=family, init=labels, tol=0, max_iter=3).fit(X)
        holed = np.where(np.random.default_rng(0).random(X.shape) < share, np.nan, X)
        ours, whole = pass_time(fit, holed), pass_time(fit, X)
        patterns = len(np.unique(np.isnan(holed) @ 2 ** np.arange(d)))
        yield Line(
            f"Pass, {n:,} × {d}, {family} {k}, {share:.0%} missing",
            duration(ours),
            f"complete {duration(whole)}",
            f"{ours / whole:.1f}× as long",
            target,
            f"{patterns:,} patterns",
        )


@benchmark
def noise_search():
    X = gaussian_clusters(1800, 5, 4, seed=3, separation=5)[0]
    X = np.vstack([X, np.random.default_rng(0).uniform(X.min(axis=0) - 2, X.max(axis=0) + 2, (200, 5))])
    seconds, fit = best_time(lambda: bm.GaussianMixture(noise=True).fit(X))
    theirs = run_r(
        f"""library(mclust); set.seed(1); start <- list(noise = seq_len(2000) > 1800)
        run <- best_time(function() Mclust(
          X, initialization = start, Vinv = {1 / fit.noise_volume_!r}, verbose = FALSE), 1)
        list(seconds = run$seconds, family = run$value$modelName, k = run$value$G, bic = -run$value$bic)""",
        X=X,
    )
    notes = f"BIC {fit.bic_:.1f} ({fit.family_} {fit.n_components_}) against {theirs['bic']:.1f} "
    notes += f"({theirs['family']} {theirs['k']}), which is told the outliers"
    yield versus("Search with noise, 2,000 × 5", seconds, "mclust", theirs["seconds"], 10, notes)
