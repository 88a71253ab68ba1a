"""Text, workbooks, Parquet and AnnData files as sources of named columns, read a batch at a time."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import pyarrow as pa

from bayesmix.io.cells import as_cells, decimal_mark, trimmed, without_blanks
from bayesmix.io.geo import without_geo_notes
from bayesmix.io.headers import COLUMNS_TRIED, HEAD_ROWS, find_layout, first_rows
from bayesmix.io.text import Batch, Form, Text, text_blocks
from bayesmix.runtime.messages import Field, Message
from bayesmix.runtime.notices import warn
from bayesmix.runtime.threads import parallel_map, thread_count

BLOCK_CELLS = 1 << 18
MAX_BYTES = 4 * 2**30
MAX_COLUMNS = 100_000
WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
PARQUET = (".parquet", ".pq")


@dataclass
class Stored:
    """A table from a format with typed cells, such as Parquet or Excel. It has the interface of `Text`."""

    names: list[str]
    read: Callable[[Sequence[int], int], Iterator[list[Any]]]  # Some columns, so many rows at a time.
    categories: Collection[str] = ()  # The columns whose numbers are labels.
    decimal: str | None = None
    separator = None

    def head(self, columns: Sequence[int]) -> list[list[str]]:
        first = next(self.read(columns, HEAD_ROWS), [pa.nulls(0)] * len(columns))
        return [cells.cast(pa.string()).fill_null("").to_pylist() for cells in first]

    def batches(self, columns: Sequence[int], floats: Collection[int]) -> Iterator[Batch]:
        return (partial(list, batch) for batch in self.read(columns, max(1000, BLOCK_CELLS // len(columns))))


type Source = Text | Stored


def open_source(path: Path, form: Form, streamed: bool = False) -> Source:
    """Open the table in a file. Unless it is to be `streamed`, it must pass `check_size`."""
    suffix = path.suffix.lower()
    if suffix in (".zip", ".tar", ".idat", ".rds", ".rdata", ".rda"):
        raise ValueError(f"{suffix} files are not read. Save the table as CSV, TSV, Excel or Parquet.")
    if not streamed:
        check_size(path.stat().st_size)
    if suffix in WORKBOOKS:
        return _workbook(path, form)
    if suffix == ".h5ad":
        return _annotated(path)
    if suffix in PARQUET or path.is_dir():
        return (_streamed_parquet if streamed else _parquet)(path, form)
    blocks = without_geo_notes(text_blocks(path, form.encoding))
    return Text(blocks if streamed else _limited(blocks), form)


def find_decimal(source: Source, columns: Sequence[int]) -> None:
    """Set the source's decimal mark from the first cells of `columns`, unless it is known."""
    cells = (cell for row in zip(*source.head(columns[:COLUMNS_TRIED]), strict=True) for cell in row)
    source.decimal = source.decimal or decimal_mark(cells, source.separator)


def in_order[R](tasks: Iterator[Callable[[], R]]) -> Iterator[R]:
    """Run a stream of tasks on threads, and yield their results in order.

    One thread fetches the next few tasks, which reads the file, while the others run the previous few.
    """

    def fetch() -> Any:
        return list(islice(tasks, min(4 * thread_count(), 16)))

    waiting = fetch()
    while waiting:
        waiting, *done = parallel_map(lambda job: job(), [fetch, *waiting])
        yield from done


def joined(batches: Iterable[list[Any]]) -> list[pa.ChunkedArray]:
    """Concatenate batches of rows into whole columns."""
    columns = zip(*batches, strict=True)
    return [pa.chunked_array([chunk for part in parts for chunk in part.chunks]) for parts in columns]


def check_size(n_bytes: int = 0, n_columns: int = 0) -> None:
    if n_bytes > MAX_BYTES:
        raise ValueError(f"It holds over {MAX_BYTES / 2**30:g} GB, the most that is read. Use a sample.")
    if n_columns > MAX_COLUMNS:
        raise ValueError(f"It has {n_columns:,} columns, and the limit is {MAX_COLUMNS:,}. Is it transposed?")


def _limited(blocks: Iterator[bytes]) -> Iterator[bytes]:
    size = 0
    for block in blocks:
        check_size(size := size + len(block))
        yield block


def from_arrow(table: pa.Table, decimal: str | None = None) -> Stored:
    """A table in memory, with any index that pandas stored in it as the first columns."""
    fields, names = _index_first(table.schema)
    columns = [table[field] for field in fields]
    for index in (table.schema.pandas_metadata or {}).get("index_columns", []):
        counted = pa.arange(index["start"], index["stop"], index["step"]) if isinstance(index, dict) else []
        if len(counted) == len(table) > 0 and (
            index["name"] or index["stop"] != len(table) or index["start"]
        ):
            names, columns = [str(index["name"] or ""), *names], [counted, *columns]
    categories = {field.name for field in table.schema if pa.types.is_dictionary(field.type)}
    return _in_memory(names, parallel_map(as_cells, columns), categories, decimal)


def _in_memory(names: list[str], columns: list[Any], categories: Collection[str], mark: str | None) -> Stored:
    cells = without_blanks(columns)

    def read(wanted: Sequence[int], size: int) -> Iterator[list[Any]]:
        return ([cells[j][start : start + size] for j in wanted] for start in range(0, len(cells[0]), size))

    return Stored(names, read, categories, mark)


def _index_first(schema: pa.Schema) -> tuple[list[str], list[str]]:
    """The fields and their names. pandas writes its index last, under a made-up name if it has none."""
    index = [name for name in (schema.pandas_metadata or {}).get("index_columns", []) if name in schema.names]
    others = [name for name in schema.names if name not in index]
    titles = ["" if name.startswith("__index_level_") else name for name in index]
    return index + others, [name.strip() for name in titles + others]


def _parquet(path: Path, form: Form) -> Stored:
    from pyarrow import dataset

    keys = dataset.HivePartitioning.discover(infer_dictionary=True)
    files = dataset.dataset(path, partitioning=keys, partition_base_dir=str(path))
    if not files.files:
        raise ValueError("It holds no Parquet files. Give a folder that does, or one file.")
    check_size(8 * files.count_rows() * len(files.schema), len(files.schema))
    return from_arrow(files.to_table(), form.decimal)


def _streamed_parquet(path: Path, form: Form) -> Stored:
    from pyarrow import parquet

    file = parquet.ParquetFile(path, pre_buffer=False, buffer_size=1 << 16)
    fields, names = _index_first(file.schema_arrow)

    def read(columns: Sequence[int], size: int) -> Iterator[list[Any]]:
        wanted = [fields[j] for j in columns]
        for batch in file.iter_batches(size, columns=wanted, use_threads=False):
            yield [as_cells(batch[field]) for field in wanted]

    return Stored(names, read, (), form.decimal)


def read_h5ad(path: Path, most_bytes: int | None) -> Any:
    """Read an AnnData file, and refuse a matrix of over `most_bytes` as float64. None reads only `obs`."""
    try:
        import anndata
    except ImportError:
        raise ValueError("It is read with AnnData. Install that: pip install 'bayesmix[anndata]'") from None
    path.stat()  # A file that is absent is reported as such.
    try:
        stored: Any = anndata.read_h5ad(path, backed="r")
        with closing(stored.file):
            if most_bytes is None:
                return anndata.AnnData(obs=stored.obs)
            if not 0 < 8 * stored.n_obs * stored.n_vars <= most_bytes:
                raise ValueError(f"Its matrix is {stored.shape}. Save 1 to {most_bytes // 8:,} cells of it.")
            return anndata.AnnData(stored.X[:], stored.obs, stored.var[[]])
    except (OSError, KeyError, TypeError) as error:
        raise ValueError(
            f"It is not a whole AnnData file with a matrix X ({error}). Save it again."
        ) from None


def _annotated(path: Path) -> Stored:
    """The matrix of an AnnData file, with its rows' names and annotation as labels."""
    data = read_h5ad(path, MAX_BYTES)
    known = data.obs.drop(columns=data.var_names, errors="ignore").astype("str")
    labels = [known.index.to_series(), *(column for _, column in known.items())]
    columns = [as_cells(pa.array(column)) for column in (*labels, *data.to_df().to_numpy(float).T)]
    names = [known.index.name if known.index.name not in (None, *known) else "", *known]
    return _in_memory([*names, *data.var_names], columns, names, None)


def _workbook(path: Path, form: Form) -> Stored:
    """One sheet of an Excel or OpenDocument workbook: by default the largest that is not hidden."""
    from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

    try:
        with CalamineWorkbook.from_path(path) as book:
            if form.sheet not in (None, *book.sheet_names):
                raise ValueError(f"It has no sheet {form.sheet!r}. Choose from {book.sheet_names}.")
            shown = [s.name for s in book.sheets_metadata if s.visible == SheetVisibleEnum.Visible]
            names = [form.sheet] if form.sheet else shown or book.sheet_names
            sheets = [book.get_sheet_by_name(name, load_merged_cells=False) for name in names]
            largest = max(sheets, key=lambda found: found.height * found.width)
            cells = largest.to_python()
    except CalamineError as error:
        raise ValueError(f"It is not a whole workbook ({error}). Save it again.") from None
    rows = [[str(c).removesuffix(".0" * isinstance(c, float)).strip() for c in row] for row in cells]
    if not any(map(any, rows)):
        raise ValueError("It is empty, with no rows. Export it again.")
    if sum(found.height > 0 for found in sheets) > 1:
        message = f"{path.name} has the sheets {names}, and {largest.name!r} was read. Choose with "
        warn(Message(message, Field("sheet"), "."))
    start, titles = find_layout(first_rows(rows, len(rows[0])), len(rows[0]), form.header)
    columns = [trimmed(pa.chunked_array([cut[start:]], pa.string())) for cut in zip(*rows, strict=True)]
    # Stored numbers were spelled with a point above, whatever the workbook's language.
    stored = any(isinstance(cell, float) and cell % 1 > 0 for row in cells for cell in row)
    return _in_memory(titles, columns, (), "." if stored else form.decimal)
