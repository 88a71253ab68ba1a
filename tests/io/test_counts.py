import gzip

import numpy as np
import pandas as pd
import pytest

from bayesmix import read_methylation_counts
from bayesmix.io import counts

# Each gives the line for a site of chromosome c at position p, counted from 1, with m of n reads methylated.
WRITERS = {
    "cov": lambda c, p, m, n: f"{c}\t{p}\t{p}\t{100 * m / n:g}\t{m}\t{n - m}",
    "merged_CpG_evidence.cov": lambda c, p, m, n: f"{c}\t{p}\t{p + 1}\t{100 * m / n:f}\t{m}\t{n - m}",
    "zero.cov": lambda c, p, m, n: f"{c}\t{p - 1}\t{p}\t{100 * m / n:g}\t{m}\t{n - m}",
    "bedGraph": lambda c, p, m, n: f"{c}\t{p - 1}\t{p + 1}\t{100 * m // n}\t{m}\t{n - m}",
    "CpG_report.txt": lambda c, p, m, n: f"{c[3:]}\t{p}\t+\t{m}\t{n - m}\tCG\tCGA",
    "methylKit": lambda c, p, m, n: (
        f"{c}.{p}\t{c}\t{p}\tF\t{n}\t{100 * m / n:6.2f}\t{100 - 100 * m / n:6.2f}"
    ),
    "tabix.txt": lambda c, p, m, n: f"{c}\t{p}\t{p}\t+\t{n}\t{m}\t{n - m}",
    "encode.bed": lambda c, p, m, n: (
        f"{c}\t{p - 1}\t{p}\t.\t{n}\t+\t{p - 1}\t{p}\t0,0,0\t{n}\t{100 * m / n:.0f}"
    ),
    "modkit.bed": lambda c, p, m, n: "\n".join(
        f"{c}\t{p - 1}\t{p}\t{code}\t{n}\t+\t{p - 1}\t{p}\t255,0,0\t{n} {100 * k / n:.2f} {k} 0 0 0 0 0 0"
        for code, k in (("h", n - m), ("m", m))
    ),
}
HEADERS = {
    "methylKit": "chrBase\tchr\tbase\tstrand\tcoverage\tfreqC\tfreqT\n",
    "bedGraph": 'track type="bedGraph" description="a CpG methylation levels"\n',
}
SITES = [(f"chr{c}", p) for c in (1, 2, 10, "X") for p in range(7, 5000, 50)]
RANDOM = np.random.default_rng(0)
NAMES = (
    pd.Index([f"s{i}" for i in (1, 2, 3, 10, 11)], name="sample"),
    pd.Index([f"{c}:{p}" for c, p in SITES], name="site"),
)
READS = pd.DataFrame(RANDOM.integers(1, 40, (5, 400)) * (RANDOM.random((5, 400)) < 0.8), *NAMES, np.int32)
METHYLATED = pd.DataFrame(RANDOM.binomial(READS, RANDOM.random((5, 400))), *NAMES)


@pytest.fixture
def write(tmp_path, monkeypatch):
    monkeypatch.setattr("bayesmix.io.text.BLOCK_BYTES", 2000)

    def write(kind="cov"):
        for sample in READS.index:
            rows = zip(SITES, METHYLATED.loc[sample], READS.loc[sample], strict=True)
            lines = sorted(WRITERS[kind](*site, m, n) + "\n" for site, m, n in rows if n)
            text = HEADERS.get(kind, "") + "".join(lines)
            (tmp_path / f"{sample}.{kind}.gz").write_bytes(gzip.compress(text.encode()))
        return tmp_path

    return write


def check(found, reads):
    pd.testing.assert_frame_equal(found.coverage, reads)
    pd.testing.assert_frame_equal(
        found.ratios, METHYLATED[reads.columns] / reads.where(reads > 0), check_exact=True
    )


@pytest.mark.parametrize("kind", WRITERS)
def test_every_format_gives_the_same_counts_in_the_genomes_order(write, kind):
    check(read_methylation_counts(write(kind)), READS.loc[:, READS.any()])


def test_top_follows_the_filters_of_coverage_and_missing_samples(write):
    reads = READS.where(READS >= 10, 0)
    check(read_methylation_counts(folder := write(), 10), reads.loc[:, reads.any()])
    reads = reads.loc[:, (reads > 0).sum() >= 4]
    best = (METHYLATED / reads.where(reads > 0)).var().nlargest(25).index
    check(read_methylation_counts(folder, 10, 25), reads.loc[:, reads.columns.isin(best)])


def test_a_repeated_site_adds_up_and_one_without_reads_is_missing(tmp_path):
    (path := tmp_path / "a.txt").write_text(
        "MT\t9\t+\t3\t1\tCG\tCGA\nMT\t9\t-\t0\t4\tCG\tCGA\nMT\t20\t+\t0\t0\tCG\tCGA\n"
    )
    ratios, coverage = read_methylation_counts([path])
    assert (ratios.to_dict(), coverage.to_dict()) == ({"chrM:9": {"a": 3 / 8}}, {"chrM:9": {"a": 8}})


@pytest.mark.parametrize(
    ("last", "options", "cause"),
    [
        ("chr1\t200\t200\t50\t-1\t4", {}, "a.cov: The site chr1:200 has -1.0 and 4.0"),
        ("chr1\t200\t200\t50\tmany\t4", {}, "a.cov: The site chr1:200 has many and 4"),
        ("chr1\t200\t20", {}, "a.cov: .*cut short"),
        ("Total\t936\t936\t675\t27\t9", {}, "a.cov: It has a row called 'Total'"),
        ("", {"min_coverage": 99}, "No site has 99 reads"),
        ("", {"min_coverage": 0}, "^min_coverage is 0"),
        ("", {"top": 0}, "^top is 0"),
    ],
)
def test_bad_counts_and_options_are_named(tmp_path, last, options, cause):
    (tmp_path / "a.cov").write_text("".join(f"chr1\t{p}\t{p}\t75\t3\t1\n" for p in range(100, 109)) + last)
    with pytest.raises(ValueError, match=cause):
        read_methylation_counts(tmp_path, **options)


def test_other_tables_and_too_many_values_are_refused(write, monkeypatch):
    folder = write()
    monkeypatch.setattr(counts, "MOST_CELLS", 1000)
    with pytest.raises(ValueError, match="Keep fewer sites with top"):
        read_methylation_counts(folder)
    (folder / "beta.csv").write_text("probe,a\ncg00000001,0.5\n")
    with pytest.raises(ValueError, match=r"beta\.csv: .*use read_methylation"):
        read_methylation_counts(folder)


@pytest.mark.parametrize(
    "name",
    ["bismark.cov", "bismark_cytosine_report.txt", "methylkit.txt", "methylkit.txt.bgz", "bedmethyl.bed"],
)
def test_the_exports_of_other_programs_are_read(shared, name):
    ratios, coverage = read_methylation_counts(shared / "files" / name)
    assert ratios.T.to_dict() == {name.split(".")[0]: {"chr1:100": 0.75, "chr1:150": 0}}
    assert coverage.to_numpy().tolist() == [[4, 10]]
