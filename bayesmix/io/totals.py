"""Recognise a row of totals or means at the top or the bottom of a table, by its numbers."""

import math
import re
from collections.abc import Iterable

import numpy as np
import pandas as pd

from bayesmix.runtime.arrays import Floats

SUMMARY_NAME = re.compile(r"(grand )?(totals?|sum|mean|average|median|summe|gesamt):?", re.IGNORECASE)

# Summaries come in runs, such as the eight rows of pandas' describe().
_MOST_ABOVE, _MOST_BELOW = 3, 8
_COLUMNS_TRIED, _ROWS_TRIED = 50, 2000
# A match counts if a row of data would make it with less than this chance. The second is for odd labels.
_CHANCE, _CHANCE_IF_ODD = 1e-6, 1e-3


def refuse_totals(values: Floats, labels: Iterable[pd.Series]) -> None:
    """Refuse a table with a summary among its rows. `values` is (columns, rows), and `labels` its text."""
    labels = list(labels)
    for column in labels:
        last = column.iloc[-1]
        if isinstance(last, str) and SUMMARY_NAME.fullmatch(last) and (column == last).sum() == 1:
            raise ValueError(
                f"The last row is called {last!r}, so it seems to sum up the others. Remove it, or rename it."
            )
    with np.errstate(all="ignore"):
        row = _summary_row(values[:_COLUMNS_TRIED], labels)
    if row is not None:
        names = [f" ({name!r})" for column in labels if isinstance(name := column.iloc[row], str)]
        raise ValueError(
            f"Data row {row + 1:,}{''.join(names[:1])} holds the totals or the means of the other rows. "
            "Remove it and any other summaries. If it is data, move it to the middle of the table."
        )


def _summary_row(values: Floats, labels: list[pd.Series]) -> int | None:
    """Return the position of a row that is the total or the mean of the others, if there is one.

    Every split of the table into a few rows at the top, a body and a few rows at the bottom is tried.
    """
    n = values.shape[1]
    cuts = np.array([(a, n - b) for a in range(_MOST_ABOVE + 1) for b in range(_MOST_BELOW + 1)])
    cuts = cuts[cuts[:, 1] - cuts[:, 0] >= 3]
    ends = np.unique(np.r_[: min(n, _MOST_ABOVE), max(0, n - _MOST_BELOW) : n])
    inside = (cuts[:, :1] <= ends) & (ends < cuts[:, 1:])  # (cuts, ends)
    edge, middle = values[:, ends].T, values[:, _MOST_ABOVE:-_MOST_BELOW]
    sums, counts = middle.sum(axis=1), np.full(len(values), middle.shape[1])
    for j in np.flatnonzero(np.isnan(sums)):
        sums[j], counts[j] = np.nansum(middle[j]), np.count_nonzero(middle[j] == middle[j])
    sums = (sums + inside @ np.nan_to_num(edge))[:, None]  # (cuts, 1, columns)
    means = sums / (counts + inside @ (1.0 * (edge == edge)))[:, None]

    decimals = sum(np.round(edge, digits) != edge for digits in range(12))
    rounding = np.maximum(0.5 * 10.0**-decimals, 1e-9 * abs(edge))
    slack = np.maximum(rounding, 1e-3 * abs(edge))  # A total may be of values that were rounded later.
    # With subtotals among the rows, the grand total is half of the sum.
    is_total = (abs(edge - sums) <= slack) | (abs(edge - sums / 2) <= slack)
    matched = is_total | (abs(edge - means) <= rounding)
    filled = np.isfinite(edge).sum(axis=1)
    candidates = np.argwhere(~inside & (2 * matched.sum(axis=2) > filled))
    if not len(candidates):
        return None

    largest = np.array([np.fmax.reduce(abs(column), initial=0) for column in middle])
    for cut, end in candidates:
        found = matched[cut, end]
        rest = values[:, cuts[cut, 0] : cuts[cut, 1] : 1 + n // _ROWS_TRIED][found]
        size = np.fmax(largest, np.fmax.reduce(abs(edge[inside[cut]]), initial=0))[found]
        width = np.where(is_total[cut, end], slack[end], rounding[end])[found]
        chance = _log_chance(edge[end, found], width, rest, size) + math.log(
            math.comb(filled[end], found.sum())
        )
        odd = chance < math.log(_CHANCE_IF_ODD) and any(_is_odd(column, ends[end]) for column in labels)
        if odd or chance < math.log(_CHANCE):
            return int(ends[end])
    return None


def _log_chance(row: Floats, width: Floats, rest: Floats, largest: Floats) -> float:
    """Roughly how likely a row like those in `rest`, (columns, rows), is to lie within `width` of `row`."""
    offsets = (rest - row[:, None]) / width[:, None]
    beyond = np.nan_to_num(abs(row) / largest - 1, posinf=0).clip(0, 100)
    # A common value tells nothing, and a designed experiment has a run at the centre of its few levels.
    few_levels = (np.diff(np.sort(rest)) > 0).sum(axis=1) < 4
    telling = ((abs(offsets) <= 1).mean(axis=1) < 0.2) & ~(few_levels & (beyond == 0))
    # The mass of a normal distribution near its centre, in which correlated columns count once.
    spreads = np.linalg.svdvals(np.nan_to_num(offsets[telling], posinf=0, neginf=0))
    return float(-np.log1p(np.pi / 2 * spreads**2 / rest.shape[1]).sum() / 2 - beyond[telling].sum())


def _is_odd(column: pd.Series, row: int) -> bool:
    """Whether a row's label is missing where few are, or stands alone where the others repeat."""
    label, sample = column.iloc[row], column.iloc[:: 1 + len(column) // _ROWS_TRIED]
    if not isinstance(label, str):
        return column.isna().sum() <= min(_MOST_BELOW, len(column) / 4)
    return sample.nunique() <= len(sample) / 4 and (column == label).sum() == 1
