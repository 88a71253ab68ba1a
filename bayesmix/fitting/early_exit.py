"""An early end to the search for one model, where the data plainly have that many clusters.

A better fit would have to take a component from one place and use it in another. If removing a
component loses far more than adding one gains, no such move can pay, and further starts are wasted.
"""

import numpy as np

from bayesmix.data.sample import Sample
from bayesmix.fitting import neighbours
from bayesmix.fitting.em import Fit, Rules, multistart_em
from bayesmix.fitting.grid import Cell, Grid, Task
from bayesmix.fitting.partitions import Partitions, distinct
from bayesmix.fitting.rows import Rows
from bayesmix.fitting.subsets import worst_fitted
from bayesmix.runtime.arrays import Floats


def try_early_exit(task: Task, sample: Sample) -> Grid | None:
    """Fit the only candidate from k-means starts on a few rows. Returns None unless that settles it."""
    cell, budget, kind = task.cells[0], task.budget, task.rows.kind
    k, d = cell.n_components, sample.values.shape[1]
    if len(task.wanted) > 1 or not 1 < k <= budget.splits or kind.wide or task.settings.noise:
        return None
    if task.presumes_optima:
        return None
    for_parameters = budget.early_rows_per_parameter * task.space.n_parameters(*cell) // d
    size = max(budget.early_rows, budget.early_rows_per_component * k, for_parameters)
    few, grid = sample.thinned(size), Grid(task, task.read(sample))
    partitions, model = Partitions(few, k, kind, size), grid.model(cell)
    random = np.random.default_rng([task.settings.seed, k])
    labels = distinct(partitions.drawn(k, budget.early_draws, random, budget.lloyd_steps, budget.early_tries))
    starts = partitions.statistics(model, labels, k, grid.rows.total)
    # The few rows take the weight of all, so that a small cluster among them is not refused.
    rows = kind(few.values, few.weights * (grid.rows.total / few.weights.sum()))
    first = multistart_em(model, rows, starts, grid.rules._replace(max_passes=3, trial_passes=1, finalists=1))
    if isinstance(first, Fit):
        grid.try_starts(cell, [first.statistics[None]])
    return grid if at_elbow(grid, cell, few) else None


def at_elbow(grid: Grid, cell: Cell, few: Sample) -> bool:
    """Whether the clusters hardly overlap, and K - 1 loses many times what K + 1 gains.

    A clear elbow shows on `few` rows, beside the worst fitted of all, which may be a rare cluster.
    """
    fit, rows, budget = grid.fits.get(cell), grid.rows, grid.budget
    if (
        fit is None
        or fit.icl_penalty > budget.early_overlap * rows.total
        or grid.space.obstacle(*cell.plus(1))
    ):
        return False
    if 2 * len(few.values) < len(rows.values):
        values, _ = worst_fitted(budget.elbow_worst_rows, fit, rows)
        copies = rows.total / few.weights.sum()
        weights = np.append(few.weights * copies, np.ones(len(values)))
        if _bends(grid, cell, rows.kind(np.concatenate([few.values, values]), weights), copies):
            return True
    return _bends(grid, cell, rows, 1.0)


def _bends(grid: Grid, cell: Cell, rows: Rows, copies: float) -> bool:
    """The test of `at_elbow`, on rows that each stand for so many `copies`."""
    fit, space, ratio = grid.fits[cell], grid.space, grid.budget.elbow_ratio

    def best(other: Cell, starts: list[Floats], trial_passes: int, passes: int) -> float:
        model, rules = grid.model(other), Rules(grid.rules.tolerance, passes, grid.rules.hard, trial_passes)
        found = multistart_em(model, rows, model.adopt(np.concatenate(starts)), rules)
        return found.log_likelihood / copies if isinstance(found, Fit) else np.nan

    # A needless component gains half its parameters by chance, and up to twice that if they are many.
    parameters = space.n_parameters(*cell.plus(1)) - space.n_parameters(*cell)
    own = fit.log_likelihood if rows is grid.rows else best(cell, [fit.statistics[None]], 2, 2)
    loss = own - best(cell.plus(-1), [neighbours.merges(fit, 2)], 1, 2) - parameters
    if not loss > max(ratio * np.sqrt(parameters / 2), parameters / 4):
        return False
    gain = best(cell.plus(1), [neighbours.splits(fit), neighbours.insertions(fit, rows, 2)], 2, 4) - own
    return bool(gain - parameters < loss / ratio)
