"""The front end for delimited text: its encoding, its separator and its header, and its cells in blocks."""

import bz2
import codecs
import csv
import gzip
import lzma
import re
import zlib
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from bayesmix.io.cells import NULLS, blank_rows, is_note, trimmed, without_blanks
from bayesmix.io.headers import Header, find_layout, first_rows
from bayesmix.io.separators import find_separator, split, stripped
from bayesmix.runtime.messages import Field, Message

BLOCK_BYTES = 1 << 20
LONGEST_LINE = 1 << 27
OPENERS: dict[str, Any] = {".gz": gzip.open, ".bgz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}

_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252")
_DETECTION: dict[str, Any] = {"include_encodings": _ENCODINGS, "max_bytes": 2 * BLOCK_BYTES}

type Batch = Callable[[], list[Any]]


@dataclass(frozen=True)
class Form:
    """The user's options for reading a file. Any that is None is detected."""

    header: Header = None
    separator: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    sheet: str | None = None

    def __post_init__(self) -> None:
        if self.decimal not in (None, ".", ","):
            raise ValueError(Message(Field("decimal"), f" must be '.' or ',', not {self.decimal!r}."))
        if self.separator is not None and len(self.separator) != 1:
            raise ValueError(Message(Field("separator"), f" must be one character, not {self.separator!r}."))


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Name the file in any error that its content causes."""
    try:
        yield
    except (EOFError, gzip.BadGzipFile, lzma.LZMAError, zlib.error) as error:
        raise ValueError(f"{path.name}: It is cut short or damaged ({error}). Copy it again.") from None
    except csv.Error as error:
        raise ValueError(f"{path.name}: It cannot be split into cells ({error}). Check its quotes.") from None
    except UnicodeError as error:
        remedy = "Save it as UTF-8 CSV, Excel (.xlsx) or Parquet, or give ", Field("encoding"), "."
        raise ValueError(Message(f"{path.name}: It is not text ({error}). ", *remedy)) from None
    except ValueError as error:
        raise ValueError(Message(f"{path.name}: ", error)) from None


def text_blocks(path: Path, encoding: str | None = None) -> Iterator[bytes]:
    """The text of a file, which may be compressed, as blocks of whole lines in UTF-8."""
    try:
        codecs.lookup(encoding or "utf-8")
    except LookupError:
        raise UnicodeError(f"there is no encoding {encoding!r}") from None
    pending: list[bytes] = []
    line_end = b""
    with OPENERS.get(path.suffix.lower(), open)(path, "rb") as file:
        for block in _as_utf8(iter(partial(file.read, BLOCK_BYTES), b""), encoding):
            line_end = line_end or next((end for end in (b"\n", b"\r") if end in block), b"")
            block = block.replace(b"\r", b"\n") if line_end == b"\r" else block
            if cut := block.rfind(b"\n") + 1:
                yield b"".join([*pending, memoryview(block)[:cut]])
                pending.clear()
            pending.append(block[cut:])
            if sum(map(len, pending)) > LONGEST_LINE:
                raise ValueError(f"It has a line over the limit of {LONGEST_LINE:,} bytes. Is it transposed?")
    yield b"".join(pending)


def _as_utf8(blocks: Iterator[bytes], encoding: str | None) -> Iterator[bytes]:
    """Convert blocks to UTF-8. Unless it is given, the encoding is detected at the first non-ASCII block."""
    for block in blocks:
        if encoding or not block.isascii() or b"\0" in block:
            import chardet

            block += next(blocks, b"")  # The only character that tells may lie across the block's end.
            encoding = encoding or chardet.detect(block, **_DETECTION)["encoding"]
            for text in codecs.iterdecode(chain([block], blocks), encoding or "utf-8"):
                yield text.removeprefix("\ufeff").replace("\0", "").encode()
            return
        yield block


class Text:
    """A table in delimited text. Its head is read at once, and its body once, by `batches` or `rows`."""

    categories = ()

    def __init__(self, blocks: Iterator[bytes], form: Form) -> None:
        self.decimal, separator = form.decimal, form.separator
        lines: list[bytes] = []
        for block in blocks:
            lines += block.splitlines(keepends=True)
            enough = len(lines) >= 20 or sum(len(line) > BLOCK_BYTES / 20 for line in lines) >= 3
            if enough and sum(map(len, lines)) > BLOCK_BYTES / 2:
                break
        if lines and (hint := re.fullmatch(rb'"?sep=(.)"?[\r\n]+', lines[0])):
            lines, separator = lines[1:], separator or hint[1].decode()
        if any(re.search(rb"[\x01-\x08]", line[:1000]) for line in lines[:3]):
            raise UnicodeError("it has control characters")
        self.separator, width = find_separator(lines, separator, form.decimal)
        rows = first_rows(map(stripped, split(lines, self.separator)), width)
        start, self.names = find_layout(rows, width, form.header)
        self._head = [row for row in rows[start:] if len(row) == width and any(row)]
        # A quoted cell may span lines, so the rows above the body are counted again as lines.
        reader = split(lines, self.separator)
        list(islice(reader, start))
        self._body = chain([b"".join(lines[reader.line_num :])], blocks)

    def head(self, columns: Sequence[int]) -> list[list[str]]:
        """The first cells of each of `columns`."""
        return [[row[j] for row in self._head] for j in columns]

    def batches(self, columns: Sequence[int], floats: Collection[int]) -> Iterator[Batch]:
        """Yield a task for each block, which parses its `columns`: as numbers if it can for `floats`."""
        # Arrow pays for each column of each block, so a block has some thousands of rows.
        size = min(max(BLOCK_BYTES // 2, 20_000 * len(self.names)), 16 * BLOCK_BYTES)
        return (partial(self._parsed, block, columns, floats) for block in self._blocks(size))

    def rows(self) -> Iterator[pa.Array]:
        """The cells of one row at a time, for tables of so many columns that `batches` would be slow."""
        for line in chain.from_iterable(block.splitlines() for block in self._blocks(0)):
            if line.count(self.separator.encode()) == len(self.names) - 1:
                cells = pc.split_pattern(pa.array([line], pa.string()), self.separator).flatten()
                yield pc.utf8_trim(cells, ' \t\xa0"')
            elif len(row := stripped(next(split([line], self.separator)))) == len(self.names):
                yield pa.array(row)
            else:
                self._pass_over(line.decode(), len(row), line)

    def _blocks(self, size: int) -> Iterator[bytes]:
        """Blocks of over `size` bytes, which end outside quotes unless a stray quote upsets the count."""
        held, quotes = b"", 0
        for block in self._body:
            if self.separator == " " and any(gap in b"\n" + block for gap in (b"  ", b"\n ", b" \n", b" \r")):
                block = re.sub(rb"(?m)^ +| +(?= |\r?$)", b"", block)
            held += block
            quotes += block.count(b'"') if b'"' in block else 0
            if len(held) > (16 * BLOCK_BYTES if quotes % 2 else size):
                yield held
                held, quotes = b"", 0
        yield held + b"\n"

    def _parsed(self, block: bytes, columns: Sequence[int], floats: Collection[int]) -> list[Any]:
        with suppress(pa.ArrowInvalid):
            cells = self._read(block, {str(j): pa.float64() if j in floats else pa.string() for j in columns})
            # Only the text tells an empty row from one whose cells are all NA.
            if not floats or blank_rows(cells) is None:
                return without_blanks(cells)
        return without_blanks(self._read(block, {str(j): pa.string() for j in columns}))

    def _read(self, block: bytes, types: dict[str, pa.DataType]) -> list[Any]:
        uneven: list[arrow_csv.InvalidRow] = []
        fields, mark = [str(j) for j in range(len(self.names))], self.decimal or "."
        reading = arrow_csv.ReadOptions(use_threads=False, block_size=len(block) + 1, column_names=fields)
        parsing = arrow_csv.ParseOptions(delimiter=self.separator, newlines_in_values=True)
        parsing.invalid_row_handler = lambda row: uneven.append(row) or "skip"  # type: ignore[func-returns-value]
        converting = arrow_csv.ConvertOptions(column_types=types, null_values=NULLS, decimal_point=mark)
        converting.include_columns = list(types)
        # Arrow's own allocator would keep each thread's working memory.
        table = arrow_csv.read_csv(pa.py_buffer(block), reading, parsing, converting, pa.system_memory_pool())
        for row in uneven:
            self._pass_over(row.text, row.actual_columns, block)
        last = table[-1][-1].as_py() if len(table) else None
        if isinstance(last, str) and last.endswith("\n") and not block.rstrip().endswith(b'"'):
            raise ValueError(f"The quote before {last[:30]!r} is never closed. Close or remove it.")
        return [trimmed(column) for column in table.columns]

    def _pass_over(self, line: str, n_cells: int, block: bytes) -> None:
        """Refuse a line of the wrong width, unless it is empty, a comment or a footnote."""

        def is_data(text: str) -> bool:
            cells = stripped(text.replace('"', "").split(self.separator))
            return any(cells) and not is_note(cells)

        is_footnote = not line.startswith("#") and line.strip(self.separator + ' \t"')
        below = block[block.rfind(line.encode()) :].decode().splitlines() if is_footnote else []
        if any(map(is_data, [line, *below])):
            raise ValueError(
                f"The line {line[:60].rstrip()!r} has {n_cells} cells where the table has {len(self.names)}. "
                "Check its separators and quotes, or remove it. If it is the last, the file may be cut short."
            )
