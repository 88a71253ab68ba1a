"""Starts from partitions of a sample: hierarchies and k-means, on projections free of the data's units.

The hierarchies matter where there are many components, some of which k-means++ would miss.
"""

import numpy as np

from bayesmix.data.sample import Sample, centred_and_spread
from bayesmix.fitting.agglomeration import agglomerate, cut
from bayesmix.fitting.budget import budget_for
from bayesmix.fitting.e_step import Block
from bayesmix.fitting.lloyd import rough_partition
from bayesmix.fitting.model import Model
from bayesmix.fitting.rows import Rows
from bayesmix.runtime.arrays import Floats, Ints
from bayesmix.runtime.lanes import padded
from bayesmix.runtime.threads import parallel_map

_MOST_AXES = 50


def _principal_components(centred: Floats, shares: Floats, quick: bool) -> tuple[Floats, Floats]:
    """The leading scores, (components, rows), and their standard deviations.

    With `quick`, they come from the smaller matrix of cross products, which is inexact for the smallest.
    """
    roots = np.sqrt(shares)
    if not quick:
        _, spreads, axes = np.linalg.svd(centred * roots[:, None], full_matrices=False)
        return axes[:_MOST_AXES] @ centred.T, spreads[:_MOST_AXES]
    by_rows = len(centred) <= centred.shape[1]
    products = centred @ centred.T * np.outer(roots, roots) if by_rows else centred.T * shares @ centred
    squares, vectors = np.linalg.eigh(products)
    spreads, axes = np.sqrt(squares[::-1][:_MOST_AXES].clip(0)), vectors.T[::-1][:_MOST_AXES]
    return (axes * spreads[:, None] / roots if by_rows else axes @ centred.T), spreads


def _view(scores: Floats, spreads: Floats, power: float, most: int) -> Floats:
    kept = min(most, max(1, int(np.count_nonzero(spreads > 1e-7 * spreads[0]))))
    view = np.zeros((kept, padded(scores.shape[1])))
    view[:, : scores.shape[1]] = scores[:kept] / np.maximum(spreads[:kept, None], 1e-300) ** power
    # Rounded, so that ties in rounded data break the same way whatever the columns' order.
    return np.round(view * 2.0**20) / 2.0**20


def _views(sample: Sample, wide: bool) -> list[Floats]:
    """Principal components of the standardised rows: as they are, half whitened and whitened.

    The second is the scaled SVD of Scrucca and Raftery (2015). Whitening would drown `wide` rows in
    noise, and their features share a scale, so their third view is of the values as they are. Each is
    (components, padded rows). A missing cell stands at its column's mean; the starts then skip it.
    """
    shares = sample.weights / sample.weights.sum()
    centred, spread = centred_and_spread(sample.values, sample.weights)
    unscaled = _principal_components(centred, shares, True) if wide else None
    centred /= spread
    scaled = _principal_components(centred, shares, wide or centred.shape[1] > _MOST_AXES)
    first = _view(*scaled, 0.0, _MOST_AXES)
    if len(first) == 1:
        return [first]
    return [
        first,
        _view(*scaled, 0.5, 10),
        _view(*unscaled, 0.0, 20) if unscaled else _view(*scaled, 1.0, 20),
    ]


def distinct(partitions: list[Ints]) -> list[Ints]:
    """The first of each set of partitions that differ only in how their groups are numbered."""
    kept: dict[bytes, Ints] = {}
    for labels in partitions:
        firsts = np.empty(labels.max() + 1, np.int64)
        firsts[labels[::-1]] = np.arange(len(labels))
        kept.setdefault(firsts[labels].tobytes(), labels)
    return list(kept.values())


class Partitions:
    """Partitions of one sample into any number of groups, as statistics.

    Given a `size`, it uses only that many rows and builds no hierarchies.
    """

    def __init__(
        self, sample: Sample, most_components: int, kind: type[Rows] = Rows, size: int | None = None
    ) -> None:
        budget = self._budget = budget_for(kind(sample.values, sample.weights))
        n_features = 0 if kind.wide else min(sample.values.shape[1], budget.partition_rows)
        for_features = budget.partition_rows_per_feature * n_features
        for_components = budget.partition_rows_per_component * most_components
        sample = sample.thinned(size or max(budget.partition_rows, for_features, for_components))
        self.rows = kind(sample.values, sample.weights)
        self._views = _views(sample, kind.wide)
        n = len(sample.values)
        self._blocks = [Block(view.T[:n], sample.weights) for view in self._views]
        plans = [("VVV", 1), ("EII", 0), ("EII", 2)] if len(self._views) > 1 else [("VII", 0)]
        self._trees = parallel_map(
            lambda plan: agglomerate(self._views[plan[1]][:, :n].T, sample.weights, plan[0])[0],
            plans if n > 1 and not size else [],
        )

    def standard(self, n_components: int, random: np.random.Generator) -> list[Ints]:
        """Return each hierarchy's cut into `n_components` groups, and a k-means partition of each view."""
        n = len(self.rows.values)
        cuts = [np.empty(n, np.int64) for _ in self._trees]
        for merges, labels in zip(self._trees, cuts, strict=True):
            cut(merges, min(n_components, n), labels)
        draws = len(self._views) if cuts else self._budget.plain_draws
        partitions = cuts + self.drawn(n_components, draws, random, self._budget.lloyd_steps)
        return distinct(partitions)

    def bisections(self, least_share: float, random: np.random.Generator) -> list[Ints]:
        """Different partitions into two groups that each have `least_share` of the weight.

        A cut in two may separate only an outlier. So each group of a cut in three is also tried
        against the rest, and the leading principal components are cut at their medians.
        """
        weights, total = self.rows.weights, self.rows.total
        twos, threes = np.array(self.standard(2, random)), np.array(self.standard(3, random))
        sides = [twos == 0, threes == 0, threes == 1, threes == 2]
        for axis in [*self._views[0][:2], self._views[-1][0]]:
            order = np.argsort(axis[: len(weights)] * np.sign((axis**3).sum() or 1))
            sides.append(np.empty((1, len(weights)), bool))
            sides[-1][0, order] = np.cumsum(weights[order]) - weights[order] / 2 < total / 2
        stack = np.concatenate(sides)
        stack = stack[np.abs(stack @ weights / total - 0.5) <= 0.5 - least_share]
        return list({side.tobytes(): side.astype(np.int64) for side in stack != stack[:, :1]}.values())

    def drawn(
        self, n_components: int, count: int, random: np.random.Generator, steps: int = 1, tries: int = 1
    ) -> list[Ints]:
        """Rough partitions about random centres, each of which is the best of so many `tries`."""
        partitions = np.empty((count, len(self.rows.values)), np.int64)
        for turn, uniforms in enumerate(random.random((count, n_components, tries))):
            view = turn % len(self._views)
            rough_partition(self._views[view], self._blocks[view], uniforms, steps, partitions[turn])
        return list(partitions)

    def statistics(self, model: Model, partitions: list[Ints], n_components: int, n_rows: float) -> Floats:
        """A stack of starts, scaled to `n_rows` rows."""
        stack = np.stack(
            [self.rows.statistics_from_labels(model, labels, n_components) for labels in partitions]
        )
        return model.rescaled(stack, n_rows / self.rows.total)
