"""Large data: the search on a million rows, passes on a Dask cluster, and Parquet beyond memory."""

import os
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
from sklearn.datasets import make_blobs

import bayesmix as bm
from bayesmix.fitting import subsets
from benchmarks.harness import Line, benchmark, best_time, duration, gaussian_clusters

FILE_ROWS = 500_000


def _population(seed):
    """A mixture of five clusters in 8 features, from which any number of rows can be drawn."""
    X, labels = gaussian_clusters(20_000, 8, 5, seed)
    return bm.GaussianMixture(family="VVV", init=labels).fit(X)


@contextmanager
def _cluster(memory):
    """Two worker processes of one thread each."""
    from distributed import Client, LocalCluster

    options = {"host": "127.0.0.1", "dashboard_address": None, "memory_limit": memory}
    options["scheduler_kwargs"] = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster, Client(cluster) as client:
        yield client


def _winner(fit):
    return f"{fit.family_} {fit.n_components_}, BIC {fit.bic_:,.1f}"


def _million_rows():
    yield "five shapes", gaussian_clusters(1_000_000, 8, 5, 101)[0]
    random = np.random.default_rng(106)
    X = random.standard_normal((1_000_000, 8)) * random.uniform(0.5, 2, 8)
    X += random.normal(0, 1.5, (4, 8))[random.integers(4, size=len(X))]
    X[:100] += 15
    yield "four clusters, and four of about 25 rows", X


@benchmark
def large_search():
    for name, X in _million_rows():
        small = best_time(lambda X=X: bm.GaussianMixture().fit(X[-10_000:]), 2)[0]
        large, fit = best_time(lambda X=X: bm.GaussianMixture().fit(X), 2)
        yield Line(
            f"Search, 1,000,000 × 8, {name}",
            duration(large),
            f"10,000 rows {duration(small)}",
            f"{large / small:.1f}× as long",
            "at most 20×",
            _winner(fit),
        )


def _all_may_win(*arguments, judge=subsets.standings):
    """No candidate leaves the race, so each is fitted to all the rows."""
    return {cell: standing._replace(may_win=True) for cell, standing in judge(*arguments).items()}


@benchmark
def large_search_with_ties():
    """Round clusters, which every family with three or more components fits about equally well."""
    X = make_blobs(2_000_000, 5, random_state=0)[0]
    bm.GaussianMixture().fit(X[:60_000])
    start, fit = time.process_time(), bm.GaussianMixture().fit(X)
    notes = f"{_winner(fit)}; {fit.selection_.final.sum()} candidates saw all rows"
    yield Line(
        "Search, make_blobs, 2,000,000 × 5", f"{duration(time.process_time() - start)} of CPU", notes=notes
    )


@benchmark
def large_search_winner():
    for name, X in _million_rows():
        raced = bm.GaussianMixture().fit(X)
        with patch.object(subsets, "standings", _all_may_win):
            start, full = time.perf_counter(), bm.GaussianMixture().fit(X)
        notes = f"{raced.selection_.final.sum()} of {full.selection_.final.sum()} candidates saw all rows; "
        notes += f"the full search took {duration(time.perf_counter() - start)}"
        work = f"Winner, 1,000,000 × 8, {name}"
        yield Line(work, _winner(raced), f"full search {_winner(full)}", target="the same", notes=notes)


def _pass_time(fit, X, repeats=7):
    specification, parameters = fit.result_.specification, fit.result_.parameters
    rows, model = specification.rows(fit._features(X, allow_dask=True)), specification.model
    statistics = model.new_statistics(fit.n_components_)
    return best_time(lambda: rows.e_step(model, parameters, False, statistics), repeats)[0]


@benchmark
def held_pass():
    import dask.array as da
    from distributed import wait

    fit, n = _population(104), 10_000_000
    X = fit.sample(n)[0]
    in_memory = _pass_time(fit, X)
    with _cluster("4GB") as client:

        def on_workers(rows, size):
            parts = client.scatter([X[start : start + size] for start in range(0, rows, size)], hash=False)
            held = da.concatenate([da.from_delayed(part, (size, 8), float) for part in parts]).persist()
            wait(held)
            return _pass_time(fit, held)

        for size, target in (1_000_000, "at most 1.5×"), (FILE_ROWS, "at most 1.5×"), (100_000, ""):
            ours = on_workers(n, size)
            yield Line(
                f"Pass, VVV 5, {n:,} × 8 held by workers in {n // size} blocks",
                duration(ours),
                f"in memory {duration(in_memory)}",
                f"{ours / in_memory:.2f}× as long",
                target,
            )
        few, many = on_workers(20, 10), on_workers(10_000, 10)
    each = (many - few) / 998
    yield Line(
        "Scheduling a block, from 1,000 of 10 rows", duration(each), notes=f"and {duration(few)} a reading"
    )


def _peak_memory():
    """In bytes. Unlike getrusage, this starts afresh in a new program."""
    (line,) = (line for line in Path("/proc/self/status").read_text().splitlines() if "VmHWM" in line)
    return 1024 * int(line.split()[1])


@benchmark
def beyond_memory():
    """$LARGE_ROWS, such as 5000000,10000000, sets the sizes. The default needs 3.3 GB of temporary files."""
    import dask.dataframe as dd

    from bayesmix.data.blocks import Blocks

    sizes = [int(size) for size in os.environ.get("LARGE_ROWS", "12500000,25000000,50000000").split(",")]
    population = _population(105)
    with tempfile.TemporaryDirectory() as folder, _cluster("1GB") as client:
        files = [f"{folder}/{i}.parquet" for i in range(max(sizes) // FILE_ROWS)]
        for i, file in enumerate(files):
            frame = pd.DataFrame(population.sample(FILE_ROWS, i)[0], columns=list("abcdefgh"))
            frame.to_parquet(file, use_dictionary=False)
        bm.GaussianMixture(2, family="VVV").fit(dd.read_parquet(files[:2]))
        workers = client.run(os.getpid)
        for size in sizes:
            X = dd.read_parquet(files[: size // FILE_ROWS])
            with patch.object(Blocks, "fold", autospec=True, side_effect=Blocks.fold) as readings:
                start, fit = time.perf_counter(), bm.GaussianMixture().fit(X)
            seconds, peak = time.perf_counter() - start, max(client.run(_peak_memory).values())
            notes = f"{fit.family_} {fit.n_components_}; {readings.call_count} readings; "
            notes += f"{duration(seconds / size * 1e6)} a million rows; a worker's peak {peak / 1e6:.0f} MB; "
            notes += "no worker lost" if client.run(os.getpid) == workers else "A WORKER WAS LOST"
            work = f"Search, {size:,} × 8 from Parquet, two workers of 1 GB"
            yield Line(work, duration(seconds), target="linear in rows", notes=notes)
        X = dd.read_parquet(files[:20])
        each = 2 * _pass_time(fit, X, 3) / len(files[:20])
        yield Line(f"One core's pass, VVV 5, over a Parquet block of {FILE_ROWS:,} × 8", duration(each))
