"""Densities and memberships of rows under every draw, a block of rows at a time."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import logsumexp

from bayesmix.fitting.bounds import check_arrays
from bayesmix.fitting.e_step import TILE, Block, fill_tile, joint_log_densities, new_tile
from bayesmix.fitting.memberships import EXCESS, TOP, normalize_memberships
from bayesmix.fitting.model import Model, n_noise
from bayesmix.runtime.arrays import Floats
from bayesmix.runtime.compiled import kernel
from bayesmix.runtime.lanes import LANES
from bayesmix.runtime.progress import progress
from bayesmix.runtime.scratch import scratch
from bayesmix.runtime.threads import check_cancelled, parallel_map

_BLOCK_NUMBERS = 1_000_000
_SHARING = 32
MAX_CO_CLUSTERED = 10_000
_CO_CLUSTERING_DRAWS = 1000


@kernel
def _evaluate(block: Block, model: Model, draws: Floats, step: int, log_density: Floats, out: Floats) -> None:
    """For one tile of rows, write (draws, rows) log densities and, unless it is empty, `out`.

    The components of `step` draws are evaluated together, as if they were one mixture's.
    """
    n_draws, n_components, lines, d = draws.shape
    components = draws.reshape((n_draws * n_components, lines, d))
    tile, terms, row_buffers = new_tile(block, step * n_components)
    size, no_random = fill_tile(block, 0, tile, row_buffers), scratch((0,), np.uint64)
    for index in range(n_draws):
        first = index % step * n_components
        if first == 0:
            parameters = components[index * n_components : (index + step) * n_components]
            joint_log_densities(model, parameters, tile, size, no_random, terms)
        membership = terms[first : first + n_components]
        normalize_memberships(membership, size, row_buffers)
        _record(membership, size, row_buffers, log_density[index], out[index])


@kernel
def _record(membership: Floats, size: int, row_buffers: Floats, log_density: Floats, out: Floats) -> None:
    for row in range(size):
        log_density[row] = row_buffers[TOP, row] + row_buffers[EXCESS, row]
    for k in range(len(out)):
        for row in range(size):
            out[k, row] = membership[k, row]


def over_draws[R](
    model: Model,
    draws: Floats,
    values: Floats,
    task: Callable[[slice, Floats, Floats], R],
    membership: bool = True,
) -> list[R]:
    """Run ``task(place, log densities (S, m), memberships (S, K, m))`` on each block of m rows."""
    check_arrays(model := model.exact(), values, draws)
    n_draws, n_components = len(draws), draws.shape[1] * membership
    size = int(np.clip(_BLOCK_NUMBERS // (n_draws * max(n_components, 1)) // LANES * LANES, LANES, TILE))
    step = max(1, _SHARING // draws.shape[1]) if model.shares_work and not n_noise(model) else 1
    draws = np.ascontiguousarray(draws)

    def run(start: int) -> R:
        check_cancelled()
        part = values[start : start + size]
        log_density, shares = np.empty((n_draws, len(part))), np.empty((n_draws, n_components, len(part)))
        _evaluate(Block(part, np.ones(len(part))), model, draws, step, log_density, shares)
        bar.update(len(part))
        return task(slice(start, start + len(part)), log_density, shares)

    with progress("Evaluating draws", len(values), "rows") as bar:
        return parallel_map(run, range(0, len(values), size))


@dataclass(frozen=True)
class Pointwise:
    """Some rows under some draws."""

    model: Any
    draws: Floats
    values: Floats

    @property
    def n_draws(self) -> int:
        return len(self.draws)

    def take(self, draws: Any = slice(None), rows: Any = slice(None)) -> "Pointwise":
        return Pointwise(self.model, self.draws[draws], self.values[rows])

    def over[R](self, task: Callable[[slice, Floats, Floats], R], membership: bool = True) -> list[R]:
        """As `over_draws`."""
        return over_draws(self.model, self.draws, self.values, task, membership)

    def log_densities(self) -> Floats:
        """(draws, rows)."""
        out = np.empty((self.n_draws, len(self.values)))
        self.over(lambda place, found, _: np.copyto(out[:, place], found), membership=False)
        return out

    def memberships(self) -> Floats:
        """(draws, components, rows), for few draws or few rows."""
        return np.concatenate(self.over(lambda _, __, shares: shares), axis=2)

    def average(self) -> Floats:
        """The memberships' mean over the draws, (components, rows)."""
        return np.concatenate(self.over(lambda _, __, shares: shares.mean(axis=0)), axis=1)

    def quantiles(self, levels: Any) -> Floats:
        """The memberships' quantiles over the draws, (levels, rows, components)."""
        places = np.array(levels) * (self.n_draws - 1)
        below, step = places.astype(np.int64), places % 1

        def ends(_: slice, __: Floats, shares: Floats) -> Floats:
            ordered = np.ascontiguousarray(shares.T)
            ordered.sort()  # NumPy sorts in a third of the time that its quantile takes.
            return ordered[..., below] * (1 - step) + ordered[..., below + 1] * step

        return np.moveaxis(np.concatenate(self.over(ends)), 2, 0)

    def co_clustering(self, n_clusters: int) -> Floats:
        """The probability that two rows share one of the first `n_clusters` components, (rows, rows)."""
        if (n := len(self.values)) > MAX_CO_CLUSTERED:
            raise ValueError(
                f"A table of all pairs is limited to {MAX_CO_CLUSTERED:,} rows, and there are {n:,}. "
                "Pass the rows of interest as X."
            )
        draws = np.arange(0, self.n_draws, -(-self.n_draws // _CO_CLUSTERING_DRAWS))
        together, step = np.zeros((n, n)), max(1, 10_000_000 // (n * n_clusters))
        with progress("Pairing rows", len(draws), "draws") as bar:
            for start in range(0, len(draws), step):
                part = draws[start : start + step]
                shares = self.take(part).memberships()[:, :n_clusters].reshape(-1, n)
                together += shares.T @ shares
                bar.update(len(part))
        together /= len(draws)
        np.fill_diagonal(together, 1)
        return together


class Tabulated(Pointwise):
    """Rows with parameters of their own. Its `draws` are their log(weight x density), (S, K, rows)."""

    def take(self, draws: Any = slice(None), rows: Any = slice(None)) -> Pointwise:
        return Tabulated(None, self.draws[draws][:, :, rows], self.values[rows])

    def over[R](self, task: Callable[[slice, Floats, Floats], R], membership: bool = True) -> list[R]:
        size, results = max(1, _BLOCK_NUMBERS // self.draws[:, :, :1].size), []
        for place in (slice(start, start + size) for start in range(0, len(self.values), size)):
            log_density = logsumexp(joint := self.draws[:, :, place], axis=1)
            results.append(task(place, log_density, np.exp(joint - log_density[:, None])))
        return results
