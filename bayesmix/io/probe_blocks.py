"""Serve a table of beta values as blocks of probes, whichever way it lies."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import SpooledTemporaryFile
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bayesmix.data.proportions import is_probe
from bayesmix.io import sources
from bayesmix.io.cells import is_missing, is_number, numbers
from bayesmix.io.headers import COLUMNS_TRIED, names_rows
from bayesmix.io.probe_layout import DETECTION, Layout, check_sample_count, find_layout, is_fraction
from bayesmix.io.text import Batch, Form, Text
from bayesmix.runtime.arrays import Floats
from bayesmix.runtime.progress import progress


class Block(NamedTuple):
    probes: pa.Array
    values: Floats  # (samples, probes)


class Blocks(NamedTuple):
    """Each of `tasks` makes the next block, and may run on any thread."""

    samples: list[str]
    left_out: dict[str, list[str]]
    tasks: Iterator[Callable[[], Block]]


def file_blocks(path: Path, probes: str | None, form: Form, stack: ExitStack) -> Blocks:
    """Read the head of a file. `stack` closes what the tasks go on to read."""
    source = sources.open_source(path, replace(form, header=_is_header), streamed=True)
    layout = find_layout(source, probes, path.name.split(".")[0])
    sources.find_decimal(source, layout.columns)
    decimal = source.decimal
    if layout.probes_in_rows:
        batches = source.batches([layout.name_column or 0, *layout.columns], set(layout.columns))
        return Blocks(
            layout.labels, layout.left_out, (partial(_block, b, layout.labels, decimal) for b in batches)
        )
    if isinstance(source, Text):
        return _turned_text(source, layout, decimal, stack.enter_context(SpooledTemporaryFile(1 << 25)))
    return _turned_columns(source, layout, decimal)


def _is_header(row: list[str]) -> bool:
    values = any(map(is_fraction, row[:COLUMNS_TRIED])) and not names_rows(row[0])
    return not values and not (is_probe(row[0]) and (is_number(row[-1]) or is_missing(row[-1])))


def _block(batch: Batch, labels: list[str], decimal: str | None) -> Block:
    """The first column of `batch` names the rows."""
    key, *columns = batch()
    names = _as_names(key)
    values = np.empty((len(labels), len(names)))
    for row, column, label in zip(values, columns, labels, strict=True):
        row[:] = _as_values(column, names, label, decimal)
    return Block(names, values)


def _as_names(cells: pa.Array) -> pa.Array:
    return pc.utf8_trim(pa.chunked_array(cells).combine_chunks().cast(pa.string()).fill_null(""), ' "')


def _as_values(
    cells: pa.Array, names: pa.Array, label: str, decimal: str | None, is_row: bool = False
) -> Floats:
    """The numbers in the row or column `label`, whose cells have `names`."""
    values, stray = numbers(cells, decimal)
    if stray is not None:
        pair = (label, names[stray].as_py())[:: 1 if is_row else -1]
        raise ValueError(
            f"The cell of {pair[0]!r} and {pair[1]!r} is {cells[stray].as_py()!r}. "
            "Make it a number from 0 to 1, or NA if it is missing."
        )
    return values.to_numpy(zero_copy_only=False)


def _turned_columns(source: sources.Stored, layout: Layout, decimal: str | None) -> Blocks:
    """Samples in rows, in a format from which a few columns can be read at a time."""

    def read(columns: Sequence[int]) -> list[Any]:
        return [
            pa.chunked_array([c for p in parts for c in p.chunks])
            for parts in zip(*source.read(columns, 1 << 16), strict=True)
        ]

    (key,) = read([layout.name_column or 0])
    check_sample_count(len(key))
    samples = _as_names([pa.arange(0, len(key))] if layout.name_column is None else key)

    def turned(columns: list[Any], labels: list[str]) -> Block:
        return Block(pa.array(labels), _block(lambda: [[samples], *columns], labels, decimal).values.T)

    step = max(1, sources.BLOCK_CELLS // len(samples))
    parts = (slice(j, j + step) for j in range(0, len(layout.columns), step))
    tasks = (partial(turned, read(layout.columns[part]), layout.labels[part]) for part in parts)
    return Blocks(samples.to_pylist(), layout.left_out, tasks)


def _turned_text(source: Text, layout: Layout, decimal: str | None, store: Any) -> Blocks:
    """Samples in rows. They pass through the scratch file `store`, since a probe needs a cell from each."""
    probes, columns = pa.array(layout.labels), pa.array(layout.columns)
    samples: list[str] = []
    with progress("Reading", unit="samples") as bar:
        for cells in source.rows():
            sample = str(len(samples) if layout.name_column is None else cells[layout.name_column].as_py())
            values = _as_values(cells.take(columns), probes, sample, decimal, is_row=True)
            if DETECTION.search(sample):
                layout.left_out.setdefault("detection p-values", []).append(sample)
            elif sample:
                store.write(values.data)
                samples.append(sample)
            elif not np.isnan(values).all():
                raise ValueError("A row has values but no sample name. Name it or remove it.")
            check_sample_count(len(samples))
            bar.update()
    step = max(256, sources.BLOCK_CELLS // max(1, len(samples)))

    def tasks() -> Iterator[Callable[[], Block]]:
        for start in range(0, len(probes), step):
            values = np.empty((len(samples), min(step, len(probes) - start)))
            for i, row in enumerate(values):
                store.seek(8 * (i * len(probes) + start))
                store.readinto(row.data)
            yield partial(Block, probes[start : start + step], values)

    return Blocks(samples, layout.left_out, tasks())
