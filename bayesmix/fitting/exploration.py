"""The first part of a search, on a sample.

1. Every candidate races starts from partitions and from its neighbours' fits.
2. The candidates near the lead race many more, and pass on what they find.

With thousands of features EM hardly moves a row, and a pass is slow. Starts are then judged after
one pass, and only the candidates near the lead hear from their neighbours.
"""

import threading
from collections.abc import Callable
from typing import Any

import numpy as np

from bayesmix.data.sample import Sample
from bayesmix.fitting import early_exit, neighbours
from bayesmix.fitting.candidates import Settings
from bayesmix.fitting.clutter import without_clutter
from bayesmix.fitting.criteria import Criteria, criteria
from bayesmix.fitting.em import Fit, Rules, multistart_em
from bayesmix.fitting.exchanges import exchanges
from bayesmix.fitting.grid import Cell, Grid
from bayesmix.fitting.model import ModelSpace
from bayesmix.fitting.partitions import Partitions
from bayesmix.fitting.rows import Rows
from bayesmix.runtime.arrays import Floats
from bayesmix.runtime.threads import parallel_map

# Fewer components than were asked for are fitted too, to be split, up to this many.
_MOST_STEPPING_STONES = 12
# A contender is one of the few best candidates, within this much of the lead's criterion.
_CONTENDERS = 6
_MARGIN = 15.0


class Exploration:
    """The candidates, and the starts that a sample gives them."""

    def __init__(self, space: ModelSpace, rows: Rows, sample: Sample, settings: Settings, bar: Any) -> None:
        self.space, self.rows, self.sample, self.settings, self.bar = (space, rows, sample, settings, bar)
        self.turn = threading.Lock()
        self.wanted = [Cell(family, k) for family in space.families for k in settings.counts]
        self.cells = [cell for cell in self.wanted if self.obstacle(cell) is None]

    def obstacle(self, cell: Cell) -> str | None:
        if self.sample.complete and cell.n_components > len(self.sample.values):
            return f"the data have only {len(self.sample.values)} distinct rows"
        return self.space.obstacle(*cell)

    def new_grid(self, rows: Rows) -> Grid:
        settings = self.settings
        tolerance = max(settings.tol * rows.total, 1e-4 * rows.total, 0.06)
        effort = (1, 1) if rows.costly else (3, 3)
        rules = Rules(tolerance, settings.max_iter, settings.hard, *effort, 10.0)
        return Grid(self.space, rows, rules, settings.seed)

    def each(
        self, grid: Grid, cells: list[Cell], starts: Callable[[Cell], list[Floats]], down: bool = False
    ) -> None:
        def visit(cell: Cell) -> None:
            with self.turn:
                stacks = starts(cell)
            grid.try_starts(cell, stacks)
            self.bar.update()

        grid.in_waves(cells, visit, down)

    def try_early_exit(self, sample: Sample) -> Grid | None:
        """The one candidate's fit from the starts of a few rows, if that settles it."""
        cell, kind = self.cells[0], self.rows.kind
        k = cell.n_components
        if (
            len(self.wanted) > 1
            or not 1 < k <= early_exit.MOST_COMPONENTS
            or kind.wide
            or self.settings.noise
        ):
            return None
        size = max(150, 40 * k, 5 * self.space.n_parameters(*cell) // sample.values.shape[1])
        few = self.partitions = Partitions(sample, k, kind, size)
        grid = self.new_grid(kind(sample.values, sample.weights, self.bar.update))
        model = grid.model(cell)
        starts = few.statistics(model, few.standard(k, grid.random(cell)), k, grid.rows.total)
        # The few rows stand for all, so that a small cluster among them is not refused.
        standing_in = kind(few.rows.values, few.rows.weights * (grid.rows.total / few.rows.total))
        first = multistart_em(
            model, standing_in, starts, grid.rules._replace(max_passes=6, trial_passes=1, finalists=1)
        )
        if isinstance(first, Fit):
            grid.try_starts(cell, [first.statistics[None]])
        return grid if early_exit.at_elbow(grid, cell) else None

    def explore(self, sample: Sample) -> Grid:
        """Steps 1 and 2."""
        grid = self.new_grid(self.rows.kind(sample.values, sample.weights, self.bar.update))
        most = max(cell.n_components for cell in self.cells)
        counts = sorted({*self.settings.counts, *range(1, min(most, _MOST_STEPPING_STONES))})
        if costly := grid.rows.costly:
            counts = [k for k in counts if {k, k + 1} & {*self.settings.counts}]
        cells = [Cell(family, k) for family in self.space.families for k in counts]
        cells = [cell for cell in cells if self.obstacle(cell) is None]
        several = [cell for cell in cells if cell.n_components > 1]
        one_group = np.zeros(len(sample.values), np.int64)
        for cell in cells:
            if cell.n_components == 1:
                grid.try_starts(
                    cell, [grid.rows.statistics_from_labels(grid.model(cell), one_group, 1)[None]]
                )
        if not several:
            return grid

        clustered = without_clutter(sample, most) if self.settings.noise else sample
        partitions = self.partitions = Partitions(clustered, most, self.rows.kind)
        richest = {cell.n_components: cell for cell in several}

        def standard(k: int) -> Floats:
            labels = partitions.standard(k, np.random.default_rng([self.settings.seed, k]))
            return partitions.statistics(grid.model(richest[k]), labels, k, grid.rows.total)

        if costly:
            parallel_map(lambda cell: grid.try_starts(cell, [standard(cell.n_components)]), several[::-1])
        else:
            shared = dict(zip(richest, parallel_map(standard, list(richest)), strict=True))
            self.each(grid, several, lambda cell: [shared[cell.n_components], *grid.neighbour_starts(cell)])
            self.each(grid, several, grid.neighbour_starts, down=True)

        def deepen(cell: Cell) -> None:
            random, k = grid.random(cell), cell.n_components
            rules = grid.rules._replace(trial_passes=6, finalists=5, patience=30.0)
            if costly:
                rules = grid.rules._replace(finalists=2)
            for _ in range(5):
                starts = [
                    partitions.statistics(
                        grid.model(cell), partitions.drawn(k, 6, random), k, grid.rows.total
                    )
                ]
                if cell in grid.fits:
                    starts += exchanges(grid.fits[cell], grid.rows)
                if cell in grid.fits and not costly:
                    starts.append(neighbours.relocations(grid.fits[cell], grid.rows, 6, random))
                if (fewer := grid.fits.get(Cell(cell.family, k - 1))) is not None:
                    starts += [
                        neighbours.splits(fewer, random),
                        neighbours.insertions(fewer, grid.rows, 4, random.uniform(0.7, 1.3)),
                    ]
                self.bar.update()
                if grid.try_starts(cell, starts, rules) < 0.5:
                    return

        deepened: set[Cell] = set()
        few = 2 + len(self.cells) // 20
        while waiting := [c for c in self.contenders(grid)[:few] or self.cells[:few] if c not in deepened]:
            deepened.update(waiting)
            grid.in_waves([cell for cell in waiting if cell.n_components > 1], deepen)
            near = {cell.n_components + 1 for cell in waiting} | {cell.n_components for cell in waiting}
            self.each(grid, [cell for cell in several if cell.n_components in near], grid.neighbour_starts)
        return grid

    def rescue(self, grid: Grid, cell: Cell, rules: Rules) -> None:
        """Race new starts on all the rows for a cell whose fit degenerated late."""
        k, random = cell.n_components, grid.random(cell)
        if k == 1:  # It has one start, which has been tried.
            return
        labels = self.partitions.standard(k, random) + self.partitions.drawn(k, 6, random)
        starts = [self.partitions.statistics(grid.model(cell), labels, k, grid.rows.total)]
        grid.try_starts(cell, starts, rules)

    def contenders(self, grid: Grid, slack: float = 20.0) -> list[Cell]:
        """The few best candidates, best first. `slack` is in units of the grid's tolerance."""
        scores = {
            cell: getattr(self.criteria(grid, cell), self.settings.criterion)
            for cell in self.cells
            if cell in grid.fits
        }
        leaders = sorted(scores, key=scores.__getitem__)[:_CONTENDERS]
        margin = _MARGIN + slack * grid.rules.tolerance
        return [cell for cell in leaders if scores[cell] <= scores[leaders[0]] + margin]

    def criteria(self, grid: Grid, cell: Cell) -> Criteria:
        fit = grid.fits[cell]
        return criteria(fit.log_likelihood, fit.icl_penalty, self.space.n_parameters(*cell), grid.rows.total)
