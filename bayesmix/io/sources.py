"""The cells of a text file, a workbook or a Parquet file, under their columns' names."""

import bz2
import csv
import gzip
import lzma
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.csv

from bayesmix.io.headers import find_layout, usual_width
from bayesmix.runtime.notices import warn

MAX_BYTES = 4 * 2**30
MAX_COLUMNS = 100_000
WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
PARQUET = (".parquet", ".pq")

OPENERS: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252")
_NO_SEPARATOR = "\x1f"
_HEAD_ROWS = 200
_HEAD_CELLS = 200_000


@dataclass(frozen=True)
class Cells:
    """Columns of text, or of floats where the file says so; "" names a column that has no name."""

    names: list[str]
    columns: list[pa.ChunkedArray]
    separator: str | None = None
    decimal: str | None = None


def check_size(n_bytes: int = 0, n_columns: int = 0) -> None:
    if n_bytes > MAX_BYTES:
        raise ValueError(f"It holds over {MAX_BYTES / 2**30:g} GB, the most that is read. Use a sample.")
    if n_columns > MAX_COLUMNS:
        raise ValueError(
            f"It has {n_columns:,} columns, and at most {MAX_COLUMNS:,} are read. Is it transposed?"
        )


def from_text(path: Path, header: bool | None, separator: str | None, encoding: str | None) -> Cells:
    """Delimited text, which may be compressed."""
    text = _decoded(path, encoding).removeprefix("\ufeff").replace("\0", "")
    if hint := re.match(r'"?sep=(.)"?[\r\n]', text):
        text, separator = text[hint.end() - 1 :], separator or hint[1]
    lines = _first_lines(text)
    if not any(line.strip(" \t\r\n,;") for line in lines):
        raise ValueError("It is empty. Export it again.")
    separator = separator or sniffed_separator(lines)
    if separator == " ":
        text = re.sub(r"(?m)^# |^ +| +(?= |\r?$)", "", text)
        lines = _first_lines(text)
    rows, starts = _split(lines, separator)
    check_size(n_columns=max(map(len, rows)))
    layout = find_layout(rows, header)
    start = starts[layout.start]
    body = text[sum(map(len, lines[:start])) :].encode()
    del text
    return Cells(layout.names, _parsed(body, separator, len(layout.names), lines), separator)


def from_workbook(path: Path, header: bool | None, sheet: str | None) -> Cells:
    """One sheet of an Excel or OpenDocument workbook: by default the largest."""
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        with CalamineWorkbook.from_path(path) as book:
            names = book.sheet_names
            if sheet is not None and sheet not in names:
                raise ValueError(f"It has no sheet {sheet!r}. Choose from {names}.")
            sheets = [
                book.get_sheet_by_name(name, load_merged_cells=False)
                for name in names
                if sheet in (None, name)
            ]
            largest = max(sheets, key=lambda found: found.height * found.width)
            cells = largest.to_python()
    except CalamineError as error:
        raise ValueError(f"It is not a whole workbook ({error}). Save it again.") from None
    rows = [
        [str(int(c) if isinstance(c, float) and c.is_integer() else c).strip() for c in row] for row in cells
    ]
    if not any(map(any, rows[:_HEAD_ROWS])):
        raise ValueError("It is empty. Export it again.")
    if sum(found.height > 0 for found in sheets) > 1:
        message = f"{path.name} has the sheets {names}, and {largest.name!r} was read."
        warn(f"{message} Choose with sheet= (--sheet).")
    layout = find_layout(rows[:_HEAD_ROWS], header)
    columns = [pa.chunked_array([column], pa.string()) for column in zip(*rows[layout.start :], strict=True)]
    # Stored numbers were spelled with a point above, whatever the workbook's language.
    stored = any(isinstance(cell, float) and cell % 1 > 0 for row in cells for cell in row)
    return Cells(layout.names, columns, decimal="." if stored else None)


def from_parquet(path: Path) -> Cells:
    """A Parquet file, with the index that pandas stored in it as the first columns."""
    import pyarrow.parquet

    size = pyarrow.parquet.read_metadata(path)
    check_size(8 * size.num_rows * size.num_columns, size.num_columns)
    frame = pd.read_parquet(path, dtype_backend="pyarrow")
    names, columns = [str(name) for name in frame], [column for _, column in frame.items()]
    if not frame.index.equals(pd.RangeIndex(len(frame))) or frame.index.name is not None:
        names[:0] = ["" if name is None else str(name) for name in frame.index.names]
        columns[:0] = [column for _, column in frame.index.to_frame().items()]
    typed = [column if column.dtype.kind == "f" else column.astype("string") for column in columns]
    return Cells(names, [pa.chunked_array(pa.table({"": column})[0]) for column in typed])


def _decoded(path: Path, encoding: str | None) -> str:
    import chardet

    blocks = []
    with OPENERS.get(path.suffix.lower(), open)(path, "rb") as file:
        while block := file.read(2**24):
            blocks.append(block)
            check_size(sum(map(len, blocks)))
    data = b"".join(blocks)
    del blocks
    encoding = (
        encoding or chardet.detect(data, max_bytes=len(data) + 1, include_encodings=ENCODINGS)["encoding"]
    )
    try:
        return data.decode(encoding or "utf-8")
    except (UnicodeDecodeError, LookupError):
        raise ValueError(
            f"It is not text in the encoding {encoding or 'utf-8'}. Save it as UTF-8 CSV, Excel (.xlsx) or "
            "Parquet, or give encoding= (--encoding)."
        ) from None


def _first_lines(text: str) -> list[str]:
    lines: list[str] = []
    for line in re.finditer(r"[^\r\n]*(?:\r\n|\r|\n)|[^\r\n]+", text):
        if len(lines) == _HEAD_ROWS or (len(lines) >= 20 and line.start() > 8 * _HEAD_CELLS):
            break
        lines.append(line[0])
    return lines


def sniffed_separator(lines: list[str]) -> str:
    """What parts the cells of a file's first lines."""
    from clevercsv import Detector

    sample = [line.strip("\r\n") for line in lines if line.strip()][-30:]
    if max(map(len, sample)) > 5000:
        # Lines cut to one length would differ in their cells, so very wide ones are judged singly.
        sample = [sample[-1][:5000].replace('"', "")]
    dialect = Detector().detect("\n".join(sample), delimiters=list(",;\t| "))
    if dialect is None:
        raise ValueError("What separates its cells is unclear. Give separator= (--separator).")
    separator = dialect.delimiter or _NO_SEPARATOR
    rows = [row for row in _split(lines, separator)[0] if any(row)]
    # One column with decimal commas has a one-cell header over numbers in at most two pieces.
    split_numbers = separator == "," and len(rows[0]) == 1 and len(rows) > 1
    split_numbers &= all(re.fullmatch(r"-?\d+(,\d+)?|NA", ",".join(row)) for row in rows[1:])
    return _NO_SEPARATOR if split_numbers or not rows or usual_width(rows) == 1 else separator


def _split(lines: list[str], separator: str) -> tuple[list[list[str]], list[int]]:
    """The rows' stripped cells, and the line that each starts on."""
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=separator != " ")
    rows, starts = [], [0]
    try:
        for row in reader:
            rows.append([cell.strip() for cell in row])
            starts.append(reader.line_num)
    except csv.Error as error:
        raise ValueError(f"Line {reader.line_num} cannot be split ({error}). Check its quotes.") from None
    return rows, starts


def _parsed(body: bytes, separator: str, width: int, lines: list[str]) -> list[pa.ChunkedArray]:
    if not body or body.isspace():
        raise ValueError("It has column names but no rows. Export it again.")
    ragged = []

    def on_ragged(row: Any) -> str:
        if not row.text.strip(separator + ' \t"'):
            return "skip"
        ragged.append(row)
        return "error"

    names = [str(j) for j in range(width)]
    try:
        table = pyarrow.csv.read_csv(
            pa.BufferReader(body),
            # One thread meets the first bad row first; a block must hold whole rows.
            pyarrow.csv.ReadOptions(
                column_names=names, use_threads=False, block_size=max(2**24, 200 * max(map(len, lines)))
            ),
            pyarrow.csv.ParseOptions(
                delimiter=separator, newlines_in_values=True, invalid_row_handler=on_ragged
            ),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.string()), null_values=[""], strings_can_be_null=True
            ),
        )
    except pa.ArrowInvalid:
        if not ragged:
            raise
        raise ValueError(
            f"The line {ragged[0].text[:60]!r} has {ragged[0].actual_columns} cell(s) where the table has "
            f"{width}. Remove it if it is a note, or check its separators and quotes."
        ) from None
    last = table[-1][-1].as_py() if len(table) else None
    if last and re.search(r"[\r\n]", last) and not body.rstrip().endswith(b'"'):
        raise ValueError(f"The quote before {last[:30]!r} is never closed. Close or remove it.")
    return table.columns
