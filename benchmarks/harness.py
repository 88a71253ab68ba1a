"""Timing, R, fresh processes and simulated data for the benchmarks."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import joblib
import numpy as np
import pandas as pd

BENCHMARKS = {}
SHARED = Path(__file__).parents[2] / "shared"


class MissingPeer(Exception):
    pass


class Line(NamedTuple):
    work: str
    ours: str
    peer: str = ""
    ratio: str = ""
    target: str = ""
    notes: str = ""


def benchmark(function):
    """Register a generator of lines under its name."""
    BENCHMARKS[function.__name__] = function
    return function


def duration(seconds):
    scale, unit = (1, "s") if seconds >= 1 else (1e3, "ms") if seconds >= 1e-3 else (1e6, "µs")
    return f"{seconds * scale:.3g} {unit}"


def versus(work, ours, peer, theirs, target, notes=""):
    """A line that compares two times."""
    ratio = f"{theirs / ours:.1f}×"
    return Line(work, duration(ours), f"{peer} {duration(theirs)}", ratio, f"{target}×", notes)


def best_time(call, repeats=3):
    """The least time of several warm calls, and the last result."""
    call()
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        result = call()
        times.append(time.perf_counter() - start)
    return min(times), result


def shared_table(name):
    if not (SHARED / name).exists():
        raise MissingPeer(f"../shared/{name} is absent")
    return pd.read_csv(SHARED / name)


_R_PRELUDE = """
best_time <- function(call, repeats = 3) {
  least <- Inf
  for (turn in seq_len(repeats)) {
    start <- Sys.time(); value <- call()
    least <- min(least, as.numeric(Sys.time() - start, units = "secs"))
  }
  list(seconds = least, value = value)
}
"""


# R takes most of the time. While tuning on one machine, $R_RESULTS names a folder to keep its results in.
@joblib.Memory(os.environ.get("R_RESULTS"), verbose=0).cache
def run_r(code, **arrays):
    """Run R code on the given arrays, as matrices, and return its last value."""
    rscript = shutil.which(os.environ.get("RSCRIPT", "Rscript"))
    if rscript is None:
        raise MissingPeer("Rscript was not found; set RSCRIPT")
    with tempfile.TemporaryDirectory() as folder:
        script = [_R_PRELUDE]
        for name, array in arrays.items():
            np.asarray(array, float).T.tofile(Path(folder, name))
            script.append(f'{name} <- matrix(readBin("{name}", "double", {np.size(array)}), {len(array)})')
        script.append(f'jsonlite::write_json({{{code}}}, "out.json", auto_unbox = TRUE, digits = NA)')
        Path(folder, "run.R").write_text("\n".join(script))
        done = subprocess.run([rscript, "run.R"], cwd=folder, capture_output=True, text=True)
        if done.returncode:
            raise RuntimeError(done.stderr)
        return json.loads(Path(folder, "out.json").read_text())


def fresh_process(code, **environment):
    """Run Python code in a new interpreter. Returns its time from start to end, and its output."""
    start = time.perf_counter()
    done = subprocess.run(
        [sys.executable, "-c", code],
        env=os.environ | environment,
        stdout=subprocess.PIPE,
        text=True,
        check=True,
    )
    return time.perf_counter() - start, done.stdout


def gaussian_clusters(n, d, k, seed, separation=3.0):
    """Rows and labels from k Gaussians of random sizes and shapes, `separation` sd from the centre."""
    random = np.random.default_rng(seed)
    labels = random.choice(k, n, p=random.dirichlet(np.full(k, 10.0)))
    X = random.standard_normal((n, d))
    for component in range(k):
        turn = np.linalg.qr(random.standard_normal((d, d)))[0] * random.uniform(0.5, 1.5, d)
        centre = random.standard_normal(d) * separation * np.sqrt(2 / d)
        X[labels == component] = X[labels == component] @ turn.T + centre
    return X, labels
