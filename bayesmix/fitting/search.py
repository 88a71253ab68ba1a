"""The search over families and numbers of components.

1. Every candidate is fitted to a sample: see `bayesmix.fitting.exploration`.
2. If that was not all the rows, the fits are carried on to more, and those near the lead hear from
   their neighbours again, which finds clusters too rare for the sample. On large data the rows
   grow in steps, and only the candidates that may still win take the next: see `subsets`.
3. Those near the lead converge tightly, and no family is left behind one nested in it.
"""

from dataclasses import replace
from typing import Any

from bayesmix.data.parts import in_memory
from bayesmix.data.sample import Sample
from bayesmix.fitting import neighbours, subsets
from bayesmix.fitting.candidates import Candidate, Settings, best_of
from bayesmix.fitting.criteria import criteria
from bayesmix.fitting.em import Fit, Rules
from bayesmix.fitting.exploration import Exploration
from bayesmix.fitting.grid import Cell, Grid
from bayesmix.fitting.model import ModelSpace
from bayesmix.fitting.rows import Rows
from bayesmix.runtime.arrays import Floats
from bayesmix.runtime.progress import progress
from bayesmix.runtime.threads import one_thread

__all__ = ["Candidate", "Settings", "best_of", "search"]

_SAMPLE_ROWS = 2000
# On large data, contenders tighten their tolerance tenfold at a time, and leave once this many
# tolerances behind: a needless component would take hundreds of passes to converge.
_SLACK = 40.0


def search(space: ModelSpace, rows: Rows, sample: Sample, settings: Settings) -> list[Candidate]:
    """Fit every family with every number of components in `settings`."""
    tiny = rows.values.size * len(space.families) * sum(settings.counts) < 100_000
    with one_thread(tiny), progress("Fitting") as bar:
        return _Search(space, replace(rows, on_pass=bar.update), sample, settings, bar).run()


class _Search(Exploration):
    def run(self) -> list[Candidate]:
        labels = self.settings.labels
        if labels is not None or not self.cells:
            grid = self.new_grid(self.rows)
            self.rows.together(lambda cell: self.start_from(grid, cell, labels), self.cells)
            return [self.candidate(grid, cell) for cell in self.wanted]
        size = max(_SAMPLE_ROWS, 100 * min(self.rows.values.shape[1], 100), 50 * max(self.settings.counts))
        sample = self.sample.thinned(size)
        if not self.sample.complete:
            return self.successive_halving(self.try_early_exit(sample) or self.explore(sample), size)
        settled = self.try_early_exit(self.sample)
        grid = settled or self.explore(sample)
        if not (settled or sample.complete):
            whole = self.rows.kind(self.sample.values, self.sample.weights, self.bar.update)
            grid = self.extend([grid], self.rows if in_memory(self.rows.values) else whole, self.cells)
        self.finish(grid, self.cells, self.final_rules(grid))
        return [self.candidate(grid, cell) for cell in self.wanted]

    def final_rules(self, grid: Grid) -> Rules:
        return grid.rules._replace(tolerance=self.settings.tol * grid.rows.total, finalists=1)

    def start_from(self, grid: Grid, cell: Cell, labels: Any) -> None:
        start = self.rows.statistics_from_labels(
            grid.model(cell), labels, cell.n_components + self.settings.noise
        )
        grid.try_starts(cell, [start[None]], self.final_rules(grid))

    def successive_halving(self, explored: Grid, size: int) -> list[Candidate]:
        """Steps 2 and 3 on large data, after a sample of `size` rows."""
        grids, running, criterion = [explored], self.cells, self.settings.criterion
        growing, tables = subsets.growing(self.rows, size), []
        unseen = subsets.growing(self.rows, size, 1) if len(self.cells) > 1 else growing
        for rows, fresh in zip(growing, unseen, strict=True):
            grids.append(self.extend(grids, rows, running))
            tables.append(subsets.standings(grids[-1], fresh, self.cells, self.rows.total, criterion))
            running = [cell for cell, standing in tables[-1].items() if standing.may_win]
        grid = self.new_grid(self.rows)
        self.carry_on(grids, grid, running)
        self.seek_rare_clusters(grids[-1], grid)
        while True:
            self.tighten(grid)
            estimates = subsets.estimates(grid, tables)
            found = [self.outcome(grids, grid, cell, estimates) for cell in self.wanted]
            winner = best_of([candidate for candidate in found if candidate.final], criterion)
            lead = getattr(winner and winner.criteria, criterion, float("inf"))
            # The candidate that put these out may since have degenerated.
            back = [
                Cell(c.family, c.n_components)
                for c in found
                if not c.final and c.fit is not None and not getattr(c.criteria, criterion) > lead
            ]
            if not back:
                return found
            self.carry_on(grids, grid, back)

    def carry_on(self, earlier: list[Grid], grid: Grid, cells: list[Cell]) -> None:
        """Start each cell from its latest fit to fewer rows."""

        def carry(cell: Cell) -> None:
            source = next((source for source in earlier[::-1] if source.tried(cell)), None)
            if source is not None and cell in source.fits:
                grid.try_starts(cell, [source.scaled(cell, grid.rows).statistics[None]])
                if cell not in grid.fits and cell in self.cells:
                    self.rescue(grid, cell, grid.rules._replace(finalists=1))
            self.bar.update()

        grid.rows.together(carry, sorted(cells, key=lambda cell: -self.space.n_parameters(*cell)))

    def extend(self, earlier: list[Grid], rows: Rows, running: list[Cell]) -> Grid:
        """Step 2, on one set of rows in memory."""
        grid, first = self.new_grid(rows), len(earlier) == 1
        if first:
            grid.reasons.update(earlier[0].reasons)
        fewer = [Cell(family, k - 1) for family, k in (running if first else self.contenders(earlier[-1]))]
        self.carry_on(earlier, grid, list(dict.fromkeys(running + fewer)))

        settled = set() if first else {cell.n_components for cell in self.contenders(earlier[-1])[:1]}
        visited: set[Cell] = set()
        while True:
            leaders = self.contenders(grid)[:2] or self.cells[:1]
            near = {Cell(family, k + more) for family, k in leaders for more in (0, 1)}
            if leaders[0].n_components not in settled:
                near |= {Cell(family, leaders[0].n_components) for family in self.space.families}
            waiting = [cell for cell in self.cells if cell in near - visited and cell.n_components > 1]
            if not waiting:
                return grid
            visited.update(waiting)
            self.carry_on(earlier, grid, [cell for cell in waiting if not grid.tried(cell)])
            if not first:
                self.share(grid, leaders[0], waiting)
            self.each(grid, waiting, lambda cell: grid.neighbour_starts(cell, insertions=4))
            self.prune(grid)

    def prune(self, grid: Grid) -> None:
        """Merge the leader's closest components for as long as that takes the lead.

        A rare cluster can fall to a fit that already has a component too many.
        """
        tried: set[Cell] = set()
        while (leaders := self.contenders(grid)) and leaders[0] not in tried:
            tried.add(leader := leaders[0])
            if (fewer := Cell(leader.family, leader.n_components - 1)) in self.cells:
                grid.try_starts(
                    fewer, [neighbours.merges(grid.fits[leader], 1)], grid.rules._replace(finalists=1)
                )

    def share(self, grid: Grid, leader: Cell, cells: list[Cell]) -> None:
        """Start the other families from the leader's clusters."""
        if (fit := grid.fits.get(leader)) is None:
            return
        peers = [
            cell
            for cell in cells
            if cell != leader
            and cell.n_components == leader.n_components
            and self.space.learns_from(cell.family, leader.family)
        ]
        grid.rows.together(lambda cell: grid.try_starts(cell, [fit.statistics[None]]), peers)

    def seek_rare_clusters(self, subset: Grid, grid: Grid) -> None:
        """Try new components among the worst fitted of all the rows, for as long as that takes the lead."""
        rules = grid.rules._replace(finalists=1)
        visited: set[Cell] = set()
        while leaders := self.contenders(grid):
            family, k = leaders[0]
            # With no room for another component, one of the leader's would have to make way.
            cell = Cell(family, k + 1) if Cell(family, k + 1) in self.cells else leaders[0]
            fewer = Cell(family, cell.n_components - 1)
            source = grid if fewer in grid.fits else subset
            if cell in visited or fewer not in source.fits:
                return
            visited.add(cell)
            ahead = source.fits.get(cell) if cell == leaders[0] else None
            lag = (
                0.0 if ahead is None else (ahead.objective - source.fits[fewer].objective) / source.rows.total
            )
            starts = subsets.insertions(source.scaled(fewer, grid.rows), grid.rows, subset.rows, lag)
            if not grid.tried(cell):
                self.carry_on([subset], grid, [cell])
            if (
                grid.try_starts(cell, starts, rules) > grid.rules.tolerance
                and self.contenders(grid)[0] == cell
            ):
                self.prune(grid)
                self.share(grid, self.contenders(grid)[0], self.cells)

    def tighten(self, grid: Grid) -> None:
        """Step 3 on large data."""
        final = self.final_rules(grid)
        while True:
            tolerance = grid.rules.tolerance / 10
            rules = final._replace(tolerance=tolerance) if tolerance > max(final.tolerance, 0.1) else final
            self.finish(grid, [cell for cell in self.cells if grid.tried(cell)], rules, _SLACK)
            if rules is final:
                return
            grid.rules = grid.rules._replace(tolerance=tolerance)

    def finish(self, grid: Grid, cells: list[Cell], rules: Rules, slack: float = 20.0) -> None:
        """Step 3."""
        refined: dict[Cell, Fit | None] = {}

        def refine(cell: Cell) -> None:
            grid.refine(cell, rules)
            if cell not in grid.fits:
                self.rescue(grid, cell, rules)
            refined[cell] = grid.fits.get(cell)
            self.bar.update()

        def enforce_nesting(cell: Cell) -> None:
            # Loose rules would bring back, time and again, a fit that degenerates under tight ones.
            grid.enforce_nesting(cell, rules if cell in refined else None)

        while True:
            if self.settings.nested:
                grid.in_waves(cells, enforce_nesting)
            waiting = [
                c
                for c in self.contenders(grid, slack)
                if refined.get(c) is not grid.fits[c] and not grid.borrowed(c)
            ]
            if not waiting:
                return
            grid.rows.together(refine, waiting)

    def candidate(self, grid: Grid, cell: Cell) -> Candidate:
        n_parameters = self.space.n_parameters(*cell)
        if cell in grid.fits:
            return Candidate(*cell, n_parameters, "ok", grid.fits[cell], self.criteria(grid, cell))
        return Candidate(*cell, n_parameters, self.obstacle(cell) or grid.reasons[cell])

    def outcome(
        self, earlier: list[Grid], grid: Grid, cell: Cell, estimates: dict[Cell, Floats]
    ) -> Candidate:
        if grid.tried(cell) or cell not in self.cells:
            return self.candidate(grid, cell)
        source = next(source for source in earlier[::-1] if source.tried(cell))
        found = replace(self.candidate(source, cell), final=False)
        if found.fit is None:
            return found
        log_likelihood, icl_penalty = estimates[cell].tolist()
        fit = replace(found.fit, log_likelihood=log_likelihood, icl_penalty=max(icl_penalty, 0.0))
        return replace(
            found,
            fit=fit,
            criteria=criteria(log_likelihood, fit.icl_penalty, found.n_parameters, grid.rows.total),
        )
