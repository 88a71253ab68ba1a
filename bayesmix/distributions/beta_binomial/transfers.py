"""A move that gives many rows other labels, and carries each site's shapes along.

Given the labels, a site's logit mean and log precision are nearly normal. The move keeps them at the same
standardised point of that normal, so it is accepted at about the odds of the two partitions.
"""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from bayesmix.fitting.e_step import Block
from bayesmix.fitting.model import n_noise
from bayesmix.fitting.rows import labelled_statistics
from bayesmix.runtime.arrays import Floats
from bayesmix.runtime.random import RandomState

if TYPE_CHECKING:
    from bayesmix.distributions.beta_binomial.model import BetaBinomial

_NEWTON_STEPS, _STEP = 6, 0.05
_LEAST_CURVATURE, _MOST_CORRELATION = 0.3, 0.95


@dataclass(frozen=True)
class Carrier:
    """What `BetaBinomial.for_annealing` gives. Annealing in NumPy would take a thousand times as long."""

    model: "BetaBinomial"
    anneals = False

    def _normal(self, statistics: Floats) -> tuple[Floats, Floats]:
        """The mode of each site's point, (2, K, sites), and the Cholesky factor of the curvature there."""
        model = self.model
        mode = model.rough_point(statistics)
        for _ in range(_NEWTON_STEPS):
            here, up, down, right, left, both = (
                model.log_posterior(statistics, mode + _STEP * np.reshape(way, (2, 1, 1)))
                for way in ((0, 0), (1, 0), (-1, 0), (0, 1), (0, -1), (1, 1))
            )
            first, second = np.fmax((2 * here - [up + down, right + left]) / _STEP**2, _LEAST_CURVATURE)
            most = _MOST_CORRELATION * np.sqrt(first * second)
            cross = np.clip((up + right - here - both) / _STEP**2, -most, most)
            curvature = np.stack([first, cross, cross, second], axis=-1).reshape(*here.shape, 2, 2)
            slope = np.stack([up - down, right - left], axis=-1)[..., None] / (2 * _STEP)
            mode = mode + np.moveaxis(np.linalg.solve(curvature, slope)[..., 0], -1, 0).clip(-1, 1)
        return mode, np.linalg.cholesky(curvature)

    def reallocate(
        self, blocks: tuple[Block, Block, Block], shares: Floats, parameters: Floats, random: RandomState
    ) -> float:
        """As described in `bayesmix.fitting.model.Model.for_annealing`."""
        model, k = self.model, len(parameters)
        staying, leaving, joining = (
            labelled_statistics(model, k + n_noise(model), None, block, block.labels)[:k] for block in blocks
        )
        before, after, old = staying + leaving, staying + joining, model.point_of(parameters)
        modes, roots = self._normal(np.concatenate([before, after]))
        standard = roots[:k].mT @ np.moveaxis(old - modes[:, :k], 0, -1)[..., None]
        new = modes[:, k:] + np.moveaxis(np.linalg.solve(roots[k:].mT, standard)[..., 0], -1, 0)
        model.write_point(new, parameters)
        volumes = np.log(roots.diagonal(0, -2, -1))
        gain = model.log_posterior(after, new) - model.log_posterior(before, old)
        return float(gain.sum() + volumes[:k].sum() - volumes[k:].sum())
