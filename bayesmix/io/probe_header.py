"""Find the header among the first rows of a text file of beta values."""

from collections import Counter
from collections.abc import Callable

from bayesmix.data.proportions import is_probe
from bayesmix.io.probe_layout import (
    is_fraction,
    is_value,
    names_rows,
)

CELLS_TRIED = 100


def find_header(rows: list[list[str]], name: str) -> tuple[list[str], int]:
    """The header, as long as a row of values, and the line at which those start.

    `name` is for the one sample of a file that has no header.
    """
    places = [i for i, row in enumerate(rows) if any(row) and not (row[0][:1] == "#" and not any(row[1:]))]
    if not places:
        raise ValueError("It has no rows of values. Check its source.")
    rows = [rows[i] for i in places]
    widths = Counter(len(row) for row in rows if _holds_values(row))
    width = widths.most_common(1)[0][0] if widths else len(rows[-1])
    wide = (i for i, row in enumerate(rows) if len(row) >= width - 1 or is_probe(row[0]))
    first = next((i for i in wide if _holds_values(rows[i])), 1)
    if first >= len(rows):
        raise ValueError("It has no rows of values. Check its source.")
    # Rows of whole numbers or NA may come before the first fraction, but a header may be numbers too.
    while first > 1 and mostly(is_value, rows[first - 1][1:]):
        if not any(
            len(row) >= width - 1 and mostly(bool, row) and row[0][:1] != "#" for row in rows[: first - 1]
        ):
            break
        first -= 1
    if first == 0:
        if width == 2:
            return ["probe", name], places[0]
        raise ValueError("It has no header. Put the names of its columns above the first row.")
    header = rows[first - 1]
    header[0] = header[0].lstrip("# ")
    if first > 1 and rows[first - 2][0].lower() == "hybridization ref":
        # TCGA's legacy tables name the samples on one line and the quantities on the next.
        pairs = zip(rows[first - 2][1:], header[1:], strict=False)
        header = ["probe", *(f"{top} {low}" if "beta" in low.lower() else low for top, low in pairs)]
    return _aligned(header, [row for row in rows[first:] if len(row) == width], width), places[first]


def _holds_values(row: list[str]) -> bool:
    if len(row) < 2 or row[0].startswith(("#", "!")) or names_rows(row[0]):
        return False
    return any(map(is_fraction, row[:CELLS_TRIED])) or (
        is_probe(row[0]) and is_value(row[1]) and (bool(row[1]) or not any(row[1:]))
    )


def mostly(test: Callable[[str], bool], cells: list[str]) -> bool:
    return 2 * sum(map(test, cells[:CELLS_TRIED])) > len(cells[:CELLS_TRIED])


def _aligned(header: list[str], rows: list[list[str]], width: int) -> list[str]:
    """R leaves out the header's first cell, and a spreadsheet then pads it at the wrong end."""
    while header and not header[-1]:
        header.pop()
    filled = width
    while filled > len(header) and not any(row[filled - 1] for row in rows):
        filled -= 1
    # A last sample that is empty so far must not hide R's short header.
    could_shift = header[0] and not names_rows(header[0]) and not any(is_fraction(row[0]) for row in rows)
    if could_shift and (filled == len(header) + 1 or (filled == len(header) < width and _alike(*header[:2]))):
        header = ["", *header]
    if not filled <= len(header) <= width:
        raise ValueError(
            f"Its header ({', '.join(header[:3])}) has {len(header):,} names and its rows have {filled:,} "
            "cells. Give each column one name."
        )
    return header + [""] * (width - len(header))


def _alike(*labels: str) -> bool:
    """Whether the first label is a name like the second, rather than the heading of the row names."""
    return labels[0][:2] == labels[-1][:2] or any(map(str.isdigit, labels[0]))
