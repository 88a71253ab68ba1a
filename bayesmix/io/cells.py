"""Cells as people type them: missing values, decimal marks, and numbers with something wrong."""

import re
from collections.abc import Iterable

import pyarrow as pa
import pyarrow.compute as pc

MISSING = ("", "na", "n/a", "n.a.", "#n/a", "#na", "<na>", "nan", "-nan", "null", "none", "missing")
MISSING_SIGNS = (".", "?", "-", "--", "–", "—")

_EXPONENT = r"(?:[eE][+-]?[0-9]+)?"
# A measurement however it is written, such as 1.5, <0.5, (3), $4 or 12 mg, but no date and no name.
_MEASUREMENT = (
    r"[<>≤≥~=($€£+−\s-]*(?:[0-9]+(?:[.,'   ][0-9]{3})*(?:[.,][0-9]*)?|[.,][0-9]+)"
    + _EXPONENT
    + r"(?:[%)*$€£\s-]*| [^0-9 ]{1,8})"
)
# 1,234 and 1.234 may be either a thousand or one.
_EITHER_MARK = re.compile(r"[+−-]?[1-9][0-9]{0,2}([.,])[0-9]{3}")
_LAST_MARK = re.compile(r"[+−-]?(?:[0-9]*|[0-9.]+(?=,)|[0-9,]+(?=\.))([.,])[0-9]+" + _EXPONENT)


def is_missing(cell: str) -> bool:
    return cell.lower() in MISSING or cell in MISSING_SIGNS


def is_measurement(cell: str) -> bool:
    return re.fullmatch(_MEASUREMENT, cell) is not None


def decimal_mark(cells: Iterable[str], separator: str | None) -> str | None:
    """The mark that most of the telling cells use, or None if none tells."""
    votes, doubtful = {".": 0, ",": 0}, {}
    for cell in cells:
        if either := _EITHER_MARK.fullmatch(cell):
            doubtful[either[1]] = cell
        elif last := _LAST_MARK.fullmatch(cell):
            votes[last[1]] += 1
    if any(votes.values()):
        return "," if votes[","] > votes["."] else "."
    usual = "," if separator == ";" else "."
    if example := doubtful.get("." if usual == "," else ","):
        raise ValueError(
            f"{example!r} may be a number near {example[:-4]} or a thousand times that. Say whether the "
            "decimal mark is a point or a comma, with decimal= (--decimal)."
        )
    return usual if doubtful else None


def numbers(cells: pa.ChunkedArray, mark: str | None) -> tuple[pa.ChunkedArray, pa.ChunkedArray | None]:
    """A column of text as float64, and which cells are neither a number nor missing, if any are."""
    try:
        if mark != ",":
            return pc.cast(cells, pa.float64()), None
        if not pc.any(pc.match_substring(cells, ".")).as_py():
            return pc.cast(pc.replace_substring(cells, ",", "."), pa.float64()), None
    except pa.ArrowInvalid:
        pass
    cells = pc.utf8_trim_whitespace(cells)
    present = pc.invert(pc.is_in(pc.utf8_lower(cells), pa.array(MISSING + MISSING_SIGNS)))
    point = "\\" + (mark or ".")
    between = "['   " + {".": ",", ",": ".", None: ""}[mark] + "]"
    whole = f"(?:[0-9]+|[1-9][0-9]{{0,2}}(?:{between}[0-9]{{3}})+)"
    number = f"(?i)^[+−-]?(?:(?:{whole}(?:{point}[0-9]*)?|{point}[0-9]+){_EXPONENT}|inf|infinity)$"
    valid = pc.match_substring_regex(cells, number)
    plain = pc.replace_substring_regex(pc.if_else(valid, cells, None), between, "")
    plain = pc.replace_substring(pc.replace_substring(plain, ",", "."), "−", "-")
    stray = pc.and_(present, pc.invert(valid)).fill_null(False)
    return pc.cast(plain, pa.float64()), stray if pc.any(stray).as_py() else None


def mostly_measurements(cells: pa.ChunkedArray) -> bool:
    """Whether half of the cells that are present, or half of their different values, are measurements."""
    values, counts = pc.value_counts(pc.utf8_trim_whitespace(cells.drop_null())).flatten()
    present = pc.invert(pc.is_in(pc.utf8_lower(values), pa.array(MISSING + MISSING_SIGNS)))
    counts = counts.filter(present).to_numpy()
    measured = pc.match_substring_regex(values.filter(present), f"^(?:{_MEASUREMENT})$")
    measured = measured.to_numpy(zero_copy_only=False)
    return bool(measured.any() and (2 * counts[measured].sum() >= counts.sum() or measured.mean() > 0.5))
