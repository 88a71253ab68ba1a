"""The table of candidates, family by number of components, in which neighbours help each other."""

import zlib
from collections.abc import Callable, Iterable
from dataclasses import replace
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np

from bayesmix.fitting import neighbours
from bayesmix.fitting.em import Fit, Rules, multistart_em, resume
from bayesmix.fitting.model import ModelSpace
from bayesmix.fitting.rows import Rows
from bayesmix.runtime.arrays import Floats


class Cell(NamedTuple):
    """One candidate."""

    family: str
    n_components: int


def _relatives(space: ModelSpace, family: str) -> list[str]:
    """The nearest simpler and richer families among those that it may learn from."""
    usable = [other for other in space.families if space.learns_from(family, other)]
    simpler = [other for other in usable if space.contains(family, other)]
    richer = [other for other in usable if space.contains(other, family)]
    return [a for a in simpler if not any(space.contains(b, a) for b in simpler)] + [
        a for a in richer if not any(space.contains(a, b) for b in richer)
    ]


class Grid:
    """The best fit so far of each candidate to one set of rows, or the reason why there is none."""

    def __init__(self, space: ModelSpace, rows: Rows, rules: Rules, seed: int) -> None:
        self.space, self.rows, self.rules, self._seed = space, rows, rules, seed
        self.fits: dict[Cell, Fit] = {}
        self.reasons: dict[Cell, str] = {}
        self._models: dict[Cell, Any] = {}
        self._randoms: dict[Cell, np.random.Generator] = {}
        # The objective that a neighbour had when a cell last started from it.
        self._heard: dict[tuple[Cell, Cell], float] = {}
        self._relatives = {family: _relatives(space, family) for family in space.families}
        self._depths: dict[str, int] = {}
        for family in space.families:
            nested = [self._depths[other] for other in self._depths if space.contains(family, other)]
            self._depths[family] = 1 + max(nested, default=0)

    def model(self, cell: Cell) -> Any:
        if cell not in self._models:
            self._models[cell] = self.space.model(*cell)
        return self._models[cell]

    def random(self, cell: Cell) -> np.random.Generator:
        """The cell's own random numbers, so that the order of the work changes nothing."""
        if cell not in self._randoms:
            key = [self._seed, zlib.crc32(cell.family.encode()), cell.n_components]
            self._randoms[cell] = np.random.default_rng(key)
        return self._randoms[cell]

    def tried(self, cell: Cell) -> bool:
        """Whether the cell has a fit here, or a reason for none."""
        return cell in self.fits or cell in self.reasons

    def scaled(self, cell: Cell, rows: Rows) -> Fit:
        """The cell's fit, with statistics of the weight that other `rows` have."""
        fit = self.fits[cell]
        return replace(fit, statistics=fit.model.rescaled(fit.statistics, rows.total / self.rows.total))

    def try_starts(self, cell: Cell, starts: list[Floats], rules: Rules | None = None) -> float:
        """Race stacks of starts against the cell's fit. Returns how much its objective rose."""
        if not starts:
            return 0.0
        model, rules = self.model(cell), rules or self.rules
        lead = self.fits[cell].objective if cell in self.fits else -np.inf
        stack = np.concatenate([model.adopt(start) for start in starts])
        found = multistart_em(model, self.rows, stack, rules, lead + 1e-9 * self.rows.total)
        if isinstance(found, str):
            self.reasons[cell] = found
            return 0.0
        self.fits[cell] = found
        return found.objective - lead

    def refine(self, cell: Cell, rules: Rules) -> None:
        """Run the cell's fit to a finer tolerance. It is dropped if it degenerates on the way."""
        found = resume(self.fits[cell], self.rows, rules)
        if isinstance(found, str):
            self.reasons[cell] = found
            del self.fits[cell]
        else:
            self.fits[cell] = found

    def neighbour_starts(self, cell: Cell, insertions: int = 2) -> list[Floats]:
        """Starts from each neighbour that has improved since the cell last heard from it."""
        family, k = cell
        starts = []
        nearby = [Cell(family, k - 1), Cell(family, k + 1)]
        for other in nearby + [Cell(relative, k) for relative in self._relatives[family]]:
            fit = self.fits.get(other)
            if fit is None or fit.objective < self._heard.get((cell, other), -np.inf) + 0.5:
                continue
            self._heard[cell, other] = fit.objective
            if other.n_components < k:
                starts.append(neighbours.splits(fit))
                starts.append(neighbours.insertions(fit, self.rows, insertions))
            elif other.n_components > k:
                starts.append(neighbours.merges(fit))
            else:
                starts.append(fit.statistics[None])
        return starts

    def in_waves(
        self, cells: Iterable[Cell], task: Callable[[Cell], object], downwards: bool = False
    ) -> None:
        """Run a task on cells from simple to rich, or back. No two that run together are neighbours."""

        def wave(cell: Cell) -> int:
            return cell.n_components + self._depths[cell.family]

        for _, together in groupby(sorted(cells, key=wave, reverse=downwards), wave):
            self.rows.together(task, sorted(together, key=lambda cell: -self.space.n_parameters(*cell)))

    def enforce_nesting(self, cell: Cell, rules: Rules | None = None) -> None:
        """See that the cell fits no worse than a family nested in it."""
        family, k = cell
        simpler = [Cell(other, k) for other in self.space.families if self.space.contains(family, other)]
        best = max(
            (self.fits[other] for other in simpler if other in self.fits), key=_objective, default=None
        )
        if best is None or (cell in self.fits and self.fits[cell].objective >= best.objective - 1e-7):
            return
        self.try_starts(cell, [best.model.expected_statistics(best.parameters, self.rows.total)[None]], rules)
        if cell in self.fits and self.fits[cell].objective < best.objective - 1e-7:
            # EM degenerated from there. The nested fit belongs to this family too, and stands.
            self.fits[cell] = best

    def borrowed(self, cell: Cell) -> bool:
        """Whether the cell's fit is that of a nested family."""
        return self.fits[cell].model is not self.model(cell)


def _objective(fit: Fit) -> float:
    return fit.objective
