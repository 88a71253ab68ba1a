"""The kind of each column, and the numbers that stand for its cells.

Numbers stand for themselves, and the levels of a text column for 0, 1, 2 and so on. A column that is
left out keeps its place as zeros, so that columns still match by position.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from bayesmix.runtime.arrays import Floats
from bayesmix.runtime.notices import warn

MAX_LEVELS = 1000
WITH_LEVELS = "categorical", "ordinal"
DISCRETE = *WITH_LEVELS, "count"
LEFT_OUT = "identifier", "text", "date", "constant", "ignore"


class Kind(NamedTuple):
    """A distribution's name or one of `LEFT_OUT`, and any levels: all text, or all numbers."""

    name: str
    levels: tuple[Any, ...] = ()

    @property
    def is_text(self) -> bool:
        return bool(self.levels) and isinstance(self.levels[0], str)


type Kinds = tuple[Kind, ...]


def level_name(kind: Any, value: float) -> str:
    """What a level is called, given its column's `Kind` if there is one."""
    return kind.levels[int(value)] if kind and kind.is_text else f"{value:.15g}"


def left_out(kinds: Kinds | None) -> list[int]:
    """The places of the columns that no distribution describes."""
    return [j for j, kind in enumerate(kinds or ()) if kind.name in LEFT_OUT]


def as_pandas(X: Any) -> Any:
    """A frame of any library, a Series or an array of objects as a pandas frame."""
    import pandas as pd

    X = X.to_pandas() if hasattr(X, "to_pandas") else X
    return pd.DataFrame(X if hasattr(X, "iloc") else np.asarray(X, object))


def holds_only_numbers(X: Any) -> bool:
    """Whether the types alone show that `X` has no text, categories or dates."""
    if hasattr(X, "to_pandas"):
        return all(dtype.is_numeric() for dtype in getattr(X, "dtypes", None) or [X.dtype])
    if hasattr(X, "iloc"):
        return all(dtype.kind in "fiub" for dtype in (X.dtypes if X.ndim == 2 else [X.dtype]))
    cells = np.asarray(X)
    return cells.dtype.kind not in "OUST" or cells.ndim not in (1, 2)


def without_text(X: Any, kinds: Kinds, names: Sequence[Any] | None) -> Any:
    """`X` with codes for its text, and zeros for the columns that are left out.

    An array of numbers holds the codes already. Whatever has the wrong shape is returned as it is.
    """
    is_frame = hasattr(X, "iloc") or hasattr(X, "to_pandas")
    if not any(kind.is_text or kind.name in LEFT_OUT for kind in kinds):
        return X
    if (not is_frame and holds_only_numbers(X)) or (frame := as_pandas(X)).shape[1] != len(kinds):
        return X
    frame = frame.copy(deep=False)
    for j, kind in enumerate(kinds):
        if kind.name in LEFT_OUT:
            frame.isetitem(j, np.zeros(len(frame)))
        elif kind.is_text:
            frame.isetitem(j, _codes(frame.iloc[:, j], kind, names[j] if names else j))
    return frame


def text_levels(column: Any) -> tuple[Any, list[str]]:
    """A pandas column as places, with -1 for a missing or blank cell, and the text at each place."""
    places, found = column.factorize()
    texts = [str(level) for level in found]
    blank = [place for place, text in enumerate(texts) if not text.strip()]
    return np.where(np.isin(places, blank), -1, places), texts


def _codes(column: Any, kind: Kind, name: Any) -> Floats:
    places, texts = text_levels(column)
    known = {level: float(code) for code, level in enumerate(kind.levels)}
    _warn_of_unseen(name, [text for text in texts if text.strip() and text not in known])
    return np.array([*(known.get(text, np.nan) for text in texts), np.nan])[places]


def known_levels(values: Floats, kinds: Kinds, names: Sequence[Any] | None) -> Floats:
    """The values, with NaN for any that is not among its column's levels."""
    found = values
    for j, kind in enumerate(kinds):
        if kind.levels:
            column = values[:, j]
            unseen = ~np.isin(column, range(len(kind.levels)) if kind.is_text else kind.levels)
            if (unseen := unseen & (column == column)).any():
                _warn_of_unseen(names[j] if names else j, np.unique(column[unseen]).tolist())
                found = values.copy() if found is values else found
                found[unseen, j] = np.nan
    return found


def _warn_of_unseen(name: Any, levels: list[Any]) -> None:
    if levels:
        shown = ", ".join(map(repr, levels[:5])) + f" and {len(levels) - 5:,} more" * (len(levels) > 5)
        warn(f"Column {name!r} has levels that the fit never saw, which count as missing cells: {shown}.")


def with_text(frame: Any, kinds: Kinds) -> Any:
    """A pandas frame of codes, with each text column as categories."""
    import pandas as pd

    for j, kind in enumerate(kinds):
        if kind.is_text:
            codes = frame.iloc[:, j].fillna(-1).astype(np.int64)
            frame.isetitem(j, pd.Categorical.from_codes(codes, kind.levels, kind.name == "ordinal"))
    return frame


def left_out_by_kind(kinds: Kinds | None, names: Sequence[str]) -> str:
    """The columns that were left out without the user's asking, in words, or nothing."""
    found = [
        f"{names[j]!r} ({kinds[j].name})" for j in left_out(kinds) if kinds and kinds[j].name != "ignore"
    ]
    shown = ", ".join(found[:20]) + f" and {len(found) - 20:,} more" * (len(found) > 20)
    return f"Columns that hold neither measurements nor categories were left out: {shown}." * bool(found)
