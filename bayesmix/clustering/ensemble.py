"""A weighted set of mixtures that together say which cluster a row is in."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from bayesmix.clustering.views import View
from bayesmix.data.table import Table, has_missing
from bayesmix.runtime.arrays import Floats, Ints
from bayesmix.runtime.threads import parallel_map

_CHUNK = 8192


class Member(NamedTuple):
    """One mixture of an ensemble."""

    view: int
    mixture: Any
    weight: float
    clusters: Ints  # Each component's cluster, in the member's own partition.
    translation: Floats  # How each of those clusters is shared among the ensemble's.


@dataclass(frozen=True, eq=False)
class Ensemble:
    """Members whose weights add up to 1, and the scales on which they were fitted."""

    views: list[View]
    members: list[Member]

    @property
    def n_clusters(self) -> int:
        return self.members[0].translation.shape[1]

    def membership(self, values: Floats) -> Floats:
        """Each row's probability of being in each cluster, (n, K)."""
        total = np.zeros((len(values), self.n_clusters))

        def add(start: int) -> None:
            place = slice(start, start + _CHUNK)
            for member, components in self._components(values[place]):
                total[place] += components @ (member.weight * member.translation[member.clusters])
            total[place] /= total[place].sum(axis=1, keepdims=True)

        if self.n_clusters == 1:
            return total + 1
        parallel_map(add, range(0, len(values), _CHUNK))
        return total

    def co_clustering(self, values: Floats) -> Floats:
        """The chance that each pair of rows shares a cluster, (n, n), in each member's own partition."""
        roots = np.hstack(
            [
                components @ (np.sqrt(member.weight) * np.eye(len(member.translation))[member.clusters])
                for member, components in self._components(values)
            ]
        )
        together = roots @ roots.T
        np.fill_diagonal(together, 1.0)
        return together.clip(0, 1, out=together)

    def quantiles(self, values: Floats, chosen: Floats, levels: list[float]) -> Floats:
        """Quantiles over the members, (levels, n), of each row's chance of its `chosen` clusters, (n, K)."""

        def of(start: int) -> Floats:
            place, weights, chances = slice(start, start + _CHUNK), [], []
            for member, components in self._components(values[place]):
                chances.append((components @ member.translation[member.clusters] * chosen[place]).sum(axis=1))
                weights.append(member.weight)
            return np.quantile(chances, levels, axis=0, weights=weights, method="inverted_cdf")

        return np.hstack(parallel_map(of, range(0, len(values), _CHUNK))).clip(0, 1)

    def _components(self, values: Floats) -> Iterator[tuple[Member, Floats]]:
        for number, view in enumerate(self.views):
            if members := [member for member in self.members if member.view == number]:
                scaled = view(values)
                table = Table(scaled, complete=not has_missing(scaled))
                yield from ((member, member.mixture.predict_proba(table)) for member in members)
