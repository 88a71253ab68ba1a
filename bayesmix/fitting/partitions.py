"""Starts from partitions of a sample: hierarchies and k-means, on views free of the data's units."""

import numpy as np

from bayesmix.components.base import Model
from bayesmix.data.sample import Sample, standardized
from bayesmix.fitting.agglomeration import agglomerate, cut
from bayesmix.fitting.rows import Rows
from bayesmix.runtime.arrays import Floats, Ints
from bayesmix.runtime.compiled import inner, kernel
from bayesmix.runtime.lanes import LANES, if_less, load, padded, repeat, store, workspace
from bayesmix.runtime.scratch import scratch
from bayesmix.runtime.threads import parallel_map

_MOST_ROWS = 1000
_LLOYD_STEPS = 6


@inner
def _approach(view: Floats, centre: Floats, label: int, nearest: Floats) -> None:
    """Give this centre the rows that it is nearer to. `nearest` holds distances and labels."""
    for row in range(0, view.shape[1], LANES):
        distance = repeat(0.0)
        for j in range(len(view)):
            gap = load(view, j, row) - centre[j]
            distance += gap * gap
        least = load(nearest, 0, row)
        store(if_less(distance, least, label, load(nearest, 1, row)), nearest, 1, row)
        store(if_less(distance, least, distance, least), nearest, 0, row)


@kernel
def _kmeans(view: Floats, weights: Floats, uniforms: Floats, steps: int, labels: Ints) -> None:
    """k-means++ with one centre for each of `uniforms`, then a few of Lloyd's steps."""
    n, d, n_centres = len(weights), len(view), len(uniforms)
    nearest, centres = workspace(2, n), scratch((n_centres, d + 1))
    for step in range(steps + 1):
        for row in range(padded(n)):
            nearest[0, row], nearest[1, row] = 1e100, 0.0
        for k in range(n_centres):
            if step == 0:
                mark, pick = 0.0, 0
                for row in range(n):
                    mark += weights[row] * nearest[0, row]
                mark = mark * uniforms[k] - weights[0] * nearest[0, 0]
                while mark > 0.0 and pick < n - 1:
                    pick += 1
                    mark -= weights[pick] * nearest[0, pick]
                for j in range(d):
                    centres[k, j] = view[j, pick]
            for j in range(d if step else 0):
                centres[k, j] /= centres[k, d]
            _approach(view, centres[k], k, nearest)
            for j in range(d + 1):
                centres[k, j] = 0.0
        for row in range(n):
            labels[row] = k = int(nearest[1, row])
            centres[k, d] += weights[row]
            for j in range(d):
                centres[k, j] += weights[row] * view[j, row]


def _views(sample: Sample) -> list[Floats]:
    """Principal components of the standardised rows: as they are, half whitened and whitened.

    The second is the scaled SVD of Scrucca and Raftery (2015). Each is (components, padded rows).
    A missing cell stands at its column's mean here; the starts' statistics then skip it.
    """
    z = standardized(sample.values, sample.weights)
    roots = np.sqrt(sample.weights / sample.weights.sum())[:, None]
    _, spreads, axes = np.linalg.svd(z * roots, full_matrices=False)
    rank = max(1, int(np.count_nonzero(spreads > 1e-7 * spreads[0])))
    views = []
    for power, most in (0.0, 50), (0.5, 10), (1.0, 20):
        kept = min(rank, most)
        view = np.zeros((kept, padded(len(z))))
        view[:, : len(z)] = axes[:kept] @ z.T / np.maximum(spreads[:kept, None], 1e-300) ** power
        # Rounded, so that ties in rounded data break the same way whatever the columns' order.
        views.append(np.round(view * 2.0**20) / 2.0**20)
    return views[: 1 if rank == 1 else 3]


class Partitions:
    """Partitions of one sample into any number of groups, as statistics."""

    def __init__(self, sample: Sample, most_components: int) -> None:
        sample = sample.thinned(max(_MOST_ROWS, 4 * sample.values.shape[1], 20 * most_components))
        self._rows = Rows(sample.values, sample.weights)
        self._views = _views(sample)
        n = len(sample.values)
        plans = [("VVV", 1), ("EII", 0), ("EII", 2)] if len(self._views) > 1 else [("VII", 0)]
        self._trees = parallel_map(
            lambda plan: agglomerate(self._views[plan[1]][:, :n].T, sample.weights, plan[0])[0],
            plans if n > 1 else [],
        )

    def standard(self, n_components: int, random: np.random.Generator) -> list[Ints]:
        """Each hierarchy's cut, and k-means on each view."""
        n = len(self._rows.values)
        cuts = [np.empty(n, np.int64) for _ in self._trees]
        for merges, labels in zip(self._trees, cuts, strict=True):
            cut(merges, min(n_components, n), labels)
        return cuts + self.drawn(n_components, len(self._views), random, _LLOYD_STEPS)

    def drawn(self, n_components: int, count: int, random: np.random.Generator, steps: int = 1) -> list[Ints]:
        """Rough partitions about random centres."""
        partitions = np.empty((count, len(self._rows.values)), np.int64)
        for turn, uniforms in enumerate(random.random((count, n_components))):
            _kmeans(
                self._views[turn % len(self._views)], self._rows.weights, uniforms, steps, partitions[turn]
            )
        return list(partitions)

    def statistics(self, model: Model, partitions: list[Ints], n_components: int, n_rows: float) -> Floats:
        """A stack of starts, scaled to `n_rows` rows."""
        stack = np.stack([self._rows.tally(model, labels, n_components) for labels in partitions])
        return model.rescaled(stack, n_rows / self._rows.total)
