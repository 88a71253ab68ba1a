"""Serve delimited text of beta values as blocks of probes."""

import csv
import io
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from itertools import batched, chain, filterfalse
from pathlib import Path
from tempfile import SpooledTemporaryFile
from typing import Any, TextIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as arrow_csv

from bayesmix.io.probe_blocks import (
    BLOCK_CELLS,
    HEAD_LINES,
    NO_NAMES,
    NULLS,
    Block,
    Source,
    as_block,
    as_names,
    as_values,
)
from bayesmix.io.probe_header import CELLS_TRIED, find_header, mostly
from bayesmix.io.probe_layout import (
    DETECTION,
    Layout,
    check_sample_count,
    find_layout,
    is_fraction,
)
from bayesmix.io.sources import sniffed_separator
from bayesmix.io.unpacking import open_text
from bayesmix.runtime.progress import progress

LONGEST_LINE = 1 << 27
_HEAD_CHARACTERS = 1 << 20
_GEO_BEGIN, _GEO_END = "!series_matrix_table_begin", "!series_matrix_table_end"


def text_source(path: Path, probes: str | None, stack: ExitStack) -> Source:
    """Read the head of delimited text. `stack` closes what the tasks go on to read."""
    stream = stack.enter_context(open_text(path))
    lines, geo = _head(stream)
    separator = sniffed_separator([line for line in lines if not _is_remark(line)][-8:])
    rows = [_split(line, separator) for line in lines]
    header, start = find_header(rows, path.name.split(".")[0])
    body = [row for row in rows[start:] if len(row) == len(header) and any(row)]
    layout = find_layout(header, body, "rows" if geo else probes)
    fractions = [cell for row in body[:20] for cell in row[:CELLS_TRIED] if is_fraction(cell)]
    mark = "," if mostly(lambda cell: "," in cell, fractions) else "."
    width = len(header)
    del rows, body, header  # A million cells a row, if probes are columns.
    if not layout.probes_in_rows:
        rest = chain(lines[start:], iter(partial(_line, stream), ""))
        return _turned(rest, separator, width, layout, stack.enter_context(SpooledTemporaryFile(1 << 25)))
    if layout.name_column is None:
        raise ValueError(NO_NAMES)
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
    while len(lines) < HEAD_LINES and (size < _HEAD_CHARACTERS or len(lines) < 3):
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
                null_values=NULLS,
                decimal_point=mark,
            ),
        )

    try:
        table = read(pa.float64())
    except pa.ArrowInvalid:
        table = read(pa.string())
    if uneven:
        raise _uneven(*uneven[0], width)
    return as_block(table.columns, layout.labels)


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
            names = as_names(counted if key is None else cells[key::width])
            wanted = (width * np.arange(len(batch))[:, None] + columns).ravel()
            rows = as_values(cells.take(wanted), names, layout.labels).reshape(len(batch), -1)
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
