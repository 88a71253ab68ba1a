"""Stream text that is too large to hold, finding its encoding as `read_table` does."""

import csv
import gzip
import io
import lzma
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

import chardet

from bayesmix.io.sources import ENCODINGS, OPENERS, WORKBOOKS


def open_text(path: Path) -> TextIO:
    """The text of a file that may be compressed, with its line ends as they are."""
    if path.suffix.lower() in (*WORKBOOKS, ".zip", ".tar", ".idat", ".rds", ".rdata", ".rda"):
        raise ValueError(f"{path.suffix} files are not read. Save the beta values as CSV, TSV or Parquet.")
    opener = OPENERS.get(path.suffix.lower(), open)
    with opener(path, "rb") as file:
        encoding = chardet.detect(file.read(1 << 18), include_encodings=ENCODINGS)["encoding"]
    return io.TextIOWrapper(
        opener(path, "rb"), "utf-8-sig" if encoding in (None, "utf-8") else encoding, newline=""
    )


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Name the file in whatever error its content causes."""
    try:
        yield
    except (EOFError, gzip.BadGzipFile, lzma.LZMAError, zlib.error) as error:
        raise ValueError(f"{path.name}: It is cut short or damaged ({error}). Copy it again.") from None
    except UnicodeError as error:
        raise ValueError(f"{path.name}: It is not all text ({error}). Save it as UTF-8.") from None
    except (ValueError, csv.Error) as error:
        raise ValueError(f"{path.name}: {error}") from None
