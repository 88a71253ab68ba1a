"""Unconstrained coordinates for a family's covariances, as many as it has parameters.

Σₖ = Bₖ diag(exp(volumeₖ + shapeₖ)) Bₖᵀ, where the shape sums to 0. Bₖ is the identity, or a frame
taken from the fit times either a unit lower triangular matrix (EEE, VEE, EVV, VVV) or a rotation
by Cayley's formula (the other four). A part that is Equal has one copy, and the Identity has none.
"""

from typing import Any

import numpy as np
import pytensor.tensor as pt
from scipy.linalg import helmert

from bayesmix.distributions.gaussian.family import Family
from bayesmix.distributions.gaussian.layout import AXES, COVARIANCE, VARIANCES, diagonals, stored_matrices
from bayesmix.runtime.arrays import Floats


class Coordinates:
    """The chart around one mixture's parameters."""

    def __init__(self, family: Family, around: Floats) -> None:
        self.family, (self.k, _, self.d) = family, around.shape
        self.turns = not family.diagonal and family.orientation != family.shape
        copies = (0, 1, self.k)
        self._lower = np.tril_indices(self.d, -1)
        self._sizes = {
            "volume": (copies[family.volume], 1),
            "shape": (copies[family.shape], self.d - 1),
            "orientation": (copies[family.orientation], len(self._lower[0])),
        }
        self._zero_sum = helmert(self.d)
        if self.turns:
            self._frames = stored_matrices(around, AXES)[: copies[family.orientation]].mT.copy()
        elif not family.diagonal:
            roots = np.linalg.cholesky(stored_matrices(around, COVARIANCE)[: copies[family.shape]])
            self._frames = roots / np.exp(np.log(diagonals(roots)).mean(axis=1))[:, None, None]

    @property
    def names(self) -> list[str]:
        return [f"{part}[{k}, {j}]" for part, size in self._sizes.items() for k, j in np.ndindex(size)]

    def of(self, parameters: Floats) -> Floats:
        """The coordinates of a mixture's covariances."""
        covariances = stored_matrices(parameters, COVARIANCE)
        turned = np.zeros((0, self.d, self.d))
        if self.family.diagonal:
            variances = covariances[:, 0]
        elif self.turns:
            variances, identity = parameters[:, VARIANCES], np.eye(self.d)
            rotations = self._frames.mT @ stored_matrices(parameters, AXES)[: len(self._frames)].mT
            turned = 2 * np.linalg.inv(identity + rotations) - identity
        else:
            roots = np.linalg.solve(self._frames, np.linalg.cholesky(covariances))
            variances, turned = diagonals(roots) ** 2, roots / diagonals(roots)[:, None]
        logs = np.log(variances)
        parts = logs.mean(axis=1), logs @ self._zero_sum.T, turned[:, *self._lower]
        return np.concatenate(
            [part[:size].ravel() for part, (size, _) in zip(parts, self._sizes.values(), strict=True)]
        )

    def _split(self, point: Any) -> list[Any]:
        ends = np.cumsum([copies * width for copies, width in self._sizes.values()])
        return [
            point[end - size[0] * size[1] : end].reshape(size)
            for end, size in zip(ends, self._sizes.values(), strict=True)
        ]

    def _triangles(self, entries: Any, skew: bool) -> Any:
        """I + the lower triangular or skew-symmetric matrices with these entries."""
        place = np.zeros((self.d, self.d), np.int64)
        place[self._lower] = np.arange(len(self._lower[0]))
        signs = np.tri(self.d, k=-1) - skew * np.tri(self.d, k=-1).T
        return np.eye(self.d) + entries[:, place + place.T] * signs

    def covariances(self, point: Any) -> Any:
        """The (K, d, d) tensor of covariances at a vector of coordinates."""
        volume, shape, orientation = self._split(point)
        logs = volume + (
            _times(shape[None], self._zero_sum[None])[0] if self.family.shape else np.zeros(self.d)
        )
        if self.family.diagonal:
            covariances = pt.exp(logs)[:, None] * np.eye(self.d)
        else:
            turned = self._triangles(orientation, self.turns)
            if self.turns:
                turned = 2 * pt.linalg.inv(turned) - np.eye(self.d)
            roots = _times(self._frames, turned) * pt.exp(logs / 2)[:, None]
            covariances = _times(roots, roots.mT)
        return pt.broadcast_to(covariances, (self.k, self.d, self.d))

    def log_measure(self, point: Any) -> Any:
        """The log density of the family's invariant measure in these coordinates, less a constant."""
        if self.family.diagonal:
            return 0.0
        _, shape, orientation = self._split(point)
        if self.turns:
            return -(self.d - 1) * pt.log(pt.linalg.det(self._triangles(orientation, True))).sum()
        return -(shape * (self._zero_sum @ np.arange(self.d))).sum()


def _times(a: Any, b: Any) -> Any:
    """Products of stacks of matrices. At these sizes a plain sum beats a call to BLAS for each."""
    return pt.sum(a[:, :, :, None] * b[:, None], axis=2)
