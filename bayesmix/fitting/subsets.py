"""Racing on growing subsets of many rows: who may still win, and what the others would have scored.

A fit to m of n rows is judged beside another on the same rows, so that the luck of the draw cancels.
"""

import math
from dataclasses import replace
from functools import partial

import numpy as np

from bayesmix.fitting import neighbours
from bayesmix.fitting.criteria import criteria
from bayesmix.fitting.em import Fit
from bayesmix.fitting.grid import Cell, Grid
from bayesmix.fitting.rows import Rows
from bayesmix.runtime.arrays import Floats
from bayesmix.runtime.threads import parallel_map

_GROWTH = 8
_MOST_CELLS = 2**24  # Subsets are held in memory, wherever the data are.
# A candidate leaves the race when it trails by this much, by so many standard errors, and by so
# many cycles of EM at its last pace.
_MARGIN, _ERRORS, _CYCLES = 15.0, 3.0, 5.0
_WORST_ROWS = 5000
_INSERTIONS = 4
# A cluster with more rows than this in a subset would have been found there.
_UNSEEN_ROWS = 30


def growing(rows: Rows, explored: int) -> list[Rows]:
    """One or more subsets, each drawn from the next, to follow a sample of `explored` rows."""
    n, d = rows.values.shape
    size = max(min(n // _GROWTH, _MOST_CELLS // d), explored)
    found = [rows.subset(size)]
    while (size := size // _GROWTH) >= 3 * explored:
        found.append(found[-1].subset(size))
    return found[::-1]


def _projected(grid: Grid, cell: Cell, n_rows: float) -> Floats:
    """The log-likelihood and the doubt on all the rows, but for an error that the cells share.

    A fit flatters its own rows by half its number of parameters, however many the rows are.
    """
    fit, scale = grid.fits[cell], n_rows / grid.rows.total
    flattery = (scale - 1) * grid.space.n_parameters(*cell) / 2
    return np.array([scale * fit.log_likelihood - flattery, scale * fit.doubt])


def _score(grid: Grid, cell: Cell, n_rows: float, criterion: str) -> float:
    log_likelihood, doubt = _projected(grid, cell, n_rows)
    return getattr(criteria(log_likelihood, doubt, grid.space.n_parameters(*cell), n_rows), criterion)


def _row_scores(grid: Grid, cell: Cell, criterion: str) -> Floats:
    """Each row's part of the criterion."""
    fit, wanted = grid.fits[cell], ["log_density"] + ["uncertainty"] * (criterion == "icl")
    found = grid.rows.classify(fit.model, fit.parameters, *wanted)
    return -2 * (found.log_density + (np.log1p(-found.uncertainty) if criterion == "icl" else 0))


def survivors(grid: Grid, cells: list[Cell], n_rows: float, criterion: str) -> list[Cell]:
    """The cells that may yet win on all `n_rows`, with standard errors as in Vuong (1989)."""
    scores = {cell: _score(grid, cell, n_rows, criterion) for cell in cells if cell in grid.fits}
    if len(scores) < 2:
        return list(scores)
    leader = min(scores, key=scores.__getitem__)
    rows, theirs = grid.rows, _row_scores(grid, leader, criterion)

    def may_win(cell: Cell) -> bool:
        gaps = _row_scores(grid, cell, criterion) - theirs
        gaps -= np.average(gaps, weights=rows.weights)
        error = n_rows * math.sqrt(np.average(gaps * gaps, weights=rows.weights) / len(gaps))
        unfinished = 2 * _CYCLES * min(abs(grid.fits[cell].gain), grid.rules.tolerance) * n_rows / rows.total
        return not scores[cell] - scores[leader] > _MARGIN + _ERRORS * error + unfinished

    return [cell for cell, stays in zip(scores, parallel_map(may_win, list(scores)), strict=True) if stays]


def estimates(grids: list[Grid], cells: list[Cell], criterion: str) -> dict[Cell, Fit]:
    """Each cell's latest fit, with the scores that it would have on the rows of the last grid.

    They are NaN where no fit beside it went on to more rows.
    """
    n_rows = grids[-1].rows.total
    found = {cell: grids[-1].fits[cell] for cell in cells if cell in grids[-1].fits}
    decided = {cell for cell in cells if grids[-1].tried(cell)}
    for grid in grids[-2::-1]:
        shared = np.full(2, np.nan)
        if anchors := [cell for cell in found if cell in grid.fits]:
            anchor = min(anchors, key=partial(_score, grid, n_rows=n_rows, criterion=criterion))
            shared = [found[anchor].log_likelihood, found[anchor].doubt] - _projected(grid, anchor, n_rows)
        for cell in cells:
            if cell in grid.fits and cell not in decided:
                log_likelihood, doubt = (_projected(grid, cell, n_rows) + shared).tolist()
                found[cell] = replace(grid.fits[cell], log_likelihood=log_likelihood, doubt=max(doubt, 0.0))
        decided |= {cell for cell in cells if grid.tried(cell)}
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
