"""Read counts of methylated reads from Bismark, methylKit and bedMethyl files."""

import re
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from bayesmix.io.cells import is_number, numbers
from bayesmix.io.file_lists import Paths, named_files, natural_order
from bayesmix.io.probe_filters import MOST_CELLS, checked_filters
from bayesmix.io.sources import Source, find_decimal, in_order
from bayesmix.io.text import Batch, Form, Text, reading, text_blocks
from bayesmix.io.totals import SUMMARY_NAME
from bayesmix.runtime.messages import Field, Message
from bayesmix.runtime.progress import progress

# A site's key is the number of its chromosome, shifted by this much, plus its position.
_POSITION_BITS = 40
# modkit parts its first columns by tabs, and its last by spaces.
_SPACED = re.compile(rb" (?<=\d )[\d.]+ \d+ \d+ \d+ \d+ \d+ \d+ \d+\r?$", re.MULTILINE)


class Counts(NamedTuple):
    """The methylated share of the reads, and their number, as frames of samples × sites."""

    ratios: pd.DataFrame
    coverage: pd.DataFrame


class _Format(NamedTuple):
    """A file format: the pattern of its rows, in which N stands for a number, and its columns' roles."""

    row: str
    chromosome: int
    position: int
    first: int
    second: int
    pair: str  # What `first` and `second` hold.
    counts_from: int = 1
    code: int | None = None  # The column that tells 5mC from other modifications.


_COVERAGE = _Format(r"\S+ N N N N N", 0, 1, 4, 5, "methylated, unmethylated")
_FORMATS = (
    _COVERAGE,  # Bismark's .cov, and MethylDackel's bedGraph.
    _Format(r"\S+ N [+-] N N C\w+ \w+", 0, 1, 3, 4, "methylated, unmethylated"),  # The cytosine report.
    # methylKit's text, whose first cell repeats the position, and then its tabix files.
    _Format(r"(\S+ \S+ N [FR]|\S+\.(\d+) \S+ \2 [+*-]) N N N", 1, 2, 5, 4, "percentage, reads"),
    _Format(r"\S+ N N [+*-] N N N", 0, 1, 5, 4, "methylated, reads"),
    _Format(r"\S+ N N \S+ N [+.-] N N \S+ N N( N){7}", 0, 1, 11, 9, "methylated, reads", 0, 3),  # modkit.
    _Format(r"\S+ N N \S+ N [+.-] N N \S+ N N( \S+)*", 0, 1, 10, 9, "percentage, reads", 0),  # ENCODE.
)


def read_methylation_counts(
    paths: Paths,
    min_coverage: int = 1,
    top: int | None = None,
    *,
    max_missing: float | None = None,
    only: Iterable[str] | None = None,
) -> Counts:
    """Read sequencing counts from Bismark, methylKit or bedMethyl files, one for each sample.

    Parameters
    ----------
    paths : path or list of paths
        Files, compressed or not, or folders of them. Each sample is named after its file.
    min_coverage : int, default 1
        A site with fewer reads in a sample is missing there.
    top : int, optional
        Keep this many sites: those whose ratios vary most, after `max_missing`.
    max_missing : float, optional
        Drop sites that are missing in a greater share of the samples. The default is 0.2 with `top`,
        and otherwise 1.
    only : list of str, optional
        Keep no sites but these, such as a model's `columns_`. It applies last.

    Returns
    -------
    ratios : DataFrame of shape (samples, sites)
        The methylated share of the reads, or NaN where missing. Sites are in the genome's order, and
        are named like ``chr1:100``, counted from 1.
    coverage : DataFrame of shape (samples, sites)
        The number of reads, or 0 where missing.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> path = pathlib.Path(tempfile.mkdtemp(), "liver.cov")
    >>> _ = path.write_text("chr1\\t100\\t100\\t75\\t3\\t1\\nchr1\\t150\\t150\\t0\\t0\\t10\\n")
    >>> ratios, coverage = bm.read_methylation_counts(path)
    >>> ratios.loc["liver"].to_dict(), coverage.loc["liver"].to_list()
    ({'chr1:100': 0.75, 'chr1:150': 0.0}, [4, 10])
    """
    max_missing = checked_filters(top, max_missing)
    if isinstance(min_coverage, bool) or not isinstance(min_coverage, int | np.integer) or min_coverage < 1:
        raise ValueError(Message(Field("min_coverage"), f" is {min_coverage!r}. Give 1 or more reads."))
    files = named_files(paths)
    chromosomes: dict[str, int] = {}
    sites = np.empty(0, np.int64)
    # The samples wait in a scratch file until all the sites are known.
    with TemporaryFile() as store, progress("Reading", len(files), "files") as bar:
        for path in files:
            with reading(path):
                keys, methylated, reads = _read(path, chromosomes)
            enough = reads >= min_coverage
            for array in keys[enough], methylated[enough] / reads[enough], reads[enough].astype(np.int32):
                np.save(store, array)
            merged = np.sort(np.concatenate([sites, keys[enough]]), kind="stable")
            sites = merged[np.diff(merged, prepend=-1) > 0]
            bar.update()

        def samples() -> Iterator[tuple[Any, Any, Any]]:
            store.seek(0)
            return ((np.searchsorted(sites, np.load(store)), np.load(store), np.load(store)) for _ in files)

        order = _genome_order(sites, chromosomes)
        if top is not None or max_missing < 1:
            order = _filtered(order, samples(), (1 - max_missing) * len(files) - 1e-9, top)
        if not len(order):
            remedy = "Lower ", Field("min_coverage"), " or raise ", Field("max_missing"), "."
            raise ValueError(Message(f"No site has {min_coverage} reads in enough samples. ", *remedy))
        if only is not None:
            wanted = [only] if isinstance(only, str) else list(only)
            order = order[_site_names(sites[order], chromosomes).isin(wanted)]
        if len(files) * len(order) > MOST_CELLS:
            cause = f"The files give more than {MOST_CELLS:,} values. Keep fewer sites with "
            raise ValueError(Message(cause, Field("top"), "."))
        column = np.full(len(sites), -1)
        column[order] = np.arange(len(order))
        ratios, coverage = (
            np.full((len(files), len(order)), np.nan),
            np.zeros((len(files), len(order)), np.int32),
        )
        for i, (places, shares, reads) in enumerate(samples()):
            kept = (places := column[places]) >= 0
            ratios[i, places[kept]], coverage[i, places[kept]] = shares[kept], reads[kept]
    names = pd.Index(files.values(), name="sample"), _site_names(sites[order], chromosomes)
    return Counts(pd.DataFrame(ratios, *names, copy=False), pd.DataFrame(coverage, *names, copy=False))


def count_format(source: Source) -> _Format | None:
    """The format of counts that most of a table's first rows have, if any."""
    columns = source.head(range(min(len(source.names), 20)))
    rows = [" ".join(row).strip() for row in zip(*(cells[:9] for cells in columns), strict=True)]
    for known in _FORMATS:
        pattern = re.compile(known.row.replace("N", r"(?:\d[\d.,]*(?:[eE][+-]?\d+)?|NA|nan|NaN)"))
        if 2 * sum(pattern.fullmatch(row) is not None for row in rows) > len(rows):
            return known
    return None


def _read(path: Path, chromosomes: dict[str, int]) -> tuple[Any, Any, Any]:
    """Read a file's sites as sorted integer keys, with their methylated and total reads.

    A key packs a chromosome's code and a position. New chromosomes are added to `chromosomes`.
    """
    blocks = (block.replace(b" ", b"\t") if _SPACED.search(block) else block for block in text_blocks(path))
    source = Text(blocks, Form(header=lambda row: not any(map(is_number, row[1:3]))))
    if (known := count_format(source)) is None:
        raise ValueError(
            "It has no rows of a Bismark coverage file or cytosine report, or of a methylKit or bedMethyl "
            "file. A bedGraph of percentages alone has no counts. For beta values, use read_methylation."
        )
    if known is _COVERAGE and re.search("zero|bedgraph", path.name, re.IGNORECASE):
        known = known._replace(counts_from=0)
    floats = [known.position, known.first, known.second]
    find_decimal(source, floats)
    batches = source.batches([known.chromosome, *floats, *filter(None, [known.code])], floats)
    parts = []
    for names, places, *counts in in_order(
        partial(_parsed, batch, known, source.decimal) for batch in batches
    ):
        codes = [
            chromosomes.setdefault(_chromosome_name(name), len(chromosomes)) for name in names.dictionary
        ]
        parts.append([np.array(codes, np.int64)[names.indices] << _POSITION_BITS | places, *counts])
    keys, methylated, reads = map(np.concatenate, zip(*parts, strict=True))
    if (np.diff(keys) > 0).all():
        return keys, methylated, reads
    # A site may be listed twice, once for each strand or haplotype.
    keys, inverse = np.unique(keys, return_inverse=True)
    return keys, np.bincount(inverse, methylated), np.bincount(inverse, reads)


def _parsed(batch: Batch, known: _Format, decimal: str | None) -> tuple[Any, Any, Any, Any]:
    """A block's chromosomes as a dictionary array, its positions, and its methylated and total reads."""
    columns = batch()
    if known.code:
        is_5mc = pc.match_substring_regex(columns[-1], "^(m|5mC|C)(,|$)")
        columns = [column.filter(is_5mc) for column in columns]
    position, first, second = (numbers(column, decimal)[0].to_numpy() for column in columns[1:4])
    reads = first + second if known.pair == "methylated, unmethylated" else second
    methylated = np.rint(first * reads / 100) if known.pair == "percentage, reads" else first
    methylated = np.where(reads == 0, 0, methylated)
    whole = (
        (np.floor(position) == position) & (np.floor(reads) == reads) & (np.floor(methylated) == methylated)
    )
    valid = (
        whole & (methylated >= 0) & (methylated <= reads) & (reads < 2**31) & columns[0].is_valid().to_numpy()
    )
    valid &= (position >= 0) & (position < 2 ** (_POSITION_BITS - 1))
    if not valid.all():
        cells = [column[int(valid.argmin())].as_py() for column in columns[:4]]
        raise ValueError(
            f"The site {cells[0]}:{str(cells[1]).removesuffix('.0')} has {cells[2]} and {cells[3]} as "
            f"{known.pair}, which is no position or no count of reads. Correct or remove its line."
        )
    places = position.astype(np.int64) + 1 - known.counts_from
    return columns[0].combine_chunks().dictionary_encode(), places, methylated, reads


def _chromosome_name(chromosome: pa.Scalar) -> str:
    """Rename Ensembl's 1, X and MT to chr1, chrX and chrM, so that files of both conventions match."""
    if SUMMARY_NAME.fullmatch(name := chromosome.as_py()):
        raise ValueError(f"It has a row called {name!r}, which seems to sum up the others. Remove it.")
    return f"chr{name.removesuffix('T')}" if re.fullmatch(r"\d{1,2}|[XYM]|MT", name) else name


def _genome_order(sites: Any, chromosomes: dict[str, int]) -> Any:
    bounds = np.searchsorted(sites, np.arange(len(chromosomes) + 1) << _POSITION_BITS)
    codes = [chromosomes[name] for name in sorted(chromosomes, key=natural_order)]
    return np.concatenate([np.arange(0), *(np.arange(bounds[code], bounds[code + 1]) for code in codes)])


def _filtered(order: Any, samples: Iterator[tuple[Any, Any, Any]], least_seen: float, top: int | None) -> Any:
    """Keep the sites that at least `least_seen` samples cover, and of those the `top` most variable."""
    seen, sums, squares = np.zeros((3, len(order)))
    for places, shares, _ in samples:
        seen[places] += 1
        sums[places] += shares
        squares[places] += shares**2
    # Rounded, so that equal variances tie and the earlier site stays.
    variances = ((squares - sums**2 / seen) / np.maximum(seen - 1, 1)).round(12)
    order = order[seen[order] >= least_seen]
    return order[np.sort(np.argsort(-variances[order], kind="stable")[:top])]


def _site_names(keys: Any, chromosomes: dict[str, int]) -> pd.Index:
    names = pa.array(chromosomes).take(keys >> _POSITION_BITS)
    positions = pa.array(keys & (1 << _POSITION_BITS) - 1).cast(pa.string())
    return pd.Index(pc.binary_join_element_wise(names, positions, ":").to_pandas(), name="site")
