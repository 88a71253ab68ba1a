"""Turn what users pass into checked arrays, keeping the names of rows and columns."""

import numbers
import sys
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from sklearn.utils import check_array

from bayesmix.data.kinds import Kinds, known_levels, without_text
from bayesmix.data.parts import each_part, is_dask, refuse_dask
from bayesmix.runtime.arrays import Floats
from bayesmix.runtime.messages import Field, Message
from bayesmix.runtime.threads import parallel_map

# Squares and their sums must stay inside float64.
LARGEST_VALUE = 1e140
_CELLS_AT_ONCE = 500_000
_X = Field("X")
NO_ROWS = "X has no rows (0 samples). Check the file or filter that made it."
ALL_EQUAL = "All rows of X are equal (1 distinct row), so there is nothing to cluster."


@dataclass(frozen=True)
class Table:
    """Float64 values, (rows, features), with a frame's column names and index if any.

    Values are finite, or NaN for a missing cell where `as_table` allowed those.
    """

    values: Floats
    columns: tuple[Any, ...] | None = None
    index: Any = None
    source: Any = None  # For Dask input, the user's blocks, with all their columns and their index.
    complete: bool = False  # Whether the values are already known to hold no NaN.
    kinds: Kinds | None = None  # Each column's, where they were settled.

    @property
    def names(self) -> tuple[str, ...]:
        """A name for every column: its own, or x0, x1 and so on."""
        if self.columns is None:
            return tuple(f"x{j}" for j in range(self.values.shape[1]))
        return tuple(map(str, self.columns))

    @cached_property
    def n_missing(self) -> int:
        """The number of missing cells."""
        if self.complete or not has_missing(self.values):
            return 0
        return int(np.count_nonzero(np.isnan(self.values)))

    def select(self, positions: Sequence[int]) -> "Table":
        """The columns at `positions`, in that order."""
        if list(positions) == list(range(self.values.shape[1])):
            return self
        columns = None if self.columns is None else tuple(self.columns[j] for j in positions)
        kinds = self.kinds and tuple(self.kinds[j] for j in positions)
        return replace(self, values=self.values[:, positions], columns=columns, kinds=kinds)

    def weights(self, sample_weight: Any) -> Any:
        """The checked weights of these rows, as `as_weights` describes."""
        n_rows = len(self.values)
        if sample_weight is None or isinstance(sample_weight, numbers.Real):
            weights = np.broadcast_to(np.float64(1 if sample_weight is None else sample_weight), n_rows)
        elif is_dask(sample_weight):
            raise ValueError("sample_weight is on Dask, but X is in memory. Pass sample_weight.compute().")
        else:
            weights = np.asarray(aligned(sample_weight, self, "sample_weight"), dtype=np.float64)
        if weights.shape != (n_rows,):
            raise ValueError(
                f"sample_weight has shape {weights.shape}. Give one weight for each of the {n_rows} rows."
            )
        if sample_weight is not None and not checked_weights(weights).any():
            raise ValueError("All sample weights are zero. Give at least two rows a positive weight.")
        return weights

    def check(self, check: Callable[["Table"], object]) -> None:
        """Run a check of rows in memory on all the rows."""
        check(self)

    def place(self, row: int, column: int) -> str:
        """A cell's position in the user's terms."""
        row_name = row if self.index is None else self.index[row : row + 1].tolist()[0]
        return f"row {row_name!r}, column {column if self.columns is None else self.columns[column]!r}"


def has_missing(values: Floats) -> bool:
    """Whether any value is NaN, found in one reading and without a mask."""
    return bool(np.isnan(values.min(initial=0.0)))


def as_frame(X: Any) -> Any:
    """An AnnData, an Arrow table or a DataArray with column names as a pandas frame; any other `X` as it is.

    These are recognised by their methods, so that none of their libraries is imported.
    """
    if hasattr(X, "var_names") and hasattr(X, "to_df"):
        return X.to_df()
    if hasattr(X, "column_names") and hasattr(X, "to_pandas"):
        return X.to_pandas()
    if hasattr(type(X), "to_masked_array"):
        return X.to_pandas() if X.ndim == 2 and X.dims[1] in X.indexes else X.to_numpy()
    return X


def column_names(X: Any) -> tuple[Any, ...] | None:
    """The column names of a frame, or the name of a Series. An array has none, even if it is named."""
    X = as_frame(X)
    if hasattr(X, "columns"):
        return tuple(X.columns)
    return (X.name,) if hasattr(X, "to_frame") and getattr(X, "name", None) not in (None, "") else None


def as_table(X: Any, allow_missing: bool = False, kinds: Kinds | None = None) -> Table:
    """Check `X`, copying it only if it is not float64 already. A 1-D `X` is one feature.

    Given the columns' `kinds`, text is coded, and a level that they lack is a missing cell.
    """
    refuse_dask(X)
    X = as_frame(X)
    columns = column_names(X)
    index = getattr(X, "index", None) if hasattr(X, "iloc") else None
    repeated = [name for name, count in Counter(columns).items() if count > 1]
    if repeated:
        raise ValueError(f"X has several columns named {repeated[0]!r}. Rename or drop one.")
    values = _as_floats(without_text(X, kinds, columns) if kinds else X, columns, index)
    if values.ndim not in (1, 2):
        raise ValueError(f"X must be rows x features, but has shape {values.shape}. Reshape it.")
    if len(values) == 0:
        raise ValueError(NO_ROWS)
    values = values.reshape(len(values), -1)
    if kinds and len(kinds) == values.shape[1]:
        values = known_levels(values, kinds, columns)
    if _sum_of_squares(values) < LARGEST_VALUE**2:  # One reading clears most tables.
        return Table(values, columns, index, complete=True, kinds=kinds)
    low, high = values.min(initial=0.0), values.max(initial=0.0)
    table = Table(values, columns, index, complete=not np.isnan(low), kinds=kinds)
    if allow_missing and not table.complete:
        low, high = np.fmin.reduce(values, None, initial=0.0), np.fmax.reduce(values, None, initial=0.0)
    if not -LARGEST_VALUE < low <= high < LARGEST_VALUE:
        sizes = np.abs(table.values)
        bad = sizes >= LARGEST_VALUE if allow_missing else ~(sizes < LARGEST_VALUE)
        row, column = np.argwhere(bad)[0].tolist()
        value = table.values[row, column]
        what, remedy = (
            ("a missing value (NaN)", "Drop such rows or fill them in.")
            if np.isnan(value)
            else ("infinity", "Drop such rows or correct the values.")
            if np.isinf(value)
            else (f"{value:g}", f"Rescale the data to lie within ±{LARGEST_VALUE:g}.")
        )
        raise ValueError(Message(_X, f" has {what} at {table.place(row, column)}. {remedy}"))
    return table


def _sum_of_squares(values: Floats) -> float:
    step = max(1, _CELLS_AT_ONCE // max(values.shape[1], 1))
    parts = [values[start : start + step] for start in range(0, len(values), step)]
    return sum(parallel_map(lambda part: float(np.einsum("ij,ij->", part, part)), parts))


def _as_floats(X: Any, columns: tuple[Any, ...] | None, index: Any) -> Floats:
    kinds = list(getattr(X, "dtypes", ())) if hasattr(X, "columns") else [getattr(X, "dtype", "")]
    plain = type(X) is np.ndarray or index is not None
    # scikit-learn's checks take longer than a small prediction does.
    if plain and X.size and all(isinstance(kind, np.dtype) and kind.kind in "fiub" for kind in kinds):
        return np.asarray(X if index is None else X.to_numpy(np.float64), np.float64)
    _refuse_times(kinds, columns)
    if np.ma.isMaskedArray(X):
        X = np.ma.filled(X.astype(float), np.nan)
    elif "pandas" in sys.modules and any(isinstance(kind, np.dtype) and kind.kind == "O" for kind in kinds):
        # float() refuses pandas' NA.
        X = np.array(X, object)
        X[sys.modules["pandas"].isna(X)] = np.nan
    try:
        return check_array(
            X, dtype=np.float64, ensure_2d=False, allow_nd=True, ensure_all_finite=False, ensure_min_samples=0
        )
    except ValueError:
        _refuse_text(X, columns, index)
        raise


def _refuse_times(kinds: list[Any], columns: tuple[Any, ...] | None) -> None:
    """Dates would be read as counts of some tiny unit, and swamp every other column."""
    for position, kind in enumerate(kinds):
        if getattr(kind, "kind", "f") in "mM" or getattr(kind, "is_temporal", bool)():
            where = f"Column {columns[position]!r}" if columns else "X"
            raise ValueError(
                f"{where} holds dates or times. Drop it, or convert it to a number such as days."
            )


def _refuse_text(X: Any, columns: tuple[Any, ...] | None, index: Any) -> None:
    cells = np.asarray(X, dtype=object)
    if cells.ndim not in (1, 2) or cells.size == 0:
        return
    cells = cells.reshape(len(cells), -1)
    for (row, column), cell in np.ndenumerate(cells):
        if not isinstance(cell, str):
            continue
        try:
            float(cell)
        except ValueError:
            place = Table(cells, columns, index).place(row, column)
            raise ValueError(
                f"X has the text {cell!r} at {place}. Correct the cell, or leave the column out. "
                "Columns of categories need Mixture or Clustering."
            ) from None


def refuse_empty_columns(table: Table, weights: Floats) -> None:
    """Nothing can be estimated for a column with no value in any row of positive weight."""
    if not table.n_missing:
        return
    unseen, all_count = zip(*each_part(_unseen, table.values, weights), strict=True)
    empty = np.flatnonzero(np.all(unseen, axis=0)).tolist()
    if empty:
        names = empty if table.columns is None else [table.columns[j] for j in empty]
        listed = ", ".join(map(repr, names[:10])) + (f" and {len(names) - 10:,} more" * (len(names) > 10))
        rows = "" if all(all_count) else " in rows of positive weight"
        raise ValueError(
            Message(
                _X,
                f" has no values{rows} in column{'s' * (len(names) > 1)} {listed}: every cell is "
                "missing. Drop such columns.",
            )
        )


def _unseen(values: Floats, weights: Floats) -> tuple[Any, bool]:
    return np.isnan(values).all(axis=0, where=weights[:, None] > 0), bool(weights.all())


def as_weights(sample_weight: Any, table: Table) -> Floats:
    """One weight a row, which counts as that many copies of it. Unweighted rows take no memory."""
    return table.weights(sample_weight)


def checked_weights(weights: Floats) -> Floats:
    bad = np.flatnonzero(~((weights >= 0) & (weights < LARGEST_VALUE)))
    if len(bad):
        raise ValueError(
            Message(
                Field("sample_weight"),
                f" is {weights[bad[0]]} at position {bad[0]}. Weights must be finite and not negative.",
            )
        )
    return weights


def aligned(per_row: Any, table: Table, name: str) -> Any:
    """Refuse a Series that names the table's rows in another order: position would mismatch them."""
    named = table.index is not None and hasattr(per_row, "iloc") and len(per_row) == len(table.index)
    if named and not per_row.index.equals(table.index) and per_row.index.isin(table.index).all():
        raise ValueError(
            f"{name} lists the rows of X in another order. Pass {name}.loc[X.index] to match "
            f"them by name, or {name}.to_numpy() to match them by position."
        )
    return per_row
