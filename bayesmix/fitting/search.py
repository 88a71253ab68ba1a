"""The search over families and numbers of components.

1. `explore` fits every candidate to a sample, and `deepen` looks for better optima of those near the lead.
2. `scale_up` carries the fits to more rows. On large data `race` does so in steps, and only the
   candidates that may still win take the next.
3. `polish` runs the leaders to the final tolerance.

Each step is a function of a `Grid`, and takes its numbers from a `Budget`.
"""

from dataclasses import replace

from bayesmix.data.parts import in_memory
from bayesmix.data.sample import Sample
from bayesmix.fitting.budget import budget_for
from bayesmix.fitting.candidates import Candidate, Settings, best_of
from bayesmix.fitting.early_exit import try_early_exit
from bayesmix.fitting.exploration import affordable_hops, deepen, explore, polish, scale_up
from bayesmix.fitting.grid import Cell, Grid, Task
from bayesmix.fitting.model import ModelSpace
from bayesmix.fitting.rows import Rows
from bayesmix.fitting.subsets import race
from bayesmix.runtime.progress import progress
from bayesmix.runtime.threads import one_thread

__all__ = ["Candidate", "Settings", "best_of", "search"]

# Under this many values times components, waking a thread costs more than it saves.
_THREADED_WORK = 100_000


def search(space: ModelSpace, rows: Rows, sample: Sample, settings: Settings) -> list[Candidate]:
    """Fit every family with every number of components in `settings`."""
    work = rows.values.size * len(space.families) * sum(settings.counts)
    budget = budget_for(rows) if settings.thorough else replace(budget_for(rows), idle_hops_per_optimum=0)
    with one_thread(work < _THREADED_WORK), progress("Fitting") as bar:
        task = Task(space, replace(rows, on_pass=bar.update), sample, settings, budget)
        if settings.labels is not None or not task.cells:
            grid = _from_labels(task)
        elif sample.complete:
            grid = try_early_exit(task, sample) or _from_sample(task)
            polish(grid, task.cells, grid.final_rules, task.budget.margin_tolerances)
        else:
            return race(try_early_exit(task, task.first_sample) or explore(task))
        return [grid.candidate(cell) for cell in task.wanted]


def _from_labels(task: Task) -> Grid:
    """Run each candidate from the user's labels alone."""
    grid, settings = Grid(task, task.rows), task.settings

    def fit(cell: Cell) -> None:
        k = cell.n_components + settings.noise
        start = grid.rows.statistics_from_labels(grid.model(cell), settings.labels, k)
        grid.try_starts(cell, [start[None]], grid.final_rules)

    grid.rows.together(fit, task.cells)
    return grid


def _from_sample(task: Task) -> Grid:
    """Fit the candidates to a sample, and then to all the rows, which are few enough to hold in memory."""
    grid = explore(task)
    if task.first_sample.complete:
        return grid
    whole = scale_up([grid], task.rows if in_memory(task.rows.values) else task.read(task.sample), task.cells)
    hops = min((affordable_hops(whole, cell) for cell in whole.contenders()), default=0)
    if grid.rugged and task.settings.thorough and hops >= task.budget.rugged_hops:
        deepen(whole, True)
    return whole
