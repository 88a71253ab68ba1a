"""A file's text columns as categories to cluster on."""

from collections.abc import Sequence
from typing import Any

import pandas as pd

from bayesmix.cli import inputs
from bayesmix.data.kinds import WITH_LEVELS
from bayesmix.data.settling import settle_kinds
from bayesmix.io.cells import MISSING, MISSING_SIGNS
from bayesmix.io.tables import positions_of

# The text columns to cluster on, by name. Or those that hold categories: all, or only if there is no
# measurement. With either word, any text that the user's own list of columns names is taken.
type Categories = str | Sequence[str]
ALL, IF_NEEDED = "all", "if needed"
# Among categories, "none" is an answer.
_MISSING = [word for word in MISSING + MISSING_SIGNS if word != "none"]


def as_categories(text: pd.DataFrame) -> pd.DataFrame:
    """Text columns as categories, with NaN for NA and the like."""
    cells = {name: column.astype("str").str.strip() for name, column in text.items()}
    present = {name: own.mask(own.str.lower().isin(_MISSING)).array for name, own in cells.items()}
    return pd.DataFrame(present, text.index).astype("category")


def find_categories(text: pd.DataFrame, whole: bool) -> list[str]:
    """The text columns that hold categories. In rows that are not the `whole`, one level is enough."""
    if text.empty:
        return []
    # A prefix keeps codes such as 007, which were read as text for a reason, from being taken for numbers.
    kinds = settle_kinds("_" + as_categories(text).astype("str"))
    taken = (*WITH_LEVELS, *["constant"] * (not whole))
    return [name for name, kind in zip(text, kinds, strict=True) if kind.name in taken]


def categories_for(distribution: str | None, kinds: list[str] | None) -> Categories:
    """Which text to cluster on, given --distribution and --kinds."""
    if distribution is None:
        return ALL if kinds else IF_NEEDED
    return ALL if distribution.lower() in ("auto", *WITH_LEVELS) else ()


def distribution_for(data: Any, distribution: str, kinds: list[str] | None) -> Any:
    """An estimator's `distribution`: that name, or with --kinds a dict by the names that the columns have."""
    if not kinds:
        return distribution.lower()
    columns = list(data.features.columns)
    found = {} if distribution.lower() == "auto" else dict.fromkeys(columns, distribution)
    for entry in inputs.names(kinds):
        name, equals, kind = entry.rpartition("=")
        if not equals:
            raise ValueError(f"--kinds takes COLUMN=KIND, such as ward=categorical, not {entry!r}.")
        found[columns[positions_of(name.strip(), columns)[0]]] = kind.strip()
    return found
