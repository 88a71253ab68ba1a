"""A folder of Parquet files as a data set that is never in memory at once. Importing this loads Dask."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from itertools import batched
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from bayesmix.cli.categories import Categories
from bayesmix.cli.datasets import Classify, Dataset, Written, assign_roles, cluster_counts, free_name
from bayesmix.cli.parquet import Piece, survey
from bayesmix.io.sources import from_arrow
from bayesmix.io.tables import as_measurements
from bayesmix.io.text import reading
from bayesmix.runtime.messages import Field, Message
from bayesmix.runtime.progress import progress
from bayesmix.runtime.threads import one_thread, thread_count

try:
    import dask
    import dask.dataframe as dd
    from distributed import Client
except ImportError:
    raise ValueError("A folder is read with Dask. Install it with: pip install 'bayesmix[dask]'") from None

PLOTTED_ROWS = 20_000
_HEAD_CELLS = 200_000
_MOST_PIECES_AT_ONCE = 8


@dataclass(frozen=True)
class Folder:
    """A `Dataset` for a folder of Parquet files, whose features and weights are lazy."""

    pieces: list[Piece]
    roles: Dataset  # Of the first rows.
    carried: pa.Schema
    seed: int

    @property
    def features(self) -> Any:
        return self._lazy(self._read_features, self.roles.features)

    @property
    def categories(self) -> list[str]:
        return self.roles.categories

    @property
    def _read_features(self) -> Callable[[Piece], pd.DataFrame]:
        return partial(Piece.features, columns=list(self.roles.features), categories=self.categories)

    @property
    def weights(self) -> Any:
        like = self.roles.weights
        return None if like is None else self._lazy(partial(_column, like.name), like)

    def _lazy(self, read: Any, like: Any) -> Any:
        return dd.from_map(read, self.pieces, meta=like.iloc[:0], enforce_metadata=False)

    def describe(self, used: Any) -> str:
        return f"Files: {len({piece.name for piece in self.pieces}):,}\n{self.roles.describe(used)}"

    def locate(self, field: Field) -> str | Field:
        """Reword an error's "block" field as the rows and the file that the block was read from."""
        if field.name != "block":
            return field
        piece = self.pieces[field.value]
        return f"rows {piece.rows[0]:,} to {piece.rows[-1]:,} of {piece.name}"

    def warn_of_codes(self, distribution: Any = "gaussian") -> None:
        self.roles.warn_of_codes(distribution)

    def write_membership(self, classify: Classify, folder: Path) -> Written:
        """Write each row's file, number, carried columns and results, a few pieces at a time."""
        n_rows = sum(len(piece.rows) for piece in self.pieces)
        columns = self._read_features, getattr(self.roles.weights, "name", None)
        task = partial(_classified, classify, *columns, self.carried, PLOTTED_ROWS / n_rows)
        tasks = [dask.delayed(task)(piece, [self.seed, i]) for i, piece in enumerate(self.pieces)]
        parts, writer = [], None
        with ExitStack() as stack, progress("Writing membership.parquet", n_rows, "rows") as bar:
            for wave in batched(tasks, min(max(2, thread_count()), _MOST_PIECES_AT_ONCE)):
                for table, written in dask.compute(*wave):
                    writer = writer or stack.enter_context(closing(_writer(folder, table.schema)))
                    writer.write_table(table)
                    parts.append(written)
                    bar.update(len(table))
        counts, samples, weights = zip(*parts, strict=True)
        together = pd.concat(counts)
        return Written(
            together.groupby(together.index.names).sum(),
            pd.concat(samples, ignore_index=True),
            None if weights[0] is None else pd.concat(weights, ignore_index=True),
        )


def _writer(folder: Path, schema: pa.Schema) -> pq.ParquetWriter:
    repeating = [
        field.name for field in schema if not pa.types.is_floating(field.type) and field.name != "row"
    ]
    return pq.ParquetWriter(folder / "membership.parquet", schema, use_dictionary=repeating)


def _column(name: str, piece: Piece) -> pd.Series:
    return piece.numbers([name])[name]


def _classified(
    classify: Classify,
    features: Callable[[Piece], pd.DataFrame],
    weights: str | None,
    carried: pa.Schema,
    share: float,
    piece: Piece,
    seed: list[int],
) -> tuple[pa.Table, Written]:
    X = features(piece)
    try:
        with one_thread():
            results = classify(X)
    except ValueError as error:
        raise ValueError(Message(error, f" That is in {piece.name}.")) from None
    n = len(X)
    own = {
        "file": pa.DictionaryArray.from_arrays(np.zeros(n, np.int32), [piece.name]),
        "row": X.index.to_numpy(),
    }
    read, taken = piece.read(carried.names), {*own, *results, *carried.names}
    for field in carried:
        name = free_name(field.name, taken) if field.name in {*own, *results} else field.name
        own[name] = read[field.name].cast(field.type)
    table = pa.table(own | {name: pa.array(column) for name, column in results.items()})
    drawn = np.random.default_rng(seed).random(n) < share
    counted = None if weights is None else _column(weights, piece)[drawn]
    return table, Written(cluster_counts(results), X[drawn], counted)


def _read_folder(
    path: Path, columns: list[str], exclude: list[str], weights: str | None, seed: int, categories: Categories
) -> Folder:
    """Open a folder, and assign its columns' roles from its first rows by the rules for one file."""
    pieces, schema = survey(path)
    head = pieces[0].head(max(100, _HEAD_CELLS // len(schema))).replace_schema_metadata()
    index = (schema.pandas_metadata or {}).get("index_columns", [])
    names = [
        name for name in [*index, *pieces[0].keys] if name in schema.names and name not in [*columns, weights]
    ]
    read = reading(pieces[0].path)(partial(as_measurements, from_arrow(head)))
    roles = assign_roles(read, path, columns, exclude + names, weights, categories)
    numeric = {*roles.features, *roles.unused, getattr(roles.weights, "name", None)} - {*roles.categories}
    carried = pa.schema([field for field in schema if field.name not in numeric])
    features = roles.features.reset_index(drop=True)
    weighing = None if roles.weights is None else roles.weights.reset_index(drop=True)
    roles = replace(roles, features=features, weights=weighing, carried=pd.DataFrame(columns=carried.names))
    return Folder(pieces, roles, carried, seed)


@contextmanager
def open_folder(
    path: Path,
    columns: list[str],
    exclude: list[str],
    weights: str | None,
    scheduler: str | None,
    seed: int,
    categories: Categories = (),
) -> Iterator[Folder]:
    """Yield the folder, connected to any cluster. An error in one of Dask's blocks names its file."""
    folder = _read_folder(path, columns, exclude, weights, seed, categories)
    with ExitStack() as stack:
        if scheduler is not None:
            _check_workers(stack.enter_context(_client(scheduler)))
        try:
            yield folder
        except ValueError as error:
            raise ValueError(Message(error).worded(folder.locate)) from error


def _client(address: str) -> Client:
    try:
        return Client(address)
    except (OSError, ValueError) as error:
        raise ValueError(
            f"No Dask scheduler answers at {address!r} ({error}). Give --scheduler the address that "
            "`dask scheduler` printed, as in tcp://HOST:8786."
        ) from None


def _check_workers(client: Client) -> None:
    if not client.nthreads():
        warnings.warn("The scheduler has no workers yet. The work starts when one joins.", stacklevel=1)
