"""Everything around a fit: each way in, and each step after, on shapes that nothing was tuned on."""

import io
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import sklearn.cluster
import sklearn.mixture

import bayesmix as bm
from benchmarks.harness import Line, benchmark, best_time, duration, fresh_process, gaussian_clusters, versus


def _frame(X):
    return pd.DataFrame(X).add_prefix("x")


def _one_model(work, X, k, family, kind):
    """Each library's default fit of one model. Theirs has one start and stops at a gain of 0.001."""
    ours, fit = best_time(lambda: bm.GaussianMixture(k, family=family).fit(X))
    model = sklearn.mixture.GaussianMixture(k, covariance_type=kind, random_state=0)
    theirs, other = best_time(lambda: model.fit(X))
    gain = fit.log_likelihood_ - other.score(X) * len(X)
    return versus(work, ours, "scikit-learn", theirs, 2, f"log-likelihood {gain:+.1f}")


@benchmark
def single_fits():
    shapes = (
        (300, 3, 3, "full"),
        (6000, 7, 5, "full"),
        (400_000, 6, 6, "full"),
        (8000, 60, 4, "full"),
        (30_000, 4, 40, "full"),
        (1500, 900, 4, "diag"),
    )
    for n, d, k, kind in shapes:
        X, _ = gaussian_clusters(n, d, k, seed=n + 1, separation=5.0)
        yield _one_model(f'Fit of one "{kind}" model, {n:,} × {d}, K = {k}', X, k, kind, kind)


@benchmark
def frames():
    import dask.array as da
    import polars as pl

    X, _ = gaussian_clusters(500_000, 7, 5, seed=3, separation=5.0)
    theirs = best_time(lambda: sklearn.mixture.GaussianMixture(5, random_state=0).fit(X), 1)[0]
    inputs = {
        "float32": X.astype(np.float32),
        "pandas": _frame(X),
        "Polars": pl.from_numpy(X),
        "Dask": da.from_array(X, chunks=(125_000, 7)),
    }
    for name, given in inputs.items():
        ours = best_time(lambda given=given: bm.GaussianMixture(5, family="VVV").fit(given))[0]
        yield versus(f"Fit of one VVV model from {name}, 500,000 × 7", ours, "scikit-learn", theirs, 2)


@benchmark
def predictions():
    X, _ = gaussian_clusters(600_000, 9, 6, seed=4)
    pairs = (
        (
            bm.GaussianMixture(6, family="VVV"),
            sklearn.mixture.GaussianMixture(6, random_state=0),
            "predict_proba",
        ),
        (bm.KMeans(20), sklearn.cluster.KMeans(20, random_state=0), "predict"),
    )
    for *models, method in pairs:
        for given in X[:10], _frame(X[:10]), X, _frame(X):
            training = _frame(X[:5000]) if isinstance(given, pd.DataFrame) else X[:5000]
            calls = [getattr(model.fit(training), method) for model in models]
            ours, theirs = (best_time(lambda call=call, given=given: call(given), 7)[0] for call in calls)
            work = f"{type(models[0]).__name__}.{method}, {len(given):,} rows, {type(given).__name__}"
            yield versus(work, ours, "scikit-learn", theirs, 2)


@benchmark
def around_a_fit():
    import matplotlib.pyplot as plt

    plt.switch_backend("Agg")
    X = _frame(gaussian_clusters(1_000_000, 6, 5, seed=5)[0])
    fitting, fit = best_time(lambda: bm.GaussianMixture().fit(X), 1)

    def drawn(plot, *arguments):
        plot(fit, *arguments)
        plt.savefig(io.BytesIO())
        plt.close("all")

    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.nc")
        steps = {
            "summary": lambda: str(fit.summary()),
            "membership_table": lambda: fit.membership_table(X),
            "plots.criteria": lambda: drawn(bm.plots.criteria),
            "plots.classification": lambda: drawn(bm.plots.classification, X),
            "plots.uncertainty": lambda: drawn(bm.plots.uncertainty, X),
            "plots.density": lambda: drawn(bm.plots.density, X),
            "save": lambda: (path.unlink(missing_ok=True), bm.save(fit, path)),
            "load": lambda: bm.load(path),
        }
        for name, step in steps.items():
            seconds = best_time(step, 2)[0]
            share = f"{seconds / fitting:.2f} of it"
            yield Line(
                f"{name}, 1,000,000 × 6",
                duration(seconds),
                f"the search {duration(fitting)}",
                share,
                "under 1",
            )


@benchmark
def command():
    script = """
import sys, pandas as pd, sklearn.mixture
table = pd.read_csv({path!r})
fit = sklearn.mixture.GaussianMixture(4, random_state=0).fit(table)
pd.DataFrame(fit.predict_proba(table)).to_csv({path!r} + ".out")
"""
    for n in 500, 700_000:
        with tempfile.TemporaryDirectory() as folder:
            path = str(Path(folder, "rows.csv"))
            _frame(gaussian_clusters(n, 6, 4, seed=n)[0]).round(5).to_csv(path, index=False)
            call = [sys.executable, "-m", "bayesmix", "fit", path, "--out", f"{folder}/out", "--overwrite"]
            call += ["--family", "VVV", "--components", "4", "--no-plots"]
            ours = best_time(lambda call=call: subprocess.run(call, capture_output=True, check=True), 2)[0]
            theirs = best_time(lambda path=path: fresh_process(script.format(path=path)), 2)[0]
            yield versus(
                f"`bayesmix fit`, one model, {n:,} × 6", ours, "a pandas and scikit-learn script", theirs, 2
            )
            ours, theirs = (
                best_time(lambda read=read, path=path: read(path))[0] for read in (bm.read_table, pd.read_csv)
            )
            yield versus(f"`read_table`, {n:,} × 6", ours, "pandas.read_csv", theirs, 2)
