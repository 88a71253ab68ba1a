"""The table of candidates, family by number of components, and the task that it serves."""

import zlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np

from bayesmix.data.sample import Sample
from bayesmix.fitting.budget import Budget
from bayesmix.fitting.candidates import Candidate, Settings
from bayesmix.fitting.clutter import without_clutter
from bayesmix.fitting.criteria import Criteria, criteria
from bayesmix.fitting.em import Fit, Rules, multistart_em, resume
from bayesmix.fitting.model import ModelSpace
from bayesmix.fitting.multistart import ROUNDING, Origins
from bayesmix.fitting.partitions import Partitions
from bayesmix.fitting.rows import Rows
from bayesmix.runtime.arrays import Floats


class Cell(NamedTuple):
    """One candidate: a family and a number of components."""

    family: str
    n_components: int

    def plus(self, components: int) -> "Cell":
        return Cell(self.family, self.n_components + components)


@dataclass(frozen=True)
class Task:
    """The data, models and settings that stay the same throughout one search."""

    space: ModelSpace
    rows: Rows
    sample: Sample
    settings: Settings
    budget: Budget

    @cached_property
    def wanted(self) -> list[Cell]:
        """The candidates that were asked for."""
        return [Cell(family, k) for family in self.space.families for k in self.settings.counts]

    @cached_property
    def cells(self) -> list[Cell]:
        """The wanted candidates that the data may be able to estimate."""
        return [cell for cell in self.wanted if self.obstacle(cell) is None]

    def obstacle(self, cell: Cell) -> str | None:
        """Why the candidate cannot be fitted, if that is known without trying."""
        if self.sample.complete and cell.n_components > len(self.sample.values):
            return f"the data have only {len(self.sample.values)} distinct rows"
        return self.space.obstacle(*cell)

    @property
    def sample_size(self) -> int:
        for_features = self.budget.sample_rows_per_feature * min(self.rows.values.shape[1], 100)
        for_components = self.budget.sample_rows_per_component * max(self.settings.counts)
        return max(self.budget.sample_rows, for_features, for_components)

    @cached_property
    def first_sample(self) -> Sample:
        """The rows that every candidate is fitted to."""
        return self.sample.thinned(self.sample_size)

    @cached_property
    def partitions(self) -> Partitions:
        sample, most = self.first_sample, max(cell.n_components for cell in self.cells)
        return Partitions(
            without_clutter(sample, most) if self.settings.noise else sample, most, self.rows.kind
        )

    @cached_property
    def presumes_optima(self) -> bool:
        """Whether one count is asked of a small table with few rows for each parameter.

        A search of all counts would come upon its many optima by way of the others.
        """
        if len(self.settings.counts) > 1 or not self.settings.thorough:
            return False
        cell, budget = self.cells[-1], self.budget
        scarce = self.rows.total < budget.scarce_rows * self.space.n_parameters(*cell)
        work = self.rows.work(self.space.model(*cell), cell.n_components)
        return scarce and budget.hop_work > budget.least_hops * work

    def read(self, sample: Sample) -> Rows:
        """A sample as rows in memory."""
        return self.rows.kind(sample.values, sample.weights, self.rows.on_pass)

    @cached_property
    def relatives(self) -> dict[str, list[str]]:
        """For each family, the nearest simpler and richer ones whose fits may serve it as starts."""
        space, found = self.space, {}
        for family in space.families:
            usable = [other for other in space.families if space.learns_from(family, other)]
            simpler = [other for other in usable if space.contains(family, other)]
            richer = [other for other in usable if space.contains(other, family)]
            found[family] = [a for a in simpler if not any(space.contains(b, a) for b in simpler)]
            found[family] += [a for a in richer if not any(space.contains(a, b) for b in richer)]
        return found

    @cached_property
    def depths(self) -> dict[str, int]:
        """For each family, the length of the longest chain of families nested in it."""
        found: dict[str, int] = {}
        for family in self.space.families:
            found[family] = 1 + max((found[a] for a in found if self.space.contains(family, a)), default=0)
        return found


class Grid:
    """The best fit so far of each candidate to one set of rows, or the reason why there is none."""

    def __init__(self, task: Task, rows: Rows) -> None:
        settings, budget = task.settings, task.budget
        self.task, self.rows, self.space, self.budget = task, rows, task.space, budget
        tolerance = max(max(settings.tol, budget.tolerance_per_row) * rows.total, budget.tolerance)
        race = budget.trial_passes, budget.finalists, budget.patience
        self.rules = Rules(tolerance, settings.max_iter, settings.hard, *race)
        self.final_rules = self.rules._replace(tolerance=settings.tol * rows.total, finalists=1)
        self.fits: dict[Cell, Fit] = {}
        self._former: dict[Cell, list[Fit]] = {}  # The last few that a cell's fit has beaten.
        self.reasons: dict[Cell, str] = {}
        # For a cell and a neighbour, the neighbour's objective when the cell last started from it.
        self.used: dict[tuple[Cell, Cell], float] = {}
        self.rugged = False  # Whether basin hopping gained more than the margin here.
        self._models: dict[Cell, Any] = {}
        self._randoms: dict[Cell, np.random.Generator] = {}

    def model(self, cell: Cell) -> Any:
        if cell not in self._models:
            self._models[cell] = self.space.model(*cell)
        return self._models[cell]

    def origins(self, cell: Cell) -> Origins:
        """Collect what a cell's starts are made from.

        Each cell has its own random generator, so the order in which cells are worked on changes nothing.
        """
        if cell not in self._randoms:
            key = [self.task.settings.seed, zlib.crc32(cell.family.encode()), cell.n_components]
            self._randoms[cell] = np.random.default_rng(key)
        fit, fewer = self.fits.get(cell), self.fits.get(cell.plus(-1))
        return Origins(cell.n_components, self._randoms[cell], self.task.partitions, fit, fewer)

    def tried(self, cell: Cell) -> bool:
        """Whether the cell has a fit here, or a reason for none."""
        return cell in self.fits or cell in self.reasons

    def scaled(self, cell: Cell, rows: Rows) -> Fit:
        """The cell's fit, with its statistics scaled to the weight of other `rows`."""
        fit = self.fits[cell]
        return replace(fit, statistics=fit.model.rescaled(fit.statistics, rows.total / self.rows.total))

    def record(self, cell: Cell, found: Fit | str) -> None:
        """Keep a fit, or the reason why a race gave none, and advance the progress bar."""
        if isinstance(found, str):
            self.reasons[cell] = found
        else:
            if cell in self.fits and found.objective > self.fits[cell].objective + self.budget.least_gain:
                former = [*self._former.get(cell, ()), self.fits[cell]]
                self._former[cell] = former[-self.budget.former_fits :]
            self.fits[cell] = found
        self.rows.on_pass()

    def try_starts(self, cell: Cell, starts: list[Floats], rules: Rules | None = None) -> float:
        """Race stacks of starts against the cell's fit. Returns how much its objective rose."""
        if not sum(map(len, starts)):
            return 0.0
        model, lead = self.model(cell), self.fits[cell].objective if cell in self.fits else -np.inf
        stack = np.concatenate([model.adopt(start) for start in starts])
        found = multistart_em(model, self.rows, stack, rules or self.rules, lead + ROUNDING * self.rows.total)
        self.record(cell, found)
        return found.objective - lead if isinstance(found, Fit) else 0.0

    def refine(self, cell: Cell, rules: Rules) -> None:
        """Run the cell's fit to a finer tolerance. If it degenerates, an earlier one takes over."""
        found, former = resume(self.fits.pop(cell), self.rows, rules), self._former.get(cell)
        while isinstance(found, str) and former:
            found = resume(former.pop(), self.rows, rules)
        self.record(cell, found)

    def together[R](self, cells: Iterable[Cell], function: Callable[[Cell], R]) -> list[R]:
        """Call a function on cells in parallel, beginning with the largest models."""
        return self.rows.together(function, sorted(cells, key=lambda cell: -self.space.n_parameters(*cell)))

    def in_waves(self, cells: list[Cell], function: Callable[[Cell], object], down: bool = False) -> None:
        """Call a function on cells from simple to rich, or back. Neighbours never run at the same time."""

        def wave(cell: Cell) -> int:
            return cell.n_components + self.task.depths[cell.family]

        for _, cells_of_wave in groupby(sorted(cells, key=wave, reverse=down), wave):
            self.together(cells_of_wave, function)

    def criteria(self, cell: Cell) -> Criteria:
        fit = self.fits[cell]
        return criteria(fit.log_likelihood, fit.icl_penalty, self.space.n_parameters(*cell), self.rows.total)

    def behind(self) -> dict[Cell, float]:
        """How far each fitted candidate trails the leader by the criterion, the leader first."""
        name = self.task.settings.criterion
        scores = {cell: getattr(self.criteria(cell), name) for cell in self.task.cells if cell in self.fits}
        order = sorted(scores, key=scores.__getitem__)
        return {cell: scores[cell] - scores[order[0]] for cell in order}

    def contenders(self, slack: float | None = None) -> list[Cell]:
        """The few candidates within the budget's margin and `slack` of the leader, best first."""
        slack = self.budget.margin_tolerances * self.rules.tolerance if slack is None else slack
        close = [cell for cell, gap in self.behind().items() if gap <= self.budget.margin + slack]
        return close[: self.budget.contenders]

    def candidate(self, cell: Cell) -> Candidate:
        n_parameters = self.space.n_parameters(*cell)
        if cell in self.fits:
            return Candidate(*cell, n_parameters, "ok", self.fits[cell], self.criteria(cell))
        return Candidate(*cell, n_parameters, self.task.obstacle(cell) or self.reasons[cell])
