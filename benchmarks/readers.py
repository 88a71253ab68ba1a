"""Reading large files: a table, beta values and counts of reads."""

import json
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import csv

from benchmarks.harness import Line, benchmark, fresh_process, versus

OURS = """
from bayesmix import read_methylation
def read(path):
    return read_methylation(path, top=10_000, max_missing=0.2)
"""
PANDAS = """
import pandas as pd
def read(path):
    table = pd.read_csv(path, index_col=0)
    variances = table.var(axis=1)[table.isna().mean(axis=1) <= 0.2]
    return table[table.index.isin(variances.nlargest(10_000).index)].T
"""
MEASURE = """
import json, time
start = time.perf_counter()
frame = read({path!r})
seconds = time.perf_counter() - start
# Unlike getrusage's peak, this one does not start from the parent's.
peak = next(line for line in open("/proc/self/status") if line.startswith("VmHWM")).split()[1]
print(json.dumps([seconds, int(peak) * 1024 / 1e6, list(frame.columns), frame.sum().sum()]))
"""
PEAK = """
import json, time, bayesmix as bm
def memory(key):
    return 1024 * int(next(line for line in open("/proc/self/status") if line.startswith(key)).split()[1])
read = bm.{reader}
before, start = memory("VmRSS"), time.perf_counter()
found = read({path!r})
print(json.dumps([time.perf_counter() - start, before, memory("VmHWM")]))
"""


def write_beta_values(path, n_probes, n_samples, step=10_000):
    """A probes × samples CSV to six decimals, with 2% of its cells missing."""
    random = np.random.default_rng(0)
    with pa.output_stream(path) as file:
        file.write(",".join(["ID_REF", *(f"GSM{i}" for i in range(n_samples))]).encode() + b"\n")
        for start in range(0, n_probes, step):
            logits = random.normal(0, 2, step) + random.gamma(2, 0.2, step) * random.normal(
                size=(n_samples, step)
            )
            values = (1 / (1 + np.exp(-logits))).round(6)
            columns = [pa.array(row, mask=random.random(step) < 0.02) for row in values]
            columns.insert(0, pa.array([f"cg{j:08}" for j in range(start, start + step)]))
            table = pa.table(columns, names=list(map(str, range(n_samples + 1))))
            csv.write_csv(table, file, csv.WriteOptions(include_header=False, quoting_style="none"))


def measure(reader, path):
    """Seconds, peak megabytes, the kept probes and their sum, in a new process."""
    return json.loads(fresh_process(reader + MEASURE.format(path=str(path)))[1])


def compare(path):
    ours, peak, probes, total = measure(OURS, path)
    theirs, their_peak, their_probes, their_total = measure(PANDAS, path)
    assert probes == their_probes
    assert np.isclose(total, their_total, rtol=1e-12)
    notes = f"peak {peak:.0f} MB (target 500; pandas {their_peak:.0f}); the same probes"
    return versus("read_methylation(top=10000), 850,000 × 100", ours, "pandas", theirs, 2, notes)


@benchmark
def readers():
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "beta.csv")
        write_beta_values(path, 850_000, 100)
        yield compare(path)


def write_counts(folder, n_files, n_sites):
    """Bismark coverage files, each with `n_sites` out of a set that is a quarter larger."""
    random = np.random.default_rng(0)
    n_all = n_sites * 5 // 4
    names = pa.array([f"chr{c}" for c in range(1, 23)]).take(np.arange(n_all) * 22 // n_all)
    positions = random.integers(2, 200, n_all).cumsum()
    options = csv.WriteOptions(include_header=False, delimiter="\t", quoting_style="none")
    for i in range(n_files):
        sites = np.sort(random.choice(n_all, n_sites, replace=False))
        reads = random.integers(1, 60, n_sites)
        methylated = random.integers(0, reads + 1)
        places, percent = positions[sites], 100 * methylated // reads
        columns = [names.take(sites), places, places, percent, methylated, reads - methylated]
        csv.write_csv(pa.table(columns, names=list("abcdef")), Path(folder, f"{i}.cov"), options)


def peak(reader, path):
    """Seconds, and the bytes in memory before the call and at its peak, in a new process."""
    return json.loads(fresh_process(PEAK.format(reader=reader, path=str(path)))[1])


@benchmark
def reader_memory():
    with tempfile.TemporaryDirectory() as folder:
        values = np.random.default_rng(0).normal(0, 5, (6, 700_000)).round(5)
        csv.write_csv(pa.table(list(values), names=list("abcdef")), path := Path(folder, "rows.csv"))
        _, before, most = peak("read_table", path)
        yield Line(
            "Peak memory of `read_table`, 700,000 × 6",
            f"{(most - before) / path.stat().st_size:.1f}× the file",
            target="3×",
        )
    with tempfile.TemporaryDirectory() as folder:
        write_counts(folder, 30, 2_000_000)
        seconds, _, most = peak("read_methylation_counts", folder)
        yield Line(
            "`read_methylation_counts`, 30 files of 2,000,000 sites",
            f"{seconds:.3g} s",
            target="2 GB",
            notes=f"peak {most / 1e9:.2f} GB",
        )
