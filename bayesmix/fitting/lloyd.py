"""The kernels of k-means: k-means++, and Lloyd's algorithm with Hamerly's (2010) bounds.

This is classification EM for spherical components of equal size and weight, where the likeliest
component is the nearest one. A cluster's statistics are a line of `sums`: its rows' weighted
offsets from its centre, then their weight. Those of separate blocks of rows merge by addition.
Distances come from differences, never from dot products, which cancel far from the origin.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from bayesmix.fitting.e_step import TILE, Block, clear, fill_tile, new_tile
from bayesmix.fitting.memberships import ROW_WEIGHT
from bayesmix.runtime.arrays import Floats, Ints
from bayesmix.runtime.compiled import inner, ir_inline, kernel
from bayesmix.runtime.lanes import LANES, if_less, load, maximum, padded, repeat, store, total, workspace
from bayesmix.runtime.scratch import scratch

CONVERGED, UNFINISHED, EMPTY, _INEXACT = range(4)

_BATCH = 32
# Bounds are widened by this much, so that rounding never lets a row keep the wrong centre.
_SLACK = 1e-12
# Distances this close are equal but for the order of the columns, and the first centre wins.
_TIE = 1e-14


@inner
def _measure(tile: Floats, size: int, centres: Floats, out: Floats) -> None:
    """Write the squared distances from each centre (a line of `out`) to a tile's rows."""
    last = len(centres) - 1
    for row in range(0, size, LANES):
        # Four centres at a time share each load; past the last one, it is repeated.
        for a in range(0, len(centres), 4):
            b, c, e = a + (a < last), a + 2 * (a + 1 < last), a + 3 * (a + 2 < last)
            to_a = to_b = to_c = to_e = repeat(0.0)
            for j in range(len(tile)):
                x = load(tile, j, row)
                p, q, r, s = x - centres[a, j], x - centres[b, j], x - centres[c, j], x - centres[e, j]
                to_a, to_b, to_c, to_e = to_a + p * p, to_b + q * q, to_c + r * r, to_e + s * s
            store(to_a, out, a, row)
            store(to_b, out, b, row)
            store(to_c, out, c, row)
            store(to_e, out, e, row)


@kernel
def spread_centres(
    view: Floats, weights: Floats, uniforms: Floats, centres: Floats, first: int, nearest: Floats
) -> None:
    """k-means++ (Arthur and Vassilvitskii 2007), keeping the best of several draws for each centre.

    `view` is (features, padded rows), and `uniforms` is (centres, draws). It writes the centres from
    `first` on. `nearest`, (padded rows,), keeps each row's least squared distance between calls.
    """
    n, d, draws = len(weights), len(view), uniforms.shape[1]
    drawn, distances, state = scratch((draws, d)), workspace(draws, n), workspace(2, n)
    weight, ends = state[0], state[1]
    for row in range(padded(n)):
        weight[row], nearest[row] = weights[row] if row < n else 0.0, nearest[row] if first else 1e300
    for k in range(first, len(centres)):
        mass = 0.0
        for row in range(n):
            mass += weight[row] * (nearest[row] if k else 1.0)
            ends[row] = mass
        count = draws if k else 1
        for draw in range(count):
            low, high = 0, n - 1
            while low < high:
                middle = (low + high) // 2
                low, high = (low, middle) if ends[middle] > mass * uniforms[k, draw] else (middle + 1, high)
            for j in range(d):
                drawn[draw, j] = view[j, low]
        _measure(view, n, drawn[:count], distances)
        best, least = 0, np.inf
        for draw in range(count):
            objective = repeat(0.0)
            for row in range(0, n, LANES):
                new, old = load(distances, draw, row), load(nearest, row)
                new = if_less(new, old, new, old)
                store(new, distances, draw, row)
                objective += new * load(weight, row)
            if total(objective) < least * (1 - 1e-9):
                best, least = draw, total(objective)
        for row in range(0, n, LANES):
            store(load(distances, best, row), nearest, row)
        for j in range(d):
            centres[k, j] = drawn[best, j]


@inner
def _two_nearest(distances: Floats, size: int, found: Floats) -> None:
    """Write each row's nearest centre, then the two least squared distances, in the lines of `found`."""
    for row in range(0, size, LANES):
        label = repeat(0.0)
        first = second = repeat(np.inf)
        for k in range(len(distances)):
            distance = load(distances, k, row)
            loser = maximum(distance, first)
            second = if_less(loser, second, loser, second)
            label = if_less(distance, first * (1 - _TIE), k, label)
            first = if_less(distance, first, distance, first)
        store(label, found, 0, row)
        store(first, found, 1, row)
        store(second, found, 2, row)


@kernel
def reassign(rows: "Assignment", centres: Floats, drift: Floats, fresh: bool, sums: Floats) -> int:
    """Give the rows to their nearest centres. Returns how many of positive weight changed cluster.

    A `fresh` pass reads every row and writes `sums`. Any other adds the changes to `sums`, and
    reads only the rows that may have changed: those whose centre's `drift` has passed their margin.
    """
    values, weights, labels, margins = rows.block.values, rows.block.weights, rows.labels, rows.margins
    n, d = values.shape
    tile, distances, found = workspace(d, _BATCH), workspace(len(centres), _BATCH), workspace(3, _BATCH)
    # Unsigned indices need no check for counting from the end.
    due, switched = scratch((_BATCH + 3,), np.uint64), scratch((_BATCH,), np.uint64)
    clear(tile)
    if fresh:
        clear(sums)
    changes = reached = 0
    while reached < n:
        size = 0
        while size < _BATCH and reached < n:
            row = due[np.uint64(size)] = np.uint64(reached)
            size += fresh or margins[row] <= drift[np.uint64(labels[row])]
            reached += 1
        # Four rows at a time: a loop over rows would be compiled to gather instructions, which are slow.
        for slot in range(size, size + 3):
            due[slot] = 0
        for slot in range(0, size, 4):
            a, b, c, e = (
                values[due[slot]],
                values[due[slot + 1]],
                values[due[slot + 2]],
                values[due[slot + 3]],
            )
            for j in range(d):
                target = tile[j, np.uint64(slot) :]
                target[0], target[1], target[2], target[3] = a[j], b[j], c[j], e[j]
        _measure(tile, size, centres, distances)
        _two_nearest(distances, size, found)
        for slot in range(size):
            found[1, slot] = math.sqrt(found[2, slot]) * (1 - _SLACK) - math.sqrt(found[1, slot])
        switches = 0
        for slot in range(size):
            row, new = due[slot], np.uint32(found[0, slot])
            margins[row] = found[1, slot] + drift[new]
            switched[np.uint64(switches)] = slot
            switches += fresh or new != labels[row]
        for turn in range(switches):
            row, new = due[switched[turn]], np.uint32(found[0, switched[turn]])
            old, weight = np.uint64(labels[row]), weights[row]
            labels[row] = new
            changes += weight > 0.0
            _add(values[row], weight, centres[new], sums[new])
            if not fresh:
                _add(values[row], -weight, centres[old], sums[old])
    return changes


@ir_inline
def _add(row: Floats, weight: float, centre: Floats, line: Floats) -> None:
    for j in range(len(row)):
        line[j] += weight * (row[j] - centre[j])
    line[len(row)] += weight


class _Fields(NamedTuple):
    block: Block
    labels: Ints
    margins: Floats


class Assignment(_Fields):
    """A block of rows with their clusters. A row's margin is its second-least distance less its least."""

    __slots__ = ()

    reassign = reassign


@kernel
def _review(sums: Floats, fresh: bool, peaks: Floats) -> int:
    """Whether a cluster is empty, or has lost so much weight that its running sums are inexact."""
    for k in range(len(sums)):
        weight = sums[k, -1]
        if fresh and weight == 0.0:
            return EMPTY
        if fresh or weight > peaks[k]:
            peaks[k] = weight
        if 8.0 * weight < peaks[k]:
            return _INEXACT
    return UNFINISHED


@kernel
def _recentre(sums: Floats, centres: Floats, drift: Floats) -> float:
    """Move each centre to its rows' mean. Returns the sum of the squared moves."""
    n_clusters, d = centres.shape
    shift = longest = runner_up = 0.0
    leader = 0
    for k in range(n_clusters):
        squares = 0.0
        for j in range(d):
            before = centres[k, j]
            centres[k, j] += sums[k, j] / sums[k, d]
            step = centres[k, j] - before
            sums[k, j] -= step * sums[k, d]
            squares += step * step
        shift += squares
        move = math.sqrt(squares)
        drift[k] += move
        if move > longest:
            leader, longest, runner_up = k, move, longest
        elif move > runner_up:
            runner_up = move
    # A row's margin shrinks by at most its own centre's move and the longest of the others'.
    for k in range(n_clusters):
        drift[k] = (drift[k] + (runner_up if k == leader else longest)) * (1 + _SLACK)
    return shift


@inner
def descend(rows: Any, centres: Floats, sums: Floats, tolerance: float, max_steps: int) -> tuple[int, int]:
    """Run Lloyd's algorithm, and return the number of steps and why it stopped.

    It stops when no row changes cluster, the squared moves fall to `tolerance`, or a cluster is empty.
    The labels are those of the final `centres`.

    These lines run compiled on one `Assignment`, and interpreted on anything with its `reassign`.
    """
    drift, peaks = scratch((len(centres),)), scratch((len(centres),))
    clear(drift)
    steps, changes, shift, fresh = 0, 0, np.inf, True
    while True:
        changes += rows.reassign(centres, drift, fresh, sums)
        status = _review(sums, fresh, peaks)
        fresh = status == _INEXACT
        if fresh:
            continue
        if status == EMPTY:
            return steps, EMPTY
        if changes == 0 or shift <= tolerance:
            return steps + (shift > tolerance and steps < max_steps), CONVERGED
        if steps == max_steps:
            return steps, UNFINISHED
        steps, changes, shift = steps + 1, 0, _recentre(sums, centres, drift)


compiled_descend = kernel(descend)


@kernel
def rough_partition(view: Floats, block: Block, uniforms: Floats, steps: int, labels: Ints) -> None:
    """k-means++ and a few of Lloyd's steps, in one call. `view` holds `block` as `spread_centres` asks."""
    n_clusters, d = len(uniforms), len(view)
    centres, sums, margins = scratch((n_clusters, d)), scratch((n_clusters, d + 1)), scratch((len(labels),))
    spread_centres(view, block.weights, uniforms, centres, 0, scratch((view.shape[1],)))
    descend(Assignment(block, labels, margins), centres, sums, 0.0, steps)


@kernel
def transfer(block: Block, centres: Floats, sizes: Floats, labels: Ints) -> int:
    """Move single rows wherever that lowers the inertia (Hartigan 1975). Returns how many moved.

    Both centres move with the row, so this can pay although the row's own centre is its nearest.
    """
    tile, distances, row_buffers = new_tile(block, len(centres))
    moves = 0
    for start in range(0, len(block.values), TILE):
        size = fill_tile(block, start, tile, row_buffers)
        _measure(tile, size, centres, distances)
        for row in range(size):
            weight = block.weights[start + row]
            old = new = labels[start + row]
            if sizes[old] - weight < 1e-6 * sizes[old]:
                continue
            cost = distances[old, row] * sizes[old] / (sizes[old] - weight) * (1 - 1e-9)
            for k in range(len(centres)):
                if distances[k, row] * sizes[k] < cost * (sizes[k] + weight) and k != old:
                    new, cost = k, distances[k, row] * sizes[k] / (sizes[k] + weight)
            if new != old:
                for k, change in (old, -weight), (new, weight):
                    sizes[k] += change
                    for j in range(len(tile)):
                        centres[k, j] += (tile[j, row] - centres[k, j]) * change / sizes[k]
                    _measure(tile, size, centres[k : k + 1], distances[k : k + 1])
                labels[start + row] = new
                moves += 1
    return moves


@kernel
def own_distances(block: Block, centres: Floats, labels: Ints, out: Floats) -> float:
    """Write each row's squared distance to its centre. Returns their weighted sum."""
    values, weights = block.values, block.weights
    inertia = 0.0
    for row in range(len(values)):
        point, centre = values[row], centres[labels[row]]
        squares = 0.0
        for j in range(len(point)):
            squares += (point[j] - centre[j]) * (point[j] - centre[j])
        out[row] = squares
        inertia += weights[row] * squares
    return inertia


@kernel
def nearest(block: Block, centres: Floats, out: Ints) -> None:
    """Write each row's nearest centre."""
    tile, distances, found = new_tile(block, len(centres))
    for start in range(0, len(block.values), TILE):
        size = fill_tile(block, start, tile, found)
        _measure(tile, size, centres, distances)
        _two_nearest(distances, size, found)
        source, target = found[0], out[start : start + size]
        for row in range(size):
            target[row] = np.int64(source[row])


@kernel
def all_distances(block: Block, centres: Floats, out: Floats) -> None:
    """Write each row's distance to every centre, (rows, centres)."""
    tile, distances, row_buffers = new_tile(block, len(centres))
    for start in range(0, len(block.values), TILE):
        size = fill_tile(block, start, tile, row_buffers)
        _measure(tile, size, centres, distances)
        for row in range(size):
            target = out[start + row]
            for k in range(len(centres)):
                target[k] = math.sqrt(distances[k, row])


@kernel
def inertias(block: Block, candidates: Floats, out: Floats) -> None:
    """Add to `out` the rows' inertia about each set of centres, (sets, centres, features)."""
    tile, distances, row_buffers = new_tile(block, candidates.shape[1])
    for start in range(0, len(block.values), TILE):
        size = fill_tile(block, start, tile, row_buffers)
        for index in range(len(candidates)):
            _measure(tile, size, candidates[index], distances)
            squares = repeat(0.0)
            for row in range(0, size, LANES):
                least = repeat(np.inf)
                for k in range(len(distances)):
                    least = if_less(load(distances, k, row), least, load(distances, k, row), least)
                squares += least * load(row_buffers, ROW_WEIGHT, row)
            out[index] += total(squares)
