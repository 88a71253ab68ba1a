"""A short way to one model, where the data plainly have that many clusters.

A better fit would have to take a component from one place and use it in another. So where one
component more gains far less than one fewer loses, further starts would be wasted.
"""

import numpy as np

from bayesmix.fitting import neighbours
from bayesmix.fitting.em import Fit, Rules, multistart_em
from bayesmix.fitting.grid import Cell, Grid
from bayesmix.runtime.arrays import Floats

MOST_COMPONENTS = neighbours.MOST_SPLITS
_MOST_ICL_PENALTY = 0.1  # Per row.
_SHARPNESS = 20.0


def at_elbow(grid: Grid, cell: Cell) -> bool:
    """Whether the cell's fit has crisp clusters, none of which could be better spent."""
    fit, space = grid.fits.get(cell), grid.space
    fewer, more = (Cell(cell.family, cell.n_components + step) for step in (-1, 1))
    if fit is None or fit.icl_penalty > _MOST_ICL_PENALTY * grid.rows.total or space.obstacle(*more):
        return False

    def best(other: Cell, starts: list[Floats], trial: int, passes: int) -> float:
        model = grid.model(other)
        rules = Rules(grid.rules.tolerance, passes, grid.rules.hard, trial)
        found = multistart_em(
            model, grid.rows, np.concatenate([model.adopt(start) for start in starts]), rules
        )
        return found.log_likelihood if isinstance(found, Fit) else np.nan

    # Any component gains about this much by chance.
    chance = (space.n_parameters(*more) - space.n_parameters(*cell)) / 2
    loss = fit.log_likelihood - best(fewer, [neighbours.merges(fit, 2)], 1, 2) - chance
    if not loss > _SHARPNESS * np.sqrt(chance):
        return False
    gain = best(more, [neighbours.splits(fit), neighbours.insertions(fit, grid.rows, 2)], 2, 4)
    return bool(gain - fit.log_likelihood - chance < loss / _SHARPNESS)
