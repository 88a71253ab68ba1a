"""The search over families and numbers of components.

1. On a sample, every candidate races starts from partitions and from its neighbours' fits.
2. The candidates near the lead race many more, and pass on what they find.
3. If the sample was not all the rows, every fit is carried on to them, and those near the lead
   hear from their neighbours again, which finds clusters too rare for the sample.
4. Those near the lead converge tightly, and no family is left behind one nested in it.

With thousands of features EM hardly moves a row, and a pass is slow. Starts are then judged after
one pass, and only the candidates near the lead hear from their neighbours.
"""

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from bayesmix.components.base import ModelSpace
from bayesmix.data.sample import Sample
from bayesmix.fitting import neighbours
from bayesmix.fitting.clutter import without_clutter
from bayesmix.fitting.criteria import Criteria, criteria
from bayesmix.fitting.em import Fit, Rules
from bayesmix.fitting.exchanges import exchanges
from bayesmix.fitting.grid import Cell, Grid
from bayesmix.fitting.partitions import Partitions
from bayesmix.fitting.rows import Rows
from bayesmix.runtime.arrays import Floats, Ints
from bayesmix.runtime.progress import progress
from bayesmix.runtime.threads import one_thread, parallel_map

_SAMPLE_ROWS = 2000
# Fewer components than were asked for are fitted too, to be split, up to this many.
_MOST_STEPPING_STONES = 12
# A contender is one of the few best candidates, within this much of the lead's criterion.
_CONTENDERS = 6
_MARGIN = 15.0


@dataclass(frozen=True)
class Settings:
    """What the user asked of a search."""

    counts: Sequence[int]
    criterion: str
    hard: bool
    tol: float
    max_iter: int
    seed: int
    labels: Ints | None = None  # The one start, if the user gave it.
    nested: bool = True  # Whether objectives compare across families, which priors prevent.
    noise: bool = False  # Whether the models have a noise component, which `labels` numbers last.


@dataclass(frozen=True)
class Candidate:
    """A cell's outcome: its fit and criteria, or the reason why it has none."""

    family: str
    n_components: int
    n_parameters: int
    status: str
    fit: Fit | None = None
    criteria: Criteria | None = None


def best_of(candidates: Sequence[Candidate], criterion: str) -> Candidate | None:
    """The winner. Of families that amount to the same model, it is the first."""
    scores = [getattr(candidate.criteria, criterion, np.inf) for candidate in candidates]
    if (least := min(scores, default=np.inf)) == np.inf:
        return None
    return next(
        c for c, score in zip(candidates, scores, strict=True) if score <= least + 1e-11 * abs(least) + 1e-7
    )


def search(space: ModelSpace, rows: Rows, sample: Sample, settings: Settings) -> list[Candidate]:
    """Fit every family with every number of components in `settings`."""
    tiny = rows.values.size * len(space.families) * sum(settings.counts) < 100_000
    with one_thread(tiny), progress("Fitting") as bar:
        return _Search(space, replace(rows, on_pass=bar.update), sample, settings, bar).run()


class _Search:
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

    def run(self) -> list[Candidate]:
        labels = self.settings.labels
        if labels is not None or not self.cells:
            grid = self.new_grid(self.rows)
            parallel_map(lambda cell: self.start_from(grid, cell, labels), self.cells)
        else:
            size = max(
                _SAMPLE_ROWS, 100 * min(self.rows.values.shape[1], 100), 50 * max(self.settings.counts)
            )
            sample = self.sample.thinned(size)
            grid = self.explore(sample)
            if not sample.complete:
                grid = self.extend(grid)
            self.finish(grid)
        return [self.candidate(grid, cell) for cell in self.wanted]

    def final_rules(self, grid: Grid) -> Rules:
        return grid.rules._replace(tolerance=self.settings.tol * grid.rows.total, finalists=1)

    def start_from(self, grid: Grid, cell: Cell, labels: Any) -> None:
        start = self.rows.tally(grid.model(cell), labels, cell.n_components + self.settings.noise)
        grid.offer(cell, [start[None]], self.final_rules(grid))

    def each(
        self, grid: Grid, cells: list[Cell], starts: Callable[[Cell], list[Floats]], down: bool = False
    ) -> None:
        def visit(cell: Cell) -> None:
            with self.turn:
                stacks = starts(cell)
            grid.offer(cell, stacks)
            self.bar.update()

        grid.in_waves(cells, visit, down)

    def explore(self, sample: Sample) -> Grid:
        """Steps 1 and 2."""
        grid = self.new_grid(type(self.rows)(sample.values, sample.weights, self.bar.update))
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
                grid.offer(cell, [grid.rows.tally(grid.model(cell), one_group, 1)[None]])
        if not several:
            return grid

        clustered = without_clutter(sample, most) if self.settings.noise else sample
        partitions = self.partitions = Partitions(clustered, most, type(self.rows))
        richest = {cell.n_components: cell for cell in several}

        def standard(k: int) -> Floats:
            labels = partitions.standard(k, np.random.default_rng([self.settings.seed, k]))
            return partitions.statistics(grid.model(richest[k]), labels, k, grid.rows.total)

        if costly:
            parallel_map(lambda cell: grid.offer(cell, [standard(cell.n_components)]), several[::-1])
        else:
            shared = dict(zip(richest, parallel_map(standard, list(richest)), strict=True))
            self.each(grid, several, lambda cell: [shared[cell.n_components], *grid.news(cell)])
            self.each(grid, several, grid.news, down=True)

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
                if grid.offer(cell, starts, rules) < 0.5:
                    return

        deepened: set[Cell] = set()
        few = 2 + len(self.cells) // 20
        while waiting := [c for c in self.contenders(grid)[:few] or self.cells[:few] if c not in deepened]:
            deepened.update(waiting)
            grid.in_waves([cell for cell in waiting if cell.n_components > 1], deepen)
            near = {cell.n_components + 1 for cell in waiting} | {cell.n_components for cell in waiting}
            self.each(grid, [cell for cell in several if cell.n_components in near], grid.news)
        return grid

    def extend(self, explored: Grid) -> Grid:
        """Step 3."""
        grid = self.new_grid(self.rows)
        factor = self.rows.total / explored.rows.total
        grid.reasons.update(explored.reasons)

        def carry_on(cell: Cell) -> None:
            if (fit := explored.fits.get(cell)) is not None:
                grid.offer(cell, [fit.model.rescaled(fit.statistics, factor)[None]])
                if cell not in grid.fits and cell in self.cells:
                    self.rescue(grid, cell, grid.rules._replace(finalists=1))
            self.bar.update()

        fewer = [Cell(family, k - 1) for family, k in self.cells]
        cells = list(dict.fromkeys(self.cells + [cell for cell in fewer if cell in explored.fits]))
        parallel_map(carry_on, sorted(cells, key=lambda cell: -self.space.n_parameters(*cell)))

        visited: set[Cell] = set()
        while True:
            leaders = self.contenders(grid)[:2] or self.cells[:1]
            near = {Cell(family, k + more) for family, k in leaders for more in (0, 1)}
            near |= {Cell(family, leaders[0].n_components) for family in self.space.families}
            waiting = [cell for cell in self.cells if cell in near - visited and cell.n_components > 1]
            if not waiting:
                return grid
            visited.update(waiting)
            self.each(grid, waiting, lambda cell: grid.news(cell, insertions=4))

    def finish(self, grid: Grid) -> None:
        """Step 4."""
        rules, refined = self.final_rules(grid), dict[Cell, Fit | None]()

        def refine(cell: Cell) -> None:
            grid.refine(cell, rules)
            if cell not in grid.fits:
                self.rescue(grid, cell, rules)
            refined[cell] = grid.fits.get(cell)
            self.bar.update()

        while True:
            if self.settings.nested:
                grid.in_waves(self.cells, grid.catch_up)
            waiting = [
                c
                for c in self.contenders(grid)
                if refined.get(c) is not grid.fits[c] and not grid.borrowed(c)
            ]
            if not waiting:
                return
            parallel_map(refine, waiting)

    def rescue(self, grid: Grid, cell: Cell, rules: Rules) -> None:
        """Race new starts on all the rows for a cell whose fit degenerated late."""
        k, random = cell.n_components, grid.random(cell)
        labels = self.partitions.standard(k, random) + self.partitions.drawn(k, 6, random)
        starts = [self.partitions.statistics(grid.model(cell), labels, k, grid.rows.total)]
        grid.offer(cell, starts, rules)

    def contenders(self, grid: Grid) -> list[Cell]:
        """The few best candidates, best first."""
        scores = {
            cell: getattr(self.criteria(grid, cell), self.settings.criterion)
            for cell in self.cells
            if cell in grid.fits
        }
        leaders = sorted(scores, key=scores.__getitem__)[:_CONTENDERS]
        margin = _MARGIN + 20 * grid.rules.tolerance
        return [cell for cell in leaders if scores[cell] <= scores[leaders[0]] + margin]

    def criteria(self, grid: Grid, cell: Cell) -> Criteria:
        fit = grid.fits[cell]
        return criteria(fit.log_likelihood, fit.doubt, self.space.n_parameters(*cell), grid.rows.total)

    def candidate(self, grid: Grid, cell: Cell) -> Candidate:
        n_parameters = self.space.n_parameters(*cell)
        if cell in grid.fits:
            return Candidate(*cell, n_parameters, "ok", grid.fits[cell], self.criteria(grid, cell))
        return Candidate(*cell, n_parameters, self.obstacle(cell) or grid.reasons[cell])
