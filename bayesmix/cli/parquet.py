"""A folder of Parquet files, in pieces that each fit in memory."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from bayesmix.cli.categories import as_categories
from bayesmix.io.file_lists import files_in
from bayesmix.io.sources import PARQUET
from bayesmix.io.tables import listed
from bayesmix.runtime.progress import progress

# Row groups are joined up to so many cells. One is never parted, since a reader cannot start inside it.
_PIECE_CELLS = 2**22


@dataclass(frozen=True)
class Piece:
    """Row groups that follow each other in one file."""

    path: Path
    name: str  # The file's path inside the folder.
    groups: range
    rows: range  # Numbered from 1 in each file.
    keys: dict[str, str | None]  # The columns that the names of the file's folders hold.

    def read(self, columns: Sequence[str]) -> pa.Table:
        with _naming(self.name), pq.ParquetFile(self.path, pre_buffer=False) as file:
            stored = [name for name in columns if name not in self.keys]
            return self._with_keys(file.read_row_groups(self.groups, stored, use_threads=False))

    def head(self, size: int) -> pa.Table:
        with _naming(self.name), pq.ParquetFile(self.path) as file:
            return self._with_keys(pa.table(next(file.iter_batches(size, self.groups))))

    def _with_keys(self, table: pa.Table) -> pa.Table:
        for name, value in self.keys.items():
            table = table.append_column(name, pa.repeat(pa.scalar(value, pa.string()), len(table)))
        return table

    def features(self, columns: Sequence[str], categories: Sequence[str]) -> pd.DataFrame:
        """The columns as numbers, but for the `categories`, which are text."""
        numbers = self.numbers([name for name in columns if name not in categories])
        if not categories:
            return numbers
        text = (
            self.read(categories).select(categories).cast(pa.schema(dict.fromkeys(categories, pa.string())))
        )
        words = as_categories(text.to_pandas(ignore_metadata=True).set_axis(numbers.index))
        return pd.concat([numbers, words], axis="columns")[list(columns)]

    def numbers(self, columns: Sequence[str]) -> pd.DataFrame:
        """The columns as float64, with NaN for null."""
        table, values = self.read(columns), np.empty((len(columns), len(self.rows)))
        for line, name in zip(values, columns, strict=True):
            try:
                chunks = table[name].cast(pa.float64(), safe=False).chunks
            except pa.ArrowException as error:
                raise ValueError(
                    f"{self.name}: column {name!r} does not hold numbers ({error}). Store it as numbers, "
                    "or carry it along with --exclude."
                ) from None
            np.concatenate([chunk.to_numpy(zero_copy_only=False) for chunk in chunks], out=line)
        return pd.DataFrame(values.T, pd.RangeIndex.from_range(self.rows), list(columns), copy=False)


@contextmanager
def _naming(name: str) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError:
        raise ValueError(
            f"{name} is gone, or a worker cannot see it at the same path as this command."
        ) from None
    except (pa.ArrowInvalid, OSError) as error:
        raise ValueError(
            f"{name} cannot be read as Parquet ({error}). Copy it again, or remove it."
        ) from None


def holds_parquet(path: Path) -> bool:
    """Whether `path` is a folder with Parquet files in it."""
    return path.is_dir() and any(file.suffix.lower() in PARQUET for file in files_in(path))


def _file_names(folder: Path) -> list[str]:
    names = [
        path.relative_to(folder).as_posix() for path in files_in(folder) if path.suffix.lower() in PARQUET
    ]
    if not names:
        raise ValueError(
            f"{folder} holds no Parquet files (*.parquet). Give a folder that does, or one file."
        )
    return names


def _partition_keys(name: str) -> dict[str, str | None]:
    """The columns in a path such as site=a/year=2024/0.parquet, which is Hive's way of partitioning."""
    pairs = [map(unquote, part.split("=", 1)) for part in name.split("/")[:-1] if "=" in part]
    return {key: None if value == "__HIVE_DEFAULT_PARTITION__" else value for key, value in pairs}


def survey(folder: Path) -> tuple[list[Piece], pa.Schema]:
    """The pieces that have rows, and a schema that holds them all. Only the files' footers are read."""
    pieces: list[Piece] = []
    names, schema = _file_names(folder), None
    common = set.intersection(*(set(_partition_keys(name)) for name in names))
    with progress("Listing", len(names), "files") as bar:
        for name in names:
            with _naming(name), pq.ParquetFile(path := (folder / name).absolute()) as file:
                footer, own = file.metadata, file.schema_arrow
            if footer.num_rows:
                keys = {k: v for k, v in _partition_keys(name).items() if k in common and k not in own.names}
                own = pa.schema([*own, *((key, pa.string()) for key in keys)], own.metadata)
                schema = _widened(schema, own, name, pieces[0].name if pieces else name)
                pieces += _pieces(path, name, footer, keys)
            bar.update()
    if schema is None:
        raise ValueError(f"The files in {folder} have no rows. Export them again.")
    return pieces, schema


def _pieces(path: Path, name: str, footer: Any, keys: dict[str, str | None]) -> Iterator[Piece]:
    sizes = [footer.row_group(group).num_rows for group in range(footer.num_row_groups)]
    first, start, size = 0, 1, 0
    for group, following in enumerate([*sizes[1:], None]):
        size += sizes[group]
        if size and (following is None or (size + following) * footer.num_columns > _PIECE_CELLS):
            yield Piece(path, name, range(first, group + 1), range(start, start + size), keys)
            first, start, size = group + 1, start + size, 0


def _widened(schema: pa.Schema | None, own: pa.Schema, name: str, first: str) -> pa.Schema:
    """Unify `schema` with one more file's. Categories are decoded, since each file codes them its own way."""
    fields = [pa.field(f.name, f.type.value_type if pa.types.is_dictionary(f.type) else f.type) for f in own]
    own = pa.schema(fields, own.metadata)
    if schema is None:
        return own
    if odd := sorted(set(schema.names) ^ set(own.names)):
        raise ValueError(
            f"{name} and {first} differ in the columns {listed(odd)}. Keep one table in the folder."
        )
    try:
        return pa.unify_schemas([schema, own], promote_options="permissive")
    except pa.ArrowException as error:
        raise ValueError(f"{name} and {first} differ in a column's type ({error}). Store it alike.") from None
