"""Each kind of fit through each way in, on a small table, a large one and one ten times as large."""

import time
from functools import partial

import numpy as np
import pandas as pd

import bayesmix as bm
from benchmarks.harness import Line, benchmark, duration, gaussian_clusters


def _fits(n):
    """By name: an estimator, its table, and further arguments of `fit`. Each table has four clusters."""
    X, labels = gaussian_clusters(n, 6, 4, seed=7, separation=5.0)
    random, plain = np.random.default_rng(0), pd.DataFrame(X).add_prefix("x")
    levels = np.where(random.random(n) < 0.6, labels, random.integers(4, size=n))
    mixed = plain.iloc[:, :3].assign(
        place=pd.Categorical.from_codes(levels, list("abcd")).astype("str"),
        owner=random.random(n) < 0.2 + 0.15 * labels,
        visits=random.poisson(2 + 4 * labels),
    )
    known = {"known": np.where(random.random(n) < 0.1, labels, -1)}
    return {
        "`GaussianMixture`": (bm.GaussianMixture, plain, {}),
        "`Clustering`": (bm.Clustering, plain, {}),
        "`Clustering`, 5% missing": (bm.Clustering, plain.mask(random.random(X.shape) < 0.05), {}),
        "`Clustering`, mixed columns": (bm.Clustering, mixed, {}),
        "`Mixture`, mixed columns": (bm.Mixture, mixed, {}),
        "Student t": (partial(bm.Mixture, distribution="student"), plain, {}),
        "Power transform": (partial(bm.Mixture, transform="power"), plain, {}),
        "10% of labels known": (bm.GaussianMixture, plain, known),
        "Factor analysers": (partial(bm.Mixture, distribution="factor"), plain, {}),
    }


def _timed(n, ways):
    import dask.dataframe as dd
    import polars as pl

    turns = {"pandas": lambda x: x, "Polars": pl.from_pandas, "Dask": partial(dd.from_pandas, npartitions=4)}
    for name, (estimator, table, options) in _fits(n).items():
        times = []
        for way in ways:
            given, start = turns[way](table), time.perf_counter()
            estimator().fit(given, **options)
            times.append(f"{way} {duration(time.perf_counter() - start)}")
        yield Line(f"{name}, {n:,} × 6", ", ".join(times))


@benchmark
def kinds_of_fit():
    list(_timed(300, ["pandas", "Dask"]))  # This loads the kernels.
    yield from _timed(1000, ["pandas", "Polars", "Dask"])
    yield from _timed(100_000, ["pandas", "Polars", "Dask"])
    yield from _timed(1_000_000, ["pandas"])
