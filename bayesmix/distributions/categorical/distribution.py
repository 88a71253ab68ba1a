"""The categorical `Distribution`."""

from typing import Any

import numpy as np

from bayesmix.distributions.base import Variables
from bayesmix.distributions.categorical.model import Categorical
from bayesmix.distributions.discrete import Discrete
from bayesmix.runtime.arrays import Floats, Ints


class CategoricalDistribution(Discrete):
    """Latent classes (Lazarsfeld and Henry 1968). The point holds log odds against the commonest levels."""

    name = "categorical"
    model_class = Categorical

    def n_parameters(self, family: str, n_components: int) -> int:
        return n_components * (len(self.base.levels) - self.n_features)

    def prior_shares(self) -> Floats:
        """With two rows, the Dirichlet parameters of a column average 1, however many levels it has."""
        return super().prior_shares() * np.diff(self.base.starts)[self.base.columns] / 2

    def _contrasts(self) -> tuple[Ints, Ints]:
        """The levels that have a coordinate, and the commonest level of the column of each."""
        base = self.base
        commonest = np.lexsort((-base.shares, base.columns))[base.starts[:-1]]
        others = np.delete(np.arange(len(base.levels)), commonest)
        return others, commonest[base.columns[others]]

    def point_of(self, variables: Variables) -> Floats:
        logs, (others, commonest) = np.log(variables["probabilities"]), self._contrasts()
        return (logs[..., others] - logs[..., commonest]).reshape(*logs.shape[:-2], -1)

    def logits_of(self, point: Any, n_components: int) -> Any:
        import pytensor.tensor as pt

        logits = pt.zeros((n_components, len(self.base.levels)))
        return logits[:, self._contrasts()[0]].set(point.reshape((n_components, -1)))
