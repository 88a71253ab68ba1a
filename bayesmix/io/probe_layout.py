"""Infer from a methylation table's first rows where its probes lie, and which columns hold beta values."""

import re
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import pairwise

from bayesmix.data.proportions import is_probe, look_like_probes
from bayesmix.io.cells import is_missing, is_number
from bayesmix.io.headers import names_rows
from bayesmix.io.probe_filters import OVERSHOOT
from bayesmix.io.sources import Source

MOST_SAMPLES = 50_000
MOST_COLUMNS = 2_000_000
# Reasons for which a column is left out.
DROPPED, P_VALUES = "dropped", "detection p-values"
_OTHER = "intensities or other quantities"

DETECTION = re.compile(r"detection|(^|[\W_])(det[\W_]?p(val(ue)?s?)?|p[\W_]?val(ue)?s?)($|[\W_\d])", re.I)
# Titles settle only what the first rows cannot: a chromosome that is 1 throughout, or a column still empty.
_ANNOTATION = re.compile(
    r"(index|chr|chrom|chromosome|seqnames|width|strand|genes?|(gene.)?symbols?|gene.name|ucsc_\w+"
    r"|relation_to_\w+|address\w*)(\.\d+)?",
    re.I,
)
_BETA_TITLE = re.compile(r"(^|[ ._])(avg[ ._]beta|beta[ ._]values?)$|^(betas?|value)$", re.I)
_UNMETHYLATED = re.compile(r"un[\W_]?meth(ylated)?|signal[\W_]?a(?![a-z])|(?<![^\W_])u$", re.I)
_METHYLATED = re.compile(r"meth(ylated)?|signal[\W_]?b(?![a-z])|(?<![^\W_])m$", re.I)
_SIGNAL = re.compile(r"signals?|intensit(y|ies)", re.I)
_PROBE_TITLE = re.compile(
    r"(probe|cpg|site|locus|region|target|ilmn)s?[\W_]?(id|name)?|id.ref|composite.element.ref", re.I
)
_SAMPLE_TITLE = re.compile(r"(sample|patient|subject|donor)s?[\W_]?(id|name)?|geo.accession|basename", re.I)
_SITE = re.compile(r"(probe|cpg|cg|site|locus|region)[\W_]?\d+|chr\w{1,2}[\W_]\d+.*", re.I)
_SAMPLE = re.compile(r"(gsm|s|sample|patient|subject)[\W_]?\d+|tcga\W.*|x?\d{10,12}_r\d\dc\d\d", re.I)
_FRACTION = re.compile(r"[+-]?\d*[.,]\d*[1-9]\d*(e[+-]?\d+)?", re.I)


@dataclass(frozen=True)
class Layout:
    """The positions of a table's columns by what they hold, and the titles of those left out, by reason."""

    probes_in_rows: bool
    name_column: int | None
    columns: list[int]  # Beta values, or methylated signals if there are `unmethylated` ones.
    labels: list[str]
    unmethylated: list[int]  # This and `detection` are empty, or have a column for each of `columns`.
    detection: list[int]
    left_out: dict[str, list[str]]


def is_fraction(cell: str) -> bool:
    return bool(_FRACTION.fullmatch(cell))


def find_layout(source: Source, probes: str | None, file_name: str, drop: Collection[str]) -> Layout:
    """The layout of a table, from its first rows. A lone sample without a name is named `file_name`."""
    header = source.names
    if not any(header):
        if len(header) != 2:
            raise ValueError("It has no header. Put the names of its columns above the first row.")
        header = ["probe", "beta"]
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
    values = {j: [_value(cell) for cell in cells if is_number(cell)] for j, cells in others.items()}
    reasons = {j: "annotation" if named else _reason(header[j], others[j], values[j]) for j in others}
    if nameless := [j for j in others if not header[j] and any(map(is_fraction, others[j]))]:
        raise ValueError(f"Column {nameless[0] + 1} holds values but has no name. Name it in the header.")

    candidates = [j for j in range(len(header)) if j != name_column and not reasons.get(j)]
    labels, unmethylated = _samples(header, candidates, reasons, values)
    is_tall = len(labels) == 1 or any(label != header[j] for j, label in labels.items())
    in_rows = probes == "rows" if probes else not named and (is_tall or _probes_in_rows(title, names, header))
    if in_rows and name_column is None:
        raise ValueError("It has no column of probe names. Save it with its row names.")
    detection = [j for j in others if reasons[j] == P_VALUES]
    if in_rows and not detection:
        spare = [j for j in candidates if j not in labels and _is_small(values[j])]
        undropped = {j: label for j, label in labels.items() if label not in drop}
        detection = spare if len(spare) == len(labels) else _unnamed_p_values(labels, values)
        detection = detection or _unnamed_p_values(undropped, values)
        labels = {j: labels[j] for j in sorted(labels.keys() - detection)}
    labels = {j: label or file_name for j, label in labels.items()}
    kept = {j: label for j, label in labels.items() if label not in drop and header[j] not in drop}
    p_values = _paired(labels, header, detection) or _paired(kept, header, detection)

    left_out = {DROPPED: [name for name in (*header, *labels.values()) if name in drop]}
    used, reasons = {*labels, *unmethylated.values()}, reasons | dict.fromkeys(detection, P_VALUES)
    for j, cells in others.items():
        if j not in used and (reasons[j] == P_VALUES or header[j] not in drop) and (header[j] or any(cells)):
            left_out.setdefault(reasons[j] or _OTHER, []).append(header[j])
    check_sample_count(len(kept) * in_rows)
    signals, masks = ([pairs[j] for j in kept] if pairs else [] for pairs in (unmethylated, p_values))
    return Layout(in_rows, name_column, list(kept), list(kept.values()), signals, masks, left_out)


def _samples(
    header: list[str], candidates: list[int], reasons: dict[int, str | None], values: dict[int, list[float]]
) -> tuple[dict[int, str], dict[int, int]]:
    """Choose the columns to read, and return their samples' names by position.

    The second result, for a table of signals, maps each methylated column to its unmethylated one.
    """
    titled = {
        j: _BETA_TITLE.sub("", header[j]) for j in candidates if j in values and _BETA_TITLE.search(header[j])
    }
    if titled:
        # The other columns of these samples hold something else, whatever their range.
        own = tuple(name + sign for name in titled.values() for sign in (" ._" if name else [""]))
        rest = [j for j in candidates if not header[j].startswith(own) and any(v % 1 for v in values[j])]
        rest = [
            j
            for j in rest
            if not (_is_small(values[j]) and any(name in header[j] for name in titled.values()))
        ]
        return {j: titled.get(j, header[j]) for j in sorted({*titled, *rest})}, {}
    has_betas = any(j not in values or (values[j] and not _is_small(values[j])) for j in candidates)
    numeric = [j for j in values if values[j] and reasons[j] in ("annotation", _OTHER)]
    if not has_betas and (signals := _signals(header, numeric)):
        return signals
    # Columns on another scale stay, for the check of the range to name, unless each sample has one.
    scaled = [j for j in values if reasons[j] == _OTHER]
    whole = [j for j in numeric if header[j]]
    columns = (
        candidates if has_betas and len(candidates) <= len(scaled) else sorted(candidates + scaled) or whole
    )
    if not columns:
        found = " and ".join(sorted({*filter(None, reasons.values())})) or "names"
        raise ValueError(f"It has no column of beta values, only {found}. Use the table of beta values.")
    return {j: header[j] for j in columns}, {}


def _value(cell: str) -> float:
    """Parse a cell that `is_number` accepts, whichever its decimal mark."""
    with suppress(ValueError):
        return float(cell)
    return float(re.sub(r"[^\w.+-]|\.(?=.*\.)", "", cell.replace(",", ".").replace("−", "-")))


def _is_small(values: list[float]) -> bool:
    """Whether values are mostly as small as the detection p-values of probes that worked."""
    return 2 * sum(0 <= value <= 0.01 for value in values) >= len(values) > 0


def _reason(label: str, cells: list[str], values: list[float]) -> str | None:
    """Why a column's first cells are not beta values, or None if they may be."""
    if DETECTION.search(label):
        return P_VALUES
    if not label or _is_text(cells):
        return "annotation"
    outside = sum(abs(value - 0.5) > 0.5 + OVERSHOOT for value in values)
    if any(value % 1 for value in values):
        return _OTHER if 2 * outside >= len(values) else None
    # Whole numbers are beta values only as the 0 and 1 of few reads.
    counted = len(values) > 2 and all(b - a == 1 for a, b in pairwise(values))
    constant = len(values) >= 20 and set(values) == {1}
    large = outside > 0 and (2 * outside >= len(values) or names_rows(label))
    return "annotation" if counted or constant or large or _ANNOTATION.fullmatch(label) else None


def _signals(header: list[str], columns: Collection[int]) -> tuple[dict[int, str], dict[int, int]] | None:
    """For each column of methylated signals, the name of its sample and its column of unmethylated ones."""
    methylated: dict[str, int] = {}
    unmethylated: dict[str, int] = {}
    for j in columns:
        kind, found = (
            (_UNMETHYLATED, unmethylated) if _UNMETHYLATED.search(header[j]) else (_METHYLATED, methylated)
        )
        if words := list(kind.finditer(header[j])):
            name = header[j][: words[-1].start()] + header[j][words[-1].end() :]
            found[_SIGNAL.sub("", name).strip(" ._-:")] = j
    if not methylated or not unmethylated:
        return None
    if odd := set(methylated) ^ set(unmethylated):
        raise ValueError(f"Sample {min(odd)!r} has only one of its two signals. Add the other, or remove it.")
    return {j: name for name, j in methylated.items()}, {
        j: unmethylated[name] for name, j in methylated.items()
    }


def _unnamed_p_values(labels: dict[int, str], values: dict[int, list[float]]) -> list[int]:
    """Columns of detection p-values whose titles do not say so: every other one, or one half.

    An unmethylated sample is near 0 too. So they must also be named after their samples, or be all named
    alike, or be much nearer to 0 than any beta value from an array.
    """

    def share(j: int, limit: float) -> float:
        return sum(0 <= value <= limit for value in values[j]) / max(len(values[j]), 1)

    columns, half = list(labels), len(labels) // 2
    alternate, halves = (columns[::2], columns[1::2]), (columns[:half], columns[half:])
    for samples, found in alternate, halves, alternate[::-1], halves[::-1]:
        if len(samples) != len(found) or sum(_is_small(values[j]) for j in found) < 0.8 * half:
            continue
        pairs = list(zip(samples, found, strict=True))
        after = all(
            labels[i] in labels[j] and re.search(r"[^\W\d_]", labels[j].replace(labels[i], ""))
            for i, j in pairs
        )
        alike = half > len({re.sub(r"\.\d+$", "", labels[j]) for j in found}) == 1
        tiny = all(share(j, 1e-5) >= 0.5 and share(i, 1e-5) <= 0.05 for i, j in pairs)
        if after or alike or (tiny and half > 1 and len(values[found[0]]) >= 10):
            return found
    return []


def _paired(labels: dict[int, str], header: list[str], detection: list[int]) -> dict[int, int]:
    """Match each sample with its column of p-values, by name if possible and otherwise by order."""
    if len(labels) != len(detection):
        return {}
    in_place = dict(zip(labels, detection, strict=True))
    if all(labels[i] in header[j] for i, j in in_place.items()):
        return in_place
    longest_first = sorted(labels, key=lambda i: -len(labels[i]))
    by_name = {next((i for i in longest_first if labels[i] in header[j]), -1): j for j in detection}
    return by_name if by_name.keys() == labels.keys() else in_place


def check_sample_count(count: int) -> None:
    if count > MOST_SAMPLES:
        raise ValueError(f"It has more than {MOST_SAMPLES:,} samples, which is the limit. Split it.")


def _is_text(cells: list[str]) -> bool:
    """Whether a column is text. One with any fraction is a sample, whose bad cells must be reported."""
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
