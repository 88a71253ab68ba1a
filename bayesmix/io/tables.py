"""Tables of measurements, from files as people save them."""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from functools import reduce
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from bayesmix.io import sources
from bayesmix.io.cells import decimal_mark, is_measurement, is_missing, mostly_measurements, numbers
from bayesmix.io.headers import names_rows
from bayesmix.io.sources import Cells
from bayesmix.io.unpacking import reading
from bayesmix.runtime.threads import parallel_map

_TOTALS = re.compile(r"(?i)(grand )?(totals?|sum|mean|average|summe|gesamt):?")


def read_table(
    path: str | PathLike[str],
    *,
    numeric: str | Iterable[str] | None = None,
    text: str | Iterable[str] = (),
    header: bool | None = None,
    separator: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    sheet: str | None = None,
) -> pd.DataFrame:
    """Read CSV, TSV (plain or compressed), Excel or Parquet.

    Measurements come back as float64, with NaN for missing cells. Row names become the index, and
    other running numbers, identifiers and words become text, so ``select_dtypes("number")`` is what
    to cluster. A stray cell among measurements, such as ``<0.5``, is an error that names it.

    Parameters
    ----------
    numeric : names
        Columns that must be read as numbers. A stray cell in any other then makes that column text.
    text : names
        Columns to keep as text, whatever they hold.
    header, separator, decimal, encoding
        Whether a row names the columns, and how the file is written. By default these are detected.
    sheet : str
        The sheet of a workbook. By default the largest.
    """
    path = Path(path).expanduser()
    if decimal not in (None, ".", ","):
        raise ValueError(f"decimal must be '.' or ',', not {decimal!r}.")
    if separator is not None and len(separator) != 1:
        raise ValueError(f"separator must be one character, not {separator!r}.")
    with reading(path):
        sources.check_size(path.stat().st_size)
        if path.suffix.lower() in sources.WORKBOOKS:
            cells = sources.from_workbook(path, header, sheet)
        elif path.suffix.lower() in sources.PARQUET:
            cells = sources.from_parquet(path)
        else:
            cells = sources.from_text(path, header, separator, encoding)
        return _frame(_without_blanks(cells), numeric, text, cells.decimal or decimal)


def positions_of(wanted: str | Iterable[str], names: Iterable[Any]) -> list[int]:
    """Where each wanted column lies. Letter case counts only if it tells two columns apart."""
    names = list(names)
    exact = {str(name): j for j, name in enumerate(names)}
    folded = Counter(name.casefold() for name in exact)
    places = {name.casefold(): j for name, j in exact.items() if folded[name.casefold()] == 1}
    found = []
    for name in [wanted] if isinstance(wanted, str) else wanted:
        if (place := exact.get(name, places.get(str(name).casefold()))) is None:
            raise ValueError(f"There is no column {name!r}. The columns are {listed(names)}.")
        found.append(place)
    return found


def listed(names: Iterable[Any], most: int = 30) -> str:
    """Names in a line, cut short if they are many."""
    shown = [str(name) for name in names]
    return ", ".join(shown[:most]) + (f" and {len(shown) - most:,} more" if len(shown) > most else "")


def _without_blanks(cells: Cells) -> Cells:
    """Without empty rows, or columns that have neither name nor cells. Empty cells become null."""
    columns = parallel_map(lambda column: column if _is_float(column) else _trimmed(column), cells.columns)
    kept = [j for j, column in enumerate(columns) if cells.names[j] or column.null_count < len(column)]
    columns = [columns[j] for j in kept]
    if all(column.null_count for column in columns) and columns:
        present = reduce(pc.or_, map(pc.is_valid, columns))
        columns = [column.filter(present) for column in columns]
    if not columns or not len(columns[0]):
        raise ValueError("It has no rows. Export it again.")
    return replace(cells, names=[cells.names[j] for j in kept], columns=columns)


def _trimmed(column: pa.ChunkedArray) -> pa.ChunkedArray:
    trimmed = pc.utf8_trim_whitespace(column)
    empty = pc.equal(trimmed, "")
    if pc.any(empty).as_py():
        return pc.if_else(empty, None, trimmed)
    # Most columns need no trimming, and a second copy of them would double the memory.
    return column if trimmed.equals(column) else trimmed


def _is_float(column: pa.ChunkedArray) -> bool:
    return pa.types.is_floating(column.type)


def _frame(cells: Cells, numeric: Any, text: Any, decimal: str | None) -> pd.DataFrame:
    names = [name or f"x{j}" for j, name in enumerate(cells.names)]
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise ValueError(f"Several columns are named {repeated[0]!r}. Keep one row of different names.")
    required, words = set(positions_of(numeric or (), names)), set(positions_of(text, names))
    unnamed = any(cells.names) and not cells.names[0]
    labels = {j for j, name in enumerate(cells.names) if names_rows(name) or (j == 0 and unnamed)}
    if decimal is None:
        open_to_doubt = [c for j, c in enumerate(cells.columns) if j not in words and not _is_float(c)]
        depth = max(10, 20_000 // len(names))
        head = (cell for column in open_to_doubt for cell in column[:depth].drop_null().to_pylist())
        decimal = decimal_mark(head, cells.separator)

    def parse(j: int) -> tuple[Any, Any]:
        column = cells.columns[j]
        if j in words or (j not in required and not _is_float(column) and _is_plainly_text(column)):
            return None, None
        parsed, stray = (
            (pc.cast(column, pa.float64()), None) if _is_float(column) else numbers(column, decimal)
        )
        return parsed.to_numpy(), stray

    measured: dict[int, Any] = {}
    for j, (values, stray) in enumerate(parallel_map(parse, range(len(names)))):
        column = cells.columns[j]
        if values is None:
            continue
        if stray is None:
            if j in required or _is_float(column) or not _identifies(values, column, j in labels):
                measured[j] = values
        elif j in required or (numeric is None and j not in labels and mostly_measurements(column)):
            row = pc.index(stray, True).as_py()
            raise ValueError(
                f"Column {names[j]!r} has {column[row].as_py()!r} in data row {row + 1:,}, which is not a "
                "number. Correct or empty the cell, or keep the column as text with text= (--exclude)."
            )

    carried = {j: _as_text(column) for j, column in enumerate(cells.columns) if j not in measured}
    _refuse_totals(carried.values())
    index = None
    for j in sorted(carried, key=lambda j: j not in labels):
        if (j == 0 or j in labels) and carried[j].is_unique and not carried[j].hasnans:
            index = _as_index(carried.pop(j), cells.names[j] or None)
            break
    kept = measured | carried
    frame = pd.DataFrame({names[j]: kept[j] for j in sorted(kept)}, pd.RangeIndex(len(cells.columns[0])))
    return frame if index is None else frame.set_axis(index)


def _is_plainly_text(column: pa.ChunkedArray) -> bool:
    """Whether the first cell and an even sample are words, which spares parsing the whole column."""
    first = column[0].as_py() or ""
    if is_missing(first) or is_measurement(first):
        return False
    present = column.drop_null()
    sample = present[:: max(1, len(present) // 10_000)]
    return not mostly_measurements(sample)


def _identifies(values: Any, column: pa.ChunkedArray, by_name: bool) -> bool:
    """Whether whole numbers count or name the rows, or are codes such as 007, and measure nothing."""
    if np.isfinite(values[0]) and values[0] % 1:
        return False
    present = values[~np.isnan(values)]
    if not len(present) or not np.isfinite(present).all() or (present != np.round(present)).any():
        return False
    if by_name or pc.any(pc.match_substring_regex(column, r"^0[0-9]+$")).as_py():
        return True
    if len(values) < 3 or np.ptp(values) != len(values) - 1:
        return False
    # A few rows can hold consecutive numbers out of order by chance.
    return bool((np.diff(np.sort(values) if len(values) >= 20 else values) == 1).all())


def _as_text(column: pa.ChunkedArray) -> pd.Series:
    return pd.Series(pc.cast(column, pa.large_string()), dtype=pd.StringDtype("pyarrow", np.nan))


def _as_index(names: pd.Series, title: str | None) -> pd.Index:
    counted = names.str.fullmatch(r"0|[1-9][0-9]{0,14}").all()
    return pd.Index(names.astype("int64") if counted else names, name=title)


def _refuse_totals(carried: Iterable[pd.Series]) -> None:
    for column in carried:
        last = column.iloc[-1]
        if isinstance(last, str) and _TOTALS.fullmatch(last) and (column == last).sum() == 1:
            raise ValueError(
                f"The last row is called {last!r}, so it seems to sum up the others. Remove it, or rename it."
            )
