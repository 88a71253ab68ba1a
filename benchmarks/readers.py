"""Reading a large methylation table, against pandas."""

import json
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import csv

from benchmarks.harness import benchmark, fresh_process, versus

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
