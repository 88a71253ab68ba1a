"""Where a table starts among the first rows of a file, and what its columns are called."""

import re
from collections.abc import Callable, Iterable

import numpy as np

from bayesmix.data.proportions import look_like_probes
from bayesmix.io.cells import COMMENTS, is_measurement, is_missing, is_note
from bayesmix.runtime.messages import Field, Message

HEAD_ROWS = 200
COLUMNS_TRIED = 100

_IDENTIFIER = re.compile(
    r"(?i:(.*[\s_.-])?id|id[\s_.-].*|(row|index|sample|subject|patient|probe)([\s_.-]?(id|names?|no\.?|number))?"
    r"|unnamed: \d+|name|#)|.*[a-z]I[dD]"
)

# Whether a row names the columns: known, to be found out, or told by a test of the table's first row.
type Header = bool | Callable[[list[str]], bool] | None


def names_rows(name: str) -> bool:
    """Whether a column's name says that it identifies the rows."""
    return _IDENTIFIER.fullmatch(name) is not None


def first_rows(rows: Iterable[list[str]], width: int) -> list[list[str]]:
    """Collect any notes above a table of `width` columns, and enough rows to infer the columns' types."""
    head, wanted = [], HEAD_ROWS
    for row in rows:
        head.append(row)
        if not (wanted := wanted - (len(row) == width and any(row[1:] or row) and not is_note(row[:9]))):
            break
    return head


def find_layout(rows: list[list[str]], width: int, header: Header) -> tuple[int, list[str]]:
    """Return the position of the first row of data, and each column's name, or "" if it has none."""
    filled = [i for i, row in enumerate(rows) if any(row)]
    regular = [i for i in filled if len(rows[i]) == width]
    if not regular:
        raise ValueError("Its rows differ in their number of cells. Check its separators and quotes.")
    data = [i for i in regular if any(map(is_measurement, rows[i][:COLUMNS_TRIED]))] or regular
    body = [rows[i] for i in data[len(data) // 2 :]]
    used = [j for j in sorted({*range(min(width, COLUMNS_TRIED)), width - 1}) if any(row[j] for row in body)]
    numeric = [j for j in used if _is_numeric([row[j] for row in body])]
    keys = [row[0] for row in body]

    def padded(i: int) -> list[str]:
        # R writes no name above the row names, and a spreadsheet then pads that header at the wrong end.
        # But some programs end only the data rows with a separator.
        row, lacking = rows[i], width - len(rows[i])
        if len(set(keys)) == len(keys) and (lacking == 1 or (lacking == 0 and not row[-1])):
            named = row[0] and not names_rows(row[0]) and 0 not in numeric and i < data[0]
            alike = named and (row[0][:2] == row[:2][-1][:2] or any(map(str.isdigit, row[0])))
            shifted = alike or (named and look_like_probes(keys))
            if (lacking or shifted) if width - 1 in used else (lacking and alike):
                return ["", *row][:width]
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

    full = [i for i in filled if is_full(i) and not rows[i][0].startswith(COMMENTS)] or regular
    # A short row above a row of names is a title, and not R's header.
    titles = {i for i in full if len(rows[i]) < width or (width == 1 and is_note(rows[i]))}
    while len(full) > 1 and full[0] in titles and has_names(full[1]):
        del full[0]
    first = full[0]
    # Notes that happen to be as wide as the table are parted from its header by an empty row.
    for i in full[1:]:
        if not has_names(i) and not is_note(rows[i]):
            break
        if has_names(i) and not any(rows[i - 1]):
            first = i
    if header is None or callable(header):
        below = [rows[i] for i in regular if i > first]
        if header is None:
            header = not numeric or has_names(first) or len(rows[first]) < width
            header = header or _numbers_are_names(padded(first), below, numeric)
        else:
            header = len(rows[first]) < width or header(rows[first])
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
        if start < len(rows) and len(rows[start]) == width and names[0].lower() == "hybridization ref":
            # TCGA's legacy tables name the samples on one line and the quantities on the next.
            names, start = [f"{top} {low}" for top, low in zip(names, rows[start], strict=True)], start + 1
        return start, [names[0].removeprefix("# "), *names[1:]]
    return min([first, *filter(has_numbers, regular)]), [""] * width


def _mismatch(names: list[str], width: int) -> ValueError:
    cause = f"The header {names[:5]} has {len(names)} name(s), but the rows have {width} cells. "
    remedy = "Look for decimal commas without quotes; if that line is a title, give "
    return ValueError(Message(cause, remedy, Field("header", False), "."))


def _is_numeric(column: list[str]) -> bool:
    present = [cell for cell in column if not is_missing(cell)]
    return 2 * sum(map(is_measurement, present)) >= len(present) > 0


def _numbers_are_names(row: list[str], below: list[list[str]], numeric: list[int]) -> bool:
    """Whether a first row of numbers is a header, such as years, wavelengths or 0, 1, 2."""
    keys = [other[0] for other in below]
    corner = (not row[0] or names_rows(row[0])) and all(keys) and len(set(keys)) == len(keys) > 0
    numeric = [j for j in numeric if j or not corner]
    table = np.array([[_value(other[j]) for j in numeric] for other in (row, *below)])
    values, data = table[0], table[1:]
    steps = np.diff(values)
    ordered = not np.isnan(values).any() and ((steps > 0).all() or (steps < 0).all())
    if corner and (ordered or row[0]):
        return True
    whole = (values % 1 == 0).all() and 2 * (data % 1 > 0).sum() > data.size
    counted = whole and [row[j] for j in numeric] == [str(j) for j in range(len(numeric))]
    if counted and (len(numeric) > 1 or len(row) == 1):
        return True
    outside = len(data) >= 10 and ((data < values).all(axis=0) | (data > values).all(axis=0)).all()
    words = any(not is_measurement(row[j]) and not is_missing(row[j]) for j in numeric)
    if words or counted or (ordered and len(values) > 1 and (whole or outside)):
        cause = f"The first row, {row[:5]}, may be either column names or data. Say which, with "
        raise ValueError(Message(cause, Field("header", True), " or ", Field("header", False), "."))
    return False


def _value(cell: str) -> float:
    try:
        return float(cell.replace(",", "."))
    except ValueError:
        return np.nan
