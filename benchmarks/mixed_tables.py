"""`Clustering` on tables of mixed columns."""

import numpy as np
import pandas as pd

import bayesmix as bm
from benchmarks.clustering import FRESH, labelled_table, scores, worded
from benchmarks.harness import Line, benchmark

# StepMix 3.0's adjusted Rand index, by BIC over 1 to 9 classes with five starts.
STEPMIX = {"votes": 0.37, "zoo": 0.82, "penguins_mixed": 0.55, "prostate": 0.32}


def survey(seed, n_groups=None):
    """Answers, ratings and measurements that depend on a row's group, and on a trait within it."""
    random = np.random.default_rng(seed)
    n, k = int(np.geomspace(100, 1200, 8)[seed % 8]), n_groups or int(random.integers(2, 7))
    groups = random.choice(k, n, p=random.dirichlet(np.full(k, 4.0)))
    trait, hold = random.normal(size=n), random.choice([0, 0.4, 0.8])
    apart, columns = random.uniform(1.0, 2.2), {}
    kinds = [["binary"], ["binary", "text"], ["rating"], ["binary", "text", "rating", "number"]][
        seed // 2 % 4
    ]
    for j, kind in enumerate(random.choice(kinds, random.integers(8, 20))):
        latent = (
            apart * random.normal(size=k)[groups] + hold * random.normal() * trait + random.normal(size=n)
        )
        if kind == "text":
            tastes = apart * random.normal(size=(k, 4))[groups] + random.normal(size=(n, 4))
            columns[f"q{j}"] = np.array(list("abcd"))[tastes.argmax(axis=1)]
        elif kind == "number":
            columns[f"q{j}"] = np.exp(latent / 4)
        else:
            shares = [random.uniform(0.25, 0.75)] if kind == "binary" else [0.15, 0.35, 0.6, 0.85]
            columns[f"q{j}"] = np.digitize(latent, np.quantile(latent, shares))
    return pd.DataFrame(columns), groups


def frame_scores(X, truth):
    fit = bm.Clustering().fit(X)
    return fit.n_clusters_, scores(truth, fit.labels_, lambda rows: fit.co_clustering(X.iloc[rows]))


@benchmark
def mixed_tables():
    found = {name: frame_scores(*labelled_table(name)) for name in STEPMIX}
    for name, (k, own) in found.items():
        yield Line(name, f"{k}: {worded(own)}", f"StepMix: ARI {STEPMIX[name]}")
    mean = np.mean([own for _, own in found.values()], axis=0)
    yield Line("Mean of the mixed tables", worded(mean), "StepMix: ARI 0.51", target="ARI 0.60")


@benchmark
def simulated_surveys():
    found = [frame_scores(*survey(FRESH + seed))[1] for seed in range(32)]
    yield Line("32 simulated surveys of 2 to 6 groups", worded(np.mean(found, axis=0)))
    ones = sum(bm.Clustering().fit(survey(FRESH + seed, 1)[0]).n_clusters_ == 1 for seed in range(24))
    yield Line("One cluster in a survey of one population", f"{ones} of 24")
