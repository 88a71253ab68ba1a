"""Settle the kind of each column from its type, its name and its values."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from bayesmix.data.kinds import (
    LEFT_OUT,
    MAX_LEVELS,
    WITH_LEVELS,
    Kind,
    Kinds,
    as_pandas,
    holds_only_numbers,
    text_levels,
)
from bayesmix.data.parts import is_dask
from bayesmix.data.piles import NEAREST, is_censored, is_pile
from bayesmix.data.table import as_frame, as_table, column_names
from bayesmix.runtime.arrays import Floats
from bayesmix.runtime.messages import Field, Message

# Text with more levels than this, or with more than one to every two cells, is no category.
MOST_CATEGORIES = 100
# Rating scales run from 0 or 1 to at most 10, or from -5 to 5.
_MOST_RANKS = 11
# A value that holds under this share of a column is rare.
_RARE = 0.02
# Fewer rows than this show nothing of a column of numbers but its type.
_LEAST_ROWS = 20
_FIRST_ROWS = 200
_IDENTIFIER = re.compile(r"(?i:(^|[\W_])(id|uid|uuid|key))$|[a-z]I[Dd]$|(?i:^id[\W_])")


class Survey(NamedTuple):
    """What some rows show of one column."""

    levels: Counter[Any]  # The cells at each value, of which one more than `MAX_LEVELS` are kept.
    n_cells: int = 0
    form: str = "number"  # Or "category", "ordered", "text" or "date".
    whole: bool = True
    low: float = np.inf
    high: float = -np.inf
    total: float = 0.0
    categories: tuple[str, ...] = ()  # Those of a categorical type, in its order.
    ends: Counter[Any] = Counter()  # noqa: RUF012 (the cells at the lowest and the highest few numbers)

    def joined(self, other: "Survey") -> "Survey":
        if not (self.n_cells and other.n_cells):
            return self if self.n_cells else other
        levels = self.levels + other.levels if len(self.levels) <= MAX_LEVELS else self.levels
        if self.form != other.form:  # Numbers in one block, and words in another.
            levels = Counter({_as_text(level): count for level, count in levels.items()})
        return Survey(
            levels,
            self.n_cells + other.n_cells,
            other.form if self.form == "number" else self.form,
            self.whole and other.whole,
            min(self.low, other.low),
            max(self.high, other.high),
            self.total + other.total,
            tuple(dict.fromkeys(self.categories + other.categories)),
            self.ends + other.ends,
        )


_CONTINUOUS = Survey(Counter(range(3)), 3, whole=False)


def _as_text(level: Any) -> str:
    return level if isinstance(level, str) else f"{level:.15g}"


def settle_kinds(X: Any, wanted: str | Mapping[Any, str] = "auto", limits: bool = True) -> Kinds:
    """Each column's kind. `wanted` is "auto", one name for all that are not left out, or some by column.

    Piles at a limit are sought only if `limits` is true.
    """
    X = as_frame(X)
    names = column_names(X)
    if is_dask(X):
        from bayesmix.data.blocks import Blocks
        from bayesmix.data.dask_table import stand_in

        blocks = [*Blocks.of(X).each(_surveys, empty=True), _surveys(stand_in(X)[:0])]
        surveys = [reduce(Survey.joined, column) for column in zip(*filter(None, blocks), strict=True)]
    else:
        surveys = _surveys(X, exactly=wanted != "auto")
    asked = _by_place(wanted, names, len(surveys))
    kinds = []
    for j, survey in enumerate(surveys):
        found = _guess(survey, None if names is None else str(names[j]))
        found = "gaussian" if found in ("censored", "piled") and not limits else found
        name = asked.get(j, found if isinstance(wanted, Mapping) or found in LEFT_OUT else wanted).lower()
        kinds.append(_kind(found if name == "auto" else name, survey, names[j] if names else j))
    return tuple(kinds)


def _by_place(wanted: str | Mapping[Any, str], names: Sequence[Any] | None, width: int) -> dict[int, str]:
    places, asked = {str(name): j for j, name in enumerate(names or range(width))}, {}
    for column, name in wanted.items() if isinstance(wanted, Mapping) else ():
        if str(column) not in places:
            remedy = f"Its columns are {list(places)[:20]}."
            raise ValueError(
                Message(f"A kind is given for column {column!r}, which ", Field("X"), f" lacks. {remedy}")
            )
        if not isinstance(name, str):
            raise ValueError(f"The kind of column {column!r} must be a name such as 'ordinal', not {name!r}.")
        asked[places[str(column)]] = name
    return asked


def _surveys(X: Any, exactly: bool = True) -> list[Survey]:
    if (
        not len(getattr(X, "shape", (1,)))
        or (hasattr(X, "iloc") and not len(X))
        or getattr(X, "size", 1) == 0
    ):
        return []
    if holds_only_numbers(X):
        return [_of_numbers(column, exactly) for column in as_table(X, allow_missing=True).values.T]
    return [_of_column(column, exactly) for _, column in as_pandas(X).items()]


def _of_numbers(column: Floats, exactly: bool) -> Survey:
    """Unless it must be seen `exactly`, the first rows and the extremes settle a continuous column."""
    first = column[:_FIRST_ROWS]
    if not exactly and (np.floor(first) < first).any() and len(np.unique(first[first == first])) > 2:
        ties = (np.count_nonzero(column == end.reduce(column)) for end in (np.fmin, np.fmax))
        if max(ties) < 2:
            return _CONTINUOUS
    cells = column[np.isfinite(column)]
    if not len(cells):
        return Survey(Counter())
    levels, counts = np.unique(cells, return_counts=True)
    tally = Counter(dict(zip(levels[: MAX_LEVELS + 1].tolist(), counts.tolist(), strict=False)))
    ends = Counter(
        {
            float(levels[at]): int(counts[at])
            for at in np.r_[: min(NEAREST + 1, len(levels)), -min(NEAREST + 1, len(levels)) : 0]
        }
    )
    return Survey(
        tally, len(cells), "number", not (levels % 1).any(), levels[0], levels[-1], cells.sum(), (), ends
    )


def _of_column(column: Any, exactly: bool) -> Survey:
    """A pandas column of any type."""
    import pandas as pd

    dtype, categories = column.dtype, getattr(column.dtype, "categories", None)
    inferred = pd.api.types.infer_dtype(column if categories is None else categories)
    if dtype.kind in "mM" or inferred.startswith(("date", "time", "period")):
        return Survey(Counter(), len(column), "date")
    if dtype.kind in "fiub":
        return _of_numbers(column.to_numpy(np.float64, na_value=np.nan), exactly)
    form = "text" if categories is None else "ordered" if dtype.ordered else "category"
    if inferred in ("integer", "floating", "mixed-integer-float", "boolean", "decimal") and (
        form != "ordered" or dtype.categories.is_monotonic_increasing
    ):
        numbers = _of_numbers(column.astype(object).to_numpy(np.float64, na_value=np.nan), True)
        return numbers if categories is None else numbers._replace(form=form)
    try:
        places, texts = text_levels(column)
    except (
        TypeError
    ):  # It has lists or the like. Among numbers they are an error, which reading it will raise.
        if any(isinstance(cell, float | int) and cell == cell for cell in column):
            return _CONTINUOUS
        return Survey(Counter(dict.fromkeys(map(str, range(MAX_LEVELS + 1)), 2)), len(column), "text")
    counts = np.bincount(places[places >= 0], minlength=len(texts))
    if form == "text":
        numbers = pd.to_numeric(pd.Series(texts, dtype=object), errors="coerce").to_numpy(np.float64)
        readable = (numbers == numbers) | np.isin(np.strings.lower(np.array(texts, "T")), ["nan"])
        # A few stray cells among measurements are an error, which reading the column will name.
        if readable.all() or (readable.mean() > 0.9 and len(texts) > _LEAST_ROWS):
            return _of_numbers(numbers[places[places >= 0]], True)
    tally: Counter[Any] = Counter()
    for text, count in zip(texts[: MAX_LEVELS + 2], counts.tolist(), strict=False):
        tally[text] += count
    order = () if categories is None else tuple(map(str, categories))
    return Survey(+tally, int(counts.sum()), form, categories=order)


def _guess(survey: Survey, name: str | None) -> str:
    n_levels, n_cells, form = len(survey.levels), survey.n_cells, survey.form
    if form == "date":
        return form
    if form == "number":
        return _guess_of_numbers(survey, name)
    if n_levels < 2:
        return "constant"
    if n_levels > MOST_CATEGORIES or (form == "text" and n_levels > max(2, n_cells / 2)):
        if max(survey.levels.values()) == 1 and not any(" " in str(level) for level in survey.levels):
            return "identifier"
        return "identifier" if name and _IDENTIFIER.search(name) else "text"
    return "ordinal" if form == "ordered" and n_levels > 2 else "categorical"


def _guess_of_numbers(survey: Survey, name: str | None) -> str:
    levels, n_cells, low, high = survey.levels, survey.n_cells, survey.low, survey.high
    if len(levels) == 2 and (n_cells >= _LEAST_ROWS or set(levels) == {0, 1}):
        return "categorical"
    ends = [survey.ends[level] for level in sorted(survey.ends)]
    measured = _guess_of_measurements(survey)
    if not survey.whole or n_cells < _LEAST_ROWS or len(levels) < 2:
        return measured
    distinct = max(levels.values()) == 1
    running = distinct and high - low + 1 == n_cells and low in (0, 1)
    if name and (running or (_IDENTIFIER.search(name) and len(levels) > min(n_cells / 2, MOST_CATEGORIES))):
        return "identifier"
    is_scale = (low in (0, 1) or low == -high) and high - low < _MOST_RANKS
    # Counts begin at 0 and have a long upper tail.
    tail = survey.total / n_cells < high / (3 if is_scale else 2) and ends[-1] < _RARE * n_cells
    if low == 0 and tail and ends[0] >= max(2, _RARE * n_cells) and high <= 1e12:
        return "count"
    return "ordinal" if is_scale else measured


def _guess_of_measurements(survey: Survey) -> str:
    rising = sorted(survey.ends.items())
    piles = [ends for ends in (rising, rising[::-1]) if is_pile([count for _, count in ends], survey.n_cells)]
    if not piles or len(survey.levels) <= _MOST_RANKS:
        return "gaussian"
    censored = all(is_censored(ends, survey.n_cells, survey.total / survey.n_cells) for ends in piles)
    return "censored" if censored else "piled"


def _kind(name: str, survey: Survey, column: Any) -> Kind:
    """The kind of that name with its levels, if the column can have it."""
    if name not in WITH_LEVELS:
        return Kind(name)
    levels = list(survey.levels)
    if survey.form == "date" or len(levels) > MAX_LEVELS:
        what = "dates or times" if survey.form == "date" else f"over {MAX_LEVELS:,} levels"
        raise ValueError(f"Column {column!r} has {what}, so it cannot be {name}. Group its values first.")
    if name == "ordinal" and survey.form != "ordered" and len(levels) > 2 and isinstance(levels[0], str):
        raise ValueError(
            f"Column {column!r} is text, so the order of its levels is not known. Give them as numbers, "
            "or as pd.Categorical(column, levels, ordered=True)."
        )
    return Kind(
        name, tuple([level for level in survey.categories if level in survey.levels] or sorted(levels))
    )
