"""Everything around a fit: each way in, and each step after, on shapes that nothing was tuned on."""

import compileall
import io
import subprocess
import sys
import tempfile
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import sklearn.cluster
import sklearn.mixture
from pyarrow import Table, csv

import bayesmix as bm
from benchmarks.harness import Line, benchmark, best_time, duration, fresh_process, gaussian_clusters, versus
from benchmarks.readers import write_beta_values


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


def _table(folder, n):
    table = _frame(gaussian_clusters(n, 6, 4, seed=n)[0]).round(5)
    csv.write_csv(Table.from_pandas(table), path := f"{folder}/rows.csv")
    return table, path


def _command(*arguments, repeats=1):
    """The time of a command. An installed package has bytecode, as the peers do, so the checkout gets it."""
    compileall.compile_dir(Path(bm.__file__).parent, quiet=1)
    call = [sys.executable, "-m", "bayesmix", *arguments, "--overwrite"]
    return best_time(lambda: subprocess.run(call, capture_output=True, check=True), repeats)[0]


_ONE_MODEL = "--family", "VVV", "--components", "4", "--no-plots"
_PEER = "a pandas and scikit-learn script"
_SCRIPT = """
import joblib, pandas as pd, sklearn.mixture
table = pd.read_csv({path!r})
pd.DataFrame({fit}.predict_proba(table)).to_csv({path!r} + ".out")
"""


@benchmark
def command():
    for n, target in (500, 1), (700_000, 3):
        with tempfile.TemporaryDirectory() as folder:
            _, path = _table(folder, n)
            ours = _command("fit", path, "--out", f"{folder}/out", *_ONE_MODEL, repeats=2)
            script = _SCRIPT.format(
                path=path, fit="sklearn.mixture.GaussianMixture(4, random_state=0).fit(table)"
            )
            theirs = min(fresh_process(script)[0] for _ in range(2))
            yield versus(f"`bayesmix fit`, one model, {n:,} × 6", ours, _PEER, theirs, target)
            ours, theirs = (
                best_time(lambda read=read, path=path: read(path), 7)[0]
                for read in (bm.read_table, pd.read_csv)
            )
            yield versus(f"`read_table`, {n:,} × 6", ours, "pandas.read_csv", theirs, 1)


@benchmark
def other_commands():
    with tempfile.TemporaryDirectory() as folder:
        out, saved, pickled = ("--out", f"{folder}/out"), f"{folder}/model.nc", f"{folder}/model.pickle"
        for n, target in (500, 1), (700_000, 3):
            table, path = _table(folder, n)
            bm.save(bm.GaussianMixture(4, family="VVV").fit(table[:5000]), saved)
            joblib.dump(sklearn.mixture.GaussianMixture(4, random_state=0).fit(table[:5000]), pickled)
            theirs = fresh_process(_SCRIPT.format(path=path, fit=f"joblib.load({pickled!r})"))[0]
            ours = _command("predict", saved, path, *out)
            yield versus(f"`bayesmix predict`, {n:,} × 6", ours, _PEER, theirs, target)
            yield Line(
                f"`bayesmix cluster` with its plots, {n:,} × 6", duration(_command("cluster", path, *out))
            )
        (pieces := Path(folder, "pieces")).mkdir()
        for i in range(4):
            table[i::4].to_parquet(pieces / f"{i}.parquet", index=False)
        seconds = _command("fit", pieces, *out, *_ONE_MODEL)
        yield Line(f"`bayesmix fit`, one model, {n:,} × 6 in four Parquet files", duration(seconds))
        write_beta_values(path := f"{folder}/beta.csv", 100_000, 100)
        yield Line(
            "`bayesmix rpmm` with its plots, 100,000 probes × 100", duration(_command("rpmm", path, *out))
        )
