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
from bayesmix.io.sources import Source, check_size, decimal_of, in_order, open_source
from bayesmix.io.text import reading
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
    """Read CSV, TSV (plain or compressed), Excel or Parquet.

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
    >>> import bayesmix as bm
    >>> path = pathlib.Path(tempfile.mkdtemp(), "birds.csv")
    >>> _ = path.write_text("Birds of 2024\\nid;mass;island\\nA7;3,75;Dream\\nB2;NA;Biscoe\\n")
    >>> bm.read_table(path)["mass"].to_dict()
    {'A7': 3.75, 'B2': nan}
    """
    path = Path(path).expanduser()
    with reading(path):
        source = open_source(
            path, header=header, separator=separator, decimal=decimal, encoding=encoding, sheet=sheet
        )
        return as_measurements(source, numeric, text)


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
    """The frame that `read_table` makes of a source."""
    check_size(n_columns=len(source.names))
    text = [text] if isinstance(text, str) else list(text)
    numeric = numeric if numeric is None or isinstance(numeric, str) else list(numeric)
    titles, columns, decimal = _columns(source, numeric, text)
    names = _names(titles)
    required, words = set(positions_of(numeric or (), names)), set(positions_of(text, names))
    words |= {j for j, name in enumerate(titles) if name in source.categories} - required
    labels = _label_columns(titles)
    values = np.empty((len(columns), len(columns[0])))

    def parse(j: int) -> bool | ValueError:
        """Whether a column holds measurements, which then go into `values`, or what is wrong with it."""
        column, is_float = columns[j], pa.types.is_floating(columns[j].type)
        if j in words or (j not in required and not is_float and _is_plainly_text(column)):
            return False
        parsed, stray = numbers(column, decimal)
        if stray is None:
            np.concatenate([chunk.to_numpy(zero_copy_only=False) for chunk in parsed.chunks], out=values[j])
            return j in required or is_float or not _identifies(values[j], column, j in labels)
        if j in required or (numeric is None and j not in labels and mostly_measurements(column)):
            cause = f"Column {names[j]!r} has {column[stray].as_py()!r} in data row {stray + 1:,}, which is "
            remedy = "not a number. Correct or empty the cell, or keep the column as text with "
            return ValueError(Message(cause, remedy, Field("text"), "."))
        return False

    kinds = parallel_map(parse, range(len(names)))
    if error := next((kind for kind in kinds if isinstance(kind, ValueError)), None):
        raise error
    measured = [j for j, kind in enumerate(kinds) if kind]
    carried = {j: _as_text(column) for j, column in enumerate(columns) if not kinds[j]}
    for place, j in enumerate(measured):
        if place != j:
            values[place] = values[j]
    values = values[: len(measured)]
    refuse_totals(values, carried.values())
    index = None
    for j in sorted(carried, key=lambda j: j not in labels):
        if (j == 0 or j in labels) and carried[j].is_unique and not carried[j].hasnans:
            index = _as_index(carried.pop(j), titles[j] or None)
            break
    frame = pd.DataFrame(values.T, columns=measured, copy=False)
    frame = (
        pd.concat([frame, pd.DataFrame(carried)], axis="columns").sort_index(axis="columns")
        if carried
        else frame
    )
    frame.columns = [names[j] for j in frame.columns]
    return frame if index is None else frame.set_axis(index)


def _names(titles: list[str]) -> list[str]:
    names = [title or f"x{j}" for j, title in enumerate(titles)]
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise ValueError(f"Several columns are named {repeated[0]!r}. Keep one row of different names.")
    return names


def _label_columns(titles: list[str]) -> set[int]:
    """The columns whose titles, or lack of one, say that they name the rows."""
    return {
        j for j, title in enumerate(titles) if names_rows(title) or (j == 0 and not title and any(titles))
    }


def _columns(source: Source, numeric: Any, text: Any) -> tuple[list[str], list[Any], str | None]:
    """The titles and cells of the columns that have either, and the decimal mark.

    A column that starts with fractions can only be measurements or an error, so it is parsed as floats at
    once. The others stay text until all their cells are known.
    """
    everything, names = range(len(source.names)), _names(source.names)
    folded = {str(name).casefold() for name in text}
    open_to_doubt = [j for j in everything if names[j].casefold() not in folded]
    decimal = decimal_of(source, open_to_doubt)
    certain = set(open_to_doubt if numeric is None else positions_of(numeric, names)) - _label_columns(
        source.names
    )
    floats = {
        j
        for j, cells in zip(everything, source.head(everything), strict=True)
        if j in certain
        and any(is_number(cell) and (decimal or ".") in cell for cell in cells[:20])
        and all(is_number(cell) or is_missing(cell) for cell in cells[:20])
    }
    batches = []
    with progress("Reading", unit="rows") as bar:
        for batch in in_order(source.batches(everything, floats, decimal)):
            batches.append(batch)
            bar.update(len(batch[0]))
    if not any(len(batch[0]) for batch in batches):
        raise ValueError("It has no rows. Export it again.")
    columns = [_joined(chunks, decimal) for chunks in zip(*batches, strict=True)]
    kept = [j for j, column in enumerate(columns) if source.names[j] or column.null_count < len(column)]
    return [source.names[j] for j in kept], [columns[j] for j in kept], decimal


def _joined(chunks: tuple[pa.Array, ...], decimal: str | None) -> pa.ChunkedArray:
    """One column, which is text if a stray cell left any of its chunks as text."""
    if len({chunk.type for chunk in chunks}) > 1:
        chunks = tuple(
            chunk
            if chunk.type == pa.string()
            else pc.replace_substring(chunk.cast(pa.string()), ".", decimal or ".")
            for chunk in chunks
        )
    return pa.chunked_array(chunks)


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
