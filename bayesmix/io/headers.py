"""Where a table starts among the first rows of a file, and what its columns are called."""

import re
from collections import Counter
from dataclasses import dataclass

import numpy as np

from bayesmix.io.cells import is_measurement, is_missing

_IDENTIFIER = re.compile(
    r"(?i:(.*[\s_.-])?id|id[\s_.-].*|(row|index|sample|subject|patient|probe)([\s_.-]?(id|names?|no\.?|number))?"
    r"|unnamed: \d+|name|#)|.*[a-z]I[dD]"
)


@dataclass(frozen=True)
class Layout:
    """The position of the first row of data, and a name for each column: "" where it has none."""

    start: int
    names: list[str]


def names_rows(name: str) -> bool:
    """Whether a column's name says that it identifies the rows."""
    return _IDENTIFIER.fullmatch(name) is not None


def usual_width(rows: list[list[str]]) -> int:
    """The commonest number of cells in a row; of equally common ones, the last to appear."""
    return Counter(len(row) for row in reversed(rows) if any(row)).most_common(1)[0][0]


def find_layout(rows: list[list[str]], header: bool | None) -> Layout:
    """Pass over titles and notes. `rows` hold stripped cells; `header` is None if it is not known."""
    width = usual_width(rows)
    filled = [i for i, row in enumerate(rows) if any(row)]
    regular = [i for i in filled if len(rows[i]) == width]
    body = [rows[i] for i in regular[len(regular) // 2 :]]
    used = [j for j in range(width) if any(row[j] for row in body)]
    numeric = [j for j in used if _is_numeric([row[j] for row in body])]

    def padded(i: int) -> list[str]:
        # R writes no name above the row names; some programs end only the data rows with a separator.
        row, lacking = rows[i], width - len(rows[i])
        if lacking == 1 and width - 1 in used and len({other[0] for other in body}) == len(body):
            return ["", *row]
        return row + [""] * lacking if any(row[width:]) else (row + [""] * lacking)[:width]

    def is_full(i: int) -> bool:
        row = padded(i)
        return len(row) == width and 4 * sum(bool(row[j]) or j == 0 for j in used) > 3 * len(used)

    def has_numbers(i: int) -> bool:
        return len(rows[i]) == width and any(is_measurement(rows[i][j]) for j in numeric)

    def has_names(i: int) -> bool:
        row = padded(i)
        cells = [row[j] for j in numeric if row[j]]
        return 2 * sum(not is_measurement(cell) and not is_missing(cell) for cell in cells) > len(cells)

    full = [i for i in filled if is_full(i) and not rows[i][0].startswith(("# ", "##"))] or regular
    # A short row above a row of names is a title, and not R's header.
    while len(full) > 1 and len(rows[full[0]]) < width and has_names(full[1]):
        del full[0]
    first = full[0]
    # Notes that happen to be as wide as the table are parted from its header by an empty row.
    for i in full[1:]:
        if not has_names(i):
            break
        if not any(rows[i - 1]):
            first = i
    if header is None:
        below = [rows[i] for i in regular if i > first]
        short = len(rows[first]) < width
        header = not numeric or short or has_names(first) or _numbers_are_names(padded(first), below, numeric)
        # Data may lie under a header that names few columns, or that is written as a comment.
        if not header and first - 1 in regular and has_names(first - 1):
            first, header = first - 1, True
        if not header and first > 0 and first - 1 not in regular and sum(map(bool, rows[first - 1])) > 1:
            raise _mismatch(rows[first - 1], width)
    if header:
        names, start = padded(first), first + 1
        if len(rows[first]) < width and not names[-1] and width - 1 in used:
            raise _mismatch(rows[first], width)
        if start < len(rows) and not "".join(rows[start]).strip("-–—"):
            start += 1
        return Layout(start, [names[0].removeprefix("# "), *names[1:]])
    return Layout(min([first, *filter(has_numbers, regular)]), [""] * width)


def _mismatch(names: list[str], width: int) -> ValueError:
    return ValueError(
        f"The header {names[:5]} has {len(names)} name(s), but the rows have {width} cells. Look for decimal "
        "commas without quotes; if that line is a title, give header=False (--no-header)."
    )


def _is_numeric(column: list[str]) -> bool:
    present = [cell for cell in column if not is_missing(cell)]
    return 2 * sum(map(is_measurement, present)) >= len(present) > 0


def _numbers_are_names(row: list[str], below: list[list[str]], numeric: list[int]) -> bool:
    """Whether a first row of numbers is a header, such as years, wavelengths or 0, 1, 2."""
    corner = not row[0] or names_rows(row[0])
    if corner and all(other[0] for other in below) and len({other[0] for other in below}) == len(below) > 0:
        numeric = [j for j in numeric if j]
    else:
        corner = False
    values = np.array([_value(row[j]) for j in numeric])
    data = np.array([[_value(other[j]) for j in numeric] for other in below]).reshape(
        len(below), len(numeric)
    )
    steps = np.diff(values)
    ordered = not np.isnan(values).any() and ((steps > 0).all() or (steps < 0).all())
    if corner and (ordered or row[0]):
        return True
    whole = (values % 1 == 0).all() and 2 * (data % 1 > 0).sum() > data.size
    if whole and values.tolist() == list(range(len(values))):
        return True
    outside = len(data) >= 10 and ((data < values).all(axis=0) | (data > values).all(axis=0)).all()
    words = any(not is_measurement(row[j]) and not is_missing(row[j]) for j in numeric)
    if words or (ordered and len(values) > 1 and (whole or outside)):
        raise ValueError(
            f"The first row, {row[:5]}, may be either column names or data. "
            "Say which, with header=True (--header) or header=False (--no-header)."
        )
    return False


def _value(cell: str) -> float:
    try:
        return float(cell.replace(",", "."))
    except ValueError:
        return np.nan
