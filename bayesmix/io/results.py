"""Result tables as CSV that is safe to open in a spreadsheet."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import pandas as pd
import pyarrow as pa
from pyarrow import csv

from bayesmix.io.sources import in_order
from bayesmix.runtime.progress import progress

_CELLS_AT_ONCE = 200_000
_FORMULA = r"\s*[=+\-@]|[\t\r]"
_SIGNED_NUMBER = r"[+-](?:\d+[.,]?\d*|\.\d+)(?:[eE][+-]?\d+)?"


def write_csv(frame: pd.DataFrame, path: Path, *, index: bool = True) -> None:
    """Write `frame` as UTF-8, with numbers to full precision and missing cells empty.

    The index comes first, under its name or "row". Text that a spreadsheet would run as a formula
    gets a leading apostrophe.
    """
    names = list(frame.columns)
    columns = [frame.iloc[:, j] for j in range(len(names))]
    if index:
        names[:0] = ["row" if name is None else name for name in frame.index.names]
        columns[:0] = [pd.Series(frame.index.get_level_values(j)) for j in range(frame.index.nlevels)]
    header = _as_cells(pd.Series([str(name) for name in names])).to_pylist()
    table = pa.table([_as_cells(column) for column in columns], names=header)
    batches = table.to_batches(max(1, _CELLS_AT_ONCE // len(names))) or [table]
    spelled: list[pa.Buffer] = []

    def tasks() -> Iterator[Callable[[], pa.Buffer]]:
        """The threads share the spelling of the numbers, and the one that fetches tasks writes the text."""
        for i, batch in enumerate(batches):
            file.writelines(spelled)
            spelled.clear()
            yield partial(_as_csv, batch, i == 0)

    with open(path, "wb") as file, progress(f"Writing {Path(path).name}", len(table), "rows") as bar:
        for batch, text in zip(batches, in_order(tasks()), strict=True):
            spelled.append(text)
            bar.update(len(batch))
        file.writelines(spelled)


def _as_csv(batch: pa.RecordBatch, header: bool) -> pa.Buffer:
    csv.write_csv(batch, text := pa.BufferOutputStream(), csv.WriteOptions(include_header=header))
    return text.getvalue()


def _as_cells(column: pd.Series) -> pa.Array:
    if column.dtype.kind in "biuf":
        return pa.array(column, from_pandas=True)
    text = column.astype("string[pyarrow]")
    risky = (text.str.match(_FORMULA) & ~text.str.fullmatch(_SIGNED_NUMBER)).fillna(False)
    return pa.array(text.mask(risky, "'" + text) if risky.any() else text)
