"""Serve a methylation file as blocks of probes, whatever its format and whichever way it lies."""

import csv
import io
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from itertools import batched, chain, filterfalse
from pathlib import Path
from tempfile import SpooledTemporaryFile
from typing import Any, NamedTuple, TextIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as arrow_csv
import pyarrow.parquet as parquet

from bayesmix.data.proportions import is_probe, look_like_probes
from bayesmix.io.cells import MISSING, MISSING_SIGNS, numbers
from bayesmix.io.probe_layout import (
    DETECTION,
    Layout,
    check_sample_count,
    find_layout,
    is_fraction,
    is_value,
    names_rows,
)
from bayesmix.io.sources import sniffed_separator
from bayesmix.io.unpacking import open_text
from bayesmix.runtime.arrays import Floats
from bayesmix.runtime.progress import progress

LONGEST_LINE = 1 << 27
BLOCK_CELLS = 1 << 18
_HEAD_LINES, _HEAD_CHARACTERS = 200, 1 << 20
_CELLS_TRIED = 100
_NULLS = sorted({*MISSING, *MISSING_SIGNS, *map(str.upper, MISSING), "NaN", "None", "Null"})
_GEO_BEGIN, _GEO_END = "!series_matrix_table_begin", "!series_matrix_table_end"


class Block(NamedTuple):
    probes: pa.Array
    values: Floats  # (samples, probes)


class Source(NamedTuple):
    """Each of `tasks` makes the next block, and may run on any thread."""

    samples: list[str]
    left_out: dict[str, list[str]]
    tasks: Iterator[Callable[[], Block]]


def parquet_source(path: Path, probes: str | None) -> Source:
    file = parquet.ParquetFile(path, pre_buffer=False, buffer_size=1 << 16)
    fields = file.schema_arrow.names
    if not file.metadata.num_rows:
        raise ValueError("It has no rows. Check the step that wrote it.")
    # pandas writes its index last, under a made-up name if it has none.
    stored = (file.schema_arrow.pandas_metadata or {}).get("index_columns", [])
    index = [name for name in stored if name in fields]
    fields = index + [name for name in fields if name not in index]
    header = ["" if name.startswith("__index_level_") else name.strip() for name in fields]
    named = probes != "rows" and look_like_probes(header)
    wanted = [name for name in fields if not (named and is_probe(name))]
    head = next(file.iter_batches(_HEAD_LINES, columns=wanted or fields[:1]))
    cells = {name: _names(head[name]).to_pylist() for name in wanted}
    blank = [""] * len(head)
    layout = find_layout(header, list(zip(*(cells.get(name, blank) for name in fields), strict=True)), probes)
    columns = [fields[j] for j in layout.columns]
    key = [] if layout.name_column is None else [fields[layout.name_column]]

    if layout.probes_in_rows:
        if not key:
            raise ValueError(_NO_NAMES)
        batches = file.iter_batches(
            max(1, BLOCK_CELLS // len(columns)), columns=key + columns, use_threads=False
        )
        tasks = (partial(_block, [batch[name] for name in key + columns], layout.labels) for batch in batches)
        return Source(layout.labels, layout.left_out, tasks)

    check_sample_count(file.metadata.num_rows)
    samples = _names(file.read(key)[0] if key else pa.arange(0, file.metadata.num_rows))
    step = max(1, BLOCK_CELLS // len(samples))

    def turned(table: pa.Table, labels: list[str]) -> Block:
        return Block(pa.array(labels), _block([samples, *table.columns], labels).values.T)

    parts = (slice(j, j + step) for j in range(0, len(columns), step))
    turns = (partial(turned, file.read(columns[part]), layout.labels[part]) for part in parts)
    return Source(samples.to_pylist(), layout.left_out, turns)


_NO_NAMES = "It has no column of probe names. Save it with its row names."


def text_source(path: Path, probes: str | None, stack: ExitStack) -> Source:
    """Read the head of delimited text. `stack` closes what the tasks go on to read."""
    stream = stack.enter_context(open_text(path))
    lines, geo = _head(stream)
    separator = sniffed_separator([line for line in lines if not _is_remark(line)][-8:])
    rows = [_split(line, separator) for line in lines]
    header, start = _header(rows, path.name.split(".")[0])
    body = [row for row in rows[start:] if len(row) == len(header) and any(row)]
    layout = find_layout(header, body, "rows" if geo else probes)
    fractions = [cell for row in body[:20] for cell in row[:_CELLS_TRIED] if is_fraction(cell)]
    mark = "," if _mostly(lambda cell: "," in cell, fractions) else "."
    width = len(header)
    del rows, body, header  # A million cells a row, if probes are columns.
    if not layout.probes_in_rows:
        rest = chain(lines[start:], iter(partial(_line, stream), ""))
        return _turned(rest, separator, width, layout, stack.enter_context(SpooledTemporaryFile(1 << 25)))
    if layout.name_column is None:
        raise ValueError(_NO_NAMES)
    # Arrow pays for each column of each block, so a block has at least some hundreds of rows.
    size = min(max(8 * BLOCK_CELLS, 100 * width), 1 << 24)
    parse = partial(_parse, separator=separator, mark=mark, width=width, layout=layout)
    return Source(
        layout.labels,
        layout.left_out,
        (partial(parse, c) for c in _chunks("".join(lines[start:]), stream, size, geo)),
    )


def _line(stream: TextIO) -> str:
    line = stream.readline(LONGEST_LINE)
    if len(line) == LONGEST_LINE:
        raise ValueError(f"It has a line over the limit of {LONGEST_LINE:,} characters. Put probes in rows.")
    return line


def _is_remark(line: str) -> bool:
    return not line.strip(' \t\r\n,;|"') or line.lstrip('" ').startswith(("#", "!"))


def _head(stream: TextIO) -> tuple[list[str], bool]:
    """The first lines after any remarks, and whether those were a GEO series matrix's."""
    lines: list[str] = []
    geo, size = False, 0
    while len(lines) < _HEAD_LINES and (size < _HEAD_CHARACTERS or len(lines) < 3):
        if not (line := _line(stream)):
            break
        if "\0" in line:
            raise ValueError("It is not text. For gzip or Parquet, end its name in .gz or .parquet.")
        geo = geo or _GEO_BEGIN in line[:40].lower()
        # BED-like tables and NumPy put the header itself behind a #.
        if lines or not _is_remark(line) or (line.startswith("#") and not geo):
            lines.append(line)
            size += len(line)
    if sum(not _is_remark(line) for line in lines) < 1 + geo:
        advice = "GEO keeps this series' values in its supplementary files." if geo else "Check its source."
        raise ValueError(f"It has no rows of values. {advice}")
    return lines, geo


def _split(line: str, separator: str) -> list[str]:
    return [cell.strip() for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])]


def _header(rows: list[list[str]], name: str) -> tuple[list[str], int]:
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
    while first > 1 and _mostly(is_value, rows[first - 1][1:]):
        if not any(
            len(row) >= width - 1 and _mostly(bool, row) and row[0][:1] != "#" for row in rows[: first - 1]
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
    return any(map(is_fraction, row[:_CELLS_TRIED])) or (
        is_probe(row[0]) and is_value(row[1]) and (bool(row[1]) or not any(row[1:]))
    )


def _mostly(test: Callable[[str], bool], cells: list[str]) -> bool:
    return 2 * sum(map(test, cells[:_CELLS_TRIED])) > len(cells[:_CELLS_TRIED])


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


def _chunks(head: str, stream: TextIO, size: int, geo: bool) -> Iterator[bytes]:
    text, ended = head + stream.read(size), not geo
    while text:
        text += _line(stream)
        ended = ended or _GEO_END in text[-100_000:].lower()
        yield text.encode()
        text = stream.read(size)
    if not ended:
        raise ValueError(f"It ends before {_GEO_END}, so it is cut short. Download it again.")


def _parse(chunk: bytes, separator: str, mark: str, width: int, layout: Layout) -> Block:
    fields = [str(j) for j in (layout.name_column, *layout.columns)]
    uneven = []

    def note(row: arrow_csv.InvalidRow) -> str:
        if not _is_remark(row.text):
            uneven.append((row.text, row.actual_columns))
        return "skip"

    def read(kind: pa.DataType) -> pa.Table:
        return arrow_csv.read_csv(
            pa.py_buffer(chunk),
            arrow_csv.ReadOptions(
                use_threads=False, block_size=len(chunk) + 1, column_names=list(map(str, range(width)))
            ),
            arrow_csv.ParseOptions(delimiter=separator, invalid_row_handler=note),
            arrow_csv.ConvertOptions(
                column_types=dict.fromkeys(fields, kind) | {fields[0]: pa.string()},
                include_columns=fields,
                null_values=_NULLS,
                decimal_point=mark,
            ),
        )

    try:
        table = read(pa.float64())
    except pa.ArrowInvalid:
        table = read(pa.string())
    if uneven:
        raise _uneven(*uneven[0], width)
    return _block(table.columns, layout.labels)


def _uneven(line: str, cells: int, width: int) -> ValueError:
    return ValueError(
        f"The line that starts {line[:40].rstrip()!r} has {cells:,} cells where the others have {width:,}. "
        "Correct or remove it. If it is the last, the file may be cut short."
    )


def _turned(lines: Iterator[str], separator: str, width: int, layout: Layout, store: Any) -> Source:
    """Samples in rows. They pass through the scratch file `store`, since a probe needs a cell from each."""
    probes, columns, key = pa.array(layout.labels), np.array(layout.columns), layout.name_column
    samples: list[str] = []
    left_out = dict(layout.left_out)
    with progress("Reading", unit="samples") as bar:
        for batch in batched(filterfalse(_is_remark, lines), max(1, BLOCK_CELLS // width)):
            cells = _cells(batch, separator, width)
            counted = pa.arange(len(samples), len(samples) + len(batch))
            names = _names(counted if key is None else cells[key::width])
            wanted = (width * np.arange(len(batch))[:, None] + columns).ravel()
            rows = _numbers(cells.take(wanted), names, layout.labels).reshape(len(batch), -1)
            for sample, values in zip(names.to_pylist(), rows, strict=True):
                if DETECTION.search(sample):
                    left_out.setdefault("detection p-values", []).append(sample)
                elif sample:
                    store.write(values.data)
                    samples.append(sample)
                elif not np.isnan(values).all():
                    raise ValueError("A row has values but no sample name. Name it or remove it.")
            check_sample_count(len(samples))
            bar.update(len(batch))
    step = max(256, BLOCK_CELLS // max(1, len(samples)))

    def tasks() -> Iterator[Callable[[], Block]]:
        for start in range(0, len(probes), step):
            values = np.empty((len(samples), min(step, len(probes) - start)))
            for i, row in enumerate(values):
                store.seek(8 * (i * len(probes) + start))
                store.readinto(row.data)
            yield partial(Block, probes[start : start + step], values)

    return Source(samples, left_out, tasks())


def _cells(lines: Sequence[str], separator: str, width: int) -> pa.Array:
    """The lines' cells, read as one column: Arrow is slow with a million columns."""
    for line in lines:
        # Counting separators is quick, but some may lie inside quotes.
        if line.count(separator) != width - 1 and (found := len(_split(line, separator))) != width:
            raise _uneven(line, found, width)
    text = "".join(line.rstrip("\r\n") + "\n" for line in lines).replace(separator, "\n").encode()
    cells = arrow_csv.read_csv(
        io.BytesIO(text),
        arrow_csv.ReadOptions(use_threads=False, block_size=len(text) + 1, column_names=["cell"]),
        arrow_csv.ParseOptions(delimiter="\x1f", newlines_in_values=True, ignore_empty_lines=False),
        arrow_csv.ConvertOptions(column_types={"cell": pa.string()}),
    )[0].combine_chunks()
    if len(cells) != width * len(lines):
        line = min(lines, key=lambda line: len(_split(line, separator)))
        raise _uneven(line, len(_split(line, separator)), width)
    return pc.replace_substring(cells, "\n", separator) if len(cells) < text.count(b"\n") else cells


def _block(columns: Sequence[pa.Array], labels: list[str]) -> Block:
    """The first of `columns` names the rows."""
    names = _names(columns[0])
    values = np.empty((len(labels), len(names)))
    for row, column, label in zip(values, columns[1:], labels, strict=True):
        row[:] = _numbers(column, names, [label])
    return Block(names, values)


def _names(cells: pa.Array) -> pa.Array:
    cells = cells.combine_chunks() if isinstance(cells, pa.ChunkedArray) else cells
    return pc.utf8_trim(cells.cast(pa.string()).fill_null(""), ' \t\xa0"')


def _numbers(cells: pa.Array, names: pa.Array, labels: Sequence[str]) -> Floats:
    """`cells` run row by row through a table whose rows are `names` and whose columns are `labels`."""
    if not pa.types.is_floating(cells.type):
        text = cells.cast(pa.string())
        # Plain numbers are cast at once, so the usual spellings of missing are taken out first.
        plain = pc.if_else(pc.is_in(text, pa.array(_NULLS)), None, text)
        # No beta value has thousands, so a comma can only be a decimal mark.
        cells, stray = numbers(pc.replace_substring(plain, ",", "."), ".")
        if stray is not None:
            first = pc.index(stray, True).as_py()
            row, column = divmod(first, len(labels))
            raise ValueError(
                f"The cell of {names[row].as_py()!r} and {labels[column]!r} is {text[first].as_py()!r}. "
                "Make it a number from 0 to 1, or NA if it is missing."
            )
    return cells.to_numpy(zero_copy_only=False)
