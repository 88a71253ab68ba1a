"""Leave-one-out memberships, and their stability when the features are resampled.

With many features a row pulls its class's estimates towards itself, and its membership comes out
as 1 whatever the evidence. Taking the row out of the statistics and estimating again removes that.
Resampling reweights the features' log densities under those estimates and refits nothing, as in
Kishino, Miyata and Hasegawa's RELL bootstrap (1990).
"""

from collections.abc import Callable, Iterator
from functools import partial
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np
from scipy.special import softmax

from bayesmix.data.parts import in_memory
from bayesmix.fitting.independent.kernels import add_row, cell_log_densities
from bayesmix.fitting.independent.model import Independent
from bayesmix.fitting.model import COUNT, WEIGHT
from bayesmix.fitting.rows import Rows
from bayesmix.fitting.wide import encode_row, new_cells
from bayesmix.runtime.arrays import Floats, Ints
from bayesmix.runtime.compiled import kernel
from bayesmix.runtime.lanes import LANES, load, store
from bayesmix.runtime.progress import progress
from bayesmix.runtime.scratch import scratch
from bayesmix.runtime.threads import parallel_map

_RESAMPLES = 200
# More features than this are dealt in turn into as many bundles, and the bundles are resampled.
_BUNDLES = 256
# A row with less than this share of a component's weight, per feature, is not worth taking out.
_NO_SAY = 2e-5
_NUMBERS_AT_ONCE = 500_000
_PIECES_AT_ONCE = 16


class Resamples(NamedTuple):
    """Bootstrap resamples of bundles of features: each distinct one's counts, and how often it occurred."""

    counts: Floats
    shares: Floats


def resamples(n_features: int, seed: int) -> Resamples:
    size = min(n_features, _BUNDLES)
    counts = np.random.default_rng(seed).multinomial(size, np.full(size, 1 / size), _RESAMPLES)
    if size >= 10:
        return Resamples(counts.astype(float), np.full(_RESAMPLES, 1 / _RESAMPLES))
    counts, repeats = np.unique(counts, axis=0, return_counts=True)
    return Resamples(counts.astype(float), repeats / _RESAMPLES)


@kernel
def _bundled_log_densities(
    model: Independent, values: Floats, own: Floats, statistics: Floats, parameters: Floats, out: Floats
) -> None:
    """Write (rows, K, bundles) log densities, each without the row's `own` weight in that component."""
    cells, sums = new_cells(model), scratch((_BUNDLES,))
    rest, refitted = scratch(statistics.shape[1:]), scratch(parameters.shape[1:])
    for row in range(len(values)):
        encode_row(model, values[row], cells)
        for k in range(len(parameters)):
            component = parameters[k]
            if own[row, k] * model.n_features > _NO_SAY * statistics[k, COUNT, 0]:
                add_row(statistics[k], -own[row, k], cells, rest)
                model.estimate(rest, refitted)
                component = refitted
            for j in range(0, parameters.shape[2], LANES):
                terms = cell_log_densities(component, cells, j)
                store(terms if j < _BUNDLES else terms + load(sums, j % _BUNDLES), sums, j % _BUNDLES)
            for bundle in range(out.shape[2]):
                out[row, k, bundle] = sums[bundle]


def _bundled_by_model(
    model: Any, values: Floats, own: Floats, statistics: Floats, parameters: Floats, out: Floats
) -> None:
    """The same, for a model that takes rows out by itself."""
    for k, (shares, sums) in enumerate(zip(own.T, statistics, strict=True)):
        says = shares * model.n_features > _NO_SAY * sums[COUNT, 0]
        cells = model.held_out_log_densities(values, shares * says, sums, parameters[k])
        cells = np.pad(cells, [(0, 0), (0, -model.n_features % out.shape[2])])
        out[:, k] = cells.reshape(len(cells), -1, out.shape[2]).sum(axis=1)


def left_out(
    model: Independent, values: Floats, own: Floats, statistics: Floats, parameters: Floats, drawn: Resamples
) -> Iterator[tuple[slice, Floats, Ints]]:
    """Yield each chunk's slice, leave-one-out memberships (rows, K) and labels (rows, resamples).

    `own`, (n, K), is the weight that one copy of each row has in `statistics`.
    """
    n_components, (n_resamples, n_bundles) = len(parameters), drawn.counts.shape

    def piece(place: slice) -> tuple[slice, Floats, Ints]:
        part, mine = np.require(values[place], requirements=["C", "W"]), np.ascontiguousarray(own[place])
        terms = np.empty((len(part), n_components, n_bundles))
        bundle = _bundled_log_densities if isinstance(model, Independent) else _bundled_by_model
        bundle(model, part, mine, statistics, parameters, terms)
        weights = statistics[:, COUNT, 0] - mine + model.mixing.concentration - 1
        log_weights = np.log(parameters[:, WEIGHT, 0] if model.mixing.equal_weights else weights.clip(1e-300))
        resampled = (terms.reshape(-1, n_bundles) @ drawn.counts.T).reshape(len(part), n_components, -1)
        resampled += log_weights[..., None]
        labels = (resampled[:, 1] > resampled[:, 0]) * 1 if n_components == 2 else resampled.argmax(axis=1)
        return place, softmax(terms.sum(axis=2) + log_weights, axis=1), labels

    size = max(1, _NUMBERS_AT_ONCE // max(2 * model.n_features, n_components * (n_bundles + n_resamples)))
    places = [slice(start, start + size) for start in range(0, len(values), size)]
    for first in range(0, len(places), _PIECES_AT_ONCE):
        yield from parallel_map(piece, places[first : first + _PIECES_AT_ONCE])


def cross_check(model: Any, rows: Rows, parameters: Floats, hard: bool, seed: int) -> tuple[Floats, Floats]:
    """Return the fitted rows' leave-one-out memberships, (n, K), and their stability, (n,)."""
    statistics = model.new_statistics(len(parameters))
    rows.e_step(model, parameters, hard, statistics)
    check = partial(_checked, model, statistics, parameters, hard, seed, rows.kind)
    if in_memory(rows.values):
        with progress("Leaving out", len(rows.values), "rows") as bar:
            return check(rows.values, rows.weights, bar.update)
    blocks: Any = rows.values
    found = blocks.map(check, rows.weights)
    return found.map(itemgetter(0)).lazy(np.empty((0, len(parameters)))), found.map(itemgetter(1)).lazy(
        np.empty(0)
    )


def _checked(
    model: Any,
    statistics: Floats,
    parameters: Floats,
    hard: bool,
    seed: int,
    kind: type[Rows],
    values: Floats,
    weights: Floats,
    done: Callable[[int], object] = int,
) -> tuple[Floats, Floats]:
    """Do the work of `cross_check` for one partition of the rows, given the statistics of all."""
    if not len(values):
        return np.empty((0, len(parameters))), np.empty(0)
    rows, statistics, parameters = kind(values, weights), np.array(statistics), np.array(parameters)
    labels, _, _, own = rows.classify(model, parameters, "labels", "membership")
    own = (np.eye(len(parameters))[labels] if hard else own) * np.minimum(rows.weights, 1)[:, None]
    drawn, membership, stability = resamples(model.n_features, seed), np.empty_like(own), np.empty(len(own))
    for place, without, again in left_out(model, rows.values, own, statistics, parameters, drawn):
        membership[place], stability[place] = without, (again == labels[place, None]) @ drawn.shares
        done(len(again))
    return membership, stability.round(6)
