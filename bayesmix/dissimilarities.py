"""Dissimilarities between the rows of a table that mixes numbers and categories."""

import numbers
import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.spatial.distance import cdist

from bayesmix.data.parts import refuse_dask
from bayesmix.data.table import LARGEST_VALUE, as_table
from bayesmix.estimators.checks import one_of
from bayesmix.runtime.arrays import Floats
from bayesmix.runtime.progress import progress
from bayesmix.runtime.threads import parallel_map

_METRICS = {"squared": "sqeuclidean", "absolute": "cityblock", "mismatch": "hamming"}
_NUMBERS = {"integer", "floating", "mixed-integer-float", "decimal"}
# Pairs in one strip of the matrix, few enough to stay in the cache.
_STRIP = 2**16


@dataclass(frozen=True)
class _Term:
    """Columns of one kind: any number without missing cells, or one with."""

    kind: str
    values: Floats
    weights: Floats
    observed: Floats | None = None

    def between(self, start: int, stop: int) -> Floats:
        """The weighted sum over the columns, from rows start..stop to all rows from start on."""
        weights = None if (self.weights == 1).all() else self.weights
        part = cdist(self.values[start:stop], self.values[start:], _METRICS[self.kind], w=weights)
        if self.kind == "mismatch":
            part *= self.weights.sum()  # SciPy gives the share of mismatches.
        if self.observed is not None:
            part *= self.observed[start:stop, None]
            part *= self.observed[start:]
        return part


def dissimilarity(table: Any, kind: Any = None, weights: Any = None, *, scale: str | None = None) -> Floats:
    """Measure how unlike each pair of rows is, as a weighted sum of one term for each column.

    A pair skips the columns that either row lacks, and its sum is scaled up by total weight over
    the weight of the columns used (Gower 1971). A pair with no column in common is an error.

    Parameters
    ----------
    table : frame or array of shape (n, d)
        It may mix numbers and categories.
    kind : {"squared", "absolute", "mismatch"} or dict of them by column, optional
        The term: (x - y)², ``|x - y|``, or 0 if equal and 1 if not. The default, also for columns that
        a dict leaves out, is squared for numbers and mismatch for the rest.
    weights : array of shape (d,) or dict by column, default 1
        A column of weight 0 is left out.
    scale : {"std", "range"}, optional
        Divide each squared or absolute column by its standard deviation or its range first.

    Returns
    -------
    ndarray of shape (n * (n - 1) / 2,)
        The dissimilarities in the order of SciPy's ``pdist``, ready for its ``linkage``.

    Examples
    --------
    >>> bm.dissimilarity({"age": [30, 32, 30], "town": ["Ayr", "Ayr", "Ely"]})
    array([4., 1., 5.])
    """
    refuse_dask(table)
    frame = _as_frame(table)
    n_rows = len(frame)
    _refuse_excess(n_rows)
    scale = None if scale is None else one_of("scale", scale, ["std", "range"])
    all_weights = _column_weights(weights, frame)
    kinds = _by_column("kind", kind, frame, None) if _is_keyed(kind) else [kind] * frame.shape[1]
    used = np.flatnonzero(all_weights)
    used_kinds, columns = zip(*(_coded(frame.iloc[:, j], kinds[j], scale) for j in used), strict=True)
    values, column_weights = np.column_stack(columns), all_weights[used]

    observed = (~np.isnan(values)).astype(float)
    gaps, values = ~observed.all(axis=0), np.nan_to_num(values, copy=False)
    terms = [
        _Term(name, np.ascontiguousarray(values[:, whole]), column_weights[whole])
        for name in _METRICS
        if (whole := (np.array(used_kinds) == name) & ~gaps).any()
    ]
    terms += [
        _Term(used_kinds[j], values[:, [j]], column_weights[[j]], observed[:, j].copy())
        for j in np.flatnonzero(gaps)
    ]
    out = np.empty(n_rows * (n_rows - 1) // 2)
    height = max(1, _STRIP // n_rows)

    def fill(start: int) -> None:
        stop = min(start + height, n_rows)
        strip = terms[0].between(start, stop)
        for term in terms[1:]:
            strip += term.between(start, stop)
        if gaps.any():
            shared = (observed[start:stop] * column_weights) @ observed[start:].T
            np.fill_diagonal(shared, 1.0)
            if not shared.all():
                first, second = frame.index[start + np.argwhere(shared == 0)[0]].tolist()
                raise ValueError(
                    f"Rows {first!r} and {second!r} have no column in which both have a value. "
                    "Drop one of them, or fill in its missing cells."
                )
            strip *= column_weights.sum() / shared
        for row, line in enumerate(strip, start):
            place = row * n_rows - row * (row + 1) // 2
            out[place : place + n_rows - row - 1] = line[row - start + 1 :]
        bar.update(stop - start)

    with progress("Dissimilarities", n_rows, "rows") as bar:
        parallel_map(fill, range(0, n_rows, height))
    return out


def _as_frame(table: Any) -> pd.DataFrame:
    if hasattr(table, "to_pandas"):
        table = table.to_pandas()
    elif isinstance(table, list | tuple):
        table = np.array(table, dtype=object)  # Otherwise numbers beside text would become text.
    if not isinstance(table, Mapping) and np.ndim(table) not in (1, 2):
        raise ValueError(f"table must be rows x columns, but has shape {np.shape(table)}. Reshape it.")
    frame = pd.DataFrame(table)
    if len(frame) < 2 or frame.empty:
        raise ValueError(f"table has shape {frame.shape}. Dissimilarities need two rows and a column.")
    return frame


def _refuse_excess(n_rows: int) -> None:
    """Half of the memory is the limit, because SciPy's ``linkage`` works on a copy."""
    needed = 4 * n_rows * (n_rows - 1)
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") if hasattr(os, "sysconf") else np.inf
    if needed > memory / 2:
        raise ValueError(
            f"The dissimilarities of {n_rows:,} rows need {needed / 1e9:,.1f} GB, over half of this "
            f"machine's {memory / 1e9:.1f} GB of memory. Take a sample of at most "
            f"{int((memory / 8) ** 0.5):,} rows, or use KMeans or GaussianMixture, which need no such table."
        )


def _is_keyed(given: Any) -> bool:
    return isinstance(given, Mapping | pd.Series)


def _by_column(name: str, given: Any, frame: pd.DataFrame, default: Any) -> list[Any]:
    given = dict(given)
    if unknown := [key for key in given if key not in frame.columns]:
        raise ValueError(f"{name} names {unknown[0]!r}, which is not among {frame.columns[:20].tolist()}.")
    return [given.get(column, default) for column in frame.columns]


def _column_weights(weights: Any, frame: pd.DataFrame) -> Floats:
    if weights is None:
        return np.ones(frame.shape[1])
    checked = np.asarray(_by_column("weights", weights, frame, 1) if _is_keyed(weights) else weights, float)
    if checked.shape != (frame.shape[1],):
        raise ValueError(
            f"weights has shape {checked.shape}. Give one for each of the {frame.shape[1]} columns, "
            "or a dict by column."
        )
    if not (np.isfinite(checked).all() and checked.min() >= 0 and checked.any()):
        raise ValueError("weights must be finite and not negative, and at least one must be positive.")
    return checked


def _coded(column: pd.Series, kind: Any, scale: str | None) -> tuple[str, Floats]:
    """A column's kind, and its cells as numbers, with NaN for the missing."""
    if column.isna().all():
        raise ValueError(f"Column {column.name!r} has no values. Drop it, or give it weight 0.")
    if kind is None:
        content = pd.api.types.infer_dtype(column)
        if content.startswith("mixed") and content not in _NUMBERS:
            _refuse_mixture(column)
        kind = "squared" if content in _NUMBERS else "mismatch"
    kind = one_of("kind", kind, list(_METRICS))
    if kind == "mismatch" or getattr(column.dtype, "ordered", False):
        codes = pd.factorize(column)[0] if kind == "mismatch" else column.cat.codes.to_numpy()
        values = np.where(codes < 0, np.nan, codes)
    elif column.dtype.kind in "iuf" and np.nanmax(np.abs(column.to_numpy(float))) < LARGEST_VALUE:
        values = column.to_numpy(float)
    else:
        cells = column.where(column.notna(), np.nan) if column.dtype == object else column
        values = as_table(cells.to_frame(), allow_missing=True).values[:, 0]
    if scale is not None and kind != "mismatch":
        values = values - np.nanmin(values)
        if width := np.nanmax(values):
            values /= width
            values /= np.nanstd(values, ddof=1) if scale == "std" else 1
    return kind, values


def _refuse_mixture(column: pd.Series) -> None:
    """One stray word would otherwise turn a column of measurements into categories."""
    present = column.dropna()
    numeric = present.map(lambda cell: isinstance(cell, numbers.Real))
    if numeric.any() and not numeric.all():
        row, cell = next(iter(present[~numeric].items()))
        raise ValueError(
            f"Column {column.name!r} holds numbers, but {cell!r} at row {row!r}. Correct the cell, "
            f"or pass kind={{{column.name!r}: 'mismatch'}} if they are categories."
        )
