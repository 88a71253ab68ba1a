"""The ordinal `Distribution`."""

from typing import Any

import numpy as np

from bayesmix.distributions.base import Variables
from bayesmix.distributions.discrete import Discrete
from bayesmix.distributions.ordinal.model import Ordinal
from bayesmix.runtime.arrays import Floats, Ints


class OrdinalDistribution(Discrete):
    """Ordered levels, of which only the ranks count.

    The point holds the mean over components of each level's log odds against its column's lowest, then
    for all components but the last, how far their slope in each column lies from the mean slope.
    """

    name = "ordinal"
    model_class = Ordinal

    def n_parameters(self, family: str, n_components: int) -> int:
        return len(self.base.levels) + (n_components - 2) * self.n_features

    def _ranks(self) -> Ints:
        return np.arange(len(self.base.levels)) - self.base.starts[self.base.columns]

    def point_of(self, variables: Variables) -> Floats:
        logs, starts = np.log(variables["probabilities"]), self.base.starts
        odds = logs - logs[..., starts[self.base.columns]]
        shared = odds.mean(axis=-2)
        slopes = (odds - shared[..., None, :])[..., :-1, starts[1:] - 1] / (np.diff(starts) - 1)
        return np.concatenate(
            [shared[..., self._ranks() > 0], slopes.reshape(*shared.shape[:-1], -1)], axis=-1
        )

    def logits_of(self, point: Any, n_components: int) -> Any:
        import pytensor.tensor as pt

        ranks = self._ranks()
        above = np.flatnonzero(ranks)
        shared = pt.zeros(len(ranks))[above].set(point[: len(above)])
        slopes = point[len(above) :].reshape((n_components - 1, self.n_features))
        slopes = pt.concatenate([slopes, -slopes.sum(axis=0, keepdims=True)])
        return shared + slopes[:, self.base.columns] * ranks
