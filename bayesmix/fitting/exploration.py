"""The steps of a search on rows in memory: `explore`, `deepen`, `scale_up` and `polish`."""

import math
import threading
from dataclasses import replace

import numpy as np

from bayesmix.fitting import neighbours
from bayesmix.fitting.budget import Budget
from bayesmix.fitting.em import Fit, Rules
from bayesmix.fitting.grid import Cell, Grid, Task
from bayesmix.fitting.multistart import basin_hopping, multistart
from bayesmix.fitting.rows import Rows
from bayesmix.runtime.arrays import Floats
from bayesmix.runtime.threads import parallel_map

# A fit that trails a nested one by less than this equals it but for rounding.
_NESTING_ERROR = 1e-7


def neighbour_starts(grid: Grid, cell: Cell, insertions: int) -> list[Floats]:
    """Warm starts from the adjacent candidates that have improved since the cell last used them."""
    starts, k = [], cell.n_components
    for other in [cell.plus(-1), cell.plus(1), *(Cell(name, k) for name in grid.task.relatives[cell.family])]:
        fit = grid.fits.get(other)
        if fit is None or fit.objective < grid.used.get((cell, other), -np.inf) + grid.budget.least_gain:
            continue
        grid.used[cell, other] = fit.objective
        if other.n_components < k:
            starts += [neighbours.splits(fit), neighbours.insertions(fit, grid.rows, insertions)]
        else:
            starts.append(neighbours.merges(fit) if other.n_components > k else fit.statistics[None])
    return starts


def sweep(
    grid: Grid,
    cells: list[Cell],
    insertions: int,
    shared: dict[int, Floats] | None = None,
    down: bool = False,
) -> None:
    """Race each cell's starts from its neighbours, and any `shared` by the cells with as many components."""
    interpreter = threading.Lock()  # Making starts is many small NumPy calls, which threads only slow down.

    def visit(cell: Cell) -> None:
        with interpreter:
            starts = neighbour_starts(grid, cell, insertions)
        grid.try_starts(cell, [shared[cell.n_components], *starts] if shared else starts)

    grid.in_waves([cell for cell in cells if cell.n_components > 1], visit, down)


def explore(task: Task) -> Grid:
    """Fit every candidate to the first sample, from partitions and from its neighbours' fits."""
    grid, budget, space = Grid(task, task.read(task.first_sample)), task.budget, task.space
    most = max((k for _, k in task.cells if k <= budget.fewer_components), default=0)
    if 1 < most < budget.most_components:
        most = min(most + budget.more_components, budget.most_components)
    counts = sorted({*task.settings.counts, *range(1, most + 1)})
    cells = [Cell(family, k) for family in space.families for k in counts]
    cells = [cell for cell in cells if task.obstacle(cell) is None]
    for cell in cells:
        if cell.n_components == 1:
            grid.try_starts(cell, [grid.rows.statistics_from_labels(grid.model(cell), None, 1)[None]])
    if not (cells := [cell for cell in cells if cell.n_components > 1]):
        return grid
    partitions, richest = task.partitions, {cell.n_components: cell for cell in cells}

    def standard(k: int) -> Floats:
        labels = partitions.standard(k, np.random.default_rng([task.settings.seed, k]))
        return partitions.statistics(grid.model(richest[k]), labels, k, grid.rows.total)

    stacks = dict(zip(richest, parallel_map(standard, list(richest)), strict=True))
    if not budget.sweeps:
        grid.together(cells, lambda cell: grid.try_starts(cell, [stacks[cell.n_components]]))
    for turn in range(budget.sweeps):
        sweep(grid, cells, budget.insertions, {} if turn else stacks, down=turn % 2 == 1)
    deepen(grid, task.first_sample.complete)
    return grid


def affordable_hops(grid: Grid, cell: Cell) -> int:
    """The hops that the budget allows on all the rows. More on a sample would only fit its noise."""
    return int(grid.budget.hop_work / grid.task.rows.work(grid.model(cell), cell.n_components))


def deepen(grid: Grid, complete: bool) -> None:
    """Look for better optima of the contenders by basin hopping, and pass them on to their neighbours.

    If one candidate gains much, others may too, so the margin for contenders widens by that gain.
    Walks are short, and a candidate walks again if it has gained much since its last one began.
    Optima that differ by a few rows are sought only if the grid's rows are `complete`, and no mere sample.
    """
    task, thorough = grid.task, complete and grid.task.settings.thorough
    budget = grid.budget if thorough else replace(grid.budget, small_hops=())
    slack = budget.margin_tolerances * grid.rules.tolerance
    begun = {cell: np.inf for cell in grid.fits if cell.n_components == 1}  # Objectives before the walks.
    while behind := _next_walks(grid, slack, begun):
        begun |= {cell: grid.fits[cell].objective if cell in grid.fits else np.inf for cell in behind}
        gain = _walk_together(grid, behind, budget, budget.margin + slack)
        slack, grid.rugged = max(slack, gain), grid.rugged or gain > budget.margin
        near = {cell.n_components + more for cell in behind for more in (-1, 0, 1)}
        cells = dict.fromkeys([*task.cells, *behind])
        sweep(grid, [cell for cell in cells if cell.n_components in near], budget.insertions)
    if grid.rugged and thorough:
        closing = replace(budget, small_hops=budget.closing_hops, many_optima=0, hop_depth=0.0)
        last = [cell.plus(more) for cell in grid.contenders()[:1] for more in (0, -1)]
        last = [cell for cell in last if cell in task.cells and cell.n_components > 1]
        _walk_together(grid, dict.fromkeys(last, 0.0), closing, budget.margin)


def _next_walks(grid: Grid, slack: float, begun: dict[Cell, float]) -> dict[Cell, float]:
    """The candidates that are due for a walk, with how far each trails.

    Where walks gain much, the leader's neighbours count as level with it, since its best starts are theirs.
    """
    cells, behind = grid.contenders(slack) or grid.task.cells[: grid.budget.contenders], grid.behind()
    lags = {cell: behind.get(cell, 0.0) for cell in cells if cell.n_components > 1}
    if (grid.rugged and grid.task.settings.thorough) or grid.task.presumes_optima:
        lags |= {cell: 0.0 for cell in (cells[0].plus(-1), cells[0].plus(1)) if cell in grid.fits}

    def has_gained(cell: Cell) -> bool:
        return cell in grid.fits and 2 * (grid.fits[cell].objective - begun[cell]) > grid.budget.margin

    return {cell: lag for cell, lag in lags.items() if cell not in begun or has_gained(cell)}


def _walk_together(grid: Grid, behind: dict[Cell, float], budget: Budget, margin: float) -> float:
    """Hop from each cell's fit, for less long the further it trails. Returns the largest gain."""
    # These are read beforehand, so that no walk depends on how far the others have come.
    origins = {cell: grid.origins(cell) for cell in behind}

    def walk(cell: Cell) -> float:
        start, n_parameters = origins[cell].fit, grid.space.n_parameters(*cell)

        def gain(fit: Fit | str) -> float:
            return 2 * (fit.objective - start.objective) if start and isinstance(fit, Fit) else 0.0

        def effort(fit: Fit) -> float:
            return math.sqrt(n_parameters) * math.exp(2 * min(0.0, gain(fit) - behind[cell]) / margin)

        most = min(affordable_hops(grid, cell), budget.hops_per_parameter * n_parameters)
        own = replace(budget, idle_hops=most) if grid.task.presumes_optima else budget
        found = basin_hopping(grid.model(cell), grid.rows, origins[cell], own, grid.rules, most, effort)
        grid.record(cell, found)
        return gain(found)

    return max(grid.together(behind, walk), default=0.0)


def rescue(grid: Grid, cell: Cell, rules: Rules) -> None:
    """Race new starts for a cell whose fit degenerated after the first sample."""
    if cell.n_components > 1:
        origins = grid.origins(cell)._replace(fewer=None)
        grid.record(cell, multistart(grid.model(cell), grid.rows, origins, grid.budget.rescue, rules))


def carry_on(earlier: list[Grid], grid: Grid, cells: list[Cell]) -> None:
    """Start each cell from its latest fit to fewer rows."""

    def carry(cell: Cell) -> None:
        source = next((source for source in earlier[::-1] if source.tried(cell)), None)
        if source is not None and cell in source.fits:
            grid.try_starts(cell, [source.scaled(cell, grid.rows).statistics[None]])
            if cell not in grid.fits and cell in grid.task.cells:
                rescue(grid, cell, grid.rules._replace(finalists=1))

    grid.together(cells, carry)


def scale_up(earlier: list[Grid], rows: Rows, running: list[Cell]) -> Grid:
    """Carry the `running` candidates on to more rows in memory.

    The leaders then start from their neighbours again, which finds clusters that were too rare before.
    """
    task, first = earlier[0].task, len(earlier) == 1
    grid, before = Grid(task, rows), earlier[-1].contenders()
    if first:
        grid.reasons.update(earlier[0].reasons)
    fewer = [cell.plus(-1) for cell in (running if first else before)]
    carry_on(earlier, grid, list(dict.fromkeys(running + fewer)))

    settled = set() if first else {cell.n_components for cell in before[:1]}
    visited: set[Cell] = set()
    while True:
        leaders = grid.contenders()[:2] or task.cells[:1]
        near = {cell.plus(more) for cell in leaders for more in (0, 1)}
        if leaders[0].n_components not in settled:
            near |= {Cell(family, leaders[0].n_components) for family in task.space.families}
        waiting = [cell for cell in task.cells if cell in near - visited and cell.n_components > 1]
        if not waiting:
            return grid
        visited.update(waiting)
        carry_on(earlier, grid, [cell for cell in waiting if not grid.tried(cell)])
        sweep(grid, waiting, grid.budget.rare_insertions)
        prune(grid)


def prune(grid: Grid) -> None:
    """Merge the leader's closest components for as long as the smaller model takes the lead.

    The fit that finds a rare cluster may be one that already had a needless component.
    """
    tried: set[Cell] = set()
    while (leaders := grid.contenders()) and leaders[0] not in tried:
        tried.add(leader := leaders[0])
        if leader.plus(-1) in grid.task.cells:
            starts = neighbours.merges(grid.fits[leader])
            grid.try_starts(leader.plus(-1), [starts], grid.rules._replace(finalists=1))


def enforce_nesting(grid: Grid, cell: Cell, rules: Rules) -> None:
    """See that the cell fits no worse than a family nested in it."""
    family, k = cell
    simpler = [Cell(other, k) for other in grid.space.families if grid.space.contains(family, other)]
    best = max(filter(None, map(grid.fits.get, simpler)), key=lambda fit: fit.objective, default=None)
    if best is None or (cell in grid.fits and grid.fits[cell].objective >= best.objective - _NESTING_ERROR):
        return
    grid.try_starts(cell, [best.model.expected_statistics(best.parameters, grid.rows.total)[None]], rules)
    if cell in grid.fits and grid.fits[cell].objective < best.objective - _NESTING_ERROR:
        # EM degenerated from there. The nested fit belongs to this family too, so it stands for both.
        grid.fits[cell] = best


def polish(grid: Grid, cells: list[Cell], rules: Rules, tolerances: float) -> None:
    """Run the contenders to the tolerance of `rules`, and enforce nesting among `cells`.

    A contender may trail by so many of the grid's `tolerances`, besides the margin.
    """
    refined: dict[Cell, Fit | None] = {}

    def refine(cell: Cell) -> None:
        grid.refine(cell, rules)
        if cell not in grid.fits:
            rescue(grid, cell, rules)
        refined[cell] = grid.fits.get(cell)

    def nest(cell: Cell) -> None:
        # Loose rules would bring back, time and again, a fit that degenerates under tight ones.
        enforce_nesting(grid, cell, rules if cell in refined else grid.rules)

    while True:
        if grid.task.settings.nested:
            grid.in_waves(cells, nest)
        near = grid.contenders(tolerances * grid.rules.tolerance)
        own = [cell for cell in near if grid.fits[cell].model is grid.model(cell)]  # Not a nested family's.
        if not (waiting := [cell for cell in own if refined.get(cell) is not grid.fits[cell]]):
            return
        grid.together(waiting, refine)
