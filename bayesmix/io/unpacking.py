"""Open a file that may be compressed, and name it in errors."""

import csv
import io
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

from pandas.io.common import get_handle


def is_parquet(path: Path) -> bool:
    with open(path, "rb") as file:
        return file.read(4) == b"PAR1"


@contextmanager
def open_text(path: Path) -> Iterator[TextIO]:
    with (
        get_handle(path, "rb", compression="infer", is_text=False) as file,
        io.TextIOWrapper(file.handle, "utf-8-sig", newline="") as text,
    ):
        yield text


def separator_of(text: str) -> str:
    lines = [line for line in text.splitlines() if line.strip() and line[0] not in "#!"][-3:]
    return next((mark for mark in "\t;,| " if 2 * sum(mark in line for line in lines) > len(lines)), ",")


@contextmanager
def reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (EOFError, zlib.error, zipfile.BadZipFile) as error:
        raise ValueError(f"Cannot read {path}. It is damaged or cut short ({error}).") from None
    except (ValueError, csv.Error) as error:
        raise ValueError(f"Cannot read {path}. {error}") from None
