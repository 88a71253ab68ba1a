"""Latent classes against StepMix."""

import time

import numpy as np

import bayesmix as bm
from benchmarks.harness import benchmark, best_time, versus

COUNTS = range(1, 7)


def binary_answers(n, d=16, k=4, seed=0):
    random = np.random.default_rng(seed)
    labels = random.choice(k, n, p=random.dirichlet(np.full(k, 10.0)))
    return (random.random((n, d)) < random.beta(0.8, 0.8, (k, d))[labels]).astype(float)


def stepmix_search(X, starts):
    """The winner by BIC, with so many starts for each count."""
    from stepmix.stepmix import StepMix

    options = {"measurement": "binary", "n_init": starts, "random_state": 0, "verbose": 0, "progress_bar": 0}
    # Its default tolerance, 1e-10 a row, is a hundred times as strict as ours.
    fits = [StepMix(k, abs_tol=1e-8, **options).fit(X) for k in COUNTS]
    return min(fits, key=lambda fit: fit.bic(X))


@benchmark
def latent_class_search():
    for n, starts in (500, 5), (50_000, 1):
        X = binary_answers(n)
        seconds, fit = best_time(lambda X=X: bm.Mixture(COUNTS).fit(X))
        start = time.perf_counter()
        peer = stepmix_search(X, starts)
        theirs = time.perf_counter() - start
        notes = f"log-likelihood {fit.log_likelihood_:.2f} ({fit.n_components_} classes) "
        notes += f"against {n * peer.score(X):.2f} ({peer.n_components})"
        yield versus(
            f"Latent classes, 1 to 6, {n:,} × 16", seconds, f"StepMix, n_init={starts},", theirs, 30, notes
        )
