"""Each group's moments in its observed cells, which fill the missing ones for a start from labels.

They are those of the whole group, so the start is the same however the rows are cut into blocks.
"""

from typing import Any, NamedTuple

import numpy as np

from bayesmix.distributions.gaussian.incomplete import Incomplete
from bayesmix.distributions.gaussian.layout import SCATTER
from bayesmix.distributions.gaussian.noise import clusters_of
from bayesmix.distributions.traits import n_noise
from bayesmix.fitting.e_step import Block
from bayesmix.runtime.arrays import Floats, Ints
from bayesmix.runtime.compiled import kernel


class Observed(NamedTuple):
    """Each is (groups, features)."""

    seen: Floats  # The weight of the observed cells.
    unseen: Floats
    means: Floats
    scatters: Floats

    def fillings(self, model: Any) -> tuple[Floats, Floats]:
        """A missing cell's mean and variance: the data's, if its group has none in that column."""
        clusters, known = clusters_of(model), self.seen > 0
        variances = self.scatters / np.where(known, self.seen, 1)
        return np.where(known, self.means, clusters.prior_mean), np.where(
            known, variances, clusters.scales**2
        )

    def add_spread(self, model: Any, statistics: Floats) -> None:
        """Add what filling cells with their means left out of the clusters' scatters."""
        k, j = len(statistics) - n_noise(model), np.arange(statistics.shape[2])
        lines = SCATTER + j * (statistics.shape[1] > SCATTER + 1)
        statistics[:k, lines, j] += (self.unseen * self.fillings(model)[1])[:k]


def needs_filling(model: Any) -> bool:
    """Whether the model's statistics are those of complete rows, though its rows have missing cells."""
    return isinstance(clusters_of(model), Incomplete)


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


def observe(n_groups: int, block: Block, labels: Ints) -> Observed:
    _observe(block, labels, out := np.zeros((len(Observed._fields), n_groups, block.values.shape[1])))
    return Observed(*out)


def pooled(*parts: Observed) -> Observed:
    seen, unseen, means, scatters = parts[0]
    for part in parts[1:]:
        total, gap = seen + part.seen, part.means - means
        share = part.seen / np.where(total > 0, total, 1)
        scatters = scatters + part.scatters + seen * share * gap * gap
        seen, unseen, means = total, unseen + part.unseen, means + share * gap
    return Observed(seen, unseen, means, scatters)


def filled(means: Floats, block: Block, labels: Ints) -> Block:
    return Block(np.where(np.isnan(block.values), means[labels], block.values), block.weights)
