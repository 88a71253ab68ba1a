"""Take the effects of known covariates out of the data, so that the classes are not made of them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit, logit

from bayesmix.data.table import Table, as_table
from bayesmix.diagnostics.association import coded_covariates
from bayesmix.diagnostics.matching import match_names
from bayesmix.runtime.arrays import Bools, Floats

MOST_EFFECTS = 200
_MARGIN = 1e-3
_NUMBERS_AT_ONCE = 2_000_000


def adjust_for(X: Any, covariates: Any, *, categorical: Sequence[Any] | str = ()) -> Any:
    """`X` as it would be if every sample had the same covariates, such as batch, sex and purity.

    Each probe is regressed on all the covariates, and their effects are subtracted. In beta values a number,
    such as purity or a cell type's share, acts on the values themselves, since cells mix in proportion. A
    category, such as batch, acts on their logits. Whatever the classes share with a covariate goes with it.

    Parameters
    ----------
    X : array or frame of shape (n, d)
        Beta values, or values on any other scale. Missing cells stay missing.
    covariates : frame, Series or array
        A complete row for each sample, matched by name as in `associate`.
    categorical : column names, optional
        Covariates whose numbers are codes. Text is always categorical.

    Returns
    -------
    DataFrame or ndarray of shape (n, d)
        A frame if `X` has names. Each probe keeps its average level, and beta values stay between 0 and 1.

    Examples
    --------
    >>> bm.adjust_for([[0.2], [0.3], [0.4], [0.5]], {"purity": [0.6, 0.7, 0.8, 0.9]}).round(2).tolist()
    [[0.35], [0.35], [0.35], [0.35]]
    """
    table = as_table(X, allow_missing=True)
    design, is_number = _design(table, covariates, categorical)
    values = np.array(table.values)
    proportions = not ((values < 0) | (values > 1)).any()
    step = max(1, _NUMBERS_AT_ONCE // max(len(values), design.shape[1] ** 2))
    for start in range(0, values.shape[1], step):
        part = values[:, start : start + step]
        if not proportions:
            part -= _effects(part, design, np.ones_like(is_number))
            continue
        low, high = np.fmin.reduce(part) / 2, (1 + np.fmax.reduce(part)) / 2
        if not is_number.all():
            logits = logit(part.clip(_MARGIN, 1 - _MARGIN))
            part += expit(logits - _effects(logits, design, ~is_number)) - expit(logits)
        if is_number.any():
            part -= _effects(part, design, is_number)
        part.clip(low, high, out=part)
    return (
        values
        if table.index is None and table.columns is None
        else pd.DataFrame(values, table.index, table.columns)
    )


def _design(table: Table, covariates: Any, categorical: Any) -> tuple[Floats, Bools]:
    """A standardised column for each number and for each level but one, and which of them are numbers."""
    n = len(table.values)
    rows, frame = match_names(table.index, n, covariates, "covariates")
    columns: list[Floats] = []
    is_number: list[bool] = []
    for name, (values, numeric) in zip(frame.columns, coded_covariates(frame, categorical), strict=True):
        if lacking := n - len(rows) + np.isnan(values).sum():
            raise ValueError(
                f"Covariate {name!r} is missing for {lacking:,} of the {n:,} samples, which could not be "
                "adjusted. Fill it in, or leave those samples out of X."
            )
        levels = np.unique(values)
        # A number with two values is a category, whichever way it is written.
        numeric = numeric and len(levels) > 2
        if len(columns) + (1 if numeric else len(levels) - 1) > min(MOST_EFFECTS, n // 2):
            raise ValueError(
                f"With {name!r} the covariates have too many effects for {n:,} samples: the limit is "
                f"{min(MOST_EFFECTS, n // 2)}. Leave out identifiers, and merge rare levels."
            )
        found = [values] if numeric else [(values == level) * 1.0 for level in levels[1:]]
        columns += [(column - column.mean()) / column.std() for column in found]
        is_number += [numeric] * len(found)
    return np.reshape(columns, (-1, n)).T, np.array(is_number, bool)


def _effects(values: Floats, design: Floats, wanted: Bools) -> Floats:
    """What the `wanted` columns add to each cell, by least squares on each probe's observed cells."""
    full, seen = np.column_stack([np.ones(len(design)), design]), ~np.isnan(values)
    sums = (full.T @ np.where(seen, values, 0)).T
    # A trace of ridge settles covariates that repeat one another, and levels that a probe never saw.
    products = full.T @ full + 1e-9 * len(full) * np.eye(full.shape[1])
    slopes = np.linalg.solve(products, sums.T).T
    for j in np.flatnonzero(~seen.all(axis=0)):
        lost = full[~seen[:, j]]
        slopes[j] = np.linalg.solve(products - lost.T @ lost, sums[j])
    return design[:, wanted] @ slopes[:, 1:][:, wanted].T
