"""Dask arrays and frames as tables, checked block by block by the rules for rows in memory."""

import numbers
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from operator import itemgetter
from typing import Any

import dask.array as da
import numpy as np

from bayesmix.data.blocks import Blocks, Mark
from bayesmix.data.kinds import LEFT_OUT, Kinds
from bayesmix.data.parts import is_dask
from bayesmix.data.table import NO_ROWS, Table, aligned, as_table, as_weights, checked_weights, column_names
from bayesmix.runtime.arrays import Floats
from bayesmix.runtime.messages import Field, Message


@dataclass(frozen=True)
class DaskTable(Table):
    """A table whose `values` are `Blocks`. It has no index, which would not fit in memory either."""

    values: Any
    gaps: Any = field(kw_only=True)  # The number of missing cells in each column.
    source_kinds: Kinds | None = field(default=None, kw_only=True)  # Those of all the source's columns.

    @property
    def n_missing(self) -> int:
        return int(self.gaps.sum())

    def select(self, positions: Sequence[int]) -> "DaskTable":
        if list(positions) == list(range(self.values.shape[1])):
            return self
        values = self.values.map(partial(np.take, indices=list(positions), axis=1), tail=(len(positions),))
        columns = None if self.columns is None else tuple(self.columns[j] for j in positions)
        kinds = self.kinds and tuple(self.kinds[j] for j in positions)
        return replace(self, values=values, columns=columns, kinds=kinds, gaps=self.gaps[list(positions)])

    def check(self, check: Callable[[Table], object]) -> None:
        self.source.each(partial(_located, partial(_checked, check, self.source_kinds)), _places(self.source))

    def weights(self, sample_weight: Any) -> Blocks:
        """Check the weights as `as_weights` does, and return them in the table's blocks."""
        if sample_weight is None or isinstance(sample_weight, numbers.Real):
            (weight,) = as_weights(sample_weight, Table(np.empty((1, 1))))
            return self.values.given(self.values.lengths).map(partial(np.broadcast_to, weight))
        given = self.per_row(sample_weight, "sample_weight", "weight")
        check = partial(_located, _any_weight)
        if not any(given.each(check, _places(self.source), *[self.source] * hasattr(sample_weight, "iloc"))):
            as_weights(0, Table(np.empty((1, 1))))
        return given.map(partial(np.asarray, dtype=np.float64))

    def per_row(self, column: Any, name: str, item: str) -> Blocks:
        """Align a column of one value a row, in memory or on Dask, with the table's blocks.

        `name` and `item` are the words by which an error calls the column and one of its values.
        """
        if not (lazy := is_dask(column)):
            column = np.asarray(column)
            if column.shape == (len(self.values),):
                # A cluster is sent the column once, and not with every reading.
                chunks = (tuple(filter(None, self.values.lengths)),)
                column = da.from_array(column, chunks, name=False).persist()
        blocks = Blocks.of(column) if is_dask(column) and column.ndim == 1 else None
        if blocks is not None and lazy:
            blocks = blocks.counted(blocks.each(Mark.of, empty=True))
        if blocks is None or len(blocks) != len(self.values):
            found = f"{column.ndim} dimensions" if column.ndim != 1 else f"{len(blocks or column):,} values"
            raise ValueError(
                f"{name} has {found}. Give one {item} for each of the {len(self.values):,} rows."
            )
        return blocks.cut_like(self.values)


def dask_table(X: Any, allow_missing: bool = False, kinds: Kinds | None = None) -> DaskTable:
    """Check a Dask array or frame as `as_table` checks one in memory, in a single pass."""
    d = len(column_names(X) or ()) if kinds else 0
    d = d or as_table(stand_in(X)).values.shape[1]
    source = Blocks.of(X)
    surveys = source.each(
        partial(_located, partial(_survey, allow_missing, kinds)), _places(source), empty=True
    )
    marks, gaps = zip(*surveys, strict=True)
    if not any(mark.length for mark in marks):
        raise ValueError(NO_ROWS)
    source = source.counted(marks)
    values = source.map(partial(_floats, d, kinds), tail=(d,))
    missing = sum(gaps, np.zeros(d, np.int64))
    return DaskTable(values, column_names(X), source=source, kinds=kinds, gaps=missing, source_kinds=kinds)


def stand_in(X: Any) -> Any:
    """Make a one-row table in memory with the columns of a Dask `X`, and values that any model accepts."""
    if isinstance(X, da.Array):
        if X.ndim not in (1, 2) or np.isnan(X.shape[1:]).any():
            raise ValueError(f"X must be rows x features, but has shape {X.shape}. Reshape it.")
        return np.zeros((1, *X.shape[1:]), X.dtype if X.dtype.kind in "mM" else float)
    import pandas as pd

    row = X._meta_nonempty.iloc[:1]
    if X.ndim == 1:
        return row if X.dtype.kind in "mM" else pd.Series(0.0, row.index, name=X.name)
    columns = [column if column.dtype.kind in "mM" else [0.0] for _, column in row.items()]
    return pd.DataFrame(dict(enumerate(columns)), row.index).set_axis(X.columns, axis="columns")


def per_block(method: Callable[[Any], Any], X: Any, source: Blocks | None = None) -> Any:
    """Apply `method` lazily to each block of `X`. Pass `source` if the blocks were already counted."""
    with warnings.catch_warnings(action="ignore"):  # Its cells may be no levels of their columns.
        like = method(stand_in(X))
    source = Blocks.of(X) if source is None else source
    found = source.map(partial(_located, partial(_or_empty, method, like)), _places(source))
    if isinstance(like, tuple):
        return tuple(found.map(itemgetter(i)).lazy(item) for i, item in enumerate(like))
    return found.lazy(like)


def _or_empty(method: Callable[[Any], Any], like: Any, block: Any) -> Any:
    if len(block):
        return method(block)
    return tuple(item[:0] for item in like) if isinstance(like, tuple) else like[:0]


def _places(source: Blocks) -> Blocks:
    """Describe each block's position, for errors that name one of its rows."""
    return source.given(
        [
            Message(
                Field(
                    "block",
                    i,
                    f"block {i:,}" + ("" if np.isnan(start) or not i else f", after {start:,.0f} rows"),
                )
            )
            for i, start in enumerate(source.starts)
        ]
    )


def _located[R](task: Callable[..., R], block: Any, place: str, *beside: Any) -> R:
    try:
        return task(block, *beside)
    except ValueError as error:
        raise ValueError(Message(error, " That is in ", place, ".")) from None


def _survey(allow_missing: bool, kinds: Kinds | None, block: Any) -> tuple[Mark, Any]:
    if not len(block):
        return Mark.of(block), 0
    table = as_table(block, allow_missing, kinds)
    return Mark.of(block), np.isnan(table.values).sum(axis=0) if table.n_missing else 0


def _checked(check: Callable[[Table], object], kinds: Kinds | None, block: Any) -> None:
    check(as_table(block, True, kinds))


def _any_weight(weights: Any, block: Any = None) -> bool:
    rows = Table(np.empty((len(weights), 0)), index=block.index if hasattr(block, "iloc") else None)
    return bool(checked_weights(np.asarray(aligned(weights, rows, "sample_weight"), np.float64)).any())


def _floats(d: int, kinds: Kinds | None, block: Any) -> Floats:
    """The values of a block that has passed `as_table`."""
    if kinds and any(kind.levels or kind.name in LEFT_OUT for kind in kinds):
        return as_table(block, True, kinds).values if len(block) else np.empty((0, d))
    if hasattr(block, "iloc"):
        block = block.to_numpy(np.float64)
    elif np.ma.isMaskedArray(block):
        block = np.ma.filled(block.astype(float), np.nan)
    return np.asarray(block, np.float64).reshape(len(block), d)
