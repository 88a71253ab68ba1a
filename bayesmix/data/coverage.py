"""Sequencing counts as one number for each cell: the ratio, with the coverage in its last digits.

Such a cell is within 1e-7 of its ratio. So starts, plots, weights, resampling and the samplers all treat a
table of counts as they treat any other, and only the likelihood takes the cells apart.

As a multiple of 2**-52, a cell has 24 bits of ratio, 8 bits of `_MARK` and 20 bits of coverage.
"""

from typing import Any

import numpy as np

from bayesmix.data.parts import in_memory, is_dask
from bayesmix.data.proportions import check_proportions
from bayesmix.data.table import Table, as_table
from bayesmix.runtime.arrays import Floats, Ints
from bayesmix.runtime.notices import warn

MOST_COVERAGE = 100_000
UNITS, RATIO_BITS, RATIO_SHIFT, COVERAGE_BITS = 2.0**52, 24, 28, 20
_MARK = 0xA5 << COVERAGE_BITS
# A ratio that is written as a whole percentage is this far out at most.
_ROUNDING = 0.00501


def joined(methylated: Any, reads: Any) -> Floats:
    """The cells of these counts, with NaN where there are no reads."""
    ratios = np.rint(methylated / np.maximum(reads, 1) * 2**RATIO_BITS).clip(0, 2**RATIO_BITS - 1)
    return np.where(reads > 0, (ratios * 2**RATIO_SHIFT + _MARK + reads) / UNITS, np.nan)


def counts_of(cells: Floats) -> tuple[Ints, Ints]:
    """The methylated reads and all reads, which are 0 for a missing cell."""
    whole = (np.fmax(cells, 0).clip(max=1) * UNITS).astype(np.int64)
    reads = whole & (2**COVERAGE_BITS - 1)
    return ((whole >> RATIO_SHIFT) * reads + 2 ** (RATIO_BITS - 1)) >> RATIO_BITS, reads


def holds_counts(values: Any) -> bool:
    """Whether every cell that is not missing was made by `joined`."""
    if not in_memory(values):
        return False
    parts = values[:1, :100], values  # Other tables fail at the first glance.
    return all(np.array_equal(joined(*counts_of(part)), part, equal_nan=True) for part in parts)


def with_coverage(X: Any, coverage: Any) -> Any:
    """Ratios and their coverage as one table, which every function of a beta-binomial fit takes as `X`.

    The estimators, `sample_posterior` and `to_pymc` do this themselves when they are given `coverage`.

    Parameters
    ----------
    X : array or frame of shape (n, d)
        The methylated share of each cell's reads.
    coverage : array or frame of shape (n, d)
        The reads, at most 100,000. A cell with none is missing. Frames are matched by name.

    Returns
    -------
    ndarray or DataFrame of shape (n, d)
        The ratios, with the coverage in their last digits. Rounding them or computing with them loses it.

    Examples
    --------
    >>> bm.with_coverage([[0.75, 0.0]], [[4, 0]]).round(6).tolist()
    [[0.75, nan]]
    """
    if coverage is None:
        return X
    if is_dask(X) or is_dask(coverage):
        raise ValueError("coverage needs rows in memory. Call compute() on X and on coverage.")
    if X is None:
        raise ValueError("coverage is given without X. Pass the ratios that it belongs to.")
    table = as_table(X, allow_missing=True)
    check_proportions(table.values, table.place)
    reads = np.where(np.isnan(table.values), 0, _reads_for(table, coverage))
    methylated = np.rint(np.nan_to_num(table.values) * reads)
    if len(odd := np.argwhere(np.abs(table.values * reads - methylated) > _ROUNDING * reads)):
        warn(
            f"{len(odd):,} ratios are no whole number of their reads, as at {table.place(*odd[0])}, "
            "and are rounded. Check that coverage lines up with X, and that X is not smoothed or adjusted."
        )
    cells = joined(methylated, reads)
    if table.columns is None and table.index is None:
        return cells.reshape(np.shape(X))
    import pandas as pd

    return pd.DataFrame(cells, table.index, table.columns, copy=False)


def _reads_for(table: Table, coverage: Any) -> Floats:
    """The checked coverage of each cell. A frame is matched by name to a frame, and NaN is no reads."""
    if table.index is not None and hasattr(coverage, "iloc") and coverage.ndim == 2:
        for axis, names in enumerate([table.index, list(table.columns or coverage.columns)]):
            if list(coverage.axes[axis]) == list(names):
                continue
            if (
                not coverage.axes[axis].is_unique
                or (places := coverage.axes[axis].get_indexer(names)).min() < 0
            ):
                raise ValueError(
                    f"coverage does not name each of the {('rows', 'columns')[axis]} of X once. Give it the "
                    "same names, or pass coverage.to_numpy() to match by position."
                )
            coverage = coverage.take(places, axis=axis)
    reads = np.asarray(coverage, np.float64)
    reads = np.full(table.values.shape, reads) if reads.ndim == 0 else reads.reshape(len(reads), -1)
    if reads.shape != table.values.shape:
        raise ValueError(
            f"coverage has shape {reads.shape}, and X has {table.values.shape}. Give the reads of each cell."
        )
    reads = np.where(np.isnan(reads), 0, reads)
    if len(bad := np.argwhere((reads != np.rint(reads)) | (reads < 0) | (reads > MOST_COVERAGE))):
        raise ValueError(
            f"coverage is {reads[tuple(bad[0])]:g} at {table.place(*bad[0])}. It must be a whole number of "
            f"reads from 0 to {MOST_COVERAGE:,}. Thin deeper sites, or leave them out."
        )
    return reads
