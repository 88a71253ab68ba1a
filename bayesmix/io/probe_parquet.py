"""Serve a Parquet file of beta values as blocks of probes."""

from functools import partial
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as parquet

from bayesmix.data.proportions import is_probe, look_like_probes
from bayesmix.io.probe_blocks import BLOCK_CELLS, HEAD_LINES, NO_NAMES, Block, Source, as_block, as_names
from bayesmix.io.probe_layout import (
    check_sample_count,
    find_layout,
)


def parquet_source(path: Path, probes: str | None) -> Source:
    file = parquet.ParquetFile(path, pre_buffer=False, buffer_size=1 << 16)
    fields = file.schema_arrow.names
    if not file.metadata.num_rows:
        raise ValueError("It has no rows. Check the step that wrote it.")
    # pandas writes its index last, under a made-up name if it has none.
    stored = (file.schema_arrow.pandas_metadata or {}).get("index_columns", [])
    index = [name for name in stored if name in fields]
    fields = index + [name for name in fields if name not in index]
    header = ["" if name.startswith("__index_level_") else name.strip() for name in fields]
    named = probes != "rows" and look_like_probes(header)
    wanted = [name for name in fields if not (named and is_probe(name))]
    head = next(file.iter_batches(HEAD_LINES, columns=wanted or fields[:1]))
    cells = {name: as_names(head[name]).to_pylist() for name in wanted}
    blank = [""] * len(head)
    layout = find_layout(header, list(zip(*(cells.get(name, blank) for name in fields), strict=True)), probes)
    columns = [fields[j] for j in layout.columns]
    key = [] if layout.name_column is None else [fields[layout.name_column]]

    if layout.probes_in_rows:
        if not key:
            raise ValueError(NO_NAMES)
        batches = file.iter_batches(
            max(1, BLOCK_CELLS // len(columns)), columns=key + columns, use_threads=False
        )
        tasks = (
            partial(as_block, [batch[name] for name in key + columns], layout.labels) for batch in batches
        )
        return Source(layout.labels, layout.left_out, tasks)

    check_sample_count(file.metadata.num_rows)
    samples = as_names(file.read(key)[0] if key else pa.arange(0, file.metadata.num_rows))
    step = max(1, BLOCK_CELLS // len(samples))

    def turned(table: pa.Table, labels: list[str]) -> Block:
        return Block(pa.array(labels), as_block([samples, *table.columns], labels).values.T)

    parts = (slice(j, j + step) for j in range(0, len(columns), step))
    turns = (partial(turned, file.read(columns[part]), layout.labels[part]) for part in parts)
    return Source(samples.to_pylist(), layout.left_out, turns)
