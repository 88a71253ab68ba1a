"""Piles at a limit, such as zeros, a detection limit or a saturated detector.

A "censored" column goes on beyond its limit. In a "piled" one the pile stands apart from the other values,
and the column is read as two: whether a cell is at a limit, and its value if it is not.
"""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from scipy.special import ndtri

from bayesmix.data.kinds import Kind, Kinds
from bayesmix.data.parts import in_memory
from bayesmix.data.sample import Sample
from bayesmix.data.table import Table
from bayesmix.runtime.arrays import Floats

# A line of the limits holds a COLUMN with its LOW and its HIGH limit, of which one may be NaN.
COLUMN, LOW, HIGH = range(3)
# The codes of a cell's state are 0, LOW and HIGH.
NEAREST = 10  # The cells beside a pile that show how dense the values are there.
_WITHIN = "within limits"


def find_limits(sample: Sample, kinds: Kinds, name: str = "piled") -> Floats:
    """The least and the greatest value of each column of the named kind, where they are piles."""
    found = []
    for j in (j for j, kind in enumerate(kinds) if kind.name == name):
        seen = ~np.isnan(sample.values[:, j])
        levels, places = np.unique(sample.values[seen, j], return_inverse=True)
        counts = np.bincount(places, sample.weights[seen])
        if len(levels) > 3:  # The values within the limits must vary.
            # The heavier end is a limit even if it is light, since the column was said to have one.
            ends = counts[[0, -1]]
            piled = [is_pile(counts, counts.sum()), is_pile(counts[::-1], counts.sum())]
            chosen = piled if any(piled) else (ends > 1) & (ends == ends.max())
            if any(chosen):
                found.append([j, *np.where(chosen, levels[[0, -1]], np.nan)])
    return np.reshape(found, (-1, 3))


def is_pile(counts: Any, n_cells: float) -> bool:
    """Whether the first of a column's values, counted from one end, is a pile beside the next three."""
    return len(counts) > 3 and counts[0] >= max(5, 0.02 * n_cells, 4 * max(counts[1:4]))


def is_censored(ends: list[tuple[float, int]], n_cells: int, mean: float) -> bool:
    """Whether the values beside a pile are about as dense as a normal curve that it cuts off would have them.

    `ends` are the values from that end inwards, each with its count.
    """
    (limit, piled), beside = ends[0], np.cumsum([count for _, count in ends[1:]])
    last = min(int(np.searchsorted(beside, NEAREST)), len(beside) - 1)
    z = ndtri(piled / n_cells)
    height = np.exp(-z * z / 2) / np.sqrt(2 * np.pi)
    spread = abs(mean - limit) / (height - z * (1 - piled / n_cells))
    expected = n_cells * height / spread * abs(ends[1 + last][0] - limit)
    # Zeros are often a case of their own, above all if they are many. Other limits seldom are.
    return bool(expected < beside[last] * (10 if limit else 2.5 if 3 * piled < n_cells else 0))


def split_piles(limits: Floats, values: Floats) -> Floats:
    """The rows with NaN at the limits, followed by the state of each column that has some."""
    columns = limits[:, COLUMN].astype(np.int64)
    cells = values[:, columns]
    states = LOW * (cells == limits[:, LOW]) + HIGH * (cells == limits[:, HIGH]) + 0 * cells
    found = np.hstack([values, states])
    found[:, columns] = np.where(states == 0, cells, np.nan)
    return found


def split_kinds(limits: Floats, kinds: Kinds) -> Kinds:
    """The kinds of the columns that `split_piles` gives."""
    block = Kind("student" if Kind("student") in kinds else "gaussian")
    states = (Kind("categorical", (_WITHIN, f"at {low:.6g}", f"at {high:.6g}")) for _, low, high in limits)
    return (*(block if kind.name == "piled" else kind for kind in kinds), *states)


def split_table(limits: Floats, table: Table) -> Table:
    """The table of `split_piles`, which is lazy on Dask."""
    names = (*table.names, *(table.names[int(j)] for j in limits[:, COLUMN]))
    table = replace(table, columns=names, kinds=split_kinds(limits, table.kinds or ()), complete=False)
    if in_memory(table.values):
        return replace(table, values=split_piles(limits, table.values))
    lazy: Any = table
    gaps = np.pad(lazy.gaps, (0, len(limits)))
    gaps[limits[:, COLUMN].astype(np.int64)] += 1  # Only whether there are any matters here.
    return replace(lazy, values=lazy.values.map(partial(split_piles, limits), tail=(len(names),)), gaps=gaps)
