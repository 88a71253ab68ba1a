"""Tables of measurements, from files as people save them."""

from collections import Counter
from collections.abc import Iterable
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from bayesmix.io.cells import is_measurement, is_missing, is_number, mostly_measurements, numbers
from bayesmix.io.headers import names_rows
from bayesmix.io.sources import Source, check_size, find_decimal, in_order, joined, open_source
from bayesmix.io.text import Form, reading
from bayesmix.io.totals import refuse_totals
from bayesmix.runtime.messages import Field, Message
from bayesmix.runtime.progress import progress
from bayesmix.runtime.threads import parallel_map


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
    """Read CSV, TSV (plain or compressed), Excel, Parquet or AnnData's ``.h5ad``.

    Measurements come back as float64, with NaN for missing cells. Row names become the index, and
    other running numbers, identifiers and words become text, so ``select_dtypes("number")`` is what
    to cluster. A stray cell among measurements, such as ``<0.5``, is an error that names it.

    Parameters
    ----------
    path : str or path
        The file, or a folder of Parquet files.
    numeric : str or list of str, optional
        Columns that must be read as numbers. A stray cell in any other then makes that column text.
    text : str or list of str, optional
        Columns to keep as text, whatever they hold.
    header : bool, optional
        Whether a row names the columns. By default this is detected.
    separator, decimal, encoding : str, optional
        How a text file is written. By default these are detected.
    sheet : str, optional
        The sheet of a workbook. By default the largest that is not hidden.

    Returns
    -------
    DataFrame
        The rows and columns in the file's order, without titles, footnotes and empty rows.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> path = pathlib.Path(tempfile.mkdtemp(), "birds.csv")
    >>> _ = path.write_text("Birds of 2024\\nid;mass;island\\nA7;3,75;Dream\\nB2;NA;Biscoe\\n")
    >>> bm.read_table(path)["mass"].to_dict()
    {'A7': 3.75, 'B2': nan}
    """
    path, form = Path(path).expanduser(), Form(header, separator, decimal, encoding, sheet)
    with reading(path):
        return as_measurements(open_source(path, form), numeric, text)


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


def as_measurements(source: Source, numeric: Any = None, text: Any = ()) -> pd.DataFrame:
    """Read a source into the frame that `read_table` returns."""
    check_size(n_columns=len(titles := source.names))
    head = source.head(range(len(titles)))
    first = next((j for j, title in enumerate(titles) if title or any(head[j])), 0)
    names = [title or f"x{j - first}" for j, title in enumerate(titles)]
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise ValueError(f"Several columns are named {repeated[0]!r}. Keep one row of different names.")
    words = set(positions_of(text, names))
    required = set(positions_of(numeric or (), names)) - words
    words |= {j for j, title in enumerate(titles) if title in source.categories} - required
    labels = {j for j, title in enumerate(titles) if names_rows(title)}
    labels |= {first} if any(titles) and not titles[first] else set()
    find_decimal(source, doubtful := [j for j in range(len(names)) if j not in words])
    if numeric is None:
        required = {j for j in doubtful if j not in labels and _has_fractions(head[j][:20], source.decimal)}
    columns = _columns(source, names, required)
    values = np.empty((len(columns), len(columns[0])))

    def is_measured(j: int) -> bool:
        """Whether a column holds measurements, which then go into `values`."""
        column, is_float = columns[j], pa.types.is_floating(columns[j].type)
        if j in words or (not is_float and _is_plainly_text(column)):
            return False
        parsed, stray = numbers(column, source.decimal)
        if stray is None:
            np.concatenate([chunk.to_numpy(zero_copy_only=False) for chunk in parsed.chunks], out=values[j])
            return is_float or not _identifies(values[j], column, j in labels)
        if numeric is None and j not in labels and mostly_measurements(column):
            raise _stray(names[j], column[stray], stray)
        return False

    kept = [j for j, column in enumerate(columns) if titles[j] or column.null_count < len(column)]
    kinds = dict(zip(kept, parallel_map(is_measured, kept), strict=True))
    measured, carried = [j for j in kept if kinds[j]], {j: _as_text(columns[j]) for j in kept if not kinds[j]}
    for place, j in enumerate(measured):
        values[place] = values[j]
    refuse_totals(values[: len(measured)], carried.values())
    frame = pd.DataFrame(values[: len(measured)].T, columns=measured, copy=False)
    for j in sorted((labels | {first}) & set(carried), key=lambda j: (j not in labels, j)):
        if (index := _as_index(carried[j])).is_unique and not index.hasnans:
            frame.index, _ = index.rename(titles[j] or None), carried.pop(j)
            break
    others = (column.set_axis(frame.index).rename(j) for j, column in carried.items())
    frame = pd.concat([frame, *others], axis="columns").sort_index(axis="columns")
    return frame.set_axis([names[j] for j in frame.columns], axis="columns")


def _has_fractions(cells: list[str], decimal: str | None) -> bool:
    """Whether a column's first cells are numbers with a fraction, so that later text must be an error."""
    present = [cell for cell in cells if not is_missing(cell)]
    return all(map(is_number, present)) and any((decimal or ".") in cell for cell in present)


def _columns(source: Source, names: list[str], floats: set[int]) -> list[pa.ChunkedArray]:
    """Read every column. Those in `floats` are parsed as numbers, and the others keep the source's type."""
    batches, n_rows = [], 0
    with progress("Reading", unit="rows") as bar:
        for batch in in_order(source.batches(range(len(names)), floats)):
            for j in sorted(floats):
                parsed, stray = numbers(batch[j], source.decimal)
                if stray is not None:
                    raise _stray(names[j], batch[j][stray], n_rows + stray)
                batch[j] = parsed
            batches.append(batch)
            n_rows += len(batch[0])
            bar.update(len(batch[0]))
    if not n_rows:
        raise ValueError("It has no rows. Export it again.")
    return joined(batches)


def _stray(name: str, cell: pa.Scalar, row: int) -> ValueError:
    cause = f"Column {name!r} has {cell.as_py()!r} in data row {row + 1:,}, which is not a number. "
    remedy = "Correct or empty the cell, or keep the column as text with "
    return ValueError(Message(cause, remedy, Field("text"), "."))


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
    if by_name or _has_leading_zeros(column):
        return True
    if len(values) < 3 or np.ptp(values) != len(values) - 1:
        return False
    # A few rows can hold consecutive numbers out of order by chance.
    return bool((np.diff(np.sort(values) if len(values) >= 20 else values) == 1).all())


def _as_text(column: pa.ChunkedArray) -> pd.Series:
    return pd.Series(pc.cast(column, pa.large_string()), dtype=pd.StringDtype("pyarrow", np.nan))


def _has_leading_zeros(column: pa.ChunkedArray) -> bool:
    return bool(
        pc.any(pc.match_substring_regex(column.filter(pc.starts_with(column, "0")), r"^0[0-9]+$")).as_py()
    )


def _as_index(names: pd.Series) -> pd.Index:
    """Row names, as integers if all are plainly written as such."""
    cells = pa.array(names)
    digits = pc.and_(pc.ascii_is_decimal(cells), pc.less(pc.binary_length(cells), 16))
    counted = pc.all(digits, skip_nulls=False).as_py() and not _has_leading_zeros(cells)
    return pd.Index(cells.cast(pa.int64()).to_numpy() if counted else names)
