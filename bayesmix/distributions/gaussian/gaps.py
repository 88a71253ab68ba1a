"""The missing cells of a tile, with its rows grouped by the pattern of columns that they lack.

Patterns are ordered by size and handled `LANES` at a time, so that a tile in which every row has
its own pattern costs little more than one in which all share a few.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from bayesmix.distributions.gaussian.layout import MATRICES
from bayesmix.runtime.arrays import Floats
from bayesmix.runtime.compiled import inlined, inner, ir_inline, kernel
from bayesmix.runtime.lanes import LANES, if_less, load, padded, repeat, store, workspace
from bayesmix.runtime.random import RandomState
from bayesmix.runtime.scratch import scratch

# The columns whose flags fit in one float64.
_WORD = 48
_SLOT_BITS = 10


class Gaps(NamedTuple):
    """A tile with its missing cells listed pattern by pattern, then row by row, then by column."""

    tile: Floats
    parameters: Floats
    random: RandomState  # Draws the missing cells. Where it is empty, they take their expectations.
    patterns: Any  # (patterns, 3): `WIDTH`, `FIRST` and `END`.
    batches: Any  # Where each batch of `LANES` patterns begins in `covariances`, and where the last ends.
    rows: Any  # For each cell, its row,
    columns: Any  # its column,
    places: Any  # and its place in the flattened tile.
    # Room for each component's conditional moments, given the observed cells.
    means: Floats  # (K, cells)
    covariances: Floats  # (K, entries, LANES): a batch of square matrices, as wide as its widest.


# A pattern's number of columns, and the stretch of cells that its rows take.
WIDTH, FIRST, END = range(3)


@inner
def _number_patterns(tile: Floats, size: int, codes: Any, widths: Any) -> int:
    """Write each row's pattern, numbered as met, and each pattern's width. Returns how many there are."""
    d = len(tile)
    n_words = (d + _WORD - 1) // _WORD
    keys = workspace(n_words + 1, size)
    for row in range(0, size, LANES):
        count = repeat(0.0)
        for word in range(n_words):
            key = repeat(0.0)
            for j in range(word * _WORD, min(d, (word + 1) * _WORD)):
                absent = if_less(load(tile, j, row), math.inf, 0.0, 1.0)
                key = key + key + absent
                count += absent
            store(key, keys, word, row)
        store(count, keys, n_words, row)

    # A hash table of each pattern's first row, plus 1.
    slots, n_patterns = scratch((1 << _SLOT_BITS,), np.uint16), 0
    for slot in range(len(slots)):
        slots[slot] = 0
    for row in range(size):
        mixed = np.uint64(0)
        for word in range(n_words):
            mixed = (mixed + np.uint64(np.int64(keys[word, row]))) * np.uint64(0x9E3779B97F4A7C15)
        slot = int(np.int64(mixed >> np.uint64(64 - _SLOT_BITS)))
        while slots[slot]:
            word = 0
            while word < n_words and keys[word, slots[slot] - 1] == keys[word, row]:
                word += 1
            if word == n_words:
                break
            slot = (slot + 1) & (len(slots) - 1)
        if not slots[slot]:
            slots[slot], codes[row], widths[n_patterns] = row + 1, n_patterns, np.int64(keys[n_words, row])
            n_patterns += 1
        codes[row] = codes[slots[slot] - 1]
    return n_patterns


@kernel
def _group_rows(tile: Floats, size: int, patterns: Any, batches: Any, order: Any) -> tuple[int, int]:
    """List the incomplete patterns, narrowest first, and their rows. Returns patterns and cells."""
    codes, found = scratch((size,), np.uint32), scratch((3, size), np.uint32)
    widths, heights, ranked = found[0], found[1], found[2]
    n_found = _number_patterns(tile, size, codes, widths)
    for code in range(n_found):
        heights[code] = 0
    for row in range(size):
        heights[codes[row]] += 1

    ranks = scratch((len(tile) + 2,), np.uint32)
    for width in range(len(ranks)):
        ranks[width] = 0
    for code in range(n_found):
        ranks[widths[code] + 1] += 1
    n_patterns = n_found - ranks[1]
    ranks[0], ranks[1] = n_patterns, 0  # The complete rows go last.
    for width in range(2, len(ranks)):
        ranks[width] += ranks[width - 1]
    for code in range(n_found):
        ranked[ranks[widths[code]]] = code
        ranks[widths[code]] += 1

    n_rows = n_cells = batches[0] = 0
    for rank in range(n_found):
        code = ranked[rank]
        width, height = int(widths[code]), int(heights[code])
        patterns[rank, WIDTH], patterns[rank, FIRST] = width, n_cells
        patterns[rank, END] = n_cells = n_cells + width * height
        if width:
            batches[rank // LANES + 1] = batches[rank // LANES] + width * width
        heights[code], n_rows = n_rows, n_rows + height
    for row in range(size):
        order[heights[codes[row]]] = row
        heights[codes[row]] += 1
    return n_patterns, n_cells


@kernel
def _list_cells(tile: Floats, patterns: Any, order: Any, rows: Any, columns: Any, places: Any) -> None:
    absent, position = scratch((len(tile) + 1,), np.uint32), 0
    for p in range(len(patterns)):
        width = 0
        for j in range(len(tile)):
            absent[width] = j
            width += not tile[j, order[position]] < math.inf
        cell = patterns[p, FIRST]
        while cell < patterns[p, END]:
            row, a = order[position], 0
            while a < width:
                rows[cell], columns[cell], places[cell] = row, absent[a], absent[a] * tile.shape[1] + row
                cell, a = cell + 1, a + 1
            position += 1


@ir_inline
def find_gaps(model: Any, parameters: Floats, tile: Floats, size: int, random: RandomState) -> Gaps:
    """As `bayesmix.fitting.model.prepared`, which makes it a part of the calling kernel."""
    whole = padded(size)  # The padding repeats a row, missing cells and all.
    patterns, batches = scratch((whole, 3), np.int64), scratch((whole // LANES + 1,), np.int64)
    order = scratch((whole,), np.uint32)
    n_patterns, n_cells = _group_rows(tile, whole, patterns, batches, order)
    cells = scratch((3, n_cells), np.uint32)
    _list_cells(tile, patterns[:n_patterns], order, cells[0], cells[1], cells[2])
    return Gaps(
        tile,
        parameters,
        random,
        patterns[:n_patterns],
        batches,
        cells[0],
        cells[1],
        cells[2],
        scratch((len(parameters), n_cells)),
        scratch((len(parameters), batches[padded(n_patterns) // LANES] * correlated(parameters), LANES)),
    )


@inlined
def correlated(parameters: Floats) -> bool:
    """Whether the covariances are stored whole, so that observed cells say something of missing ones."""
    return parameters.shape[1] >= MATRICES + 3 * 2


@inlined
def batch_width(gaps: Gaps, batch: int) -> int:
    """The width of a batch's last pattern, which is its widest."""
    return gaps.patterns[min((batch + 1) * LANES, len(gaps.patterns)) - 1, WIDTH]


@inlined
def fill(gaps: Gaps, values: Floats) -> None:
    """Put a value in each missing cell of the tile."""
    flat = gaps.tile.reshape(gaps.tile.size)
    for cell in range(len(values)):
        flat[gaps.places[cell]] = values[cell]


@inlined
def fill_by_column(gaps: Gaps, values: Floats) -> None:
    """Put its column's value in each missing cell of the tile."""
    flat = gaps.tile.reshape(gaps.tile.size)
    for cell in range(len(gaps.places)):
        flat[gaps.places[cell]] = values[gaps.columns[cell]]


@inlined
def empty(gaps: Gaps) -> None:
    """Make the missing cells NaN again."""
    flat = gaps.tile.reshape(gaps.tile.size)
    for cell in range(len(gaps.places)):
        flat[gaps.places[cell]] = math.nan
