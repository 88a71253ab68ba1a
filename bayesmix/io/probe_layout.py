"""Tell from a methylation table's first rows which way it lies, and which columns hold beta values."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from bayesmix.data.proportions import is_probe, look_like_probes
from bayesmix.io.cells import is_missing, is_number
from bayesmix.io.sources import Source

MOST_SAMPLES = 50_000
MOST_COLUMNS = 2_000_000

DETECTION = re.compile(r"detection|(^|[\W_])(det[\W_]?p(val(ue)?s?)?|p[\W_]?val(ue)?s?)($|[\W_\d])", re.I)
_INTENSITY = re.compile(r"signal([\W_]?[ab])?([\W_]\d+)?$|intensity([\W_]\d+)?$|nbeads|bead_stderr", re.I)
_ANNOTATION = re.compile(
    r"(index|chr|chrom|chromosome|seqnames|pos|position|start|end|width|strand|mapinfo|genomic.coordinate"
    r"|genes?|(gene.)?symbols?|gene.name|ucsc_\w+|relation_to_\w+|genome_build|address\w*)(\.\d+)?",
    re.I,
)
_BETA_SUFFIX = re.compile(r"[ ._](avg[ ._]beta|beta[ ._]values?)$", re.I)
_PROBE_TITLE = re.compile(
    r"(probe|cpg|site|locus|region|target|ilmn)s?[\W_]?(id|name)?|id.ref|composite.element.ref", re.I
)
_SAMPLE_TITLE = re.compile(r"(sample|patient|subject|donor)s?[\W_]?(id|name)?|geo.accession|basename", re.I)
_SITE = re.compile(r"(probe|cpg|cg|site|locus|region)[\W_]?\d+|chr\w{1,2}[\W_]\d+.*", re.I)
_SAMPLE = re.compile(r"(gsm|s|sample|patient|subject)[\W_]?\d+|tcga\W.*|x?\d{10,12}_r\d\dc\d\d", re.I)
_FRACTION = re.compile(r"[+-]?\d*[.,]\d*[1-9]\d*(e[+-]?\d+)?", re.I)


@dataclass(frozen=True)
class Layout:
    """`columns` are the positions of the beta values and `labels` their names."""

    probes_in_rows: bool
    name_column: int | None
    columns: list[int]
    labels: list[str]
    left_out: dict[str, list[str]]


def is_fraction(cell: str) -> bool:
    return bool(_FRACTION.fullmatch(cell))


def find_layout(source: Source, probes: str | None, file_name: str) -> Layout:
    """The layout of a table, from its first rows. A lone sample without a header is named `file_name`."""
    header = source.names
    if not any(header):
        if len(header) != 2:
            raise ValueError("It has no header. Put the names of its columns above the first row.")
        header = ["probe", file_name]
    if len(header) > MOST_COLUMNS:
        raise ValueError(f"It has {len(header):,} columns, over the limit of {MOST_COLUMNS:,}. Transpose it.")
    named = probes != "rows" and look_like_probes(header)
    doubtful = [j for j, label in enumerate(header) if not (named and is_probe(label))]
    others = dict(zip(doubtful, source.head(doubtful), strict=True))
    if not any(source.head([0])):
        raise ValueError("It has no rows of values. Check its source.")
    name_column = _name_column(header, others)
    names = [] if name_column is None else others.pop(name_column)
    title = "" if name_column is None else header[name_column]
    in_rows = probes == "rows" if probes else not named and _probes_in_rows(title, names, header)

    marked = any(_BETA_SUFFIX.search(header[j]) for j in others)
    left_out: dict[str, list[str]] = {}
    dropped = {name_column}
    for j, cells in others.items():
        label = header[j]
        if DETECTION.search(label):
            reason = "detection p-values"
        elif _INTENSITY.search(label):
            reason = "intensities"
        elif named or _ANNOTATION.fullmatch(label) or _is_text(cells) or not label:
            reason = "annotation"
        elif marked and not _BETA_SUFFIX.search(label) and not any(map(is_fraction, cells)):
            reason = "other quantities"
        else:
            continue
        if not label and any(map(is_fraction, cells)):
            raise ValueError(f"Column {j + 1} holds values but has no name. Name it in the header.")
        dropped.add(j)
        if label or any(cells):
            left_out.setdefault(reason, []).append(label)
    columns = [j for j in range(len(header)) if j not in dropped]
    if not columns:
        found = " and ".join(left_out) or "names"
        raise ValueError(f"It has no column of beta values, only {found}. Use the table of beta values.")
    if in_rows and name_column is None:
        raise ValueError("It has no column of probe names. Save it with its row names.")
    if in_rows:
        check_sample_count(len(columns))
    labels = [_BETA_SUFFIX.sub("", header[j]) if marked else header[j] for j in columns]
    return Layout(in_rows, name_column, columns, labels, left_out)


def check_sample_count(count: int) -> None:
    if count > MOST_SAMPLES:
        raise ValueError(f"It has more than {MOST_SAMPLES:,} samples, which is the limit. Split it.")


def _is_text(cells: list[str]) -> bool:
    """A sample with a few spoilt cells is not text: those cells must be reported instead."""
    return not all(is_number(cell) or is_missing(cell) for cell in cells) and not any(map(is_fraction, cells))


def _name_column(header: Sequence[str], candidates: dict[int, list[str]]) -> int | None:
    plain = [j for j, cells in candidates.items() if not any(map(is_fraction, cells))]
    choices = (
        [j for j in plain if look_like_probes(candidates[j])]
        or [j for j in candidates if _PROBE_TITLE.fullmatch(header[j]) or _SAMPLE_TITLE.fullmatch(header[j])]
        or [j for j in plain if _is_text(candidates[j]) and len(set(candidates[j])) == len(candidates[j])]
        or [j for j in plain if j == 0 or _is_text(candidates[j])]
    )
    return choices[0] if choices else None


def _probes_in_rows(title: str, names: list[str], header: Sequence[str]) -> bool:
    def mostly(pattern: re.Pattern[str], texts: Sequence[str]) -> bool:
        return 2 * sum(bool(pattern.fullmatch(text)) for text in texts[:200]) > len(texts[:200])

    if look_like_probes(names) or _PROBE_TITLE.fullmatch(title):
        return True
    if _SAMPLE_TITLE.fullmatch(title):
        return False
    in_rows = mostly(_SITE, names) or mostly(_SAMPLE, header[1:])
    if in_rows != (mostly(_SITE, header[1:]) or mostly(_SAMPLE, names)):
        return in_rows
    raise ValueError(
        f"Neither its rows ({', '.join(names[:2])}) nor its columns ({', '.join(header[1:3])}) are clearly "
        'probes. Head the column of row names "probe" or "sample", or pass probes="rows" or "columns".'
    )
