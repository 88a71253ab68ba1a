"""The rank-normalised split R-hat of Vehtari et al. (2021), for many quantities at once.

It equals ArviZ's. One sort serves both the draws and their distances from the median, and the normal
scores of the ranks come from a table, so that every quantity of a posterior can be examined.
"""

import math

import numpy as np
from scipy.special import ndtri

from bayesmix.runtime.arrays import Floats, Ints
from bayesmix.runtime.compiled import inner, kernel
from bayesmix.runtime.scratch import scratch
from bayesmix.runtime.threads import parallel_map

_BLOCK_NUMBERS = 200_000


@inner
def _of_sorted(values: Floats, chains: Ints, scores: Floats, sums: Floats) -> float:
    """R-hat of the normal scores of rising values, each from one of `chains`. Ties share their rank."""
    for chain in range(len(sums)):
        sums[chain] = 0.0
    first, total, squares = 0, 0.0, 0.0
    for last in range(len(values)):
        if last + 1 == len(values) or values[last + 1] != values[last]:
            score = scores[first + last]
            while first <= last:
                sums[chains[first]] += score
                first, total, squares = first + 1, total + score, squares + score * score
    length, explained = len(values) / len(sums), 0.0
    for chain in range(len(sums)):
        explained += sums[chain] ** 2 / length
    between = (explained - total * total / len(values)) / (len(sums) - 1)
    within = max(squares - explained, 1e-300) / (len(values) - len(sums))
    return math.sqrt((max(between, 0.0) / within + length - 1) / length)


@kernel
def _of_series(series: Floats, order: Ints, chain_of: Ints, scores: Floats, out: Floats) -> None:
    size = series.shape[1]
    values, chains, sums = scratch((2, size)), scratch((2, size), np.int64), scratch((chain_of[-1] + 1,))
    for index in range(len(series)):
        for rank in range(size):
            at = order[index, rank]
            values[0, rank], chains[0, rank] = series[index, at], chain_of[at]
        # Walking outwards from the median meets the draws in the order of their distance from it.
        below, above = size // 2 - 1, size // 2
        median = (values[0, below] + values[0, above]) / 2
        for rank in range(size):
            down = median - values[0, below] if below >= 0 else math.inf
            up = values[0, above] - median if above < size else math.inf
            lower = above == size or (below >= 0 and down < up)
            values[1, rank], chains[1, rank] = min(down, up), chains[0, below if lower else above]
            below, above = below - lower, above + (not lower)
        out[index] = max(
            _of_sorted(values[0], chains[0], scores, sums), _of_sorted(values[1], chains[1], scores, sums)
        )


def rhats(draws: Floats, wanted: Ints) -> Floats:
    """R-hat of the `wanted` quantities of (chains, draws, quantities). One chain counts as its two halves."""
    if len(draws) == 1:
        draws = draws[0, : draws.shape[1] // 2 * 2].reshape(2, -1, draws.shape[2])
    half = draws.shape[1] // 2
    chain_of = np.arange(2 * len(draws)).repeat(half)
    size, out = len(chain_of), np.empty(len(wanted))
    scores = ndtri((np.arange(2 * size - 1) / 2 + 5 / 8) / (size + 1 / 4))  # Blom's, at whole and half ranks.
    step = max(1, _BLOCK_NUMBERS // size)

    def run(start: int) -> None:
        part = np.moveaxis(draws[:, :, wanted[start : start + step]], 2, 0)
        series = np.ascontiguousarray(np.concatenate([part[..., :half], part[..., -half:]], axis=2))
        series = series.reshape(len(part), size)
        _of_series(series, series.argsort(axis=1), chain_of, scores, out[start : start + step])

    parallel_map(run, range(0, len(wanted), step))
    return out
