"""Blocks of a methylation file's probes, whatever its format and whichever way it lies."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bayesmix.io.cells import MISSING, MISSING_SIGNS, numbers
from bayesmix.runtime.arrays import Floats

BLOCK_CELLS = 1 << 18
HEAD_LINES = 200
NO_NAMES = "It has no column of probe names. Save it with its row names."
NULLS = sorted({*MISSING, *MISSING_SIGNS, *map(str.upper, MISSING), "NaN", "None", "Null"})


class Block(NamedTuple):
    probes: pa.Array
    values: Floats  # (samples, probes)


class Source(NamedTuple):
    """Each of `tasks` makes the next block, and may run on any thread."""

    samples: list[str]
    left_out: dict[str, list[str]]
    tasks: Iterator[Callable[[], Block]]


def as_block(columns: Sequence[pa.Array], labels: list[str]) -> Block:
    """The first of `columns` names the rows."""
    names = as_names(columns[0])
    values = np.empty((len(labels), len(names)))
    for row, column, label in zip(values, columns[1:], labels, strict=True):
        row[:] = as_values(column, names, [label])
    return Block(names, values)


def as_names(cells: pa.Array) -> pa.Array:
    cells = cells.combine_chunks() if isinstance(cells, pa.ChunkedArray) else cells
    return pc.utf8_trim(cells.cast(pa.string()).fill_null(""), ' \t\xa0"')


def as_values(cells: pa.Array, names: pa.Array, labels: Sequence[str]) -> Floats:
    """`cells` run row by row through a table whose rows are `names` and whose columns are `labels`."""
    if not pa.types.is_floating(cells.type):
        text = cells.cast(pa.string())
        # Plain numbers are cast at once, so the usual spellings of missing are taken out first.
        plain = pc.if_else(pc.is_in(text, pa.array(NULLS)), None, text)
        # No beta value has thousands, so a comma can only be a decimal mark.
        cells, stray = numbers(pc.replace_substring(plain, ",", "."), ".")
        if stray is not None:
            first = pc.index(stray, True).as_py()
            row, column = divmod(first, len(labels))
            raise ValueError(
                f"The cell of {names[row].as_py()!r} and {labels[column]!r} is {text[first].as_py()!r}. "
                "Make it a number from 0 to 1, or NA if it is missing."
            )
    return cells.to_numpy(zero_copy_only=False)
