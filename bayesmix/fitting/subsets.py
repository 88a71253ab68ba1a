"""Racing on growing subsets of many rows: who may still win, and what the others would have scored.

A fit to m of n rows is judged beside another on the same rows, so that the luck of the draw cancels.
"""

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from bayesmix.fitting import neighbours
from bayesmix.fitting.criteria import criteria
from bayesmix.fitting.em import Fit
from bayesmix.fitting.grid import Cell, Grid
from bayesmix.fitting.rows import Rows
from bayesmix.runtime.arrays import Floats
from bayesmix.runtime.threads import parallel_map

_GROWTH = 8
_MOST_CELLS = 2**23  # Subsets are held in memory, wherever the data are.
# A candidate leaves the race when it trails by this much, by so many standard errors, and by so
# many cycles of EM at its last pace.
_MARGIN, _ERRORS, _CYCLES = 15.0, 3.0, 10.0
_WORST_ROWS = 5000
_INSERTIONS = 4
# A cluster with more rows than this in a subset would have been found there.
_UNSEEN_ROWS = 30


class Standing(NamedTuple):
    """A candidate's prospects on all the rows. The scores share an error with the others of its subset."""

    scores: Floats  # The log-likelihood and the doubt.
    behind: float  # By the criterion.
    may_win: bool


def growing(rows: Rows, explored: int, seed: int = 0) -> list[Rows]:
    """One or more subsets, each drawn from the next, to follow a sample of `explored` rows."""
    n, d = rows.values.shape
    size = max(min(n // _GROWTH, _MOST_CELLS // d), explored)
    found = [rows.subset(size, seed)]
    while (size := size // _GROWTH) >= 3 * explored:
        found.append(found[-1].subset(size, seed))
    return found[::-1]


def standings(
    grid: Grid, fresh: Rows, cells: list[Cell], n_rows: float, criterion: str
) -> dict[Cell, Standing]:
    """How the cells fitted to a subset stand on all `n_rows`, with standard errors as in Vuong (1989).

    A fit flatters its own rows by as much as it falls short on `fresh` ones, so the two are averaged.
    A count of parameters would not do: needless components flatter by about twice theirs.
    """
    cells = [cell for cell in cells if cell in grid.fits]

    def per_row(cell: Cell) -> Floats:
        fit = grid.fits[cell]
        found = fresh.classify(fit.model, fit.parameters, "log_density", "uncertainty")
        return np.stack([found.log_density, -np.log1p(-found.uncertainty)])

    def projected(cell: Cell, unseen: Floats) -> tuple[Floats, float]:
        fit, n_parameters = grid.fits[cell], grid.space.n_parameters(*cell)
        own = np.array([fit.log_likelihood, fit.icl_penalty]) / grid.rows.total
        scores = n_rows * (own + np.average(unseen, 1, fresh.weights)) / 2 + [n_parameters / 2, 0]
        return scores, getattr(criteria(scores[0], scores[1], n_parameters, n_rows), criterion)

    def on_subset(cell: Cell) -> float:
        fit = grid.fits[cell]
        found = criteria(fit.log_likelihood, fit.icl_penalty, grid.space.n_parameters(*cell), grid.rows.total)
        return found.icl if criterion == "icl" else found.bic

    if not cells:
        return {}
    # The yardstick has no more parameters than the subset supports, so that its own error is small.
    theirs = per_row(leader := min(cells, key=on_subset))
    lead = projected(leader, theirs)[1]

    def judge(cell: Cell) -> Standing:
        scores, score = projected(cell, unseen := per_row(cell))
        unseen -= theirs
        gaps = 2 * (unseen[0] - unseen[1] * (criterion == "icl"))
        gaps -= np.average(gaps, weights=fresh.weights)
        error = n_rows * math.sqrt(np.average(gaps * gaps, weights=fresh.weights) / (2 * len(gaps)))
        pace = min(abs(grid.fits[cell].gain), grid.rules.tolerance) * n_rows / grid.rows.total
        return Standing(scores, score - lead, not score - lead > _MARGIN + _ERRORS * error + _CYCLES * pace)

    return dict(zip(cells, parallel_map(judge, cells), strict=True))


def estimates(last: Grid, earlier: list[dict[Cell, Standing]]) -> dict[Cell, Floats]:
    """Each cell's log-likelihood and doubt on all the rows, which `last` has, from its latest standing.

    They are NaN where no fit beside it went on to more rows.
    """
    found = {cell: np.array([fit.log_likelihood, fit.icl_penalty]) for cell, fit in last.fits.items()}
    for table in earlier[::-1]:
        anchor = min(
            (cell for cell in table if cell in found), key=lambda cell: abs(table[cell].behind), default=None
        )
        shared = np.nan if anchor is None else found[anchor] - table[anchor].scores
        found = {cell: standing.scores + shared for cell, standing in table.items()} | found
    return found


def insertions(fit: Fit, rows: Rows, subset: Rows, lag: float) -> list[Floats]:
    """Starts with a new component among the worst fitted rows, which one reading finds.

    There are none if a cluster that the subset missed could not make up `lag` per row.
    """
    values, densities = rows.fold(partial(_worst_of, fit), _worst)
    usual = np.median(subset.classify(fit.model, fit.parameters, "log_density").log_density)
    if _UNSEEN_ROWS * (usual - densities[0]) < lag * len(subset.values):
        return []
    return [neighbours.insertions(fit, rows.kind(values, np.ones(len(values))), _INSERTIONS, 1.0)]


def _worst_of(fit: Fit, rows: Rows) -> tuple[Floats, Floats]:
    densities = rows.classify(fit.model, np.array(fit.parameters), "log_density").log_density
    densities[rows.weights == 0] = np.inf
    return _least(rows.values, densities)


def _worst(*parts: tuple[Floats, Floats]) -> tuple[Floats, Floats]:
    values, densities = zip(*parts, strict=True)
    return _least(np.concatenate(values), np.concatenate(densities))


def _least(values: Floats, densities: Floats) -> tuple[Floats, Floats]:
    kept = np.argpartition(densities, min(_WORST_ROWS, len(densities)) - 1)[:_WORST_ROWS]
    kept = kept[np.argsort(densities[kept])]
    kept = kept[densities[kept] < np.inf]
    return values[kept], densities[kept]
