"""Which character parts the cells of a text table, and into how many columns."""

import csv
import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from typing import Any

from bayesmix.io.cells import is_missing, is_note, is_number
from bayesmix.io.headers import COLUMNS_TRIED
from bayesmix.runtime.messages import Field, Message

_SEPARATORS = "\t;,| "
_ONE_COLUMN = "\x1f"
_LINES_VOTING = 30
_LINES_SEARCHED = 1000
# A separator is a rival if it splits this share as many lines evenly. Titles and footnotes make up the rest.
_RIVAL_SHARE = 0.7


def split(lines: Iterable[bytes], separator: str) -> Any:
    """A `csv.reader` of the lines."""
    texts: Iterable[str] = map(bytes.decode, lines)
    if separator == " ":
        # A comment's mark stays in its first cell, as it does with other separators.
        texts = (re.sub(r'^# +"?([^ "]+)"?', r'"# \1"', text.strip()) for text in texts)
    return csv.reader(texts, delimiter=separator, skipinitialspace=True)


def stripped(row: list[str]) -> list[str]:
    return list(map(str.strip, row))


def find_separator(lines: list[bytes], given: str | None, decimal: str | None) -> tuple[str, int]:
    """The separator and the number of columns that split the head's last lines into the cleanest cells.

    Later lines count more, since notes can fill most of a short file but seldom follow the table.
    """
    filled = list(islice(filter(_is_filled, lines), _LINES_SEARCHED))
    if not (sample := list(islice(filter(_is_filled, reversed(lines)), _LINES_VOTING))[::-1]):
        raise ValueError("It is empty, with no rows. Export it again.")
    votes: dict[tuple[str, int], float] = defaultdict(float)
    rows: dict[tuple[str, int], list[list[str]]] = defaultdict(list)
    present = [separator for separator in _SEPARATORS if any(separator.encode() in line for line in sample)]
    for separator in given or [*present, _ONE_COLUMN]:
        with suppress(csv.Error):
            for age, row in enumerate(reversed(list(split(sample, separator)))):
                if len(row) > 1 or given or separator == _ONE_COLUMN:
                    votes[separator, len(row)] += 0.9**age * _cleanness(row, separator) + 1e-12
                    rows[separator, len(row)].append(stripped(row[:COLUMNS_TRIED]))
    ranked = sorted(votes, key=lambda key: -round(votes[key], 9))
    separators = dict.fromkeys(separator for separator, _ in ranked)
    leader, *others = [
        max((key for key in ranked if key[0] == separator), key=lambda key: key[1] * votes[key])
        for separator in separators
    ] or [(given or _ONE_COLUMN, 1)]
    least = max(2, _RIVAL_SHARE * len(rows[leader]))
    rivals = [key for key in others if key[1] > 1 and len(rows[key]) >= least]
    if rivals and leader[1] > 1:
        leader = _choose([_Reading.of(*key, rows[key], filled, sample) for key in (leader, *rivals)])
    if not given and leader == (",", 2) and _has_decimal_commas(filled, decimal):
        return _ONE_COLUMN, 1
    return leader


def _is_filled(line: bytes) -> bool:
    return bool(line.strip(b' \t\r\n,;"')) and not line.startswith((b"# ", b"##"))


def _has_decimal_commas(lines: list[bytes], decimal: str | None) -> bool:
    """Whether lines of numbers in at most two pieces are one column, as a header of one cell would show."""
    above, numbers = [line.decode().strip() for line in lines], []
    while above and is_note(above[-1:]):
        above.pop()
    while above and (re.fullmatch(r"-?\d+(,\d+)?", above[-1]) or is_missing(above[-1])):
        numbers.append(above.pop())
    if decimal == "." or any(re.match(r"-?[\d.]+,", text) for text in above):
        return False
    if above:
        return bool(numbers) and ("," not in above[-1] or decimal == ",")
    # Two columns of whole numbers seldom have signs in the first alone, or leading zeros in the second.
    if not decimal and (odd := next((text for text in numbers if re.match(r"-\d+,|\d+,0\d", text)), None)):
        cause = f"The line {odd!r} may be one number or two. Say whether the decimal mark is a comma, with "
        raise ValueError(Message(cause, Field("decimal"), "."))
    return decimal == ","


@dataclass(frozen=True)
class _Reading:
    """What one separator makes of a file whose lines another splits evenly too."""

    separator: str
    width: int
    rows: list[list[str]]  # The last rows of that width.
    start: int  # The line on which the table starts.
    has_names: bool  # Whether it starts with words above numbers.
    tears_quotes: bool

    @classmethod
    def of(
        cls, separator: str, width: int, rows: list[list[str]], lines: list[bytes], sample: list[bytes]
    ) -> "_Reading":
        reader, head, start = split(lines, separator), [], 0
        with suppress(csv.Error):
            head = [(reader.line_num, row) for row in reader]
        widths = [len(row) for _, row in head]
        top = next((i for i in range(len(head)) if widths[i : i + 2] == [width, width]), None)
        has_names = False
        if top is not None:
            top -= top > 0 and widths[top - 1] == width - 1 > 1  # R writes no name above the row names.
            start, first = head[top][0], stripped(head[top][1][:COLUMNS_TRIED])
            pieces = (piece for cell in first for piece in re.split(r"[\t;,|]", cell))
            has_names = not any(map(is_number, pieces)) and any(any(map(is_number, row)) for row in rows)
        mark = re.escape(separator)
        quoted = rf'(?:^|(?<={mark})) *"(?:[^"]|"")*" *(?={mark}|$)'
        text = b"".join([*lines[start - 1 : start], *sample]).decode().replace("\r", "")
        tears = '"' in re.sub(quoted, "", text, flags=re.MULTILINE)
        return cls(separator, width, rows, start or len(lines), has_names, tears)

    @property
    def fractions_per_row(self) -> float:
        return sum(_is_fraction(cell) for row in self.rows for cell in row) / len(self.rows)

    def buries_numbers(self, others: Iterable["_Reading"]) -> bool:
        """Whether a cell of text holds a number that one of the `others` would set free."""
        marks = [other.separator for other in others if other is not self]
        texts = (cell for row in self.rows for cell in row if not is_number(cell))
        return any(is_number(piece.strip()) for cell in texts for mark in marks for piece in cell.split(mark))


def _choose(readings: list[_Reading]) -> tuple[str, int]:
    """Decide between separators that all split the lines evenly, which come with the cleanest first."""

    def prefer(test: Callable[[_Reading], bool]) -> None:
        readings[:] = [reading for reading in readings if test(reading)] or readings

    prefer(lambda reading: not reading.tears_quotes)
    prefer(lambda reading: reading.has_names)
    if not readings[0].has_names:
        prefer(lambda reading: reading.start == min(other.start for other in readings))
    prefer(lambda reading: not reading.buries_numbers(readings))
    if readings[0].buries_numbers(readings):
        # Text seldom holds a tab, and names often hold spaces.
        prefer(lambda reading: reading.separator == "\t")
        prefer(lambda reading: reading.separator != " " or not reading.has_names)
        most = max(reading.fractions_per_row for reading in readings)
        prefer(lambda reading: reading.fractions_per_row > most - 1.5)
        if len(readings) > 1:
            ways = " or at ".join(f"{r.separator!r} into {r.rows[0][:4]}" for r in readings[:2])
            raise ValueError(Message(f"Its lines split at {ways}. Say which, with ", Field("separator"), "."))
    return readings[0].separator, readings[0].width


def _is_fraction(cell: str) -> bool:
    return is_number(cell) and not cell.lstrip("+-").isdecimal()


def _cleanness(row: list[str], separator: str) -> float:
    """How much a row that was split at `separator` looks like the cells of a table."""
    cells = stripped(row[:COLUMNS_TRIED])
    scores = [1.5 if is_number(cell) else _plainness(cell.replace(separator, "_")) for cell in cells]
    # Notes are single cells, or words parted by spaces with a whole number here and there.
    if len(cells) == 1 and 1.5 not in scores:
        return 0.2 * scores[0]
    if separator != " ":
        return sum(scores) / max(len(cells), 1)
    has_fractions = any(is_number(cell) and not cell.isdecimal() for cell in cells)
    weight = 0.8 if has_fractions or 2 * scores.count(1.5) > len(cells) else 0.3 if 1.5 in scores else 0.15
    return weight * sum(scores) / len(cells)


def _plainness(cell: str) -> float:
    """0 for text that seems to be several cells, 1 for text with no other separator, and 0.6 between."""
    pieces = re.split(r"[;|]|,(?! \D)", cell)
    is_several = re.search(r'\t|"|\d[.,]\d+ +\S*\d|\S +-?\d+[.,]\d', cell)
    return 0 if is_several else 1 if len(pieces) == 1 else 0.6 * (not any(map(is_number, stripped(pieces))))
