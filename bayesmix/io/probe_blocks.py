"""Stream tables of beta values as blocks of probes, whether the probes are in rows or in columns."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from tempfile import SpooledTemporaryFile
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from bayesmix.data.proportions import is_probe, look_like_probes
from bayesmix.io import sources
from bayesmix.io.cells import is_missing, is_number, numbers
from bayesmix.io.counts import count_format
from bayesmix.io.headers import COLUMNS_TRIED, names_rows
from bayesmix.io.probe_filters import MOST_CELLS, Block
from bayesmix.io.probe_layout import (
    DETECTION,
    DROPPED,
    P_VALUES,
    Layout,
    check_sample_count,
    find_layout,
    is_fraction,
)
from bayesmix.io.text import Batch, Form, Text, reading
from bayesmix.runtime.arrays import Floats
from bayesmix.runtime.messages import Field, Message
from bayesmix.runtime.progress import progress

# Illumina adds this to the total signal, which steadies the ratio of a dim probe.
_SIGNAL_OFFSET = 100


@dataclass(frozen=True)
class Options:
    """The arguments of `read_methylation` that say how to read each file."""

    form: Form
    probes: str | None
    drop: frozenset[str]
    max_detection_p: float | None

    def __post_init__(self) -> None:
        if self.probes not in (None, "rows", "columns"):
            raise ValueError(f'probes is {self.probes!r}. Give "rows", "columns" or None.')
        if not 0 <= (self.max_detection_p or 0) <= 1:
            raise ValueError(f"max_detection_p is {self.max_detection_p!r}. Give a p-value, such as 0.01.")


class Blocks(NamedTuple):
    """A stream of blocks of probes. Each of `tasks` parses one block, and may run on any thread."""

    samples: list[str]
    left_out: dict[str, list[str]]
    tasks: Iterator[Callable[[], Block]]


def file_blocks(path: Path, name: str, options: Options, stack: ExitStack) -> Blocks:
    """Open a file as a stream of blocks. `name` names a lone sample, and `stack` closes scratch files."""
    if path.suffix.lower() == ".h5ad":
        _require_p_values(options, [])
        return _without(options.drop, _annotated(path, options.probes))
    source = sources.open_source(path, replace(options.form, header=_is_header), streamed=True)
    if count_format(source) and "chr" in source.head([0])[0][0].lower():
        reader = Field("read_methylation_counts")
        raise ValueError(Message("It holds counts of reads, not beta values. Read it with ", reader, "."))
    layout = find_layout(source, options.probes, name, options.drop)
    if not layout.columns:
        return Blocks([], {DROPPED: layout.left_out[DROPPED]}, iter(()))
    _require_p_values(options, layout.detection)
    sources.find_decimal(source, layout.columns)
    if not layout.probes_in_rows:
        turned = (
            _turned_text(source, layout, _Spool(stack))
            if isinstance(source, Text)
            else _turned(source, layout)
        )
        return _without(options.drop, turned)
    if (limit := options.max_detection_p) is not None:
        del layout.left_out[P_VALUES]
    columns = [*layout.columns, *layout.unmethylated, *(() if limit is None else layout.detection)]
    labels = [source.names[j] or name for j in columns]

    def block(batch: Batch) -> Block:
        probes, values = _block(batch(), labels, source.decimal)
        beta, *others = values.reshape(len(columns) // len(layout.columns), len(layout.columns), len(probes))
        if layout.unmethylated:
            # Subtracting the background can leave a signal below zero.
            beta = beta.clip(0) / (beta.clip(0) + others[0].clip(0) + _SIGNAL_OFFSET)
        return Block(probes, beta if limit is None else np.where(others[-1] > limit, np.nan, beta))

    batches = source.batches([layout.name_column or 0, *columns], set(columns))
    return Blocks(layout.labels, layout.left_out, (partial(block, batch) for batch in batches))


def joined_blocks(files: dict[Path, str], options: Options, stack: ExitStack) -> Blocks:
    """Join the samples of several files into one stream, over the union of their probes."""
    spool, probes = _Spool(stack), pd.Index([], dtype="str")
    left_out: dict[str, list[str]] = {}
    with progress("Reading", len(files), "files") as bar:
        for path, name in files.items():
            with reading(path), ExitStack() as own:
                source = file_blocks(path, name, options, own)
                blocks = [block for block in sources.in_order(source.tasks) if len(block.probes)]
                names = pd.Index(
                    pa.chunked_array([block.probes for block in blocks], pa.string()).to_pandas()
                )
                places: Any = slice(None)
                if not names.equals(probes):
                    if names.has_duplicates:
                        repeated = names[names.duplicated()][0]
                        raise ValueError(f"It has the probe {repeated!r} more than once. Remove the repeats.")
                    probes = probes.append(names[probes.get_indexer(names) < 0])
                    places = probes.get_indexer(names)
                for i, sample in enumerate(source.samples):
                    row = np.full(len(probes), np.nan)
                    row[places] = np.concatenate([block.values[i] for block in blocks])
                    spool.add(sample, row)
            for reason, labels in source.left_out.items():
                left_out[reason] = list(dict.fromkeys([*left_out.get(reason, ()), *labels]))
            bar.update()
    return Blocks(spool.samples, left_out, spool.tasks(pa.array(probes.to_list(), pa.string())))


class _Spool:
    """A scratch file that transposes: samples are written one by one, and read as blocks of probes."""

    def __init__(self, stack: ExitStack) -> None:
        self.samples: list[str] = []
        self._ends, self._file = [0], stack.enter_context(SpooledTemporaryFile(1 << 25))  # noqa: SIM115

    def add(self, sample: str, values: Floats) -> None:
        """Write a sample's values. Probes that first appear in later samples count as missing in this one."""
        check_sample_count(len(self.samples) + 1)
        self.samples.append(sample)
        self._ends.append(self._ends[-1] + len(values))
        self._file.write(values.data)

    def tasks(self, probes: pa.Array) -> Iterator[Callable[[], Block]]:
        step = max(256, sources.BLOCK_CELLS // max(1, len(self.samples)))
        for start in range(0, len(probes), step):
            values = np.full((len(self.samples), min(step, len(probes) - start)), np.nan)
            for row, first, end in zip(values, self._ends, self._ends[1:], strict=False):
                self._file.seek(8 * (first + start))
                self._file.readinto(row[: max(0, end - first - start)].data)
            yield partial(Block, probes[start : start + step], values)


def _is_header(row: list[str]) -> bool:
    values = any(map(is_fraction, row[:COLUMNS_TRIED])) and not names_rows(row[0])
    return not values and not (is_probe(row[0]) and (is_number(row[-1]) or is_missing(row[-1])))


def _require_p_values(options: Options, detection: list[int]) -> None:
    if options.max_detection_p is not None and not detection:
        cause = "It does not have a column of detection p-values for each sample. Leave out "
        raise ValueError(Message(cause, Field("max_detection_p"), "."))


def _without(drop: frozenset[str], blocks: Blocks) -> Blocks:
    """The blocks without the samples named in `drop`."""
    kept = [i for i, sample in enumerate(blocks.samples) if sample not in drop]
    if len(kept) == len(blocks.samples):
        return blocks

    def cut(task: Callable[[], Block]) -> Block:
        probes, values = task()
        return Block(probes, values[kept])

    blocks.left_out.setdefault(DROPPED, []).extend(drop.intersection(blocks.samples))
    return Blocks([blocks.samples[i] for i in kept], blocks.left_out, (partial(cut, t) for t in blocks.tasks))


def _block(columns: list[Any], labels: list[str], decimal: str | None) -> Block:
    """Parse `columns` into a block. The first of them holds the rows' names."""
    names = _as_names(columns[0])
    values = np.empty((len(labels), len(names)))
    for row, column, label in zip(values, columns[1:], labels, strict=True):
        row[:] = _as_values(column, decimal, names, label)
    return Block(names, values)


def _as_names(cells: pa.ChunkedArray) -> pa.Array:
    return pc.utf8_trim(cells.combine_chunks().cast(pa.string()).fill_null(""), ' "')


def _as_values(cells: Any, decimal: str | None, row: Any, column: Any) -> Floats:
    """Parse one row or column as numbers, or raise an error that names the bad cell.

    One of `row` and `column` is the name of that row or column, and the other lists the names along it.
    """
    values, stray = numbers(cells, decimal)
    if stray is not None:
        # A spreadsheet in another language converts only the columns that it takes for numbers.
        values, other = numbers(cells, "." if decimal == "," else ",")
        if other is not None:
            row, column = (names if isinstance(names, str) else str(names[stray]) for names in (row, column))
            raise ValueError(
                f"The cell of {row!r} and {column!r} is {cells[stray].as_py()!r}. "
                "Make it a number from 0 to 1, or NA if it is missing."
            )
    return values.to_numpy(zero_copy_only=False)


def _turned(source: sources.Stored, layout: Layout) -> Blocks:
    """Stream a table with samples in rows, from a format that can be read a few columns at a time."""

    def read(columns: Sequence[int]) -> list[Any]:
        return sources.joined(source.read(columns, 1 << 16))

    (key,) = read([layout.name_column or 0])
    check_sample_count(len(key))
    key = pa.chunked_array([pa.arange(0, len(key))]) if layout.name_column is None else key

    def block(columns: list[Any], labels: list[str]) -> Block:
        return Block(pa.array(labels), _block([key, *columns], labels, source.decimal).values.T)

    step = max(1, sources.BLOCK_CELLS // len(key))
    parts = (slice(j, j + step) for j in range(0, len(layout.columns), step))
    tasks = (partial(block, read(layout.columns[part]), layout.labels[part]) for part in parts)
    return Blocks(_as_names(key).to_pylist(), layout.left_out, tasks)


def _turned_text(source: Text, layout: Layout, spool: _Spool) -> Blocks:
    """Stream a text table with samples in rows, by transposing it through `spool`."""
    columns, key = pa.array(layout.columns), layout.name_column
    with progress("Reading", unit="samples") as bar:
        for cells in source.rows():
            sample = str(len(spool.samples) if key is None else cells[key].as_py())
            values = _as_values(cells.take(columns), source.decimal, sample, layout.labels)
            if DETECTION.search(sample):
                layout.left_out.setdefault("detection p-values in rows", []).append(sample)
            elif sample:
                spool.add(sample, values)
            elif not np.isnan(values).all():
                raise ValueError("A row has values but no sample name. Name it or remove it.")
            bar.update()
    return Blocks(spool.samples, layout.left_out, spool.tasks(pa.array(layout.labels)))


def _annotated(path: Path, probes: str | None) -> Blocks:
    """The matrix of an AnnData file, whose variables are the probes unless its names say otherwise."""
    frame = sources.read_h5ad(path, most_bytes=8 * MOST_CELLS).to_df()
    frame = frame.T if probes == "rows" or (not probes and look_like_probes(frame.index)) else frame
    check_sample_count(len(frame))
    names, values = pa.array(frame.columns.to_list(), pa.string()), frame.to_numpy()
    step = max(1, sources.BLOCK_CELLS // len(frame))
    parts = (slice(j, j + step) for j in range(0, len(names), step))
    tasks = (partial(Block, names[part], values[:, part].astype(np.float64)) for part in parts)
    return Blocks(frame.index.to_list(), {}, tasks)
