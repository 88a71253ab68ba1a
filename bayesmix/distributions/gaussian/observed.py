"""Each group's moments in its observed cells, which fill the missing ones for a start from labels.

They are those of the whole group, so the start is the same however the rows are cut into blocks.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from bayesmix.fitting.e_step import Block
from bayesmix.fitting.model import clusters_of
from bayesmix.fitting.moments import SCATTER
from bayesmix.runtime.arrays import Floats, Ints
from bayesmix.runtime.compiled import kernel


class Observed(NamedTuple):
    """Each is (groups, features)."""

    seen: Floats  # The weight of the observed cells.
    unseen: Floats
    means: Floats
    scatters: Floats


@kernel
def _observe(block: Block, labels: Ints, out: Floats) -> None:
    values, seen, unseen, means, scatters = block.values, out[0], out[1], out[2], out[3]
    for row in range(len(values)):
        k, weight = labels[row], block.weights[row]
        for j in range(values.shape[1] if weight > 0.0 else 0):
            gap = values[row, j] - means[k, j]
            if gap == gap:
                share = weight / (seen[k, j] + weight)
                scatters[k, j] += seen[k, j] * share * gap * gap
                means[k, j] += share * gap
                seen[k, j] += weight
            else:
                unseen[k, j] += weight


def _observed(n_groups: int, block: Block, labels: Ints) -> Observed:
    _observe(block, labels, out := np.zeros((len(Observed._fields), n_groups, block.values.shape[1])))
    return Observed(*out)


def _pooled(*parts: Observed) -> Observed:
    seen, unseen, means, scatters = parts[0]
    for part in parts[1:]:
        total, gap = seen + part.seen, part.means - means
        share = part.seen / np.where(total > 0, total, 1)
        scatters = scatters + part.scatters + seen * share * gap * gap
        seen, unseen, means = total, unseen + part.unseen, means + share * gap
    return Observed(seen, unseen, means, scatters)


def _filled(means: Floats, block: Block, labels: Ints) -> Block:
    return Block(np.where(np.isnan(block.values), means[labels], block.values), block.weights)


def group_statistics(
    model: Any, read: Callable[..., Any], summed: Callable[..., Floats], n_groups: int
) -> Floats:
    """A missing cell takes its group's mean and variance, or the data's if the group has none there."""
    seen, unseen, means, scatters = read(partial(_observed, n_groups), _pooled)
    variances = np.where(seen > 0, scatters / np.where(seen > 0, seen, 1), model.scales**2)
    statistics = np.array(summed(partial(_filled, np.where(seen > 0, means, model.prior_mean))))
    k, j = clusters_of(model, statistics), np.arange(model.n_features)
    statistics[:k, SCATTER + j * (model.lines > 1), j] += (unseen * variances)[:k]
    return statistics
