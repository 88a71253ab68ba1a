"""Recognise columns of whole numbers that stand for categories, places or dates."""

import re
from typing import Any

import numpy as np
import pandas as pd

from bayesmix.data.kinds import DISCRETE
from bayesmix.data.settling import settle_kinds
from bayesmix.io.tables import listed
from bayesmix.runtime.arrays import Floats
from bayesmix.runtime.notices import warn

_ROWS_CHECKED = 10_000
_MOST_LEVELS = 10
_POSTCODE = re.compile(r"zip|post.?(al.?)?code|(?<![a-z])plz", re.IGNORECASE)
# The years 1800 to 2099, followed by a month and perhaps a day.
_DATE = re.compile(r"(18|19|20)\d\d(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])?")


def warn_of_codes(features: pd.DataFrame, distribution: Any = "gaussian") -> None:
    """Name the columns that look like codes, since a mixture takes them for measurements."""
    sample = features.iloc[:: 1 + len(features) // _ROWS_CHECKED]
    if distribution in DISCRETE or sample.empty:
        return
    if distribution == "auto" or isinstance(distribution, dict):  # Other kinds have their own distributions.
        measured = [kind.name in ("gaussian", "piled", "censored") for kind in settle_kinds(sample)]
        sample = sample.loc[:, measured & ~sample.columns.isin([*distribution] * (distribution != "auto"))]
    kinds = {name: _kind(str(name), column.dropna().to_numpy()) for name, column in sample.items()}
    if found := [f"{name} ({kind})" for name, kind in kinds.items() if kind]:
        warn(
            f"These columns look like codes, but are clustered as measurements: {listed(found, 10)}. "
            "Leave them out with --exclude, or confirm them with --columns."
        )


def _kind(name: str, values: Floats) -> str | None:
    levels = np.unique(values)
    if len(levels) < 2 or not np.isfinite(levels).all() or (levels % 1).any():
        return None
    low, high = levels[0], levels[-1]
    if _POSTCODE.search(name):
        return "postcodes"
    if low >= 1850 and high <= 2100:
        return "years"
    if all(_DATE.fullmatch(f"{level:.0f}") for level in levels):
        return "dates"
    # As seconds, milliseconds and so on since 1970, these lie between 2001 and 2039.
    if any(unit <= low and high < 2.2 * unit for unit in (1e9, 1e12, 1e15, 1e18)):
        return "timestamps"
    # Amounts of five digits are usually rounded, or spread beyond five digits.
    if low >= 10_000 and high < 100_000 and (levels % 10).any():
        return "postcodes or a spreadsheet's dates"
    return f"{len(levels)} whole values" if len(levels) <= min(_MOST_LEVELS, len(values) / 2) else None
