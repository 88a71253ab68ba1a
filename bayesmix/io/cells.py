"""Cells as people type them: missing values, decimal marks, and numbers with something wrong."""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import reduce
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from bayesmix.runtime.messages import Field, Message

MISSING = ("", "na", "n/a", "n.a.", "#n/a", "#na", "<na>", "nan", "-nan", "null", "none", "missing")
MISSING_SIGNS = (".", "?", "-", "--", "–", "—")
# The usual spellings, which Arrow can match as it parses.
NULLS = sorted({*MISSING, *MISSING_SIGNS, *map(str.upper, MISSING), "NaN", "None", "Null"})

COMMENTS = ("# ", "##")

_ENOUGH_VOTES = 200
_EXPONENT = r"(?:[eE][+-]?[0-9]+)?"
# A measurement however it is written, such as 1.5, <0.5, (3), $4 or 12 mg, but no date and no name.
_MEASUREMENT = (
    r"[<>≤≥~=($€£+−\s-]*(?:[0-9]+(?:[.,'   ][0-9]{3})*(?:[.,][0-9]*)?|[.,][0-9]+)"
    + _EXPONENT
    + r"(?:[%)*$€£\s-]*| [^0-9 ]{1,8})"
)
_NUMBER = re.compile(
    r"[+−-]?(([0-9]+([.,'\xa0\u202f][0-9]{3})*([.,][0-9]*)?|[.,][0-9]+)(e[+-]?[0-9]+)?%?|inf)", re.I
)
_PROSE = re.compile(r"^[#*†‡©(\[]|:(\s|$)| = |^(\S+\s+){3}")
# 1,234 and 1.234 may be either a thousand or one.
_EITHER_MARK = re.compile(r"[+−-]?[1-9][0-9]{0,2}([.,])[0-9]{3}")
_LAST_MARK = re.compile(r"[+−-]?(?:[0-9]*|[0-9.]+(?=,)|[0-9,]+(?=\.))([.,])[0-9]+" + _EXPONENT)


def is_missing(cell: str) -> bool:
    return cell.lower() in MISSING or cell in MISSING_SIGNS


def is_number(cell: str) -> bool:
    return _NUMBER.fullmatch(cell) is not None


def is_note(row: Sequence[str]) -> bool:
    """Whether a row that does not fill the table is a comment, a source or a footnote."""
    prose = _PROSE.search(row[0]) and not any("\n" in cell for cell in row)
    return row[0].startswith(COMMENTS) or bool(prose and sum(map(is_number, row)) <= (":" in row[0]))


def is_measurement(cell: str) -> bool:
    return re.fullmatch(_MEASUREMENT, cell) is not None


def decimal_mark(cells: Iterable[str], separator: str | None) -> str | None:
    """Return the decimal mark of most unambiguous cells, or None if no cell has one.

    A cell such as "1,234" is ambiguous. If all are, the mark that usually goes with `separator` is
    assumed.
    """
    votes, doubtful = {".": 0, ",": 0}, {}
    for cell in cells:
        if either := _EITHER_MARK.fullmatch(cell):
            doubtful[either[1]] = cell
        elif last := _LAST_MARK.fullmatch(cell):
            votes[last[1]] += 1
            if votes[last[1]] == _ENOUGH_VOTES:
                break
    if any(votes.values()):
        return "," if votes[","] > votes["."] else "."
    usual = "," if separator == ";" else "."
    if example := doubtful.get("." if usual == "," else ","):
        raise ValueError(
            Message(
                f"{example!r} may be a number near {example[:-4]} or a thousand times that. Say whether "
                "the decimal mark is a point or a comma, with ",
                Field("decimal"),
                ".",
            )
        )
    return usual if doubtful else None


def numbers(cells: Any, mark: str | None) -> tuple[Any, int | None]:
    """Parse a column as float64, and find the first cell that is neither a number nor missing."""
    if pa.types.is_floating(cells.type):
        return cells, None
    cells = pc.if_else(pc.is_in(cells, pa.array(NULLS)), None, cells)
    with suppress(pa.ArrowInvalid):
        if mark != ",":
            return pc.cast(cells, pa.float64()), None
        if not pc.any(pc.match_substring(cells, ".")).as_py():
            return pc.cast(pc.replace_substring(cells, ",", "."), pa.float64()), None
    present = pc.invert(pc.is_in(pc.utf8_lower(cells), pa.array(MISSING + MISSING_SIGNS)))
    point = "\\" + (mark or ".")
    between = "[' \xa0\u202f" + {".": ",", ",": ".", None: ""}[mark] + "]"
    whole = f"(?:[0-9]+|[1-9][0-9]{{0,2}}(?:{between}[0-9]{{3}})+)"
    number = f"(?i)^[+−-]?(?:(?:{whole}(?:{point}[0-9]*)?|{point}[0-9]+){_EXPONENT}|inf|infinity)$"
    valid = pc.match_substring_regex(cells, number)
    plain = pc.replace_substring_regex(pc.if_else(valid, cells, None), between, "")
    plain = pc.replace_substring(pc.replace_substring(plain, ",", "."), "−", "-")
    stray = pc.index(pc.and_(present, pc.invert(valid)), True).as_py()
    return pc.cast(plain, pa.float64()), None if stray < 0 else stray


def mostly_measurements(cells: pa.ChunkedArray) -> bool:
    """Whether half of the cells that are present, or half of their different values, are measurements."""
    values, counts = pc.value_counts(cells.drop_null()).flatten()
    present = pc.invert(pc.is_in(pc.utf8_lower(values), pa.array(MISSING + MISSING_SIGNS)))
    counts = counts.filter(present).to_numpy()
    measured = pc.match_substring_regex(values.filter(present), f"^(?:{_MEASUREMENT})$")
    measured = measured.to_numpy(zero_copy_only=False)
    return bool(measured.any() and (2 * counts[measured].sum() >= counts.sum() or measured.mean() > 0.5))


def as_cells(column: Any) -> pa.ChunkedArray:
    """A typed column as float64 if it holds fractions, and otherwise as `trimmed` text."""
    kind = column.type.value_type if pa.types.is_dictionary(column.type) else column.type
    column = pa.chunked_array([column] if isinstance(column, pa.Array) else column).cast(kind)
    if pa.types.is_floating(kind) or pa.types.is_decimal(kind):
        return column.cast(pa.float64())
    if pa.types.is_temporal(kind):
        column = pa.table({"": column.to_pandas().astype("str")})[0]
    elif not pa.types.is_integer(kind) and kind not in (pa.string(), pa.large_string(), pa.string_view()):
        values = column.to_pylist()
        texts = [v if v is None else v.hex() if isinstance(v, bytes) else str(v) for v in values]
        column = pa.chunked_array([texts], pa.string())
    return trimmed(column.cast(pa.string()))


def trimmed(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    """Text without surrounding spaces, and null where nothing is left. Floats are left as they are."""
    if pa.types.is_floating(cells.type):
        return cells
    cells = pc.utf8_trim_whitespace(cells)
    empty = pc.equal(cells, "")
    return pc.if_else(empty, None, cells) if pc.any(empty).as_py() else cells


def blank_rows(columns: list[Any]) -> Any:
    """Which rows are null in every column, or None if none is."""
    blank = reduce(pc.and_, map(pc.is_null, columns)) if all(c.null_count for c in columns) else None
    return blank if blank is not None and pc.any(blank).as_py() else None


def without_blanks(columns: list[Any]) -> list[Any]:
    """Drop empty rows, and the footnotes that a spreadsheet keeps in its first column."""
    if (blank := blank_rows(columns)) is not None:
        columns = [column.filter(pc.invert(blank)) for column in columns]
    end = len(columns[0])
    while end and is_note([str(columns[0][end - 1])]) and not any(c[end - 1].is_valid for c in columns[1:]):
        end -= 1
    # If the rows above start with prose too, these are rows whose values are all missing.
    is_prose = is_note([str(columns[0][end - 1])]) if end else len(columns) == 1
    return columns if is_prose else [column[:end] for column in columns]
