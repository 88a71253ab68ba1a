"""An early end to the search for one model, where the data plainly have that many clusters.

A better fit would have to take a component from one place and use it in another. If removing a
component loses far more than adding one gains, no such move can pay, and further starts are wasted.
"""

import numpy as np

from bayesmix.data.sample import Sample
from bayesmix.fitting import neighbours
from bayesmix.fitting.em import Fit, Rules, multistart_em
from bayesmix.fitting.grid import Cell, Grid, Task
from bayesmix.fitting.partitions import Partitions
from bayesmix.runtime.arrays import Floats


def try_early_exit(task: Task, sample: Sample) -> Grid | None:
    """Fit the only candidate from k-means starts on a few rows. Returns None unless that settles it."""
    cell, budget, kind = task.cells[0], task.budget, task.rows.kind
    k, d = cell.n_components, sample.values.shape[1]
    if len(task.wanted) > 1 or not 1 < k <= budget.splits or kind.wide or task.settings.noise:
        return None
    for_parameters = budget.early_rows_per_parameter * task.space.n_parameters(*cell) // d
    size = max(budget.early_rows, budget.early_rows_per_component * k, for_parameters)
    few = Partitions(sample, k, kind, size)
    grid = Grid(task, task.read(sample))
    model, random = grid.model(cell), np.random.default_rng([task.settings.seed, k])
    starts = few.statistics(model, few.standard(k, random), k, grid.rows.total)
    # The few rows take the weight of all, so that a small cluster among them is not refused.
    rows = kind(few.rows.values, few.rows.weights * (grid.rows.total / few.rows.total))
    first = multistart_em(model, rows, starts, grid.rules._replace(max_passes=6, trial_passes=1, finalists=1))
    if isinstance(first, Fit):
        grid.try_starts(cell, [first.statistics[None]])
    return grid if at_elbow(grid, cell) else None


def at_elbow(grid: Grid, cell: Cell) -> bool:
    """Whether the clusters hardly overlap, and K - 1 loses many times what K + 1 gains."""
    fit, space, budget, more = grid.fits.get(cell), grid.space, grid.budget, cell.plus(1)
    if fit is None or fit.icl_penalty > budget.early_overlap * grid.rows.total or space.obstacle(*more):
        return False

    def best(other: Cell, starts: list[Floats], trial_passes: int) -> float:
        model = grid.model(other)
        rules = Rules(grid.rules.tolerance, 2 * trial_passes, grid.rules.hard, trial_passes)
        found = multistart_em(model, grid.rows, model.adopt(np.concatenate(starts)), rules)
        return found.log_likelihood if isinstance(found, Fit) else np.nan

    # Any component gains about this much by chance.
    chance = (space.n_parameters(*more) - space.n_parameters(*cell)) / 2
    loss = fit.log_likelihood - best(cell.plus(-1), [neighbours.merges(fit, 2)], 1) - chance
    if not loss > budget.elbow_ratio * np.sqrt(chance):
        return False
    gained = best(more, [neighbours.splits(fit), neighbours.insertions(fit, grid.rows, 2)], 2)
    return bool(gained - fit.log_likelihood - chance < loss / budget.elbow_ratio)
