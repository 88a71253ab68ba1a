"""The search on large data: a race on growing subsets, after which few candidates read all the rows.

A fit to m of n rows is judged beside another on the same rows, so that the luck of the draw cancels.
"""

import math
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from bayesmix.fitting import neighbours
from bayesmix.fitting.candidates import Candidate, best_of
from bayesmix.fitting.criteria import criteria
from bayesmix.fitting.em import Fit
from bayesmix.fitting.exploration import carry_on, polish, prune, scale_up
from bayesmix.fitting.grid import Cell, Grid, Task
from bayesmix.fitting.model import COUNT, n_noise
from bayesmix.fitting.rows import Rows
from bayesmix.runtime.arrays import Floats
from bayesmix.runtime.threads import parallel_map

_MOST_CELLS = 2**23  # Subsets are held in memory, wherever the data are.


class Standing(NamedTuple):
    """A candidate's scores as projected to all the rows. Those from one subset share its sampling error."""

    scores: Floats  # The log-likelihood and the ICL penalty.
    behind: float  # By the criterion.
    may_win: bool


def race(explored: Grid) -> list[Candidate]:
    """Take the candidates from their fits to the first sample to a winner on all the rows."""
    task = explored.task
    grids, running, tables, criterion = [explored], task.cells, [], task.settings.criterion
    subsets = growing(task)
    for rows, fresh in zip(subsets, growing(task, 1) if len(running) > 1 else subsets, strict=True):
        grids.append(scale_up(grids, rows, running))
        tables.append(standings(grids[-1], fresh))
        running = [cell for cell, standing in tables[-1].items() if standing.may_win]
    grid = Grid(task, task.rows)
    carry_on(grids, grid, running)
    prune(grid)
    seek_rare_clusters(grids[-1], grid)
    while True:
        tighten(grid)
        scores = estimates(grid, tables)
        found = [_outcome([*grids, grid], cell, scores) for cell in task.wanted]
        winner = best_of([candidate for candidate in found if candidate.final], criterion)
        lead = getattr(winner and winner.criteria, criterion, np.inf)
        # A candidate comes back if the one that put it out has since degenerated.
        out = [c for c in found if not c.final and c.fit is not None]
        back = [Cell(c.family, c.n_components) for c in out if not getattr(c.criteria, criterion) > lead]
        if not back:
            return found
        carry_on(grids, grid, back)


def growing(task: Task, seed: int = 0) -> list[Rows]:
    """Draw nested subsets of rising size, to follow the first sample."""
    (n, d), growth = task.rows.values.shape, task.budget.growth
    size = max(min(n // growth, _MOST_CELLS // d), task.sample_size)
    found = [task.rows.subset(size, seed)]
    while (size := size // growth) >= 3 * task.sample_size:
        found.append(found[-1].subset(size, seed))
    return found[::-1]


def standings(grid: Grid, fresh: Rows) -> dict[Cell, Standing]:
    """Project the scores of fits to a subset onto all the rows, with standard errors as in Vuong (1989).

    A fit's log-likelihood is too high on its own rows by as much as it is too low on `fresh` ones, so the
    two are averaged. Counting parameters would not do: needless components overfit by about twice theirs.
    """
    budget, n_rows, criterion = grid.budget, grid.task.rows.total, grid.task.settings.criterion
    cells = [cell for cell in grid.task.cells if cell in grid.fits]

    def per_row(cell: Cell) -> Floats:
        fit = grid.fits[cell]
        found = fresh.classify(fit.model, fit.parameters, "log_density", "uncertainty")
        return np.stack([found.log_density, -np.log1p(-found.uncertainty)])

    def projected(cell: Cell, unseen: Floats) -> tuple[Floats, float]:
        fit, n_parameters = grid.fits[cell], grid.space.n_parameters(*cell)
        own = np.array([fit.log_likelihood, fit.icl_penalty]) / grid.rows.total
        scores = n_rows * (own + np.average(unseen, 1, fresh.weights)) / 2 + [n_parameters / 2, 0]
        return scores, getattr(criteria(scores[0], scores[1], n_parameters, n_rows), criterion)

    if not cells:
        return {}
    # The reference has no more parameters than the subset supports, so that its own error is small.
    leader = min(cells, key=lambda cell: getattr(grid.criteria(cell), "icl" if criterion == "icl" else "bic"))
    theirs = per_row(leader)
    lead = projected(leader, theirs)[1]

    def judge(cell: Cell) -> Standing:
        scores, score = projected(cell, unseen := per_row(cell))
        unseen -= theirs
        gaps = 2 * (unseen[0] - unseen[1] * (criterion == "icl"))
        gaps -= np.average(gaps, weights=fresh.weights)
        error = n_rows * math.sqrt(np.average(gaps * gaps, weights=fresh.weights) / (2 * len(gaps)))
        # Two more components cannot win unless one more does well, so they get no allowance for error yet.
        allowance = budget.standard_errors * error * (cell.n_components <= leader.n_components + 1)
        return Standing(scores, score - lead, not score - lead > budget.margin + allowance)

    table = dict(zip(cells, parallel_map(judge, cells), strict=True))
    # Needless components keep gaining a little, so only the best few get credit for not having converged.
    for cell in sorted(cells, key=lambda cell: table[cell].behind)[: budget.contenders]:
        pace = min(abs(grid.fits[cell].gain), grid.rules.tolerance) * n_rows / grid.rows.total
        if table[cell].behind <= budget.margin + budget.cycles * pace:
            table[cell] = table[cell]._replace(may_win=True)
    return table


def estimates(last: Grid, earlier: list[dict[Cell, Standing]]) -> dict[Cell, Floats]:
    """Each cell's log-likelihood and ICL penalty on all the rows, which `last` has, from its latest standing.

    They are NaN where no fit beside it went on to more rows.
    """
    found = {cell: np.array([fit.log_likelihood, fit.icl_penalty]) for cell, fit in last.fits.items()}
    for table in earlier[::-1]:
        anchor = min(filter(found.__contains__, table), key=lambda c: abs(table[c].behind), default=None)
        shared = np.nan if anchor is None else found[anchor] - table[anchor].scores
        found = {cell: standing.scores + shared for cell, standing in table.items()} | found
    return found


def _outcome(grids: list[Grid], cell: Cell, scores: dict[Cell, Floats]) -> Candidate:
    """The cell's last result. If that was on a subset, `scores` has its estimates for all the rows."""
    if grids[-1].tried(cell) or cell not in grids[-1].task.cells:
        return grids[-1].candidate(cell)
    found = replace(next(grid for grid in grids[::-1] if grid.tried(cell)).candidate(cell), final=False)
    if found.fit is None:
        return found
    log_likelihood, icl_penalty = scores[cell].tolist()
    fit = replace(found.fit, log_likelihood=log_likelihood, icl_penalty=max(icl_penalty, 0.0))
    estimated = criteria(log_likelihood, fit.icl_penalty, found.n_parameters, grids[-1].rows.total)
    return replace(found, fit=fit, criteria=estimated)


def tighten(grid: Grid) -> None:
    """Lower the tolerance in steps, dropping candidates on the way: a needless component converges slowly."""
    final, budget = grid.final_rules, grid.budget
    while True:
        tolerance = grid.rules.tolerance / budget.tightening
        rules = final._replace(tolerance=tolerance) if tolerance > max(final.tolerance, 0.1) else final
        polish(grid, list(filter(grid.tried, grid.task.cells)), rules, budget.tightening_tolerances)
        if rules is final:
            return
        grid.rules = grid.rules._replace(tolerance=tolerance)


def seek_rare_clusters(subset: Grid, grid: Grid) -> None:
    """Try one more component for rows too rare for the subsets, for as long as that takes the lead."""
    visited: set[Cell] = set()
    while leaders := grid.contenders():
        # If the leader has the most components allowed, one of them would have to make way.
        cell = leaders[0].plus(1) if leaders[0].plus(1) in grid.task.cells else leaders[0]
        fewer = cell.plus(-1)
        source = grid if fewer in grid.fits else subset
        if cell in visited or fewer not in source.fits:
            return
        visited.add(cell)
        ahead = source.fits.get(cell) if cell == leaders[0] else None
        lag = 0.0 if ahead is None else (ahead.objective - source.fits[fewer].objective) / source.rows.total
        fit = source.scaled(fewer, grid.rows)
        races = _insertions(fit, grid, subset.rows, lag), _rare_splits(fit, grid, subset.rows)
        if not grid.tried(cell):
            carry_on([subset], grid, [cell])
        # After one pass a split looks better than an insertion that would overtake it, so they race apart.
        gain = sum(grid.try_starts(cell, starts, grid.rules._replace(finalists=1)) for starts in races)
        if gain > grid.rules.tolerance and grid.contenders()[0] == cell:
            prune(grid)
            share(grid)


def share(grid: Grid) -> None:
    """Start the other families from the leader's fit, since it has a cluster that they never saw."""
    leader = grid.contenders()[0]
    peers = [cell for cell in grid.task.cells if cell != leader and cell.n_components == leader.n_components]
    peers = [cell for cell in peers if grid.space.learns_from(cell.family, leader.family)]
    grid.together(peers, lambda cell: grid.try_starts(cell, [grid.fits[leader].statistics[None]]))


def _rare_splits(fit: Fit, grid: Grid, subset: Rows) -> list[Floats]:
    """Starts that split a component which had too few rows in the subset to be split there."""
    splits = neighbours.splits(fit)
    halves = splits[:, len(fit.statistics) - n_noise(fit.model), COUNT, 0]
    rare = 2 * halves / grid.rows.total * len(subset.values) < grid.budget.unseen_rows
    return [splits[rare]] if rare.any() else []


def _insertions(fit: Fit, grid: Grid, subset: Rows, lag: float) -> list[Floats]:
    """Starts with a new component among the worst fitted rows, which one reading finds.

    There are none if a cluster that the subset missed could not make up `lag` per row.
    """
    count = grid.budget.worst_rows
    values, densities = grid.rows.fold(partial(worst_fitted, count, fit), partial(_worst, count))
    usual = np.median(subset.classify(fit.model, fit.parameters, "log_density").log_density)
    if grid.budget.unseen_rows * (usual - densities[0]) < lag * len(subset.values):
        return []
    worst = grid.rows.kind(values, np.ones(len(values)))
    return [neighbours.insertions(fit, worst, grid.budget.rare_insertions, 1.0)]


def worst_fitted(count: int, fit: Fit, rows: Rows) -> tuple[Floats, Floats]:
    """The `count` rows in memory with the least log densities, and those densities."""
    densities = rows.classify(fit.model, np.array(fit.parameters), "log_density").log_density
    densities[rows.weights == 0] = np.inf
    return _worst(count, (rows.values, densities))


def _worst(count: int, *parts: tuple[Floats, Floats]) -> tuple[Floats, Floats]:
    """Of some rows with their log densities, the `count` lowest in rising order."""
    values, densities = parts[0] if len(parts) == 1 else map(np.concatenate, zip(*parts, strict=True))
    kept = np.argpartition(densities, min(count, len(densities)) - 1)[:count]
    kept = kept[np.argsort(densities[kept])]
    kept = kept[densities[kept] < np.inf]
    return values[kept], densities[kept]
